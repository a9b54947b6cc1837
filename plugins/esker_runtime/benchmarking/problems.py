"""The problems of a benchmark: bbob through ioh, or any function."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Vector
from esker.errors import InputError
from esker_runtime.errors import import_optional_dependency
from esker_runtime.problem.definition import read_bounds
from esker_runtime.problem.evaluation import Evaluation, read_evaluation
from esker_runtime.problem.objectives import read_objectives

PRECISIONS = (1e1, 1.0, 1e-1, 1e-2, 1e-3, 1e-5, 1e-7)  # the targets, above the optimum
FINAL_PRECISION = 1e-8  # COCO's last target, at which a run ends


class Problem(NamedTuple):
    """One run's task. Problems with equal `name` and `n` are aggregated."""

    name: str
    n: int
    seed: int
    create_objective: Callable[[], Any]  # called in the worker: ioh's cannot be pickled
    x0: Vector
    sigma0: Any
    bounds: Any
    budget: int
    optimum: float | None
    objective_count: int = 1
    integer_count: int = 0  # the first variables are integers
    has_constraints: bool = False
    coco_suite: str | None = None  # then COCO's observer scores the run


def create_bbob_problems(
    functions: Iterable[int], n: int, seeds: Iterable[int], budget: int
) -> list[Problem]:
    """Each seed is also an instance. There are no bounds, and x0 is uniform in [-4, 4]ⁿ."""
    problems = []
    for function in functions:
        for seed in seeds:
            create_objective = partial(_create_bbob_function, function, seed, n)
            x0, optimum = sample_bbob_start(function, n, seed), create_objective().optimum.y
            problems.append(
                Problem(f"f{function}", n, seed, create_objective, x0, 2.0, None, budget, optimum)
            )
    return problems


def sample_bbob_start(function: int, n: int, seed: int) -> Vector:
    return np.random.default_rng([function, n, seed]).uniform(-4, 4, n)


def apply_bounds(problem: Problem, bounds: Any) -> Problem:
    """Resample the coordinates of x0 outside `bounds`, and limit sigma0 to a fifth of the range."""
    lower, upper = read_bounds(bounds, problem.x0.shape)
    widths, clipped = upper - lower, problem.x0.clip(lower, upper)
    offsets = np.random.default_rng(problem.seed).random(problem.n) * widths.clip(max=8)
    x0 = clipped + np.sign(clipped - problem.x0) * offsets
    return problem._replace(x0=x0, sigma0=np.minimum(problem.sigma0, widths / 5), bounds=bounds)


def get_true_value(evaluation: Evaluation) -> Any:
    """Return the value without noise, which a noisy function reports in its `info`."""
    info = evaluation.info
    return info.get("true_value", evaluation.value) if isinstance(info, dict) else evaluation.value


def probe_problem(problem: Problem) -> Evaluation:
    """Return the evaluation of x0, and raise if the score of a point is not repeatable."""
    objective = problem.create_objective()
    objectives = read_objectives(problem.objective_count if problem.objective_count > 1 else None)
    evaluations = [read_evaluation(objective(problem.x0.copy()), objectives) for _ in range(4)]
    values = np.array([get_true_value(each) for each in evaluations], dtype=float)
    if not np.allclose(values, values[0], rtol=1e-9, atol=0, equal_nan=True):
        raise InputError(
            f"{problem.name} is noisy: at one point it returned {values.tolist()}. A run would "
            "reach the targets by chance. Return the value without noise too, as in "
            'esker.Evaluation(value, info={"true_value": ...}), or use the suite bbob-noisy.'
        )
    return evaluations[0]


def _create_bbob_function(function: int, instance: int, n: int) -> Any:
    return import_optional_dependency("ioh", "bench").get_problem(function, instance, n)

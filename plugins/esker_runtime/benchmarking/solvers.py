"""What a benchmark compares: esker's compositions, and pycma as a baseline."""

import contextlib
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from esker.composition.composition import Composition
from esker.composition.registry import BUILTIN_PACKAGE, registry
from esker.composition.slots import CONDITION
from esker.errors import InputError
from esker_runtime.api.minimize import minimize
from esker_runtime.benchmarking.problems import Problem
from esker_runtime.errors import import_optional_dependency
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.evaluation import as_evaluation
from esker_runtime.problem.space import Float, Int

type Objective = Callable[[Any], Any]
type Solver = Callable[[Objective, Problem], object]  # the objective raises to stop it

PYCMA_VARIANTS = ("pycma", "pycma-ipop", "pycma-bipop", "pycma-lq")


def create_solver(strategy: Composition) -> Solver:
    """A schedule refers to plugins by name, so their entries go to the workers with it."""
    names = [*entry.condition_names for entry in strategy.scheduled_parts]
    for proposer in (phase.proposer for phase in strategy.phases or ()):
        names.append(proposer.get("name", "") if isinstance(proposer, dict) else proposer)
    entries = [
        (kind, name, entry)
        for kind in (CONDITION, *registry.slots)
        for name, entry in registry.get_entries(kind).items()
        if name in names and entry.origin != BUILTIN_PACKAGE
    ]
    return partial(_solve_with_esker, strategy, entries)


def create_pycma_solver(variant: str) -> Solver:
    return partial(_solve_with_pycma, variant)


def get_options(problem: Problem) -> dict[str, Any]:
    """Return the arguments of `minimize` for `problem`."""
    options = {"budget": problem.budget, "seed": problem.seed, "sigma0": problem.sigma0}
    if problem.objective_count > 1:
        options["objectives"] = problem.objective_count
    if not problem.integer_count:
        return options | {"x0": problem.x0, "bounds": problem.bounds}
    names = create_variable_names(problem.n)
    space = {
        name: (Int if index < problem.integer_count else Float)(*problem.bounds[index].tolist())
        for index, name in enumerate(names)
    }
    return options | {"x0": dict(zip(names, problem.x0.tolist(), strict=True)), "space": space}


def validate_pycma_problem(problem: Problem) -> None:
    import_optional_dependency("cma", "bench")
    if problem.objective_count > 1 or problem.has_constraints:
        raise InputError(
            f"The pycma baselines take one objective and no constraints, unlike {problem.name}. "
            "Use a preset as the baseline."
        )


def _solve_with_esker(
    strategy: Composition, entries: list[tuple[Any, ...]], objective: Objective, problem: Problem
) -> None:
    for kind, name, entry in entries:
        known = registry.get_entries(kind).get(name)
        if known is None or known.origin == BUILTIN_PACKAGE:
            registry.add(name, *entry)
    f = (lambda x: objective([*x.values()])) if problem.integer_count else objective
    minimize(f, strategy=strategy, **get_options(problem))


def _solve_with_pycma(variant: str, objective: Objective, problem: Problem) -> None:
    cma = import_optional_dependency("cma", "bench")
    steps = np.broadcast_to(problem.sigma0, problem.n)
    options = {"verbose": -9, "seed": problem.seed, "CMA_stds": steps / steps.max()}
    options["integer_variables"] = list(range(problem.integer_count))
    if problem.bounds is not None:
        options["bounds"] = np.transpose(np.broadcast_to(problem.bounds, (problem.n, 2))).tolist()
    run = cma.fmin_lq_surr2 if variant == "pycma-lq" else cma.fmin2
    keywords = {"restarts": 0 if variant == "pycma" else 20}
    keywords |= {"bipop": True} if variant == "pycma-bipop" else {}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        run(
            lambda x: as_evaluation(objective(x)).value,
            problem.x0,
            steps.max(),
            options,
            **keywords,
        )

"""COCO's suites. Its observer knows the optima, so a run is scored from the observer's log."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from esker.errors import InputError
from esker_runtime.benchmarking.problems import Problem, sample_bbob_start
from esker_runtime.errors import import_optional_dependency
from esker_runtime.problem.evaluation import Evaluation

FUNCTION_COUNTS = frozendict(
    {
        "bbob": 24,
        "bbob-noisy": 30,
        "bbob-mixint": 24,
        "bbob-constrained": 54,
        "bbob-biobj": 55,
        "bbob-largescale": 24,
    }
)
# For later instances, COCO's reference hypervolume is a placeholder of 1.
BIOBJ_INSTANCE_COUNT = 10


class CocoObjective:
    """One problem of a suite. It keeps the suite alive, which owns the problem's memory."""

    def __init__(self, suite_name: str, function: int, instance: int, n: int) -> None:
        selection = f"function_indices: {function} dimensions: {n}"
        self.suite = _import_cocoex().Suite(suite_name, f"instances: {instance}", selection)
        self.problem = self.suite[0]

    def __call__(self, x: Any) -> Any:
        if self.problem.number_of_constraints:
            constraints = self.problem.constraint(x)
            return Evaluation(self.problem(x), constraints)
        return self.problem(x)


def create_coco_problems(
    suite_name: str, functions: Iterable[int], n: int, seeds: Iterable[int], budget: int
) -> list[Problem]:
    """Each seed also selects an instance. Only bbob-mixint has bounds."""
    dimensions = (
        _import_cocoex().Suite(suite_name, "instances: 1", "function_indices: 1").dimensions
    )
    if n not in dimensions:
        raise InputError(f"{suite_name} requires --dim to be one of {dimensions}, got {n}.")
    problems = []
    for function in functions:
        for seed in seeds:
            instance = (seed - 1) % BIOBJ_INSTANCE_COUNT + 1 if suite_name == "bbob-biobj" else seed
            create_objective = partial(CocoObjective, suite_name, function, instance, n)
            objective = create_objective()
            source, x0 = objective.problem, sample_bbob_start(function, n, seed)
            sigma0: Any = 2.0
            bounds = None
            if source.number_of_constraints or source.number_of_integer_variables:
                x0 = np.array(source.initial_solution)
            if source.number_of_integer_variables:
                bounds = np.column_stack((source.lower_bounds, source.upper_bounds))
                sigma0 = (source.upper_bounds - source.lower_bounds) / 5
            name = f"{suite_name} f{source.id_function}"
            problem = Problem(name, n, seed, create_objective, x0, sigma0, bounds, budget, 0.0)
            problems.append(
                problem._replace(
                    objective_count=source.number_of_objectives,
                    integer_count=source.number_of_integer_variables,
                    has_constraints=source.number_of_constraints > 0,
                    coco_suite=suite_name,
                )
            )
    return problems


@contextlib.contextmanager
def observe_with_coco(
    objective: CocoObjective, suite_name: str, algorithm_name: str, log_directory: str | None
) -> Iterator[Callable[[], list[tuple[int, float]]]]:
    """Yield a function that ends the log, and returns its (evaluation count, gap) rows."""
    cocoex, problem = _import_cocoex(), objective.problem
    with contextlib.ExitStack() as stack:
        root = Path(log_directory or stack.enter_context(tempfile.TemporaryDirectory()))
        # COCO renames a directory that exists, and exits if another worker creates it first.
        directory = root / algorithm_name / f"{problem.id}-{secrets.token_hex(4)}"
        directory.parent.mkdir(exist_ok=True)
        options = (
            f"result_folder: {directory.name} algorithm_name: {algorithm_name} "
            f'outer_folder: "{directory.parent}"'
        )
        # cocoex encodes a str as ASCII. It passes bytes on to the C library's file functions.
        encoded_options = options.encode("mbcs") if os.name == "nt" else os.fsencode(options)
        observer_name = cocoex.default_observers().get(suite_name, suite_name)
        observer = cocoex.Observer(observer_name, encoded_options)
        problem.observe_with(observer)
        gap_column = 1 if problem.number_of_objectives > 1 else 2

        def read_gaps() -> list[tuple[int, float]]:
            problem.free()  # which flushes the log
            lines = [*path.read_bytes().splitlines() for path in directory.rglob("*.dat")]
            rows = [line.split() for line in lines if line[:1].isdigit()]
            return [(int(row[0]), float(row[gap_column])) for row in rows]

        yield read_gaps


def _import_cocoex() -> Any:
    cocoex = import_optional_dependency("cocoex", "bench")
    cocoex.log_level("error")
    return cocoex

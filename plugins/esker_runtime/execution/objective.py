"""The user's function combined with its constraints and the `on_error` policy."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from esker.errors import InputError
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.evaluation import Evaluation, read_result, read_values
from esker_runtime.problem.objectives import Objectives

# Starts the `error` of a program that exited with status 0 but printed no readable result.
UNREADABLE_OUTPUT_PREFIX = "The program's output is unreadable:"


class Objective:
    def __init__(
        self,
        f: Callable[..., Any],
        constraints: Constraints,
        on_error: str,
        vectorized: bool,
        *,
        passes_seed: bool = False,
        objectives: Objectives | None = None,
        has_nested_points: bool = False,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise InputError(f'on_error must be "raise" or "skip", got {on_error!r}.')
        self.f, self.constraints = f, constraints
        self.skipped_errors = (Exception,) if on_error == "skip" else ()
        self.vectorized, self.passes_seed, self.objectives = vectorized, passes_seed, objectives
        self.has_nested_points = has_nested_points
        self.is_passthrough = not (constraints or self.skipped_errors)  # f can be called directly

    def __call__(self, points: Any, epoch_deadline: float | None, seeds: list[int] | None) -> Any:
        """A worker's task: return the results, start and end time, or None after the deadline."""
        start_time, points = time.time(), self.copy_points(points)
        if epoch_deadline and start_time >= epoch_deadline:
            return None
        results: Any
        if self.vectorized:
            results = read_values(self.evaluate_batch(points, seeds), len(points), self.objectives)
        else:
            row_seeds: Sequence[int | None] = seeds or [None] * len(points)
            outputs = map(self.evaluate_point, points, row_seeds, strict=True)
            results = [read_result(output, self.objectives) for output in outputs]
        return results, start_time, time.time()

    def copy_points(self, points: Any) -> Any:
        """Return a copy, because f may modify or retain its argument."""
        return list(self.iterate_copies(points)) if type(points) is list else points.copy()

    def iterate_copies(self, points: Any) -> Any:
        """Copy dicts one at a time, so that their memory is reused."""
        if type(points) is not list:
            return iter(points.copy())
        return map(copy.deepcopy, points) if self.has_nested_points else map(dict, points)

    def evaluate_point(self, x: Any, seed: int | None = None) -> Any:
        # Before f, so that an error in a constraint function costs no evaluation.
        constraint_values = self._evaluate_constraints(x) if self.constraints else None
        try:
            result = self.f(x, seed) if self.passes_seed else self.f(x)
        except self.skipped_errors as error:
            result = _convert_to_failure(error)
        if constraint_values is None:
            return result
        return self.constraints.merge_values(result, constraint_values)

    def evaluate_batch(self, points: Any, seeds: list[int] | None) -> Any:
        constraint_values = [*map(self._evaluate_constraints, points)] if self.constraints else []
        try:
            results = self.f(points, np.array(seeds)) if self.passes_seed else self.f(points)
        except self.skipped_errors as error:
            results = [_convert_to_failure(error)] * len(points)
        if not self.constraints:
            return results
        results = read_values(results, len(points), self.objectives)
        return list(map(self.constraints.merge_values, results, constraint_values, strict=True))

    def _evaluate_constraints(self, x: Any) -> Any:
        try:
            return self.constraints.evaluate_functions(x)
        except self.skipped_errors as error:
            return _convert_to_failure(error)


def _convert_to_failure(error: Exception) -> Evaluation:
    """Return a failed evaluation. An InputError is raised, even with on_error="skip"."""
    if isinstance(error, InputError):
        raise error
    return Evaluation(math.nan, error=f"{error!r:.2000}")


def annotate_exception(error: BaseException, x: Any) -> None:
    """Attach the point `x` to `error`, as `esker_x` and as a note."""
    vars(error)["esker_x"] = copy.copy(x)
    error.add_note(f"The objective was called with x = {format_point(x)}")


def format_point(x: Any) -> str:
    return f"{x.tolist() if hasattr(x, 'tolist') else x!r:.2000}"

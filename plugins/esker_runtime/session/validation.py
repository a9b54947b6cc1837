"""Validate the user's results, and count them."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from esker.core.domain import ConstraintLayout
from esker.core.types import Points, Vector
from esker.search.evaluations import Evaluations
from esker.search.run import Run
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.table import get_row, has_failed, infer_layout

log = logging.getLogger("esker")


def build_table(
    problem: Problem,
    run: Run,
    ids: Sequence[int],
    points: Points,
    results: Vector | list[Evaluation],
    has_constraints: bool,
) -> tuple[Evaluations, ConstraintLayout]:
    """Return the table, and the layout of its constraints. It raises for invalid results."""
    old_layout = run.tracker.ordering.layout
    results = _complete_results(problem, points, results, has_constraints)
    layout = infer_layout(results, old_layout, can_change=run.tracker.best_point is None)
    if layout is not old_layout:
        run.require_slots(layout)
    return problem.create_table(ids, points, results, layout), layout


def is_layout_refuted(
    problem: Problem, run: Run, points: Points, results: Any, has_constraints: bool
) -> bool:
    """Return whether the run's first success has more constraints than its failures had."""
    tracker, layout = run.tracker, run.tracker.ordering.layout
    if tracker.best_point is not None or not (layout.size and len(points)):
        return False
    results = _complete_results(problem, points, results, has_constraints)
    return any(len(get_row(each)) > layout.size for each in results if not has_failed(each))


def _complete_results(
    problem: Problem, points: Points, results: Vector | list[Evaluation], has_constraints: bool
) -> list[Evaluation]:
    if isinstance(results, np.ndarray):
        results = list(map(Evaluation, results.tolist()))
    if has_constraints or not problem.constraints:
        return results
    decoded = problem.codec.decode(points)
    return list(map(problem.constraints.complete_evaluation, decoded, results, strict=True))


def find_errors(evaluations: Evaluations) -> list[tuple[int, str | None]]:
    """Return the id and the error message of each failed row, and log them."""
    details, failures = evaluations.details, []
    for row in np.flatnonzero(evaluations.values == np.inf).tolist():
        point_id, error = evaluations.ids[row], details and details[row] and details[row].error
        reason = error or "The value or a constraint is not finite."
        log.info("Evaluation %d failed: %s", point_id, reason, extra={"has_error": bool(error)})
        failures.append((point_id, error or None))
    return failures

"""Replace an earlier evaluation, and restart the search from all evaluations."""

import attrs
import numpy as np

from esker.core.domain import ConstraintLayout
from esker.errors import InputError
from esker.schema import stateful
from esker.search.archive import Archive
from esker.search.evaluations import Evaluations
from esker.search.run import Run
from esker_runtime.session.initial_rows import split_archive
from esker_runtime.session.issuing import update_pending_archive
from esker_runtime.session.pending import PendingPoints

MAX_ROW_COUNT, MAX_ELEMENT_COUNT = 2000, 2**17
MIN_SIGMA_FRACTION = 1e-6  # of sigma0


@stateful("session.evaluation-log", "tables remaining_count")
class EvaluationLog:
    """All evaluations of a short run that has no store, so that one can be corrected."""

    def __init__(self, width: int) -> None:
        self.tables: list[Evaluations] = []
        self.remaining_count = min(MAX_ROW_COUNT, MAX_ELEMENT_COUNT // width)

    def add(self, evaluations: Evaluations) -> None:
        self.tables.append(evaluations)
        self.remaining_count -= len(evaluations.ids)
        if self.remaining_count < 0:
            self.discard()

    def discard(self) -> None:
        self.tables, self.remaining_count = [], -1

    def read_evaluations(self, run: Run) -> Evaluations:
        if self.remaining_count >= 0:
            empty = Evaluations([], np.empty((0, len(run.point_bounds.lower))), np.empty(0))
            return Evaluations.concatenate([empty, *self.tables]).sort_by_id()
        archive = run.tracker.archive
        if archive and len(archive.evaluations) < archive.max_row_count:
            _, evaluations = split_archive(archive)
            if len(evaluations) >= run.tracker.evaluation_count:
                return evaluations
        raise InputError(
            "correct() requires all evaluations, which this run no longer has. Without a store, a "
            f"run keeps at most {MAX_ROW_COUNT}. Pass store= when you create the Optimizer."
        )


def find_row(evaluations: Evaluations, point_id: int) -> int:
    """A negative id counts the injected rows, which share one id."""
    injected_rows = np.flatnonzero(np.array(evaluations.ids) < 0)
    if 0 < -point_id <= len(injected_rows):
        return int(injected_rows[-point_id - 1])
    if point_id not in evaluations.ids:
        raise InputError(
            f"correct() received the point id {point_id}, which has no value. Pass the id of an "
            "evaluated point, or use tell() for a pending one."
        )
    return list(evaluations.ids).index(point_id)


def restart_from_evaluations(run: Run, pending: PendingPoints, evaluations: Evaluations) -> None:
    """Rebuild the incumbent, and start new searches around it."""
    tracker, initial = run.tracker, run.context.initial
    is_failure = evaluations.values == np.inf
    tracker.failure_count = int((is_failure & (np.array(evaluations.ids) >= 0)).sum())
    tracker.clear_incumbent()
    tracker.is_noisy = False  # the best observation is the result until there is a new estimate
    if tracker.archive:
        initial_rows, _ = split_archive(tracker.archive)
        tracker.archive = Archive(evaluations.points.shape[1])
        tracker.archive.add(initial_rows)
        update_pending_archive(run, pending)
    run.record(evaluations)
    if is_failure.all():
        run.restart(initial, initial.sigma)
        return
    ranked = evaluations[tracker.ordering.rank(evaluations)[: np.count_nonzero(~is_failure)]]
    n, popsize = len(initial.mean), run.context.popsize
    best_points, fraction = ranked.points[: max(popsize, n + 1), :n], 1.0
    if len(ranked) > len(best_points):
        steps = (best_points[1:] - best_points[0]) / (initial.sigma * initial.coordinate_scaling)
        fraction = float(np.clip(np.sqrt(np.mean(steps**2)), MIN_SIGMA_FRACTION, 1))
    run.restart(initial.move_to(ranked.points[0].copy()), fraction * initial.sigma)
    # In one ranking, the rows of many generations would all point the same way and inflate sigma.
    run.inject(evaluations[~is_failure], ranked[: max(1, popsize // 2)])


def restart_without_constraints(run: Run, pending: PendingPoints, log: EvaluationLog) -> None:
    """Drop the constraint values of a run whose evaluations have all failed."""
    tracker, initial = run.tracker, run.context.initial
    tracker.ordering.layout = ConstraintLayout(tracker.ordering.layout.tolerance)
    tracker.ordering.calibration_rows = []
    tracker.clear_incumbent()
    log.tables = [attrs.evolve(table, constraints=None) for table in log.tables]
    if archive := tracker.archive:
        tracker.archive = Archive(len(initial.point))
        tracker.archive.add(attrs.evolve(archive.evaluations, constraints=None))
        update_pending_archive(run, pending)
    run.restart(initial.move_to(run.builder.latest_loop.get_mean_point()), initial.sigma)

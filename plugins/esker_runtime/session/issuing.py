"""Choose the points of an `ask`: queued ones, the batch's rows, and then points beyond it."""

import logging
from collections.abc import Callable

import attrs
import numpy as np

from esker.core.types import Vector
from esker.search.evaluations import Evaluations
from esker.search.protocol import supports_async
from esker.search.run import Run
from esker_runtime.session.pending import Batch, PendingPoints

OVERDUE_ROUND_COUNT = 3  # of later results, after which a missing row is presumed lost

log = logging.getLogger("esker")


def count_unissued_points(run: Run, pending: PendingPoints) -> int:
    """Return how many points `ask` can issue before it needs any beyond the batch."""
    count = len(pending.injected_points) - _is_first_row_queued(pending)
    if batch := pending.batch:
        count += len(batch.ids) - batch.issued_count
        count += (
            0 if not batch.vacant_rows or supports_async(run.search) else len(batch.vacant_rows)
        )
    return count


def issue_points(
    run: Run, pending: PendingPoints, count: int | None, add_note: Callable[[str], None]
) -> list[int]:
    """Mark up to `count` points as pending, and return their ids."""
    tracker, batch, context = run.tracker, pending.batch, run.context
    if batch:
        _release_overdue_rows(pending, batch, add_note)
    unissued_count = count_unissued_points(run, pending)
    if count is None:
        count = unissued_count or max(run.state.popsize, context.batch_size)
    remaining_budget = tracker.budget - tracker.issued_count
    count = int(max(0, min(count, remaining_budget)))
    ids: list[int] = []
    if count and _is_first_row_queued(pending):  # one evaluation serves both
        del pending.injected_points[0]
        ids += pending.issue_batch_rows(1)
    queued_count = min(count - len(ids), len(pending.injected_points))
    ids += pending.add_points(pending.injected_points[:queued_count])
    del pending.injected_points[:queued_count]
    if batch:
        ids += pending.issue_batch_rows(count - len(ids))
        if len(ids) < count and supports_async(run.search):
            pending.switch_to_async()
        elif batch.vacant_rows:
            ids += pending.issue_vacant_rows(count - len(ids))
    tracker.issued_count += len(ids)
    flush_results(run, pending)
    if pending.is_async and len(ids) < count:
        update_pending_archive(run, pending)
        async_ids = pending.add_points(run.ask_async(count - len(ids)))
        pending.async_ids.update(async_ids)
        tracker.issued_count += len(async_ids)
        ids += async_ids
    has_new_rows = batch and len(ids) > queued_count
    reserved_count = sum(report.reserved_evaluation_count for report in run.reports)
    extra_count = int(max(0, min(count, remaining_budget - reserved_count) - len(ids)))
    extras: list[Vector] = []
    while len(extras) < extra_count:
        extras.extend(run.sample_extra_points()[: extra_count - len(extras)])
    ids += pending.add_points(extras)
    tracker.issued_count += len(extras)
    if batch and has_new_rows:
        batch.overtaking_id, batch.overtaking_count = pending.next_id, 0
    return ids


def flush_results(run: Run, pending: PendingPoints) -> None:
    """Give the search the buffered results, sorted by id."""
    for results, receive in (
        (pending.foreign_results, run.inject),
        (pending.async_results, run.tell_async),
    ):
        if results:
            update_pending_archive(run, pending)
            evaluations = Evaluations.concatenate(results).sort_by_id()
            results.clear()
            receive(fill_constraints(run, evaluations))


def fill_constraints(run: Run, evaluations: Evaluations) -> Evaluations:
    """Rows that failed before the first constraints arrived have no such column."""
    if evaluations.constraints is None and (size := run.tracker.ordering.layout.size):
        return attrs.evolve(evaluations, constraints=np.full((len(evaluations), size), np.nan))
    return evaluations


def update_pending_archive(run: Run, pending: PendingPoints) -> None:
    if archive := run.tracker.archive:
        points = list(pending.get_points_by_id().values())
        archive.pending_points = np.reshape(points, (len(points), archive.pending_points.shape[1]))


def _is_first_row_queued(pending: PendingPoints) -> bool:
    """Return whether the queue and an unissued batch start with one point, as after `initial`."""
    batch, queue = pending.batch, pending.injected_points
    if batch is None or batch.issued_count or not queue:
        return False
    return np.array_equal(queue[0], batch.points[0])


def _release_overdue_rows(
    pending: PendingPoints, batch: Batch, add_note: Callable[[str], None]
) -> None:
    """Issue rows again that hold up a barrier. The first ids stay pending, as extra points."""
    round_size = max(len(batch.ids), len(pending.extra_points), 4)
    if batch.overtaking_count < OVERDUE_ROUND_COUNT * round_size:
        return
    batch.overtaking_count = 0
    if ids := pending.detach_batch_points():
        log.info("The points %s are overdue, and are issued again under new ids.", ids)
        add_note(
            "The strategy updates only when its whole batch has values, so overdue points were "
            "issued again. Cancel a lost point, so that the search need not wait for it."
        )

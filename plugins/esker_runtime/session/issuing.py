"""Choose the points of an `ask`: the user's, the rest of the batch, and then points beyond it."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from esker.search.run import Run
from esker.search.scheduler import Selection
from esker_runtime.session.pending import PendingPoints, Route, create_routes

TIMEOUT_BATCH_COUNT = 4  # of later results, after which a missing row is presumed lost
MIN_BATCH_SIZE = 4  # for that count

log = logging.getLogger("esker")


def issue_points(
    run: Run, pending: PendingPoints, count: int | None, add_note: Callable[[str], None]
) -> range:
    """Mark up to `count` points as pending, and return their ids."""
    tracker, injected, first_id = run.tracker, pending.injected_points, pending.next_id
    if run.builder.is_async:
        flush_results(run, pending)
    _requeue_timed_out_rows(run, pending, add_note)
    pending.queue = [route for route in pending.queue if route.is_current]
    if not (run.builder.is_async or pending.is_batch_open):
        pending.queue = create_routes(propose_rows(run, pending, None), is_awaited=True)
        if injected and pending.queue and np.array_equal(injected[0], pending.queue[0].point):
            del injected[0]  # one evaluation serves both, as after `initial`
            pending.queue[1:1] = [Route(point, is_awaited=True) for point in injected]
            injected.clear()
    if count is None:
        count = len(injected) + len(pending.queue) or max(get_popsize(run), run.context.batch_size)
    count = int(max(0, min(count, tracker.budget - tracker.issued_count)))
    routes = [Route(point) for point in injected[:count]]
    del injected[:count]
    queued_count = count - len(routes)
    add_routes(run, pending, routes + pending.queue[:queued_count])
    del pending.queue[:queued_count]
    if missing_count := first_id + count - pending.next_id:
        run.builder.is_async |= run.supports_async
        selections = propose_rows(run, pending, missing_count)
        add_routes(run, pending, create_routes(selections, is_awaited=False))
    return range(first_id, pending.next_id)


def propose_rows(run: Run, pending: PendingPoints, count: int | None) -> list[Selection]:
    flush_results(run, pending)
    update_pending_archive(run, pending)
    return run.scheduler.propose(count, run.tracker.budget - run.tracker.issued_count)


def withdraw_points(run: Run, pending: PendingPoints, ids: Sequence[int]) -> None:
    """Their phases will get no results for them. A row that a whole batch needs is queued again."""
    run.builder.is_async |= run.supports_async
    for point_id in ids:
        route = pending.routes[point_id]
        pending.routes[point_id] = Route(route.point)
        if route.batch and not run.scheduler.cancel(route.batch, route.row):
            pending.queue.append(route)


def flush_results(run: Run, pending: PendingPoints) -> None:
    """Give the search the waiting results."""
    if pending.results:
        update_pending_archive(run, pending)
        run.observe(pending.pop_results(run.tracker.ordering.layout.size))


def flush_complete_results(run: Run, pending: PendingPoints) -> None:
    """Otherwise they wait for the next proposal."""
    is_idle = not pending.routes and run.tracker.issued_count >= run.tracker.budget
    if is_idle or not (pending.routes if run.builder.is_async else pending.is_batch_open):
        flush_results(run, pending)


def update_pending_archive(run: Run, pending: PendingPoints) -> None:
    if run.builder.needs_archive and (archive := run.tracker.archive):
        points = [route.point for route in pending.routes.values()]
        archive.pending_points = np.reshape(points, (len(points), archive.pending_points.shape[1]))


def get_popsize(run: Run) -> int:
    if loop_search := run.builder.latest_loop:
        return loop_search.state.popsize
    return (run.start and run.start.popsize) or run.scheduler.context.popsize


def add_routes(run: Run, pending: PendingPoints, routes: list[Route]) -> None:
    pending.add_routes(routes, run.tracker.evaluation_count)
    run.tracker.issued_count += len(routes)


def _requeue_timed_out_rows(
    run: Run, pending: PendingPoints, add_note: Callable[[str], None]
) -> None:
    """Issue rows again that hold up a whole batch. The first ids stay pending, for no phase."""
    routes = pending.routes
    for point_id, route in routes.items():
        age = (run.tracker.evaluation_count - route.evaluation_count) / TIMEOUT_BATCH_COUNT
        if age < max(len(routes), MIN_BATCH_SIZE):
            break
        owner = route.batch and route.batch.owner
        if owner and owner.needs_whole_batches and route.batch and age >= len(route.batch.points):
            log.info("The point %d is overdue, and is issued again under a new id.", point_id)
            routes[point_id] = Route(route.point)
            pending.queue.append(route)
            if owner.is_sequential:
                add_note(
                    "The strategy updates only when its whole batch has values, so overdue points "
                    "were issued again. Cancel a lost point, so that the search need not wait."
                )

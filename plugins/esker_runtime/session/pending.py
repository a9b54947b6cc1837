"""The points that have been issued, and whose results the search has not received yet."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from esker.core.types import Points, Vector
from esker.errors import InputError
from esker.schema import stateful
from esker.search.batch import Batch
from esker.search.evaluations import Evaluations
from esker.search.scheduler import Result, Selection


@stateful("session.route", "point batch row is_awaited evaluation_count")
class Route(NamedTuple):
    """A point, and the row of a batch to which its result returns."""

    point: Vector
    batch: Batch | None = None
    row: int = 0
    is_awaited: bool = False  # a synchronous run proposes its next batch only after this result
    evaluation_count: int = 0  # of the run, when the point was issued

    @property
    def is_current(self) -> bool:
        """Whether it is awaited by a phase that has not been replaced."""
        return self.is_awaited and not (self.batch and self.batch.phase.is_discarded)


@stateful(
    "session.pending",
    "routes queue injected_points next_id asked_ids results result_routes initial_rows",
    version=2,
)
class PendingPoints:
    """Each point has an id that is used once."""

    def __init__(self, next_id: int = 0) -> None:
        self.routes: dict[int, Route] = {}  # by id, oldest first
        self.queue: list[Route] = []  # the rest of the current batch
        self.injected_points: list[Vector] = []  # the user's, which precede the queue
        self.next_id = next_id
        self.asked_ids: Sequence[int] = ()  # of the latest `ask`
        # Results wait here, so that the order of the tells has no effect.
        self.results: list[Evaluations] = []
        self.result_routes: dict[int, Route] = {}
        self.initial_rows: Evaluations | None = None  # wait for the best one's new evaluation

    @property
    def is_batch_open(self) -> bool:
        return bool(self.queue) or any(route.is_current for route in self.routes.values())

    def add_routes(self, routes: Sequence[Route], evaluation_count: int) -> range:
        """Issue the points, and return their ids."""
        ids = range(self.next_id, self.next_id + len(routes))
        for point_id, route in zip(ids, routes, strict=True):
            self.routes[point_id] = Route(*route[:-1], evaluation_count)
        self.next_id = ids.stop
        return ids

    def get_seeds(self, ids: Sequence[int], run_seed: int) -> list[int]:
        """Return the seeds that the search chose, or else fresh ones below 2**31."""
        seeds = []
        for point_id in ids:
            _, batch, row, *_ = self.routes.get(point_id) or Route(np.empty(0))
            chosen = batch.seeds[row : row + 1] if batch and batch.seeds is not None else ()
            fresh = np.random.SeedSequence([run_seed, point_id]).generate_state(1)[0] >> 1
            seeds.append(int(next((seed for seed in chosen if seed >= 0), fresh)))
        return seeds

    def get_points_by_id(self) -> dict[int, Vector]:
        """Return the pending points, oldest first."""
        return {point_id: route.point for point_id, route in self.routes.items()}

    def get_points(self, ids: Sequence[int], caller: str = "tell") -> Points:
        """Return the points of `ids`, which must be pending and distinct."""
        points: dict[int, Vector] = {}
        for point_id in ids:
            if point_id in points:
                raise InputError(f"{caller}() received the point id {point_id} more than once.")
            if point_id not in self.routes:
                raise InputError(
                    f"{caller}() received the point id {point_id}, which is not pending. "
                    f"Pending ids: {list(self.routes)!r:.200}."
                )
            points[point_id] = self.routes[point_id].point
        return np.array(list(points.values()))

    def add_results(self, evaluations: Evaluations) -> None:
        self.results.append(evaluations)
        self.result_routes.update((i, self.routes.pop(i)) for i in evaluations.ids)

    def pop_results(self, constraint_count: int) -> list[Result]:
        """Return the waiting results by batch. Those of no phase come first, to join a ranking."""
        table = Evaluations.concatenate(self.results).fill_constraints(constraint_count)
        groups: dict[Batch | None, list[tuple[int, int]]] = {}
        for point_id, index in sorted(zip(table.ids, range(len(table)), strict=True)):
            _, batch, row, *_ = self.result_routes[point_id]
            groups.setdefault(batch, []).append((row if batch else point_id, index))
        self.results, self.result_routes, results = [], {}, list[Result]()
        for batch in sorted(groups, key=lambda batch: bool(batch and batch.owner)):
            rows, indices = map(list, zip(*sorted(groups[batch]), strict=True))
            results.append((batch, rows, table[indices]))
        return results


def create_routes(selections: Iterable[Selection], is_awaited: bool) -> list[Route]:
    """Extra points are awaited only as the padding of a batch, which `is_awaited` indicates."""
    return [
        Route(batch.points[row], batch, row, is_awaited or batch.owner is not None)
        for batch, rows in selections
        for row in rows
    ]

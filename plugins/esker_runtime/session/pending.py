"""The points that have been issued, and whose values the search has not received yet."""

from collections.abc import Sequence

import attrs
import numpy as np

from esker.core.types import Points, Rows, Vector
from esker.errors import InputError
from esker.schema import stateful
from esker.search.evaluations import Evaluations


@stateful(
    "session.batch",
    "points ids issued_count closed_ids results vacant_rows substitutes overtaking_id "
    "overtaking_count",
)
class Batch:
    """The points that a search asked for. It is told once all of them have a value."""

    # A batch that is told as a whole never sets these, which saves time.
    closed_ids: frozenset[int] | set[int] = frozenset()  # evaluated, cancelled or overdue
    results: Sequence[Evaluations] = ()
    vacant_rows: Sequence[int] = ()  # cancelled or overdue, and not yet issued again
    substitutes: Sequence[tuple[int, int]] = ()  # a new id, and the row that it fills
    overtaking_count = 0  # the results of the points from `overtaking_id` on

    def __init__(self, points: Points, first_id: int) -> None:
        self.points, self.ids = points, range(first_id, first_id + len(points))
        self.issued_count = 0  # of the first rows
        self.overtaking_id = 0  # points from this id on were issued by a later `ask` than every row

    def is_pending(self, point_id: int) -> bool:
        return point_id in self.ids[: self.issued_count] and point_id not in self.closed_ids

    def close_ids(self, ids: Sequence[int]) -> None:
        self.closed_ids = self.closed_ids or set()
        self.closed_ids |= set(ids)


@stateful(
    "session.pending",
    "batch extra_points injected_points next_id asked_ids is_async async_ids async_results "
    "foreign_results seeds initial_rows",
)
class PendingPoints:
    """The rows of the batch, and the points beyond it. Each has an id that is used once."""

    def __init__(self, next_id: int = 0) -> None:
        self.batch: Batch | None = None
        self.extra_points: dict[int, Vector] = {}  # all that are not under an id of the batch
        self.injected_points: list[Vector] = []  # not yet issued
        self.next_id = next_id
        self.asked_ids: Sequence[int] = ()  # of the latest `ask`
        self.seeds: dict[int, int] = {}  # that the search chose for its latest batch
        self.is_async = False  # then there is no batch
        self.async_ids: set[int] = set()  # the extra points that `tell_async` expects
        # Results wait here until the next `ask`, so that the order of the tells has no effect.
        self.async_results: list[Evaluations] = []
        self.foreign_results: list[Evaluations] = []  # of points that the search did not ask for
        self.initial_rows: Evaluations | None = None  # wait for the best one's new evaluation

    def open_batch(self, points: Points, seeds: Rows | None) -> Batch:
        batch = self.batch = Batch(points, self.next_id)
        self.next_id = batch.ids.stop
        if seeds is not None:
            self.seeds = dict(zip(batch.ids, seeds.tolist(), strict=False))
        return batch

    def add_points(self, points: Sequence[Vector] | Points) -> range:
        """Issue `points` as extra points, and return their ids."""
        ids = range(self.next_id, self.next_id + len(points))
        self.extra_points.update(zip(ids, points, strict=True))
        self.next_id = ids.stop
        return ids

    def issue_batch_rows(self, count: int) -> range:
        batch = self.batch
        assert batch is not None
        ids = batch.ids[batch.issued_count : batch.issued_count + count]
        batch.issued_count += len(ids)
        return ids

    def issue_vacant_rows(self, count: int) -> range:
        batch = self.batch
        assert batch is not None
        rows, batch.vacant_rows = list(batch.vacant_rows[:count]), batch.vacant_rows[count:]
        ids = self.add_points(batch.points[rows])
        batch.substitutes = [*batch.substitutes, *zip(ids, rows, strict=True)]
        if self.seeds:
            self.seeds |= {i: self.seeds.get(batch.ids[r], -1) for i, r in batch.substitutes}
        return ids

    def vacate_rows(self, ids: Sequence[int]) -> None:
        """Make the batch wait no longer for those of `ids` that fill its rows."""
        if (batch := self.batch) is None:
            return
        substitutes, own_ids = dict(batch.substitutes), [i for i in ids if batch.is_pending(i)]
        rows = [substitutes.pop(i) for i in ids if i in substitutes]
        batch.vacant_rows = sorted([*batch.vacant_rows, *rows, *map(batch.ids.index, own_ids)])
        batch.substitutes = list(substitutes.items())
        batch.close_ids(own_ids)

    def cancel_points(self, ids: Sequence[int]) -> None:
        self.vacate_rows(ids)
        for point_id in ids:
            self.extra_points.pop(point_id, None)
            self.async_ids.discard(point_id)

    def detach_batch_points(self) -> list[int]:
        """Turn the batch's pending rows into extra points, and return their ids."""
        batch = self.batch
        assert batch is not None
        ids = list(filter(batch.is_pending, batch.ids))
        self.extra_points |= {i: batch.points[i - batch.ids.start] for i in ids}
        self.vacate_rows(ids := ids + [point_id for point_id, _ in batch.substitutes])
        return ids

    def switch_to_async(self) -> None:
        batch = self.batch
        assert batch is not None
        self.async_ids.update(self.detach_batch_points())
        self.async_results += batch.results
        self.batch, self.is_async = None, True

    def create_detached_copy(self) -> PendingPoints:
        """Return the same pending points for a new search, which has asked for none of them."""
        pending = PendingPoints(self.next_id)
        pending.extra_points, pending.injected_points = (
            self.get_points_by_id(),
            self.injected_points,
        )
        pending.asked_ids, pending.seeds = self.asked_ids, self.seeds
        pending.initial_rows = self.initial_rows
        return pending

    def get_seeds(self, ids: Sequence[int], run_seed: int) -> list[int]:
        """Return the seeds that the search chose, or else fresh ones below 2**31."""
        return [
            self.seeds[i]
            if self.seeds.get(i, -1) >= 0
            else int(np.random.SeedSequence([run_seed, i]).generate_state(1)[0] >> 1)
            for i in ids
        ]

    def get_points_by_id(self) -> dict[int, Vector]:
        """Return the pending points, oldest first."""
        points = dict(self.extra_points)
        if (batch := self.batch) is not None:
            issued = zip(batch.ids[: batch.issued_count], batch.points, strict=False)
            points.update((i, point) for i, point in issued if i not in batch.closed_ids)
        return dict(sorted(points.items()))

    def get_points(self, ids: Sequence[int], caller: str = "tell") -> Points:
        """Return the points of `ids`, which must be pending and distinct."""
        batch, points = self.batch, dict[int, Vector]()
        for point_id in ids:
            if point_id in points:
                raise InputError(f"{caller}() received the point id {point_id} more than once.")
            if point_id in self.extra_points:
                points[point_id] = self.extra_points[point_id]
            elif batch and batch.is_pending(point_id):
                points[point_id] = batch.points[point_id - batch.ids.start]
            else:
                raise InputError(
                    f"{caller}() received the point id {point_id}, which is not pending. "
                    f"Pending ids: {list(self.get_points_by_id())!r:.200}."
                )
        return np.array(list(points.values()))

    def record_values(self, evaluations: Evaluations) -> Evaluations | None:
        """Keep the rows that the search asked for, and return the others."""
        batch, ids = self.batch, evaluations.ids
        substitutes = dict(batch.substitutes) if batch else {}
        is_extra = [self.extra_points.pop(i, None) is not None for i in ids]
        is_foreign = np.array(is_extra) & [
            not (i in self.async_ids or i in substitutes) for i in ids
        ]
        if batch and batch.overtaking_id:
            batch.overtaking_count += sum(i >= batch.overtaking_id for i in ids)
        if is_foreign.all():
            return evaluations
        rows = evaluations[~is_foreign] if is_foreign.any() else evaluations
        if batch is None:
            self.async_ids.difference_update(rows.ids)
            self.async_results.append(rows)
        else:
            row_ids = [batch.ids[substitutes.pop(i)] if i in substitutes else i for i in rows.ids]
            batch.close_ids(row_ids)
            batch.substitutes = list(substitutes.items())
            batch.results = [*batch.results, attrs.evolve(rows, ids=row_ids)]
        return evaluations[is_foreign] if is_foreign.any() else None

    def pop_complete_batch(self) -> Evaluations | None:
        """Return the batch's evaluations in the order of their ids, once it has all of them."""
        if (batch := self.batch) is None or len(batch.closed_ids) < len(batch.ids):
            return None
        if batch.vacant_rows or batch.substitutes:
            return None
        self.batch = None
        return Evaluations.concatenate(batch.results).sort_by_id()

"""Evaluate a deterministic objective at most once at each point."""

import itertools
import math
from collections import ChainMap
from typing import Any

import attrs
import numpy as np

from esker import (
    Evaluations,
    Points,
    Search,
    SearchContext,
    Stop,
    Vector,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.proposers.trust_region.archive import compute_key
from esker_plugins.proposers.trust_region.sampling import sample_random_point
from esker_plugins.scheduling.points import (
    count_points,
    create_model_domain,
    find_fixed_columns,
    read_latest_rows,
)
from esker_plugins.scheduling.scheduler import needs_barrier
from esker_plugins.space.search_space import round_points

MAX_ENTRY_COUNT = 100_000
MAX_ELEMENT_COUNT = 2**20  # in the entries' constraints and outputs
MAX_CACHED_BATCH_COUNT = 30  # consecutive batches without a new point

type Entry = float | tuple[float, Vector | None, Vector | None]  # a value, constraints, outputs


@stateful("cache.exact")
@part
class EvaluationCache:
    """Answer a repeated point from memory (memoization), and stop when a finite space is exhausted.

    It keeps the latest 100,000 results, or fewer if they have many outputs. It is inactive with a
    noise handler.
    """

    slot = "cache"
    needs = {"archive": "it reuses the evaluations from before its start"}

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return CachedSearch(inner)


@stateful(
    "phases.cached-search",
    "inner search entries point_count fixed_columns is_exhausted batch batch_keys new_rows "
    "evaluation_count",
)
class CachedSearch:
    def __init__(self, inner: SearchContext) -> None:
        self.inner = inner
        self.search: Any = inner()
        self.entries: dict[str, Entry] = {}
        self.point_count = count_points(inner.domain)
        self.fixed_columns = find_fixed_columns(inner.domain)
        self.is_exhausted = False
        self.evaluation_count = 0  # of the run's evaluations that it has received
        self.batch: Points | None = (
            None  # of the inner search; None while a random point is pending
        )
        self.batch_keys: list[str] = []  # followed by those of the extra points
        self.new_rows: list[int] = []

    @property
    def stop(self) -> Stop | None:
        if self.point_count < math.inf:
            self._load_archive()
        if self.is_exhausted or len(self.entries) >= self.point_count:
            return Stop("exhausted", "Every point of the space has been evaluated.")
        stop: Stop | None = self.search.stop
        return stop

    @property
    def supports_async(self) -> bool:
        return not needs_barrier(self.inner.composition)

    def ask(self) -> Points:
        self._load_archive()
        for _ in range(MAX_CACHED_BATCH_COUNT):
            batch = self.batch = self.search.ask()
            keys = self.batch_keys = self._compute_keys(batch)
            self.new_rows = self._find_new_rows(keys, self.entries)
            if self.new_rows:
                points: Points = batch if len(self.new_rows) == len(keys) else batch[self.new_rows]
                return points
            self.search.tell(self._look_up_rows(batch, keys))
        self.batch, points = None, self._sample_new_point({})
        return points if len(points) else batch[:1]

    def tell(self, evaluations: Evaluations) -> None:
        rows, keys = self.new_rows, self.batch_keys[: 0 if self.batch is None else len(self.batch)]
        if self.batch is None:
            self.inject(evaluations)
        elif len(rows) == len(keys):
            self._add_entries(keys, evaluations)
            self.search.tell(evaluations)
        else:
            self._add_entries([keys[row] for row in rows], evaluations)
            self.search.tell(self._look_up_rows(self.batch, keys))
        self._finish_tell(len(evaluations))

    def ask_async(self, count: int) -> Points:
        self._load_archive()
        pending_points = self.inner.status.archive.pending_points
        issued: dict[str, Any] = dict.fromkeys(self._compute_keys(pending_points))
        blocks, missing_count = [pending_points[:0]], count
        for attempt in itertools.count():
            if attempt < MAX_CACHED_BATCH_COUNT + count:
                points = self.search.ask_async(missing_count)
            elif not len(points := self._sample_new_point(issued)):
                break
            keys = self._compute_keys(points)
            if cached_rows := [row for row, key in enumerate(keys) if key in self.entries]:
                cached_keys = [keys[row] for row in cached_rows]
                self.search.tell_async(self._look_up_rows(points[cached_rows], cached_keys))
            blocks.append(points[self._find_new_rows(keys, ChainMap(issued, self.entries))])
            issued |= dict.fromkeys(keys)
            if not (missing_count := missing_count - len(blocks[-1])):
                break
        return np.concatenate(blocks)

    def tell_async(self, evaluations: Evaluations) -> None:
        self.inject(evaluations)
        self.search.tell_async(evaluations)
        self._finish_tell(len(evaluations))

    def sample_extra_points(self) -> Points:
        self._load_archive()
        issued = dict.fromkeys(self.batch_keys)
        points = self.inner.sample_extra_points()
        rows = self._find_new_rows(self._compute_keys(points), ChainMap(issued, self.entries))
        new_points = points[rows] if rows else self._sample_new_point(issued)
        self.batch_keys += self._compute_keys(new_points)
        return new_points if len(new_points) else points

    def inject(self, evaluations: Evaluations) -> None:
        self._add_entries(self._compute_keys(evaluations.points), evaluations)

    def _load_archive(self) -> None:
        """Add the evaluations that outer layers have requested."""
        status = self.inner.status
        if (missed_count := status.evaluation_count - self.evaluation_count) > 0:
            self.inject(read_latest_rows(status, missed_count + self.inner.batch_size))
        self.evaluation_count = status.evaluation_count

    def _compute_keys(self, points: Points) -> list[str]:
        points = round_points(self.inner.domain.grid, points)
        if len(columns := self.fixed_columns):  # the projection will overwrite them
            points[:, columns] = self.inner.initial.point[columns] + 0.0
        return list(map(compute_key, points))

    def _find_new_rows(self, keys: list[str], excluded: Any) -> list[int]:
        """Return one row for each distinct key that is not in `excluded`."""
        return list({key: row for row, key in enumerate(keys) if key not in excluded}.values())

    def _add_entries(self, keys: list[str], evaluations: Evaluations) -> None:
        entries: Any = evaluations.values.tolist()
        if evaluations.constraints is not None or evaluations.outputs is not None:
            columns = (evaluations.constraints, evaluations.outputs)
            rows = [[None] * len(keys) if column is None else column for column in columns]
            entries = zip(entries, *rows, strict=True)
        self.entries.update(zip(keys, entries, strict=True))

    def _drop_old_entries(self) -> None:
        newest = next(reversed(self.entries.values()))
        rows = newest[1:] if isinstance(newest, tuple) else ()
        width = sum(len(row) for row in rows if row is not None)
        max_count = min(MAX_ENTRY_COUNT, MAX_ELEMENT_COUNT // (width + 1) + 1)
        if len(self.entries) > 1.1 * max_count:
            self.entries = dict(list(self.entries.items())[-max_count:])

    def _look_up_rows(self, points: Points, keys: list[str]) -> Evaluations:
        entries = [self.entries[key] for key in keys]
        rows = [entry if isinstance(entry, tuple) else (entry, None, None) for entry in entries]
        values, constraints, outputs = zip(*rows, strict=True)
        columns = np.array(values), stack_rows(constraints), stack_rows(outputs)
        return Evaluations([-1] * len(keys), points, *columns)

    def _sample_new_point(self, issued: dict[str, Any]) -> Points:
        """Return a random point that is neither evaluated nor `issued`, or none if none remains."""
        inner, best_point = self.inner, self.inner.status.best_point
        center = inner.initial.point if best_point is None else best_point
        excluded, domain = ChainMap(issued, self.entries), create_model_domain(inner)
        if len(columns := self.fixed_columns):
            lower, upper = domain.lower.copy(), domain.upper.copy()
            lower[columns] = upper[columns] = inner.initial.point[columns]
            domain = attrs.evolve(domain, lower=lower, upper=upper, linear=None)
        point = sample_random_point(domain, center, 1.0, excluded, inner.rng)
        return np.empty((0, len(center))) if point is None else point[None]

    def _finish_tell(self, row_count: int) -> None:
        self.evaluation_count += row_count
        self._drop_old_entries()
        # Linear constraints leave fewer valid points than `point_count`.
        if self.point_count < math.inf and self.inner.domain.linear_constraints is not None:
            self.is_exhausted = not len(self._sample_new_point({}))


def stack_rows(rows: tuple[Vector | None, ...]) -> Points | None:
    """Return the rows as a matrix with NaN for each None, or None if all are None."""
    width = max((len(row) for row in rows if row is not None), default=0)
    missing = np.full(width, np.nan)
    return np.array([missing if row is None else row for row in rows]) if width else None

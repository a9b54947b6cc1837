"""The `evaluate` hook, with which a part chooses the evaluations of a generation."""

# mypy: disable-error-code="empty-body"

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from esker.core.discovery import add_hookspec
from esker.core.hookspecs import hookspec
from esker.core.types import Points, Rows, Stop, Vector
from esker.errors import PartError
from esker.search.evaluations import Evaluations
from esker.search.loop_search import LoopSearch
from esker.search.protocol import Search


class Request(NamedTuple):
    """The rows for which an `evaluate` hook requests values. Rows may repeat.

    With `pass_seed=True`, f receives `seeds`: one integer per row, or one for all of them. For
    None or -1, it receives a fresh seed.
    """

    rows: ArrayLike
    seeds: ArrayLike | None = None


@hookspec
def evaluate(points: Points, trials: list[list[float]]) -> Request | Vector:
    """Return `Request(rows)` to have those points evaluated, or else a value for each point.

    It is called until it returns values. `trials[i]` holds the results for point i so far, so
    all are empty at the first call in a generation. A failure is +inf.
    """


add_hookspec(evaluate)


class EvaluationStage:
    """A search that evaluates the batch of `search` as the part `key` requests."""

    points: Points
    trials: list[list[float]]
    constraint_rows: dict[int, list[Vector]]
    details: dict[int, Any]  # of each row's latest evaluation
    inner_seeds: Rows | None  # that a wrapped stage requests
    seeds: Rows | None

    def __init__(self, search: Search, loop_search: LoopSearch, key: str) -> None:
        self.search, self.loop_search, self.key = search, loop_search, key
        self.requested_rows: Rows | None = None

    @property
    def stop(self) -> Stop | None:
        return self.search.stop

    def ask(self) -> Points:
        if self.requested_rows is None:
            self.points = self.search.ask()
            self.trials, self.constraint_rows = [[] for _ in self.points], {}
            self.details, self.inner_seeds = {}, self.loop_search.seeds
            if self._call_hook() is not None:
                raise self._create_error("must first request values with esker.Request(rows)")
        self.loop_search.seeds = self.seeds
        return self.points[self.requested_rows]

    def tell(self, evaluations: Evaluations) -> None:
        assert self.requested_rows is not None
        values, constraints = evaluations.values.tolist(), evaluations.constraints
        for index, row in enumerate(self.requested_rows.tolist()):
            self.trials[row].append(values[index])
            if evaluations.details and self.loop_search.needs_info:
                self.details[row] = evaluations.details[index]
            if constraints is not None and not np.isnan(constraints[index]).any():
                self.constraint_rows.setdefault(row, []).append(constraints[index])
        self.loop_search.batch_count += 1
        self.loop_search.seeds = None
        if (final_values := self._call_hook()) is None:
            return
        if constraints is not None:
            constraints = np.full((len(final_values), constraints.shape[1]), np.nan)
            for row, measured in self.constraint_rows.items():
                constraints[row] = np.mean(measured, axis=0)
            final_values[np.isnan(constraints[:, 0])] = np.inf  # as for an evaluation
        ids = [-1] * len(final_values)
        details = list(map(self.details.get, range(len(ids)))) if self.details else None
        self.search.tell(Evaluations(ids, self.points, final_values, constraints, None, details))

    def _call_hook(self) -> Vector | None:
        """Return the final values, or None if the part requests more evaluations."""
        hooks, count = self.loop_search.loop.hooks, len(self.points)
        result = hooks.call("evaluate", None, self.key, points=self.points, trials=self.trials)
        if type(result) is Request:
            rows = self.requested_rows = np.arange(count)[np.asarray(result.rows, dtype=int)]
            if rows.ndim != 1 or not len(rows):
                raise self._create_error(f"must request a list of rows, got {result.rows!r:.200}")
            self.seeds = None if self.inner_seeds is None else self.inner_seeds[rows]
            if result.seeds is not None:
                seeds = np.asarray(result.seeds)
                if seeds.dtype.kind not in "iu" or seeds.shape not in ((), rows.shape):
                    raise self._create_error(f"must give {len(rows)} integer seeds: {seeds!r:.200}")
                self.seeds = np.broadcast_to(seeds, rows.shape).copy()
            return None
        values = np.array(result, dtype=float)
        if values.shape != (count,):
            raise self._create_error(f"must return {count} values, got {result!r:.200}")
        self.requested_rows = None
        return np.where(np.isfinite(values), values, np.inf)

    def _create_error(self, requirement: str) -> PartError:
        part = self.loop_search.loop.parts[self.key]
        return PartError(f"The evaluate hook of {part!r} {requirement}.")

"""The run's evaluations and pending points, which all of its searches read."""

import bisect
from typing import Any

import attrs
import numpy as np

from esker.core.types import Points
from esker.search.evaluations import Evaluations

INITIAL_ID = -2  # of a row of `initial`, which is never a result of this run
MAX_ROW_COUNT = 100_000
MAX_ELEMENT_COUNT, MAX_OUTPUT_COUNT = 2**20, 2**23  # beyond any of these, old rows are dropped
MAX_TABLE_COUNT = 1000


class Archive:
    """The latest evaluations, in bounded memory. `key in archive` tests a key of the space."""

    def __init__(self, space: Any) -> None:
        self.space, width = space, len(space.initial.point)
        self.pending_points: Points = np.empty((0, width))
        self.max_row_count = max(20, min(MAX_ROW_COUNT, MAX_ELEMENT_COUNT // width))
        self.detail_count = 0  # so many further rows keep their `details`
        self.row_count = 0  # including the dropped rows
        self.tables = [Evaluations([], np.empty((0, width)), np.empty(0))]  # in order of arrival
        self.first_rows = [0]  # of each table
        self._clear_index()

    @property
    def evaluations(self) -> Evaluations:
        """The rows, sorted by id, so that the order of arrival has no effect."""
        return self.get_rows_since(0)

    @property
    def result_count(self) -> int:
        """The number of distinct points that this run has evaluated."""
        self._update_index()
        return len(self._rows_by_key)

    def get_rows_since(self, row_count: int) -> Evaluations:
        """Return the rows after the first `row_count` to arrive, sorted by id."""
        self._merge_tables()
        return self.tables[0][max(0, row_count - self.first_rows[0]) :].sort_by_id()

    def get_first_rows(self, count: int) -> Evaluations:
        """Return up to `count` of the oldest rows that remain, in the order of arrival."""
        if len(self.tables[0]) < count:
            self._merge_tables()
        return self.tables[0][:count]

    def add(self, evaluations: Evaluations) -> None:
        self.detail_count -= len(evaluations.ids)
        if evaluations.details and self.detail_count < 0:
            evaluations = attrs.evolve(evaluations, details=None)
        if evaluations.outputs is not None:
            max_row_count = max(20, MAX_OUTPUT_COUNT // evaluations.outputs.shape[1])
            self.max_row_count = min(self.max_row_count, max_row_count)
        self.tables.append(evaluations)
        self.first_rows.append(self.row_count)
        self.row_count += len(evaluations.ids)
        if (
            len(self.tables) > MAX_TABLE_COUNT
            or self.row_count - self.first_rows[0] > 2 * self.max_row_count
        ):
            self._merge_tables()

    def has_result(self, key: str) -> bool:
        """Return whether this run has evaluated the point. A row of `initial` does not count."""
        self._update_index()
        return key in self._rows_by_key

    def __contains__(self, key: object) -> bool:
        self._update_index()
        return key in self._rows_by_key or key in self._initial_keys

    def look_up(self, points: Points) -> Evaluations:
        """Return the result of each point. One without a result counts as a failure."""
        rows = []
        for key, point in zip(self.space.compute_keys(points), points[:, None], strict=True):
            if self.has_result(key):
                index = bisect.bisect(self.first_rows, self._rows_by_key[key]) - 1
                row = self._rows_by_key[key] - self.first_rows[index]
                rows.append(self.tables[index][row : row + 1])
            else:
                rows.append(Evaluations([-1], point, np.full(1, np.inf)))
        return attrs.evolve(Evaluations.concatenate(rows), points=points)

    def _merge_tables(self) -> None:
        table, first_row = Evaluations.concatenate(self.tables), self.first_rows[0]
        if len(table) > 2 * self.max_row_count:
            table, first_row = table[-self.max_row_count :], self.row_count - self.max_row_count
            self._clear_index()
        self.tables, self.first_rows = [table], [first_row]

    def _clear_index(self) -> None:
        self._rows_by_key: dict[str, int] = {}
        self._initial_keys: set[str] = set()
        self._indexed_count = 0

    def _update_index(self) -> None:
        if self._indexed_count == self.row_count:
            return
        index = max(0, bisect.bisect(self.first_rows, self._indexed_count) - 1)
        for first_row, table in zip(self.first_rows[index:], self.tables[index:], strict=True):
            start = max(0, self._indexed_count - first_row)
            for row, key in enumerate(self.space.compute_keys(table.points[start:]), start):
                if table.ids[row] == INITIAL_ID:
                    self._initial_keys.add(key)
                else:
                    self._rows_by_key[key] = first_row + row
        self._indexed_count = self.row_count

    def __getstate__(self) -> dict[str, Any]:
        self._merge_tables()
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._clear_index()

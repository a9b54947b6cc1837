"""The run's evaluations and pending points, for parts that declare the need "archive"."""

import attrs
import numpy as np

from esker.core.types import Points
from esker.search.evaluations import Evaluations

MAX_ELEMENT_COUNT = 2**20  # in `points`; older rows are dropped


class Archive:
    def __init__(self, width: int) -> None:
        self.pending_points: Points = np.empty((0, width))
        self.max_row_count = max(20, MAX_ELEMENT_COUNT // width)
        self._tables = [Evaluations([], np.empty((0, width)), np.empty(0))]
        self._row_count = 0

    @property
    def evaluations(self) -> Evaluations:
        """The latest rows, sorted by id, so that the order of arrival has no effect."""
        if len(self._tables) > 1:
            self._merge_tables()
        return self._tables[0]

    def add(self, evaluations: Evaluations) -> None:
        self._tables.append(attrs.evolve(evaluations, details=None))
        self._row_count += len(evaluations)
        if len(self._tables) > 1000 or self._row_count > 2 * self.max_row_count:
            self._merge_tables()

    def _merge_tables(self) -> None:
        self._tables = [Evaluations.concatenate(self._tables).sort_by_id()[-self.max_row_count :]]
        self._row_count = len(self._tables[0])

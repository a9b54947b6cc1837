"""A bounded sample of the evaluations, for predictions about a run that keeps no archive."""

import sys
from collections.abc import Iterable

import attrs

from esker.search.evaluations import Evaluations
from esker_runtime.problem.objectives import MAX_OBJECTIVE_COUNT
from esker_runtime.problem.prediction import MAX_VARIABLE_COUNT

MAX_ROW_COUNT = 1000


class EvaluationSample:
    """It keeps every `stride`-th batch, and doubles the stride whenever it is full."""

    def __init__(self, width: int, tables: Iterable[Evaluations] = ()) -> None:
        self.tables: list[Evaluations] = []
        self.stride, self.row_count = 1, 0
        self.countdown = sys.maxsize  # the caller decrements it, which saves a call
        if width <= MAX_VARIABLE_COUNT:
            self.countdown = 1
            for table in filter(None, tables):
                self.add(table)

    def add(self, rows: Evaluations) -> None:
        if self.row_count > MAX_ROW_COUNT:
            self.tables, self.stride = self.tables[::2], 2 * self.stride
            self.row_count = sum(map(len, self.tables))
        if rows.details or rows.outputs is not None:  # details and residuals may be large
            is_narrow = rows.outputs is not None and rows.outputs.shape[1] <= MAX_OBJECTIVE_COUNT
            rows = attrs.evolve(rows, details=None, outputs=rows.outputs if is_narrow else None)
        self.tables.append(rows)
        self.row_count += len(rows.values)
        self.countdown = self.stride

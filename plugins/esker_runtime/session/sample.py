"""A bounded sample of the evaluations, for predictions about a run that keeps no archive."""

import sys

from esker.search.evaluations import Evaluations
from esker_runtime.problem.objectives import MAX_OBJECTIVE_COUNT
from esker_runtime.problem.prediction import MAX_VARIABLE_COUNT

MAX_ROW_COUNT, MAX_ELEMENT_COUNT = 2000, 2**17


class EvaluationSample:
    """It keeps every `stride`-th batch, and doubles the stride whenever it is full."""

    def __init__(self, *tables: Evaluations | None) -> None:
        self.tables: list[Evaluations] = []
        self.stride = self.countdown = 1  # the caller counts down, which saves a call
        self.row_count = 0
        for table in filter(None, tables):
            self.add(table)

    def add(self, rows: Evaluations) -> None:
        if (width := rows.points.shape[1]) > MAX_VARIABLE_COUNT:
            self.countdown = sys.maxsize
            return
        limit = min(MAX_ROW_COUNT, MAX_ELEMENT_COUNT // width)
        is_narrow = rows.outputs is not None and rows.outputs.shape[1] <= MAX_OBJECTIVE_COUNT
        outputs = rows.outputs if is_narrow else None  # residuals are not predicted
        if self.row_count > limit:
            self.tables, self.stride = self.tables[::2], 2 * self.stride
            self.row_count = sum(map(len, self.tables))
        self.tables.append(
            Evaluations(rows.ids, rows.points, rows.values, rows.constraints, outputs)
        )
        self.row_count, self.countdown = self.row_count + len(rows.values), self.stride

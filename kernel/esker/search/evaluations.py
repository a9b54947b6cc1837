"""The table that carries evaluations from `tell` to every search and observer."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from esker.core.types import Points, Rows, Vector


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)  # frozen would cost 2% of a generation
class Evaluations:
    """One row per point, in the coordinates of the search. Never modify one: use `attrs.evolve`."""

    ids: Sequence[int]  # -1 for a row that was never issued
    points: Points
    values: Vector  # lower is better, and a failure is +inf
    constraints: Points | None = None  # inequalities, then equalities; NaN where unknown
    outputs: Points | None = None  # further numbers of each evaluation, such as residuals
    details: Sequence[Any] | None = None  # each row's `esker.Evaluation`, if f returned one

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Rows | list[int]) -> Evaluations:
        """Return the rows of a slice, an index array or a mask."""
        ids, details = self.ids, self.details
        if isinstance(rows, slice):
            ids, details = ids[rows], details and details[rows]
        else:
            indices = np.arange(len(self))[rows].tolist()
            ids, details = [ids[i] for i in indices], details and [details[i] for i in indices]
        return Evaluations(
            ids,
            self.points[rows],
            self.values[rows],
            None if self.constraints is None else self.constraints[rows],
            None if self.outputs is None else self.outputs[rows],
            details,
        )

    @staticmethod
    def concatenate(tables: Sequence[Evaluations]) -> Evaluations:
        """Join tables. A column that only some of them have is filled with NaN or None."""
        if len(tables) == 1:
            return tables[0]
        has_details = any(table.details for table in tables)
        return Evaluations(
            [*table.ids for table in tables],
            np.concatenate([table.points for table in tables]),
            np.concatenate([table.values for table in tables]),
            _concatenate_column(tables, [table.constraints for table in tables]),
            _concatenate_column(tables, [table.outputs for table in tables]),
            [*(table.details or [None] * len(table)) for table in tables] if has_details else None,
        )

    def fill_constraints(self, count: int) -> Evaluations:
        """Rows that failed before the first constraints arrived have no such column."""
        if self.constraints is None and count:
            return attrs.evolve(self, constraints=np.full((len(self), count), np.nan))
        return self

    def sort_by_id(self) -> Evaluations:
        return self[np.argsort(self.ids, kind="stable")]


def _concatenate_column(tables: Sequence[Evaluations], blocks: list[Points | None]) -> Any:
    width = max((block.shape[1] for block in blocks if block is not None), default=0)
    if not width:
        return None
    pairs = zip(tables, blocks, strict=True)
    return np.concatenate([np.full((len(t), width), np.nan) if b is None else b for t, b in pairs])

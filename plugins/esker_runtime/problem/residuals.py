"""The evaluated residuals of a least-squares problem, kept for its Jacobian at the best point."""

from collections.abc import Sequence

import attrs
import numpy as np

from esker.core.types import Points, Rows, Vector
from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_runtime.problem.definition import NumericVariables
from esker_runtime.problem.evaluation import Evaluation

MAX_ELEMENT_COUNT = 2**17
MIN_ROWS_PER_VARIABLE = 40
MAX_VARIABLE_COUNT = 200  # beyond it, no samples are kept


@attrs.define(eq=False)
class ResidualSamples:
    residual_count: int = 0  # 0 until an evaluation has residuals
    rows: dict[int, Vector] = attrs.Factory(dict)  # by id: a point followed by its residuals

    def create_outputs(self, results: Sequence[Evaluation], values: Vector) -> Points | None:
        """Return one row of residuals per result, with NaN where it has failed or has none."""
        present = {
            row: result.residuals
            for row, result in enumerate(results)
            if result.residuals is not None and values[row] < np.inf
        }
        count = self.residual_count or next(map(len, present.values()), 0)
        if not count:
            return None
        outputs = np.full((len(results), count), np.nan)
        for row, residuals in present.items():
            if len(residuals) != count:
                raise InputError(
                    f"An evaluation has {len(residuals)} residuals, but another has {count}. "
                    "Return the same residuals for each point, or NaN for a point that failed."
                )
            outputs[row] = residuals
        return outputs

    def add_rows(self, table: Evaluations, variables: NumericVariables) -> None:
        assert table.outputs is not None
        self.residual_count, width = table.outputs.shape[1], table.points.shape[1]
        if width > MAX_VARIABLE_COUNT:
            return
        rows = np.hstack((table.points, table.outputs))
        for point_id, row in zip(table.ids, rows, strict=True):
            key = int(point_id) if point_id >= 0 else min([0, *self.rows]) - 1
            self.rows.pop(key, None)  # a correction replaces the row
            if not np.isnan(row[-1]):
                self.rows[key] = row.copy()
        max_row_count = max(MIN_ROWS_PER_VARIABLE * width, MAX_ELEMENT_COUNT // rows.shape[1])
        if len(self.rows) <= max_row_count:
            return
        keys, rows = list(self.rows), np.array(list(self.rows.values()))
        scales = get_scales(variables)
        costs = (rows[:, width:] ** 2).sum(axis=1)
        offsets = (rows - rows[costs.argmin()])[:, : len(scales)] / scales
        indices = select_rows(offsets, costs, max_row_count // 2)
        self.rows = {keys[index]: self.rows[keys[index]] for index in indices}


def get_scales(variables: NumericVariables) -> Vector:
    """Return the initial step sizes of the free variables."""
    return variables.sigma0[variables.lower < variables.upper]


def select_rows(offsets: Points, costs: Vector, max_count: int) -> Rows:
    """Return the indices of distinct rows, equally many from each decade of distance."""
    indices = np.unique(offsets, axis=0, return_index=True)[1]
    indices = indices[costs[indices].argsort(kind="stable")]
    distances = np.linalg.norm(offsets[indices], axis=1)
    decades = np.log10(distances.clip(1e-9, 1)).astype(int) + 2 * (distances == 0)
    ranks = np.empty(len(indices), int)
    for decade in np.unique(decades):
        ranks[decades == decade] = np.arange(np.count_nonzero(decades == decade))
    return indices[ranks.argsort(kind="stable")[:max_count]]

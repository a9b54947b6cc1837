"""Constraint handlers that learn no multipliers."""

import numpy as np

from esker import Points, State, Vector, fields, hookimpl, part, stateful

SCALE_ROW_COUNT = 20  # the scales are then fixed, so that the ranking stays consistent


@stateful("constraints.column-scales", "rows scales")
class ColumnScales:
    """The median absolute deviation of each column of a table, over its first rows."""

    def __init__(self) -> None:
        self.rows: list[Vector] = []
        self.scales: Vector | None = None

    def update_scales(self, table: Points) -> Vector:
        if self.scales is None or len(self.rows) < SCALE_ROW_COUNT:
            self.rows += list(table[np.isfinite(table).all(axis=1)])
            rows = np.array(self.rows or [np.zeros(table.shape[1])])
            median_deviations = np.median(abs(rows - np.median(rows, axis=0)), axis=0)
            self.scales = np.where(median_deviations > 0, median_deviations, abs(rows).max(axis=0))
        return np.where(self.scales > 0, self.scales, 1.0)


@stateful("constraint-handler.feasibility", "column_scales")
@part
class FeasibilityFirst:
    """Rank the feasible points by value, and after them the others by their violation.

    Deb, An efficient constraint handling method for genetic algorithms (2000). It never uses the
    value of an infeasible point, but sigma can converge prematurely at an active constraint.
    """

    @hookimpl
    def start(self) -> None:
        self.column_scales = ColumnScales()

    @hookimpl
    def penalize(self, values: Vector, constraints: Points, violations: Points) -> Vector:
        violation = violations.dot(1 / self.column_scales.update_scales(constraints))
        feasible = values[(violation == 0) & (values < np.inf)]
        worst = feasible.max() if len(feasible) else 0.0
        # The factor keeps a tiny violation from being lost in rounding.
        penalized = np.nextafter(worst, np.inf) + violation * (abs(worst) or 1)
        return np.where(violation == 0, values, np.where(violation > 0, penalized, np.inf))


@stateful("constraint-handler.penalty", "column_scales")
@part
class Penalty:
    """Add a fixed multiple of the violation to the value."""

    weight: float = fields.number(
        100.0, "The cost of a violation, with f and each constraint normalised.", above=0
    )

    @hookimpl
    def start(self) -> None:
        self.column_scales = ColumnScales()

    @hookimpl
    def penalize(self, values: Vector, violations: Points, state: State) -> Vector:
        scales = self.column_scales.update_scales(np.column_stack((values, state.constraints)))
        penalties: Vector = np.nan_to_num(violations).dot(self.weight * scales[0] / scales[1:])
        return values + penalties

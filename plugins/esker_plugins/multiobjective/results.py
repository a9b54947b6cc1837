"""Evaluations as the multi-objective searches read them."""

from typing import Any, NamedTuple

import numpy as np

from esker import Evaluations, Points, Rows, Vector, stateful


@stateful("multiobjective.results", "points objectives constraints violations")
class Results(NamedTuple):
    """One row per evaluated point."""

    points: Points
    objectives: Points  # minimised
    constraints: Points  # (k, 0) without constraints
    violations: Vector  # 0 if feasible, and +inf for a failure

    def select(self, rows: slice | Rows | list[int]) -> Results:
        return Results(*(column[rows] for column in self))

    @staticmethod
    def read(evaluations: Evaluations, ordering: Any) -> Results:
        """`ordering` is the run's `ParetoOrdering`."""
        constraints = evaluations.constraints
        return Results(
            evaluations.points,
            ordering.get_objectives(evaluations),
            np.empty((len(evaluations), 0)) if constraints is None else constraints,
            ordering.compute_row_violations(evaluations),
        )

    @staticmethod
    def create_failures(points: Points, objective_count: int) -> Results:
        count = len(points)
        objectives = np.full((count, objective_count), np.nan)
        return Results(points, objectives, np.empty((count, 0)), np.full(count, np.inf))

    @staticmethod
    def concatenate(tables: list[Results]) -> Results:
        """Join tables. Those that precede the first constraints get NaN for them."""
        if len(tables) == 1:
            return tables[0]
        width = max(table.constraints.shape[1] for table in tables)
        tables = [
            table
            if table.constraints.shape[1] == width
            else table._replace(constraints=np.full((len(table.points), width), np.nan))
            for table in tables
        ]
        return Results(*map(np.concatenate, zip(*tables, strict=True)))

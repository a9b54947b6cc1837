"""The repeated evaluations of one point."""

import math

import numpy as np

from esker import Evaluations, Vector, stateful


@stateful("noise.estimate", "point values constraint_rows missing_count", version=2)
class Estimate:
    def __init__(self, point: Vector) -> None:
        self.point, self.missing_count = point, 0
        self.values: list[float] = []
        self.constraint_rows: list[Vector] = []

    def add_evaluations(self, evaluations: Evaluations) -> None:
        is_finite = evaluations.values < np.inf
        self.values += evaluations.values[is_finite].tolist()
        if evaluations.constraints is not None:
            self.constraint_rows += list(evaluations.constraints[is_finite])

    def compute_statistics(self) -> tuple[float, float, Vector | None]:
        """Return the mean value, its standard error, and the median constraints."""
        count, scale = len(self.values), max(map(abs, self.values)) or 1.0
        values = np.divide(self.values, scale)  # their squares could overflow
        error = scale * float(values.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan
        constraints = np.median(self.constraint_rows, axis=0) if self.constraint_rows else None
        return scale * float(values.mean()), error, constraints

"""The repeated evaluations of one point."""

import math

import numpy as np
lazy from scipy.special import stdtrit

from esker import Evaluations, Vector, stateful

UPPER_QUANTILE = 0.975  # few values need a wider error, so that twice it covers 95%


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
        error *= max(1, float(stdtrit(count - 1, UPPER_QUANTILE)) / 2)
        constraints = np.median(self.constraint_rows, axis=0) if self.constraint_rows else None
        return scale * float(values.mean()), error, constraints

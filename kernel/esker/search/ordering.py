"""The one definition of "is better than"."""

import numpy as np

from esker.core.domain import ConstraintLayout
from esker.core.types import Points, Rows, Vector
from esker.search.evaluations import Evaluations

CALIBRATION_ROW_COUNT = 20


class Ordering:
    """Feasible rows by value, then infeasible rows by scaled violation, then failures."""

    def __init__(self, layout: ConstraintLayout) -> None:
        self.layout = layout
        self.calibration_rows: list[Vector] = []

    def observe(self, evaluations: Evaluations) -> None:
        """Receive rows that have outputs. A Pareto ordering updates its front here."""

    def clear(self) -> None:
        """Forget the rows that `observe` has received."""

    def rank(self, evaluations: Evaluations) -> Rows:
        """Return the row indices, best first."""
        values, constraints = evaluations.values, evaluations.constraints
        if constraints is None:
            return values.argsort(kind="stable")
        return np.lexsort((values, self.compute_violation(constraints), values == np.inf))

    def get_key(self, value: float, constraints: Vector | None) -> tuple[float, float]:
        """Return a tuple that is smaller for a better evaluation."""
        if value == np.inf:
            return value, value
        return 0.0 if constraints is None else float(self.compute_violation(constraints)), value

    def compute_violation(self, constraints: Points) -> Vector:
        """Return the total of each row, which is 0 if and only if it is feasible."""
        total: Vector = self.layout.sum_violations(self.layout.compute_violations(constraints))
        return total

    def calibrate(self, constraints: Points) -> bool:
        """Derive the constraints' scales from their first rows. Return whether they changed."""
        if len(self.calibration_rows) >= CALIBRATION_ROW_COUNT:
            return False
        self.calibration_rows += list(constraints[np.isfinite(constraints).all(axis=1)][:100])
        if not self.calibration_rows:
            return False
        rows = np.array(self.calibration_rows)
        scales = np.median(abs(rows - np.median(rows, axis=0)), axis=0)
        scales = np.where(scales > 0, scales, abs(rows).max(axis=0))
        self.layout = self.layout._replace(scales=np.where(scales > 1e-200, scales, 1.0))
        return True

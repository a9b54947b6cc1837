"""End a run without limits once a converged local search has found no competing minimum."""

import math

import numpy as np

from esker import SearchContext, Stop, stateful
from esker_plugins.scheduling.scheduler import is_unlimited

# In evaluations per variable.
CHECK_EVALUATION_COUNT = 100
MAX_TOTAL_EVALUATION_COUNT = 270


@stateful("phases.convergence-check", "inner point threshold end_evaluation")
class ConvergenceCheck:
    """Give the global search a fixed number of evaluations to find a better basin."""

    def __init__(self, inner: SearchContext, initial_value: float) -> None:
        status, n = inner.status, len(inner.initial.point)
        self.inner, self.point = inner, status.best_point
        decrease = abs(initial_value - status.best_value) if initial_value < math.inf else 0.0
        self.threshold = status.best_value - 1e-10 * max(decrease, abs(status.best_value))
        self.end_evaluation = min(
            status.evaluation_count + CHECK_EVALUATION_COUNT * n, MAX_TOTAL_EVALUATION_COUNT * n
        )

    @property
    def is_refuted(self) -> bool:
        """Whether a point at a distance from the converged one has a lower value."""
        status, initial = self.inner.status, self.inner.initial
        if status.best_value >= self.threshold or status.best_point is None or self.point is None:
            return False
        units = np.ones(len(initial.point))
        units[: len(initial.mean)] = initial.sigma * initial.coordinate_scaling
        return bool((abs(status.best_point - self.point) > 0.01 * units).any())

    def get_stop(self) -> Stop | None:
        is_due = self.inner.status.evaluation_count >= self.end_evaluation
        if not (is_due and is_unlimited(self.inner)) or self.is_refuted:
            return None
        return Stop(
            "converged",
            "A local search converged, and the global search found no better minimum. "
            "With a budget, the global search continues until it is used up.",
        )

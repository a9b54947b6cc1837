"""The signal with which a local search announces a minimum to the schedule's conditions."""

import math
from typing import NamedTuple

import numpy as np

from esker import SearchContext, Vector, stateful

VALUE_TOLERANCE = 1e-10  # relative to the value and its decrease
MIN_BASIN_DISTANCE = 0.01  # in units of sigma0


@stateful("proposers.local-minimum", "point threshold evaluation_count")
class LocalMinimum(NamedTuple):
    point: Vector
    threshold: float  # a lower value is a real improvement
    evaluation_count: int

    def has_better_minimum(self, context: SearchContext) -> bool:
        """Return whether a point in another basin has a lower value."""
        status, sigma0 = context.status, context.space.sigma0
        if status.best_point is None or status.best_value >= self.threshold:
            return False
        units = np.append(sigma0, np.ones(len(self.point) - len(sigma0)))
        return bool((abs(status.best_point - self.point) > MIN_BASIN_DISTANCE * units).any())


def publish_minimum(context: SearchContext, initial_value: float) -> LocalMinimum | None:
    """Announce the best point as converged, unless an earlier minimum stands. Return it if new."""
    status, earlier = context.status, context.signals.get("local_minimum")
    if status.best_point is None or status.best_violation:
        return None
    if earlier and not earlier.has_better_minimum(context):
        return None
    decrease = abs(initial_value - status.best_value) if initial_value < math.inf else 0.0
    threshold = status.best_value - VALUE_TOLERANCE * max(decrease, abs(status.best_value))
    minimum = LocalMinimum(status.best_point, threshold, status.evaluation_count)
    context.signals["local_minimum"] = minimum
    return minimum

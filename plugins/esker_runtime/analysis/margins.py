"""Classify a constraint as violated, active or inactive."""

import math
from collections.abc import Mapping

ACTIVE_MARGIN_FRACTION = 1e-3  # of the limit's magnitude, or of the range between two limits
ACTIVE_MARGIN_AT_ZERO = 1e-6


def compute_margin(value: float, limit: Mapping[str, float], tolerance: float) -> tuple[float, str]:
    """The margin is the distance to the nearest limit, and is negative beyond it."""
    if "equals" in limit:
        margin = tolerance - abs(value - limit["equals"])
        return margin, "active" if margin >= 0 else "violated"
    lower, upper = limit.get("min", -math.inf), limit.get("max", math.inf)
    margin, nearest = min((value - lower, lower), (upper - value, upper))
    scale = upper - lower if len(limit) == 2 else abs(nearest)
    is_active = margin <= (ACTIVE_MARGIN_FRACTION * scale or ACTIVE_MARGIN_AT_ZERO)
    return margin, "violated" if margin < 0 else "active" if is_active else "inactive"

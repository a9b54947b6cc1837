"""The default x0 and sigma0, from the magnitudes of x0 and the bounds.

A step size that is too small grows within a few generations. One that is orders of magnitude too
large moves the search far from x0, so ambiguous inputs get the smaller value.
"""

import numpy as np

from esker.core.types import Rows, Vector

# Above these ratios of range width to the magnitude of x0, a variable is treated as unbounded.
# x0 = 0 counts as no x0, because it has no magnitude.
MAX_WIDTH_RATIO_WITH_X0 = 1e5
MAX_WIDTH_RATIO_WITHOUT_X0 = 1e12
MAX_WIDTH_RATIO_SMALL_UNIT = 1e7
MIN_UNIT_MAGNITUDE = 1e-3  # a smaller nonzero magnitude implies small units, such as farads


def choose_x0(lower: Vector, upper: Vector) -> Vector:
    """Return the midpoint of the bounds or, if they are effectively infinite, a point near 0."""
    nearest_to_zero = np.clip(0.0, lower, upper)
    magnitude = np.maximum(abs(nearest_to_zero), 1)
    is_unbounded = upper - lower > MAX_WIDTH_RATIO_WITHOUT_X0 * magnitude
    interior = np.clip(0.0, lower + magnitude, upper - magnitude)
    return np.where(is_unbounded, interior, lower / 2 + upper / 2)


def choose_sigma0(
    x0: Vector, lower: Vector, upper: Vector, is_x0_given: Rows | bool, is_log: Rows | bool = False
) -> Vector:
    """Return a quarter of the range width if it indicates the scale, otherwise half of |x0|."""
    magnitude, width = np.maximum(abs(x0), 1), upper - lower
    has_magnitude = (x0 != 0) & is_x0_given
    max_ratio = np.where(has_magnitude, MAX_WIDTH_RATIO_WITH_X0, MAX_WIDTH_RATIO_WITHOUT_X0)
    is_informative = (width > 0) & (width <= max_ratio * magnitude)
    # For x0 = 0, a nonzero bound can indicate the unit.
    bound_magnitude = np.minimum(*(np.where(bound == 0, 1, abs(bound)) for bound in (lower, upper)))
    unit = np.where(x0 == 0, bound_magnitude, abs(x0))
    has_small_unit = (unit > 1e-100) & (unit < MIN_UNIT_MAGNITUDE) & np.logical_not(is_log)
    # Positive quantities in small units often get loose bounds, such as 1e-12 F in (0, 1).
    is_loose = (lower >= 0) & (x0 > 2 * lower) & (width > MAX_WIDTH_RATIO_SMALL_UNIT * unit)
    is_informative &= ~(has_small_unit & is_loose)
    return np.where(is_informative, width / 4, np.where(has_small_unit, unit, magnitude) / 2)

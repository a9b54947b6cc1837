"""Logarithmic transforms for outputs that span decades."""

import numpy as np

from esker import Matrix, Points, Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE

# The distance from the data to the logarithm's singularity, in median absolute differences.
SINGULARITY_GAPS = (10.0, 2.0, 0.4, 0.08)
SINGULARITY_MARGIN = 1.001  # keeps it outside of data that dwarf the median
MAX_EXPONENT = 100  # the square of the exponential must not overflow
MIN_MEDIAN_FRACTION = 0.1  # of a constraint's size: points on an active one tie


def warp_differences(differences: Points, warps: Matrix) -> Points:
    """Return log(1 + k y) / k for the differences y and the warps k; y itself where k = 0."""
    logarithms = np.log1p(np.maximum(warps * differences, -1 + 1e-9))
    return np.where(warps == 0, differences, logarithms / np.where(warps == 0, 1, warps))


def unwarp_differences(warped: Vector, warps: Vector) -> Vector:
    """Invert `warp_differences`."""
    exponentials = np.expm1(np.minimum(warps * warped, MAX_EXPONENT))
    return np.where(warps == 0, warped, exponentials / np.where(warps == 0, 1, warps))


def list_warps(
    differences: Points, thresholds: Vector, magnitudes: Vector, min_row_count: int
) -> Matrix:
    """Return (choices, m) warps whose singularities lie outside the data and `thresholds`.

    The rows of `differences` are sorted by distance, and its first column is the objective.
    `magnitudes` are the outputs' typical sizes.
    """
    middle = len(differences) // 2
    medians = np.sort(abs(differences), axis=0)[middle]
    nearest = abs(differences[: max(middle, min_row_count)]).max(axis=0)
    medians[1:] = np.maximum(medians, MIN_MEDIAN_FRACTION * np.minimum(nearest, magnitudes))[1:]
    low = np.minimum(differences.min(axis=0), np.minimum(thresholds, 0))
    high = np.maximum(differences.max(axis=0), np.maximum(thresholds, 0))
    gaps = np.outer(SINGULARITY_GAPS, np.where(medians > 1 / MAX_FITTED_VALUE, medians, np.inf))
    low, high = SINGULARITY_MARGIN * low, SINGULARITY_MARGIN * high
    return np.vstack([0 * medians, 1 / (gaps - low), -1 / (gaps + high)])

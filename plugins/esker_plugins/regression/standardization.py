"""A monotonic map from an output's values to roughly standard normal ones."""

from typing import NamedTuple

import numpy as np

from esker import Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.regression.warping import unwarp_differences, warp_differences

WARPS = (0.0, 1.0, 4.0, 16.0)  # in units of the distance from the minimum to the median


class Standardization(NamedTuple):
    minimum: float
    unit: float
    warp: Vector
    mean: float = 0.0
    deviation: float = 1.0

    def apply(self, values: Vector) -> Vector:
        scaled = np.minimum((values - self.minimum) / self.unit, MAX_FITTED_VALUE)
        return (warp_differences(scaled, self.warp) - self.mean) / self.deviation

    def invert(self, scores: Vector) -> Vector:
        scaled = unwarp_differences(self.mean + self.deviation * scores, self.warp)
        return self.minimum + self.unit * scaled


def fit_standardization(values: Vector) -> Standardization:
    """Choose the logarithm under which the values are most likely normal (Box and Cox 1964)."""
    minimum = float(values.min())
    unit = float(np.median(values)) - minimum or float(values.max()) - minimum or 1.0
    fits = []
    for warp in WARPS:
        transform = Standardization(minimum, unit, np.array(warp))
        warped = transform.apply(values)
        deviation = float(warped.std())
        cost = np.log(deviation + TINY) + warp * warped.mean()
        fits.append((cost, transform._replace(mean=warped.mean(), deviation=deviation or 1.0)))
    return min(fits, key=lambda fit: fit[0])[1]

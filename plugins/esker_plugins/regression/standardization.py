"""A monotonic map from an output's values to roughly standard normal ones."""

from typing import NamedTuple

import numpy as np

from esker import Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.regression.warping import MAX_EXPONENT, unwarp_differences, warp_differences

WARPS = (0.0, 1.0, 4.0, 16.0)  # in units of the distance from the minimum to the median
MODEL_ERROR_FACTOR = 1.4  # real outputs have kinks and uneven noise, which a regression ignores
SLOPE_STEP = 0.1
LINEAR_RANGE = 10  # in units of the distance from the lower quartile to the median


class Standardization(NamedTuple):
    origin: float
    unit: float
    warp: float | None  # of a logarithm; None compresses both tails, by arcsinh
    mean: float = 0.0
    deviation: float = 1.0
    limits: tuple[float, float] = (-np.inf, np.inf)  # of the fitted scores

    def apply(self, values: Vector) -> Vector:
        scaled = ((values - self.origin) / self.unit).clip(-MAX_FITTED_VALUE, MAX_FITTED_VALUE)
        if self.warp is None:
            return (np.arcsinh(scaled) - self.mean) / self.deviation
        return (warp_differences(scaled, np.array(self.warp)) - self.mean) / self.deviation

    def invert(self, scores: Vector) -> Vector:
        """Beyond the fitted scores it continues linearly, since an exponential would explode."""
        inside = scores.clip(*self.limits)
        values = self._invert_exactly(inside)
        slopes = (self._invert_exactly(inside + SLOPE_STEP) - values) / SLOPE_STEP
        return values + slopes * (scores - inside)

    def _invert_exactly(self, scores: Vector) -> Vector:
        warped = self.mean + self.deviation * scores
        if self.warp is None:
            return self.origin + self.unit * np.sinh(warped.clip(-MAX_EXPONENT, MAX_EXPONENT))
        return self.origin + self.unit * unwarp_differences(warped, np.array(self.warp))

    def summarize(self, mean: Vector, deviation: Vector) -> tuple[Vector, Vector]:
        """Return the median of a normal score's value, and an error, twice which covers 95%."""
        low, median, high = self.invert(mean + np.outer([-2, 0, 2], deviation))
        return median, MODEL_ERROR_FACTOR * np.maximum(high - median, median - low) / 2

    def fit_moments(self, values: Vector) -> Standardization:
        warped = self.apply(values)
        mean, deviation = float(warped.mean()), float(warped.std()) or 1.0
        limits = (warped.min() - mean) / deviation, (warped.max() - mean) / deviation
        return self._replace(mean=mean, deviation=deviation, limits=limits)


def fit_logarithm(values: Vector) -> Standardization:
    """Choose the logarithm under which the values are most likely normal (Box and Cox 1964)."""
    minimum = float(values.min())
    unit = float(np.median(values)) - minimum or float(values.max()) - minimum or 1.0
    fits = [Standardization(minimum, unit, warp).fit_moments(values) for warp in WARPS]
    return min(fits, key=lambda fit: np.log(fit.deviation + TINY) + (fit.warp or 0) * fit.mean)


def fit_outlier_compression(values: Vector) -> Standardization:
    """It is nearly linear on the better values, so that their average keeps its meaning."""
    quartile, median = np.quantile(values, [0.25, 0.5]).tolist()
    unit = LINEAR_RANGE * (median - quartile or float(np.ptp(values)) or 1.0)
    return Standardization(quartile, unit, None).fit_moments(values)

"""Clipping, with a penalty that adapts to the objective."""

import math
from collections import deque
from statistics import median

import numpy as np

from esker import Points, Signals, State, Vector, clip, hookimpl, part, stateful
from esker_plugins.evolution.numerics.statistics import RecentInterquartileRange

MAX_HISTORY_LENGTH = 200  # bounds the cost of the median for large n
TOLERATED_DISTANCE = 3  # of the mean from the bounds, in standard deviations, as in the paper
MAX_STEADY_WEIGHT = 2.5  # a larger weight decays, since it makes the problem ill-conditioned


@stateful("boundary.penalty", "interquartile_range curvatures weights")
@part
class AdaptivePenalty:
    """Evaluate the clipped point, and add a penalty on the squared distance to the bounds.

    Hansen, Niederberger, Guzzella and Koumoutsakos, A method for handling uncertainty in
    evolutionary optimization (2009). The weights are relative to the interquartile range of the
    values, so they do not depend on the units of f.
    """

    provides = ("pulls_inside",)

    @hookimpl
    def start(self, n: int, popsize: int, signals: Signals) -> None:
        signals["pulls_inside"] = True
        self.interquartile_range = RecentInterquartileRange()
        history_length = min(20 + 3 * n // popsize, MAX_HISTORY_LENGTH)
        self.curvatures: deque[float] = deque(maxlen=history_length)
        self.weights = np.ones(n)  # γ, in units of the curvature δ

    @hookimpl
    def handle_boundary(self, x: Points, lower: Vector, upper: Vector) -> Points:
        return clip(x, lower, upper)

    @hookimpl
    def penalize(
        self, x: Points, values: Vector, lower: Vector, upper: Vector, state: State
    ) -> Vector:
        if values.min() == values.max():  # a penalty would hide the plateau from other parts
            return values
        mean, deviations = state.distribution.mean, state.distribution.deviations
        if interquartile_range := self.interquartile_range.update(values):
            self.curvatures.append(interquartile_range / float(np.mean(deviations**2)))
        self._adapt_weights(abs(mean - clip(mean, lower, upper)) / deviations, state)
        curvature = median(self.curvatures) if self.curvatures else 1.0
        with np.errstate(over="ignore"):
            squared_distances = (x - clip(x, lower, upper)) ** 2
            penalties: Vector = 2 * curvature / state.n * squared_distances @ self.weights
            return values + penalties

    def _adapt_weights(self, distances: Vector, state: State) -> None:
        """Increase the weights where the mean is several standard deviations out of bounds."""
        mu_eff = state.weights.mu_eff if state.weights else 1.0
        rate = min(1, mu_eff / (10 * state.n))
        excess = np.maximum(0, distances - TOLERATED_DISTANCE * max(1, math.sqrt(state.n) / mu_eff))
        self.weights *= np.exp(rate / 2 * np.tanh(excess / 3))
        self.weights[self.weights > MAX_STEADY_WEIGHT] *= math.exp(-rate / 3)

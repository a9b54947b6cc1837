"""The learning rates and weights that the CMA family of updates shares."""

import numpy as np

from esker import SINGLE_RUN, Array, Namespace, Points, Rows, Weights, stateful
from esker_plugins.evolution.numerics.paths import compute_covariance_path_rate

CORRELATION_LEARNING_CONFLICTS = {
    "correlated_steps": "it would learn the sampler's own correlations, and amplify them"
}
# Adding ‖z‖² to it is lost in rounding, so one division leaves the positive weights exact.
ABSORBING_OFFSET = 2.0**100
MIN_SQUARED_NORM = 1e-100  # added to ‖z‖², which is 0 for a sample at the mean
MAX_SEPARABLE_RATE = 0.999  # of c_1 + c_μ, so that no variance can reach 0


def compute_cma_rates(n: int, weights: Weights) -> tuple[float, float, float]:
    """Return the default c_c, c_1 and c_μ of Hansen's tutorial."""
    mu_eff = weights.mu_eff
    offset = 0.25 if weights.active else 0  # negative weights require c_μ > 0
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = 2 * max(0, offset + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff)
    return compute_covariance_path_rate(n, mu_eff), c_1, min(1 - c_1, c_mu)


def compute_separable_rates(n: int, weights: Weights) -> tuple[float, float, float]:
    """Return c_c, c_1 and c_μ for a diagonal, which can adapt (n + 2) / 3 times as fast."""
    mu_eff = weights.mu_eff
    rank_mu_term = (1 - 1 / mu_eff) * min(1, (2 * mu_eff - 1) / ((n + 2) ** 2 + mu_eff))
    full_rate = 2 / (mu_eff * (n + 2**0.5) ** 2) + rank_mu_term
    total = min(MAX_SEPARABLE_RATE, (n + 2) / 3 * full_rate)
    return 4 / (n + 4), total / mu_eff, max(0, total - total / mu_eff)


@stateful("rates.rank-mu-weights", "negative_sum total positive numerators offsets")
class RankMuWeights:
    """c_μ wᵢ for each ranked step, with the sum of the negative weights limited by three bounds.

    Hansen, The CMA Evolution Strategy: A Tutorial (2023), equations 46 and 50 to 53.
    """

    def __init__(
        self,
        weights: Weights,
        n: int,
        c_1: float,
        c_mu: float,
        ensure_definite: bool = True,
        xp: Namespace = SINGLE_RUN,
    ) -> None:
        self.negative_sum = 0.0
        if c_mu and weights.active:
            negative_mu_eff = 1 / float(weights.negative @ weights.negative)
            decay_limit = 1 + c_1 / c_mu
            noise_limit = 1 + 2 * negative_mu_eff / (weights.mu_eff + 2)
            definite_limit = max(0, 1 - c_1 - c_mu) / (n * c_mu) if ensure_definite else decay_limit
            self.negative_sum = min(decay_limit, noise_limit, definite_limit)
        self.total = c_mu * (1 - self.negative_sum)
        row_count = len(weights.signed) if self.negative_sum else weights.parent_count
        self.positive = xp.asarray(c_mu * weights.positive[:row_count])
        negative = c_mu * self.negative_sum * n * weights.negative
        self.numerators = xp.asarray(negative + ABSORBING_OFFSET * (c_mu * weights.positive))
        epsilon = xp.convert_limit(MIN_SQUARED_NORM)
        self.offsets = xp.asarray(np.where(weights.positive > 0, ABSORBING_OFFSET, epsilon))

    def compute_row_weights(
        self, z: Points, foreign: Rows | None, xp: Namespace = SINGLE_RUN
    ) -> Array:
        """Return the weights of the leading rows. Those of any remaining rows are 0."""
        if not self.negative_sum:
            return self.positive
        # Dividing the negative weights by ‖z‖² makes their effect independent of the step's length.
        row_weights = self.numerators / (xp.vecdot(z, z) + self.offsets)
        # Foreign rows could have the same direction in every generation.
        return row_weights if foreign is None else xp.where(foreign, self.positive, row_weights)

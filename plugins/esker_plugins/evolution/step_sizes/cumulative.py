"""Step-size adaptation from the length of an evolution path."""

import math
from typing import NamedTuple

import numpy as np

from esker import Array, Namespace, Rows, Signals, Vector, Weights, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.blas import norm
from esker_plugins.evolution.numerics.paths import (
    compute_default_path_rate,
    compute_expected_norm,
    update_evolution_path,
)
from esker_plugins.evolution.selectors.plus import reject_single_parent

PATH_LENGTH_CONFLICTS = {
    "correlated_steps": "it compares the path length with that of independent steps",
}
MAX_SQUARED_PATH_RATE = 0.5  # the rate of `SquaredPathStepSize` assumes n ≫ λ


@stateful("rates.csa", "mu_eff c_sigma d_sigma chi")
class CsaRates(NamedTuple):
    mu_eff: float
    c_sigma: float
    d_sigma: float
    chi: float


@stateful("step-size.csa", "path path_variance settled_count weights rates")
@part
class CumulativeStepSize:
    """Cumulative step-size adaptation (CSA): increase sigma if successive steps are correlated.

    Hansen, The CMA Evolution Strategy: A Tutorial (2023), equations 43 and 44. It publishes
    "path_length", ‖p_σ‖/χ, and "sigma_too_small", which is true when h_σ is 0.
    """

    rate: float | None = fields.number(None, "The path's learning rate, c_σ.", above=0, at_most=1)
    damping: float | None = fields.number(None, "The damping of sigma's change, d_σ.", above=0)
    rate_offset: float = fields.number(
        5, "The default c_σ is (μ_eff + 2) / (n + μ_eff + rate_offset).", at_least=2
    )
    warm_up: bool = fields.flag(False, "Correct for the path's initial value 0, as in dd-CMA-ES.")

    provides = ("path_length", "sigma_too_small")
    refuses = PATH_LENGTH_CONFLICTS
    supports_batch = True

    @hookimpl
    def start(self, n: int, signals: Signals, xp: Namespace) -> None:
        reject_single_parent("Cumulative step-size adaptation", signals)
        self.path = xp.create_vector(n, 0.0)
        self.path_variance = 0.0  # of each entry under random selection; it converges to 1
        self.settled_count = 0

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        self.weights, mu_eff, n = weights, weights.mu_eff, max(1, n - self.settled_count)
        c_sigma = self.rate or compute_default_path_rate(n, mu_eff, self.rate_offset)
        d_sigma = self.damping or 1 + c_sigma + 2 * max(0, math.sqrt(abs(mu_eff - 1) / (n + 1)) - 1)
        self.rates = CsaRates(mu_eff, c_sigma, d_sigma, compute_expected_norm(n))

    @hookimpl
    def update_step_size(
        self, sigma: float, z_mean: Vector, n: int, signals: Signals, xp: Namespace
    ) -> Array:
        if "settled" in signals:
            z_mean, n = self._exclude_columns(signals["settled"], z_mean)
        mu_eff, c_sigma, d_sigma, chi = self.rates
        self.path = path = update_evolution_path(self.path, c_sigma, mu_eff, z_mean)
        self.path_variance += c_sigma * (2 - c_sigma) * (1 - self.path_variance)
        signals["path_length"] = length = norm(path, xp) / chi
        expected_length = xp.sqrt(self.path_variance)
        signals["sigma_too_small"] = length >= (1.4 + 2 / (n + 1)) * expected_length
        log_change = c_sigma / d_sigma * (length - (expected_length if self.warm_up else 1))
        return sigma * xp.exp(xp.min(1.0, log_change))

    def _exclude_columns(self, columns: Rows, z_mean: Vector) -> tuple[Vector, int]:
        """Return `z_mean` and n without `columns`, whose ineffective steps would slow CSA down."""
        n = len(z_mean)
        columns = columns[: n - 1]
        if len(columns) != self.settled_count:
            self.settled_count = len(columns)
            self.set_rates(n, self.weights)
        z_mean = z_mean.copy()
        z_mean[columns] = self.path[columns] = 0
        return z_mean, n - len(columns)


@stateful("step-size.squared-csa", "path")
@part
class SquaredPathStepSize:
    """CSA on the squared length of a path with the learning rate 2 λ / n, for large n.

    Loshchilov, Glasmachers and Beyer, Limited-memory matrix adaptation (2017).
    """

    refuses = PATH_LENGTH_CONFLICTS

    @hookimpl
    def start(self, n: int, signals: Signals) -> None:
        reject_single_parent("Cumulative step-size adaptation", signals)
        self.path = np.zeros(n)

    @hookimpl
    def update_step_size(
        self, sigma: float, z_mean: Vector, weights: Weights, n: int, popsize: int
    ) -> float:
        rate = min(MAX_SQUARED_PATH_RATE, 2 * popsize / n)
        self.path = path = update_evolution_path(self.path, rate, weights.mu_eff, z_mean)
        return sigma * math.exp(min(1.0, rate / 2 * (path.dot(path) / n - 1)))

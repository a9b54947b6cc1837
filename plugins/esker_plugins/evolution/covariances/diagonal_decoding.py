"""The covariance update of dd-CMA-ES."""

import math

import numpy as np

from esker import Matrix, Model, Points, State, Vector, Weights, fields, hookimpl, part, stateful
from esker_plugins.evolution.covariances.rates import CORRELATION_LEARNING_CONFLICTS, RankMuWeights
from esker_plugins.evolution.models.diagonal_decoding import DiagonalDecodingModel
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.evolution.numerics.paths import update_evolution_path

DECOMPOSITION_LAG = 1.5  # times 1 / (n (c₁ + c_μ)); above that of "full", since C stays definite


@stateful(
    "diagonal-decoding.gradient-estimator",
    "parameter_count path path_variance c_1 c_c c_mu rank_mu_weights",
)
class GradientEstimator:
    """The evolution path and the learning rates for either the correlations or the scales."""

    def __init__(self, n: int, parameter_count: float) -> None:
        self.parameter_count = parameter_count
        self.path = np.zeros(n)
        self.path_variance = 0.0  # γ

    def set_rates(self, n: int, weights: Weights) -> None:
        mu_eff, size = weights.mu_eff, len(weights.signed)
        self.c_1 = 1 / (2 * (self.parameter_count / n + 1) * (n + 1) ** 0.75 + mu_eff / 2)
        self.c_c = math.sqrt(mu_eff * self.c_1) / 2
        self.c_mu = min(1 - self.c_1, self.c_1 * (mu_eff + 1 / mu_eff - 2 + size / (2 * size + 10)))
        self.rank_mu_weights = RankMuWeights(weights, n, self.c_1, self.c_mu, ensure_definite=False)

    def estimate_gradient(self, mu_eff: float, state: State) -> tuple[Points, Vector, float]:
        """Update the path. Return rows, weights and an offset for Σ wᵢ rᵢ rᵢᵀ − offset I."""
        population, model = state.population, state.distribution.model
        c_c, h_sigma = self.c_c, not state.signals.get("sigma_too_small")
        self.path = update_evolution_path(self.path, c_c, h_sigma * mu_eff, state.y_mean)
        self.path_variance = (1 - c_c) ** 2 * self.path_variance + h_sigma * c_c * (2 - c_c)
        weights = self.rank_mu_weights.compute_row_weights(population.z, population.foreign)
        rows = np.concatenate((model.whiten(self.path[None]), population.z[: len(weights)]))
        offset = self.c_1 * self.path_variance + self.rank_mu_weights.total
        return rows, np.concatenate(([self.c_1], weights)), offset


@stateful(
    "covariance.diagonal-decoding",
    "correlation_estimator scale_estimator queue factorization_interval",
)
@part
class DiagonalDecoding:
    """Diagonal decoding (dd-CMA-ES): adapt the variables' scales faster than their correlations.

    Akimoto and Hansen, Diagonal acceleration for covariance matrix adaptation (2020).
    """

    lag: int | None = fields.count(None, "The number of generations between eigendecompositions.")

    provides = ("negative_weights", "correlations")
    refuses = CORRELATION_LEARNING_CONFLICTS

    @hookimpl
    def create_model(self, n: int, popsize: int, correlation: Matrix | None) -> Model:
        require_memory(n, popsize, matrix_count=9)
        self.correlation_estimator = GradientEstimator(n, n * (n + 1) / 2)
        self.scale_estimator = GradientEstimator(n, n)
        self.queue: list[tuple[Points, Vector, float]] = []
        return DiagonalDecodingModel(n, correlation)

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        self.correlation_estimator.set_rates(n, weights)
        self.scale_estimator.set_rates(n, weights)
        learning_rate = self.correlation_estimator.c_1 + self.correlation_estimator.c_mu
        self.factorization_interval = self.lag or int(DECOMPOSITION_LAG / (n * learning_rate))

    @hookimpl
    def update_covariance(
        self, model: DiagonalDecodingModel, weights: Weights, n: int, state: State
    ) -> None:
        self.queue.append(self.correlation_estimator.estimate_gradient(weights.mu_eff, state))
        rows, row_weights, offset = self.scale_estimator.estimate_gradient(weights.mu_eff, state)
        # With strong correlations, a small change of the scales distorts the distribution.
        damping = max(1, model.axis_lengths.item(-1) / model.axis_lengths.item(0) - 1)
        factors = np.exp((row_weights.dot(rows * rows) - offset) / (2 * damping))
        model.standard_deviations = model.standard_deviations * factors

        if len(self.queue) >= self.factorization_interval:
            queued_rows, queued_weights, offsets = zip(*self.queue, strict=True)
            rows, self.queue = np.concatenate(queued_rows), []
            outer_products = (rows.T * np.concatenate(queued_weights)) @ rows
            model.update_correlation(outer_products - sum(offsets) * np.eye(n))

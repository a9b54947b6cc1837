"""Matrix adaptation, which updates the factor A directly from the samples z."""

from typing import NamedTuple

import numpy as np

from esker import (
    Matrix,
    Model,
    Points,
    Rows,
    State,
    Vector,
    Weights,
    compute_default_popsize,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.covariances.rates import (
    CORRELATION_LEARNING_CONFLICTS,
    RankMuWeights,
    compute_cma_rates,
)
from esker_plugins.evolution.models.factor import FactorModel
from esker_plugins.evolution.models.factory import reject_correlation
from esker_plugins.evolution.models.low_rank import LowRankModel
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.evolution.numerics.paths import compute_default_path_rate, update_evolution_path

MIN_COEFFICIENT_DIVISOR = 10  # replaces a smaller n, where the paper's assumption n ≫ λ fails
MIN_COEFFICIENT = 1e-100  # the model divides by each coefficient


@stateful("rates.matrix", "c_sigma c_1 c_mu")
class MatrixRates(NamedTuple):
    c_sigma: float
    c_1: float
    c_mu: float


@stateful("covariance.matrix", "path rates rank_mu_weights")
@part
class MatrixAdaptation:
    """Matrix adaptation (MA-ES): multiply the factor by a matrix near I, without a decomposition.

    Beyer and Sendhoff, Simplify your covariance matrix adaptation evolution strategy (2017).
    """

    provides = ("negative_weights", "assignable", "correlations")
    refuses = CORRELATION_LEARNING_CONFLICTS

    @hookimpl
    def create_model(self, n: int, popsize: int, correlation: Matrix | None) -> Model:
        require_memory(n, popsize, matrix_count=3)
        self.path = np.zeros(n)
        return FactorModel(n, correlation)

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        _, c_1, c_mu = compute_cma_rates(n, weights)
        self.rates = MatrixRates(compute_default_path_rate(n, weights.mu_eff), c_1, c_mu)
        self.rank_mu_weights = RankMuWeights(weights, n, c_1, c_mu)

    @hookimpl
    def update_covariance(
        self,
        model: FactorModel,
        y: Points,
        z: Points,
        z_mean: Vector,
        weights: Weights,
        foreign: Rows | None,
    ) -> None:
        c_sigma, c_1, _ = self.rates
        self.path = update_evolution_path(self.path, c_sigma, weights.mu_eff, z_mean)
        # A (I + c₁/2 (p pᵀ − I) + c_μ/2 Σ w (z zᵀ − I)), expanded with A z = y.
        half_weights = self.rank_mu_weights.compute_row_weights(z, foreign)[:, None] / 2
        path, row_count = self.path[None], len(half_weights)
        left = np.concatenate((model.transform(path * (c_1 / 2)), y[:row_count] * half_weights))
        right = np.concatenate((path, z[:row_count]))
        model.update(1 - (c_1 + self.rank_mu_weights.total) / 2, left, right)


@stateful("covariance.limited-memory", "paths coefficients path_rates")
@part
class LimitedMemory:
    """Limited-memory matrix adaptation (LM-MA-ES), from paths with decreasing learning rates.

    Loshchilov, Glasmachers and Beyer, Limited-memory matrix adaptation (2017).
    """

    vectors: int | None = fields.count(None, "The number of paths. The default is 4 + 3 ln n.")

    refuses = CORRELATION_LEARNING_CONFLICTS

    @hookimpl
    def create_model(self, n: int, popsize: int, state: State) -> Model:
        reject_correlation(state.correlation)
        k = np.arange(self.vectors or compute_default_popsize(n))
        self.paths = np.zeros((len(k), n))
        self.coefficients = np.maximum(1.5**-k / max(n, MIN_COEFFICIENT_DIVISOR), MIN_COEFFICIENT)
        # The cap applies only if n is not much larger than λ.
        self.path_rates = np.minimum(popsize * 0.25**k / n, 0.5 ** (k + 1))[:, None]
        model, directions = LowRankModel(n), state.initial.directions
        if directions is not None and directions.any():
            self.paths[: len(directions)] = directions
            model.set_vectors(directions, self.coefficients[: len(directions)])
        return model

    @hookimpl
    def update_covariance(
        self, model: LowRankModel, z_mean: Vector, weights: Weights, generation: int
    ) -> None:
        rates = self.path_rates
        self.paths *= 1 - rates
        self.paths += np.sqrt(rates * (2 - rates) * weights.mu_eff) * z_mean
        count = max(generation + 1, len(model.vectors))
        model.set_vectors(self.paths[:count], self.coefficients[:count])

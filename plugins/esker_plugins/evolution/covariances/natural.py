"""The covariance updates of the natural evolution strategies."""

import math

import numpy as np

from esker import (
    Matrix,
    Model,
    Namespace,
    Points,
    Signals,
    Weights,
    compute_default_popsize,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.covariances.rates import CORRELATION_LEARNING_CONFLICTS
from esker_plugins.evolution.models.diagonal import DiagonalModel
from esker_plugins.evolution.models.factor import FactorModel
from esker_plugins.evolution.models.factory import reject_correlation
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.evolution.numerics.decompositions import eigh, qr
from esker_plugins.evolution.selectors.plus import reject_single_parent
from esker_plugins.evolution.step_sizes.natural import compute_xnes_rate

MAX_UTILITY_SQUARED_NORM = 0.36  # weights with a larger one give a noisier gradient than NES's
POSITIVE_WEIGHTS_FACTOR = 0.5  # without negative weights, the gradient has no baseline


@stateful("covariance.xnes", "eta")
@part
class XnesCovarianceUpdate:
    """Follow the natural gradient of the factor, and keep its determinant at 1 (xNES).

    Glasmachers et al., Exponential natural evolution strategies (2010).
    """

    rate: float | None = fields.number(None, "The learning rate, η.", above=0)

    provides = ("negative_weights", "correlations")
    refuses = CORRELATION_LEARNING_CONFLICTS

    @hookimpl
    def create_model(self, n: int, popsize: int, correlation: Matrix | None) -> Model:
        require_memory(n, popsize, matrix_count=3)
        return FactorModel(n, correlation)

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        self.eta = self.rate or compute_xnes_rate(n) * _compute_rate_multiplier(weights)

    @hookimpl
    def update_covariance(self, model: FactorModel, z: Points, weights: Weights, n: int) -> None:
        # A ← A exp(G), where G is the traceless part of η/2 Σ u z zᵀ. The sum has its range in
        # the span of z, so the exponential needs only the eigenvectors within that span.
        basis = qr(z.T)[0]
        coordinates = z.dot(basis)
        utilities = weights.signed * (self.eta / 2)
        eigenvalues, eigenvectors = eigh((coordinates.T * utilities).dot(coordinates))
        axes = basis.dot(eigenvectors).T
        decay_factor = math.exp(-eigenvalues.sum() / n)
        gains = decay_factor * np.expm1(eigenvalues)
        model.update(decay_factor, model.transform(axes) * gains[:, None], axes)


@stateful("covariance.snes", "eta")
@part
class SnesScaleUpdate:
    """Follow the natural gradient of each variable's standard deviation (SNES).

    Schaul, Glasmachers and Schmidhuber, High dimensions and heavy tails for natural evolution
    strategies (2011).
    """

    rate: float | None = fields.number(None, "The learning rate, η.", above=0)

    provides = ("negative_weights",)
    supports_batch = True

    @hookimpl
    def default_popsize(self, n: int) -> int:
        return compute_default_popsize(n)

    @hookimpl
    def create_model(self, n: int, correlation: Matrix | None, xp: Namespace) -> Model:
        reject_correlation(correlation)
        return DiagonalModel(n, xp)

    @hookimpl
    def start(self, signals: Signals) -> None:
        reject_single_parent('covariance="snes"', signals)

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        default_rate = (3 + math.log(n)) / (5 * math.sqrt(n))
        self.eta = self.rate or default_rate * _compute_rate_multiplier(weights)

    @hookimpl
    def update_covariance(
        self, model: DiagonalModel, z: Points, weights: Weights, xp: Namespace
    ) -> None:
        gradient = xp.weighted_sum(weights.signed, z * z) - xp.sum(weights.signed)
        factors = xp.library.exp(self.eta / 2 * gradient)
        model.standard_deviations = model.standard_deviations * factors


def _compute_rate_multiplier(weights: Weights) -> float:
    """Return 1 for the NES utilities, and less for weights that give a noisier gradient."""
    squared_norm = float(weights.signed.dot(weights.signed))
    factor = 1.0 if weights.active else POSITIVE_WEIGHTS_FACTOR
    return min(1.0, MAX_UTILITY_SQUARED_NORM / squared_norm) ** 2 * factor

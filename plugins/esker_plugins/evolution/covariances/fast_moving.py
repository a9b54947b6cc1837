"""CR-FM-NES, and its model: a diagonal matrix and one direction."""

import math

import numpy as np
lazy from scipy.optimize import brentq

from esker import Matrix, Model, Points, State, Vector, Weights, hookimpl, part, stateful
from esker_plugins.evolution.models.factory import reject_correlation
from esker_plugins.evolution.numerics.paths import (
    compute_covariance_path_rate,
    compute_default_path_rate,
    compute_expected_norm,
)
from esker_plugins.evolution.selectors.ranked import compute_log_preferences

MIN_DIAGONAL_FACTOR = 0.1  # so that an outlier cannot flip the sign of an entry of D


@stateful("model.diagonal-rank-one", "diagonal vector")
class DiagonalRankOneModel:
    """C = D (I + v vᵀ) D, in O(n) memory."""

    def __init__(self, n: int) -> None:
        self.diagonal: Vector = np.ones(n)
        self.vector: Vector = np.zeros(n)

    def transform(self, z: Points) -> Points:
        v = self.vector
        y: Points = (z + np.outer(z.dot(v), v / (1 + math.sqrt(1 + v.dot(v))))) * self.diagonal
        return y

    def whiten(self, y: Points) -> Points:
        v, rows = self.vector, y / self.diagonal
        root = math.sqrt(1 + v.dot(v))
        z: Points = rows - np.outer(rows.dot(v), v / (root * (1 + root)))
        return z

    def deviations(self) -> Vector:
        return self.diagonal * np.sqrt(1 + self.vector**2)

    def matrix(self) -> Matrix:
        direction = self.diagonal * self.vector
        return np.diag(self.diagonal**2) + np.outer(direction, direction)


@stateful("covariance.cr-fm-nes", "sigma_path covariance_path distance_gain utilities sigma_rate")
@part
class FastMovingNes:
    """Adapt a diagonal and one direction in O(n), and favour long steps on a slope (CR-FM-NES).

    Nomura and Ono, Fast moving natural evolution strategy for high-dimensional problems (2022).
    It fills the slots selector, mean, step_size and covariance, which share its utilities.
    """

    slot = ("covariance", "selector", "mean", "step_size")
    min_popsize = 4
    refuses = {"correlated_steps": "its path assumes independent steps"}

    @hookimpl
    def create_model(self, n: int, correlation: Matrix | None) -> Model:
        reject_correlation(correlation)
        return DiagonalRankOneModel(n)

    @hookimpl
    def start(self, state: State, n: int, rng: np.random.Generator) -> None:
        assert isinstance(state.model, DiagonalRankOneModel)
        state.model.vector = rng.standard_normal(n) / math.sqrt(n)
        self.sigma_path = self.covariance_path = np.zeros(n)
        self.distance_gain = float(
            brentq(lambda a: (1 + a * a) * math.exp(a * a / 2) / 0.24 - 10 - n, 0, 10)
        )

    @hookimpl
    def select(self, state: State, values: Vector, n: int) -> Weights:
        row_count, finite_count, z = len(values), int((values < np.inf).sum()), state.z
        preferences = compute_log_preferences(row_count / 2 + 0.5, row_count).clip(min=0)
        weights = Weights.of(preferences)
        self.utilities = weights.positive - 1 / row_count
        rate = compute_default_path_rate(n, weights.mu_eff)
        self.sigma_path = _update_path(self.sigma_path, rate, weights, self.utilities.dot(z))
        path_length = math.sqrt(self.sigma_path.dot(self.sigma_path)) / compute_expected_norm(n)
        if path_length >= 1:  # the movement phase
            gain = self.distance_gain * math.sqrt(min(1, row_count / n) * finite_count / row_count)
            norms = np.sqrt(np.vecdot(z, z))
            preferences *= np.exp(gain * (norms - norms.max()))
            self.utilities, self.sigma_rate = preferences / preferences.sum() - 1 / row_count, 1.0
        elif path_length >= 0.1:  # stagnation
            self.sigma_rate = math.tanh((0.024 * finite_count + 0.7 * n + 20) / (n + 12))
        else:  # convergence
            self.sigma_rate = 2 * math.tanh((0.025 * finite_count + 0.75 * n + 10) / (n + 4))
        return weights

    @hookimpl
    def update_mean(self, mean: Vector, scale: Vector | float, y: Points) -> Vector:
        step: Vector = scale * self.utilities.dot(y)
        return mean + step

    @hookimpl
    def update_step_size(self, sigma: float, z: Points, n: int) -> float:
        return sigma * math.exp(self.sigma_rate / 2 * self.utilities.dot(np.vecdot(z, z)) / n)

    @hookimpl
    def update_covariance(
        self, state: State, model: DiagonalRankOneModel, y: Points, weights: Weights, n: int
    ) -> None:
        mu_eff, finite_count = weights.mu_eff, int((state.values < np.inf).sum())
        rate = compute_covariance_path_rate(n, mu_eff)
        path = _update_path(self.covariance_path, rate, weights, self.utilities.dot(y))
        self.covariance_path = path
        c_1 = max(0, n - 5) / 3 / ((n + 1.3) ** 2 + mu_eff) * finite_count / len(y)
        eta = math.tanh((min(0.02 * finite_count, 3 * math.log(n)) + 5) / (0.23 * n + 25))
        s, t = _compute_natural_gradient(
            model.vector,
            np.vstack((y, path)) / model.diagonal,
            np.append(eta * self.utilities, c_1),
        )
        v = model.vector = model.vector + t
        diagonal = model.diagonal * np.maximum(1 + s, MIN_DIAGONAL_FACTOR)
        log_determinant = np.log(diagonal).sum() + math.log1p(v.dot(v)) / 2
        model.diagonal = diagonal / math.exp(log_determinant / n)


def _update_path(path: Vector, rate: float, weights: Weights, step: Vector) -> Vector:
    return (1 - rate) * path + math.sqrt(rate * (2 - rate) * weights.mu_eff) * step


def _compute_natural_gradient(v: Vector, rows: Points, weights: Vector) -> tuple[Vector, Vector]:
    """Return the relative change of D and the change of v, for weighted `rows` of D⁻¹ y.

    Akimoto, Auger and Hansen, Comparison-based natural gradient optimization in high dimension
    (2014). Only the first step is nonlinear in a row, so the rows are summed before the others.
    """
    squared_norm = float(v.dot(v))
    gamma, unit = 1 + squared_norm, v / math.sqrt(squared_norm)
    squares, projections = unit * unit, rows.dot(unit)
    projected = (weights * projections).dot(rows)
    s = weights.dot(rows * rows - 1) - squared_norm / gamma * projected * unit
    t = projected - unit * weights.dot(projections**2 + gamma) / 2

    alpha_limit = math.sqrt(squared_norm**2 + (2 * gamma - math.sqrt(gamma)) / squares.max())
    alpha = min(1.0, alpha_limit / (1 + gamma))
    b = 2 * alpha**2 - (1 - alpha**2) * squared_norm**2 / gamma
    h = 2 - (b + 2 * alpha**2) * squares
    s -= alpha / gamma * ((1 + gamma) * t * unit - squared_norm * unit.dot(t) * squares)
    s = (s - b * s.dot(squares / h) / (1 + b * squares.dot(squares / h)) * squares) / h
    t -= alpha * ((1 + gamma) * s - squares.dot(s)) * unit
    return s, t / math.sqrt(squared_norm)

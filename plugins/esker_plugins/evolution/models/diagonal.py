"""Models that need O(n) memory."""

import numpy as np

from esker import SINGLE_RUN, Matrix, Namespace, Points, Vector, stateful
from esker_plugins.evolution.models.update import CovarianceUpdate
from esker_plugins.evolution.numerics.blas import axpby

MIN_DECAY_FACTOR = 1e-12  # so that no variance can reach 0


@stateful("model.identity", "standard_deviations")
class IdentityModel:
    """C = I."""

    def __init__(self, n: int, xp: Namespace = SINGLE_RUN) -> None:
        self.standard_deviations: Vector = xp.create_vector(n, 1.0)

    def transform(self, z: Points) -> Points:
        return z

    def whiten(self, y: Points) -> Points:
        return y

    def deviations(self) -> Vector:
        return self.standard_deviations

    def matrix(self) -> Matrix:
        return np.diag(self.standard_deviations)

    def assign(self, matrix: Matrix) -> None:
        """Do nothing: `matrix` can only be a multiple of I, and sigma holds that multiple."""


@stateful("model.diagonal", "standard_deviations xp")
class DiagonalModel:
    """One variance for each variable, and no correlations."""

    def __init__(self, n: int, xp: Namespace = SINGLE_RUN) -> None:
        self.standard_deviations: Vector = xp.create_vector(n, 1.0)
        self.xp = xp

    def transform(self, z: Points) -> Points:
        return z * self.standard_deviations

    def whiten(self, y: Points) -> Points:
        return y / self.standard_deviations

    def deviations(self) -> Vector:
        return self.standard_deviations

    def matrix(self) -> Matrix:
        return np.diag(self.standard_deviations**2)

    def update(self, update: CovarianceUpdate) -> None:
        decay_factor, rows, weights, _, path_weight, path = update
        xp = self.xp
        decay_factor = xp.max(decay_factor, MIN_DECAY_FACTOR)
        squares = xp.weighted_sum(weights, rows * rows)
        variances = axpby(decay_factor, self.standard_deviations**2, 1.0, squares)
        if path_weight:
            variances = axpby(1.0, variances, path_weight, path * path)
        self.standard_deviations = xp.library.sqrt(abs(variances))

    def assign(self, matrix: Matrix) -> None:
        self.standard_deviations = np.sqrt(matrix.diagonal())

    def divide_factor(self, divisor: float) -> None:
        self.standard_deviations = self.standard_deviations / divisor

    def apply_variance_floor(self, min_variances: Vector) -> None:
        min_deviations = self.xp.library.sqrt(min_variances)
        self.standard_deviations = self.xp.maximum(self.standard_deviations, min_deviations)

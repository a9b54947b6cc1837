"""A factor that is a product of a few rank-one modifications of the identity."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from esker import Matrix, Points, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY

MIN_VARIANCE = 1e-16  # rounding can make a smaller one negative


@stateful(
    "model.low-rank",
    "vectors isotropic_scale gram_matrix mixing_matrix inverse_mixing_matrix standard_deviations",
)
class LowRankModel:
    """A = Π ((1 − aₖ) I + aₖ vₖ vₖᵀ), in O(n) memory for each vector.

    Expanded, a row becomes y = s (z + z Vᵀ T V) with a small triangular mixing matrix T. That
    takes two matrix products, instead of one pass over the population for each vector.
    """

    def __init__(self, n: int) -> None:
        self.set_vectors(np.zeros((1, n)), np.full(1, TINY))

    @property
    def directions(self) -> Points:
        """The `InitialDistribution.directions` from which this model can be rebuilt."""
        return self.vectors

    def set_vectors(self, vectors: Points, coefficients: Vector) -> None:
        """Set the rows vₖ, and their coefficients aₖ."""
        self.vectors = vectors
        self.isotropic_scale = float(np.prod(1 - coefficients))  # s
        self.gram_matrix = vectors @ vectors.T
        diagonal = np.diag((1 - coefficients) / coefficients)
        self.inverse_mixing_matrix = diagonal - np.triu(self.gram_matrix, 1)
        self.mixing_matrix: Matrix = dtrtri(self.inverse_mixing_matrix)[0]
        self.standard_deviations: Vector | None = None  # a cache

    def transform(self, z: Points) -> Points:
        y: Points = z @ self.vectors.T @ self.mixing_matrix @ self.vectors
        y += z
        y *= self.isotropic_scale
        return y

    def whiten(self, y: Points) -> Points:
        capacitance = self.inverse_mixing_matrix + self.gram_matrix  # of the Woodbury identity
        coordinates = np.linalg.solve(capacitance.T, self.vectors @ y.T)
        z: Points = (y - coordinates.T @ self.vectors) / self.isotropic_scale
        return z

    def deviations(self) -> Vector:
        if self.standard_deviations is None:
            mixing = self.mixing_matrix
            inner = 2 * mixing + mixing.T @ self.gram_matrix @ mixing
            variances = 1 + np.einsum("kj,kj->j", self.vectors, inner @ self.vectors)
            variances = np.maximum(variances, MIN_VARIANCE)
            self.standard_deviations = self.isotropic_scale * np.sqrt(variances)
        return self.standard_deviations

    def matrix(self) -> Matrix:
        rows = self.transform(np.eye(self.vectors.shape[1]))
        covariance: Matrix = rows.T @ rows
        return covariance

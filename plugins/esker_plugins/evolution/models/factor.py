"""A factor A that is updated directly, so that C is never formed or decomposed."""

from typing import Any

import numpy as np
from scipy.linalg.blas import dgemm

from esker import Matrix, Points, Vector, stateful
from esker_plugins.evolution.numerics.blas import run_on_one_thread


@stateful("model.factor", "has_inverse factor inverse standard_deviations")
class FactorModel:
    """A square factor A. If `has_inverse` is true, the caller keeps `inverse` equal to A⁻¹."""

    def __init__(self, n: int, correlation: Matrix | None, has_inverse: bool = False) -> None:
        self.has_inverse = has_inverse
        self._set_factor(np.eye(n) if correlation is None else np.linalg.cholesky(correlation))

    def assign(self, matrix: Matrix) -> None:
        self._set_factor(np.linalg.cholesky(matrix))

    def _set_factor(self, factor: Any) -> None:
        self.factor: Matrix = np.asfortranarray(factor)
        self.inverse = np.asfortranarray(np.linalg.inv(factor)) if self.has_inverse else None
        self.standard_deviations: Vector | None = None  # a cache

    def transform(self, z: Points) -> Points:
        y: Points = z.dot(self.factor.T)
        return y

    def whiten(self, y: Points) -> Points:
        if self.inverse is None:
            return np.asarray(np.linalg.solve(self.factor, y.T).T, dtype=float)
        z: Points = y.dot(self.inverse.T)
        return z

    def deviations(self) -> Vector:
        if self.standard_deviations is None:
            self.standard_deviations = np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))
        return self.standard_deviations

    def matrix(self) -> Matrix:
        covariance: Matrix = self.factor @ self.factor.T
        return covariance

    def update(self, decay_factor: float, left: Points, right: Points) -> None:
        """Set A ← decay_factor A + Σ leftᵢ rightᵢᵀ."""
        self.factor = add_outer_products(decay_factor, self.factor, left, right)
        self.standard_deviations = None


def add_outer_products(decay_factor: float, matrix: Matrix, left: Points, right: Points) -> Matrix:
    """Return decay_factor matrix + Σ leftᵢ rightᵢᵀ, overwriting `matrix`."""
    size = matrix.size + left.size
    return run_on_one_thread(dgemm, size, 1.0, left.T, right.T, decay_factor, matrix, 0, 1, 1)

"""The covariance as D R D, so that the diagonal D and the correlation matrix R adapt separately."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from esker import Matrix, Points, Vector, stateful
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.evolution.numerics.decompositions import eigh

MAX_VARIANCE_LOSS = 0.75  # in any direction in one update, which keeps C positive definite
MIN_EIGENVALUE_RATIO = 1e-17  # rounding can make a smaller eigenvalue negative


@stateful(
    "model.diagonal-decoding", "standard_deviations correlation_root eigenvectors axis_lengths"
)
class DiagonalDecodingModel:
    """y = d ⊙ S z, where S is the symmetric square root of a correlation matrix."""

    def __init__(self, n: int, correlation: Matrix | None) -> None:
        self.standard_deviations = np.ones(n)  # d
        self.correlation_root = np.eye(n)  # S = B diag(axis_lengths) Bᵀ
        self.eigenvectors, self.axis_lengths = np.eye(n), np.ones(n)
        if correlation is not None:
            self._decompose_correlation(correlation)

    def transform(self, z: Points) -> Points:
        y: Points = z.dot(self.correlation_root) * self.standard_deviations
        return y

    def whiten(self, y: Points) -> Points:
        coordinates = (y / self.standard_deviations).dot(self.eigenvectors)
        z: Points = (coordinates / self.axis_lengths).dot(self.eigenvectors.T)
        return z

    def deviations(self) -> Vector:
        return self.standard_deviations

    def matrix(self) -> Matrix:
        root, deviations = self.correlation_root, self.standard_deviations
        return root @ root * np.outer(deviations, deviations)

    def update_correlation(self, change: Matrix) -> None:
        """Set S² ← S (I + K) S, where K is `change`, scaled down to `MAX_VARIANCE_LOSS`."""
        identity = np.eye(len(change))
        if run_on_one_thread(dpotrf, change.size, change + MAX_VARIANCE_LOSS * identity)[1]:
            change = change * (MAX_VARIANCE_LOSS / max(MAX_VARIANCE_LOSS, -eigh(change)[0][0]))
        square = self.correlation_root @ (identity + change) @ self.correlation_root
        scales = np.sqrt(square.diagonal())
        self.standard_deviations = self.standard_deviations * scales
        self._decompose_correlation(square / scales / scales[:, None])

    def _decompose_correlation(self, correlation: Matrix) -> None:
        eigenvalues, self.eigenvectors = eigh(correlation)
        self.axis_lengths = np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE_RATIO * eigenvalues[-1]))
        self.correlation_root = (self.eigenvectors * self.axis_lengths) @ self.eigenvectors.T

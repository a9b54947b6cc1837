"""A full covariance matrix with a lazily updated factor."""

import numpy as np
from scipy.linalg.blas import dgemm, dsyr, dsyrk, dtrmm, dtrsm
from scipy.linalg.lapack import dpotrf

from esker import SINGLE_RUN, Matrix, Points, Vector, stateful
from esker_plugins.evolution.models.update import CovarianceUpdate
from esker_plugins.evolution.numerics.blas import run_on_one_thread

MIN_TRIANGULAR_PRODUCT_COUNT = 80_000  # for fewer multiplications, the general routine is faster

type OuterProductTerms = list[tuple[float, Points, Vector]]  # a coefficient, rows, row weights

MIN_JITTER = 1e-15  # relative to each variance, and just above its rounding error
MIN_VARIANCE = 1e-290  # so that the jitter also increases a variance of 0


@stateful(
    "model.full",
    "is_triangular factorization_interval covariance_lower_triangle factor standard_deviations "
    "queue",
)
class FullCovarianceModel:
    """The matrix C, and a factor A with A Aᵀ = C.

    Sampling reads only A. Updates are therefore queued for `factorization_interval` generations
    and then applied in one matrix product, which is much faster than many low-rank ones. Only the
    lower triangle of C is stored, in Fortran order, so that BLAS can update it in place.
    """

    def __init__(self, n: int, correlation: Matrix | None, is_triangular: bool = True) -> None:
        self.is_triangular = is_triangular  # the Cholesky factor, or else the symmetric root
        self.factorization_interval = 1
        self.covariance_lower_triangle = (
            np.eye(n, order="F") if correlation is None else correlation.copy(order="F")
        )
        self.factor = np.eye(n, order="F")
        self.standard_deviations: Vector | None = None  # a cache
        self.queue: list[CovarianceUpdate] = []
        if correlation is not None:
            run_on_one_thread(self._refresh_factor, n * n)

    def transform(self, z: Points) -> Points:
        y: Points
        if self.is_triangular and z.size * len(self.factor) > MIN_TRIANGULAR_PRODUCT_COUNT:
            # 0, 1 mean side=left and lower=True. Keyword arguments are slower.
            y = run_on_one_thread(dtrmm, 4 * z.size, 1.0, self.factor, z.T, 0, 1).T
        else:
            y = z.dot(self.factor.T)
        return y

    def whiten(self, y: Points) -> Points:
        z: Points
        if self.is_triangular:
            z = run_on_one_thread(dtrsm, 4 * y.size, 1.0, self.factor, y.T, 0, 1).T
        else:
            z = np.asarray(np.linalg.solve(self.factor, y.T).T, dtype=float)
        return z

    def deviations(self) -> Vector:
        if self.standard_deviations is None:
            self.standard_deviations = np.sqrt(self.covariance_lower_triangle.diagonal())
        return self.standard_deviations

    def matrix(self) -> Matrix:
        triangle = self.covariance_lower_triangle.copy(order="F")
        triangle = np.tril(run_on_one_thread(self._apply_queue, triangle.size, triangle))
        return triangle + np.tril(triangle, -1).T

    def update(self, update: CovarianceUpdate) -> None:
        self.queue.append(update)
        if len(self.queue) >= self.factorization_interval:
            run_on_one_thread(self._refresh_factor, self.factor.size + update[1].size)

    def assign(self, matrix: Matrix) -> None:
        self.covariance_lower_triangle, self.queue = np.asfortranarray(matrix), []
        run_on_one_thread(self._refresh_factor, matrix.size)

    def apply_variance_floor(self, min_variances: Vector) -> None:
        triangle = self.covariance_lower_triangle
        if (triangle.diagonal() < min_variances).any():
            np.fill_diagonal(triangle, np.maximum(triangle.diagonal(), min_variances))
            run_on_one_thread(self._refresh_factor, triangle.size)

    def divide_factor(self, divisor: float) -> None:
        """Set A ← A / `divisor`."""
        triangle = self.covariance_lower_triangle
        triangle = run_on_one_thread(self._apply_queue, triangle.size, triangle)
        triangle /= divisor**2
        self.assign(triangle)

    def _refresh_factor(self) -> None:
        """Apply the queued updates to C, and factorise it."""
        triangle = self._apply_queue(self.covariance_lower_triangle)
        self.covariance_lower_triangle, self.queue, self.standard_deviations = triangle, [], None
        jitter = MIN_JITTER
        while not self._try_factorization():  # rounding errors have made C indefinite
            variances = triangle.diagonal()
            np.fill_diagonal(triangle, variances + jitter * (abs(variances) + MIN_VARIANCE))
            jitter *= 10

    def _apply_queue(self, triangle: Matrix) -> Matrix:
        """Apply the queued updates to `triangle`, in place."""
        if self.queue and self.queue[0][1].size * len(triangle) < MIN_TRIANGULAR_PRODUCT_COUNT:
            for decay_factor, rows, weights, _, path_weight, path in self.queue:
                weighted = rows * weights.take(SINGLE_RUN.get_index_grid(rows.shape, 0))
                triangle = dgemm(1.0, weighted.T, rows.T, decay_factor, triangle, 0, 1, 1)  # type: ignore[call-arg]
                triangle = dsyr(path_weight, path, 1, 1, 0, len(path), triangle, 1)  # type: ignore[call-arg]
            return triangle
        decay_factor, positive_terms, negative_terms = _merge_updates(self.queue)
        for sign, terms in ((1.0, positive_terms), (-1.0, negative_terms)):
            if terms:
                triangle = dsyrk(sign, _stack_terms(terms).T, decay_factor, triangle, 0, 1, 1)  # type: ignore[call-arg]
                decay_factor = 1.0
        return triangle

    def _try_factorization(self) -> bool:
        """Update `factor`, and return whether C is positive definite."""
        if self.is_triangular:
            self.factor[...] = self.covariance_lower_triangle
            # 1, 1, 1 mean lower, clean and overwrite_a.
            self.factor, error_code = dpotrf(self.factor, 1, 1, 1)  # type: ignore[call-arg]
            return not error_code
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance_lower_triangle)
        if eigenvalues[0] > 0:
            self.factor = (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
        return bool(eigenvalues[0] > 0)


def _merge_updates(
    queue: list[CovarianceUpdate],
) -> tuple[float, OuterProductTerms, OuterProductTerms]:
    """Return the total decay factor of the updates, their positive and their negative terms."""
    decay, unit_weight = 1.0, np.ones(1)
    positive_terms: OuterProductTerms = []
    negative_terms: OuterProductTerms = []
    for decay_factor, rows, weights, positive_count, path_weight, path in reversed(queue):
        positive_terms.append((decay, rows[:positive_count], weights[:positive_count]))
        positive_terms.append((decay * path_weight, path[None], unit_weight))
        if positive_count < len(weights):
            negative_terms.append((-decay, rows[positive_count:], weights[positive_count:]))
        decay *= decay_factor  # each update is decayed by all later ones
    return decay, positive_terms, negative_terms


def _stack_terms(terms: OuterProductTerms) -> Points:
    """Return rows whose unweighted outer products sum to the terms."""
    coefficients, rows, weights = zip(*terms, strict=True)
    row_weights = np.concatenate(weights) * np.repeat(coefficients, list(map(len, rows)))
    stack: Points = np.concatenate(rows)
    stack *= np.sqrt(row_weights)[:, None]
    return stack

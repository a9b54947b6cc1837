"""The full covariance matrices of a batch of runs."""

from esker import Array, Namespace, stateful
from esker_plugins.evolution.models.update import CovarianceUpdate


@stateful(
    "model.batched-full",
    "xp factorization_interval update_count covariance factor standard_deviations jitter queue",
)
class BatchedFullModel:
    """The counterpart of `FullCovarianceModel`, with matrix products in place of BLAS calls."""

    def __init__(self, n: int, xp: Namespace) -> None:
        self.xp, self.factorization_interval, self.update_count = xp, 1, 0
        self.standard_deviations = xp.create_vector(n, 1.0)
        self.covariance = self.factor = xp.create_diagonal_matrix(self.standard_deviations)
        self.jitter: Array = 0.0
        self.queue: list[CovarianceUpdate] = []

    def transform(self, z: Array) -> Array:
        return z @ self.factor  # it holds Aᵀ, because a transposed operand is slower

    def whiten(self, y: Array) -> Array:
        return self.xp.solve_lower(self.factor.mT, y.mT).mT

    def deviations(self) -> Array:
        return self.standard_deviations

    def matrix(self) -> Array:
        return self._compute_covariance()

    def update(self, update: CovarianceUpdate) -> None:
        self.queue.append(update)
        self.update_count += 1
        if self.update_count >= self.factorization_interval:
            self._refresh_factor()

    def apply_queue(self) -> None:
        self.covariance, self.queue = self._compute_covariance(), []

    def apply_variance_floor(self, min_variances: Array) -> None:
        deficits = self.xp.maximum(min_variances - self._get_variances(), 0.0)
        if self.xp.may_have_nonzero(deficits):
            self.covariance = self.covariance + self.xp.create_diagonal_matrix(deficits)
            self._refresh_factor()

    def divide_factor(self, divisor: Array) -> None:
        self.apply_queue()
        self.covariance, self.factor = self.covariance / divisor**2, self.factor / divisor
        self.standard_deviations = self.standard_deviations / divisor

    def _compute_covariance(self) -> Array:
        """Return C with the queued updates applied, in one matrix product."""
        if not self.queue:
            return self.covariance
        xp, decay, rows, row_weights = self.xp, 1.0, [], []
        ones = xp.create_vector(1, 1.0)
        for decay_factor, steps, weights, _, path_weight, path in reversed(self.queue):
            rows += [steps, path]
            row_weights += [decay * ones * weights, decay * path_weight * ones]
            decay = decay * decay_factor  # each update is decayed by all later ones
        stack = xp.concat(rows, -2)
        covariance = (stack * xp.to_column(xp.concat(row_weights, -1))).mT @ stack
        covariance += decay * self.covariance
        return covariance

    def _get_variances(self) -> Array:
        return self.xp.library.linalg.diagonal(self.covariance)[:, None, :]

    def _refresh_factor(self) -> None:
        """Where rounding has made C indefinite, keep the old factor and increase the diagonal."""
        self.apply_queue()
        xp, variances, self.update_count = self.xp, abs(self._get_variances()), 0
        factor, has_failed = xp.compute_cholesky(self.covariance)
        self.standard_deviations = xp.library.sqrt(variances)
        if not xp.may_hold(has_failed):
            self.factor, self.jitter = factor, 0.0
            return
        self.factor = xp.if_else(has_failed, self.factor, factor)
        self.jitter = xp.if_else(has_failed, xp.min(10 * self.jitter + xp.ulp(4.0), 1.0), 0.0)
        self.covariance = self.covariance + xp.create_diagonal_matrix(self.jitter * variances)

"""The covariance update of CMA-ES."""

from typing import NamedTuple

from esker import (
    CompositionError,
    Matrix,
    Model,
    Namespace,
    Points,
    Rows,
    Signals,
    Vector,
    Weights,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.covariances.rates import (
    RankMuWeights,
    compute_cma_rates,
    compute_separable_rates,
)
from esker_plugins.evolution.covariances.shaped import FullOrDiagonalUpdate
from esker_plugins.evolution.models.diagonal import DiagonalModel
from esker_plugins.evolution.models.factory import FullOrDiagonalModel, create_covariance_model
from esker_plugins.evolution.numerics.paths import update_evolution_path

MAX_VARIANCE_LOSS = 0.8  # in any direction, by the negative weights between two factorisations


@stateful("rates.cma", "c_c c_1 c_mu negative_sum lag")
class CmaRates(NamedTuple):
    c_c: float
    c_1: float
    c_mu: float
    negative_sum: float  # the absolute sum of the negative weights
    lag: int


@stateful("covariance.full", "path rates rank_mu_weights")
@part
class CmaCovarianceUpdate(FullOrDiagonalUpdate):
    """The rank-one and rank-μ updates of CMA-ES, and the active update if weights are negative.

    Hansen, The CMA Evolution Strategy: A Tutorial (2023), equations 45 to 47. With
    factor="eigen" and lag=1 it is exactly the tutorial's algorithm.
    """

    shape: str = fields.choice(
        "full", 'A full matrix, or a "diagonal" one with the rates of sep-CMA-ES.', "diagonal"
    )
    factor: str = fields.choice("cholesky", "The factorisation of C for sampling.", "eigen")
    lag: int | None = fields.count(None, "The number of generations between factorisations.")
    path_rate: float | None = fields.number(
        None, "The learning rate of the path p_c, c_c.", above=0, at_most=1
    )
    rank_one_rate: float | None = fields.number(
        None, "The learning rate of the rank-one update, c_1.", at_least=0, below=1
    )
    rank_mu_rate: float | None = fields.number(
        None, "The learning rate of the rank-μ update, c_μ.", at_least=0, at_most=1
    )

    def __attrs_post_init__(self) -> None:
        if self.shape == "diagonal" and (self.lag or self.factor != "cholesky"):
            raise CompositionError(
                f'A diagonal covariance is never factorised, got factor="{self.factor}" and '
                f'lag={self.lag}. Omit both fields, or use covariance="full".'
            )

    @property
    def supports_batch(self) -> bool:
        return self.factor == "cholesky"

    @property
    def provides(self) -> tuple[str, ...]:
        return ("negative_weights", *super().provides)

    @hookimpl
    def create_model(
        self, n: int, popsize: int, correlation: Matrix | None, xp: Namespace
    ) -> Model:
        self.path = xp.create_vector(n, 0.0)
        is_triangular = self.factor == "cholesky"
        return create_covariance_model(self.shape, n, popsize, correlation, xp, is_triangular)

    @hookimpl
    def set_rates(
        self, n: int, weights: Weights, model: FullOrDiagonalModel, xp: Namespace
    ) -> None:
        compute_rates = compute_cma_rates if self.shape == "full" else compute_separable_rates
        c_c, c_1, c_mu = compute_rates(n, weights)
        c_c = self.path_rate or c_c
        c_1 = c_1 if self.rank_one_rate is None else self.rank_one_rate
        c_mu = min(1 - c_1, c_mu if self.rank_mu_rate is None else self.rank_mu_rate)
        self.rank_mu_weights = RankMuWeights(weights, n, c_1, c_mu, xp=xp)
        lag = self.lag or compute_factorization_interval(n, c_1 + c_mu, len(weights.signed))
        if not isinstance(model, DiagonalModel):
            model.factorization_interval = lag
        self.rates = CmaRates(c_c, c_1, c_mu, self.rank_mu_weights.negative_sum, lag)

    @hookimpl
    def update_covariance(
        self,
        model: FullOrDiagonalModel,
        y: Points,
        z: Points,
        y_mean: Vector,
        weights: Weights,
        foreign: Rows | None,
        signals: Signals,
        xp: Namespace,
    ) -> None:
        c_c, c_1, _, negative_sum, _ = self.rates
        # While sigma is too small, the path would elongate C instead, so it stalls.
        h_sigma = xp.if_else(signals.get("sigma_too_small", False), 0.0, 1.0)
        self.path = path = update_evolution_path(
            self.path, c_c, h_sigma * weights.mu_eff, y_mean, xp
        )
        decay_factor = (
            1 - c_1 - self.rank_mu_weights.total + (1 - h_sigma) * (c_1 * c_c * (2 - c_c))
        )
        row_weights = self.rank_mu_weights.compute_row_weights(z, foreign, xp)
        rows = y if negative_sum else y[..., : weights.parent_count, :]
        model.update((decay_factor, rows, row_weights, weights.parent_count, c_1, path))


def compute_factorization_interval(n: int, learning_rate: float, popsize: int) -> int:
    """Return the number of generations for which a stale factor costs no extra evaluations."""
    max_queue_length = (1.25 * n + 250) / popsize  # about as much memory as C itself
    return max(1, int(min(MAX_VARIANCE_LOSS / (n * learning_rate + 1e-9), max_queue_length)))

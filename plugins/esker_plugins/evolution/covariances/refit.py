"""The covariance update of the cross-entropy method."""

from typing import NamedTuple

from esker import (
    CompositionError,
    Matrix,
    Model,
    Namespace,
    Points,
    Signals,
    State,
    Vector,
    Weights,
    compute_default_popsize,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.covariances.rates import compute_cma_rates
from esker_plugins.evolution.covariances.shaped import FullOrDiagonalUpdate
from esker_plugins.evolution.models.factory import FullOrDiagonalModel, create_covariance_model
from esker_plugins.evolution.numerics.blas import axpby
from esker_plugins.evolution.numerics.paths import update_evolution_path
from esker_plugins.evolution.selectors.plus import reject_single_parent

MAX_DEFAULT_SMOOTHING = 0.7  # a larger α risks premature convergence
MIN_DEFAULT_POPSIZE = 50  # gives 10 elites
MIN_PARAMETER_COUNT = 8  # so that few elites get a small α in low dimensions too
MIN_DECAY_FACTOR = 1e-6  # so that no standard deviation can reach 0


@stateful("rates.cem", "smoothing c_c c_1")
class CemRates(NamedTuple):
    smoothing: float
    c_c: float
    c_1: float


@stateful("covariance.refit", "path min_variances rates")
@part
class CemCovarianceUpdate(FullOrDiagonalUpdate):
    """Move C towards the empirical covariance of the elites, as the cross-entropy method does.

    Rubinstein and Kroese, The Cross-Entropy Method (2004).
    """

    shape: str = fields.choice("full", 'Fit a full matrix, or a "diagonal" one.', "diagonal")
    about: str = fields.choice(
        "old-mean",
        'The centre of the fit. With the mean of the "elites", C collapses on a linear function.',
        "elites",
    )
    smoothing: float | None = fields.number(
        None,
        "The weight of the new fit, α. The default is 0.7, or less if there are few elites for n.",
        above=0,
        at_most=1,
    )
    floor: float = fields.number(
        0.0, "The minimum variance, as a fraction of the initial one.", at_least=0, below=1
    )
    smoothed: str = fields.choice(
        "variance",
        'The quantity that is smoothed. iCEM uses the standard "deviation".',
        "deviation",
    )
    rank_one: bool = fields.flag(False, "Add the rank-one update of CMA-ES.")

    supports_batch = True

    def __attrs_post_init__(self) -> None:
        if self.smoothed == "deviation" and (self.shape == "full" or self.rank_one):
            raise CompositionError(
                'smoothed="deviation" requires shape="diagonal" and rank_one=False, got '
                f'shape="{self.shape}" and rank_one={self.rank_one}. Use smoothed="variance".'
            )

    @hookimpl
    def default_popsize(self, n: int) -> int:
        popsize = 10 * n if self.shape == "full" else 5 * compute_default_popsize(n)
        return max(MIN_DEFAULT_POPSIZE, popsize)

    @hookimpl
    def create_model(
        self, n: int, popsize: int, correlation: Matrix | None, xp: Namespace
    ) -> Model:
        self.path = xp.create_vector(n, 0.0)
        return create_covariance_model(self.shape, n, popsize, correlation, xp)

    @hookimpl
    def start(self, deviations: Vector, signals: Signals) -> None:
        reject_single_parent("The covariance update of the cross-entropy method", signals)
        self.min_variances = self.floor * deviations**2

    @hookimpl
    def set_rates(self, n: int, weights: Weights) -> None:
        # A fit to too few points is dominated by sampling error, which makes C degenerate.
        parameter_count = n * n / 3.5 if self.shape == "full" else n
        max_smoothing = weights.mu_eff / max(parameter_count, MIN_PARAMETER_COUNT)
        smoothing = self.smoothing or min(MAX_DEFAULT_SMOOTHING, max_smoothing)
        c_c, c_1, _ = compute_cma_rates(n, weights) if self.rank_one else (0, 0, 0)
        self.rates = CemRates(min(smoothing, 1 - c_1), c_c, c_1)

    @hookimpl
    def update_covariance(
        self, model: FullOrDiagonalModel, y: Points, weights: Weights, state: State, xp: Namespace
    ) -> None:
        smoothing, c_c, c_1 = self.rates
        count = weights.parent_count
        elites, elite_weights = y[..., :count, :], weights.positive[:count]
        if self.about == "elites":
            elites = elites - xp.weighted_sum(elite_weights, elites)
        if self.rank_one:
            self.path = update_evolution_path(self.path, c_c, weights.mu_eff, state.y_mean)
        if self.smoothed == "deviation":
            decay_factor = max(1 - smoothing, MIN_DECAY_FACTOR)
            fitted = xp.library.sqrt(xp.weighted_sum(elite_weights, elites * elites))
            model.standard_deviations = axpby(decay_factor, model.deviations(), smoothing, fitted)
        else:
            decay_factor, row_weights = 1 - smoothing - c_1, smoothing * elite_weights
            model.update((decay_factor, elites, row_weights, count, c_1, self.path))
        if self.floor:
            model.apply_variance_floor(self.min_variances / state.distribution.scale**2)

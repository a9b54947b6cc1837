"""Covariance matrix self-adaptation."""

import math

import numpy as np

from esker import (
    Matrix,
    Model,
    Points,
    State,
    Vector,
    Weights,
    compute_default_popsize,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.models.factory import (
    add_weighted_outer_products,
    create_covariance_model,
)
from esker_plugins.evolution.models.full import FullCovarianceModel

COLUMN = "sigma_factor"


@stateful("covariance.cmsa")
@part
class CovarianceSelfAdaptation:
    """Give each sample its own log-normal step size, and average those selected (CMSA).

    Beyer and Sendhoff, Covariance matrix adaptation revisited: the CMSA evolution strategy (2008),
    equations R1 to R7. It fills the slots sampler, step_size and covariance.
    """

    tau: float | None = fields.number(
        None, "The standard deviation of ln(sigma), τ. The default is 1 / √(2n).", above=0
    )
    time_constant: float | None = fields.number(
        None, "τ_c, in generations. The default is 1 + n (n + 1) / (2μ).", above=1
    )

    slot = ("covariance", "sampler", "step_size")
    provides = ("correlations", "assignable")
    refuses = {"success": "a surviving parent would keep its step size forever"}

    @hookimpl
    def default_popsize(self, n: int) -> int:
        return 4 * (compute_default_popsize(n) // 2)

    @hookimpl
    def create_model(self, n: int, popsize: int, correlation: Matrix | None) -> Model:
        return create_covariance_model("full", n, popsize, correlation)

    @hookimpl
    def sample(self, state: State, popsize: int, n: int, rng: np.random.Generator) -> Points:
        factors = rng.lognormal(0, self.tau or 1 / math.sqrt(2 * n), (popsize, 1))
        state.population.columns[COLUMN] = factors
        return factors * rng.standard_normal((popsize, n))

    @hookimpl
    def update_step_size(self, state: State, sigma: float, weights: Weights) -> float:
        return sigma * float(weights.positive.dot(_get_sigma_factors(state)))

    @hookimpl
    def update_covariance(
        self, state: State, model: FullCovarianceModel, y: Points, weights: Weights, n: int
    ) -> None:
        rate = 1 / (self.time_constant or 1 + n * (n + 1) / (2 * weights.mu_eff))
        directions = y / _get_sigma_factors(state)[:, None]
        add_weighted_outer_products(model, 1 - rate, directions, rate * weights.positive)


def _get_sigma_factors(state: State) -> Vector:
    """Return the factor of each ranked row, which is 1 if the sampler did not draw it."""
    return np.nan_to_num(state.population.columns[COLUMN][:, 0], nan=1.0)

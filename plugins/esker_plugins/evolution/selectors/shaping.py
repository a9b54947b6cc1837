"""Fitness shaping: weights that sum to 0, and estimate a search gradient."""

from functools import lru_cache

import numpy as np

from esker import Vector, Weights, compute_default_popsize, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import MAX_VALUE


class FitnessShaping:
    """The declarations that the selectors of this module share."""

    min_popsize = 2
    provides = ("gradient_weights",)
    needs = {"gradient_step": "its weights estimate a gradient, which is not a step"}

    @hookimpl
    def default_popsize(self, n: int) -> int:
        return 4 * compute_default_popsize(n)


@stateful("selector.centered-ranks")
@part
class CenteredRanks(FitnessShaping):
    """Centered ranks: utilities that fall linearly from 1/2 to -1/2, divided by the popsize.

    Salimans et al., Evolution strategies as a scalable alternative to RL (2017).
    """

    supports_batch = True

    @hookimpl
    def select(self, values: Vector) -> Weights:
        return _compute_centered_ranks(values.shape[-1])


@lru_cache(maxsize=64)
def _compute_centered_ranks(row_count: int) -> Weights:
    return Weights(np.linspace(0.5, -0.5, row_count) / row_count, use_signed_mean_update=True)


@stateful("selector.raw")
@part
class RawFitness(FitnessShaping):
    """Raw fitness: the average value (the baseline) minus each value, divided by the popsize.

    Sehnke et al., Parameter-exploring policy gradients (2010). A failed evaluation gets the worst
    finite value of its generation.
    """

    standardize: bool = fields.flag(
        True, "Divide by the standard deviation of the values, so that the units of f cancel."
    )

    @hookimpl
    def select(self, values: Vector) -> Weights:
        is_finite = values < np.inf
        # A `rank` hook may have reordered the rows, and the weights must not increase with rank.
        gaps = np.where(is_finite, values, -np.inf).clip(-MAX_VALUE, MAX_VALUE)
        gaps = np.maximum.accumulate(gaps)
        gaps -= gaps.item(0)
        if not gaps.item(-1):  # only the failures differ, if any do
            gaps = np.maximum.accumulate(~is_finite).astype(float)
        advantages = gaps.mean() - gaps
        unit = (float(gaps.std()) or 1.0) if self.standardize else 1.0
        return Weights(advantages / (unit * len(values)), use_signed_mean_update=True)

"""The hooks of the Bayesian search's parts.

Their points are in the unit cube: each number scaled to [0, 1], and then each option index. An
inactive variable is NaN. `category_counts` holds the number of options of each category.
"""

# mypy: disable-error-code="empty-body"

from typing import Protocol

import numpy as np

from esker import Points, Rows, Vector, declare_hook


class Posterior(Protocol):
    def predict(self, points: Points) -> tuple[Vector, Vector]:
        """Return the mean and the standard deviation of the noise-free output."""


@declare_hook
def sample_design(count: int, dimension: int, rng: np.random.Generator) -> Points:
    """Return `count` rows of numbers in [0, 1), which become the first points."""


@declare_hook
def fit_regression(
    points: Points,
    values: Vector,
    is_pending: Rows,
    category_counts: tuple[int, ...],
    is_noisy: bool,
    rng: np.random.Generator,
) -> Posterior:
    """Return an object whose `predict(points)` gives the means and the standard deviations.

    Each output has its own copy of the part, and standardised `values`. The last rows may be
    pending: their values are earlier predictions, so that a batch does not repeat a point.
    `is_noisy` is true when the fit estimates an output that is known to have noise.
    """


@declare_hook
def score_candidates(
    predicted_mean: Vector,
    predicted_deviation: Vector,
    best_mean: float,
    random_fraction: float,
    rng: np.random.Generator,
) -> Vector:
    """Return a score for each candidate. The one with the highest is proposed.

    The objective is standardised and minimised. `best_mean` is the lowest prediction at a feasible
    evaluated point. The logarithm of the probability of feasibility is added to each score. It is
    called several times for one proposal, with the same uniform `random_fraction`.
    """

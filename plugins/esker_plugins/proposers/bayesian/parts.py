"""The default design and acquisition function."""

import math

import numpy as np
lazy from scipy.special import log_ndtr

from esker import Points, Vector, fields, hookimpl, part, stateful

MIN_STANDARD_SCORE = -1e3  # below it, the two terms of the improvement cancel


@stateful("design.latin-hypercube")
@part
class LatinHypercube:
    """Give each variable one point in each of `count` equal intervals."""

    @hookimpl
    def sample_design(self, count: int, dimension: int, rng: np.random.Generator) -> Points:
        intervals = rng.random((count, dimension)).argsort(axis=0)
        return (intervals + rng.random((count, dimension))) / count


@stateful("acquisition.expected-improvement")
@part
class ExpectedImprovement:
    """Score by the logarithm of the expected improvement, which does not underflow.

    A random factor on the deviation makes some proposals refine the best point, and others explore.
    Ament et al., Unexpected improvements to expected improvement (2023).
    """

    exploration: float = fields.number(1.7, "The median factor on the standard deviation.", above=0)
    spread: float = fields.number(
        2.5, "Each proposal's factor is within this ratio of it.", at_least=1
    )

    @hookimpl
    def score_candidates(
        self,
        predicted_mean: Vector,
        predicted_deviation: Vector,
        best_mean: float,
        random_fraction: float,
    ) -> Vector:
        deviation = (
            self.exploration * self.spread ** (2 * random_fraction - 1) * predicted_deviation
        )
        z = np.maximum((best_mean - predicted_mean) / deviation, MIN_STANDARD_SCORE)
        log_probability = log_ndtr(z)
        density_ratio = np.exp(-(z**2) / 2 - log_probability) / math.sqrt(2 * math.pi)
        scores: Vector = np.log(deviation * (z + density_ratio)) + log_probability
        return scores

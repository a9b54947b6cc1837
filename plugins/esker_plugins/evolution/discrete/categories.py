"""Parts that adapt the probabilities of the categorical variables."""

import math

import numpy as np

from esker import Matrix, Points, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.discrete.categorical_distribution import CategoricalDistribution

CHANGE_DOC = "The minimum fraction of samples in which some integer or category changes."
TARGET_SIGNAL_TO_NOISE = 1.5  # the paper's α: the radius grows while the path exceeds it


@stateful("categories.natural", "distribution parameter_count radius variance path")
@part
class NaturalCategories:
    """Follow the natural gradient, with an adaptive trust radius (CatCMA).

    Hamano et al., CatCMA: stochastic optimization for mixed-category problems (2024).
    """

    change: float = fields.number(0.27, CHANGE_DOC, above=0, at_most=0.5)

    @property
    def probabilities(self) -> Matrix:
        return self.distribution.probabilities

    @hookimpl
    def start(self, state: State) -> None:
        self.distribution = CategoricalDistribution(state, self.change)
        self.parameter_count = sum(state.domain.choices) - len(state.domain.choices)
        self.radius, self.variance = 1.0, 0.0  # δ and γ
        self.path = np.zeros_like(self.distribution.probabilities)

    @hookimpl
    def sample_labels(self, popsize: int, rng: np.random.Generator) -> Points:
        return self.distribution.sample_labels(popsize, rng)

    @hookimpl
    def adjust(self, state: State) -> None:
        gradient = self.distribution.compute_gradient(state)
        # In the Fisher metric. Over all K options it has the length of the paper's K − 1 entries.
        whitened: Vector = gradient / np.sqrt(
            np.where(self.distribution.is_option, self.distribution.probabilities, 1)
        )
        if not (length := float(np.linalg.norm(whitened))):
            return
        self.distribution.apply_update(self.radius * gradient / length, state)
        beta = self.radius / math.sqrt(self.parameter_count)
        self.path = (1 - beta) * self.path + math.sqrt(beta * (2 - beta)) * whitened / length
        self.variance = (1 - beta) ** 2 * self.variance + beta * (2 - beta)
        signal = np.vdot(self.path, self.path) / TARGET_SIGNAL_TO_NOISE
        growth = math.exp(beta * (signal - self.variance))
        self.radius = min(self.radius * growth, math.sqrt(self.parameter_count))


@stateful("categories.frequencies", "distribution")
@part
class EliteFrequencies:
    """Move the probabilities towards the frequencies among the selected samples.

    De Boer, Kroese, Mannor and Rubinstein, A tutorial on the cross-entropy method (2005).
    """

    smoothing: float = fields.number(0.7, "The learning rate α.", above=0, at_most=1)
    change: float = fields.number(0.27, CHANGE_DOC, above=0, at_most=0.5)

    @property
    def probabilities(self) -> Matrix:
        return self.distribution.probabilities

    @hookimpl
    def start(self, state: State) -> None:
        self.distribution = CategoricalDistribution(state, self.change)

    @hookimpl
    def sample_labels(self, popsize: int, rng: np.random.Generator) -> Points:
        return self.distribution.sample_labels(popsize, rng)

    @hookimpl
    def adjust(self, state: State) -> None:
        self.distribution.apply_update(
            self.smoothing * self.distribution.compute_gradient(state), state
        )

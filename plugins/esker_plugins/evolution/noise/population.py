"""Average out noise with a larger population."""

import math

import numpy as np

from esker import Request, State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.statistics import compute_improvement_probability

MIN_IMPROVEMENT_PROBABILITY = 0.55  # of newer over older values; noise alone gives 0.5
MIN_REMAINING_GENERATION_COUNT = 10  # with fewer, a larger population has no time to gain


@stateful("noise.population", "max_popsize recent_values")
@part
class GrowingPopulation:
    """Double the popsize and increase sigma whenever the values stop improving.

    After Hellwig and Beyer, Evolution under strong noise: a self-adaptive evolution strategy can
    reach the lower performance bound (2016). While the noise is small, it has no effect.
    """

    widening: float = fields.number(2.0, "The factor on sigma at each doubling.", at_least=1)
    most_growth: int = fields.count(256, "The maximum popsize, as a multiple of the initial one.")

    provides = ("noisy", "evaluates_once")

    @hookimpl
    def start(self, popsize: int) -> None:
        self.max_popsize = self.most_growth * popsize
        self.recent_values: list[Vector] = []

    @hookimpl
    def evaluate(self, trials: list[list[float]]) -> Request | Vector:
        return np.ravel(trials) if trials[0] else Request(range(len(trials)))

    @hookimpl
    def adjust(self, values: Vector, n: int, popsize: int, state: State) -> None:
        half_window = math.ceil(2 + 6 * n / popsize)
        self.recent_values = [*self.recent_values, values][-2 * half_window :]
        if (
            len(self.recent_values) < 2 * half_window
            or compute_improvement_probability(self.recent_values) > MIN_IMPROVEMENT_PROBABILITY
        ):
            return
        remaining_budget = state.status.budget - state.status.evaluation_count
        if 2 * popsize <= min(self.max_popsize, remaining_budget / MIN_REMAINING_GENERATION_COUNT):
            state.popsize, self.recent_values = 2 * popsize, []
            state.rescale(self.widening)

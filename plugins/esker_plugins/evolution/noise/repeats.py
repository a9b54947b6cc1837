"""Noise handlers that evaluate points more than once."""

import math

import numpy as np

from esker import Request, Signals, State, Vector, fields, hookimpl, part, stateful

SEED_LIMIT = 2**31  # a seed must fit in a program's signed 32-bit integer
ROWS_PER_REEVALUATION = 20  # beyond the first two; more would cost evaluations for little accuracy
UNCERTAINTY_LEARNING_RATE = 0.3  # one generation's rank changes are too noisy on their own
SLOW_EXPONENT = 0.25  # sigma grows, and the repeats fall, more slowly than the repeats grow


def compute_average(results: list[float]) -> float:
    """Return the mean of the finite results, or +inf if at least half failed."""
    finite = [value for value in results if value < math.inf]
    return sum(v / len(finite) for v in finite) if 2 * len(finite) > len(results) else math.inf


@stateful("noise.average")
@part
class Averaging:
    """Rank each point by the average of several evaluations."""

    repeats: int = fields.count(5, "Evaluations of each point, k. The noise falls by √k.")

    provides = ("noisy",)

    @hookimpl
    def evaluate(self, trials: list[list[float]]) -> Request | Vector:
        if not trials[0]:
            return Request(np.repeat(range(len(trials)), self.repeats))
        return np.array([compute_average(results) for results in trials])


@stateful("noise.common-random-numbers")
@part
class CommonRandomNumbers:
    """Evaluate all points of a generation on the same seeds, so that shared noise cancels (CRN).

    It requires `pass_seed=True`, or {seed} in a program's command. Each generation has new seeds,
    and the final estimate has a fresh seed for each evaluation.
    """

    repeats: int = fields.count(1, "The seeds per generation, over which each point is averaged.")

    provides = ("noisy",)

    @hookimpl
    def evaluate(self, trials: list[list[float]], rng: np.random.Generator) -> Request | Vector:
        if trials[0]:
            return np.array([compute_average(results) for results in trials])
        count, seeds = len(trials), rng.integers(SEED_LIMIT, size=self.repeats)
        return Request(np.repeat(range(count), self.repeats), seeds=np.tile(seeds, count))


@stateful("noise.uncertainty", "uncertainty")
@part
class UncertaintyHandling:
    """Reevaluate a few points, and increase the repeats and sigma while ranks change (UH-CMA-ES).

    Hansen, Niederberger, Guzzella and Koumoutsakos, A method for handling uncertainty in
    evolutionary optimization (2009). It publishes "repeats".
    """

    most_repeats: int = fields.count(100, "The maximum number of evaluations that are averaged.")

    provides = ("noisy", "repeats")

    @hookimpl
    def start(self, signals: Signals) -> None:
        signals["repeats"] = 1.0
        self.uncertainty = 0.0

    @hookimpl
    def evaluate(
        self, trials: list[list[float]], signals: Signals, rng: np.random.Generator
    ) -> Request | Vector:
        count, repeats = len(trials), int(signals["repeats"])
        if not trials[0]:
            rows = rng.permutation(count)[: int(2 + count / ROWS_PER_REEVALUATION + rng.random())]
            return Request(np.repeat([*range(count), *rows], repeats))
        first = [compute_average(results[:repeats]) for results in trials]
        second = [compute_average(results[-repeats:]) for results in trials]
        ranks = np.argsort(np.transpose([first, second]), axis=None, kind="stable").argsort() + 1
        changes = [
            _compute_excess_rank_change(ranks.item(2 * row), ranks.item(2 * row + 1), count)
            for row in range(count)
            if len(trials[row]) > repeats
        ]
        mean_change = sum(changes) / len(changes)
        self.uncertainty += UNCERTAINTY_LEARNING_RATE * (mean_change - self.uncertainty)
        return np.array([compute_average(results) for results in trials])

    @hookimpl
    def adjust(self, signals: Signals, state: State) -> None:
        growth = 1 + 2 / (state.n + 10)
        if self.uncertainty <= 0:
            signals["repeats"] = max(1.0, signals["repeats"] * growth**-SLOW_EXPONENT)
        elif signals["repeats"] < self.most_repeats:  # beyond it, sigma would diverge
            signals["repeats"] = min(self.most_repeats, signals["repeats"] * growth)
            state.rescale(growth**SLOW_EXPONENT)


def _compute_excess_rank_change(first: int, second: int, count: int) -> float:
    """Return the rank change minus its lower quartile under a random ranking."""

    def compute_quartile(rank: int) -> float:
        return sorted(abs(other - rank) for other in range(1, 2 * count))[(2 * count - 1) // 4]

    threshold = (
        compute_quartile(first - (first > second)) + compute_quartile(second - (second > first))
    ) / 2
    return abs(first - second) - 1 - max(min(1, count / 4), threshold)

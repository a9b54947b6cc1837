"""Step-size adaptation that compares the values of consecutive generations."""

import math

import numpy as np

from esker import Rows, Signals, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.selectors.plus import reject_single_parent


@stateful("step-size.msr", "smoothed_score previous_values")
@part
class MedianSuccess:
    """The median success rule (MSR), which compares the samples with the previous generation.

    Sigma increases while more than half of them are better than its `quantile`. Ait ElHara,
    Auger and Hansen, A median success rule for non-elitist evolution strategies (2013).
    """

    quantile: float = fields.number(
        0.3, "The quantile of the previous values that defines success.", above=0, below=1
    )
    rate: float = fields.number(0.3, "The learning rate of the score.", above=0, at_most=1)

    min_popsize = 2

    @hookimpl
    def start(self, signals: Signals) -> None:
        reject_single_parent('step_size="msr"', signals)
        self.smoothed_score = 0.0
        self.previous_values: Vector | None = None

    @hookimpl
    def update_step_size(
        self, sigma: float, values: Vector, order: Rows, popsize: int, n: int
    ) -> float:
        values = np.sort(values[order < popsize])  # without survivors and injected points
        previous, self.previous_values = self.previous_values, values
        if previous is None:
            return sigma
        index, fraction = divmod(min(self.quantile * len(previous), len(previous) - 1), 1)
        counts = values.searchsorted(previous[int(index) : int(index) + 2]).tolist()
        success_count = (1 - fraction) * counts[0] + fraction * counts[-1]
        score = (2 * success_count - len(values) - 1) / len(values)
        self.smoothed_score += self.rate * (score - self.smoothed_score)
        return sigma * math.exp(self.smoothed_score / max(1, 2 - 2 / n))


@stateful("step-size.psr", "smoothed_score previous_values")
@part
class PopulationSuccess:
    """The population success rule (PSR), which compares the rank sums of consecutive generations.

    Loshchilov, A computationally efficient limited memory CMA-ES (2014).
    """

    lead: float = fields.number(
        0.25, "The normalised rank-sum difference at which sigma is constant.", above=0, below=1
    )
    rate: float = fields.number(0.3, "The learning rate of the score.", above=0, at_most=1)

    @hookimpl
    def start(self, signals: Signals) -> None:
        reject_single_parent('step_size="psr"', signals)
        self.smoothed_score = 0.0
        self.previous_values: Vector | None = None

    @hookimpl
    def update_step_size(self, sigma: float, values: Vector, order: Rows, popsize: int) -> float:
        values = np.sort(values[order < popsize])  # without survivors and injected points
        previous, self.previous_values = self.previous_values, values
        if previous is None:
            return sigma
        # The rank-sum difference is the count of pairs (new < old) minus that of (new > old).
        pair_count = len(previous) * len(values)
        less_count = values.searchsorted(previous, "left").sum()
        greater_count = pair_count - values.searchsorted(previous, "right").sum()
        score = (less_count - greater_count) / pair_count - self.lead
        self.smoothed_score += self.rate * (score - self.smoothed_score)
        return sigma * math.exp(self.smoothed_score)

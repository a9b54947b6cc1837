"""Truncation selection with equal weights."""

from functools import lru_cache

import numpy as np

from esker import Vector, Weights, fields, hookimpl, part, stateful

ROUNDING_TOLERANCE = 1e-9  # prevents 0.29 * 100 from rounding down to 28


@stateful("selector.elite")
@part
class EliteFraction:
    """Equal weights for the best fraction of the samples (truncation selection).

    Rubinstein, The cross-entropy method for combinatorial and continuous optimization (1999).
    """

    fraction: float = fields.number(0.2, "The fraction that is selected, ρ.", above=0, below=1)
    count: int | None = fields.count(None, "A fixed number of elites, instead of the fraction.")
    ties: bool = fields.flag(False, "Also select the samples that tie with the last elite.")
    survivors: int = fields.count(
        0, "The number of best points that join the next ranking.", at_least=0
    )

    @property
    def min_popsize(self) -> int:
        return (self.count or 1) + 1

    @property
    def provides(self) -> tuple[str, ...]:
        return ("no_length_signal",) if self.fraction >= 0.5 and not self.count else ()

    @property
    def supports_batch(self) -> bool:
        return not self.ties  # the number of elites would differ between the runs

    @hookimpl
    def select(self, values: Vector) -> Weights:
        row_count = values.shape[-1]
        count = self.count or max(1, int(self.fraction * row_count + ROUNDING_TOLERANCE))
        while self.ties and count < row_count and values[count] == values[count - 1] < np.inf:
            count += 1
        return _compute_equal_weights(count, row_count, self.survivors)


@lru_cache(maxsize=64)
def _compute_equal_weights(elite_count: int, row_count: int, survivor_count: int) -> Weights:
    return Weights.of(np.arange(row_count) < elite_count, survivor_count)

"""Robust statistics of objective values, which do not depend on the units of f."""

import numpy as np

from esker import Vector, stateful
from esker_plugins.evolution.numerics.limits import MAX_VALUE

MIN_VALUE_COUNT = 8  # the quartiles of fewer values are too noisy


def compute_improvement_probability(generations: list[Vector]) -> float:
    """Return P(newer < older) for the values of the two halves (Mann-Whitney U statistic)."""
    half = len(generations) // 2
    older, newer = np.sort(np.concatenate(generations[:half])), np.concatenate(generations[half:])
    return 1 - float(older.searchsorted(newer, "right").mean()) / len(older)


@stateful("statistics.recent-interquartile-range", "values")
class RecentInterquartileRange:
    """The interquartile range of the latest generation, padded with earlier values if needed."""

    def __init__(self) -> None:
        self.values: list[float] = []

    def update(self, values: Vector) -> float:
        """Add `values` and return the range, or 0 if no finite value is known."""
        finite = [value for value in values.tolist() if abs(value) < MAX_VALUE]
        self.values = (self.values + finite)[-max(MIN_VALUE_COUNT, len(finite)) :]
        ranked, quarter = sorted(self.values), len(self.values) // 4
        return ranked[-1 - quarter] - ranked[quarter] if ranked else 0.0

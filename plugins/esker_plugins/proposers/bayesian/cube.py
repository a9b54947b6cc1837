"""The region of the space that the Bayesian search covers, and candidates within it."""

from typing import NamedTuple

import numpy as np

from esker import Points, Rows, Vector
from esker_plugins.space.search_space import SearchSpace

MAX_WIDTH = 100  # in sigma0; wider bounds are a safeguard, and say nothing about the optimum
MARGIN = 2  # in sigma0, around the known points of a variable without such bounds
MIN_STEP_FRACTION = 0.03  # of a mutation's largest scale
MAX_CHANGE_RATE = 1.3  # above 1, so that some mutations change all variables


def find_bounded_numbers(space: SearchSpace) -> Rows:
    lower, upper = space.domain.compute_extent()
    return upper - lower <= MAX_WIDTH * space.sigma0


def has_start_point(space: SearchSpace) -> bool:
    """The default x0 is the midpoint of the bounds, moved within the known constraints."""
    if not find_bounded_numbers(space).all():
        return True
    lower, upper = space.domain.compute_extent()
    midpoint = space.find_feasible_point(
        np.append((lower + upper) / 2, space.initial.point[len(lower) :])
    )
    return not np.allclose((space.initial.mean - midpoint[: len(lower)]) / (upper - lower), 0)


class UnitCube(NamedTuple):
    """Its rows hold each number, scaled to [0, 1], and then the labels."""

    space: SearchSpace
    lower: Vector
    widths: Vector

    @staticmethod
    def enclose(space: SearchSpace, points: Points) -> UnitCube:
        """Cover the bounds, or where a variable has none, x0 and `points` with a margin."""
        (lower, upper), is_bounded = space.domain.compute_extent(), find_bounded_numbers(space)
        numbers = np.vstack((space.initial.mean, points[:, : len(lower)]))
        low = np.maximum(lower, numbers.min(axis=0) - MARGIN * space.sigma0)
        high = np.minimum(upper, numbers.max(axis=0) + MARGIN * space.sigma0)
        lower, upper = np.where(is_bounded, lower, low), np.where(is_bounded, upper, high)
        return UnitCube(space, lower, upper - lower)

    def encode_points(self, points: Points) -> Points:
        rows, n = points.copy(), len(self.lower)
        rows[:, :n] = (points[:, :n] - self.lower) / self.widths
        return np.where(self.space.find_active(points), rows, np.nan)

    def decode_fractions(self, fractions: Points) -> Points:
        """Return valid points for rows of numbers in [0, 1)."""
        n = len(self.lower)
        labels = np.floor(fractions[:, n:] * self.space.category_counts)
        return self._repair_points(np.hstack((self.lower + self.widths * fractions[:, :n], labels)))

    def mutate_points(self, parents: Points, scale: float, rng: np.random.Generator) -> Points:
        """Change a random subset of each parent's variables (Regis and Shoemaker 2013)."""
        (count, width), n = parents.shape, len(self.lower)
        draws = np.where(self.space.find_active(parents), rng.random((count, width)), np.inf)
        rates = MAX_CHANGE_RATE * rng.random((count, 1)) ** 2
        is_changed = draws <= np.maximum(rates, draws.min(axis=1, keepdims=True))
        if self.space.continuous_count:  # half of the mutations refine the numbers alone
            is_changed[:, n:] &= rng.random((count, 1)) < 0.5
        steps = scale * MIN_STEP_FRACTION ** rng.random((count, 1)) * rng.normal(size=(count, n))
        numbers = parents[:, :n] + self.widths * steps
        labels = rng.integers(np.array(self.space.category_counts, int), size=(count, width - n))
        changed = np.hstack((numbers.clip(self.lower, self.lower + self.widths), labels))
        return self._repair_points(np.where(is_changed, changed, parents))

    def _repair_points(self, points: Points) -> Points:
        space, n = self.space, len(self.lower)
        points[:, :n] = points[:, :n].clip(space.lower, space.upper)
        return space.project_points(points) if space.is_constrained else space.round_points(points)

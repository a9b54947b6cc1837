"""The search space: bounds, integer and categorical variables, and the layout of constraints."""

from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Points, Rows, Vector
from esker.namespace import clip as clip

MAX_TILED_SIZE = 4096  # for fewer elements, broadcasting takes longer than the comparison


class Bounds:
    def __init__(self, lower: Vector, upper: Vector) -> None:
        self.lower, self.upper = self.tiles = lower, upper
        self.tile_shape = lower.shape

    def clip(self, x: Points) -> Points:
        lower, upper = self.tiles if x.shape == self.tile_shape else self._tile_like(x)
        return clip(x, lower, upper)

    def contains_points(self, x: Points) -> bool:
        """Return whether all points are within the bounds. NaN is not."""
        lower, upper = self.tiles if x.shape == self.tile_shape else self._tile_like(x)
        return 0 not in ((x >= lower) & (x <= upper)).tobytes()

    def _tile_like(self, x: Points) -> tuple[Points, Points]:
        if len(x) < 2 or x.size >= MAX_TILED_SIZE:
            return self.lower, self.upper
        self.tile_shape = x.shape
        self.tiles = self.lower[None].repeat(len(x), 0), self.upper[None].repeat(len(x), 0)
        return self.tiles


class IntegerGrid(NamedTuple):
    """The variables that are rounded to integers from `low` to `high` before evaluation."""

    columns: Rows
    low: Vector
    high: Vector
    is_log: Rows  # a mask of the columns that hold a logarithm

    def to_integers(self, positions: Points) -> Points:
        if self.is_log.any():
            positions = np.where(self.is_log, np.exp(np.minimum(positions, 700)), positions)
        return clip(np.rint(positions), self.low, self.high)

    def to_positions(self, values: Points) -> Points:
        return np.log(values, out=values.copy(), where=self.is_log) if self.is_log.any() else values


class LinearConstraints(NamedTuple):
    matrix: Points  # every evaluated point x has lower <= matrix @ x <= upper
    lower: Vector
    upper: Vector


class Domain(NamedTuple):
    """A point is n numbers, followed by one label for each categorical variable."""

    lower: Vector
    upper: Vector
    shape: tuple[int, ...]  # of the user's x, such as (horizon, actions)
    grid: IntegerGrid | None = None
    choices: tuple[int, ...] = ()  # the number of options of each categorical variable
    linear_constraints: LinearConstraints | None = None
    objective_count: int = 1
    # (column, parent, levels): `column` is active only if the integer or label in the column
    # `parent` is in `levels`. A column repeats the conditions of its parents.
    conditions: tuple[tuple[int, int, tuple[int, ...]], ...] = ()
    has_known_function: bool = False  # a nonlinear constraint that every evaluated point satisfies

    @property
    def has_bounds(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def compute_extent(self) -> tuple[Vector, Vector]:
        """Return `lower` and `upper`, with the ranges of the integer variables filled in."""
        lower, upper = self.lower.copy(), self.upper.copy()
        if (grid := self.grid) is not None:
            lower[grid.columns] = grid.to_positions(grid.low - 0.5)
            upper[grid.columns] = grid.to_positions(grid.high + 0.5)
        return lower, upper


class ConstraintLayout(NamedTuple):
    """A row of `size` constraints has the inequalities first, then the equalities."""

    tolerance: float  # of the equalities
    size: int = 0
    inequality_count: int = 0
    scales: Vector | float = 1.0  # each constraint's typical variation, in its own units

    def compute_violations(self, constraints: Points) -> Points:
        excess, equalities = constraints.copy(), slice(self.inequality_count, None)
        excess[..., equalities] = abs(excess[..., equalities]) - self.tolerance
        return np.maximum(excess, 0)

    def sum_violations(self, violations: Points) -> Any:
        """Return the total of each row, independent of the constraints' units."""
        return (violations / self.scales).sum(axis=-1)

"""Rounding of integers, and the evaluation of each point of a finite space at most once."""

import math

import numpy as np

from esker import Domain, Points, SearchContext, Vector, stateful

MAX_ATTEMPT_COUNT = 30


def round_integers(domain: Domain, points: Points) -> Points:
    """Return a copy in which points that decode to the same variables are equal."""
    points = points + 0.0  # also maps -0.0 to 0.0
    if (grid := domain.grid) is not None:
        points[:, grid.columns] = grid.to_positions(grid.to_integers(points[:, grid.columns])) + 0.0
    return points


@stateful("multiobjective.discrete-space", "domain rng columns lowest sizes visited size cursor")
class DiscreteSpace:
    """The visited points of a space that has only integers and categories."""

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.domain, self.rng, grid = domain, rng, domain.grid
        labels = len(domain.lower) + np.arange(len(domain.choices))
        self.columns = labels if grid is None else np.concatenate((grid.columns, labels))
        self.lowest = np.append([] if grid is None else grid.low, 0 * labels)
        self.sizes = np.append([] if grid is None else grid.high - grid.low + 1, domain.choices)
        self.size = math.prod(self.sizes.tolist())
        self.visited: dict[str, None] = {}
        self.cursor = 0  # all points with a lower index are visited

    @staticmethod
    def create(inner: SearchContext) -> DiscreteSpace | None:
        """Return None if any variable is continuous."""
        domain = inner.domain
        is_continuous = domain.lower < domain.upper
        if domain.grid is not None:
            is_continuous[domain.grid.columns] = False
        return None if is_continuous.any() else DiscreteSpace(domain, inner.rng)

    @property
    def is_exhausted(self) -> bool:
        return len(self.visited) >= self.size

    def add_points(self, points: Points) -> None:
        for point in points:
            self._visit_levels(self._read_levels(point))

    def replace_duplicates(self, points: Points) -> int:
        """Move visited points to new ones, in place. Return the number of leading new points."""
        for index, point in enumerate(points):
            if self.is_exhausted:
                return index
            if not self._visit_levels(levels := self._read_levels(point)):
                values = self._visit_neighbor(levels) + self.lowest
                if (grid := self.domain.grid) is not None:
                    values[: len(grid.columns)] = grid.to_positions(values[: len(grid.columns)])
                point[self.columns] = values
        return len(points)

    def _read_levels(self, point: Vector) -> Vector:
        values = point[self.columns]
        if (grid := self.domain.grid) is not None:
            values[: len(grid.columns)] = grid.to_integers(point[grid.columns])
        offsets: Vector = values - self.lowest + 0.0
        return offsets

    def _visit_levels(self, levels: Vector) -> bool:
        """Mark a point as visited, and return whether it was new."""
        count = len(self.visited)
        self.visited[" ".join(map(str, map(int, levels.tolist())))] = None
        return len(self.visited) > count

    def _visit_neighbor(self, levels: Vector) -> Vector:
        """Return the first new point on a random walk, or else in the order of enumeration."""
        first_label = len(levels) - len(self.domain.choices)
        for attempt in range(MAX_ATTEMPT_COUNT):
            index = int(self.rng.integers(len(levels)))
            if index >= first_label:
                levels[index] = self.rng.integers(self.sizes[index])
            else:
                step = self.rng.choice((-1, 1)) * 2 ** (attempt // 5)
                levels[index] = np.clip(levels[index] + step, 0, self.sizes[index] - 1)
            if self._visit_levels(levels):
                return levels
        while True:
            remainder, self.cursor = self.cursor, self.cursor + 1
            for column, size in enumerate(self.sizes.tolist()):
                remainder, levels[column] = divmod(remainder, size)
            if self._visit_levels(levels):
                return levels

"""The rows of one generation."""

import math
from typing import NamedTuple

import numpy as np

from esker.core.distribution import Distribution
from esker.core.types import Points, Rows, Vector
from esker.namespace import Array, Namespace


class EvaluatedPoints(NamedTuple):
    """Samples that already have a value, and join the next ranking."""

    x: Points
    values: Vector
    columns: dict[str, Points]


class Population:
    """Rows in sampling order until `sort`, and then best first."""

    z: Points  # standard normal
    y: Points  # A z
    x: Points  # mean + scale * y
    values: Vector  # lower is better, and a failed evaluation is +inf
    order: Rows  # order[i] is the row of rank i; rows from popsize on were evaluated earlier

    def __init__(self) -> None:
        self.foreign: Rows | None = None  # a mask of the rows that the sampler did not draw
        self.proposed = 0  # this many of the first rows were proposed by parts
        self.columns: dict[str, Points] = {}  # named (k, m) arrays that follow their rows

    @property
    def constraints(self) -> Points:
        return self.columns["constraints"]

    @property
    def labels(self) -> Points:
        return self.columns["labels"]

    def insert_proposal(self, x: Points, distribution: Distribution) -> None:
        """Replace the next rows by `x`."""
        rows = slice(self.proposed, min(self.proposed + len(x), len(self.x)))
        self.x[rows] = x[: rows.stop - rows.start]
        self.y[rows], self.z[rows] = compute_steps(self.x[rows], distribution)
        self.proposed, self.foreign = rows.stop, np.arange(len(self.x)) < rows.stop

    def apply_repair(self, x: Points, distribution: Distribution) -> None:
        """Move the samples to `x`, as if they had been drawn there."""
        if (xp := distribution.xp).is_identical(x, self.x):
            return
        change = x - self.x
        change /= distribution.scale
        y = self.y + change
        z = y if self.z is self.y else self.z + distribution.model.whiten(change)
        old_squares, squares = xp.vecdot(self.z, self.z), xp.vecdot(z, z)
        self.x, (self.y, self.z) = x, _clip_norms(y, z, squares, old_squares, xp)
        is_moved = squares != old_squares
        self.foreign = is_moved if self.foreign is None else self.foreign | is_moved

    def append_evaluated_points(
        self, groups: list[EvaluatedPoints], distribution: Distribution
    ) -> None:
        xp = distribution.xp
        x = groups[0].x if len(groups) == 1 else xp.concat([group.x for group in groups], -2)
        for name, column in self.columns.items():
            missing = np.full(column.shape[1], np.nan)
            rows = [each.columns.get(name, np.tile(missing, (len(each.x), 1))) for each in groups]
            self.columns[name] = np.concatenate((column, *rows))
        y, z = compute_steps(x, distribution)
        values = xp.concat((self.values, *[group.values for group in groups]), -1)
        foreign = values <= math.inf  # all true
        foreign[..., : self.x.shape[-2]] = False if self.foreign is None else self.foreign
        self.values, self.x, self.foreign = values, xp.concat((self.x, x), -2), foreign
        is_shared, self.z = self.y is self.z and y is z, xp.concat((self.z, z), -2)
        self.y = self.z if is_shared else xp.concat((self.y, y), -2)

    def sort(self, xp: Namespace) -> None:
        self.values, z = xp.take(self.values, order := self.order), xp.take_rows(self.z, order)
        self.y, self.z = z if self.y is self.z else xp.take_rows(self.y, order), z
        self.foreign = None if self.foreign is None else xp.take(self.foreign, order)
        if not xp.is_batched:  # a batch sorts x on demand
            self.x = self.x.take(order, 0)
        self.columns = self.columns and {name: rows[order] for name, rows in self.columns.items()}

    def get_best_x(self, count: int) -> Array:
        return self.x[:count]

    def get_best_rows(self, count: int, unsorted_values: Vector, xp: Namespace) -> EvaluatedPoints:
        columns = {name: column[:count] for name, column in self.columns.items()}
        values = xp.take(unsorted_values, self.order[..., :count])
        return EvaluatedPoints(self.get_best_x(count), values, columns)


def compute_steps(x: Points, distribution: Distribution) -> Array:
    """Return the y and z that would have produced `x`."""
    y, xp = x - distribution.mean, distribution.xp
    if not xp.may_have_nonzero(y):  # a parent that is the mean
        return y, y
    limit = xp.convert_limit(1e100)  # y² must not overflow
    z = distribution.model.whiten(y := xp.clip(y / distribution.scale, -limit, limit))
    return _clip_norms(y, z, xp.vecdot(z, z), 0.0, xp)


def _clip_norms(y: Points, z: Points, squares: Vector, allowed: Array, xp: Namespace) -> Array:
    """Shorten outliers, so that none dominates C (Hansen, Injecting external solutions, 2011)."""
    max_squares = xp.maximum(allowed, (math.sqrt(n := z.shape[-1]) + 2 * n / (n + 2)) ** 2)
    if not xp.may_have_nonzero(squares > max_squares):
        return y, z
    factors = xp.to_column(xp.library.sqrt(max_squares / xp.maximum(squares, max_squares)))
    return y * factors, z * factors

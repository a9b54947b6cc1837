"""The set of valid points: bounds, integers, categories and known linear constraints."""

import itertools
import math
from collections.abc import Iterator

import attrs
import numpy as np
from scipy.linalg import null_space
lazy from scipy.optimize import Bounds, LinearConstraint, milp, nnls

from esker import IntegerGrid, LinearConstraints, Matrix, Points, Rows, Vector, stateful
from esker_plugins.space.constants import TINY

# Relative to the terms of A x. Inequalities are tightened by it, so that rounding keeps them true.
LINEAR_MARGIN = 1e-13


@stateful("model-based.domain")
@attrs.define(eq=False)
class ModelDomain:
    """A point is n numbers followed by one label index per category."""

    sigma0: Vector
    lower: Vector
    upper: Vector
    grid: IntegerGrid | None = None
    category_counts: tuple[int, ...] = ()
    linear: LinearConstraints | None = None

    integer_columns: Rows = attrs.field(init=False)
    real_columns: Rows = attrs.field(init=False)
    """The continuous variables whose bounds differ."""
    basis: Matrix = attrs.field(init=False)
    """(reals, k): orthonormal directions, in units of `sigma0`, that keep the equalities."""
    equality_rows: Points = attrs.field(init=False)
    equality_limits: Vector = attrs.field(init=False)
    inequality_rows: Points = attrs.field(init=False)
    """With `inequality_limits`: rows @ x <= limits, the continuous variables' bounds included."""
    inequality_limits: Vector = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        n = len(self.sigma0)
        self.integer_columns = np.arange(n)[[] if self.grid is None else self.grid.columns]
        reals = np.setdiff1d(np.flatnonzero(self.lower < self.upper), self.integer_columns)
        self.real_columns = reals
        matrix, lower, upper = self.linear or (np.empty((0, n)), np.empty(0), np.empty(0))
        rows = np.vstack([matrix, -matrix])
        limits = np.concatenate([upper, -lower])
        rows, limits = rows[np.isfinite(limits)], limits[np.isfinite(limits)]
        norms = np.linalg.norm(rows * self.sigma0, axis=1) + TINY
        rows = np.vstack([rows / norms[:, None], np.diag(1 / self.sigma0)[reals]])
        rows = np.vstack([rows, -np.diag(1 / self.sigma0)[reals]])
        bounds = (self.upper / self.sigma0)[reals], -(self.lower / self.sigma0)[reals]
        limits = np.concatenate([limits / norms, *bounds])
        rows, limits = rows[np.isfinite(limits)], limits[np.isfinite(limits)]

        # Two opposite inequalities without a gap are an equality, however they were written.
        is_opposite = (rows * self.sigma0**2) @ rows.T < -1 + 1e-14
        has_no_gap = abs(limits[:, None] + limits) <= 10 * LINEAR_MARGIN * abs(limits)
        is_equality = (is_opposite & has_no_gap).any(axis=1)
        self.equality_rows, self.equality_limits = rows[is_equality], limits[is_equality]
        self.inequality_rows, self.inequality_limits = rows[~is_equality], limits[~is_equality]
        normals = (self.equality_rows * self.sigma0)[:, reals]
        self.basis = null_space(normals, 1e-12) if normals.size else np.eye(len(reals))

    @property
    def is_discrete(self) -> bool:
        """Whether any variable is an integer or a category."""
        return self.grid is not None or bool(self.category_counts)

    @property
    def feature_count(self) -> int:
        return int(self.basis.shape[1]) + len(self.integer_columns) + sum(self.category_counts)

    def get_extent(self) -> tuple[Vector, Vector]:
        """Return the bounds of the n numbers, with the integers' ranges filled in."""
        lower, upper = self.lower.copy(), self.upper.copy()
        if self.grid is not None:
            lower[self.integer_columns] = self.grid.to_positions(self.grid.low * 1.0)
            upper[self.integer_columns] = self.grid.to_positions(self.grid.high * 1.0)
        return lower, upper

    def round_points(self, points: Points) -> Points:
        return round_points(self.grid, points)

    def encode_points(self, points: Points) -> Points:
        """Map (count, width) points to features: continuous, integer, then one-hot blocks."""
        n = len(self.sigma0)
        scaled = points[:, :n] / self.sigma0
        blocks = [scaled[:, self.real_columns] @ self.basis, scaled[:, self.integer_columns]]
        for column, count in enumerate(self.category_counts, n):
            blocks.append(1.0 * (points[:, [column]] == np.arange(count)))
        return np.hstack(blocks)

    def project_point(self, point: Vector) -> Vector | None:
        """Round `point` and move its continuous part to the nearest valid position, if any."""
        n, reals = len(self.sigma0), self.real_columns
        point = point.copy()
        point[:n] = point[:n].clip(self.lower, self.upper)
        point = self.round_points(point)
        if self.linear is None:
            return point
        x, sigma0 = point[:n], self.sigma0[reals]  # x is a view
        # A row that the continuous variables can change must hold without any tolerance.
        matrix, lower, upper = self.linear
        slopes = np.linalg.norm(matrix[:, reals] * sigma0 @ self.basis, axis=1)
        is_fixed = slopes <= 1e-12 * (abs(matrix) @ self.sigma0)
        is_met = is_fixed | (lower <= matrix @ x) & (matrix @ x <= upper)
        if is_met.all() and self._is_linearly_feasible(x):
            return point
        rows = (self.inequality_rows[:, reals] * sigma0) @ self.basis
        # The second pass removes the rounding error of a long first move.
        for _ in range(2 if len(reals) else 0):
            error = self.equality_limits - self.equality_rows @ x
            x[reals] += sigma0 * np.linalg.lstsq(self.equality_rows[:, reals] * sigma0, error)[0]
            slack = self.inequality_limits - self.inequality_rows @ x
            margins = LINEAR_MARGIN * (abs(self.inequality_rows) @ (abs(x) + self.sigma0))
            slack -= margins * (np.linalg.norm(rows, axis=1) > 1e-12)
            if rows.size and slack.min() < 0:
                x[reals] += sigma0 * (self.basis @ solve_least_distance(rows, slack))
            x[reals] = x[reals].clip(self.lower[reals], self.upper[reals])
        return point if self._is_linearly_feasible(x) else None

    def project_points(self, points: Points) -> Points:
        """Apply `project_point` to each row, and omit those without a valid position."""
        valid = [point for point in map(self.project_point, points) if point is not None]
        return np.reshape(valid, (len(valid), points.shape[1]))

    def contains_point(self, point: Vector) -> bool:
        """Whether a rounded point is valid, up to rounding error in the linear constraints."""
        return self._is_linearly_feasible(point[: len(self.sigma0)], 1e4)

    def find_valid_point(self, point: Vector) -> Vector | None:
        """As `project_point`, but change the integers too if the linear constraints require it."""
        if (projected := self.project_point(point)) is not None or self.linear is None:
            return projected
        # Minimize the sum of t subject to |x - point| <= sigma0 t.
        n, (lower, upper) = len(self.sigma0), self.get_extent()
        identity, scales = np.eye(n), np.diag(self.sigma0)
        rows = np.block(
            [[self.linear.matrix, 0 * self.linear.matrix], [identity, scales], [-identity, scales]]
        )
        result = milp(
            np.repeat([0.0, 1.0], n),
            integrality=1 * np.isin(np.arange(2 * n), self.integer_columns),
            bounds=Bounds(np.append(lower, np.zeros(n)), np.append(upper, np.full(n, np.inf))),
            constraints=LinearConstraint(
                rows,
                np.concatenate([self.linear.lower, point[:n], -point[:n]]),
                np.append(self.linear.upper, np.full(2 * n, np.inf)),
            ),
        )
        return None if result.x is None else self.project_point(np.append(result.x[:n], point[n:]))

    def count_points(self) -> float:
        """Return the size of the space, ignoring linear inequalities; inf if it is continuous."""
        if self.basis.size:
            return math.inf
        sizes = [] if self.grid is None else (self.grid.high - self.grid.low + 1.0).tolist()
        return float(math.prod([*sizes, *self.category_counts]))

    def iterate_points(self, template: Vector) -> Iterator[Points]:
        """Yield each valid point of a finite space. `template` supplies the fixed variables."""
        n, grid = len(self.sigma0), self.grid
        spans = [] if grid is None else zip(grid.low, grid.high, strict=True)
        ranges = [range(int(low), int(high) + 1) for low, high in spans]
        for levels in itertools.product(*ranges, *map(range, self.category_counts)):
            point = template.copy()
            point[n:] = levels[len(ranges) :]
            if grid is not None:
                point[self.integer_columns] = grid.to_positions(
                    np.array(levels[: len(ranges)], float)
                )
            if (projected := self.project_point(point)) is not None:
                yield projected

    def _is_linearly_feasible(self, x: Vector, tolerance: float = 1.0) -> bool:
        magnitude = tolerance * LINEAR_MARGIN * (abs(x) + self.sigma0)
        error = abs(self.equality_rows @ x - self.equality_limits)
        excess = self.inequality_rows @ x - self.inequality_limits
        return bool(
            (error <= abs(self.equality_rows) @ magnitude).all()
            and (excess <= 0.01 * abs(self.inequality_rows) @ magnitude).all()
        )


def solve_least_distance(rows: Points, slack: Vector) -> Vector:
    """Return the shortest d with rows @ d <= slack, or 0 (Lawson and Hanson 1974, chapter 23)."""
    scale = -slack.min()
    system = -np.vstack([rows.T, slack / scale])
    system /= np.linalg.norm(system, axis=0) + TINY
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target, maxiter=50 * len(slack))[0] - target
    step: Vector = -scale * residual[:-1] / residual[-1] if residual[-1] < -1e-14 else 0 * rows[0]
    return step


def round_points(grid: IntegerGrid | None, points: Points) -> Points:
    """Return a copy in which points that f cannot distinguish have equal bytes."""
    points = points + 0.0  # maps -0.0 to 0.0
    if grid is not None:
        values = grid.to_integers(points[..., grid.columns])
        points[..., grid.columns] = grid.to_positions(values) + 0.0
    return points

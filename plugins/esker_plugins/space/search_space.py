"""The set of valid points: bounds, integers, categories, conditions and known constraints."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
lazy from scipy.linalg import null_space

from esker import Bounds, Domain, InitialDistribution, Matrix, Points, Rows, Vector, stateful
from esker_plugins.space.feasible_region import FeasibleRegion
from esker_plugins.space.integers import round_integers
from esker_plugins.space.polytope import RANK_TOLERANCE, Polytope

FEASIBILITY_MARGIN = -1e-10  # admits the rounding error of points that the user computed
RANDOM_ATTEMPT_COUNT = 100
DISTANCE_GROWTH = 1.1  # per attempt, so that the last ones cover the whole space
MAX_ENUMERATED_COUNT, MAX_FILTERED_COUNT = 100_000, 20_000  # the latter for `point_count`


def compute_key(point: Vector) -> str:
    """Return a digest that identifies a rounded point."""
    return hashlib.blake2b(point.tobytes(), digest_size=8).hexdigest()


@stateful("space.search-space", "domain initial")
class SearchSpace:
    """The hook argument `space`. A point is n numbers followed by one label per category.

    Distances are in units of `sigma0`, each variable's initial standard deviation.
    """

    def __init__(self, domain: Domain, initial: InitialDistribution) -> None:
        self.domain, self.initial = domain, initial
        self.lower, self.upper, self.grid = domain.lower, domain.upper, domain.grid
        self.category_counts = domain.choices
        self.is_discrete = domain.grid is not None or bool(domain.choices)
        self.is_conditional = bool(domain.conditions)
        has_polytope = domain.linear_constraints is not None
        self.polytope = Polytope(domain, initial) if has_polytope else None
        self.projector = self.polytope  # it also keeps the `fixed_values`
        self.is_constrained = has_polytope or domain.has_known_function
        self.region: FeasibleRegion | None = None
        self.fixed_values: dict[int, float] = {}

    def set_known_function(self, compute_violation: Callable[[Vector], float]) -> None:
        """A file cannot hold the function, so this also follows each load."""
        arguments = self.initial.point, self.sigma0, self.category_counts
        self.region = FeasibleRegion(compute_violation, self._project_linearly, *arguments)

    def fix_columns(self, values: dict[int, float]) -> SearchSpace:
        """Return a copy in which each projected point has these values."""
        space = SearchSpace(self.domain, self.initial)
        space.is_constrained, space.fixed_values = True, values
        numbers = {column: value for column, value in values.items() if column < len(self.lower)}
        columns, settings = np.array(list(numbers), int), np.array(list(numbers.values()))
        space.projector = self.polytope and self.polytope.fix_columns(columns, settings)
        if self.region:
            space.set_known_function(self.region.compute_violation)
        return space

    def __getstate__(self) -> dict[str, Any]:
        return {"domain": self.domain, "initial": self.initial}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        SearchSpace.__init__(self, **attributes)

    @cached_property
    def sigma0(self) -> Vector:
        return self.initial.sigma * self.initial.coordinate_scaling * np.ones(len(self.lower))

    @cached_property
    def point_bounds(self) -> Bounds:
        """Of a whole point. An integer or a label extends to where it rounds to another."""
        (lower, upper), counts = self.domain.compute_extent(), np.array(self.category_counts)
        return Bounds(np.append(lower, 0 * counts - 0.5), np.append(upper, counts - 0.5))

    @cached_property
    def integer_columns(self) -> Rows:
        return np.arange(len(self.lower))[[] if self.grid is None else self.grid.columns]

    @cached_property
    def real_columns(self) -> Rows:
        """The continuous variables whose bounds differ."""
        return np.setdiff1d(np.flatnonzero(self.lower < self.upper), self.integer_columns)

    @cached_property
    def basis(self) -> Matrix:
        """(reals, k): orthonormal directions that keep the equalities."""
        normals = self.polytope.basis[:, self.real_columns] if self.polytope else np.empty(0)
        return (
            null_space(normals, RANK_TOLERANCE) if normals.size else np.eye(len(self.real_columns))
        )

    @cached_property
    def inequalities(self) -> tuple[Points, Vector]:
        """The rows and limits of rows @ x <= limits, with the continuous variables' bounds."""
        axes, reals = np.diag(1 / self.sigma0)[self.real_columns], self.real_columns
        rows = [axes, -axes]
        limits = [(self.upper / self.sigma0)[reals], -(self.lower / self.sigma0)[reals]]
        if polytope := self.polytope:
            rows.insert(0, polytope.matrix[: polytope.inequality_count])
            limits.insert(0, polytope.limits[: polytope.inequality_count])
        is_finite = np.isfinite(np.concatenate(limits))
        return np.vstack(rows)[is_finite], np.concatenate(limits)[is_finite]

    @cached_property
    def continuous_count(self) -> int:
        """The continuous degrees of freedom that the equalities leave."""
        return self.basis.shape[1] if self.polytope else len(self.real_columns)

    @cached_property
    def feature_count(self) -> int:
        return self.continuous_count + len(self.integer_columns) + sum(self.category_counts)

    @cached_property
    def point_count(self) -> float:
        """The number of distinct points, or inf if the space is continuous."""
        if self.continuous_count:
            return math.inf
        is_filtered = self.is_constrained and self._grid_point_count < MAX_FILTERED_COUNT
        return len(self._valid_points) if is_filtered else self._grid_point_count

    @cached_property
    def _grid_point_count(self) -> float:
        conditions = self.domain.conditions
        sizes = {column: high - low + 1.0 for column, (low, high) in self._level_ranges.items()}

        @cache
        def count_points(columns: frozenset[int]) -> float:
            rules = [rule for rule in conditions if columns.issuperset(rule[:2])]
            linked = frozenset(column for rule in rules for column in rule[:2])
            factor = math.prod(sizes[column] for column in columns - linked)
            if not rules:
                return factor
            # The deepest undecided branch first, so that independent ones do not multiply.
            roots = linked - {child for child, _, _ in rules}
            root = next(column for column in reversed(sizes) if column in roots)
            children = {child: set(levels) for child, parent, levels in rules if parent == root}
            named = set[int]().union(*children.values())
            branches = Counter(
                frozenset(c for c in children if v not in children[c]) for v in named
            )
            weights = [*branches.items(), (frozenset(children), sizes[root] - len(named))]
            return factor * sum(w * count_points(linked - {root} - off) for off, w in weights if w)

        return float(count_points(frozenset(sizes)))

    @cached_property
    def _level_ranges(self) -> dict[int, tuple[float, float]]:
        """The inclusive range of each integer or label column. Parents precede their children."""
        grid, n = self.grid, len(self.lower)
        spans = [] if grid is None else zip(grid.low.tolist(), grid.high.tolist(), strict=True)
        ranges = dict(zip(self.integer_columns.tolist(), spans, strict=True))
        ranges |= {column: (0, count - 1) for column, count in enumerate(self.category_counts, n)}
        depths = Counter(column for column, _, _ in self.domain.conditions)
        return {column: ranges[column] for column in sorted(ranges, key=depths.__getitem__)}

    def get_extent(self) -> tuple[Vector, Vector]:
        """Return the bounds of the n numbers, with the integers' ranges filled in."""
        lower, upper = self.lower.copy(), self.upper.copy()
        if self.grid is not None:
            lower[self.integer_columns] = self.grid.to_positions(self.grid.low * 1.0)
            upper[self.integer_columns] = self.grid.to_positions(self.grid.high * 1.0)
        return lower, upper

    def is_within_bounds(self, points: Points) -> bool:
        numbers, labels = points[:, : len(self.lower)], points[:, len(self.lower) :]
        is_inside = bool(((self.lower <= numbers) & (numbers <= self.upper)).all())
        if is_inside and labels.size:
            return bool((abs(labels - self._round_labels(labels)) <= 0.5).all())
        return is_inside

    def satisfies_constraints(self, point: Vector) -> bool:
        """Whether a point satisfies the linear constraints, up to rounding error."""
        polytope = self.polytope
        return polytope is None or bool(
            polytope.contains_points(point[None], FEASIBILITY_MARGIN)[0]
        )

    def find_valid_rows(self, points: Points) -> Rows:
        """Return a mask of the points, all within the bounds, that need no repair."""
        is_valid, polytope = np.full(len(points), True), self.polytope
        if polytope:
            has_integers = len(polytope.integer_columns)
            is_valid = polytope.contains_points(
                self.round_points(points) if has_integers else points
            )
        if self.region:
            is_valid[is_valid] = [not self.region.compute_violation(x) for x in points[is_valid]]
        return is_valid

    def round_labels(self, points: Points) -> Points:
        if not self.category_counts:
            return points
        n = len(self.lower)
        return np.concatenate((points[..., :n], self._round_labels(points[..., n:])), axis=-1)

    def find_active(self, points: Points) -> Rows:
        """Return a mask of the shape of `points`: the variables whose conditions hold."""
        is_active = np.ones(points.shape, bool)
        if self.is_conditional:
            values = self.round_labels(points).astype(float)
            if (grid := self.grid) is not None:
                values[..., grid.columns] = grid.to_integers(values[..., grid.columns])
            for column, parent, levels in self.domain.conditions:
                is_active[..., column] &= (values[..., parent, None] == levels).any(axis=-1)
        return is_active

    def round_points(self, points: Points) -> Points:
        """Return a copy in which points that f cannot distinguish have equal bytes.

        An inactive variable gets its initial value.
        """
        if self.is_conditional:
            points = np.where(self.find_active(points), points, self.initial.point)
        points = points + 0.0  # maps -0.0 to 0.0
        if (grid := self.grid) is not None:
            values = grid.to_integers(points[..., grid.columns])
            points[..., grid.columns] = grid.to_positions(values) + 0.0
        if self.polytope and not (self.continuous_count or len(self.polytope.integer_columns)):
            # The equalities determine them.
            points[..., self.real_columns] = self.initial.mean[self.real_columns] + 0.0
        return points

    def compute_keys(self, points: Points) -> list[str]:
        return list(map(compute_key, self.round_points(points)))

    def encode_points(self, points: Points) -> Points:
        """Map (count, width) points to features: continuous, integer, then one-hot blocks."""
        n = len(self.sigma0)
        scaled = points[:, :n] / self.sigma0
        blocks = [scaled[:, self.real_columns] @ self.basis, scaled[:, self.integer_columns]]
        for column, count in enumerate(self.category_counts, n):
            blocks.append(1.0 * (points[:, [column]] == np.arange(count)))
        return np.hstack(blocks)

    def project_point(self, point: Vector) -> Vector | None:
        """Return the nearest valid point, rounded, or None if `point` is too distant."""
        assert self.region or not self.domain.has_known_function
        valid = self._project_linearly(point)
        return self.region.repair_point(valid) if self.region and valid is not None else valid

    def project_points(self, points: Points) -> Points:
        """Apply `project_point` to each row, and omit those without a valid position."""
        valid = [point for point in map(self.project_point, points) if point is not None]
        return np.reshape(valid, (len(valid), points.shape[1]))

    def find_feasible_point(self, point: Vector) -> Vector:
        """Return the nearest point within the constraints, or the initial one after divergence."""
        if self.region or (self.polytope and len(self.polytope.integer_columns)):
            projection = self.project_point(point)
        else:
            projection = self.polytope.project_point(point) if self.polytope else point
        return self.initial.point if projection is None else projection

    def sample_points(self, center: Vector, count: int, rng: np.random.Generator) -> Points:
        """Return normal samples around `center` within the bounds, with random labels."""
        n, counts = len(self.lower), np.array(self.category_counts, int)
        numbers = center[:n] + self.sigma0 * rng.standard_normal((count, n))
        labels = rng.integers(counts, size=(count, len(counts)))
        return np.hstack((numbers.clip(self.lower, self.upper), labels))

    def sample_new_point(
        self,
        center: Vector,
        scale: float,
        is_known: Callable[[str], bool],
        rng: np.random.Generator,
    ) -> Vector | None:
        """Return a valid point with a new key, preferably within 2 `scale` of `center`."""
        n, (lower, upper) = len(self.sigma0), self.get_extent()
        for attempt in range(RANDOM_ATTEMPT_COUNT):
            max_distance = 2 * scale * DISTANCE_GROWTH**attempt * self.sigma0
            low, high = (
                np.clip(center[:n] + sign * max_distance, lower, upper) for sign in (-1, 1)
            )
            numbers, labels = (
                rng.uniform(low, high),
                rng.integers(np.array(self.category_counts, int)),
            )
            point = self.project_point(np.append(numbers, labels))
            if point is not None and not is_known(compute_key(point)):
                return point
        is_small = not self.continuous_count and self._grid_point_count < MAX_ENUMERATED_COUNT
        points = self._valid_points if is_small else ()
        return next((point for point in points if not is_known(compute_key(point))), None)

    def _project_linearly(self, point: Vector) -> Vector | None:
        n, polytope = len(self.lower), self.projector
        point = np.append(point[:n].clip(self.lower, self.upper), point[n:])
        point[list(self.fixed_values)] = list(self.fixed_values.values())
        point = self.round_points(point)
        if polytope is None:
            return point
        valid = polytope.project_point(point)
        if valid is not None and len(polytope.integer_columns):
            valid = round_integers(polytope, valid, polytope.integer_columns)
        return self.round_points(valid) if self.is_conditional and valid is not None else valid

    @cached_property
    def _valid_points(self) -> Points:
        def add_column(rows: Iterable[dict[int, int]], column: int) -> Iterable[dict[int, int]]:
            low, high = map(int, self._level_ranges[column])
            rules = [rule[1:] for rule in self.domain.conditions if rule[0] == column]
            for row in rows:
                is_active = all(row[parent] in levels for parent, levels in rules)
                yield from (row | {column: v} for v in range(low, (high if is_active else low) + 1))

        root: Iterable[dict[int, int]] = [{}]
        rows = [list(row.values()) for row in reduce(add_column, self._level_ranges, root)]
        points = np.tile(self.initial.point, (len(rows), 1))
        points[:, list(self._level_ranges)] = rows
        if (grid := self.grid) is not None:
            points[:, grid.columns] = grid.to_positions(points[:, grid.columns])
        points = self.round_points(points)
        if self.fixed_values or (self.polytope and len(self.real_columns)):
            return np.unique(self.project_points(points), axis=0)
        return points[self.find_valid_rows(points)]

    def _round_labels(self, labels: Points) -> Points:
        rounded: Points = np.rint(labels).clip(0, np.subtract(self.category_counts, 1))
        return rounded + 0.0

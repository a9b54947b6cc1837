"""A bounded subset of the front, from which the searches take parents and objective scales."""

from typing import NamedTuple

import numpy as np
lazy import moocore

from esker import Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.multiobjective.indicators import compute_contributions, compute_improvements
from esker_plugins.multiobjective.ordering import ParetoOrdering
from esker_plugins.multiobjective.results import Results

CAPACITIES = frozendict({2: 3000, 3: 500})  # by objective count
DEFAULT_CAPACITY = 200
REFERENCE_MARGIN = 0.3  # beyond the front, as a fraction of its range, so that the front grows
MAX_NEW_ROW_COUNT = 500
MAX_SCALED_VALUE = 1e30
THINNING_THRESHOLD = 1.25  # of the capacity, so that thinning is rare
END_WEIGHT = 0.1  # of the total, for each end of the front, which has one neighbour only
# A front that is flat in one objective must not magnify that objective's rounding errors. So a
# range is at least this fraction of the recent results' deviation, and that minimum decays slowly.
RECENT_COUNT, MIN_RANGE_FRACTION, MIN_RANGE_DECAY = 30, 0.1, 0.97


@stateful("multiobjective.scaling", "reference ranges")
class Scaling(NamedTuple):
    """The map to unit-free objectives, in which the reference point is the origin."""

    reference: Vector
    ranges: Vector

    def apply(self, objectives: Points) -> Points:
        limits = MAX_SCALED_VALUE * self.ranges
        scaled: Points = (objectives - self.reference).clip(-limits, limits) / self.ranges
        return scaled


@stateful(
    "multiobjective.working-front",
    "ordering user_reference members least_infeasible recent_objectives scaling "
    "new_results new_row_count weights min_ranges",
)
class WorkingFront:
    """Call `update` before reading `members`, `least_infeasible` or `scaling`."""

    def __init__(self, ordering: ParetoOrdering, point_width: int) -> None:
        self.ordering, self.user_reference = ordering, ordering.reference
        count = len(self.user_reference)
        # Sorted by the first objective.
        self.members = Results.create_failures(np.empty((0, point_width)), count)
        self.least_infeasible = self.members  # one row, while there are no members
        self.recent_objectives = self.members.objectives
        self.scaling = Scaling(np.zeros(count), np.ones(count))
        self.new_results: list[Results] = []
        self.new_row_count = 0
        self.weights: Vector | None = None
        self.min_ranges = np.zeros(count)

    def __len__(self) -> int:
        return len(self.members.points)

    def add(self, results: Results) -> None:
        self.new_results.append(results)
        self.new_row_count += len(results.points)
        if self.new_row_count > MAX_NEW_ROW_COUNT:
            self.update()

    def update(self) -> None:
        if not self.new_results:
            return
        new = Results.concatenate(self.new_results)
        self.new_results, self.new_row_count = [], 0
        valid_objectives = new.objectives[new.violations < np.inf]
        self.recent_objectives = np.concatenate((self.recent_objectives, valid_objectives))[
            -RECENT_COUNT:
        ]
        if (is_feasible := new.violations == 0).any():
            table = Results.concatenate([self.members, new.select(is_feasible)])
            rows = np.flatnonzero(moocore.is_nondominated(table.objectives))
            if rows[-1] >= len(self):
                self.members = table.select(rows[table.objectives[rows, 0].argsort(kind="stable")])
                self.scaling, self.weights = self._compute_scaling(self.members.objectives), None
                self._thin_members()
        elif not len(self) and len(valid_objectives):
            table = Results.concatenate(
                [self.least_infeasible, new.select(new.violations < np.inf)]
            )
            self.least_infeasible = table.select([int(self.compute_violations(table).argmin())])
        if len(self) < 2 and len(self.recent_objectives):
            best = self.members if len(self) else self.least_infeasible
            self.scaling = self._compute_scaling(best.objectives[:1])

    def get_scaled_objectives(self) -> Points:
        return self.scaling.apply(self.members.objectives)

    def compute_violations(self, results: Results) -> Vector:
        """Return the violations of successful rows in the current scales, which change at first."""
        if not results.constraints.size:
            return results.violations
        return np.nan_to_num(self.ordering.compute_violation(results.constraints), nan=1e300)

    def compute_gains(self, results: Results) -> Vector:
        """Return the scaled volume that each row would add."""
        self.update()
        gains = np.zeros(len(results.points))
        if (is_feasible := results.violations == 0).any():
            candidates = self.scaling.apply(results.objectives[is_feasible])
            gains[is_feasible] = compute_improvements(candidates, self.get_scaled_objectives())
        return gains

    def compute_weights(self) -> Vector:
        """Return a weight for each member that grows with the volume to be gained near it."""
        if self.weights is None:
            scaled = self.get_scaled_objectives()
            is_inside = (scaled < 0).all(axis=1)
            if scaled.shape[1] == 2:  # the areas between a member and its two neighbours
                steps = np.diff(np.minimum(scaled, 0), axis=0)
                areas = -steps.prod(axis=1)
                areas = np.concatenate(([0], areas, [0]))
                weights = areas[1:] + areas[:-1]
                weights[[0, -1]] += is_inside[[0, -1]] * END_WEIGHT * weights.sum()
            else:
                weights = compute_contributions(scaled)
            self.weights = np.asarray(weights if weights.any() else is_inside + 1e-9, float)
        return self.weights

    def sample_rows(self, count: int, rng: np.random.Generator) -> Rows:
        """Draw members in proportion to their weights."""
        cumulative = self.compute_weights().cumsum()
        rows: Rows = cumulative.searchsorted(cumulative[-1] * rng.random(count))
        return rows

    def sample_extreme(self, rng: np.random.Generator) -> tuple[int, Rows]:
        """Draw an objective, and return the row of its best member.

        Also return a mask of the other objectives that have no reference value from the user.
        """
        scaled = self.get_scaled_objectives()
        column = rng.integers(scaled.shape[1])
        is_relaxed = np.isnan(self.user_reference) & (np.arange(scaled.shape[1]) != column)
        is_outside = (scaled[:, ~is_relaxed] >= 0).any(axis=1)
        order = np.lexsort((scaled[:, column] + 1e-3 * scaled.sum(axis=1), is_outside))
        return int(order[0]), is_relaxed

    def _compute_scaling(self, objectives: Points) -> Scaling:
        """Scale by the ranges of the part of the front that is better than the user's reference."""
        limits = self.user_reference
        is_inside = ~(objectives >= limits).any(axis=1)
        recent = self.recent_objectives
        deviations = np.sort(abs(recent - objectives[len(objectives) // 2]), axis=0)
        spread = MIN_RANGE_FRACTION * deviations[len(recent) // 2]
        self.min_ranges = np.maximum(MIN_RANGE_DECAY * self.min_ranges, spread)
        ranges = np.maximum(np.ptp(objectives, axis=0), self.min_ranges)
        for fallback in (deviations[-1], abs(objectives[0]), 1.0):
            ranges = np.where(ranges > 0, ranges, fallback)
        if is_inside.any():
            objectives = objectives[is_inside]
        else:  # relax the reference until the nearest member is inside
            excess = np.nanmax((objectives - limits) / ranges, axis=1)
            limits = limits + (1.1 * excess.min() + 0.01) * ranges
            objectives = objectives[excess.argmin()][None]
        ideal, nadir = objectives.min(axis=0), objectives.max(axis=0)
        ranges = np.where(nadir > ideal, np.maximum(nadir - ideal, self.min_ranges), ranges)
        reference = np.where(np.isnan(limits), nadir + REFERENCE_MARGIN * ranges, limits)
        return Scaling(
            reference, np.maximum(reference - ideal, np.where(np.isnan(limits), 1, 1e-3) * ranges)
        )

    def _thin_members(self) -> None:
        """Keep the extreme members, and then repeatedly the one farthest from those kept."""
        capacity = CAPACITIES.get(len(self.user_reference), DEFAULT_CAPACITY)
        if len(self) <= THINNING_THRESHOLD * capacity:
            return
        scaled = self.get_scaled_objectives()
        columns = np.minimum(scaled, 0).T.copy()
        distances = np.full(len(self), MAX_FITTED_VALUE)
        distances[scaled.argmin(axis=0)] = np.inf
        for _ in range(capacity):
            row = distances.argmax()
            squares = ((columns - columns[:, row, None]) ** 2).sum(axis=0)
            np.minimum(distances, squares, out=distances, where=distances < np.inf)
            distances[row] = -1
        self.members = self.members.select(distances < 0)

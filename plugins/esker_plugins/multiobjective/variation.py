"""Offspring from the differences between members of the front."""

import numpy as np

from esker import Points, Rows, SearchContext, hookimpl, part, stateful
from esker_plugins.multiobjective.working_front import WorkingFront

ROWS_PER_RESULT = 0.005  # larger jobs cost less time per evaluation
MAX_ROW_COUNT = 20
MUTATION_PROBABILITY = 0.3  # differences alone cannot leave the span of the front
NEAREST_PROBABILITY = 0.6  # of the geometric distribution of a neighbour's rank
INTERPOLATION_FRACTIONS = (0.25, 0.75)  # near the middle, a point adds most volume
EXTRAPOLATION_PROBABILITY, EXTRAPOLATION_FACTOR = 0.25, -1.5  # for the ends of the front's parts
DIFFERENCE_FACTORS = (0.1, 0.8)  # F of differential evolution


@stateful("multiobjective.variation", "inner front", version=2)
@part
class Variation:
    """Vary members of the front: towards a neighbour, or by a difference of two others."""

    is_interpolating: bool

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.inner = context
        self.front: WorkingFront = context.signals["front"]

    @hookimpl
    def propose_points(self) -> Points:
        inner, front, rng = self.inner, self.front, self.inner.rng
        front.update()
        count = min(1 + int(ROWS_PER_RESULT * inner.status.evaluation_count), MAX_ROW_COUNT)
        if len(front) > 1:
            rows = front.sample_rows(count, rng)
            parents = front.members.points[rows]
            points = (
                self._interpolate(rows) if self.is_interpolating else self._add_differences(rows)
            )
        else:
            best = (front.members if len(front) else front.least_infeasible).points
            parents = points = np.tile(best[0] if len(best) else inner.initial.point, (count, 1))
        n, domain = len(inner.initial.mean), inner.domain
        points[:, :n] = points[:, :n].clip(*domain.compute_extent())
        is_unchanged = (abs(points - parents) <= 1e-13 * abs(parents)).all(axis=1)
        is_mutated = is_unchanged | (
            rng.random(count) < (0 if self.is_interpolating else MUTATION_PROBABILITY)
        )
        points[is_mutated] = self._mutate(parents[is_mutated])
        points[:, :n] = points[:, :n].clip(*domain.compute_extent())
        return inner.space.round_points(points)  # type: ignore[no-any-return]

    def _sample_neighbors(self, rows: Rows, ranks: Rows) -> Points:
        """Return, for each row, the member with the given rank of distance in objective space."""
        count, rng = len(self.front), self.inner.rng
        if self.inner.domain.objective_count == 2:  # the members are sorted along the front
            offsets = rng.choice((-1, 1), len(rows)) * ranks
            is_outside = (rows + offsets < 0) | (rows + offsets >= count)
            neighbors = (rows + np.where(is_outside, -offsets, offsets)).clip(0, count - 1)
        else:
            scaled = self.front.get_scaled_objectives()
            order = ((scaled[rows, None] - scaled) ** 2).sum(axis=2).argsort(axis=1)
            ranks = np.minimum(ranks * rng.integers(1, 2 * scaled.shape[1], len(rows)), count - 1)
            neighbors = order[np.arange(len(rows)), ranks]
        points: Points = self.front.members.points[neighbors]
        return points

    def _interpolate(self, rows: Rows) -> Points:
        rng, n = self.inner.rng, len(self.inner.initial.mean)
        points = self.front.members.points[rows]
        neighbors = self._sample_neighbors(rows, rng.geometric(NEAREST_PROBABILITY, len(rows)))
        is_extrapolated = rng.random((len(rows), 1)) < EXTRAPOLATION_PROBABILITY
        fractions = rng.uniform(*INTERPOLATION_FRACTIONS, (len(rows), 1))
        fractions[is_extrapolated] *= EXTRAPOLATION_FACTOR
        points[:, :n] += fractions * (neighbors - points)[:, :n]
        return points

    def _add_differences(self, rows: Rows) -> Points:
        rng, n, count = self.inner.rng, len(self.inner.initial.mean), len(rows)
        points = self.front.members.points[rows]
        spans = len(self.front) ** rng.random(count)
        first, second = (
            self._sample_neighbors(rows, 1 + (spans * rng.random(count)).astype(int))
            for _ in range(2)
        )
        changed = first.copy()
        factors = rng.uniform(*DIFFERENCE_FACTORS, (count, 1))
        changed[:, :n] = points[:, :n] + factors * (first - second)[:, :n]
        # Half of the offspring change all variables, which is invariant to rotations.
        rates = np.minimum(2 * rng.random((count, 1)), 1)
        return np.where(rng.random(points.shape) < rates, changed, points)

    def _mutate(self, points: Points) -> Points:
        """Change about two variables, by steps from 0.001 to 3 sigma0."""
        initial, rng, n = self.inner.initial, self.inner.rng, len(self.inner.initial.mean)
        draws, choices = rng.random(points.shape), np.array(self.inner.domain.choices, int)
        is_changed = draws <= np.maximum(draws.min(axis=1, keepdims=True), 1.5 / draws.shape[1])
        steps = (
            3 * 1000 ** -(rng.random((len(points), 1)) ** 2) * rng.standard_normal((len(points), n))
        )
        numbers = points[:, :n] + steps * initial.sigma * initial.coordinate_scaling
        labels = rng.integers(choices, size=(len(points), len(choices)))
        return np.where(is_changed, np.hstack((numbers, labels)), points)

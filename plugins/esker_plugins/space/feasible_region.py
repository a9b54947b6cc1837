"""Repair points for a nonlinear constraint that is cheap to evaluate."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from esker import Points, Vector

ANCHOR_COUNT, ROUND_COUNT, SAMPLE_COUNT = 32, 30, 100
SCALE_DECAY = 0.75  # per round, so that a small region is found too
MIN_LOG_FRACTION, BISECTION_COUNT = -30.0, 11  # they locate the boundary to 2% of the step


class FeasibleRegion:
    """An infeasible point moves towards the nearest of some feasible points, the anchors."""

    def __init__(
        self,
        compute_violation: Callable[[Vector], float],
        project_point: Callable[[Vector], Vector | None],
        start: Vector,
        scales: Vector,
        category_counts: tuple[int, ...],
    ) -> None:
        """`project_point` applies the other constraints."""
        self.compute_violation, self.project_point = compute_violation, project_point
        self.start, self.scales, self.category_counts = start, scales, category_counts

    @cached_property
    def anchors(self) -> Points:
        """A random search for them has its own seed, so that a resumed run finds the same."""
        rng, n, counts = np.random.default_rng(0), len(self.scales), self.category_counts
        center, anchors = self.start, list[Vector]()
        for index in range(ROUND_COUNT):
            steps = 2 * SCALE_DECAY**index * self.scales * rng.normal(size=(SAMPLE_COUNT, n))
            labels = rng.integers(np.array(counts, int), size=(SAMPLE_COUNT, len(counts)))
            samples = map(self.project_point, [center, *np.hstack((center[:n] + steps, labels))])
            if points := [point for point in samples if point is not None]:
                violations = np.array(list(map(self.compute_violation, points)))
                center = points[violations.argmin()]
                anchors += [points[row] for row in np.flatnonzero(violations == 0)]
            if len(anchors) >= ANCHOR_COUNT:
                break
        return np.reshape(anchors, (-1, len(center)))

    def repair_point(self, point: Vector) -> Vector | None:
        """Return a feasible point near `point`, or None if none is known."""
        if not self.compute_violation(point):
            return point
        if not len(anchors := self.anchors):
            return None
        n, low, high = len(self.scales), MIN_LOG_FRACTION, 0.0
        distances = (((anchors - point)[:, :n] / self.scales) ** 2).sum(axis=1)
        feasible: Vector = anchors[np.lexsort((distances, (anchors != point)[:, n:].sum(1)))[0]]
        step = np.append((feasible - point)[:n], 0 * point[n:])
        for _ in range(BISECTION_COUNT):
            candidate = self.project_point(point + np.exp(middle := (low + high) / 2) * step)
            if candidate is None or self.compute_violation(candidate):
                low = middle
            else:
                feasible, high = candidate, middle
        return feasible

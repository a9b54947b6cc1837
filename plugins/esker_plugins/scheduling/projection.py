"""A layer that makes the linear constraints hold at every evaluated point."""

import math
from typing import Any

import attrs
import numpy as np

from esker import (
    Evaluations,
    Points,
    Search,
    SearchContext,
    Slot,
    Stop,
    Vector,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.space.polytope import Polytope

MIN_WINDOW_SIZE = 10
MAX_PENDING_COUNT = 10_000  # cancelled points are never told

LINEAR_CONSTRAINTS_SLOT = Slot(
    "wrap_search",
    1000,
    "keeps every evaluated point within the linear constraints",
    is_active=lambda facts: facts.domain.linear_constraints is not None,
    required_for="linear constraints",
    is_inferred=False,
)


@stateful("linear-constraints.projection")
@part
class LinearProjection:
    """Evaluate the nearest point that satisfies the linear constraints and the bounds.

    The inner search is told its own point, with a penalty on the squared distance to the
    projection. The weight follows the spread of the recent values, as in the box penalty of Hansen
    et al., A method for handling uncertainty in evolutionary optimization (2009).
    """

    slot = "linear_constraints"

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return ProjectionSearch(inner)


@stateful(
    "linear-constraints.search",
    "inner polytope feasible_point search batch originals recent_rows weights",
)
class ProjectionSearch:
    def __init__(self, inner: SearchContext) -> None:
        self.inner, self.polytope = inner, Polytope(inner.domain, inner.initial)
        start = self.polytope.project_point(inner.initial.point)
        self.feasible_point = inner.initial.point if start is None else start
        self.search: Any = inner(self.feasible_point)
        self.batch = np.empty((0, len(self.feasible_point)))  # as the inner search asked for it
        self.originals: dict[tuple[float, ...], list[Vector]] = {}  # by pending projection
        self.recent_rows: list[Vector] = []  # the original point, followed by its objectives
        self.weights = np.zeros(inner.domain.objective_count)

    @property
    def stop(self) -> Stop | None:
        stop: Stop | None = self.search.stop
        return stop

    @property
    def supports_async(self) -> bool:
        return hasattr(self.search, "ask_async") and getattr(self.search, "supports_async", True)

    def ask(self) -> Points:
        self.batch, self.originals = np.asarray(self.search.ask(), dtype=float), {}
        return self._issue_points(self.batch)

    def tell(self, evaluations: Evaluations) -> None:
        self.search.tell(self._penalize_rows(evaluations, self.batch))

    def ask_async(self, count: int) -> Points:
        return self._issue_points(self.search.ask_async(count))

    def tell_async(self, evaluations: Evaluations) -> None:
        originals = evaluations.points.copy()
        for row, key in enumerate(map(tuple, evaluations.points.tolist())):
            if candidates := self.originals.get(key):
                originals[row] = candidates.pop(0)
                if not candidates:
                    del self.originals[key]
        self.search.tell_async(self._penalize_rows(evaluations, originals))

    def sample_extra_points(self) -> Points:
        return self._project_points(self.inner.sample_extra_points())

    def _issue_points(self, originals: Points) -> Points:
        if not len(originals):
            return originals
        points = self._project_points(originals)
        for key, original in zip(map(tuple, points.tolist()), originals, strict=True):
            self.originals.setdefault(key, []).append(original.copy())
        while len(self.originals) > MAX_PENDING_COUNT:
            del self.originals[next(iter(self.originals))]
        return points

    def _project_points(self, originals: Points) -> Points:
        points = originals.copy()
        for row in np.flatnonzero(~self.polytope.contains_points(points)):
            projection = self.polytope.project_point(points[row])
            points[row] = self.feasible_point if projection is None else projection
        return points

    def _penalize_rows(self, evaluations: Evaluations, originals: Points) -> Evaluations:
        restored = attrs.evolve(evaluations, points=originals)
        if len(originals) > 1 and (originals == originals[0]).all():  # an estimate under noise
            return restored
        outputs = evaluations.outputs if len(self.weights) > 1 else None
        objectives = evaluations.values[:, None] if outputs is None else outputs
        n = len(scales := self.polytope.scales)  # labels follow the numbers
        if objectives.shape[1] == len(self.weights):
            self._update_weights(originals[:, :n], objectives)
        squares = (((originals - evaluations.points)[:, :n] / scales) ** 2).sum(axis=1)
        penalties = np.outer(squares, self.weights)
        restored.values = evaluations.values + penalties[:, 0]
        if outputs is not None:
            restored.outputs = outputs + penalties
        return restored

    def _update_weights(self, originals: Points, objectives: Points) -> None:
        """Make a distance of one standard deviation cost the interquartile range of the values."""
        rows = np.hstack((originals / self.polytope.scales, objectives))
        new_rows, n = list(rows[(abs(rows) < 1e100).all(axis=1)]), originals.shape[1]
        window_size = max(MIN_WINDOW_SIZE, self.inner.popsize, len(new_rows))
        self.recent_rows = (self.recent_rows + new_rows)[-window_size:]
        if (count := len(self.recent_rows)) < 2:
            return
        window = np.array(self.recent_rows)
        ranked, variance = np.sort(window[:, n:], axis=0), window[:, :n].var(axis=0).mean()
        if variance < 1e-100:
            return
        targets = (ranked[-1 - count // 4] - ranked[count // 4]) / variance
        rate = 1 - math.exp(-0.3 * len(new_rows) / window_size)
        smoothed = np.where(self.weights > 0, self.weights, targets) ** (1 - rate) * targets**rate
        self.weights = np.where(targets > 0, smoothed, self.weights)

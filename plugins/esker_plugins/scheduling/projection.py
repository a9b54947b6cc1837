"""Make the known constraints hold at every evaluated point."""

import math

import attrs
import numpy as np

from esker import Evaluations, Points, SearchContext, Vector, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.space.search_space import SearchSpace

MIN_WINDOW_SIZE = 10
LEARNING_RATE = 0.3  # of the weights, per window


@stateful("linear-constraints.projection", "context recent_rows weights", version=2)
@part
class LinearProjection:
    """Evaluate the nearest point that satisfies the bounds and the known constraints.

    A search receives its own point, with a penalty on the squared distance to the projection. The
    weight follows the spread of the recent values, as in the box penalty of Hansen et al., A method
    for handling uncertainty in evolutionary optimization (2009).
    """

    slot = "linear_constraints"

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.weights = context, np.zeros(context.domain.objective_count)
        self.recent_rows: list[Vector] = []  # the original point, followed by its objectives

    @hookimpl
    def repair_points(self, points: Points, space: SearchSpace) -> Points:
        repaired = points.copy()
        for row in np.flatnonzero(~space.find_valid_rows(points)):
            repaired[row] = space.find_feasible_point(points[row])
        return repaired

    @hookimpl
    def penalize_results(
        self, evaluations: Evaluations, points: Points, space: SearchSpace
    ) -> Evaluations:
        restored, n = attrs.evolve(evaluations, points=points), len(space.sigma0)
        if len(points) > 1 and (points == points[0]).all():  # repeats say nothing about the spread
            return restored
        outputs = evaluations.outputs if len(self.weights) > 1 else None
        objectives = evaluations.values[:, None] if outputs is None else outputs
        if objectives.shape[1] == len(self.weights):
            self._update_weights(points[:, :n], objectives)
        squares = (((points - evaluations.points)[:, :n] / space.sigma0) ** 2).sum(axis=1)
        penalties = np.outer(squares, self.weights)
        restored.values = evaluations.values + penalties[:, 0]
        if outputs is not None:
            restored.outputs = outputs + penalties
        return restored

    def _update_weights(self, originals: Points, objectives: Points) -> None:
        """Make a distance of one standard deviation cost the interquartile range of the values."""
        rows = np.hstack((originals / self.context.space.sigma0, objectives))
        new_rows, n = list(rows[(abs(rows) < MAX_FITTED_VALUE).all(axis=1)]), originals.shape[1]
        window_size = max(MIN_WINDOW_SIZE, self.context.popsize, len(new_rows))
        self.recent_rows = (self.recent_rows + new_rows)[-window_size:]
        if (count := len(self.recent_rows)) < 2:
            return
        window = np.array(self.recent_rows)
        ranked, variance = np.sort(window[:, n:], axis=0), window[:, :n].var(axis=0).mean()
        if variance < 1 / MAX_FITTED_VALUE:
            return
        targets = (ranked[-1 - count // 4] - ranked[count // 4]) / variance
        rate = 1 - math.exp(-LEARNING_RATE * len(new_rows) / window_size)
        smoothed = np.where(self.weights > 0, self.weights, targets) ** (1 - rate) * targets**rate
        self.weights = np.where(targets > 0, smoothed, self.weights)

"""Local searches from several starts, until an evolution strategy should take over."""

import math
from typing import Literal

import attrs
import numpy as np

from esker import Evaluations, Points, SearchContext, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.proposers.trust_region.local_search import MAX_TIE_COUNT, TrustRegionSearch
from esker_plugins.space.search_space import compute_key

# converged: the radius or the progress is negligible. rugged: in a shallow local minimum or on a
# plateau. dominated: too slow to reach the best value of an earlier search.
type StopReason = Literal["converged", "rugged", "dominated"]

# Per variable: with fewer evaluations, the evolution strategy cannot improve on the models.
MIN_SUCCESSOR_BUDGET = 100
MAX_STALL_RADIUS = 0.3  # a search with a larger radius is still finding its basin
# Below these radii, a negligible change over two windows, or over one, is convergence.
SMALL_RADIUS, TINY_RADIUS, NEGLIGIBLE_CHANGE = 1e-2, 1e-4, 1e-9
WINDOW_MARGIN = 4  # evaluations beyond one gradient
SLOW_PROGRESS = 0.01  # per window, relative to the lower quartile of the distant values
MAX_OVERPREDICTION = 10  # of distant values by the Hessian, in a wide basin
MIN_MIDPOINT_DISTANCE = 0.01  # from a known point, in sigma0
RESTART_RADIUS = 0.2  # another phase has already located the basin


def is_remaining_budget_low(context: SearchContext) -> bool:
    remaining_budget = context.status.budget - context.status.evaluation_count
    return remaining_budget < MIN_SUCCESSOR_BUDGET * len(context.initial.point)


@stateful("trust-region.multistart")
@attrs.define(eq=False)
class MultistartSearch:
    """Restart each local search that has ended: where another phase did well, or at random."""

    local: TrustRegionSearch
    stop_reason: StopReason | None = attrs.field(init=False, default=None)
    """Why the last local search ended; None while one is running."""
    restart_count: int = attrs.field(init=False, default=0)
    concurrency: int = attrs.field(init=False, default=1)
    """The pending points after the last `propose`. So many results may arrive without progress."""
    has_proposed_midpoint: bool = attrs.field(init=False, default=False)
    first_value: float = attrs.field(init=False, default=math.nan)
    recent_values: list[float] = attrs.field(init=False, factory=list)
    """The center's value after each of the current local search's last evaluations."""
    next_start: Vector | None = attrs.field(init=False, default=None)
    next_start_value: float = attrs.field(init=False, default=math.inf)

    def propose(self, count: int, first_id: int) -> Points:
        """Return `count` distinct new points, or fewer if no more exist."""
        local, known = self.local, self.local.get_known_keys()
        issued = local.space.round_points(local.archive.pending_points)
        first, self.concurrency = len(issued), len(issued) + count
        for local.next_id in range(first_id, first_id + count):
            if self.stop_reason:
                self._restart()
            point = self._propose_midpoint(issued)
            point = local.propose_point(known) if point is None else point
            if point is None:
                break
            issued = np.vstack([issued, point])
            known.pending.add(compute_key(point))
        return issued[first:]

    def observe(self, evaluations: Evaluations) -> None:
        local, points, values = self.local, evaluations.points, evaluations.values
        local.observe(evaluations)
        if self.stop_reason:
            self._update_next_start(points, values)
        elif local.center_outputs is not None:
            window, value = (
                local.space.feature_count + WINDOW_MARGIN + self.concurrency,
                float(local.center_outputs[0]),
            )
            if not self.recent_values:
                self.first_value = value
            self.recent_values += [value] * len(points)
            del self.recent_values[: -2 * window]
            self.stop_reason = self._find_stop_reason(window)

    def _update_next_start(self, points: Points, values: Vector) -> None:
        """Keep a new best point, or else the best one that is distant from the best."""
        data, space = self.local.data, self.local.space
        if not data.is_scalar:
            return
        best = data.find_best_row()
        offsets = space.encode_points(space.round_points(points)) - data.features[best]
        for point, value, distance in zip(
            points, values, np.linalg.norm(offsets, axis=1), strict=True
        ):
            if value < self.next_start_value and (distance == 0 or distance > 0.5):
                self.next_start, self.next_start_value = point.copy(), float(value)

    def _propose_midpoint(self, pending: Points) -> Vector | None:
        """Return the middle of finite bounds once, after `x0`: its mean distance is the least."""
        local = self.local
        if self.has_proposed_midpoint or not local.data.observation_count + len(pending):
            return None
        self.has_proposed_midpoint = True
        lower, upper = local.space.get_extent()
        if not len(lower) or not np.isfinite(upper - lower).all():
            return None
        point = np.append((lower + upper) / 2, local.center[len(lower) :])
        points = local.space.project_points(point[None])
        known = np.vstack([local.data.features, local.space.encode_points(pending)])
        offsets = known[:, None] - local.space.encode_points(points)
        is_near_known_point = (np.linalg.norm(offsets, axis=2) < MIN_MIDPOINT_DISTANCE).any()
        has_failed = any(compute_key(point) in local.archive for point in points)
        return None if is_near_known_point or has_failed else next(iter(points), None)

    def _find_stop_reason(self, window: int) -> StopReason | None:
        local, recent = self.local, self.recent_values
        data, value = local.data, recent[-1]
        if local.is_noisy:  # more samples refine the estimate, and a restart would discard it
            return None
        if local.tie_count >= MAX_TIE_COUNT:
            return "rugged"
        if local.is_converged:
            return "converged"
        if len(recent) < 2 * window or local.radius > MAX_STALL_RADIUS:
            return None
        progress = max(recent[-window:]) - min(recent[-window:])
        change = progress if local.radius < TINY_RADIUS else max(recent) - min(recent)
        scale = min(abs(value), abs(self.first_value - value))
        if local.radius < SMALL_RADIUS and change <= NEGLIGIBLE_CHANGE * scale:
            return "converged"
        best = data.find_best_row()
        is_comparable = self.restart_count > 0 or not data.constraint_count
        is_comparable &= not data.compute_violations(data.outputs[best]).any()
        if is_comparable and progress < value - data.outputs[best, 0]:
            return "dominated"
        # A long curved valley can look rugged too, so only a small budget justifies the risk.
        may_abandon = data.is_scalar and is_remaining_budget_low(local.context)
        return "rugged" if may_abandon and self._is_rugged(progress) else None

    def _is_rugged(self, progress: float) -> bool:
        """Whether progress is slow, on a plateau or in a minimum that distant points contradict."""
        value_differences = np.sort(self._select_distant_rows()[1])
        if (
            len(value_differences) < 3
            or progress > SLOW_PROGRESS * value_differences[len(value_differences) // 4]
        ):
            return False
        return self.recent_values[0] == self.recent_values[-1] or self.contradicts_curvature()

    def contradicts_curvature(self) -> bool:
        """Whether distant values are far lower than the model's Hessian predicts."""
        (features, value_differences), fit, k = (
            self._select_distant_rows(),
            self.local.fit,
            len(self.local.metric),
        )
        if fit is None or not len(value_differences):
            return False
        d = fit.frame.encode_features(features)[:, :k]
        predicted = 0.5 * abs(((d @ fit.model.mean.hessians[0, :k, :k]) * d).sum(axis=1))
        # Low points may lie in a curved valley, which contradicts the curvature too.
        is_high = (
            value_differences >= np.sort(value_differences)[-self.local.space.feature_count :][0]
        )
        return bool(
            (predicted > MAX_OVERPREDICTION * value_differences + TINY)[is_high].mean() > 0.5
        )

    def _select_distant_rows(self) -> tuple[Points, Vector]:
        """Return their features, and their values' distances from the center's."""
        data, fit, k = self.local.data, self.local.fit, len(self.local.metric)
        if fit is None:
            return data.features[:0], np.empty(0)
        is_far = np.linalg.norm((data.features - fit.frame.features)[:, :k], axis=1) > 0.5
        return data.features[is_far], abs(data.outputs[is_far, 0] - self.recent_values[-1])

    def _restart(self) -> None:
        local, data = self.local, self.local.data
        self.restart_count += 1
        if self.next_start is not None:
            local.restart(self.next_start, RESTART_RADIUS)
        else:
            best = data.points[data.find_best_row()] if len(data.points) else local.center
            point = local.space.sample_new_point(best, 1.0, local.archive.__contains__, local.rng)
            local.restart(best if point is None else point, 1)
        self.stop_reason, self.recent_values = None, []
        self.next_start, self.next_start_value = None, math.inf

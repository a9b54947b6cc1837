"""Local searches from several starts, until an evolution strategy should take over."""

import math
from typing import Literal

import attrs
import numpy as np

from esker import Points, Vector, stateful
from esker_plugins.proposers.trust_region.archive import compute_key
from esker_plugins.proposers.trust_region.exploration import GaussianProcessSampler
from esker_plugins.proposers.trust_region.local_search import MAX_TIE_COUNT, TrustRegionSearch
from esker_plugins.proposers.trust_region.sampling import sample_random_point
from esker_plugins.space.constants import TINY

# converged: the radius or the progress is negligible. rugged: in a shallow local minimum or on a
# plateau. dominated: too slow to reach the best value of an earlier search.
type StopReason = Literal["converged", "rugged", "dominated"]

# In evaluations per variable.
MIN_HAND_OVER_BUDGET = 100


@stateful("model-based.multistart-search")
@attrs.define(eq=False)
class MultistartSearch:
    """Alternate local searches with Gaussian-process exploration, which finds the next start.

    With constraints or residuals there is no exploration, and the next start is random.
    """

    local: TrustRegionSearch
    budget: int | None = None
    """The evaluations of the whole run, the evolution strategy's included."""

    stop_reason: StopReason | None = attrs.field(init=False, default=None)
    """Why the last local search ended; None while one is running."""
    restart_count: int = attrs.field(init=False, default=0)
    concurrency: int = attrs.field(init=False, default=1)
    """The pending points after the last `propose`. So many results may arrive without progress."""
    has_proposed_midpoint: bool = attrs.field(init=False, default=False)
    first_value: float = attrs.field(init=False, default=math.nan)
    recent_values: list[float] = attrs.field(init=False, factory=list)
    """The center's value after each of the current local search's last evaluations."""
    sampler: GaussianProcessSampler = attrs.field(init=False, factory=GaussianProcessSampler)
    exploration_end: int = attrs.field(init=False, default=0)
    """The observation count at which exploration ends. Each improvement postpones it."""
    next_start: Vector | None = attrs.field(init=False, default=None)
    next_start_value: float = attrs.field(init=False, default=math.inf)

    def propose(self, count: int, pending_points: Points | None = None) -> Points:
        """Return `count` distinct new points, or fewer if no more exist."""
        local = self.local
        issued = np.empty((0, len(local.center))) if pending_points is None else pending_points
        issued, first = local.domain.round_points(issued), len(issued)
        self.concurrency = first + count
        while len(issued) < first + count and self._is_exploring():
            point = self.sampler.sample_point(local.domain, local.archive, issued, local.rng)
            if point is None:
                self.exploration_end = 0
            else:
                issued = np.vstack([issued, point])
        if len(issued) < first + count:
            if self.stop_reason:
                self._restart(issued)
            issued = np.vstack([issued, self._propose_midpoint(issued)])
            issued = np.vstack([issued, local.propose(first + count - len(issued), issued)])
        return issued[first:]

    def observe(
        self,
        points: Points,
        values: Vector,
        constraints: Points | None = None,
        residuals: Points | None = None,
        equality_count: int = 0,
    ) -> None:
        """Record any evaluations. The last `equality_count` constraints are equalities."""
        local = self.local
        local.observe(points, values, constraints, residuals, equality_count)
        if self.stop_reason:
            self._update_next_start(points, values)
        elif local.center_outputs is not None:
            window, value = (
                local.domain.feature_count + 4 + self.concurrency,
                float(local.center_outputs[0]),
            )
            if not self.recent_values:
                self.first_value = value
            self.recent_values += [value] * len(points)
            del self.recent_values[: -2 * window]
            self.stop_reason = self._find_stop_reason(window)
            if self.stop_reason:
                self._extend_exploration()

    def _has_large_budget(self) -> bool:
        reserved = self.local.archive.observation_count + MIN_HAND_OVER_BUDGET * len(self.local.x0)
        return self.budget is None or self.budget >= reserved

    def _is_exploring(self) -> bool:
        archive = self.local.archive
        return archive.is_scalar and archive.observation_count < self.exploration_end

    def _extend_exploration(self) -> None:
        count = 3 * (self.local.domain.feature_count + 3)
        self.exploration_end = self.local.archive.observation_count + count

    def _update_next_start(self, points: Points, values: Vector) -> None:
        """Keep a new best point, or else the best one that is distant from the best."""
        archive, domain = self.local.archive, self.local.domain
        if not archive.is_scalar:
            return
        best = archive.find_best_row()
        offsets = domain.encode_points(domain.round_points(points)) - archive.features[best]
        for point, value, distance in zip(
            points, values, np.linalg.norm(offsets, axis=1), strict=True
        ):
            if distance == 0:
                self._extend_exploration()
            if value < self.next_start_value and (distance == 0 or distance > 0.5):
                self.next_start, self.next_start_value = point.copy(), float(value)

    def _propose_midpoint(self, pending: Points) -> Points:
        """Return the middle of finite bounds once, after `x0`: its mean distance is the least."""
        local = self.local
        if self.has_proposed_midpoint or not local.archive.observation_count + len(pending):
            return pending[:0]
        self.has_proposed_midpoint = True
        lower, upper = local.domain.get_extent()
        if not len(lower) or not np.isfinite(upper - lower).all():
            return pending[:0]
        point = np.append((lower + upper) / 2, local.center[len(lower) :])
        points = local.domain.project_points(point[None])
        known = np.vstack([local.archive.features, local.domain.encode_points(pending)])
        offsets = known[:, None] - local.domain.encode_points(points)
        is_near_known_point = (np.linalg.norm(offsets, axis=2) < 0.01).any()
        has_failed = any(compute_key(point) in local.archive.keys for point in points)
        return points[:0] if is_near_known_point or has_failed else points

    def _find_stop_reason(self, window: int) -> StopReason | None:
        local, recent = self.local, self.recent_values
        archive, value = local.archive, recent[-1]
        if local.is_noisy:  # more samples refine the estimate, and a restart would discard it
            return None
        if local.tie_count >= MAX_TIE_COUNT:
            return "rugged"
        if local.is_converged:
            return "converged"
        if len(recent) < 2 * window or local.radius > 0.3:
            return None
        progress = max(recent[-window:]) - min(recent[-window:])
        change = progress if local.radius < 1e-4 else max(recent) - min(recent)
        if local.radius < 1e-2 and change <= 1e-9 * min(abs(value), abs(self.first_value - value)):
            return "converged"
        best = archive.find_best_row()
        is_comparable = self.restart_count > 0 or not archive.constraint_count
        is_comparable &= not archive.compute_violations(archive.outputs[best]).any()
        if is_comparable and progress < value - archive.outputs[best, 0]:
            return "dominated"
        # A long curved valley can look rugged too, so only a small budget justifies the risk.
        may_abandon = archive.is_scalar and not self._has_large_budget()
        return "rugged" if may_abandon and self._is_rugged(progress) else None

    def _is_rugged(self, progress: float) -> bool:
        """Whether progress is slow, on a plateau or in a minimum that distant points contradict."""
        rises = np.sort(self._select_distant_rows()[1])
        if len(rises) < 3 or progress > 0.01 * rises[len(rises) // 4]:
            return False
        return self.recent_values[0] == self.recent_values[-1] or self.contradicts_curvature()

    def contradicts_curvature(self) -> bool:
        """Whether distant values are far lower than the model's Hessian predicts."""
        (features, rises), fit, k = (
            self._select_distant_rows(),
            self.local.fit,
            len(self.local.metric),
        )
        if fit is None or not len(rises):
            return False
        d = fit.frame.encode_features(features)[:, :k]
        predicted = 0.5 * abs(((d @ fit.model.mean.hessians[0, :k, :k]) * d).sum(axis=1))
        # Low points may lie in a curved valley, which contradicts the curvature too.
        is_high = rises >= np.sort(rises)[-self.local.domain.feature_count :][0]
        return bool((predicted > 10 * rises + TINY)[is_high].mean() > 0.5)

    def _select_distant_rows(self) -> tuple[Points, Vector]:
        """Return their features, and their values' distances from the center's."""
        archive, fit, k = self.local.archive, self.local.fit, len(self.local.metric)
        if fit is None:
            return archive.features[:0], np.empty(0)
        is_far = np.linalg.norm((archive.features - fit.frame.features)[:, :k], axis=1) > 0.5
        return archive.features[is_far], abs(archive.outputs[is_far, 0] - self.recent_values[-1])

    def _restart(self, pending: Points) -> None:
        local, archive = self.local, self.local.archive
        self.restart_count += 1
        if self.next_start is not None:
            local.restart(self.next_start, 0.2, pending)
        else:
            best = archive.points[archive.find_best_row()] if len(archive.points) else local.center
            point = sample_random_point(local.domain, best, 1.0, archive.keys, local.rng)
            local.restart(best if point is None else point, 1, pending)
        self.stop_reason, self.recent_values = None, []
        self.next_start, self.next_start_value = None, math.inf

"""A smooth map from the unbounded space onto the bounded one."""

import numpy as np

from esker import SINGLE_RUN, Array, Bounds, Namespace, Points, Vector, hookimpl, part, stateful
from esker_plugins.evolution.boundaries.folding import reflect

ZERO, ONE = np.array(0.0), np.array(1.0)  # numpy would convert a Python number at each use
MARGIN_DIVISOR = 20  # of the range, so that at least 90% of it is mapped linearly
MAX_VERTEX_DISTANCE = MARGIN_DIVISOR // 2  # beyond it, a reflection may reach the other parabola


@stateful("boundary.transform", "lower upper margin linear_region stacked_bounds signed_margins n")
@part
class SmoothTransform:
    """Map each variable quadratically near its bounds, so that an optimum at a bound is smooth.

    After pycma's BoxConstraintsLinQuadTransformation. The parabola starts one `margin` inside the
    bound, and has its vertex one `margin` outside it. Beyond the vertex, the map is reflected.
    """

    supports_batch = True
    is_pure = True  # `handle_boundary` changes no state, so a preview needs no copy

    @hookimpl
    def start(
        self, lower: Vector, upper: Vector, deviations: Vector, xp: Namespace = SINGLE_RUN
    ) -> None:
        self.lower, self.upper = lower, upper
        self.margin = xp.minimum((upper - lower) / MARGIN_DIVISOR, deviations)
        if xp.is_batched:
            return
        self.linear_region = Bounds(lower + self.margin, upper - self.margin)
        # These two have entries for the n lower bounds, and then for the n upper bounds.
        self.stacked_bounds = np.concatenate((lower, upper))
        self.signed_margins = np.concatenate((self.margin, -self.margin))
        self.n = np.array(len(lower))

    @hookimpl
    def handle_boundary(self, x: Points, xp: Namespace = SINGLE_RUN) -> Array:
        if not xp.is_batched:
            return self._map_entries_near_bounds(x)
        lower, upper = self.lower, self.upper
        if not xp.may_have_nonzero((x < lower + self.margin) | (x > upper - self.margin)):
            return x
        x = reflect(x, lower - self.margin, upper + self.margin, xp)
        side, bound = self._find_nearby_bounds(x, lower, upper, xp)
        margins = -side * self.margin
        distance = abs((x - bound) / (margins + margins) + 0.5)
        return xp.where(side == 0, x, bound + _compute_offsets(distance, margins, 1.0, xp))

    @hookimpl
    def invert_boundary(
        self, x: Points, lower: Vector, upper: Vector, xp: Namespace = SINGLE_RUN
    ) -> Array:
        side, bound = self._find_nearby_bounds(x, lower, upper, xp)
        return bound + side * (self.margin - 2 * xp.library.sqrt(self.margin * abs(bound - x)))

    def _find_nearby_bounds(self, x: Array, lower: Vector, upper: Vector, xp: Namespace) -> Array:
        """Return -1, 0 or 1 for the side of the linear region, and the bound there or else x."""
        is_low, is_high = x < lower + self.margin, x > upper - self.margin
        side = xp.where(is_low, -1.0, xp.where(is_high, 1.0, 0.0))
        return side, xp.where(is_low, lower, xp.where(is_high, upper, x))

    def _map_entries_near_bounds(self, x: Points) -> Points:
        """Select the few entries outside the linear region, which a batch cannot do."""
        points = np.ascontiguousarray(self.linear_region.clip(x))
        excess = (x - points).ravel()
        (indices,) = excess.astype(bool).nonzero()
        if not len(indices):
            return points
        excess, bound_indices = excess[indices], indices % self.n
        bound_indices += self.n * (excess > ZERO)
        margins = self.signed_margins[bound_indices]
        distance = abs(excess / (margins + margins) + ONE)
        if distance.item(distance.argmax()) > MAX_VERTEX_DISTANCE:
            vertices = (self.stacked_bounds - self.signed_margins).reshape(2, -1)
            return self._map_entries_near_bounds(reflect(x, *vertices))
        offsets = _compute_offsets(distance, margins, ONE, SINGLE_RUN)
        points.ravel()[indices] = self.stacked_bounds[bound_indices] + offsets
        return points


def _compute_offsets(distance: Array, margins: Array, one: Array, xp: Namespace) -> Array:
    """Return offsets from the bound, which keep the precision of a point very close to it.

    `distance` is measured from the vertex, and is 1 where the map becomes linear.
    """
    capped = xp.minimum(distance, one)
    return margins * capped * (distance + distance - capped)

"""Keep the mean out of the regions that a clipping boundary handler makes flat."""

import math
from collections.abc import Callable

from esker import Array, Namespace, Points, State, Vector, fields, hookimpl, part, stateful

PROBE_STEPS = (0.1, 0.7)  # in standard deviations; only clipping maps both onto the bound


@stateful("guard.tether", "lower upper")
@part
class MeanClamp:
    """Clamp the mean near the bounds if the handler clips, so that some samples are in bounds.

    Otherwise a variable whose samples are all clipped has no effect, and never recovers.
    """

    slack: float = fields.number(
        1.5, "The mean's maximum distance outside the bounds, in standard deviations.", above=0
    )

    supports_batch = True

    @hookimpl
    def start(self, state: State, preview: Callable[[Points], Points], xp: Namespace) -> bool:
        if not state.domain.has_bounds or state.signals.get("pulls_inside"):
            return False

        def find_clipping_bounds(bounds: Vector, side: int) -> Array:
            bounds = xp.where(abs(bounds) < math.inf, bounds, state.mean)
            outside = [xp.to_row(bounds + side * step * state.deviations) for step in PROBE_STEPS]
            near, far = (xp.get_row(preview(points), 0) == bounds for points in outside)
            return near & far

        self.lower = xp.where(find_clipping_bounds(state.lower, -1), state.lower, -math.inf)
        self.upper = xp.where(find_clipping_bounds(state.upper, 1), state.upper, math.inf)
        return bool(xp.library.any((self.lower > -math.inf) | (self.upper < math.inf)))

    @hookimpl
    def adjust(self, state: State, xp: Namespace) -> None:
        slack = self.slack * state.deviations
        limits = self.lower - slack, self.upper + slack
        state.mean = xp.clip(state.mean, *limits)
        if survivors := state.survivors:
            state.survivors = survivors._replace(x=xp.clip(survivors.x, *limits))

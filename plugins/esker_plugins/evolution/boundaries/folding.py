"""Boundary handlers that move out-of-bounds points, and leave all others exactly unchanged."""

from collections.abc import Callable

import numpy as np

from esker import (
    SINGLE_RUN,
    CompositionError,
    Namespace,
    Points,
    Repaired,
    Rows,
    Signals,
    State,
    Vector,
    clip,
    fields,
    hookimpl,
    part,
    stateful,
)


@stateful("boundary.clip")
@part
class Clip:
    """Project each out-of-bounds point onto the nearest point within the bounds."""

    learn: str = fields.choice(
        "repaired",
        'Update from the projected point, or from the "raw" sample, which lets the mean move out '
        "of bounds.",
        "raw",
    )

    supports_batch = True
    is_pure = True

    @hookimpl
    def start(self, signals: Signals) -> None:
        signals["pulls_inside"] = self.learn == "repaired"

    @hookimpl
    def handle_boundary(self, x: Points, state: State) -> Points | Repaired:
        clipped = state.bounds.clip(x)
        return Repaired(clipped) if self.learn == "repaired" else clipped


@stateful("boundary.reflect")
@part
class Reflect:
    """Reflect each out-of-bounds coordinate at `lower` and `upper` until it is within them."""

    supports_batch = True
    is_pure = True

    @hookimpl
    def handle_boundary(self, x: Points, lower: Vector, upper: Vector, xp: Namespace) -> Points:
        return reflect(x, lower, upper, xp)


@stateful("boundary.wrap")
@part
class Wrap:
    """Treat each bounded variable as periodic (toroidal), which suits angles and phases."""

    @hookimpl
    def start(self, lower: Vector, upper: Vector) -> None:
        if len(indices := np.flatnonzero(np.isfinite(lower) != np.isfinite(upper))):
            raise CompositionError(
                f'boundary="wrap" requires a period, but the variable at index {indices[0]} has '
                'only one bound. Set both bounds, or use boundary="transform".'
            )

    @hookimpl
    def handle_boundary(self, x: Points, lower: Vector, upper: Vector) -> Points:
        overshoot = np.fmod(x - clip(x, lower, upper), upper - lower)
        wrapped = np.where(x > upper, lower, upper) + overshoot
        return clip(np.where((x < lower) | (x > upper), wrapped, x), lower, upper)


@stateful("boundary.resample")
@part
class Resample:
    """Resample each out-of-bounds point (rejection sampling), and clip it after `tries` draws."""

    tries: int = fields.count(100, "The maximum number of draws for one point.")

    @hookimpl
    def handle_boundary(
        self, x: Points, lower: Vector, upper: Vector, redraw: Callable[[Rows], Points]
    ) -> Repaired:
        for _ in range(self.tries - 1):
            rejected_rows = np.flatnonzero(((x < lower) | (x > upper)).any(axis=1))
            if not len(rejected_rows):
                break
            x = redraw(rejected_rows)
        return Repaired(clip(x, lower, upper))

    @hookimpl
    def adjust(self, state: State) -> None:
        """Clip the mean: signed weights can move it out of bounds, where most draws fail."""
        distribution, bounds = state.distribution, state.bounds
        distribution.mean = clip(distribution.mean, bounds.lower, bounds.upper)


def reflect(x: Points, lower: Vector, upper: Vector, xp: Namespace = SINGLE_RUN) -> Points:
    """Return `x`, reflected repeatedly at the bounds until it is within them."""
    # The modulo of the overshoot, unlike that of x, keeps the precision of x if a bound is large.
    clipped = xp.clip(x, lower, upper)
    period, overshoot = 2 * (upper - lower), x - clipped
    phase = xp.fmod(abs(overshoot), period)
    distance = xp.minimum(phase, period - phase)
    reflected: Points = xp.clip(clipped - xp.library.copysign(distance, overshoot), lower, upper)
    return reflected

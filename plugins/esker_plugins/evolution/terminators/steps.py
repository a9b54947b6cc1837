"""Terminators that read the distribution."""

from collections import deque
from collections.abc import Callable

import numpy as np

from esker import (
    Array,
    Model,
    Namespace,
    Points,
    State,
    Stop,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.terminators.common import RESTART_ADVICE, compute_check_interval

RARE_CHECK_FACTOR = 4  # on the check interval, for criteria that are costly and seldom met
MIN_DISTANCE = 1e-30  # from x0, in units of sigma0, for an x0 that is the optimum
COARSE_FACTOR = 1e6  # on the tolerance; a larger standard deviation relative to x is not converged
COORDINATE_STEP, AXIS_STEP = 0.2, 0.1  # in standard deviations, as in Hansen's tutorial
DIVERGING_GROWTH = 1e6  # of a standard deviation; such a run is left to `Divergence`


@stateful("terminator.tolx", "every x0 initial_deviations thresholds")
@part
class TolX:
    """Stop when every standard deviation is small relative to sigma0 and to the distance from x0.

    The distance matters when sigma0 was far too large, and says nothing about the scale of x.
    """

    tolerance: float = fields.number(1e-12, "The relative tolerance.", at_least=0)

    supports_batch = True

    @hookimpl
    def start(self, mean: Vector, deviations: Vector, state: State) -> bool:
        self.every = compute_check_interval(state.history)
        self.x0 = mean
        self.initial_deviations = deviations
        self.thresholds = self.tolerance * deviations
        if grid := state.domain.grid:  # integer variables keep a minimum standard deviation
            self.thresholds[grid.columns] = np.inf
        return not grid or len(grid.columns) < state.n

    @hookimpl
    def terminate(
        self,
        mean: Vector,
        deviations: Vector,
        preview: Callable[[Points], Points],
        state: State,
        xp: Namespace,
    ) -> Stop | None:
        is_large = xp.any(deviations >= self.thresholds)
        if not xp.may_hold(xp.logical_not(is_large)):
            return None
        shift = xp.get_row(preview(xp.to_row(mean)), 0) - self.x0
        distance = xp.max(MIN_DISTANCE, xp.find_max(abs(shift) / self.initial_deviations))
        is_large |= xp.any(deviations >= self.thresholds * distance)
        # After a huge sigma0 and a long distance, both thresholds can exceed x itself.
        is_coarse = deviations > COARSE_FACTOR * self.tolerance * xp.maximum(abs(mean), 1.0)
        is_large |= xp.any(is_coarse & (self.thresholds < np.inf))
        message = f"Converged: the step size shrank by a factor of {self.tolerance:g}."
        return state.stop_if(xp.logical_not(is_large), Stop("tolx", f"{message} {RESTART_ADVICE}"))


@stateful("terminator.min-deviation")
@part
class MinDeviation:
    """Stop when every standard deviation is below a threshold."""

    threshold: float = fields.number(1e-6, "The threshold ε, in the units of x.", above=0)

    supports_batch = True

    @hookimpl
    def terminate(self, deviations: Vector, state: State, xp: Namespace) -> Stop | None:
        if not xp.may_hold(is_small := xp.find_max(deviations) < self.threshold):
            return None
        message = f"Converged: every standard deviation is below {self.threshold:g}."
        advice = "For more digits, lower the threshold."
        return state.stop_if(is_small, Stop("min_deviation", f"{message} {advice}"))


@stateful("terminator.no-effect-coordinate", "every has_varied")
@part
class NoEffect:
    """Stop when a small step along a coordinate, or along an axis of C, is lost in rounding."""

    along: str = fields.choice("coordinate", "The direction of the test steps.", "axis")

    supports_batch = True

    @hookimpl
    def start(self, history: deque[Vector]) -> None:
        self.every = RARE_CHECK_FACTOR * compute_check_interval(history)
        self.has_varied: Array = False

    @hookimpl
    def terminate(self, mean: Vector, state: State, xp: Namespace) -> Stop | None:
        if self.along == "coordinate":
            is_lost = xp.any(mean + COORDINATE_STEP * state.deviations == mean)
        else:
            unit = xp.to_row(xp.create_vector(state.n, 0.0))
            unit[..., state.generation // self.every % state.n] = AXIS_STEP
            is_lost = xp.logical_not(
                xp.any(mean + state.scale * state.model.transform(unit) != mean)
            )
        history = state.history
        if xp.may_hold(xp.logical_not(self.has_varied)):
            self.has_varied |= xp.any(xp.collect_items(history, 0) != xp.collect_items(history, -1))
        # Other variables may still improve, and a guard handles plateaus.
        is_stalled = xp.get_item(history[-1], 0) >= xp.get_item(history[0], 0)
        if not xp.may_hold(is_lost & is_stalled):
            return None
        has_history = state.age >= len(history)
        message = f"Converged: steps along one {self.along} are too small to change x."
        stop = Stop(f"no_effect_{self.along}", f"{message} For more digits, centre x near 0.")
        return state.stop_if(is_lost & is_stalled & has_history & self.has_varied, stop)


@stateful("terminator.condition", "every initial_deviations")
@part
class Condition:
    """Stop when the variables are so strongly correlated that C is nearly singular."""

    limit: float = fields.number(
        1e14, "The correlation matrix's maximum condition number.", above=1
    )

    supports_batch = True

    @hookimpl
    def start(self, deviations: Vector, history: deque[Vector]) -> None:
        self.every = RARE_CHECK_FACTOR * compute_check_interval(history)
        self.initial_deviations = deviations

    @hookimpl
    def terminate(
        self, model: Model, deviations: Vector, state: State, xp: Namespace
    ) -> Stop | None:
        # For a random u, ‖A⁻¹ diag(C)^½ u‖² estimates the trace of the inverse correlation
        # matrix. That is within a factor n of its condition, and takes no eigenvalues.
        indices = xp.create_range(state.generation, state.generation + state.n)
        u = xp.library.sin(indices**2.0)  # pseudo-random
        z = xp.get_row(model.whiten(xp.to_row(model.deviations() * (1.4 * u))), 0)
        is_diverging = xp.any(deviations > DIVERGING_GROWTH * self.initial_deviations)
        is_singular = (xp.vecdot(z, z) >= self.limit) & xp.logical_not(is_diverging)
        message = f"The condition number of the covariance exceeded {self.limit:g}."
        advice = "Some variables may be redundant: fix one, or run again from the result."
        return state.stop_if(is_singular, Stop("condition", f"{message} {advice}"))


@stateful("terminator.divergence", "max_magnitudes")
@part
class Divergence:
    """Stop when the mean diverges. A growing sigma alone only means that sigma0 was too small."""

    limit: float = fields.number(1e30, "The maximum |mean|, divided by max(|x0|, sigma0).", above=1)

    every = 20
    supports_batch = True

    @hookimpl
    def start(self, mean: Vector, deviations: Vector, xp: Namespace) -> None:
        self.max_magnitudes = self.limit * xp.maximum(abs(mean), deviations)

    @hookimpl
    def terminate(self, mean: Vector, state: State, xp: Namespace) -> Stop | None:
        if not xp.may_hold(has_diverged := xp.any(abs(mean) > self.max_magnitudes)):
            return None
        advice = "The objective may have no minimum: check its sign, or set bounds."
        stop = Stop("divergence", f"The search diverged. {advice}", success=False)
        return state.stop_if(has_diverged, stop)


@stateful("terminator.generations")
@part
class Generations:
    """Stop after a number of generations."""

    limit: int = fields.count(1000, "The maximum number of generations.")

    supports_batch = True

    @hookimpl
    def terminate(self, generation: int, state: State) -> Stop | None:
        if generation < self.limit:
            return None
        reason = f"The limit of {self.limit} generations was reached."
        stop = Stop("generations", f"{reason} A larger limit may improve the result.")
        return state.stop_if(state.age >= self.limit, stop)

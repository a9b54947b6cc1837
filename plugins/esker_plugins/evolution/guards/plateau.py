"""Increase sigma on a plateau, where the ranking carries no information."""

import math

from esker import Array, Namespace, State, Stop, Vector, fields, hookimpl, part, stateful

LARGE_SIGMA = 1e3  # from here on, sigma0 may reflect an offset in x and not the scale of f
OVERSHOOT_RATIO = 1e4  # of the samples' excess over the best value, to that value
OVERSHOOT_FACTOR = 0.1  # on sigma, which may then be too large by orders of magnitude

FAILING = Stop(
    "failing",
    "Every evaluation failed at all step sizes. "
    "Choose an x0 at which the objective returns a finite value.",
    success=False,
)
FLAT = Stop(
    "flat",
    "The objective is flat: it was constant at all step sizes. "
    "Check that the objective depends on x, or choose another x0.",
)


@stateful(
    "guard.widen",
    "total_log_change previous_mean previous_sigma best_value best_x should_propose_mean",
)
@part
class WidenOnPlateau:
    """While all values are equal or failed, fix the mean and increase sigma, up to a limit.

    If a better point is known, the search has overshot it, and returns to it with a smaller sigma.
    """

    pace: float = fields.number(0.03, "The growth of ln(sigma) for each evaluation.", above=0)
    reach: float = fields.number(1e8, "The total factor on sigma that ends the run.", above=1)

    supports_batch = True

    @hookimpl
    def start(self, state: State) -> None:
        self.total_log_change: Array = 0.0  # of sigma, on this plateau
        self.previous_mean, self.previous_sigma = state.mean, state.sigma
        self.best_value, self.best_x = math.inf, state.mean
        self.should_propose_mean: Array = state.initial.sigma > LARGE_SIGMA

    @hookimpl
    def propose(self, mean: Vector, xp: Namespace) -> Array:
        # x0 may lie in a basin that is narrower than sigma0.
        if self.should_propose_mean is False:
            return None
        should_propose, self.should_propose_mean = self.should_propose_mean, False
        return xp.keep_if(should_propose, xp.to_row(mean))

    @hookimpl
    def adjust(self, values: Vector, state: State, xp: Namespace) -> Stop | None:
        value, stop = xp.get_item(values, 0), None
        if xp.may_hold(has_improved := value < self.best_value):
            self.best_value = xp.min(value, self.best_value)
            best_x = xp.get_row(state.population.get_best_x(1), 0)
            self.best_x = xp.if_else(has_improved, best_x, self.best_x)
        has_several_rows = values.shape[-1] > 1
        is_plateau = has_several_rows and value == xp.get_item(values, -1)
        if xp.may_hold(was_plateau := self.total_log_change > 0):
            has_escaped = was_plateau & has_improved  # averaging would lose the improvement
            state.mean = xp.if_else(has_escaped, self.best_x, state.mean)
            self.total_log_change = xp.if_else(is_plateau, self.total_log_change, 0.0)
        if state.initial.sigma > LARGE_SIGMA and has_several_rows:
            self._handle_overshoot(xp.get_item(values, 1), is_plateau, state, xp)
        if xp.may_hold(is_plateau):
            stop = self._handle_plateau(value, is_plateau, state, xp)
        distribution = state.distribution
        self.previous_mean, self.previous_sigma = distribution.mean, distribution.sigma
        return stop

    def _handle_overshoot(
        self, second_value: Array, is_plateau: Array, state: State, xp: Namespace
    ) -> None:
        """Act if all samples but the best exceed the best value by orders of magnitude."""
        excess, threshold = second_value - self.best_value, OVERSHOOT_RATIO * abs(self.best_value)
        is_overshoot = (threshold > 0) & (threshold < excess) & (excess < math.inf)
        is_overshoot &= xp.logical_not(is_plateau) & (xp.find_max(state.deviations) >= 1)
        if xp.may_hold(is_overshoot) and not state.status.constraint_layout.size:
            state.mean = xp.if_else(is_overshoot, self.best_x, state.mean)
            factor = OVERSHOOT_FACTOR * self.previous_sigma / state.sigma
            state.rescale(xp.if_else(is_overshoot, factor, 1.0))

    def _handle_plateau(
        self, value: Array, is_plateau: Array, state: State, xp: Namespace
    ) -> Stop | None:
        """The ranking was arbitrary, so replace the latest update of the mean and sigma."""
        self.should_propose_mean = state.min_age == 1 and is_plateau & (state.age == 1)
        has_overshot = self.best_value < value
        is_real = is_plateau
        if "noise" in state.filled_slots:  # a lower value elsewhere may be chance, and so the ties
            is_real = is_plateau & xp.logical_not(has_overshot & (value < math.inf))
            has_overshot &= is_real
        change = xp.if_else(is_real, min(self.pace * state.popsize, 1.0), 0.0)
        self.total_log_change = self.total_log_change + change
        is_exhausted = self.total_log_change > math.log(self.reach)
        mean = xp.if_else(has_overshot, self.best_x, self.previous_mean)
        factor = xp.if_else(is_exhausted, 1.0, xp.exp(xp.if_else(has_overshot, -change, change)))
        state.mean = xp.if_else(is_plateau, mean, state.mean)
        state.rescale(xp.if_else(is_plateau, self.previous_sigma / state.sigma * factor, 1.0))
        has_failed = is_exhausted & (value == math.inf)
        return state.stop_if(has_failed, FAILING) or state.stop_if(is_exhausted, FLAT)

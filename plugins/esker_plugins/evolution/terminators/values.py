"""Terminators that read the objective's values."""

import math
from collections import deque

from esker import Namespace, State, Stop, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.terminators.common import (
    RESTART_ADVICE,
    compute_check_interval,
    has_full_history,
)

MIN_ULP_COUNT = 4  # a smaller range of values is rounding error
MAX_GENERATIONS_PER_TIE = 8  # rarer ties with the best value do not indicate a flat minimum


@stateful("terminator.tolfun", "every is_discrete initial_value previous_sigma")
@part
class TolFun:
    """Stop when the recent values differ by little more than rounding."""

    tolerance: float = fields.number(
        1e-11, "The range of values, relative to both |f| and the total improvement.", at_least=0
    )

    supports_batch = True

    @hookimpl
    def start(self, history: deque[Vector], state: State) -> None:
        self.is_discrete = bool(state.domain.grid or state.domain.choices)
        self.every = compute_check_interval(history) // 2  # the most common stop, so check often
        self.initial_value, self.previous_sigma = math.inf, 0.0

    @hookimpl
    def terminate(self, values: Vector, sigma: float, state: State, xp: Namespace) -> Stop | None:
        is_narrowing, self.previous_sigma = sigma <= self.previous_sigma, sigma
        best, history = xp.get_item(values, 0), state.history
        if xp.may_hold(is_unset := self.initial_value == math.inf):
            is_oldest_own = state.age >= len(history)  # not from before the run's reset
            first = xp.if_else(is_oldest_own, xp.get_item(history[0], 0), best)
            self.initial_value = xp.if_else(is_unset, first, self.initial_value)
        # Some samples always try other integers or categories.
        worst = xp.get_item(values, values.shape[-1] // 2 if self.is_discrete else -1)
        # The improvement ignores an offset in f, and |f| ignores a poor x0.
        magnitude = xp.min(abs(best), self.initial_value - best)
        threshold = xp.max(MIN_ULP_COUNT * xp.ulp(best), self.tolerance * magnitude)
        is_candidate = is_narrowing & (worst - best <= threshold) & (threshold < math.inf)
        if not xp.may_hold(is_candidate):
            return None
        recent = xp.collect_items(history, 0)
        value_range = xp.max(xp.find_max(recent), worst) - xp.min(xp.find_min(recent), worst)
        is_converged = (value_range > 0) & (value_range <= threshold)  # a range of 0 is a plateau
        message = "Converged: the values differ by less than the tolerance."
        stop = Stop("tolfun", f"{message} {RESTART_ADVICE}")
        return state.stop_if(is_candidate & is_converged & has_full_history(state), stop)


@stateful("terminator.equal-values", "every previous_sigma min_stall_count best_value stall_count")
@part
class EqualValues:
    """Stop when the best value stays exactly the same, and the points around it are worse."""

    supports_batch = True

    @hookimpl
    def start(self, history: deque[Vector], state: State) -> bool:
        self.every = compute_check_interval(history)
        self.previous_sigma = 0.0
        # Allow enough checks for each option and each neighbouring integer to be sampled.
        grid = state.domain.grid
        neighbor_count = sum(state.domain.choices) + (2 * len(grid.columns) if grid else 0)
        self.min_stall_count = 25 * neighbor_count / (state.popsize * self.every)
        self.best_value, self.stall_count = math.inf, 0
        return "noise" not in state.filled_slots  # counts and rounded values tie by chance

    @hookimpl
    def terminate(self, values: Vector, sigma: float, state: State, xp: Namespace) -> Stop | None:
        is_narrowing, self.previous_sigma = sigma <= self.previous_sigma, sigma
        best, history = xp.get_item(values, 0), state.history
        self.stall_count = xp.if_else(best >= self.best_value, self.stall_count + 1, 0)
        self.best_value = xp.min(self.best_value, best)
        is_stalled = is_narrowing & (self.stall_count >= self.min_stall_count)
        if not xp.may_hold(is_stalled := is_stalled & (xp.get_item(history[0], 0) == best)):
            return None
        is_stalled &= has_full_history(state)
        is_stalled &= xp.logical_not(xp.any(xp.collect_items(history, 0) != best))
        is_stalled &= xp.any(xp.collect_items(history, -1) > best)
        # A surviving parent also repeats its value, but only a flat minimum gives ties.
        seconds = xp.collect_items([ranked for ranked in history if ranked.shape[-1] > 1], 1)
        tie_count = xp.sum(xp.where(seconds == best, 1.0, 0.0))
        is_stalled &= tie_count > len(history) // MAX_GENERATIONS_PER_TIE
        message = f"Converged: the best value was the same in {len(history)} generations."
        return state.stop_if(is_stalled, Stop("equal_values", f"{message} {RESTART_ADVICE}"))


@stateful("terminator.outclassed", "every previous_sigma")
@part
class DominatedRun:
    """Stop a run that is converging to a worse value than an earlier one found."""

    ratio: float = fields.number(
        0.1, "The range of its recent values, divided by their excess over the best.", above=0
    )

    @hookimpl
    def start(self, history: deque[Vector], state: State) -> bool:
        self.every = compute_check_interval(history) // 2
        self.previous_sigma = 0.0
        return "noise" not in state.filled_slots

    @hookimpl
    def terminate(self, values: Vector, sigma: float, state: State) -> Stop | None:
        history, status = state.history, state.status
        is_widening, self.previous_sigma = sigma > self.previous_sigma, sigma
        window = compute_check_interval(history)
        if is_widening or len(history) < window or status.constraint_layout.size:
            return None
        recent = list(history)[-window:]
        lowest = min(ranked.item(0) for ranked in recent)
        highest = max(ranked.item(len(ranked) // 2) for ranked in recent)
        if not 0 < highest - lowest < self.ratio * (lowest - status.best_value):
            return None
        return Stop(
            "outclassed", f"The run was converging to a worse local minimum. {RESTART_ADVICE}"
        )


@stateful("terminator.no-gain", "best_value stall_count")
@part
class NoGain:
    """Stop when the best value has improved too little in a number of generations."""

    gain: float = fields.number(0.0, "The improvement δ to exceed, in the units of f.", at_least=0)
    generations: int = fields.count(50, "The maximum generations without one, k.")

    supports_batch = True

    @hookimpl
    def start(self) -> None:
        self.best_value, self.stall_count = math.inf, 0

    @hookimpl
    def terminate(self, values: Vector, state: State, xp: Namespace) -> Stop | None:
        value = xp.get_item(values, 0)
        has_improved = value < self.best_value - self.gain
        self.best_value = xp.if_else(has_improved, value, self.best_value)
        self.stall_count = xp.if_else(has_improved, 0, self.stall_count + 1)
        if not xp.may_hold(is_stalled := self.stall_count >= self.generations):
            return None
        message = f"No improvement exceeded {self.gain:g} in {self.generations} generations."
        advice = "To continue, raise generations or lower gain."
        return state.stop_if(is_stalled, Stop("no_gain", f"{message} {advice}"))

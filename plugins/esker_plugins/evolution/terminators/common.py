"""The check interval and the advice that several terminators share."""

from collections import deque

from esker import Array, State, Vector

RESTART_ADVICE = "If it may be a local minimum, run again with a larger popsize or sigma0."


def compute_check_interval(history: deque[Vector]) -> int:
    """Return half the number of generations that a search needs for measurable progress."""
    return (history.maxlen or 2) // 2


def has_full_history(state: State) -> Array:
    """Return whether `history` is full, and holds nothing from before the run's reset."""
    return len(state.history) == state.history.maxlen and state.age >= len(state.history)

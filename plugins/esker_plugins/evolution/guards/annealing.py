"""Reduce sigma when the search stagnates on a rugged objective."""

from collections import deque

from esker import State, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.statistics import compute_improvement_probability

MIN_IMPROVEMENT_PROBABILITY = 0.58  # of newer over older values; random selection gives 0.5
MAX_SIGMA_GROWTH = 3  # between two checks; a faster one means that sigma is too small


@stateful("guard.anneal", "every previous_sigma")
@part
class Anneal:
    """Reduce sigma when the values vary, but have stopped improving.

    Among local minima much narrower than sigma, selection is random and sigma does a random walk.
    """

    factor: float = fields.number(0.3, "The factor on sigma, each time.", above=0, below=1)

    @hookimpl
    def start(self, history: deque[Vector], state: State) -> bool:
        self.every = history.maxlen or 1
        self.previous_sigma = state.sigma
        return not ("noise" in state.filled_slots or state.status.constraint_layout.size)

    @hookimpl
    def adjust(self, state: State) -> None:
        recent = list(state.history)
        has_ties = any(ranked.item(0) == ranked.item(len(ranked) // 2) for ranked in recent)
        if (
            not has_ties
            and state.sigma < MAX_SIGMA_GROWTH * self.previous_sigma
            and compute_improvement_probability(recent) < MIN_IMPROVEMENT_PROBABILITY
        ):
            state.rescale(self.factor)
        self.previous_sigma = state.sigma

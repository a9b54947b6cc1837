"""Elitist selection, in which the parents compete with their offspring."""

from functools import lru_cache

from esker import (
    Array,
    CompositionError,
    Namespace,
    Rows,
    Signals,
    State,
    Vector,
    Weights,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.selectors.ranked import compute_log_preferences


@stateful("selector.plus", "parent_count survivor_count")
@part
class Plus:
    """Elitist (μ + λ) selection: keep the best μ of the parents and the offspring.

    Schwefel, Numerische Optimierung von Computer-Modellen (1977). It publishes "trials", the
    number of offspring, and "success", the fraction that was at least as good as the best parent.
    """

    parents: int | None = fields.count(None, "μ. The default is half the popsize, and at least 1.")

    provides = ("success", "trials", "parents")
    supports_batch = True

    @hookimpl
    def propose(self, mean: Vector, state: State, xp: Namespace) -> Array:
        """The first parent is x0, which is evaluated unless it was injected with its value."""
        if state.min_age or any((rows.x == mean).all(axis=1).any() for rows in state.injected):
            return None
        return xp.keep_if(state.age == 0, xp.to_row(mean))

    @hookimpl
    def start(self, popsize: int, signals: Signals) -> None:
        signals["parents"] = self.parent_count = self.parents or max(1, popsize // 2)
        self.survivor_count = 0

    @hookimpl
    def select(self, order: Rows, signals: Signals, state: State, xp: Namespace) -> Weights:
        row_count = order.shape[-1]
        trial_count = row_count - self.survivor_count
        # The best parent is the first row after the samples, so they precede it in a tie.
        success_count = xp.find_index(order, state.popsize) if self.survivor_count else 0
        signals["trials"] = xp.if_else(state.age > 0, trial_count, 0) if self.survivor_count else 0
        signals["success"] = success_count / trial_count
        self.survivor_count = min(self.parent_count, row_count)
        return _compute_parent_weights(self.survivor_count, row_count)


def reject_single_parent(part_description: str, signals: Signals) -> None:
    """Raise an error under (1 + λ) selection, for a part that learns from the selected steps."""
    if signals.get("parents") == 1:
        raise CompositionError(
            f'{part_description} does not support selector="plus" with one parent: while the '
            "parent survives, the selected step is 0 and the distribution collapses. Set "
            'popsize >= 4 and leave `parents` unset, or use the preset "one-plus-one-cma".'
        )


@lru_cache(maxsize=64)
def _compute_parent_weights(parent_count: int, row_count: int) -> Weights:
    preferences = compute_log_preferences(parent_count, row_count).clip(min=0)
    return Weights.of(preferences, survivors=parent_count)

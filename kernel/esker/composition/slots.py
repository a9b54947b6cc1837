"""A slot is a role in a composition. The core declares eight, and plugins register the others."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from esker.core.discovery import COMMON_ARGUMENTS, HOOK_SPECS
from esker.core.domain import ConstraintLayout, Domain

# The kinds under which compositions, schedules and conditions are registered.
PRESET, SCHEDULE, CONDITION = "preset", "schedule", "condition"
PROPOSER = "proposer"
LAYER_HOOKS = ("wrap_search", "propose_points", "plan_restart", "repair_points")


class SlotFacts(NamedTuple):
    """What decides whether a slot is active."""

    domain: Domain
    constraint_layout: ConstraintLayout
    filled_slots: Collection[str]


class Slot(NamedTuple):
    """One role in an algorithm. Pass it to `register` to add a slot of your own."""

    hook: str  # each part in the slot implements it
    order: int  # parts are called in ascending order, and each layer wraps those before it
    description: str
    is_required: bool = False
    allows_multiple: bool = False
    is_active: Callable[[SlotFacts], bool] = lambda facts: True  # if not, its part costs nothing
    required_for: str = ""  # the problem feature for which the slot must be filled, if active
    is_inferred: bool = True  # if not, a part must name the slot in its attribute `slot`
    wrap_loop: Callable[[Any], Any] | None = None  # returns a search around the `LoopSearch`
    requirement: str = ""  # `is_active` in words, for a slot whose part is a phase

    @property
    def is_layer(self) -> bool:
        """Whether its part works outside of the loop. It may then implement `wrap_search`."""
        return self.hook in LAYER_HOOKS

    @property
    def is_in_loop(self) -> bool:
        return HOOK_SPECS[self.hook].common_arguments == COMMON_ARGUMENTS

    def accepts_hooks(self, hooks: Collection[str]) -> bool:
        return self.hook in hooks or (self.is_layer and "wrap_search" in hooks)


CORE_SLOTS = frozendict(
    sampler=Slot("sample", 10, "draws standard normal steps", is_required=True),
    selector=Slot("select", 20, "assigns weights to the ranked samples", is_required=True),
    mean=Slot("update_mean", 30, "updates the mean", is_required=True),
    step_size=Slot("update_step_size", 40, "adapts sigma", is_required=True),
    covariance=Slot("update_covariance", 50, "adapts the covariance", is_required=True),
    boundary=Slot(
        "handle_boundary",
        60,
        "keeps the points within the bounds",
        is_required=True,
        is_active=lambda facts: facts.domain.has_bounds,
    ),
    terminator=Slot("terminate", 200, "ends a run that has converged", allows_multiple=True),
    proposer=Slot("propose_points", 301, "searches first, until it stops"),
)

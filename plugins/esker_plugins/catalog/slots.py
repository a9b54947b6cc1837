"""The slots beyond the core's. The catalog registers them."""

from esker import Slot
from esker_plugins.evolution.noise.parent_reevaluation import ParentReevaluation
from esker_plugins.multiobjective.catalog import SLOTS as MULTIOBJECTIVE_SLOTS
from esker_plugins.scheduling.projection import LINEAR_CONSTRAINTS_SLOT

SLOTS = {
    "constraint_handler": Slot(
        "penalize",
        70,
        "ranks points by value and constraints together",
        is_active=lambda facts: facts.constraint_layout.size > 0,
        required_for="constraints",
    ),
    "surrogate": Slot(
        "evaluate", 80, "saves evaluations with a model of the objective", is_inferred=False
    ),
    "noise": Slot("evaluate", 90, "handles a noisy objective", wrap_loop=ParentReevaluation),
    "categories": Slot(
        "sample_labels",
        100,
        "samples and adapts the categorical variables",
        is_active=lambda facts: bool(facts.domain.choices),
        required_for="categorical variables",
    ),
    "guard": Slot(
        "adjust", 110, "corrects the distribution after each update", allows_multiple=True
    ),
    "integers": Slot(
        "adjust",
        120,
        "keeps the integer variables changing as sigma shrinks",
        is_active=lambda facts: facts.domain.grid is not None,
    ),
    "restart": Slot("wrap_search", 300, "starts the loop again when it stops"),
    "opening": Slot("wrap_search", 310, "runs a local search first"),
    "model": Slot(
        "wrap_search",
        315,
        "searches with fitted models of the outputs, before the other searches",
        is_active=lambda facts: facts.domain.objective_count == 1,
    ),
    "sweep": Slot("wrap_search", 320, "interrupts the search to search along each variable"),
    "polish": Slot("wrap_search", 330, "refines the best point at the end"),
    "recommender": Slot(
        "wrap_search",
        340,
        "chooses the result under noise, and estimates its value",
        is_active=lambda facts: "noise" in facts.filled_slots,
    ),
    "cache": Slot(
        "wrap_search",
        345,
        "reuses the result of a point that was evaluated before",
        is_active=lambda facts: "noise" not in facts.filled_slots,
    ),
    "chooser": Slot("wrap_search", 350, "configures the other slots for the problem"),
    **MULTIOBJECTIVE_SLOTS,
    "linear_constraints": LINEAR_CONSTRAINTS_SLOT,
}

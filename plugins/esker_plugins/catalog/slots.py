"""The slots beyond the core's. The catalog registers them."""

from esker import Slot
from esker_plugins.evolution.noise.parent_reevaluation import ParentReevaluation
from esker_plugins.proposers.bayesian import hookspecs  # noqa: F401 (it declares the hooks)


def _create_noise_slot(order: int, description: str) -> Slot:
    return Slot(
        "propose_points",
        order,
        description,
        is_active=lambda facts: "noise" in facts.filled_slots,
        requirement="Noise has been detected or declared.",
    )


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
    "restart": Slot("plan_restart", 300, "starts the loop again when it stops"),
    "opening": Slot("propose_points", 310, "runs a local search first"),
    "model": Slot(
        "propose_points",
        315,
        "searches with fitted models of the outputs, before the other searches",
        is_active=lambda facts: facts.domain.objective_count == 1,
        requirement="There is one objective.",
    ),
    "design": Slot("sample_design", 316, "chooses the first points of the Bayesian search"),
    "regression": Slot("fit_regression", 317, "models an output for the Bayesian search"),
    "acquisition": Slot("score_candidates", 318, "scores the candidates of the Bayesian search"),
    "global_search": Slot("propose_points", 319, "searches the whole space with a model of it"),
    "sweep": Slot("propose_points", 320, "interrupts the search to search along each variable"),
    "averaging": _create_noise_slot(325, "searches by regression where noise dominates"),
    "polish": Slot("propose_points", 330, "refines the best point at the end"),
    "estimator": _create_noise_slot(335, "estimates the result under noise with the regression"),
    "recommender": _create_noise_slot(340, "estimates the result under noise by repeating it"),
    "cache": Slot(
        "propose_points",
        345,
        "reuses the result of a point that was evaluated before",
        is_active=lambda facts: "noise" not in facts.filled_slots,
        requirement="No noise has been detected or declared.",
    ),
    "chooser": Slot("propose_points", 350, "configures the other slots for the problem"),
    "multiobjective": Slot(
        "propose_points",
        360,
        "searches for the Pareto front of several objectives",
        is_active=lambda facts: facts.domain.objective_count > 1,
        requirement="There are several objectives.",
    ),
    "linear_constraints": Slot(
        "repair_points",
        1000,
        "keeps every evaluated point within the known constraints",
        is_active=lambda facts: bool(
            facts.domain.linear_constraints or facts.domain.has_known_function
        ),
        required_for="linear constraints",
        requirement="A constraint is linear, or has keep_feasible.",
    ),
}

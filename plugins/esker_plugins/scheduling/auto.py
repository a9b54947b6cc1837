"""The default schedule. Each phase names a slot, and is left out if that is empty.

A request for points goes to the first phase that is eligible and has any. The conditions are in
`conditions.py`, and `esker show auto` prints them in words.
"""

from esker import Phase

DEFAULT_SCHEDULE = (
    # These precede any schedule.
    Phase("linear_constraints", mode="supervising"),
    Phase("chooser", mode="supervising"),
    Phase("cache", mode="supervising"),
    Phase("estimator", mode="supervising"),
    Phase("recommender", mode="supervising", after="repeats-due"),
    # These interrupt the search.
    Phase("polish", mode="concurrent", after="search-ending"),
    Phase("proposer"),
    # The search: a global model beside local ones, then gradients, then the evolution strategy.
    Phase(
        "global_search",
        mode="concurrent",
        requires=[
            "few-evaluations",
            "model-is-applicable",
            "bounded",
            "value-only",
        ],
        after="global-search-due",
    ),
    Phase("multiobjective", mode="concurrent"),
    Phase("sweep", mode="concurrent", requires="budget-allows-gradients", after="first-steps-done"),
    Phase(
        "model",
        requires="model-is-applicable",
        until=[
            "local-search-ended",
            "restarts-unsuccessful",
            "noise-limited",
            "model-limit",
            "gradients-are-faster",
        ],
        unless=["remaining-budget-low", "noisy-equalities"],
    ),
    Phase("averaging", requires=["model-is-applicable", "limited"], until="signal-is-strong"),
    Phase("opening", mode="concurrent", requires="budget-allows-gradients"),
    Phase("esker.evolution-strategy", until="converged"),
)

"""The end of a multi-objective run that has no budget and no time limit."""

import math

import numpy as np

from esker import Points, Stop, stateful
from esker_plugins.multiobjective.ordering import compute_hypervolume
from esker_plugins.multiobjective.working_front import WorkingFront

TOLERANCE = 1e-3
MIN_RESULT_COUNT = 100  # per variable, before the first check
MAX_VIOLATION_RATIO = 0.9  # between two checks, of a run that still approaches feasibility


@stateful("multiobjective.convergence-test", "next_result_count objectives violation")
class ConvergenceTest:
    """Stop when doubling the evaluation count has added less than 0.1% to the hypervolume."""

    def __init__(self, n: int) -> None:
        self.next_result_count = MIN_RESULT_COUNT * (n + 1)
        self.objectives: Points | None = None  # of the front at the previous check
        self.violation = math.inf

    def check(self, front: WorkingFront, result_count: int) -> Stop | None:
        if result_count < self.next_result_count:
            return None
        front.update()
        previous_objectives, previous_violation = self.objectives, self.violation
        self.next_result_count, self.objectives = 2 * result_count, front.members.objectives
        self.violation = float(front.least_infeasible.violations.min(initial=math.inf))
        if previous_objectives is None:
            return None
        if not len(front):
            if self.violation < MAX_VIOLATION_RATIO * previous_violation:
                return None
            return Stop(
                "stagnation", "No feasible point was found. Set a budget to continue.", False
            )
        before, after = (
            compute_hypervolume(front.scaling.apply(objectives), np.zeros(objectives.shape[1]))
            for objectives in (previous_objectives, self.objectives)
        )
        if after > (1 + TOLERANCE) * before:
            return None
        reason = f"The last half of the evaluations added less than {TOLERANCE:.1%} of hypervolume."
        return Stop("hypervolume", f"{reason} Set a budget to continue.")

"""The incumbent, the counts, and the limits that hold for every strategy."""

import math
import time
from typing import Any

from esker.core.domain import ConstraintLayout
from esker.core.types import Points, Stop, Vector
from esker.search.archive import Archive
from esker.search.evaluations import Evaluations
from esker.search.ordering import Ordering
from esker.search.protocol import Recommendation


class RunTracker:
    """Values are those that the search sees: lower is better, and a failure is +inf."""

    front_estimate: tuple[Evaluations, Points] | None = None

    def __init__(self, layout: ConstraintLayout) -> None:
        self.ordering = Ordering(layout)
        self.archive: Archive | None = None
        self.is_noisy = False  # then a feasible recommendation replaces the best evaluation
        self.set_limits()
        self.clear()

    def set_limits(
        self, budget: float = math.inf, target: float = -math.inf, max_time: float = math.inf
    ) -> None:
        self.budget, self.target, self.max_time = budget, target, max_time
        self.deadline = time.monotonic() + max_time

    def clear(self) -> None:
        self.evaluation_count = self.issued_count = self.failure_count = 0
        self.deadline = time.monotonic() + self.max_time
        self.clear_incumbent()

    def clear_incumbent(self) -> None:
        self.ordering.clear()
        self.best_point: Vector | None = None
        self.best_value = self.best_violation = math.inf
        self.best_constraints: Vector | None = None
        self.best_details: Any = None
        self.best_id = 0
        self.recommendation: Recommendation | None = None
        self.front_estimate = None

    def update_incumbent(self, evaluations: Evaluations) -> None:
        """Keep the best row, if it is better than the incumbent. Rows are sorted by id."""
        values, constraints = evaluations.values, evaluations.constraints
        row: Any = values.argmin() if constraints is None else self.ordering.rank(evaluations)[0]
        value = values.item(row)
        estimate = self.recommendation if self.is_noisy else None
        if (value > self.best_value or estimate) and not self.best_violation:
            return
        best_constraints = None if constraints is None else constraints[row]
        key, point_id = self.ordering.get_key(value, best_constraints), evaluations.ids[row]
        if estimate:  # an infeasible estimate yields to any feasible evaluation
            if not (key[0] or estimate.overrides_feasible):
                point = evaluations.points[row].copy()
                self.set_recommendation(Recommendation(point, value, 0, best_constraints, math.inf))
        # The id breaks ties, so that the order of the tells has no effect.
        elif (*key, point_id) < (self.best_violation, self.best_value, self.best_id) and (
            value < math.inf
        ):
            self.best_point, self.best_id = evaluations.points[row].copy(), point_id
            self.best_violation, self.best_value = key
            self.best_constraints = best_constraints
            self.best_details = evaluations.details and evaluations.details[row]

    def calibrate_ordering(self, batch: Evaluations) -> None:
        """Call it with complete batches only, so that the order of the tells has no effect."""
        if batch.constraints is not None and self.ordering.calibrate(batch.constraints):
            self.best_violation = self.ordering.get_key(self.best_value, self.best_constraints)[0]
            self.update_incumbent(batch)

    def set_recommendation(self, recommendation: Recommendation) -> None:
        """Keep a feasible point, and the noise that an earlier estimate has measured."""
        key = self.ordering.get_key(recommendation.value, recommendation.constraints)
        error, previous = recommendation.standard_error, self.recommendation
        if key[0] and not (self.best_violation or recommendation.overrides_feasible):
            assert self.best_point is not None
            key = self.best_violation, self.best_value
            incumbent = self.best_point, self.best_value, error, self.best_constraints, math.inf
            recommendation = previous or Recommendation(*incumbent)
        if not recommendation.standard_error > 0:  # equal values, or only one
            error = error if error > 0 or previous is None else previous.standard_error
            recommendation = recommendation._replace(standard_error=error)
        self.recommendation, self.best_details = recommendation, None
        self.best_point, self.best_constraints = recommendation.point, recommendation.constraints
        self.best_violation, self.best_value = key

    def check_limits(self) -> Stop | None:
        if self.best_value <= self.target and not self.best_violation:
            margin = self.recommendation.target_margin if self.recommendation else 0.0
            margin = math.inf if self.is_noisy and not self.recommendation else margin
            if self.best_value + margin <= self.target:
                return Stop("target", "The target value was reached.")
        if self.evaluation_count >= self.budget:
            reason = f"The budget of {self.budget} evaluations is used up."
            return Stop("budget", f"{reason} A larger budget may improve the result.")
        if self.deadline < math.inf and time.monotonic() >= self.deadline:
            reason = f"The time limit of {self.max_time:g} s was reached."
            return Stop("max_time", f"{reason} A larger max_time may improve the result.")
        return None

    def __getstate__(self) -> dict[str, Any]:
        # Time does not count while a run is saved.
        return vars(self) | {"deadline": self.deadline - time.monotonic()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, deadline=attributes["deadline"] + time.monotonic())

"""The user's constraint functions and scipy's constraint objects, as one function of x."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Matrix, Vector
from esker.errors import InputError
from esker_runtime.problem.evaluation import Evaluation, as_evaluation, read_constraint_values
from esker_runtime.problem.linear import multiply_matrix
from esker_runtime.problem.validation import to_float_array


class ConstraintSpec(NamedTuple):
    """lower <= function(x, *args) <= upper."""

    function: Callable[..., Any]
    lower: Any
    upper: Any
    args: tuple[Any, ...] = ()
    keeps_feasible: bool = False  # of a nonlinear constraint; a linear one always does


class Constraints:
    def __init__(self, inequalities: Any, equalities: Any, space: Any = None) -> None:
        self.variable_names = list(space) if isinstance(space, Mapping) else []
        self.equality_slack = 0.0  # of a linear one, relative to its terms
        self.specs = [
            _create_spec(constraint, lower)
            for group, lower in ((inequalities, -np.inf), (equalities, 0.0))
            for constraint in (group if isinstance(group, list | tuple) else [group])
            if constraint is not None
        ]

    def get_linear_blocks(self) -> list[tuple[Matrix, Vector, Vector]]:
        """Return A, lb and ub of each `LinearConstraint`."""
        return [spec.args for spec in self.specs if spec.function is multiply_matrix]

    def compute_known_violation(self, x: Any) -> float:
        """Return the total violation of the constraints with `keep_feasible`. NaN counts as inf."""
        specs = [spec for spec in self.specs if spec.keeps_feasible]
        values = self.evaluate_functions(x, specs)[0]
        return sum(max(value, 0.0) if value == value else np.inf for value in values)

    def __bool__(self) -> bool:
        return bool(self.specs)

    def evaluate_functions(
        self, x: Any, specs: list[ConstraintSpec] | None = None
    ) -> tuple[list[float], list[float]]:
        """Return the inequality values (feasible if <= 0) and the equality values at `x`."""
        inequalities: list[float] = []
        equalities: list[float] = []
        for function, lower, upper, args, _ in self.specs if specs is None else specs:
            point = x.copy()
            if function is multiply_matrix and self.variable_names:  # A has inactive columns too
                point = dict.fromkeys(self.variable_names, 0.0) | point
            slack = [self.equality_slack] * (function is multiply_matrix)
            values = read_constraint_values(function(point, *args, *slack))
            if len(lower) not in (1, len(values)):
                raise InputError(
                    f"A constraint returned {len(values)} values, but has {len(lower)} limits. "
                    "Pass one limit for all values, or one per value."
                )
            if upper == [0.0] and lower in ([-np.inf], upper):  # a plain function
                (equalities if lower == upper else inequalities).extend(values)
                continue
            for row, value in enumerate(values):
                low, high = lower[row % len(lower)], upper[row % len(upper)]
                if low == high:
                    equalities.append(value - high)
                    continue
                inequalities += [low - value] * (low > -np.inf) + [value - high] * (high < np.inf)
        return inequalities, equalities

    @staticmethod
    def merge_values(
        result: Any, values: tuple[list[float], list[float]] | Evaluation
    ) -> Evaluation:
        """Return the objective's `result`, with `values` before its own constraint values."""
        if isinstance(values, Evaluation):  # a constraint function raised
            return Evaluation(np.nan, [], None, [], values.error)
        evaluation, (inequalities, equalities) = as_evaluation(result), values
        evaluation.constraints = [*inequalities, *evaluation.constraints]
        evaluation.equalities = [*equalities, *evaluation.equalities]
        return evaluation

    def complete_evaluation(self, x: Any, result: Evaluation) -> Evaluation:
        return self.merge_values(result, self.evaluate_functions(x))


def _create_spec(constraint: Any, lower: float) -> ConstraintSpec:
    if callable(constraint):
        return ConstraintSpec(constraint, [lower], [0.0])
    kind = str(constraint.get("type")).lower() if isinstance(constraint, Mapping) else None
    if kind in ("eq", "ineq") and callable(constraint.get("fun")):
        upper = 0.0 if kind == "eq" else np.inf  # scipy's "ineq" is >= 0
        return ConstraintSpec(constraint["fun"], [0.0], [upper], tuple(constraint.get("args", ())))
    if not (hasattr(constraint, "lb") and (hasattr(constraint, "fun") or hasattr(constraint, "A"))):
        raise InputError(
            f"The constraint {constraint!r:.200} is not a function of x, nor scipy's "
            'LinearConstraint, NonlinearConstraint or {"type": ..., "fun": ...}. '
            "For limits on x, use bounds."
        )
    limits = (
        to_float_array("A constraint's limits", limit).ravel()
        for limit in (constraint.lb, constraint.ub)
    )
    low, high = np.broadcast_arrays(*limits)
    if not (low <= high).all():
        raise InputError(f"No value lies between a constraint's lb={low} and ub={high}. Swap them.")
    if hasattr(constraint, "fun"):
        keeps_feasible = bool(np.any(constraint.keep_feasible))
        if keeps_feasible and (low == high).any():
            raise InputError(
                f"A NonlinearConstraint with keep_feasible=True needs lb < ub, got lb={low} and "
                f"ub={high}. Widen it to a range, or remove keep_feasible."
            )
        return ConstraintSpec(constraint.fun, low.tolist(), high.tolist(), (), keeps_feasible)
    is_sparse = hasattr(constraint.A, "toarray")
    matrix = np.atleast_2d(
        to_float_array("A", constraint.A.toarray() if is_sparse else constraint.A)
    )
    if not np.isfinite(matrix).all() or np.isposinf(low).any() or np.isneginf(high).any():
        raise InputError(
            f"A LinearConstraint must have a finite A, lb < inf and ub > -inf, got "
            f"A={matrix!r:.200}, lb={low} and ub={high}."
        )
    arguments = matrix, np.resize(low, len(matrix)), np.resize(high, len(matrix))
    return ConstraintSpec(multiply_matrix, low.tolist(), high.tolist(), arguments)

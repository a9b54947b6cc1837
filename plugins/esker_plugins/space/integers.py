"""Round the integer variables of a point so that it stays within a polytope."""

import numpy as np
lazy from scipy.optimize import Bounds, LinearConstraint, milp

from esker import Rows, Vector
from esker_plugins.space.polytope import Polytope

VIOLATION_DIGIT_COUNT = 9  # beyond them, violations differ by rounding error
MAX_NODE_COUNT = 10_000  # a time limit would make a run depend on the clock


def round_integers(polytope: Polytope, point: Vector, columns: Rows) -> Vector | None:
    """Return a point near `point` with integers in `columns`, or None if there is none."""
    for choose_integers in (_round_greedily, _solve_integer_program):
        if (integers := choose_integers(polytope, point[: len(polytope.scales)], columns)) is None:
            return None
        rounded = point.copy()
        rounded[columns] = integers + 0.0
        if polytope.contains_points(rounded[None])[0]:
            return rounded
        if (valid := polytope.fix_columns(columns, integers).project_point(rounded)) is not None:
            return valid
    return None


def _round_greedily(polytope: Polytope, x: Vector, columns: Rows) -> Vector:
    """Take unit steps while they help. For a sum, that is the largest remainder method."""
    is_used = ~np.delete(polytope.matrix, columns, axis=1).any(axis=1)  # no real can adjust these
    is_equality = (np.arange(len(is_used)) >= polytope.inequality_count)[is_used]
    matrix, identity = polytope.matrix[np.ix_(is_used, columns)], np.eye(len(columns))
    integers, steps = np.rint(x[columns]), np.vstack((0 * identity[0], identity, -identity))
    for _ in columns:
        candidates = (integers + steps).clip(polytope.lower[columns], polytope.upper[columns])
        excess = candidates @ matrix.T - polytope.limits[is_used]
        violations = np.where(is_equality, abs(excess), excess.clip(0)).sum(axis=1)
        distances = (((candidates - x[columns]) / polytope.scales[columns]) ** 2).sum(axis=1)
        if not (row := np.lexsort((distances, violations.round(VIOLATION_DIGIT_COUNT)))[0]):
            break
        integers = candidates[row]
    return integers


def _solve_integer_program(polytope: Polytope, x: Vector, columns: Rows) -> Vector | None:
    """Minimise the sum of the distances t, with -t <= y - x <= t."""
    n, limits, identity = len(x), polytope.limits, np.eye(len(x))
    lower_limits = np.where(np.arange(len(limits)) < polytope.inequality_count, -np.inf, limits)
    matrix = np.hstack((polytope.matrix, 0 * polytope.matrix))
    distances = np.block([[identity, -identity], [-identity, -identity]])
    result = milp(
        np.append(np.zeros(n), 1 / polytope.scales),
        integrality=np.isin(np.arange(2 * n), columns).astype(int),
        bounds=Bounds(np.append(polytope.lower, 0 * x), np.append(polytope.upper, x + np.inf)),
        constraints=[
            LinearConstraint(matrix, lower_limits, limits),
            LinearConstraint(distances, -np.inf, np.append(x, -x)),
        ],
        options={"node_limit": MAX_NODE_COUNT},
    )
    return None if result.x is None else np.rint(result.x[columns])

"""The problems on which `check_part` runs a part: spheres with one feature each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import LinearConstraint

import esker
from esker.core.types import Points, Vector

N, LOWER, UPPER, START, OPTIMUM = 4, -1.0, 3.0, 2.5, 0.3
# It makes a sphere an ill-conditioned, non-separable quadratic.
DISTORTION = np.tril(np.ones((N, N))) * np.logspace(0, 1.5, N)[:, None]


def evaluate_sphere(x: Points) -> Any:
    return ((x - OPTIMUM) ** 2).sum(axis=-1)


def evaluate_failing_sphere(x: Points) -> Any:
    is_failure: Any = np.sin(1e4 * x.sum(axis=1)) > 0.8
    return np.where(is_failure, np.nan, evaluate_sphere(x))


class Problem(NamedTuple):
    description: str
    options: dict[str, Any]  # of `Optimizer`
    evaluate: Callable[[Points], Any] = evaluate_sphere
    first_solution_value: float = OPTIMUM  # of the first variable; the others are at OPTIMUM
    batch_count: int = 30  # for which each call of a hook is checked
    budget: int = 1500  # of each run, except that for progress
    applies_to_layers: bool = False  # a layer may support only some kinds of domain

    def compute_distance(self, x: Any) -> float:
        """Return the minimum squared distance to the solution, of one point or of several."""
        solution: Vector = np.array([self.first_solution_value, *[OPTIMUM] * (N - 1)])
        return float(((to_array(x) - solution) ** 2).sum(axis=-1).min(initial=np.inf))


def create_problems() -> list[Problem]:
    bounded = {"x0": np.full(N, START), "bounds": (LOWER, UPPER)}
    open_bounds = [(LOWER, None), (None, UPPER), (None, None), (LOWER, UPPER)]
    linear_constraint = LinearConstraint([[1, 0, 0, 0], [1, 1, 1, 1]], [1, -np.inf], [np.inf, 11])
    return [
        Problem("the sphere", bounded, batch_count=100),
        Problem(
            "an ellipsoid",
            bounded,
            lambda x: (((x - OPTIMUM) @ DISTORTION.T) ** 2).sum(axis=1),
            applies_to_layers=True,
        ),
        Problem(
            "the sphere with failed evaluations",
            bounded,
            evaluate_failing_sphere,
            applies_to_layers=True,
        ),
        Problem("the sphere with open bounds", bounded | {"bounds": open_bounds}),
        Problem(
            "the sphere with an integer variable",
            _create_space_options(esker.Int(-1, 3), 2),
            first_solution_value=0,
        ),
        Problem(
            "the sphere with a categorical variable",
            _create_space_options(esker.Choice([START, OPTIMUM, LOWER]), START),
        ),
        Problem(
            "the sphere with a constraint",
            bounded,
            lambda x: [esker.Evaluation(evaluate_sphere(p), constraints=[1 - p[0]]) for p in x],
            first_solution_value=1,
        ),
        Problem(
            "the sphere with linear constraints",
            bounded | {"constraints": linear_constraint},
            first_solution_value=1,
        ),
        Problem(
            "two spheres as objectives",
            bounded | {"objectives": 2},
            lambda x: np.stack((evaluate_sphere(x), evaluate_sphere(x - 0.05)), axis=1).tolist(),
            budget=120,
        ),
    ]


def to_array(points: Any) -> Points:
    """Return the numbers of a point or a batch, whether its variables are named or not."""
    if isinstance(points, list):
        return np.array([to_array(point) for point in points])
    return np.array(list(points.values()) if isinstance(points, dict) else points, dtype=float)


def _create_space_options(first_variable: Any, first_value: float) -> dict[str, Any]:
    floats = {f"x{index}": esker.Float(LOWER, UPPER) for index in range(1, N)}
    x0 = {"x0": first_value} | dict.fromkeys(floats, START)
    return {"x0": x0, "space": {"x0": first_variable} | floats}

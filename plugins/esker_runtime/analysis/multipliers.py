"""The gain from relaxing each active constraint or bound: its Lagrange multiplier."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from esker.core.types import Matrix, Vector
from esker_runtime.analysis.dataset import Dataset, Design
from esker_runtime.analysis.margins import compute_margin
from esker_runtime.analysis.sensitivity import LocalModel, ModelUnavailableError

MAX_ACTIVE_FRACTION = 1e-3  # of the ranges; a search stops slightly inside of a limit
MAX_RESIDUAL_FRACTION = 0.2  # of the objective's gradient
MIN_SINGULAR_VALUE = 1e-3  # of the unit normals
SAMPLE_COUNT = 100


class ActiveLimit(NamedTuple):
    name: str
    value: float
    direction: int  # of the change of `value` that relaxes it, or 0 for an equality
    gradient: Vector
    errors: Vector
    is_bound: bool


class Multiplier(NamedTuple):
    limit: ActiveLimit
    direction: int  # of the change that relaxes the limit, also for an equality
    gain: float  # the objective's improvement per unit of that change
    error: float  # two standard deviations


def estimate_multipliers(data: Dataset, design: Design, local: LocalModel) -> list[Multiplier]:
    """Solve the Karush-Kuhn-Tucker conditions along the continuous variables."""
    is_continuous = local.is_continuous
    limits = [
        limit._replace(gradient=limit.gradient * is_continuous, errors=limit.errors * is_continuous)
        for limit in find_active_limits(data, design, local)
        if (abs(limit.gradient) > limit.errors)[is_continuous].any()
    ]
    if not limits:
        return []
    gradient, errors = (array[0] * is_continuous for array in local.compute_gradients())
    descent = -local.outputs[0].sign * gradient
    normals = np.array([limit.gradient for limit in limits]).T  # (variables, limits)
    norms = np.linalg.norm(normals, axis=0)
    directions = np.array([limit.direction for limit in limits], float)
    if np.linalg.matrix_rank(normals / norms, MIN_SINGULAR_VALUE) < len(limits):
        raise ModelUnavailableError(
            "The active limits are linearly dependent, so no single one has a unique gain."
        )
    weights, residual = _solve_weights(normals / norms, directions, descent)
    if residual > MAX_RESIDUAL_FRACTION * np.linalg.norm(descent):
        raise ModelUnavailableError(
            "By the local model, the objective can still improve within the active limits, or "
            "does not depend on them. The gains are only defined at a constrained optimum."
        )
    generator, normal_errors = np.random.default_rng(0), np.array([e.errors for e in limits]).T
    samples = [
        _solve_weights(
            generator.normal(normals, normal_errors / 2) / norms,
            directions,
            generator.normal(descent, errors / 2),
        )[0]
        for _ in range(SAMPLE_COUNT)
    ]
    # At a point that is not exactly stationary, the residual adds to the error.
    weight_errors = np.hypot(2 * np.std(samples, axis=0), residual)
    return [
        Multiplier(limit, limit.direction or int(math.copysign(1, weight)), abs(weight), error)
        for limit, weight, error in zip(limits, weights / norms, weight_errors / norms, strict=True)
    ]


def find_active_limits(data: Dataset, design: Design, local: LocalModel) -> list[ActiveLimit]:
    """Return the constraints and bounds at or very near `design`."""
    limits, is_continuous = [], local.is_continuous
    distance = min(1, MAX_ACTIVE_FRACTION / local.step_fraction)  # in steps
    for output, gradient, errors in zip(local.outputs, *local.compute_gradients(), strict=True):
        if output.limit:
            value = float(output.values[design.row])
            margin, status = compute_margin(value, output.limit, data.equality_tolerance)
            reach = distance * np.linalg.norm((abs(gradient) - errors).clip(0)[is_continuous])
            if status == "active" or 0 <= margin <= reach:
                key = min(output.limit, key=lambda key: abs(output.limit[key] - value))
                direction, limit = {"min": -1, "max": 1, "equals": 0}[key], output.limit[key]
                limits.append(ActiveLimit(output.name, limit, direction, gradient, errors, False))
    axes = np.diag(local.steps)
    for variable, center, axis in zip(local.variables, local.center, axes, strict=True):
        for direction, bound in ((-1, variable.lower), (1, variable.upper)):
            if abs(variable.to_position(bound) - center) <= distance * axis.max():
                gradient = axis * (bound if variable.is_log else 1)
                limits.append(
                    ActiveLimit(variable.name, bound, direction, gradient, 0 * axis, True)
                )
    return limits


def _solve_weights(normals: Matrix, directions: Vector, descent: Vector) -> tuple[Vector, float]:
    """Fit `descent` by the columns of `normals`, each with the sign in `directions` unless 0."""
    signs = np.where(directions, directions, 1)
    is_equality, count = directions == 0, len(directions)
    solution, residual = nnls(np.hstack((normals * signs, -normals[:, is_equality])), descent)
    weights: Vector = solution[:count] * signs
    weights[is_equality] -= solution[count:]
    return weights, float(residual)

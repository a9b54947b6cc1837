"""The covariance of least-squares parameters, from the evaluations that a run has made."""

from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Matrix, Points, Rows, Vector
from esker_plugins.toolkit import SearchSpace
from esker_runtime.analysis.jacobian import JacobianEstimate, estimate_jacobian
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.residuals import MAX_VARIABLE_COUNT, get_scales, select_rows
from esker_runtime.problem.space_codec import SpaceCodec

MIN_SIGNAL_TO_NOISE = 10  # a smaller singular value of the Jacobian is not distinct from 0
MAX_NULL_ERROR = 3e-3  # relative to the largest singular value; above it, evaluations are lacking
MIN_UNDETERMINED_ERROR = 0.1  # relative to a parameter, or to its sigma0 if that is larger
COST_FACTORS = (np.inf, 1e8, 1e4, 1e2)  # of the least cost: the rows up to each are fitted
EXACT_FIT_TOLERANCE = 1e-7  # of the residuals' norm, relative to their change over one sigma0
BOUND_TOLERANCE = 1e-6  # in units of sigma0
MAX_LISTED_NAMES = 10


class Uncertainty(NamedTuple):
    covariance: Matrix  # of the numeric variables, in the user's units
    standard_errors: Any  # with the structure of x
    notes: list[str]  # sentences on what the standard errors do not show


class NormalInverse(NamedTuple):
    """(JᵀJ)⁺ in the user's units, and what the best point's residuals r imply."""

    matrix: Matrix
    is_undetermined: Rows  # a mask of the variables in the null space of J
    rank: int
    reducible_cost: float  # the decrease of |r|² in a Gauss-Newton step, or 0 for an exact fit


def estimate_uncertainty(
    codec: ArrayCodec | SpaceCodec,
    rows: list[Vector],
    best_point: Vector,
    has_constraints: bool,
    has_absolute_sigma: bool,
) -> Uncertainty | None:
    """Return s² (JᵀJ)⁻¹, or None if `rows` do not determine the Jacobian J at `best_point`.

    Each row is a point of the search followed by its residuals.
    """
    scales = get_scales(codec.variables)
    if not 0 < (n := len(scales)) <= MAX_VARIABLE_COUNT or len(rows) < n + 3:
        return None
    space = SearchSpace(codec.create_domain(), codec.create_initial_distribution())
    table, width = np.array(rows), len(best_point)
    points = space.round_points(np.vstack((best_point, table[:, :width])))
    is_active = (activity := space.find_active(points))[0, :n]
    is_comparable = (activity == activity[0]).all(axis=1) & (points == points[0])[:, n:].all(axis=1)
    points, residuals = points[is_comparable, :n], table[is_comparable[1:], width:]
    offsets = (points[1:] - points[0]) / scales
    costs = (residuals**2).sum(axis=1)
    best_residuals = residuals[np.linalg.norm(offsets, axis=1).argmin()]
    cost, unit_factors = best_residuals @ best_residuals, codec.compute_unit_factors(points[0])
    magnitudes = np.maximum(abs(points[0]) * (unit_factors == 1), scales) * unit_factors
    fits, near_count = [], 0
    # Far from the minimum, a few huge residuals can hide the Jacobian that the others show.
    for factor in COST_FACTORS:
        near = np.flatnonzero(costs / factor <= cost)
        if len(near) == near_count:
            continue
        near_count = len(near)
        selected = near[select_rows(offsets[near], costs[near], max(200, 4 * n))]
        if len(selected) < n + 3:
            break
        basis = _find_span(offsets[selected]) if has_constraints else np.eye(n)[:, is_active]
        if basis.size and (
            fit := estimate_jacobian(offsets[selected] @ basis, residuals[selected])
        ):
            fits.append((fit, (scales * unit_factors)[:, None] * basis))
    # More directions first, and then the smallest error.
    fits.sort(key=lambda pair: (-pair[1].shape[1], -np.linalg.slogdet(pair[0].whitening)[1]))
    inverses = (_invert_normal_matrix(*pair, best_residuals, magnitudes) for pair in fits)
    if (inverse := next(filter(None, inverses), None)) is None:
        return None
    covariance, is_undetermined, rank, reducible_cost = inverse
    degrees_of_freedom = len(best_residuals) - rank
    # An interpolation says nothing about the variance of the data.
    variance = cost / degrees_of_freedom if degrees_of_freedom > 0 else np.inf
    variance = 1.0 if has_absolute_sigma else variance
    covariance = covariance * variance if variance < np.inf else np.full_like(covariance, np.inf)
    covariance[is_undetermined] = covariance[:, is_undetermined] = np.nan
    covariance[is_undetermined, is_undetermined] = np.inf
    covariance = codec.expand_covariance(covariance)

    is_free = codec.variables.lower < codec.variables.upper
    names = np.array(codec.get_variable_names(), dtype=object)[is_free]
    notes = _describe_active_bounds(codec, np.where(is_active, points[0], np.nan), names, scales)
    if not (notes or space.grid) and reducible_cost > variance:
        cause = "is limited by a constraint or " * has_constraints + "has not converged"
        notes.append(f"The fit {cause}, so the standard errors are only approximate.")
    if is_undetermined.any():
        notes.append(
            f"The data do not determine {_join_names(names[is_undetermined])}: other values fit "
            "equally well. Fix a parameter, or add measurements that depend on it."
        )
    errors = codec.arrange_numbers(np.sqrt(covariance.diagonal()))
    if isinstance(codec, SpaceCodec):
        errors = {
            name: errors[name] for name in codec.decode(best_point[None])[0] if name in errors
        }
    return Uncertainty(covariance, errors, notes)


def _describe_active_bounds(
    codec: ArrayCodec | SpaceCodec, point: Vector, names: Any, scales: Vector
) -> list[str]:
    domain = codec.create_domain()
    listed = [
        f"the {side} bound of {name}"
        for side, bounds in (("lower", domain.lower), ("upper", domain.upper))
        for name in names[abs(point - bounds) <= BOUND_TOLERANCE * scales]
    ]
    return [
        f"The fit ends on {_join_names(listed)}, which the standard errors do not account for. "
        "Widen the bound, or fix the parameter."
    ] * bool(listed)


def _join_names(names: Any) -> str:
    extra_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {extra_count} more" * (extra_count > 0)


def _find_span(offsets: Points) -> Matrix:
    """Return orthonormal columns without the directions that linear equalities exclude."""
    _, singular_values, directions = np.linalg.svd(offsets, full_matrices=False)
    basis: Matrix = directions[singular_values > 1e-9 * singular_values[0]].T
    return basis


def _invert_normal_matrix(
    fit: JacobianEstimate, chain: Matrix, residuals: Vector, magnitudes: Vector
) -> NormalInverse | None:
    """Return None if J is too inaccurate to tell a null direction from a poorly determined one."""
    n, norm = chain.shape[1], np.linalg.norm(fit.jacobian, 2)
    whitened = fit.jacobian @ fit.whitening
    padded = np.vstack((whitened, np.zeros((max(0, n - len(whitened)), n))))
    left, ratios, right = np.linalg.svd(padded, full_matrices=False)
    directions, is_null = fit.whitening @ right.T, ratios < MIN_SIGNAL_TO_NOISE
    errors = 1 / np.linalg.norm(directions[:, is_null], axis=0)
    if is_null.all() or (errors > MAX_NULL_ERROR * norm).any():
        return None
    factors = chain @ directions / np.maximum(ratios, MIN_SIGNAL_TO_NOISE)
    covariance = factors[:, ~is_null] @ factors[:, ~is_null].T
    # Errors in J alone give the null space a much smaller share of a variance.
    null_variances = (factors[:, is_null] ** 2).sum(axis=1)
    is_undetermined = null_variances > covariance.diagonal()
    cost, rank = float(residuals @ residuals), int(np.count_nonzero(~is_null))
    if cost**0.5 <= EXACT_FIT_TOLERANCE * np.linalg.svd(fit.jacobian, compute_uv=False)[rank - 1]:
        return NormalInverse(covariance, is_undetermined, rank, 0.0)
    min_errors = np.sqrt(null_variances * cost / len(residuals))
    if (
        is_undetermined.any()
        and (min_errors < MIN_UNDETERMINED_ERROR * magnitudes)[is_undetermined].all()
    ):
        return None
    projections = residuals @ left[: len(residuals), ~is_null]
    return NormalInverse(covariance, is_undetermined, rank, float(projections @ projections))

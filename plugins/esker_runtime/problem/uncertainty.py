"""The covariance of least-squares parameters, from the evaluations that a run has made."""

from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Matrix, Points, Vector
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.jacobian import JacobianEstimate, estimate_jacobian
from esker_runtime.problem.residuals import MAX_VARIABLE_COUNT, get_scales, select_rows
from esker_runtime.problem.space_codec import SpaceCodec

MIN_SIGNAL_TO_NOISE = 10  # a smaller singular value of the Jacobian is not distinct from 0
MAX_NULL_ERROR = 3e-3  # relative to the largest singular value; above it, evaluations are lacking
MAX_LISTED_NAMES = 10


class Uncertainty(NamedTuple):
    covariance: Matrix  # of the numeric variables, in the user's units
    standard_errors: Any  # with the structure of x
    undetermined_names: list[str]

    def describe_undetermined(self) -> str:
        names = self.undetermined_names
        extra_count = len(names) - MAX_LISTED_NAMES
        listed = ", ".join(names[:MAX_LISTED_NAMES]) + f" and {extra_count} more" * (
            extra_count > 0
        )
        return (
            f"The data do not determine {listed}: other values fit equally well. Fix a parameter, "
            "or add measurements that depend on it."
        )


def estimate_uncertainty(
    codec: ArrayCodec | SpaceCodec, rows: list[Vector], best_point: Vector, has_constraints: bool
) -> Uncertainty | None:
    """Return s² (JᵀJ)⁻¹, or None if `rows` do not determine the Jacobian J at `best_point`.

    Each row is a point of the search followed by its residuals.
    """
    scales = get_scales(codec.variables)
    if not 0 < (n := len(scales)) <= MAX_VARIABLE_COUNT or len(rows) < n + 3:
        return None
    table, width = np.array(rows), len(best_point)
    table = table[(table[:, n:width] == best_point[n:]).all(axis=1)]  # the same categories
    points, residuals = np.vstack((best_point, table[:, :width]))[:, :n], table[:, width:]
    if grid := codec.create_domain().grid:
        points[:, grid.columns] = grid.to_positions(grid.to_integers(points[:, grid.columns]))
    offsets = (points[1:] - points[0]) / scales
    costs = (residuals**2).sum(axis=1)
    selected = select_rows(offsets, costs, max(200, 4 * n))
    if len(selected) < n + 3:
        return None
    basis = _find_span(offsets[selected]) if has_constraints else np.eye(n)
    if not basis.size or not (
        fit := estimate_jacobian(offsets[selected] @ basis, residuals[selected])
    ):
        return None
    chain = (scales * codec.compute_unit_factors(points[0]))[:, None] * basis
    if (inverse := _invert_normal_matrix(fit, chain)) is None:
        return None
    covariance, is_undetermined, rank = inverse
    if (degrees_of_freedom := residuals.shape[1] - rank) > 0:
        covariance *= costs[np.linalg.norm(offsets, axis=1).argmin()] / degrees_of_freedom
    else:  # an interpolation says nothing about the variance of the data
        covariance[:] = np.inf
    covariance[is_undetermined] = covariance[:, is_undetermined] = np.nan
    covariance[is_undetermined, is_undetermined] = np.inf
    covariance = codec.expand_covariance(covariance)
    free = np.flatnonzero(codec.variables.lower < codec.variables.upper)
    names = codec.get_variable_names()
    errors = codec.arrange_numbers(np.sqrt(covariance.diagonal()))
    return Uncertainty(covariance, errors, [names[j] for j in free[is_undetermined]])


def _find_span(offsets: Points) -> Matrix:
    """Return orthonormal columns without the directions that linear equalities exclude."""
    _, singular_values, directions = np.linalg.svd(offsets, full_matrices=False)
    basis: Matrix = directions[singular_values > 1e-9 * singular_values[0]].T
    return basis


def _invert_normal_matrix(fit: JacobianEstimate, chain: Matrix) -> tuple[Matrix, Any, int] | None:
    """Return chain (JᵀJ)⁺ chainᵀ, a mask of the variables in the null space of J, and its rank."""
    n = chain.shape[1]
    whitened = fit.jacobian @ fit.whitening
    padded = np.vstack((whitened, np.zeros((max(0, n - len(whitened)), n))))
    _, ratios, right = np.linalg.svd(padded, full_matrices=False)
    directions, is_null = fit.whitening @ right.T, ratios < MIN_SIGNAL_TO_NOISE
    errors = 1 / np.linalg.norm(directions[:, is_null], axis=0)
    if (errors > MAX_NULL_ERROR * np.linalg.norm(fit.jacobian, 2)).any():
        return None
    factors = chain @ directions / np.maximum(ratios, MIN_SIGNAL_TO_NOISE)
    covariance = factors[:, ~is_null] @ factors[:, ~is_null].T
    # Errors in J alone give the null space a much smaller share of a variance.
    is_undetermined = (factors[:, is_null] ** 2).sum(axis=1) > covariance.diagonal()
    return covariance, is_undetermined, int(np.count_nonzero(~is_null))

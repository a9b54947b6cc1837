"""What the models say about the minimum: its location under noise, and its shape."""

import numpy as np

from esker import InitialDistribution, Matrix, Vector
from esker_plugins.proposers.trust_region.local_fit import LocalFit
from esker_plugins.proposers.trust_region.local_search import TrustRegionSearch
from esker_plugins.proposers.trust_region.training_set import MAX_ROW_COUNT
from esker_plugins.space.search_space import SearchSpace

MAX_ESTIMATE_DISTANCE = 2.0  # in radii; farther away, the models only extrapolate
STEP_RADII = (0.25, 0.5, 1)  # of the candidates for the estimate
CORRELATION_JITTER = 1e-12


def estimate_best_point(local: TrustRegionSearch) -> Vector:
    """Return the point that the models rank best with some confidence.

    The models do not see failures, and misplace an inequality's boundary, so only an evaluated
    point is safe from those. An equality holds only at a step.
    """
    data, space = local.data, local.space
    if (fit := local.fit) is None or not len(data.points):
        return local.center
    has_failures = data.observation_count > len(data.points) < MAX_ROW_COUNT // 2
    is_evaluated = bool(has_failures or data.constraint_count) and not data.has_equalities
    steps = [] if is_evaluated else [fit.solve_step(space, None, r) for r in STEP_RADII]
    points = np.array([fit.frame.center, *(step.point for step in steps if step)])
    if is_evaluated:
        violations = data.compute_violations(data.outputs).sum(axis=1)
        distances = np.linalg.norm(fit.frame.encode_features(data.features), axis=1)
        distances[violations > violations.min()] = np.inf
        points = data.points[distances <= max(MAX_ESTIMATE_DISTANCE, distances.min())]
    displacements = fit.frame.encode_points(space, points)
    merit = max([fit.merit, *(step.merit for step in steps if step)], key=lambda m: m.penalty)
    row = int(fit._replace(merit=merit).predict_gains(displacements, -1.0).argmax())
    if data.has_equalities and not is_evaluated:
        row = max(row, min(2, len(points) - 1))
    point: Vector = points[row]
    return point


def fit_distribution(local: TrustRegionSearch) -> InitialDistribution:
    """Return a distribution with the centre, the radius and the shape of the trust region."""
    space, initial, reals = local.space, local.context.initial, local.space.real_columns
    covariance = np.diag((min(local.radius, 1) * space.sigma0) ** 2)
    if 0 < len(reals) == len(local.metric):
        # The metric corrects the square root of the conditioning, and the covariance all of it.
        axes, lengths, _ = np.linalg.svd(local.metric)
        lengths = local.radius * lengths[-1] * (lengths / lengths[-1]) ** 2
        factor = space.sigma0[reals, None] * space.basis @ axes * lengths.clip(max=1)
        covariance[np.ix_(reals, reals)] = factor @ factor.T
    deviations, sigma = np.sqrt(covariance.diagonal()), local.radius * initial.sigma
    correlation = None
    if local.context.composition.provides("correlations"):
        correlation = covariance / np.outer(deviations, deviations)
        correlation += CORRELATION_JITTER * np.eye(len(deviations))
    return initial.move_to(local.center)._replace(
        sigma=sigma, coordinate_scaling=deviations / sigma, correlation=correlation
    )


def factor_inverse_hessian(space: SearchSpace, fit: LocalFit) -> Matrix | None:
    """Return F with F'F = H⁻¹, if H is positive definite. With residuals, H is 2 J'J."""
    k, (_, gradients, hessians) = space.continuous_count, fit.model.mean
    if k < len(space.sigma0):
        return None
    gradients = gradients[:, :k]
    if fit.merit.residual_count:
        hessian = 2 * gradients.T @ gradients
    else:  # the second term undoes the logarithmic transform
        hessian = hessians[0, :k, :k] + fit.model.warps[0] * gradients.T @ gradients
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    is_definite = eigenvalues[0] > 0
    return (fit.frame.directions @ eigenvectors / np.sqrt(eigenvalues)).T if is_definite else None

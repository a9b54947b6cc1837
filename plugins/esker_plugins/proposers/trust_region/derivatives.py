"""Derivatives at the best point, for standard errors and for starting an evolution strategy."""

from typing import NamedTuple

import attrs
import numpy as np

from esker import Matrix, Vector
from esker_plugins.proposers.trust_region.frame import build_frame
from esker_plugins.proposers.trust_region.local_fit import fit_locally
from esker_plugins.proposers.trust_region.local_search import TrustRegionSearch

# In units of sigma0. Differences over shorter distances are mostly rounding error.
MIN_DISTANCE = 1e-6


class Derivatives(NamedTuple):
    """With respect to the n numbers, along the continuous directions that keep the equalities."""

    point: Vector
    gradient: Vector  # (n,)
    hessian: Matrix  # (n, n); the Gauss-Newton matrix 2 J'J if there are residuals
    constraint_jacobian: Matrix  # (m, n)
    residual_jacobian: Matrix  # (r, n)


def estimate_derivatives(search: TrustRegionSearch) -> Derivatives | None:
    """Fit the models at the best point. Return None unless the archive has p other points."""
    archive, domain = search.archive, search.domain
    k, p, count = len(search.metric), domain.feature_count, archive.residual_count
    if len(archive.points) <= p:
        return None
    best = archive.find_best_row()
    distances = np.linalg.norm(archive.features - archive.features[best], axis=1)
    rows = np.flatnonzero(distances > MIN_DISTANCE)
    if len(rows) < max(p, 1):
        return None
    # The radius is the least at which the near points span every continuous direction.
    offsets = (archive.features[rows] - archive.features[best])[:, :k]
    for radius in np.geomspace(10 * MIN_DISTANCE, 1, 11):
        near = offsets[distances[rows] < 30 * radius]
        if (np.linalg.eigvalsh(near.T @ near) > (0.1 * radius) ** 2).all():
            break
    frame = build_frame(domain, archive.points[best], float(radius), np.eye(k))
    subset = attrs.evolve(archive, features=archive.features[rows], outputs=archive.outputs[rows])
    fit = search.fit
    for turn in range(4):  # each fit moves the hyperparameters by one level
        subset.observation_count = turn
        fit = fit_locally(subset, frame, archive.outputs[best], fit, search.is_noisy)
    assert fit is not None

    chain = np.zeros((k, len(domain.sigma0)))  # change of x -> d
    chain[:, domain.real_columns] = domain.basis.T / (radius * domain.sigma0[domain.real_columns])
    jacobian = fit.model.mean.gradients[:, :k] @ chain
    residual_jacobian = jacobian[:count]
    if count:
        gradient = 2 * archive.outputs[best, -count:] @ residual_jacobian
        hessian = 2 * residual_jacobian.T @ residual_jacobian
    else:
        gradient, hessian = jacobian[0], chain.T @ fit.model.mean.hessians[0, :k, :k] @ chain
        hessian += fit.model.warps[0] * np.outer(gradient, gradient)  # undoes the transform
    point = archive.points[best].copy()
    return Derivatives(point, gradient, hessian, jacobian[count or 1 :], residual_jacobian)

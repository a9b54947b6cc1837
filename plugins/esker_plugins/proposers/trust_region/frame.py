"""The trust region's coordinates and its metric."""

from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Vector, stateful
from esker_plugins.proposers.trust_region.subproblem import Region
from esker_plugins.space.constants import TINY
from esker_plugins.space.search_space import ModelDomain

# The length of a one-hot feature, in radii.
CATEGORY_DISTANCE = 1.5


@stateful("model-based.frame", "center features transform inverse directions")
class Frame(NamedTuple):
    """Coordinates d in which the trust region is the unit ball around `center`."""

    center: Vector
    features: Points  # the center's
    transform: Matrix  # (p, p): d -> change of the features
    inverse: Matrix
    directions: Matrix  # (reals, k): the continuous part of d -> change of x

    def encode_features(self, features: Points) -> Points:
        displacements: Points = (features - self.features) @ self.inverse.T
        return displacements

    def encode_points(self, domain: ModelDomain, points: Points) -> Points:
        return self.encode_features(domain.encode_points(points))

    def move_point(self, domain: ModelDomain, point: Vector, step: Vector) -> Vector | None:
        """Return the valid point nearest to `point` plus the continuous `step`."""
        moved = point.copy()
        moved[domain.real_columns] += self.directions @ step
        return domain.project_point(moved)

    def build_region(self, domain: ModelDomain, point: Vector, radius: float) -> Region:
        """Return the continuous steps from `point` that keep the bounds and linear constraints."""
        rows = domain.inequality_rows[:, domain.real_columns] @ self.directions
        slack = domain.inequality_limits - domain.inequality_rows @ point[: len(domain.sigma0)]
        norms = np.linalg.norm(rows, axis=1)
        slack = np.maximum(slack, 0)
        is_near = (slack < radius * norms) & (norms > 1e-12 * np.linalg.norm(self.directions))
        return Region(radius, rows[is_near] / norms[is_near, None], slack[is_near] / norms[is_near])


def compute_integer_scales(domain: ModelDomain, center: Vector, radius: float) -> Vector:
    """Return max(radius sigma0, one step) for each integer column."""
    if domain.grid is None:
        return np.empty(0)
    positions = center[domain.integer_columns]
    steps = domain.grid.to_positions(domain.grid.to_integers(positions) + 1.0) - positions
    scales: Vector = np.maximum(radius * domain.sigma0[domain.integer_columns], steps)
    return scales


def build_frame(domain: ModelDomain, center: Vector, radius: float, metric: Matrix) -> Frame:
    k = len(metric)
    scales = np.full(domain.feature_count, 1 / CATEGORY_DISTANCE)
    scales[k : k + len(domain.integer_columns)] = (
        compute_integer_scales(domain, center, radius) / domain.sigma0[domain.integer_columns]
    )
    transform, inverse = np.diag(scales), np.diag(1 / scales)
    transform[:k, :k], inverse[:k, :k] = radius * metric, np.linalg.inv(metric) / radius
    directions = domain.sigma0[domain.real_columns, None] * domain.basis @ transform[:k, :k]
    return Frame(center, domain.encode_points(center[None])[0], transform, inverse, directions)


def update_metric(metric: Matrix, hessian: Matrix, rate: float) -> Matrix:
    """Move T T' towards |H|^(-1/2) at determinant 1, for a Hessian H in units of `sigma0`."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    eigenvalues = abs(eigenvalues) / (abs(eigenvalues).max() + TINY)
    variances = (eigenvalues + 1e-8) ** -0.5
    variances /= np.exp(np.log(variances).mean())
    covariance = (1 - rate) * metric @ metric.T + rate * (eigenvectors * variances) @ eigenvectors.T
    factor = np.linalg.cholesky(covariance)
    normalized: Points = factor / np.exp(np.log(factor.diagonal()).mean())
    return normalized

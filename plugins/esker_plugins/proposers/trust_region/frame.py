"""The trust region's coordinates and its metric."""

from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.proposers.trust_region.subproblem import Region
from esker_plugins.space.search_space import SearchSpace

# The length of a one-hot feature, in radii.
CATEGORY_DISTANCE = 1.5
MIN_CURVATURE = 1e-8  # relative to the largest; it bounds the ratio of the axes at 100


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

    def encode_points(self, space: SearchSpace, points: Points) -> Points:
        return self.encode_features(space.encode_points(points))

    def move_point(self, space: SearchSpace, point: Vector, step: Vector) -> Vector | None:
        """Return the valid point nearest to `point` plus the continuous `step`."""
        moved = point.copy()
        moved[space.real_columns] += self.directions @ step
        return space.project_point(moved)

    def compute_projector(self, space: SearchSpace, point: Vector) -> Matrix:
        """Return the (k, k) projector onto the steps that move no inactive variable of `point`."""
        rows = self.directions[~space.find_active(point)[space.real_columns]]
        basis = np.linalg.qr(rows.T)[0]
        projector: Matrix = np.eye(len(basis)) - basis @ basis.T
        return projector

    def build_region(self, space: SearchSpace, point: Vector, radius: float) -> Region:
        """Return the continuous steps from `point` that keep the bounds and linear constraints."""
        normals, limits = space.inequalities
        rows = normals[:, space.real_columns] @ self.directions
        slack = limits - normals @ point[: len(space.sigma0)]
        norms = np.linalg.norm(rows, axis=1)
        slack = np.maximum(slack, 0)
        is_near = (slack < radius * norms) & (norms > 1e-12 * np.linalg.norm(self.directions))
        return Region(radius, rows[is_near] / norms[is_near, None], slack[is_near] / norms[is_near])


def compute_integer_scales(space: SearchSpace, center: Vector, radius: float) -> Vector:
    """Return max(radius sigma0, one step) for each integer column."""
    if space.grid is None:
        return np.empty(0)
    positions = center[space.integer_columns]
    steps = space.grid.to_positions(space.grid.to_integers(positions) + 1.0) - positions
    scales: Vector = np.maximum(radius * space.sigma0[space.integer_columns], steps)
    return scales


def build_frame(space: SearchSpace, center: Vector, radius: float, metric: Matrix) -> Frame:
    k = len(metric)
    scales = np.full(space.feature_count, 1 / CATEGORY_DISTANCE)
    scales[k : k + len(space.integer_columns)] = (
        compute_integer_scales(space, center, radius) / space.sigma0[space.integer_columns]
    )
    transform, inverse = np.diag(scales), np.diag(1 / scales)
    transform[:k, :k], inverse[:k, :k] = radius * metric, np.linalg.inv(metric) / radius
    directions = space.sigma0[space.real_columns, None] * space.basis @ transform[:k, :k]
    return Frame(center, space.encode_points(center[None])[0], transform, inverse, directions)


def update_metric(metric: Matrix, hessian: Matrix, rate: float) -> Matrix:
    """Move T T' towards |H|^(-1/2) at determinant 1, for a Hessian H in units of `sigma0`."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    eigenvalues = abs(eigenvalues) / (abs(eigenvalues).max() + TINY)
    variances = (eigenvalues + MIN_CURVATURE) ** -0.5
    variances /= np.exp(np.log(variances).mean())
    covariance = (1 - rate) * metric @ metric.T + rate * (eigenvectors * variances) @ eigenvectors.T
    factor = np.linalg.cholesky(covariance)
    normalized: Points = factor / np.exp(np.log(factor.diagonal()).mean())
    return normalized

"""Points that inform the models: the initial design, geometry points and randomized steps."""

import math
from collections.abc import Container

import numpy as np

from esker import Matrix, Vector
from esker_plugins.proposers.trust_region.archive import MAX_KEY_COUNT, ModelArchive, compute_key
from esker_plugins.proposers.trust_region.discrete import list_discrete_moves
from esker_plugins.proposers.trust_region.frame import Frame, compute_integer_scales
from esker_plugins.proposers.trust_region.local_fit import LocalFit, Step
from esker_plugins.space.search_space import ModelDomain

MAX_DESIGN_LABEL_COUNT = 3
GEOMETRY_LENGTH = 0.7


def compute_gaps(archive: ModelArchive, frame: Frame, feature_count: int) -> Matrix:
    """Return a matrix with eigenvalues near 1 along directions that no near point covers.

    The eigenvalue is 1/2 where the points within 3 radii have the singular value 0.3.
    """
    displacements = frame.encode_features(archive.features)[:, :feature_count]
    near = displacements[np.linalg.norm(displacements, axis=1) < 3]
    gaps: Matrix = np.linalg.inv(np.eye(feature_count) + near.T @ near / 0.3**2)
    return gaps


def list_design_axes(domain: ModelDomain, center: Vector, rng: np.random.Generator) -> list[int]:
    """Return the features to vary first: each number, and a few other labels of each category."""
    offset = domain.basis.shape[1] + len(domain.integer_columns)
    axes = list(range(offset))
    for count, label in zip(domain.category_counts, center[len(domain.sigma0) :], strict=True):
        others = rng.permutation(np.delete(np.arange(count), int(label)))
        axes += (offset + others[:MAX_DESIGN_LABEL_COUNT]).tolist()
        offset += count
    return axes


def list_axis_points(
    domain: ModelDomain, archive: ModelArchive, frame: Frame, axis: int, length: float
) -> list[Vector]:
    """Return the valid points at ±`length` along a feature, unless near points cover it."""
    if compute_gaps(archive, frame, domain.feature_count)[axis, axis] < 0.2:
        return []
    k, integer_count = frame.directions.shape[1], len(domain.integer_columns)
    points, lengths = np.tile(frame.center, (2, 1)), np.array([length, -length])
    if axis < k:
        points[:, domain.real_columns] += np.outer(lengths, frame.directions[:, axis])
    elif axis < k + integer_count:
        column = domain.integer_columns[axis - k]
        unit_step = compute_integer_scales(domain, frame.center, 0.0)[axis - k]
        distance = max(abs(length) * frame.transform[axis, axis] * domain.sigma0[column], unit_step)
        points[:, column] += np.sign(lengths) * distance
    else:
        starts = np.cumsum([k + integer_count, *domain.category_counts])
        category = np.searchsorted(starts, axis, side="right") - 1
        points[:, len(domain.sigma0) + category] = axis - starts[category]
    valid = domain.project_points(points)
    # A direction that a bound cuts short comes last.
    reach = np.minimum(abs(frame.encode_points(domain, valid)[:, axis]), 0.7 * abs(length))
    return list(valid[np.argsort(-reach, kind="stable")])


def find_geometry_point(
    domain: ModelDomain, archive: ModelArchive, fit: LocalFit, step: Step, excluded: Container[str]
) -> Vector | None:
    """Return a point along the gradient's most uncertain direction, if it can mislead `step`."""
    frame, k = fit.frame, fit.frame.directions.shape[1]
    if np.linalg.eigvalsh(compute_gaps(archive, frame, k))[-1] < 0.5:
        return None
    variances, directions = np.linalg.eigh(fit.model.compute_gradient_covariance()[:k, :k])
    weights = fit.merit.compute_weights(step.multipliers)
    amplitude = np.linalg.norm(weights * fit.model.amplitudes / fit.merit.scales)
    error = math.sqrt(abs(variances[-1])) * amplitude
    # At a constrained minimum no step gains anything, although the gradients are accurate.
    is_negligible = archive.constraint_count and error < 1e-3
    if is_negligible or error * step.length <= 0.3 * step.gain:
        return None
    moves = [
        frame.move_point(domain, frame.center, s * GEOMETRY_LENGTH * directions[:, -1])
        for s in (1, -1)
    ]
    points = [x for x in moves if x is not None and compute_key(x) not in excluded]
    if not points:
        return None
    d = frame.encode_points(domain, np.array(points))
    reach = np.minimum(abs(d[:, :k] @ directions[:, -1]), 0.7 * GEOMETRY_LENGTH)
    gains = fit._replace(merit=fit.merit._replace(penalty=step.merit.penalty)).predict_gains(d)
    return points[int(np.lexsort((-gains, -reach))[0])]


def sample_step(
    domain: ModelDomain,
    fit: LocalFit,
    radius: float,
    excluded: Container[str],
    rng: np.random.Generator,
    min_jitter: float,
) -> Vector | None:
    """Return a jittered step on models whose gradients are perturbed by a posterior sample."""
    model, k = fit.model, fit.frame.directions.shape[1]
    variances, directions = np.linalg.eigh(model.compute_gradient_covariance())
    errors = (directions * np.sqrt(abs(variances))) @ directions.T
    for _ in range(5):
        shift = rng.standard_normal(model.mean.gradients.shape) @ errors
        shift *= rng.random() * model.amplitudes[:, None]
        step = fit.solve_step(domain, None, rng.lognormal(0, 0.5), shift)
        if domain.is_discrete:
            bases = list_discrete_moves(domain, fit.frame.center, radius, rng)
            step = fit.select_step(domain, bases, step if k else None, rng.uniform(0, 2), excluded)
        if step is None:
            return None
        length = min_jitter + 0.5 * rng.random()
        jitter = np.asarray(length * rng.standard_normal(k)) / math.sqrt(k or 1)
        point = fit.frame.move_point(domain, step.point, jitter)
        if point is not None and compute_key(point) not in excluded:
            return point
    return None


def sample_random_point(
    domain: ModelDomain,
    center: Vector,
    scale: float,
    excluded: Container[str],
    rng: np.random.Generator,
) -> Vector | None:
    """Return a valid point that is not `excluded`, preferably within `scale` sigma0 of `center`."""
    n, (lower, upper) = len(domain.sigma0), domain.get_extent()
    is_enumerable = domain.count_points() < MAX_KEY_COUNT / 2
    for attempt in range(100):
        reach = 2 * scale * 1.1**attempt * domain.sigma0
        numbers = rng.uniform(
            np.maximum(center[:n] - reach, lower), np.minimum(center[:n] + reach, upper)
        )
        labels = rng.integers(np.array(domain.category_counts, int))
        project = domain.project_point if attempt < 80 or is_enumerable else domain.find_valid_point
        point = project(np.append(numbers, labels))
        if point is not None and compute_key(point) not in excluded:
            return point
    points = domain.iterate_points(center) if is_enumerable else ()
    return next((point for point in points if compute_key(point) not in excluded), None)

"""Points that inform the models: the initial design, geometry points and randomized steps."""

import math
from collections.abc import Container

import numpy as np

from esker import Matrix, Vector
from esker_plugins.proposers.trust_region.discrete import list_discrete_moves
from esker_plugins.proposers.trust_region.frame import Frame, compute_integer_scales
from esker_plugins.proposers.trust_region.local_fit import LocalFit, Step
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.space.search_space import SearchSpace, compute_key

MAX_DESIGN_LABEL_COUNT = 3
GEOMETRY_LENGTH = 0.7
MIN_LENGTH_FRACTION = 0.7  # of a step's length; a direction that a bound cuts shorter comes last
NEAR_DISTANCE, COVERED_SINGULAR_VALUE = 3, 0.3  # in radii
MIN_DESIGN_GAP = 0.2  # along a smaller one, earlier points already give the slope
MAX_ERROR_FRACTION = 0.3  # of a step's gain; a more accurate gradient needs no geometry point
NEGLIGIBLE_ERROR = 1e-3  # at a constrained minimum no step gains, however accurate the gradient
MAX_SAMPLE_ATTEMPT_COUNT = 5


def compute_gaps(data: TrainingSet, frame: Frame, feature_count: int) -> Matrix:
    """Return a matrix with eigenvalues near 1 along directions that no near point covers.

    The eigenvalue is 1/2 where the points within `NEAR_DISTANCE` have the `COVERED_SINGULAR_VALUE`.
    """
    displacements = frame.encode_features(data.features)[:, :feature_count]
    near = displacements[np.linalg.norm(displacements, axis=1) < NEAR_DISTANCE]
    gaps: Matrix = np.linalg.inv(np.eye(feature_count) + near.T @ near / COVERED_SINGULAR_VALUE**2)
    return gaps


def list_design_axes(space: SearchSpace, center: Vector, rng: np.random.Generator) -> list[int]:
    """Return the features to vary first: each number, and a few other labels of each category."""
    offset = space.basis.shape[1] + len(space.integer_columns)
    axes = list(range(offset))
    for count, label in zip(space.category_counts, center[len(space.sigma0) :], strict=True):
        others = rng.permutation(np.delete(np.arange(count), int(label)))
        axes += (offset + others[:MAX_DESIGN_LABEL_COUNT]).tolist()
        offset += count
    return axes


def list_axis_points(
    space: SearchSpace, data: TrainingSet, frame: Frame, axis: int, length: float
) -> list[Vector]:
    """Return the valid points at ±`length` along a feature, unless near points cover it."""
    if compute_gaps(data, frame, space.feature_count)[axis, axis] < MIN_DESIGN_GAP:
        return []
    k, integer_count = frame.directions.shape[1], len(space.integer_columns)
    points, lengths = np.tile(frame.center, (2, 1)), np.array([length, -length])
    if axis < k:
        points[:, space.real_columns] += np.outer(lengths, frame.directions[:, axis])
    elif axis < k + integer_count:
        column = space.integer_columns[axis - k]
        unit_step = compute_integer_scales(space, frame.center, 0.0)[axis - k]
        distance = max(abs(length) * frame.transform[axis, axis] * space.sigma0[column], unit_step)
        points[:, column] += np.sign(lengths) * distance
    else:
        starts = np.cumsum([k + integer_count, *space.category_counts])
        category = np.searchsorted(starts, axis, side="right") - 1
        points[:, len(space.sigma0) + category] = axis - starts[category]
    valid = space.project_points(points)
    max_distance = np.minimum(
        abs(frame.encode_points(space, valid)[:, axis]), MIN_LENGTH_FRACTION * abs(length)
    )
    return list(valid[np.argsort(-max_distance, kind="stable")])


def find_geometry_point(
    space: SearchSpace, data: TrainingSet, fit: LocalFit, step: Step, excluded: Container[str]
) -> Vector | None:
    """Return a point along the gradient's most uncertain direction, if it can mislead `step`."""
    frame, k = fit.frame, fit.frame.directions.shape[1]
    gaps, covariance = compute_gaps(data, frame, k), fit.model.compute_gradient_covariance()[:k, :k]
    if space.is_conditional:  # no point can cover an inactive variable
        mask = frame.compute_projector(space, frame.center)
        gaps, covariance = mask @ gaps @ mask, mask @ covariance @ mask
    if np.linalg.eigvalsh(gaps)[-1] < 0.5:
        return None
    variances, directions = np.linalg.eigh(covariance)
    weights = fit.merit.compute_weights(step.multipliers)
    amplitude = np.linalg.norm(weights * fit.model.amplitudes / fit.merit.scales)
    error = math.sqrt(abs(variances[-1])) * amplitude
    is_negligible = data.constraint_count and error < NEGLIGIBLE_ERROR
    if is_negligible or error * step.length <= MAX_ERROR_FRACTION * step.gain:
        return None
    moves = [
        frame.move_point(space, frame.center, s * GEOMETRY_LENGTH * directions[:, -1])
        for s in (1, -1)
    ]
    points = [x for x in moves if x is not None and compute_key(x) not in excluded]
    if not points:
        return None
    d = frame.encode_points(space, np.array(points))
    max_distance = np.minimum(
        abs(d[:, :k] @ directions[:, -1]), MIN_LENGTH_FRACTION * GEOMETRY_LENGTH
    )
    gains = fit._replace(merit=fit.merit._replace(penalty=step.merit.penalty)).predict_gains(d)
    return points[int(np.lexsort((-gains, -max_distance))[0])]


def sample_step(
    space: SearchSpace,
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
    for _ in range(MAX_SAMPLE_ATTEMPT_COUNT):
        shift = rng.standard_normal(model.mean.gradients.shape) @ errors
        shift *= rng.random() * model.amplitudes[:, None]
        step = fit.solve_step(space, None, rng.lognormal(0, 0.5), shift)
        if space.is_discrete:
            bases = list_discrete_moves(space, fit.frame.center, radius, rng)
            step = fit.select_step(space, bases, step if k else None, rng.uniform(0, 2), excluded)
        if step is None:
            return None
        point = add_jitter(space, fit, step.point, rng, min_jitter)
        if point is not None and compute_key(point) not in excluded:
            return point
    return None


def add_jitter(
    space: SearchSpace, fit: LocalFit, point: Vector, rng: np.random.Generator, min_length: float
) -> Vector | None:
    length, k = min_length + 0.5 * rng.random(), fit.frame.directions.shape[1]
    jitter = np.asarray(length * rng.standard_normal(k)) / math.sqrt(k or 1)
    return fit.frame.move_point(space, point, jitter)

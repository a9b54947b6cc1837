"""Points that inform the models: the initial design, and geometry points."""

from collections.abc import Container

import numpy as np

from esker import Points, Vector
from esker_plugins.proposers.trust_region.frame import Frame
from esker_plugins.proposers.trust_region.sampling import GEOMETRY_LENGTH
from esker_plugins.space.search_space import SearchSpace, compute_key

MAX_INFORMATIVE_WIDTH = 10  # of the bounds, in units of sigma0
NEAR_DISTANCE, MIN_COVERAGE = 4, 0.01  # in radii; less variation leaves a slope undetermined


def list_start_points(space: SearchSpace, x0: Vector) -> list[Vector]:
    """Return x0, and x0 with each narrowly bounded variable at the center of its bounds."""
    points, (lower, upper) = np.tile(x0, (2, 1)), space.get_extent()
    columns = np.flatnonzero(upper - lower <= MAX_INFORMATIVE_WIDTH * space.sigma0)
    points[1, columns] = (lower[columns] + upper[columns]) / 2
    return list(space.project_points(points))


def find_axis_point(
    space: SearchSpace, frame: Frame, axis: int, excluded: Container[str]
) -> Vector | None:
    """Step along a feature, preferably in the direction with more distance to the bounds."""
    points, k = np.tile(frame.center, (2, 1)), frame.directions.shape[1]
    signs, first_label = np.array([1, -1]), k + len(space.integer_columns)
    if axis < k:
        points[:, space.real_columns] += np.outer(signs, frame.directions[:, axis])
    elif axis < first_label:
        column = space.integer_columns[axis - k]
        points[:, column] += signs * frame.transform[axis, axis] * space.sigma0[column]
    else:
        starts = np.cumsum([first_label, *space.category_counts])
        category = starts.searchsorted(axis, side="right") - 1
        points[:, len(space.sigma0) + category] = axis - starts[category]
    if axis < first_label:
        distant_points = space.project_points(frame.center + 5 * (points - frame.center))
        max_distance = abs(frame.encode_points(space, distant_points)[:, axis])
        if len(max_distance) == 2 and max_distance[1] > 1.001 * max_distance[0]:
            points = points[::-1]
    return next((x for x in space.project_points(points) if compute_key(x) not in excluded), None)


def find_uncovered_point(
    space: SearchSpace, frame: Frame, points: Points, rng: np.random.Generator
) -> Vector | None:
    """Step in a direction along which none of the near `points` varies, if there is one.

    Points on a front lie on a low-dimensional manifold, so they leave the gradient undetermined.
    """
    displacements, k = frame.encode_points(space, points), frame.directions.shape[1]
    near = displacements[np.linalg.norm(displacements, axis=1) < NEAR_DISTANCE, :k]
    squares, directions = np.linalg.eigh(near.T @ near)
    if not k or squares[0] > MIN_COVERAGE:
        return None
    step = GEOMETRY_LENGTH * rng.choice((-1, 1)) * directions[:, 0]
    return frame.move_point(space, frame.center, step)

"""Candidate moves of the integers and categories."""

import numpy as np

from esker import Points, Vector
from esker_plugins.proposers.trust_region.frame import compute_integer_scales
from esker_plugins.space.search_space import SearchSpace

RANDOM_MOVE_COUNT = 60
MAX_NEIGHBOR_COUNT = 200
INTEGER_STEP_FRACTION = 0.7  # of the radius, so that most moves stay within it
CATEGORY_CHANGE_PROBABILITY = 0.3  # per move; the neighbours already try each option alone


def list_discrete_moves(
    space: SearchSpace, center: Vector, radius: float, rng: np.random.Generator
) -> Points:
    """Return distinct valid points that differ from `center` in an integer or a category."""
    n, columns = len(space.sigma0), space.integer_columns
    blocks = []
    for column, count in enumerate(space.category_counts, n):
        blocks.append(np.tile(center, (count, 1)))
        blocks[-1][:, column] = np.arange(count)
    if (grid := space.grid) is not None:
        identity = np.eye(len(columns))
        values = grid.to_integers(center[columns]) + np.vstack([identity, -identity])
        blocks.append(np.tile(center, (len(values), 1)))
        blocks[-1][:, columns] = grid.to_positions(values.clip(grid.low, grid.high))
    neighbors = rng.permutation(np.vstack(blocks))[:MAX_NEIGHBOR_COUNT]

    moves = np.tile(center, (RANDOM_MOVE_COUNT, 1))
    # Each move changes about two integers, however many there are.
    steps = rng.standard_normal((RANDOM_MOVE_COUNT, len(columns)))
    steps *= rng.random(steps.shape) * len(columns) < 3
    moves[:, columns] += (
        INTEGER_STEP_FRACTION * steps * compute_integer_scales(space, center, radius)
    )
    for column, count in enumerate(space.category_counts, n):
        probability = CATEGORY_CHANGE_PROBABILITY / len(space.category_counts)
        is_changed = rng.random(RANDOM_MOVE_COUNT) < probability
        moves[is_changed, column] = rng.integers(count, size=is_changed.sum())

    points = space.round_points(np.vstack([neighbors, moves]))
    distinct = {point.tobytes(): point for point in points}
    distinct.pop(center.tobytes(), None)
    points = np.reshape(list(distinct.values()), (len(distinct), len(center)))
    return space.project_points(points) if space.is_constrained else points

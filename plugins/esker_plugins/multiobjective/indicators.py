"""Hypervolume indicators for scaled objectives, in which the reference point is the origin."""

import numpy as np
lazy import moocore

from esker import Points, Vector

MAX_EXACT_OBJECTIVE_COUNT = 5
MAX_EXACT_POINT_COUNT = 20  # for the contributions in 4 or 5 objectives


def compute_margins(candidates: Points, front: Points) -> Vector:
    """Return how much each candidate can worsen in all objectives before it adds no volume.

    This is the additive ε-indicator. It is negative for a dominated candidate.
    """
    margins: Vector = -candidates.max(axis=1)
    if not len(front):
        return margins
    return np.minimum(margins, _compute_pairwise_margins(candidates, front).min(axis=1))


def compute_improvements(candidates: Points, front: Points) -> Vector:
    """Return the volume that each candidate adds to a non-dominated, lexically sorted `front`."""
    front = front[(front < 0).all(axis=1)]
    if candidates.shape[1] == 2:
        return _compute_area_improvements(candidates, front)
    margins = compute_margins(candidates, front).clip(min=0)
    if candidates.shape[1] > MAX_EXACT_OBJECTIVE_COUNT:
        return np.asarray(margins ** candidates.shape[1])  # a lower bound
    improvements = np.zeros(len(candidates))
    for row in np.flatnonzero(margins):
        shared = np.maximum(front, candidates[row])
        covered = moocore.hypervolume(moocore.filter_dominated(shared), ref=0) if len(front) else 0
        improvements[row] = max((-candidates[row]).prod() - covered, 0)
    return improvements


def compute_uncrowded_improvements(candidates: Points, front: Points) -> Vector:
    """Return the improvement, or else minus the distance to the region in which it is positive.

    Touré, Hansen, Auger and Brockhoff, Uncrowded hypervolume improvement (2019). The distance is
    Euclidean for two objectives, and in the maximum norm for more.
    """
    improvements = compute_improvements(candidates, front)
    if (is_dominated := improvements <= 0).any():
        front, dominated = front[(front < 0).all(axis=1)], candidates[is_dominated]
        if candidates.shape[1] == 2:
            first = (dominated[:, :1] - np.append(front[:, 0], 0)).clip(min=0)
            second = (dominated[:, 1:] - np.append(0, front[:, 1])).clip(min=0)
            improvements[is_dominated] = -np.hypot(first, second).min(axis=1)
        else:
            improvements[is_dominated] = compute_margins(dominated, front).clip(max=0)
    return improvements


def compute_contributions(front: Points) -> Vector:
    """Return the volume that only each point dominates, or a lower bound where that is slow."""
    count, objective_count = front.shape
    is_small = objective_count <= MAX_EXACT_OBJECTIVE_COUNT and count <= MAX_EXACT_POINT_COUNT
    if objective_count <= 3 or is_small:
        return np.asarray(moocore.hv_contributions(front, ref=0), dtype=float)
    margins = _compute_pairwise_margins(front, front)
    np.fill_diagonal(margins, -front.max(axis=1))
    bounds: Vector = margins.min(axis=1).clip(min=0) ** objective_count
    return bounds


def filter_front(objectives: Points) -> Points:
    """Return the distinct non-dominated rows, sorted by the first objective."""
    front = objectives[moocore.is_nondominated(objectives)] if len(objectives) else objectives
    return front[front[:, 0].argsort(kind="stable")]


def _compute_pairwise_margins(candidates: Points, front: Points) -> Points:
    margins: Points = front[:, 0] - candidates[:, :1]  # (candidates, front)
    for column in range(1, front.shape[1]):
        np.maximum(margins, front[:, column] - candidates[:, column, None], out=margins)
    return margins


def _compute_area_improvements(candidates: Points, front: Points) -> Vector:
    # The front is a step function: from edges[j - 1] to edges[j], its height is heights[j].
    edges, heights = np.concatenate((front[:, 0], [0])), np.concatenate(([0], front[:, 1]))
    areas = np.concatenate(([0], (heights[1:] * (edges[1:] - edges[:-1])).cumsum()))
    x, y = np.minimum(candidates, 0).T
    first = edges[:-1].searchsorted(x, side="right")
    last = (-heights[1:]).searchsorted(-y)  # the last step above the candidate
    improvements = (heights[first] - y) * (edges[first] - x)
    improvements += areas[last] - areas[first] - y * (edges[last] - edges[first])
    volumes: Vector = np.where(last >= first, np.maximum(improvements, 0), 0)
    return volumes

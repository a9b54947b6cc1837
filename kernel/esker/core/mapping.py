"""Map samples to the points that are evaluated, through the bounds and the categories."""

import copy

import numpy as np

from esker.core.dispatch import HookDispatcher
from esker.core.state import State
from esker.core.types import Points, Repaired
from esker.errors import PartError


def map_samples_to_points(state: State, hooks: HookDispatcher) -> Points:
    population = state.population
    for mutate in hooks.mutate:
        population.x = mutate()
    points = apply_boundary_handler(state, hooks) if hooks.has_boundary_handler else population.x
    if state.distribution.labels is None:
        return points
    labels = population.columns["labels"] = sample_labels(hooks, len(points))
    labels[: population.proposed] = state.distribution.labels
    return np.hstack((points, labels))


def apply_boundary_handler(state: State, hooks: HookDispatcher) -> Points:
    result = hooks.handle_boundary()
    points, population = _unwrap(result, hooks), state.population
    if points.shape != population.x.shape or not state.bounds.contains_points(points):
        raise PartError(
            f"handle_boundary must return a {population.x.shape} array of points within the "
            f"bounds, but {hooks.entries['handle_boundary'][0].part!r} returned {result!r}."
        )
    if type(result) is Repaired:
        population.apply_repair(points, state.distribution)
    return points


def preview_boundary_handler(hooks: HookDispatcher, x: Points) -> Points:
    """Return the points for the samples `x`, without changing the state of the run."""
    if not hooks.has_boundary_handler:
        return x
    entry = hooks.entries["handle_boundary"][0]
    overrides = {"x": x * 1.0, "redraw": lambda rows: x, "signals": {}}
    if "rng" in entry.arguments:
        overrides["rng"] = np.random.default_rng(0)
    part = entry.part if getattr(entry.part, "is_pure", False) else copy.deepcopy(entry.part)
    return _unwrap(hooks.call("handle_boundary", part, **overrides), hooks)


def map_points_to_samples(hooks: HookDispatcher, points: Points) -> Points:
    has_inverse = "invert_boundary" in hooks.entries
    return _unwrap(hooks.call("invert_boundary", x=points), hooks) if has_inverse else points


def sample_labels(hooks: HookDispatcher, count: int) -> Points:
    return np.array(hooks.call("sample_labels", popsize=count), dtype=float)


def _unwrap(result: Points | Repaired, hooks: HookDispatcher) -> Points:
    points = result.x if type(result) is Repaired else result
    return hooks.loop.state.xp.asarray(points)  # type: ignore[no-any-return]

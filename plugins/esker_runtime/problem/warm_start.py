"""Fit the initial distribution to earlier evaluations.

After Nomura et al., Warm starting CMA-ES for hyperparameter optimization (2021).
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain
from esker.core.types import Points, Vector
from esker.errors import InputError
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.definition import define_variables
from esker_runtime.problem.earlier_rows import (
    EarlierRows,
    clip_point,
    convert_valid,
    read_earlier_rows,
)
from esker_runtime.problem.initial import (
    InitialData,
    read_initial,
)
from esker_runtime.problem.objectives import Objectives, read_objectives
from esker_runtime.problem.options import Options
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.space import Space
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.problem.tree import TreeCodec, create_tree_codec
from esker_runtime.problem.validation import to_float_array

MIN_RMS_DISTANCE = 1e-6  # relative to sigma0

log = logging.getLogger("esker")


class Start(NamedTuple):
    codec: ArrayCodec | SpaceCodec
    initial: InitialDistribution
    first_points: list[Vector]  # to evaluate before any sample
    earlier: EarlierRows | None = None


def prepare_start(options: Options, constraints: Constraints, with_correlation: bool) -> Start:
    """Return the codec and the initial distribution for `options`.

    The best row of `initial` is evaluated again, as the problem may have changed since. An
    explicit `x0` is evaluated after it.
    """
    x0, sigma0, covariance0 = options.x0, options.sigma0, options.covariance0
    initial, bounds, space = options.initial, options.bounds, options.space
    if space is not None and bounds is not None:
        raise InputError("space and bounds are mutually exclusive. Omit bounds.")
    space = space if isinstance(space, Space | None) else Space(space)

    def create_codec(x: Any) -> ArrayCodec | SpaceCodec:
        if space is None and isinstance(x, Mapping):
            return create_tree_codec(x, sigma0, bounds, covariance0)
        if space is None:
            return ArrayCodec(define_variables(x, sigma0, bounds, covariance0))
        codec = SpaceCodec(space)
        codec.set_start(x, sigma0, covariance0)
        return codec

    if initial is None:
        codec = create_codec(x0)
        return Start(codec, codec.create_initial_distribution(), [])
    objectives = read_objectives(options.objectives)
    if space is None and isinstance(x0, Mapping):
        data = _read_tree_data(
            initial, create_tree_codec(x0, None, None, None), objectives, options.objective_name
        )
    else:
        data = read_initial(initial, space, objectives, options.objective_name)
    if x0 is None:
        codecs, _ = convert_valid(
            data.points, lambda x: create_codec(clip_point(x, bounds, space)), max_count=1
        )
        (codec,) = codecs.values()
    else:
        codec = create_codec(x0)
    problem = Problem(codec, constraints, options.sign, objectives=objectives)
    problem.create_domain()  # validates the linear constraints before they are evaluated
    earlier = read_earlier_rows(data, problem, options)
    if not len(ranked := earlier.ranked.points):
        return Start(codec, codec.create_initial_distribution(), [])
    first_points = [ranked[0]]
    if x0 is None:  # the default sigma0 must not depend on the order of the rows
        first_codec, codec = codec, create_codec(codec.decode(ranked[:1])[0])
        if space and space.conditions:  # nor must the inactive variables
            ranked[:] = [codec.encode(x, "A point in initial") for x in first_codec.decode(ranked)]
    default = codec.create_initial_distribution()
    if objectives and earlier.layout:  # no row is the best, and none needs to be confirmed
        return Start(codec, default, [], earlier)
    if x0 is not None and (default.point != ranked[0]).any():
        log.info("The search starts at the best row of initial. x0 is evaluated after that row.")
        first_points.append(default.point)
    fitted = fit_initial_distribution(codec.create_domain(), default, ranked, with_correlation)
    return Start(codec, fitted, first_points, earlier)


def _read_tree_data(
    initial: Any, codec: TreeCodec, objectives: Objectives | None, value_name: str | None
) -> InitialData:
    """The points are nested dicts, or the rows of a table with a column for each number."""
    tree = codec.tree
    if isinstance(initial, tuple | list) and len(initial) == 2 and isinstance(initial[0], list):
        rows = [tree.flatten(point, "A point in initial") for point in initial[0]]
        data = read_initial((rows, initial[1]), None, objectives)
    else:
        data = read_initial(initial, tree.names, objectives, value_name)
        rows = [to_float_array("initial", list(point.values())) for point in data.points]
    return data._replace(points=list(map(tree.unflatten, rows)))


def _is_at_edge(domain: Domain, initial: InitialDistribution, points: Points) -> bool:
    """Return whether the mean is at an end of the sampled range that is not near a bound."""
    low, high = points.min(axis=0), points.max(axis=0)
    lower, upper = domain.compute_extent()
    tolerance, margin = 1e-3 * (high - low), 0.05 * (high - low)
    is_at_low = (initial.mean - low < tolerance) & (low - lower > margin)
    is_at_high = (high - initial.mean < tolerance) & (upper - high > margin)
    return bool((is_at_low | is_at_high).any())


def fit_initial_distribution(
    domain: Domain, initial: InitialDistribution, ranked: Points, with_correlation: bool
) -> InitialDistribution:
    """Center on `ranked[0]`, and scale by the RMS distance of the best 10% from it."""
    initial, n = initial.move_to(ranked[0]), len(initial.mean)
    if len(ranked) < 4:
        return initial
    elite = ranked[1 : 1 + max(3, len(ranked) // 10), :n]
    initial_scales = initial.sigma * initial.coordinate_scaling
    steps = (elite - initial.mean) / initial_scales
    rms_distances = np.sqrt(np.mean(steps**2, axis=0))
    # Points of a converged or confined search do not indicate the distance to the optimum.
    is_confined = rms_distances.max() < 1 and _is_at_edge(domain, initial, ranked[:, :n])
    if is_confined or rms_distances.max() < MIN_RMS_DISTANCE:
        return initial
    correlation = None
    if with_correlation and len(elite) > 3 * n and rms_distances.all():
        normalized_steps = steps / rms_distances
        correlation = (1 - 1e-9) * normalized_steps.T @ normalized_steps / len(elite)
        correlation += 1e-9 * np.eye(n)
    elif len(elite) < 10:  # too few points for per-variable estimates, so shrink to the mean
        rms_distances = np.sqrt((rms_distances**2 + np.mean(rms_distances**2)) / 2)
    rms_distances = np.where(rms_distances > 0, rms_distances, 1)
    # A search near a bound must be able to leave it, in case f has changed.
    bound_distances = (
        np.minimum(initial.mean - domain.lower, domain.upper - initial.mean) / initial_scales
    )
    if (is_near_bound := bound_distances < 3 * rms_distances).any():
        rms_distances = np.maximum(rms_distances, np.where(is_near_bound, 0.03, 0.003))
        correlation = None
    standard_deviations = initial_scales * rms_distances
    sigma = float(standard_deviations.max())
    return initial._replace(
        sigma=sigma, coordinate_scaling=standard_deviations / sigma, correlation=correlation
    )

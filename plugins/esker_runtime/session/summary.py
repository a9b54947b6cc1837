"""The fields of a result, with a message that says what was found and why the run ended."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from esker.core.state import State
from esker.core.types import Points, Stop
from esker.search.evaluations import Evaluations
from esker_runtime.analysis.uncertainty import Uncertainty, estimate_uncertainty
from esker_runtime.problem.objectives import Objectives
from esker_runtime.problem.table import get_row
from esker_runtime.session.distribution import get_mean_point
from esker_runtime.session.session import Session
from esker_runtime.session.stagnation import describe_stagnation
from esker_runtime.session.strategy_summary import describe_strategy, describe_unused_parts
lazy from esker_plugins.multiobjective.ordering import compute_hypervolume

NOT_ENDED = "The run has not ended."
MAX_LISTED_CONSTRAINTS = 5
NOISE_WINDOW_FRACTION = 0.7  # of `state.history`; a shorter window gives more false positives
MIN_NOISE_SAMPLE_COUNT = 70
MAX_NOISY_PARENT_COUNT = 3
NOISE_WARNING = (
    "The recent values scatter without a trend, as under noise. If the objective is noisy, fun is "
    'a selected sample, and is biased: set a noise handler, such as noise="population", or use '
    'the strategy "auto" to get an estimate.'
)


def summarize_session(session: Session) -> dict[str, Any]:
    run, tracker, stop = session.run, session.tracker, session.stop
    if stop and session.problem.codec.is_fixed:
        stop = Stop("fixed", "The bounds fix every variable, so there was one point to evaluate.")
    is_found, details = tracker.best_point is not None, tracker.best_details
    point = run.context.initial.point if tracker.best_point is None else tracker.best_point
    fields: dict[str, Any] = {
        "x": session.decode(point[None].copy())[0],
        "mean": session.decode(get_mean_point(run)[None])[0],
        "fun": session.sign * tracker.best_value if is_found else math.nan,
        "nfev": tracker.evaluation_count,
        "nit": run.generation,
        "success": not tracker.best_violation and (stop is None or stop.success),
        "stop": stop.name if stop else None,
        "message": _compose_message(session, stop),
        "seed": run.builder.seed,
        "failures": tracker.failure_count,
        "strategy": describe_strategy(run, session.pending),
    }
    if tracker.recommendation and not math.isnan(tracker.recommendation.standard_error):
        fields["standard_error"] = tracker.recommendation.standard_error
    if (row := tracker.best_constraints) is not None:
        fields["violation"] = float(tracker.ordering.layout.compute_violations(row).sum())
        fields["constraints"] = get_row(details) if details else row.tolist()
    if details and details.info is not None:
        fields["info"] = details.info
    if details and details.residuals is not None:
        fields["residuals"] = details.residuals.copy()
    if names := _get_constraint_names(session):
        fields["constraint_names"] = names
    if objectives := session.problem.objectives:
        _replace_best_by_front(fields, session, objectives, point)
    return fields


def summarize_front(
    front: Evaluations,
    decode: Callable[[Points], Any],
    objectives: Objectives,
    errors: Points | None = None,
) -> dict[str, Any]:
    """Return the fields that have one row per point, in the order of the first objective."""
    assert front.outputs is not None
    order, points = np.lexsort(front.outputs.T[::-1]), decode(front.points.copy())
    details = [front.details[row] if front.details else None for row in order]
    reference = objectives.signs * objectives.reference
    fields: dict[str, Any] = {
        "x": [points[row] for row in order] if isinstance(points, list) else points[order],
        "fun": objectives.signs * front.outputs[order],
        "objectives": list(objectives.names),
        "hypervolume": compute_hypervolume(front.outputs, reference),
        "info": None,
    }
    if errors is not None:
        fields["standard_error"] = errors[order]
    if front.constraints is not None:
        pairs = zip(details, front.constraints[order], strict=True)
        fields["constraints"] = np.array([get_row(each) if each else row for each, row in pairs])
    if any(each and each.info is not None for each in details):
        fields["info"] = [each and each.info for each in details]
    return fields


def create_uncertainty_reader(session: Session) -> Callable[[], Uncertainty | None] | None:
    """Return a function that does not depend on how the run continues."""
    problem, tracker = session.problem, session.tracker
    if tracker.best_point is None or not problem.residual_samples.rows:
        return None
    rows, point = list(problem.residual_samples.rows.values()), tracker.best_point
    options = bool(tracker.ordering.layout.size), problem.has_absolute_sigma
    return partial(estimate_uncertainty, problem.codec, rows, point, *options)


def _replace_best_by_front(
    fields: dict[str, Any], session: Session, objectives: Objectives, point: Points
) -> None:
    """If no point is feasible, the only row is the least violating one. If all failed, none is."""
    tracker = session.tracker
    front: Evaluations = tracker.ordering.front  # type: ignore[attr-defined]
    front, errors = tracker.front_estimate or (front, None)
    fields.pop("standard_error", None)
    if len(front):
        fields |= summarize_front(front, session.decode, objectives, errors)
        if tracker.best_violation:
            fields["hypervolume"] = 0.0
            return
        fields["message"] += f" The Pareto front has {len(front)} point{'s' * (len(front) > 1)}."
        if errors is not None:
            fields["message"] += " There is noise, so its values are estimates."
        if not fields["hypervolume"] and not np.isnan(objectives.reference).all():
            fields["message"] += " None is better than the reference in every objective."
        return
    details, constraints = tracker.best_details, tracker.best_constraints
    values = np.reshape(details.value if details else [], (-1, len(objectives.names)))
    rows = None if constraints is None else constraints[None]
    table = Evaluations(
        [tracker.best_id], point[None], np.zeros(1), rows, objectives.signs * values, [details]
    )
    fields |= summarize_front(table, session.decode, objectives) | {"hypervolume": 0.0}


def _get_constraint_names(session: Session) -> list[str]:
    names = list(session.problem.constraint_names)
    return names if len(names) == session.tracker.ordering.layout.size else []


def _compose_message(session: Session, stop: Stop | None) -> str:
    tracker, sentences = session.tracker, [stop.message if stop else NOT_ENDED]
    if tracker.best_point is None and tracker.evaluation_count == tracker.failure_count > 0:
        sentences.insert(0, "No evaluation gave a finite value: check the objective at x0.")
    elif tracker.best_point is not None and tracker.best_violation:
        sentences.insert(0, _describe_violations(session))
    elif (
        stop
        and not (tracker.is_noisy or session.problem.objectives)
        and (loop_search := session.run.builder.latest_loop)
        and _has_signs_of_noise(loop_search.state)
    ):
        sentences.append(NOISE_WARNING)
    is_exact = not (tracker.is_noisy or tracker.best_violation or session.problem.objectives)
    is_limit = stop and stop.name in ("budget", "max_time") and len(sentences) == 1
    if (
        is_limit
        and is_exact
        and (stagnation := describe_stagnation(tracker, session.run.builder.needs_archive))
    ):
        sentences = [sentences[0].partition(" A larger")[0], stagnation]
    read_uncertainty = create_uncertainty_reader(session) if stop else None
    uncertainty = read_uncertainty() if read_uncertainty else None
    sentences += [*(uncertainty.notes if uncertainty else ()), *session.notes]
    if stop and not session.run.plain_loop:
        sentences += describe_unused_parts(session.run, session.pending)
    if session.first_error:  # it may be a bug in the objective
        sentences.append(f"The first evaluation that failed: {session.first_error[1]:.500}")
    return " ".join(sentences)


def _describe_violations(session: Session) -> str:
    layout, row = session.tracker.ordering.layout, session.tracker.best_constraints
    assert row is not None
    names = _get_constraint_names(session) or [f"constraints[{j}]" for j in range(layout.size)]
    violations = zip(names, layout.compute_violations(row).tolist(), strict=True)
    listed = [f"{name} by {violation:g}" for name, violation in violations if violation]
    if len(listed) > MAX_LISTED_CONSTRAINTS:
        listed[MAX_LISTED_CONSTRAINTS:] = [f"{len(listed) - MAX_LISTED_CONSTRAINTS} more"]
    return (
        f"No feasible point was found: x violates {', '.join(listed)}. Check that the "
        "constraints can be satisfied together."
    )


def _has_signs_of_noise(state: State) -> bool:
    """Return whether the recent values vary, but are exchangeable over time.

    Without noise, each change of the mean or of sigma shifts the values of a whole generation, so
    time explains much of the variance of their ranks (the Kruskal-Wallis statistic).
    """
    generation_count = max(
        int(NOISE_WINDOW_FRACTION * (state.history.maxlen or 0)),
        math.ceil(MIN_NOISE_SAMPLE_COUNT / state.popsize),
    )
    if len(state.history) < generation_count or state.domain.grid or state.domain.choices:
        return False
    window = list(state.history)[-generation_count:]
    survivor_count = len(state.survivors.x) if state.survivors else 0
    # A parent that was selected for its noise is rarely replaced.
    if survivor_count and len({ranked[0] for ranked in window}) > MAX_NOISY_PARENT_COUNT:
        return False
    values = np.concatenate([ranked[survivor_count:] for ranked in window])
    group_size = max(8, state.popsize)
    values = values[len(values) % group_size :]
    if len(values) < 4 * group_size or not np.isfinite(values).all():
        return False
    order, quarter = values.argsort(), len(values) // 4
    interquartile_range = values[order[-1 - quarter]] - values[order[quarter]]
    if interquartile_range <= 1e-7 * abs(values).max():  # rounding, or a plateau
        return False
    ranks = order.argsort().reshape(-1, group_size)
    max_excess = 0.05 if survivor_count else 0.15  # an elitist run also stalls without noise
    offsets = ranks.sum(axis=1) / group_size - (ranks.size - 1) / 2  # of the groups' mean ranks
    explained_fraction = offsets.dot(offsets) / len(offsets) / ((ranks.size**2 - 1) / 12)
    return bool(explained_fraction < 1 / group_size + max_excess)

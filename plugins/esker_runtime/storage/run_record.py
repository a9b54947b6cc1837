"""All that a user can see of a run, as data that does not depend on the parts' state.

A run continues from this record when its exact state cannot be restored.
"""

import contextlib
import time
from typing import Any

import numpy as np

from esker.composition.composition import Composition
from esker.core.dispatch import RandomStreams
from esker.core.distribution import InitialDistribution
from esker.core.domain import ConstraintLayout
from esker.core.mapping import map_points_to_samples
from esker.core.population import EvaluatedPoints
from esker.core.types import Matrix, Stop, Vector
from esker.errors import CompositionError
from esker.search.archive import Archive
from esker.search.builder import SearchBuilder
from esker.search.evaluations import Evaluations
from esker.search.protocol import Recommendation
from esker.search.run import Run
from esker.search.tracker import RunTracker
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.problem import Problem
from esker_runtime.session.corrections import EvaluationLog
from esker_runtime.session.factory import create_history
from esker_runtime.session.issuing import update_pending_archive
from esker_runtime.session.pending import PendingPoints
from esker_runtime.session.session import INJECTED_ID, Session
from esker_runtime.storage.encoding import is_serializable, remove_unserializable
from esker_runtime.storage.problem_record import describe_problem

type RunRecord = dict[str, Any]

DISTRIBUTION_KEYS = (
    *("mean", "sigma", "scaling", "correlation"),
    *("labels", "probabilities", "shift", "directions"),
)
LAYOUT_KEYS = ("tolerance", "size", "inequality_count", "scales")
DETAIL_KEYS = ("value", "constraints", "info", "equalities", "error", "residuals")


def describe_session(session: Session) -> RunRecord:
    run, tracker, pending = session.run, session.tracker, session.pending
    strategy = None
    with contextlib.suppress(CompositionError):  # an unregistered part must be passed again
        strategy = run.context.composition.to_dict()
    search_stop = run.search.stop or session.restored_stop
    return {
        "problem": describe_problem(session.problem),
        "strategy": strategy if is_serializable(strategy) else None,
        "seed": run.builder.seed,
        "batch_size": run.context.batch_size,
        "initial": dict(zip(DISTRIBUTION_KEYS, run.context.initial, strict=True)),
        "distribution": dict(zip(DISTRIBUTION_KEYS, _get_distribution(run), strict=True)),
        "sample_mean": None,  # replaces the mean, if that could not be mapped into the bounds
        "is_adapted": bool(run.state.generation or run.builder.resume_point),
        "popsize": run.state.popsize,
        "unranked": _describe_unranked_rows(run, pending),
        "limits": {
            "budget": tracker.budget,
            "target": tracker.target,
            "max_time": tracker.max_time,
            "remaining_time": tracker.deadline - time.monotonic(),
        },
        "counts": {
            "evaluations": tracker.evaluation_count,
            "failures": tracker.failure_count,
            "generations": run.generation,
            "runs": run.builder.run_count,
            "loops": run.builder.loop_count,
        },
        "constraints": dict(zip(LAYOUT_KEYS, tracker.ordering.layout, strict=True)),
        "is_noisy": tracker.is_noisy,
        "incumbent": _describe_incumbent(tracker),
        "front": _describe_front(getattr(tracker.ordering, "front", None)),
        "first_error": session.first_error,
        "notes": session.notes,
        "stop": session.stop and list(session.stop),
        "search_stop": search_stop and list(search_stop),
        "pending": {
            "points": pending.get_points_by_id(),
            "queued": pending.injected_points,
            "asked": list(pending.asked_ids),
            "next_id": pending.next_id,
        },
        "history": session.history.to_dict(),
    }


def rebuild_run(
    record: RunRecord, problem: Problem, strategy: Composition, tables: list[Evaluations]
) -> tuple[Run, PendingPoints]:
    """Start the parts afresh, from the recorded distribution and the archive's `tables`."""
    counts, current = record["counts"], _read_distribution(record["distribution"])
    pending = PendingPoints(record["pending"]["next_id"])
    pending.extra_points = record["pending"]["points"]
    pending.injected_points = record["pending"]["queued"]
    pending.asked_ids = record["pending"]["asked"]
    tracker = _rebuild_tracker(record, problem)
    tracker.issued_count = tracker.evaluation_count + len(pending.extra_points)

    if tables:
        tracker.archive = Archive(tables[0].points.shape[1])
        for table in tables:
            tracker.archive.add(table)
    builder = SearchBuilder(record["seed"], counts["loops"])
    builder.streams = RandomStreams((record["seed"], counts["loops"], counts["evaluations"]))
    builder.resume_point = current, record["popsize"]
    builder.finished_generation_count, builder.run_count = counts["generations"], counts["runs"]
    domain, initial = problem.create_domain(), _read_distribution(record["initial"])
    run = Run(strategy, domain, initial, tracker, builder, record["batch_size"])
    update_pending_archive(run, pending)
    # The parts' `start` may have adjusted a distribution that they took for a new one.
    distribution, hooks = run.state.distribution, builder.latest_loop.loop.hooks
    if (mean := record["sample_mean"]) is None:
        mean = map_points_to_samples(hooks, current.mean[None])[0]
    distribution.update(mean, current.sigma)
    is_model_new = current.correlation is None and current.directions is None
    deviations = distribution.model.deviations() if is_model_new else 1.0  # not always 1 at first
    distribution.set_coordinate_scaling(current.coordinate_scaling / deviations)
    # If the loop has learned nothing, layers choose where the next one starts.
    current = current.move_to(builder.latest_loop.get_mean_point())
    builder.resume_point = (current, record["popsize"]) if record["is_adapted"] else None
    if rows := [row for row in record["unranked"] if row[1] < np.inf]:
        run.inject(_create_evaluations(rows, tracker.ordering.layout.size))
    return run, pending


def skip_missed_generations(run: Run) -> None:
    """Move the mean to the latest evaluations, if several generations of them were injected.

    Ranked together, such rows would all point the same way, and inflate sigma.
    """
    state, builder = run.state, run.builder
    rows = [
        EvaluatedPoints(x[[i]], values[[i]], {name: each[[i]] for name, each in columns.items()})
        for x, values, columns in state.injected
        for i in range(len(x))
    ]
    if len(rows) <= 2 * state.popsize + 2:
        return
    state.mean = np.mean([row.x[0] for row in rows[-state.popsize :]], axis=0)
    get_key = run.tracker.ordering.get_key
    rows.sort(key=lambda row: get_key(row.values[0], row.columns.get("constraints", [None])[0]))
    state.injected = rows[: max(1, state.popsize // 2)]
    if builder.resume_point:
        distribution, popsize = builder.resume_point
        builder.resume_point = distribution.move_to(builder.latest_loop.get_mean_point()), popsize


def split_covariance(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return the standard deviations and the correlation matrix."""
    with np.errstate(all="ignore"):  # a run may have diverged
        deviations = np.sqrt(matrix.diagonal())
        return deviations, matrix / deviations / deviations[:, None]


def restore_session(
    record: RunRecord,
    problem: Problem,
    run: Run,
    pending: PendingPoints,
    evaluation_log: EvaluationLog | None = None,
) -> Session:
    history = create_history(problem, run, stride=1)
    history.restore(record["history"])
    session = Session(problem, run, pending, history)
    if evaluation_log:
        session.evaluation_log = evaluation_log
    else:
        session.evaluation_log.discard()
    session.notes = record.get("notes", [])  # format 1 has none
    session.first_error = record["first_error"] and tuple(record["first_error"])
    session.stop = history.stop = record["stop"] and Stop(*record["stop"])
    if record["search_stop"] and not run.search.stop:
        session.restored_stop = Stop(*record["search_stop"])
    return session


def _get_distribution(run: Run) -> InitialDistribution:
    state, loop_search = run.state, run.builder.latest_loop
    directions, correlation = getattr(state.model, "directions", None), None
    deviations = state.model.deviations() if directions is None else 1.0
    if run.builder.composition.provides("correlations"):  # otherwise n may be too large for C
        deviations, correlation = split_covariance(state.model.matrix())
    parts = loop_search.loop.parts.values() if state.domain.choices else ()
    probabilities = next((p.probabilities for p in parts if hasattr(p, "probabilities")), None)
    mean, scaling = loop_search.get_mean_point()[: state.n], deviations * state.scale / state.sigma
    return InitialDistribution(
        mean, state.sigma, scaling, correlation, state.labels, probabilities, directions=directions
    )


def _describe_unranked_rows(run: Run, pending: PendingPoints) -> list[list[Any]]:
    """Return [point, value, constraints] for each evaluation that awaits the next ranking."""
    state, map_samples = run.state, run.builder.latest_loop.map_samples
    groups = [
        (map_samples(x, columns.get("labels")), values, columns.get("constraints"))
        for x, values, columns in filter(None, [state.survivors, *state.injected])
    ]
    for value, sample in run.builder.latest_loop.steady_state.arrived:
        columns = {name: row[None] for name, row in sample.columns.items()}
        points = map_samples(sample.x[None], columns.get("labels"))
        groups.append((points, np.array([value]), columns.get("constraints")))
    batch_results = pending.batch.results if pending.batch else ()
    for rows in (*batch_results, *pending.async_results, *pending.foreign_results):
        groups.append((rows.points, rows.values, rows.constraints))
    return [
        [points[row], float(values[row]), None if constraints is None else constraints[row]]
        for points, values, constraints in groups
        for row in range(len(points))
    ]


def _create_evaluations(rows: list[list[Any]], constraint_count: int) -> Evaluations:
    points, values, constraints = zip(*rows, strict=True)
    unknown = np.full(constraint_count, np.nan)
    table = np.array([unknown if row is None else row for row in constraints])
    ids = [INJECTED_ID] * len(rows)
    return Evaluations(ids, np.array(points), np.array(values), table if constraint_count else None)


def _read_distribution(record: dict[str, Any]) -> InitialDistribution:
    distribution = InitialDistribution(*(record[key] for key in DISTRIBUTION_KEYS))
    if (correlation := distribution.correlation) is None:
        return distribution
    # The jitter keeps a nearly singular matrix positive definite after rounding.
    jitter = 1e-15 * len(correlation)
    return distribution._replace(correlation=correlation + jitter * np.eye(len(correlation)))


def _describe_front(front: Evaluations | None) -> list[Any] | None:
    if not front:
        return None
    return [list(front.ids), front.points, front.values, front.constraints, front.outputs]


def _describe_incumbent(tracker: RunTracker) -> dict[str, Any] | None:
    if tracker.best_point is None:
        return None
    details, estimate = tracker.best_details, tracker.recommendation
    if details := details and {key: getattr(details, key) for key in DETAIL_KEYS}:
        details["info"] = remove_unserializable(details["info"])
    return {
        "point": tracker.best_point,
        "value": tracker.best_value,
        "id": tracker.best_id,
        "constraints": tracker.best_constraints,
        "details": details,
        "estimate": estimate and [estimate.standard_error, estimate.target_margin],
    }


def _rebuild_tracker(record: RunRecord, problem: Problem) -> RunTracker:
    limits, counts, best = record["limits"], record["counts"], record["incumbent"]
    tracker = RunTracker(ConstraintLayout(*(record["constraints"][key] for key in LAYOUT_KEYS)))
    tracker.ordering = problem.create_ordering(tracker.ordering.layout)
    if front := record.get("front"):
        tracker.ordering.observe(Evaluations(*front))
    tracker.set_limits(limits["budget"], limits["target"], limits["max_time"])
    tracker.deadline = time.monotonic() + limits["remaining_time"]
    tracker.evaluation_count, tracker.failure_count = counts["evaluations"], counts["failures"]
    tracker.is_noisy = record["is_noisy"]
    if best and best["estimate"]:
        error, margin = best["estimate"]
        estimate = Recommendation(best["point"], best["value"], error, best["constraints"], margin)
        tracker.set_recommendation(estimate)
    elif best:
        tracker.best_point, tracker.best_id = best["point"], best["id"]
        tracker.best_constraints = best["constraints"]
        tracker.best_details = best["details"] and Evaluation(**best["details"])
        key = tracker.ordering.get_key(best["value"], best["constraints"])
        tracker.best_violation, tracker.best_value = key
    return tracker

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
from esker.core.types import Stop
from esker.errors import CompositionError
from esker.search.builder import SearchBuilder
from esker.search.evaluations import Evaluations
from esker.search.protocol import Recommendation, Start
from esker.search.run import Run
from esker.search.tracker import RunTracker
from esker_plugins.toolkit import SearchSpace
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.problem import Problem
from esker_runtime.session.distribution import get_state, summarize_distribution
from esker_runtime.session.factory import create_history
from esker_runtime.session.issuing import get_popsize
from esker_runtime.session.pending import PendingPoints, Route
from esker_runtime.session.rebuilding import allow_corrections, rebuild_search
from esker_runtime.session.session import INJECTED_ID, Session
from esker_runtime.session.strategy_summary import count_evaluations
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
    search_stop = run.stop or session.restored_stop
    return {
        "problem": describe_problem(session.problem),
        "strategy": strategy if is_serializable(strategy) else None,
        "seed": run.builder.seed,
        "batch_size": run.context.batch_size,
        "initial": dict(zip(DISTRIBUTION_KEYS, run.context.initial, strict=True)),
        "distribution": dict(zip(DISTRIBUTION_KEYS, summarize_distribution(run), strict=True)),
        "sample_mean": None,  # replaces the mean, if that could not be mapped into the bounds
        "is_adapted": is_loop_adapted(run),
        "popsize": get_popsize(run),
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
            "phases": dict(count_evaluations(run, pending)),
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
    pending.routes = {i: Route(point) for i, point in record["pending"]["points"].items()}
    pending.injected_points = record["pending"]["queued"]
    pending.asked_ids = record["pending"]["asked"]
    tracker = _rebuild_tracker(record, problem)
    tracker.issued_count = tracker.evaluation_count + len(pending.routes)

    builder = SearchBuilder(record["seed"], counts["loops"])
    builder.streams = RandomStreams((record["seed"], counts["loops"], counts["evaluations"]))
    builder.finished_generation_count, builder.run_count = counts["generations"], counts["runs"]
    builder.evaluation_counts = counts.get("phases", {})  # 0.2.0 has none
    builder.issued_counts = builder.evaluation_counts.copy()
    space = SearchSpace(problem.create_domain(), _read_distribution(record["initial"]))
    problem.attach_known_function(space)
    run = Run(strategy, space, tracker, builder, record["batch_size"])
    allow_corrections(run)
    assert tracker.archive
    for table in tables:
        tracker.archive.add(table)
    rows = [row for row in record["unranked"] if row[1] < np.inf]
    unranked = _create_evaluations(rows, tracker.ordering.layout.size) if rows else None
    start = Start(current, record["popsize"], unranked, is_resumed=record["is_adapted"])
    rebuild_search(run, pending, start)
    loop_search = builder.latest_loop
    if loop_search and loop_search.state.initial.mean is current.mean:
        # The parts' `start` may have adjusted a distribution that they took for a new one.
        distribution = loop_search.state.distribution
        if (mean := record["sample_mean"]) is None:
            mean = map_points_to_samples(loop_search.loop.hooks, current.mean[None])[0]
        distribution.update(mean, current.sigma)
        is_model_new = current.correlation is None and current.directions is None
        deviations = distribution.model.deviations() if is_model_new else 1.0  # not always 1
        distribution.set_coordinate_scaling(current.coordinate_scaling / deviations)
    return run, pending


def is_loop_adapted(run: Run) -> bool:
    """Return whether the recorded distribution is one that a loop has learned."""
    loop_search, start = run.builder.latest_loop, run.start
    has_restarted = run.builder.run_count > 1
    is_learned = loop_search and (loop_search.state.generation or has_restarted)
    return bool(is_learned or (start and start.is_resumed))


def skip_missed_generations(run: Run) -> None:
    """Move the mean to the latest evaluations, if several generations of them were injected.

    Ranked together, such rows would all point the same way, and inflate sigma.
    """
    state = get_state(run)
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


def restore_session(
    record: RunRecord, problem: Problem, run: Run, pending: PendingPoints
) -> Session:
    history = create_history(problem, run, stride=1)
    history.restore(record["history"])
    session = Session(problem, run, pending, history)
    session.notes = record.get("notes", [])  # format 1 has none
    session.first_error = record["first_error"] and tuple(record["first_error"])
    session.stop = history.stop = record["stop"] and Stop(*record["stop"])
    if record["search_stop"] and not run.stop:
        session.restored_stop = Stop(*record["search_stop"])
    return session


def _describe_unranked_rows(run: Run, pending: PendingPoints) -> list[list[Any]]:
    """Return [point, value, constraints] for each evaluation that awaits the next ranking."""
    groups = [(rows.points, rows.values, rows.constraints) for rows in pending.results]
    if loop_search := run.builder.latest_loop:
        state = loop_search.state
        groups[:0] = [
            (loop_search.map_samples(x, columns.get("labels")), values, columns.get("constraints"))
            for x, values, columns in filter(None, [state.survivors, *state.injected])
        ]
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

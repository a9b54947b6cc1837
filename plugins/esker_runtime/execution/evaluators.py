"""Evaluate a batch of points and tell the results: serially, or vectorized."""

import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from esker.errors import InputError
from esker_runtime.errors import WorkerLostError
from esker_runtime.execution.objective import (
    UNREADABLE_OUTPUT_PREFIX,
    Objective,
    annotate_exception,
)
from esker_runtime.execution.pools.protocol import Pool
from esker_runtime.problem.evaluation import (
    Evaluation,
    ValidatedEvaluations,
    read_evaluation,
    read_result,
)
from esker_runtime.problem.table import has_failed
from esker_runtime.session.session import Session

type Evaluator = Callable[[Any, Sequence[int], float | None], None]  # points, their ids, a deadline

MAX_UNREADABLE_OUTPUT_COUNT = 5
FAILED = Evaluation(math.nan)

_unreadable_output_counts = weakref.WeakKeyDictionary[Session, int]()


def create_evaluator(objective: Objective, session: Session) -> Evaluator:
    if objective.vectorized:
        return partial(evaluate_vectorized, objective, session)
    evaluate = partial(evaluate_serially, objective, session)
    has_observers = len(session.observers) > 1
    return partial(evaluate_incrementally, evaluate, session) if has_observers else evaluate


def evaluate_uncounted(objective: Objective, pool: Pool | None, x: Any, seed: int) -> Evaluation:
    """Evaluate `x` as the run would, without telling the result."""
    job = [x] if isinstance(x, dict) else np.array([x]), None, [seed]
    try:
        results, _, _ = pool.submit([job])[0].result() if pool else objective(*job)
    except WorkerLostError as error:
        return Evaluation(math.nan, error=str(error))
    return read_evaluation(results[0], objective.objectives)


def evaluate_serially(
    objective: Objective, session: Session, points: Any, ids: Sequence[int], deadline: float | None
) -> None:
    f = objective.f if objective.is_passthrough else objective.evaluate_point
    if objective.passes_seed or len(session.observers) > 1:
        f = partial(_evaluate_next_id, objective, session, iter(ids))
    results: list[Any] = []
    output_error, evaluation_count = None, 0  # of the results that are `Evaluation`s
    try:
        for x in objective.iterate_copies(points):
            if isinstance(result := f(x), float):
                results.append(result)
            else:
                results.append(result := read_result(result, objective.objectives))
                evaluation_count += isinstance(result, Evaluation)
                if output_error := check_program_output(session, result, results):
                    break
            if deadline and time.monotonic() >= deadline:
                break
        x = None  # at large n, the copy must not outlive the evaluations
    except BaseException as error:
        annotate_exception(error, points[min(len(results), len(points) - 1)])
        record_partial_results(session, ids, [*results, FAILED])
        raise
    if len(results) < len(ids):
        ids = ids[: len(results)]
    if evaluation_count == len(results):
        results = ValidatedEvaluations(results)
    try:
        session.tell(ids, results, has_constraints=True)
    except Exception:
        record_partial_results(session, ids, results)
        raise
    if output_error:
        raise output_error


def evaluate_vectorized(
    objective: Objective, session: Session, points: Any, ids: Sequence[int], deadline: float | None
) -> None:
    seeds, start_time = session.get_seeds(ids) if objective.passes_seed else None, time.time()
    try:
        results = objective.evaluate_batch(objective.copy_points(points), seeds)
    except BaseException as error:
        annotate_exception(error, points)
        record_partial_results(session, ids, [FAILED] * len(ids))
        raise
    if len(session.observers) > 1:
        session.evaluation_times |= dict.fromkeys(ids, (start_time, time.time()))
    try:
        session.tell(ids, results, has_constraints=True)
    except InputError:  # the results are invalid
        raise
    except Exception:  # from an observer
        record_partial_results(session, ids, list(session.problem.read_results(results, len(ids))))
        raise


def evaluate_incrementally(
    evaluate: Evaluator, session: Session, points: Any, ids: Sequence[int], deadline: float | None
) -> None:
    """Tell each result before the batch ends, if an observer requires it."""
    chunk_size = 1 if any(observer.is_incremental for observer in session.observers) else len(ids)
    for start in range(0, len(ids), chunk_size or 1):
        evaluate(points[start : start + chunk_size], ids[start : start + chunk_size], deadline)
        if deadline and time.monotonic() >= deadline:
            return


def _evaluate_next_id(objective: Objective, session: Session, ids: Iterator[int], x: Any) -> Any:
    point_id, start_time = next(ids), time.time()
    seed = session.get_seeds([point_id])[0] if objective.passes_seed else None
    result = objective.evaluate_point(x, seed)
    session.evaluation_times[point_id] = start_time, time.time()
    return result


def check_program_output(
    session: Session, result: Any, untold_results: Sequence[Any]
) -> InputError | None:
    """Return an error if a program's output is repeatedly unreadable and never was readable."""
    if not isinstance(result, Evaluation):
        return None
    if not (result.error or "").startswith(UNREADABLE_OUTPUT_PREFIX):
        return None
    count = _unreadable_output_counts[session] = _unreadable_output_counts.get(session, 0) + 1
    tracker = session.tracker
    if count < MAX_UNREADABLE_OUTPUT_COUNT or tracker.evaluation_count > tracker.failure_count:
        return None
    if not all(has_failed(read_evaluation(r, session.problem.objectives)) for r in untold_results):
        return None
    return InputError(
        f"The run was stopped after {count} unreadable outputs and no successful evaluation. "
        "Make the program print its result last and other text to stderr. To report a failed "
        f"point, print nan or exit with a nonzero status. {result.error}"
    )


def record_partial_results(session: Session, ids: Sequence[int], results: list[Any]) -> None:
    """Count the calls made before an exception. They are not stored, so a resume repeats them."""
    session.detach_observers()
    pending_points = session.get_pending_points()
    for point_id, result in zip(ids, results, strict=False):
        if point_id not in pending_points:  # accepted before the exception
            continue
        try:
            session.tell([point_id], [result], has_constraints=True)
        except InputError:  # it is inconsistent with the other results
            session.tell([point_id], [FAILED], has_constraints=True)

"""`minimize`: the ask and tell loop around the user's function."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import attrs
import numpy as np

from esker.core.types import Stop
from esker.errors import InputError
from esker_runtime.api.optimizer import Optimizer, open_session
from esker_runtime.api.result import Result, build_result
from esker_runtime.api.signatures import takes_options
from esker_runtime.execution.evaluators import Evaluator, create_evaluator, evaluate_uncounted
from esker_runtime.execution.objective import Objective, annotate_exception
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.evaluation import MISSING_RESIDUALS_PREFIX, Evaluation
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.problem.options import Options
from esker_runtime.problem.validation import validate_duration
from esker_runtime.session.rebuilding import forbid_corrections
from esker_runtime.session.session import Session
lazy from esker_runtime.execution.pool_evaluator import PoolEvaluator
lazy from esker_runtime.execution.pools.factory import create_pool
lazy from esker_runtime.execution.progress import ProgressBar
lazy from esker_runtime.storage.store.resume import verify_objective

MAX_TIMEOUT_SECONDS = 1e9

log = logging.getLogger("esker")


@attrs.frozen(eq=False, kw_only=True)
class MinimizeOptions(Options):
    """The further arguments of `minimize`, which say how the objective is called.

    Parameters
    ----------
    vectorized : bool, optional
        `f` takes a (k, n) array, and returns k results.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where to evaluate. The default is a pool of `workers` processes.
    asynchronous : bool, optional
        Refill each worker as soon as it is free. The default is true, unless there is a `seed`.
    pass_seed : bool, optional
        Call `f(x, seed)`, with an integer that a noise handler can choose.
    timeout : float, optional
        Kill an evaluation after this many seconds, and count it as failed.
    on_error : str, optional
        "raise", or "skip" to count an exception in `f` as a failed evaluation.
    callback : callable, optional
        Receives the `Optimizer` after each generation. A true return value stops the run.
    progress : bool, optional
        Show a progress bar, and a summary at the end.
    """

    vectorized: bool = False
    executor: Any = None
    asynchronous: bool | None = None
    pass_seed: bool = False
    timeout: float | None = None
    on_error: str = "raise"
    callback: Callable[[Optimizer], Any] | None = None
    progress: bool = False


@takes_options(MinimizeOptions)
def minimize(f: Callable[..., Any], options: MinimizeOptions) -> Result:
    """Find the minimum of a function, without derivatives.

    Parameters
    ----------
    f : callable
        The objective. It takes an array with the shape of `x0`, or a dict, and returns a number or
        an `Evaluation`. NaN, an infinity or None is a failed evaluation.
    {options}

    Returns
    -------
    Result
        The best point, its value, and the reason why the run stopped.

    Raises
    ------
    InputError
        If an argument is invalid. The arguments are checked before the first evaluation.

    Notes
    -----
    An exception from `f`, or Ctrl-C, propagates with two attributes added: `esker_x` is the point
    that was being evaluated, and `esker_result` is the result so far.

    Examples
    --------
    >>> result = esker.minimize(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [0, 1], budget=50, seed=1)
    >>> result.success and result.fun < 1e-6
    True
    """
    objective, pool, pool_evaluator = _create_objective(f, options), None, None
    with ExitStack() as stack:
        workers, executor, timeout = options.workers, options.executor, options.timeout
        if timeout is not None:
            timeout = min(validate_duration("timeout", timeout), MAX_TIMEOUT_SECONDS)
        if workers is not None or executor is not None or timeout is not None:
            pool = create_pool(objective, workers and int(workers), executor, timeout)
            stack.callback(pool.close)
            options = attrs.evolve(options, workers=pool.size)
        session = open_session(options)
        optimizer = stack.enter_context(Optimizer.from_session(session))
        if names := getattr(objective.f, "constraint_names", None):
            session.problem = attrs.evolve(session.problem, constraint_names=names)
        _reject_endless_schedule(session, options)
        if options.store is not None:
            evaluate = partial(_evaluate_stored_point, session, objective, pool, itertools.count())
            verify_objective(session, objective.f, evaluate, options.verify)
        elif options.callback is None:  # only a callback could call `correct`
            forbid_corrections(session.run)
        if options.progress:
            session.observers.append(bar := ProgressBar(session))
            stack.callback(bar.print_summary, session)
        try:
            report = _create_reporter(session, options.callback, optimizer)
            if pool is None:
                _run_until_stop(session, session.ask, create_evaluator(objective, session), report)
            else:
                is_forced = bool(options.asynchronous)
                is_default = options.asynchronous is None and options.seed is None
                is_async = (is_forced or is_default) and pool.size > 1
                pool_evaluator = PoolEvaluator(
                    pool, session, objective, is_async, is_forced, report
                )
                _run_until_stop(session, pool_evaluator.ask_points, pool_evaluator, report)
        except BaseException as error:
            _abort_run(session, error)
            raise
    if pool_evaluator and (note := pool_evaluator.describe_barrier_cost()):
        session.add_note(note)
    result = build_result(session)
    if log.isEnabledFor(logging.INFO):
        best = result.format_best()
        log.info("The best of %d evaluations is %s. %s", result.nfev, best, result.message)
    return result


def _reject_endless_schedule(session: Session, options: MinimizeOptions) -> None:
    if not session.run.context.status.is_unlimited or options.callback:
        return
    for phase in session.run.scheduler.phases:
        has_end = hasattr(type(phase.part), "stop") or hasattr(phase.part, "stop")
        if phase.is_sequential and not (
            has_end or phase.phase.max_evaluations or phase.phase.until
        ):
            raise InputError(
                f"The phase {phase.label} has no attribute `stop`, so the run might never end. "
                "Pass a budget, give the phase max_evaluations, or set `stop = None` on a part "
                "that ends by itself."
            )


def _abort_run(session: Session, error: BaseException) -> None:
    name = "interrupted" if isinstance(error, KeyboardInterrupt) else "error"
    session.stop = Stop(name, f"The run was aborted by {error!r}.", success=False)
    vars(error)["esker_result"] = build_result(session)


def _evaluate_stored_point(
    session: Session, objective: Objective, pool: Any, seeds: Iterator[int], x: Any
) -> Evaluation:
    """Each call has another seed, so that a function of a seed is compared as a noisy one."""
    try:
        return evaluate_uncounted(objective, pool, x, next(seeds))
    except BaseException as error:
        annotate_exception(error, x)
        _abort_run(session, error)
        raise


def _create_objective(f: Any, options: MinimizeOptions) -> Objective:
    for name, function in (("f", f), ("callback", options.callback or print)):
        if not callable(function):
            raise InputError(f"{name} must be a function, got {function!r:.200}.")
    for name in ("asynchronous", "pass_seed"):
        if not isinstance(value := getattr(options, name), bool | np.bool_ | None):
            raise InputError(f"{name} must be True or False, got {name}={value!r}.")
    if options.objectives is not None and hasattr(f, "copy_for_objectives"):
        f = f.copy_for_objectives(options.objectives)
    if isinstance(options.space, Mapping) and hasattr(f, "copy_for_variables"):
        f = f.copy_for_variables(options.space)
    return Objective(
        f,
        Constraints(options.constraints, options.equalities, options.space),
        options.on_error,
        options.vectorized,
        passes_seed=bool(options.pass_seed),
        objectives=read_objectives(options.objectives),
        has_nested_points=isinstance(options.x0, Mapping) and options.space is None,
    )


def _create_reporter(
    session: Session, callback: Callable[[Optimizer], Any] | None, optimizer: Optimizer
) -> Callable[[], None] | None:
    """Return a function that calls `callback` if a generation has ended since its last call."""
    reported_generation = session.generation

    def report_generation() -> None:
        nonlocal reported_generation
        if callback and session.generation > reported_generation:
            reported_generation = session.generation
            if callback(optimizer):
                session.stop = session.stop or Stop("callback", "The callback requested a stop.")

    return callback and report_generation


def _run_until_stop(
    session: Session,
    ask: Callable[[], Any],
    evaluate: Evaluator,
    report_generation: Callable[[], None] | None,
) -> None:
    tracker, session.uses_point_ids = session.tracker, True
    deadline = tracker.deadline if tracker.max_time < math.inf else None
    # A stored run may have been interrupted in the middle of a batch.
    count = max(0, min(tracker.budget, tracker.issued_count) - tracker.evaluation_count)
    unfinished = dict(itertools.islice(session.get_pending_points().items(), int(count)))
    while unfinished or session.stop is None:
        if unfinished:
            points = list(unfinished.values())
            evaluate(
                points if isinstance(points[0], dict) else np.array(points), [*unfinished], deadline
            )
            unfinished.clear()
        else:
            evaluate(ask(), session.asked_ids, deadline)
        if session.first_error_count == tracker.evaluation_count:
            _reject_missing_residuals(session)
        if report_generation:
            report_generation()


def _reject_missing_residuals(session: Session) -> None:
    """If the same residuals are missing at every point, the cause is the data and not the point."""
    tracker, (_, error) = session.tracker, session.first_error or (0, "")
    has_probed = tracker.evaluation_count > 2 * session.width + 2  # each variable, both ways
    if error.startswith(MISSING_RESIDUALS_PREFIX) and has_probed and tracker.best_point is None:
        raise InputError(
            f"The run was stopped after {tracker.evaluation_count} evaluations, which all failed. "
            f"{error} Omit the measurements that are missing, or choose an x0 at which the model "
            "is defined for all of them."
        )

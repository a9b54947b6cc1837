"""Run one solver on one problem, and record its progress."""

import contextlib
import math
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from esker_runtime.benchmarking.coco import observe_with_coco
from esker_runtime.benchmarking.problems import FINAL_PRECISION, Problem, get_true_value
from esker_runtime.benchmarking.solvers import Solver
from esker_runtime.errors import import_optional_dependency
from esker_runtime.problem.evaluation import Evaluation, as_evaluation

FEASIBILITY_TOLERANCE = 1e-6


class Trace(NamedTuple):
    # (evaluation count, value): each new best value, or each feasible vector of objectives
    progress: list[tuple[int, Any]]
    evaluation_count: int
    error: str | None = None  # of a run that crashed


class LogDirectories(NamedTuple):
    ioh: str | None = None
    coco: str | None = None


class _RunFinished(BaseException):
    """A BaseException, so that a solver's `except Exception` does not catch it."""


class _RecordingObjective:
    def __init__(self, objective: Any, problem: Problem) -> None:
        self.objective, self.problem = objective, problem
        self.progress: list[tuple[int, Any]] = []
        self.evaluation_count, self.best_value = 0, math.inf

    def __call__(self, x: Any) -> Any:
        if self.evaluation_count >= self.problem.budget or self._has_reached_final_target():
            raise _RunFinished
        self.evaluation_count += 1
        result = self.objective(np.asarray(x, dtype=float))
        if self.problem.coco_suite:
            return result
        value = _get_feasible_value(result)
        if self.problem.objective_count > 1:
            if np.isfinite(value).all():
                self.progress.append((self.evaluation_count, value))
        elif -math.inf < value < self.best_value:
            self.best_value = value
            self.progress.append((self.evaluation_count, value))
        return result

    def _has_reached_final_target(self) -> bool:
        if self.problem.coco_suite:
            return bool(self.objective.problem.final_target_hit)
        optimum = self.problem.optimum
        return optimum is not None and self.best_value <= optimum + FINAL_PRECISION


def record_trace(name: str, solver: Solver, problem: Problem, logs: LogDirectories) -> Trace:
    """An exception ends the run, and is returned in the trace."""
    objective, error, label = problem.create_objective(), None, re.sub(r"[^\w.=+-]+", "-", name)
    with contextlib.ExitStack() as stack:
        if problem.coco_suite:
            observer = observe_with_coco(objective, problem.coco_suite, label, logs.coco)
            read_gaps = stack.enter_context(observer)
        elif logs.ioh:
            objective = _log_with_ioh(objective, problem, label, logs.ioh, stack)
        recorder = _RecordingObjective(objective, problem)
        try:
            solver(recorder, problem)
        except _RunFinished:
            pass
        except (Exception, SystemExit) as exception:
            error = f"{exception!r:.500}"
        progress = read_gaps() if problem.coco_suite else recorder.progress
    return Trace(progress, recorder.evaluation_count, error)


def _log_with_ioh(
    objective: Any, problem: Problem, label: str, directory: str, stack: contextlib.ExitStack
) -> Any:
    ioh, title = import_optional_dependency("ioh", "bench"), re.sub(r"\W", "", problem.name)
    run_name = f"{label}-{title}-{problem.n}-{problem.seed}"
    logger = ioh.logger.Analyzer(root=directory, folder_name=run_name, algorithm_name=label)
    stack.callback(logger.close)
    if hasattr(objective, "attach_logger"):
        logged = evaluate = objective
    else:  # ioh sees the score, and the solver sees what the function returns
        values: list[float] = []
        logged = ioh.wrap_problem(lambda x: values.pop(), title, dimension=problem.n)
        evaluate = partial(_evaluate_and_log, objective, logged, values)
    logged.attach_logger(logger)
    stack.callback(logged.reset)
    return evaluate


def _evaluate_and_log(objective: Any, logged: Any, values: list[float], x: Any) -> Any:
    result = objective(x.copy())
    values.append(_get_feasible_value(result))
    logged(x)
    return result


def _get_feasible_value(result: Any) -> Any:
    if type(result) is float:
        return result
    evaluation = as_evaluation(result if isinstance(result, Evaluation) else Evaluation(result))
    is_feasible = all(value <= 0 for value in evaluation.constraints) and all(
        abs(value) <= FEASIBILITY_TOLERANCE for value in evaluation.equalities
    )
    return get_true_value(evaluation) if is_feasible else math.inf

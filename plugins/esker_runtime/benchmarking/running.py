"""Spread the runs of a benchmark over workers, and keep the finished ones in a file."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from esker.errors import InputError
from esker_runtime.benchmarking.problems import Problem
from esker_runtime.benchmarking.solvers import Solver
from esker_runtime.benchmarking.tracing import LogDirectories, Trace, record_trace
from esker_runtime.errors import WorkerLostError
from esker_runtime.execution.pools.factory import create_pool
from esker_runtime.storage.store.fingerprint import compute_fingerprint

STORE_HEADER = '{"esker_benchmark_format": 1}\n'


class BenchmarkRun(NamedTuple):
    solver: str
    problem: Problem
    trace: Trace


class BenchmarkTask(NamedTuple):
    """Sent to each worker once. A job is a solver's name and a problem's index."""

    solvers: Mapping[str, Solver]
    problems: list[Problem]
    logs: LogDirectories
    f: None = None  # a pool checks whether its task runs an external program

    def __call__(self, name: str, index: int) -> Trace:
        return record_trace(name, self.solvers[name], self.problems[index], self.logs)


def run_benchmark(
    solvers: Mapping[str, Solver],
    problems: list[Problem],
    worker_count: int | None,
    logs: LogDirectories = LogDirectories(),  # noqa: B008
    executor: Any = None,
    store: str | None = None,
) -> list[BenchmarkRun]:
    """Run each solver on each problem, except for the runs that `store` already has."""
    task = BenchmarkTask(solvers, problems, logs)
    jobs = [(name, index) for name in solvers for index in range(len(problems))]
    keys = _compute_job_keys(task) if store else {}
    stored = _read_store(Path(store)) if store else {}
    traces = {job: stored[key] for job, key in keys.items() if key in stored}
    remaining = [job for job in jobs if job not in traces]
    with contextlib.closing(_run_jobs(task, remaining, worker_count, executor)) as results:
        progress: dict[str, Any] = {
            "total": len(jobs),
            "initial": len(traces),
            "disable": None,
            "leave": False,
        }
        for job, trace in tqdm(results, unit="run", **progress):
            traces[job] = trace
            if store and not trace.error:  # a run that crashed is tried again
                _append_to_store(Path(store), keys[job], trace)
    return [BenchmarkRun(name, problems[index], traces[name, index]) for name, index in jobs]


def _run_jobs(
    task: BenchmarkTask, jobs: list[tuple[str, int]], worker_count: int | None, executor: Any
) -> Any:
    if not jobs or (worker_count == 1 and executor is None):
        yield from ((job, task(*job)) for job in jobs)
        return
    with contextlib.closing(create_pool(task, worker_count, executor, None)) as pool:
        futures = dict(zip(pool.submit(list(jobs)), jobs, strict=True))
        for future in as_completed(futures):
            try:
                trace = future.result()
            except WorkerLostError as error:  # its progress is unknown, so it costs the budget
                trace = Trace([], task.problems[futures[future][1]].budget, str(error))
            yield futures[future], trace


def _compute_job_keys(task: BenchmarkTask) -> dict[tuple[str, int], str]:
    """A key changes with the code and the data of the solver and of the problem."""
    solvers = {name: compute_fingerprint(each).memory_digest for name, each in task.solvers.items()}
    problems = [compute_fingerprint(tuple(problem)).memory_digest for problem in task.problems]
    return {
        (name, index): hashlib.sha256(f"{name} {solver} {problem} {task.logs}".encode()).hexdigest()
        for name, solver in solvers.items()
        for index, problem in enumerate(problems)
    }


def _read_store(path: Path) -> dict[str, Trace]:
    try:
        with path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            if (header := file.readline()) and header != STORE_HEADER:
                raise InputError(f'"{path}" is not the store of a benchmark. Give another --store.')
            traces = dict(_parse_lines(file))
            file.write("\n" if header else STORE_HEADER)  # a kill may have cut the last line
    except OSError as error:
        raise InputError(f'Cannot use the store "{path}": {error.strerror}.') from None
    return traces


def _parse_lines(lines: Iterator[str]) -> Iterator[tuple[str, Trace]]:
    for line in lines:
        with contextlib.suppress(ValueError):
            key, progress, evaluation_count = json.loads(line)
            yield key, Trace(list(map(tuple, progress)), evaluation_count)


def _append_to_store(path: Path, key: str, trace: Trace) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps([key, trace.progress, trace.evaluation_count]) + "\n")
        file.flush()
        os.fsync(file.fileno())

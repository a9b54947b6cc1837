"""The evaluation counts at which runs reached their targets."""

import bisect
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import moocore

from esker_runtime.benchmarking.problems import PRECISIONS
from esker_runtime.benchmarking.running import BenchmarkRun

HYPERVOLUME_GAPS = (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4)

type Table = NDArray[np.float64]


class Group(NamedTuple):
    """The runs of all solvers on one function in n variables."""

    name: str
    n: int
    budget: int
    hits: dict[str, Table]  # for each solver (runs, targets): the evaluation count, or inf
    evaluation_counts: dict[str, Table]  # for each solver (runs,): the length of the run


def tabulate_runs(runs: list[BenchmarkRun]) -> list[Group]:
    runs_by_problem: dict[tuple[str, int], list[BenchmarkRun]] = {}
    for run in runs:
        runs_by_problem.setdefault(run.problem[:2], []).append(run)
    groups = []
    for (name, n), members in runs_by_problem.items():
        problem, solvers = members[0].problem, np.array([run.solver for run in members])
        has_vectors = problem.objective_count > 1 and not problem.coco_suite
        hits = np.array((_find_hypervolume_hits if has_vectors else _find_value_hits)(members))
        counts = np.array([run.trace.evaluation_count for run in members], dtype=float)
        rows = {solver: solvers == solver for solver in solvers.tolist()}
        tables = (
            {solver: table[mask] for solver, mask in rows.items()} for table in (hits, counts)
        )
        groups.append(Group(name, n, problem.budget, *tables))
    return groups


def _find_value_hits(runs: list[BenchmarkRun]) -> list[list[float]]:
    """Without a known optimum, the targets close 90%, 99%, ... of the gap to the best value."""
    histories = [run.trace.progress for run in runs if run.trace.progress] or [[(0, 0.0)]]
    best, n = min(steps[-1][1] for steps in histories), runs[0].problem.n
    # Not from the first value, which may be a penalty.
    early = [min(v for count, v in steps if count <= steps[0][0] + n + 2) for steps in histories]
    fractions = np.logspace(-1, -len(PRECISIONS), len(PRECISIONS))
    hits = []
    for _, problem, trace in runs:
        targets = best + (np.median(early) - best) * fractions
        if problem.optimum is not None:
            targets = problem.optimum + np.array(PRECISIONS)
        hits.append([next((c for c, v in trace.progress if v <= t), np.inf) for t in targets])
    return hits


def _find_hypervolume_hits(runs: list[BenchmarkRun]) -> list[list[float]]:
    """The targets are fractions of the hypervolume of the front of all runs together."""
    values = [np.array([value for _, value in run.trace.progress]) for run in runs]
    if not any(map(len, values)):
        return [[np.inf] * len(HYPERVOLUME_GAPS)] * len(runs)
    front = moocore.filter_dominated(np.concatenate([rows for rows in values if len(rows)]))
    reference = front.max(axis=0) + 0.1 * np.where(np.ptp(front, axis=0), np.ptp(front, axis=0), 1)
    targets = moocore.hypervolume(front, ref=reference) * (1 - np.array(HYPERVOLUME_GAPS))

    def find_hits(run: BenchmarkRun, rows: Table) -> list[float]:
        get_volume = cache(lambda row: moocore.hypervolume(rows[: row + 1], ref=reference))
        counts = [*(count for count, _ in run.trace.progress), np.inf]
        return [counts[bisect.bisect_left(range(len(rows)), t, key=get_volume)] for t in targets]

    return list(map(find_hits, runs, values, strict=True))

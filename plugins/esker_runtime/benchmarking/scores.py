"""Expected run times, speed-ups and their confidence intervals.

Hansen et al., COCO: a platform for comparing continuous optimizers in a black-box setting (2021).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from esker_runtime.benchmarking.targets import Group, Table


class Speedup(NamedTuple):
    ratio: float
    low: float  # the 95% interval, which is NaN with one seed
    high: float


def compute_expected_run_time(hits: Table, evaluation_counts: Table, budget: int) -> Table:
    """Return evaluations per success for each target. Without a success, add one `budget`."""
    success_counts = np.isfinite(hits).sum(axis=0)
    totals = np.minimum(hits, evaluation_counts[:, None]).sum(axis=0)
    times: Table = np.where(success_counts, totals / np.maximum(success_counts, 1), totals + budget)
    return times


def compute_speedup(groups: list[Group], solver: str, baseline: str) -> Speedup:
    """Return the geometric mean ratio of run times, over the targets that either solver reached.

    The interval is Student's, with the jackknife variance over the seeds of each function, and
    Satterthwaite's degrees of freedom.
    """
    total, target_count, variances = 0.0, 0, []
    seed_count = len(groups[0].hits[solver])
    for group in groups:
        is_counted = np.isfinite(np.minimum(group.hits[solver], group.hits[baseline])).any(axis=0)
        # The first row has all seeds, and each other row leaves one out.
        masks = ~np.eye(seed_count + 1 if seed_count > 1 else 1, seed_count, k=-1, dtype=bool)
        sums = (
            np.array([_compute_log_ratios(group, solver, baseline, m) for m in masks]) @ is_counted
        )
        total, target_count = total + sums[0], target_count + int(is_counted.sum())
        variances.append((seed_count - 1) * sums[1:].var() if seed_count > 1 else math.nan)
    if not target_count:
        return Speedup(math.nan, math.nan, math.nan)
    margin = variance = sum(variances)
    if variance > 0:
        freedom = (seed_count - 1) * variance**2 / np.square(variances).sum()
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Speedup(
        *np.exp(np.array([total, total - margin, total + margin]) / target_count).tolist()
    )


def summarize_scores(groups: list[Group]) -> dict[str, Any]:
    """Return the scores as dicts and lists. The first solver is the baseline."""
    solvers = list(groups[0].hits)

    def get_scores(selected: list[Group], solver: str) -> dict[str, Any]:
        ratio, *interval = compute_speedup(selected, solver, solvers[0])
        fraction = np.mean([np.isfinite(group.hits[solver]).mean() for group in selected])
        return {"speedup": ratio, "interval": interval, "targets_met": float(fraction)}

    def get_details(group: Group, solver: str) -> dict[str, Any]:
        hits, counts = group.hits[solver], group.evaluation_counts[solver]
        times = compute_expected_run_time(hits, counts, group.budget)
        times[np.isinf(hits).all(axis=0)] = np.inf
        details = {"expected_run_times": times, "hits": hits, "evaluations": counts}
        return get_scores([group], solver) | details

    overall = [
        {"n": n, "solvers": {s: get_scores([g for g in groups if g.n == n], s) for s in solvers}}
        for n in dict.fromkeys(group.n for group in groups)
    ]
    functions = [
        {
            "name": g.name,
            "n": g.n,
            "budget": g.budget,
            "solvers": {s: get_details(g, s) for s in solvers},
        }
        for g in groups
    ]
    return {"baseline": solvers[0], "overall": overall, "functions": functions}


def _compute_log_ratios(group: Group, solver: str, baseline: str, seed_mask: Any) -> Table:
    baseline_time, time = (
        compute_expected_run_time(
            group.hits[name][seed_mask], group.evaluation_counts[name][seed_mask], group.budget
        )
        for name in (baseline, solver)
    )
    return np.log(baseline_time / time)

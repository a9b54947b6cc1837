"""A progress bar, for a terminal or a notebook."""

import math
import sys
import time
import warnings
from typing import Any

from esker.search.evaluations import Evaluations
from esker_runtime.session.observer import Observer, RunView

with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets a text bar
    from tqdm.auto import tqdm

REFRESH_INTERVAL_SECONDS = 0.1
SLOW_EVALUATION_SECONDS = 0.005


class ProgressBar(Observer):
    def __init__(self, run: RunView) -> None:
        self.start = time.monotonic(), run.status.evaluation_count
        self.first_result: tuple[float, int] | None = None  # it excludes the workers' start-up
        self.refresh_time, self.is_incremental = self.start[0], True
        has_budget = run.status.budget < math.inf
        counts = "{percentage:3.0f}%|{bar}| {n}/{total}" if has_budget else "{n}"
        self.bar = tqdm(
            total=max(run.status.budget, self.start[1]) if has_budget else None,
            initial=self.start[1],
            bar_format=counts + " evaluations{postfix}",
            dynamic_ncols=True,
            leave=False,
        )

    def on_update(self, run: RunView, evaluations: Evaluations | None) -> None:
        status = run.status
        now, count = time.monotonic(), status.evaluation_count
        self.first_result = self.first_result or (now, count)
        is_warmed_up = count > 2 * self.first_result[1] - self.start[1] + 16
        start_time, start_count = self.first_result if is_warmed_up else self.start
        seconds_per_evaluation = (now - start_time) / max(1, count - start_count)
        self.is_incremental = seconds_per_evaluation > SLOW_EVALUATION_SECONDS
        if now - self.refresh_time < REFRESH_INTERVAL_SECONDS:
            return
        self.refresh_time, self.bar.n = now, count
        items = [_format_best(run), f"σ {run.state.sigma:.2g}", f"{run.failure_count} failed"]
        budget_seconds = seconds_per_evaluation * (status.budget - count)
        if (seconds := min(budget_seconds, max(0, status.deadline - now))) < math.inf:
            items.append(f"{tqdm.format_interval(seconds)} left")
        self.bar.set_postfix_str(", ".join(items))

    def print_summary(self, run: RunView) -> None:
        self.bar.close()
        duration = tqdm.format_interval(time.monotonic() - self.start[0])
        counts = f"{run.status.evaluation_count} evaluations ({run.failure_count} failed)"
        print(f"esker: {_format_best(run)} after {counts} in {duration}", file=sys.stderr)


def _format_best(run: RunView) -> str:
    if run.state.domain.objective_count > 1:
        tracker: Any = run.status.tracker
        return f"{len(tracker.ordering.front)} points on the front"
    if run.status.best_point is None:
        return "no value"
    suffix = " (infeasible)" if run.status.best_violation else ""
    return f"best {run.sign * run.status.best_value:.6g}{suffix}"

"""Where a run's time went: durations, busy workers, and failures by cause."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from esker.core.types import Vector
from esker_runtime.analysis.dataset import Dataset

MIN_PAUSE_SECONDS = 60.0  # a longer gap without an evaluation separates two invocations
MAX_BIN_COUNT, MIN_BIN_ROW_COUNT = 80, 10
MAX_CAUSE_LENGTH = 160
# What differs between failures of one cause: the point, the work directory, and any number but an
# exit status or a signal.
VARYING_SUFFIX = re.compile(r"(\. See | at x = ).*")
VARYING_NUMBER = re.compile(
    r"(?<![\w.])(?<!status )(?<!signal )(0x[0-9a-f]+|-?\d+(\.\d+)?(e[-+]?\d+)?)", re.IGNORECASE
)


class Workload(NamedTuple):
    durations: Vector  # of each call of the objective, in seconds
    elapsed_seconds: float  # without the pauses
    pause_seconds: float
    bin_edges: Vector
    busy_counts: Vector  # the mean number of running calls in each bin
    mean_busy_count: float
    worker_count: int | None  # None if it is unknown

    @property
    def median_duration(self) -> float:
        return float(np.median(self.durations))


def compute_workload(data: Dataset, workers: object = None) -> Workload | None:
    """Return None if esker timed no evaluation. `workers` is the stored option of that name."""
    pairs = np.column_stack((data.columns["time"], data.columns["duration"]))
    # The rows of one vectorised call share its time and its duration.
    ends, durations = np.unique(pairs[pairs[:, 1] > 0], axis=0).T
    if not len(ends):
        return None
    starts = ends - ends[0] - durations
    order = np.argsort(starts, kind="stable")
    starts, durations = starts[order] - starts.min(), durations[order]
    gaps = starts[1:] - np.maximum.accumulate(starts + durations)[:-1]
    pauses = np.append(0, np.where(gaps > MIN_PAUSE_SECONDS, gaps, 0))
    starts -= pauses.cumsum()
    elapsed = float((starts + durations).max())
    edges = np.linspace(0, elapsed, 2 + min(MAX_BIN_COUNT, len(starts) // MIN_BIN_ROW_COUNT))
    busy_seconds = [(edge - starts).clip(0, durations).sum() for edge in edges]
    busy_counts, mean_count = np.diff(busy_seconds) / np.diff(edges), durations.sum() / elapsed
    # A resumed run may have had more workers than the store records.
    worker_count = workers if type(workers) is int and workers >= 0.95 * mean_count else None
    return Workload(durations, elapsed, pauses.sum(), edges, busy_counts, mean_count, worker_count)


def group_failures(data: Dataset) -> list[tuple[str, list[int]]]:
    """Return each cause and its rows, most frequent first. A number that varies becomes "…"."""
    groups, texts = defaultdict(list), defaultdict(set)
    for row in data.find_rows("failed").tolist():
        text = _extract_cause(data.columns["error"][row])
        key = VARYING_NUMBER.sub("…", text)[:MAX_CAUSE_LENGTH]
        groups[key].append(row)
        texts[key].add(text[:MAX_CAUSE_LENGTH])
    return [
        (key if len(texts[key]) > 1 else texts[key].pop(), rows)
        for key, rows in sorted(groups.items(), key=lambda pair: -len(pair[1]))
    ]


def _extract_cause(error: str | None) -> str:
    """Return the first line, and the last, where a program's stderr or a traceback has it."""
    if not (lines := (error or "").strip().splitlines()):
        return "The value or a constraint was not finite"
    first, last = VARYING_SUFFIX.sub("", lines[0]), lines[-1].strip()
    if len(lines) == 1 or "timeout" in first:  # the output before a timeout is not its cause
        return first
    return last if first.startswith("Traceback") else f"{first}: {last}"

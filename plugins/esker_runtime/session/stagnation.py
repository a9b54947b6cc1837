"""Tell whether a run that reached its limit had long stopped improving."""

import numpy as np

from esker.search.tracker import RunTracker
from esker_runtime.session.rebuilding import split_archive

DIGIT_COUNT = 5  # to which two values agree if they count as the same minimum
DEPARTURE_FRACTION = 0.01  # at a larger relative gap, the search has left the minimum
MIN_STAGNATION_COUNT = 10  # evaluations per variable


def describe_stagnation(tracker: RunTracker, has_archive: bool) -> str | None:
    """Return a sentence if the second half of the evaluations brought no improvement."""
    assert tracker.best_point is not None
    count, n = tracker.evaluation_count, len(tracker.best_point)
    found_count, arrival_count, precision = max(tracker.best_id + 1, 0), 0, ""
    rows = split_archive(tracker.archive)[1] if has_archive and tracker.archive else None
    if rows and len(rows := rows[np.array(rows.ids) >= 0]) == count and tracker.best_id >= 0:
        gaps = abs(rows.values / 2 - tracker.best_value / 2) * 2
        initial_gap = np.median(gaps[gaps < np.inf][: 2 * n + 1])
        scale = min(abs(tracker.best_value), initial_gap)  # an offset in f is no precision
        is_minimum = gaps <= 10.0**-DIGIT_COUNT * scale
        if rows.constraints is not None:
            is_minimum &= tracker.ordering.compute_violation(rows.constraints) == 0
        arrivals = np.flatnonzero(is_minimum)
        # A new local search begins with at least n + 1 distant points.
        distant_counts = np.cumsum(gaps > DEPARTURE_FRACTION * scale)[arrivals]
        arrival_count = 1 + int(np.count_nonzero(np.diff(distant_counts) > n + 1))
        found_count, precision = arrivals.item(0) + 1, f" to {DIGIT_COUNT} digits"
    if not found_count or count - found_count < max(found_count, MIN_STAGNATION_COUNT * n):
        return None
    sentence = (
        f"The best value was found{precision} at evaluation {found_count}, and "
        f"{count - found_count} more did not improve it."
    )
    times = "once" if arrival_count == 1 else f"{arrival_count} times"
    return sentence + f" The search reached that minimum {times}." * bool(arrival_count)

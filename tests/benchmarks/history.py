"""What the history adds to the overhead of `cma`.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/history.py
"""

from functools import partial
from unittest.mock import patch

import runners
from timing import measure_min_times, print_table, time_generation

from esker import compute_default_popsize
from esker_runtime.session.history import History


def disable_sampling(history, *_):
    history.next_sample_generation = float("inf")


def time_without_history(timer):
    with patch.object(History, "_take_sample", disable_sampling):
        return timer()


def measure_history_overhead(n, generation_count):
    timer = partial(
        time_generation, runners.run_esker_minimize, n, compute_default_popsize(n), generation_count
    )
    times = measure_min_times(
        {"on": timer, "off": partial(time_without_history, timer)}, 20_000 // generation_count
    )
    return f"{times['on'] / times['off'] - 1:.0%}"


if __name__ == "__main__":
    dimensions = (2, 10, 40, 100)
    rows = [
        [count, *(measure_history_overhead(n, count) for n in dimensions)] for count in (200, 1000)
    ]
    print_table(["generations", *(f"n = {n}" for n in dimensions)], rows)

"""What the store costs as a run grows. Each run is killed at its end, and then resumed.

Usage: python tests/benchmarks/store.py [EVALUATIONS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import print_table

import esker

OPTIONS = {"x0": [1.0] * 10, "sigma0": 1.0, "seed": 1, "budget": 10**7}
STRATEGY = esker.compose("cma", restart={"name": "ipop", "growth": 1})


def run_until_exit(evaluation_count, store):
    call_indices, start_time = iter(range(evaluation_count)), time.perf_counter()

    def f(x):
        if next(call_indices, None) is None:
            duration = time.perf_counter() - start_time
            print(
                1e6 * duration / evaluation_count,
                psutil.Process().memory_info().rss / 1e6,
                flush=True,
            )
            os._exit(0)
        return float(x.dot(x))

    esker.minimize(f, strategy=STRATEGY, store=store or None, **OPTIONS)


def measure_store(evaluation_count, directory):
    def run_in_subprocess(store):
        command = [sys.executable, __file__, "run", str(evaluation_count), store]
        return list(map(float, subprocess.check_output(command).split()))

    store = f"{directory}/{evaluation_count}.db"
    (baseline_time, _), (store_time, memory) = run_in_subprocess(""), run_in_subprocess(store)
    start_time = time.perf_counter()
    with esker.Optimizer(strategy=STRATEGY, store=store, **OPTIONS) as optimizer:
        duration = time.perf_counter() - start_time
        assert optimizer.result.nfev == evaluation_count
    size = Path(store).stat().st_size / 1e6
    return [
        evaluation_count,
        f"{store_time - baseline_time:.0f}",
        f"{duration:.2f}",
        f"{memory:.0f}",
        f"{size:.0f}",
    ]


if __name__ == "__main__":
    if sys.argv[1:2] == ["run"]:
        run_until_exit(int(sys.argv[2]), sys.argv[3])
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = [
            measure_store(int(evaluation_count), temporary_directory)
            for evaluation_count in sys.argv[1:] or [10**4, 10**5, 10**6]
        ]
    print_table(
        ["evaluations", "added µs for each", "s to resume", "MB of memory", "MB on disk"], rows
    )

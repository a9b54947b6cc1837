"""Time and memory of the linear presets at large n, and the full ones beside modcma's fastest.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/large.py
"""

import tracemalloc
from functools import partial

import numpy as np
import runners
from peer_process import find_peer_interpreter, start_peer_process
from timing import measure_min_times, print_table, time_generation

import esker
from esker import compute_default_popsize


def measure_linear_preset(preset):
    cells, run = [], partial(runners.run_esker_minimize, strategy=preset)
    for n in (10_000, 100_000):
        popsize = esker.Optimizer(np.ones(n), 1.0, strategy=preset).popsize
        microseconds = min(time_generation(run, n, popsize, 50) for _ in range(2))
        cells.append(f"{microseconds / 1000:.1f} ({microseconds * 1000 / (n * popsize):.1f})")
    tracemalloc.start()
    time_generation(run, n, popsize, 45)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"`{preset}`", *cells, popsize, f"{peak / (8 * n * popsize):.1f}"]


def compare_full_covariance(n):
    arguments = n, compute_default_popsize(n), 200
    timers = {"esker `cma`": partial(time_generation, runners.run_esker_minimize, *arguments)}
    with start_peer_process(find_peer_interpreter()) as call_peer:
        if call_peer:
            for name in ("modcma matrix", "modcma cholesky"):
                timers[name] = partial(call_peer, "time_peer", name, *arguments)
        times = measure_min_times(timers, 2)
    print_table([f"n = {n}", "µs"], [[name, f"{time:.0f}"] for name, time in times.items()])


if __name__ == "__main__":
    header = ["ms (ns per number)", "n = 10,000", "n = 100,000", "popsize", "peak in populations"]
    print_table(header, map(measure_linear_preset, ("sep-cma", "lm-ma-es", "snes", "diagonal-cem")))
    print()
    compare_full_covariance(1000)

"""What each feature adds to the overhead, through each interface, on a shifted sphere.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/features.py [STRATEGY] [N ...]
"""

import itertools
import sys
import tempfile
import time
from functools import partial

import numpy as np
from timing import measure_min_times, print_table

import esker

store_names = (f"{number}.db" for number in itertools.count())


def create_feature_arguments(n, directory):
    """Return a factory of arguments for each feature. The optimum is at 1."""
    names = [f"v{j}" for j in range(n)]
    mixed = [esker.Float(-9, 9), esker.Float(0.1, 9, log=True), esker.Int(-9, 9)]
    return {
        "plain": dict,
        "bounds": lambda: {"bounds": (-9, 9)},
        "bounds, optimum in a corner": lambda: {"bounds": (1.5, 9)},
        "space": lambda: {
            "space": dict(zip(names, itertools.cycle(mixed))),
            "x0": dict.fromkeys(names, 3),
        },
        "constraint": lambda: {"constraints": lambda x: 2 - x[0]},
        "noise": lambda: {"noise": "average"},
        "store": lambda: {"store": f"{directory}/{next(store_names)}"},
    }


def run_minimize(f, **arguments):
    return esker.minimize(f, **arguments).nfev


def run_ask_tell(f, **arguments):
    optimizer = esker.Optimizer(**arguments)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [f(x) for x in points])
    return optimizer.result.nfev


def measure_overhead(interface, arguments, n, budget, strategy):
    """Microseconds for each evaluation, with the set-up, and without the time inside f."""
    objective_duration = 0.0

    def f(x):
        nonlocal objective_duration
        start_time = time.perf_counter()
        step = (np.fromiter(x.values(), float) if type(x) is dict else x) - 1
        value = float(step.dot(step))
        objective_duration += time.perf_counter() - start_time
        return value

    options = {"x0": np.full(n, 3.0), "sigma0": 1.0, "budget": budget, "seed": 1} | arguments()
    start_time = time.perf_counter()
    count = interface(f, strategy=strategy, **options)
    return 1e6 * (time.perf_counter() - start_time - objective_duration) / count


def main(strategy, dimensions, directory):
    columns = {}
    for n, budget in itertools.product(dimensions, (300, 5000)):
        timers = {
            (name, interface): partial(measure_overhead, interface, arguments, n, budget, strategy)
            for name, arguments in create_feature_arguments(n, directory).items()
            for interface in (run_minimize, run_ask_tell)
        }
        repeat_count = 5 if n < 100 and strategy != "auto" else 1  # runs of auto take seconds
        columns[f"n = {n}, {budget}"] = measure_min_times(timers, repeat_count=repeat_count)
    rows = [
        [
            name,
            *(
                f"{t[name, run_minimize]:.1f} / {t[name, run_ask_tell]:.1f}"
                for t in columns.values()
            ),
        ]
        for name in create_feature_arguments(1, directory)
    ]
    print_table([f"`{strategy}`", *columns], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(
            (sys.argv[1:] or ["cma"])[0],
            list(map(int, sys.argv[2:])) or [3, 30, 3000],
            temporary_directory,
        )

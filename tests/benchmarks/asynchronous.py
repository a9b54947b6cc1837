"""Simulated time to a target by worker count, with log-normal evaluation times of mean 1.

Run `python tests/benchmarks/asynchronous.py [strategy ...] [--barrier] [--seeds 9]`.
"""

import argparse
import heapq
import math
import statistics

import numpy as np

import esker

WORKER_COUNTS = (1, 8, 32, 128)
BUDGET = 200_000


def compute_sphere(x):
    return x @ x


def compute_ellipsoid(x):
    return np.logspace(0, 4, len(x)) @ np.cumsum(x) ** 2


def compute_rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def compute_rastrigin(x):
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


PROBLEMS = {  # the function, its variable count and its target
    "sphere": (compute_sphere, 8, 1e-6),
    "ellipsoid": (compute_ellipsoid, 8, 1e-6),
    "rosenbrock": (compute_rosenbrock, 8, 1e-6),
    "rastrigin": (compute_rastrigin, 4, 1e-3),
}


def simulate_run(strategy, problem, worker_count, seed, has_barrier=False, budget=BUDGET):
    """Return the time at which the target is reached, or infinity."""
    f, n, target = PROBLEMS[problem]
    rng = np.random.default_rng(seed)
    options = {"strategy": strategy, "seed": seed, "workers": worker_count, "budget": budget}
    optimizer = esker.Optimizer(rng.uniform(-4, 4, n), 2, target=target, **options)
    now, queued, running = 0.0, [], []
    while not optimizer.done:
        if not (queued or (has_barrier and running)):
            points = optimizer.ask(None if has_barrier else worker_count - len(running))
            queued = list(zip(optimizer.asked, points, strict=True))
        while queued and len(running) < worker_count:
            point_id, x = queued.pop(0)
            heapq.heappush(running, (now + rng.lognormal(-0.5, 1), point_id, f(x)))
        now, point_id, value = heapq.heappop(running)
        optimizer.tell([point_id], [value])
    return now if optimizer.result.stop == "target" else math.inf


def print_table():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=["cma", "ipop-cma", "cem", "auto"])
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--budget", type=int, default=BUDGET)
    parser.add_argument("--barrier", action="store_true", help="wait for the end of each batch")
    arguments = parser.parse_args()
    print("Median time by worker count. In brackets: the runs that missed the target.\n")
    print("| Strategy | Function |", " | ".join(map(str, WORKER_COUNTS)), "|")
    print("| --- " * (2 + len(WORKER_COUNTS)) + "|")
    for strategy in arguments.strategies:
        for problem in arguments.problems:
            cells = []
            for count in WORKER_COUNTS:
                times = [
                    simulate_run(
                        strategy, problem, count, seed, arguments.barrier, arguments.budget
                    )
                    for seed in range(arguments.seeds)
                ]
                miss_count = times.count(math.inf)
                cells.append(
                    f"{statistics.median(times):.0f}" + f" ({miss_count})" * (miss_count > 0)
                )
            print(f"| `{strategy}` | {problem} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print_table()

"""Microseconds for one step of model-predictive control, beside a CEM written directly in numpy.

A step is 4 generations of 64 plans with a horizon of 20, within bounds, with precomputed costs.
Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/control.py
"""

import timeit
from functools import partial

import numpy as np
from timing import measure_min_times, print_table

import esker

HORIZON, POPSIZE, ELITE_COUNT, GENERATION_COUNT, MAX_ACTION = 20, 64, 12, 4, 2.0
COSTS = np.random.default_rng(0).random((GENERATION_COUNT, POPSIZE))


def create_numpy_step():
    rng, plan = np.random.default_rng(0), np.zeros((HORIZON, 1))

    def step():
        mean, deviation = np.concatenate([plan[1:], plan[-1:]]), np.ones((HORIZON, 1))
        for costs in COSTS:
            plans = np.clip(
                rng.normal(mean, deviation, (POPSIZE, HORIZON, 1)), -MAX_ACTION, MAX_ACTION
            )
            elites = plans[np.argsort(costs)[:ELITE_COUNT]]
            mean = 0.3 * mean + 0.7 * elites.mean(axis=0)
            deviation = 0.3 * deviation + 0.7 * elites.std(axis=0)
        plan[:] = mean

    return step


def create_esker_step(strategy):
    bounds = (-MAX_ACTION, MAX_ACTION)
    optimizer = esker.Optimizer(
        np.zeros((HORIZON, 1)), bounds=bounds, strategy=strategy, popsize=POPSIZE
    )

    def step():
        optimizer.reset(shift=1)
        for costs in COSTS:
            plans = optimizer.ask()
            optimizer.tell(plans, costs[: len(plans)])

    return step


if __name__ == "__main__":
    equivalent_cem = esker.compose("classic-cem", covariance={"shape": "diagonal"}, boundary="clip")
    steps = {
        "numpy": create_numpy_step(),
        "the same CEM in esker": create_esker_step(equivalent_cem),
    }
    steps |= {f"`{name}`": create_esker_step(name) for name in ("diagonal-cem", "icem", "mppi")}
    times = measure_min_times(
        {k: partial(timeit.timeit, v, number=200) for k, v in steps.items()}, 7
    )
    rows = [[k, f"{t / 200 * 1e6:.0f}", f"{t / times['numpy']:.2f}"] for k, t in times.items()]
    print_table(["", "µs", "ratio"], rows)

"""The share of their time that 32 workers spend in f, with log-normal sleeps of mean 0.5 s.

Run `python tests/benchmarks/utilization.py [local] [dask] [--strategy cma] [--barrier]`.
The interval starts when the last worker starts its first evaluation, and ends when the last
evaluation starts. The Dask cluster is on the loopback interface.
"""

import argparse
import contextlib
import os
import threading
import time

import numpy as np

import esker

WORKER_COUNT = 32


def evaluate_slowly(x, seed):
    start_time = time.time()
    time.sleep(np.random.default_rng(seed).lognormal(np.log(0.5) - 0.5, 1))
    worker = f"{os.getpid()}-{threading.get_ident()}"
    value = np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    return esker.Evaluation(value, info=[worker, start_time, time.time()])


class IntervalRecorder(esker.Observer):
    def __init__(self):
        self.rows = []

    def on_evaluations(self, run, evaluations):
        self.rows += [details.info for details in evaluations.details]


@contextlib.contextmanager
def open_executor(pool_name):
    if pool_name == "local":
        yield None
        return
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with Client(n_workers=4, threads_per_worker=WORKER_COUNT // 4, **options) as client:
        yield client


def measure_utilization(pool_name, arguments):
    recorder = IntervalRecorder()
    with open_executor(pool_name) as executor:
        esker.minimize(
            evaluate_slowly,
            np.zeros(8),
            0.5,
            strategy=arguments.strategy,
            budget=arguments.budget,
            seed=1,
            workers=WORKER_COUNT,
            executor=executor,
            asynchronous=not arguments.barrier,
            pass_seed=True,
            observers=[recorder],
        )
    workers, start_times, end_times = map(np.array, zip(*recorder.rows, strict=True))
    start = max(start_times[workers == worker].min() for worker in set(workers))
    end = start_times.max()
    busy_seconds = (end_times.clip(start, end) - start_times.clip(start, end)).sum()
    return busy_seconds / (WORKER_COUNT * (end - start)), end - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*", choices=["local", "dask"])
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--barrier", action="store_true", help="wait for the end of each batch")
    arguments = parser.parse_args()
    for name in arguments.pools or ["local", "dask"]:
        fraction, seconds = measure_utilization(name, arguments)
        print(f"{name}: {fraction:.1%} busy over {seconds:.0f} s", flush=True)

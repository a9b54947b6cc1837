"""The fraction of the ideal throughput, with 16 workers and an objective that sleeps for 50 ms.

Usage: python tests/benchmarks/parallel.py
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import loky
from distributed import Client
from timing import print_table

import esker

sys.path.append(str(Path(__file__).parent.parent))
from processes import start_dask_cluster

WORKER_COUNT, SLEEP_SECONDS = 16, 0.05


def evaluate_slowly(x):
    time.sleep(SLEEP_SECONDS)
    return float(abs(x).sum())


def measure_throughput(strategy, popsize, **pool):
    """From the end of the first generation, which waits for the workers to start."""
    samples = []

    def record_sample(optimizer):
        samples.append((time.perf_counter(), optimizer.state.status.evaluation_count))

    options = {"strategy": strategy, "popsize": popsize, "budget": 1280, "seed": 1}
    esker.minimize(evaluate_slowly, [1.0] * 10, 1.0, callback=record_sample, **options, **pool)
    (start_time, first), (end_time, last) = samples[1], samples[-1]
    return (last - first) * SLEEP_SECONDS / WORKER_COUNT / (end_time - start_time)


def measure_pool_throughput(executor_map, popsize):
    """The same batches without esker."""
    executor_map(time.sleep, [3] * WORKER_COUNT)
    start_time, batch_count = time.perf_counter(), 640 // popsize
    for _ in range(batch_count):
        executor_map(time.sleep, [SLEEP_SECONDS] * popsize)
    return batch_count * popsize * SLEEP_SECONDS / WORKER_COUNT / (time.perf_counter() - start_time)


def main(directory):
    stores = (f"{directory}/{number}.db" for number in itertools.count())
    cases = [("auto", None), ("cma", 16), ("cma", 64), ("cma", 160)]
    rows = [
        ["`workers=16`", *(measure_throughput(*case, workers=WORKER_COUNT) for case in cases)],
        [
            "and a store",
            *(measure_throughput(*c, workers=WORKER_COUNT, store=next(stores)) for c in cases),
        ],
    ]
    popsizes = [size or WORKER_COUNT for _, size in cases]
    with loky.ProcessPoolExecutor(WORKER_COUNT) as pool:
        rows.append(
            [
                "loky alone",
                *(measure_pool_throughput(lambda *job: list(pool.map(*job)), k) for k in popsizes),
            ]
        )
    with start_dask_cluster(directory, thread_count=8) as (address, _), Client(address) as client:
        rows.append(
            ["Dask, 2 × 8 threads", *(measure_throughput(*c, executor=client) for c in cases)]
        )
        map_and_gather = lambda *job: client.gather(client.map(*job, pure=False))  # noqa: E731
        rows.append(
            ["Dask alone", *(measure_pool_throughput(map_and_gather, size) for size in popsizes)]
        )
    titles = [f"`{name}`" + (f", popsize {size}" if size else "") for name, size in cases]
    print_table(["", *titles], [[name, *(f"{v:.0%}" for v in row)] for name, *row in rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(temporary_directory)

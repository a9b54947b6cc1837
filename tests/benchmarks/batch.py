"""Microseconds per generation and run of `BatchOptimizer`, beside its alternatives.

Usage: OPENBLAS_NUM_THREADS=1 taskset -c 0 python tests/benchmarks/batch.py
       python tests/benchmarks/batch.py gpu

evosax runs in the interpreter that ESKER_JAX_PYTHON names, by default this one. Libraries that are
not installed are omitted. CPU times are process times, and GPU times are wall-clock times.
"""

import importlib
import importlib.util
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from peer_process import find_peer_interpreter, start_peer_process
from timing import measure_min_times, print_table

import esker

# The strategy, run count, n, popsize and number of timed generations.
CPU_CASES = [
    ("cma", 2048, 2, 6, 40),
    ("cma", 2048, 10, 10, 40),
    ("cma", 256, 40, 15, 20),
    ("sep-cma", 256, 20, 64, 20),
]
GPU_CASES = [
    ("cma", 1, 1000, 24, 120),
    ("cma", 1, 4000, 28, 400),
    ("cma", 4096, 10, 10, 40),
    ("sep-cma", 1, 1_000_000, 45, 40),
]
ENVIRONMENT_COUNT, HORIZON, PLAN_COUNT, CONTROL_GENERATION_COUNT, MAX_ACTION = 256, 20, 64, 4, 2.0


def find_array_factories(is_gpu):
    """Return a function from a shape to an array of ones, for each library and dtype."""
    factories = {}
    if not is_gpu:
        factories = {f"numpy {d}": partial(np.ones, dtype=d) for d in ("float64", "float32")}
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        factories["PyTorch float32"] = partial(torch.ones, device="cuda" if is_gpu else "cpu")
    if is_gpu and importlib.util.find_spec("cupy"):
        factories["CuPy float32"] = partial(importlib.import_module("cupy").ones, dtype="float32")
    return factories


def time_esker(create_ones, clock, strategy, run_count, n, popsize, generation_count):
    batch = esker.BatchOptimizer(
        create_ones((run_count, n)), 1.0, strategy=strategy, popsize=popsize, seed=0
    )
    durations = []
    for _ in range(4):
        batch.reset()
        start = clock()
        for _ in range(generation_count):
            points = batch.ask()
            batch.tell(points, points[..., 0] ** 2 + points[..., 1] ** 2)
        bool(batch.done.any())  # wait for the device
        durations.append(clock() - start)
    return 1e6 * min(durations) / generation_count / run_count


def time_evosax(*case):
    """Return NaN if evosax is not installed. It factorises C in every generation."""
    interpreter = os.environ.get("ESKER_JAX_PYTHON", sys.executable)
    arguments = map(str, (*case[:-1], min(case[-1], 10)))
    command = [interpreter, Path(__file__).with_name("batch_peer.py"), *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        print(f"evosax is skipped: {process.stderr.splitlines()[-1]}", file=sys.stderr)
    return float("nan") if process.returncode else float(process.stdout)


def print_generation_times(is_gpu):
    cases, factories = GPU_CASES if is_gpu else CPU_CASES, find_array_factories(is_gpu)
    clock = time.perf_counter if is_gpu else time.process_time
    rows = {"evosax float32": [time_evosax(*case) for case in cases]}
    with start_peer_process(None if is_gpu else find_peer_interpreter()) as call_peer:
        for name in ("modcma", "fcmaes") if call_peer else ():
            rows[f"{name} (C++), one run"] = [
                min(call_peer("time_peer", name, n, popsize, 200) for _ in range(5))
                if strategy == "cma"
                else float("nan")
                for strategy, _, n, popsize, _ in cases
            ]
    for name, create_ones in factories.items():
        rows[f"esker, {name}"] = [time_esker(create_ones, clock, *case) for case in cases]
    header = ["", *(f"`{strategy}`, {count} × {n}" for strategy, count, n, *_ in cases)]
    print_table(header, [[name, *(f"{t:.4g}" for t in row)] for name, row in rows.items()])


def create_numpy_mppi_step(costs):
    rng, plans = np.random.default_rng(0), np.zeros((ENVIRONMENT_COUNT, 1, HORIZON))

    def step():
        mean = np.concatenate([plans[..., 1:], plans[..., -1:]], axis=-1)
        for values in costs:
            noise = rng.standard_normal((ENVIRONMENT_COUNT, PLAN_COUNT, HORIZON))
            samples = np.clip(mean + noise, -MAX_ACTION, MAX_ACTION)
            weights = np.exp((values.min(axis=1, keepdims=True) - values) / 0.2)
            mean = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ samples
        plans[:] = mean

    return step


def create_esker_step(costs, strategy):
    plans, bounds = np.zeros((ENVIRONMENT_COUNT, HORIZON, 1)), (-MAX_ACTION, MAX_ACTION)
    batch = esker.BatchOptimizer(plans, 1.0, strategy=strategy, bounds=bounds, popsize=PLAN_COUNT)

    def step():
        batch.reset(shift=1)
        for values in costs:
            points = batch.ask()
            batch.tell(points, values[:, : points.shape[1]])

    return step


def print_control_times():
    def time_step(step):
        start = time.process_time()
        step()
        return time.process_time() - start

    shape = CONTROL_GENERATION_COUNT, ENVIRONMENT_COUNT, PLAN_COUNT
    costs = np.random.default_rng(0).random(shape)
    steps = {"MPPI in numpy": create_numpy_mppi_step(costs)}
    steps |= {f"`{name}`": create_esker_step(costs, name) for name in ("mppi", "icem")}
    times = measure_min_times({name: partial(time_step, s) for name, s in steps.items()}, 10)
    rows = [[k, f"{1e3 * t:.1f}", f"{t / times['MPPI in numpy']:.2f}"] for k, t in times.items()]
    print_table([f"{ENVIRONMENT_COUNT} environments", "ms per control step", "ratio"], rows)


if __name__ == "__main__":
    print_generation_times(is_gpu := sys.argv[1:] == ["gpu"])
    if not is_gpu:
        print()
        print_control_times()

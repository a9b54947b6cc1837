"""Kill a stored run at random moments, and check that it loses nothing.

Usage: python tests/crash_recovery.py [KILL_COUNT] [all|synchronous|asynchronous]
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import esker
from esker_runtime.storage.store.resume import open_shared_session
from processes import ESKER, start_process, wait_until

MODEL = """
import random, time

def loss(x):
    with open("calls", "a") as calls:
        calls.write(x.tobytes().hex() + "\\n")
    time.sleep(random.expovariate(1000))
    return float(abs(x - 1).sum() + 3 * (x[0] - x[1]) ** 2)
"""
LOG_LINE_SIZE = 49
RUNS = [("auto", []), ("ipop-cma", ["--workers", "2"]), ("lra-cma", []), ("lq-cma", [])]
WORKER_COUNT = 3
ASYNCHRONOUS_OPTIONS = ["--workers", str(WORKER_COUNT), "--asynchronous"]
ASYNCHRONOUS_RUNS = [("auto", ASYNCHRONOUS_OPTIONS), ("ipop-cma", ASYNCHRONOUS_OPTIONS)]


def read_calls(directory):
    return Counter((directory / "calls").read_text().split())


def read_stored_points(path):
    """Return the hexadecimal form of each evaluated point, by id."""
    table = esker.read_store(path).evaluations
    points = np.column_stack([table[name] for name in ("x1", "x2", "x3")])
    assert len(set(table["id"])) == len(table)
    return {point_id: x.tobytes().hex() for point_id, x in zip(table["id"], points, strict=True)}


def check_exact_replay(directory):
    """Resume a copy of a killed run's store. It must issue the stored points again."""
    with tempfile.TemporaryDirectory() as copy_directory:
        for path in directory.glob("run.db*"):
            shutil.copy(path, copy_directory)
        with open_shared_session(Path(copy_directory, "run.db")) as (session, _):
            assert session.observers[-1].is_replayable


def check_asynchronous_run(directory, checkpoints, kill_count):
    """Its points depend on timing, so it is compared with the log of calls."""
    stored, calls = read_stored_points(directory / "run.db"), read_calls(directory)
    counts = Counter(stored.values())
    assert counts <= calls and calls.keys() == counts.keys()
    assert calls.total() <= len(stored) + kill_count * 2 * WORKER_COUNT
    for earlier_points, earlier_calls in checkpoints:
        assert earlier_points.items() <= stored.items()
        # A point that was stored before a kill is not evaluated after it.
        for x, count in Counter(earlier_points.values()).items():
            assert count < counts[x] or calls[x] == earlier_calls[x]


def kill_and_resume(directory, strategy, options, attempt_count, rng):
    """Return the number of attempts in which the process was still running when killed."""
    (directory / "model.py").write_text(MODEL)
    (log_path := directory / "calls").touch()
    is_asynchronous = "--asynchronous" in options
    budget = (100 if is_asynchronous else 600) * attempt_count
    arguments = f"--x0 3,3,3 --budget {budget} --seed 1 --strategy {strategy} --no-verify"
    command = [*ESKER, "run", "model.py:loss", *arguments.split()]
    popen_options = {"cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    kill_count, checkpoints = 0, []
    for _ in range(attempt_count):
        size = log_path.stat().st_size
        with start_process([*command, *options, "--store", "run.db"], **popen_options) as process:
            if rng.random() < 0.8:
                wait_until(lambda: log_path.stat().st_size > size or process.poll() is not None)  # noqa: B023
            # Without the wait, it may be opening the store. The size limit keeps a fast machine
            # from finishing the run before the last kill.
            deadline = time.monotonic() + rng.uniform(0, 0.7)
            max_size = size + LOG_LINE_SIZE * budget / attempt_count / 2
            while time.monotonic() < deadline and log_path.stat().st_size < max_size:
                time.sleep(0.001)
            kill_count += process.poll() is None
        if is_asynchronous and log_path.stat().st_size:
            check_exact_replay(directory)
            checkpoints.append((read_stored_points(directory / "run.db"), read_calls(directory)))
    subprocess.run([*command, *options, "--store", "run.db"], check=True, **popen_options)
    if is_asynchronous:
        check_asynchronous_run(directory, checkpoints, kill_count)
        return kill_count
    call_count = len(log_path.read_text().split())
    subprocess.run([*command, "--store", "reference.db"], check=True, **popen_options)

    resumed, expected = (esker.read_store(directory / name) for name in ("run.db", "reference.db"))
    assert repr(resumed) == repr(expected)
    for column in ("id", "x1", "x2", "x3", "value"):
        assert np.array_equal(resumed.evaluations[column], expected.evaluations[column])
    # Only the evaluations that were in progress at a kill are repeated.
    assert expected.nfev <= call_count <= expected.nfev + kill_count * (4 if options else 1)
    return kill_count


def run_kill_test(min_kill_count, mode="all"):
    runs = RUNS * (mode != "asynchronous") + ASYNCHRONOUS_RUNS * (mode != "synchronous")
    rng, kill_count = random.Random(0), 0
    while kill_count < min_kill_count:
        for strategy, options in runs:
            with tempfile.TemporaryDirectory() as directory:
                kill_count += kill_and_resume(Path(directory), strategy, options, 10, rng)
    print(f"{kill_count} kills lost no evaluation")


if __name__ == "__main__":
    run_kill_test(int((sys.argv[1:] or [200])[0]), *sys.argv[2:])

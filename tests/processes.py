"""Real processes for the tests: the command, and a Dask cluster on loopback."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

lazy from distributed import Client

ESKER = [sys.executable, "-c", "from esker_cli.main import main; main()"]
DASK = [sys.executable, "-m", "dask"]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is false after {timeout} s"
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def start_process(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def start_dask_cluster(directory, thread_count, worker_count=2):
    """Yield the address of a scheduler, and the processes of its workers."""
    scheduler_file = Path(directory, "scheduler.json")
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def start_dask(*arguments):
            command = [*DASK, *arguments, *loopback, "--scheduler-file", scheduler_file]
            options = {"stderr": subprocess.DEVNULL, "cwd": directory}
            return stack.enter_context(start_process(command, **options))

        start_dask("scheduler", "--port", "0")
        arguments = ["worker", "--no-nanny", "--nthreads", str(thread_count)]
        workers = [start_dask(*arguments) for _ in range(worker_count)]
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(worker_count, timeout=60)
        yield address, workers

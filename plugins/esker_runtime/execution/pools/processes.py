"""loky worker processes that divide the cores among themselves and exit with their parent."""

import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

lazy from loky import ProcessPoolExecutor, cpu_count

from esker.errors import InputError
from esker_runtime.execution.process_tree import (
    detach_current_process,
    has_process_exited,
    kill_process_tree,
    reserve_descriptors,
)

THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
# loky replaces a worker whose memory grows by this many bytes, which would change its pid.
RECYCLING_VARIABLE = "LOKY_MAX_MEMORY_LEAK_SIZE"
DESCRIPTORS_PER_WORKER = 8
RESERVED_DESCRIPTOR_COUNT = 48  # for the store, imports and the pipes of a starting process


def create_worker_executor(environment: Mapping[str, str]) -> Any:
    """Return a loky executor with one worker process."""
    return ProcessPoolExecutor(
        1,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env={**environment, RECYCLING_VARIABLE: str(sys.maxsize)},
    )


def compute_thread_limits(process_count: int) -> dict[str, str]:
    """Return environment variables that divide the cores, unless the user has set one."""
    names = [*(f"{name}_NUM_THREADS" for name in THREADED_LIBRARIES), "VECLIB_MAXIMUM_THREADS"]
    is_set = any(name in os.environ for name in names)
    return {} if is_set else dict.fromkeys(names, str(max(1, cpu_count() // process_count)))


def reserve_worker_descriptors(worker_count: int) -> None:
    """Raise the soft limit on open files to fit `worker_count`, or raise InputError."""
    required_count = RESERVED_DESCRIPTOR_COUNT + DESCRIPTORS_PER_WORKER * worker_count
    if (available_count := reserve_descriptors(required_count)) < required_count:
        max_worker_count = (available_count - RESERVED_DESCRIPTOR_COUNT) // DESCRIPTORS_PER_WORKER
        raise InputError(
            f"workers={worker_count} needs {required_count} file descriptors, but the limit on "
            f"open files leaves {available_count}. Raise `ulimit -n` by "
            f"{required_count - available_count}, or set workers <= {max(0, max_worker_count)}."
        )


def _initialize_worker(parent_pid: int) -> None:
    del os.environ[RECYCLING_VARIABLE]  # loky has read it, and nested pools keep their default
    detach_current_process()  # only the parent receives Ctrl-C, and it kills the workers
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while not has_process_exited(parent_pid):  # on Windows, `os.getppid` never changes
        time.sleep(0.2)
    kill_process_tree(os.getpid())

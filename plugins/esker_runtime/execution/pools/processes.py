"""loky worker processes that divide the cores among themselves and exit with their parent."""

import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any
lazy import resource

import psutil
lazy from loky import ProcessPoolExecutor, cpu_count

from esker.errors import InputError
from esker_runtime.execution.process_tree import kill_process_tree

THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
# loky replaces a worker whose memory grows by this many bytes, which would change its pid.
RECYCLING_VARIABLE = "LOKY_MAX_MEMORY_LEAK_SIZE"
DESCRIPTORS_PER_WORKER = 8
RESERVED_DESCRIPTOR_COUNT = 48  # for the store, imports and the pipes of a starting process


def create_process_pool(worker_count: int, environment: Mapping[str, str] | None = None) -> Any:
    """Return a loky executor. `environment` defaults to the thread limits for `worker_count`."""
    if environment is None:
        environment = compute_thread_limits(worker_count)
    return ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env={**environment, RECYCLING_VARIABLE: str(sys.maxsize)},
    )


def compute_thread_limits(process_count: int) -> dict[str, str]:
    """Return environment variables that divide the cores, unless the user has set one."""
    names = [*(f"{name}_NUM_THREADS" for name in THREADED_LIBRARIES), "VECLIB_MAXIMUM_THREADS"]
    is_set = any(name in os.environ for name in names)
    return {} if is_set else dict.fromkeys(names, str(max(1, cpu_count() // process_count)))


def reserve_descriptors(worker_count: int) -> None:
    """Raise the soft limit on open files to fit `worker_count`, or raise InputError."""
    if sys.platform == "win32":
        return

    base_count = psutil.Process().num_fds() + RESERVED_DESCRIPTOR_COUNT
    required_count = base_count + DESCRIPTORS_PER_WORKER * worker_count
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY or required_count <= soft_limit:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (required_count, hard_limit))
    except OSError, ValueError:
        limit = max(soft_limit, min(hard_limit, required_count - 1))
        max_worker_count = max(0, (limit - base_count) // DESCRIPTORS_PER_WORKER)
        raise InputError(
            f"workers={worker_count} needs {required_count} file descriptors, but the limit on "
            f"open files is {limit}. Raise it with `ulimit -n {required_count}`, or use at most "
            f"{max_worker_count} workers."
        ) from None


def _initialize_worker(parent_pid: int) -> None:
    del os.environ[RECYCLING_VARIABLE]  # loky has read it, and nested pools keep their default
    if hasattr(os, "setsid"):  # only the parent receives Ctrl-C, and it kills the workers
        os.setsid()
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    kill_process_tree(os.getpid())

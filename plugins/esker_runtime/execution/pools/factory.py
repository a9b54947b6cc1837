"""Create the pool for a task from `workers`, `executor` and `timeout`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from esker.errors import InputError
from esker_runtime.execution.pools.executors import ExecutorPool
from esker_runtime.execution.pools.processes import (
    compute_thread_limits,
    reserve_worker_descriptors,
)
from esker_runtime.execution.pools.protocol import Pool
from esker_runtime.execution.programs.group import ProgramGroup
from esker_runtime.execution.programs.program import Program
lazy from esker_runtime.execution.pools.cluster import DaskPool
lazy from esker_runtime.execution.pools.local import LocalPool

MAX_WORKER_COUNT = 1024


def create_pool(task: Any, workers: int | None, executor: Any, timeout: float | None) -> Pool:
    size, programs = workers or 1, ProgramGroup()
    if is_program := isinstance(task.f, Program):
        environment = compute_thread_limits(size) if executor is None else {}
        task.f = task.f.copy_for_run(timeout, programs, environment)
    if executor is None:
        if size > MAX_WORKER_COUNT:
            raise InputError(
                f"workers must be <= {MAX_WORKER_COUNT} on one machine, got {size}. For more than "
                "that, pass a cluster as executor=."
            )
        reserve_worker_descriptors(size)
        if is_program:  # it is already a separate process, so a thread can wait for it
            return ExecutorPool(task, ThreadPoolExecutor(size), size, programs, owns_executor=True)
        return LocalPool(task, size, timeout)
    if timeout is not None and not is_program:
        raise InputError(
            f"timeout={timeout:g} was passed with an executor, in which a call cannot be killed. "
            "Use workers= alone, or run the objective as an esker.Program."
        )
    submit_options = {}
    dask_executors = sys.modules.get("distributed.cfexecutor")
    if dask_executors and isinstance(executor, dask_executors.ClientExecutor):
        executor, submit_options = executor._client, executor._kwargs
    if not hasattr(executor, "submit") or isinstance(executor, type):
        raise InputError(
            "executor must be a concurrent.futures.Executor or a Dask client, got "
            f"{executor!r:.200}. Pass a Dask cluster as executor=Client(cluster), and a process "
            "count as workers=."
        )
    if hasattr(executor, "scheduler_info"):
        return DaskPool(task, executor, workers, submit_options)
    return ExecutorPool(task, executor, workers, programs, owns_executor=False)

"""Local worker processes. Each has its own loky executor, so it can be killed individually."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from loky.process_executor import TerminatedWorkerError

from esker.errors import EskerError
from esker_runtime.errors import WorkerLostError
from esker_runtime.execution.pools.executors import submit_job
from esker_runtime.execution.pools.processes import compute_thread_limits, create_worker_executor
from esker_runtime.execution.pools.serialization import SerializedTask, TaskLoader
from esker_runtime.execution.process_tree import (
    DaemonTracker,
    ProcessTree,
    has_process_exited,
)

LIVENESS_INTERVAL_SECONDS = 0.5

_task_loaders: list[TaskLoader] = []  # in a worker: its task, which is sent only once


class LocalPool:
    """A thread supervises each running job, so every exception reaches the job's future."""

    prefetch_fraction = 0.125

    def __init__(self, task: Callable[..., Any], size: int, timeout: float | None) -> None:
        self.size, self.payload, self.timeout = size, SerializedTask(task).payload, timeout
        self.thread_limits = compute_thread_limits(size)
        self.workers = [Worker(self) for _ in range(size)]
        self.idle_workers = self.workers.copy()  # a stack, so only the required workers start
        self.supervisors = ThreadPoolExecutor(size)
        self.lifecycle_lock, self.is_closed = threading.Lock(), False

    def submit(self, jobs: list[tuple[Any, ...]]) -> list[Future[Any]]:
        return [submit_job(self.supervisors, self._run_job, arguments) for arguments in jobs]

    def close(self) -> None:
        self.supervisors.shutdown(wait=False, cancel_futures=True)
        with self.lifecycle_lock:
            self.is_closed = True
        for worker in self.workers:
            worker.stop_process()
        self.supervisors.shutdown()

    def _run_job(self, arguments: tuple[Any, ...]) -> Any:
        worker = self.idle_workers.pop()
        try:
            return worker.run_job(arguments)
        finally:
            self.idle_workers.append(worker)


class Worker:
    def __init__(self, pool: LocalPool) -> None:
        self.pool, self.resources = pool, contextlib.ExitStack()
        self.executor: Any = None
        self.pid: int | None = None

    def run_job(self, arguments: tuple[Any, ...]) -> Any:
        future = None
        if self.pid and not has_process_exited(self.pid):
            with contextlib.suppress(TerminatedWorkerError):  # it died before this job
                future = self.executor.submit(_call_task, *arguments)
        if future is None:
            self._restart_process()
            future = self.executor.submit(_call_task, *arguments)
        if reason := self._wait_for_future(future, self.pool.timeout or math.inf):
            self.stop_process()
            raise WorkerLostError(reason)
        return future.result()

    def stop_process(self) -> None:
        with self.pool.lifecycle_lock:
            resources, self.pid = self.resources.pop_all(), None
        resources.close()

    def _restart_process(self) -> None:
        """Start a process and load the task, which does not count towards the timeout."""
        self.stop_process()
        with self.pool.lifecycle_lock:
            if self.pool.is_closed:
                raise CancelledError
            daemons = DaemonTracker()
            self.executor = create_worker_executor(self.pool.thread_limits | daemons.environment)
            self.resources.callback(self.executor.shutdown, kill_workers=True)
            self.resources.enter_context(daemons)
            tree = self.resources.enter_context(ProcessTree(daemons))
            pid_future = self.executor.submit(os.getpid)
        tree.set_root(pid := pid_future.result())
        self.pid = pid
        try:
            future = self.executor.submit(_install_task, self.pool.payload)
            if self._wait_for_future(future, math.inf):
                raise EskerError(
                    "A worker process died while it loaded the objective. Run without workers= "
                    "and timeout= to check that the objective's module can be imported."
                )
            future.result()
        except BaseException:
            self.stop_process()
            raise

    def _wait_for_future(self, future: Future[Any], timeout: float) -> str | None:
        """Return None when `future` has the task's outcome, or else why it never will."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                error = future.exception(
                    min(LIVENESS_INTERVAL_SECONDS, deadline - time.monotonic())
                )
            except TimeoutError:
                if time.monotonic() >= deadline:
                    return f"The evaluation was killed after the timeout of {timeout:g} s"
                # loky misses a death while a child of the worker holds its sentinel pipe open.
                if (pid := self.pid) and not has_process_exited(pid):
                    continue
            else:
                if not isinstance(error, TerminatedWorkerError):
                    return None
            return "The worker process died"


def _install_task(payload: bytes) -> None:
    _task_loaders.append(TaskLoader(payload))
    _task_loaders[0].load_task()


def _call_task(*arguments: Any) -> Any:
    return _task_loaders[0](*arguments)

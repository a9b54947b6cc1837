"""Any `concurrent.futures.Executor` as a pool. The user's executor is left running."""

import uuid
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from esker.errors import InputError
from esker_runtime.execution.pools.serialization import SerializedTask
from esker_runtime.execution.programs.group import ProgramGroup


class ExecutorPool:
    prefetch_fraction = 0.125

    def __init__(
        self,
        task: Callable[..., Any],
        executor: Any,
        size: int | None,
        programs: ProgramGroup,
        owns_executor: bool,
    ) -> None:
        self.task, self.executor, self.programs = SerializedTask(task), executor, programs
        self.owns_executor = owns_executor
        self.size = size or int(getattr(executor, "_max_workers", 1))
        if hasattr(executor, "_processes"):  # the standard library's process pool, or loky's
            programs.create_lease()
            try:
                _ = self.task.payload  # rejects an unpicklable objective before the run starts
            except BaseException:
                programs.close()
                raise

    def submit(self, jobs: list[tuple[Any, ...]]) -> list[Future[Any]]:
        # An executor may merge calls with equal arguments, but replicates must all be evaluated.
        return [
            submit_job(self.executor, _call_task, self.task, uuid.uuid4().hex, arguments)
            for arguments in jobs
        ]

    def close(self) -> None:
        self.programs.close()
        if self.owns_executor:
            self.executor.shutdown(cancel_futures=True)


def submit_job(executor: Any, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Report a failure to submit in the future, so that earlier jobs are still collected."""
    future: Future[Any] = Future()
    try:
        future = executor.submit(function, *arguments)
    except BrokenExecutor as error:
        future.set_exception(error)
    except Exception as error:
        future.set_exception(
            InputError(f"executor rejected a job with {error!r:.200}. Pass one that is running.")
        )
    return future


def _call_task(task: Callable[..., Any], _unique_token: str, arguments: tuple[Any, ...]) -> Any:
    return task(*arguments)

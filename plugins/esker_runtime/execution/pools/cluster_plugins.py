"""The code that a run installs on a Dask scheduler and on its workers."""

import contextlib
from typing import Any

import cloudpickle
from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from esker_runtime.execution.pools.serialization import TaskLoader
from esker_runtime.execution.programs.group import JobAbortedError, ProgramGroup
from esker_runtime.execution.programs.program import Program


class TaskPlugin(WorkerPlugin):
    """Holds the task on each worker, including the workers that join later."""

    def __init__(self, loader: TaskLoader) -> None:
        self.loader, self.programs = loader, ProgramGroup()
        self.cancelled_job_ids: set[int] = set()

    def teardown(self, worker: Any) -> None:
        self.programs.close()


class RunPlugin(SchedulerPlugin):
    """Reports each worker death to the client, and uninstalls the run if the client dies."""

    def __init__(self, run_name: str, client_id: str) -> None:
        self.run_name, self.client_id = run_name, client_id

    async def start(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        # Dask charges a death to every task assigned to the worker, started or not, and retries
        # them together. With no retries left, it raises KilledWorker and `DaskPool` decides.
        if finish == "processing" and isinstance(key, str) and key.startswith(self.run_name):
            self.scheduler.tasks[key].suspicious = self.scheduler.allowed_failures

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client_id:
            scheduler.remove_plugin(self.run_name)
            scheduler.loop.add_callback(self._unregister_task_plugin)

    async def _unregister_task_plugin(self) -> None:
        with contextlib.suppress(ValueError, OSError):  # unregistered, or a worker has exited
            await self.scheduler.unregister_worker_plugin(None, self.run_name)


def evaluate_job(job: bytes, run_name: str) -> bytes | None:
    """Return the pickled result, or None if the job was cancelled before it started."""
    job_id, arguments = cloudpickle.loads(job)
    plugin: Any = get_worker().plugins.get(run_name)
    if plugin is None:
        raise JobAbortedError("The worker is closing, or the run has ended.")
    if job_id in plugin.cancelled_job_ids:
        return None
    if isinstance(objective := plugin.loader.load_task().f, Program):
        objective.group = plugin.programs
    return bytes(cloudpickle.dumps(plugin.loader(*arguments)))


def cancel_jobs(run_name: str, job_ids: list[int], dask_worker: Any) -> None:
    if plugin := dask_worker.plugins.get(run_name):
        plugin.cancelled_job_ids.update(job_ids)

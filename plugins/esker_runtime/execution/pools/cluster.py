"""The workers of a Dask cluster as a pool."""

import contextlib
import itertools
import queue
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

import cloudpickle
from distributed import KilledWorker

from esker.errors import EskerError, InputError
from esker_runtime.errors import WorkerLostError
from esker_runtime.execution.pools.cluster_plugins import (
    RunPlugin,
    TaskPlugin,
    cancel_jobs,
    evaluate_job,
)
from esker_runtime.execution.pools.serialization import SerializedTask, TaskLoader
from esker_runtime.execution.programs.group import JobAbortedError

MAX_CONCURRENT_ATTEMPT_COUNT = 2  # after this many worker deaths, a job runs in isolation

type EventQueue = queue.SimpleQueue[tuple[str, DaskJob] | None]


class DaskJob(Future[Any]):
    def __init__(self, job_id: int, arguments: tuple[Any, ...], events: EventQueue) -> None:
        super().__init__()
        self.job_id, self.events = job_id, events
        # Dask would search bare lists and dicts for the keys of its own tasks.
        self.payload = cloudpickle.dumps((job_id, arguments))
        self.death_count, self.is_cancel_requested = 0, False

    def cancel(self) -> bool:
        """Request cancellation. Dask's own would discard the result of a job that has started."""
        if not self.is_cancel_requested:
            self.is_cancel_requested = True
            self.events.put(("cancel", self))
        return self.cancelled()

    def confirm_cancellation(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()


class DaskPool:
    """A job fails only if its worker dies while no other job of the run is on the cluster.

    One coordinator thread owns `queued` and `running`, and receives everything as events.
    """

    prefetch_fraction = 0.25

    def __init__(
        self, task: Callable[..., Any], client: Any, size: int | None, options: dict[str, Any]
    ) -> None:
        if client.asynchronous:
            raise InputError("executor is an asynchronous Dask client. Pass a synchronous one.")
        if client.status != "running":
            raise InputError(
                f'executor is a Dask client with status "{client.status}". Pass a connected one.'
            )
        self.client, self.run_name = client, f"esker-{uuid.uuid4().hex}"
        self.options = options | {"pure": False, "run_name": self.run_name}
        self.events: EventQueue = queue.SimpleQueue()
        self.job_ids, self.task_ids = itertools.count(), itertools.count()
        self.queued: list[DaskJob] = []
        self.running: dict[DaskJob, Any] = {}
        # As an input of the tasks, the objective would attract them all to the worker that has it.
        task_plugin = TaskPlugin(TaskLoader(SerializedTask(task).payload))
        try:
            self.size = size or sum(client.nthreads().values()) or 1
            client.register_plugin(RunPlugin(self.run_name, client.id), self.run_name)
            client.register_plugin(task_plugin, self.run_name)
        except OSError as error:
            self.close()
            raise _create_cluster_error(error) from None
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._coordinate_jobs, daemon=True).start()

    def submit(self, jobs: list[tuple[Any, ...]]) -> list[Future[Any]]:
        futures = [DaskJob(next(self.job_ids), arguments, self.events) for arguments in jobs]
        for future in futures:
            self.events.put(("submit", future))
        return list(futures)

    def close(self) -> None:
        self.events.put(None)
        if self.client.status != "running":  # `RunPlugin` uninstalls the run
            return
        with contextlib.suppress(OSError, ValueError):  # unreachable, or never registered
            self.client.cancel(list(self.running.copy().values()))
            self.client.unregister_worker_plugin(self.run_name)
        with contextlib.suppress(OSError, ValueError):
            self.client.unregister_scheduler_plugin(self.run_name)

    def _coordinate_jobs(self) -> None:
        while True:
            # A request takes milliseconds, so each one covers all the available events.
            events = [self.events.get()]
            events += [self.events.get() for _ in range(self.events.qsize())]
            jobs: dict[str, list[DaskJob]] = {"submit": [], "cancel": [], "done": []}
            for event in events:
                if event is None:
                    return
                jobs[event[0]].append(event[1])
            self.queued += jobs["submit"]
            try:
                self._collect_results([job for job in jobs["done"] if job in self.running])
                if job_ids := [job.job_id for job in jobs["cancel"] if job in self.running]:
                    self.client.run(cancel_jobs, self.run_name, job_ids, on_error="ignore")
                self._dispatch_jobs()
            except Exception as error:
                for job in (*self.queued, *self.running):
                    if not job.done():
                        job.set_exception(_create_cluster_error(error))
                self.queued, self.running = [], {}

    def _dispatch_jobs(self) -> None:
        for job in self.queued:
            if job.is_cancel_requested:
                job.confirm_cancellation()
        jobs = self.queued = [job for job in self.queued if not job.done()]
        if suspects := [job for job in (*self.running, *jobs) if _requires_isolation(job)]:
            jobs = [] if self.running else suspects[:1]
        if not jobs:
            return
        keys = [f"{self.run_name}-{next(self.task_ids)}" for _ in jobs]
        payloads = [job.payload for job in jobs]
        dask_futures = self.client.map(evaluate_job, payloads, key=keys, **self.options)
        for job, dask_future in zip(jobs, dask_futures, strict=True):
            self.running[job] = dask_future
            dask_future.add_done_callback(partial(self._report_completion, job))
        self.queued = [job for job in self.queued if job not in self.running]

    def _report_completion(self, job: DaskJob, _: Any) -> None:
        self.events.put(("done", job))

    def _collect_results(self, jobs: list[DaskJob]) -> None:
        finished = [job for job in jobs if self.running[job].status == "finished"]
        payloads = {}
        with contextlib.suppress(Exception):  # each job then reports its own error below
            if finished:
                results = self.client.gather([self.running[job] for job in finished])
                payloads = dict(zip(finished, results, strict=True))
        for job in jobs:
            dask_future = self.running.pop(job)
            try:
                payload = payloads[job] if job in payloads else dask_future.result()
                if payload is None:
                    job.confirm_cancellation()
                else:
                    job.set_result(cloudpickle.loads(payload))
            except KilledWorker, JobAbortedError:
                if _requires_isolation(job):
                    job.set_exception(WorkerLostError("The Dask worker died in every attempt"))
                else:
                    job.death_count += 1
                    self.queued.append(job)
            except (CancelledError, OSError) as error:
                is_task_error = dask_future.status == "error"
                job.set_exception(error if is_task_error else _create_cluster_error(error))
            except BaseException as error:
                job.set_exception(error)
            dask_future.release()


def _requires_isolation(job: DaskJob) -> bool:
    return job.death_count >= MAX_CONCURRENT_ATTEMPT_COUNT


def _create_cluster_error(cause: BaseException) -> EskerError:
    return EskerError(
        f"The connection to the Dask cluster was lost ({cause!r:.200}). Restart the cluster; "
        "a run with a store then resumes."
    )

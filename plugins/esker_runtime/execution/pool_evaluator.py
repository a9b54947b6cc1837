"""Evaluate points in a pool: batch by batch, or with a new job for each free worker."""

import contextlib
import math
import queue
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from esker.errors import InputError
from esker_runtime.errors import WorkerLostError
from esker_runtime.execution.evaluators import FAILED, check_program_output, record_partial_results
from esker_runtime.execution.objective import Objective, annotate_exception, format_point
from esker_runtime.execution.pools.protocol import Pool
from esker_runtime.execution.utilization import BarrierCost
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.session.issuing import get_popsize
from esker_runtime.session.session import Session
from esker_runtime.signals import DeferredSignals

# In a large pool, results arrive faster than `tell` and `ask` can answer, so some jobs are queued.
MIN_PREFETCH_POOL_SIZE = 16
SIGNAL_CHECK_INTERVAL_SECONDS = 0.2


class PoolEvaluator:
    """Tells each result on arrival, so that a store has it.

    After an error, queued jobs are cancelled and running jobs are collected before it is raised.
    """

    def __init__(
        self,
        pool: Pool,
        session: Session,
        objective: Objective,
        is_async: bool,
        forces_refill: bool,
        report_generation: Callable[[], None] | None,
    ) -> None:
        """With `forces_refill`, a strategy that needs a barrier fills workers with extra points."""
        self.pool, self.session, self.objective = pool, session, objective
        self.is_async, self.forces_refill = is_async, forces_refill
        self.report_generation, self.barrier_cost = report_generation, BarrierCost(pool.size)
        self.job_limit = pool.size
        if is_async and pool.size >= MIN_PREFETCH_POOL_SIZE:
            self.job_limit += int(pool.size * pool.prefetch_fraction)
        self.cancelled_ids: list[int] = []
        self.finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.running: dict[Any, tuple[Any, Sequence[int]]] = {}
        self.errors: list[tuple[Sequence[int], BaseException]] = []  # with the ids that failed
        self.is_cancelling = False

    def ask_points(self) -> Any:
        """Return the points for the free workers, or else the next batch."""
        if not self._can_exceed_batch():
            return self.session.ask()
        return self.session.ask((self.job_limit - len(self.running)) * self._get_chunk_size())

    def describe_barrier_cost(self) -> str | None:
        return self.barrier_cost.describe(self.session.run.supports_async)

    def __call__(self, points: Any, ids: Sequence[int], deadline: float | None) -> None:
        self.deadline, self.is_cancelling, self.cancelled_ids = deadline, False, []
        with DeferredSignals() as signals:
            try:
                self._submit_points(points, ids)
                while self.running:
                    self._wait_for_results(signals)
                    if self.is_async and self.running:
                        self._refill_workers(signals)
            except BaseException as error:
                self._cancel_jobs()
                if isinstance(error, KeyboardInterrupt) and not signals.is_forced:
                    self._collect_results([future for future in self.running if future.done()])
                raise
        if self.errors:
            failed_ids = [point_id for job_ids, _ in self.errors for point_id in job_ids]
            if failed_ids:
                record_partial_results(self.session, failed_ids, [FAILED] * len(failed_ids))
            raise min(self.errors, key=lambda entry: min(entry[0], default=math.inf))[1]
        self.session.cancel(self.cancelled_ids)
        if self.session.get_pending_points():  # the deadline passed before these points started
            self.session.tell([], [], has_constraints=True)

    def _can_exceed_batch(self) -> bool:
        return self.is_async and (self.forces_refill or self.session.run.supports_async)

    def _get_chunk_size(self) -> int:
        popsize = get_popsize(self.session.run)
        return math.ceil(popsize / self.pool.size) if self.objective.vectorized else 1

    def _wait_for_results(self, signals: DeferredSignals) -> None:
        start_time = time.monotonic()
        first = signals.call_interruptibly(self._wait_for_future)
        free_count = 0 if self._can_exceed_batch() else max(0, self.pool.size - len(self.running))
        seconds = time.monotonic() - start_time
        self._collect_results([first, *(self.finished.get() for _ in range(self.finished.qsize()))])
        self.barrier_cost.add_interval(seconds, free_count)

    def _wait_for_future(self) -> Any:
        """A signal that another thread receives does not end a wait, so the wait is bounded."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self.finished.get(timeout=SIGNAL_CHECK_INTERVAL_SECONDS)

    def _refill_workers(self, signals: DeferredSignals) -> None:
        session, tracker = self.session, self.session.tracker
        try:
            if self.report_generation and not self.is_cancelling:
                signals.call_interruptibly(self.report_generation)
            if session.stop and not self.is_cancelling and self.job_limit > self.pool.size:
                self._cancel_jobs()
            if self.is_cancelling or session.stop or tracker.issued_count >= tracker.budget:
                return
            if self.deadline and time.monotonic() >= self.deadline:
                return
            pending = session.pending
            has_points = self._can_exceed_batch() or pending.queue or pending.injected_points
            if has_points and len(self.running) < self.job_limit:
                self._submit_points(self.ask_points(), session.asked_ids)
        except Exception as error:  # from the callback, a part or the store
            self._record_error((), error)

    def _submit_points(self, points: Any, ids: Sequence[int]) -> None:
        free_count = max(1, self.job_limit - len(self.running))
        chunk_size = math.ceil(len(ids) / free_count) if self.objective.vectorized else 1
        chunks = [slice(start, start + chunk_size) for start in range(0, len(ids), chunk_size or 1)]
        # Monotonic clocks are not comparable between machines.
        epoch_deadline = self.deadline and self.deadline - time.monotonic() + time.time()
        self._submit_jobs([(points[rows], ids[rows]) for rows in chunks], epoch_deadline)

    def _submit_jobs(
        self, jobs: list[tuple[Any, Sequence[int]]], epoch_deadline: float | None
    ) -> None:
        get_seeds = self.session.get_seeds if self.objective.passes_seed else lambda ids: None
        futures = self.pool.submit([(x, epoch_deadline, get_seeds(ids)) for x, ids in jobs])
        self.running.update(zip(futures, jobs, strict=True))
        for future in futures:
            future.add_done_callback(self._on_job_done)

    def _on_job_done(self, future: Any) -> None:
        """Runs in the pool's thread, so an error cancels the next job before that starts."""
        self.finished.put(future)
        if not (future.cancelled() or isinstance(future.exception(), WorkerLostError | None)):
            self._cancel_jobs()

    def _collect_results(self, futures: list[Any]) -> None:
        results = dict(pair for future in futures for pair in self._read_future(future))
        if not results:
            return
        try:
            self._tell_results(results)
        except Exception:  # from an observer, such as the store
            record_partial_results(self.session, list(results), list(results.values()))
            raise
        for result in results.values():
            if error := check_program_output(self.session, result, ()):
                self._record_error((), error)

    def _tell_results(self, results: dict[int, Any]) -> None:
        try:
            self.session.tell(list(results), list(results.values()), has_constraints=True)
        except InputError as error:
            if len(results) == 1:
                self._record_error(list(results), error)
                return
            for point_id, result in results.items():  # so that the valid results are stored
                self._tell_results({point_id: result})

    def _read_future(self, future: Any) -> Iterable[tuple[int, Any]]:
        points, ids = self.running.pop(future)
        if future.cancelled() and self.is_cancelling:
            self.cancelled_ids += ids
            return ()
        x, results = points if self.objective.vectorized else points[0], None
        try:
            if job := future.result():
                results, start_time, end_time = job
                self.barrier_cost.add_job(end_time - start_time)
                self.session.evaluation_times |= dict.fromkeys(ids, (start_time, end_time))
        except WorkerLostError as error:
            results = [Evaluation(math.nan, error=f"{error} at x = {format_point(x)}")] * len(ids)
        except BaseException as error:
            annotate_exception(error, x)
            self._record_error(ids, error)
            return ()
        if results is None and not self.is_cancelling and time.monotonic() < (self.deadline or 0):
            self._submit_jobs([(points, ids)], None)  # the worker's clock is ahead
        return () if results is None else zip(ids, results, strict=True)

    def _record_error(self, ids: Sequence[int], error: BaseException) -> None:
        self.errors.append((ids, error))
        self._cancel_jobs()

    def _cancel_jobs(self) -> None:
        self.is_cancelling = True
        for future in self.running.copy():
            future.cancel()

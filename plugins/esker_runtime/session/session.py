"""Issue points and accept their values: the only path between a search and the user."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from esker.core.state import RunStatus, State
from esker.core.types import Points, Stop
from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker.search.protocol import supports_async
from esker.search.run import Run
from esker_runtime.problem.definition import check_ask_size
from esker_runtime.problem.options import validate_limits
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.validation import validate_integer
from esker_runtime.session import issuing
from esker_runtime.session.corrections import (
    EvaluationLog,
    find_row,
    restart_from_evaluations,
    restart_without_constraints,
)
from esker_runtime.session.history import History
from esker_runtime.session.initial_rows import release_initial_rows
from esker_runtime.session.intake import build_table, find_errors, is_layout_refuted
from esker_runtime.session.matching import (
    DecodedBatch,
    encode_actual_points,
    match_keys,
    parse_ids,
)
from esker_runtime.session.observer import Observer
from esker_runtime.session.pending import PendingPoints

INJECTED_ID = -1


class Session:
    def __init__(
        self, problem: Problem, run: Run, pending: PendingPoints, history: History
    ) -> None:
        self.problem, self.run, self.pending, self.history = problem, run, pending, history
        self.tracker, self.sign = run.tracker, problem.sign
        self.observers: list[Observer] = [history]
        self.stop: Stop | None = None
        self.restored_stop: Stop | None = None  # of a search whose exact state is lost
        self.first_error: tuple[int, str] | None = None  # with the id of its point
        self.first_error_count = 0  # the failures with that message, since this session was opened
        self.read_journal: Callable[[], Any] | None = None  # set if the run has a store
        self.read_all_evaluations: Callable[[], Evaluations] | None = None  # likewise
        self.evaluation_log = EvaluationLog(len(run.point_bounds.lower))
        self.notes: list[str] = []  # sentences for the result's message
        self.evaluation_times: dict[int, tuple[float, float]] = {}  # by id: start and end time
        self.has_actual_points = False  # during a `tell` with `actual`
        self.uses_point_ids = False  # then `tell` need not recognise decoded points
        self._complete_batch: Any = None  # what `ask` returned, if that was a complete batch

    @property
    def status(self) -> RunStatus:
        return self.run.context.status

    @property
    def state(self) -> State:
        return self.run.state

    @property
    def generation(self) -> int:
        return self.run.generation

    @property
    def failure_count(self) -> int:
        return self.tracker.failure_count

    def decode(self, points: Points) -> Any:
        return self.problem.codec.decode(points)

    def get_pending_points(self) -> dict[int, Any]:
        points = self.pending.get_points_by_id()
        decoded = self._decode_read_only(np.array(list(points.values()))) if points else []
        return dict(zip(points, decoded, strict=True))

    def get_seeds(self, ids: Sequence[int]) -> list[int]:
        return self.pending.get_seeds(ids, self.run.builder.seed)

    def add_note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def ask(self, count: int | None = None) -> Any:
        pending, tracker, run = self.pending, self.tracker, self.run
        remaining_budget = tracker.budget - tracker.issued_count
        if count is not None:
            count = validate_integer("count", count, minimum=0)
            check_ask_size(count, remaining_budget, len(run.point_bounds.lower))
        if pending.initial_rows is not None:
            pending = self.pending = release_initial_rows(run, pending)
        if (batch := pending.batch) is None and not pending.is_async:
            batch = pending.open_batch(run.ask(), run.builder.latest_loop.seeds)
        if (
            batch
            and count is None
            and not (batch.issued_count or pending.injected_points)
            and (size := len(batch.ids)) <= remaining_budget
        ):
            batch.issued_count, pending.asked_ids = size, batch.ids
            batch.overtaking_id = pending.next_id
            tracker.issued_count += size
            points = self._decode_read_only(batch.points)
            needs_copies = type(points) is list and not self.uses_point_ids
            self._complete_batch = DecodedBatch(points) if needs_copies else points
        else:
            ids = pending.asked_ids = issuing.issue_points(run, pending, count, self.add_note)
            rows = pending.get_points(ids).reshape(len(ids), len(run.point_bounds.lower))
            points = self._decode_read_only(rows)
            if pending.is_async:  # the search has just received the buffered results
                self._update_stop()
        if tracker.archive:
            issuing.update_pending_archive(run, pending)
        if len(self.observers) > 1:  # the history needs only `on_update`
            for observer in self.observers:
                observer.on_ask(self, pending.asked_ids, points, count)
        return points

    def tell(
        self, points: Any, values: Any, has_constraints: bool = False, actual: Any = None
    ) -> None:
        """With `has_constraints`, `values` already include those of the constraint functions."""
        if self.tracker.best_point is None and self.tracker.ordering.layout.size:
            ids = self._find_ids(points)
            rows = self.pending.get_points(ids)
            values = self._revise_layout(rows, values, has_constraints)
        batch, complete = self.pending.batch, self._complete_batch
        evaluations: Evaluations | None
        if (
            batch
            and complete is not None
            and actual is None
            and not batch.closed_ids
            and (
                points is complete
                or points is batch.ids
                or (type(complete) is DecodedBatch and complete.is_equal(points))
            )
        ):
            results = self.problem.read_results(values, len(batch.ids))
            evaluations = self._accept(batch.ids, batch.points, results, has_constraints)
            self.pending.batch = self._complete_batch = None
            if self.tracker.archive:
                issuing.update_pending_archive(self.run, self.pending)
            self.run.tell(evaluations)
        else:
            evaluations = self._tell_by_id(self._find_ids(points), values, has_constraints, actual)
        self._update_stop()
        for observer in self.observers:
            observer.on_update(self, evaluations)

    def cancel(self, points: Any) -> None:
        """Withdraw pending points. They get no value, and their budget is free again."""
        ids = sorted(self._find_ids(points))
        self.pending.get_points(ids, caller="cancel")
        if not ids:
            return
        for observer in self.observers:
            observer.on_cancel(self, ids)
        self.pending.cancel_points(ids)
        self.tracker.issued_count -= len(ids)
        self._flush_if_idle()
        self._update_stop()
        for observer in self.observers:
            observer.on_update(self, None)

    def correct(
        self, point_id: Any, value: Any, x: Any = None, has_constraints: bool = False
    ) -> None:
        """Replace the value, and optionally the point, of an earlier evaluation.

        The id -k is the k-th point that was injected with a value.
        """
        run, problem = self.run, self.problem
        point_id = validate_integer("id", point_id, minimum=None)
        read_all, evaluation_log = self.read_all_evaluations, self.evaluation_log
        evaluations = read_all() if read_all else evaluation_log.read_evaluations(run)
        row = find_row(evaluations, point_id)
        point = evaluations.points[row]
        if x is not None:
            point = problem.codec.encode(x, "x", is_evaluated=True)
        results = self._revise_layout(point[None], [value], has_constraints)
        if evaluations.constraints is not None and not self.tracker.ordering.layout.size:
            evaluations = attrs.evolve(evaluations, constraints=None)
        corrected, layout = build_table(
            problem, run, [point_id], point[None].copy(), results, has_constraints
        )
        for observer in self.observers:
            observer.on_correction(self, corrected)
        self.tracker.ordering.layout = layout
        corrected = attrs.evolve(corrected, ids=[evaluations.ids[row]])
        tables = [evaluations[:row], corrected, evaluations[row + 1 :]]
        evaluations = issuing.fill_constraints(run, Evaluations.concatenate(tables).sort_by_id())
        problem.replace_observations(evaluations)
        if evaluation_log.tables:
            evaluation_log.tables = [evaluations]
        self.pending = self.pending.create_detached_copy()
        restart_from_evaluations(run, self.pending, evaluations)
        if self.first_error and self.first_error[0] == point_id:
            self.first_error = None
        self.stop = self.restored_stop = self._complete_batch = None
        self._update_stop()
        for observer in self.observers:
            observer.on_update(self, None)

    def inject(self, x: Any, value: Any = None, has_constraints: bool = False) -> None:
        point = self.problem.codec.encode(x, "The injected point", is_evaluated=value is not None)
        if value is None:
            point = self.problem.project_point(point)
            for observer in self.observers:
                observer.on_inject(self, self.decode(point[None])[0])
            self.pending.injected_points.append(point)
            return
        results = self._revise_layout(point[None], [value], has_constraints)
        evaluations = self._accept([INJECTED_ID], point[None], results, has_constraints)
        if evaluations.values[0] < np.inf:
            self.run.inject(evaluations)
            self.stop = self.tracker.check_limits() or self.stop

    def set_limits(self, budget: Any, target: Any, max_time: Any) -> None:
        if target is not None and self.problem.objectives:
            raise InputError(f"target={target!r} requires a single objective. Set budget instead.")
        budget = 1 if self.problem.codec.is_fixed else budget
        self.tracker.set_limits(*validate_limits(budget, target, max_time, self.sign))
        self.stop = self.tracker.check_limits() or self.run.search.stop or self.restored_stop
        for observer in self.observers:
            observer.on_limits(self)

    def reset(self, mean: Any, shift: int) -> None:
        if self.read_journal:
            raise InputError(
                "A store holds one run, so it cannot be reset. Create a new Optimizer."
            )
        start = self.problem.codec.encode(mean, "The new mean")
        self.pending = PendingPoints(self.pending.next_id)
        self.stop = self.restored_stop = self.first_error = self._complete_batch = None
        self.problem.clear_observations()
        self.evaluation_log, self.notes = EvaluationLog(len(start)), []
        self.history = self.observers[0] = self.history.create_empty_copy()
        self.run.reset(self.run.context.initial.move_to(start)._replace(shift=shift))

    def close(self, is_consistent: bool = True) -> None:
        for observer in self.observers:
            observer.on_close(self, is_consistent)

    def detach_observers(self) -> None:
        """Close all observers but the history. A store resumes from its latest `ask` or `tell`."""
        self.close(is_consistent=False)
        del self.observers[1:]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no store, and no other observer but the history."""
        dropped = {"read_journal": None, "read_all_evaluations": None, "_complete_batch": None}
        return vars(self) | dropped | {"observers": [self.history], "uses_point_ids": False}

    def _decode_read_only(self, points: Points) -> Any:
        codec = self.problem.codec
        decoded: Any = points if codec.is_identity else codec.decode(points)
        if type(decoded) is not list:
            decoded.setflags(False)  # the first argument is `write`; a keyword would cost time
        return decoded

    def _find_ids(self, points: Any) -> list[int]:
        if (ids := parse_ids(points)) is not None:
            return ids
        compute_keys, pending = self.problem.codec.compute_keys, self.get_pending_points()
        pending_keys = zip(pending, compute_keys(list(pending.values())), strict=True)
        return match_keys(compute_keys(points), dict(pending_keys))

    def _tell_by_id(
        self, ids: list[int], values: Any, has_constraints: bool, actual: Any
    ) -> Evaluations | None:
        """Return these evaluations, or those of the whole batch if they complete it."""
        pending, run = self.pending, self.run
        order = sorted(range(len(ids)), key=ids.__getitem__)
        points = asked_points = pending.get_points(ids := sorted(ids))
        results = self.problem.read_results(values, len(ids))
        if not ids:
            return None
        results = [results[i] for i in order] if isinstance(results, list) else results.take(order)
        if actual is not None:
            points = encode_actual_points(self.problem.codec, actual, asked_points, order)
        self.has_actual_points = actual is not None
        try:
            evaluations = self._accept(ids, points, results, has_constraints)
        finally:
            self.has_actual_points = False
        rows: Evaluations | None = evaluations
        is_async = actual is not None and (pending.is_async or supports_async(run.search))
        if is_async and (is_moved := (points != asked_points).any(axis=1)).any():
            # The search never gets a value for its own point, and receives the other one.
            moved, rows = evaluations[is_moved], evaluations[~is_moved]
            pending.cancel_points(moved.ids)
            pending.foreign_results.append(moved)
        if rows and (foreign := pending.record_values(rows)):
            pending.foreign_results.append(foreign)
        issuing.update_pending_archive(run, pending)
        if batch := pending.pop_complete_batch():
            self._complete_batch = None
            issuing.flush_results(run, pending)
            run.tell(issuing.fill_constraints(run, batch))
        self._flush_if_idle()
        return batch or evaluations

    def _revise_layout(self, points: Points, values: Any, has_constraints: bool) -> Any:
        """Return the validated `values`. If they refute the constraints' layout, start afresh.

        A failure lacks the constraints that f returns, so only a success settles their number.
        """
        run, results = self.run, self.problem.read_results(values, len(points))
        if is_layout_refuted(self.problem, run, points, results, has_constraints):
            self.pending, self._complete_batch = self.pending.create_detached_copy(), None
            self.problem.opposite_inequalities.column_sums = None
            restart_without_constraints(run, self.pending, self.evaluation_log)
        return results

    def _flush_if_idle(self) -> None:
        if self.tracker.issued_count <= self.tracker.evaluation_count:
            issuing.flush_results(self.run, self.pending)

    def _update_stop(self) -> None:
        stop = self.tracker.check_limits()
        if self.stop and self.stop.name != "target":  # a reached target can turn out to be noise
            stop = stop or self.stop
        self.stop = stop or self.run.search.stop

    def _accept(
        self, ids: Sequence[int], points: Points, results: Any, has_constraints: bool
    ) -> Evaluations:
        """Validate, store and count evaluations. Whatever can reject them does so first."""
        tracker, run, problem = self.tracker, self.run, self.problem
        layout = old_layout = tracker.ordering.layout
        has_values_only = type(results) is np.ndarray and not (
            layout.size or problem.constraints.specs
        )
        if has_values_only and math.isfinite(sum(results.tolist(), 0.0)):
            evaluations = Evaluations(ids, points, results if self.sign > 0 else -results)
        else:
            evaluations, layout = build_table(problem, run, ids, points, results, has_constraints)
        if len(self.observers) > 1:
            for observer in self.observers:
                observer.on_evaluations(self, evaluations)
        if self.evaluation_times:
            for point_id in ids:
                self.evaluation_times.pop(point_id, None)
        if layout is not old_layout:
            tracker.ordering.layout = layout
            run.activate_slots()
        if ids[0] != INJECTED_ID:
            tracker.evaluation_count += len(ids)
            if evaluations.details:
                self._count_failures(evaluations)
        if self.evaluation_log.remaining_count >= 0:
            self.evaluation_log.add(evaluations)
        run.record(evaluations)
        return evaluations

    def _count_failures(self, evaluations: Evaluations) -> None:
        for point_id, error in find_errors(evaluations):
            self.tracker.failure_count += 1
            if error:
                self.first_error = min(self.first_error or (point_id, error), (point_id, error))
                self.first_error_count += error == self.first_error[1]

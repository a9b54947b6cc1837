"""Issue points and accept their values: the only path between a search and the user."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from esker.core.domain import ConstraintLayout
from esker.core.state import RunStatus, State
from esker.core.types import Points, Stop
from esker.errors import InputError
from esker.search.archive import Archive
from esker.search.evaluations import Evaluations
from esker.search.run import Run
from esker.search.scheduler import Selection, join_points, split_results
from esker_runtime.problem.definition import check_ask_size
from esker_runtime.problem.options import validate_limits
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.validation import validate_integer
from esker_runtime.session import issuing, rebuilding
from esker_runtime.session.distribution import get_state
from esker_runtime.session.history import History
from esker_runtime.session.matching import (
    DecodedBatch,
    encode_actual_points,
    match_keys,
    parse_ids,
)
from esker_runtime.session.observer import Observer
from esker_runtime.session.pending import PendingPoints, create_routes
from esker_runtime.session.sample import EvaluationSample
from esker_runtime.session.validation import build_table, find_errors, is_layout_refuted
lazy from esker_runtime.session.restriction import issue_restricted_points

INJECTED_ID = -1


class Session:
    def __init__(
        self, problem: Problem, run: Run, pending: PendingPoints, history: History
    ) -> None:
        self.problem, self.run, self._pending, self.history = problem, run, pending, history
        self.tracker, self.sign = run.tracker, problem.sign
        problem.attach_known_function(run.context.space)
        self.observers: list[Observer] = [history]
        self.stop: Stop | None = None
        self.restored_stop: Stop | None = None  # of a search whose exact state is lost
        self.first_error: tuple[int, str] | None = None  # with the id of its point
        self.first_error_count = 0  # the failures with that message, since this session was opened
        self.read_journal: Callable[[], Any] | None = None  # set if the run has a store
        self.read_all_evaluations: Callable[[], Evaluations] | None = None  # likewise
        self.store_path: Any = None  # likewise
        self.earlier_evaluations: list[Any] = []  # the pairs (x, evaluation) of `initial`
        self.width, archive = len(run.context.initial.point), run.tracker.archive
        self.sample = EvaluationSample(self.width, archive.tables if archive else ())
        self.has_fixed_values = False  # in the latest `ask`
        self.notes: list[str] = []  # sentences for the result's message
        self.evaluation_times: dict[int, tuple[float, float]] = {}  # by id: start and end time
        self.has_actual_points = False  # during a `tell` with `actual`
        self.uses_point_ids = False  # then `tell` need not recognise decoded points
        # While the only pending points are one whole batch, they need no routes. Its selections
        # are None if it came directly from a plain loop.
        self._batch: tuple[Points, list[Selection] | None] | None = None
        self._decoded_batch: Any = None

    @property
    def pending(self) -> PendingPoints:
        """The pending points, each with its route."""
        pending = self._pending
        if self._batch:
            selections = self._batch[1] or self.run.scheduler.propose(None, math.inf)
            self._batch, pending.next_id = None, pending.asked_ids[0]
            pending.add_routes(create_routes(selections, True), self.tracker.evaluation_count)
        return pending

    @property
    def asked_ids(self) -> Sequence[int]:
        return self._pending.asked_ids

    @property
    def status(self) -> RunStatus:
        return self.run.context.status

    @property
    def state(self) -> State:
        return get_state(self.run)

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

    def ask(self, count: int | None = None, fixed: Any = None) -> Any:
        pending, tracker, run = self._pending, self.tracker, self.run
        if count is not None:
            count = validate_integer("count", count, minimum=0)
            check_ask_size(count, tracker.budget - tracker.issued_count, self.width)
        self.has_fixed_values = has_fixed_values = fixed is not None and fixed != {}
        if pending.initial_rows is not None:
            rebuilding.release_initial_rows(run, self.pending)
        if count is not None or has_fixed_values or (points := self._issue_whole_batch()) is None:
            if has_fixed_values:
                ids = issue_restricted_points(self.problem, run, self.pending, count, fixed)
            else:
                ids = issuing.issue_points(run, self.pending, count, self.add_note)
            points = self._decode_read_only(pending.get_points(ids).reshape(len(ids), self.width))
            pending.asked_ids = ids
            issuing.update_pending_archive(run, pending)
            self._update_stop()
        if len(self.observers) > 1:  # the history needs only `on_update`
            for observer in self.observers:
                observer.on_ask(self, pending.asked_ids, points, count)
        return points

    def tell(
        self, points: Any, values: Any, has_constraints: bool = False, actual: Any = None
    ) -> None:
        """With `has_constraints`, `values` already include those of the constraint functions."""
        if self.tracker.best_point is None and self.tracker.ordering.layout.size:
            rows = self.pending.get_points(self._find_ids(points))
            values = self._revise_layout(rows, values, has_constraints)
        decoded, ids, run = self._decoded_batch, self._pending.asked_ids, self.run
        evaluations: Evaluations | None
        if (
            self._batch
            and actual is None
            and (
                points is decoded
                or points is ids
                or (type(decoded) is DecodedBatch and decoded.is_equal(points))
            )
        ):
            (rows, selections), results = self._batch, self.problem.read_results(values, len(ids))
            evaluations = self._accept(ids, rows, results, has_constraints)
            self._batch = None
            if selections:
                issuing.update_pending_archive(run, self._pending)
                run.observe(split_results(selections, evaluations))
            else:
                run.observe_generation(evaluations)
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
        issuing.withdraw_points(self.run, self.pending, ids)
        for point_id in ids:
            del self.pending.routes[point_id]
        self.tracker.issued_count -= len(ids)
        issuing.flush_complete_results(self.run, self.pending)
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
        read_all = self.read_all_evaluations
        evaluations = read_all() if read_all else rebuilding.read_all_evaluations(run)
        row = rebuilding.find_row(evaluations, point_id)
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
        evaluations = Evaluations.concatenate(tables).sort_by_id().fill_constraints(layout.size)
        problem.replace_observations(evaluations)
        self.sample = EvaluationSample(self.width, [evaluations])
        is_failure = (evaluations.values == np.inf) & (np.array(evaluations.ids) >= 0)
        self.tracker.failure_count = int(is_failure.sum())
        rebuilding.replace_evaluations(run, self.pending, evaluations)
        if self.first_error and self.first_error[0] == point_id:
            self.first_error = None
        self.stop = self.restored_stop = None
        self._update_stop()
        for observer in self.observers:
            observer.on_update(self, None)

    def inject(self, x: Any, value: Any = None, has_constraints: bool = False) -> None:
        point = self.problem.codec.encode(x, "The injected point", is_evaluated=value is not None)
        if value is None:
            point = self.run.context.space.find_feasible_point(point)
            for observer in self.observers:
                observer.on_inject(self, self.decode(point[None])[0])
            self.pending.injected_points.append(point)
            return
        results = self._revise_layout(point[None], [value], has_constraints)
        evaluations = self._accept([INJECTED_ID], point[None], results, has_constraints)
        if evaluations.values[0] < np.inf:
            self.run.observe([(None, (), evaluations)])
            self._update_stop()

    def set_limits(self, budget: Any, target: Any, max_time: Any) -> None:
        if target is not None and self.problem.objectives:
            raise InputError(f"target={target!r} requires a single objective. Set budget instead.")
        budget = 1 if self.problem.codec.is_fixed else budget
        self.tracker.set_limits(*validate_limits(budget, target, max_time, self.sign))
        self.stop = self.tracker.check_limits() or self.run.stop or self.restored_stop
        for observer in self.observers:
            observer.on_limits(self)

    def reset(self, mean: Any, shift: int) -> None:
        if self.read_journal:
            raise InputError(
                "A store holds one run, so it cannot be reset. Create a new Optimizer."
            )
        start = self.problem.codec.encode(mean, "The new mean")
        self._pending, self.notes = PendingPoints(self._pending.next_id), []
        self.stop = self.restored_stop = self.first_error = self._batch = None
        self.problem.clear_observations()
        self.sample = EvaluationSample(self.width)
        self.history = self.observers[0] = self.history.create_empty_copy()
        self.run.reset(self.run.context.initial.move_to(start)._replace(shift=shift))
        rebuilding.allow_corrections(self.run)

    def close(self, is_consistent: bool = True) -> None:
        for observer in self.observers:
            observer.on_close(self, is_consistent)

    def detach_observers(self) -> None:
        """Close all observers but the history. A store resumes from its latest `ask` or `tell`."""
        self.close(is_consistent=False)
        del self.observers[1:]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no store, and no other observer but the history."""
        dropped = {"read_journal": None, "read_all_evaluations": None, "_decoded_batch": None}
        dropped["store_path"] = None
        return vars(self) | dropped | {"observers": [self.history], "uses_point_ids": False}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.problem.attach_known_function(self.run.context.space)

    def _issue_whole_batch(self) -> Any:
        """Return the next batch, or None if other points are pending or queued."""
        pending, tracker, run = self._pending, self.tracker, self.run
        is_busy = self._batch or pending.routes or pending.queue or pending.injected_points
        if is_busy or run.builder.is_async:
            return None
        remaining_budget, selections = tracker.budget - tracker.issued_count, None
        if (loop_search := run.plain_loop) and loop_search.batch_points is None:
            if len(rows := loop_search.ask()) > remaining_budget:
                return None
        elif selections := issuing.propose_rows(run, pending, None):
            rows = join_points(selections, self.width)
        else:
            return None
        pending.asked_ids = range(pending.next_id, pending.next_id + len(rows))
        pending.next_id, self._batch = pending.asked_ids.stop, (rows, selections)
        tracker.issued_count += len(rows)
        points = self._decode_read_only(rows)
        needs_copies = type(points) is list and not self.uses_point_ids
        self._decoded_batch = DecodedBatch(points) if needs_copies else points
        return points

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
        if actual is not None and (run.builder.is_async or run.supports_async):
            # A phase gets no value for its own point, and receives the other one as the user's.
            is_moved = (points != asked_points).any(axis=1)
            if moved_ids := np.array(ids)[is_moved].tolist():
                issuing.withdraw_points(run, pending, moved_ids)
        pending.add_results(evaluations)
        issuing.update_pending_archive(run, pending)
        waiting = pending.results
        issuing.flush_complete_results(run, pending)
        is_batch_complete = not (pending.results or run.builder.is_async)
        return Evaluations.concatenate(waiting).sort_by_id() if is_batch_complete else evaluations

    def _revise_layout(self, points: Points, values: Any, has_constraints: bool) -> Any:
        """Return the validated `values`. If they refute the constraints' layout, start afresh.

        A failure lacks the constraints that f returns, so only a success settles their number.
        """
        run, results = self.run, self.problem.read_results(values, len(points))
        if is_layout_refuted(self.problem, run, points, results, has_constraints):
            self.problem.opposite_inequalities.column_sums = None
            ordering, archive = run.tracker.ordering, run.tracker.archive
            ordering.layout, ordering.calibration_rows = (
                ConstraintLayout(ordering.layout.tolerance),
                [],
            )
            failures = rebuilding.split_archive(archive or Archive(run.context.space))[1]
            rebuilding.replace_evaluations(
                run, self.pending, attrs.evolve(failures, constraints=None)
            )
        return results

    def _update_stop(self) -> None:
        stop = self.tracker.check_limits()
        if self.stop and self.stop.name != "target":  # a reached target can turn out to be noise
            stop = stop or self.stop
        self.stop = stop or self.run.stop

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
        run.record(evaluations)
        sample = self.sample
        sample.countdown -= 1
        if sample.countdown <= 0:
            sample.add(evaluations)
        if (
            (archive := tracker.archive)
            and archive.detail_count < 0
            and not run.builder.needs_archive
        ):
            tracker.archive = None  # it is too long to keep only for corrections
        return evaluations

    def _count_failures(self, evaluations: Evaluations) -> None:
        for point_id, error in find_errors(evaluations):
            self.tracker.failure_count += 1
            if error:
                self.first_error = min(self.first_error or (point_id, error), (point_id, error))
                self.first_error_count += error == self.first_error[1]

"""Write each change of a run to its store, and a snapshot at intervals."""

import io
import json
import logging
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import numpy as np

from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.table import infer_layout
from esker_runtime.session.observer import Observer, RunView
from esker_runtime.session.session import INJECTED_ID, Session
from esker_runtime.session.summary import summarize_session
from esker_runtime.storage.checkpoint import encode_session
from esker_runtime.storage.store.database import WritableDatabase
from esker_runtime.storage.store.entries import read_entries, read_entries_by_id
from esker_runtime.storage.store.recovery import create_search_table
from esker_runtime.storage.store.variables import Variables, to_json_value
from esker_runtime.storage.store.verification import FunctionVerifier

# In both statements, the first eight parameters are a row of `_encode_results`.
INSERT_EVALUATION = """
INSERT INTO evaluations (
    x, value, violation, constraints, equalities, info, error, outputs,
    number, batch, id, time, duration, asked_x
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif((SELECT x FROM pending WHERE id = ?), ?1))
"""
UPDATE_EVALUATION = """
UPDATE evaluations SET asked_x = nullif(coalesce(asked_x, x), ?1), x = ?1, value = ?2,
violation = ?3, constraints = ?4, equalities = ?5, info = ?6, error = ?7, outputs = ?8
WHERE number = ?9
"""
INSERT_CANCELLATIONS = """
INSERT INTO cancellations SELECT id, x, ? FROM pending WHERE id IN (SELECT value FROM json_each(?))
"""
# Every write to a store changes one of these.
SELECT_VERSION = """
SELECT (SELECT coalesce(max(number), 0) FROM evaluations), (SELECT max(number) FROM steps),
(SELECT max(rowid) FROM meta)
"""
MIN_CHECKPOINT_INTERVAL_SECONDS = 0.5  # also about the maximum duration of a replay
CHECKPOINT_INTERVAL_FACTOR = 20  # times the duration of the previous snapshot

log = logging.getLogger("esker")


class SqliteJournal(Observer):
    """It refers to its session weakly, so that deleting the Optimizer releases the store."""

    is_incremental = True

    def __init__(
        self, session: Session, db: WritableDatabase, variables: Variables, is_shared: bool
    ) -> None:
        self.db, self.variables, self._session = db, variables, weakref.ref(session)
        self._release = weakref.finalize(self, db.lock.release if is_shared else db.close)
        self.version = db(SELECT_VERSION).fetchone()
        self.verifiers: list[FunctionVerifier] = []
        self.is_replayable = True  # the snapshot and the later steps reproduce the session
        self.has_changes = False  # since the snapshot
        self.was_done = False
        self.next_checkpoint_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS

    @property
    def session(self) -> Session:
        session = self._session()
        assert session is not None
        return session

    @property
    def row_count(self) -> int:
        """The number of stored evaluations."""
        return int(self.version[0])

    def verify_function(
        self, role: str, function: Any, evaluate: Callable[[Any], Evaluation], verify: bool
    ) -> None:
        """Raise InputError if `verify` is set and `evaluate` contradicts the stored outputs."""
        verifier = FunctionVerifier(self.db.name, self.db.path, role, function)
        if verify and (note := verifier.verify(evaluate, self.variables)):
            log.info("%s", note)
            self.session.add_note(note)
        self.verifiers.append(verifier)

    def save_fingerprints(self) -> None:
        if not all(verifier.is_saved for verifier in self.verifiers):
            self._ensure_replayable()
            with self._transaction():
                pass

    @override
    def on_ask(self, run: RunView, ids: Sequence[int], points: Any, count: int | None) -> None:
        if not self.is_replayable or self.session.has_fixed_values:
            self.write_snapshot()  # it includes these points
            return
        try:
            with self._append_step("ask", count):
                self._insert_pending(zip(ids, points, strict=True))
        except BaseException:
            self.is_replayable, self.has_changes = False, True
            raise

    @override
    def on_inject(self, run: RunView, point: Any) -> None:
        with self._append_step("inject", self.variables.encode(point)):
            pass

    @override
    def on_evaluations(self, run: RunView, evaluations: Evaluations) -> None:
        session, batch, now, rows = self.session, self.row_count + 1, time.time(), []
        results = zip(evaluations.ids, self._encode_results(evaluations), strict=True)
        for number, (point_id, row) in enumerate(results, batch):
            stored_id = None if point_id == INJECTED_ID else point_id
            times = session.evaluation_times.get(point_id)
            duration = times and max(0.0, times[1] - times[0])
            asked_id = point_id if session.has_actual_points else None
            rows.append((*row, number, batch, stored_id, now, duration, asked_id))
        self._ensure_replayable()
        with self._transaction():
            self.db.connection.executemany(INSERT_EVALUATION, rows)
        self.has_changes = True

    @override
    def on_cancel(self, run: RunView, ids: Sequence[int]) -> None:
        ids_text = json.dumps(list(map(int, ids)))
        with self._append_step("cancel", ids_text):
            self.db(INSERT_CANCELLATIONS, time.time(), ids_text)

    @override
    def on_correction(self, run: RunView, evaluations: Evaluations) -> None:
        (point_id,), (row,) = evaluations.ids, self._encode_results(evaluations)
        # The row changes in place, so no replay may include it, or an earlier correction.
        self.write_snapshot()
        with self._append_step("correct", point_id):
            number = read_entries_by_id(self.db, self.variables, [point_id])[point_id].number
            self.db("INSERT INTO corrections SELECT * FROM evaluations WHERE number = ?", number)
            self.db(
                "UPDATE corrections SET time = ? WHERE rowid = last_insert_rowid()", time.time()
            )
            self.db(UPDATE_EVALUATION, *row, number)
        self.next_checkpoint_time = -math.inf

    def read_all_evaluations(self) -> Evaluations:
        with self._transaction():
            entries = list(read_entries(self.db, self.variables, "1 ORDER BY number"))
        return create_search_table(self.session, entries)

    @override
    def on_update(self, run: RunView, evaluations: Evaluations | None) -> None:
        self.close_if_finished()
        if self.has_changes and time.monotonic() >= self.next_checkpoint_time:
            self._try_snapshot()

    @override
    def on_limits(self, run: RunView) -> None:
        self.is_replayable, self.has_changes = False, True  # in case the write fails
        self.write_snapshot()

    @override
    def on_close(self, run: RunView, is_consistent: bool) -> None:
        try:
            if is_consistent and self._release.alive and self.has_changes:
                self._try_snapshot()
        finally:
            self._release()
            # Only inside `minimize`: between ask and tell, the user may have changed the data.
            if any(verifier.role == "objective" for verifier in self.verifiers):
                for verifier in self.verifiers:
                    verifier.record_final_state()

    def close_if_finished(self) -> None:
        session = self.session
        if session.stop is None:
            self.was_done = False
        elif not (self.was_done or session.pending.get_points_by_id()):
            self.was_done = True
            self.on_close(session, is_consistent=True)

    def write_snapshot(self) -> None:
        start_time, session = time.monotonic(), self.session
        data, fields, tracker = encode_session(session), summarize_session(session), session.tracker
        fields = self.variables.convert_points(fields, self.variables.to_json)
        arrays: dict[str, Any] = session.history.create_reader()()
        np.savez(history := io.BytesIO(), **{f"a{name}": array for name, array in arrays.items()})
        limits = tracker.budget, session.sign * tracker.target, tracker.max_time
        settings = {"limits": limits, "absolute_sigma": session.problem.has_absolute_sigma}
        with self._transaction():
            self.db.migrate_schema()
            self.db.put_blob("snapshot", data)
            self.db.put_blob("history", history.getvalue())
            self.db("DELETE FROM steps")
            self.db("DELETE FROM pending")
            self._insert_pending(session.get_pending_points().items())
            self.db.put("snapshot", {"after": self.row_count} | settings)
            self.db.put("result", to_json_value(fields))
        self.is_replayable, self.has_changes = True, False
        interval = CHECKPOINT_INTERVAL_FACTOR * ((now := time.monotonic()) - start_time)
        self.next_checkpoint_time = now + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def _try_snapshot(self) -> None:
        try:
            self.write_snapshot()
        except InputError as error:  # a replay from the previous snapshot still reproduces the run
            if self.next_checkpoint_time < math.inf:
                log.warning("Resuming will be slow. %s", error)
            self.next_checkpoint_time = math.inf

    def _encode_results(self, evaluations: Evaluations) -> Iterator[tuple[Any, ...]]:
        """Yield the columns that a correction replaces."""
        session, encode = self.session, self.variables.encode
        details = evaluations.details or map(
            Evaluation, (session.sign * evaluations.values).tolist()
        )
        points, violations = session.decode(evaluations.points), self._sum_violations(evaluations)
        for x, evaluation, violation in zip(points, details, violations, strict=True):
            value, outputs = _encode_values(evaluation)
            yield encode(x), value, violation, *_encode_details(evaluation), outputs

    def _sum_violations(self, evaluations: Evaluations) -> list[float]:
        """Return each row's total in the constraints' own units, or NaN for a failure."""
        totals = [0.0] * len(evaluations)
        if evaluations.constraints is not None:
            # The session adopts the layout of the first constraints only after they are stored.
            details, layout = list(evaluations.details or ()), self.session.tracker.ordering.layout
            layout = infer_layout(details, layout, can_change=True)
            totals = layout.compute_violations(evaluations.constraints).sum(axis=1).tolist()
        pairs = zip(evaluations.values.tolist(), totals, strict=True)
        return [total if value < math.inf else math.nan for value, total in pairs]

    def _insert_pending(self, points: Iterable[tuple[int, Any]]) -> None:
        rows = ((point_id, self.variables.encode(x)) for point_id, x in points)
        self.db.connection.executemany("INSERT INTO pending VALUES (?, ?)", rows)

    def _ensure_replayable(self) -> None:
        if not self.is_replayable:
            self.write_snapshot()

    @contextmanager
    def _append_step(self, action: str, argument: Any) -> Iterator[None]:
        """A transaction that records a call for a later replay."""
        self._ensure_replayable()
        with self._transaction():
            self.db("INSERT INTO steps VALUES (NULL, ?, ?, ?)", self.row_count, action, argument)
            yield
        self.has_changes = True

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """New fingerprints are saved with the next write, so a rejected resume writes nothing."""
        self._reopen_if_released()
        unsaved = [verifier for verifier in self.verifiers if not verifier.is_saved]
        with self.db.transaction():
            for verifier in unsaved:
                self.db.put(verifier.key, verifier.record)
            yield
            version = self.db(SELECT_VERSION).fetchone()
        self.version = version
        for verifier in unsaved:
            verifier.is_saved = True

    def _reopen_if_released(self) -> None:
        if self._release.alive:
            return
        self.db = WritableDatabase(self.db.path)
        self._release = weakref.finalize(self, self.db.close)
        try:
            with self.db.transaction():
                self.db.acquire_lock()
                self.db.require_run()
                if self.db(SELECT_VERSION).fetchone() != self.version:
                    raise InputError(
                        f'Another run has modified the store "{self.db.name}". Create a new '
                        "Optimizer to resume from its current state."
                    )
        except BaseException:
            self._release()
            raise


def _encode_values(evaluation: Evaluation) -> tuple[float, bytes | None]:
    """Return the first objective, and all objectives or the residuals as little-endian doubles."""
    value, outputs = evaluation.value, evaluation.residuals
    if type(value) is list:
        value, outputs = value[0], value
    return value, None if outputs is None else np.asarray(outputs, "<f8").tobytes()


def _encode_details(evaluation: Evaluation) -> list[str | None]:
    rows, error = (evaluation.constraints, evaluation.equalities), evaluation.error
    info = None if evaluation.info is None else json.dumps(to_json_value(evaluation.info))
    texts = [json.dumps(row) if len(row) else None for row in rows]
    return [*texts, info, error and error.encode(errors="replace").decode()]

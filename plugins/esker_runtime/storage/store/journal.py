"""Write each change of a run to its store, and a snapshot at intervals."""

import io
import json
import logging
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, override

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

INSERT_EVALUATION = f"INSERT INTO evaluations VALUES ({', '.join('?' * 14)})"
INSERT_STEP = "INSERT INTO steps VALUES (NULL, ?, ?, ?)"
INSERT_CANCELLATIONS = """
INSERT INTO cancellations SELECT id, x, ? FROM pending WHERE id IN (SELECT value FROM json_each(?))
"""
UPDATE_EVALUATION = """
UPDATE evaluations SET asked_x = nullif(coalesce(asked_x, x), ?1), x = ?1, value = ?2,
violation = ?3, constraints = ?4, equalities = ?5, info = ?6, error = ?7, outputs = ?8
WHERE number = ?9
"""
ID_COLUMN, X_COLUMN, ASKED_X_COLUMN = 2, 3, 13
MIN_CHECKPOINT_INTERVAL_SECONDS = 0.5  # also about the maximum duration of a replay
CHECKPOINT_INTERVAL_FACTOR = 20  # times the duration of the previous snapshot

log = logging.getLogger("esker")


class Position(NamedTuple):
    """Every write to a store changes one of these."""

    evaluation_count: int
    step_count: int
    meta_row_id: int


class SqliteJournal(Observer):
    """It refers to its session weakly, so that deleting the Optimizer releases the store."""

    is_incremental = True

    def __init__(
        self, session: Session, db: WritableDatabase, variables: Variables, is_borrowed: bool
    ) -> None:
        self.db, self.variables, self._session = db, variables, weakref.ref(session)
        self._release = weakref.finalize(self, db.lock.release if is_borrowed else db.close)
        self.position = self._read_position()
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

    def verify_function(
        self, role: str, function: Any, evaluate: Callable[[Any], Evaluation] | None
    ) -> None:
        """Without `evaluate`, the function is accepted as it is."""
        verifier = FunctionVerifier(self.db.name, self.db.path, role, function)
        if evaluate and (note := verifier.verify(evaluate, self.variables)):
            log.info("%s", note)
            self.session.add_note(note)
        self.verifiers.append(verifier)

    def save_fingerprints(self) -> None:
        if not all(verifier.is_saved for verifier in self.verifiers):
            with self._append():
                pass

    @override
    def on_ask(self, run: RunView, ids: Sequence[int], points: Any, count: int | None) -> None:
        if not self.is_replayable:
            self.write_snapshot()  # it includes these points
            return
        try:
            with self._append(step_count=1):
                self.db(INSERT_STEP, self.position.evaluation_count, "ask", count)
                self._insert_pending(zip(ids, points, strict=True))
        except BaseException:
            self.is_replayable, self.has_changes = False, True
            raise

    @override
    def on_inject(self, run: RunView, point: Any) -> None:
        with self._append(step_count=1):
            x = self.variables.encode(point)
            self.db(INSERT_STEP, self.position.evaluation_count, "inject", x)

    @override
    def on_evaluations(self, run: RunView, evaluations: Evaluations) -> None:
        rows = self._create_rows(evaluations)
        with self._append(evaluation_count=len(rows)):
            for row in rows if self.session.has_actual_points else ():
                asked_x = self._read_issued_point(row[ID_COLUMN])
                row[ASKED_X_COLUMN] = None if asked_x == row[X_COLUMN] else asked_x
            self.db.connection.executemany(INSERT_EVALUATION, rows)

    @override
    def on_cancel(self, run: RunView, ids: Sequence[int]) -> None:
        with self._append(step_count=1):
            ids_text = json.dumps(list(map(int, ids)))
            self.db(INSERT_STEP, self.position.evaluation_count, "cancel", ids_text)
            self.db(INSERT_CANCELLATIONS, time.time(), ids_text)

    @override
    def on_correction(self, run: RunView, evaluations: Evaluations) -> None:
        ((_, _, _, x, *results, _, _, outputs, _),) = self._create_rows(evaluations)
        # The row changes in place, so no replay may include it, or an earlier correction.
        self.write_snapshot()
        with self._append(step_count=1):
            point_id = evaluations.ids[0]
            number = read_entries_by_id(self.db, self.variables, [point_id])[point_id].number
            self.db(INSERT_STEP, self.position.evaluation_count, "correct", point_id)
            self.db("INSERT INTO corrections SELECT * FROM evaluations WHERE number = ?", number)
            self.db(
                "UPDATE corrections SET time = ? WHERE rowid = last_insert_rowid()", time.time()
            )
            self.db(UPDATE_EVALUATION, x, *results, outputs, number)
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
            self.db.put_snapshot(data)
            self.db.put_blob("history", history.getvalue())
            self.db("DELETE FROM steps")
            self.db("DELETE FROM pending")
            self._insert_pending(session.get_pending_points().items())
            self.db.put("snapshot", {"after": self.position.evaluation_count} | settings)
            self.db.put("result", to_json_value(fields))
            position = self._read_position()
        self.position, self.is_replayable, self.has_changes = position, True, False
        interval = CHECKPOINT_INTERVAL_FACTOR * ((now := time.monotonic()) - start_time)
        self.next_checkpoint_time = now + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def _try_snapshot(self) -> None:
        try:
            self.write_snapshot()
        except InputError as error:  # a replay from the previous snapshot still reproduces the run
            if self.next_checkpoint_time < math.inf:
                log.warning("Resuming will be slow. %s", error)
            self.next_checkpoint_time = math.inf

    def _create_rows(self, evaluations: Evaluations) -> list[list[Any]]:
        """Return the rows of the table `evaluations`, numbered after the stored ones."""
        session, encode = self.session, self.variables.encode
        details = evaluations.details or map(
            Evaluation, (session.sign * evaluations.values).tolist()
        )
        points, violations = session.decode(evaluations.points), self._sum_violations(evaluations)
        batch, now = self.position.evaluation_count + 1, time.time()
        columns, rows = zip(evaluations.ids, points, details, violations, strict=True), []
        for number, (point_id, x, evaluation, violation) in enumerate(columns, batch):
            value, outputs = _encode_values(evaluation)
            stored_id = None if point_id == INJECTED_ID else point_id
            texts, times = _encode_details(evaluation), session.evaluation_times.get(point_id)
            duration = times and max(0.0, times[1] - times[0])
            rows.append(
                [
                    number,
                    batch,
                    stored_id,
                    encode(x),
                    value,
                    violation,
                    *texts,
                    now,
                    duration,
                    outputs,
                    None,
                ]
            )
        return rows

    def _read_issued_point(self, point_id: int) -> Any:
        return self.db.query_scalar("SELECT x FROM pending WHERE id = ?", point_id)

    def _sum_violations(self, evaluations: Evaluations) -> list[float]:
        """Return each row's total in the constraints' own units, or NaN for a failure."""
        totals = np.zeros(len(evaluations))
        if evaluations.constraints is not None:
            # The session adopts the layout of the first constraints only after they are stored.
            details, layout = list(evaluations.details or ()), self.session.tracker.ordering.layout
            layout = infer_layout(details, layout, can_change=True)
            totals = layout.compute_violations(evaluations.constraints).sum(axis=1)
        return list(np.where(evaluations.values < np.inf, totals, np.nan).tolist())

    def _insert_pending(self, points: Iterable[tuple[int, Any]]) -> None:
        rows = ((point_id, self.variables.encode(x)) for point_id, x in points)
        self.db.connection.executemany("INSERT INTO pending VALUES (?, ?)", rows)

    @contextmanager
    def _append(self, evaluation_count: int = 0, step_count: int = 0) -> Iterator[None]:
        """A transaction that adds so many rows for a later replay."""
        if not self.is_replayable:
            self.write_snapshot()
        with self._transaction():
            yield
        old = self.position
        self.position = Position(
            old.evaluation_count + evaluation_count, old.step_count + step_count, old.meta_row_id
        )
        self.has_changes |= bool(evaluation_count or step_count)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """New fingerprints are saved with the next write, so a rejected resume writes nothing."""
        self._reopen_if_released()
        unsaved = [verifier for verifier in self.verifiers if not verifier.is_saved]
        with self.db.transaction():
            for verifier in unsaved:
                self.db.put(verifier.key, verifier.record)
            position = self._read_position() if unsaved else self.position
            yield
        self.position = position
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
                if self._read_position() != self.position:
                    raise InputError(
                        f'Another run has modified the store "{self.db.name}". Create a new '
                        "Optimizer to resume from its current state."
                    )
        except BaseException:
            self._release()
            raise

    def _read_position(self) -> Position:
        return Position(
            self.db.query_scalar("SELECT coalesce(max(number), 0) FROM evaluations"),
            self.db.query_scalar("SELECT count(*) FROM steps"),
            self.db.query_scalar("SELECT coalesce(max(rowid), 0) FROM meta"),
        )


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

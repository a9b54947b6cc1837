"""Restore a session from a store's snapshot and from the rows that were written after it."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from esker.core.types import Vector
from esker.search.evaluations import Evaluations
from esker_runtime.problem.options import Options
from esker_runtime.problem.problem import Problem
from esker_runtime.session.factory import create_session
from esker_runtime.session.pending import Route
from esker_runtime.session.rebuilding import forbid_corrections
from esker_runtime.session.session import INJECTED_ID, Session
from esker_runtime.storage.checkpoint import LoadedSession, decode_session
from esker_runtime.storage.encoding import CheckpointFormatError
from esker_runtime.storage.run_record import skip_missed_generations
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import (
    Entry,
    read_best_entries,
    read_cancelled_points,
    read_entries,
    read_front_entries,
    read_pending_points,
)
from esker_runtime.storage.store.variables import Variables

LIMITS = ("budget", "target", "max_time")
MAX_WARM_START_POINT_COUNT = 1000

log = logging.getLogger("esker")


class ReplayMismatchError(Exception):
    """The stored steps yield other points on this machine, or in this version."""


def read_limits(db: Database) -> dict[str, Any]:
    """Return the stored limits as arguments, with None for no limit."""
    pairs = zip(LIMITS, db.get("snapshot")["limits"], strict=True)
    return {name: value if math.isfinite(value) else None for name, value in pairs}


def recover_session(
    db: Database, variables: Variables, options: Options, template: Session
) -> LoadedSession:
    """`template` is a new session of `options`. It supplies what a snapshot cannot contain."""

    def load_snapshot() -> LoadedSession:
        strategy, problem = template.run.context.composition, template.problem
        loaded = decode_session(
            db.get_blob("snapshot"), strategy, problem.constraints, problem.space
        )
        forbid_corrections(loaded.session.run)  # the journal serves them
        loaded.session.set_limits(**read_limits(db))
        return loaded

    try:
        session, is_exact = load_snapshot()
    except CheckpointFormatError as error:
        message = 'Cannot read the snapshot in "%s". %s The run restarts from its best evaluations.'
        log.warning(message, db.name, error)
        return LoadedSession(_create_warm_session(db, variables, options), is_exact=False)
    if is_exact:
        try:
            _replay_journal(db, variables, session)
        except ReplayMismatchError:
            session, is_exact = load_snapshot().session, False
    if not is_exact:
        _import_journal(db, variables, session)
    return LoadedSession(session, is_exact)


def create_search_table(session: Session, entries: list[Entry]) -> Evaluations:
    """Return stored evaluations as the search sees them."""
    problem, width = session.problem, session.width
    rows = [_encode_stored_point(session, entry.x) for entry in entries]
    # A copy with new accumulators, which have seen these rows once already.
    return Problem(
        problem.codec, problem.constraints, problem.sign, objectives=problem.objectives
    ).create_table(
        [INJECTED_ID if entry.id is None else entry.id for entry in entries],
        np.reshape(rows, (len(rows), width)),
        [entry.evaluation for entry in entries],
        session.tracker.ordering.layout,
    )


def _encode_stored_point(session: Session, x: Any) -> Vector:
    return session.problem.codec.encode(x, "A stored point", is_evaluated=True)


def _read_batches(db: Database, variables: Variables) -> Iterator[list[Entry]]:
    """Yield the evaluations of each `tell` or `inject` after the snapshot."""
    entries = read_entries(db, variables, "number > ? ORDER BY number", db.get("snapshot")["after"])
    return (list(group) for _, group in itertools.groupby(entries, lambda entry: entry.batch))


def _apply_batch(session: Session, batch: list[Entry]) -> None:
    if batch[0].id is None:
        session.inject(batch[0].x, batch[0].evaluation, has_constraints=True)
    else:
        ids, evaluations = [entry.id for entry in batch], [entry.evaluation for entry in batch]
        has_actual_points = any(entry.asked_x is not None for entry in batch)
        actual = [entry.x for entry in batch] if has_actual_points else None
        session.tell(ids, evaluations, has_constraints=True, actual=actual)


def _apply_correction(db: Database, variables: Variables, session: Session, point_id: int) -> None:
    """A correction directly follows a snapshot, and is the last row of `corrections`."""
    after = db.get("snapshot")["after"]
    entries = list(read_entries(db, variables, "number <= ? ORDER BY number", after))
    (old,) = read_entries(db, variables, "1 ORDER BY rowid DESC LIMIT 1", table="corrections")
    index = [entry.number for entry in entries].index(old.number)
    new, entries[index] = entries[index], old
    session.read_all_evaluations = lambda: create_search_table(session, entries)
    is_moved = variables.encode(new.x) != variables.encode(old.x)
    session.correct(point_id, new.evaluation, new.x if is_moved else None, has_constraints=True)


def _replay_journal(db: Database, variables: Variables, session: Session) -> None:
    """Repeat each call since the snapshot, and check that it issues the stored points."""
    steps = db("SELECT after, action, argument FROM steps ORDER BY number DESC").fetchall()
    issued = session.get_pending_points()
    cancelled_points = {i: x for i, x, _ in read_cancelled_points(db, variables)}

    def replay_steps(before: float) -> None:
        while steps and steps[-1][0] < before:
            _, action, argument = steps.pop()
            if action == "ask":
                points = session.ask(argument)
                issued.update(zip(session.asked_ids, points, strict=True))
            elif action == "cancel":
                for point_id in (ids := db.parse_json(argument)):
                    check_point(point_id, cancelled_points[point_id])
                session.cancel(ids)
            elif action == "correct":
                _apply_correction(db, variables, session, argument)
            else:
                session.inject(variables.decode(argument))

    def check_point(point_id: int, x: Any) -> None:
        if point_id not in issued or variables.encode(issued.pop(point_id)) != variables.encode(x):
            raise ReplayMismatchError

    for batch in _read_batches(db, variables):
        replay_steps(before=batch[0].batch)
        for entry in batch:
            if entry.id is not None:
                check_point(entry.id, entry.x if entry.asked_x is None else entry.asked_x)
        _apply_batch(session, batch)
    replay_steps(before=math.inf)
    for point_id, x in read_pending_points(db, variables).items():
        check_point(point_id, x)
    if issued:
        raise ReplayMismatchError


def _import_journal(db: Database, variables: Variables, session: Session) -> None:
    """Add the rows since the snapshot without sampling: the search receives them as injections."""
    pending, known_ids = session.pending, session.pending.get_points_by_id().keys()
    rows = [row for row in db("SELECT id, x FROM pending ORDER BY id") if row[0] not in known_ids]
    issued, queue, cancelled_ids = {x for _, x in rows}, pending.injected_points, []
    for action, argument in db("SELECT action, argument FROM steps ORDER BY number"):
        if action == "inject":
            session.inject(variables.decode(argument))
        elif action == "cancel":
            cancelled_ids += db.parse_json(argument)
        elif action == "correct":
            _apply_correction(db, variables, session, argument)
        else:  # an `ask` issues the queued points first, as far as the budget allows
            queue[:argument] = [
                point
                for point in queue[:argument]
                if variables.encode(session.decode(point[None])[0]) not in issued
            ]
    _add_pending_points(session, {point_id: variables.decode(x) for point_id, x in rows})
    if cancelled_ids:
        session.cancel(cancelled_ids)
    for batch in (batches := list(_read_batches(db, variables))):
        _apply_batch(session, batch)
    if batches:
        skip_missed_generations(session.run)


def _add_pending_points(session: Session, points: dict[int, Any]) -> None:
    """Mark `points`, which are sorted by id, as issued."""
    pending = session.pending
    for point_id, x in points.items():
        pending.routes[point_id] = Route(_encode_stored_point(session, x))
        pending.next_id, pending.asked_ids = max(pending.next_id, point_id + 1), ()
    session.tracker.issued_count += len(points)


def _create_warm_session(db: Database, variables: Variables, options: Options) -> Session:
    """Start a new search from the best evaluations, with the stored counts and pending points."""
    best = read_best_entries(db, variables, MAX_WARM_START_POINT_COUNT)
    options = attrs.evolve(options, seed=db.get("problem")["seed"])
    if best:
        initial = [entry.x for entry in best], [entry.evaluation for entry in best]
        options = attrs.evolve(options, initial=initial)
    session = create_session(options)
    tracker = session.tracker
    tracker.evaluation_count, tracker.failure_count, next_id = db(
        "SELECT count(id), count(id) - count(violation + id), coalesce(max(id) + 1, 0) "
        "FROM evaluations"
    ).fetchone()
    next_id = max([next_id, *(i + 1 for i, _, _ in read_cancelled_points(db, variables))])
    session.pending.next_id, tracker.issued_count = next_id, tracker.evaluation_count
    session.pending.injected_points.clear()
    _add_pending_points(session, read_pending_points(db, variables))
    front = read_front_entries(db, variables) if variables.objectives else []
    for entry in front or best[:1]:
        session.inject(entry.x, entry.evaluation, has_constraints=True)
    return session

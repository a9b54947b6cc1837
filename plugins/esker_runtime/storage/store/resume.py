"""Open the session of a store: begin a new run in it, or resume the one that it holds."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from esker.errors import CompositionError, InputError
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.options import Options
from esker_runtime.session.factory import create_session
from esker_runtime.session.session import Session
from esker_runtime.storage.checkpoint import encode_session
from esker_runtime.storage.store.database import Database, WritableDatabase
from esker_runtime.storage.store.entries import write_earlier_entries
from esker_runtime.storage.store.identity import (
    build_optimizer_arguments,
    describe_problem,
    describe_strategy_keys,
    require_same_problem,
)
from esker_runtime.storage.store.journal import SqliteJournal
from esker_runtime.storage.store.recovery import LIMITS, read_limits, recover_session
from esker_runtime.storage.store.table import read_evaluations
from esker_runtime.storage.store.variables import Variables

UNUSED_INITIAL_NOTE = (
    "The rows of initial were not used, because the store holds a run that has already begun. "
    "Start a new store with them, or add them with Optimizer.inject or `esker tell --add`."
)

log = logging.getLogger("esker")


class Store(NamedTuple):
    """A path, and further keys for the description of the problem."""

    path: Any
    notes: dict[str, Any]


def open_stored_session(options: Options) -> Session:
    """Return a new or resumed session that writes to `options.store`. Resuming writes nothing."""
    path, notes = options.store if isinstance(options.store, Store) else (options.store, {})
    template = _create_valid_session(options, path)
    db = WritableDatabase(path, create=True)
    try:
        return _open_run(db, template, options, notes, is_shared=False)
    except BaseException:
        db.close()
        raise


def verify_objective(
    session: Session, f: Any, evaluate: Callable[[Any], Evaluation], verify: bool
) -> None:
    """Raise InputError if `verify` is set and `f` is not the objective of the stored run."""
    (journal,) = (each for each in session.observers if isinstance(each, SqliteJournal))
    journal.verify_function("objective", f, evaluate, verify)
    journal.save_fingerprints()


@contextmanager
def open_shared_session(
    path: Any, notes: dict[str, Any] | None = None, **arguments: Any
) -> Iterator[tuple[Session, Database]]:
    """Use a store in one transaction, for which other processes wait.

    Without `notes`, the problem is read from the store. Limits that are not given are retained.
    """
    arguments["store"] = path
    # The same session serves below, so that its warnings appear once.
    template = None if notes is None else _create_valid_session(Options(**arguments), path)
    with closing(WritableDatabase(path, create=notes is not None)) as db, db.transaction():
        if notes is None:
            db.require_run()
            arguments = _read_arguments(db) | arguments
        if db.has_run():
            arguments |= {k: v for k, v in read_limits(db).items() if arguments.get(k) is None}
        options = Options(**arguments)
        template = template or create_session(options)
        session = _open_run(db, template, options, notes or {}, is_shared=True)
        try:
            yield session, db
        except BaseException:
            session.close(is_consistent=False)
            raise
        session.close()


def _create_valid_session(options: Options, path: Any) -> Session:
    """Reject invalid options, and parts that are not serializable, before a file is created."""
    session = create_session(options)
    if isinstance(path, str | os.PathLike) and not Path(path).exists():
        encode_session(session)
    return session


def _open_run(
    db: WritableDatabase, session: Session, options: Options, notes: dict[str, Any], is_shared: bool
) -> Session:
    """Return the stored session, or the new `session` if the store is empty."""
    problem = describe_problem(session, options, notes)
    with db.transaction():
        has_run = db.has_run()
        if is_shared:
            db.require_unlocked()
        else:
            db.acquire_lock()
        if has_run:
            session, journal = _resume_run(db, session, options, problem, is_shared)
        else:
            db.create_schema()
            db.put("problem", problem | describe_strategy_keys(session.run.context.composition))
            _set_constraint_names(session, problem)
            variables = Variables(problem, session.problem.space)
            write_earlier_entries(db, variables, session.earlier_evaluations)
            journal = SqliteJournal(session, db, variables, is_shared)
            journal.write_snapshot()
        has_functions = Variables(db.get("problem")).has_functions  # others are compared already
    if (constraints := session.problem.constraints) and has_functions:
        evaluate = partial(constraints.complete_evaluation, result=Evaluation(0.0))
        journal.verify_function("constraints", constraints.specs, evaluate, options.verify)
    session.observers.append(journal)
    session.read_journal = partial(read_evaluations, db.path)
    session.store_path = db.path
    session.read_all_evaluations = journal.read_all_evaluations
    journal.close_if_finished()
    return session


def _resume_run(
    db: WritableDatabase,
    template: Session,
    options: Options,
    problem: dict[str, Any],
    is_shared: bool,
) -> tuple[Session, SqliteJournal]:
    stored = db.get("problem")
    if not is_shared:  # `minimize` compares the objective by its outputs
        stored.pop("objective", None)
    require_same_problem(db.name, stored, problem, options, template.run.context.composition)
    variables = Variables(problem, template.problem.space)
    session, is_exact = recover_session(db, variables, options, template)
    _set_constraint_names(session, stored)
    was_absolute = session.problem.has_absolute_sigma  # it may change, since no search reads it
    if options.absolute_sigma or not is_shared:
        session.problem = attrs.evolve(session.problem, has_absolute_sigma=options.absolute_sigma)
    if options.initial is not None and stored.get("initial") != problem["initial"]:
        log.warning("%s", UNUSED_INITIAL_NOTE)
        session.add_note(UNUSED_INITIAL_NOTE)
    tracker = session.tracker
    old_limits = [getattr(tracker, name) for name in LIMITS]
    session.set_limits(options.budget, options.target, options.max_time)
    journal = SqliteJournal(session, db, variables, is_shared)
    journal.has_changes = old_limits != [getattr(tracker, name) for name in LIMITS]
    journal.has_changes |= session.problem.has_absolute_sigma != was_absolute
    journal.is_replayable = is_exact and not journal.has_changes
    log.info('Resuming from "%s" after %d evaluations', db.name, tracker.evaluation_count)
    return session, journal


def _set_constraint_names(session: Session, problem: dict[str, Any]) -> None:
    """Name the inequalities, and then the equalities, after the outputs that they limit."""
    if (outputs := problem.get("outputs", {})) or problem.get("linear_constraints"):
        inequalities, equalities = Variables(problem).linear_names
        names = [name for name, limits in outputs.items() for key in limits if key != "equals"]
        names = [*inequalities, *names, *equalities]
        names += [name for name, limits in outputs.items() if "equals" in limits]
        session.problem = attrs.evolve(session.problem, constraint_names=names)


def _read_arguments(db: Database) -> dict[str, Any]:
    if Variables(problem := db.get("problem")).has_functions:
        raise InputError(
            f'The run in "{db.name}" has constraints that are Python functions, which a store '
            "cannot hold. Resume it from the program that began it."
        )
    try:
        return build_optimizer_arguments(problem)
    except CompositionError as error:
        raise InputError(
            f'The run in "{db.name}" has a part that is not registered. Load it with --plugin, '
            f"or resume from the program that began the run. {error}"
        ) from None

"""A session as bytes: a zip of `run.json` and the raw `arrays` that it refers to.

`run.json` has the `format`, the `record` of all that a user can see, and the exact `state`.
"""

import io
import json
import zipfile
import zlib
from typing import Any, NamedTuple

from esker.composition.composition import Composition
from esker.errors import CompositionError, EskerError, InputError
from esker.search.run import Run
from esker_runtime.problem.constraints import Constraints
from esker_runtime.session.pending import PendingPoints
from esker_runtime.session.session import Session
from esker_runtime.storage.encoding import (
    CheckpointFormatError,
    Decoder,
    Encoder,
    NotSerializableError,
)
from esker_runtime.storage.objects import ObjectDecoder, ObjectEncoder, OutdatedStateError
from esker_runtime.storage.problem_record import restore_problem
from esker_runtime.storage.run_record import describe_session, rebuild_run, restore_session
lazy from esker_runtime.storage.migrations.format_1 import read_format_1
lazy from esker_runtime.storage.migrations.format_2 import StoredTables, read_tables

FORMAT = 2
DECODING_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, RecursionError, NotImplementedError),
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
)


class LoadedSession(NamedTuple):
    session: Session
    is_exact: bool  # if not, the search continues from the recorded distribution


def encode_session(session: Session) -> bytes:
    encoder, run = Encoder(), session.run
    compositions = run.context.composition, run.scheduler.context.composition
    parts = [part for composition in compositions for _, part in composition.slot_parts]
    try:
        record = encoder.encode(describe_session(session))
        state = ObjectEncoder(encoder.blob, parts).encode((run, session.pending))
    except NotSerializableError as error:
        raise InputError(
            f"The run cannot be saved, because a part holds {error.args[0]!r:.200}, which is not "
            "serializable. Keep numbers, strings, arrays and containers of those, or use pickle."
        ) from None
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(
            "run.json", json.dumps({"format": FORMAT, "record": record, "state": state})
        )
        archive.writestr("arrays", encoder.blob)
    return file.getvalue()


def decode_session(
    data: bytes, strategy: Composition | None, constraints: Constraints, space: Any
) -> LoadedSession:
    """The other arguments supply what a file cannot contain."""
    try:
        return _decode_session(data, strategy, constraints, space)
    except EskerError:
        raise
    except DECODING_ERRORS as error:
        raise CheckpointFormatError(
            f"It is damaged, or was not written by Optimizer.save ({error!s:.200})."
        ) from None


def _decode_session(
    data: bytes, strategy: Composition | None, constraints: Constraints, space: Any
) -> LoadedSession:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        document, blob = json.loads(archive.read("run.json")), archive.read("arrays")
    if (version := document["format"]) > FORMAT:
        raise CheckpointFormatError(f"It has the format {version}, from a newer esker. Upgrade.")
    if version == 1:
        record, state = read_format_1(document["run"], blob, strategy, constraints, space), None
    else:
        record = Decoder(blob).decode(document["record"])
        state = _decode_state(document["state"], blob, strategy)
    problem = restore_problem(record["problem"], constraints, space)
    if state:
        return LoadedSession(restore_session(record, problem, *state), is_exact=True)
    tables = read_tables(document["state"], blob) if version > 1 else StoredTables([], None)
    run, pending = rebuild_run(record, problem, _choose_strategy(record, strategy), tables.archive)
    pending.initial_rows = tables.initial_rows
    return LoadedSession(restore_session(record, problem, run, pending), is_exact=False)


def _decode_state(
    data: Any, blob: bytes, strategy: Composition | None
) -> tuple[Run, PendingPoints] | None:
    parts = [part for _, part in strategy.slot_parts] if strategy else []
    try:
        run, pending = ObjectDecoder(blob, parts).decode(data)
    except OutdatedStateError:
        return None
    if not (isinstance(run, Run) and isinstance(pending, PendingPoints)):
        raise ValueError("its state is not a run")
    return run, pending


def _choose_strategy(record: dict[str, Any], given: Composition | None) -> Composition:
    """As with the exact state, `given` only supplies the parts that have no registered name."""
    if record["strategy"] is not None:
        try:
            return Composition.from_dict(record["strategy"])
        except CompositionError:
            if given is None:
                raise
    if given is None:
        raise InputError("The run uses an unregistered part. Pass the same strategy= again.")
    return given

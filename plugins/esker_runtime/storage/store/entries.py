"""Read the rows of a store, even one that a run is writing to."""

import json
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
lazy import moocore

from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.store.database import Database, ReadOnlyDatabase, WritableDatabase
from esker_runtime.storage.store.variables import Variables, to_json_value

STATUS_COLUMN = "iif(violation ISNULL, 'failed', iif(violation, 'infeasible', 'feasible'))"


class Entry(NamedTuple):
    number: int  # in the order of arrival, from 1
    batch: int  # the same for the evaluations of one `tell`
    id: int | None
    violation: float | None  # None for a failure
    time: float
    status: str  # "feasible", "infeasible", "failed", "pending" or "cancelled"
    x: Any
    evaluation: Evaluation
    duration: float | None = None  # in seconds, if esker ran the evaluation
    asked_x: Any = None  # the point that was issued, if another one was evaluated


@contextmanager
def open_store(path: Any, detach: bool = False) -> Iterator[tuple[Database, Variables]]:
    """Open a consistent read-only view. A slow reader sets `detach`, so that it blocks no run."""
    with closing(ReadOnlyDatabase(path)) as db, db.translate_errors():
        db.begin()
        db.require_run()
        if detach:
            db.detach()
        yield db, Variables(db.get("problem"))


def read_entries(
    db: Database, variables: Variables, where: str, *arguments: Any, table: str = "evaluations"
) -> Iterator[Entry]:
    newer_columns = "duration, asked_x, outputs" if db.is_current_format() else "NULL, NULL, NULL"
    leading_columns = f"number, batch, id, violation, time, {STATUS_COLUMN}"  # as in `Entry`
    columns = f"{leading_columns}, x, value, error, {newer_columns}, constraints, equalities, info"
    for row in db(f"SELECT {columns} FROM {table} WHERE {where}", *arguments):
        x, value, error, duration, asked_x, outputs, *texts = row[6:]
        inequalities, equalities, info = [text and db.parse_json(text) for text in texts]
        try:
            value = math.nan if value is None else float(value)
            evaluation = Evaluation(value, inequalities or [], info, equalities or [], error)
            x, asked_x = variables.decode(x), asked_x and variables.decode(asked_x)
            if outputs is not None and variables.objectives:
                evaluation.value = np.frombuffer(outputs, "<f8").tolist()
            elif outputs is not None:
                evaluation.residuals = np.frombuffer(outputs, "<f8")
        except (ValueError, TypeError, LookupError) as cause:
            raise db.make_corruption_error(cause) from None
        yield Entry._make((*row[:6], x, evaluation, duration, asked_x))


def write_earlier_entries(db: WritableDatabase, variables: Variables, rows: list[Any]) -> None:
    """Keep the pairs (x, evaluation) of `initial` for predictions and the report."""
    if rows:
        records = [
            (variables.to_json(x), e.value, e.constraints, e.info, e.equalities) for x, e in rows
        ]
        db.put("earlier", to_json_value(records))


def read_earlier_entries(db: Database, variables: Variables) -> Iterator[Entry]:
    for x, *fields in db.get_optional("earlier"):
        point = variables.decode(json.dumps(x)) if variables.space else variables.from_json(x)
        yield Entry(0, 0, None, 0.0, math.nan, "earlier", point, Evaluation(*fields))


def read_added_ids(db: Database) -> dict[int, int]:
    """Return the ids -1, -2, ... of the evaluations that were not issued, by their `number`."""
    rows = db("SELECT number FROM evaluations WHERE id ISNULL ORDER BY number")
    return {number: -count for count, (number,) in enumerate(rows, 1)}


def read_entries_by_id(db: Database, variables: Variables, ids: list[int]) -> dict[int, Entry]:
    """Return the evaluations of those `ids` that have one."""
    added_ids = read_added_ids(db) if min(ids, default=0) < 0 else {}
    id_set = set(ids)
    numbers = [number for number, point_id in added_ids.items() if point_id in id_set]
    where = " OR ".join(f"{key} IN (SELECT value FROM json_each(?))" for key in ("id", "number"))
    entries = read_entries(db, variables, where, str(ids), str(numbers)) if ids else ()
    return {added_ids[each.number] if each.id is None else each.id: each for each in entries}


def read_best_entries(
    db: Database, variables: Variables, count: int, condition: str = "1"
) -> list[Entry]:
    """Return up to `count` successful evaluations that satisfy `condition`, best first.

    With several objectives, the first one decides.
    """
    first: dict[str, Any] = next(iter(variables.objectives.values()), {})
    is_maximized = db.get("problem")["maximize"] or first.get("direction") == "max"
    order = f"violation, value {'DESC' if is_maximized else 'ASC'}, id"
    where = f"{condition} AND violation IS NOT NULL ORDER BY {order} LIMIT ?"
    return list(read_entries(db, variables, where, count))


def read_front_entries(db: Database, variables: Variables) -> list[Entry]:
    """Return the non-dominated feasible evaluations by id, without exact repeats."""
    rows = db(
        "SELECT min(number), outputs FROM evaluations WHERE violation = 0 GROUP BY x, outputs"
    ).fetchall()
    if not rows:
        return []
    numbers, blobs = zip(*rows, strict=True)
    values = np.frombuffer(b"".join(blobs), "<f8").reshape(len(rows), -1)
    is_maximized = [each["direction"] == "max" for each in variables.objectives.values()]
    is_on_front = moocore.is_nondominated(values, maximise=is_maximized, keep_weakly=True)
    where = "number IN (SELECT value FROM json_each(?)) ORDER BY id, number"
    return list(read_entries(db, variables, where, str(np.array(numbers)[is_on_front].tolist())))


def read_pending_points(db: Database, variables: Variables) -> dict[int, Any]:
    """Return the issued points that have no value and are not cancelled, by id."""
    closed_ids = "SELECT id FROM evaluations WHERE number > ? AND id IS NOT NULL"
    if db.is_current_format():
        closed_ids += " UNION SELECT id FROM cancellations"
    after = db.get("snapshot")["after"]
    rows = db(f"SELECT * FROM pending WHERE id NOT IN ({closed_ids}) ORDER BY id", after)
    return {point_id: variables.decode(x) for point_id, x in rows}


def read_cancelled_points(db: Database, variables: Variables) -> list[tuple[int, Any, float]]:
    """Return the id, the point and the time of each cancellation, by id."""
    rows = db("SELECT * FROM cancellations ORDER BY id") if db.is_current_format() else ()
    return [(point_id, variables.decode(x), time) for point_id, x, time in rows]


def read_output_limits(db: Database) -> dict[str, dict[str, float]]:
    """Return the limits of the named outputs, from the problem file or from the `Program`."""
    program_limits = db.get_optional("objective_fingerprint").get("limits", {})
    return dict(db.get("problem").get("outputs") or program_limits)

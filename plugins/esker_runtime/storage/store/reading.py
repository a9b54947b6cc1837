"""Read the result so far of a stored run, without loading the run's parts."""

import io
import math
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.session.summary import NOT_ENDED, summarize_front
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import (
    Entry,
    open_store,
    read_best_entries,
    read_entries,
    read_front_entries,
    read_output_limits,
    read_pending_points,
)
from esker_runtime.storage.store.table import read_evaluations
from esker_runtime.storage.store.variables import Variables


class Timing(NamedTuple):
    """The Unix times of the first and last result, and the evaluations' durations in seconds."""

    first_time: float | None
    last_time: float | None
    mean_duration: float | None
    max_duration: float
    total_duration: float


class Status(NamedTuple):
    fields: dict[str, Any]  # of a `Result`
    read_history: Callable[[], dict[str, Any]]
    read_journal: Callable[[], NDArray[Any]]
    problem: dict[str, Any]
    pending: dict[int, Any]
    budget: float
    is_live: bool
    output_limits: dict[str, dict[str, float]]
    timing: Timing


def read_status(path: Any) -> Status:
    with open_store(path) as (db, variables):
        return Status(
            _read_fields(db, variables),
            partial(_load_history, db.name, db.get_blob("history")),
            partial(read_evaluations, db.path),
            db.get("problem"),
            read_pending_points(db, variables),
            db.get("snapshot")["limits"][0],
            db.lock.is_held(),
            read_output_limits(db),
            _read_timing(db),
        )


def _read_timing(db: Database) -> Timing:
    duration = "duration" if db.is_current_format() else "NULL"
    aggregates = f"avg({duration}), coalesce(max({duration}), 0), total({duration})"
    return Timing(*db(f"SELECT min(time), max(time), {aggregates} FROM evaluations").fetchone())


def _read_fields(db: Database, variables: Variables) -> dict[str, Any]:
    """Return the result at the snapshot, updated with the evaluations and corrections after it."""
    fields: dict[str, Any] = variables.convert_points(db.get("result"), variables.from_json)
    if variables.objectives:
        fields["x"] = variables.stack(fields["x"])
    later_entries = list(read_entries(db, variables, "number > ?", db.get("snapshot")["after"]))
    is_corrected = db.query_scalar("SELECT 1 FROM steps WHERE action = 'correct'")
    if not (later_entries or is_corrected):
        return fields
    fields |= {"stop": None, "message": NOT_ENDED}
    fields["nfev"], fields["failures"] = db(
        "SELECT count(id), count(id) - count(violation + id) FROM evaluations"
    ).fetchone()
    if "standard_error" in fields and fields["success"]:  # an estimate, not the best value
        return fields
    if variables.objectives:
        return fields | _summarize_stored_front(db, variables)
    if is_corrected:
        fields["fun"], later_entries = math.nan, read_best_entries(db, variables, 1)
    sign = -1 if db.get("problem")["maximize"] else 1
    for entry in later_entries:
        best = fields.get("violation", 0), sign * fields["fun"]
        if entry.violation is not None and (
            math.isnan(fields["fun"]) or (entry.violation, sign * entry.evaluation.value) < best
        ):
            fields |= _summarize_entry(entry)
    return fields


def _summarize_entry(entry: Entry) -> dict[str, Any]:
    evaluation = entry.evaluation
    fields = {
        "x": entry.x,
        "fun": evaluation.value,
        "info": evaluation.info,
        "residuals": evaluation.residuals,
        "success": not entry.violation,
    }
    if constraints := evaluation.constraints + evaluation.equalities:
        fields |= {"violation": entry.violation, "constraints": constraints}
    return fields


def _summarize_stored_front(db: Database, variables: Variables) -> dict[str, Any]:
    objectives = read_objectives(variables.objectives)
    assert objectives is not None
    if not (entries := read_front_entries(db, variables)):
        return {}
    details = [entry.evaluation for entry in entries]
    outputs = objectives.signs * np.array([each.value for each in details])
    rows = np.array([each.constraints + each.equalities for each in details])
    points = [entry.x for entry in entries]
    front = Evaluations(
        [-1 if entry.id is None else entry.id for entry in entries],
        np.zeros((len(entries), 1)),  # the stored points are decoded already
        outputs[:, 0],
        rows if rows.size else None,
        outputs,
        details,
    )
    fields = summarize_front(front, lambda _: variables.stack(points), objectives)
    return fields | {"success": True} | ({"violation": 0.0} if rows.size else {})


def _load_history(name: str, data: bytes) -> dict[str, Any]:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return {key[1:]: arrays[key] for key in arrays}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f'The history in "{name}" is damaged ({error}).') from None

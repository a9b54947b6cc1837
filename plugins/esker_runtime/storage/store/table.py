"""A store as a table: one row per point, and one column per variable, output and constraint."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.space import Int
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import (
    Entry,
    open_store,
    read_added_ids,
    read_cancelled_points,
    read_earlier_entries,
    read_entries,
    read_output_limits,
    read_pending_points,
)
from esker_runtime.storage.store.variables import Variables

RESERVED_NAMES = ("", "id", "value", "violation", "constraints", "info", "error", "time")
MAX_OUTPUT_COLUMN_COUNT = 1000  # further outputs and constraints are only in the JSON columns


class TableLayout:
    """The names of the columns. Each mapping goes from the user's name to the column's.

    A name that is taken gets a prefix: "x." for a variable, "output." for an output, and "run."
    for one of the table's own columns. Without `is_complete`, it has no column per output or
    constraint, no status and no duration, and every injected point has the id -1. The residuals
    can be large, so only a caller that streams the rows sets `include_residuals`.
    """

    def __init__(
        self,
        db: Database,
        variables: Variables,
        is_complete: bool = True,
        include_residuals: bool = False,
    ) -> None:
        self.variables, self.is_complete = variables, is_complete
        self.limits = read_output_limits(db)
        self.added_ids = read_added_ids(db) if is_complete else {}
        self.variable_columns = {
            name: f"x.{name}" if name.lower() in RESERVED_NAMES else name
            for name in variables.names
        }
        self._used_keys = set(map(_normalize_name, ["id", *self.variable_columns.values()]))
        self.objective_columns = self._claim_names(variables.objective_names, "output.")
        texts = db(
            "SELECT constraints, equalities FROM evaluations "
            "WHERE coalesce(constraints, equalities) NOTNULL ORDER BY violation ISNULL LIMIT 1"
        ).fetchone() or (None, None)
        inequality_count, equality_count = (len(db.parse_json(text or "[]")) for text in texts)
        self.constraint_counts = inequality_count, equality_count
        own_types: dict[str, type] = {"info": object, "error": object, "time": float}
        if inequality_count or equality_count:
            own_types = {"violation": float, "constraints": object} | own_types
        if include_residuals and not variables.objectives and _has_outputs(db):
            own_types = {"residuals": object} | own_types
        if is_complete:
            own_types = {"status": object} | own_types | {"duration": float}
        self.own_columns = self._claim_names(own_types, "run.")
        output_names, self.constraint_indices = self._find_outputs(db) if is_complete else ([], {})
        self.output_columns = self._claim_names(output_names, "output.")
        self.constraint_columns = self._claim_names(self.constraint_indices, "run.")
        conditions = variables.space.conditions if variables.space else {}
        # The cell of an inactive number is NaN, which an integer column cannot hold.
        types: dict[str, type] = {
            n: int for n, v in variables.kinds.items() if isinstance(v, Int) and n not in conditions
        }
        types |= dict.fromkeys(variables.choices, object)
        self.types: dict[str, type] = {
            "id": int,
            **{column: types.get(name, float) for name, column in self.variable_columns.items()},
            **dict.fromkeys(self.objective_columns.values(), float),
            **dict.fromkeys(self.output_columns.values(), float),
            **dict.fromkeys(self.constraint_columns.values(), float),
            **{column: own_types[name] for name, column in self.own_columns.items()},
        }

    def create_cells(self, entry: Entry) -> tuple[Any, ...]:
        """A number that does not exist is NaN."""
        evaluation, values = entry.evaluation, entry.evaluation.value
        if not isinstance(values, list):
            values = [values] * len(self.objective_columns)
        info = evaluation.info if isinstance(evaluation.info, dict) else {}
        constraints = [*evaluation.constraints, *evaluation.equalities]
        has_layout = len(constraints) == sum(self.constraint_counts)
        own_cells = {
            "status": entry.status,
            "violation": math.nan if entry.violation is None else entry.violation,
            "constraints": constraints,
            "residuals": None,
            "info": evaluation.info,
            "error": evaluation.error,
            "time": entry.time,
            "duration": math.nan if entry.duration is None else entry.duration,
        }
        if "residuals" in self.own_columns and evaluation.residuals is not None:
            own_cells["residuals"] = evaluation.residuals.tolist()
        return (
            self.added_ids.get(entry.number, -1) if entry.id is None else entry.id,
            *self.variables.to_cells(entry.x),
            *values,
            *[info[n] if _is_number(info.get(n)) else math.nan for n in self.output_columns],
            *[constraints[i] if has_layout else math.nan for i in self.constraint_indices.values()],
            *map(own_cells.__getitem__, self.own_columns),
        )

    def create_array(self, rows: Iterable[Entry]) -> NDArray[Any]:
        return np.fromiter(map(self.create_cells, rows), list(self.types.items()))

    def _claim_names(self, names: Iterable[str], prefix: str) -> dict[str, str]:
        columns = {}
        for name in names:
            column = name
            while not column or _normalize_name(column) in self._used_keys:
                column = prefix + column
            self._used_keys.add(_normalize_name(column))
            columns[name] = column
        return columns

    def _find_outputs(self, db: Database) -> tuple[list[str], dict[str, int]]:
        """Return the numeric keys of `info`, and the index of each constraint without a name."""
        names, sizes = dict.fromkeys(self.limits), dict.fromkeys(self.limits, 1)
        for (text,) in db("SELECT info FROM evaluations WHERE info LIKE '{%'"):
            for name, value in db.parse_json(text).items():
                if _is_number(value) and len(names) < MAX_OUTPUT_COLUMN_COUNT:
                    names[name] = None
                elif name in sizes and isinstance(value, list):
                    sizes[name] = len(value)
        indices, offset = dict[str, int](), 0
        kinds = ("constraint", "equality"), self.constraint_counts, self.variables.linear_names
        for label, count, linear_names in zip(*kinds, strict=True):
            named_count = len(linear_names) * bool(self.limits) + sum(
                sizes[name]
                for name, limit in self.limits.items()
                for key in limit
                if (key == "equals") == (label == "equality")
            )
            unnamed = range(offset + named_count, offset + count)[:MAX_OUTPUT_COLUMN_COUNT]
            indices |= {f"{label}_{number}": index for number, index in enumerate(unnamed, 1)}
            offset += count
        excluded = {*self.variables.objective_names, *(n for n, size in sizes.items() if size != 1)}
        return [name for name in names if name not in excluded], indices


class StoreTable:
    """All points of a run, from one consistent view of its store.

    rows         a structured array by id, with pending and cancelled points. `time` is when the
                 result or the cancellation was recorded, as Unix time; `duration` is in seconds
    layout       the columns of the variables, objectives, outputs and constraints
    problem      the stored description, with the bounds, the space and the equality tolerance
    directions   "min" or "max" for each objective column
    limits       "min", "max" or "equals" for each column that a constraint limits
    earlier_rows those of `initial`, with the status "earlier"
    corrections  the replaced rows, oldest first, each with the time of its correction
    """

    def __init__(self, db: Database, variables: Variables) -> None:
        self.layout = layout = TableLayout(db, variables)
        self.problem = db.get("problem")
        self.rows = layout.create_array(iterate_rows(db, variables, include_unevaluated=True))
        self.earlier_rows = layout.create_array(read_earlier_entries(db, variables))
        self.corrections = layout.create_array(iterate_corrected_rows(db, variables))
        single = {
            variables.objective_names[0]: {
                "direction": "max" if self.problem["maximize"] else "min"
            }
        }
        objectives, columns = variables.objectives or single, layout.objective_columns
        self.directions = {columns[name]: each["direction"] for name, each in objectives.items()}
        columns = columns | layout.output_columns
        named = {columns[name]: limit for name, limit in layout.limits.items() if name in columns}
        starts = zip((0, layout.constraint_counts[0]), variables.linear_names, strict=True)
        linear_indices = {*range(start, start + len(names)) for start, names in starts}
        self.limits = named | {
            column: {"max" if name.startswith("constraint") else "equals": 0.0}
            for name, column in layout.constraint_columns.items()
            if layout.constraint_indices[name] not in linear_indices
        }


def read_table(path: Any) -> StoreTable:
    """Read a store, even one that a run is writing to."""
    with open_store(path, detach=True) as (db, variables):
        return StoreTable(db, variables)


def read_evaluations(path: Any) -> NDArray[Any]:
    """Return the table of `result.evaluations`."""
    with open_store(path, detach=True) as (db, variables):
        layout = TableLayout(db, variables, is_complete=False)
        return layout.create_array(iterate_rows(db, variables))


def iterate_rows(
    db: Database, variables: Variables, include_unevaluated: bool = False
) -> Iterator[Entry]:
    """In the order of the ids, which does not depend on the workers."""
    rows = read_entries(db, variables, "1 ORDER BY id, number")
    if not include_unevaluated:
        return rows
    pending = [(i, x, math.nan) for i, x in read_pending_points(db, variables).items()]
    cancelled = read_cancelled_points(db, variables)
    unevaluated = (
        [Entry(0, 0, i, None, time, status, x, Evaluation(math.nan)) for i, x, time in points]
        for status, points in (("pending", pending), ("cancelled", cancelled))
    )
    return heapq.merge(rows, *unevaluated, key=lambda row: -1 if row.id is None else row.id)


def iterate_corrected_rows(db: Database, variables: Variables) -> Iterator[Entry]:
    """Yield each row as it was before a correction, with the time of that correction."""
    if db.is_current_format():
        yield from read_entries(db, variables, "1 ORDER BY rowid", table="corrections")


def _has_outputs(db: Database) -> bool:
    query = "SELECT 1 FROM evaluations WHERE outputs NOTNULL LIMIT 1"
    return db.is_current_format() and bool(db(query).fetchone())


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e308)


def _normalize_name(name: str) -> str:
    """Readers of a table ignore letter case and the kind of separator."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())

"""Read the `initial` argument: a pair (points, values), or a table of evaluations."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from esker.errors import InputError
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.evaluation import (
    Evaluation,
    read_constraint_values,
    read_evaluation,
    read_values,
)
from esker_runtime.problem.objectives import Objectives
from esker_runtime.problem.space import Space

# A table prefixes a variable that has one of these names with "x.".
RESERVED_COLUMNS = ("", "id", "value", "violation", "constraints", "info", "error", "time")
CONSTRAINT_COLUMN = re.compile(r"(constraints?|(?P<equality>equality|equalities))_?\d*")


class InitialData(NamedTuple):
    points: list[Any]
    evaluations: list[Evaluation]
    row_numbers: list[int]  # of `points`, for messages
    row_label: str = "index"  # what precedes a row number in a message
    skipped_rows: Mapping[int, str] = {}  # the reason for each row that is not in `points`
    has_named_constraints: bool = False  # then f has the same ones


def format_ranges(numbers: Iterable[int]) -> str:
    """Return text such as "2, 5-9". Negative numbers are listed one by one."""
    indexed = enumerate(sorted(set(numbers)))
    groups = itertools.groupby(indexed, lambda pair: (pair[1] - pair[0], min(pair[1], 0)))
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def describe_missing_values(names: Sequence[str], values: Iterable[float]) -> str | None:
    missing = [f'"{name}"' for name, v in zip(names, values, strict=True) if not math.isfinite(v)]
    return f"no finite number for {', '.join(missing)}" if missing else None


def read_initial(
    initial: Any,
    names: Collection[str] | None,
    objectives: Objectives | None = None,
    value_name: str | None = None,
) -> InitialData:
    """`names` are the variables of the space, or None if x is an array."""
    if isinstance(initial, InitialData):
        evaluations = [read_evaluation(each, objectives) for each in initial.evaluations]
        return initial._replace(evaluations=evaluations)
    if rows := _read_table(initial):
        points = [_read_point(row, names) for row in rows]
        if value_name in rows[0]:
            rows = [{**row, "value": row[value_name]} for row in rows]
        evaluations = [_read_row(row, objectives) for row in rows]
        return InitialData(points, evaluations, list(range(len(rows))))
    if isinstance(initial, list | tuple) and len(initial) == 2:
        points, values = initial
        if rows := _read_table(points):
            points = [_read_point(row, names, has_only_variables=True) for row in rows]
        if rows := _read_table(values):
            values = [
                _read_row(row, objectives) if len(row) > 1 else next(iter(row.values()))
                for row in rows
            ]
        values = _replace_missing(values)
        has_values = np.iterable(values) or isinstance(values, Evaluation)
        if has_values and np.iterable(points) and (points := list(points)):
            results = read_values(values, len(points), objectives)
            evaluations = [read_evaluation(each, objectives) for each in results]
            return InitialData(points, evaluations, list(range(len(points))))
    raise InputError(
        f"initial={initial!r:.200} is not a pair (points, values), nor a table with a column for "
        'each variable and a column "value". Pass one of these, with at least one row.'
    )


def _read_table(table: Any) -> list[Mapping[Any, Any]] | None:
    """Return the rows of a data frame, a structured array, or a list of dicts, or None."""
    if hasattr(table, "columns"):  # column by column, which preserves each dtype
        columns = list(table.columns)
    elif isinstance(table, np.ndarray) and table.dtype.names:
        columns = list(table.dtype.names)
    elif isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        empty_row = dict.fromkeys((key for row in table for key in row), math.nan)
        return [empty_row | dict(row) for row in table]
    else:
        return None
    cells = zip(*(_replace_missing(table[column]) for column in columns), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def _replace_missing(column: Any) -> Any:
    """pandas' NA has no float value, so it becomes NaN."""
    return column.astype(object).mask(column.isna()) if hasattr(column, "isna") else column


def _read_point(
    row: Mapping[Any, Any], names: Collection[str] | None, has_only_variables: bool = False
) -> Any:
    if names is None:
        numbered_columns = [column for column in create_variable_names(len(row)) if column in row]
        if has_only_variables and len(numbered_columns) < len(row):
            if "value" in row:
                raise InputError(
                    'The points in initial have a column "value". Select only the variables, or '
                    "pass the whole table as initial."
                )
            return list(row.values())
        if numbered_columns:
            return [
                _get_cell(row, column) for column in create_variable_names(len(numbered_columns))
            ]
        return _get_cell(row, "x" if "x" in row else "x1")
    point = {}
    for name in names:
        is_prefixed = name.lower() in RESERVED_COLUMNS and (
            f"x.{name}" in row or not has_only_variables
        )
        column = f"x.{name}" if is_prefixed else name
        is_optional = isinstance(names, Space) and name in names.conditions
        cell = row.get(column, math.nan) if is_optional else _get_cell(row, column)
        point[name] = cell.item() if isinstance(cell, np.generic) else cell
    return point


def _read_row(row: Mapping[Any, Any], objectives: Objectives | None) -> Evaluation:
    value = (
        [_get_cell(row, name) for name in objectives.names]
        if objectives and "value" not in row
        else _get_cell(row, "value")
    )
    inequalities, equalities = read_constraint_cells(row)
    return read_evaluation(Evaluation(value, inequalities, equalities=equalities), objectives)


def read_constraint_cells(row: Mapping[Any, Any]) -> tuple[list[float], list[float]]:
    """Return the inequality values and the equality values.

    Prefer "violation": in the table of a store, "constraints" also includes equalities.
    """
    if "violation" in row:
        return read_constraint_values(row["violation"]), []
    inequalities, equalities = list[float](), list[float]()
    for column in row:
        if match := CONSTRAINT_COLUMN.fullmatch(str(column)):
            values = equalities if match["equality"] else inequalities
            values += read_constraint_values(row[column])
    return inequalities, equalities


def _get_cell(row: Mapping[Any, Any], column: str) -> Any:
    if column not in row:
        raise InputError(
            f'initial has no column "{column}". Its columns are {list(row)!r:.200}: '
            "rename one, or add it."
        )
    return row[column]

"""Read `--initial`: earlier evaluations in a table, an export or a store."""

import math
import re
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from esker import Evaluation, Float, InputError, Space
from esker_cli.formats.cells import normalize_column_name
from esker_cli.formats.files import read_bytes
from esker_cli.formats.sheets import Sheet, convert_records, parse_sheets
from esker_cli.formats.tables import Row, Schema, Table, UnknownOptionError, find_table
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.initial import (
    CONSTRAINT_COLUMN,
    InitialData,
    describe_missing_values,
    read_constraint_cells,
)
from esker_runtime.problem.table import get_row
lazy from esker_runtime.execution.programs.outputs import Limits, apply_limits
lazy from esker_runtime.storage.store.entries import open_store, read_earlier_entries
lazy from esker_runtime.storage.store.table import TableLayout, iterate_rows

SQLITE_SIGNATURE = b"SQLite format 3\0"
EXPORT_COLUMNS = {"id", "info", "error", "time"}


def read_initial_sheets(source: str) -> list[Sheet]:
    """Parse the file `source`. A store gives the same table as its export."""
    if not (data := read_bytes(source)).startswith(SQLITE_SIGNATURE):
        return parse_sheets(source, data)
    with open_store(source) as (db, variables):
        layout = TableLayout(db, variables)
        rows = map(
            layout.create_cells,
            [*read_earlier_entries(db, variables), *iterate_rows(db, variables)],
        )
        records = [dict(zip(layout.types, cells, strict=True)) for cells in rows]
    if not records:
        raise InputError(f'The store "{source}" has no evaluations, so it cannot be --initial.')
    return [convert_records(source, records)]


def count_numbered_variables(source: str, sheets: Sequence[Sheet]) -> int:
    """Return n for a header with the columns x1 to xn."""
    header = find_table(source, sheets, Schema(["x1"])).header
    names = {name for cell in header if re.fullmatch(r"x\d+", name := normalize_column_name(cell))}
    if unexpected := names.difference(create_variable_names(len(names))):
        raise InputError(
            f'{source} has the column "{min(unexpected)}", but the variables must be numbered '
            "x1, x2, ... without gaps. Rename the columns."
        )
    return len(names)


def parse_initial(
    source: str,
    sheets: Sequence[Sheet],
    space: Space | None,
    dimension: int,
    limits: Limits,
    objective_names: Sequence[str],
    known_count: int,
) -> InitialData:
    """Return the rows that did not fail, and the reason for skipping each of the others."""
    variables = space or Space(dict.fromkeys(create_variable_names(dimension), Float()))
    # An export prefixes "x." to a variable that has the name of one of its own columns.
    aliases = {f"x.{name}": name for name in variables}
    value_columns = list(objective_names or ["value"])
    aliases |= {value_columns[0]: "value"} if len(objective_names) == 1 else {}
    conditional = [f"x.{name}" for name in space.conditions] if space else []
    required = [
        *(column for column in aliases if column not in (*conditional, *value_columns)),
        *value_columns,
    ]
    header = find_table(source, sheets, Schema(required, aliases=aliases)).header
    is_export = EXPORT_COLUMNS.issubset(header)
    # The numbered columns of an export repeat its column "constraints", or are outputs.
    unnamed_columns = {"violation": "violation"} | {
        column: key
        for column in (["constraints"] if is_export else header)
        if CONSTRAINT_COLUMN.fullmatch(key := normalize_column_name(column))
        and column not in (*limits, *value_columns)
    }
    real_valued = [f"x.{name}" for name, kind in variables.items() if isinstance(kind, Float)]
    real_valued += [*value_columns, *limits, *unnamed_columns]
    optional = [*conditional, *limits, *unnamed_columns, *(["info"] if is_export else [])]
    table = find_table(source, sheets, Schema(required, optional, real_valued, aliases))

    skipped_rows: dict[int, str] = {}
    data, missing_outputs = InitialData([], [], [], table.row_label, skipped_rows), set()
    for row in table.rows:
        values = [table.parse_number(row, c) if row.cells[c] else math.nan for c in value_columns]
        if not any(map(math.isfinite, values)):
            skipped_rows[row.number] = str(describe_missing_values(value_columns, values))
            continue
        try:
            point = _parse_point(table, row, variables)
        except UnknownOptionError:
            if not is_export:  # in an export it is a removed option, elsewhere a likely typo
                raise
            skipped_rows[row.number] = "an option is not in the space"
            continue
        outputs = _parse_outputs(table, row, limits, is_export)
        missing_outputs |= limits.keys() - outputs.keys()
        value = values if len(values) > 1 else values[0]
        evaluation = apply_limits(value, outputs, {name: limits[name] for name in outputs})
        cells = {
            k: table.parse_numbers(row, c) for c, k in unnamed_columns.items() if c in row.cells
        }
        _append_unnamed_constraints(evaluation, cells, known_count)
        data.points.append(point if space else list(point.values()))
        data.evaluations.append(evaluation)
        data.row_numbers.append(row.number)
    if not data.points:
        names = ", ".join(f'"{column}"' for column in value_columns)
        raise InputError(f"{source} has no usable row with a number in the column {names}.")
    counts = {len(get_row(each)) for each in data.evaluations}
    data = data._replace(has_named_constraints=counts == {sum(map(len, limits.values()))})
    if missing_outputs:
        names = ", ".join(f'"{name}"' for name in sorted(missing_outputs))
        message = f"{source} has no column {names}, so the start may violate that constraint."
        click.echo(f"Warning: {message}", err=True)
    return data


def _parse_point(table: Table, row: Row, space: Space) -> dict[str, Any]:
    """A conditional variable may have no column."""
    row = row._replace(cells={f"x.{name}": "" for name in space.conditions} | row.cells)

    def parse_cell(name: str) -> Any:
        try:
            return table.parse_variable(row, f"x.{name}", name, space[name])
        except UnknownOptionError:
            if len(getattr(space[name], "options", ())) > 1:
                raise
            return row.cells[f"x.{name}"]  # an option from before the variable was fixed

    return space.collect_active(parse_cell)


def _parse_outputs(table: Table, row: Row, limits: Limits, is_export: bool) -> dict[str, Any]:
    """Return the named outputs, which an export has in `info` and other tables in columns."""
    if not limits:
        return {}
    info = table.parse_json(row, "info") if row.cells.get("info", "").startswith("{") else {}
    return {
        name: info[name] if name in info else np.squeeze(table.parse_numbers(row, name)).tolist()
        for name in limits
        if name in info or (name in row.cells and not (is_export and name in EXPORT_COLUMNS))
    }


def _append_unnamed_constraints(
    evaluation: Evaluation, cells: dict[str, list[float]], known_count: int
) -> None:
    # An export lists named outputs, inequalities and equalities in one column. The named outputs
    # are checked against the current limits, and "violation" stands for the rest.
    if (
        "violation" in cells
        and 0 < len(cells.get("constraints", ())) <= len(get_row(evaluation)) + known_count
    ):
        return
    inequalities, equalities = read_constraint_cells(cells)
    evaluation.constraints += inequalities
    evaluation.equalities += equalities

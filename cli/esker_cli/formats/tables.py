"""Find the header of a table in a sheet, and read its rows by column name."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from esker import Choice, InputError
from esker.errors import suggest_name
from esker_cli.formats.cells import (
    find_decimal_marks,
    get_ambiguous_mark,
    is_failure_marker,
    match_options,
    normalize_column_name,
    parse_decimal,
)
from esker_cli.formats.sheets import Sheet, SheetRow
from esker_runtime.problem.evaluation import read_constraint_values

MAX_PREAMBLE_ROW_COUNT = 200
SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
SPLIT_NUMBER = re.compile(r"[-+−]?\d+,(\d+([eE][-+]?\d+)?|\d{3}\.\d+)")  # 7,5 or 1,234.5


class UnknownOptionError(InputError):
    """A cell matches no option of its `Choice`."""


class Row(NamedTuple):
    location: str
    cells: dict[str, str]

    @property
    def number(self) -> int:
        """The number of the line, row or record."""
        return int(self.location.rpartition(" ")[2])


class Table(NamedTuple):
    header: list[str]  # as in the file, including the columns that are not read
    rows: list[Row]
    decimal_mark: str | None  # None if the file uses both

    @property
    def row_label(self) -> str:
        """What precedes the number in each row's location, such as "results.csv, line"."""
        return self.rows[0].location.rpartition(" ")[0] if self.rows else ""

    def parse_number(self, row: Row, column: str, name: str | None = None) -> float:
        """Return the number in a cell, or NaN for a failure marker. Errors call it `name`."""
        text = row.cells[column]
        if is_failure_marker(text):
            return math.nan
        if (number := parse_decimal(text)) is None:
            reason = 'is not a number. Write a number without a unit, or "nan" for a failure'
        elif (mark := get_ambiguous_mark(text)) and mark != self.decimal_mark:
            reason = (
                f'is ambiguous: "{mark}" may be a decimal mark or a thousands separator. Append a '
                "0 to the decimals, or remove the separator"
            )
        else:
            return float(number)
        raise InputError(f'{row.location}: the {name or column} "{text}" {reason}.')

    def parse_numbers(self, row: Row, column: str, name: str | None = None) -> list[float]:
        """Parse a number or a JSON list of numbers. An empty cell gives NaN."""
        if not (text := row.cells[column]):
            return [math.nan]
        if not text.startswith("["):
            return [self.parse_number(row, column, name)]
        values = self.parse_json(row, column, name)
        try:
            return read_constraint_values(values)
        except InputError:
            raise InputError(
                f"{row.location}: the {name or column} must be a list of numbers, got {text:.200}."
            ) from None

    def parse_json(self, row: Row, column: str, name: str | None = None) -> Any:
        try:
            return json.loads(row.cells[column])
        except ValueError as error:
            raise InputError(
                f"{row.location}: the {name or column} is not valid JSON: {error}."
            ) from None

    def parse_variable(self, row: Row, column: str, name: str, variable: Any) -> Any:
        if not isinstance(variable, Choice):
            return self.parse_number(row, column, name)
        if not (options := match_options(variable, text := row.cells[column])):
            hint = suggest_name(text, map(str, variable.options))
            raise UnknownOptionError(f'{row.location}: "{text}" is not an option of {name}. {hint}')
        if len(set(map(repr, options))) > 1:
            raise InputError(f'{row.location}: the {name} "{text}" matches each of {options}.')
        return options[0]


class Schema(NamedTuple):
    """The columns to read. All others are ignored."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    real_valued: Collection[str] = ()  # the columns that may have a decimal comma
    aliases: Mapping[str, str] = {}  # a second header name for a required column
    objectives: Collection[str] = ()  # the columns in which JSON's null marks a failure


def find_table(source: str, sheets: Sequence[Sheet], schema: Schema) -> Table:
    """Return the table below the first row that has all required column names."""
    matches: list[tuple[Sheet, int, list[str]]] = []
    missing = list(schema.required)
    for sheet in sheets:
        for index, row in enumerate(sheet.rows[:MAX_PREAMBLE_ROW_COUNT]):
            columns = _resolve_columns(row.cells, schema)
            present = set(columns)
            if not (absent := [name for name in schema.required if name not in present]):
                matches.append((sheet, index, columns))
                break
            missing = min(missing, absent, key=len)
    if not matches:
        if sheets and all(sheet.error for sheet in sheets):
            raise InputError(sheets[0].error)
        names = ", ".join(f'"{schema.aliases.get(name, name)}"' for name in missing[:10])
        raise InputError(
            f"{source} has no header with the column {names}. Add it. In CSV, separate the names "
            "by commas, semicolons or tabs."
        )
    if len({sheet.name for sheet, _, _ in matches}) > 1:
        names = ", ".join(f'"{sheet.name}"' for sheet, _, _ in matches)
        raise InputError(f"{source} has a table on each of the sheets {names}. Hide all but one.")
    return _build_table(*max(matches, key=lambda match: len(match[2])), schema)


def _resolve_columns(header: list[str], schema: Schema) -> list[str]:
    """Return the schema's name for each header cell, or "". Exact matches take precedence."""
    columns = [""] * len(header)
    candidates = [
        *((name, name) for name in schema.required),
        *schema.aliases.items(),
        *((name, name) for name in schema.optional),
    ]
    resolved = set()
    for normalize in (str, normalize_column_name):
        indices = defaultdict(list)
        for index, cell in enumerate(header):
            if not columns[index]:
                indices[normalize(cell)].append(index)
        for name, spelling in candidates:
            if name not in resolved and (unassigned := indices.get(normalize(spelling))):
                columns[unassigned.pop(0)] = name
                resolved.add(name)
    return columns


def _build_table(sheet: Sheet, header_index: int, columns: list[str], schema: Schema) -> Table:
    if sheet.error:
        raise InputError(sheet.error)
    header = sheet.rows[header_index]
    _reject_rows_above_header(sheet.rows[:header_index], columns, schema)
    header_keys = list(map(normalize_column_name, header.cells))
    used_keys = {key for key, name in zip(header_keys, columns, strict=True) if name}
    for cell, key, name in zip(header.cells, header_keys, columns, strict=True):
        if not name and key in used_keys:
            raise InputError(f'{header.location}: the column "{cell}" occurs twice. Remove one.')
    body = []
    _reject_cell_errors(header, columns)
    for row in sheet.rows[header_index + 1 :]:
        _reject_cell_errors(row, columns)
        if any(row.cells[len(columns) :]):
            raise InputError(
                f"{row.location} has more cells than the header. With decimal commas, separate "
                "the cells by semicolons. Quote a text that contains the separator."
            )
        cells = (row.cells + [""] * len(columns))[: len(columns)]
        for index in row.null_indices:
            cells[index] = "nan" if columns[index] in schema.objectives else ""
        pairs = zip(cells, header_keys, strict=True)
        if any(cells) and not all(normalize_column_name(cell) == key for cell, key in pairs):
            body.append(row._replace(cells=cells))
    if body:
        _reject_summary_row(body[-1], columns)
    if sheet.delimiter == ",":
        _reject_split_numbers(header.cells, body, columns, schema)
    rows = [
        Row(row.location, {k: cell for k, cell in zip(columns, row.cells, strict=True) if k})
        for row in body
    ]
    return Table(header.cells, rows, _infer_decimal_mark(rows, sheet.delimiter))


def _reject_cell_errors(row: SheetRow, columns: list[str]) -> None:
    for index, message in row.cell_errors.items():
        if any(columns[index : index + 1]):
            raise InputError(f"{row.location}: {message}")


def _reject_rows_above_header(rows: list[SheetRow], columns: list[str], schema: Schema) -> None:
    """Raise if a row of the preamble looks like data, as after sorting the header with the rows."""
    numeric = {"id", *schema.real_valued}.intersection(schema.required)
    indices = [index for index, name in enumerate(columns) if name in numeric]
    for row in rows if len(indices) > 1 else ():
        if all(parse_decimal("".join(row.cells[i : i + 1])) is not None for i in indices):
            raise InputError(
                f"{row.location} has numbers, but is above the header. Move it below, or remove it."
            )


def _reject_summary_row(row: SheetRow, columns: list[str]) -> None:
    index, label = next((index, cell) for index, cell in enumerate(row.cells) if cell)
    if SUMMARY_LABEL.fullmatch(label) and not columns[index]:
        raise InputError(f'{row.location}: "{label}" marks a summary row. Remove the row.')


def _reject_split_numbers(
    header: list[str], rows: list[SheetRow], columns: list[str], schema: Schema
) -> None:
    """Raise if an unquoted decimal comma may have moved digits into a column that is not read."""
    real_valued = set(schema.real_valued)
    for index, name in enumerate(columns[:-1]):
        if name not in real_valued or columns[index + 1] not in ("", "error"):
            continue
        has_decimal_point = any("." in row.cells[index] for row in rows)
        neighbors = (row.cells[index + 1] for row in rows)
        if has_decimal_point and all(parse_decimal(c) is not None for c in neighbors if c):
            continue
        for row in rows:
            left, right = row.cells[index : index + 2]
            if SPLIT_NUMBER.fullmatch(text := f"{left},{right}") and text in row.csv_text:
                raise InputError(
                    f'{row.location}: "{text}" is ambiguous: it may be one number, or the '
                    f'{header[index]} {left} with {right} in the column "{header[index + 1]}". '
                    f"Write the {header[index]} with a decimal point (such as {left}.0), or "
                    "separate the cells by semicolons."
                )


def _infer_decimal_mark(rows: list[Row], delimiter: str | None) -> str | None:
    marks = find_decimal_marks(cell for row in rows for cell in row.cells.values())
    if not marks:
        return "," if delimiter == ";" else "."
    return marks.pop() if len(marks) == 1 else "." if delimiter == "," else None

"""Parse CSV, workbooks, JSON and JSON Lines into rows of text cells."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
lazy from zipfile import BadZipFile, ZipFile

lazy import python_calamine
lazy from xlsxwriter.utility import xl_range

from esker import InputError
from esker_cli.formats.cells import get_ambiguous_mark
from esker_cli.formats.files import decode_text
lazy from esker_cli.formats.xlsx_cells import CellErrors, find_cell_errors

ZIP_SIGNATURE, OLE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx or .ods, and .xls
DELIMITERS = ",;\t|"
# Comments and code fences may precede it, so that they are reported as invalid JSON.
JSON_START = re.compile(r"(?:\s*(?://|/\*|#|```).*\n)*\s*(?:\{|\[\s*[\[\]{])")
JSON_WHITESPACE = re.compile(r"\s*")


class SheetRow(NamedTuple):
    location: str  # for error messages, such as "results.csv, line 3"
    cells: list[str]
    csv_text: str = ""
    null_indices: Collection[int] = ()  # the cells that are null in JSON, not merely absent
    cell_errors: Mapping[int, str] = {}  # by index; each is raised if its column is read


class Sheet(NamedTuple):
    name: str
    rows: list[SheetRow]
    delimiter: str | None = None  # None unless the format is CSV
    error: str | None = None  # at which `rows` ends; raised if this sheet is read


def parse_sheets(source: str, data: bytes) -> list[Sheet]:
    """Return the visible sheets of a workbook, the sheet of JSON, or one for each CSV delimiter.

    The delimiter is not guessed: it is the one with which `find_table` finds the header.
    """
    if data.startswith((ZIP_SIGNATURE, OLE_SIGNATURE)):
        return _parse_workbook(source, data)
    text = decode_text(data).replace("\0", "")  # padding of fixed-width exports
    if not text.strip():
        raise InputError(f"{source} is empty.")
    if JSON_START.match(text):
        return [convert_records(source, _parse_json(source, text))]
    return [_parse_csv(source, text, each) for each in DELIMITERS if each in text or each == ","]


def convert_records(source: str, records: Sequence[dict[str, Any]]) -> Sheet:
    """Return a sheet with a column for each key."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    rows = [SheetRow(source, list(map(_format_cell, columns)))]
    for number, record in enumerate(records, 1):
        cells = [_format_cell(record.get(key)) for key in columns]
        null_indices = [index for index, key in enumerate(columns) if record.get(key, "") is None]
        rows.append(SheetRow(f"{source}, record {number}", cells, null_indices=null_indices))
    return Sheet(source, rows)


def _parse_csv(source: str, text: str, delimiter: str) -> Sheet:
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # an exported info can be long
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, start = list[SheetRow](), 0
    for cells in reader:
        row_lines, location = lines[start : reader.line_num], f"{source}, line {start + 1}"
        if _has_unclosed_quote(row_lines, cells, delimiter):
            error = (
                f'{location}: a cell starts with a quote (") that is not closed in that cell. '
                "Close the quote or remove it."
            )
            return Sheet(source, rows, delimiter, error)
        rows.append(SheetRow(location, list(map(_unescape_cell, cells)), "".join(row_lines)))
        start = reader.line_num
    return Sheet(source, rows, delimiter)


def _has_unclosed_quote(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Return whether the CSV row in `lines` has a quoted cell that runs into other cells."""
    if len(lines) == 1 and lines[0].count('"') % 2 == 0:
        return False
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # A second unmatched quote, such as an inch or ditto mark, closes the first on a later row.
    return any(
        len(parts := line.split(delimiter)) == len(cells)
        and sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", part)) for part in parts) >= 2
        for line in lines[1:]
    )


def _parse_workbook(source: str, data: bytes) -> list[Sheet]:
    try:
        with python_calamine.load_workbook(io.BytesIO(data)) as workbook:
            return [
                _parse_worksheet(source, data, workbook, sheet.name)
                for sheet in workbook.sheets_metadata
                if sheet.visible == python_calamine.SheetVisibleEnum.Visible
                and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
            ]
    except InputError:
        raise
    except (python_calamine.CalamineError, BadZipFile, SyntaxError, KeyError, ValueError) as error:
        raise InputError(
            f"{source} is not a readable workbook ({error}). Save it as .xlsx or CSV, without a "
            "password."
        ) from None


def _parse_worksheet(source: str, data: bytes, workbook: Any, name: str) -> Sheet:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except python_calamine.MergedCellsNotSupported:  # .ods
        sheet, merged_ranges = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    prefix = f'{source}, sheet "{name}", row'
    rows: list[list[str]] = []
    try:
        # `iter_rows` omits the empty columns on the left, but not the empty rows at the top.
        for values in sheet.iter_rows(preserve_errors=True) if sheet.start else ():
            cells = list(map(_format_sheet_cell, values))
            rows.append([""] * (sheet.end[1] + 1 - len(cells)) + cells)
    except BaseException as error:  # a panic in Rust is not an Exception, and cannot be imported
        if type(error).__name__ not in ("OverflowError", "PanicException"):
            raise
        raise InputError(
            f"{prefix} {len(rows) + 1}: a cell is formatted as a date or a time, but its number is "
            "out of range. Correct the cell, or format it as a number."
        ) from None
    errors = _find_merge_errors(rows, merged_ranges)
    if data.startswith(ZIP_SIGNATURE):
        errors |= find_cell_errors(ZipFile(io.BytesIO(data)), name)
    errors_by_row: dict[int, dict[int, str]] = {}
    for (row, column), reason in errors.items():
        message = f"the cell {xl_range(row, column, row, column)} {reason}."
        errors_by_row.setdefault(row, {})[column] = message
    # A formula without a result is empty, so it may be below the last row.
    rows += [[] for _ in range(len(rows), max(errors_by_row, default=-1) + 1)]
    return Sheet(
        name,
        [
            SheetRow(f"{prefix} {index + 1}", cells, cell_errors=errors_by_row.get(index, {}))
            for index, cells in enumerate(rows)
        ],
    )


def _find_merge_errors(rows: list[list[str]], merged_ranges: Sequence[Any]) -> CellErrors:
    """Only the first cell of a range has the content. It cannot stand for other data too."""
    errors: CellErrors = {}
    for (top, left), (bottom, right) in merged_ranges:
        if top >= len(rows) or not any(rows[top][left : left + 1]):
            continue
        reason = f"is in the merged range {xl_range(top, left, bottom, right)}. Unmerge it"
        for index, row in enumerate(rows[top + 1 : bottom + 1], top + 1):
            if any(row):
                errors[index, left] = reason
        if any(any(row[left + 1 : right + 1]) for row in rows[bottom + 1 :]):
            errors[top, left] = reason  # such as one heading over two columns of replicates
    return errors


def _parse_json(source: str, text: str) -> list[dict[str, Any]]:
    try:
        documents = list(_decode_json_documents(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON or JSON Lines: {error}.") from None
    records = [item for doc in documents for item in (doc if isinstance(doc, list) else [doc])]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(
                f"{source}, record {number}: expected an object with a key for each column, got "
                f"{record!r:.80}."
            )
    return records


def _decode_json_documents(text: str) -> Iterator[Any]:
    decoder, index = json.JSONDecoder(object_pairs_hook=_build_json_object), 0
    while (whitespace := JSON_WHITESPACE.match(text, index)) and whitespace.end() < len(text):
        document, index = decoder.raw_decode(text, whitespace.end())
        yield document


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'an object has the key "{key}" more than once')
    return result


def _format_sheet_cell(value: Any) -> str:
    if isinstance(value, python_calamine.CellError):
        return value.value
    if isinstance(value, float):  # a workbook has no integer type
        return _format_cell(value).removesuffix(".0")
    return _unescape_cell(str(value))


def _format_cell(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=repr)
    if isinstance(value, float) and get_ambiguous_mark(str(value)):
        return f"{value}e0"  # unlike the text "1.234", a typed number has no thousands separator
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _unescape_cell(text: str) -> str:
    """Remove the apostrophe that makes a spreadsheet treat a formula as text."""
    return _format_cell(text.strip().removeprefix("'"))

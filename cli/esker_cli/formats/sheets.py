"""Parse CSV, workbooks, JSON and JSON Lines into rows of text cells."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

lazy import clevercsv
lazy import python_calamine

from esker import InputError
from esker_cli.formats.files import decode_text

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (.xlsx, .ods) and OLE (.xls)
DELIMITERS = ",;\t|"
DIALECT_SAMPLE_SIZE = 20_000  # characters
# Comments and code fences may precede it, so that they are reported as invalid JSON.
JSON_START = re.compile(r"(?:\s*(?://|/\*|#|```).*\n)*\s*(?:\{|\[\s*[\[\]{])")
JSON_WHITESPACE = re.compile(r"\s*")


class SheetRow(NamedTuple):
    location: str  # for error messages, such as "results.csv, line 3"
    cells: list[str]
    csv_text: str = ""
    null_indices: Collection[int] = ()  # the cells that are null in JSON, not merely absent


class Sheet(NamedTuple):
    name: str
    rows: list[SheetRow]
    delimiter: str | None = None  # None unless the format is CSV


def parse_sheets(source: str, data: bytes) -> list[Sheet]:
    """Return the visible sheets of a workbook, or the single sheet of a text file."""
    if data.startswith(WORKBOOK_SIGNATURES):
        return _parse_workbook(source, data)
    text = decode_text(source, data).replace("\0", "")  # padding of fixed-width exports
    if not text.strip():
        raise InputError(f"{source} is empty.")
    if JSON_START.match(text):
        return [convert_records(source, _parse_json(source, text))]
    return [_parse_csv(source, text)]


def convert_records(source: str, records: Sequence[dict[str, Any]]) -> Sheet:
    """Return a sheet with a column for each key."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    rows = [SheetRow(source, list(map(_format_cell, columns)))]
    for number, record in enumerate(records, 1):
        cells = [_format_cell(record.get(key)) for key in columns]
        null_indices = [index for index, key in enumerate(columns) if record.get(key, "") is None]
        rows.append(SheetRow(f"{source}, record {number}", cells, null_indices=null_indices))
    return Sheet(source, rows)


def _parse_csv(source: str, text: str) -> Sheet:
    dialect = clevercsv.Detector().detect(text[:DIALECT_SAMPLE_SIZE], delimiters=DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or ","
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # an exported info can be long
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, start = [], 0
    for cells in reader:
        row_lines, location = lines[start : reader.line_num], f"{source}, line {start + 1}"
        if _has_unclosed_quote(row_lines, cells, delimiter):
            raise InputError(
                f'{location}: a cell starts with a quote (") that is not closed in that cell. '
                "Close the quote or remove it."
            )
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
            cells_by_sheet: dict[str, list[list[Any]]] = {
                sheet.name: workbook.get_sheet_by_name(
                    sheet.name, load_merged_cells=False
                ).to_python(skip_empty_area=False, preserve_errors=True)
                for sheet in workbook.sheets_metadata
                if sheet.visible == python_calamine.SheetVisibleEnum.Visible
            }
    except python_calamine.CalamineError as error:
        raise InputError(
            f"{source} is not a readable workbook ({error}). Save it as .xlsx or CSV, without a "
            "password."
        ) from None
    return [
        Sheet(
            name,
            [
                SheetRow(f'{source}, sheet "{name}", row {n}', list(map(_format_sheet_cell, row)))
                for n, row in enumerate(rows, 1)
            ],
        )
        for name, rows in cells_by_sheet.items()
    ]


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
        return repr(value).removesuffix(".0")
    return _unescape_cell(str(value))


def _format_cell(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=repr)
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def _unescape_cell(text: str) -> str:
    """Remove the apostrophe that makes a spreadsheet treat a formula as text."""
    return _format_cell(text.strip().removeprefix("'"))

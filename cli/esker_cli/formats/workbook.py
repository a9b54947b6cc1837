"""Write a table as an .xlsx workbook."""

import io
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import xlsxwriter

from esker import InputError

MAX_COLUMN_COUNT = 2**14
MAX_EXACT_INTEGER = 10**15


def create_workbook(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Text is written as text, never as a formula, a number or a link."""
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet("points"), workbook.add_format({"bold": True})
        sheet.freeze_panes(1, 1)
        for index, name in enumerate(columns):
            sheet.set_column(index, index, min(max(len(name) + 2, 14), 40))
            sheet.write_string(0, index, _escape_text(name), bold)
        for row_index, row in enumerate(rows, 1):
            for index, value in enumerate(row):
                _write_cell(sheet, row_index, index, value)
    return file.getvalue()


def validate_column_count(count: int) -> None:
    if count > MAX_COLUMN_COUNT:
        raise InputError(
            f"A workbook has at most {MAX_COLUMN_COUNT:,} columns, got {count:,}. Write CSV."
        )


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < MAX_EXACT_INTEGER
    ):
        sheet.write_number(row, column, value)
    elif isinstance(value, dict | list | tuple):
        sheet.write_string(row, column, json.dumps(value, default=repr))
    elif value is not None:
        sheet.write_string(row, column, _escape_text(str(value)))


def _escape_text(text: str) -> str:
    """The reader removes one leading apostrophe."""
    return f"'{text}" if text.startswith("'") else text

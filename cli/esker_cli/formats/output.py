"""Print results as text, CSV or JSON."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

import click

from esker_runtime.storage.store.variables import to_json_value


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], as_json: bool) -> None:
    if not as_json:
        use_utf8_stdout()
        write_csv(sys.stdout, columns, rows)
        return
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        record = to_json_compatible(dict(zip(columns, row, strict=True)))
        sys.stdout.write(("," if index else "") + "\n" + json.dumps(record))
    sys.stdout.write("\n]\n")


def use_utf8_stdout() -> None:
    """Set the encoding of stdout, because the locale's may not cover names and options."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_escape_spreadsheet_formula, columns))
    writer.writerows(map(_escape_spreadsheet_formula, row) for row in rows)


def _escape_spreadsheet_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if type(value) is float:
        return value
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, default=repr)
    is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@\t\r]|'", value)
    return f"'{value}" if is_formula else value


def print_json(data: Any) -> None:
    click.echo(json.dumps(to_json_compatible(data)))


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect `sys.stdout` and descriptor 1, so that user code cannot write into the result."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def to_json_compatible(data: Any) -> Any:
    """Convert `data` as a store does, and NaN and infinity to None."""
    return json.loads(json.dumps(to_json_value(data)), parse_constant=lambda _: None)

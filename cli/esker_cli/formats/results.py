"""Match the rows of a results file to the points that a store has issued."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from esker import Evaluation, InputError
from esker_cli.formats.cells import parse_decimal
from esker_cli.formats.result_rows import RowParser, get_result_columns
from esker_cli.formats.sheets import Sheet
from esker_cli.formats.tables import Row, Table, find_table
from esker_runtime.problem.initial import format_ranges
from esker_runtime.session.session import Session
from esker_runtime.storage.store.database import Database
from esker_runtime.storage.store.entries import (
    Entry,
    read_cancelled_points,
    read_entries,
    read_entries_by_id,
)
from esker_runtime.storage.store.table import TableLayout

MAX_PERMUTATION_ROW_COUNT = 30  # each is compared with all other rows


class Permissions(NamedTuple):
    """The differences from the store that are accepted. Any other is an error."""

    corrected_ids: Collection[int] = ()
    accepts_actual_points: bool = False
    accepts_new_points: bool = False


class Measurement(NamedTuple):
    location: str
    x: Any
    evaluation: Evaluation
    previous_x: Any = None  # the issued or recorded point, if `x` differs from it
    previous_evaluation: Evaluation | None = None  # the one that it corrects


@attrs.define
class Changes:
    results: dict[int, Measurement] = attrs.Factory(dict)
    corrections: dict[int, Measurement] = attrs.Factory(dict)
    additions: list[Measurement] = attrs.Factory(list)
    repeated_count: int = 0  # of rows that the store has already
    warnings: list[str] = attrs.Factory(list)


def read_results(
    source: str,
    sheets: Sequence[Sheet],
    session: Session,
    db: Database,
    layout: TableLayout,
    permissions: Permissions,
) -> Changes:
    """Validate the whole file, and return what it changes in the store."""
    schema = RowParser.create_schema(layout, requires_id=not permissions.accepts_new_points)
    parser = RowParser(table := find_table(source, sheets, schema), layout, session.problem.codec)
    rows = [
        (_parse_point_id(table, row, permissions), row)
        for row in table.rows
        if parser.has_result(row)
    ]
    if not rows:
        names = ", ".join(f'"{column}"' for column in layout.objective_columns.values())
        raise InputError(f"{source} has no row with a value. Fill in the column {names}.")
    issued_rows = [(point_id, row) for point_id, row in rows if point_id is not None]
    ids = [point_id for point_id, _ in issued_rows]
    if missing_ids := set(permissions.corrected_ids).difference(ids):
        raise InputError(
            f"--correct names the id {min(missing_ids)}, which has no result in {source}."
        )
    pending = session.get_pending_points()
    other_ids = [point_id for point_id in ids if point_id not in pending]
    recorded = read_entries_by_id(db, layout.variables, other_ids)
    points = {**pending, **{point_id: entry.x for point_id, entry in recorded.items()}}
    for point_id, row in issued_rows:
        if point_id not in points:
            raise _make_unknown_id_error(db, layout, point_id, row)
    if permissions.accepts_actual_points:
        _reject_permuted_rows(parser, issued_rows, points)

    changes = Changes(warnings=_describe_skipped_rows(parser))
    changes.warnings += _check_variable_columns(source, parser, permissions.accepts_actual_points)
    for point_id, row in issued_rows:
        _add_issued_row(
            changes, parser, row, point_id, points[point_id], recorded.get(point_id), permissions
        )
    if new_rows := [row for point_id, row in rows if point_id is None]:
        if not permissions.accepts_new_points:
            raise InputError(
                f"{new_rows[0].location}: the id is empty. Give the id from esker ask, or add "
                "--add if this is an experiment of your own."
            )
        _add_new_rows(
            changes, parser, new_rows, list(read_entries(db, layout.variables, "id ISNULL"))
        )
    return changes


def _describe_skipped_rows(parser: RowParser) -> list[str]:
    rows = [row for row in parser.table.rows if not parser.has_result(row)]
    if not rows:
        return []
    ids = [int(text) for row in rows if (text := row.cells.get("id", "")).isdecimal()]
    location = f"{parser.table.row_label} {format_ranges(row.number for row in rows)}"
    suffix = f" (id {format_ranges(ids)})" if ids else ""
    names = [c for c in get_result_columns(parser.layout).values() if any(r.cells[c] for r in rows)]
    outputs = f" Their {', '.join(names)} is not recorded either." if names else ""
    return [f"Skipped the rows without a value: {location}{suffix}.{outputs}"]


def _check_variable_columns(source: str, parser: RowParser, is_actual: bool) -> Iterator[str]:
    """Yield warnings about variables without a column. Raise if --actual finds no column."""
    columns, cells = parser.layout.variable_columns.values(), parser.table.rows[0].cells
    missing = [column for column in columns if column not in cells]
    if missing and is_actual:
        message = f"{source} has no column {', '.join(f'"{column}"' for column in missing[:10])}"
        if len(missing) == len(columns):
            raise InputError(
                f"{message} with the settings for --actual. Add one, or remove --actual."
            )
        yield f"{message}, so --actual keeps the settings that were asked there."
    # A header such as "temperature (C)" is not read, so its settings would go unnoticed.
    for column, heading in itertools.product(missing, parser.table.header):
        pattern = rf"{re.escape(column)}(?![^\W_])"
        if heading not in cells and re.match(pattern, heading.strip(), re.IGNORECASE):
            yield (
                f'The column "{heading}" of {source} is not read. Name it "{column}" to have its '
                "settings compared with those that were asked."
            )


def _add_issued_row(
    changes: Changes,
    parser: RowParser,
    row: Row,
    point_id: int,
    point: Any,
    entry: Entry | None,
    permissions: Permissions,
) -> None:
    prefix = f"{row.location}: the id {row.cells['id']}"
    if earlier := changes.results.get(point_id) or changes.corrections.get(point_id):
        difference = parser.describe_point_difference(row, earlier.x)
        if permissions.accepts_actual_points and not difference:
            is_moved = parser.parse_changed_point(row, earlier.x) is not None
            difference = "has other settings" if is_moved else None
        difference = difference or parser.describe_result_difference(row, earlier.evaluation, True)
        if difference:
            raise InputError(
                f"{prefix} {difference}, in {earlier.location}. Remove one of these rows."
            )
        changes.repeated_count += 1
        return
    difference = parser.describe_point_difference(row, point)
    # The file from `ask` still has the issued point after another one was reported.
    if (
        entry
        and entry.asked_x is not None
        and not parser.describe_point_difference(row, entry.asked_x)
    ):
        difference = None
    is_mutable = entry is None or point_id in permissions.corrected_ids
    moved_point = None
    if permissions.accepts_actual_points and is_mutable:
        moved_point = parser.parse_changed_point(row, point)
    elif difference:
        option = f"--actual --correct {point_id}" if entry else "--actual"
        raise InputError(
            f"{prefix} {difference}. Check that all columns were sorted together, and that the "
            f"file belongs to this store. If these settings were really used, add {option}."
        )
    x, previous_x = (point, None) if moved_point is None else (moved_point, point)
    if entry is None:
        if point_id in permissions.corrected_ids:
            raise InputError(
                f"{prefix} has no recorded value to correct. Remove it from --correct."
            )
        changes.results[point_id] = Measurement(
            row.location, x, parser.parse_evaluation(row), previous_x
        )
        return
    difference = parser.describe_result_difference(row, entry.evaluation, is_exact=is_mutable)
    if not difference and moved_point is None:
        changes.repeated_count += 1
    elif is_mutable:
        evaluation = parser.parse_evaluation(row) if difference else entry.evaluation
        changes.corrections[point_id] = Measurement(
            row.location, x, evaluation, previous_x, entry.evaluation
        )
    else:
        raise InputError(
            f"{prefix} {difference}. Remove that row, or add --correct {point_id} to replace the "
            "recorded result."
        )


def _add_new_rows(
    changes: Changes, parser: RowParser, rows: list[Row], entries: list[Entry]
) -> None:
    """Each stored entry accounts for one equal row, so that replicates in a file are all added."""
    unmatched: dict[Any, list[Evaluation]] = {}
    encode = parser.layout.variables.encode
    for entry in entries:
        unmatched.setdefault(encode(entry.x), []).append(entry.evaluation)
    for row in rows:
        candidates = unmatched.get(parser.compute_point_key(x := parser.parse_point(row)), [])
        for candidate in candidates:
            if not parser.describe_result_difference(row, candidate, is_exact=True):
                candidates.remove(candidate)
                changes.repeated_count += 1
                break
        else:
            changes.additions.append(Measurement(row.location, x, parser.parse_evaluation(row)))


def _reject_permuted_rows(
    parser: RowParser, rows: list[tuple[int, Row]], points: Mapping[int, Any]
) -> None:
    """Raise if two rows have the settings of other ids, as after sorting only some columns."""
    moved = [(i, row) for i, row in rows if parser.describe_point_difference(row, points[i])]
    matches = (
        (point_id, row, other_id)
        for point_id, row in moved[:MAX_PERMUTATION_ROW_COUNT]
        for other_id, _ in moved
        if not parser.describe_point_difference(row, points[other_id])
    )
    first = next(matches, None)
    if first and any(point_id != first[0] for point_id, _, _ in matches):
        raise InputError(
            f"{first[1].location}: the id {first[0]} has the settings of the id {first[2]}. Check "
            "that all columns were sorted together. If experiments were swapped, swap their ids."
        )


def _parse_point_id(table: Table, row: Row, permissions: Permissions) -> int | None:
    """Return None for an experiment to add. In an export, added ones have negative ids."""
    if not (text := row.cells.get("id", "")):
        return None
    number = math.nan if parse_decimal(text) is None else table.parse_number(row, "id")
    if not number.is_integer():
        raise InputError(f'{row.location}: id must be an integer from esker ask, got "{text}".')
    is_new = number < 0 and number not in permissions.corrected_ids
    return None if is_new and permissions.accepts_new_points else int(number)


def _make_unknown_id_error(
    db: Database, layout: TableLayout, point_id: int, row: Row
) -> InputError:
    if any(point_id == each[0] for each in read_cancelled_points(db, layout.variables)):
        return InputError(
            f"{row.location}: the id {point_id} was cancelled. Remove the row, or clear its id and "
            "record it with --add."
        )
    return InputError(
        f'{row.location}: "{db.name}" has not issued the id {point_id}. Check that the file '
        "belongs to this store. To record an experiment of your own, clear its id and use --add."
    )

"""`esker export`. It can read a store while a run writes to it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import click

from esker import InputError
from esker_cli.formats.output import print_table
from esker_runtime.plotting.quantities import format_time
from esker_runtime.storage.store.entries import Entry, open_store, read_front_entries
from esker_runtime.storage.store.table import TableLayout, iterate_corrected_rows, iterate_rows


@click.command("export")
@click.argument("store", type=click.Path())
@click.option("--front", is_flag=True, help="Print only the non-dominated feasible points.")
@click.option("--all", "include_all", is_flag=True, help="Include pending and cancelled points.")
@click.option("--corrections", is_flag=True, help="Print the rows that corrections replaced.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list instead of CSV.")
def export_command(
    store: str, front: bool, include_all: bool, corrections: bool, as_json: bool
) -> None:
    """Print every evaluation as CSV, with a column for each variable, output and constraint."""
    if front + include_all + corrections > 1:
        raise InputError("--front, --all and --corrections select different rows. Give one.")
    with open_store(store, detach=True) as (db, variables):
        if front and not variables.objectives:
            raise InputError(f'"{store}" has one objective, so it has no front. Remove --front.')
        if front:
            rows: Iterable[Entry] = read_front_entries(db, variables)
        elif corrections:
            rows = iterate_corrected_rows(db, variables)
        else:
            rows = iterate_rows(db, variables, include_unevaluated=include_all)
        layout = TableLayout(db, variables, include_residuals=True)
        print_table(list(layout.types), _format_rows(layout, rows), as_json)


def _format_rows(layout: TableLayout, rows: Iterable[Entry]) -> Iterator[list[Any]]:
    """Only a failure has the value "nan". Any other missing number is an empty cell."""
    indices = {column: index for index, column in enumerate(layout.types)}
    time_index = indices[layout.own_columns["time"]]
    value_indices = {indices[column] for column in layout.objective_columns.values()}
    float_indices = [indices[column] for column, kind in layout.types.items() if kind is float]
    for row in rows:
        cells = list(layout.create_cells(row))
        for index in float_indices:
            is_failure = row.status == "failed" and index in value_indices
            if not is_failure and math.isnan(cells[index] or 0):
                cells[index] = None
        if cells[time_index] is not None:
            cells[time_index] = format_time(cells[time_index], "milliseconds")
        yield cells

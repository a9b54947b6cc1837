"""`esker predict`."""

from typing import Any

import click
import numpy as np

from esker import Float, InputError, Space
from esker_cli.formats.files import read_bytes
from esker_cli.formats.output import print_table
from esker_cli.formats.sheets import parse_sheets
from esker_cli.formats.tables import Row, Schema, find_table
from esker_cli.options.output import json_option
from esker_runtime.plotting.loading import build_dataset, fit_predictor
from esker_runtime.problem.columns import Columns
from esker_runtime.storage.store.reading import read_status
from esker_runtime.storage.store.table import read_table


@click.command("predict")
@click.argument("store", type=click.Path())
@click.argument("source", metavar="POINTS", type=click.Path(allow_dash=True))
@json_option
def predict_command(store: str, source: str, as_json: bool) -> None:
    """Print the mean and standard deviation of each objective and constraint at the POINTS.

    POINTS is a table with a column for each variable, in any format that `esker tell` reads.
    """
    sheets, stored = parse_sheets(source, read_bytes(source)), read_table(store)
    names, data = stored.layout.variable_columns, build_dataset(stored)
    space = stored.layout.variables.space or Space(dict.fromkeys(names, Float()))
    optional = [names[name] for name in space.conditions]
    required = [column for column in names.values() if column not in optional]
    reals = [names[name] for name, kind in space.items() if isinstance(kind, Float)]
    table = find_table(source, sheets, Schema(required, optional, reals))

    def parse_point(row: Row) -> dict[str, Any]:
        return space.collect_active(lambda n: table.parse_variable(row, names[n], n, space[n]))

    columns, points, rows = Columns.create(space, None, None), [], []
    for row in table.rows:
        point = parse_point(row._replace(cells=dict.fromkeys(optional, "") | row.cells))
        try:
            points.append(columns.encode_points(point)[0])
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from None
        rows.append(list(map(point.get, space)))
    predictor = fit_predictor(stored, "standard_error" in read_status(store).fields)
    headings = list(names.values())
    for index, output in enumerate([*data.objectives, *data.constraints]):
        headings += [f"{output.name} mean", f"{output.name} standard deviation"]
        moments = predictor.predict_output(index, np.reshape(points, (-1, len(space))))
        for cells, pair in zip(rows, np.transpose(moments).tolist(), strict=True):
            cells += pair
    print_table(headings, rows, as_json)

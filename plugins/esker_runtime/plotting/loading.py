"""Convert the table of a store to a `Dataset`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from esker_runtime.analysis.dataset import Dataset, Design, Output
from esker_runtime.problem.columns import Columns
from esker_runtime.problem.prediction import Predictor, stack_outputs
from esker_runtime.problem.space import Space
from esker_runtime.storage.store.entries import open_store, read_earlier_entries, read_entries
from esker_runtime.storage.store.table import StoreTable


def build_dataset(table: StoreTable, is_earlier: bool = False) -> Dataset:
    """With `is_earlier`, return the rows of `initial` instead of the run's."""
    if is_earlier:
        table = copy.copy(table)
        table.rows = table.earlier_rows
    layout, statuses = table.layout, table.rows[table.layout.own_columns["status"]].astype(str)
    rows = np.flatnonzero(~np.isin(statuses, ("pending", "cancelled")))
    rows = rows[np.argsort(table.rows[layout.own_columns["time"]][rows], kind="stable")]
    columns = {name: table.rows[column][rows] for name, column in layout.own_columns.items()}
    columns |= {"id": table.rows["id"][rows], "status": statuses[rows]}
    variables = _create_columns(table).variables
    points = np.empty((len(rows), len(variables)), order="F")
    for index, (name, column) in enumerate(layout.variable_columns.items()):
        points[:, index] = _encode_cells(table, name, table.rows[column][rows])
    if (space := layout.variables.space) and space.conditions:  # the cell None may be an option
        cells = table.rows[list(layout.variable_columns.values())][rows].tolist()
        for point, row in zip(points, cells, strict=True):
            active = space.collect_active(dict(zip(space, row, strict=True)).get)
            point[[name not in active for name in space]] = np.nan
    names = layout.objective_columns | layout.output_columns | layout.constraint_columns
    labels = {column: name for name, column in names.items()}
    objectives = [
        Output(labels[column], table.rows[column][rows], 1 if direction == "min" else -1, {})
        for column, direction in table.directions.items()
    ]
    constraints = [
        Output(labels[column], table.rows[column][rows], 0, limit)
        for column, limit in table.limits.items()
    ]
    for name, limit in layout.limits.items():
        if name not in names:
            constraints += _split_vector_output(name, limit, columns["info"])
    tolerance = table.problem["equality_tolerance"]
    return Dataset(variables, points, objectives, constraints, columns, tolerance)


def locate_design(table: StoreTable, data: Dataset, x: Any, value: float) -> Design | None:
    """Find the stored `x` and `value` of a result. Under noise, neither need be in a row."""
    if not len(rows := data.find_rows("feasible", "infeasible")):
        return None
    variables = table.layout.variables
    named = x if variables.space else dict(zip(variables.names, variables.to_cells(x), strict=True))
    cells = [
        _encode_cells(table, n, [named[n]])[0] if n in named else None for n in variables.names
    ]
    point = np.array(cells, float)
    distances = np.zeros(len(rows))
    with np.errstate(all="ignore"):  # a run may have diverged
        for values, center in zip(np.nan_to_num(data.points.T), np.nan_to_num(point), strict=True):
            distances += abs(values[rows] - center) / (np.ptp(values) or 1)
        errors = abs(data.objectives[0].values[rows] - value)
    return Design(point, int(rows[np.lexsort((errors, distances))[0]]))


def fit_predictor(table: StoreTable, is_noisy: bool) -> Predictor:
    """Its outputs are the dataset's objectives and then its constraints, in their own units."""
    datasets = build_dataset(table, is_earlier=True), build_dataset(table)
    outputs = np.full((sum(len(data.points) for data in datasets), 0), np.nan)
    earlier = {
        each.name: each.values for each in (*datasets[0].objectives, *datasets[0].constraints)
    }
    for output in *datasets[1].objectives, *datasets[1].constraints:
        values = earlier.get(output.name, np.full(len(datasets[0].points), np.nan))
        outputs = np.column_stack((outputs, np.append(values, output.values)))
    points = np.vstack([data.points for data in datasets])
    return Predictor(_create_columns(table), points, outputs, is_noisy)


def read_predictor(path: Any, space: Space | None) -> Predictor:
    """Its outputs are those of a `Result`. `space` has the options that a store cannot hold."""
    with open_store(path, detach=True) as (db, variables):
        entries = [
            *read_earlier_entries(db, variables),
            *read_entries(db, variables, "violation NOTNULL"),
        ]
        columns = Columns.create(
            variables.space, bounds := db.get("problem")["bounds"], variables.tree
        )
        is_noisy = "standard_error" in db.get("result")
    outputs = stack_outputs([entry.evaluation for entry in entries])
    points = columns.encode_points([entry.x for entry in entries])
    return Predictor(
        Columns.create(space, bounds, None) if space else columns, points, outputs, is_noisy
    )


def _create_columns(table: StoreTable) -> Columns:
    stored = table.layout.variables
    return Columns.create(stored.space, table.problem["bounds"], stored.tree)


def _encode_cells(table: StoreTable, name: str, cells: Any) -> Any:
    indices = table.layout.variables.option_indices.get(name)
    return cells if indices is None else [indices.get(repr(cell), np.nan) for cell in cells]


def _split_vector_output(name: str, limit: Mapping[str, float], infos: Any) -> list[Output]:
    """Return one output per element of a constrained list, which has no column in the table."""
    lists: list[Any] = [
        np.ravel(info.get(name, [])) if isinstance(info, dict) else [] for info in infos
    ]
    values = np.full((len(lists), max(map(len, lists), default=0)), np.nan)
    for row, numbers in zip(values, lists, strict=True):
        row[: len(numbers)] = numbers
    return [Output(f"{name}[{index}]", column, 0, limit) for index, column in enumerate(values.T)]

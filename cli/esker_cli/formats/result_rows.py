"""Read the point and the result in a row of a results file, and compare them with stored ones."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from esker import Choice, Evaluation, Float, InputError, Int
from esker_cli.formats.cells import (
    is_rounded_from,
    is_rounded_setting,
    match_options,
    normalize_column_name,
)
from esker_cli.formats.tables import Row, Schema, Table
from esker_runtime.execution.programs.outputs import apply_limits
from esker_runtime.problem.evaluation import as_evaluation
from esker_runtime.storage.store.table import TableLayout

SPREADSHEET_TOLERANCE = 1e-14  # relative; a spreadsheet keeps 15 significant digits
UNBOUNDED_RANGE_FACTOR = 4  # sigma0 is about a quarter of the range that the user expects


def get_result_columns(layout: TableLayout) -> dict[str, str]:
    """Return the column of each objective, and then of each output that a constraint limits."""
    return layout.objective_columns | {
        name: name for name in layout.limits if name not in layout.objective_columns
    }


@attrs.frozen
class RowParser:
    table: Table
    layout: TableLayout
    codec: Any  # the session's

    @cached_property
    def scales(self) -> dict[str, list[float]]:
        """The lower bound, upper bound and sigma0 of each numeric variable, on its own scale."""
        variables, numeric = self.layout.variables, self.codec.variables
        names = [name for name in variables.names if name not in variables.choices]
        rows = np.column_stack((numeric.lower, numeric.upper, numeric.sigma0)).tolist()
        return dict(zip(names, rows, strict=False))

    @staticmethod
    def create_schema(layout: TableLayout, requires_id: bool) -> Schema:
        columns = list(get_result_columns(layout).values())
        optional = [*layout.variable_columns.values(), layout.own_columns["error"]]
        return Schema(
            ["id", *columns] if requires_id else columns,
            optional if requires_id else ["id", *optional],
            columns,
            {}
            if layout.variables.objectives
            else {columns[0]: "residuals" if "value" in layout.objective_columns else "value"},
            list(layout.objective_columns.values()),
        )

    def has_result(self, row: Row) -> bool:
        columns = [*self.layout.objective_columns.values(), self.layout.own_columns["error"]]
        return any(map(row.cells.get, columns))

    def parse_evaluation(self, row: Row) -> Evaluation:
        table, layout = self.table, self.layout
        error = row.cells.get(layout.own_columns["error"]) or None
        columns, residuals = get_result_columns(layout), self._parse_residuals(row)
        numbers = {}
        if residuals is not None:
            numbers["value"] = as_evaluation(Evaluation(residuals=residuals)).value
        for name, column in columns.items():
            if name not in numbers and row.cells[column]:
                numbers[name] = table.parse_number(row, column, name)
        values = [numbers.get(name, math.nan) for name in layout.objective_columns]
        value = values if layout.variables.objectives else values[0]
        outputs = {name: numbers[name] for name in layout.limits if name in numbers}
        is_marked = any(math.isnan(numbers.get(name, 0)) for name in layout.objective_columns)
        if is_marked or (error and any(map(math.isnan, values))):  # keep what was measured
            measured = {name: each for name, each in outputs.items() if not math.isnan(each)}
            return Evaluation(value, info=measured or None, error=error)
        for name in columns:
            if name not in numbers:
                kind = "objective" if name in layout.objective_columns else "constraint"
                raise InputError(
                    f'{row.location}: the {kind} {columns[name]} is empty. Fill it in, write "nan" '
                    "if it cannot be measured, or remove the row to record it later."
                )
        evaluation = apply_limits(value, outputs, layout.limits)
        evaluation.error, evaluation.residuals = error, residuals
        return evaluation

    def parse_point(self, row: Row) -> Any:
        def read_value(name: str) -> Any:
            if not row.cells.get(self.layout.variable_columns[name]):
                raise InputError(
                    f"{row.location} has no id, and no value for the variable {name}. Give an id "
                    "from esker ask, or a value for each variable."
                )
            return self._parse_cell(row, name)

        return self._create_point(row, read_value)

    def parse_changed_point(self, row: Row, point: Any) -> Any:
        """Return `point` with the row's settings, or None if they are the same."""
        changes = {name: self._parse_cell(row, name) for name, *_ in self._find_changes(row, point)}
        settings = self._get_settings(point) | changes

        def read_value(name: str) -> Any:
            """A change may activate a variable that `point` lacks."""
            if name not in settings and row.cells.get(self.layout.variable_columns[name]):
                return self._parse_cell(row, name)
            return settings.get(name)

        return self._create_point(row, read_value) if changes else None

    def describe_point_difference(self, row: Row, point: Any) -> str | None:
        """Return None if the row has the settings of `point`, apart from rounding."""
        for name, text, expected in self._find_changes(row, point):
            if name in self.layout.variables.choices or not is_rounded_setting(
                text, expected, self._compute_range_fraction(row, name, expected)
            ):
                return f'has {name} = {expected}, not "{text}"'
        return None

    def describe_result_difference(
        self, row: Row, stored: Evaluation, is_exact: bool = False
    ) -> str | None:
        """Return None if the row has the `stored` numbers, rounded unless `is_exact`."""
        if self._parse_residuals(row) is not None:
            value = self.parse_evaluation(row).value
            is_same = np.isclose(value, stored.value, SPREADSHEET_TOLERANCE, 0, equal_nan=True)
            return None if is_same else f"already has the value {stored.value}, not {value}"
        names, columns = self.layout.objective_columns, get_result_columns(self.layout)
        values = np.broadcast_to(stored.value, len(names)).tolist()
        info = stored.info if isinstance(stored.info, dict) else {}
        outputs = {name: info[name] for name in columns if name in info}
        if np.isnan(values).any():  # the outputs of a failure are optional
            outputs = {
                name: outputs.get(name, math.nan) for name in columns if row.cells[columns[name]]
            }
        for name, expected in (outputs | dict(zip(names, values, strict=True))).items():
            text = row.cells[columns[name]]
            number = self.table.parse_number(row, columns[name]) if text else math.nan
            if is_exact:
                is_same = np.isclose(number, expected, SPREADSHEET_TOLERANCE, 0, equal_nan=True)
            else:
                is_same = np.bool_(is_rounded_from(text, expected))
            if not is_same:
                return f'already has the {name} {expected}, which differs from "{text}"'
        return None

    def _find_changes(self, row: Row, point: Any) -> Iterator[tuple[str, str, Any]]:
        """Yield the name, the row's text and the value in `point` of each setting that differs."""
        variables = self.layout.variables
        for name, expected in self._get_settings(point).items():
            if not (text := row.cells.get(self.layout.variable_columns[name])):
                continue
            if name in variables.choices:
                is_same = expected in match_options(variables.choices[name], text)
            else:
                number = self._parse_cell(row, name)
                is_same = math.isclose(number, expected, rel_tol=SPREADSHEET_TOLERANCE)
            if not is_same:
                yield name, text, expected

    def _get_settings(self, point: Any) -> dict[str, Any]:
        if (variables := self.layout.variables).space:
            return dict(point)
        return dict(zip(variables.names, variables.to_cells(point), strict=True))

    def _compute_range_fraction(self, row: Row, name: str, expected: float) -> float:
        """Return the distance on the variable's scale, or inf if the row has another grid value."""
        variable = self.layout.variables.kinds.get(name) or Float()
        number: float = self._parse_cell(row, name)
        assert not isinstance(variable, Choice)
        step = 1 if isinstance(variable, Int) else variable.step
        distance = abs(number - expected)
        if (step and distance >= step / 2) or (variable.log and not number > 0):
            return math.inf
        if step:
            return 0
        if variable.log:
            distance = abs(math.log(number) - math.log(expected))
        low, high, sigma0 = self.scales[name]
        if low == high:
            return 0
        return distance / (high - low if high - low < math.inf else UNBOUNDED_RANGE_FACTOR * sigma0)

    def _parse_residuals(self, row: Row) -> list[float] | None:
        """The column "residuals" is read if the table has no column "value"."""
        header = self.table.header
        is_named = list(self.layout.objective_columns) != ["value"]
        if is_named or "value" in map(normalize_column_name, header):
            return None
        if not (text := row.cells["value"]).startswith("["):
            if text and not math.isnan(self.table.parse_number(row, "value", "residuals")):
                raise InputError(f'{row.location}: residuals must be a JSON list, got "{text}".')
            return None
        return self.table.parse_numbers(row, "value", "residuals")

    def _parse_cell(self, row: Row, name: str) -> Any:
        column, variable = self.layout.variable_columns[name], self.layout.variables.kinds.get(name)
        value = self.table.parse_variable(row, column, name, variable or Float())
        return int(value) if isinstance(variable, Int) and value.is_integer() else value

    def _create_point(self, row: Row, read_value: Callable[[str], Any]) -> Any:
        if space := (variables := self.layout.variables).space:
            point = space.collect_active(read_value)
        else:
            point = variables.from_json(list(map(read_value, variables.names)))
        try:
            self.codec.encode(point, "The row", is_evaluated=True)
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from None
        return point

    def compute_point_key(self, point: Any) -> bytes | str:
        """Return `point` as the journal would store it."""
        row = self.codec.encode(point, "The row", is_evaluated=True)
        return self.layout.variables.encode(self.codec.decode(row[None])[0])

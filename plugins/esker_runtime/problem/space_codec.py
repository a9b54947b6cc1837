"""Convert between dicts and search rows: numeric columns first, then categorical columns."""

import math
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from esker.core.distribution import InitialDistribution
from esker.core.domain import Bounds, Domain, IntegerGrid
from esker.core.types import Matrix, Points, Vector
from esker.errors import InputError, suggest_name
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.defaults import choose_sigma0, choose_x0
from esker_runtime.problem.definition import (
    MAX_MAGNITUDE,
    NumericVariables,
    define_variables,
    read_sigma0,
)
from esker_runtime.problem.space import Choice, Float, Int, Space


class SpaceCodec:
    is_identity = False

    def __init__(self, space: Any) -> None:
        """Complete the initialization with `set_start`, or with `set_variables` and `labels`."""
        self.space = space = space if isinstance(space, Space) else Space(space)
        self.grids = space.grids
        # The search sees a stepped Float as the integer index of its value.
        self.numeric_variables = {
            name: self.grids[name].indices if name in self.grids else variable
            for name, variable in space.items()
            if not isinstance(variable, Choice)
        }
        self.numeric_names = list(self.numeric_variables)
        options = {name: getattr(variable, "options", [None]) for name, variable in space.items()}
        self.categories = {name: each for name, each in options.items() if len(each) > 1}
        # It has the order of the names, and the value of each Choice with a single option.
        self.template = {name: each[0] for name, each in options.items()}
        # exp(log(x)) need not be x, so the user's exact values are cached by their logarithm.
        # Values between the steps of a Float are cached by its name and their fractional index.
        self.exact_values: dict[float | tuple[str, float], float] = {}
        self.labels = np.zeros(len(self.categories))

    def set_start(self, x0: Any, sigma0: Any, covariance0: Any) -> None:
        values = self._validate_names("x0", {} if x0 is None else x0)
        # The value of an inactive variable is where it starts once it is active.
        values = {n: v for n, v in values.items() if not self._is_blank(n, v)}
        encoded_x0 = {name: self._encode_value("x0", name, value) for name, value in values.items()}
        self.labels = np.array([encoded_x0.get(name, 0.0) for name in self.categories])

        bounds = [self._compute_bounds(name) for name in self.numeric_names]
        start = self._choose_start(encoded_x0, bounds)
        names = self.numeric_names
        if not names:  # `define_variables` requires a variable, so add a fixed one
            names, start, bounds = [""], [0.0], [(0.0, 0.0)]
        # The unit of a stepped Float's sigma0 is the user's, and that of the search is one step.
        steps = self._get_steps() if self.numeric_names else np.ones(1)
        if sigma0 is None or isinstance(sigma0, Mapping):
            numeric = define_variables(start, 1.0, bounds, covariance0, names)
            step_sizes = 1 / steps
            if covariance0 is None and self.numeric_names:
                is_given = np.array([name in encoded_x0 for name in names])
                is_log = np.array([bool(each.log) for each in self.numeric_variables.values()])
                step_sizes = choose_sigma0(
                    numeric.x0, numeric.lower, numeric.upper, is_given, is_log
                )
            given = self._validate_names("sigma0", sigma0 or {})
            for j, name in enumerate(names):
                if name in given:
                    step_sizes[j] = read_sigma0(given[name], ()) / steps[j]
        else:
            step_sizes = read_sigma0(sigma0, steps.shape) / steps
        self.set_variables(define_variables(start, step_sizes, bounds, covariance0, names))

    def set_variables(self, variables: NumericVariables) -> None:
        self.variables, self.array_codec = variables, ArrayCodec(variables)
        numeric = self.numeric_variables.values()
        self.numeric_columns = np.flatnonzero([n in self.numeric_variables for n in self.space])
        self.log_columns = np.flatnonzero([variable.log for variable in numeric])
        self.integer_columns = np.flatnonzero([isinstance(variable, Int) for variable in numeric])
        limits = np.reshape([variable.limits for variable in numeric], (-1, 2))
        # Integers must fit in int64.
        limits[self.integer_columns] = limits[self.integer_columns].clip(-9e18, 9e18)
        self.bounds = Bounds(*limits.T.copy())
        self.is_fixed = self.array_codec.is_fixed and not self.categories

    def create_domain(self) -> Domain:
        """Integers get a grid instead of bounds, since rounding keeps them within their range."""
        domain = self.array_codec.create_domain()
        free = list(self._get_free_variables().values()) or [Int(0, 0)]
        if integers := {j: each for j, each in enumerate(free) if isinstance(each, Int)}:
            columns, is_log = np.array(list(integers)), [bool(v.log) for v in integers.values()]
            low, high = np.transpose([variable.limits for variable in integers.values()])
            domain.lower[columns], domain.upper[columns] = -np.inf, np.inf
            domain = domain._replace(grid=IntegerGrid(columns, low, high, np.array(is_log)))
        indices = {name: j for j, name in enumerate(self._get_free_variables())}
        indices |= {name: j for j, name in enumerate(self.categories, len(free))}
        conditions = tuple(
            (indices[name], indices[parent], tuple(levels))
            for name, condition in self.space.conditions.items()
            for parent, levels in condition.items()
            if name in indices and parent in indices  # a fixed parent is always at its level
        )
        choices = tuple(map(len, self.categories.values()))
        return domain._replace(choices=choices, conditions=conditions)

    def create_initial_distribution(self) -> InitialDistribution:
        initial = self.array_codec.create_initial_distribution()
        return initial._replace(labels=self.labels) if self.categories else initial

    def decode(self, points: Points) -> list[dict[str, Any]]:
        numeric_count = points.shape[1] - len(self.categories)
        numbers = self.array_codec.decode(points[:, :numeric_count])[:, : len(self.numeric_names)]
        if column_count := len(self.log_columns):
            numbers = numbers.copy()
            logs = numbers[:, self.log_columns].ravel()
            powers = np.exp(np.minimum(logs, 709)).tolist()
            exact = map(self.exact_values.get, logs.tolist(), powers, strict=True)
            numbers[:, self.log_columns] = np.fromiter(exact, float).reshape(-1, column_count)
        table = self.bounds.clip(numbers)
        if len(self.integer_columns):
            integers = np.rint(table[:, self.integer_columns]).astype(np.int64)
            table = table.astype(object)
            table[:, self.integer_columns] = integers
        # A copy of the template has its final size, which halves the time for many variables.
        rows = [self.template.copy() for _ in range(len(points))]
        for row, values in zip(rows, table.tolist(), strict=True):
            row.update(zip(self.numeric_names, values, strict=True))
        for name, grid in self.grids.items():
            positions = numbers[:, self.numeric_names.index(name)].tolist()
            for row, position in zip(rows, positions, strict=True):
                row[name] = self.exact_values.get((name, position), grid.compute_value(row[name]))
        for column, (name, options) in enumerate(self.categories.items(), numeric_count):
            for row, label in zip(rows, points[:, column].tolist(), strict=True):
                row[name] = options[int(label)]
        if self.space.conditions:
            return [self.space.collect_active(row.__getitem__) for row in rows]
        return rows

    def encode(self, point: Any, parameter: str, is_evaluated: bool = False) -> Vector:
        """A point that `is_evaluated` already can lie between the steps of a Float."""
        coordinates = {
            n: self._encode_value(parameter, n, v, is_evaluated)
            for n, v in self._validate_complete_point(parameter, point).items()
        }
        if self.space.conditions:  # an inactive variable gets its initial value
            start = [*self.variables.x0[: len(self.numeric_names)], *self.labels]
            names = [*self.numeric_names, *self.categories]
            coordinates = dict(zip(names, start, strict=True)) | coordinates
        numbers = self.array_codec.encode(
            [coordinates[name] for name in self.numeric_names] or [0.0], parameter
        )
        return np.concatenate((numbers, [coordinates[name] for name in self.categories]))

    def encode_values(self, values: Mapping[str, Any]) -> dict[int, float]:
        """Return the search's value by column, for those of `values` that it can vary."""
        encoded = {
            n: self._encode_value("fixed", n, v)
            for n, v in self._validate_names("fixed", values).items()
        }
        names = [*(self._get_free_variables() or [""]), *self.categories]
        return {column: encoded[name] for column, name in enumerate(names) if name in encoded}

    def compute_keys(self, points: Any) -> list[Hashable]:
        is_single = isinstance(points, Mapping) or not np.iterable(points)
        rows = [
            self._validate_complete_point("A told point", point)
            for point in ([points] if is_single else points)
        ]
        return [tuple(self._compute_key(n, row.get(n)) for n in self.space) for row in rows]

    def get_searched_variables(self) -> dict[str, bool]:
        return {name: bool(variable.log) for name, variable in self._get_free_variables().items()}

    def get_variable_names(self) -> list[str]:
        return self.numeric_names

    def arrange_numbers(self, numbers: Vector) -> dict[str, float]:
        return dict(zip(self.numeric_names, numbers.tolist(), strict=True))

    def compute_unit_factors(self, point: Vector) -> Vector:
        """Return the derivative of each free variable with respect to its search coordinate.

        The steps are left to `expand_covariance`.
        """
        free = self.array_codec.free_indices
        return np.exp(np.where(np.isin(free, self.log_columns), point[: len(free)], 0))

    def expand_covariance(self, covariance: Matrix) -> Matrix:
        """Return the covariance of the numeric variables."""
        steps = self._get_steps()
        expanded = self.array_codec.expand_covariance(covariance)[: len(steps), : len(steps)]
        return expanded * np.outer(steps, steps)

    def _is_blank(self, name: str, value: Any) -> bool:
        """Return whether `value` is None, NaN or "" in place of a conditional variable's value."""
        if name not in self.space.conditions or not isinstance(value, Real | str | None):
            return False
        is_option = isinstance(choice := self.space[name], Choice) and value in choice.options
        return not is_option and (value in (None, "") or value != value)

    def _get_steps(self) -> Vector:
        steps = [getattr(self.space[name], "step", None) or 1 for name in self.numeric_names]
        return np.array(steps, dtype=float)

    def _get_free_variables(self) -> dict[str, Float | Int]:
        names = [self.numeric_names[j] for j in self.array_codec.free_indices]
        return {name: self.numeric_variables[name] for name in names}

    def _choose_start(self, x0: dict[str, float], bounds: list[tuple[float, float]]) -> list[float]:
        for name, (low, high) in zip(self.numeric_names, bounds, strict=True):
            if name not in x0 and max(-low, high) > MAX_MAGNITUDE:
                raise InputError(
                    f'"{name}" is unbounded. Pass its initial value in x0={{"{name}": ...}}.'
                )
        defaults = choose_x0(*np.reshape(bounds, (-1, 2)).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).T)
        return list(map(x0.get, self.numeric_names, defaults.tolist(), strict=True))

    def _compute_bounds(self, name: str) -> tuple[float, float]:
        variable = self.numeric_variables[name]
        low, high = variable.limits
        if isinstance(variable, Int) and low < high:  # equal interval widths for all integers
            low, high = low - 0.5, high + 0.5
        if not variable.log:
            return low, high
        self.exact_values |= {math.log(bound): bound for bound in (low, high) if bound < math.inf}
        return math.log(low), math.log(high)

    def _encode_value(
        self, parameter: str, name: str, value: Any, is_evaluated: bool = False
    ) -> float:
        variable = self.space[name]
        if isinstance(variable, Choice):
            if (index := variable.index(value)) is not None:
                return float(index)
        elif isinstance(value, Real) and math.isfinite(value):
            (low, high), number = variable.limits, float(value)
            if grid := self.grids.get(name):
                position = grid.compute_position(number)
                is_on_grid = math.isclose(position, round(position), rel_tol=1e-14, abs_tol=1e-6)
                if low <= number <= high and is_on_grid:
                    return float(round(position))
                if low <= number <= high and is_evaluated:
                    position = float(np.clip(position, *self._compute_bounds(name)))
                    self.exact_values[name, position] = number
                    return position
            elif low <= number <= high and (isinstance(variable, Float) or number.is_integer()):
                if variable.log:
                    self.exact_values[math.log(number)] = number
                return math.log(number) if variable.log else number
        raise InputError(
            f"{parameter} has {name} = {value!r:.200}, which is not a value of {variable!r:.300}. "
            "Change the value, or extend the variable's range."
        )

    def _compute_key(self, name: str, value: Any) -> Hashable:
        variable = self.space.variables[name]
        if isinstance(variable, Choice):
            return variable.index(value)
        return value if isinstance(value, Hashable) else None

    def _validate_names(self, parameter: str, values: Any) -> Mapping[str, Any]:
        if not isinstance(values, Mapping):
            raise InputError(
                f"{parameter} must be a dict by name if space is set, got {values!r:.200}."
            )
        for name in values:
            if name not in self.space.variables:
                hint = suggest_name(name, self.space)
                raise InputError(f'{parameter} has "{name}", which is not in the space. {hint}')
        return values

    def _validate_complete_point(self, parameter: str, point: Any) -> Mapping[str, Any]:
        point = self._validate_names(parameter, point)

        def read_value(name: str) -> Any:
            if name not in point:
                raise InputError(
                    f'{parameter} has no "{name}". Include every active variable of the space.'
                )
            return point[name]

        if self.space.conditions or len(point) < len(self.space):
            return self.space.collect_active(read_value)
        return dict(point)

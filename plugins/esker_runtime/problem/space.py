"""Named variables: real, integer and categorical, each with an optional condition."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Any, NamedTuple

import attrs
import numpy as np

from esker.errors import InputError, suggest_name

MAX_INT_MAGNITUDE = 10**15  # floats represent every integer and half-integer up to this


class StepGrid(NamedTuple):
    """The values (origin + index * step) / denominator. With integers, the division is exact."""

    origin: float
    step: float
    denominator: float
    indices: Int
    limits: tuple[float, float]  # of the values, which rounding error must not exceed

    def compute_value(self, index: float) -> float:
        low, high = self.limits
        return min(max((self.origin + index * self.step) / self.denominator, low), high)

    def compute_position(self, value: float) -> float:
        """Return the index of `value`, with a fraction if it is not on the grid."""
        return (value * self.denominator - self.origin) / self.step


def _format_variable(variable: Any) -> str:
    fields = ((field, getattr(variable, field.name)) for field in attrs.fields(type(variable)))
    arguments = (f"{f.name}={value!r}" for f, value in fields if value is not None or not f.kw_only)
    return f"{type(variable).__name__}({', '.join(arguments)})"


@attrs.frozen(repr=False)
class Float:
    """A real variable.

    Parameters
    ----------
    low, high : float, optional
        The bounds. None leaves a side unbounded, and equal bounds fix the variable.
    log : bool, optional
        Search on a logarithmic scale.
    step : float, optional
        Allow only low, low + step, ... up to `high`, computed in exact decimal arithmetic.
    when : dict, optional
        The variable is active only if each named variable has one of the listed values.
    """

    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = attrs.field(default=None, kw_only=True)
    when: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)
    __repr__ = _format_variable

    def __attrs_post_init__(self) -> None:
        _validate_range(self)
        if self.step is None:
            return
        if not (isinstance(self.step, Real) and 1e-100 < self.step < 1e100):
            raise InputError(f"{self} requires a step from 1e-100 to 1e100, or None.")
        if self.log:
            raise InputError(f"{self} has both log and step. Omit one, or list values in a Choice.")
        low, high = self.limits
        if 0 < high - low < self.step * (1 - 1e-9):
            raise InputError(f"The step of {self} exceeds its range. Pass a smaller step.")
        if any(1e14 * self.step < abs(bound) < math.inf for bound in self.limits):
            raise InputError(f"The step of {self} is below the precision of its bounds. Omit it.")

    @property
    def limits(self) -> tuple[float, float]:
        return _get_limits(self)

    def create_grid(self) -> StepGrid:
        """Without `low`, the values are the multiples of `step`."""
        assert self.step is not None
        low, high = self.limits
        origin, step = _to_decimal(low if low > -math.inf else 0), _to_decimal(self.step)
        last = (
            None if high == math.inf else (_to_decimal(high) - origin) / step + Fraction(1, 10**9)
        )
        indices = Int(0 if low > -math.inf else None, None if last is None else math.floor(last))
        denominator = math.lcm(origin.denominator, step.denominator)
        origin, step = origin * denominator, step * denominator
        return StepGrid(float(origin), float(step), float(denominator), indices, self.limits)


@attrs.frozen(repr=False)
class Int:
    """An integer variable.

    Parameters
    ----------
    low, high : int, optional
        The inclusive bounds, of magnitude up to 1e15. None leaves a side unbounded.
    log : bool, optional
        Search on a logarithmic scale.
    when : dict, optional
        The variable is active only if each named variable has one of the listed values.
    """

    low: float | None = None
    high: float | None = None
    log: bool = False
    when: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)
    __repr__ = _format_variable

    def __attrs_post_init__(self) -> None:
        _validate_range(self)
        if any(MAX_INT_MAGNITUDE < abs(bound) < math.inf for bound in self.limits):
            raise InputError(f"{self} exceeds ±{MAX_INT_MAGNITUDE:.0e}. Use a Float instead.")

    @property
    def limits(self) -> tuple[float, float]:
        low, high = _get_limits(self)
        return float(np.ceil(low)), float(np.floor(high))


def _convert_options(options: Any) -> tuple[Any, ...]:
    if isinstance(options, str | bytes | Set | Mapping) or not isinstance(options, Iterable):
        raise InputError(
            f"Choice requires options in a fixed order, got {options!r:.200}. "
            'Write a list, such as Choice(["relu", "tanh"]).'
        )
    return tuple(
        options.tolist() if isinstance(options, np.ndarray) and options.ndim == 1 else options
    )


@attrs.frozen(eq=False, repr=False)
class Choice:
    """A categorical variable.

    Parameters
    ----------
    options : sequence
        Unordered objects, one of which the objective receives.
    when : dict, optional
        The variable is active only if each named variable has one of the listed values.
    """

    options: tuple[Any, ...] = attrs.field(converter=_convert_options)
    when: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)
    __repr__ = _format_variable

    def __attrs_post_init__(self) -> None:
        if not self.options:
            raise InputError("Choice has no options. Pass at least one.")

    def index(self, value: Any) -> int | None:
        """Return the index of `value`, or None. 1, 1.0 and True are distinct options."""
        for index, option in enumerate(self.options):
            if option is value:
                return index
        matches = [index for index, option in enumerate(self.options) if _is_equal(option, value)]
        return min(matches, key=lambda i: type(self.options[i]) is not type(value), default=None)


Variable = Float | Int | Choice
# By parent, the levels at which a variable is active. A level is the value of an Int, or the index
# of an option or a step.
type Condition = dict[str, list[int]]


class Space(Mapping[str, Variable]):
    """A read-only mapping from names to variables.

    Parameters
    ----------
    named : dict, optional
        Variables by any name, as in `Space({"flow rate": Float(0, 1)})`.
    **more : Float or Int or Choice
        Variables by keyword, as in `Space(rate=Float(0, 1))`.
    """

    def __init__(self, named: Mapping[str, Variable] | None = None, /, **more: Variable) -> None:
        if not isinstance(named, Mapping | None):
            raise InputError(f"The space {named!r:.200} has no names. Write Space(a=Float(0, 1)).")
        self.variables = {**(named or {}), **more}
        if not self.variables:
            raise InputError("The space has no variables. Write Space(a=Float(0, 1), ...).")
        for name, variable in self.variables.items():
            if not (isinstance(name, str) and isinstance(variable, Variable)):
                raise InputError(
                    f"The space has {name!r}: {variable!r:.200}. Each name must be a str, and each "
                    "variable an esker.Float, esker.Int or esker.Choice."
                )
        self.grids = {
            name: variable.create_grid()
            for name, variable in self.items()
            if isinstance(variable, Float) and variable.step is not None
        }
        self.conditions = self._resolve_conditions()  # of the conditional variables, parents first

    def collect_active(self, read_value: Callable[[str], Any]) -> dict[str, Any]:
        """Return a point with `read_value(name)` for each active variable. No other is read."""
        point = {name: read_value(name) for name in self if name not in self.conditions}
        for name, condition in self.conditions.items():
            if all(p in point and self._find_level(p, point[p]) in condition[p] for p in condition):
                point[name] = read_value(name)
        return {name: point[name] for name in self if name in point}

    def _find_level(self, name: str, value: Any) -> int | None:
        """Return the level of an option, or the level nearest to a number."""
        if isinstance(variable := self[name], Choice):
            return variable.index(value)
        if not (isinstance(value, Real) and abs(number := float(value)) < 1e150):
            return None
        if (grid := self.grids.get(name)) is None:
            return round(number)
        return round(min(grid.compute_position(number), grid.indices.limits[1]))

    def _resolve_conditions(self) -> dict[str, Condition]:
        """Each condition includes those of its parents."""
        own = {name: self._read_condition(name) for name in self if self[name].when is not None}
        try:
            order = [name for name in TopologicalSorter(own).static_order() if own.get(name)]
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise InputError(f"The conditions form the cycle {cycle}. Remove one when.") from None
        conditions: dict[str, Condition] = {}
        for name in order:
            merged = conditions[name] = dict(own[name])
            for inherited in filter(None, map(conditions.get, own[name])):
                for parent, levels in inherited.items():
                    merged[parent] = sorted({*levels}.intersection(merged.get(parent, levels)))
                    if not merged[parent]:
                        raise InputError(
                            f'"{name}" is never active: when={self[name].when!r:.200} and its '
                            f'parents require different values of "{parent}". Change one of them.'
                        )
        return conditions

    def _read_condition(self, name: str) -> Condition:
        prefix, condition = f'"{name}" has when={(when := self[name].when)!r:.200}', {}
        if not isinstance(when, Mapping):
            raise InputError(f'{prefix}. Pass a dict, such as {{"kernel": ["rbf", "poly"]}}.')
        for parent, values in when.items():
            if (variable := self.get(parent)) is None:
                hint = suggest_name(str(parent), self)
                raise InputError(f'{prefix}, but "{parent}" is not in the space. {hint}')
            if isinstance(variable, Float) and variable.step is None:
                raise InputError(
                    f'{prefix}, but "{parent}" is continuous. Name a Choice, an Int or a Float '
                    "with a step."
                )
            is_list = isinstance(values, Collection) and not isinstance(values, str | bytes | dict)
            values = values if is_list else [values]
            if not len(values):
                raise InputError(f'{prefix}. List at least one value of "{parent}".')
            levels = [self._find_level(parent, value) for value in values]
            for value, level in zip(values, levels, strict=True):
                if level is None or not _is_level(variable, level, value):
                    raise InputError(
                        f'{prefix}, but {value!r:.200} is not a value of "{parent}" = '
                        f"{variable!r:.300}. Pass a list of its values."
                    )
            condition[parent] = sorted({level for level in levels if level is not None})
            if isinstance(variable, Choice):  # an option may be listed twice
                options = enumerate(variable.options)
                condition[parent] = [j for j, each in options if variable.index(each) in levels]
        return condition

    def __getitem__(self, name: str) -> Variable:
        return self.variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{name}={variable!r}' for name, variable in self.items())})"


def create_numeric_variable(
    low: Any, high: Any, log: bool, integer: bool, step: Any
) -> Float | Int:
    if integer and step is not None:
        raise InputError(f"step={step} cannot be combined with integer. Keep only step.")
    return Int(low, high, log) if integer else Float(low, high, log, step=step)


def restore_conditions(variables: dict[str, Variable], stored: Mapping[str, Any]) -> Space:
    """Return a space with the `Condition` in the key "when" of each `stored` variable."""
    restored = {}
    for name, variable in variables.items():
        pairs = stored[name].get("when", {}).items()
        when = {p: [_get_value(variables[p], level) for level in levels] for p, levels in pairs}
        restored[name] = attrs.evolve(variable, when=when or None)
    return Space(restored)


def _get_value(variable: Variable, level: int) -> Any:
    if isinstance(variable, Choice):
        return variable.options[level]
    return level if isinstance(variable, Int) else variable.create_grid().compute_value(level)


def _is_level(variable: Variable, level: int, value: Any) -> bool:
    if isinstance(variable, Choice):
        return True
    (low, high), tolerance = variable.limits, 1e-6 * getattr(variable, "step", 0)
    return bool(low <= value <= high and abs(_get_value(variable, level) - value) <= tolerance)


def _to_decimal(number: float) -> Fraction:
    """Return the decimal that the user wrote, not the binary fraction nearest to it."""
    return Fraction(f"{float(number):.15g}")


def _get_limits(variable: Float | Int) -> tuple[float, float]:
    low, high = variable.low, variable.high
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _validate_range(variable: Float | Int) -> None:
    bounds = (variable.low, variable.high)
    if not all(isinstance(bound, Real | None) for bound in bounds) or variable.log not in (0, 1):
        raise InputError(
            f"{variable} is invalid. low and high must be two numbers or None, and log a bool. "
            "Pass a step by keyword."
        )
    low, high = variable.limits
    if not low <= high or low == math.inf or high == -math.inf:
        raise InputError(f"No value lies in the range of {variable}. Pass low <= high.")
    if variable.log and low <= 0:
        raise InputError(f"{variable} has a logarithmic scale, which requires low > 0.")


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):  # JSON has no tuple
        return len(first) == len(second) and all(map(_is_equal, first, second, strict=True))
    try:
        return bool(first == second)
    except ValueError:  # containers of arrays
        return False

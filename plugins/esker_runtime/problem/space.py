"""Named variables: real, integer and categorical."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import attrs
import numpy as np

from esker.errors import InputError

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
    """

    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = attrs.field(default=None, kw_only=True)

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

    def __repr__(self) -> str:
        step = "" if self.step is None else f", step={self.step!r}"
        return f"Float(low={self.low!r}, high={self.high!r}, log={self.log!r}{step})"


@attrs.frozen
class Int:
    """An integer variable.

    Parameters
    ----------
    low, high : int, optional
        The inclusive bounds, of magnitude up to 1e15. None leaves a side unbounded.
    log : bool, optional
        Search on a logarithmic scale.
    """

    low: float | None = None
    high: float | None = None
    log: bool = False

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


@attrs.frozen(eq=False)
class Choice:
    """A categorical variable.

    Parameters
    ----------
    options : sequence
        Unordered objects, one of which the objective receives.
    """

    options: tuple[Any, ...] = attrs.field(converter=_convert_options)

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

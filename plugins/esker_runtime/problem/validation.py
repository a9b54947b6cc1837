"""Convert and validate arguments."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from esker.core.types import Vector
from esker.errors import InputError


def validate_integer(name: str, value: Any, minimum: int | None = 1) -> int:
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_integer or isinstance(value, bool) or (minimum is not None and value < minimum):
        limit = "" if minimum is None else f" >= {minimum}"
        raise InputError(f"{name} must be an integer{limit}, got {name}={value!r}.")
    return int(value)


def validate_real(name: str, value: Any) -> float:
    if not isinstance(value, Real) or math.isnan(value):
        raise InputError(f"{name} must be a number or None, got {name}={value!r}.")
    return float(value)


def validate_duration(name: str, value: Any) -> float:
    if validate_real(name, value) <= 0:
        raise InputError(f"{name} must be a number of seconds > 0, got {name}={value!r}.")
    return float(value)


def to_float_array(name: str, value: Any) -> Vector:
    """Return a new array."""
    try:
        if not np.iscomplexobj(value):
            return np.array(value, dtype=float)
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{name} must be real numbers in a regular array, got {value!r:.200}.")


def raise_for_first_invalid(is_invalid: Any, format_message: Callable[[int], str]) -> None:
    if np.count_nonzero(is_invalid):
        raise InputError(format_message(int(is_invalid.argmax())))

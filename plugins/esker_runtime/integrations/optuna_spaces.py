"""Convert Optuna's distributions to esker's variables. Choices and steps are encoded as indices."""

import math
from typing import Any

from esker_runtime.problem.space import Choice, Float, Int, Space

MAX_INT = 10**15  # the limit of `esker.Int`


def create_variable(distribution: Any, when: dict[str, Any]) -> Choice | Float | Int:
    if hasattr(distribution, "choices"):
        return Choice(range(len(distribution.choices)), when=when)
    low, high = (encode_value(distribution, v) for v in (distribution.low, distribution.high))
    variable_type = Float if distribution.step is None or high > MAX_INT else Int
    return variable_type(low, high, distribution.log, when=when)


def encode_value(distribution: Any, value: Any) -> Any:
    if hasattr(distribution, "choices"):
        return int(distribution.to_internal_repr(value))
    if has_linear_grid(distribution):
        return round((value - distribution.low) / distribution.step)
    return value


def decode_value(distribution: Any, encoded: Any) -> Any:
    if hasattr(distribution, "choices"):
        return distribution.choices[encoded]
    if distribution.step is None:
        return float(encoded)
    offset, step = 0 if distribution.log else distribution.low, distribution.step
    if isinstance(step, int) and isinstance(offset, int):
        return min(offset + round(encoded) * step, distribution.high)
    value = Float(offset, step=step).create_grid().compute_value(round(encoded))
    return min(max(value, distribution.low), distribution.high)


def encode_point(
    distributions: dict[str, Any], space: Space, params: dict[str, Any]
) -> dict[str, Any] | None:
    """Return None if an active parameter is not in `params`, or is outside its distribution."""
    encoded = {
        name: encode_value(each, params[name])
        for name, each in distributions.items()
        if name in params and contains_value(each, params[name])
    }
    point = space.collect_active(encoded.get)
    return point if point.keys() <= encoded.keys() else None


def decode_point(distributions: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    return {name: decode_value(distributions[name], value) for name, value in point.items()}


def contains_value(distribution: Any, value: Any) -> bool:
    try:
        number = distribution.to_internal_repr(value)
    except ValueError:
        return False
    if hasattr(distribution, "choices"):
        return True
    if isinstance(value, str) or not distribution.low <= number <= distribution.high:
        return False
    if distribution.step is None:
        return True
    index = (number - distribution.low) / distribution.step
    return math.isclose(index, round(index), rel_tol=1e-15, abs_tol=1e-8)


def has_linear_grid(distribution: Any) -> bool:
    return getattr(distribution, "step", None) is not None and not distribution.log

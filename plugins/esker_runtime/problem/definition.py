"""Validate `x0`, `sigma0`, `bounds` and `covariance0`, and apply their defaults."""

from collections.abc import Callable, Iterator, MappingView, Sized
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np

from esker.core.types import Matrix, Vector
from esker.errors import InputError
from esker_runtime.problem.defaults import choose_sigma0, choose_x0
from esker_runtime.problem.validation import raise_for_first_invalid, to_float_array

MAX_MAGNITUDE = 1e150  # the square of anything larger overflows
MAX_VARIABLE_COUNT = 10**7
MAX_ASK_POINT_COUNT = 10**6
MAX_ASK_ELEMENT_COUNT = 10**9
BOUNDS_FORMAT_HINT = "Pass one pair per variable, [(lo, hi), ...], or one (lo, hi) for all."


class NumericVariables(NamedTuple):
    """The variables as flat arrays, in the user's units."""

    x0: Vector
    sigma0: Vector
    lower: Vector
    upper: Vector
    covariance0: Matrix | None
    shape: tuple[int, ...]


def define_variables(
    x0: Any, sigma0: Any, bounds: Any, covariance0: Any, names: list[str] | None = None
) -> NumericVariables:
    for parameter, argument in (("x0", x0), ("bounds", getattr(bounds, "lb", bounds))):
        _check_variable_count(parameter, argument)
    start = None if x0 is None else np.atleast_1d(to_float_array("x0", x0))
    if start is None and bounds is None:
        raise InputError(
            "x0 and bounds are both None. Pass x0, or finite bounds for each variable."
        )
    if start is not None and start.size == 0:
        raise InputError("x0 is empty. Pass an initial value for each variable.")
    lower, upper = read_bounds(bounds, None if start is None else start.shape)
    shape = lower.shape
    lower, upper = lower.ravel(), upper.ravel()

    def format_name(j: int) -> str:
        return names[j] if names else f"x[{', '.join(map(str, np.unravel_index(j, shape)))}]"

    def format_bounds(j: int) -> str:
        return f"({lower[j]:g}, {upper[j]:g})"

    raise_for_first_invalid(
        ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf),
        lambda j: (
            f"No value of {format_name(j)} lies in its bounds {format_bounds(j)}. "
            f"{BOUNDS_FORMAT_HINT}"
        ),
    )
    # A bound such as the largest float means "unbounded", and arithmetic on it would overflow.
    lower, upper = (
        np.where(lower < -MAX_MAGNITUDE, -np.inf, lower),
        np.where(upper > MAX_MAGNITUDE, np.inf, upper),
    )
    is_bounded = np.isfinite(lower) & np.isfinite(upper)
    # With two variables, (all lower bounds, all upper bounds) is parsed as two fixed variables.
    if shape == (2,) and (lower == upper).all() and (start is None or (start != lower).any()):
        raise InputError(
            f"bounds={bounds!r} fixes both variables, but not at x0. {BOUNDS_FORMAT_HINT}"
        )
    if start is None:
        raise_for_first_invalid(
            ~is_bounded,
            lambda j: f"{format_name(j)} has the infinite bounds {format_bounds(j)}. Pass x0.",
        )
        start = choose_x0(lower, upper)
    start = start.ravel()
    validate_point("x0", start, lower, upper, format_name)

    if sigma0 is None:
        step_sizes = choose_sigma0(start, lower, upper, is_x0_given=x0 is not None)
        step_sizes = step_sizes if covariance0 is None else np.ones(len(start))
    else:
        step_sizes = read_sigma0(sigma0, shape).ravel()
    raise_for_first_invalid(
        ~((step_sizes >= 1 / MAX_MAGNITUDE) & (step_sizes <= MAX_MAGNITUDE)) & (lower < upper),
        lambda j: (
            f"sigma0 is {step_sizes[j]:g} for {format_name(j)}. It must be from 1e-150 to 1e150, "
            "about a quarter of the range in which you expect the optimum."
        ),
    )
    step_sizes = np.maximum(step_sizes, 1e-14 * abs(start))  # a smaller step is lost to rounding
    return NumericVariables(
        start, step_sizes, lower, upper, _read_covariance(covariance0, len(start)), shape
    )


def _check_variable_count(parameter: str, argument: Any) -> None:
    """Read only the length, since converting an oversized input would exhaust the memory."""
    if isinstance(argument, np.ndarray):
        count = argument.size // 2 if parameter == "bounds" and argument.ndim > 1 else argument.size
    else:
        count = len(argument) if isinstance(argument, Sized) else 0
    if count > MAX_VARIABLE_COUNT:
        raise InputError(
            f"{parameter} has {count:,} variables, and the limit is {MAX_VARIABLE_COUNT:,}. "
            "Reduce the number of variables."
        )


def collect_iterable(parameter: str, argument: Any) -> Any:
    """Convert an iterator or a dict view to a list, which numpy reads, and more than once."""
    if not isinstance(argument, Iterator | MappingView):
        return argument
    entries = list(islice(cast(Iterator[Any], argument), MAX_VARIABLE_COUNT + 1))
    if len(entries) > MAX_VARIABLE_COUNT:
        raise InputError(
            f"{parameter} yields more than {MAX_VARIABLE_COUNT:,} entries. Pass a list."
        )
    return entries


def check_ask_size(count: int, remaining_budget: float, variable_count: int) -> None:
    max_count = min(MAX_ASK_POINT_COUNT, MAX_ASK_ELEMENT_COUNT // variable_count)
    if min(count, remaining_budget) > max_count:
        raise InputError(
            f"count={count} exceeds the limit of {max_count:,} points for one ask with "
            f"{variable_count} variables. Ask for fewer points, and tell their values first."
        )


def create_variable_names(count: int) -> list[str]:
    """Return the names of unnamed variables in tables and programs: x1, x2, ..."""
    return [f"x{j + 1}" for j in range(count)]


def validate_point(
    parameter: str, x: Vector, lower: Vector, upper: Vector, format_name: Callable[[int], str]
) -> None:
    raise_for_first_invalid(
        ~(abs(x) <= MAX_MAGNITUDE),
        lambda j: f"{parameter} has {format_name(j)} = {x[j]:g}. Its magnitude must be <= 1e150.",
    )
    raise_for_first_invalid(
        (x < lower) | (x > upper),
        lambda j: (
            f"{parameter} has {format_name(j)} = {x[j]:.15g}, outside its bounds ({lower[j]:.15g}, "
            f"{upper[j]:.15g}). Change the value, or widen the bounds."
        ),
    )


def broadcast_to_variables(parameter: str, values: Vector, shape: tuple[int, ...]) -> Vector:
    try:
        return np.broadcast_to(values, shape).copy()
    except ValueError:
        raise InputError(
            f"{parameter} has shape {values.shape}, but the variables have shape {shape}. "
            "Pass one entry for all variables, or one per variable."
        ) from None


def read_sigma0(sigma0: Any, shape: tuple[int, ...], parameter: str = "sigma0") -> Vector:
    return broadcast_to_variables(parameter, to_float_array(parameter, sigma0), shape)


def read_bounds(bounds: Any, shape: tuple[int, ...] | None) -> tuple[Vector, Vector]:
    if bounds is None:
        bounds = (None, None)
    elif hasattr(bounds, "lb"):  # scipy's Bounds
        bounds = np.stack(np.broadcast_arrays(bounds.lb, bounds.ub), axis=-1)
    pairs = np.array(bounds, dtype=object)
    if pairs.shape[-1:] != (2,) or pairs.size == 0:
        raise InputError(
            f"bounds must be (lower, upper) pairs, got {bounds!r:.200}. {BOUNDS_FORMAT_HINT}"
        )
    is_unbounded = np.equal(pairs, np.array(None))
    pairs = to_float_array("bounds", np.where(is_unbounded, [-np.inf, np.inf], pairs).tolist())
    if shape is None and pairs.ndim == 1:
        raise InputError(f"bounds={bounds!r} does not determine the variable count. Pass x0.")
    shape = pairs.shape[:-1] if shape is None else shape
    lower, upper = (broadcast_to_variables("bounds", pairs[..., i], shape) for i in (0, 1))
    return lower, upper


def _read_covariance(argument: Any, n: int) -> Matrix | None:
    if argument is None:
        return None
    matrix = to_float_array("covariance0", argument)
    if matrix.shape != (n, n):
        raise InputError(f"covariance0 must have shape {(n, n)}, got {matrix.shape}.")
    variances = matrix.diagonal()
    if np.isfinite(matrix).all() and (variances > 0).all():
        correlation = matrix / np.outer(np.sqrt(variances), np.sqrt(variances))
        if np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-15:
            return (matrix + matrix.T) / 2
    raise InputError("covariance0 must be finite, symmetric and positive definite.")

"""Validate and convert the return values of the objective and the constraint functions."""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Any

import attrs
import numpy as np

from esker.core.types import Vector
from esker.errors import InputError
from esker_runtime.problem.objectives import Objectives

MISSING_RESIDUALS_PREFIX = "Only some residuals are not finite:"
_FLOAT = np.dtype(float)
_FLOAT_TYPES = frozenset((float, np.float64))
_NO_VALUES = np.empty(0, dtype=object)


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Evaluation:
    """An objective's return value with constraint values, residuals, metadata or an error.

    A vectorized objective gives each argument one row per point.

    Parameters
    ----------
    value : float or sequence or dict, optional
        The objective's value. With several objectives, a sequence or a dict by name.
    constraints : array_like, optional
        Values that are all <= 0 at a feasible point.
    info : object, optional
        Any further data. The result holds that of the best point.
    equalities : array_like, optional
        Values that are all 0 at a feasible point.
    error : str, optional
        The cause of the failure, if `value` is NaN.
    residuals : array_like, optional
        For least squares, instead of `value`, which is then their sum of squares.
    """

    value: Any = None
    constraints: Any = ()
    info: Any = None
    equalities: Any = ()
    error: str | None = None
    residuals: Any = None


class ValidatedEvaluations(list[Evaluation]):
    """Results of `read_evaluation`, which `read_values` need not convert again."""


def read_result(result: Any, objectives: Objectives | None = None) -> float | Evaluation:
    """Convert and validate the result for one point."""
    if objectives is None and not isinstance(result, Evaluation):
        return read_value(result)
    return read_evaluation(result, objectives)


def read_evaluation(result: Any, objectives: Objectives | None = None) -> Evaluation:
    """Return an `Evaluation` whose value is a float, or with `objectives` a list of floats."""
    evaluation = as_evaluation(result)
    if objectives is None:
        evaluation.value = read_value(evaluation.value)
    elif evaluation.residuals is None:
        evaluation.value = objectives.order_values(evaluation.value)
    else:
        raise InputError(
            "residuals define a single objective, but objectives declares several. Return each "
            "sum of squares as a value, or omit objectives."
        )
    return evaluation


def as_evaluation(result: Any) -> Evaluation:
    """Return a new `Evaluation` of floats. Several values remain a list or a dict."""
    if not isinstance(result, Evaluation):
        return Evaluation(_read_objective_values(result))
    inequalities, equalities = (
        [] if row is None else read_constraint_values(row)
        for row in (result.constraints, result.equalities)
    )
    info = result.info  # f may reuse this container
    info = info.copy() if isinstance(info, dict | list | np.ndarray) else info
    error = None if result.error is None else str(result.error)
    if result.residuals is None:
        value, residuals = _read_objective_values(result.value), None
    else:
        value, residuals = _read_residuals(result.value, result.residuals)
        rows = () if math.isfinite(value) else np.flatnonzero(~np.isfinite(residuals)).tolist()
        if 0 < len(rows) < len(residuals):
            listed = ", ".join(map(str, rows[:10])) + ", ..." * (len(rows) > 10)
            error = error or f"{MISSING_RESIDUALS_PREFIX} residuals[{listed}]."
    return type(result)(value, inequalities, info, equalities, error, residuals)


def _read_objective_values(result: Any) -> float | list[float] | dict[str, float]:
    if isinstance(result, float):
        return float(result)
    if isinstance(result, Mapping):
        return {str(name): read_value(value) for name, value in result.items()}
    is_vector = isinstance(result, list | tuple) or getattr(result, "ndim", 0) == 1
    return list(map(read_value, result)) if is_vector and len(result) > 1 else read_value(result)


def _read_residuals(value: Any, raw_residuals: Any) -> tuple[float, Vector]:
    """Return the sum of squares and a flat copy. A given `value` must equal that sum, or be NaN."""
    try:
        array = np.asarray(raw_residuals)
        residuals = array.astype(float).ravel() if array.dtype.kind in "fiuO" else _NO_VALUES
    except TypeError, ValueError, RuntimeError:
        residuals = _NO_VALUES
    if not len(residuals):
        raise InputError(
            f"residuals must be a non-empty array of real numbers, got {raw_residuals!r:.200}. "
            "Concatenate several arrays, and split complex numbers into two residuals each."
        )
    if _has_masked_entries(raw_residuals):
        raise InputError("residuals has masked entries. Pass residuals.compressed() to omit them.")
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(residuals @ residuals)
    if value is None:
        return total, residuals
    if math.isfinite(value := read_value(value)) and not math.isclose(value, total, rel_tol=1e-9):
        raise InputError(
            f"An Evaluation has value={value!r}, but the sum of its squared residuals is "
            f"{total!r}. Omit value, and scale the residuals or append penalty terms to them."
        )
    return value, residuals


def read_constraint_values(raw_values: Any) -> list[float]:
    """Return the values of one or more constraints as floats. None becomes NaN."""
    if isinstance(raw_values, float):
        return [float(raw_values)]
    if type(raw_values) in (list, tuple) and _FLOAT_TYPES.issuperset(map(type, raw_values)):
        return list(map(float, raw_values))
    try:
        row = np.ravel(raw_values)
        if row.dtype is _FLOAT and type(raw_values) is np.ndarray:
            return list(row.tolist())
        if row.dtype.kind in "fiuO" and not _contains_boolean(raw_values):
            return [math.nan if value is None else float(value) for value in row.tolist()]
    except TypeError, ValueError:
        pass
    raise InputError(
        f"Constraint values must be a number or a list of numbers, got {raw_values!r:.200}. "
        "Return by how much each is violated, not a boolean: for a <= b, return a - b."
    )


def _contains_boolean(raw_values: Any) -> bool:
    """Check before conversion, since numpy casts a boolean among numbers to 0 or 1."""
    if isinstance(raw_values, Sequence) and not isinstance(raw_values, str):
        return any(map(_contains_boolean, raw_values))
    array = np.asarray(raw_values)
    if array.dtype.kind == "O" and array.ndim:
        return any(map(_contains_boolean, array.flat))
    return array.dtype.kind == "b" or (array.dtype.kind == "O" and type(array.item()) is bool)


def read_value(result: Any) -> float:
    """Convert a number or a one-element array to a float. None denotes a failure: NaN."""
    if isinstance(result, float):
        return float(result)
    if result is None or _has_masked_entries(result):
        return math.nan
    try:
        if hasattr(result, "item"):  # numpy arrays, and tensors of other libraries
            result = result.item()
        elif isinstance(result, list | tuple):
            (result,) = result
        if not isinstance(result, str | bytes):
            return float(result)
    except OverflowError:
        return math.nan
    except TypeError, ValueError, RuntimeError:
        pass
    raise InputError(
        f"The objective must return one real number per point, got {result!r:.200}. "
        "For a trade-off between several values, set objectives= to their count or their names. "
        "For a sum of squares, return esker.Evaluation(residuals=...)."
    )


def read_values(
    results: Any, count: int, objectives: Objectives | None = None
) -> Vector | list[Evaluation]:
    """Return a new array of `count` values, or a list if any result is more than a number."""
    if type(results) is not list and type(results) is not np.ndarray:
        if type(results) is ValidatedEvaluations and 0 < len(results) == count:
            return results
        results = _unpack_results(results, count, objectives)
    try:
        has_details = type(results) is list and results and type(results[0]) is Evaluation
        values = _NO_VALUES if has_details or objectives else np.array(results)
    except TypeError, ValueError, RuntimeError:  # ragged input
        values = _NO_VALUES
    if values.dtype is _FLOAT and values.shape == (count,):
        return values
    is_single = isinstance(results, str) or not np.iterable(results)
    results = [results] if is_single else list(results)
    if objectives and count == 1 and len(results) > 1:  # the values of a single point
        results = [results]
    converted: Vector | list[Evaluation]
    if objectives or any(isinstance(result, Evaluation) for result in results):
        converted = [read_evaluation(result, objectives) for result in results]
    else:
        converted = np.array([read_value(result) for result in results])
    if len(converted) != count:
        raise InputError(
            f"{len(converted)} values were given for {count} points. Pass one value per point, "
            "in the same order, with NaN for a failed evaluation."
        )
    return converted


def _unpack_results(results: Any, count: int, objectives: Objectives | None) -> Any:
    if objectives and isinstance(results, Mapping):
        results = Evaluation(results)
    if isinstance(results, Mapping | Set):
        raise InputError(
            "values must be a list in the order of the points, got a "
            f"{type(results).__name__}, which has no order."
        )
    if _has_masked_entries(results):
        return results.astype(float).filled(np.nan)
    return _split_batch(results, count, objectives) if isinstance(results, Evaluation) else results


def _split_batch(batch: Evaluation, count: int, objectives: Objectives | None) -> list[Evaluation]:
    """Split a vectorized `Evaluation` into one per point."""
    values = batch.value
    if isinstance(values, Mapping):
        if {np.shape(column) for column in values.values()} != {(count,)}:
            return [batch]
        values = [{name: column[row] for name, column in values.items()} for row in range(count)]
    elif values is None and batch.residuals is not None:
        if count == 1 and np.shape(batch.residuals)[:1] != (1,):
            return [batch]
        values = [None] * count
    elif not np.ndim(values) or (objectives and np.ndim(values) == 1 and len(values) > 1 == count):
        return [batch]
    count = len(values)

    def get_rows(name: str, default: Any) -> Any:
        raw_values = getattr(batch, name)
        if raw_values is None or not np.size(raw_values):
            return [default] * count
        if np.shape(raw_values)[:1] != (count,):
            raise InputError(
                f"An Evaluation for {count} points has {name} of shape {np.shape(raw_values)}. "
                f"Return one row of {name} per point."
            )
        return raw_values

    has_rows = isinstance(batch.info, list) and len(batch.info) == count
    columns = (
        values,
        get_rows("constraints", ()),
        batch.info if has_rows else [batch.info] * count,
        get_rows("equalities", ()),
        [None] * count,
        get_rows("residuals", None),
    )
    return [Evaluation(*row) for row in zip(*columns, strict=True)]


def _has_masked_entries(result: Any) -> bool:
    """Conversion to an array would discard the mask and expose the underlying data."""
    return hasattr(result, "filled") and bool(np.ma.is_masked(result))

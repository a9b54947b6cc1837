"""Convert the rows of `initial` to data for the search, including those outside its space."""

import logging
import math
import statistics
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import attrs
import numpy as np

from esker.core.domain import ConstraintLayout
from esker.core.types import Points, Vector
from esker.errors import InputError
from esker.search.evaluations import Evaluations
from esker_plugins.toolkit import SearchSpace
from esker_runtime.problem.columns import Columns
from esker_runtime.problem.definition import read_bounds
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.initial import InitialData, describe_missing_values, format_ranges
from esker_runtime.problem.options import Options
from esker_runtime.problem.prediction import MAX_VARIABLE_COUNT, MIN_ROW_COUNT, Predictor
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.space import Choice, Float, Int, Space
from esker_runtime.problem.table import get_row, has_failed, infer_layout
from esker_runtime.problem.tree import TreeCodec
from esker_runtime.problem.validation import to_float_array

MAX_MOVE = 0.05  # onto a bound or a linear constraint, as a fraction of a variable's range
NEGLIGIBLE_MOVE = 1e-4  # relative; it covers values rounded to five significant digits
MAX_RECORDED_COUNT = 1000

log = logging.getLogger("esker")


class EarlierRows(NamedTuple):
    ranked: Evaluations  # within the space, best first
    layout: ConstraintLayout | None  # if f is known to have the same constraints
    originals: list[tuple[Any, Evaluation]]  # of the best rows, as they were measured


def read_earlier_rows(data: InitialData, problem: Problem, options: Options) -> EarlierRows:
    codec, constraints, space = problem.codec, problem.constraints, problem.space

    def encode_point(point: Any) -> Vector:
        if isinstance(codec, TreeCodec):
            return codec.encode(point, "A point in initial")
        if space is None:  # a table holds a multidimensional x as a flat row
            point = to_float_array("A point in initial", point)
            if point.shape == codec.variables.x0.shape:
                point = point.reshape(codec.variables.shape)
        return codec.encode(clip_point(point, options.bounds, space), "A point in initial")

    encoded, errors = convert_valid(data.points, encode_point)
    points = _move_onto_polytope(np.array(list(encoded.values())), problem)
    given, decoded = [data.points[index] for index in encoded], codec.decode(points)
    columns = _create_columns(problem, given)
    old_rows, new_rows = columns.encode_points(given), columns.encode_points(decoded)
    is_moved = ~np.isclose(old_rows, new_rows, NEGLIGIBLE_MOVE, 0, True).all(axis=1)
    measured = [data.evaluations[index] for index in encoded]
    if constraints and all(get_row(each) == [0] for each in measured if not has_failed(each)):
        # The column "violation" of a table, which the constraint functions replace.
        measured = [attrs.evolve(each, constraints=[]) for each in measured]
    is_known = data.has_named_constraints or not any(map(get_row, measured))
    evaluations = _adjust_outputs(measured, columns, old_rows, new_rows, is_moved)
    is_adjusted = is_moved | [has_failed(each) for each in measured]
    if constraints:
        values = list(map(constraints.evaluate_functions, decoded))
        evaluations, measured = (
            list(map(constraints.merge_values, each, values, strict=True))
            for each in (evaluations, measured)
        )
    empty_layout = ConstraintLayout(options.equality_tolerance)
    ordering = problem.create_ordering(layout := infer_layout(evaluations, empty_layout, True))
    table = problem.create_table([-1] * len(points), points, evaluations, layout)
    if table.constraints is not None:
        ordering.calibrate(table.constraints)
    rows = ordering.rank(table)[: np.count_nonzero(table.values < np.inf)]
    failures = {i: e for i, e in zip(encoded, evaluations, strict=True) if has_failed(e)}
    names = problem.objectives.names if problem.objectives else [options.objective_name or "value"]
    _log_usage(data, errors, failures, names, int(is_adjusted[rows].sum()))
    is_choice = [bool(variable.options) for variable in columns.variables]
    originals = [
        (_restore_point(decoded[row], old_rows[row], columns), measured[row])
        for row in np.sort(rows[:MAX_RECORDED_COUNT])
        if np.array_equal(old_rows[row, is_choice], new_rows[row, is_choice], equal_nan=True)
    ]
    return EarlierRows(table[rows], layout if is_known else None, originals)


def _create_columns(problem: Problem, points: list[Any]) -> Columns:
    """A `Choice` that is now fixed gets the options that `points` have for it too."""
    if (space := problem.space) is None:
        return Columns.from_codec(problem.codec)
    variables = dict(space)
    for name, kind in space.items():
        if isinstance(kind, Choice) and len(kind.options) == 1:
            for value in (point[name] for point in points if name in point):
                if kind.index(value) is None:
                    kind = variables[name] = attrs.evolve(kind, options=[*kind.options, value])
    return Columns.create(Space(variables), None, None)


def _restore_point(point: Any, numbers: Vector, columns: Columns) -> Any:
    """Return the decoded `point` with the `numbers` that were given."""
    if columns.space is None:
        return point if columns.tree else numbers
    pairs = zip(columns.variables, numbers.tolist(), strict=True)
    changes = {v.name: x for v, x in pairs if not v.options and point.get(v.name, x) != x}
    return point | {name: x for name, x in changes.items() if name in point}


def _move_onto_polytope(points: Points, problem: Problem) -> Points:
    """A row beyond `MAX_MOVE` is unchanged, and counts as infeasible."""
    space = SearchSpace(problem.create_domain(), problem.codec.create_initial_distribution())
    ranges = np.subtract(*space.get_extent()[::-1])
    limits = MAX_MOVE * np.where(np.isfinite(ranges), ranges, 4 * space.sigma0)
    limits[space.integer_columns] = limits[space.integer_columns].clip(1)  # each was rounded alone
    for row in np.flatnonzero(~space.find_valid_rows(points)):
        valid = space.find_feasible_point(points[row])
        if (abs(valid - points[row])[: len(limits)] <= limits).all():
            points[row] = valid
    return points


def _adjust_outputs(
    evaluations: list[Evaluation], columns: Columns, old: Points, new: Points, is_moved: Any
) -> list[Evaluation]:
    """Add the predicted effect of each move, and predict an objective that is missing."""
    rows = [np.append(each.value, get_row(each)) for each in evaluations]
    has_residuals = any(each.residuals is not None for each in evaluations)
    if has_residuals or len(columns.variables) > MAX_VARIABLE_COUNT:
        return evaluations
    width, count = statistics.mode(map(len, rows)), np.size(evaluations[0].value)
    outputs = np.array([row if len(row) == width else np.full(width, np.nan) for row in rows])
    is_known = np.isfinite(outputs)
    is_usable = is_known[:, :count].any(axis=1)
    indices = np.flatnonzero(is_usable & (is_moved | ~is_known[:, :count].all(axis=1)))
    if not len(indices) or is_usable.sum() < MIN_ROW_COUNT:
        return evaluations
    predictor, evaluations = Predictor(columns, old, outputs.copy(), False), list(evaluations)
    for column in range(outputs.shape[1]):
        before, after = (predictor.predict_output(column, x[indices])[0] for x in (old, new))
        missing = after if column < count else np.nan
        adjusted = outputs[indices, column] + np.nan_to_num(after - before)
        outputs[indices, column] = np.where(is_known[indices, column], adjusted, missing)
    for index in indices:
        row, end = outputs[index].tolist(), count + len(evaluations[index].constraints)
        value = row[:count] if count > 1 else row[0]
        evaluations[index] = Evaluation(value, row[count:end], equalities=row[end:])
    return evaluations


def _log_usage(
    data: InitialData,
    errors: dict[int, InputError],
    failures: dict[int, Evaluation],
    names: Any,
    adjusted_count: int,
) -> None:
    """The keys of both dicts are indices of `data.points`."""
    reasons = dict(data.skipped_rows) | {data.row_numbers[i]: "an invalid point" for i in errors}
    for index, evaluation in failures.items():
        reason = describe_missing_values(names, np.broadcast_to(evaluation.value, len(names)))
        reasons[data.row_numbers[index]] = reason or "no number for a constraint"
    numbers_by_reason: dict[str, list[int]] = {}
    for number, reason in sorted(reasons.items()):
        numbers_by_reason.setdefault(reason, []).append(number)
    row_count = len(data.points) + len(data.skipped_rows)
    message = f"The search uses {row_count - len(reasons)} of the {row_count} rows of initial."
    if adjusted_count:
        message += f" Adjusted to the space, or for a missing objective: {adjusted_count}."
    if reasons:
        groups = (
            f"{data.row_label} {format_ranges(v)} ({k})" for k, v in numbers_by_reason.items()
        )
        message += f" Skipped: {'; '.join(groups)}."
        message += f" First invalid point: {next(iter(errors.values()))}" if errors else ""
    log.log(logging.WARNING if reasons else logging.INFO, "%s", message, extra={"is_summary": True})


def convert_valid[T](
    points: list[Any], convert: Callable[[Any], T], max_count: int | None = None
) -> tuple[dict[int, T], dict[int, InputError]]:
    """Return up to `max_count` results and the errors, by index. Raise if all are invalid."""
    results: dict[int, T] = {}
    errors = {}
    for index, point in enumerate(points):
        try:
            results[index] = convert(point)
        except InputError as error:
            errors[index] = error
        if len(results) == max_count:
            break
    if not results:
        raise errors[0]
    return results, errors


def clip_point(point: Any, bounds: Any, space: Space | None) -> Any:
    """Move a value onto a bound that it just exceeds, and onto that of a fixed variable."""
    if space is None:
        x = np.atleast_1d(to_float_array("A point in initial", point))
        return x if bounds is None else _clip_within_tolerance(x, *read_bounds(bounds, x.shape))
    if not isinstance(point, Mapping):
        return point
    clipped = space.collect_active(point.get) if space.conditions else dict(point)
    for name, value in clipped.items():
        if isinstance(variable := space.get(name), Choice):
            clipped[name] = variable.options[0] if len(variable.options) == 1 else value
        elif variable and isinstance(value, Real) and math.isfinite(value):
            clipped[name] = float(
                _clip_within_tolerance(float(value), *variable.limits, variable.log)
            )
            if isinstance(variable, Float) and variable.step is not None:
                clipped[name] = _round_to_grid(clipped[name], variable)
            elif isinstance(variable, Int):
                clipped[name] = (
                    value if clipped[name] == round(value) == value else round(clipped[name])
                )
    return clipped


def _round_to_grid(value: float, variable: Float) -> float:
    """Earlier experiments need not have used the steps. A value out of range is unchanged."""
    (low, high), grid = variable.limits, variable.create_grid()
    index = min(round(grid.compute_position(value)), grid.indices.limits[1])
    return grid.compute_value(index) if low <= value <= high else value


@np.errstate(all="ignore")
def _clip_within_tolerance(x: Any, lower: Any, upper: Any, is_log: bool = False) -> Any:
    clipped = np.clip(x, lower, upper)
    distance, width = (
        np.log([x / clipped, upper / lower]) if is_log else (x - clipped, upper - lower)
    )
    scale = np.where(np.isfinite(width), width, np.where(is_log | (clipped == 0), 1, abs(clipped)))
    return np.where((abs(distance) <= MAX_MOVE * scale) | (width == 0), clipped, x)

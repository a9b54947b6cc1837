"""Print the result of a run as labelled lines of text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import click
import numpy as np

from esker import Choice, Result
from esker_cli.formats.output import use_utf8_stdout
from esker_runtime.analysis.margins import compute_margin
from esker_runtime.plotting.quantities import (
    format_duration,
    format_limit,
    format_nested,
    format_number,
    format_time,
)
from esker_runtime.problem.tree import ArrayTree
lazy from esker_runtime.storage.store.reading import Timing

MAX_FRONT_ROW_COUNT = 10


class ProblemView(NamedTuple):
    """What the summary needs to know about the problem, beyond the result."""

    space: Mapping[str, Any] | None
    bounds: Any  # a (lower, upper) for each variable without a name, or None
    limits: Mapping[str, Mapping[str, float]]
    equality_tolerance: float
    objective_name: str | None = None


def describe_result(
    result: Result, problem: ProblemView, include_parts: bool, include_whole_front: bool = False
) -> dict[str, str]:
    """Return the text for each label: what was found, at what cost, and why the run ended."""
    if result.objectives:
        lines = _describe_front(result, problem, include_whole_front)
    elif math.isnan(result.fun):
        lines = {"Best value": "none: no evaluation has returned a finite value"}
    else:
        lines = _describe_best_point(result, problem)
    failures = f" ({result.failures} failed)" if result.failures else ""
    lines["Evaluations"] = f"{result.nfev}{failures}"
    lines["Generations"] = str(result.nit)
    lines["Seed"] = str(result.seed)
    if include_parts:
        lines["Parts"] = result.strategy
    if result.stop:
        lines["Stop reason"] = result.stop if result.success else f"{result.stop} (unsuccessful)"
    return lines


def describe_timing(timing: Timing) -> dict[str, str]:
    lines = {}
    if timing.first_time is not None and timing.last_time is not None:
        lines["Results"] = f"{format_time(timing.first_time)} to {format_time(timing.last_time)}"
    if timing.mean_duration is not None:
        mean, longest, total = map(
            format_duration, (timing.mean_duration, timing.max_duration, timing.total_duration)
        )
        lines["Durations"] = f"mean {mean}, longest {longest}, total {total}"
    return lines


def summarize_result(result: Result, problem: ProblemView) -> dict[str, Any]:
    """Return the fields for --json."""
    constraints = _list_constraints(result, problem)
    return result.summary() | ({"named_constraints": constraints} if constraints else {})


def _list_constraints(result: Result, problem: ProblemView) -> list[dict[str, Any]]:
    """Return the value, limit, margin and status of each named constraint at the best point."""
    rows, outputs = [], result.info if isinstance(result.info, dict) else {}
    for name, limit in problem.limits.items():
        values = np.ravel(outputs.get(name, [])).astype(float).tolist()
        for index, value in enumerate(values):
            margin, status = compute_margin(value, limit, problem.equality_tolerance)
            label = name if len(values) == 1 else f"{name}[{index}]"
            rows.append(
                {"name": label, "value": value, **limit, "margin": margin, "status": status}
            )
    return rows


def print_summary(lines: Mapping[str, str], *paragraphs: str) -> None:
    use_utf8_stdout()
    width = max(map(len, lines)) + 2
    for label, text in lines.items():
        click.echo(f"{label + ':':<{width}}{text.replace('\n', '\n' + ' ' * width)}")
    click.echo("\n".join(["", *filter(None, paragraphs)]))


def format_point(point: Any, problem: ProblemView) -> str:
    """Use the syntax of --x0."""
    cells = _format_coordinates(point, problem)
    return ",".join(map("=".join, cells.items()) if isinstance(point, Mapping) else cells.values())


def _describe_best_point(result: Result, problem: ProblemView) -> dict[str, str]:
    lines = {
        f"Best {problem.objective_name or 'value'}": format_number(result.fun),
        "Best point": format_point(result.x, problem),
    }
    if result.standard_error is not None:
        lines["Standard error"] = f"{result.standard_error:.3g} (the best value is an estimate)"
    if result.x_standard_errors is not None:
        lines |= _describe_parameters(result, problem)
    if result.violation is not None:
        rows = _list_constraints(result, problem)
        state = f"total violation {result.violation:g}" if result.violation else "all satisfied"
        named_count = sum(len(row.keys() & {"min", "max", "equals"}) for row in rows)
        if len(result.constraints) > named_count:
            state += f"; values {format_nested(result.constraints)}"
        lines["Constraints"] = "\n".join(
            [state, *_align_columns(list(map(_format_constraint, rows)))]
        )
    info = result.info
    if isinstance(info, dict):
        info = {key: value for key, value in info.items() if key not in problem.limits} or None
    if info is not None:
        lines["Info"] = format_nested(info)
    return lines


def _describe_parameters(result: Result, problem: ProblemView) -> dict[str, str]:
    values, errors = (
        _format_coordinates(result.x, problem),
        _name_coordinates(result.x_standard_errors, problem),
    )
    rows = [
        [name, values[name], f"+/- {error:.2g}"]
        for name, error in errors.items()
        if math.isfinite(error)
    ]
    lines = {"Standard errors": "\n".join(_align_columns(rows))} if rows else {}
    if names := [name for name, error in errors.items() if math.isinf(error)]:
        lines["Undetermined"] = f"{', '.join(names)} (other values fit the data equally well)"
    return lines


def _describe_front(result: Result, problem: ProblemView, is_whole: bool) -> dict[str, str]:
    if result.violation or not (count := len(result.fun)):
        return {"Front": "none: no evaluation has been feasible"}
    order = np.argsort(result.fun[:, 0], kind="stable")
    heading = f"{count} non-dominated point{'s' * (count > 1)}"
    heading += " with estimated values" * (result.standard_error is not None)
    if count > MAX_FRONT_ROW_COUNT and not is_whole:
        order = order[np.linspace(0, count - 1, MAX_FRONT_ROW_COUNT).round().astype(int)]
        heading += f", of which {len(order)} are shown; --json and `esker export --front` list all"
    scales = np.ptp(result.fun, axis=0)
    scales = np.where(scales > 0, 100 * scales, math.inf).tolist()
    names = list(problem.space or _format_coordinates(result.x[0], problem))
    rows = [[*(result.objectives or ()), *names]]
    for index in order:
        values = map(format_number, result.fun[index].tolist(), scales, strict=True)
        cells = _format_coordinates(result.x[index], problem)
        rows.append([*values, *(cells.get(name, "") for name in names)])
    return {
        "Front": "\n".join([heading, *_align_columns(rows)]),
        "Hypervolume": format_number(result.hypervolume),
    }


def _format_constraint(row: Mapping[str, Any]) -> list[str]:
    return [
        row["name"],
        format_number(row["value"]),
        format_limit(row),
        f"margin {row['margin']:.3g}",
        row["status"],
    ]


def _format_coordinates(point: Any, problem: ProblemView) -> dict[str, str]:
    """A variable in a narrow range far from zero gets more digits."""
    values = _name_coordinates(point, problem)
    if problem.space:
        space = problem.space.items()
        bounds = {name: kind.limits for name, kind in space if not isinstance(kind, Choice)}
    else:
        bounds = dict(zip(values, problem.bounds or (), strict=False))
    widths = {n: high - low for n, (low, high) in bounds.items() if None not in (low, high)}
    return {n: format_number(value, widths.get(n, math.inf)) for n, value in values.items()}


def _name_coordinates(point: Any, problem: ProblemView) -> dict[str, Any]:
    if problem.space:
        return dict(point)
    if isinstance(point, Mapping):
        tree = ArrayTree.from_point(point)
        return dict(zip(tree.names, tree.flatten(point).tolist(), strict=True))
    return {f"x{number}": value for number, value in enumerate(np.ravel(point).tolist(), 1)}


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]

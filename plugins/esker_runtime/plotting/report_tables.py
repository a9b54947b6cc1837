"""The tables of a report, as rows of text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Rows, Vector
from esker_runtime.analysis.dataset import Dataset, Design, Output, Variable
from esker_runtime.analysis.margins import compute_margin
from esker_runtime.analysis.multipliers import Multiplier
from esker_runtime.analysis.sensitivity import LocalModel
from esker_runtime.plotting.quantities import format_limit, format_number

STATUS_ORDER = ("violated", "active", "nearly active", "inactive")
NEGLIGIBLE_FRACTION = 1e-4  # of the largest effect on an output
MAX_EXPERIMENT_COUNT, MAX_FACTOR_COUNT = 300, 20
MIN_CORRELATION = 0.6


class ConstraintRow(NamedTuple):
    output: Output
    value: str
    limit: str
    margin: str
    status: str


class EffectCell(NamedTuple):
    text: str
    fraction: float  # of the largest effect on the output, signed; 0 if it is not significant


def list_variables(data: Dataset, design: Design, errors: Sequence[float]) -> list[dict[str, Any]]:
    """`errors` has each variable's standard error, or NaN."""
    return [
        {
            "name": variable.name,
            "value": _format_value(variable, value),
            "error": "undetermined" if math.isinf(error) else f"± {error:.2g}" * (error > 0),
            "range": _format_range(variable),
            "percent": _compute_percent(variable, value),
            "bound": variable.find_active_bound(value),
        }
        for variable, value, error in zip(data.variables, design.point, errors, strict=True)
        if not math.isnan(value)
    ]


def list_constraints(data: Dataset, design: Design) -> list[ConstraintRow]:
    """Violated constraints come first, then active ones."""
    rows = []
    for output in data.constraints:
        value = float(output.values[design.row])
        margin, status = compute_margin(value, output.limit, data.equality_tolerance)
        limit = format_limit(output.limit).replace(">=", "≥").replace("<=", "≤")
        rows.append(ConstraintRow(output, format_number(value), limit, f"{margin:.3g}", status))
    return sorted(rows, key=lambda row: STATUS_ORDER.index(row.status))


def list_outputs(data: Dataset, design: Design) -> Any:
    """Return the design's `info`, without the constraints."""
    if not isinstance(info := data.columns["info"][design.row], dict):
        return {} if info is None else {"info": info}
    names = {output.name.partition("[")[0] for output in data.constraints}
    return {name: value for name, value in info.items() if name not in names}


def rank_variables(local: LocalModel) -> Rows:
    """Order the model's variables by their largest significant fraction of an effect."""
    changes, errors = local.compute_effects()
    sizes = np.nan_to_num(abs(changes) - errors).clip(0).max(axis=0)
    fractions = sizes / np.where(sizes.any(axis=0), sizes.max(axis=0), 1)
    return np.lexsort((-fractions[:, 0], -fractions.max(axis=1)))


def list_effects(local: LocalModel, indices: Rows) -> list[dict[str, Any]]:
    """Each row has two cells per output: for a step down, and for a step up."""
    changes, errors = local.compute_effects()
    largest = np.where(abs(changes) > errors, abs(changes), 0).max(axis=(0, 1))
    return [
        {
            "name": local.variables[i].name,
            "step": _format_step(local.variables[i], local.center[i], local.steps[i]),
            "cells": [
                _format_effect(changes[side, i, j], errors[side, i, j], largest[j])
                for j in range(len(local.outputs))
                for side in (0, 1)
            ],
        }
        for i in indices
    ]


def list_gains(multipliers: Sequence[Multiplier]) -> list[dict[str, str]]:
    rows = []
    for (name, limit, *_, is_bound), direction, gain, error in multipliers:
        side = "upper" if direction > 0 else "lower"
        example = f"{limit + 0.01 * direction * abs(limit):.6g}"
        rows.append(
            {
                "name": f"{side} bound of {name}" if is_bound else name,
                "change": f"{'raise' if direction > 0 else 'lower'} from {limit:.6g}",
                "gain": _format_estimate(gain, error, ""),
                "example": f"{0.01 * abs(limit) * gain:.2g} at {example}"
                * bool(limit and gain > error),
            }
        )
    return rows


def list_front_rows(data: Dataset, rows: Rows, variable_count: int) -> list[list[str]]:
    variables = data.variables[:variable_count]
    return [
        [
            *(format_number(float(objective.values[row])) for objective in data.objectives),
            *map(_format_value, variables, data.points[row], strict=False),
        ]
        for row in rows
    ]


def list_experiments(earlier: Dataset, data: Dataset) -> dict[str, Any] | None:
    """Return the headings and rows of all evaluations, unless they are too many to print."""
    if len(data.points) > MAX_EXPERIMENT_COUNT or len(data.variables) > MAX_FACTOR_COUNT:
        return None
    outputs = {each.name: None for each in (*data.objectives, *data.constraints[:MAX_FACTOR_COUNT])}
    rows, first_labels = [], dict[bytes, str]()
    for each in (earlier, data) if len(earlier.points) <= MAX_EXPERIMENT_COUNT else (data,):
        values = {output.name: output.values for output in (*each.objectives, *each.constraints)}
        for row in np.argsort(each.columns["id"], kind="stable"):
            point, status = each.points[row], each.columns["status"][row]
            label = f"earlier {row + 1}" if each is earlier else str(each.columns["id"][row])
            first = first_labels.setdefault(point.tobytes(), label)
            notes = [f"replicate of {first}"] * (first != label)
            notes += [status] * (status in ("failed", "infeasible"))
            numbers = (float(values[name][row]) if name in values else math.nan for name in outputs)
            cells = ["" if math.isnan(number) else format_number(number) for number in numbers]
            rows.append(
                (
                    label,
                    list(map(_format_value, data.variables, point, strict=True)),
                    cells,
                    ", ".join(notes),
                )
            )
    return {
        "variables": [each.name for each in data.variables],
        "outputs": list(outputs),
        "rows": rows,
    }


def format_point(variables: Sequence[Variable], point: Vector) -> str:
    pairs = (pair for pair in zip(variables, point, strict=False) if not math.isnan(pair[1]))
    return ", ".join(f"{variable.name} = {_format_value(variable, x)}" for variable, x in pairs)


def find_correlated_pairs(history: Mapping[str, Any]) -> list[tuple[str, str, float]]:
    """Return the strongly correlated pairs in the search's covariance, strongest first."""
    if "covariance" not in history or "names" not in history:
        return []
    deviations, names = np.sqrt(history["covariance"].diagonal()), history["names"].tolist()
    if not (np.isfinite(deviations).all() and deviations.all()):
        return []
    correlation = np.triu(history["covariance"] / deviations / deviations[:, None], 1)
    pairs = np.argwhere(abs(correlation) > MIN_CORRELATION).tolist()
    strong = [(names[i], names[j], correlation.item(i, j)) for i, j in pairs]
    return sorted(strong, key=lambda pair: -abs(pair[2]))


def _format_value(variable: Variable, value: float) -> str:
    if math.isnan(value):  # it is inactive
        return ""
    if variable.options:
        return variable.options[int(value)]
    if variable.step:
        return f"{value:.15g}"
    return format_number(float(value), variable.upper - variable.lower or math.inf)


def _format_step(variable: Variable, center: float, step: float) -> str:
    if variable.is_log and not variable.step:
        return f"{100 * math.expm1(step):.2g}%" if step < 0.5 else f"×{math.exp(step):.3g}"
    return f"{variable.to_value(center + step) - variable.to_value(center):.3g}"


def _format_effect(change: float, error: float, largest: float) -> EffectCell:
    if math.isnan(change):
        return EffectCell("out of bounds", 0)
    if abs(change) + error <= NEGLIGIBLE_FRACTION * largest:
        return EffectCell("≈ 0", 0)
    fraction = change / largest if abs(change) > error else 0
    return EffectCell(_format_estimate(change, error, "+"), fraction)


def _format_estimate(value: float, error: float, sign: str) -> str:
    """Show the error if it exceeds 5%, and the value only if it exceeds the error."""
    if abs(value) <= error:
        return f"0 ± {abs(value) + error:.2g}"
    if error > 0.05 * abs(value):
        return f"{value:{sign}.2g} ± {error:.2g}"
    return f"{value:{sign}.3g}"


def _format_range(variable: Variable) -> str:
    if variable.options:
        return ", ".join(variable.options[:8]) + ", …" * (len(variable.options) > 8)
    if math.isinf(variable.lower) and math.isinf(variable.upper):
        return "unbounded"
    lower, upper = (_format_value(variable, bound) for bound in (variable.lower, variable.upper))
    return f"{lower} to {upper}{' (log)' * variable.is_log}"


def _compute_percent(variable: Variable, value: float) -> float | None:
    if variable.options or not 0 < (width := variable.compute_width()) < math.inf:
        return None
    return round(100 * (variable.to_position(value) - variable.to_position(variable.lower)) / width)  # type: ignore[no-any-return]

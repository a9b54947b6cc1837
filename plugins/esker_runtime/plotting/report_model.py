"""The parts of a report that come from the global model: factor effects and cross-validation."""

import math
from typing import Any

import numpy as np

from esker.core.types import Points, Vector
from esker_runtime.analysis.dataset import Dataset, Design
from esker_runtime.plotting.canvas import create_figure, render_svg, shorten_label
from esker_runtime.plotting.marks import BLUE, GREY, RED, style_chart
from esker_runtime.plotting.quantities import format_estimate
from esker_runtime.plotting.report_figures import WIDTH
from esker_runtime.problem.prediction import Predictor

MAX_OUTPUT_COUNT, MAX_COLUMN_COUNT = 4, 4
POINT_COUNT = 41  # of a curve


def describe_model(
    data: Dataset, design: Design, predictor: Predictor, blocks: list[Any]
) -> list[dict[str, Any]]:
    """Return a section for each output. `blocks` are the linear constraints, as (A, lb, ub)."""
    curves = {
        j: _vary_factor(data, design, j, blocks)
        for j in np.flatnonzero(~np.isnan(design.point)).tolist()
    }
    curves = {j: points for j, points in curves.items() if len(np.unique(points[:, j])) > 1}
    sections = []
    for index, output in enumerate([*data.objectives, *data.constraints][:MAX_OUTPUT_COUNT]):
        measured, predicted, errors = predictor.cross_validate(index)
        if not (curves and len(measured) and 0 < measured.std() < math.inf):
            continue
        effects = {j: predictor.predict_output(index, points) for j, points in curves.items()}
        order = sorted(effects, key=lambda j: -np.ptp(effects[j][0]))
        rows = [_describe_extremes(data, j, curves[j][:, j], *effects[j]) for j in order]
        slices = [(j, curves[j][:, j], *effects[j]) for j in order]
        sections.append(
            {
                "name": output.name,
                "rows": rows,
                "effects": render_svg(_plot_effects(data, design, output.name, slices)),
                "validation": render_svg(
                    _plot_validation(output.name, measured, predicted, errors)
                ),
                "count": len(measured),
                "r_squared": 1 - np.mean(((measured - predicted) / measured.std()) ** 2),
                "error": float(np.median(abs(measured - predicted))),
                "covered_count": np.count_nonzero(abs(measured - predicted) <= 2 * errors),
            }
        )
    return sections


def _vary_factor(data: Dataset, design: Design, index: int, blocks: list[Any]) -> Points:
    """Return the design with each value of one factor. The rest of a mixture keeps its ratios."""
    variable, column = data.variables[index], data.points[:, index]
    lower, upper = np.transpose([each[1:3] for each in data.variables])
    is_bounded = math.isfinite(variable.compute_width())
    ends = variable[1:3] if is_bounded else (np.nanmin(column), np.nanmax(column))
    start, stop = variable.to_position(np.array(ends, float))
    values = variable.to_value(np.linspace(start, stop, POINT_COUNT))
    if variable.options:
        values = np.arange(len(variable.options))
    elif variable.step:
        values = np.unique(
            ends[0] + variable.step * np.floor((values - ends[0]) / variable.step + 1e-9)
        )
    points = np.tile(design.point, (len(values), 1))
    points[:, index] = values
    rules = [*zip(*block, strict=True) for block in blocks]
    for row, low, high in rules:
        shares = np.where(np.not_equal(row, 0) & (lower < upper), design.point - lower, 0)
        shares = np.nan_to_num(shares, posinf=1) * (np.arange(len(row)) != index)
        shares = shares if shares.any() else np.not_equal(row, 0) & (np.arange(len(row)) != index)
        if low == high and row[index] and (total := shares @ np.array(row)):
            points += np.outer(low - np.nan_to_num(points) @ row, shares / total)
    tolerances = 1e-9 * (abs(points) + 1)
    is_valid = ~((points < lower - tolerances) | (points > upper + tolerances)).any(axis=1)
    for row, low, high in rules:
        margins = np.nan_to_num(tolerances) @ np.abs(row)
        is_valid &= abs((sums := np.nan_to_num(points) @ row) - sums.clip(low, high)) <= margins
    return np.asarray(points[is_valid])


def _describe_extremes(data: Dataset, j: int, x: Vector, mean: Vector, error: Vector) -> list[str]:
    variable, cells = data.variables[j], [data.variables[j].name]
    for row in mean.argmin(), mean.argmax():
        setting = variable.options[int(x[row])] if variable.options else f"{x[row]:.3g}"
        cells += [format_estimate(mean.item(row), error.item(row)), setting]
    return cells


def _plot_effects(data: Dataset, design: Design, name: str, slices: list[Any]) -> Any:
    row_count = math.ceil(len(slices) / MAX_COLUMN_COUNT)
    column_count = math.ceil(len(slices) / row_count)
    figure = create_figure(WIDTH, 0.3 + 2.5 * row_count)
    charts = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    means = np.concatenate([mean for _, _, mean, _ in slices])
    typical_error = np.median(np.concatenate([error for *_, error in slices]))
    for chart, (j, x, mean, error) in zip(charts.flat, slices, strict=False):
        variable = data.variables[j]
        style_chart(chart, xlabel=shorten_label(variable.name, 24))
        if variable.options:
            chart.errorbar(x, mean, 2 * error, fmt="o", color=BLUE, capsize=3)
            labels = [shorten_label(option, 12) for option in variable.options]
            chart.set_xticks(x, labels, rotation=0 if len(labels) <= 4 else 90)
            chart.set_xlim(-0.5, len(labels) - 0.5)
        else:
            chart.plot(x, mean, color=BLUE)
            chart.fill_between(x, mean - 2 * error, mean + 2 * error, color=BLUE, alpha=0.15, lw=0)
            chart.set_xscale("log" if variable.is_log else "linear")
        chart.axvline(design.point[j], color=RED, linestyle=":", linewidth=1.2)
    charts[0, 0].set_ylim(means.min() - 3 * typical_error, means.max() + 3 * typical_error)
    for chart in charts[:, 0]:
        chart.set_ylabel(f"predicted {shorten_label(name, 20)}")
    for chart in charts.flat[len(slices) :]:
        chart.remove()
    return figure


def _plot_validation(name: str, measured: Vector, predicted: Vector, errors: Vector) -> Any:
    figure, label = create_figure(WIDTH, 3.6), shorten_label(name, 24)
    chart = figure.subplots()
    style_chart(chart, xlabel=f"measured {label}", ylabel=f"predicted {label}")
    chart.errorbar(measured, predicted, 2 * errors, fmt="o", ms=4, color=BLUE, elinewidth=0.5)
    limits = np.array([measured.min(), measured.max()]) + np.ptp(measured) * np.array([-0.1, 0.1])
    chart.plot(limits, limits, color=GREY, linestyle="--")
    chart.set(xlim=limits, ylim=limits, aspect="equal")
    return figure

"""The figures of a report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from esker.core.types import Rows, Vector
from esker_runtime.analysis.dataset import Dataset, Design, Output, Variable
from esker_runtime.analysis.sensitivity import LocalModel
from esker_runtime.plotting.canvas import create_figure, shorten_label
from esker_runtime.plotting.marks import (
    BLACK,
    BLUE,
    GREY,
    MAX_MAGNITUDE,
    MAX_OPTION_LABEL_COUNT,
    MAX_PARALLEL_LINE_COUNT,
    ORANGE,
    RED,
    draw_parallel_coordinates,
    draw_points,
    style_chart,
    thin_rows,
)
from esker_runtime.plotting.workload import Workload

WIDTH = 11  # inches
STATUS_COLORS = frozendict(infeasible=ORANGE, feasible=BLUE)
MAX_OBJECTIVE_COUNT = 6
SLICE_STEP_COUNT = 3


def compute_best_values(data: Dataset) -> Vector:
    """Return the best feasible value after each evaluation, or NaN before the first."""
    costs = np.where(data.columns["status"] == "feasible", data.compute_costs()[:, 0], np.nan)
    return data.objectives[0].sign * np.fmin.accumulate(costs)


def plot_progress(data: Dataset, estimate: float | None) -> Any:
    """Every evaluation in order. With one objective and no `estimate`, also the convergence."""
    objectives = data.objectives[:MAX_OBJECTIVE_COUNT]
    numbers = np.arange(1.0, len(data.points) + 1)
    best_values = compute_best_values(data).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    gaps = abs(best_values - best_values[-1])
    has_gaps = len(objectives) == 1 and estimate is None and (gaps > 0).any()
    figure = create_figure(WIDTH, 3.7)
    ratios = [3, 2] if has_gaps else [1] * len(objectives)
    charts = figure.subplots(1, len(ratios), width_ratios=ratios, squeeze=False)[0]
    for chart, objective in zip(charts, objectives, strict=False):
        style_chart(chart, shorten_label(objective.name), xlabel="evaluation")
        _draw_evaluations(chart, data, numbers, objective)
    if estimate is not None:
        charts[0].axhline(estimate, color=BLACK, label="estimate at the recommended design")
    elif len(objectives) == 1 and not np.isnan(best_values[-1]):
        charts[0].step(numbers, best_values, where="post", color=BLACK, label="best so far")
    if has_gaps:
        style_chart(charts[1], "best so far: gap to the latest best", xlabel="evaluation")
        gaps = np.where(gaps > 0, gaps.clip(1 / MAX_MAGNITUDE, MAX_MAGNITUDE), np.nan)
        charts[1].step(numbers, gaps, where="post", color=BLACK)
        charts[1].set(yscale="log", xlim=charts[0].get_xlim())
    _add_legend(figure)
    return figure


def plot_local_slices(
    data: Dataset, design: Design, local: LocalModel, indices: Rows, values: Vector
) -> Any:
    """One row per output, whose `values` at the design are given, and one column per variable."""
    figure = create_figure(WIDTH, 0.6 + 1.7 * len(values))
    charts = figure.subplots(len(values), len(indices), sharex="col", sharey="row", squeeze=False)
    bands = []
    for column, index in zip(charts.T, indices, strict=True):
        variable, center, step = local.variables[index], local.center[index], local.steps[index]
        positions = center + step * np.linspace(-SLICE_STEP_COUNT, SLICE_STEP_COUNT, 25)
        x = variable.to_value(positions).clip(variable.lower, variable.upper)
        displacements = np.zeros((len(x), len(local.variables)))
        displacements[:, index] = (variable.to_position(x) - center) / step
        changes, errors = local.predict_changes(displacements)
        for j, (chart, value) in enumerate(zip(column, values, strict=True)):
            style_chart(chart)
            y = value + changes[:, j]
            chart.plot(x, y, color=BLUE)
            bands.append((chart, x, y - errors[:, j], y + errors[:, j]))
            chart.plot(design.point[local.indices[index]], value, "o", color=RED, markersize=5)
            chart.locator_params(nbins=4)
            chart.ticklabel_format(scilimits=(-3, 5))
        column[-1].set_xlabel(shorten_label(variable.name, 20), labelpad=12)
    for row, output in zip(charts, local.outputs, strict=False):
        row[0].set_ylabel(shorten_label(output.name, 20))
        row[0].set_ylim(row[0].get_ylim())
        for chart in row:
            for limit in output.limit.values():
                chart.axhline(limit, color=ORANGE, linestyle="--", linewidth=1.2)
    for chart, *band in bands:  # after the axis limits are fixed, which a wide band would dominate
        chart.fill_between(*band, color=BLUE, alpha=0.15, linewidth=0)
    return figure


def plot_marginals(data: Dataset, design: Design, indices: Sequence[int]) -> Any:
    """The first objective of every evaluation against each variable."""
    column_count = len(indices) if len(indices) <= 4 else math.ceil(len(indices) / 2)
    row_count = math.ceil(len(indices) / column_count)
    figure, objective = create_figure(WIDTH, 0.5 + 2.4 * row_count), data.objectives[0]
    for number, index in enumerate(indices):
        chart = figure.add_subplot(row_count, column_count, number + 1)
        variable = data.variables[index]
        style_chart(chart, xlabel=shorten_label(variable.name, 24))
        chart.set_xscale("log" if variable.is_log else "linear")
        _draw_evaluations(chart, data, data.points[:, index], objective)
        x, y = np.clip(
            [design.point[index], objective.values[design.row]], -MAX_MAGNITUDE, MAX_MAGNITUDE
        )
        chart.plot(x, y, "*", color=BLACK, markersize=10, label="the design")
        chart.tick_params(axis="x", which="minor", labelbottom=variable.upper < 10 * variable.lower)
        if 0 < len(variable.options) <= MAX_OPTION_LABEL_COUNT:
            labels = [shorten_label(option, 12) for option in variable.options]
            chart.set_xticks(range(len(labels)), labels, rotation=30 * (len(labels) > 4))
            chart.set_xlim(-0.5, len(labels) - 0.5)
        if not variable.options and math.isfinite(width := variable.compute_width()):
            limits = variable.to_position(np.array([variable.lower, variable.upper], float))
            chart.set_xlim(variable.to_value(limits + 0.04 * np.array([-width, width])))
        if number % column_count:
            chart.tick_params(axis="y", which="both", labelleft=False)
        else:
            chart.set_ylabel(shorten_label(objective.name))
    _add_legend(figure)
    return figure


def plot_parallel_coordinates(data: Dataset, ranked_rows: Rows, indices: Sequence[int]) -> Any:
    """`ranked_rows` starts with the highlighted design."""
    rows = thin_rows(ranked_rows, MAX_PARALLEL_LINE_COUNT)[::-1]
    axes = [_create_axis(data.variables[index], data.points[rows, index]) for index in indices]
    for output in [*data.constraints[:3], *data.objectives[:3]]:
        variable = Variable(output.name, -math.inf, math.inf, _spans_decades(output.values[rows]))
        axes.append(_create_axis(variable, output.values[rows]))
    figure = create_figure(WIDTH, 3.8)
    draw_parallel_coordinates(figure.add_subplot(), axes, np.linspace(1, 0, len(rows)), True)
    return figure


def plot_workload(workload: Workload) -> Any:
    figure, durations = create_figure(WIDTH, 2.8), workload.durations
    histogram, timeline = figure.subplots(1, 2, width_ratios=[2, 3])
    unit, factor = _choose_time_unit(workload.median_duration)
    style_chart(histogram, "durations", xlabel=unit, ylabel="calls")
    lower, upper = 0.99 * durations.min() / factor, 1.01 * durations.max() / factor
    is_log = upper > 30 * lower
    edges = np.geomspace(lower, upper, 41) if is_log else np.linspace(lower, upper, 41)
    histogram.stairs(np.histogram(durations / factor, edges)[0], edges, fill=True, color=BLUE)
    histogram.set_xscale("log" if is_log else "linear")
    unit, factor = _choose_time_unit(workload.elapsed_seconds)
    style_chart(timeline, "busy workers", xlabel=f"elapsed {unit}")
    timeline.stairs(workload.busy_counts, workload.bin_edges / factor, fill=True, color=BLUE)
    if worker_count := workload.worker_count:
        timeline.axhline(worker_count, color=GREY, linestyle="--")
        timeline.set_ylim(0, 1.05 * max(worker_count, workload.busy_counts.max()))
    return figure


def _draw_evaluations(chart: Any, data: Dataset, x: Vector, objective: Output) -> None:
    """Outliers become triangles at the edge, and failures ticks above the values."""
    x, values = (each.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) for each in (x, objective.values))
    lower, upper, is_log = _choose_value_range(data, values, objective.sign)
    chart.set_yscale("log" if is_log else "linear")
    for status, color in STATUS_COLORS.items():
        rows = data.find_rows(status)
        is_low, is_high = values[rows] < lower, values[rows] > upper
        label = f"{status if data.constraints else 'successful'} ({len(rows):,})"
        for marker, mask in (("o", ~is_low & ~is_high), ("v", is_low), ("^", is_high)):
            if mask.any():
                y = values[rows[mask]].clip(lower, upper)
                size = 3.5 if marker == "o" else 5
                draw_points(
                    chart, x[rows[mask]], y, color, size, alpha=0.75, label=label, marker=marker
                )
                label = "_"
    if len(rows := data.find_rows("failed")):
        style = {"marker": "|", "markeredgewidth": 1, "label": f"failed ({len(rows):,})"}
        y = np.full(len(rows), 0.975)
        draw_points(chart, x[rows], y, RED, 7, transform=chart.get_xaxis_transform(), **style)
        chart.margins(y=0.09)
    if not np.isfinite(values).any():
        chart.set_yticks([])


def _choose_value_range(data: Dataset, values: Vector, sign: int) -> tuple[float, float, bool]:
    """Return limits without the outliers, but with the best feasible value, and if logarithmic."""
    valid = values[data.find_rows("feasible", "infeasible")]
    if not len(valid) or _spans_decades(valid):
        positive = valid[valid > 0]
        return positive.min(initial=MAX_MAGNITUDE), MAX_MAGNITUDE, bool(len(valid))
    distinct = np.unique(valid)
    low, high = np.quantile(distinct, [0.1, 0.9])
    best = sign * (sign * values[data.find_rows("feasible")]).min(
        initial=sign * distinct[len(distinct) // 2]
    )
    return min(low - (high - low), best), max(high + (high - low), best), False


def _spans_decades(values: Vector) -> bool:
    positive = values[values > 0].clip(max=MAX_MAGNITUDE)
    return bool(
        len(positive) and values.min() >= 0 and np.quantile(positive, 0.98) > 300 * positive.min()
    )


def _create_axis(variable: Variable, values: Vector) -> tuple[Variable, Vector]:
    values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)  # NaN leaves a gap in its line
    if variable.is_log:
        values = np.maximum(values, values[values > 0].min(initial=MAX_MAGNITUDE))
    limits = (variable.lower, variable.upper)
    extremes = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    lower, upper = limits if np.isfinite(limits).all() else extremes
    label = shorten_label(variable.name, 20)
    return variable._replace(name=label, lower=lower, upper=upper), values


def _choose_time_unit(seconds: float) -> tuple[str, float]:
    units = (("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0))
    return next((unit for unit in units if seconds > 2 * unit[1]), ("milliseconds", 1e-3))


def _add_legend(figure: Any) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=5,
        frameon=False,
        fontsize=9,
        markerscale=1.5,
    )

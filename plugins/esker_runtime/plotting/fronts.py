"""Draw Pareto fronts, and their hypervolume over the evaluations."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import moocore

from esker.core.types import Points, Rows, Vector
from esker.errors import InputError
from esker_runtime.analysis.dataset import Variable
from esker_runtime.plotting.canvas import create_figure, escape_label, shorten_label
from esker_runtime.plotting.marks import (
    GREY,
    MAX_PARALLEL_LINE_COUNT,
    draw_parallel_coordinates,
    draw_points,
    style_chart,
    thin_rows,
)
lazy from esker_plugins.multiobjective.ordering import complete_reference, compute_hypervolume

MAX_SAMPLE_COUNT = 60  # of the hypervolume


class FrontTrace(NamedTuple):
    """Feasible points that include the front, and when they were evaluated."""

    names: Sequence[str]
    signs: Vector
    reference: Vector  # in the user's units, and NaN where none was given
    values: Points  # in the user's units
    numbers: Vector  # the evaluation count at each row of `values`
    evaluation_count: int

    @classmethod
    def from_history(cls, history: Mapping[str, Any]) -> FrontTrace:
        arrays = (history[key] for key in ("signs", "reference", "front", "front_at"))
        signs, reference, values, numbers = arrays
        names = history["objectives"].tolist()
        return cls(names, signs, reference, values, numbers, int(history["front_end"]))

    def find_front_rows(self) -> Rows:
        """In the order of the first objective."""
        if not len(costs := self.signs * self.values):
            return np.empty(0, int)
        rows = np.flatnonzero(moocore.is_nondominated(costs))
        order: Rows = np.argsort(costs[rows, 0], kind="stable")
        return rows[order]

    def compute_hypervolumes(self, reference: Vector) -> tuple[Vector, Vector]:
        """Return evaluation counts and the hypervolume at each, for the minimised `reference`."""
        sample_count = MAX_SAMPLE_COUNT if len(self.names) <= 3 else MAX_SAMPLE_COUNT // 4
        counts = np.unique(np.linspace(0, self.evaluation_count, sample_count).round())
        costs, volumes = self.signs * self.values, [0.0]
        front = costs[:0]
        for start, end in itertools.pairwise(counts):
            arrivals = costs[(self.numbers <= end) & ((self.numbers > start) | (start == 0))]
            if len(arrivals):
                front = moocore.filter_dominated(np.vstack((front, arrivals)))
            volumes.append(compute_hypervolume(front, reference) if len(arrivals) else volumes[-1])
        return counts, np.array(volumes)


def plot_fronts(
    traces: Mapping[str, FrontTrace], show_dominated: bool = False, extra_chart_count: int = 0
) -> Any:
    """Return a figure of the fronts, and of their hypervolumes up to one common reference.

    Its last `extra_chart_count` charts are empty.
    """
    first = next(iter(traces.values()))
    if len({(*trace.names, *trace.signs) for trace in traces.values()}) > 1:
        raise InputError("These runs have different objectives. Plot them separately.")
    m = len(first.names)
    labels = [
        f"{shorten_label(name)} ({'min' if sign > 0 else 'max'})"
        for name, sign in zip(first.names, first.signs, strict=True)
    ]
    heights = [4.4, *[2.4] * ((m > 2) + extra_chart_count)]
    figure = create_figure(11, sum(heights))
    grid = figure.add_gridspec(len(heights), m if m <= 3 else 1, height_ratios=heights)
    charts = [figure.add_subplot(grid[0, j]) for j in range(3 if m == 3 else 1)]
    volume_chart = figure.add_subplot(grid[0, 1] if m == 2 else grid[1, :])
    for row in range(len(heights) - extra_chart_count, len(heights)):
        style_chart(figure.add_subplot(grid[row, :]), xlabel="evaluations")
    fronts = [trace.values[trace.find_front_rows()] for trace in traces.values()]
    if m > 3:
        _draw_parallel_fronts(charts[0], labels, fronts)
    for chart, pair in zip(charts, [[0, 1], [0, 2], [1, 2]] * (m <= 3), strict=False):
        style_chart(chart, xlabel=labels[pair[0]], ylabel=labels[pair[1]])
        for index, front in enumerate(fronts):
            x, y = front[:, pair].T
            draw_points(chart, x, y, f"C{index}", size=4.5, zorder=3, gid="front")
        if show_dominated and len(first.values):
            chart.set(xlim=chart.get_xlim(), ylim=chart.get_ylim())
            x, y = first.values[:, pair].T
            draw_points(chart, x, y, GREY)
        for draw_line, value in zip(
            (chart.axvline, chart.axhline), first.reference[pair], strict=True
        ):
            if not math.isnan(value):
                draw_line(value, color="0.4", linestyle="--", linewidth=0.9)
    sizes = " and ".join(f"{len(front):,}" for front in fronts)
    charts[0].set_title(f"Pareto front: {sizes} points", loc="left", fontsize=10)
    _draw_hypervolumes(volume_chart, traces, first.signs * np.vstack(fronts))
    return figure


def _draw_parallel_fronts(chart: Any, labels: list[str], fronts: list[Points]) -> None:
    values = np.vstack(fronts)
    if not len(values):
        return
    runs = np.repeat(np.arange(len(fronts)), list(map(len, fronts)))
    rows = thin_rows(np.arange(len(values)), MAX_PARALLEL_LINE_COUNT)
    axes = [
        (Variable(label, column.min(), column.max()), column[rows])
        for label, column in zip(labels, values.T, strict=True)
    ]
    colors = [f"C{run}" for run in runs[rows]] if len(fronts) > 1 else np.linspace(0, 1, len(rows))
    draw_parallel_coordinates(chart, axes, colors)


def _draw_hypervolumes(chart: Any, traces: Mapping[str, FrontTrace], costs: Points) -> None:
    first = next(iter(traces.values()))
    reference = complete_reference(costs, first.signs * first.reference)
    style_chart(chart, "hypervolume", xlabel="evaluations")
    for index, (name, trace) in enumerate(traces.items()):
        counts, volumes = trace.compute_hypervolumes(reference)
        chart.plot(counts, volumes, color=f"C{index}", label=escape_label(name))
    if len(costs):
        text = ", ".join(f"{value:.4g}" for value in (first.signs * reference)[:8])
        suffix = ", …" * (len(reference) > 8)
        chart.set_title(f"reference point ({text}{suffix})", loc="right", fontsize=8)
    if len(traces) > 1:
        chart.legend(fontsize=8)

"""Drawing primitives that keep a figure small for any number of evaluations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from esker.core.types import Rows, Vector
from esker_runtime.analysis.dataset import Variable
from esker_runtime.errors import import_optional_dependency
from esker_runtime.plotting.canvas import shorten_label

# Distinguishable with the common forms of color blindness.
BLUE, ORANGE, RED, GREY, BLACK = "#1f77b4", "#e69f00", "#c0262d", "#b8bfc7", "#1c2128"
MAX_VECTOR_POINT_COUNT = 150  # a larger set becomes a bitmap within a vector figure
MAX_OPTION_LABEL_COUNT = 12
MAX_PARALLEL_LINE_COUNT = 150
MAX_MAGNITUDE = 1e100  # matplotlib's scales overflow near the largest float


def style_chart(chart: Any, title: str = "", **labels: str) -> None:
    chart.set_title(title, loc="left", fontsize=10)
    chart.set(**labels)
    chart.grid(alpha=0.25)
    chart.spines[["top", "right"]].set_visible(False)
    chart.tick_params(labelsize=8.5, which="both")


def draw_points(chart: Any, x: Vector, y: Any, color: str, size: float = 3.5, **style: Any) -> None:
    size *= 0.5 if len(x) > 5000 else 1
    style = {"marker": "o", "markeredgewidth": 0, "linestyle": "none"} | style
    is_dense = len(x) > MAX_VECTOR_POINT_COUNT
    chart.plot(x, y, color=color, markersize=size, rasterized=is_dense, **style)


def thin_rows(rows: Rows, max_count: int) -> Rows:
    """Return evenly spaced entries, with the first and the last."""
    indices: Rows = np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round().astype(int)
    return rows[indices]


def draw_parallel_coordinates(
    chart: Any, axes: Sequence[tuple[Variable, Vector]], colors: Any, has_highlight: bool = False
) -> None:
    """Each axis is a variable with finite bounds and an escaped name, and its value in each row.

    `colors` are names, or numbers from 0 (dark) to 1. The highlight is the last row.
    """
    collections = import_optional_dependency("matplotlib.collections", "plot")
    heights = np.column_stack([_normalize_values(*axis) for axis in axes])
    segments = np.stack(np.broadcast_arrays(np.arange(len(axes)), heights), axis=-1)
    is_named = isinstance(colors, list)
    style = {"colors": colors} if is_named else {"array": colors, "clim": (0, 1.1)}
    chart.add_collection(collections.LineCollection(segments, linewidths=0.8, alpha=0.5, **style))
    if has_highlight:
        chart.plot(*segments[-1].T, color=RED, linewidth=2, marker="o", markersize=4)
    for index, (axis, _) in enumerate(axes):
        chart.plot([index, index], [0, 1], color=BLACK, linewidth=0.8)
        if 1 < len(axis.options) <= MAX_OPTION_LABEL_COUNT:
            box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
            for number, option in enumerate(axis.options):
                height, label = number / axis.upper, shorten_label(option, 14)
                chart.text(index + 0.03, height, label, fontsize=8, va="center", bbox=box)
        elif not axis.options:
            chart.text(index, 1.02, f"{axis.upper:.4g}", fontsize=8, ha="center", va="bottom")
            chart.text(index, -0.02, f"{axis.lower:.4g}", fontsize=8, ha="center", va="top")
    labels = [axis.name for axis, _ in axes]
    is_crowded = len(axes) * max(map(len, labels)) > 110
    rotation = {"rotation": 25, "ha": "right"} if is_crowded else {}
    chart.set_xticks(range(len(axes)), labels, fontsize=9, **rotation)
    chart.set(xlim=(-0.3, len(axes) - 0.6), ylim=(-0.08, 1.08), yticks=[])
    chart.tick_params(length=0)
    chart.spines[:].set_visible(False)


def _normalize_values(axis: Variable, values: Vector) -> Vector:
    if not 0 < (width := axis.compute_width()) < math.inf:
        return np.full(len(values), 0.5)
    heights: Vector = (axis.to_position(values) - axis.to_position(axis.lower)) / width
    return heights.clip(0, 1)

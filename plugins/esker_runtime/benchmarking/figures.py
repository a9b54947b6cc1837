"""The figure of a benchmark."""

from typing import Any

import numpy as np

from esker_runtime.benchmarking.scores import compute_speedup
from esker_runtime.benchmarking.targets import Group
from esker_runtime.plotting.canvas import create_figure, escape_label


def plot_benchmark(groups: list[Group]) -> Any:
    """For each n, plot the distributions of the run times, and the speed-ups."""
    dimensions, solvers = list(dict.fromkeys(group.n for group in groups)), list(groups[0].hits)
    figure = create_figure(12, max(4, 0.3 * len(solvers)) * len(dimensions))
    rows = figure.subplots(len(dimensions), 2, squeeze=False, width_ratios=[3, 2])
    for n, (distribution_axes, speedup_axes) in zip(dimensions, rows, strict=True):
        selected = [group for group in groups if group.n == n]
        for index, solver in enumerate(solvers):
            _draw_distribution(distribution_axes, selected, solver, f"C{index}")
            ratio, low, high = compute_speedup(selected, solver, solvers[0])
            errors = [[ratio - low], [high - ratio]]
            speedup_axes.errorbar(ratio, index, xerr=errors, fmt="o", color=f"C{index}", capsize=3)
        distribution_axes.set(xscale="log", ylim=(0, 1.02), title=f"n = {n}")
        distribution_axes.set(xlabel="evaluations", ylabel="fraction of targets reached")
        speedup_axes.axvline(1, color="0.5", linewidth=0.8)
        speedup_axes.set_yticks(range(len(solvers)), list(map(escape_label, solvers)))
        speedup_axes.set(xlim=(0, None), xlabel="speed-up over the first, with 95% interval")
        speedup_axes.invert_yaxis()
    return figure


def _draw_distribution(axes: Any, groups: list[Group], solver: str, color: str) -> None:
    hits = np.sort(np.concatenate([group.hits[solver].ravel() for group in groups]))
    steps = np.r_[1, hits[np.isfinite(hits)], max(group.budget for group in groups)]
    axes.step(steps, hits.searchsorted(steps, "right") / len(hits), where="post", color=color)

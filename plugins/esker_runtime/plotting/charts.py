"""The history of one or several runs, as a matplotlib figure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from esker.errors import InputError, suggest_name
from esker_runtime.plotting.canvas import (
    add_fallback_fonts,
    create_figure,
    escape_label,
    shorten_label,
)
from esker_runtime.plotting.fronts import FrontTrace, plot_fronts
from esker_runtime.plotting.marks import MAX_MAGNITUDE
from esker_runtime.session.history import COLUMNS

type History = Mapping[str, Any]

MAX_LEGEND_COUNT, MAX_LINE_COUNT = 10, 40  # in variables
FRONT_KEYS = ("front_at", "objectives", "signs", "reference")
NON_SIGNAL_KEYS = (*COLUMNS, *FRONT_KEYS, "mean_at", "axes_at", "condition", "names", "is_log")


def plot_histories(histories: Mapping[str, History], signals: Sequence[str] = ()) -> Any:
    """Return one figure of the named histories, with an additional chart for each signal."""
    signals = [signals] if isinstance(signals, str) else signals
    signal_names = {name for history in histories.values() for name in _get_signal_names(history)}
    for name in signals:
        if name not in signal_names:
            raise InputError(
                f'No part of this run publishes "{name}". {suggest_name(name, signal_names)}'
            )
    traces = {n: FrontTrace.from_history(h) for n, h in histories.items() if "front" in h}
    if not traces:
        return add_fallback_fonts(_plot_distributions(histories, signals))
    if len(traces) < len(histories):
        raise InputError(
            "Some of these runs have one objective, and some several. Plot them separately."
        )
    figure = plot_fronts(traces, extra_chart_count=len(signals))
    charts = figure.axes[len(figure.axes) - len(signals) :]
    for chart, signal in zip(charts, signals, strict=True):
        chart.set_title(escape_label(signal), loc="left", fontsize=10)
    for index, history in enumerate(histories.values()):
        _draw_signals(charts, history, signals, f"C{index}")
    return add_fallback_fonts(figure)


def plot_diagnostics(history: History) -> Any:
    """Return the charts of the search distribution, or None if the run has not used one."""
    if not np.isfinite(history["sigma"]).any():
        return None
    figure = _plot_distributions({"": history}, ())
    charts = [chart for chart in figure.axes[1:] if _has_data(chart)]
    grid = figure.add_gridspec(math.ceil(len(charts) / 2), 2)
    for chart in set(figure.axes) - set(charts):
        chart.remove()
    for index, chart in enumerate(charts):
        chart.set_subplotspec(grid[index])
        for line in chart.lines if len(chart.lines) >= MAX_LEGEND_COUNT else ():
            line.set_rasterized(True)
    figure.set_figheight(0.3 + 2.3 * grid.nrows)
    return figure


def _plot_distributions(histories: Mapping[str, History], signals: Sequence[str]) -> Any:
    row_count = 3 + math.ceil(len(signals) / 2)
    figure = create_figure(11, 2.9 * row_count)
    charts = [figure.add_subplot(row_count, 2, index + 1) for index in range(6 + len(signals))]
    values = _choose_value_scale(list(histories.values()))
    titles = [
        values.title,
        "step size σ",
        "axis lengths of σ² C",
        "condition of C",
        "mean",
        "standard deviation",
    ]
    for index, (chart, title) in enumerate(zip(charts, [*titles, *signals], strict=True)):
        chart.set_title(escape_label(title), loc="left", fontsize=10)
        chart.set_yscale("linear" if index == 4 or index > 5 else "log")
        chart.grid(alpha=0.25)
        if index:
            chart.sharex(charts[0])
    for index, (name, history) in enumerate(histories.items()):
        color, is_single_run = f"C{index}", len(histories) == 1
        _draw_scalars(charts, history, values, signals, color, None if is_single_run else name)
        _draw_covariance(charts[2], charts[3], history, color)
        _draw_variables(charts[4], charts[5], history, None if is_single_run else color)
        _mark_restarts(charts, history, "0.4" if is_single_run else color)
    charts[0].legend(fontsize=8)
    for chart in charts:
        if not _has_data(chart):
            chart.set(yscale="linear", yticks=[])
            chart.text(
                0.5, 0.5, "not in use, or not recorded", ha="center", transform=chart.transAxes
            )
    figure.supxlabel("evaluations (dotted lines mark restarts)", fontsize=10)
    return figure


def _has_data(chart: Any) -> bool:
    return any(np.isfinite(line.get_ydata()).any() for line in chart.lines if not line.get_gid())


def _get_signal_names(history: History) -> list[str]:
    """Return the names of the scalars that the parts of a run have published."""
    return [name for name in history if name not in NON_SIGNAL_KEYS and history[name].ndim == 1]


class ValueScale:
    """Maps values to a log axis: unchanged if they converge to 0, else as the gap to the best."""

    def __init__(self, best: float, sign: int, is_gap: bool) -> None:
        self.floor = np.nan  # where a gap of 0 is drawn
        self.origin, self.sign = (best, sign) if is_gap else (0.0, 1)
        self.title = f"value: gap to the best, {best:.6g}" if is_gap else "value"

    @np.errstate(over="ignore")
    def __call__(self, values: Any) -> Any:
        gaps = self.sign * (values - self.origin)
        gaps = np.where(np.isfinite(values), np.minimum(gaps, MAX_MAGNITUDE), np.nan)
        return np.where(gaps == 0, self.floor, _mask_nonpositive(gaps))


def _choose_value_scale(histories: list[History]) -> ValueScale:
    histories = [history for history in histories if len(history["best"])]
    bests = [history["best"][np.isfinite(history["best"])] for history in histories]
    if not (bests := [best for best in bests if len(best)]):
        return ValueScale(0, 1, is_gap=False)
    sign = -1 if histories[0]["maximize"] else 1
    if any(history["maximize"] != histories[0]["maximize"] for history in histories):
        raise InputError("Some of these runs maximise and some minimise. Plot them separately.")
    best, first = min((sign * b).min() for b in bests), max(sign * b[0] for b in bests)
    converges_to_zero = sign > 0 and 0 <= best <= 1e-4 * first
    scale = ValueScale(sign * best, sign, is_gap=not converges_to_zero)
    gaps = scale(np.concatenate([each[key] for each in histories for key in ("best", "median")]))
    scale.floor = np.nan_to_num(np.fmin.reduce(gaps) / 10, nan=1e-16)
    return scale


def _draw_scalars(
    charts: list[Any],
    history: History,
    values: ValueScale,
    signals: Sequence[str],
    color: str,
    name: str | None,
) -> None:
    counts = history["evaluations"]
    charts[0].plot(counts, values(history["best"]), color=color, label=escape_label(name or "best"))
    median = {"label": "median"} if name is None else {}
    charts[0].plot(
        counts, values(history["median"]), color=color, alpha=0.35, linewidth=1, **median
    )
    charts[1].plot(counts, history["sigma"], color=color)
    _draw_signals(charts[6:], history, signals, color)


def _draw_signals(charts: list[Any], history: History, signals: Sequence[str], color: str) -> None:
    for chart, signal in zip(charts, signals, strict=True):
        if signal in history:
            chart.plot(history["evaluations"], history[signal], color=color, linewidth=1)


def _draw_covariance(lengths: Any, condition: Any, history: History, color: str) -> None:
    if "axes" in history:
        counts, axes = history["axes_at"], history["axes"]
        columns = np.unique(np.linspace(0, axes.shape[1] - 1, MAX_LINE_COUNT).round().astype(int))
        marker = "." if len(counts) < 8 else None
        lengths.plot(
            counts, _mask_nonpositive(axes[:, columns]), color=color, linewidth=0.8, marker=marker
        )
        condition.plot(counts, _mask_nonpositive(history["condition"]), color=color, marker=marker)


def _draw_variables(means: Any, deviations: Any, history: History, color: str | None) -> None:
    if "mean" not in history:
        return
    counts, names = history["mean_at"], history["names"].tolist()
    is_inactive = counts < history["evaluations"][np.isfinite(history["sigma"])].min(
        initial=counts[-1] + 1
    )
    # Variables of very different magnitudes would hide each other.
    mean = np.where(
        history["is_log"], np.log10(_mask_nonpositive(history["mean"])), history["mean"]
    )
    magnitudes = np.nan_to_num(abs(mean)).max(axis=0)[:MAX_LINE_COUNT]
    if (
        magnitudes.max() > 30 * np.median(magnitudes) > 0
        or magnitudes.max() > 100 * magnitudes.min() > 0
    ):
        means.set_yscale(
            "symlog", linthresh=10.0 ** math.floor(math.log10(magnitudes[magnitudes > 0].min()))
        )
    for j, name in enumerate(names[:MAX_LINE_COUNT]):
        label = "log₁₀ " * bool(history["is_log"][j]) + shorten_label(name)
        means.plot(counts, mean[:, j], color=color, linewidth=1, label=label)
        deviation = _mask_nonpositive(history["deviations"][:, j]) / (
            math.log(10) if history["is_log"][j] else 1
        )
        deviations.plot(
            counts, np.where(is_inactive, np.nan, deviation), color=color, linewidth=1, label=label
        )
    if color is None and len(names) <= MAX_LEGEND_COUNT:
        deviations.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    if len(names) > MAX_LINE_COUNT:
        means.set_title(f"the first {MAX_LINE_COUNT} of {len(names)}", loc="right", fontsize=8)


def _mark_restarts(charts: list[Any], history: History, color: str) -> None:
    for count in history["evaluations"][1:][np.diff(history["run"]) > 0]:
        for chart in charts:
            chart.axvline(count, color=color, linestyle=":", linewidth=0.8, gid="restart")


def _mask_nonpositive(values: Any) -> Any:
    return np.where((values > 0) & np.isfinite(values), values, np.nan)

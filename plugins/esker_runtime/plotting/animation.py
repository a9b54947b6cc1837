"""A GIF of runs in two variables, side by side and synchronized by evaluation count."""

import bisect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from esker.core.types import Points, Vector
from esker.errors import InputError
from esker_runtime.errors import import_optional_dependency
from esker_runtime.plotting.canvas import add_fallback_fonts, create_figure, escape_label
from esker_runtime.problem.evaluation import as_evaluation
from esker_runtime.session.distribution import get_mean_point
from esker_runtime.session.session import Session
from esker_runtime.session.summary import summarize_session

NO_POINTS = np.empty((0, 2))
ANGLES = np.linspace(0, 2 * np.pi, 61)
CIRCLE = np.column_stack((np.cos(ANGLES), np.sin(ANGLES)))


class Snapshot(NamedTuple):
    """One generation."""

    evaluation_count: int
    best_value: float
    mean: Vector
    ellipse: Points  # two standard deviations from the mean
    samples: Points
    selected: Points


def record_snapshots(objective: Callable[[Any], Any], session: Session) -> list[Snapshot]:
    """Run `session` until it stops, and return a snapshot of each generation."""
    if np.shape(_get_mean(session)) != (2,) or session.state.n != 2:
        raise InputError("An animation requires exactly two free, continuous variables.")
    snapshots = []
    while not session.stop:
        state, generation, samples = session.state, session.generation, []
        loop_search, loop_generation = session.run.builder.latest_loop, state.generation
        mean = _get_mean(session)
        ellipse = mean + 2 * state.scale * state.model.transform(CIRCLE.copy())
        while session.generation == generation and not session.stop:
            samples.append(points := session.ask())
            session.tell(points, [objective(x.copy()) for x in points])
        result, selected = summarize_session(session), NO_POINTS
        if loop_search and state.generation > loop_generation and state.weights:
            parents = state.x[: state.weights.parent_count]
            selected = session.decode(loop_search.map_samples(parents))
        elif not session.stop:  # a layer issued the points, so the distribution is inactive
            mean, ellipse = result["x"], NO_POINTS
        points = np.concatenate(samples)
        snapshots.append(Snapshot(result["nfev"], result["fun"], mean, ellipse, points, selected))
    return snapshots


def write_gif(
    path: str,
    objective: Callable[[Any], Any],
    runs: Mapping[str, list[Snapshot]],
    bounds: Points,
    frame_count: int,
    grid_size: int,
    maximize: bool,
) -> None:
    """`bounds` is [lower, upper]. The contours cost `grid_size`² evaluations within them."""
    figure = create_figure(3.1 * len(runs), 3.4)
    figure.set_dpi(90)
    backend = import_optional_dependency("matplotlib.backends.backend_agg", "plot")
    canvas, pillow = (
        backend.FigureCanvasAgg(figure),
        import_optional_dependency("PIL.Image", "plot"),
    )
    view = _compute_view(
        [snapshot for snapshots in runs.values() for snapshot in snapshots], bounds
    )
    axes = np.linspace(view[0], view[1], grid_size).T
    ranks = _compute_ranks(
        np.array([[_evaluate_point(objective, (x, y)) for x in axes[0]] for y in axes[1]])
    )
    ranks, panels = 1 - ranks if maximize else ranks, []
    for index, (name, snapshots) in enumerate(runs.items()):
        chart = figure.add_subplot(1, len(runs), index + 1, xlim=view[:, 0], ylim=view[:, 1])
        # Levels by rank suit any function, and the square root puts more of them near its minimum.
        chart.contourf(
            *axes, np.sqrt(ranks), np.linspace(0, 1, 11), cmap="Greys", vmin=-0.05, vmax=2.4
        )
        panels.append(Panel(chart, name, snapshots))
    images, max_count = [], max(snapshots[-1].evaluation_count for snapshots in runs.values())
    for evaluation_count in np.unique(np.linspace(1, max_count, frame_count).round()):
        for panel in panels:
            panel.draw_frame(evaluation_count)
        add_fallback_fonts(figure)
        canvas.draw()
        figure.set_layout_engine("none")  # or the panels would jitter
        images.append(pillow.fromarray(np.array(canvas.buffer_rgba())[..., :3]))
    palette = images[len(images) // 8].quantize(128, method=0, kmeans=2)
    first, *rest = (image.quantize(palette=palette, dither=0) for image in images)
    first.save(
        path, "GIF", save_all=True, append_images=rest, duration=[*[160] * len(rest), 1500], loop=0
    )


class Panel:
    def __init__(self, chart: Any, name: str, snapshots: list[Snapshot]) -> None:
        self.chart, self.name, self.snapshots = chart, name, snapshots
        chart.tick_params(labelsize=7)
        (self.trajectory,) = chart.plot([], [], color="black", linewidth=0.8)
        (self.ellipse,) = chart.plot([], [], color="#d62728", linewidth=1.5)
        (self.samples,) = chart.plot([], [], "o", color="#1f77b4", fillstyle="none", markersize=5)
        (self.selected,) = chart.plot([], [], "o", color="#ff7f0e", markersize=4)

    def draw_frame(self, evaluation_count: float) -> None:
        index = bisect.bisect_left(
            self.snapshots, evaluation_count, key=lambda snapshot: snapshot.evaluation_count
        )
        snapshot = self.snapshots[min(index, len(self.snapshots) - 1)]
        self.trajectory.set_data(*np.transpose([each.mean for each in self.snapshots[: index + 1]]))
        for name in ("ellipse", "samples", "selected"):
            getattr(self, name).set_data(*getattr(snapshot, name).T)
        status = f"{snapshot.evaluation_count} evaluations, best {snapshot.best_value:.3g}"
        caption = f"{escape_label(self.name)}\n{status}"
        self.chart.set_title(caption, fontsize=9, loc="left")


def _get_mean(session: Session) -> Any:
    return session.decode(get_mean_point(session.run)[None])[0]


def _compute_view(snapshots: list[Snapshot], bounds: Points) -> Points:
    """Return axis limits that contain the means and the first samples, with a margin."""
    first = next((snapshot for snapshot in snapshots if len(snapshot.ellipse)), snapshots[0])
    points = np.concatenate(
        [[snapshot.mean for snapshot in snapshots], first.samples, first.ellipse]
    )
    lower, upper = points.min(axis=0), points.max(axis=0)
    margin = np.where(upper > lower, 0.15 * (upper - lower), 1)
    lower, upper = (lower - margin).clip(min=bounds[0]), (upper + margin).clip(max=bounds[1])
    return np.array([lower, upper])


def _evaluate_point(objective: Callable[[Any], Any], point: tuple[float, float]) -> float:
    return float(as_evaluation(objective(np.array(point))).value)


def _compute_ranks(values: Points) -> Any:
    """Return ranks in [0, 1), masked where `values` is not finite."""
    finite_values = np.sort(values[np.isfinite(values)])
    return np.ma.array(
        np.searchsorted(finite_values, values) / max(1, len(finite_values)),
        mask=~np.isfinite(values),
    )

"""The history, and the charts and animations of it."""

import io
import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import esker
from esker import Choice, Float, Int, minimize
from esker_plugins.functions import ellipsoid, rastrigin
from esker_runtime.plotting.animation import record_snapshots
from esker_runtime.plotting.canvas import add_fallback_fonts, create_figure
from esker_runtime.plotting.report_tables import find_correlated_pairs
from esker_runtime.problem.options import Options
from esker_runtime.session.factory import create_session
from support import make_sphere, run_batches

MARKUP_TEXT = "<img src=x onerror=document.title=1>$\\frac"


def test_last_history_row_matches_final_state():
    optimizer = esker.Optimizer([1] * 4, 1, strategy="cma", bounds=(0.5, 9), budget=1604, seed=1)
    run_batches(optimizer, ellipsoid, 20)
    early = optimizer.result
    run_batches(optimizer, ellipsoid, 181)
    history = pickle.loads(pickle.dumps(optimizer.result)).history
    assert (history["evaluations"][-1], history["best"][-1]) == (1604, optimizer.result.fun)
    assert history["sigma"][-1] == optimizer.sigma
    assert np.allclose(history["mean"][-1], optimizer.mean) and history["mean"].min() >= 0.5
    assert history["axes"][-1][::-1] == pytest.approx(
        optimizer.sigma * np.linalg.eigvalsh(optimizer.covariance) ** 0.5
    )
    assert early.history["evaluations"][-1] <= 160


def test_history_size_is_bounded():
    strategy = esker.compose("csa-es", terminator=[], step_size="fixed", popsize=2)
    history = minimize(make_sphere(), [1], strategy=strategy, budget=40_000).history
    assert 256 <= len(history["best"]) <= 512 and len(history["axes"]) <= 128
    assert np.diff(history["evaluations"]).max() < 400


def test_plot_shows_names_signals_and_restarts():
    space = {"_a": Float(-5, 5), MARKUP_TEXT: Float(-5, 5)}
    result = minimize(
        lambda x: rastrigin(np.array([*x.values()]) - 1),
        space=space,
        strategy="ipop-cma",
        budget=3000,
        seed=1,
    )
    figure = result.plot("path_length")
    figure.savefig(io.BytesIO())
    assert len(figure.axes[5].get_legend().get_texts()) == 2
    assert np.array_equal(
        figure.axes[6].lines[0].get_ydata(), result.history["path_length"], equal_nan=True
    )
    marks = [line for line in figure.axes[1].lines if line.get_gid() == "restart"]
    assert len(marks) == result.history["run"][-1] - 1 > 0
    with pytest.raises(esker.InputError, match='"path_length"'):
        result.plot("pathlength")


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        (lambda x: None, {"x0": [0]}),
        (lambda x: 7, {"x0": [0, 0], "maximize": True}),
        (lambda x: x[0], {"x0": [0, 0], "strategy": "cma", "budget": 5000}),
        (lambda x: x["c"], {"space": {"c": Choice([1, 2]), "k": Int(1, 1)}}),
        (make_sphere(), {"x0": np.ones(20_000)}),
    ],
)
def test_degenerate_runs_are_plotted(objective, options):
    runs = [minimize(objective, **{"budget": 60, "seed": 1} | options), esker.Optimizer([0])]
    assert len(esker.plot(*runs).axes[0].get_legend().get_texts()) == 2
    runs[0].plot().savefig(io.BytesIO())


@pytest.mark.parametrize("strategy", ["cma", "cem", "one-plus-one", "auto"])
def test_snapshots_contain_all_samples_and_select_best(strategy):
    options = Options([3, 3], 1, strategy=strategy, bounds=(1, 9), budget=150, seed=1)
    snapshots = record_snapshots(make_sphere(), session := create_session(options))
    assert sum(len(snapshot.samples) for snapshot in snapshots) == session.tracker.evaluation_count
    for snapshot in snapshots[:5] if strategy != "auto" else ():
        assert (
            min(map(make_sphere(), snapshot.selected), default=0)
            <= min(map(make_sphere(), snapshot.samples)) + 1e-9
        )


def test_snapshot_ellipse_is_two_standard_deviations_from_mean():
    session = create_session(Options([3, 3], [1, 5], strategy="cma", budget=12, seed=1))
    first = record_snapshots(make_sphere(), session)[0]
    assert np.linalg.norm((first.ellipse - 3) / [1, 5], axis=1) == pytest.approx(2)


def test_commands_write_image_files(command):
    assert command("animate sphere --strategy cma --strategy cem --frames 4 --seed 1")[0] == 0
    with Image.open("esker.gif") as gif:
        assert gif.n_frames == 4 and gif.width > 1.5 * gif.height
    assert command("animate sphere --x0 1,2,3")[0] == 2
    command("run sphere --budget 50 --store run.db")
    assert command("plot run.db")[0] == 0 and Path("run.png").exists()
    assert command("plot run.db -o run.db")[0] == command("report run.db -o run.db")[0] == 2
    assert (Path(__file__).parents[3] / "docs" / "search.gif").stat().st_size < 1e6


@pytest.mark.parametrize(("strategy", "budget"), [("cma", None), ("auto", 300)])
def test_covariance_gives_correlated_pairs(strategy, budget):
    def objective(x):
        return 100 * (x[0] + x[1]) ** 2 + (x[0] - x[1]) ** 2 + 1e4 * x[2] ** 2 + x[3] ** 2

    history = minimize(objective, [1] * 4, strategy=strategy, budget=budget, seed=1).history
    assert find_correlated_pairs(history)[0] == ("x[0]", "x[1]", pytest.approx(-0.98, abs=0.03))


def test_label_gets_installed_font_that_has_its_characters():
    figure = create_figure(2, 2)
    label = figure.text(0.5, 0.5, "a\u2a0f\u23b0")  # in matplotlib's STIX fonts, not in the default
    add_fallback_fonts(figure).savefig(io.BytesIO())  # a missing glyph is a warning
    assert len(label.get_fontfamily()) > 1


def test_svg_file_has_names_as_text(command):
    names = ["振幅", MARKUP_TEXT[:14] + "\x01"]
    space = dict.fromkeys(names, Float(0, 1))
    minimize(lambda x: sum(x.values()), space=space, strategy="cma", budget=30, store="run.db")
    assert command("plot run.db -o run.svg")[0] == 0
    assert {names[0], names[1][:14]} <= set(
        map(str.strip, ElementTree.parse("run.svg").getroot().itertext())
    )


def compute_distances(x, count):
    return [float(((x - center) ** 2).sum()) for center in np.eye(count, len(x))]


@pytest.mark.parametrize(("count", "scatter_count"), [(2, 1), (3, 3), (4, 0)])
def test_plot_shows_front_and_hypervolume(count, scatter_count):
    options = {"objectives": count, "strategy": "mo-cma", "budget": 400, "seed": 1}
    result = minimize(lambda x: compute_distances(x, count), [0] * 4, 0.5, **options)
    figure = result.plot()
    figure.savefig(io.BytesIO())
    scatters = [line for chart in figure.axes for line in chart.lines if line.get_gid() == "front"]
    assert len(scatters) == scatter_count
    if scatters:
        assert np.array_equal(scatters[0].get_xydata(), result.fun[:, :2])
    else:
        assert len(figure.axes[0].collections[0].get_segments()) == min(len(result.fun), 150)
    counts, volumes = figure.axes[-1].lines[0].get_data()
    assert (counts[-1], volumes[-1]) == (400, pytest.approx(result.hypervolume))
    assert (np.diff(volumes) > -1e-12).all() and 0 < volumes[len(volumes) // 2] < volumes[-1]


def test_front_history_survives_resuming_and_follows_corrections(tmp_path):
    options = {"objectives": {"a": "min", "b": "max"}, "strategy": "mo-cma", "seed": 1}
    for budget in (100, 200):
        result = minimize(
            lambda x: [x @ x, -((x - 1) ** 2).sum()],
            [3, 3],
            1,
            budget=budget,
            store=tmp_path / "run.db",
            **options,
        )
    assert result.history["front_at"].min() < 20  # long since dominated
    volumes = [line.get_ydata() for line in esker.plot(result, tmp_path / "run.db").axes[1].lines]
    assert np.array_equal(*volumes) and volumes[0][-1] == pytest.approx(result.hypervolume)
    with pytest.raises(esker.InputError, match="separately"):
        esker.plot(result, esker.Optimizer([0]))

    optimizer = esker.Optimizer([3, 3], 1, **options)
    optimizer.plot().savefig(io.BytesIO())
    points = optimizer.ask()
    optimizer.tell(points, [[-100, 100]] + [[1, 1]] * (len(points) - 1))
    optimizer.correct(0, [2, 2])
    assert optimizer.result.history["front"].min() > 0

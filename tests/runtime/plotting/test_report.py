"""The HTML report, and the estimates in it."""

import json
import math
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import esker
from esker import Choice, Evaluation, Float, Int, minimize
from esker_runtime.analysis.multipliers import estimate_multipliers
from esker_runtime.analysis.sensitivity import ModelUnavailableError, fit_local_model
from esker_runtime.api.reports import render_report
from esker_runtime.plotting.loading import build_dataset, locate_design
from esker_runtime.plotting.workload import compute_workload, group_failures
from esker_runtime.storage.store.table import read_table

MARKUP_TEXT = "</svg><script>$\\a</script>"
FORMAT_1_STORE = Path(__file__).parents[2] / "compatibility" / "stored" / "format-1.db"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_and_fit(objective, is_noisy=False, **options):
    result = minimize(objective, **{"strategy": "cma", "seed": 1, "store": "run.db"} | options)
    data = build_dataset(table := read_table("run.db"))
    design = locate_design(table, data, result.x, result.fun)
    return data, design, fit_local_model(data, design, data.objectives + data.constraints, is_noisy)


def read_cells(page, table_id):
    table = re.search(f'<table id="{table_id}">.*?</thead>(.*?)</table>', page, re.DOTALL)[1]
    return [re.sub("<[^>]*>", " ", row).split() for row in table.split("</tr>")[:-1]]


@pytest.mark.parametrize("sign", [1, -1])
def test_effects_and_multipliers_match_analytic_values(sign):
    # The minimum of a + b + 3c on a² + b² <= 2 + t is -sqrt(4 + 2t) + 3c, with slope -1/2 in t.
    def objective(x):
        return Evaluation(
            sign * (x["a"] + x["b"] + 3 * x["c"]), [x["a"] ** 2 + x["b"] ** 2 - 2, x["a"] - 9]
        )

    space = {"a": Float(-2, 2), "b": Float(-4, 4), "c": Float(0.1, 10, log=True)}
    data, design, local = run_and_fit(objective, space=space, maximize=sign < 0, budget=1200)
    down, up = local.compute_effects()[0]
    assert up[:, 0] == pytest.approx(sign * np.array([0.04, 0.08, 0.3 * (100**0.01 - 1)]), rel=0.01)
    assert down[:2, 1] == pytest.approx([1.04**2 - 1, 1.08**2 - 1], rel=0.01)
    assert np.isnan(down[2]).all()
    assert [
        (m.limit.name, m.direction, m.gain) for m in estimate_multipliers(data, design, local)
    ] == [
        ("constraint_1", 1, pytest.approx(0.5, rel=0.01)),
        ("c", -1, pytest.approx(3, rel=0.01)),
    ]


def test_equality_multiplier_has_the_direction_that_improves():
    # The minimum of |x|² on x1 + x2 = 2 + t is (2 + t)² / 2.
    options = {"x0": [0, 3], "bounds": (-4, 4), "equalities": lambda x: x.sum() - 2, "budget": 800}
    (multiplier,) = estimate_multipliers(*run_and_fit(lambda x: x @ x, **options))
    assert (multiplier.direction, multiplier.gain) == (-1, pytest.approx(2, rel=0.02))


def test_dependent_constraints_have_no_multipliers():
    fit = run_and_fit(lambda x: Evaluation(x @ x, [1 - x[0], 2 - 2 * x[0]]), x0=[2, 2], budget=600)
    with pytest.raises(ModelUnavailableError, match="dependent"):
        estimate_multipliers(*fit)


def test_noisy_effects_are_within_their_errors():
    generator = np.random.default_rng(1)
    options = {"x0": [1, 1], "bounds": (-5, 5), "budget": 400, "is_noisy": True}
    _, design, local = run_and_fit(lambda x: x @ x + 0.3 * generator.normal(), **options)
    changes, errors = (array[..., 0] for array in local.compute_effects())
    expected = (design.point + np.outer([-1, 1], local.steps)) ** 2 - design.point**2
    assert local.step_fraction > 0.01 and (abs(changes - expected) < 1.5 * errors).all()


@pytest.mark.parametrize(
    ("objective", "budget", "cause"),
    [
        (np.sum, 5, "requires 7 successful"),
        (lambda x: 1, 20, "same value"),
        (lambda x: math.sin(1e9 * x.sum()), 60, "No effect"),
    ],
)
def test_unavailable_model_names_the_cause(objective, budget, cause):
    with pytest.raises(ModelUnavailableError, match=cause):
        run_and_fit(objective, x0=[1, 1, 1], budget=budget)


def test_distant_evaluations_do_not_bias_effects():
    # The objective is linear near the design, and has a kink 15 steps away.
    generator = np.random.default_rng(1)
    points = np.vstack((generator.uniform(0, 0.02, (20, 2)), generator.uniform(0.1, 1, (200, 2))))
    points[0] = 0
    values = points.sum(axis=1) + 5 * np.maximum(points[:, 0] - 0.15, 0)
    optimizer = esker.Optimizer([0.5, 0.5], bounds=(0, 1), strategy="cma", store="run.db")
    for point, value in zip(points, values, strict=True):
        optimizer.inject(point, value)
    optimizer.close()
    data = build_dataset(table := read_table("run.db"))
    local = fit_local_model(data, locate_design(table, data, points[0], 0), data.objectives)
    assert local.compute_effects()[0][1, :, 0] == pytest.approx([0.01, 0.01], rel=1e-3)


def test_failures_are_grouped_by_cause():
    errors = iter(
        [
            *(
                f"The program ended with status 1. See /runs/a{i}b\nno mesh at t={i}.5"
                for i in range(3)
            ),
            *(f"The worker was killed at x = {{'c': '{option}'}}" for option in "ab"),
            "The program ended with status 2. See /runs/c\nno mesh at t=1",
            None,
        ]
    )
    minimize(lambda x: Evaluation(math.nan, error=next(errors)), [0], budget=7, store="run.db")
    groups = group_failures(build_dataset(read_table("run.db")))
    assert [(cause, len(rows)) for cause, rows in groups] == [
        ("The program ended with status 1: no mesh at t=…", 3),
        ("The worker was killed", 2),
        ("The program ended with status 2: no mesh at t=1", 1),
        ("The value or a constraint was not finite", 1),
    ]


def test_workload_excludes_pauses():
    minimize(np.sum, [0, 0], strategy="cma", budget=4, store="run.db")
    with closing(sqlite3.connect("run.db")) as connection, connection:
        rows = [(1010, 10, 0), (1010, 5, 1), (5000, 10, 2), (5000, 10, 3)]  # 2 and 3 are one call
        connection.executemany("UPDATE evaluations SET time = ?, duration = ? WHERE id = ?", rows)
    workload = compute_workload(build_dataset(read_table("run.db")))
    assert (workload.elapsed_seconds, workload.pause_seconds) == (20, 3980)
    assert workload.busy_counts.tolist() == [25 / 20]


def test_format_1_store_has_named_constraints():
    page = render_report(shutil.copy(FORMAT_1_STORE, "run.db"))
    assert read_cells(page, "constraints") == [["stress", "4", "≤", "4", "0", "active"]]
    assert "Where did the time go" not in page and "2 pending" in page


def test_report_during_run_shows_results_so_far():
    pages, points = [], []

    def objective(x):
        if len(points) in (0, 12):
            pages.append(render_report("run.db"))
        points.append(x)
        return Evaluation(residuals=x["a"] * np.arange(5) + x["b"] - [0, 1, 2, 3, 5])

    space = {"a": Float(0, 3), "b": Float(-3, 3), "k": Int(2, 2)}
    minimize(objective, space=space, strategy="cma", budget=13, seed=1, store="run.db")
    assert "No evaluation has returned" in pages[0] and "still in progress" in pages[1]
    assert "Evaluations<strong>12<" in pages[1] and read_cells(pages[1], "point")[2] == [
        "k",
        "2",
        "2",
        "to",
        "2",
        "fixed",
    ]


def test_each_element_of_a_constrained_list_has_a_row():
    script = """print('{"value": 1, "stress": [3, 7]}')"""
    Path("solve.py").write_text(script)
    program = esker.Program(
        [sys.executable, str(Path("solve.py").resolve())], constraints={"stress": {"max": 5}}
    )
    minimize(program, [0], budget=1, store="run.db")
    assert read_cells(render_report("run.db"), "constraints") == [
        ["stress[1]", "7", "≤", "5", "-2", "violated"],
        ["stress[0]", "3", "≤", "5", "2", "inactive"],
    ]


def test_report_lists_front():
    space = {"x": Float(0, 1), "kind": Choice(["a", "b"])}
    options = {"objectives": {"cost": "min", "gain": "max"}, "strategy": "mo-cma", "budget": 80}
    result = minimize(
        lambda x: [x["x"] ** 2, x["x"]], space=space, seed=1, store="run.db", **options
    )
    rows = read_cells(render_report("run.db"), "front")
    assert np.array([rows[0][:2], rows[-1][:2]], float) == pytest.approx(result.fun[[0, -1]], 1e-5)


def test_page_is_small_with_many_variables():
    minimize(np.sum, np.zeros(3000), 1, strategy="sep-cma", budget=60, seed=1, store="run.db")
    page = render_report("run.db")
    assert len(page) < 800_000 and "this run has 3000" in page and "x3000 = " in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_names_and_errors_stay_text_in_browser(command, tmp_path):
    def objective(x):
        value = x[MARKUP_TEXT]
        return (
            Evaluation(math.nan, error=MARKUP_TEXT)
            if value > 0.6
            else Evaluation(value, info={MARKUP_TEXT: MARKUP_TEXT})
        )

    space = {MARKUP_TEXT: Float(0, 1), "振幅": Float(0, 1)}
    minimize(objective, space=space, strategy="cma", budget=60, seed=1, store="run.db")
    assert command("report run.db")[0] == 0
    # In a frame, so that a script can inspect the DOM of the page.
    Path("probe.html").write_text(
        "<iframe src='run.html' onload=\"const page = this.contentDocument; const read = selector"
        " => [...page.querySelectorAll(selector)].map(node => node.textContent); document.title = "
        "encodeURIComponent(JSON.stringify([page.scripts.length, read('#point tbody th'), "
        "read('.cause'), read('#outputs td'), read('#parallel svg text')]))\"></iframe>"
    )
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    arguments = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "probe.html").as_uri(),
    ]
    page = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    *properties, labels = json.loads(unquote(re.search("<title>(.*)</title>", page)[1]))
    assert properties == [0, [MARKUP_TEXT, "振幅"], [MARKUP_TEXT], [MARKUP_TEXT]]
    assert {"振幅", "</svg><scr…</script>"} <= set(labels)
    assert not re.search(r'(src|href)="(?!#|data:)', Path("run.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: 1.7e308 * math.tanh(9 * x[0] + 1),
        lambda x: Evaluation(1.0, constraints=[math.inf if x[0] > 0 else 2]),
    ],
    ids=["largest-floats", "infinite-constraint"],
)
def test_report_on_extreme_values(objective):
    minimize(objective, np.zeros(2), 1.0, strategy="cma", budget=12, seed=1, store="run.db")
    assert "<svg" in render_report("run.db")

"""`esker run`, `list` and `show`, and error reporting."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import esker
from esker_plugins.functions import rosenbrock
from support import MAIN_PRESETS

MODEL = """
import os
weight = 3

def loss(x):
    return ((x - [1, -2]) ** 2).sum()

def printing_loss(x):
    print("from Python")
    os.write(1, b"from descriptor 1")
    return loss(x)

def raising_loss(x):
    return 1 / 0 if x[0] > 1 else loss(x)

def nan_loss(x):
    return float("nan")
"""


@pytest.fixture(autouse=True)
def model_file(command):
    Path("model.py").write_text(MODEL)
    yield
    sys.modules.pop("model", None)


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize("objective", ["model.py:loss", "model:loss"])
def test_run_finds_the_minimum(command, preset, objective):
    status, out, err = command(f"run {objective} --x0 -1,0 --strategy {preset} --json")
    assert (status, err) == (0, "")
    assert json.loads(out)["x"] == pytest.approx([1, -2])


def test_options_match_arguments_of_minimize(command):
    _, out, _ = command(
        "run rosenbrock --x0 0,0.5 --sigma0 0.1,0.2 --bounds=-5:0.8,0: --budget 3e2 --seed 4 "
        "--strategy cem --boundary reflect --set selector.fraction=0.1 --popsize 30 --json "
        "--covariance0 1,0.5;0.5,1 --terminator generations --set terminator.limit=9"
    )
    strategy = esker.compose(
        "cem",
        boundary="reflect",
        selector={"fraction": 0.1},
        popsize=30,
        terminator={"name": "generations", "limit": 9},
    )
    result = esker.minimize(
        rosenbrock,
        [0, 0.5],
        [0.1, 0.2],
        bounds=[(-5, 0.8), (0, None)],
        budget=300,
        seed=4,
        strategy=strategy,
        covariance0=[[1, 0.5], [0.5, 1]],
    )
    printed = json.loads(out)
    assert (printed["x"], printed["nfev"]) == (result.x.tolist(), 270)


def test_objective_output_goes_to_stderr_with_json(command):
    _, out, err = command("run model.py:printing_loss --x0 0,0 --budget 5 --json")
    assert json.loads(out)["nfev"] == 5
    assert "from Python" in err
    assert "from descriptor 1" in err


def test_no_finite_value_gives_exit_status_1_and_valid_json(command):
    status, out, _ = command("run model.py:nan_loss --x0 0,0 --json")
    assert (status, json.loads(out)["fun"]) == (1, None)


def test_exception_prints_user_frames_and_point(command):
    status, _, err = command("run model.py:raising_loss --x0 2,0 --sigma0 0.01")
    assert status == 1
    assert err.count("File ") == 1
    assert "in raising_loss" in err
    assert "called with x = [" in err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("rnu sphere", '"run"'),
        ("run spere", '"sphere"'),
        ("run model.py", "model.py:FUNCTION"),
        ("run modle.py:loss --x0 0", '"model.py"'),
        ("run missing:loss --x0 0", "no module"),
        ("run model.py:los --x0 0", '"loss"'),
        ("run model.py:weight --x0 0", "not a function"),
        ("run model.py:loss", "--x0"),
        ("run sphere --strategy cmaa", '"cma"'),
        ("run sphere --boundary reflet", '"reflect"'),
        ("run sphere --budgt 5", "--budget"),
        ("run sphere --x0 1,a", '"a" is not a number'),
        ("run sphere --x0 1,2 --dim 3", "3 variables"),
        ("run sphere --bounds 0,1", "lower:upper"),
        ("run sphere --sigma0 -1", "1e-150"),
        ("run sphere --set fraction=0.1", "slot.field=value"),
        ("run sphere --strategy cem --set selector.fracton=0.1", '"fraction"'),
        ("run sphere --strategy cem --set selector.fraction=2", "< 1"),
        ("show cmaa", '"cma"'),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(command, line, expected):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err


def test_list_show_and_version(command):
    assert "one-plus-one" in command("list")[1]
    assert "reflect" in json.loads(command("list --json")[1])["boundary"]
    assert "c_mu = 0.0235518" in command("show cma --dim 10")[1]
    assert "damping" in command("show csa")[1]
    weights = json.loads(command("show cem --dim 2 --json")[1])["weights"]
    assert np.count_nonzero(weights) == 10
    assert command("--version")[1].startswith("esker, version 0.")


TUNING = """
import esker
space = esker.Space(k=esker.Int(0, 9), kind=esker.Choice([None, "b"]))
def loss(p):
    if p["k"] == 9:
        raise ValueError
    return (p["a"] - 0.01) ** 2 + (p["k"] - 3) ** 2 + (p["kind"] != "b")
def constraint(p):
    return 5 - p["k"]
"""


@pytest.mark.parametrize("strategy", ["cma", "cem", "one-plus-one"])
def test_named_variables_constraints_and_skipped_errors(command, strategy, tmp_path):
    (tmp_path / f"tuning_{strategy}.py").write_text(TUNING)
    status, out, _ = command(
        "run M:loss --space a=log:1e-5:1 --space M:space --x0 k=9,kind=none "
        "--constraints M:constraint --on-error skip --budget 3000 --seed 1 --json "
        f"--strategy {strategy}".replace("M:", f"tuning_{strategy}.py:")
    )
    result = json.loads(out)
    assert status == 0 and result["failures"] and result["violation"] == 0
    assert result["x"] == {"a": pytest.approx(0.01, abs=1e-3), "k": 5, "kind": "b"}


@pytest.mark.parametrize(
    "table",
    [
        b"x1,x2,value\n1.5,2,3\n0.5,-0.25,1\n",
        b"\xef\xbb\xbfRuns;;\r\n\r\nValue;X2;X1;note\r\n3;2;1,5;\r\n;;\r\n1;-0,25;0,5;ok\r\n",
        "x1\tx2\tvalue\n1.5\t2\t#DIV/0!\n0.5\t-0.25\t1\n".encode("utf-16"),
        b'[{"x1": 1.5, "x2": 2, "value": null}, {"x1": 0.5, "x2": -0.25, "value": 1}]',
    ],
)
def test_initial_table_is_read_in_any_format(command, table, tmp_path):
    (tmp_path / "earlier").write_bytes(table)
    status, out, err = command("run sphere --dim 2 --initial earlier --budget 1 --json")
    assert status == 0, err
    assert json.loads(out)["x"] == [0.5, -0.25]

"""Conditional variables in problem files and tables."""

import csv
import io
import json
from pathlib import Path

import pytest

VARIABLES = """
[variables]
kernel = { choices = ["linear", "rbf", "poly"] }
c = { bounds = [0, 4] }
gamma = { bounds = [1e-3, 10], log = true, when = { kernel = ["rbf", "poly"] } }
degree = { bounds = [2, 5], integer = true, when = { kernel = "poly" } }
scaling = { choices = ["none", "unit"], when = { degree = [3, 4] } }
"""
MODEL = """
def loss(x):
    return (x["c"] - 1) ** 2 + (x.get("gamma", 3) - 1) ** 2 + x.get("degree", 0)

def losses(x):
    return [len(x) + x["c"], -x["c"] - 3 * x.get("degree", 0)]
"""


@pytest.fixture
def run(command):
    def run_successfully(line):
        status, out, err = command(line)
        assert not status, err
        return out

    return run_successfully


def read_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    "header", ['objective = "model.py:loss"', 'objective = "model.py:losses"\nobjectives = 2']
)
def test_stored_run_is_exported_reported_and_reused(header, run):
    Path("model.py").write_text(MODEL)
    Path("problem.toml").write_text(header + VARIABLES)
    run("run problem.toml --store run.db --budget 40 --seed 1")
    run("run problem.toml --store run.db --budget 50")
    assert "kernel" in run("status run.db")
    rows = read_rows(text := run("export run.db"))
    assert {row["degree"] for row in rows if row["kernel"] != "poly"} == {""}
    assert all(row["degree"].isdecimal() for row in rows if row["kernel"] == "poly")
    Path("old.csv").write_text(text)
    for source in ("old.csv", "run.db"):
        run(f"run problem.toml --initial {source} --budget 1")
    run("report run.db -o report.html")
    assert ">nan" not in Path("report.html").read_text(encoding="utf-8")


def test_ask_and_tell_leave_inactive_cells_empty(run):
    Path("problem.toml").write_text(VARIABLES)
    header, *lines = run("ask problem.toml --store run.db --seed 1 -n 6").splitlines()
    assert lines[0] == "0,linear,2.0,,,,"
    Path("a.csv").write_text("\n".join([header, *(f"{line}5" for line in lines[1:])]))
    run("tell run.db a.csv")
    Path("b.csv").write_text(f"{header}\n0,rbf,2.0,0.5,9,,4")
    run("tell run.db b.csv --actual")
    assert json.loads(run("status run.db --json"))["x"] == {"kernel": "rbf", "c": 2, "gamma": 0.5}
    Path("c.csv").write_text("kernel,c,gamma,value\nlinear,1,-,3")
    run("tell run.db c.csv --add")
    assert json.loads(run("status run.db --json"))["x"] == {"kernel": "linear", "c": 1}
    rows = read_rows(run("ask problem.toml --store new.db --initial c.csv -n 1"))
    assert (rows[0]["kernel"], rows[0]["c"], rows[0]["gamma"]) == ("linear", "1.0", "")


def test_unknown_parent_in_problem_file_is_named(command):
    Path("problem.toml").write_text(VARIABLES.replace("{ degree", "{ degre"))
    status, _, err = command("ask problem.toml --store run.db")
    assert status
    assert '"degre" is not in the space. Did you mean "degree"?' in err

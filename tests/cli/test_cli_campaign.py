"""A laboratory campaign from a problem file: a mixture, earlier data, predictions and a report."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest

import esker

PROBLEM = """
title = "Solvents <b>2</b>"
objectives = { Score = "max" }
budget = 24
seed = 1

[variables]
water = { bounds = [0, 100], step = 1 }
ethanol = { bounds = [0, 100], step = 1 }
acetone = { bounds = [0, 100], step = 1 }
temperature = { bounds = [20, 80] }
catalyst = { choices = ["Pd", "Ni"] }

[constraints]
total = { coefficients = { water = 1, ethanol = 1, acetone = 1 }, equals = 100 }
vapour = { coefficients = { acetone = 1, temperature = 1 }, max = 110 }
impurity = { max = 5 }
"""


def measure(row, rng):
    water, acetone, temperature = (float(row[k]) for k in ("water", "acetone", "temperature"))
    score = (
        80 - ((water - 30) / 9) ** 2 - ((temperature - 60) / 8) ** 2 - 9 * (row["catalyst"] == "Pd")
    )
    return row | {"Score": score + rng.normal(), "impurity": acetone / 12}


def write_rows(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def run_table(command, line):
    status, output, error = command(line)
    assert status == 0, error
    return list(csv.DictReader(io.StringIO(output))), error


def test_whole_campaign(command):
    rng, names = (
        np.random.default_rng(0),
        ["water", "ethanol", "acetone", "temperature", "catalyst"],
    )
    Path("p.toml").write_text(PROBLEM)
    earlier = [(33.3, 33.3, 33.3, 19.5, "Pd"), (50, 50, 0, 70, "Ni"), (10, 60, 30, 45, "Pd")]
    write_rows("old.csv", [measure(dict(zip(names, row, strict=True)), rng) for row in earlier])
    messages = ""
    for arguments in (
        "p.toml --store run.db --initial old.csv",
        "run.db",
        "run.db --fix temperature=55",
        "run.db",
    ):
        rows, error = run_table(command, f"ask {arguments} --count 6")
        messages += error
        for row in rows:
            assert sum(float(row[name]) for name in names[:3]) == 100
            assert float(row["acetone"]) + float(row["temperature"]) <= 110
            assert "--fix" not in arguments or float(row["temperature"]) == 55
        write_rows("results.csv", [measure(row, rng) for row in rows])
        assert "Score is" in command("tell run.db results.csv")[1]
    assert messages.count("uses 3 of the 3 rows") == 1
    assert re.search(r"Replicates, which measure the noise: id \d+ of id \d+", messages)
    assert "Best Score" in command("status run.db")[1]

    Path("points.csv").write_text("catalyst;water;ethanol;acetone;Temperature\nNi;30;50;20;60,5\n")
    (row,), _ = run_table(command, "predict run.db points.csv")
    assert abs(float(row["Score mean"]) - 80) < 2 * float(row["Score standard deviation"]) < 12
    assert float(row["impurity mean"]) == pytest.approx(20 / 12, abs=0.3)

    assert command("report run.db")[0] == 0
    page = Path("run.html").read_text()
    assert "<h1>Solvents &lt;b&gt;2&lt;/b&gt;</h1>" in page and "format 1" not in page
    for text in "Estimated Score", "replicate of", "earlier 1", "water + ethanol + acetone = 100":
        assert text in page
    assert re.search(r"<th>catalyst</th>.*<td>Pd</td>.*<td>Ni</td>", page)

    Path("old.csv").write_text(command("export run.db")[1])
    assert "uses 24 of the 24" in command("ask p.toml --store next.db --initial old.csv -n 2")[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{ water = 1,", "{ watr = 1,", 'total has "watr".*"water"'),
        ("{ water = 1,", '{ water = "1",', "water = '1'"),
        ("equals = 100", "equal = 100", 'unknown key "equal"'),
        ("equals = 100", "equals = 100.5", "No point satisfies"),
        ("{ acetone = 1,", "{ catalyst = 1,", 'coefficient for "catalyst"'),
    ],
)
def test_invalid_constraint_is_named_and_creates_no_store(command, old, new, message):
    Path("p.toml").write_text(PROBLEM.replace(old, new))
    status, _, error = command("ask p.toml --store run.db")
    assert status == 2 and re.search(message, error) and not Path("run.db").exists()


def test_weighed_recipe_can_be_the_best(command):
    Path("p.toml").write_text(PROBLEM)
    command("ask p.toml --store run.db")
    header = "water,ethanol,acetone,temperature,catalyst,Score,impurity"
    Path("own.csv").write_text(f"{header}\n33.3,33.3,33.3,60,Pd,95,1\n30,30,30,60,Pd,99,1\n")
    assert "The best Score is 95." in command("tell run.db own.csv --add")[1]


def test_store_of_nested_arrays_takes_fixed_values(command):
    options = {"x0": {"a": 1.0, "b": {"c": np.zeros(2)}}, "bounds": (-3, 3), "store": "run.db"}
    esker.Optimizer(**options).close()
    (row,), _ = run_table(command, "ask run.db -n 1 --fix a=2")
    assert float(row["a"]) == 2

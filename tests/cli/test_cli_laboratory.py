"""Cancellations, corrections, actual settings, added experiments and workbooks."""

import csv
import io
import json
import zipfile
from datetime import datetime
from pathlib import Path

import pytest
import python_calamine
import xlsxwriter

import esker

PROBLEM = """
maximize = true
budget = 30
seed = 1

[variables]
temperature = { bounds = [30, 120] }
rate = { bounds = [0.01, 10], log = true }
solvent = { choices = ["=1+1", "007", "'quoted", "http://example.invalid"] }
"""


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def write_rows(rows, path="results.csv"):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def rows(command):
    """Six pending points with the values 10 to 15, which are not yet told."""
    Path("p.toml").write_text(PROBLEM)
    rows = parse_csv(command("ask p.toml --store run.db -n 6")[1])
    return [row | {"value": 10 + index} for index, row in enumerate(rows)]


def test_cancelled_points_cost_no_budget_and_are_no_failures(command, rows):
    assert command("cancel run.db 0 2-3")[1] == "Cancelled 3. Pending: 3.\n"
    assert "(1 already cancelled)" in command("cancel run.db 2")[1]
    write_rows(rows)
    status, _, error = command("tell run.db results.csv")
    assert status == 2 and "line 2: the id 0 was cancelled" in error
    write_rows([rows[1]])
    assert command("tell run.db results.csv")[0] == 0
    for ids, message in (("1", "--correct 1"), ("4 99", "not issued the id 99"), ("x", '"x"')):
        assert message in command(f"cancel run.db {ids}")[2]
    statuses = [row["status"] for row in parse_csv(command("export run.db --all")[1])]
    assert statuses == ["cancelled", "feasible", "cancelled", "cancelled", "pending", "pending"]
    assert command("cancel run.db --all")[1] == "Cancelled 2. Pending: 0.\n"
    assert len(parse_csv(command("ask run.db -n 100")[1])) == 29
    assert esker.read_store("run.db").failures == 0


def test_correction_needs_its_id_and_is_kept_in_the_journal(command, rows):
    write_rows([*rows[:2], rows[2] | {"value": 120}, *rows[3:]])
    assert "The best value is 120." in command("tell run.db results.csv")[1]
    write_rows(rows)
    for option in ("", "--correct 3", "--actual"):
        status, _, error = command(f"tell run.db results.csv {option}")
        assert status == 2 and "add --correct 2" in error
    output = command("tell run.db results.csv --correct 2")[1]
    assert "id 2: value 120 -> 12" in output and "The best value is 15." in output
    assert "Corrected" not in command("tell run.db results.csv --correct 2")[1]
    result = esker.read_store("run.db")
    assert (result.fun, result.nfev) == (15, 6)
    assert result.evaluations["value"].tolist() == list(range(10, 16))
    [old] = json.loads(command("export run.db --corrections --json")[1])
    assert (old["id"], old["value"]) == (2, 120)
    write_rows([rows[1] | {"id": 2}])
    assert "sorted together" in command("tell run.db results.csv --correct 2")[2]


def test_actual_settings_need_the_option(command, rows):
    changed = rows[5] | {"temperature": 45, "rate": 0.3, "solvent": "007"}
    write_rows([*rows[:5], changed])
    assert "add --actual" in command("tell run.db results.csv")[2]
    assert "id 5: temperature" in command("tell run.db results.csv --actual")[1]
    best = esker.read_store("run.db").x
    assert best == {"temperature": 45, "rate": pytest.approx(0.3, rel=1e-14), "solvent": "007"}
    for table in (rows, [changed]):
        write_rows(table)
        assert "Recorded 0" in command("tell run.db results.csv")[1]


def test_permuted_rows_and_invalid_settings_are_rejected_with_actual(command, rows):
    write_rows([rows[1] | {"id": 2}, rows[2] | {"id": 1}])
    assert "has the settings of the id 1" in command("tell run.db results.csv --actual")[2]
    write_rows([rows[0], rows[1] | {"temperature": 450}])
    assert "line 3" in command("tell run.db results.csv --actual")[2]
    assert esker.read_store("run.db").nfev == 0


def test_own_experiments_are_added_once(command, rows):
    own = {"id": "", "temperature": 60, "rate": 0.3, "solvent": "007", "value": 99}
    write_rows([rows[0], own, own])
    assert "add --add" in command("tell run.db results.csv")[2]
    assert "Recorded 1. Added 2." in command("tell run.db results.csv --add")[1]
    assert "(3 already recorded)" in command("tell run.db results.csv --add")[1]
    result = esker.read_store("run.db")
    assert (result.fun, result.nfev, result.evaluations["id"].tolist()) == (99, 1, [-1, -1, 0])


def test_workbook_round_trip_keeps_text(command):
    Path("p.toml").write_text(PROBLEM)
    assert command("ask p.toml --store run.db -n 24 -o points.xlsx")[0] == 0
    assert "may hold results" in command("ask run.db -o points.xlsx")[2]
    with zipfile.ZipFile("points.xlsx") as archive:
        xml = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in xml and b"hyperlink" not in xml
    with python_calamine.load_workbook("points.xlsx") as workbook:
        header, *cells = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert {"=1+1", "007"} <= {row[3] for row in cells}
    with xlsxwriter.Workbook("done.xlsx", {"strings_to_formulas": False}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([header, *([*row[:-1], row[0]] for row in cells)]):
            sheet.write_row(index, 0, row)
    assert command("tell run.db done.xlsx --actual")[1].startswith("Recorded 24. Pending: 0.")


def test_step_in_problem_file_and_space_option(command):
    Path("p.toml").write_text("[variables]\nt = { bounds = [30, 120], step = 0.5 }")
    command("ask p.toml --store run.db -n 3")
    assert {float(row["t"]) % 0.5 for row in parse_csv(command("ask run.db -n 9")[1])} == {0}
    Path("step_model.py").write_text("f = lambda x: (x['t'] - 44.52) ** 2")
    output = command("run step_model.py:f --space t=30:120:step=0.5 --budget 80 --seed 1 --json")
    assert json.loads(output[1])["x"] == {"t": 44.5}


def test_ask_starts_near_the_initial_evaluations(command):
    Path("p.toml").write_text("seed = 1\n[variables]\nt = { bounds = [0, 1000] }")
    write_rows([{"t": t, "value": abs(t - 900)} for t in range(880, 920, 2)], "old.csv")
    points = json.loads(command("ask p.toml --store run.db --initial old.csv -n 4 --json")[1])
    assert abs(sorted(point["t"] for point in points)[2] - 900) < 100
    assert "tell --add" in command("ask run.db --initial old.csv")[2]


def test_tell_under_noise_labels_observation_and_estimate(command):
    Path("p.toml").write_text(
        'noise = "population"\nstrategy = "cma"' + PROBLEM.replace("30\n", "99\n")
    )
    for value in (50, 51, 49):
        rows = parse_csv(command("ask p.toml --store run.db")[1])
        write_rows([row | {"value": 90 if row["id"] == "1" else value} for row in rows])
        output = command("tell run.db results.csv")[1]
    assert "best observed value is 90 (id 1)" in output and "The estimate" in output


def test_objectives_in_tables(command):
    Path("p.toml").write_text(
        '[variables]\na = { bounds = [0, 1] }\n[objectives]\nerror = "min"\n'
        'speed = { direction = "max", reference = 0 }\n[constraints]\nheat = { max = 5 }'
    )
    rows = parse_csv(command("ask p.toml --store run.db -n 5")[1])
    assert list(rows[0]) == ["id", "a", "error", "speed", "heat"]
    results = [(1, 1, 0), (2, 3, 0), (3, 2, 0), (0, 9, 6), (1, "", 0)]
    rows = [
        row | dict(zip(list(row)[2:], cells, strict=True))
        for row, cells in zip(rows, results, strict=True)
    ]
    write_rows(rows)
    assert "line 6: the objective speed is empty" in command("tell run.db results.csv")[2]
    Path("results.json").write_text(json.dumps([*rows[:4], rows[4] | {"speed": None}]))
    for _ in range(2):
        assert "Pending: 0. Points on the front: 2." in command("tell run.db results.json")[1]
    front = json.loads(command("export run.db --front --json")[1])
    assert [(row["error"], row["speed"], row["heat"]) for row in front] == [(1, 1, 0), (2, 3, 0)]
    assert datetime.fromisoformat(front[0]["time"]).tzinfo
    assert "2 non-dominated points" in command("status run.db --front")[1]
    write_rows([rows[2] | {"speed": 4}])
    assert "front: 3." in command("tell run.db results.csv --correct 2")[1]
    Path("old.csv").write_text(command("export run.db")[1])
    status, _, error = command("ask p.toml --store new.db --initial old.csv")
    assert status == 0 and "uses 4 of the 5 rows" in error and "old.csv, line 6" in error


def test_residuals_in_a_table(command):
    Path("fit.toml").write_text("x0 = [0]")
    command("ask fit.toml --store fit.db -n 2")
    Path("r.json").write_text('[{"id": 0, "residuals": [3, 4]}, {"id": 1, "residuals": null}]')
    for _ in range(2):
        assert "The best value is 25." in command("tell fit.db r.json")[1]
    assert esker.read_store("fit.db").residuals.tolist() == [3, 4]
    rows = json.loads(command("export fit.db --json")[1])
    assert [row["residuals"] for row in rows] == [[3, 4], None]
    Path("export.csv").write_text(command("export fit.db")[1])
    assert "The best value is 25." in command("tell fit.db export.csv")[1]


def test_added_experiments_have_ids_and_can_be_corrected(command, rows):
    write_rows([row | {"id": ""} for row in rows[:3]])
    assert "experiments: -1 to -3." in command("tell run.db results.csv --add")[1]
    exported = parse_csv(command("export run.db")[1])
    assert [row["id"] for row in exported] == ["-1", "-2", "-3"]
    write_rows(exported)
    assert "(3 already recorded)" in command("tell run.db results.csv")[1]
    write_rows([exported[1] | {"value": 99, "temperature": 45}])
    assert "--correct -2" in command("tell run.db results.csv")[2]
    assert "value 11 -> 99" in command("tell run.db results.csv --actual --correct -2")[1]
    result = esker.read_store("run.db")
    assert (result.fun, result.x["temperature"], result.nfev) == (99, 45, 0)
    assert result.evaluations["value"].tolist() == [10, 99, 12]
    assert [row["id"] for row in parse_csv(command("export run.db --corrections")[1])] == ["-2"]
    assert command("ask run.db -n 2")[0] == 0


@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_actual_settings_can_lie_between_steps(command, strategy):
    Path("p.toml").write_text(
        f'seed = 1\nstrategy = "{strategy}"\n[variables]\n'
        "t = { bounds = [30, 120.4], step = 0.5 }\nu = { bounds = [0.1, 60], log = true }"
    )
    rows = parse_csv(command("ask p.toml --store run.db -n 3")[1])
    own_row = rows[1] | {"id": "", "t": 120.4, "value": 2}
    write_rows([rows[0] | {"t": 45.2, "value": 1}, own_row])
    assert command("tell run.db results.csv --actual --add")[0] == 0
    assert "(2 already recorded)" in command("tell run.db results.csv --actual --add")[1]
    result = esker.read_store("run.db")
    assert result.x["t"] == 45.2 and result.evaluations["t"].tolist() == [120.4, 45.2]
    settings = [float(row["t"]) for row in parse_csv(command("ask run.db -n 12")[1])]
    assert len(settings) == 12
    assert all(t % 0.5 == 0 or t == 45.2 for t in settings)  # a replicate has the same settings

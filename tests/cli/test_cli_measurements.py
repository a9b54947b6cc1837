"""`tell` and `--initial` read each measurement correctly, or name what they reject or skip."""

import json
from functools import partial
from pathlib import Path

import openpyxl
import pandas
import pytest
import xlsxwriter

import esker
from esker import Choice, Float, Int
from esker_cli.formats.files import decode_text

PROBLEM = """
[variables]
heat = { bounds = [30, 120], start = 60 }
[constraints]
cost = { max = 5 }
"""
READERS = ["tell run.db {} --actual", "ask p.toml --store new.db --initial {}"]


@pytest.fixture
def store(command):
    """run.db with four pending points."""
    Path("p.toml").write_text(PROBLEM)
    command("ask p.toml --store run.db -n 4 --seed 1")


def run_tell(command, content, options=""):
    Path("r.csv").write_text(content, encoding="utf-8")
    return command(f"tell run.db r.csv {options}")


def export_rows(command, *columns):
    rows = json.loads(command("export run.db --json")[1])
    return [[row[column] for column in columns] for row in rows]


@pytest.mark.parametrize(
    ("variable", "asked", "roundings", "other_settings"),
    [
        (Float(30, 120), 60, ["60", "60.00", "6e1"], ["100", "1e2", "61", "59", "0"]),
        (Float(30, 120), 64.56, ["65", "64", "64.6", "64.5"], ["60", "70", "100", "64.0"]),
        (Float(30, 120), 104, [], ["100"]),
        (Float(0, 10000), 60, [], ["100", "1E+02", "0"]),
        (Float(0, 5000), 1234.5, ["1200", "1230", "1.23E+03"], ["1000", "1300"]),
        (Float(0, 1), 0.64, ["0.6"], ["1", "0", "0.7"]),
        (Float(0, 0.01), 0.004, [], ["0", "0.00"]),
        (Float(1000, 1001), 1000.4, [], ["1000"]),
        (Float(1e-6, 1, log=True), 0.00123, ["0.001", "1.2e-3"], ["0.00", "0.002", "-1"]),
        (Float(1e-6, 1, log=True), 0.0019, ["0.002"], ["0.001"]),
        (Float(), 0.64, ["0.6"], ["1", "0"]),
        (Int(1, 1000), 64, ["64.0"], ["60", "100", "65", "64.4"]),
        (Int(1, 100000), 1234, [], ["1200", "1230"]),
        (Float(0, 100, step=0.25), 44.25, ["44.3", "44.2"], ["44", "44.5"]),
        (Choice([1 / 3, 0.14]), 1 / 3, ["0.33"], ["0.3", "0.14"]),
    ],
)
def test_setting_is_accepted_only_as_a_plausible_rounding(
    variable, asked, roundings, other_settings, command
):
    space = {"t": variable, "u": Float(0, 1)}
    with esker.Optimizer(space=space, x0={"t": asked}, store="run.db") as optimizer:
        optimizer.inject({"t": asked, "u": 0.5})
        assert optimizer.ask(1)[0]["t"] == pytest.approx(asked)
    for text in other_settings:
        status, _, error = run_tell(command, f"id,t,value\n0,{text},1")
        assert status == 2 and "add --actual" in error, text
    for text in roundings:
        assert run_tell(command, f"id,t,value\n0,{text},1")[0] == 0, text


@pytest.mark.parametrize(
    ("stored", "text", "is_same"),
    [
        (7.46, "7.5", True),
        (95.4, "95", True),
        (7.4, "7", False),
        (0.4, "0", False),
        (0.0014, "0.001", False),
        (60, "1e2", False),
    ],
)
def test_recorded_value_is_repeated_only_by_two_or_more_digits(
    stored, text, is_same, command, store
):
    run_tell(command, f"id,value,cost\n0,{stored},1")
    _, out, error = run_tell(command, f"id,value,cost\n0,{text},1")
    assert "1 already recorded" in out if is_same else "add --correct 0" in error


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("id,value,cost\n0,95.4,1\n0,95,1", "", "line 3: the id 0 already has the value 95.4"),
        ("id,heat,value,cost\n0,45.4,1,1\n0,45,1,1", "--actual", "line 3: the id 0 has other"),
        ("id,heat (°C),value,cost\n0,45,1,1", "--actual", 'no column "heat"'),
        ("1,8,1\nid,value,cost\n0,7,1", "", "line 1 has numbers, but is above the header"),
        ("id,value,cost\n0,7,", "", "line 2: the constraint cost is empty"),
        ("id,value,cost\n0,95%,1", "", 'line 2: the value "95%" is not a number'),
    ],
)
def test_row_that_would_be_lost_is_rejected(content, options, cause, command, store):
    status, _, error = run_tell(command, content, options)
    assert status == 2 and cause in error
    assert export_rows(command) == []


def test_tell_names_skipped_and_failed_rows(command, store):
    _, out, error = run_tell(command, "id,value,cost\n0,,\n1,,4\n2,7,1\n3,#DIV/0!,2")
    assert "r.csv, line 2-3 (id 0-1). Their cost is not recorded" in error
    assert "failed, which the search cannot use: id 3." in out
    assert export_rows(command, "value", "cost") == [[7, 1], [None, 2]]


def test_actual_names_a_variable_without_a_column(command):
    Path("p.toml").write_text("x0 = [0, 0]")
    command("ask p.toml --store run.db")
    status, _, error = run_tell(command, "id,x1,x2 (mm),value\n0,1,2,3", "--actual")
    assert status == 0 and 'no column "x2"' in error


@pytest.mark.parametrize("cells", ["95,nan,", "95,,no sample"])
def test_measured_objective_is_kept_if_another_is_missing(cells, command):
    Path("p.toml").write_text('x0 = [0]\n[objectives]\nyield = "max"\npurity = "max"')
    command("ask p.toml --store run.db -n 2")
    content = f"id,yield,purity,error\n0,{cells}\n1,nan,80,\n,"
    assert run_tell(command, content)[0] == 0
    assert export_rows(command, "yield", "purity") == [[95, None], [None, 80]]
    assert "2 already recorded" in run_tell(command, content)[1]
    assert "2 already recorded" in run_tell(command, command("export run.db")[1])[1]
    assert "add --correct 0" in run_tell(command, content.replace("95", "59"))[2]
    assert "front: 1" in run_tell(command, "id,yield,purity\n0,95,70", "--correct 0")[1]


def test_initial_names_each_skipped_line(command, store):
    Path("old.csv").write_text(
        "Week 1\nheat,value,cost\n50,1,1\n60,,1\n\n70,failed,\n500,2,1\n80,3,"
    )
    status, _, error = command("ask p.toml --store new.db --initial old.csv")
    assert status == 0
    assert (
        '1 of the 5 rows of initial. Skipped: old.csv, line 4, 6 (no finite number for "value");'
        " old.csv, line 7 (an invalid point); old.csv, line 8 (no number for a constraint)."
    ) in error


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
@pytest.mark.parametrize(("column", "cell"), [("heat", "D4"), ("value", "E4"), ("cost", "F4")])
def test_uncalculated_formula_is_rejected(column, cell, engine, reader, command, store):
    columns = {"id": [0, 1], "heat": [50, 40], "value": [1, 2], "cost": [1, 1], "note": "=1"}
    options = {"engine": engine, "index": False, "startrow": 1, "startcol": 2}
    pandas.DataFrame(columns | {column: [50, "=20*2"]}).to_excel("r.xlsx", **options)
    status, _, error = command(reader.format("r.xlsx"))
    assert status == 2 and f"row 4: the cell {cell} has a formula that was never" in error
    pandas.DataFrame(columns).to_excel("r.xlsx", **options)
    assert command(reader.format("r.xlsx"))[0] == 0


def test_calculated_formulas_and_hidden_rows_are_read(command, store):
    with xlsxwriter.Workbook("r.xlsx") as workbook:
        workbook.calc_on_load = False  # as a spreadsheet program saves it
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["id", "value", "cost"], [0, None, 1], [1, None, 1]]):
            sheet.write_row(index, 0, row)
        sheet.write_formula("B2", "=1-1", value=0)
        sheet.write_formula("B3", "=5+90", workbook.add_format({"num_format": '0"%"'}), 95)
        sheet.set_row(2, options={"hidden": True})
        workbook.add_worksheet("empty")
    assert command("tell run.db r.xlsx")[0] == 0
    assert export_rows(command, "value") == [[0], [95]]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("value", "number_format", "merged_range", "cause"),
    [
        (0.95, "0%", None, "row 3: the cell C3 is ambiguous: it holds 0.95, but shows 95%"),
        (0.95, "0.000 %", None, "shows 95%"),
        (True, "General", None, 'row 3: the value "True" is not a number'),
        (46000, "yyyy-mm-dd", None, 'row 3: the value "2025-12-09" is not a number'),
        (1e10, "[h]:mm:ss", None, "row 3: a cell is formatted as a date or a time"),
        (-1e15, "yyyy-mm-dd", None, "row 3: a cell is formatted as a date or a time"),
        (2, "General", "B2:B3", "row 3: the cell B3 is in the merged range B2:B3"),
        (2, "General", "C1:D1", "row 1: the cell C1 is in the merged range C1:D1"),
    ],
)
def test_cell_that_is_not_one_number_is_rejected(
    value, number_format, merged_range, cause, reader, command, store
):
    sheet = (workbook := openpyxl.Workbook()).active
    for row in [["id", "heat", "value", None, "cost"], [0, 50, 1, 1.1, 1], [1, 40, value, 2.1, 1]]:
        sheet.append(row)
    sheet["C3"].number_format = number_format
    if merged_range:
        sheet.merge_cells(merged_range)
    workbook.save("r.xlsx")
    status, _, error = command(reader.format("r.xlsx"))
    assert status == 2 and cause in error


@pytest.mark.parametrize(
    "write", [pandas.DataFrame.to_excel, partial(pandas.DataFrame.to_json, orient="records")]
)
def test_text_with_a_thousands_point_is_not_read_as_a_typed_number(write, command, store):
    write(pandas.DataFrame({"id": [0, 1], "value": ["7,5", 1.234], "cost": [1, "2.000"]}), "r.xlsx")
    assert 'the cost "2.000" is ambiguous' in command("tell run.db r.xlsx")[2]
    write(pandas.DataFrame({"id": [0, 1], "value": ["7,5", 1.234], "cost": 1}), "r.xlsx")
    assert command("tell run.db r.xlsx")[0] == 0
    assert export_rows(command, "value") == [[7.5], [1.234]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["VOILÀ\n", "À€", "así\n", "µ\rcafé\r"])
def test_text_is_decoded_exactly(text, encoding):
    assert decode_text(text.encode(encoding)) == text.replace("\r", "\n")


@pytest.mark.parametrize(
    "content",
    [
        "id|value|cost\n0|7,5|1",
        "a;b;c\tTitle\nid,value,cost,note\n0,7.5,1,a;b;c;d;e|f",
        'id;value;cost;note, if any\n0;7,5;1;"1,2,3,\n4,5"',
        "sep=;\nid;value;cost\n0;7,5;1",
    ],
)
def test_delimiter_is_that_of_the_header(content, command, store):
    assert run_tell(command, content)[0] == 0
    assert export_rows(command, "value") == [[7.5]]

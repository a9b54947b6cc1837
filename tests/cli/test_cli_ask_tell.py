"""`esker ask`, `tell`, `status` and `export`."""

import csv
import io
import json
import math
import os
import subprocess
from functools import partial
from pathlib import Path

import openpyxl
import pytest

import esker
from processes import ESKER

PROBLEM = """
strategy = "cma"
seed = 1
budget = 60
[variables]
heat = { bounds = [100, 300] }
salt = { bounds = [1e-3, 1], log = true }
flour = { choices = ["=wheat", "rye; dark"] }
"""


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def compute_value(row):
    return round((float(row["heat"]) - 180) ** 2 / 7 + float(row["salt"]), 4)


def format_csv(
    rows, columns=("id", "heat", "salt", "flour", "value"), delimiter=",", format_number=str
):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerow(columns)
    for row in rows:
        numbers = {key: format_number(float(row[key])) for key in ("heat", "salt")}
        cells = row | numbers | {"value": format_number(compute_value(row))}
        writer.writerow([cells[column.lower().strip()] for column in columns])
    return text.getvalue()


@pytest.fixture
def pending_rows(command):
    Path("p.toml").write_text(PROBLEM)
    return parse_csv(command("ask p.toml --store run.db")[1])


def run_tell(command, content, encoding="utf-8"):
    Path("r.csv").write_bytes(content.encode(encoding))
    return command("tell run.db r.csv")


def test_shell_run_matches_python_run(command, pending_rows):
    rows = pending_rows
    while rows:
        for half in (rows[1::2], rows[::2]):
            assert run_tell(command, format_csv(half))[0] == 0
        rows = parse_csv(command("ask run.db")[1])
    space = {
        "heat": esker.Float(100, 300),
        "salt": esker.Float(1e-3, 1, log=True),
        "flour": esker.Choice(["=wheat", "rye; dark"]),
    }
    expected = esker.minimize(compute_value, space=space, strategy="cma", seed=1, budget=60)
    status = json.loads(command("status run.db --json")[1])
    assert (status["state"], status["x"], status["fun"]) == ("ended", expected.x, expected.fun)
    assert len(parse_csv(command("ask run.db --budget 62")[1])) == 2
    assert len(json.loads(command("export run.db --json")[1])) == 60


FORMATTERS = {
    "semicolons": lambda rows: format_csv(
        rows, delimiter=";", format_number=lambda v: str(v).replace(".", ",")
    ),
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "reordered": lambda rows: format_csv(rows[::-1], ("Value", " ID", "SALT")),
    "rounded": lambda rows: format_csv(rows, format_number=lambda v: f"{v:.4f}"),
    "titled": lambda rows: (
        "\ufeffBread, week 2\r\n\r\n" + format_csv(rows).replace("\n", "\n,,,,\n")
    ),
    "twice": lambda rows: format_csv(rows + rows[:2]),
    "json": lambda rows: json.dumps(
        [{"id": int(r["id"]), "value": compute_value(r)} for r in rows]
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", FORMATTERS)
def test_spreadsheet_formatting_does_not_change_values(kind, encoding, command, pending_rows):
    Path("r.txt").write_bytes(FORMATTERS[kind](pending_rows).encode(encoding))
    assert command("tell run.db r.txt")[0] == 0
    assert esker.read_store("run.db").evaluations["value"].tolist() == list(
        map(compute_value, pending_rows)
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,value\n0,1\n99,2", "has not issued the id 99"),
        ("id,value\n0,1\n0,2", "already has the value 1.0"),
        ("id,value\n0,1\n1,tasty", 'line 3: the value "tasty"'),
        ('id,value\n0,"1,234"', "thousands"),
        ("id,value\n0,1,5", "semicolons"),
        ("id\tvalue\n0\t1,234\n1\t987.5", "thousands"),
        ("id;value\n0;1.234\n1;987", "thousands"),
        ("id,value\n0,180\n0,100", "already"),
        ("id,heat,value\n0,99.5,1", "sorted together"),
        ("heat,value\n100,1", 'column "id"'),
        ("id,value,note\n0,7,5", 'line 2: "7,5" is ambiguous'),
        ("id,value,\n0,7,5", 'line 2: "7,5" is ambiguous'),
        ("id,value,error\n0,1,234.5", 'line 2: "1,234.5" is ambiguous'),
        ("id,value,note\n0,8.5,ok\n1,7,5", 'line 3: "7,5" is ambiguous'),
        ('id,value,note\n0,7,"dry\n1,8,ok\n2,9,ok', "line 2: a cell starts with a quote"),
        ('id,value,note\n0,7,"dry\n1,8,"ok"\n2,9,ok', "line 2: a cell starts with a quote"),
        ('id,value,note\n0,6,a\n1,7,"\n2,8,"\n3,9,b', "line 3: a cell starts with a quote"),
        ("id,value,Value\n0,1,2", "twice"),
        ("id,value\n0,10²", "not a number"),
        ("id,value\n0,1\nTotal,1", "line 3: id must be an integer"),
        ('{"id": 0, "value": 1, "value": 2}', '"value" more than once'),
        ('{"id": 0, "value": 1}\n{"id": 1, "val', "line 2"),
        ('// Week 2\n[{"id": 0, "value": 1}]', "not valid JSON"),
        ("[[0, 1]]", "record 1: expected an object"),
        ("PK\x03\x04", "not a readable workbook"),
        ("", "empty"),
        ("id,value\n0,", "no row with a value"),
    ],
)
def test_invalid_results_are_rejected_and_store_is_not_modified(
    content, cause, command, pending_rows
):
    before = Path("run.db").read_bytes()
    status, _, err = run_tell(command, content)
    assert (status, Path("run.db").read_bytes()) == (2, before)
    assert cause in err


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,value,batch\n0,7,5\n1,8.5,5", [7, 8.5]),
        ('id,value,note\n"0","7","5"', [7]),
        ('id,value,note\n0,7,"dry,\nthen wet"\n1,8,5" tin\n2,9,"good" crust', [7, 8, 9]),
        ("id;value;Δt\n0;−1,75;σ\n1;1.234,5;\n2;1\xa0234,5;", [-1.75, 1234.5, 1234.5]),
        ("[Week 2], oven A, rack 3\nid;value\n0;1,5\n1;2", [1.5, 2]),
        ("id,value\r0,1.5D+02\r1,２", [150, 2]),
        ('{"id": 0, "value": 1.234}\n\n{"id": 1, "value": 2, "note": "a"}\n', [1.234, 2]),
    ],
)
def test_tell_reads_unambiguous_values(content, expected, command, pending_rows):
    status, _, err = run_tell(command, content)
    assert status == 0, err
    assert esker.read_store("run.db").evaluations["value"].tolist() == expected


def test_tell_reads_the_one_visible_table_of_a_workbook(command, pending_rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Week 2")
    for row in [["Bread"], [], [None, "ID", "heat", "flour", "value"]]:
        sheet.append(row)
    for row, value in zip(pending_rows, [1.234, 7, "#DIV/0!"], strict=False):
        sheet.append([None, int(row["id"]), round(float(row["heat"])), row["flour"], value])
    duplicate = workbook.copy_worksheet(sheet)
    workbook.save("r.xlsx")
    assert '"Week 2", "Week 2 Copy"' in command("tell run.db r.xlsx")[2]
    duplicate.sheet_state = "hidden"
    workbook.save("r.xlsx")
    assert command("tell run.db r.xlsx")[0] == 0
    values = esker.read_store("run.db").evaluations["value"].tolist()
    assert values == pytest.approx([1.234, 7, math.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Δt", "utf-8"), ("β1", "utf-8-sig"), ("σ", "utf-16"), ("température", "cp1252")],
)
def test_non_ascii_variable_name_is_decoded(name, encoding, command):
    problem = f'[variables]\n"{name}" = {{ bounds = [0, 1] }}'
    Path("p.toml").write_text(problem, encoding=encoding)
    assert command("ask p.toml --store run.db -n 1")[1].startswith(f"id,{name},value\n")
    assert f"has {name} = " in run_tell(command, f"id,{name},value\n0,7.5,1", encoding)[2]


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("ask wide.toml --store wide.db -n 1000000000", "100000"),
        ("ask wide.toml --store wide.db -n 100000", "10,000,000"),
        ("ask huge.toml --store huge.db", "10,000,000"),
        ("run sphere --dim 1000000000", "10,000,000"),
        ("show cma --dim 1000000000", "10,000,000"),
        ("bench cma --function bbob --dim 1000000000", "10,000,000"),
    ],
)
def test_size_above_limit_is_rejected(line, limit, command):
    Path("wide.toml").write_text("dim = 101")
    Path("huge.toml").write_text("dim = 1000000000")
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert limit in err


def test_ask_prints_utf8_in_any_locale(tmp_path):
    (tmp_path / "p.toml").write_text('[variables]\n"Δt" = { bounds = [0, 1] }', encoding="utf-8")
    arguments = [*ESKER, "ask", "p.toml", "--store", "run.db"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output(arguments, cwd=tmp_path, env=environment)
    assert output.decode().startswith("id,Δt,value")


def test_concurrent_tell_processes_record_all_results(command, pending_rows):
    for row in pending_rows[:4]:
        Path(f"{row['id']}.csv").write_text(format_csv([row]))
    start_process = partial(subprocess.Popen, stdout=subprocess.DEVNULL)
    processes = [start_process([*ESKER, "tell", "run.db", f"{i}.csv"]) for i in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert parse_csv(command("ask run.db --pending")[1]) == pending_rows[4:]


def test_named_constraints_are_columns(command):
    Path("p.toml").write_text(PROBLEM + "[constraints]\nburnt = { min = 1, max = 2 }")
    assert "value,burnt" in command("ask p.toml --store run.db -n 3")[1]
    run_tell(command, "id,value,burnt,error\n0,1,2.5,\n1,7,1.5,\n2,failed,,=oven broke")
    result = esker.read_store("run.db")
    assert (result.fun, result.constraints, result.failures) == (7, [-0.5, -0.5], 1)
    exported = parse_csv(command("export run.db")[1])
    assert exported[2]["error"] == "'=oven broke"
    assert {row["flour"] for row in exported} <= {"'=wheat", "rye; dark"}


@pytest.mark.parametrize(
    "options", [[min, max], [(1, 2), (3, 4)], ["1,5", "a "], [None, True], ["007", 8]]
)
def test_shell_continues_python_run_with_arbitrary_options(options, command):
    space = {"a": esker.Float(0, 1), "pick": esker.Choice(options)}
    esker.Optimizer(space=space, strategy="cma", seed=1, store="run.db").ask(1)
    printed = command("ask run.db -n 4")[1]
    assert run_tell(command, printed.replace(",\n", ",1\n"))[0] == 0
    with esker.Optimizer(space=space, strategy="cma", store="run.db") as opt:
        assert (opt.result.nfev, list(opt.pending)) == (4, [0])
        assert all(x["pick"] in options for x in opt.ask(5))

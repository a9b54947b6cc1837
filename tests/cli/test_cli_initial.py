"""`esker run --initial`."""

import json
from pathlib import Path

import pytest

import esker

SPACE = "[variables]\na = { bounds = [0, 9] }\n"
PROGRAM = """command = ["echo", '{"value": 0, "time": 1}']\n"""


def get_start(command, arguments):
    _, out, err = command(f"run {arguments} --budget 1 --json")
    assert out, err
    return json.loads(out)["x"]


def export_store(command, file_format):
    """Return the path of the evaluations of old.db in `file_format`."""
    if file_format == "db":
        return "old.db"
    _, out, _ = command(["export", "old.db", *["--json"] * (file_format == "json")])
    Path(f"old.{file_format}").write_text(out)
    return f"old.{file_format}"


@pytest.mark.parametrize(
    "table",
    [
        "x1,x2,value,note\n1,2,3,zoom x10\n4,5,1,x3",
        "x1,x2,value,constraints\n1,2,0,0.5\n4,5,1,-1\n7,8,2,0",
        'x1,x2,value,constraints\n1,2,0,"[-1, 2]"\n4,5,1,"[-1, 0]"',
        "x1;x2;value;Constraint 1;Constraint 2\n1;2;0;-1;0,5\n4;5;1;-1;-1\n7;8;0;;",
        "x1,x2,value,equality\n1,2,0,-3\n4,5,1,0",
        "x1,x2,value,violation\n1,2,0,3\n4,5,1,0\n7,8,failed,",
        '{"x1":1,"x2":2,"value":0,"equalities":[-3]}\n{"x1":4,"x2":5,"value":1,"equalities":[0]}',
    ],
)
def test_start_is_best_feasible_row(table, command):
    Path("old.txt").write_text(table)
    assert get_start(command, "sphere --initial old.txt") == [4, 5]


@pytest.mark.parametrize("file_format", ["csv", "json", "db"])
def test_export_with_inequalities_and_equalities_gives_best_feasible_row(file_format, command):
    with esker.Optimizer([0, 0], strategy="cma", seed=1, store="old.db") as optimizer:
        points = optimizer.ask(5).tolist()
        results = [(0, 1, 0), (1, -1, -2), (2, -1, 0), (3, -1, 0)]
        evaluations = [esker.Evaluation(f, [g], equalities=[h]) for f, g, h in results]
        optimizer.tell(list(optimizer.pending), [*evaluations, None])
    assert get_start(command, f"sphere --initial {export_store(command, file_format)}") == points[2]


@pytest.mark.parametrize("file_format", ["csv", "json", "db"])
def test_export_round_trips_variables_named_like_its_columns(file_format, command):
    names = ["value", "id", "time", "violation", "Info", "-t"]
    variables = "".join(f"{name} = {{ bounds = [10, 11] }}\n" for name in names)
    variables += 'error = { choices = ["=a", "007", "1,5"] }'
    Path("p.toml").write_text(f'objective = "mixed.py:f"\nseed = 1\n[variables]\n{variables}')
    Path("mixed.py").write_text("f = lambda p: p['value'] - p['time']")
    expected = json.loads(command("run p.toml --store old.db --budget 20 --json")[1])["x"]
    start = get_start(command, f"p.toml --initial {export_store(command, file_format)}")
    assert start == pytest.approx(expected)


@pytest.mark.parametrize("file_format", ["csv", "json", "db"])
def test_named_outputs_are_checked_against_current_limits(file_format, command):
    Path("old.toml").write_text(f"{SPACE}[constraints]\ntime = {{ max = 5 }}\n")
    rows = json.loads(command("ask old.toml --store old.db --seed 1 -n 3 --json")[1])
    Path("r.csv").write_text("id,value,time\n0,1,4\n1,2,1\n2,3,0")
    assert command("tell old.db r.csv")[0] == 0
    Path("p.toml").write_text(f"{PROGRAM}{SPACE}[constraints]\ntime = {{ max = 2 }}\n")
    start = get_start(command, f"p.toml --initial {export_store(command, file_format)}")
    assert start["a"] == pytest.approx(rows[1]["a"])


def test_named_constraint_column_is_read_and_its_absence_is_reported(command):
    Path("p.toml").write_text(f"{PROGRAM}{SPACE}[constraints]\ntime = {{ min = 1, max = 2 }}\n")
    Path("old.csv").write_text("a,value,Time\n1,0,3\n2,1,0\n3,2,1.5")
    assert get_start(command, "p.toml --initial old.csv") == {"a": pytest.approx(3)}
    Path("old.csv").write_text("a,value\n1,0")
    assert 'no column "time"' in command("run p.toml --initial old.csv --budget 1")[2]


def test_changed_initial_file_does_not_prevent_resuming(command):
    for budget, table in [(5, "x1,x2,value\n1,2,3"), (10, "x1,x2,value\n4,5,1")]:
        Path("old.csv").write_text(table)
        status, _, err = command(f"run sphere --initial old.csv --store run.db --budget {budget}")
        assert status != 2, err
    assert esker.read_store("run.db").nfev > 5


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("x0,x1,x2,value\n1,2,3,4", '"x0"'),
        ("x1,x3,value\n1,2,3", '"x3"'),
        ("x1,note,value\n1,5,3", 'line 2: "1,5" is ambiguous'),
        ("run,x1,value\na,1,-2\nb,2,-3\nTotal,3,-5", 'line 4: "Total"'),
        ("x1,value,constraints\n1,2,[true]", "line 2"),
        ("x1,value\n1,failed", "no usable row"),
    ],
)
def test_invalid_table_is_rejected(table, cause, command):
    Path("old.csv").write_text(table)
    status, _, err = command("run sphere --initial old.csv")
    assert status == 2
    assert cause in err

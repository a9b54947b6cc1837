"""Named outputs of programs, from the problem file to the summary and the export."""

import json
import re
from pathlib import Path

import pytest

import esker
from esker_runtime.plotting.quantities import format_number
from esker_runtime.storage.store.table import read_table

BEAM = r"""
command = ["awk", "-v", "w={duration}", 'BEGIN { print "mass:", w, "stress:", 500 / w, "sag:", 1 }']
seed = 1
budget = 40

[variables]
duration = { bounds = [1, 5] }

[outputs]
value = 'mass: (\S+)'
stress = 'stress: (\S+)'
sag = 'sag: (\S+)'

[constraints]
stress = { max = 100 }
sag = { min = 0, max = 4 }
"""


def test_named_constraints_and_durations(command):
    Path("p.toml").write_text(BEAM)
    for line in ("run p.toml --store run.db", "status run.db"):
        output = command(line)[1]
        assert re.search(r"stress +100 +<= 100 +margin 0 +active", output), output
        assert re.search(r"sag +1 +>= 0, <= 4 +margin 1 +inactive", output)
        assert re.search(r"Durations: +mean [\d.]+ m?s", output)
    row = json.loads(command("export run.db --json")[1])[0]
    assert row["stress"] == pytest.approx(500 / row["duration"], rel=1e-5)
    assert 0 < row["run.duration"] < 60
    table = read_table("run.db")
    assert table.limits == {"stress": {"max": 100}, "sag": {"min": 0, "max": 4}}
    assert ((table.rows["status"] == "infeasible") == (table.rows["stress"] > 100)).all()


def test_violated_constraint_has_negative_margin(command):
    Path("p.toml").write_text(BEAM.replace("min = 0", "min = 3"))
    rows = json.loads(command("run p.toml --budget 3 --json")[1])["named_constraints"]
    assert rows[1] == {
        "name": "sag",
        "value": 1,
        "min": 3,
        "max": 4,
        "margin": -2,
        "status": "violated",
    }


def test_objectives_of_a_program_and_a_function(command):
    Path("p.toml").write_text(BEAM.replace("value =", "mass =").split("[constraints]")[0])
    arguments = "--objectives mass=min,stress=min:600 --budget 12 --json"
    result = json.loads(command(f"run p.toml {arguments} --store run.db")[1])
    assert result["objectives"] == ["mass", "stress"] and len(result["fun"]) > 5
    assert esker.read_store("run.db").fun.tolist() == result["fun"]
    assert "its objectives is" in command("run p.toml --store run.db")[2]
    Path("pair.py").write_text("f = lambda x: {'stress': 500 / x[0], 'mass': x[0]}")
    result = json.loads(command(f"run pair.py:f --bounds 1:5 {arguments}")[1])
    assert all(stress == 500 / mass for mass, stress in result["fun"])


def test_fit_shows_standard_errors_and_undetermined_parameters(command):
    Path("fit.awk").write_text(
        'BEGIN { printf "{\\"residuals\\": [%.17g, %.17g, %.17g, %.17g, %.17g]}", '
        "a - 1, a - 2, a - 3, b + c - 1, b + c - 2 }"
    )
    Path("p.toml").write_text(
        'command = "awk -v a={x1} -v b={x2} -v c={x3} -f fit.awk"\nx0 = [0, 0, 0]\nseed = 1'
    )
    for line in ("run p.toml --budget 60 --store run.db", "status run.db"):
        output = command(line)[1]
        assert re.search(r"Standard errors: x1 +[\d.]+ +\+/- 0\.\d+", output), output
        assert re.search(r"Undetermined: +x2, x3", output)


def test_seed_placeholder(command):
    Path("p.toml").write_text('command = "echo {seed}"\nx0 = [0]\nbudget = 4')
    assert "pass_seed is false" in "".join(command("run p.toml")[1:])
    assert esker.Program("sh -c 'test $0 = {seed} && echo ${#0}' {seed}")({"a": 1}).value == 6
    for store in ("a.db", "b.db"):
        assert command(f"run p.toml --pass-seed --seed 1 --store {store}")[0] == 0
    seeds, repeated = (
        esker.read_store(name).evaluations["value"].tolist() for name in ("a.db", "b.db")
    )
    assert seeds == repeated and len(set(seeds)) == 4
    Path("p.toml").write_text('command = "echo 1"\nx0 = [0]\npass_seed = true')
    assert "no argument or template has {seed}" in command("run p.toml")[2]


def test_number_in_a_narrow_range_gets_more_digits():
    assert format_number(0.123456789, scale=1) == "0.123457"
    assert format_number(1e6 + 0.123456789, scale=1) == "1000000.12346"

"""The text summary of `esker run` and `esker status`."""

import json
from pathlib import Path

import pytest

RUN = "run sphere --dim 2 --strategy cma --budget 30 --seed 1 --store run.db"


def parse_summary(output):
    table, _, message = output.partition("\n\n")
    pairs = (line.split(":", 1) for line in table.splitlines())
    return {label: text.strip() for label, text in pairs}, message


@pytest.mark.parametrize("line", [RUN, "status run.db"])
def test_summary_matches_json_and_lists_parts_only_if_verbose(line, command):
    command(RUN)
    expected = json.loads(command(f"{line} --json")[1])
    output = command(line)[1]
    fields, message = parse_summary(output)
    assert float(fields["Best value"]) == pytest.approx(expected["fun"], rel=1e-5)
    assert list(map(float, fields["Best point"].split(","))) == pytest.approx(
        expected["x"], rel=1e-5
    )
    assert (fields["Evaluations"], fields["Stop reason"]) == ("30", "budget")
    assert "larger budget" in message
    assert "gaussian" in expected["strategy"]
    assert "gaussian" not in output
    assert parse_summary(command(f"{line} --verbose")[1])[0]["Parts"] == expected["strategy"]


def test_status_without_evaluations_has_no_best_point_and_names_next_command(command):
    Path("p.toml").write_text("dim = 2")
    command("ask p.toml --store run.db -n 3")
    fields, message = parse_summary(command("status run.db")[1])
    assert (fields["State"], fields["Pending points"]) == ("waiting", "3")
    assert "Best point" not in fields
    assert "esker tell" in message

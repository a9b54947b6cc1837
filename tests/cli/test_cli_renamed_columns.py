"""A column of settings that `esker tell` cannot match to its variable."""

from pathlib import Path


def test_column_with_a_unit_in_its_heading_is_reported(command):
    Path("p.toml").write_text("[variables]\ntemp = { bounds = [20, 100] }")
    assert command("ask p.toml --store run.db --count 1")[0] == 0
    Path("results.csv").write_text("id,Temp (C),template,value\n0,100,a,5\n")
    status, _, stderr = command("tell run.db results.csv")
    assert status == 0 and '"Temp (C)"' in stderr and "template" not in stderr

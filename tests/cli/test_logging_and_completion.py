"""Logging, help and shell completion."""

import logging
import subprocess
import sys

import pytest

import esker
from esker_cli.main import COMMANDS


def test_log_reports_failures_restarts_and_result(caplog):
    with caplog.at_level(logging.INFO, "esker"):
        f = lambda x: x @ x + 1 / (x[0] < 2).item()  # noqa: E731
        esker.minimize(f, [1, 1], 2, strategy="ipop-cma", budget=3000, seed=1, on_error="skip")
    for expected in ("failed: ZeroDivisionError", "Run 2 begins", "best of 3000 evaluations is 1"):
        assert expected in caplog.text


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("st", "status"), ("run f --strategy sep", "sep-cma"), ("run f --boundary ref", "reflect")],
)
def test_shell_completes_commands_and_values(prefix, expected, command, monkeypatch):
    monkeypatch.setenv("_ESKER_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"esker {prefix}")
    monkeypatch.setenv("COMP_CWORD", str(len(prefix.split())))
    assert command([])[1] == f"plain,{expected}\n"


def test_help_does_not_import_numpy():
    code = "import sys; sys.modules['numpy'] = None; from esker_cli.main import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert all(f"  {name} " in output for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_prints_help(name, command):
    status, out, _ = command([name, "--help"])
    assert (status, out.split()[:3]) == (0, ["Usage:", "esker", name])

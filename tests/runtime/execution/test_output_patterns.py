import math
import subprocess
import sys

import numpy as np
import pytest

import esker
from esker_runtime.execution.process_tree import has_process_exited
from processes import wait_until


def evaluate_output(directory, text, outputs, **options):
    program = esker.Program(["printf", "%s", text], outputs=outputs, here=directory, **options)
    return program(np.zeros(1))


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("f = 1\r\nf = 2\r\ndone", r"^f = (\S+)$", 2),
        ("f = -1.5D+02, g", r"f = (\S+)", -150),
        ("f = 1.5e-3", r"f = ([0-9.]+)", 1.5e-3),
        ("f = 1.5e+03", r"f = ([-0-9.e]+)", 1500),
        ("  1.250-2.500", r"^.{7}(.{6})", -2.5),
        ("f....... 7 kg", r"f\.+(.*)kg", 7),
        ("f = -1.5", r"([0-9.]+)", None),
        ("f = 12.5", r"f.*(\d+)", None),
        ("f = 1.5k", r"f = (\S+)", None),
        ("f = 1,5", r"f = (\S+)", None),
        ("f = 1,5", r"f = ([0-9,]+)", None),
        ("f = ******", r"f = (\S+)", None),
        ("g = 1", r"f = (\S+)", None),
    ],
)
def test_pattern_gives_the_complete_number_or_an_error(text, pattern, expected, tmp_path):
    result = evaluate_output(tmp_path, text, {"value": pattern})
    if expected is None:
        assert math.isnan(result.value) and pattern in result.error
    else:
        assert result.value == expected


def test_residuals_are_all_matches(tmp_path):
    result = evaluate_output(tmp_path, "r 3\nr -4", {"residuals": r"r (\S+)"})
    assert (result.value, list(result.residuals)) == (25, [3, -4])


def test_copied_output_file_is_read_only_if_rewritten(tmp_path):
    (tmp_path / "out.txt").write_text("f = 1")
    outputs = {"value": {"pattern": r"f = (\S+)", "file": "out.txt"}}
    assert "did not write" in evaluate_output(tmp_path, "", outputs, files="out.txt").error
    command = ["sh", "-c", "echo f = 2 > out.txt"]
    program = esker.Program(command, outputs=outputs, files="out.txt", here=tmp_path)
    assert program(np.zeros(1)).value == 2


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("f = .*", "0 groups"),
        ("f(", "not a regular expression"),
        ({"pattern": "(.*)", "file": "../out"}, "inside the working directory"),
        ({"patern": "(.*)"}, 'mean "pattern"'),
    ],
)
def test_invalid_pattern_is_rejected(pattern, message):
    with pytest.raises(esker.InputError, match=message):
        esker.Program("true", outputs={"value": pattern})


@pytest.mark.parametrize("command", ["sleep 600", "env -i sleep 600"])
def test_program_is_killed_if_esker_dies_before_recording_its_pid(command, tmp_path):
    script = f"""
import os, esker
from esker_runtime.execution.process_tree import ProcessTree
ProcessTree.set_root = lambda self, pid: (print(pid, flush=True), os.kill(os.getpid(), 9))
esker.Program({command!r})({{}})
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False
    )
    wait_until(lambda: has_process_exited(int(process.stdout)), 20)

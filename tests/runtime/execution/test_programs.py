"""External programs, and the problem file."""

import json
import math
import re
import sys
from pathlib import Path

import pytest

import esker
from esker import InputError
from esker_runtime.execution.process_tree import has_process_exited
from esker_runtime.execution.programs import workspace
from esker_runtime.execution.programs.outputs import build_evaluation
from esker_runtime.execution.programs.parsing import parse_output
from processes import wait_until

VARIABLES = "\n[variables]\na = { bounds = [-2, 2] }\n"


def run_problem(command, text, options=""):
    Path("job").mkdir(exist_ok=True)
    Path("job/p.toml").write_text(text, encoding="utf-8")
    status, out, err = command(f"run job/p.toml --json {options}")
    return status, out and json.loads(out), err


def test_init_file_runs_and_is_not_overwritten(command):
    assert command("init")[0] == 0
    result = json.loads(command("run problem.toml --json --seed 1")[1])
    assert (result["x"]["layers"], result["x"]["material"]) == (3, "oak")
    assert result["fun"] < 1e-3
    assert command("init")[0] == 2


def test_value_is_passed_verbatim_in_argument_stdin_and_template(tmp_path):
    text = "a b; 'c' \"$(touch d)\" {k} é"
    (tmp_path / "in.txt.template").write_text('{"k":{k}} {text}', encoding="utf-8")
    (tmp_path / "table.dat").write_text("data")
    (tmp_path / "echo.py").write_text(
        "import json, sys\n"
        "files = [open(name, encoding='utf-8').read() for name in ('in.txt', sys.argv[1])]\n"
        "open(sys.argv[1], 'w').write('modified')\n"
        "seen = [*sys.argv[2:], json.load(sys.stdin), *files]\n"
        "print('log\\n' + json.dumps({'value': 1, 'seen': seen}) + '\\n')"
    )
    arguments = [sys.executable, "echo.py", "table.dat", "--text={text}"]
    program = esker.Program(arguments, templates="in.txt.template", here=tmp_path)
    point = {"text": text, "k": 2}
    assert program(point).info["seen"] == [f"--text={text}", point, f'{{"k":2}} {text}', "data"]
    assert (tmp_path / "table.dat").read_text() == "data"
    assert not list((tmp_path / "esker-work").glob("*"))


def test_failure_keeps_its_directory_and_run_continues(command):
    script = 'case $0 in -*) echo no mesh >&2; exit 3;; esac; echo "$0"'
    problem = f"command = ['sh', '-c', '{script}', '{{a}}']\nbudget = 30\nseed = 1{VARIABLES}"
    status, result, err = run_problem(command, problem)
    stderr_files = list(Path("job/esker-work").glob("*/stderr"))
    assert (status, result["nfev"], result["failures"]) == (0, 30, len(stderr_files))
    assert stderr_files[0].read_text() == "no mesh\n"
    assert "status 3" in result["message"] and err.count("no mesh") == 3


@pytest.mark.parametrize(
    ("line", "limits", "expected"),
    [
        ("1.5D+02", {}, (150, [])),
        ("-1.5-102", {}, (-1.5e-102, [])),
        ('{"value": 1, "constraints": [2, -3]}', {}, (1, [2, -3])),
        ('{"value": 1, "constraints": {"b": 2, "a": 3}}', {}, (1, [3, 2])),
        ('{"value": 1, "s": 7}', {"s": {"min": 2, "max": 10}}, (1, [-5, -3])),
        ('{"value": 1, "constraints": {"s": 7}}', {"s": {"max": 10}}, (1, [-3])),
        ('{"value": 1, "constraints": [7]}', {"s": {"max": 10}}, (1, [-3])),
    ],
)
def test_output_is_converted_to_evaluation(line, limits, expected):
    result = build_evaluation(parse_output(line), limits)
    assert (result.value, list(result.constraints)) == expected


@pytest.mark.parametrize(
    "line", ["", "done", "1,5", "[1]", "1-100", '{"value": 1}', '{"value": "x", "s": 1}']
)
def test_unreadable_output_is_failure(line, tmp_path):
    result = esker.Program(["echo", line], constraints=["s"], here=tmp_path)({})
    assert math.isnan(result.value) and "unreadable" in result.error


def test_infeasibility_message_names_violated_constraints(tmp_path):
    limits = {"gap": {"equals": 1}, "stress": {"min": 0.5, "max": 250}, "mass": {"min": 2}}
    output = '{"value": 1, "gap": 3, "stress": 257, "mass": 2}'
    program = esker.Program(["echo", output], constraints=limits, here=tmp_path)
    assert program.constraint_names == ["stress >= 0.5", "stress <= 250", "mass >= 2", "gap = 1"]
    assert re.search(
        r"violates stress <= 250 by 7, gap = 1 by (2|1\.99\d*)\.",
        esker.minimize(program, [0], budget=2).message,
    )


def test_problem_file_with_function_and_options(command):
    Path("job").mkdir()
    Path("job/m.py").write_text("f = lambda x: x @ x\ng = lambda x: 1 - x[0]")
    problem = (
        '\ufeffObjective = "m.py:f"\nconstraints = ["m.py:g"]\nx0 = [2, 2]\nbounds = [-5, 5]\n'
        'Max-Time = 99\nbudget = 10\nboundary = "reflect"\n[strategy]\npreset = "cem"\npopsize = 20'
    )
    _, result, _ = run_problem(command, problem, "--budget 2000 --seed 1")
    assert result["fun"] == pytest.approx(1, abs=1e-3)
    assert "boundary reflect" in result["strategy"] and "elite" in result["strategy"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'command = "true"\nbudgit = 5{VARIABLES}', 'Did you mean "budget"'),
        (f'command = "true"{VARIABLES}budget = 5', "Move it above"),
        (f'command = "true"\nbudget = "5"{VARIABLES}', "budget"),
        ('command = "true"\n[variables]\na = { bound = [0, 1] }', 'Did you mean "bounds"'),
        ('command = "true"\n[variables]\na = { bounds = [1, 0] }', "variable a"),
        (f'command = "true"{VARIABLES}[constraints]\ns = {{ maxi = 1 }}', 'Did you mean "max"'),
        (f'command = "echo {{A}}"{VARIABLES}', 'Did you mean "a"'),
        (f'command = "no-such-program"{VARIABLES}', "PATH"),
        (f'command = "true | tail"{VARIABLES}', "no shell"),
        (f'command = "true"\ntemplates = "absent"{VARIABLES}', "no file"),
        ("command = true false", "not valid TOML"),
        (VARIABLES, "nothing to evaluate"),
    ],
)
def test_invalid_problem_file_prints_one_error_line(text, cause, command):
    status, _, err = run_problem(command, text)
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err


def test_template_outside_working_directory_is_rejected():
    with pytest.raises(InputError, match="outside"):
        esker.Program("true", templates={"../a": __file__})


def test_store_rejects_different_objective(command):
    assert command("run sphere --budget 9 --store run.db")[0] == 0
    assert "the objective changed" in command("run ackley --budget 9 --store run.db")[2]


def test_script_can_be_template(tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\nx={a:.1f}; echo ${x}")
    script.chmod(0o755)
    for arguments in ("./job.sh", "sh ./job.sh"):
        assert (
            esker.Program(arguments, templates="job.sh", here=tmp_path)({"a": 0.26, "b": 1}).value
            == 0.3
        )


def test_copied_files_keep_relative_paths(tmp_path):
    for number in "12":
        (tmp_path / number).mkdir()
        (tmp_path / number / "in").write_text(number)
    assert esker.Program("cat 1/in 2/in", files=["1/in", "2"], here=tmp_path)({}).value == 12


def test_timeout_keeps_stderr_and_kills_process_tree(tmp_path):
    script = "timeout 60 sleep 60 & echo $! >&2; rm std*; sleep 60"
    program = esker.Program(["sh", "-c", script], here=tmp_path)
    message = esker.minimize(program, [0], budget=1, timeout=1).message
    assert "timeout of 1" in message
    wait_until(lambda: has_process_exited(int(message.split()[-1])), 5)


def test_x0_option_overrides_only_named_variable(command):
    problem = f'command = "echo 1"\nbudget = 1{VARIABLES}b = {{ bounds = [0, 1], start = 0.9 }}'
    assert run_problem(command, problem, "--x0 a=0.1")[1]["x"] == {"a": 0.1, "b": 0.9}


def evaluate_output(output, directory):
    (directory / "output").write_bytes(output if isinstance(output, bytes) else output.encode())
    return esker.Program("cat output", here=directory)({})


@pytest.mark.parametrize(
    "output",
    [
        "\x1b[1;32m1.5\x1b[0m\n",
        "\x1b[?25l\x1b[32m1.5\x1b(B\x1b[m\n\x1b[?25h\n",
        "10%\r90%\r\x1b[K1.5\r\n\r\n",
        "[1] 1.5\n",
        "ans = 1.5000\n",
        " +.15D+01\n",
        "15e\N{MINUS SIGN}1",
        "1.5\r\n".encode("utf-8-sig"),
        "log\r\n1.5\r\n".encode("utf-16"),
        "1.5\r\n".encode("utf-16-le"),
        "20 °C\n1.5\n".encode("cp1252"),
        pytest.param(("é" * 2**22 + "\n1.5\n").encode("utf-16"), id="long log"),
        '{"value": 0.15D+01}',
        '{"value": 1.5, "a": .5, "b": 1., "c": -nan, "d": 1.0-102}',
        '{"value": 7}\n{ log\n{\n  "value": 1.5,\n  "steps": [\n    {"value": 3}\n  ]\n}\n',
        '\x1b[1m{\n  \x1b[34m"value"\x1b[0m: 1.5\n\x1b[1m}\x1b[0m\n',
    ],
)
def test_output_variants_are_read(output, tmp_path):
    assert evaluate_output(output, tmp_path).value == 1.5


def test_json_strings_and_integers_are_preserved(tmp_path):
    info = {"note": 'Δt 1D+02 "nan" .5 \N{LINE SEPARATOR}', "count": 10**20 + 1}
    output = json.dumps({"value": 1} | info, ensure_ascii=False, indent=2)
    assert evaluate_output(output, tmp_path).info == info


@pytest.mark.parametrize("output", ["nan", "-nan(ind)", "[1] NA", "Inf", '{"value": null}'])
def test_non_finite_output_is_failure_but_readable(output, tmp_path):
    result = evaluate_output(output, tmp_path)
    assert math.isnan(result.value) and "unreadable" not in result.error


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"constraints": lambda x: x[0]}])
def test_run_stops_if_output_is_never_readable(options, tmp_path):
    program = esker.Program(["sh", "-c", "sleep 0.05; echo 1.5; echo Done."], here=tmp_path)
    with pytest.raises(InputError, match=r"print its result last.*1\.5\\nDone\.") as caught:
        esker.minimize(program, [0], strategy="cma", popsize=50, budget=200, **options)
    assert 5 <= caught.value.esker_result.nfev == len(list(tmp_path.glob("esker-work/*"))) <= 12


@pytest.mark.parametrize("workers", [None, 1])
def test_run_continues_if_output_was_readable_once(workers, tmp_path):
    program = esker.Program(["sh", "-c", "mkdir ../once && echo 1 || echo diverged"], here=tmp_path)
    result = esker.minimize(program, [0], strategy="cma", popsize=10, budget=10, workers=workers)
    assert (result.nfev, result.failures) == (10, 9)


@pytest.mark.parametrize("is_windows", [False, True])
def test_command_keeps_backslashes(is_windows, monkeypatch):
    monkeypatch.setattr(workspace, "IS_WINDOWS", is_windows)
    arguments = workspace.split_command(r'bin\sim.exe "C:\My Files\a" \\host\share #1')
    assert arguments == [r"bin\sim.exe", r"C:\My Files\a", r"\\host\share", "#1"]


def test_backslash_escapes_quotes_and_spaces_on_posix():
    assert workspace.split_command(r"""a\ b "c\"d" '\n'""") == ["a b", 'c"d', r"\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_template_keeps_its_encoding(encoding, tmp_path):
    (tmp_path / "in").write_bytes("20 °C\r\n{é}\r\n".encode(encoding))
    program = esker.Program("cat in", templates="in", keep=True, here=tmp_path)
    assert program({"é": 1.5}).value == 1.5
    assert next(tmp_path.glob("*/*/in")).read_bytes() == "20 °C\r\n1.5\r\n".encode(encoding)


@pytest.mark.parametrize(
    "suffix", [b"\xc0", b"\xed", b"\xc0\x80", b"\x81\x40", b"\xb0\r"], ids=bytes.hex
)
def test_template_preserves_bytes_that_are_invalid_in_utf_8(suffix, tmp_path):
    (tmp_path / "in").write_bytes(b"{a} " + suffix)
    esker.Program("echo 1", templates="in", keep=True, here=tmp_path)({"a": 1})
    assert next(tmp_path.glob("*/*/in")).read_bytes() == b"1 " + suffix


def test_daemon_of_program_is_killed(tmp_path):
    script = "setsid sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do :; done; cat pid"
    pid = int(esker.Program(["sh", "-c", script], here=tmp_path)({}).value)
    wait_until(lambda: has_process_exited(pid), 5)


def test_fingerprint_depends_on_every_input_but_not_on_directory(tmp_path):
    names = ["sim.sh", "helper.py", "in.template", "table.csv", "data/mesh"]

    def get_sources(directory, modified_name=None, flag="-a", limit=1):
        (directory / "data").mkdir(parents=True, exist_ok=True)
        for name in names:
            (directory / name).write_text("new" if name == modified_name else "old")
        return esker.Program(
            ["sh", "sim.sh", "{here}/helper.py", "--table=table.csv", flag],
            templates="in.template",
            files="data",
            constraints={"s": {"max": limit}},
            here=directory,
        ).get_fingerprint_sources()

    expected = get_sources(tmp_path / "a")
    assert get_sources(tmp_path / "b") == expected
    for change in [*({"modified_name": name} for name in names), {"flag": "-b"}, {"limit": 2}]:
        assert get_sources(tmp_path / "a", **change) != expected


def test_daemon_survives_while_another_evaluation_runs(tmp_path):
    script = (
        "if mkdir ../first; then setsid sh -c 'echo $$ > ../pid; exec sleep 600' & fi; "
        "until [ -s ../pid ]; do sleep 0.01; done; "
        'if [ "$!" ]; then until [ -e ../second ]; do sleep 0.01; done; '
        "else touch ../second; sleep 0.5; fi; "
        'grep -q "(sleep) S\\|(sh)" /proc/$(cat ../pid)/stat || [ "$!" ] && echo 1'
    )
    program = esker.Program(["sh", "-c", script], here=tmp_path)
    assert esker.minimize(program, [0], strategy="cma", budget=2, workers=2).failures == 0
    wait_until(lambda: has_process_exited(int((tmp_path / "esker-work/pid").read_text())), 5)

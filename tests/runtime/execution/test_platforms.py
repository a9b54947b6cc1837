"""What differs on Windows, on macOS and on limited file systems, with that behaviour simulated."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import psutil
import pytest

import esker
from esker_runtime.execution.process_tree import DaemonTracker, ProcessTree, has_process_exited
from esker_runtime.execution.programs import workspace
from processes import ESKER, start_process, wait_until

WINDOWS_ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(__file__).parents[2] / "simulated_windows")
}
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="simulated with Linux's calls")

# As on a file system such as a virtual machine's shared directory, each shared map of a file
# fails. SQLite has a table of its system calls for such tests.
DISABLE_SHARED_MAPS = """
import ctypes, _sqlite3
library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
library.sqlite3_vfs_find.restype = ctypes.POINTER(ctypes.c_void_p)
vfs = library.sqlite3_vfs_find(None)
fail = ctypes.CFUNCTYPE(ctypes.c_ssize_t)(lambda: -1)  # MAP_FAILED
set_system_call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, type(fail))
assert set_system_call(vfs[18])(vfs, b"mmap", fail) == 0
"""
FAST_RUN = """
import os, esker
from esker_runtime.storage.store import connection, durability
durability.MAX_FREQUENT_INTERVAL_SECONDS = durability.WAL_IDLE_TIMEOUT_SECONDS = 1e3
connection.LOCK_TIMEOUT_SECONDS = 2
options = {"x0": [3, 3], "strategy": "cma", "seed": 1, "store": "run.db"}
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(script, environment=None):
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


def read_pids():
    return [int(file.stem) for file in Path().glob("*.pid")]


@requires_linux
def test_store_and_saved_run_work_on_windows():
    script = """
from pathlib import Path
from esker_runtime.storage.store.lock import RunLock
esker.minimize(sum, budget=20, **options)
print(esker.minimize(sum, budget=30, **options).nfev)
with esker.Optimizer(**options) as optimizer:
    print(esker.read_store("run.db").nfev, RunLock(Path("run.db")).acquire())
    try:
        esker.Optimizer(**options)
    except esker.InputError as error:
        print("Another run" in str(error))
    optimizer.save("saved")
    esker.Optimizer.load("saved").save("saved")
print(*sorted(os.listdir()))
"""
    output = run_script(FAST_RUN + script, WINDOWS_ENVIRONMENT)
    assert output == ["30", "30", "False", "True", "run.db", "saved"]


@requires_linux
def test_concurrent_probe_is_not_taken_for_run_on_windows():
    script = """
import msvcrt, pathlib
from esker_runtime.storage.store.lock import RunLock
lock, lock_range = RunLock(pathlib.Path("run.db")), msvcrt.locking
lock.path.touch()  # left by a killed run

def lock_and_probe(*arguments):
    lock_range(*arguments)
    msvcrt.locking = lock_range
    print(lock.is_held())

msvcrt.locking = lock_and_probe
print(lock.is_held(), lock.acquire(), lock.is_held())
"""
    assert run_script(script, WINDOWS_ENVIRONMENT) == ["False", "False", "True", "True"]


@requires_linux
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=str)
@pytest.mark.parametrize(
    "job", ['command = "sh sim.sh {here}"', 'objective = "m.py:f"\nworkers = 1']
)
def test_ctrl_c_fails_no_evaluation_and_no_process_survives_on_windows(job, signal_number):
    Path("m.py").write_text(
        "from subprocess import check_output\n"
        "f = lambda x: float(check_output(['sh', 'sim.sh', '.']))"
    )
    Path("sim.sh").write_text(
        'cd "$1"; if [ -e resume ]; then\n'
        '(setsid sleep 600 & touch "$!.pid" "$$.pid" "$PPID.pid"); sleep 600; fi\n'
        "touch started; until [ -e resume ]; do sleep 0.01; done; echo 42"
    )
    Path("p.toml").write_text(f'{job}\nx0 = [0]\nstore = "run.db"')
    with start_process(
        [*ESKER, "run", "p.toml"],
        env=WINDOWS_ENVIRONMENT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(Path("started").exists)
        # Ctrl-C reaches every process on the console, and the command may be the last to react.
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(child.pid) == process.pid:
                    os.kill(child.pid, signal.SIGINT)
        Path("resume").touch()
        wait_until(lambda: len(read_pids()) == 3 and esker.read_store("run.db").nfev)
        process.send_signal(signal_number)
        process.wait(60)
    wait_until(lambda: all(map(has_process_exited, read_pids())), 30)
    result = esker.read_store("run.db")
    assert (result.nfev, result.failures, result.fun) == (1, 0, 42)


@requires_linux
def test_template_is_executable_and_data_file_is_copied_on_windows():
    Path("sim.bat.template").write_text('#!/bin/sh\necho modified > "$1"; echo {a}')
    Path("sim.bat.template").chmod(0o755)
    Path("table.dat").write_text("original")
    program = 'esker.Program("sim.bat table.dat", templates="sim.bat.template")'
    script = f"import esker; print({program}({{'a': 2}}).value)"
    assert run_script(script, WINDOWS_ENVIRONMENT) == ["2.0"]
    assert Path("table.dat").read_text() == "original"


@pytest.mark.parametrize(
    ("name", "content", "is_copied"),
    [
        ("table.csv", b"1,2", True),
        ("INCAR", b"", True),
        ("COLVAR", b"#! FIELDS time", True),
        ("water.com", b"%chk=water", True),
        ("spectrum", b"MZ,intensity", True),
        ("wrapper", b"#!/bin/sh", False),
        ("solver", b"\x7fELF\x02", False),
        ("solver", b"\xcf\xfa\xed\xfe", False),
        ("SOLVER.EXE", b"MZ", False),
        ("model.py", b"", False),
    ],
)
def test_argument_with_mode_755_is_copied_unless_it_is_code(name, content, is_copied):
    Path(name).write_bytes(content)
    Path(name).chmod(0o755)
    assert esker.Program(["sh", "-c", 'echo modified > "$0"; echo 1', name])({}).value == 1
    assert (Path(name).read_bytes() == content) == is_copied


@pytest.mark.parametrize("path", [r"\data\a.txt", "C:a.txt", r"C:\a.txt", r"\\host\share\a.txt"])
def test_windows_path_with_drive_or_root_is_outside_working_directory(path):
    assert workspace._is_external(PureWindowsPath(path))


def test_stale_output_is_detected_if_timestamps_start_in_1980(monkeypatch):
    set_times = os.utime
    monkeypatch.setattr(
        os, "utime", lambda path, times: set_times(path, (max(*times, 315532800),) * 2)
    )
    Path("out.txt").write_text("1.5")
    program = esker.Program(
        "true", files="out.txt", outputs={"value": {"pattern": "(.+)", "file": "out.txt"}}
    )
    assert "did not write" in program({}).error


def test_process_that_reuses_pid_of_root_is_not_killed():
    with start_process(["true"]) as exited, start_process(["sleep", "600"]) as unrelated:
        with ProcessTree(DaemonTracker()) as tree:
            tree.set_root(exited.pid)
            exited.wait()
            tree.root_pid = unrelated.pid
        unrelated.terminate()
        assert unrelated.wait() == -signal.SIGTERM


def test_store_flushes_drive_cache_on_macos():
    with esker.Optimizer([1, 1], store="run.db") as optimizer:
        optimizer.tell(optimizer.ask(1), [1.0])
        assert optimizer._session.observers[-1].db.query_scalar("PRAGMA fullfsync") == 1


def test_save_flushes_drive_cache_on_macos(monkeypatch):
    optimizer, requests = esker.Optimizer([1, 1]), []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, request: requests.append(request))
    optimizer.save("saved")
    assert requests == [51, 51]  # the file and its directory


def test_failed_save_leaves_no_file():
    Path("directory").mkdir()
    with pytest.raises(esker.InputError, match="Cannot save"):
        esker.Optimizer([1, 1]).save("directory")
    assert list(Path().iterdir()) == [Path("directory")]


@requires_linux
def test_store_stays_in_rollback_mode_without_shared_maps():
    script = "print(esker.minimize(sum, budget=40, **options).nfev, *os.listdir())"
    assert run_script(DISABLE_SHARED_MAPS + FAST_RUN + script) == ["40", "run.db"]


@requires_linux
def test_store_left_in_wal_mode_resumes_without_shared_maps():
    run_script(
        FAST_RUN
        + "esker.minimize(sum, callback=lambda o: o.generation == 5 and os._exit(0), **options)"
    )
    assert Path("run.db-wal").stat().st_size
    script = """
print(esker.read_store("run.db").nfev)
with esker.Optimizer(**options):
    print(esker.read_store("run.db").nfev)
print(esker.minimize(sum, budget=60, **options).nfev)
"""
    assert run_script(DISABLE_SHARED_MAPS + FAST_RUN + script) == ["30", "30", "60"]


def test_command_escapes_characters_outside_code_page_of_stdout():
    script = "from esker_cli.main import main; main(['init', 'σ.toml'])"
    assert r"\u03c3.toml." in run_script(script, os.environ | {"PYTHONIOENCODING": "cp1252"})

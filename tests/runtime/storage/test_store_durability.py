"""Copies of a store, concurrent readers, lock waits, and synchronization."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

import esker
from esker import Optimizer, minimize
from esker_runtime.storage.store import connection, durability
from processes import ESKER, start_process, wait_until

OPTIONS = {"x0": [3, 3], "strategy": "cma", "seed": 1, "store": "run.db"}
KILLED_RUN = """
import glob, os, shutil, subprocess, time
import esker
from esker_runtime.storage.store import durability

call_count = 0

def objective(x):
    global call_count
    call_count += 1
    {body}
    if call_count > {count}:
        os.kill(os.getpid(), 9)
    return x @ x

{setup}
esker.minimize(objective, **{options})
"""
FORCE_WAL = "durability.MAX_FREQUENT_INTERVAL_SECONDS = durability.WAL_IDLE_TIMEOUT_SECONDS = 1e3"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_until_killed(count, body="", setup=""):
    script = KILLED_RUN.format(count=count, body=body, setup=setup, options=OPTIONS)
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9


def read_store_files():
    return {path.name: path.read_bytes() for path in Path().glob("run.db*")}


def count_evaluations_in_copy():
    return esker.read_store(shutil.copy("run.db", "copy.db")).nfev


def test_database_file_alone_holds_slow_evaluations_after_kill():
    run_until_killed(40, "time.sleep(0.02)")
    assert count_evaluations_in_copy() == 40


def test_wal_is_merged_when_commits_pause(monkeypatch):
    monkeypatch.setattr(durability, "MAX_FREQUENT_INTERVAL_SECONDS", 1e3)
    with Optimizer(**OPTIONS) as optimizer:
        while not Path("run.db-wal").exists():
            optimizer.tell(optimizer.ask(1), [1.0])
        wait_until(lambda: not Path("run.db-wal").exists())
        with optimizer._session.observers[-1].db.journal_mode.mutex:  # the switch is complete
            assert count_evaluations_in_copy() == optimizer.result.nfev > 0


@pytest.mark.parametrize("setup", ["", FORCE_WAL], ids=["default", "wal"])
def test_copying_and_reading_live_store_loses_nothing(setup):
    body = f"""if call_count == 50:
        for name in glob.glob("run.db*"):
            shutil.copy(name, "backup-" + name)
        assert esker.read_store("run.db").nfev == 49
        assert b"running" in subprocess.check_output({[*ESKER, "status", "run.db"]})
        second = subprocess.run({[*ESKER, "ask", "run.db"]}, capture_output=True)
        assert b"Another run" in second.stderr"""
    run_until_killed(199, body, setup)
    assert esker.read_store("run.db").nfev == 199


@pytest.mark.parametrize("removed", [[], ["-shm"], ["-shm", "-wal", "-lock"]], ids=str)
def test_readers_modify_no_file(removed, command, tmp_path):
    run_until_killed(60, setup=FORCE_WAL)
    for suffix in removed:
        Path(f"run.db{suffix}").unlink()
    before, directory_mtime = read_store_files(), tmp_path.stat().st_mtime_ns
    assert command("status run.db")[0] == command("export run.db")[0] == 0
    assert len(esker.read_store("run.db").evaluations) == 60 or "-wal" in removed
    assert (read_store_files(), tmp_path.stat().st_mtime_ns) == (before, directory_mtime)


def test_reader_rolls_back_interrupted_commit_on_copy():
    minimize(sum, budget=20, **OPTIONS)
    script = """
import os, sqlite3
connection = sqlite3.connect("run.db")
connection.execute("PRAGMA cache_size = 1")
connection.execute("DELETE FROM evaluations")
connection.execute("UPDATE blobs SET data = zeroblob(1000000)")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    before = read_store_files()
    assert len(esker.read_store("run.db").evaluations) == 20
    assert read_store_files() == before and "run.db-journal" in before


def test_blocked_export_does_not_block_resume(monkeypatch):
    monkeypatch.setattr(connection, "LOCK_TIMEOUT_SECONDS", 2)
    options = OPTIONS | {"x0": [3] * 100}
    minimize(sum, budget=200, **options)
    with start_process([*ESKER, "export", "run.db"], stdout=subprocess.PIPE) as export:
        export.stdout.readline()
        assert minimize(sum, budget=210, **options).nfev == 210
        assert export.poll() is None
        assert len(export.stdout.readlines()) == 200


@pytest.mark.parametrize("options", [[], ["--workers", "2"]], ids=str)
def test_lock_wait_is_reported_and_interruptible(options):
    Path("model.py").write_text("import time\ndef f(x):\n    time.sleep(0.3)\n    return x @ x\n")
    arguments = [*ESKER, "run", "model.py:f", "--x0", "3,3", "--store", "run.db", *options]

    def has_evaluations():
        with contextlib.suppress(esker.InputError):
            return esker.read_store("run.db").nfev

    with start_process(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        wait_until(has_evaluations)
        with contextlib.closing(sqlite3.connect("run.db", isolation_level=None)) as client:
            client.execute("BEGIN")
            client.execute("SELECT count(*) FROM evaluations").fetchall()
            assert "Waiting for another process" in process.stderr.readline()
            process.send_signal(signal.SIGTERM)
            assert process.wait(20) == 1


def test_save_synchronizes_file_before_rename_and_directory_after(monkeypatch):
    target_exists = []
    monkeypatch.setattr(os, "fsync", lambda _: target_exists.append(Path("run.esker").exists()))
    Optimizer([1, 1]).save("run.esker")
    assert target_exists == [False, True]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\server\share\run.db"), "file:////server/share/run.db"),
        (PureWindowsPath(r"C:\my runs\run.db"), "file:///C:/my%20runs/run.db"),
        (PurePosixPath("/runs/50%?#.db"), "file:///runs/50%25%3F%23.db"),
    ],
)
def test_uri_has_empty_authority_and_escaped_path(path, expected):
    assert connection.build_uri(path, "mode=ro") == f"{expected}?mode=ro"

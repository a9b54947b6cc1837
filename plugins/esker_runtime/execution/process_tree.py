"""Kill a process together with its descendants.

The watchdog runs this file as a script, so it imports nothing from esker.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import psutil

# The second `read` returns at end of file, when the OS closes the pipe of the dead parent.
# `pid` is empty if the parent died between starting the child and `set_root`.
WATCHDOG_SCRIPT = 'read pid; read _; "$@" "$pid"; [ -z "$pid" ] || kill -s KILL -- "-$pid"'


class DaemonTracker:
    """A context that kills the processes that have inherited `environment`, when it exits.

    A daemon leaves both its process tree and its session, so only the environment identifies it.
    Concurrent evaluations may share one (an ssh control master), so the last exit kills it.
    """

    def __init__(self) -> None:
        self.marker = f"ESKER_PROCESS_TREE_{uuid.uuid4().hex}"
        self.environment = {self.marker: "1"}
        self.lock, self.entry_count = threading.Lock(), 0

    def __enter__(self) -> Self:
        with self.lock:
            if not self.entry_count:
                self.unrelated_pids = set(psutil.pids())
            self.entry_count += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.entry_count -= 1
            if not self.entry_count:
                _kill_marked_processes(self.marker, set(psutil.pids()) - self.unrelated_pids)


class ProcessTree:
    """A context that kills a child's process tree on exit, or when this process dies in it.

    Start the child in a new session with the environment of `daemons`, then call `set_root`.
    Until then, the child is identified by that environment, or by its own `working_directory`.
    """

    def __init__(self, daemons: DaemonTracker, working_directory: Path | None = None) -> None:
        self.marker = daemons.marker
        self.working_directory = str(working_directory.resolve()) if working_directory else ""
        self.root_pid: int | None = None
        self.watchdog: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if os.name == "posix":
            self.watchdog = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    WATCHDOG_SCRIPT,
                    "sh",
                    sys.executable,
                    "-P",
                    __file__,
                    self.marker,
                    self.working_directory,
                ],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self.root_pid is None and self.working_directory:  # interrupted before `set_root`
            _kill_sessions_in_directory(self.working_directory)
        self.kill()
        self.root_pid = None
        if self.watchdog:
            with self.watchdog:
                self.watchdog.kill()

    def set_root(self, pid: int) -> None:
        self.root_pid = pid
        if self.watchdog and self.watchdog.stdin:
            self.watchdog.stdin.write(b"%d\n" % pid)

    def kill(self) -> None:
        if pid := self.root_pid:
            kill_process_tree(pid)


def kill_process_tree(pid: int) -> None:
    """Kill `pid`, its descendants, and the orphans in the sessions that they lead."""
    tree = [pid]
    with contextlib.suppress(psutil.Error):
        tree += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    orphans = [
        other for other in psutil.pids() if other not in tree and _get_session_id(other) in tree
    ]
    if pid == os.getpid():
        tree.append(tree.pop(0))
    for member in (*orphans, *tree):
        with contextlib.suppress(OSError, AttributeError):  # includes children forked since
            os.killpg(member, signal.SIGKILL)
        with contextlib.suppress(psutil.Error):
            psutil.Process(member).kill()


def has_process_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _get_session_id(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError, AttributeError:  # the process has exited, or the platform is Windows
        return None


def _kill_marked_processes(marker: str, pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            if marker in psutil.Process(pid).environ():
                kill_process_tree(pid)


def _kill_sessions_in_directory(directory: str) -> None:
    """A child enters its directory and session before it closes the watchdog's pipe.

    So this finds one that has not yet called exec, or that has cleared its environment.
    """
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if _get_session_id(pid) == pid and psutil.Process(pid).cwd() == directory:
                kill_process_tree(pid)


def _run_watchdog(marker: str, working_directory: str, root_pid: str) -> None:
    if root_pid:
        kill_process_tree(int(root_pid))
    elif working_directory:
        _kill_sessions_in_directory(working_directory)
    _kill_marked_processes(marker, psutil.pids())


if __name__ == "__main__":
    _run_watchdog(*sys.argv[1:])

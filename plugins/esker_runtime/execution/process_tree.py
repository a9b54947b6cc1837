"""The platform's calls for processes: detach a child, and kill it with its descendants.

The watchdog runs this file as a script, so it imports nothing from esker.
"""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import Any, Self
lazy import ctypes
lazy import resource
lazy import signal
lazy import subprocess
lazy import threading
lazy import uuid
lazy from pathlib import Path

lazy import psutil

# The second `read` returns at end of file, when the OS closes the pipe of the dead parent.
# `pid` is empty if the parent died between starting the child and `set_root`.
WATCHDOG_SCRIPT = 'read pid; read _; "$@" "$pid"; [ -z "$pid" ] || kill -s KILL -- "-$pid"'

if sys.platform == "win32":
    WATCHDOG_LAUNCHER: list[str] = []

    def start_detached_process(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        # Ctrl-C goes to every process on a console, so the child gets a hidden one of its own.
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        return subprocess.Popen(command, creationflags=flags, **options)

    def detach_current_process() -> None:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)  # children ignore Ctrl-C too

    def reserve_descriptors(count: int) -> int:
        return count  # handles have no such limit

    def _get_session_id(pid: int) -> int | None:
        return None

    def _kill_process_group(pid: int) -> None:
        pass

else:
    # A shell waits at a fraction of Python's cost, and starts Python only if the parent dies.
    WATCHDOG_LAUNCHER = ["/bin/sh", "-c", WATCHDOG_SCRIPT, "sh"]

    def start_detached_process(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a child that the terminal's Ctrl-C does not reach."""
        return subprocess.Popen(command, start_new_session=True, **options)

    def detach_current_process() -> None:
        os.setsid()

    def reserve_descriptors(count: int) -> int:
        """Raise the soft limit to fit `count` more open files. Return how many of them fit."""
        open_count = psutil.Process().num_fds()
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft_limit != resource.RLIM_INFINITY and open_count + count > soft_limit:
            try:
                resource.setrlimit(resource.RLIMIT_NOFILE, (open_count + count, hard_limit))
            except OSError, ValueError:  # macOS has a further limit below an infinite hard limit
                return (
                    hard_limit if 0 <= hard_limit < open_count + count else soft_limit
                ) - open_count
        return count

    def _get_session_id(pid: int) -> int | None:
        try:
            return os.getsid(pid)
        except OSError:  # the process has exited
            return None

    def _kill_process_group(pid: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


class DaemonTracker:
    """A context that kills the processes that have inherited `environment`, when it exits.

    A daemon leaves both its process tree and its session, so only the environment identifies it.
    Concurrent evaluations may share one (an ssh control master), so the last exit kills it.
    """

    def __init__(self) -> None:
        self.marker = f"ESKER_PROCESS_TREE_{uuid.uuid4().int}"  # Windows converts to upper case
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

    Start the child detached and with the environment of `daemons`, then call `set_root`.
    Until then, the child is identified by that environment, or by its own `working_directory`.
    """

    def __init__(self, daemons: DaemonTracker, working_directory: Path | None = None) -> None:
        self.marker = daemons.marker
        self.working_directory = str(working_directory.resolve()) if working_directory else ""
        self.root_pid: int | None = None
        self.root: psutil.Process | None = None
        self.watchdog: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        script = [sys.executable, "-P", __file__, self.marker, self.working_directory]
        self.watchdog = start_detached_process(
            [*WATCHDOG_LAUNCHER, *script],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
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
        with contextlib.suppress(psutil.NoSuchProcess):
            self.root = psutil.Process(pid)
        self.root_pid = pid
        if self.watchdog and self.watchdog.stdin:
            self.watchdog.stdin.write(b"%d\n" % pid)

    def kill(self) -> None:
        # Windows soon reuses a pid, and `is_running` is false for the process that then has it.
        if (pid := self.root_pid) and (
            has_process_exited(pid) or (self.root and self.root.is_running())
        ):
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
        _kill_process_group(member)  # includes children forked since
        with contextlib.suppress(psutil.Error):
            psutil.Process(member).kill()


def has_process_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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


def _run_watchdog(marker: str, working_directory: str, root_pid: str | None = None) -> None:
    if root_pid is None:  # there is no launcher that has waited for the end of the pipe
        root_pid = sys.stdin.read()
    if root_pid:
        kill_process_tree(int(root_pid))
    elif working_directory:
        _kill_sessions_in_directory(working_directory)
    _kill_marked_processes(marker, psutil.pids())


if __name__ == "__main__":
    _run_watchdog(*sys.argv[1:])

"""Substitute Windows's documented behaviour in each Python process that has this on PYTHONPATH.

Only esker's two platform modules see `sys.platform == "win32"`. This requires Linux.
"""

import ctypes
import fcntl
import importlib
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil

original = SimpleNamespace(**vars(os), environ_of=psutil.Process.environ)
lock_descriptors = {}


def lock_range(descriptor, mode, byte_count):
    """Lock exclusively from the file position. Closing `descriptor` does not release the lock."""
    key = descriptor, os.lseek(descriptor, 0, os.SEEK_CUR), byte_count
    if mode == sys.modules["msvcrt"].LK_UNLCK:
        return os.close(lock_descriptors.pop(key))
    owner = os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR)
    try:
        request = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, *key[1:], 0)
        fcntl.fcntl(owner, fcntl.F_OFD_SETLK, request)
    except BlockingIOError:
        os.close(owner)
        raise PermissionError(13, "Permission denied") from None
    lock_descriptors[key] = owner
    return None


def reject_open_files(function):
    def call_unless_open(*paths, **options):
        open_paths = {file.path for file in psutil.Process().open_files()}
        if open_paths & {os.path.realpath(path) for path in paths}:
            raise PermissionError(13, "The file is being used by another process", paths[0])
        return function(*paths, **options)

    return call_unless_open


class Popen(subprocess.Popen):
    def __init__(self, command, *, creationflags=0, start_new_session=False, **options):
        if os.sep in str(command[0]):  # relative to the parent's directory, and not to `cwd`
            command = [Path(command[0]).absolute(), *command[1:]]
        is_detached = bool(creationflags & subprocess.CREATE_NEW_PROCESS_GROUP)
        super().__init__(command, start_new_session=is_detached, **options)

    def wait(self, timeout=None):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return super().wait(timeout)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def set_console_handler(handler, is_added):
    if handler is None and is_added:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


sys.modules["msvcrt"] = SimpleNamespace(LK_UNLCK=0, LK_NBLCK=2, locking=lock_range)
ctypes.windll = SimpleNamespace(kernel32=SimpleNamespace(SetConsoleCtrlHandler=set_console_handler))
subprocess.Popen = Popen
subprocess.CREATE_NEW_PROCESS_GROUP, subprocess.CREATE_NO_WINDOW = 0x200, 0x8000000
psutil.Process.environ = lambda self: {k.upper(): v for k, v in original.environ_of(self).items()}
os.access = lambda path, mode, **options: original.access(path, mode & ~os.X_OK, **options)
os.getppid = lambda parent_pid=os.getppid(): parent_pid  # noqa: B008
os.unlink, os.replace = reject_open_files(os.unlink), reject_open_files(os.replace)
del os.setsid, os.getsid, os.killpg

sys.platform = "win32"
if not any(word.endswith("process_tree.py") for word in sys.orig_argv):  # which is the watchdog
    importlib.import_module("esker_runtime.storage.store.lock")
    importlib.import_module("esker_runtime.execution.process_tree")
    sys.platform = "linux"

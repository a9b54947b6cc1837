"""The platform's calls for files: the lock that marks a store as in use, and synchronization.

The OS releases the lock if the run is killed.
"""

import contextlib
import os
import sys
import time
import weakref
from pathlib import Path
from typing import BinaryIO
lazy import secrets

ACQUIRE_TIMEOUT_SECONDS = 0.2  # outlasts the probe in `is_held`

_locked_files: weakref.WeakSet[BinaryIO] = weakref.WeakSet()

if sys.platform == "win32":
    import msvcrt

    # A locked byte cannot be read, so the range lies far beyond what a backup of the file reads.
    LOCK_OFFSET, LOCK_BYTE_COUNT = 2**30, 2**24

    def _lock_file(file: BinaryIO, path: Path) -> bool:
        file.seek(LOCK_OFFSET)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, LOCK_BYTE_COUNT)
        return True

    def _probe_lock(file: BinaryIO) -> None:
        """msvcrt has no shared locks, so concurrent probes lock different bytes of the range."""
        file.seek(LOCK_OFFSET + secrets.randbelow(LOCK_BYTE_COUNT))
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

    def _remove_lock(file: BinaryIO, path: Path) -> None:
        with file:  # closing alone may release the lock late
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, LOCK_BYTE_COUNT)
        path.unlink()  # fails if the next holder has opened the file

else:
    # flock, because a process loses its POSIX record locks when it closes any descriptor of the
    # file, for example by copying it.
    import fcntl

    def _lock_file(file: BinaryIO, path: Path) -> bool:
        """Return False if the previous holder has unlinked `path` since `file` was opened."""
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())

    def _probe_lock(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _remove_lock(file: BinaryIO, path: Path) -> None:
        with file:
            path.unlink()

    def _close_inherited_files() -> None:
        """A forked child that outlives the run must not keep its lock."""
        for file in _locked_files:
            file.close()

    os.register_at_fork(after_in_child=_close_inherited_files)


def sync_descriptor(descriptor: int) -> None:
    """Return once the file's data would survive a power failure."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
        with contextlib.suppress(OSError):  # network file systems do not support this
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


class RunLock:
    def __init__(self, store_path: Path) -> None:
        self.path = Path(f"{store_path}-lock")
        self.file: BinaryIO | None = None

    def acquire(self) -> bool:
        """Return False if another run holds the lock."""
        deadline = time.monotonic() + ACQUIRE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with contextlib.ExitStack() as stack:
                file = stack.enter_context(self.path.open("ab", buffering=0))
                with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
                    if _lock_file(file, self.path):
                        stack.pop_all()
                        self.file = file
                        _locked_files.add(file)
                        return True
            time.sleep(0.01)
        return False

    def release(self) -> None:
        file, self.file = self.file, None
        if file and not file.closed:
            with contextlib.suppress(OSError):
                _remove_lock(file, self.path)

    def is_held(self) -> bool:
        """Whether any run holds the lock. This creates and modifies no file."""
        with contextlib.suppress(OSError), self.path.open("rb", buffering=0) as file:
            try:
                _probe_lock(file)
            except BlockingIOError, PermissionError:
                return True
        return False

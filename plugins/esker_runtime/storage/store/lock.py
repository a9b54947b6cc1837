"""The lock file that marks a store as in use by a run. The OS releases it if the run is killed.

It uses flock, because a process loses its POSIX record locks when it closes any descriptor of the
file, for example by copying it.
"""

import contextlib
import os
import sys
import time
import weakref
from pathlib import Path
from typing import BinaryIO

ACQUIRE_TIMEOUT_SECONDS = 0.2  # outlasts the probe in `is_held`

_locked_files: weakref.WeakSet[BinaryIO] = weakref.WeakSet()

if sys.platform == "win32":
    import msvcrt

    def _lock_file(file: BinaryIO, is_exclusive: bool) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock_file(file: BinaryIO, is_exclusive: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)

    def _close_inherited_files() -> None:
        """A forked child that outlives the run must not keep its lock."""
        for file in _locked_files:
            file.close()

    os.register_at_fork(after_in_child=_close_inherited_files)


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
                    _lock_file(file, is_exclusive=True)
                    # The previous holder may have unlinked the file since it was opened.
                    if os.path.samestat(os.fstat(file.fileno()), self.path.stat()):
                        stack.pop_all()
                        self.file = file
                        _locked_files.add(file)
                        return True
            time.sleep(0.01)
        return False

    def release(self) -> None:
        file, self.file = self.file, None
        if file and not file.closed:
            if sys.platform == "win32":  # it cannot unlink an open file
                file.close()
            with file, contextlib.suppress(OSError):
                self.path.unlink()

    def is_held(self) -> bool:
        """Whether any run holds the lock. This creates and modifies no file."""
        with contextlib.suppress(OSError), self.path.open("rb", buffering=0) as file:
            try:
                _lock_file(file, is_exclusive=False)
            except BlockingIOError, PermissionError:
                return True
        return False

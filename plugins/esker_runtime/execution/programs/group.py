"""Run the processes of one run's programs, and kill them when the run ends."""

import errno
import math
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from esker.errors import EskerError
from esker_runtime.execution.process_tree import (
    DaemonTracker,
    ProcessTree,
    has_process_exited,
    start_detached_process,
)

LEASE_INTERVAL_SECONDS = 0.2
MAX_START_ATTEMPT_COUNT = 50


class JobAbortedError(EskerError):
    """A job was aborted because its run or worker is closing. Its point has not failed."""


class ProgramGroup:
    """The running programs of a run. A pickled copy is empty, and shares only the lease."""

    def __init__(self, lease: tuple[int, Path] | None = None) -> None:
        self.lease, self.is_closed = lease, False
        self.trees: set[ProcessTree] = set()
        self.daemons = DaemonTracker()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramGroup, (self.lease,)

    def create_lease(self) -> None:
        """Make copies in other local processes close when this group closes or its process dies."""
        descriptor, path = tempfile.mkstemp(prefix="esker-lease-")
        os.close(descriptor)
        self.lease = os.getpid(), Path(path)

    def close(self) -> None:
        self.is_closed = True
        if self.lease:
            self.lease[1].unlink(missing_ok=True)
        for tree in self.trees.copy():
            tree.kill()

    def run_command(
        self,
        command: list[str],
        environment: Mapping[str, str],
        timeout: float | None,
        **options: Any,
    ) -> int | None:
        """Return the exit status, or None after `timeout`. `options` are passed to `Popen`."""
        self._raise_if_ended()
        environment = {**environment, **self.daemons.environment}
        with (
            self.daemons,
            ProcessTree(self.daemons, options.get("cwd")) as tree,
            _start_process(command, env=environment, **options) as process,
        ):
            try:
                tree.set_root(process.pid)
                self.trees.add(tree)
                is_finished = self._wait_for_process(process, timeout or math.inf)
            finally:
                if process.returncode is None:
                    tree.kill()
                self.trees.discard(tree)
        if process.returncode:
            self._raise_if_ended()
        return process.returncode if is_finished or not process.returncode else None

    def _wait_for_process(self, process: subprocess.Popen[bytes], timeout: float) -> bool:
        """Return False after `timeout`, or if the run ends first."""
        # `Popen.wait` blocks Ctrl-C on Windows, and with a timeout it is up to 50 ms late on POSIX.
        waiter = threading.Thread(target=process.wait, daemon=True)
        deadline = time.monotonic() + timeout
        waiter.start()
        while waiter.is_alive() and time.monotonic() < deadline and not self._has_ended():
            waiter.join(min(LEASE_INTERVAL_SECONDS, deadline - time.monotonic()))
        return not waiter.is_alive()

    def _has_ended(self) -> bool:
        if self.lease and (has_process_exited(self.lease[0]) or not self.lease[1].exists()):
            self.close()
        return self.is_closed

    def _raise_if_ended(self) -> None:
        if self._has_ended():
            raise JobAbortedError("The program was aborted because its run or worker is closing.")


def _start_process(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    for _ in range(MAX_START_ATTEMPT_COUNT - 1):
        try:
            return start_detached_process(command, **options)
        except OSError as error:
            # A fork in another thread holds a newly written script open until it calls exec.
            if error.errno != errno.ETXTBSY:
                raise
            time.sleep(0.02)
    return start_detached_process(command, **options)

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
        has_exited, has_timed_out = threading.Event(), threading.Event()

        def monitor_process() -> None:
            # `Popen.wait` with a timeout would poll, and detect the exit up to 50 ms late.
            deadline = time.monotonic() + (timeout or math.inf)
            while not has_exited.wait(min(LEASE_INTERVAL_SECONDS, deadline - time.monotonic())):
                if time.monotonic() >= deadline:
                    has_timed_out.set()
                if has_timed_out.is_set() or self._has_ended():
                    tree.kill()
                    return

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
                threading.Thread(target=monitor_process, daemon=True).start()
                status = process.wait()
            except BaseException:
                tree.kill()
                raise
            finally:
                has_exited.set()
                self.trees.discard(tree)
        if status:
            self._raise_if_ended()
        return None if status and has_timed_out.is_set() else status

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
            return subprocess.Popen(command, start_new_session=True, **options)
        except OSError as error:
            # A fork in another thread holds a newly written script open until it calls exec.
            if error.errno != errno.ETXTBSY:
                raise
            time.sleep(0.02)
    return subprocess.Popen(command, start_new_session=True, **options)

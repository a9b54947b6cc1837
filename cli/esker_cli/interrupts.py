"""Shut down cleanly on SIGINT and SIGTERM."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import psutil

lazy from esker_runtime.execution.process_tree import kill_process_tree

SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_PERIOD_SECONDS = 3.0  # further signals are ignored for this long, during the cleanup


@contextmanager
def handle_interrupts() -> Iterator[None]:
    signal_times: list[float] = []
    children = []

    def raise_interrupt(*_: object) -> None:
        if not signal_times or time.monotonic() > signal_times[-1] + GRACE_PERIOD_SECONDS:
            signal_times.append(time.monotonic())
            children.extend(psutil.Process().children(recursive=True))
            raise KeyboardInterrupt

    previous_handlers = [signal.signal(number, raise_interrupt) for number in SIGNALS]
    try:
        yield
    finally:
        for child in children:  # the objective may have started processes of its own
            with suppress(Exception):  # it has already exited
                # `is_running` is false if another process has since been given its pid.
                if child.is_running() and not any(
                    "resource_tracker" in word for word in child.cmdline()
                ):
                    kill_process_tree(child.pid)
        if not signal_times:  # otherwise a second Ctrl-C could still cut the summary short
            for number, handler in zip(SIGNALS, previous_handlers, strict=True):
                signal.signal(number, handler)

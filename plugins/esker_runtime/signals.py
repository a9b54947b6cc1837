"""Defer SIGINT and SIGTERM until the run is blocked and its state is consistent."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


class DeferredSignals:
    def __enter__(self) -> Self:
        self.handlers: dict[int, Any] = {}
        self.deferred: list[int] = []
        self.is_interruptible = self.is_forced = False
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(signal.getsignal(number)):
                    self.handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        self._deliver_signals()

    def call_interruptibly[T](self, wait: Callable[[], T]) -> T:
        try:
            self.is_interruptible = True
            self._deliver_signals()
            return wait()
        finally:
            self.is_interruptible = False

    def _handle_signal(self, number: int, _: object) -> None:
        self.deferred.append(number)
        self.is_forced = not self.is_interruptible and len(self.deferred) > 2  # a third signal
        if self.is_interruptible or self.is_forced:
            self._deliver_signals()

    def _deliver_signals(self) -> None:
        while self.deferred:
            number = self.deferred.pop()
            self.handlers[number](number, None)


def deliver_deferred_signals() -> None:
    """Let a deferred signal interrupt an unbounded wait, such as for a lock on the store."""
    owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None) or getattr(
        signal.getsignal(signal.SIGINT), "__self__", None
    )
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and isinstance(owner, DeferredSignals) and owner.deferred:
        owner.is_forced = True
        owner._deliver_signals()

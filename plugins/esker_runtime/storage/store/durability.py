"""Choose a store's journal mode from its commit rate.

With the rollback journal each commit is synchronized, and the database file alone is complete.
That costs milliseconds, so a series of frequent commits uses the write-ahead log (WAL), if the
file system supports it.
"""

import contextlib
import sqlite3
import threading
import time
from functools import cache, partial
from pathlib import Path

from esker_runtime.storage.store.connection import get_error_code, supports_wal

MAX_FREQUENT_INTERVAL_SECONDS = 0.01
MIN_FREQUENT_COMMIT_COUNT = 8
WAL_IDLE_TIMEOUT_SECONDS = 0.05
WAL_CHECKPOINT_INTERVAL_SECONDS = 1.0


class JournalModeController:
    """`mutex` must be held for each use of `connection`, which a background thread shares."""

    def __init__(self, connection: sqlite3.Connection, directory: Path) -> None:
        self.connection = connection
        self.supports_wal = cache(partial(supports_wal, directory))
        self.mutex = threading.RLock()
        self.uses_wal: bool | None = None  # None until the first write
        self.frequent_commit_count = 0
        self.last_commit_time = time.monotonic()
        self.monitor: threading.Thread | None = None

    def prepare_write(self) -> None:
        """Call this outside a transaction, before each write."""
        interval = time.monotonic() - self.last_commit_time
        is_frequent = interval < MAX_FREQUENT_INTERVAL_SECONDS
        self.frequent_commit_count = self.frequent_commit_count + 1 if is_frequent else 0
        if self.uses_wal is None or (self.uses_wal and interval >= WAL_IDLE_TIMEOUT_SECONDS):
            self.disable_wal()  # a killed run may have left it enabled
        elif not self.uses_wal and self.frequent_commit_count >= MIN_FREQUENT_COMMIT_COUNT:
            self._set_journal_mode("WAL" if self.supports_wal() else "DELETE")
        if self.uses_wal and not self.monitor:
            self.monitor = threading.Thread(target=self._monitor_wal, name="esker-wal", daemon=True)
            self.monitor.start()

    def record_commit(self) -> None:
        self.last_commit_time = time.monotonic()

    def disable_wal(self) -> None:
        self._set_journal_mode("DELETE")
        if self.uses_wal:  # a reader prevents the switch
            self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _set_journal_mode(self, mode: str) -> None:
        execute = self.connection.execute
        self.frequent_commit_count = 0
        try:
            (actual_mode,) = execute(f"PRAGMA journal_mode = {mode}").fetchone()
        except sqlite3.OperationalError as error:
            if get_error_code(error) != sqlite3.SQLITE_BUSY:
                raise
            (actual_mode,) = execute("PRAGMA journal_mode").fetchone()
        self.uses_wal = actual_mode == "wal"
        # EXTRA also synchronizes the deletion of the rollback journal, which is the commit.
        execute(f"PRAGMA synchronous = {'NORMAL' if self.uses_wal and mode == 'WAL' else 'EXTRA'}")

    def _monitor_wal(self) -> None:
        """Move commits to the database file even if no further commit follows."""
        checkpoint_time = time.monotonic()
        while True:
            time.sleep(WAL_IDLE_TIMEOUT_SECONDS / 2)
            # A persistent error is reported by the next commit.
            with self.mutex, contextlib.suppress(sqlite3.Error):
                if not self.uses_wal:
                    self.monitor = None
                    return
                now = time.monotonic()
                if now - self.last_commit_time >= WAL_IDLE_TIMEOUT_SECONDS:
                    self.disable_wal()
                elif now - checkpoint_time >= WAL_CHECKPOINT_INTERVAL_SECONDS:
                    checkpoint_time = now
                    self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        """Close the connection. One file remains, unless a reader is active or the disk is full."""
        with self.mutex:
            if self.uses_wal:
                with contextlib.suppress(sqlite3.Error):
                    self.disable_wal()
            self.uses_wal = False
            self.connection.close()

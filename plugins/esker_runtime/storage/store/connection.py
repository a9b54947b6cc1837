"""Open SQLite connections, and wait for their locks."""

import contextlib
import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Container
from pathlib import Path, PurePath
from urllib.parse import quote

from esker.errors import StoreError
from esker_runtime.signals import deliver_deferred_signals

# Python handles no signal while SQLite waits, so SQLite's own timeout is short and is repeated.
BUSY_TIMEOUT_SECONDS = 0.1
WAIT_WARNING_SECONDS = 1.0
LOCK_TIMEOUT_SECONDS = 600

log = logging.getLogger("esker")


def build_uri(path: PurePath, query: str) -> str:
    """SQLite rejects a host in the authority, so a UNC path becomes file:////server/share."""
    encoded_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{encoded_path.removeprefix('/')}?{query}"


def connect(path: PurePath, query: str) -> sqlite3.Connection:
    """Without shared memory maps, a database in WAL mode is opened in exclusive locking mode."""
    connection = _open_connection(path, query)
    try:
        connection.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error as error:  # the caller's first query repeats any other error
        if error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            connection.close()
            connection = _open_connection(path, query)
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def supports_wal(directory: Path) -> bool:
    """SQLite accepts WAL mode on any file system, and fails only when it maps the WAL's index."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".esker-", dir=directory) as probe_directory,
            contextlib.closing(sqlite3.connect(Path(probe_directory, "probe"))) as probe,
        ):
            probe.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; CREATE TABLE probe (x)"
            )
    except OSError, sqlite3.Error:
        return False
    return True


def _open_connection(path: PurePath, query: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        build_uri(path, query),
        timeout=BUSY_TIMEOUT_SECONDS,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA fullfsync = ON")  # macOS's fsync leaves data in the drive's cache
    return connection


def get_error_code(error: Exception) -> int | None:
    """Return the primary result code, or None if the error does not come from SQLite itself."""
    extended_code = getattr(error, "sqlite_errorcode", None)
    return None if extended_code is None else extended_code & 255


def retry_while_locked[T](
    operation: Callable[[], T], store_name: str, codes: Container[int] = (sqlite3.SQLITE_BUSY,)
) -> T:
    """Repeat `operation` while it fails with one of `codes`. Signals interrupt the wait."""
    start_time, has_warned = time.monotonic(), False
    while True:
        try:
            return operation()
        except sqlite3.OperationalError as error:
            if get_error_code(error) not in codes:
                raise
        elapsed = time.monotonic() - start_time
        if elapsed > LOCK_TIMEOUT_SECONDS:
            raise StoreError(
                f'Another process has held a lock on the store "{store_name}" for '
                f"{LOCK_TIMEOUT_SECONDS} s. The store is intact. Close that process and retry."
            )
        if elapsed > WAIT_WARNING_SECONDS:
            if not has_warned:
                log.warning(
                    'Waiting for another process to release its lock on the store "%s", such as '
                    "an SQLite client with an open transaction. Ctrl-C cancels the wait.",
                    store_name,
                )
                has_warned = True
            deliver_deferred_signals()
        time.sleep(0.01)

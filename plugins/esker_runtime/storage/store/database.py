"""The SQLite file of a store: its schema, its validation, and read and write access."""

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from esker.errors import InputError, StoreError
from esker_runtime.storage.store.connection import connect, get_error_code, retry_while_locked
from esker_runtime.storage.store.durability import JournalModeController
from esker_runtime.storage.store.lock import RunLock

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"eskr")
FORMAT_1_SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL, crc32 INTEGER NOT NULL);
CREATE TABLE evaluations (
    number INTEGER PRIMARY KEY, batch INTEGER NOT NULL, id INTEGER, x NOT NULL, value REAL,
    violation REAL, constraints TEXT, equalities TEXT, info TEXT, error TEXT, time REAL NOT NULL
);
CREATE TABLE steps (number INTEGER PRIMARY KEY, after INTEGER NOT NULL, action TEXT, argument);
CREATE TABLE pending (id INTEGER PRIMARY KEY, x NOT NULL);
CREATE TABLE blobs (name TEXT NOT NULL, piece INTEGER, data BLOB, PRIMARY KEY (name, piece))
"""
FORMAT_2_MIGRATION = """
ALTER TABLE evaluations ADD COLUMN duration REAL;
ALTER TABLE evaluations ADD COLUMN outputs BLOB;
ALTER TABLE evaluations ADD COLUMN asked_x;
CREATE TABLE corrections AS SELECT * FROM evaluations LIMIT 0;
CREATE TABLE cancellations (id INTEGER PRIMARY KEY, x NOT NULL, time REAL NOT NULL)
"""
BLOB_CHUNK_SIZE = 2**26  # bytes; SQLite's limit for one value is 1e9
# None is the code of an error in decoding stored text.
CORRUPTION_CODES = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, None)
WAL_VERSION_OFFSET, WAL_VERSION = 18, b"\x02"  # in the database header


class Database:
    """The queries that readers and writers share."""

    connection: sqlite3.Connection

    def __init__(self, path: Any, create: bool = False) -> None:
        if not isinstance(path, str | os.PathLike) or Path(path).is_dir():
            raise InputError(f'The store {path!r:.200} is no file. Give a name such as "run.db".')
        self.name, self.path = os.fspath(path), Path(path).resolve()
        if not (self.path.parent.is_dir() if create else self.path.exists()):
            missing = "directory for the store" if create else "store"
            raise InputError(f'There is no {missing} "{self.name}". Check the path.')
        self.lock = RunLock(self.path)
        self.is_validated = False

    def __call__(self, statement: str, *arguments: Any) -> sqlite3.Cursor:
        return self.connection.execute(statement, arguments)

    def query_scalar(self, statement: str, *arguments: Any) -> Any:
        return (self(statement, *arguments).fetchone() or [None])[0]

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if get_error_code(error) in CORRUPTION_CODES:
                raise self.make_corruption_error(error) from None
            raise self.make_access_error(error) from None

    def make_access_error(self, cause: object) -> StoreError:
        return StoreError(
            f'Cannot use the store "{self.name}": {cause}. Its contents are intact. Check that '
            "the disk is not full and is writable, and then retry."
        )

    def make_corruption_error(self, cause: object) -> InputError:
        return InputError(
            f'"{self.name}" is damaged, or is no store ({cause}). It was not modified. Restore a '
            "backup, or give another path to start a new run."
        )

    def has_run(self) -> bool:
        """Return False for an empty file and True for a valid store. Raise for anything else."""
        if self.is_validated:  # validation reads the whole file
            return True
        table_count = self.query_scalar("SELECT count(*) FROM sqlite_master")
        # SQLite pads an incomplete last page with zeros, which its integrity check can miss.
        missing_size = -self.path.stat().st_size % self.query_scalar("PRAGMA page_size")
        if missing_size and not self._has_wal_frames():
            raise self.make_corruption_error(f"it is truncated by at least {missing_size} bytes")
        if not table_count:
            return False
        if self.query_scalar("PRAGMA application_id") != APPLICATION_ID:
            raise self.make_corruption_error("another program wrote this database")
        if (version := self.query_scalar("PRAGMA user_version")) > FORMAT:
            raise InputError(
                f'The store "{self.name}" has the format {version}, from a newer esker. This one '
                f"reads formats up to {FORMAT}. Upgrade esker."
            )
        if (check_result := self.query_scalar("PRAGMA quick_check(1)")) != "ok":
            raise self.make_corruption_error(check_result)
        self.is_validated = True
        return True

    def _has_wal_frames(self) -> bool:
        """An interrupted checkpoint can leave an incomplete page, which the WAL still holds."""
        wal_path = Path(f"{self.path}-wal")
        return wal_path.exists() and wal_path.stat().st_size > 0

    def require_run(self) -> None:
        if not self.has_run():
            raise InputError(f'The store "{self.name}" is empty: no run has begun in it.')

    def is_current_format(self) -> bool:
        return bool(self.query_scalar("PRAGMA user_version") == FORMAT)

    def get_optional(self, key: str) -> Any:
        """Return an empty dict if `key` is missing."""
        return self.get(key) if self.query_scalar("SELECT 1 FROM meta WHERE key = ?", key) else {}

    def get(self, key: str) -> Any:
        row = self("SELECT value, crc32 FROM meta WHERE key = ?", key).fetchone()
        if row is None or zlib.crc32(str(row[0]).encode()) != row[1]:
            raise self.make_corruption_error(f'the entry "{key}" is missing or fails its checksum')
        return self.parse_json(row[0])

    def parse_json(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError) as error:
            raise self.make_corruption_error(error) from None

    def get_blob(self, name: str) -> bytes:
        chunks = self("SELECT data FROM blobs WHERE name = ? ORDER BY piece", name)
        return b"".join(chunk for (chunk,) in chunks)


class ReadOnlyDatabase(Database):
    """One consistent view of a store. It never creates, modifies or deletes the store's files."""

    def __init__(self, path: Any) -> None:
        super().__init__(path)
        self.resources = contextlib.ExitStack()

    def begin(self) -> None:
        # The other codes occur while a run recovers the file or switches its journal mode.
        transient_codes = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN
        try:
            while not retry_while_locked(self._try_begin, self.name, transient_codes):
                pass
        except OSError as error:
            raise StoreError(f'Cannot read the store "{self.name}": {error}.') from None

    def detach(self) -> None:
        """Continue on a private temporary copy, and release all locks on the store."""
        copy = sqlite3.connect("")
        with self.resources.pop_all():
            self.resources.callback(copy.close)
            self.connection.backup(copy)
        self.connection = copy

    def close(self) -> None:
        self.resources.close()

    def _try_begin(self) -> bool:
        """Return False if a writer changed the files while they were copied."""
        self.close()
        if self.lock.is_held() or not self._needs_recovery():
            path, query = self.path, "mode=ro&readonly_shm=1"
        else:  # recovery writes, so it is done on a copy
            directory = self.resources.enter_context(
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # a cursor may keep it open
            )
            path, query, versions = Path(directory, "store"), "mode=rw", self._get_file_versions()
            with contextlib.suppress(FileNotFoundError):
                for suffix in versions:
                    shutil.copyfile(f"{self.path}{suffix}", f"{path}{suffix}")
            if versions != self._get_file_versions():
                return False
        self.connection = self.resources.enter_context(contextlib.closing(connect(path, query)))
        self("BEGIN")
        self.query_scalar("SELECT count(*) FROM sqlite_master")  # acquires the shared lock
        return True

    def _needs_recovery(self) -> bool:
        """Whether a run was killed in WAL mode or in a commit, or this is a copy of a live file."""
        with self.path.open("rb") as file:
            file.seek(WAL_VERSION_OFFSET)
            return file.read(1) == WAL_VERSION or Path(f"{self.path}-journal").exists()

    def _get_file_versions(self) -> dict[str, tuple[int, int]]:
        versions = {}
        for suffix in ("", "-wal", "-journal"):
            with contextlib.suppress(FileNotFoundError):
                status = Path(f"{self.path}{suffix}").stat()
                versions[suffix] = status.st_size, status.st_mtime_ns
        return versions


class WritableDatabase(Database):
    def __init__(self, path: Any, create: bool = False) -> None:
        super().__init__(path, create)
        # Before connecting: if that run has lost its POSIX locks, closing would delete its WAL.
        self.require_unlocked()
        with self.translate_errors():
            self.connection = connect(self.path, "mode=rwc" if create else "mode=rw")
            is_exclusive = self.query_scalar("PRAGMA locking_mode") == "exclusive"  # see `connect`
            if is_exclusive and self.query_scalar("PRAGMA application_id") == APPLICATION_ID:
                self.query_scalar("PRAGMA journal_mode = DELETE")  # so that readers can connect
                self.query_scalar("PRAGMA locking_mode = NORMAL")
                self.query_scalar("PRAGMA user_version")  # the next read releases the lock
        self.journal_mode = JournalModeController(self.connection, self.path.parent)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """An atomic write transaction. A nested one joins the outer one."""
        with self.journal_mode.mutex:
            if self.connection.in_transaction:
                yield
                return
            with self.translate_errors(), self.connection:
                retry_while_locked(self._begin, self.name)
                yield
            self.journal_mode.record_commit()

    def _begin(self) -> None:
        if self.is_validated:  # a file that is no store must stay unmodified
            self.journal_mode.prepare_write()
        else:
            self("PRAGMA synchronous = EXTRA")
        self("BEGIN EXCLUSIVE")  # so that no later statement has to wait

    def create_schema(self) -> None:
        for statement in FORMAT_1_SCHEMA.split(";"):
            self(statement)
        self(f"PRAGMA application_id = {APPLICATION_ID}")
        self.migrate_schema()
        self.is_validated = True

    def migrate_schema(self) -> None:
        if not self.is_current_format():
            for statement in FORMAT_2_MIGRATION.split(";"):
                self(statement)
            self(f"PRAGMA user_version = {FORMAT}")

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value)
        self("REPLACE INTO meta VALUES (?, ?, ?)", key, text, zlib.crc32(text.encode()))

    def put_blob(self, name: str, data: bytes) -> None:
        self("DELETE FROM blobs WHERE name = ?", name)
        for index, start in enumerate(range(0, len(data), BLOB_CHUNK_SIZE)):
            chunk = memoryview(data)[start : start + BLOB_CHUNK_SIZE]
            self("INSERT INTO blobs VALUES (?, ?, ?)", name, index, chunk)

    def acquire_lock(self) -> None:
        """Exclude other writers until `close`. Call this inside a transaction."""
        try:
            is_acquired = self.lock.acquire()
        except OSError as error:
            raise self.make_access_error(error) from None
        if not is_acquired:
            raise self._make_in_use_error()

    def require_unlocked(self) -> None:
        """Inside a transaction, this excludes runs until the transaction ends."""
        if self.lock.is_held():
            raise self._make_in_use_error()

    def _make_in_use_error(self) -> InputError:
        return InputError(
            f'Another run is using the store "{self.name}". Wait for it or stop it, or give '
            "another path. If it is an Optimizer in this program, call its close()."
        )

    def close(self) -> None:
        try:
            self.journal_mode.close()
        finally:
            self.lock.release()

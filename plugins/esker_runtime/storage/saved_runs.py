"""The files of `Optimizer.save` and `Optimizer.load`."""

import contextlib
import os
import uuid
from pathlib import Path
from typing import Any

from esker.composition.composition import Composition, compose
from esker.errors import InputError
from esker_runtime.problem.constraints import Constraints
from esker_runtime.session.session import Session
from esker_runtime.storage.checkpoint import decode_session, encode_session
from esker_runtime.storage.store.lock import sync_descriptor


def save_session(session: Session, path: str | os.PathLike[str]) -> None:
    write_atomically(path, encode_session(session))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` atomically, and synchronize it to disk before returning."""
    # Not from `tempfile`, whose owner-only permissions the file would keep.
    temporary_path = Path(path).parent / f".esker-{uuid.uuid4().hex}"
    try:
        try:
            with temporary_path.open("xb") as file:
                file.write(data)
                file.flush()
                sync_descriptor(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        _sync_directory(Path(path).parent)
    except OSError as error:
        raise InputError(f'Cannot save to "{path}": {error.strerror}. The run is intact.') from None


def load_session(
    path: str | os.PathLike[str],
    strategy: str | Composition | None,
    constraints: Any,
    equalities: Any,
    space: Any,
) -> Session:
    composition = None if strategy is None else compose(strategy)
    try:
        data = Path(path).read_bytes()
        return decode_session(
            data, composition, Constraints(constraints, equalities), space
        ).session
    except (OSError, InputError) as error:
        raise InputError(f'Cannot load "{path}": {getattr(error, "strerror", error)}') from None


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some network file systems do not support this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            sync_descriptor(descriptor)
        finally:
            os.close(descriptor)

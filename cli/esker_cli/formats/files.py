"""Read the input files of the command."""

import io
import sys
import tomllib
from pathlib import Path
from typing import Any

from esker import InputError
from esker_runtime.text import decode_bytes


def read_bytes(source: str) -> bytes:
    """Read the file `source`, or stdin if `source` is "-"."""
    try:
        return sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise InputError(f'Cannot read "{source}": {error.strerror}.') from None


def decode_text(data: bytes) -> str:
    """Decode `data`, drop the byte order mark and convert all line endings to LF."""
    text = decode_bytes(data)[0].removeprefix("\ufeff")
    return io.StringIO(text, newline=None).read()


def read_toml(source: str) -> dict[str, Any]:
    text = decode_text(read_bytes(source))
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        raise InputError(
            f"{source} is not valid TOML: {error}, in {line!r:.100}. Use ASCII spaces, straight "
            "quotes around strings (single ones if there is a backslash) and decimal points."
        ) from None
    if not document:
        raise InputError(f"{source} is empty: it sets no key.")
    return document

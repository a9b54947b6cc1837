"""Decode the text of users' files and programs."""

import codecs
import contextlib

UTF_16_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode_bytes(data: bytes) -> tuple[str, str]:
    """Return the text, with any byte order mark, and the encoding that restores `data` from it."""
    if encoding := UTF_16_ENCODINGS.get(data[:2]):
        return data.decode(encoding), encoding
    for encoding in ("utf-8", "windows-1252"):
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode(encoding), encoding
    return data.decode("latin-1"), "latin-1"

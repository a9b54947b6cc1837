"""Find the number or the JSON object at the end of a program's output."""

import json
import os
import re
from typing import Any, BinaryIO

from esker.errors import InputError
from esker_runtime.text import UTF_16_ENCODINGS, decode_bytes

MAX_OUTPUT_BYTE_COUNT = 2**22
MAX_DECODE_ERROR_COUNT = 100  # each error takes time linear in the output's length

# Terminal escapes (colours and modes, character sets, window titles), and control characters.
NON_PRINTING = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[()][0-~]|\][^\a\x1b\n]*(?:\a|\x1b\\))"
    r"|[\x00-\x08\x0b\x0e-\x1f\x7f\ufeff]"
)
# Fortran writes 1.5D+02, and omits the letter in 1.5-102. bc writes .5, and R writes NA.
NUMBER = (
    r"(?P<sign>[-+\N{MINUS SIGN}]?)(?:"
    r"(?P<mantissa>[0-9]+\.?[0-9]*|\.[0-9]+)"
    r"(?:(?:[edq]|(?=[-+][0-9]{3}(?![0-9])))(?P<exponent>[-+\N{MINUS SIGN}]?[0-9]+))?"
    r"|(?P<infinity>inf(?:inity)?)|nan(?:\(\w*\))?|na)"
)
# The prefixes are those of R, and of Octave and MATLAB.
NUMBER_LINE = re.compile(rf"(?:\[1\]\s+|ans\s*=\s*)?{NUMBER}", re.IGNORECASE)
JSON_TOKEN = re.compile(rf'"(?:\\.|[^"\\\n])*+"?|(?<![\w.]){NUMBER}(?![\w.])', re.IGNORECASE)
CAPTURED_NUMBER = re.compile(NUMBER, re.IGNORECASE)
# What precedes a capture that starts inside a number: its sign, digits, point or exponent letter.
NUMBER_HEAD = re.compile(
    r"(?:(?<![-\w])[-\N{MINUS SIGN}]|[0-9]\.?(?:[edq][-+]?)?|(?<![\w.])\.)\Z", re.IGNORECASE
)
OBJECT_START = re.compile(r"^[^\S\n]*(?=\{)", re.MULTILINE)


def read_output_tail(file: BinaryIO, max_byte_count: int = MAX_OUTPUT_BYTE_COUNT) -> str:
    """Decode the end of `file`, and remove terminal escapes and control characters."""
    offset = max(0, file.seek(0, os.SEEK_END) - max_byte_count) // 2 * 2
    file.seek(0)
    byte_order_mark = file.read(2)
    file.seek(offset)
    data = file.read()
    if offset and byte_order_mark in UTF_16_ENCODINGS:
        data = byte_order_mark + data
    elif offset:  # start at a character boundary
        data = data.lstrip(bytes(range(0x80, 0xC0)))
    try:
        text = decode_bytes(data)[0]
    except UnicodeDecodeError:  # binary data or truncated UTF-16, which the error message quotes
        return repr(data[-200:])
    return NON_PRINTING.sub("", text).replace("\r\n", "\n").replace("\r", "\n").rstrip()


def parse_output(text: str) -> dict[str, Any]:
    """Return the JSON object that ends `text`, or the number on its last line as "value"."""
    last_line = text.rpartition("\n")[2].strip()
    if (match := NUMBER_LINE.fullmatch(last_line)) and (number := _normalize_number(match)):
        return {"value": float(number)}
    if last_line.endswith("}"):
        for candidate in (last_line, text):  # a long log is scanned only for multi-line JSON
            if (fields := _find_final_object(candidate)) is not None:
                return fields
    raise InputError(
        'The last line is neither a number such as 1.5 nor the end of JSON such as {"value": 1.5}.'
    )


def parse_captured_number(match: re.Match[str]) -> float | None:
    """Return the number in group 1, or None if that is no number or only the end of one.

    A number that continues after the group is read whole, since `[0-9.]+` would read 1.5e-3 as 1.5.
    """
    if not (capture := (match[1] or "").strip()):
        return None
    text, start = match.string, match.string.index(capture, match.start(1))
    number = CAPTURED_NUMBER.match(text, start)
    if number is None or number.end() < start + len(capture.rstrip(",;")):
        return None
    # In a fixed-width format, a signed number can directly follow another one.
    prefix = text[max(0, start - 5) : start]
    if NUMBER_HEAD.search(prefix) and (not number["sign"] or prefix[-1].isalpha()):
        return None
    normalized = _normalize_number(number)
    return None if normalized is None else float(normalized)


def _find_final_object(text: str) -> dict[str, Any] | None:
    text = JSON_TOKEN.sub(lambda match: _normalize_number(match) or match[0], text)
    decoder, error_count = json.JSONDecoder(strict=False), 0
    for start in reversed([match.end() for match in OBJECT_START.finditer(text)]):
        try:
            fields, end = decoder.raw_decode(text, start)
        except ValueError, RecursionError:
            if (error_count := error_count + 1) == MAX_DECODE_ERROR_COUNT:
                break
        else:
            if end == len(text):
                return dict(fields)
    return None


def _normalize_number(match: re.Match[str]) -> str | None:
    """Return a match of `NUMBER` in JSON's syntax, or None if it is not a number."""
    if match["sign"] is None:
        return None
    sign = "" if match["sign"] in ("", "+") else "-"
    if not match["mantissa"]:
        return f"{sign}Infinity" if match["infinity"] else "NaN"
    integer, point, fraction = match["mantissa"].partition(".")
    number = sign + (integer.lstrip("0") or "0") + (point and f".{fraction or 0}")
    if not match["exponent"]:
        return number
    if not point and match.end("mantissa") == match.start("exponent"):  # a range, such as 1-100
        return None
    return f"{number}e{match['exponent'].replace('\N{MINUS SIGN}', '-')}"

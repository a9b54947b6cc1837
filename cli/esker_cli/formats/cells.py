"""Interpret the text of a table cell as a number, a choice option or a column name."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

from esker import Choice
from esker_cli.formats.literals import parse_literal
from esker_runtime.storage.store.variables import to_json_value

FAILURE_MARKER = re.compile(
    r"nan|none|null|fail(ed)?|error|n/?a|#[a-z/0]+[!?]?|err:\d+", re.IGNORECASE
)
# Not NFKC, which would turn 10² into 102. "d" is Fortran's exponent letter.
NUMBER_TRANSLATION = str.maketrans("−–－＋．dD\xa0\u202f\u2009’", "---+.ee   '")
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # such as 1,234
GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
# Of a variable's range. One decimal is enough for a variable from 0 to 1.
MAX_ROUNDING_FRACTION, MAX_TRUNCATION_FRACTION = 0.0501, 0.02


def is_failure_marker(text: str) -> bool:
    """Return whether `text` is a word such as "failed" or a spreadsheet error such as #DIV/0!."""
    return bool(FAILURE_MARKER.fullmatch(text))


def get_ambiguous_mark(text: str) -> str | None:
    """Return the character in `text` that could be a decimal mark or a thousands separator."""
    match = AMBIGUOUS_NUMBER.fullmatch(text.translate(NUMBER_TRANSLATION))
    return match[1] if match else None


def find_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the characters that `texts` unambiguously use as a decimal mark."""
    return {
        match[1]
        for text in texts
        if (match := re.fullmatch(r"[-+−]?\d*([.,])\d+(?:[eE][-+]?\d+)?", text))
        and not get_ambiguous_mark(text)
    }


def parse_decimal(text: str) -> Decimal | None:
    """Parse a number with either decimal mark, keeping its precision. Return None if invalid."""
    text = text.translate(NUMBER_TRANSLATION)
    if (match := GROUPED_NUMBER.fullmatch(text)) and not get_ambiguous_mark(text):
        text = text.replace(match[1], "")
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return None
    return None if number.is_snan() else number


def is_rounded_from(text: str, exact: float) -> bool:
    """Return whether `text` is `exact`, rounded to its digits but to at least two of them."""
    number = parse_decimal(text)
    if number is None or not (math.isfinite(number) and math.isfinite(exact)):
        return str(math.nan if number is None else float(number)) == str(float(exact))
    unit = min(_get_unit(number), _get_second_digit_unit(number))
    return abs(float(number) - exact) <= unit / 2 + math.ulp(exact)


def is_rounded_setting(text: str, exact: float, range_fraction: float) -> bool:
    """Return whether `text` is a plausible rounding of `exact`, and not another setting.

    `range_fraction` is the distance between the two, relative to the range of the variable.
    """
    number = parse_decimal(text)
    if number is None or not math.isfinite(number):
        return False
    error, unit = abs(float(number) - exact) - math.ulp(exact), _get_unit(number)
    if unit <= 1 and error <= unit / 2:
        return range_fraction <= MAX_ROUNDING_FRACTION
    is_truncated = unit <= 1 and abs(number) < abs(exact) and error < 0.999 * unit
    # 1200 may be 1234 rounded to hundreds, but 100 is not 60.
    zeros_unit = min(_get_unit(number.normalize()), _get_second_digit_unit(number))
    is_coarse = unit >= 1 and error <= zeros_unit / 2
    is_single_precision = error <= 1e-6 * abs(exact)
    is_plausible = is_truncated or is_coarse or is_single_precision
    return is_plausible and range_fraction <= MAX_TRUNCATION_FRACTION


def match_options(choice: Choice, text: str) -> list[Any]:
    """Return the options that `text` denotes, by the strictest comparison that matches any.

    The comparisons are: equal text; equal after a spreadsheet's changes to letter case and
    number format; equal after rounding.
    """
    for normalize in (_normalize_text, _normalize_literal):
        key = normalize(text)
        if matches := [o for o in choice.options if key in map(normalize, _list_spellings(o))]:
            return matches
    if not re.search(r"\d[.,]\d", text):
        return []
    return [o for o in choice.options if isinstance(o, float) and is_rounded_from(text, o)]


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _get_unit(number: Decimal) -> float:
    """Return the place value of the last digit."""
    return 10.0 ** min(int(number.as_tuple().exponent), 300)


def _get_second_digit_unit(number: Decimal) -> float:
    return 10.0 ** (number.adjusted() - 1) if number else 0.0


def _list_spellings(option: Any) -> list[str]:
    label = to_json_value(option)
    return [str(option), str(label), json.dumps(label), *([""] if option is None else [])]


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _normalize_literal(text: str) -> Any:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    number = parse_decimal(text)
    return number if number is not None and number.is_finite() else parse_literal(text)

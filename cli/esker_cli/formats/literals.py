"""Parse a typed value from text."""

import tomllib
from typing import Any


def parse_literal(text: str) -> Any:
    """Parse a number, true, false, none or a TOML value. Return any other `text` unchanged."""
    constants = {"true": True, "false": False, "none": None}
    if text.lower() in constants:
        return constants[text.lower()]
    for parse in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"]):
        try:
            return parse(text)
        except ValueError:
            continue
    return text

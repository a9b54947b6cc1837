"""Substitute values for {name}. Other braces are preserved, so a template can be JSON or C."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from esker.errors import InputError

# A name and an optional format specification, as in {a:.3f}.
PLACEHOLDER = re.compile(r"\{([^{}\n]+?)(?::([-+ 0-9.]*[deEfgG]))?\}")


def substitute_placeholders(text: str, values: Mapping[str, Any]) -> str:
    """Substitute in one pass, so that braces in a value are preserved."""
    return PLACEHOLDER.sub(
        lambda m: _format_value(values[m[1]], m[2]) if m[1] in values else m[0], text
    )


def validate_placeholders(
    texts: Iterable[str], variable_names: Collection[str], reserved_names: Collection[str]
) -> None:
    """Reject an unknown placeholder that is similar to the name of an unused variable."""
    placeholders = [
        (match[1], text[match.start() - 1 : match.start()])
        for text in texts
        for match in PLACEHOLDER.finditer(text)
    ]
    used_names = {name for name, _ in placeholders}
    unused_names = {name.lower(): name for name in variable_names if name not in used_names}
    for name, prefix in placeholders:
        if name in variable_names or name in reserved_names or prefix == "$":  # a shell variable
            continue
        if matches := difflib.get_close_matches(name.strip().lower(), unused_names, 1, 0.7):
            raise InputError(
                f"The command or a template contains {{{name}}}, which is not a variable. "
                f'Did you mean "{unused_names[matches[0]]}"?'
            )


def has_placeholder(texts: Iterable[str], name: str) -> bool:
    """Return whether `name` occurs as a placeholder, other than as a shell variable."""
    return any(
        match[1] == name and not text.endswith("$", 0, match.start())
        for text in texts
        for match in PLACEHOLDER.finditer(text)
    )


def _format_value(value: Any, format_spec: str | None) -> str:
    if format_spec is None or (isinstance(value, str) and not value):
        return json.dumps(value) if isinstance(value, bool | list | dict) else str(value)
    try:
        return format(value, format_spec)
    except ValueError, TypeError:
        raise InputError(
            f'The format "{format_spec}" is invalid for the value {value!r}. Change the format.'
        ) from None

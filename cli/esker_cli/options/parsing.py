"""Parse the values of command-line options."""

import re
from collections.abc import Iterable
from typing import Any

from esker import InputError
from esker_cli.formats.literals import parse_literal

MAX_ID_RANGE_LENGTH = 1_000_000


def parse_numbers(option: str, text: str) -> list[float]:
    """Parse a list such as 1,2,3 or "[1 2 3]"."""
    words = re.split(r"\s*,\s*|\s+", text.strip("[]() ").removesuffix(","))
    return [_parse_number(option, text, word, "1.5,0,-2") for word in words]


def parse_bounds(text: str) -> list[tuple[float | None, ...]]:
    """Parse bounds such as -5:5 or 0:1,2:,:3."""
    pairs = [pair.split(":") for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(
            "--bounds must be lower:upper, once for all variables or for each as in 0:1,-5:5, "
            f'got "{text}". An empty side is unbounded.'
        )
    return [
        tuple(
            _parse_number("--bounds", text, side, "-5:5") if side.strip() else None for side in pair
        )
        for pair in pairs
    ]


def parse_point_ids(option: str, texts: Iterable[str]) -> set[int]:
    """Parse lists of ids such as 3,7-9."""
    ids: set[int] = set()
    for word in " ".join(texts).replace(",", " ").split():
        match = re.fullmatch(r"(-?[0-9]{1,18})(?:-([0-9]{1,18}))?", word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_ID_RANGE_LENGTH:
            raise InputError(f'{option} must be ids from esker ask, such as 3,7-9, got "{word}".')
        ids.update(span)
    return ids


def parse_objectives(text: str) -> int | dict[str, Any]:
    """Parse a count, or a list such as power=min,bandwidth=max:1e6 with optional references."""
    if text.strip().isdecimal():
        return int(text)
    objectives: dict[str, Any] = {}
    for word in text.split(","):
        match = re.fullmatch(r"\s*([^=]+?)\s*=\s*(min|max)\s*(?::(.+))?", word, re.IGNORECASE)
        if not match or match[1] in objectives:
            raise InputError(
                "--objectives must be a count, or distinct names as in power=min,gain=max:20, "
                f'where 20 is an optional reference value, got "{text}".'
            )
        reference = match[3] and _parse_number("--objectives", text, match[3], "gain=max:20")
        objectives[match[1]] = {"direction": match[2].lower(), "reference": reference}
    return objectives


def parse_assignments(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Convert assignments of the form slot.field=value to nested dicts."""
    tree: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        *keys, field = path.strip().split(".")
        branch = tree
        for key in [keys[0].replace("-", "_"), *keys[1:]] if keys else []:
            branch = branch.setdefault(key, {}) if isinstance(branch, dict) else branch
        if not (equals and keys and isinstance(branch, dict)):
            raise InputError(
                "--set must be slot.field=value, such as selector.fraction=0.1, got "
                f'"{assignment}". `esker show` lists the fields.'
            )
        branch[field.replace("-", "_")] = parse_literal(text.strip())
    return tree


def _parse_number(option: str, text: str, word: str, example: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(
            f'In {option} "{text}", "{word}" is not a number. Expected a value such as {example}.'
        ) from None

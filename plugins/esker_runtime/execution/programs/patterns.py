"""Find a program's named outputs by regular expression, in stdout or in the files it writes."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from esker.errors import InputError, suggest_name
from esker_runtime.execution.programs.parsing import parse_captured_number, read_output_tail

PATTERN_KEYS = ("pattern", "file", "all")
MAX_FILE_BYTE_COUNT = 2**27
MAX_QUOTE_LENGTH = 200
STALE_TIMESTAMP = 10**9  # FAT has only even seconds, and none before 1980


class OutputPattern(NamedTuple):
    regex: re.Pattern[str]
    file: str  # relative to the working directory, which also has "stdout" and "stderr"
    uses_all_matches: bool  # otherwise the last one


type Patterns = Mapping[str, OutputPattern]


def compile_patterns(outputs: Any) -> Patterns:
    if not isinstance(outputs, Mapping):
        raise InputError(
            f"outputs must map each name to a regular expression, got {outputs!r:.200}."
        )
    return {name: _compile_pattern(name, fields) for name, fields in outputs.items()}


def mark_files_stale(patterns: Patterns, directory: Path) -> None:
    """Backdate copied output files, to detect that they are not rewritten."""
    for pattern in patterns.values():
        if (path := directory / pattern.file).is_file():
            os.utime(path, (STALE_TIMESTAMP, STALE_TIMESTAMP))


def extract_outputs(patterns: Patterns, directory: Path) -> dict[str, Any]:
    """Return a number, or a list of numbers, for each name. Raise InputError if one is missing."""
    files = dict.fromkeys(pattern.file for pattern in patterns.values())
    texts = {file: _read_output_file(directory, file) for file in files}
    return {name: _extract_output(name, each, texts[each.file]) for name, each in patterns.items()}


def _compile_pattern(name: str, fields: Any) -> OutputPattern:
    fields = dict(fields) if isinstance(fields, Mapping) else {"pattern": fields}
    for key in fields.keys() - PATTERN_KEYS:
        raise InputError(
            f'The output {name} has the unknown key "{key}". {suggest_name(key, PATTERN_KEYS)}'
        )
    if name in ("id", "error"):
        raise InputError(f'An output cannot have the name "{name}". Rename it.')
    pattern, file = fields.get("pattern"), fields.get("file", "stdout")
    uses_all_matches = fields.get("all", name == "residuals")
    if not (isinstance(pattern, str | re.Pattern) and isinstance(uses_all_matches, bool)):
        raise InputError(
            f"The output {name} is {fields!r:.200}. Its pattern must be a regular expression in "
            r"quotes, such as 'drag = (\S+)', and all must be true or false."
        )
    if not isinstance(file, str | os.PathLike) or Path(file).anchor or ".." in Path(file).parts:
        raise InputError(
            f"The file of the output {name} is {file!r:.200}. It must be a path inside the working "
            "directory, because concurrent evaluations would overwrite any other."
        )
    try:
        regex = re.compile(pattern, re.MULTILINE) if isinstance(pattern, str) else pattern
    except (re.PatternError, OverflowError) as error:
        raise InputError(
            f"The pattern '{pattern}' of the output {name} is not a regular expression: {error}."
        ) from None
    if regex.groups != 1:
        raise InputError(
            f"The pattern '{regex.pattern}' of the output {name} has {regex.groups} groups. "
            r"It needs one, around the number, as in 'drag = (\S+)'. Write \( for a literal "
            "parenthesis, and (?:...) for any other group."
        )
    return OutputPattern(regex, os.fspath(file), uses_all_matches)


def _read_output_file(directory: Path, name: str) -> str:
    if not (path := directory / name).is_file() or path.stat().st_mtime == STALE_TIMESTAMP:
        raise InputError(f'The program did not write the file "{name}".')
    if (size := path.stat().st_size) > MAX_FILE_BYTE_COUNT:
        raise InputError(
            f"{name} has {size:,} bytes, and a pattern is searched in at most "
            f"{MAX_FILE_BYTE_COUNT:,}. Make the program write its results to a smaller file."
        )
    with path.open("rb") as file:
        return read_output_tail(file, MAX_FILE_BYTE_COUNT)


def _extract_output(name: str, pattern: OutputPattern, text: str) -> float | list[float]:
    if not (matches := list(pattern.regex.finditer(text))):
        quote = f"ends with {text[-MAX_QUOTE_LENGTH:]!r}" if text else "is empty"
        raise InputError(
            f"The pattern '{pattern.regex.pattern}' of the output {name} has no match in "
            f"{pattern.file}, which {quote}."
        )
    numbers = []
    for match in matches if pattern.uses_all_matches else matches[-1:]:
        if (number := parse_captured_number(match)) is None:
            raise InputError(
                f"The pattern '{pattern.regex.pattern}' of the output {name} captures "
                f"{match[1]!r:.80} from {match[0]!r:.200} in {pattern.file}, which is not one "
                "complete number. Capture its sign, digits and exponent, and no unit."
            )
        numbers.append(number)
    return numbers if pattern.uses_all_matches else numbers[0]

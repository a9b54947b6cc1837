"""A program's command line, and the files in its working directory."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from esker.errors import InputError, suggest_name
from esker_runtime.execution.programs.placeholders import substitute_placeholders
from esker_runtime.text import decode_bytes

CODE_SUFFIXES = (
    ".py", ".sh", ".pl", ".rb", ".js", ".r", ".jl", ".m", ".lua", ".tcl", ".awk", ".jar",
    ".exe", ".dll", ".bat", ".cmd", ".ps1", ".vbs",
)  # fmt: skip
# An interpreter line, ELF, 64-bit Mach-O, and universal Mach-O.
EXECUTABLE_HEADER = re.compile(rb"#! ?/|\x7fELF|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe")
IS_WINDOWS = os.name == "nt"
# A quoted string or an escaped quote or space, or else a backslash, which is captured.
LITERAL_BACKSLASH = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\['"\s]|(\\)""", re.DOTALL)


class Template(NamedTuple):
    text: str
    encoding: str


class Workspace:
    def __init__(
        self, command: Any, templates: Any, files: Any, base_directory: Path, output_directory: Path
    ) -> None:
        self.base_directory, self.output_directory = base_directory, output_directory
        self.sources: dict[Path, Path] = {}  # by target path, relative to the working directory
        for name in _to_list(files):
            self._add_source(_get_target_path(name), name)
        if not isinstance(templates, Mapping):
            templates = {
                str(_get_target_path(name)).removesuffix(".template"): name
                for name in _to_list(templates)
            }
        self.templates = {
            Path(target): self._read_template(Path(target), name)
            for target, name in templates.items()
        }
        executable, *arguments = self.original_command = split_command(command)
        self.command = [
            self._resolve_executable(executable),
            *map(self._resolve_argument, arguments),
        ]

    def prepare_directory(self, directory: Path, point: Mapping[str, Any]) -> list[str]:
        """Write the files into `directory`, and return the command for `point`."""
        values = {"here": self.base_directory, **point}
        for relative_path, source in self.sources.items():
            (target := directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            if template := self.templates.get(relative_path):
                target.write_bytes(_render_template(template, values, source))
                shutil.copymode(source, target)
            elif source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)
        executable, *arguments = self.command
        # Windows would resolve a template's relative path in this process's directory.
        return [
            str(directory / executable),
            *(substitute_placeholders(a, values) for a in arguments),
        ]

    def compute_file_digests(self) -> dict[str, bytes]:
        """Return SHA-256 digests of the templates, the copied files and the command's files."""
        paths = {}
        for target, source in self.sources.items():
            for path in sorted(source.rglob("*", recurse_symlinks=True)) or [source]:
                if "__pycache__" not in path.parts:
                    paths[f"file:{(target / path.relative_to(source)).as_posix()}"] = path
        for index, word in enumerate(self.original_command):
            name = self._expand_path(_split_option(word)[1])
            if Path(name) not in self.sources:
                paths[f"argument:{index}"] = self.base_directory / name
        digests = {}
        for label, path in paths.items():
            if os.path.isfile(path) and os.access(path, os.R_OK):  # noqa: PTH113
                with path.open("rb") as file:
                    digests[label] = hashlib.file_digest(file, "sha256").digest()
        return digests

    def _expand_path(self, word: str) -> str:
        word = substitute_placeholders(word, {"here": self.base_directory})
        return os.path.expanduser(word)  # noqa: PTH111

    def _resolve_executable(self, word: str) -> str:
        word = self._expand_path(word)
        if Path(word) in self.templates:
            path = self.sources[Path(word)]
            if os.access(path, os.X_OK):  # on Windows, `which` would reject the suffix .template
                return f"./{Path(word)}"
        elif executable := shutil.which(path := self.base_directory / word) or shutil.which(word):
            return str(Path(executable).absolute())
        hint = "Make it executable, or put its interpreter first."
        hint = hint if path.is_file() else "Give its path, or put it on PATH."
        raise InputError(f'Cannot run "{word}". {hint}')

    def _resolve_argument(self, word: str) -> str:
        """Make the path of an executable or a script absolute, and copy any other named file."""
        option, name = _split_option(word)
        path = self.base_directory / name
        if Path(name) in self.templates or not os.path.isfile(path):  # noqa: PTH113
            return word
        if _is_external(Path(name)) or _is_code(path):
            return f"{option}{path}"
        self.sources = {Path(name): path} | self.sources
        return word

    def _add_source(self, target: Path, name: Any) -> Path:
        if not (path := self.base_directory / _to_path(name)).exists():
            sibling_names = [file.name for file in path.parent.glob("*")]
            raise InputError(f'There is no file "{path}". {suggest_name(path.name, sibling_names)}')
        if self.output_directory.resolve().is_relative_to(path.resolve()):
            raise InputError(f'"{name}" contains the working directories. List its files instead.')
        if _is_external(target):
            raise InputError(
                f'"{name}" would be written to "{target}", outside the working directory.'
            )
        if self.sources.setdefault(target, path) != path:
            raise InputError(f'Two files would be "{target}" in the working directory. Rename one.')
        return path

    def _read_template(self, target: Path, name: Any) -> Template:
        try:
            return Template(*decode_bytes(self._add_source(target, name).read_bytes()))
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f'Cannot read the template "{name}": {error}.') from None


def split_command(command: Any) -> list[str]:
    try:
        words = _split_string(command) if isinstance(command, str) else list(map(str, command))
    except TypeError, ValueError:
        words = []
    if not words:
        raise InputError(
            'command must be a non-empty list such as ["./sim", "{a}"], or a string with balanced '
            f"quotes, got {command!r:.200}."
        )
    for word in words if isinstance(command, str) else ():
        if re.fullmatch(r"\|\|?|&&?|;|(<|\d?>)\S*", word):
            raise InputError(
                f'command contains "{word}", but no shell interprets it. Move it into a script, '
                "or write the command as a list if it is an argument."
            )
    return words


def _split_string(command: str) -> list[str]:
    """Split at unquoted spaces. A backslash escapes only a quote or a space, and not on Windows."""
    if not IS_WINDOWS:
        return shlex.split(LITERAL_BACKSLASH.sub(lambda m: m[0] + (m[1] or ""), command))
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def _split_option(word: str) -> tuple[str, str]:
    """Split "--input=a.txt" into "--input=" and "a.txt"."""
    option, value = re.findall(r"(?s)(-[\w-]+=|)(.*)", word)[0]
    return option, value


def _render_template(template: Template, values: Mapping[str, Any], source: Path) -> bytes:
    try:
        return substitute_placeholders(template.text, values).encode(template.encoding)
    except UnicodeEncodeError as error:
        raise InputError(
            f'The template "{source}" is encoded in {template.encoding}, which cannot represent '
            f"{error.object[error.start : error.end]!r}. Save it as UTF-8."
        ) from None


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _to_path(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"templates and files must be paths in quotes, got {name!r:.200}.")
    return Path(name).expanduser()


def _get_target_path(name: Any) -> Path:
    """Return the relative path of a file, or only its name if it is external."""
    return Path(path.name) if _is_external(path := _to_path(name)) else path


def _is_external(path: Path) -> bool:
    return bool(path.anchor) or ".." in path.parts  # on Windows, \a and C:a are not absolute


def _is_code(path: Path) -> bool:
    """Ignore the mode: on Windows, FAT and many network shares, every file is executable."""
    if path.suffix.lower() in CODE_SUFFIXES or not os.access(path, os.R_OK):  # it cannot be copied
        return True
    with path.open("rb") as file:
        return bool(EXECUTABLE_HEADER.match(file.read(4)))

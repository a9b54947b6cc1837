"""Run an external program for each point."""

import copy
import json
import math
import os
import shlex
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import attrs

from esker.errors import InputError
from esker_runtime.execution.objective import UNREADABLE_OUTPUT_PREFIX
from esker_runtime.execution.programs.group import ProgramGroup
from esker_runtime.execution.programs.outputs import build_evaluation, format_limits, read_limits
from esker_runtime.execution.programs.parsing import parse_output, read_output_tail
from esker_runtime.execution.programs.patterns import (
    MAX_QUOTE_LENGTH,
    compile_patterns,
    extract_outputs,
    mark_files_stale,
)
from esker_runtime.execution.programs.placeholders import has_placeholder, validate_placeholders
from esker_runtime.execution.programs.workspace import Workspace
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.objectives import read_named_objective, read_objectives
from esker_runtime.problem.table import has_failed

MAX_STDERR_LENGTH = 2000


class Program:
    """An objective that runs `command`, with no shell, in a new directory for each point.

    The point is also written to stdin as JSON. The result is the number or the JSON object at the
    end of stdout, unless `outputs` has it.

    Parameters
    ----------
    command : str or sequence
        A list of arguments, or a string that is split at spaces outside quotes. `{name}` is a
        variable's value (x1, x2, ... if they have no names), `{here}` is `here`, and with
        `pass_seed=True`, `{seed}` is the seed. An inactive variable gives an empty string.
    templates : sequence or dict, optional
        Files in which `{name}` is substituted, or a dict from a target name to such a file.
    files : sequence, optional
        Files and directories to copy into each working directory.
    constraints : sequence or dict, optional
        The names of outputs that must be at most 0, or `{"name": {"min": 1, "max": 2}}`.
    outputs : dict, optional
        For each name, a regular expression with one group around the number, or `{"pattern": ...,
        "file": "out.txt", "all": True}`. By default, the last match in stdout counts.
    folder : str or os.PathLike, optional
        The parent of the working directories.
    keep : bool, optional
        Keep all working directories, not only those of failed evaluations.
    here : str or os.PathLike, optional
        The directory to which all these paths are relative.
    """

    def __init__(
        self,
        command: str | Sequence[Any],
        *,
        templates: Any = (),
        files: Any = (),
        constraints: Any = (),
        outputs: Any = frozendict(),
        folder: str | os.PathLike[str] = "esker-work",
        keep: bool = False,
        here: str | os.PathLike[str] = ".",
    ) -> None:
        base_directory = Path(here).absolute()
        self.output_directory, self.keep = base_directory / Path(folder).expanduser(), keep
        self.workspace = Workspace(command, templates, files, base_directory, self.output_directory)
        self.limits = read_limits(constraints)
        self.patterns = compile_patterns(outputs)
        self.objective_names: Sequence[str] = ()
        self.variable_names: Sequence[str] = ()  # including the inactive ones
        self.timeout: float | None = None
        self.environment: dict[str, str] = {}
        self.group = ProgramGroup()

    def __call__(self, x: Any, seed: int | None = None) -> Evaluation:
        point = x if isinstance(x, dict) else _name_coordinates(x.ravel().tolist())
        self.validate_placeholders(self.variable_names or point, has_seed=seed is not None)
        temporary_directory, is_failure = None, False
        try:
            self.output_directory.mkdir(parents=True, exist_ok=True)
            # Unlike `shutil.rmtree`, its cleanup removes read-only files on Windows.
            temporary_directory = tempfile.TemporaryDirectory(
                prefix="", dir=self.output_directory, ignore_cleanup_errors=True, delete=False
            )
            directory = Path(temporary_directory.name)
            result, stderr = self._evaluate_point(point, seed, directory)
            is_failure = has_failed(result)
        except OSError as error:
            raise InputError(
                f"Cannot run {self!r} in {self.output_directory}: {error}. Check that the "
                "directory is writable, and that a script has a #! line and Unix line endings."
            ) from None
        finally:
            if temporary_directory and not (self.keep or is_failure):
                temporary_directory.cleanup()
        if not is_failure:
            return result
        reason = (result.error or "The program's result is not finite").rstrip(".")
        if seed is None and "seed" not in point and has_placeholder(self.workspace.command, "seed"):
            reason += ". {seed} was not substituted, because pass_seed is false"
        return attrs.evolve(result, error=f"{reason}. See {directory}\n{stderr}".rstrip())

    def __repr__(self) -> str:
        return f"Program({shlex.join(self.workspace.command)!r})"

    @property
    def constraint_names(self) -> list[str]:
        """One name per constraint value, inequalities first, such as "stress <= 250"."""
        return format_limits(self.limits)

    def validate_placeholders(self, variable_names: Collection[str], has_seed: bool) -> None:
        texts = [*self.workspace.command, *(t.text for t in self.workspace.templates.values())]
        validate_placeholders(texts, variable_names, ["here", "seed"] if has_seed else ["here"])
        if "seed" in variable_names:
            if has_seed:
                raise InputError('With pass_seed, no variable can be named "seed". Rename it.')
        elif has_seed and not has_placeholder(texts, "seed"):
            raise InputError("pass_seed is set, but no argument or template has {seed}. Add it.")

    def get_fingerprint_sources(self) -> dict[str, bytes]:
        """Return what determines the output, by labels that are independent of `here`."""
        prefix = f"{self.workspace.base_directory}{os.sep}"
        command = [word.replace(prefix, "{here}/") for word in self.workspace.original_command]
        patterns = [(name, p.regex.pattern, *p[1:]) for name, p in self.patterns.items()]
        return {
            **({"outputs": json.dumps(patterns).encode()} if patterns else {}),
            "command": json.dumps(command).encode(),
            "constraints": json.dumps(self.limits).encode(),
            **self.workspace.compute_file_digests(),
        }

    def copy_for_objectives(self, objectives: Any) -> Program:
        """Return a copy that reads the outputs that the argument `objectives` names."""
        program, parsed = copy.copy(self), read_objectives(objectives)
        program.objective_names = (
            parsed.names if parsed else tuple(filter(None, read_named_objective(objectives)[:1]))
        )
        return program

    def copy_for_variables(self, names: Collection[str]) -> Program:
        """Return a copy that substitutes an empty string for each of `names` that a point lacks."""
        program = copy.copy(self)
        program.variable_names = list(names)
        return program

    def copy_for_run(
        self, timeout: float | None, group: ProgramGroup, environment: dict[str, str]
    ) -> Program:
        """Return a copy that enforces `timeout` and runs its processes in `group`."""
        program = copy.copy(self)
        program.timeout, program.group, program.environment = timeout, group, environment
        return program

    def _evaluate_point(
        self, point: dict[str, Any], seed: int | None, directory: Path
    ) -> tuple[Evaluation, str]:
        """Return the result and the end of stderr."""
        values = dict.fromkeys(self.variable_names, "") | point
        values |= {} if seed is None else {"seed": seed}
        command = self.workspace.prepare_directory(directory, values)
        mark_files_stale(self.patterns, directory)
        (directory / "stdin").write_text(json.dumps(point, default=str) + "\n", encoding="utf-8")
        with (
            (directory / "stdin").open("rb") as stdin,
            (directory / "stdout").open("w+b") as stdout,
            (directory / "stderr").open("w+b") as stderr,
        ):
            environment = os.environ | self.environment | {"PWD": str(directory)}
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            status = self.group.run_command(
                command, environment, self.timeout, cwd=directory, **streams
            )
            if status == 0:
                result = self._read_result(directory, stdout)
            else:
                result = Evaluation(math.nan, error=self._describe_failure(status))
            return result, read_output_tail(stderr)[-MAX_STDERR_LENGTH:]

    def _read_result(self, directory: Path, stdout: BinaryIO) -> Evaluation:
        context, names = "", self.objective_names
        try:
            outputs = extract_outputs(self.patterns, directory)
            if not outputs.keys() & (names or ("value", "residuals")):
                text = read_output_tail(stdout)
                quote = f"ends with {text[-MAX_QUOTE_LENGTH:]!r}" if text else "is empty"
                context = f" stdout {quote}."
                if self.patterns:
                    context += f' No pattern in outputs is named "{(names or ["value"])[0]}".'
                outputs = parse_output(text) | outputs
            return build_evaluation(outputs, self.limits, names)
        except InputError as error:
            return Evaluation(math.nan, error=f"{UNREADABLE_OUTPUT_PREFIX}{context} {error}")

    def _describe_failure(self, status: int | None) -> str:
        if status is None:
            return f"The program was killed after the timeout of {self.timeout} s"
        return f"The program ended with {f'status {status}' if status > 0 else f'signal {-status}'}"


def _name_coordinates(values: list[float]) -> dict[str, float]:
    return dict(zip(create_variable_names(len(values)), values, strict=True))

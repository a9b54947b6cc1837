"""Build the objective and the arguments of `minimize` from the options and a problem file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import click
import numpy as np
from click.core import ParameterSource

from esker import InputError
from esker_cli.loading import load_function, load_object
from esker_cli.options.parsing import parse_objectives
from esker_cli.options.problem_file import read_problem_file
from esker_cli.options.strategy import compose_from_options, load_plugins
from esker_cli.options.variables import resolve_variables
from esker_runtime.api.minimize import MinimizeOptions
from esker_runtime.problem.definition import create_variable_names
from esker_runtime.problem.objectives import read_named_objective, read_objectives
lazy from esker_runtime.execution.programs.outputs import read_limits
lazy from esker_runtime.execution.programs.program import Program

DEFAULTS = frozendict({field.name: field.default for field in attrs.fields(MinimizeOptions)})


class Job(NamedTuple):
    objective: Callable[..., Any] | None  # None if the values are to come from `esker tell`
    options: dict[str, Any]
    notes: dict[str, Any]  # problem metadata for the store


def is_problem_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def load_job(source: str, options: dict[str, Any]) -> Job:
    """Load the problem `source`. Command-line `options` override those in a problem file."""
    file_options: dict[str, Any]
    file_options = read_problem_file(source) if is_problem_file(source) else {"objective": source}
    load_plugins(file_options.pop("plugins", ()))
    reference, program = file_options.pop("objective", None), file_options.pop("program", None)
    notes: dict[str, Any] = {"outputs": read_limits(file_options.pop("limits", ()))}
    linear = file_options.pop("linear", [])
    get_source = click.get_current_context().get_parameter_source
    given = {k: v for k, v in options.items() if get_source(k) == ParameterSource.COMMANDLINE}
    if "space" in given:  # these describe the file's variables
        file_options = {k: v for k, v in file_options.items() if k not in ("x0", "sigma0")}
    # `esker ask` declares only a few of the options.
    options = {**DEFAULTS, "dim": None, "assignments": ()} | options | file_options | given
    objective: Any = None
    if reference:  # first, because it may register parts
        objective = load_function(reference)
        if notes["outputs"]:
            raise InputError(
                f'{source} has the constraint "{next(iter(notes["outputs"]))}", but only a command '
                'has named outputs. For a function, write constraints = ["model.py:g"].'
            )
    if duplicates := notes["outputs"].keys() & set(file_options.get("space", ())):
        raise InputError(
            f'{source} has a variable and a constraint "{duplicates.pop()}". Rename one.'
        )
    if isinstance(options["objectives"], str):
        options["objectives"] = parse_objectives(options["objectives"])
    objectives = read_objectives(options["objectives"])
    objective_names = (
        objectives.names
        if objectives
        else tuple(filter(None, read_named_objective(options["objectives"])[:1]))
    )
    is_test_function = bool(reference) and ":" not in reference
    known_count = sum(1 if c.lb == c.ub else int(np.isfinite([c.lb, c.ub]).sum()) for c in linear)
    resolve_variables(options, notes["outputs"], objective_names, is_test_function, known_count)
    if duplicates := {"id", *(options["space"] or ())} & set(objective_names):
        raise InputError(
            f'The objective "{duplicates.pop()}" has the name of a variable, or of the '
            "column id. Rename it."
        )
    if options["pass_seed"]:
        notes["pass_seed"] = True
    for key in ("x0", "sigma0"):
        if isinstance(options[key], dict) and isinstance(file_options.get(key), dict):
            options[key] = file_options[key] | options[key]
    if program:
        objective = _build_program(program, notes["outputs"], options)
    for name in ("constraints", "equalities"):
        loaded = map(load_object, options[name] or ())
        options[name] = [
            c for each in loaded for c in (each if isinstance(each, list | tuple) else [each])
        ]
    options["constraints"] += linear
    options["strategy"] = compose_from_options(options["strategy"], options)
    if objective:
        objective_name = program["command"] if program else Path(reference).name
        notes["objective"] = json.loads(json.dumps(objective_name, default=str))
    return Job(objective, options, notes)


def _build_program(settings: dict[str, Any], limits: Any, options: dict[str, Any]) -> Any:
    if options["vectorized"]:
        raise InputError("A command evaluates one point at a time. Remove vectorized.")
    program = Program(**settings, constraints=limits).copy_for_objectives(options["objectives"])
    initial_point = options["initial"][0][0] if options["initial"] else ()
    dimension = len(options["x0"] or options["bounds"] or initial_point)
    program.validate_placeholders(
        options["space"] or create_variable_names(dimension), options["pass_seed"]
    )
    return program

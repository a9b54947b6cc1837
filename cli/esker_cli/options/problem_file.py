"""Read problem.toml: the options of `esker run`, and the program or function to minimise."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs
lazy from scipy.optimize import LinearConstraint

from esker import Choice, InputError, Space
from esker.composition.registry import normalize_key, registry
from esker.errors import suggest_name
from esker_cli.formats.files import read_toml
from esker_runtime.api.minimize import MinimizeOptions
from esker_runtime.problem.objectives import SIGNS
from esker_runtime.problem.space import Variable, create_numeric_variable
lazy from esker_runtime.execution.programs.outputs import read_limits

NUMBER, STRING, STRING_OR_LIST = (int, float), (str,), (str, list)
PROGRAM_KEYS = {
    "command": STRING_OR_LIST,
    "templates": (*STRING_OR_LIST, dict),
    "files": STRING_OR_LIST,
    "outputs": (dict,),
    "folder": STRING,
    "keep": (bool,),
}
TOML_TYPES_BY_ANNOTATION: dict[Any, tuple[type, ...]] = {
    bool: (bool,),
    bool | None: (bool,),
    str: STRING,
    float: NUMBER,
    float | None: NUMBER,
    int | None: (int,),
}
KEY_TYPES: dict[str, tuple[type, ...]] = {
    **{
        name: TOML_TYPES_BY_ANNOTATION[field.type]
        for name, field in attrs.fields_dict(MinimizeOptions).items()
        if field.type in TOML_TYPES_BY_ANNOTATION
    },
    **PROGRAM_KEYS,
    **dict.fromkeys(["objective", "store", "initial", "scheduler"], STRING),
    **dict.fromkeys(["x0", "sigma0"], (*NUMBER, list, dict)),
    **dict.fromkeys(["bounds", "covariance0"], (list,)),
    **dict.fromkeys(["equalities", "plugins"], STRING_OR_LIST),
    "budget": NUMBER,  # TOML reads 1e4 as a float
    "dim": (int,),
    "constraints": (*STRING_OR_LIST, dict),
    "strategy": (str, dict),
    "variables": (dict,),
    "objectives": (int, dict),
}
VARIABLE_KEYS = ("bounds", "log", "integer", "step", "choices", "when", "start", "sigma0")
TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    str: "a quoted string",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def read_problem_file(source: str) -> dict[str, Any]:
    """Return the options that the file sets. Its paths are relative to its directory."""
    document = read_toml(source)
    try:
        return _parse_options(document, Path(source).parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _get_key_types() -> dict[str, tuple[type, ...]]:
    return dict.fromkeys(registry.slots, (*STRING_OR_LIST, dict, bool)) | KEY_TYPES


def _parse_options(data: dict[str, Any], directory: Path) -> dict[str, Any]:
    key_types = _get_key_types()
    options = _normalize_keys(data, key_types)
    for key, value in options.items():
        if type(value) not in key_types[key]:
            expected_types = " or ".join(TYPE_DESCRIPTIONS[kind] for kind in key_types[key])
            raise InputError(f"{key} must be {expected_types}, got {value!r:.200}.")
    program = {key: options.pop(key) for key in PROGRAM_KEYS if key in options}
    if program and ("command" not in program or "objective" in options):
        raise InputError(
            f"{next(iter(program))} applies only to a program. Set command, and remove objective."
        )
    for name, pattern in program.get("outputs", {}).items():
        if "(" not in str(pattern) or isinstance(pattern, dict):
            program["outputs"][name] = _normalize_entry(name, pattern, "outputs")
    if isinstance(objectives := options.get("objectives"), dict):
        options["objectives"] = {k: _normalize_objective(k, v) for k, v in objectives.items()}
    options["program"] = program and program | {"here": directory}
    linear = {}
    if isinstance(options.get("constraints"), dict):
        entries = options.pop("constraints").items()
        limits = {k: _normalize_entry(k, v, "constraints") for k, v in entries}
        linear = {k: v for k, v in limits.items() if isinstance(v, dict) and "coefficients" in v}
        options["limits"] = {k: v for k, v in limits.items() if k not in linear}
    for key in options.keys() & {"constraints", "equalities", "plugins"}:
        references = [options[key]] if isinstance(options[key], str) else options[key]
        if key == "constraints":  # a name without a function is an output
            options["limits"] = [name for name in references if ":" not in str(name)]
            references = [name for name in references if ":" in str(name)]
        options[key] = [_resolve_reference(directory, str(each)) for each in references]
    for key in ("objective", "strategy"):
        if isinstance(options.get(key), str):
            options[key] = _resolve_reference(directory, options[key])
    for key in options.keys() & {"store", "initial"}:
        options[key] = str(directory / Path(options[key]).expanduser())
    if "variables" in options:
        _parse_variables(options.pop("variables"), options)
    names = list(options.get("space", ()))
    options["linear"] = [_parse_linear_constraint(*entry, names) for entry in linear.items()]
    return options


def _parse_linear_constraint(name: str, entry: dict[str, Any], names: list[str]) -> Any:
    coefficients = entry.pop("coefficients")
    (limits,) = read_limits({name: entry}).values()
    if not (isinstance(coefficients, dict) and any(coefficients.values())):
        raise InputError(
            f"The constraint {name} has coefficients = {coefficients!r:.200}. Write a table such "
            "as { water = 1, ethanol = 1 }."
        )
    for key, value in coefficients.items():
        if key not in names:
            hint = suggest_name(key, names)
            raise InputError(f'The constraint {name} has "{key}", which is no variable. {hint}')
        if type(value) not in NUMBER or not math.isfinite(value):
            raise InputError(f"The constraint {name} has {key} = {value!r:.200}. Write a number.")
    low, high = (
        limits.get(k, limits.get("equals", v)) for k, v in (("min", -math.inf), ("max", math.inf))
    )
    return LinearConstraint([coefficients.get(key, 0) for key in names], low, high)


def _parse_variables(table: dict[str, Any], options: dict[str, Any]) -> None:
    variables = {}
    for name, fields in table.items():
        if not isinstance(fields, dict):
            _reject_misplaced_option(name, "variables")
            raise InputError(
                f"The variable {name} is {fields!r:.200}. Write {name} = {{ bounds = [0, 1] }} or "
                f'{name} = {{ choices = ["a", "b"] }}.'
            )
        fields = _normalize_keys(fields, VARIABLE_KEYS, f"the variable {name}")
        for key, option in (("start", "x0"), ("sigma0", "sigma0")):
            if key in fields:
                if not isinstance(options.setdefault(option, {}), dict):
                    raise InputError(
                        f"{name} has its own {key}, but {option} is set for all variables. "
                        "Remove one."
                    )
                options[option][name] = fields.pop(key)
        when = fields.pop("when", None)
        try:
            variables[name] = attrs.evolve(_parse_variable(fields), when=when)
        except InputError as error:
            raise InputError(f"The variable {name}: {error}") from None
    options["space"] = Space(variables)


def _parse_variable(fields: dict[str, Any]) -> Variable:
    if "choices" in fields:
        if len(fields) > 1:
            raise InputError(
                "choices cannot be combined with bounds, log, integer or step. Remove those."
            )
        return Choice(fields["choices"])
    bounds = fields.get("bounds", [None, None])
    flags = [fields.get(flag, False) for flag in ("log", "integer")]
    if not (isinstance(bounds, list) and len(bounds) == 2 and all(type(f) is bool for f in flags)):
        raise InputError("Write bounds = [low, high], and true or false for log and integer.")
    return create_numeric_variable(bounds[0], bounds[1], flags[0], flags[1], fields.get("step"))


def _normalize_objective(name: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        if str(entry).lower() not in SIGNS:
            _reject_misplaced_option(name, "objectives")
        entry = {"direction": entry}
    fields = _normalize_keys(entry, ("direction", "reference"), f"the objective {name}")
    return {
        key: value.lower() if isinstance(value, str) else value for key, value in fields.items()
    }


def _normalize_entry(name: str, entry: Any, table_name: str) -> Any:
    if isinstance(entry, dict):
        return {key.lower(): value for key, value in entry.items()}
    _reject_misplaced_option(name, table_name)
    return entry


def _normalize_keys(
    table: Mapping[str, Any], keys: Collection[str], table_name: str | None = None
) -> dict[str, Any]:
    normalized: dict[str, Any] = {}
    location = table_name or "the file"
    for key, value in table.items():
        if (name := normalize_key(key)) not in keys:
            _reject_misplaced_option(key, table_name)
            raise InputError(f'There is no key "{key}" in {location}. {suggest_name(key, keys)}')
        if name in normalized:
            raise InputError(f'"{name}" occurs twice in {location}. Remove one.')
        normalized[name] = value
    return normalized


def _reject_misplaced_option(key: str, table: str | None) -> None:
    if table and normalize_key(key) in _get_key_types():
        raise InputError(f'"{key}" is inside {table}. Move it above the first [table].')


def _resolve_reference(directory: Path, reference: str) -> str:
    return str(directory / reference) if re.search(r"\.(py|toml)(:|$)", reference) else reference

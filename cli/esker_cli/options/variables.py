"""Convert the options that describe the variables to the arguments of `minimize`."""

from collections.abc import Sequence
from typing import Any

from esker import Choice, InputError, Space
from esker_cli.formats.literals import parse_literal
from esker_cli.loading import load_object
from esker_cli.options.parsing import parse_bounds, parse_numbers
from esker_runtime.problem.definition import MAX_VARIABLE_COUNT
from esker_runtime.problem.space import Variable, create_numeric_variable
lazy from esker_cli.formats.cells import match_options
lazy from esker_cli.options.initial import (
    count_numbered_variables,
    parse_initial,
    read_initial_sheets,
)
lazy from esker_runtime.execution.programs.outputs import Limits

TEST_FUNCTION_X0 = 2.5  # not near a global or local minimum of any test function


def resolve_variables(
    options: dict[str, Any],
    limits: Limits,
    objective_names: Sequence[str],
    is_test_function: bool,
    known_count: int,
) -> None:
    """Replace the text values in `options` by parsed values, and remove `dim`.

    `known_count` is the number of constraint values that the linear constraints give.
    """
    dim, initial_source = options.pop("dim"), options["initial"]
    sheets = [] if initial_source is None else read_initial_sheets(initial_source)
    if options["space"]:
        if dim:
            raise InputError(f"dim is {dim}, but the variables have names. Remove dim.")
        _resolve_named_variables(options, is_test_function)
    else:
        if initial_source is not None:
            column_count = count_numbered_variables(initial_source, sheets)
            if dim and dim != column_count:
                raise InputError(
                    f"dim is {dim}, but {initial_source} has {column_count} variables."
                )
            dim = column_count
        options["space"] = None
        is_x0_implied = initial_source is not None and options["x0"] is None
        resolve_numbered_variables(options, dim, is_test_function)
        if is_x0_implied:  # a default x0 would be evaluated as if the user had given it
            options["x0"] = None
    if isinstance(options["covariance0"], str):
        rows = options["covariance0"].split(";")
        options["covariance0"] = [parse_numbers("--covariance0", row) for row in rows]
    if initial_source is not None:
        options["initial"] = parse_initial(
            initial_source, sheets, options["space"], dim, limits, objective_names, known_count
        )


def validate_dimension(dim: int | None) -> None:
    if dim is not None and not 1 <= dim <= MAX_VARIABLE_COUNT:
        raise InputError(f"dim must be an integer from 1 to {MAX_VARIABLE_COUNT:,}, got {dim}.")


def resolve_numbered_variables(
    options: dict[str, Any], dim: int | None, is_test_function: bool
) -> None:
    """Parse `x0`, `bounds` and `sigma0`, and repeat a single `x0` or bound `dim` times."""
    validate_dimension(dim)
    x0, bounds = options["x0"], options["bounds"]
    if isinstance(x0, dict):
        raise InputError("x0 has names, but the variables have none. Add [variables].")
    if isinstance(x0, str):
        x0 = parse_numbers("--x0", x0)
    elif isinstance(x0, float | int):
        x0 = [x0]
    bounds = parse_bounds(bounds) if isinstance(bounds, str) else bounds
    bounds = [bounds] if bounds and not isinstance(bounds[0], list | tuple) else bounds
    if dim is None and is_test_function and max(len(x0 or ()), len(bounds or ())) < 2:
        dim = 1 if x0 else 10
    dim = dim or max(len(x0 or ()), len(bounds or ())) or None
    if x0 is None and bounds is None:
        if dim is None:
            raise InputError("The start is missing. Give --x0, or --bounds for each variable.")
        x0 = [TEST_FUNCTION_X0 if is_test_function else 0.0]
    for name, values in (("x0", x0), ("bounds", bounds)):
        if dim and values and len(values) not in (1, dim):
            raise InputError(f"--{name} has {len(values)} entries, but there are {dim} variables.")
        options[name] = values * dim if dim and values and len(values) == 1 else values
    if isinstance(options["sigma0"], str):
        options["sigma0"] = parse_numbers("--sigma0", options["sigma0"])


def _resolve_named_variables(options: dict[str, Any], is_test_function: bool) -> None:
    if is_test_function:
        raise InputError("A test function takes an array, so --space does not apply. Remove it.")
    if not isinstance(options["space"], Space):
        options["space"] = _parse_space(options["space"])
    for option in ("x0", "sigma0"):
        if isinstance(text := options[option], str) and "=" in text:
            options[option] = parse_named_values(f"--{option}", text.split(","), options["space"])
    if isinstance(options["x0"], str):
        raise InputError(f'With --space, --x0 must be name=value,..., got "{options["x0"]}".')
    if isinstance(options["sigma0"], str):
        options["sigma0"] = parse_numbers("--sigma0", options["sigma0"])


def parse_named_values(option: str, pairs: Sequence[str], space: Space | None) -> dict[str, Any]:
    values = {}
    for name, equals, word in (map(str.strip, pair.partition("=")) for pair in pairs):
        if not equals or name in values:
            raise InputError(f'{option} must give each name once, as name=value, got "{name}".')
        values[name] = _parse_variable_value(space.get(name) if space else None, word)
    return values


def _parse_variable_value(variable: Variable | None, text: str) -> Any:
    options = match_options(variable, text) if isinstance(variable, Choice) else []
    return options[0] if options else parse_literal(text)


def _parse_space(arguments: tuple[str, ...]) -> Space:
    variables: dict[str, Variable] = {}
    for argument in arguments:
        name, equals, definition = argument.partition("=")
        added = (
            {name.strip(): _parse_variable(argument, definition)}
            if equals
            else Space(load_object(argument))
        )
        if duplicates := variables.keys() & added.keys():
            raise InputError(f'--space has "{duplicates.pop()}" twice. Rename or remove one.')
        variables |= added
    return Space(variables)


def _parse_variable(argument: str, definition: str) -> Variable:
    """Parse a `definition` such as 0:1, 0:1:step=0.1, log:1e-5:1, log-int:1:1000 or relu,tanh."""
    if "," in definition and ":step=" not in definition:
        words = filter(None, map(str.strip, definition.split(",")))
        return Choice(list(map(parse_literal, words)))
    definition, has_step, step = definition.partition(":step=")
    *prefixes, low, high = (field.strip().lower() for field in ["", *definition.split(":")])
    flags = {flag for prefix in prefixes for flag in prefix.split("-") if flag}
    bounds = [parse_literal(bound) if bound else None for bound in (low, high)]
    if ":" not in definition or flags - {"log", "int"} or any(isinstance(b, str) for b in bounds):
        raise InputError(
            "--space must have the form name=0:1, name=0:1:step=0.1, name=log:1e-5:1, "
            f'name=int:1:8, name=relu,tanh or file.py:space, got "{argument}".'
        )
    step_size = parse_literal(step.strip()) if has_step else None
    return create_numeric_variable(bounds[0], bounds[1], "log" in flags, "int" in flags, step_size)

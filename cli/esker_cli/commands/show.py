"""`esker show`."""

from typing import Any

import click

from esker import InputError
from esker.composition.slots import PRESET
from esker_cli.formats.output import print_json
from esker_cli.options.output import json_option
from esker_cli.options.strategy import (
    add_slot_options,
    compose_from_options,
    find_kinds,
    make_name_completer,
    plugin_option,
)
from esker_cli.options.variables import validate_dimension
from esker_runtime.api.descriptions import describe_composition, describe_part

CONJUNCTIONS = frozendict(requires="and", after="and", until="or", unless="or")


@click.command("show")
@click.argument("name", shell_complete=make_name_completer(PRESET))
@click.option(
    "--dim", type=click.IntRange(1), default=10, help="The number of variables, for the constants."
)
@click.option("--toml", "as_toml", is_flag=True, help="Print a preset as --strategy reads it.")
@plugin_option
@add_slot_options
@json_option
def show_command(name: str, dim: int, as_json: bool, as_toml: bool, **options: Any) -> None:
    """Show a preset's parts, constants and schedule, or a part's fields."""
    validate_dimension(dim)
    kinds = [PRESET] if name.lower().endswith(".toml") else find_kinds(name)
    if PRESET in kinds:
        composition = compose_from_options(name, options)
        if as_toml:
            click.echo(composition.to_toml(), nl=False)
            return
        description = describe_composition(composition, dim)
    elif as_toml or any(options.values()):
        raise InputError(f'"{name}" is a part, and those options are for a preset. Remove them.')
    else:
        description = {"parts": [describe_part(kind, name) for kind in kinds]}
    if as_json:
        print_json({"name": name, **description})
        return
    if PRESET in kinds:
        click.secho(f"{name}: {description['reference'] or 'changed'}", bold=True)
        click.echo(f"At n = {dim}: popsize = {description['popsize']}")
        click.echo(f"Weights: {_format_weights(description['weights'])}\n")
    for part in description["parts"]:
        _print_part(part, include_details=PRESET not in kinds)
    if PRESET in kinds:
        click.secho("\nSchedule: the first phase that is eligible and has points runs.", bold=True)
        for number, phase in enumerate(description["schedule"], 1):
            _print_phase(number, phase)


def _print_phase(number: int, phase: dict[str, Any]) -> None:
    click.echo(f"{number:>2}. {click.style(phase['name'], bold=True)} ({phase['mode']})")
    for key, conjunction in CONJUNCTIONS.items():
        for index, sentence in enumerate(phase[key]):
            click.echo(f"{conjunction if index else key:>13} {sentence}")


def _print_part(part: dict[str, Any], include_details: bool) -> None:
    click.echo(f"{part['slot']:<11} {click.style(part['name'], bold=True)}: {part['summary']}")
    lines = part["details"].splitlines() if include_details else []
    lines += [
        f"{name} = {'default' if field['value'] is None else field['value']}   {field['doc']}"
        for name, field in part["fields"].items()
    ]
    if constants := part.get("constants"):
        lines.append(", ".join(f"{name} = {value:.6g}" for name, value in constants.items()))
    for line in lines:
        click.echo(f"{'':<14}{line}".rstrip())


def _format_weights(weights: list[float]) -> str:
    words = [f"{weight:.4g}" for weight in weights]
    return " ".join(words if len(words) <= 12 else [*words[:6], "...", *words[-3:]])

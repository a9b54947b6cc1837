"""The options that compose a strategy, shared by several commands."""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from typing import Any

import click

from esker import Composition, InputError, compose
from esker.composition.registry import registry
from esker.composition.slots import PRESET
from esker.errors import suggest_name
from esker_cli.formats.files import read_toml
from esker_cli.loading import load_module
from esker_cli.options.parsing import parse_assignments


def load_plugins(sources: Iterable[str]) -> None:
    for source in sources:
        with redirect_stdout(sys.stderr), registry.loading(source):
            load_module(source)
    print_load_errors()


def print_load_errors() -> None:
    while registry.load_errors:
        click.echo(f"Warning: {registry.load_errors.pop(0)}", err=True)


plugin_option = click.option(
    "--plugin",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=lambda ctx, option, sources: load_plugins(sources),
    help="Load a file or module that registers parts.",
)


def find_kinds(name: str) -> list[str]:
    """Return the slots that have a part of this name, and "preset" if there is such a preset."""
    registry.get_entries(PRESET)  # an installed plugin may register a slot
    kinds = [kind for kind in (PRESET, *registry.slots) if name in registry.get_entries(kind)]
    if not kinds:
        hints = " ".join([registry.suggest(name, [PRESET, *registry.slots]), *registry.load_errors])
        raise InputError(f'There is no preset or part named "{name}". {hints}')
    return kinds


def make_name_completer(*kinds: str) -> Callable[..., list[str]]:
    """Return a shell completion callback for the registered names of `kinds`."""
    return lambda ctx, option, prefix: [
        n for kind in kinds for n in registry.get_entries(kind) if n.startswith(prefix)
    ]


def add_slot_options[F: Callable[..., Any]](command: F) -> F:
    options = [
        click.option(
            f"--{name.replace('_', '-')}",
            metavar="NAME",
            multiple=slot.allows_multiple,
            shell_complete=make_name_completer(name),
            help=f"The part that {slot.description}."
            + (" Repeat it for several." if slot.allows_multiple else ""),
        )
        for name, slot in registry.slots.items()
    ]
    options += [
        click.option(
            f"--add-{name.replace('_', '-')}",
            metavar="NAME",
            multiple=True,
            shell_complete=make_name_completer(name),
            help=f"Add a {name} to those of the strategy.",
        )
        for name, slot in registry.slots.items()
        if slot.allows_multiple
    ]
    options += [
        click.option("--popsize", type=int, help="The number of samples per generation."),
        click.option(
            "--set",
            "assignments",
            metavar="SLOT.FIELD=VALUE",
            multiple=True,
            help="Set a part's field. In a list of parts, write SLOT.NAME.FIELD=VALUE.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def pop_slot_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the values of the options that `add_slot_options` declares."""
    keys = [*registry.slots, *(f"add_{slot}" for slot in registry.slots), "popsize", "assignments"]
    return {key: options.pop(key) for key in keys if key in options}


def compose_from_options(name: str | dict[str, Any], options: dict[str, Any]) -> Composition:
    """Remove the slots' options from `options`, and compose them onto the named preset."""
    requested = {slot: options.pop(slot, None) for slot in (*registry.slots, "popsize")}
    changes = {
        slot: None if choice is False else choice
        for slot, choice in requested.items()
        if choice not in (None, ())
    }
    base = load_strategy(name) if isinstance(name, str) else Composition.from_dict(name)
    for slot in list(registry.slots):
        if not (added := options.pop(f"add_{slot}", None)):
            continue
        if slot in changes:
            current = changes[slot] or ()
            changes[slot] = (*(current if isinstance(current, list | tuple) else [current]), *added)
        else:
            additions: dict[str, Any] = {slot: [..., *added]}
            base = compose(base, **additions)
    for slot, fields in parse_assignments(options.pop("assignments")).items():
        if slot not in registry.slots:
            registry.get_entries(PRESET)  # an installed plugin may register the slot
        if slot not in registry.slots:
            raise InputError(
                f'--set names "{slot}", which is not a slot. {suggest_name(slot, registry.slots)}'
            )
        changes[slot] = _merge_part_fields(changes[slot], fields) if slot in changes else fields
    return compose(base, **changes)


def load_strategy(name: str) -> Composition:
    return _read_strategy_file(name) if name.lower().endswith(".toml") else compose(name)


def _read_strategy_file(name: str) -> Composition:
    document = read_toml(name)
    try:
        return Composition.from_dict(document)
    except InputError as error:
        raise InputError(f"Cannot use {name}: {error}") from None


def _merge_part_fields(choice: Any, fields: dict[str, Any]) -> Any:
    if not isinstance(choice, tuple):
        return {"name": choice, **fields}
    if len(choice) == 1 and not any(isinstance(value, dict) for value in fields.values()):
        return [{"name": choice[0], **fields}]
    if unknown_names := [name for name in fields if name not in choice]:
        raise InputError(
            f'--set names "{unknown_names[0]}", which is not a selected part. '
            f"{suggest_name(unknown_names[0], choice)}"
        )
    return [{"name": name, **fields.get(name, {})} for name in choice]

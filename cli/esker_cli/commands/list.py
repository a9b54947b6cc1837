"""`esker list`."""

from typing import Any

import click

from esker import InputError
from esker.composition.registry import BUILTIN_PACKAGE, normalize_term, registry
from esker.composition.slots import PRESET
from esker_cli.formats.output import print_json
from esker_cli.options.output import json_option
from esker_cli.options.strategy import (
    plugin_option,
    print_load_errors,
)
from esker_plugins.functions import FUNCTIONS
from esker_runtime.api.descriptions import get_summary


@click.command("list")
@click.argument("words", nargs=-1, metavar="[TERM]")
@plugin_option
@json_option
def list_command(words: tuple[str, ...], as_json: bool) -> None:
    """List the presets, parts and test functions.

    With a TERM such as "antithetic", list those whose slot, name, summary or keywords contain it.
    """
    listing: dict[str, dict[str, Any]] = {
        kind: {
            name: {
                "summary": get_summary(entry.item),
                "from": entry.origin,
                "keywords": registry.get_keywords(kind, name),
            }
            for name, entry in registry.get_entries(kind).items()
        }
        for kind in (PRESET, *registry.slots)
    }
    listing["function"] = {
        name: {"summary": get_summary(function), "from": BUILTIN_PACKAGE, "keywords": ()}
        for name, function in FUNCTIONS.items()
    }
    print_load_errors()
    if words:
        listing = _filter_listing(listing, " ".join(words))
    if as_json:
        print_json(listing)
        return
    for kind, entries in listing.items():
        click.secho(kind, bold=True)
        for name, entry in entries.items():
            origin = "" if entry["from"] == BUILTIN_PACKAGE else f" [{entry['from']}]"
            click.echo(f"  {name:<21} {entry['summary']}{origin}")


def _filter_listing(listing: dict[str, dict[str, Any]], term: str) -> dict[str, dict[str, Any]]:
    matches: dict[str, dict[str, Any]] = {}
    for kind, entries in listing.items():
        for name, entry in entries.items():
            texts = (kind, name, entry["summary"], *entry["keywords"])
            if any(normalize_term(term) in normalize_term(text) for text in texts):
                matches.setdefault(kind, {})[name] = entry
    if not matches:
        hint = registry.suggest(term, list(listing))
        raise InputError(f'No preset, part or test function matches "{term}". {hint}')
    return matches

"""`esker check`."""

import sys
from collections import Counter
from typing import Any

import click

from esker import EskerError, InputError
from esker.composition.registry import BUILTIN_PACKAGE, registry
from esker.composition.slots import PRESET
from esker_cli.loading import load_function
from esker_cli.options.strategy import (
    find_kinds,
    make_name_completer,
    plugin_option,
    print_load_errors,
)
lazy from esker.testing import check_part
lazy from esker_runtime.benchmarking.combinations import (
    COMBINED_SLOTS,
    check_combination,
    iterate_combinations,
)


@click.command("check")
@click.argument("names", nargs=-1, shell_complete=make_name_completer(*registry.slots))
@click.option("--combinations", is_flag=True, help="Run the parts with all others, on the sphere.")
@plugin_option
def check_command(names: tuple[str, ...], combinations: bool) -> int:
    """Check that parts satisfy their contracts. A name can also be file.py:Class.

    Without names it checks the plugins' parts and presets, or esker's own if there are none.
    With --combinations and no names it runs every combination, which takes minutes.
    """
    failure_count = _check_combinations(names) if combinations else _check_contracts(names)
    print_load_errors()
    return 1 if failure_count else 0


def _check_contracts(names: tuple[str, ...]) -> int:
    failure_count = 0
    # A part that fills several slots is registered in each of them.
    for title, item in {
        id(item): (title, item) for title, item in _select_items(names).items()
    }.values():
        try:
            check_part(item)
        except EskerError as error:
            failure_count += 1
            click.echo(f"FAILED {title}: {error}")
        else:
            click.echo(f"ok     {title}")
    return failure_count


def _select_items(names: tuple[str, ...]) -> dict[str, Any]:
    if names:
        return {name: load_function(name) for name in names if ":" in name} | {
            f"{kind} {name}": registry.find(kind, name)
            for name in names
            if ":" not in name
            for kind in find_kinds(name)
        }
    builtin_parts, plugin_items = {}, {}
    for kind in (*registry.slots, PRESET):
        for name, (item, origin) in registry.get_entries(kind).items():
            if origin != BUILTIN_PACKAGE:
                plugin_items[f"{kind} {name}"] = item
            elif kind != PRESET:
                builtin_parts[f"{kind} {name}"] = item
    return plugin_items or builtin_parts


def _check_combinations(names: tuple[str, ...]) -> int:
    fixed = {}
    for name in names:
        if not (slots := [kind for kind in find_kinds(name) if kind in COMBINED_SLOTS]):
            raise InputError(f'"{name}" is in none of the slots {", ".join(COMBINED_SLOTS)}.')
        fixed[next((slot for slot in slots if slot not in fixed), slots[0])] = name
    outcomes: Counter[str] = Counter()
    with click.progressbar(list(iterate_combinations(**fixed)), file=sys.stderr) as combinations:
        for combination in combinations:
            _, outcome, detail = check_combination(combination)
            outcomes[outcome] += 1
            if outcome == "fails":
                options = (
                    f"--{slot.replace('_', '-')} {name}" for slot, name in combination.items()
                )
                click.echo(f"FAILED {' '.join(options)}: {detail}")
    click.echo(
        f"{outcomes['works']} work, {outcomes['rejected']} are rejected, {outcomes['fails']} fail."
    )
    return outcomes["fails"]

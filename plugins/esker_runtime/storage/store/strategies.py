"""Describe a strategy as changes to a preset, so that a store survives changes to the presets."""

import json
import re
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from esker.composition.composition import Composition
from esker.composition.parts import format_part, resolve_part, resolve_part_list
from esker.composition.registry import BUILTIN_PACKAGE, BUILTIN_PREFIX, registry
from esker.composition.schedule import describe_schedule
from esker.composition.slots import PRESET
from esker.errors import CompositionError
from esker_runtime.storage.store.variables import to_json_value


def describe_strategy(strategy: Composition) -> list[dict[str, Any]]:
    """Return the differences from each preset, starting with the nearest built-in one.

    A composition does not record the preset that it was derived from, so any of them may be it.
    """
    describe_slot, ranked = cache(partial(_describe_slot, strategy)), []
    for name, (preset, origin) in registry.get_entries(PRESET).items():
        description: dict[str, Any] = {"preset": name}
        if strategy.popsize != preset.popsize:
            description["popsize"] = int(strategy.popsize) if strategy.popsize else False
        for slot in registry.slots:
            if not _has_same_parts(strategy, preset, slot):
                description[slot] = describe_slot(slot)
        if repr(strategy.phases) != repr(preset.phases):
            description["phases"] = _describe_phases(strategy)
        ranked.append(((origin != BUILTIN_PACKAGE, len(description)), description))
    return [description for _, description in sorted(ranked, key=lambda pair: pair[0])]


def matches_description(
    strategy: Composition, description: dict[str, Any], slots: Iterable[str]
) -> bool:
    """Return whether `description`, with the current presets, equals `strategy` in `slots`."""
    try:
        preset = registry.find(PRESET, description["preset"])
        return (
            description.keys() <= {"preset", "popsize", "phases", *registry.slots}
            and description.get("phases", _describe_phases(preset)) == _describe_phases(strategy)
            and (description.get("popsize", preset.popsize) or None) == strategy.popsize
            and all(
                _matches_slot(strategy, slot, description[slot])
                if slot in description
                else _has_same_parts(strategy, preset, slot)
                for slot in slots
            )
        )
    except CompositionError:  # it names a preset or a part that is not registered
        return False


def _matches_slot(strategy: Composition, slot: str, stored: Any) -> bool:
    given = _describe_slot(strategy, slot)
    # A plugin may have taken a built-in name since the run began.
    if stored in (given, json.loads(json.dumps(given).replace(f'"{BUILTIN_PREFIX}', '"'))):
        return True
    # A part that was registered later may now be the closest name for the same parts.
    if registry.slots[slot].allows_multiple:
        parts = {slot: resolve_part_list(slot, stored, ())}
    else:
        parts = {slot: resolve_part(slot, stored or None)}
    return bool(given == _describe_slot(Composition(popsize=None, reference="", **parts), slot))


def _has_same_parts(first: Composition, second: Composition, slot: str) -> bool:
    return repr(first.get_slot_parts(slot)) == repr(second.get_slot_parts(slot))


def _describe_slot(strategy: Composition, slot: str) -> Any:
    try:
        return json.loads(json.dumps(to_json_value(strategy.describe_slot(slot))))
    except CompositionError:  # a part has no registered name
        labels = (format_part(slot, part) for part in strategy.get_slot_parts(slot))
        return [re.sub(r" at 0x\w+", "", label) for label in labels]


def _describe_phases(strategy: Composition) -> list[str]:
    """The default schedule has no description, so that a later release can change it."""
    if not strategy.phases:
        return []
    try:
        return [json.dumps(to_json_value(each)) for each in describe_schedule(strategy.phases)]
    except CompositionError:  # a part has no registered name
        return [re.sub(r" at 0x\w+", "", repr(phase)) for phase in strategy.phases]

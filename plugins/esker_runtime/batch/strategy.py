"""Choose the parts of a batch, and reject those that support only a single run."""

import copy
from typing import Any

from esker.composition.composition import Composition
from esker.composition.parts import format_part
from esker.composition.registry import registry
from esker.composition.slots import SlotFacts
from esker.core.discovery import find_hook_implementations
from esker.core.domain import ConstraintLayout, Domain
from esker.errors import CompositionError
from esker.search.builder import get_slot_of_key


def create_batch_parts(composition: Composition, domain: Domain) -> dict[str, Any]:
    """Return copies of the parts that are active in `domain`, by their keys."""
    if composition.phases:
        raise CompositionError(
            "A batch runs the evolution strategy alone. Pass schedule=None, or use esker.minimize."
        )
    facts = SlotFacts(domain, ConstraintLayout(0.0), composition.slots)
    slots = {slot for slot in composition.slots if registry.slots[slot].is_active(facts)}
    active = [(slot, part) for slot, part in composition.slot_parts if slot in slots]
    unsupported = [
        (slot, part)
        for slot, part in active
        if registry.slots[slot].is_layer or not getattr(part, "supports_batch", False)
    ]
    if unsupported:
        raise CompositionError(
            f"These parts cannot run in a batch: {_format_parts(unsupported)}. Replace or remove "
            'them, use a preset such as "cma", "sep-cma", "cem" or "mppi", or use esker.minimize.'
        )
    selectors = [
        (s, part) for s, part in active if "value_weights" in getattr(part, "provides", ())
    ]
    rate_users = [(s, p) for s, p in active if "set_rates" in find_hook_implementations(type(p))]
    if selectors and rate_users:
        raise CompositionError(
            f"In a batch, {_format_parts(selectors)} gives each run its own weights, but "
            f"{_format_parts(rate_users)} derives rates that all runs share. Use another selector."
        )
    parts = composition.loop_parts
    return copy.deepcopy({key: parts[key] for key in parts if get_slot_of_key(key) in slots})


def _format_parts(parts: list[tuple[str, Any]]) -> str:
    return ", ".join(f'{slot}="{format_part(slot, part)}"' for slot, part in parts)

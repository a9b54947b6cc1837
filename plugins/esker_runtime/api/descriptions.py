"""Describe parts and compositions as dicts, from their docstrings and fields."""

import inspect
from copy import replace
from typing import Any

import numpy as np

from esker.composition.composition import Composition
from esker.composition.parts import format_part, get_part_name, resolve_part
from esker.composition.registry import registry
from esker.fields import get_parameters
from esker_runtime.api.optimizer import Optimizer


def get_summary(item: Any) -> str:
    """Return a one-line summary of a preset, a part or a function."""
    if isinstance(item, Composition):
        return item.reference
    line = (item.__doc__ or "").strip().partition("\n")[0]
    changed = [
        f"{name}={field.value}"
        for name, field in get_parameters(item).items()
        if repr(field.value) != repr(field.default)
    ]
    return f"{line} ({', '.join(changed)})" if changed else line


def describe_part(slot: str, choice: Any) -> dict[str, Any]:
    part = resolve_part(slot, choice)
    headline, _, details = inspect.cleandoc(part.__doc__ or "").partition("\n")
    return {
        "slot": slot,
        "name": get_part_name(slot, part),
        "summary": headline,
        "details": details.strip(),
        "fields": {
            name: {
                "value": format_part(slot, field.value) if name == "base" else field.value,
                "doc": field.doc,
            }
            for name, field in get_parameters(part).items()
        },
    }


def describe_composition(composition: Composition, n: int) -> dict[str, Any]:
    """The constants are those in each part's `rates` after one generation in n variables."""
    layers = {slot: None for slot in composition.slots if not registry.slots[slot].is_in_loop}
    optimizer = Optimizer(
        np.zeros(n), 1.0, strategy=replace(composition, phases=None, **layers), seed=0
    )
    while optimizer.state.weights is None:
        points = optimizer.ask()
        optimizer.tell(points, abs(points - 1).sum(axis=1))
    running = {id(part): optimizer.parts.get(key) for key, part in composition.loop_parts.items()}
    parts = []
    for slot, part in composition.slot_parts:
        parts.append(description := describe_part(slot, part))
        rates = getattr(running.get(id(part)), "rates", None)
        description["constants"] = getattr(rates, "_asdict", dict)()
    return {
        "reference": composition.reference,
        "popsize": optimizer.popsize,
        "weights": optimizer.state.weights.signed.tolist(),
        "parts": parts,
        "schedule": describe_phases(composition),
    }


def describe_phases(composition: Composition) -> list[dict[str, Any]]:
    """Return each phase in order of priority, with its conditions in words."""

    def describe_conditions(*names: str) -> list[str]:
        return [registry.get_condition(name).description.partition("\n")[0] for name in names]

    descriptions = []
    for phase, slot, part, label in composition.scheduled_parts:
        requires = describe_conditions(*getattr(part, "requires", ()), *phase.requires)
        limit = f"It has issued {phase.max_evaluations} points."
        descriptions.append(
            {
                "name": label,
                "mode": phase.mode,
                "summary": inspect.cleandoc(part.__doc__ or "").partition("\n")[0],
                "requires": list(filter(None, [registry.slots[slot].requirement, *requires])),
                "after": describe_conditions(*phase.after),
                "until": [limit] * bool(phase.max_evaluations) + describe_conditions(*phase.until),
                "unless": describe_conditions(*phase.unless),
            }
        )
    return descriptions

"""Reject incompatible parts, from the attributes that each part declares.

provides      names of the signals that the part publishes, or of facts about it
needs         {name: reason} that another part must provide
refuses       {name: reason} that no other part may provide
min_popsize   the minimum popsize
popsize_step  a required divisor of the popsize
"""

import math
from collections.abc import Iterable
from typing import Any

from esker.composition.parts import flatten_part_chain, format_part
from esker.composition.registry import registry
from esker.core.discovery import HOOK_SPECS, find_hook_implementations
from esker.errors import CompositionError

type SlotParts = list[tuple[str, Any]]

KERNEL_PROVIDES = ("archive", "info")


def validate_parts(parts: SlotParts, popsize: int | None) -> None:
    _validate_hooks(parts)
    _validate_declarations(parts)
    for slot, part in parts if popsize else ():
        if popsize and popsize != (valid_popsize := round_up_popsize([part], popsize)):
            minimum, step = getattr(part, "min_popsize", 1), getattr(part, "popsize_step", 1)
            requirement = f"at least {minimum}" if popsize < minimum else f"a multiple of {step}"
            raise CompositionError(
                f"{_format(slot, part)} requires a popsize that is {requirement}, got "
                f"popsize={popsize}. Set popsize to {valid_popsize}, or use another {slot}."
            )


def round_up_popsize(parts: Iterable[Any], popsize: int) -> int:
    """Return the smallest value >= `popsize` that all `parts` support."""
    step = 1
    for part in parts:
        popsize = max(popsize, getattr(part, "min_popsize", 1))
        step = math.lcm(step, getattr(part, "popsize_step", 1))
    return math.ceil(popsize / step) * step


def _validate_hooks(parts: SlotParts) -> None:
    slots, filled = registry.slots, dict(parts)
    for name, slot in slots.items():
        if slot.is_required and name not in filled:
            names = ", ".join(registry.get_entries(name))
            raise CompositionError(f"The {name} cannot be None. Choose from: {names}.")
    owners: dict[str, tuple[str, Any]] = {}
    for name, part in parts:
        hooks = find_hook_implementations(type(part))
        if not slots[name].accepts_hooks(hooks):
            raise CompositionError(
                f"The {name} must be a registered name, or a part whose method "
                f"{slots[name].hook} is marked with @esker.hookimpl, got {part!r}."
            )
        if "propose_points" in hooks and "start" in hooks:
            raise CompositionError(
                f"{_format(name, part)} implements start, which only the loop calls. Rename it to "
                "start_phase."
            )
        for hook in (hook for hook in hooks if HOOK_SPECS[hook].is_firstresult):
            owner = owners.setdefault(hook, (name, part))
            if not any(part is inner for inner in flatten_part_chain(owner[1])):
                raise CompositionError(
                    f"The hook {hook} allows one implementation, but {_format(*owner)} and "
                    f"{_format(name, part)} both implement it. Replace one of them."
                )
    if "create_model" not in owners:
        owner = owners["update_covariance"]
        raise CompositionError(f"{_format(*owner)} must also implement create_model.")


def _validate_declarations(parts: SlotParts) -> None:
    providers = {name: (slot, part) for slot, part in parts for name in _get_provided(part)}
    for slot, part in parts:
        for name, reason in _get_reasons(part, "needs").items():
            if name not in providers and name not in KERNEL_PROVIDES:
                options = _find_registered_providers(name)
                others = " and ".join(_format(*other) for other in parts if other[0] in options)
                remedies = [f"set the {s} to {' or '.join(names)}" for s, names in options.items()]
                raise CompositionError(
                    f"{_format(slot, part)} is incompatible with {others or 'these parts'}: "
                    f"{reason}. {', or '.join([f'Use another {slot}', *remedies])}."
                )
        for name, reason in _get_reasons(part, "refuses").items():
            if (other := providers.get(name)) and other[1] is not part:
                raise CompositionError(
                    f"{_format(slot, part)} is incompatible with {_format(*other)}: {reason}. "
                    f"Use another {slot}, or another {other[0]}."
                )


def _find_registered_providers(signal: str) -> dict[str, list[str]]:
    providers: dict[str, list[str]] = {}
    for slot in registry.slots:
        for name, entry in registry.get_entries(slot).items():
            if signal in _get_provided(entry.item):
                providers.setdefault(slot, []).append(f'"{name}"')
    return providers


def _get_provided(part: Any) -> Iterable[str]:
    names = getattr(part, "provides", ())
    # On a class, a declaration that depends on the fields is still a property.
    return () if isinstance(names, property) else names


def _get_reasons(part: Any, declaration: str) -> dict[str, str]:
    declared = getattr(part, declaration, {})
    if isinstance(declared, dict):
        return declared
    return {name: f'it {declaration} the signal "{name}"' for name in declared}


def _format(slot: str, part: Any) -> str:
    return f'{slot}="{format_part(slot, part)}"'

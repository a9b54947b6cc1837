"""Convert between a part and its description: a registered name, and fields."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from esker.composition.registry import normalize_name, registry
from esker.errors import CompositionError, suggest_name
from esker.fields import get_parameters, replace_parameters


def flatten_part_chain(part: Any) -> list[Any]:
    """Return `part`, the part in its field `base`, and so on."""
    has_base = hasattr(part, "base") and "base" in get_parameters(part)
    return [part, *flatten_part_chain(part.base)] if has_base else [part]


def get_part_name(slot: str, part: Any) -> str:
    return registry.identify(slot, part)[0] or type(part).__name__


def format_part(slot: str, part: Any) -> str:
    """Return the part's name, followed by the fields that differ from the registered ones."""
    name, fields = registry.identify(slot, part)
    listed = ", ".join(
        format_part(slot, value) if field == "base" else f"{field}={value!r}"
        for field, value in fields.items()
    )
    return (name or type(part).__name__) + (f"({listed})" if listed else "")


def describe_part(slot: str, part: Any) -> Any:
    """Return the name, or the dict, from which `resolve_part` creates an equal part."""
    name, fields = registry.identify(slot, part)
    if name is None or _format_state(resolve_part(slot, {"name": name, **fields})) != _format_state(
        part
    ):
        raise CompositionError(
            f"The {slot} {part!r} cannot be serialized, because no registered name and fields "
            'reproduce it. Register the instance: esker.register("name", part).'
        )
    for field, value in fields.items():
        if field == "base":
            fields[field] = describe_part(slot, value)
        elif isinstance(value, np.ndarray | np.generic):
            fields[field] = value.tolist()
    return {"name": name, **fields} if fields else name


def resolve_part(slot: str, choice: Any, current: Any = None) -> Any:
    """Return the part for a name, a class, a part, or a dict of fields to change in `current`."""
    if isinstance(choice, Mapping):
        fields = _normalize_keys(choice, ["name"])
        part = resolve_part(slot, fields.pop("name")) if "name" in fields else current
        if part is None:
            raise CompositionError(f'The slot {slot} is empty, so {choice!r} needs a "name".')
        return _apply_fields(slot, part, fields)
    if isinstance(choice, str) and (nested := re.fullmatch(r"([^(]+)\((.+)\)", choice)):
        return resolve_part(slot, {"name": nested[1], "base": nested[2]})
    if isinstance(choice, str):
        choice = registry.find(slot, choice)
    if not isinstance(choice, type):
        return choice
    try:
        return choice()
    except TypeError as error:
        raise CompositionError(
            f"The {slot} {choice.__name__} cannot be created without arguments ({error}). "
            "Give its fields defaults, or pass an instance."
        ) from None


def resolve_part_list(slot: str, choice: Any, current: tuple[Any, ...]) -> tuple[Any, ...]:
    """Resolve one choice, a list of choices, or a dict from names in `current` to fields.

    In a list, `...` or "..." stands for the parts of `current` that the list does not name.
    """
    names = [get_part_name(slot, part) for part in current]
    if not isinstance(choice, Mapping) or "name" in choice:
        choices = choice if isinstance(choice, list | tuple) else [choice]
        listed = [each.get("name") if isinstance(each, Mapping) else each for each in choices]
        replaced = {normalize_name(name) for name in listed if isinstance(name, str)}
        pairs = zip(names, current, strict=True)
        retained = [part for name, part in pairs if normalize_name(name) not in replaced]
        groups = (
            retained if name in (..., "...") else [resolve_part(slot, each)]
            for name, each in zip(listed, choices, strict=True)
        )
        return tuple(part for group in groups for part in group if part is not None)
    choice = _normalize_keys(choice, names)
    for name, fields in choice.items():
        if name not in names or not isinstance(fields, Mapping):
            raise CompositionError(
                f"The slot {slot} holds a list, so fields must be nested under the name of one of "
                f"its parts ({', '.join(names) or 'none'}), got {name}={fields!r}."
            )
    pairs = zip(names, current, strict=True)
    return tuple(_apply_fields(slot, part, choice.get(name, {})) for name, part in pairs)


def _apply_fields(slot: str, part: Any, fields: Mapping[str, Any]) -> Any:
    fields = _normalize_keys(fields, parameters := get_parameters(part))
    for field in fields:
        if field not in parameters:
            raise CompositionError(
                f'The {slot} {format_part(slot, part)} has no field "{field}". '
                f"{suggest_name(field, parameters)}"
            )
    if "base" in fields:
        fields["base"] = resolve_part(slot, fields["base"], part.base)
    return replace_parameters(part, **fields) if fields else part


def _normalize_keys(mapping: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Replace each key that differs from one of `names` only in case, or in - and _."""
    canonical = {normalize_name(name): name for name in names}
    return {canonical.get(normalize_name(str(key)), key): value for key, value in mapping.items()}


def _format_state(part: Any) -> str:
    """Format the attributes that are not fields."""
    parameters = get_parameters(part)
    return repr({k: v for k, v in getattr(part, "__dict__", {}).items() if k not in parameters})

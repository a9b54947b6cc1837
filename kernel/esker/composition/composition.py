"""A strategy as immutable data, and `compose`, which replaces its parts."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NoReturn
lazy import tomllib

lazy import tomli_w

from esker.composition.parts import (
    describe_part,
    flatten_part_chain,
    format_part,
    get_part_name,
    resolve_part,
    resolve_part_list,
)
from esker.composition.registry import normalize_key, registry
from esker.composition.schedule import (
    Phase,
    ScheduledPart,
    describe_schedule,
    expand_schedule,
    is_schedule,
    read_schedule,
)
from esker.composition.slots import PRESET, SCHEDULE
from esker.composition.validation import validate_parts
from esker.errors import CompositionError, suggest_name


class Composition:
    """The parts of each slot, as attributes. Every run works on its own copies of them."""

    slot: ClassVar[str] = PRESET
    slots: dict[str, Any]  # only the filled ones: a part, or a tuple of parts
    popsize: int | None  # samples per generation; with None, the parts choose
    phases: tuple[Phase, ...] | None  # the argument `schedule`; None for the default one
    reference: str

    def __init__(
        self, *, popsize: int | None = None, reference: str = "", phases: Any = None, **slots: Any
    ) -> None:
        is_integer = isinstance(popsize, Integral) and not isinstance(popsize, bool)
        if popsize is not None and not (is_integer and popsize >= 1):
            raise CompositionError(f"popsize must be an integer >= 1, got popsize={popsize!r}.")
        filled = {name: parts for name, parts in slots.items() if parts not in (None, ())}
        vars(self).update(slots=filled, popsize=popsize, reference=str(reference), phases=phases)

    def __getattr__(self, name: str) -> Any:
        if name == SCHEDULE and name not in registry.slots:
            return self.phases
        if name.startswith("_") or name == "slots" or name not in registry.slots:
            raise AttributeError(f"Composition has no slot or attribute {name!r}.")
        return self.slots.get(name, () if registry.slots[name].allows_multiple else None)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A composition is immutable. Use compose(strategy, {name}=...).")

    def __replace__(self, **changes: Any) -> Composition:
        fields = self.__getstate__()
        return Composition(**fields.pop("slots") | fields | changes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("slots", "popsize", "reference", "phases")}

    def get_slot_parts(self, slot: str) -> list[Any]:
        filling = self.slots.get(slot, ())
        return list(filling) if type(filling) is tuple else [filling]

    @cached_property
    def slot_parts(self) -> list[tuple[str, Any]]:
        """Each part with its slot, in calling order. The base of a part follows it."""
        outermost = [(slot, part) for slot in registry.slots for part in self.get_slot_parts(slot)]
        if self.phases:
            outermost += [
                (entry.slot, entry.part)
                for entry in self.scheduled_parts
                if entry.part is not self.slots.get(entry.slot)
            ]
        return [(slot, inner) for slot, part in outermost for inner in flatten_part_chain(part)]

    @cached_property
    def scheduled_parts(self) -> list[ScheduledPart]:
        return expand_schedule(self.phases, self.slots)

    @cached_property
    def loop_parts(self) -> dict[str, Any]:
        """The parts of the loop, by a key such as "sampler" or "terminator.name"."""
        parts, slots = dict[str, Any](), registry.slots
        for slot, part in self.slot_parts:
            if slots[slot].is_in_loop:
                key = f"{slot}.{get_part_name(slot, part)}" if slots[slot].allows_multiple else slot
                while key in parts:
                    key += "_"
                parts[key] = part
        return parts

    @cached_property
    def labels(self) -> dict[str, str]:
        """The formatted part of each filled slot that holds a single one."""
        singles = [name for name, slot in registry.slots.items() if not slot.allows_multiple]
        return {slot: format_part(slot, self.slots[slot]) for slot in singles if slot in self.slots}

    @cached_property
    def slot_texts(self) -> dict[str, str]:
        """Parts compare by identity, so a copy of one equals it only as text."""
        return {slot: repr(parts) for slot, parts in self.slots.items()}

    def provides(self, name: str) -> bool:
        return any(name in getattr(part, "provides", ()) for _, part in self.slot_parts)

    def needs(self, name: str) -> bool:
        return any(name in getattr(part, "needs", ()) for _, part in self.slot_parts)

    def describe_slot(self, slot: str) -> Any:
        """Return names and fields, or False for an empty slot."""
        parts = [describe_part(slot, part) for part in self.get_slot_parts(slot)]
        return parts if registry.slots[slot].allows_multiple else parts[0] if parts else False

    def to_dict(self) -> dict[str, Any]:
        """Return data that `from_dict` reads back. Every part must have a registered name."""
        data: dict[str, Any] = {"reference": self.reference} if self.reference else {}
        data |= {"popsize": int(self.popsize)} if self.popsize else {}
        data |= {slot: self.describe_slot(slot) for slot in registry.slots}
        return data | ({SCHEDULE: describe_schedule(self.phases)} if self.phases else {})

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Composition:
        """Read the arguments of `compose`. The key "preset" names the one to start from."""
        if not data:
            example = f'preset = "{registry.default_preset}"'
            raise CompositionError(f"The composition is empty. Add a line such as {example}.")
        changes: dict[str, Any] = {
            normalize_key(key): None if value is False else value for key, value in data.items()
        }
        return compose(changes.pop("preset", None), **changes)

    def to_toml(self) -> str:
        """Return `to_dict` as TOML text, which holds names and fields, and no code."""
        try:
            return tomli_w.dumps(self.to_dict())
        except TypeError as error:
            raise CompositionError(f"A part's field has no form in TOML: {error}.") from None

    @staticmethod
    def from_toml(text: str) -> Composition:
        """Read TOML text with the keys that `from_dict` takes."""
        try:
            return Composition.from_dict(tomllib.loads(text.removeprefix("\ufeff")))
        except tomllib.TOMLDecodeError as error:
            raise CompositionError(f"The composition is not valid TOML: {error}.") from None

    def __repr__(self) -> str:
        lines = [
            f"{slot}: {', '.join(format_part(slot, part) for part in parts)}"
            for slot in registry.slots
            if (parts := self.get_slot_parts(slot))
        ]
        lines += [f"popsize: {self.popsize}"] if self.popsize else []
        if self.phases:
            lines.append(f"schedule: {', '.join(entry.label for entry in self.scheduled_parts)}")
        return "\n  ".join(["Composition", *lines])


def compose(strategy: str | Composition | None = None, /, **changes: Any) -> Composition:
    """Return a preset or a composition with some of its slots, `schedule` or `popsize` replaced.

    Parameters
    ----------
    strategy : str or Composition, optional
        The composition to start from. The default is "cma".
    **changes : object
        For each slot, a registered name, a part, None to empty it, or a dict of fields to set on
        its current part. The dict's key "name" selects another part first. A slot that holds
        several parts also takes a list, in which `...` stands for its current parts, or a dict from
        their names to fields. `schedule` takes a list of `Phase`, in which `...` stands for the
        default phases.

    Returns
    -------
    Composition
        The strategy. The original is unchanged.

    Raises
    ------
    CompositionError
        If a name or a field is invalid, or if two parts are incompatible.
    """
    strategy = registry.default_preset if strategy is None else strategy
    base = registry.find(PRESET, strategy) if isinstance(strategy, str) else strategy
    if not isinstance(base, Composition):
        raise CompositionError(
            f"strategy must be a preset's name or a composition, got {strategy!r}. "
            "To use a part, put it in a slot: esker.compose(preset, boundary=part)."
        )
    for name in (base.slots.keys() | changes.keys()) - {*registry.slots, "popsize", "reference"}:
        registry.get_entries(PRESET)  # an installed plugin may register the slot
        if name not in (*registry.slots, SCHEDULE):
            hint = suggest_name(name, [*registry.slots, SCHEDULE, "popsize"])
            raise CompositionError(f'There is no slot "{name}". {hint}')
    composition = base
    for index, (name, choice) in enumerate(changes.items()):
        updates = {name: choice}
        if name == SCHEDULE and is_schedule(choice):
            updates = {"phases": read_schedule(choice)}
        elif name in registry.slots:
            updates = _resolve_change(composition, name, choice, list(changes)[:index])
        composition = composition.__replace__(**updates)
    if changes and "reference" not in changes:  # it no longer describes the algorithm
        composition = composition.__replace__(reference="")
    if not vars(composition).get("is_validated"):  # a preset is validated once
        validate_parts(composition.slot_parts, composition.popsize)
        vars(composition)["is_validated"] = True
    return composition


def _resolve_change(base: Composition, name: str, choice: Any, chosen: list[str]) -> dict[str, Any]:
    """Return the new contents of the slot `name`, and of the slots that share a part with it."""
    slots, previous = registry.slots, base.get_slot_parts(name)
    resolve = resolve_part_list if slots[name].allows_multiple else resolve_part
    filling = resolve(name, choice, getattr(base, name))
    parts = filling if type(filling) is tuple else (filling,)
    contents = {slot: base.get_slot_parts(slot) for slot in slots if slot != name}
    if isinstance(choice, Mapping) and "name" not in map(normalize_key, map(str, choice)):
        modified = dict(zip(map(id, previous), parts, strict=True))  # only fields have changed
        contents = {s: [modified.get(id(p), p) for p in held] for s, held in contents.items()}
    for part in parts:
        if isinstance(getattr(type(part), "slot", None), tuple):
            for slot in set(registry.find_slots(part)) - {name}:
                others = [other for other in contents[slot] if type(other) is not type(part)]
                # Another part from the same call stays, so that validation reports the conflict.
                contents[slot] = [part, *others] if slot in chosen else [*others, part]
    return {name: filling} | {
        slot: tuple(held) if slots[slot].allows_multiple else held[-1]
        for slot, held in contents.items()
        if held
    }

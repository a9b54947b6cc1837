"""A schedule as data: its phases, and the named conditions under which they run."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import attrs

from esker.composition.parts import describe_part, format_part, get_part_name, resolve_part
from esker.composition.registry import BUILTIN_PREFIX, normalize_key, registry
from esker.composition.slots import CONDITION, PROPOSER, SCHEDULE
from esker.errors import CompositionError, suggest_name

DEFAULT_PHASES = "..."
MODES = ("sequential", "concurrent", "supervising")


@attrs.frozen
class Condition:
    """A test of a `PhaseRun`. Register it, and phases can name it. Its docstring is its text."""

    holds: Callable[[Any], bool]

    slot = CONDITION

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.holds.__doc__ or self.holds.__name__)


def to_names(names: Any) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, list | tuple) else (names,)


@attrs.frozen
class Phase:
    """One entry of a schedule. Each condition is a registered name, or a list of names.

    Parameters
    ----------
    proposer : object
        A part, its registered name, a dict with its name and fields, or the name of a slot.
    max_evaluations : int, optional
        The phase ends when it has issued this many points.
    requires : str or list, optional
        It runs only while all of these hold.
    after : str or list, optional
        It starts once all of these hold.
    until, unless : str or list, optional
        It ends when any of `until` holds, and none of `unless`.
    mode : str, optional
        Later phases wait for a "sequential" phase to end. They run whenever a "concurrent" one has
        no points. A "supervising" phase of the default schedule also precedes any other schedule.
    name : str, optional
        Its name in `result.strategy`. The default is that of the part.
    """

    proposer: Any
    max_evaluations: int | None = None
    requires: tuple[str, ...] = attrs.field(default=(), converter=to_names, kw_only=True)
    after: tuple[str, ...] = attrs.field(default=(), converter=to_names, kw_only=True)
    until: tuple[str, ...] = attrs.field(default=(), converter=to_names, kw_only=True)
    unless: tuple[str, ...] = attrs.field(default=(), converter=to_names, kw_only=True)
    mode: str = attrs.field(default=MODES[0], kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)

    slot = SCHEDULE

    def __attrs_post_init__(self) -> None:
        count = self.max_evaluations
        is_integer = isinstance(count, Integral) and not isinstance(count, bool)
        if count is not None and not (is_integer and count >= 1):
            raise CompositionError(f"max_evaluations must be an integer >= 1, got {count!r}.")
        if not isinstance(self.name, str | None):
            raise CompositionError(f"The name of a phase must be a str, got {self.name!r}.")
        if self.mode not in MODES:
            raise CompositionError(
                f"mode={self.mode!r} is unknown. {suggest_name(self.mode, MODES)}"
            )


class ScheduledPart(NamedTuple):
    phase: Phase
    slot: str
    part: Any
    label: str  # unique in its schedule

    @property
    def condition_names(self) -> tuple[str, ...]:
        phase, own = self.phase, to_names(getattr(self.part, "requires", ()))
        return *own, *phase.requires, *phase.after, *phase.until, *phase.unless


def is_schedule(choice: Any) -> bool:
    """Tell a schedule from the contents of a plugin's slot that is also named "schedule"."""
    entries = choice if isinstance(choice, list | tuple) else [choice]
    has_phase = (isinstance(e, Phase) or (isinstance(e, dict) and PROPOSER in e) for e in entries)
    return SCHEDULE not in registry.slots or any(has_phase)


def read_schedule(choice: Any) -> tuple[Phase, ...] | None:
    """Accept phases, dicts of their fields, proposers, and `...` for the default phases."""
    if choice is None:
        return None
    phases = tuple(map(_read_phase, choice if isinstance(choice, list | tuple) else [choice]))
    if not phases:
        raise CompositionError("The schedule is empty. List a phase, or pass schedule=None.")
    return phases


def _read_phase(entry: Any) -> Phase:
    if isinstance(entry, Mapping):
        fields = {normalize_key(str(key)): value for key, value in entry.items()}
        names = attrs.fields_dict(Phase)
        for key in fields.keys() - names.keys():
            raise CompositionError(f'A phase has no field "{key}". {suggest_name(key, names)}')
        if PROPOSER not in fields:
            raise CompositionError(f'The phase {entry!r} needs the key "{PROPOSER}".')
        entry = Phase(**fields)
    phase = entry if isinstance(entry, Phase) else Phase(entry)
    return attrs.evolve(phase, proposer=DEFAULT_PHASES) if phase.proposer is ... else phase


def describe_schedule(phases: tuple[Phase, ...]) -> list[dict[str, Any]]:
    """Return the dicts from which `read_schedule` creates equal phases."""
    entries = [attrs.asdict(p, recurse=False, filter=lambda f, v: v != f.default) for p in phases]
    for entry in entries:
        if not isinstance(entry[PROPOSER], str):
            entry[PROPOSER] = describe_part(*_resolve_proposer(entry[PROPOSER], {}))
    return entries


def expand_schedule(phases: tuple[Phase, ...] | None, slots: dict[str, Any]) -> list[ScheduledPart]:
    """Return the phases in order of priority, with their parts. Empty slots are left out."""
    default: tuple[Phase, ...] = registry.find(SCHEDULE, "default")
    listed = [phase for phase in default if phase.mode == "supervising"]
    searches = [phase for phase in default if phase not in listed]
    for phase in phases or [Phase(DEFAULT_PHASES)]:
        listed += _replace_phase(phase, searches) if phase.proposer == DEFAULT_PHASES else [phase]
    scheduled: dict[str, ScheduledPart] = {}
    for phase in listed:
        slot, part = _resolve_proposer(phase.proposer, slots)
        # A part with the attribute `phases` stands for those.
        members = getattr(part, "phases", None)
        resolved = attrs.evolve(phase, proposer=part)
        for inner in _replace_phase(phase, members) if members else [resolved]:
            if inner.proposer is not None:
                label = inner.name or format_label(slot, inner.proposer)
                while label in scheduled:
                    label += "'"
                scheduled[label] = ScheduledPart(inner, slot, inner.proposer, label)
    conditions = registry.get_entries(CONDITION)
    for name in (*entry.condition_names for entry in scheduled.values()):
        if not (isinstance(name, str) and name in conditions):
            hint = suggest_name(name, conditions)
            raise CompositionError(f"No condition is registered as {name!r}. {hint}")
    return list(scheduled.values())


def _replace_phase(phase: Phase, members: list[Phase]) -> list[Phase]:
    if phase.max_evaluations or phase.requires or phase.after or phase.until or phase.unless:
        raise CompositionError(
            f"{phase.proposer!r} stands for several phases, so it takes no max_evaluations and no "
            "conditions. List its phases, which `esker show` prints, or limit the run's budget."
        )
    return members


def format_label(slot: str, part: Any) -> str:
    return f"{slot} {format_part(slot, part)}".removeprefix(f"{PROPOSER} ")


def _resolve_proposer(choice: Any, slots: dict[str, Any]) -> tuple[str, Any]:
    """A registered name means the part in its slot, with its fields, if that has this name."""
    kinds = [name for name, slot in registry.slots.items() if slot.hook == "propose_points"]
    name = choice.get("name", "") if isinstance(choice, Mapping) else choice
    if not isinstance(name, str):
        slot = registry.find_slots(choice)[0]
        return slot if slot in kinds else PROPOSER, resolve_part(slot, choice)
    if name in registry.slots and registry.slots[name].is_layer:
        return name, slots.get(name)
    names = {normalize_key(n): kind for kind in reversed(kinds) for n in registry.get_entries(kind)}
    if not (slot := names.get(normalize_key(name.removeprefix(BUILTIN_PREFIX)), "")):
        raise CompositionError(
            f'There is no proposer named "{name}". {registry.suggest(name, kinds)}'
        )
    is_in_slot = slot in slots and get_part_name(slot, slots[slot]) == choice
    return slot, slots[slot] if is_in_slot else resolve_part(slot, choice)

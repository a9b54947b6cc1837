"""The names of slots, parts and presets, from `register` and the `esker` entry-point group."""

import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple
lazy import difflib
lazy from importlib.metadata import EntryPoint, entry_points

from esker.composition.slots import CONDITION, CORE_SLOTS, PRESET, SCHEDULE, Slot
from esker.core.discovery import HOOK_SPECS, find_hook_implementations
from esker.errors import CompositionError, suggest_name
from esker.fields import get_parameters

BUILTIN_PACKAGE = "esker"
BUILTIN_PREFIX = f"{BUILTIN_PACKAGE}."


class Entry(NamedTuple):
    item: Any  # a part's class, a configured part, or a composition
    origin: str  # the package or file that registered it


class Registry:
    """A plugin can take a built-in name, so that a new built-in name never breaks one.

    The built-in entry then moves to "esker.NAME", which always refers to it.
    """

    def __init__(self) -> None:
        self.load_errors: list[str] = []
        self._slots = dict(CORE_SLOTS)
        self._entries: dict[str, dict[str, Entry]] = {}
        self._keywords: dict[tuple[str, str], tuple[str, ...]] = {}  # by kind and name
        self._unloaded: list[EntryPoint] | None = None
        self._loading_origin: str | None = None
        self._lock = threading.RLock()  # other threads must not see a partly loaded plugin

    @property
    def slots(self) -> dict[str, Slot]:
        """The slots of the plugins that are loaded, in order."""
        self._load_builtins()
        return self._slots

    @property
    def default_preset(self) -> str:
        """The preset that `compose` starts from by default: the first to be registered."""
        self._load_builtins()
        return next(iter(self._entries[PRESET]))

    def add_slot(self, name: str, slot: Slot) -> None:
        if not name.isidentifier() or name in (PRESET, *CORE_SLOTS) or slot.hook not in HOOK_SPECS:
            raise CompositionError(
                f'Cannot register the slot "{name}" with the hook "{slot.hook}". The name must be '
                f"a new identifier, and the hook one of: {', '.join(HOOK_SPECS)}."
            )
        self._slots = dict(sorted((self.slots | {name: slot}).items(), key=lambda e: e[1].order))

    def add(self, name: str, item: Any, origin: str, keywords: Iterable[str] = ()) -> None:
        if not isinstance(name, str) or not name.replace("-", "").replace("_", "").isalnum():
            raise CompositionError(
                f"A name must consist of letters, digits, - and _, got {name!r}."
            )
        origin, terms = self._loading_origin or origin, _to_tuple(keywords)
        cls = item if isinstance(item, type) else type(item)
        for kind in self.find_slots(item):
            existing = self._entries.setdefault(kind, {}).get(name)
            if existing and existing.origin == BUILTIN_PACKAGE != origin:
                self._entries[kind][BUILTIN_PREFIX + name], existing = existing, None
            # The same origin may register again, as a notebook cell does when it is run twice.
            if existing is None or existing.origin == origin:
                self._entries[kind][name] = Entry(item, origin)
                self._keywords[kind, name] = terms + _to_tuple(getattr(cls, "keywords", ()))
            elif existing.item is not item:
                conflict = (
                    f'{origin} registers the {kind} "{name}", but {existing.origin} already has '
                    "that name and keeps it. Choose another name."
                )
                if self._loading_origin is None:
                    raise CompositionError(conflict)
                self.load_errors.append(conflict)

    def find(self, kind: str, name: str) -> Any:
        entries = self.get_entries(kind)
        name = name if name in entries else name.removeprefix(BUILTIN_PREFIX)
        matches = (known for known in entries if normalize_name(known) == normalize_name(name))
        if (match := name if name in entries else next(matches, None)) is None:
            message = f'There is no {kind} named "{name}". {self.suggest(name, [kind])}'
            raise CompositionError(" ".join([message, *self.load_errors]))
        return entries[match].item

    def get_condition(self, name: str) -> Any:
        """It runs in every batch, so it skips the steps of `find`."""
        return self._entries[CONDITION][name].item

    def get_keywords(self, kind: str, name: str) -> tuple[str, ...]:
        return self._keywords.get((kind, name), ())

    def suggest(self, unknown: str, kinds: list[str]) -> str:
        """Return a sentence with the entry whose name or keyword is closest, preferring `kinds`."""
        terms: dict[bool, dict[str, str]] = {True: {}, False: {}}  # by `kind in kinds`
        for kind, entries in self._entries.items():
            for name in entries:
                label = f'"{name}"' if kind in kinds else f'the {kind} "{name}"'
                for term in self.get_keywords(kind, name):
                    terms[kind in kinds].setdefault(normalize_term(term), label)
                terms[kind in kinds][normalize_term(name)] = label
        term = normalize_term(unknown)
        closest = (terms[True][match] for match in difflib.get_close_matches(term, terms[True]))
        if match := terms[True].get(term) or terms[False].get(term) or next(closest, None):
            return f"Did you mean {match}?"
        return suggest_name(unknown, {*self._entries.get(kind, ()) for kind in kinds})

    def find_slots(self, item: Any) -> tuple[str, ...]:
        """Return the slots that a part declares, or else the first whose hook it implements."""
        item = item[0] if type(item) is tuple and item else item  # the phases of a schedule
        cls, slots = item if isinstance(item, type) else type(item), self.slots
        if declared := _to_tuple(getattr(cls, "slot", None) or ()):
            for name in set(declared) - {*slots, PRESET, SCHEDULE, CONDITION}:
                hint = suggest_name(name, slots)
                raise CompositionError(f'{cls.__name__} declares the unknown slot "{name}". {hint}')
            return declared
        hooks = find_hook_implementations(cls)
        candidates = [
            name for name, slot in slots.items() if slot.is_inferred and slot.accepts_hooks(hooks)
        ]
        if not candidates:
            raise CompositionError(
                f"{cls.__name__} is not a part. Mark one of these methods with @esker.hookimpl: "
                f"{', '.join(dict.fromkeys(slot.hook for slot in slots.values()))}."
            )
        # A part that controls the evaluations may also implement hooks of earlier slots.
        return (min(candidates, key=lambda name: slots[name].hook != "evaluate"),)

    def get_entries(self, kind: str) -> dict[str, Entry]:
        """Return all entries of one kind, after loading every installed plugin."""
        self._load_builtins()
        with self._lock:
            while point := next(filter(_is_loadable, self._unloaded or ()), None):
                self._load_plugin(point)
        return dict(self._entries.get(kind, {}))

    def identify(self, kind: str, part: Any) -> tuple[str | None, dict[str, Any]]:
        """Return the registered name that is closest to `part`, and the fields that differ."""
        fields = {name: parameter.value for name, parameter in get_parameters(part).items()}
        matches: list[tuple[str | None, dict[str, Any]]] = []
        for name, (item, _) in self.get_entries(kind).items():
            if item is part:
                return name, {}
            if type(part) in (item, type(item)):
                is_class = isinstance(item, type)
                parameters = get_parameters(part if is_class else item).items()
                base = {key: each.default if is_class else each.value for key, each in parameters}
                matches.append((name, {k: v for k, v in fields.items() if _differ(v, base.get(k))}))
        return min(matches, key=lambda match: len(match[1]), default=(None, fields))

    @contextmanager
    def loading(self, origin: str) -> Iterator[None]:
        """Attribute registrations to `origin`, and record name conflicts in `load_errors`."""
        with self._lock:
            outer, self._loading_origin = self._loading_origin, origin
            try:
                yield
            finally:
                self._loading_origin = outer

    def _load_builtins(self) -> None:
        with self._lock:
            if self._unloaded is None:
                self._unloaded = sorted(
                    entry_points(group="esker"),
                    key=lambda point: (_get_package(point) != BUILTIN_PACKAGE, point.name),
                )
                self._load_plugin(self._unloaded[0])

    def _load_plugin(self, point: EntryPoint) -> None:
        self._unloaded = [other for other in self._unloaded or () if other is not point]
        with self.loading(package := _get_package(point)):
            try:
                # A module registers its own names. Any other object takes the entry's name.
                if not isinstance(loaded := point.load(), ModuleType):
                    self.add(point.name, loaded, package)
            except (Exception, SystemExit) as error:
                self.load_errors.append(f"The plugin package {package} failed: {error!r}.")


def _is_loadable(point: EntryPoint) -> bool:
    """A module that is still being imported may not have defined the entry's object yet."""
    module = sys.modules.get(point.module)
    return not (module and point.attr) or hasattr(module, point.attr.partition(".")[0])


def normalize_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def normalize_key(key: str) -> str:
    """Return a key from a file in lower case, and with _ for -."""
    return normalize_name(key).replace("-", "_")


def normalize_term(term: str) -> str:
    """Return `term` without case and punctuation, so that "(1+1)-ES" equals "1+1 es"."""
    return re.sub(r"[^\w+]|_", "", term.casefold())


def _to_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _get_package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.name


def _differ(value: Any, other: Any) -> bool:
    return value is not other and repr(value) != repr(other)


registry = Registry()


def register(name: str, item: Any, keywords: Iterable[str] = ()) -> None:
    """Give a name to a part, a composition, a condition or a new slot.

    Parameters
    ----------
    name : str
        The name for `compose`, `strategy=` and the command.
    item : object
        A part (a class or an instance), a `Composition`, which becomes a preset, a `Condition`
        or a `Slot`.
    keywords : iterable of str, optional
        Terms that `esker list` and the suggestions for an unknown name also match, in addition to
        the attribute `keywords` of a part's class.
    """
    if isinstance(item, Slot):
        registry.add_slot(name, item)
    else:
        registry.add(name, item, sys._getframe(1).f_globals.get("__name__", "a script"), keywords)

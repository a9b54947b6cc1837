"""Bind each hook once, to a call without arguments: a pluggy call costs 30 times as much."""

import math
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from esker.core.discovery import HOOK_SPECS, find_hook_implementations
from esker.core.state import State

type BoundHook = Callable[[], Any]


class RandomStreams:
    """One generator per part, created on first use from the seed and the part's key."""

    def __init__(self, seed: tuple[int, ...]) -> None:
        self.seed, self.generators = seed, dict[str, Any]()

    def __getitem__(self, key: str) -> Any:
        if key not in self.generators:
            bits = np.random.SFC64([zlib.crc32(key.encode()), *self.seed])
            self.generators[key] = np.random.Generator(bits)
        return self.generators[key]


class _Entry(NamedTuple):
    key: str
    part: Any
    method: str
    arguments: tuple[str, ...]


class HookDispatcher:
    """The hooks of a loop's active parts. A firstresult hook is a callable, any other a list."""

    sample: BoundHook
    handle_boundary: BoundHook
    select: BoundHook
    update_mean: BoundHook
    update_step_size: BoundHook
    update_covariance: BoundHook
    create_model: BoundHook

    def __init__(self, loop: Any) -> None:
        self.loop, self._bound = loop, dict[tuple[str, str], BoundHook]()
        self.bind_active_hooks()

    def bind_active_hooks(self) -> None:
        parts: dict[type, dict[int, tuple[str, Any]]] = {}
        for key, part in self.loop.parts.items():
            if key not in self.loop.inactive_keys:  # an object in two slots is called once
                parts.setdefault(type(part), {}).setdefault(id(part), (key, part))
        self.entries = {
            hook: [_Entry(*pair, *impl[1:]) for impl in found for pair in parts[impl[0]].values()]
            for hook, found in find_hook_implementations(*parts).items()
        }
        for hook, entries in self.entries.items():
            if HOOK_SPECS[hook].is_firstresult:
                setattr(self, hook, self._bind_once(entries[0]))
        self.start = {entry.key: self._bind_once(entry) for entry in self.entries.get("start", ())}
        self.propose, self.mutate, self.penalize, self.rank, self.set_rates = (
            list(map(self._bind_once, self.entries.get(hook, ())))
            for hook in ("propose", "mutate", "penalize", "rank", "set_rates")
        )
        self.has_boundary_handler = "handle_boundary" in self.entries
        self.has_mapping = bool({"handle_boundary", "mutate", "sample_labels"} & {*self.entries})
        schedule: dict[int, list[BoundHook]] = {}  # by interval
        for entry in (*self.entries.get("adjust", ()), *self.entries.get("terminate", ())):
            schedule.setdefault(getattr(entry.part, "every", 1), []).append(self._bind_once(entry))
        self.check_period = math.lcm(*schedule)  # the cache key is gcd(generation, check_period)
        self.get_due_checks = cache(lambda key: [*schedule[i] for i in schedule if key % i == 0])

    def call(self, hook: str, part: Any = None, key: str = "", /, **overrides: Any) -> Any:
        """Call the implementation of `key`, or the first, optionally on a substitute `part`."""
        entry = next(entry for entry in self.entries[hook] if key in ("", entry.key))
        return self._bind(entry if part is None else entry._replace(part=part), overrides)()

    def _bind_once(self, entry: _Entry) -> BoundHook:
        name = entry.key, entry.method
        return self._bound.get(name) or self._bound.setdefault(name, self._bind(entry, {}))

    def _bind(self, entry: _Entry, overrides: dict[str, Any]) -> Any:
        if "sample_base" in entry.arguments:
            overrides["sample_base"] = self._bind_base_sampler(entry.part.base)
        create_call = _compile_call(entry.arguments, frozenset(overrides))
        return create_call(getattr(entry.part, entry.method), self.loop, entry.key, overrides)

    def _bind_base_sampler(self, base: Any) -> Callable[[int], Any]:
        overrides = {"popsize": 0}
        sample = self._bind(next(e for e in self.entries["sample"] if e.part is base), overrides)

        def sample_base(count: int) -> Any:
            overrides["popsize"] = count
            return sample()

        return sample_base


@cache
def _compile_call(arguments: tuple[str, ...], overridden: frozenset[str]) -> Any:
    """Generate a call such as `method(loop.state.population.x)`, as attrs generates __init__.

    It is twice as fast as unpacking a tuple. `arguments` holds only names from the hook specs.
    """
    sources = {name: f"loop.{name}" for name in ("state", "redraw", "preview")}
    sources["rng"] = "loop.streams.generators.get(key) or loop.streams[key]"
    sources |= {name: f"overrides[{name!r}]" for name in overridden}
    paths = {name: getattr(vars(State).get(name), "path", name) for name in arguments}
    listed = ", ".join(sources.get(name, f"loop.state.{paths[name]}") for name in arguments)
    return eval(f"lambda method, loop, key, overrides: lambda: method({listed})")

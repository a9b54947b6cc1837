"""Build the nested searches of a composition: its layers, with the loop innermost."""

import copy
import math
from typing import Any
lazy import logging

import attrs

from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.slots import SlotFacts
from esker.composition.validation import round_up_popsize
from esker.core.discovery import find_hook_implementations
from esker.core.dispatch import RandomStreams
from esker.core.distribution import InitialDistribution
from esker.core.loop import Loop
from esker.core.state import State
from esker.core.types import Points
from esker.errors import CompositionError
from esker.search.context import SearchContext
from esker.search.loop_search import LoopSearch
from esker.search.protocol import Search
from esker.search.stages import EvaluationStage

MAX_POPULATION_SIZE = 2e9  # elements, which is 16 GB for each copy


class SearchBuilder:
    """Create searches on request, and remember the latest of each layer, and the latest loop."""

    latest_loop: LoopSearch
    composition: Composition  # of the latest loop

    def __init__(self, seed: int, loop_count: int = 0) -> None:
        self.seed, self.streams = seed, RandomStreams((seed,))
        self.layer_parts: dict[str, Any] = {}
        self.layer_searches: dict[str, Any] = {}  # innermost first
        self.loop_count = loop_count  # each loop's number seeds its random streams
        self.run_count = 1  # the loops that have completed a generation, or are about to
        self.finished_generation_count = 0  # outside the latest loop
        # Until a loop has completed a generation, each starts from this distribution and popsize.
        self.resume_point: tuple[InitialDistribution, int] | None = None

    def create_search(self, context: SearchContext) -> Search:
        """Start the outermost active layer of `context`, or the loop if there is none."""
        slots = context.layer_slots
        for slot in slots:
            self.layer_searches.pop(slot, None)
        for depth, slot in reversed(list(enumerate(slots))):
            if slot in context.composition.slots and is_slot_active(slot, context):
                part = self.layer_parts[slot] = copy.deepcopy(context.composition.slots[slot])
                inner = attrs.evolve(context, layer_slots=slots[:depth], rng=self.streams[slot])
                search: Search = _call_hook(part, "wrap_search", inner)[0]
                if not any(search is other for other in self.layer_searches.values()):
                    self.layer_searches[slot] = search
                    self.layer_searches = _sort_by_slot(self.layer_searches)
                return search
        return self._create_loop_search(context)

    def sample_extra_points(self, layer_slots: tuple[str, ...]) -> Points:
        """Ask the layers among `layer_slots`, outermost first, and then the latest loop."""
        for slot in reversed(layer_slots):
            sample = getattr(self.layer_searches.get(slot), "sample_extra_points", None)
            if sample and (points := sample()) is not None:
                return points  # type: ignore[no-any-return]
        return self.latest_loop.sample_extra_points()

    def _create_loop_search(self, context: SearchContext) -> Search:
        initial, popsize, composition = context.initial, context.popsize, context.composition
        if hasattr(self, "latest_loop") and (generation := self.latest_loop.state.generation):
            self.finished_generation_count += generation
            self.run_count, self.resume_point = self.run_count + 1, None
            log = logging.getLogger("esker")
            log.info("Run %d begins, with popsize %d", self.run_count, popsize)
        initial, popsize = self.resume_point or (initial, popsize)
        if popsize * len(initial.mean) > MAX_POPULATION_SIZE:
            raise CompositionError(
                f"popsize={popsize} with {len(initial.mean)} variables exceeds the limit of "
                f"{MAX_POPULATION_SIZE:.0e} numbers per generation. Set a smaller popsize, or use "
                "a preset for large n."
            )
        slots = composition.slots  # an object that is also in a layer's slot stays one part
        shared = {id(slots[slot]): part for slot, part in self.layer_parts.items() if slot in slots}
        parts = copy.deepcopy(composition.loop_parts, shared)
        if hasattr(self, "latest_loop"):
            _copy_persistent_attributes(self.latest_loop.loop.parts, parts)
        inactive_slots = {slot for slot in composition.slots if not is_slot_active(slot, context)}
        inactive_keys = {key for key in parts if get_slot_of_key(key) in inactive_slots}
        state = State(context.domain, initial, popsize, context.status, tuple(composition.slots))
        loop = Loop(parts, inactive_keys, state, (self.seed, self.loop_count))
        if self.resume_point and hasattr(self, "latest_loop"):
            state.injected = self.latest_loop.state.injected
        self.latest_loop, self.composition = LoopSearch(loop), composition
        self.loop_count += 1

        search: Search = self.latest_loop
        for slot in composition.slots:
            if wrap_loop := registry.slots[slot].wrap_loop:
                search = wrap_loop(self.latest_loop)
        for key in self.latest_loop.get_stage_keys():
            search = EvaluationStage(search, self.latest_loop, key)
        return search


def is_slot_active(slot: str, context: SearchContext) -> bool:
    facts = SlotFacts(context.domain, context.ordering.layout, context.composition.slots)
    return registry.slots[slot].is_active(facts)


def get_slot_of_key(key: str) -> str:
    return key.partition(".")[0].rstrip("_")


def compute_default_popsize(n: int) -> int:
    """Return the popsize that is used when no part implements `default_popsize`."""
    return 4 + int(3 * math.log(n))


def choose_popsize(composition: Composition, n: int) -> int:
    parts = [part for _, part in composition.slot_parts]
    preferences = [*_call_hook(part, "default_popsize", n) for part in parts]
    return round_up_popsize(parts, max(preferences, default=compute_default_popsize(n)))


def _call_hook(part: Any, hook: str, argument: Any) -> list[Any]:
    """Call a hook that precedes the loop, and takes at most one argument."""
    found = find_hook_implementations(type(part)).get(hook, ())
    return [getattr(part, impl.method)(*[argument][: len(impl.arguments)]) for impl in found]


def _copy_persistent_attributes(old_parts: dict[str, Any], parts: dict[str, Any]) -> None:
    """A part lists in `persistent` the attributes that it keeps across restarts."""
    for key, part in parts.items():
        for name in getattr(part, "persistent", ()):
            if type(old_part := old_parts.get(key)) is type(part) and hasattr(old_part, name):
                setattr(part, name, getattr(old_part, name))


def _sort_by_slot(searches: dict[str, Any]) -> dict[str, Any]:
    return {slot: searches[slot] for slot in registry.slots if slot in searches}

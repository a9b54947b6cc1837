"""Build the searches of a composition: its schedule, its layers, and the loop."""

import copy
import math
from typing import Any
lazy import logging

import attrs

from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.schedule import Phase, ScheduledPart, format_label
from esker.composition.slots import PROPOSER
from esker.composition.validation import round_up_popsize
from esker.core.discovery import call_hook, find_hook_implementations
from esker.core.dispatch import RandomStreams
from esker.core.loop import Loop
from esker.core.state import State
from esker.errors import CompositionError
from esker.search.context import SearchContext
from esker.search.loop_proposer import LayerProposer, ScheduleSearch
from esker.search.loop_search import LoopSearch
from esker.search.protocol import Search
from esker.search.scheduler import Scheduler
from esker.search.stages import EvaluationStage

MAX_POPULATION_SIZE = 2e9  # elements, which is 16 GB for each copy


class SearchBuilder:
    """Create searches on request, and keep the counts that outlive them."""

    def __init__(self, seed: int, loop_count: int = 0) -> None:
        self.seed, self.streams = seed, RandomStreams((seed,))
        self.layer_parts: dict[str, Any] = {}
        self.latest_loop: LoopSearch | None = None
        self.loop_count = loop_count  # each loop's number seeds its random streams
        self.run_count = 1  # the loops that have completed a generation, or are about to
        self.finished_generation_count = 0  # outside the latest loop
        self.issued_counts: dict[str, int] = {}  # by phase
        self.evaluation_counts: dict[str, int] = {}
        self.is_async = self.needs_archive = False

    def create_search(self, context: SearchContext) -> Search:
        """Start what a layer wraps: some phases, or else the next layer, or else the loop."""
        schedule, slot = split_schedule(context)
        if any(type(entry.part) is not LayerProposer for entry in schedule):
            layer_label = context.scheduler.all_phases[-1].label  # a layer is the last phase
            search: Search = ScheduleSearch(Scheduler(context, schedule), layer_label)
            context.searches[registry.slots[PROPOSER].order] = search
        elif slot:
            order = registry.slots[slot].order
            part = self.layer_parts[slot] = copy.deepcopy(context.composition.slots[slot])
            inner = attrs.evolve(context, max_order=order, rng=self.streams[slot])
            search = context.searches[order] = call_hook(part, "wrap_search", inner=inner)
        else:
            search = self._create_loop_search(context)
        return search

    def release_loop(self) -> None:
        if self.latest_loop and (generation := self.latest_loop.state.generation):
            self.finished_generation_count += generation
            self.run_count += 1
        self.latest_loop = None

    def _create_loop_search(self, context: SearchContext) -> Search:
        initial, popsize, composition = context.initial, context.popsize, context.composition
        if popsize * len(initial.mean) > MAX_POPULATION_SIZE:
            raise CompositionError(
                f"popsize={popsize} with {len(initial.mean)} variables exceeds the limit of "
                f"{MAX_POPULATION_SIZE:.0e} numbers per generation. Set a smaller popsize, or use "
                "a preset for large n."
            )
        slots = composition.slots  # an object that is also in a layer's slot stays one part
        shared = {id(slots[slot]): part for slot, part in self.layer_parts.items() if slot in slots}
        parts = copy.deepcopy(composition.loop_parts, shared)
        if previous := self.latest_loop:
            _copy_persistent_attributes(previous.loop.parts, parts)
            self.release_loop()
            if previous.state.generation:
                log = logging.getLogger("esker")
                log.info("Run %d begins, with popsize %d", self.run_count, popsize)
        inactive_keys = {key for key in parts if not context.is_slot_active(get_slot_of_key(key))}
        state = State(context.domain, initial, popsize, context.status, tuple(composition.slots))
        loop_search = LoopSearch(Loop(parts, inactive_keys, state, (self.seed, self.loop_count)))
        self.latest_loop = context.searches[0] = loop_search
        self.loop_count += 1
        search: Search = loop_search
        for slot in composition.slots:
            if wrap_loop := registry.slots[slot].wrap_loop:
                search = wrap_loop(loop_search)
        for key in loop_search.get_stage_keys():
            search = EvaluationStage(search, loop_search, key)
        return search


def split_schedule(context: SearchContext) -> tuple[list[ScheduledPart], str | None]:
    """Return the phases outside of the outermost layer, and that layer's slot.

    A layer wraps the slots of a lower order. If those include phases, it is a phase itself.
    """
    slots, composition, layer_slot = registry.slots, context.composition, None
    for slot, part in composition.slot_parts:
        is_layer = slots[slot].is_layer and "wrap_search" in find_hook_implementations(type(part))
        if is_layer and slots[slot].order < context.max_order and context.is_slot_active(slot):
            layer_slot = slot
    order = slots[layer_slot].order if layer_slot else 0
    schedule = [
        entry
        for entry in composition.scheduled_parts
        if order < slots[entry.slot].order < context.max_order
    ]
    if layer_slot and order >= slots[PROPOSER].order:
        part, label = LayerProposer(order), format_label(layer_slot, composition.slots[layer_slot])
        schedule.append(ScheduledPart(Phase(part), PROPOSER, part, label))
    return schedule, layer_slot


def get_slot_of_key(key: str) -> str:
    return key.partition(".")[0].rstrip("_")


def compute_default_popsize(n: int) -> int:
    """Return the popsize that is used when no part implements `default_popsize`."""
    return 4 + int(3 * math.log(n))


def choose_popsize(composition: Composition, n: int) -> int:
    parts = [part for _, part in composition.slot_parts]
    preferences = filter(None, (call_hook(part, "default_popsize", n=n) for part in parts))
    return round_up_popsize(parts, max(preferences, default=compute_default_popsize(n)))


def _copy_persistent_attributes(old_parts: dict[str, Any], parts: dict[str, Any]) -> None:
    """A part lists in `persistent` the attributes that it keeps across restarts."""
    for key, part in parts.items():
        for name in getattr(part, "persistent", ()):
            if type(old_part := old_parts.get(key)) is type(part) and hasattr(old_part, name):
                setattr(part, name, getattr(old_part, name))

"""A phase within one run: its own copy of the part, and its conditions."""

import copy
import math
from typing import Any

import attrs

from esker.composition.registry import registry
from esker.composition.schedule import ScheduledPart, to_names
from esker.composition.slots import PROPOSER
from esker.core.discovery import find_hook_implementations
from esker.core.types import Signals, Stop, Vector
from esker.fields import Alias
from esker.search.context import SearchContext
from esker.search.protocol import SearchReport


class PhaseRun:
    """What a `Condition` tests. Each common argument of the hooks is an attribute."""

    lower = Alias[Vector]("context.space.point_bounds.lower")
    upper = Alias[Vector]("context.space.point_bounds.upper")
    rng = Alias[Any]("context.rng")
    archive = Alias[Any]("context.status.archive")
    space = Alias[Any]("context.space")
    signals = Alias[Signals]("context.signals")

    def __init__(self, scheduled: ScheduledPart, context: SearchContext) -> None:
        self.scheduled, self.context = scheduled, context
        self.phase, self.slot, self.part, self.label = scheduled
        self.is_sequential = self.phase.mode == "sequential"
        self.is_supervising = self.phase.mode == "supervising"
        self.is_started = self.is_finished = self.is_discarded = False
        self.next_id = self.pending_count = 0
        self.open_batch: Any = None  # it has rows that are not issued yet

    @property
    def needs_whole_batches(self) -> bool:
        return getattr(self.part, "needs_whole_batches", False)

    @property
    def has_barrier(self) -> bool:
        """Whether it proposes nothing while one of its batches is pending."""
        return self.needs_whole_batches and not getattr(self.part, "is_reentrant", False)

    @property
    def report(self) -> SearchReport | None:
        return getattr(self.part, "report", None) if self.is_started else None

    @property
    def remaining_count(self) -> float:
        """How many more points it may issue. The count continues when the phase restarts."""
        limit = self.phase.max_evaluations
        return limit - self.context.issued_counts.get(self.label, 0) if limit else math.inf

    @property
    def stop(self) -> Stop | None:
        """The reason why the phase has ended, if it has."""
        phase = self.phase
        if self.is_started and self.is_sequential and (stop := getattr(self.part, "stop", None)):
            return stop if isinstance(stop, Stop) else Stop("schedule", f"{self.label} has ended.")
        if self.remaining_count <= 0:
            limit = f"max_evaluations={phase.max_evaluations}"
            return Stop("schedule", f"The phase {self.label} has reached {limit}.")
        for name in phase.until if self.is_started else ():
            if self._test_condition(name) and not any(map(self._test_condition, phase.unless)):
                return Stop(name, " ".join(registry.get_condition(name).description.split()))
        if self.is_finished:
            return Stop("schedule", f"The phase {self.label} has no more points.")
        return None

    def is_applicable(self) -> bool:
        names = *to_names(getattr(self.part, "requires", ())), *self.phase.requires
        return all(
            map(self._test_condition, names if self.is_started else (*names, *self.phase.after))
        )

    def is_eligible(self) -> bool:
        return not self.is_finished and self.is_applicable() and self.stop is None

    def has_hook(self, hook: str) -> bool:
        return hook in find_hook_implementations(type(self.part))

    def start(self, context: SearchContext) -> None:
        key = self.label if self.slot == PROPOSER or self.phase.name else self.slot
        self.part = context.builder.layer_parts[key] = copy.deepcopy(self.part)
        self.context = attrs.evolve(context, rng=context.builder.streams[key], searches={})
        self.is_started = True
        self.call_hook("start_phase")

    def call_hook(self, hook: str, **arguments: Any) -> Any:
        """Call the part's implementation of `hook`, if it has one."""
        for impl in find_hook_implementations(type(self.part)).get(hook, ()):
            values = [arguments[a] if a in arguments else getattr(self, a) for a in impl.arguments]
            return getattr(self.part, impl.method)(*values)
        return None

    def _test_condition(self, name: str) -> bool:
        return bool(registry.get_condition(name).holds(self))

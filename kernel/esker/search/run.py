"""A whole run in the coordinates of the search: its scheduler, and its tracker."""

import math
from typing import Any

import attrs

from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.slots import SlotFacts
from esker.core.discovery import find_hook_implementations
from esker.core.distribution import InitialDistribution
from esker.core.domain import ConstraintLayout
from esker.core.state import RunStatus, State
from esker.core.types import Stop
from esker.errors import CompositionError
from esker.search.archive import Archive
from esker.search.builder import SearchBuilder, choose_popsize, get_slot_of_key, split_schedule
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.loop_proposer import LoopProposer, supports_async_loop
from esker.search.loop_search import LoopSearch
from esker.search.protocol import InverseHessian, Start
from esker.search.scheduler import Result, Scheduler
from esker.search.tracker import RunTracker


class Run:
    """Data flows down as `Evaluations`. Upwards, the run reads the parts' reports."""

    scheduler: Scheduler
    plain_loop: LoopSearch | None  # alone in the schedule, it bypasses the scheduler
    other_row_count: int  # since the latest generation, and used by no loop
    _supports_async: bool | None

    def __init__(
        self,
        composition: Composition,
        space: Any,
        tracker: RunTracker,
        builder: SearchBuilder,
        worker_count: int = 1,
    ) -> None:
        """Call `start_search` once the archive holds the earlier evaluations."""
        self.tracker, self.builder = tracker, builder
        self.context = SearchContext(
            builder,
            composition,
            space.domain,
            space,
            space.initial,
            composition.popsize or choose_popsize(composition, len(space.initial.point)),
            composition.popsize or worker_count,
            RunStatus(tracker),
            tracker.ordering,
            max_order=math.inf,
        )
        parts = (type(entry.part) for entry in composition.scheduled_parts)
        hooks = [*(*found for found in find_hook_implementations(cls).values()) for cls in parts]
        has_reader = any("archive" in hook.arguments for hook in hooks)
        builder.needs_archive = has_reader or composition.needs("archive")
        tracker.archive = Archive(space) if builder.needs_archive else None
        self.require_slots(tracker.ordering.layout)

    @property
    def generation(self) -> int:
        """The generations of all loops, plus the batches of the other phases."""
        count, loop_search = self.builder.finished_generation_count, self.builder.latest_loop
        return count + loop_search.loop.state.generation if loop_search else count

    @property
    def stop(self) -> Stop | None:
        if self.plain_loop:
            proposer = self.scheduler.phases[0].part
            return proposer.final_stop if proposer.restart_rule else self.plain_loop.loop.stop
        return self.scheduler.stop

    @property
    def supports_async(self) -> bool:
        """Whether the search can go on proposing while any of its points are pending."""
        if self._supports_async is None:
            builder, scheduler = self.builder, self.scheduler
            was_async, builder.is_async = builder.is_async, True
            context, builder.is_async = scheduler.configure_context(), was_async
            others = [p for p in scheduler.phases if type(p.part) is not LoopProposer]
            has_barrier = any(phase.is_sequential and phase.has_barrier for phase in others)
            self._supports_async = supports_async_loop(context) and not has_barrier
        return self._supports_async

    def start_search(self, start: Start | None = None, **changes: Any) -> None:
        """Build the search from the archive, in place of any earlier one. The counts continue."""
        if hasattr(self, "scheduler"):
            self.scheduler.discard_phases()
        self.context, self.start = attrs.evolve(self.context, **changes), start
        self.inverse_hessian, self.other_row_count = InverseHessian(), 0
        self._supports_async = None
        context = attrs.evolve(self.context, start=start)
        self.scheduler = Scheduler(context, split_schedule(context)[0])
        self.scheduler.update_stop()
        self._read_reports()
        parts = [phase.part for phase in self.scheduler.phases]
        is_default = not (self.context.composition.phases or self.builder.needs_archive)
        is_plain = is_default and [*map(type, parts)] == [LoopProposer] and parts[0].is_plain
        self.plain_loop = self.builder.latest_loop if is_plain else None

    def record(self, evaluations: Evaluations) -> None:
        """Give evaluations to the tracker as they arrive, before `observe`."""
        self.tracker.update_incumbent(evaluations)
        if evaluations.outputs is not None:
            self.tracker.ordering.observe(evaluations)
        if self.tracker.archive:
            self.tracker.archive.add(evaluations)

    def observe(self, results: list[Result]) -> None:
        """Rows that no loop uses count as a generation when they outnumber the pending points."""
        tracker, builder = self.tracker, self.builder
        own = [rows for batch, _, rows in results if batch and batch.owner]
        if own and tracker.ordering.layout.size:
            tracker.calibrate_ordering(Evaluations.concatenate(own))
        loop_search = builder.latest_loop
        batch_count = loop_search and loop_search.batch_count
        self.scheduler.observe(results)
        self.plain_loop = self.plain_loop and builder.latest_loop  # it may have restarted
        parts = (batch.phase.part for batch, _, _ in results if batch)
        is_auxiliary = all(getattr(part, "is_auxiliary", False) for part in parts)
        if not is_auxiliary and batch_count == (loop_search and loop_search.batch_count):
            self.other_row_count += sum(map(len, own))
            if self.other_row_count > tracker.issued_count - tracker.evaluation_count:
                builder.finished_generation_count += 1
                self.other_row_count = 0
        self._read_reports()

    def observe_generation(self, evaluations: Evaluations) -> None:
        """Receive the whole batch that `plain_loop` was asked for directly."""
        if evaluations.constraints is not None:
            self.tracker.calibrate_ordering(evaluations)
        self.scheduler.phases[0].part.observe_generation(evaluations)
        self.plain_loop = self.builder.latest_loop

    def require_slots(self, layout: ConstraintLayout) -> None:
        """Raise if the problem, with these constraints, requires a slot that is empty."""
        filled = self.context.composition.slots
        facts = SlotFacts(self.context.domain, layout, filled)
        for name, slot in registry.slots.items():
            if slot.required_for and name not in filled and slot.is_active(facts):
                raise CompositionError(
                    f"The problem has {slot.required_for}, but the strategy's slot {name} is "
                    f"empty. Choose from: {', '.join(registry.get_entries(name))}."
                )

    def activate_slots(self) -> None:
        """Start the parts that have become active, as when the first constraints arrive."""
        loop_search = self.builder.latest_loop
        for key in sorted(loop_search.loop.inactive_keys) if loop_search else ():
            slot = get_slot_of_key(key)
            if (
                loop_search
                and registry.slots[slot].required_for
                and self.context.is_slot_active(slot)
            ):
                loop_search.loop.activate_part(key)

    def reset(self, initial: InitialDistribution) -> None:
        """Begin a new run. A plain loop is reused, which is much faster."""
        builder, loop_search = self.builder, None if self.builder.is_async else self.plain_loop
        self.tracker.clear()
        self.tracker.archive = Archive(self.context.space) if builder.needs_archive else None
        builder.issued_counts, builder.evaluation_counts, builder.is_async = {}, {}, False
        if loop_search and not self.scheduler.phases[0].part.restart_rule:
            context = self.context = attrs.evolve(self.context, initial=initial)
            slots = loop_search.state.filled_slots
            state = State(context.domain, initial, context.popsize, context.status, slots)
            loop_search.loop.start(state)
            phase = self.scheduler.phases[0]
            loop_search.batch_points, phase.open_batch, phase.pending_count = None, None, 0
        else:
            self.start_search(initial=initial)
        builder.finished_generation_count, builder.run_count = 0, 1

    def _read_reports(self) -> None:
        tracker, recommendation = self.tracker, None
        for report in self.scheduler.reports:
            tracker.is_noisy |= report.is_noisy
            recommendation = recommendation or report.recommendation
            tracker.front_estimate = report.front_estimate or tracker.front_estimate
            if report.inverse_hessian.value < self.inverse_hessian.value:
                self.inverse_hessian = report.inverse_hessian
        if recommendation and recommendation is not tracker.recommendation:
            tracker.set_recommendation(recommendation)

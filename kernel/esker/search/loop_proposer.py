"""Adapters: a layer and the generational loop as proposers, and phases as a layer's search."""

import math
from collections.abc import Sequence
from typing import Any

import attrs

from esker.composition.registry import registry
from esker.composition.schedule import Phase, ScheduledPart
from esker.composition.slots import PROPOSER
from esker.core.discovery import find_hook_implementations
from esker.core.hookspecs import hookimpl
from esker.core.types import Points, Rows, Stop
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.phase_run import PhaseRun
from esker.search.protocol import Search, SearchReport, Start
from esker.search.scheduler import Scheduler, Selection, join_points, split_results
from esker.search.steady_state import SteadyState


class LayerProposer:
    """Run the search of a layer, one whole batch at a time."""

    search: Search
    needs_whole_batches = runs_loop = True

    def __init__(self, order: float) -> None:
        self.order = order  # of the layer's slot

    @property
    def stop(self) -> Stop | None:
        return self.search.stop

    @property
    def seeds(self) -> Rows | None:
        return self.context.latest_loop.seeds if self.context.latest_loop else None

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context = attrs.evolve(context, max_order=math.nextafter(self.order, math.inf))
        self.search = self.context()

    @hookimpl
    def propose_points(self) -> Points:
        return self.search.ask()

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        self.search.tell(evaluations)

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, source: str | None) -> None:
        for search in self.context.get_searches() if source is None else ():
            if hasattr(search, "inject"):
                search.inject(evaluations)


class ScheduleSearch:
    """The phases within a layer, as the `Search` that it wraps."""

    selections: list[Selection]

    def __init__(self, scheduler: Scheduler, layer_label: str) -> None:
        self.scheduler, self.layer_label = scheduler, layer_label

    @property
    def stop(self) -> Stop | None:
        return self.scheduler.stop

    @property
    def reports(self) -> list[SearchReport]:
        return self.scheduler.reports

    def ask(self) -> Points:
        context = self.scheduler.context
        status, archive = context.status, context.status.archive
        pending_points = archive and archive.pending_points
        self.selections = self.scheduler.propose(None, max(1, status.budget - status.issued_count))
        if archive:  # the points are not pending before the layer proposes them too
            archive.pending_points = pending_points
        return join_points(self.selections, len(context.initial.point))

    def sample_extra_points(self) -> Points | None:
        last = self.scheduler.last_phase
        return last.context.sample_extra_points() if last else None

    def tell(self, evaluations: Evaluations) -> None:
        counts = self.scheduler.context.builder.evaluation_counts
        if self.layer_label in counts:  # these rows count for the inner phases alone
            counts[self.layer_label] -= len(evaluations)
        self.scheduler.observe(split_results(self.selections, evaluations))

    def inject(self, evaluations: Evaluations) -> None:
        self.scheduler.observe([(None, (), evaluations)])


class LoopProposer(LayerProposer):
    """Run the generational loop, which is assembled from the other slots, and its restarts."""

    steady_state: SteadyState | None
    evaluation_count: int  # of the current run of the loop
    supports_async = False

    def __init__(self) -> None:
        """It has no fields: the loop's parts are in the other slots."""

    @property
    def needs_whole_batches(self) -> bool:  # type: ignore[override]
        return not (self.supports_async and self.context.is_async)

    @property
    def stop(self) -> Stop | None:
        return self.final_stop if self.restart_rule else self.search.stop

    @property
    def is_plain(self) -> bool:
        """Whether it is one loop without stages or layers."""
        return self.search is self.context.latest_loop

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        start = context.start or Start(context.initial)
        initial = context.initial.move_to(start.distribution.point)
        max_order = registry.slots[PROPOSER].order
        self.context = attrs.evolve(context, initial=initial, start=None, max_order=max_order)
        self.restart_rule: PhaseRun | None = None
        self.final_stop: Stop | None = None
        self.supports_async = supports_async_loop(context)
        self.batch_id = 0  # of the first row of the latest generation
        for slot, part in context.composition.slot_parts:
            if "plan_restart" in find_hook_implementations(type(part)):
                self.restart_rule = PhaseRun(ScheduledPart(Phase(part), slot, part, slot), context)
                self.restart_rule.start(self.context)
        self._start_run(start)

    @hookimpl
    def propose_points(self, count: int, first_id: int) -> Points:  # type: ignore[override]
        if self.needs_whole_batches:
            self.batch_id, loop_search = first_id, self.context.latest_loop
            if self.is_plain and loop_search and loop_search.batch_points is not None:
                return loop_search.batch_points  # the run has asked the loop directly
            return self.search.ask()
        self._get_steady_state().update_if_due()  # injected rows may complete a generation
        self._restart_if_due()
        return self._get_steady_state().propose(count, first_id)

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        if self.needs_whole_batches:
            self.observe_generation(evaluations)
            return
        steady_state = self._get_steady_state()
        steady_state.observe(evaluations)
        # More workers enlarge the generations, which must not use up the run's limit sooner.
        self.evaluation_count = steady_state.state.generation * steady_state.state.popsize
        self._restart_if_due()

    def observe_generation(self, evaluations: Evaluations) -> None:
        self.search.tell(evaluations)
        if self.restart_rule:
            self.evaluation_count += len(evaluations.ids)
            self._restart_if_due()

    @hookimpl
    def cancel_points(self, ids: Sequence[int]) -> None:
        self._get_steady_state().cancel(ids)

    @hookimpl
    def summarize_search(self) -> Start:
        loop_search = self.context.searches.get(0)
        has_correlations = self.context.composition.provides("correlations")
        return Start(
            loop_search.summarize(has_correlations) if loop_search else self.context.initial
        )

    def _get_steady_state(self) -> SteadyState:
        if self.steady_state is None:
            self.steady_state = SteadyState(self.context.searches[0], self.batch_id)
        return self.steady_state

    def _restart_if_due(self) -> None:
        # Results may arrive after a later phase has started.
        is_current = self.context.latest_loop is self.context.searches.get(0)
        if self.restart_rule and is_current and not self.final_stop:
            arguments = {"stop": self.search.stop, "evaluation_count": self.evaluation_count}
            plan = self.restart_rule.call_hook("plan_restart", **arguments)
            if isinstance(plan, Start):
                self._start_run(plan)
            else:
                self.final_stop = plan

    def _start_run(self, start: Start) -> None:
        self.search = attrs.evolve(self.context, initial=start.distribution)(popsize=start.popsize)
        self.steady_state, self.evaluation_count = None, 0
        self.keeps_bounds = len(self.context.searches) == 1  # there is no layer
        if start.evaluations:
            self.observe_other_results(start.evaluations, None)


def supports_async_loop(context: SearchContext) -> bool:
    """Return whether a generation can be whichever rows have arrived."""
    return not any(
        needs_barrier(part) and context.is_slot_active(slot)
        for slot, part in context.composition.slot_parts
    )


def needs_barrier(part: Any) -> bool:
    """A part that provides "evaluates_once" always requests each row once."""
    hooks, provided = find_hook_implementations(type(part)), getattr(part, "provides", ())
    is_stage = "evaluate" in hooks and "evaluates_once" not in provided
    return is_stage or "wrap_search" in hooks or "needs_barrier" in provided

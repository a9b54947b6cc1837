"""A whole run in the coordinates of the search: the nested searches, and their tracker."""

from typing import Any

import attrs
import numpy as np

from esker.composition.composition import Composition
from esker.composition.parts import format_part
from esker.composition.registry import registry
from esker.composition.slots import SlotFacts
from esker.core.distribution import InitialDistribution
from esker.core.domain import Bounds, ConstraintLayout, Domain
from esker.core.state import RunStatus, State
from esker.core.types import Points
from esker.errors import CompositionError, PartError
from esker.search.archive import Archive
from esker.search.builder import SearchBuilder, choose_popsize, get_slot_of_key, is_slot_active
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.protocol import InverseHessian, Search, SearchReport
from esker.search.tracker import RunTracker


class Run:
    """Data flows down as `Evaluations`. Upwards, the run reads the layers' reports."""

    search: Search
    layer_row_count: int  # told asynchronously since the latest generation, and used by no loop

    def __init__(
        self,
        composition: Composition,
        domain: Domain,
        initial: InitialDistribution,
        tracker: RunTracker,
        builder: SearchBuilder,
        worker_count: int = 1,
    ) -> None:
        self.tracker, self.builder = tracker, builder
        self.context = SearchContext(
            builder,
            tuple(name for name, slot in registry.slots.items() if slot.is_layer),
            composition,
            domain,
            initial,
            composition.popsize or choose_popsize(composition, len(initial.point)),
            composition.popsize or (worker_count if worker_count > 2 else 1),
            RunStatus(tracker),
            tracker.ordering,
        )
        self.point_bounds = Bounds(  # with the ranges of the labels
            np.concatenate((domain.lower, np.zeros(len(domain.choices)))),
            np.concatenate((domain.upper, np.subtract(domain.choices, 1))),
        )
        self.has_bounds = domain.has_bounds or bool(domain.choices)
        self.require_slots(tracker.ordering.layout)
        self._start_search()

    @property
    def state(self) -> State:
        return self.builder.latest_loop.loop.state

    @property
    def generation(self) -> int:
        """The generations of all loops, plus the batches that layers evaluated on their own."""
        builder = self.builder
        return builder.finished_generation_count + builder.latest_loop.loop.state.generation

    @property
    def reports(self) -> list[SearchReport]:
        """Innermost first."""
        return [s.report for s in self.builder.layer_searches.values() if hasattr(s, "report")]

    def ask(self) -> Points:
        points = self.search.ask()
        return self._validate_points(points) if self.builder.layer_searches else points

    def ask_async(self, count: int) -> Points:
        search: Any = self.search
        points = search.ask_async(count)
        self._read_reports()
        if len(points) > count:
            raise PartError(f"ask_async({count}) of {search!r} returned {len(points)} points.")
        return self._validate_points(points) if len(points) else np.empty((0, 0))

    def tell_async(self, evaluations: Evaluations) -> None:
        """Rows that no loop uses count as a generation when they outnumber the pending points."""
        search: Any = self.search
        tracker, builder = self.tracker, self.builder
        tracker.calibrate_ordering(evaluations)
        loop_search, batch_count = builder.latest_loop, builder.latest_loop.batch_count
        search.tell_async(evaluations)
        if loop_search.batch_count == batch_count:
            self.layer_row_count += len(evaluations)
            if self.layer_row_count > tracker.issued_count - tracker.evaluation_count:
                builder.finished_generation_count += 1
                self.layer_row_count = 0
        self._read_reports()

    def sample_extra_points(self) -> Points:
        return self._validate_points(self.builder.sample_extra_points(self.context.layer_slots))

    def record(self, evaluations: Evaluations) -> None:
        """Give evaluations to the tracker as they arrive, before `tell` or `inject`."""
        self.tracker.update_incumbent(evaluations)
        if evaluations.outputs is not None:
            self.tracker.ordering.observe(evaluations)
        if self.tracker.archive:
            self.tracker.archive.add(evaluations)

    def tell(self, batch: Evaluations) -> None:
        if batch.constraints is not None:
            self.tracker.calibrate_ordering(batch)
        builder = self.builder
        if not builder.layer_searches:
            self.search.tell(batch)
            return
        loop_search, batch_count = builder.latest_loop, builder.latest_loop.batch_count
        layers = builder.layer_searches.values()
        is_auxiliary = any(getattr(layer, "has_auxiliary_batch", False) for layer in layers)
        self.search.tell(batch)
        if loop_search.batch_count == batch_count and not is_auxiliary:
            builder.finished_generation_count += 1
        self._read_reports()

    def inject(self, evaluations: Evaluations, loop_rows: Evaluations | None = None) -> None:
        """Pass evaluations that belong to no batch to the layers, and `loop_rows` to the loop."""
        for search in list(self.builder.layer_searches.values()):
            if hasattr(search, "inject"):
                search.inject(evaluations)
        self.builder.latest_loop.inject(loop_rows or evaluations)
        self._read_reports()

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
        loop, context = self.builder.latest_loop.loop, self._get_current_context()
        for key in sorted(loop.inactive_keys):
            slot = get_slot_of_key(key)
            if registry.slots[slot].required_for and is_slot_active(slot, context):
                loop.activate_part(key)

    def get_active_labels(self) -> dict[str, str]:
        """Return the formatted parts of each slot that is in use, except the terminators."""
        context, loop = self._get_current_context(), self.builder.latest_loop.loop
        labels = {
            slot: label
            for slot, label in context.composition.labels.items()
            if slot not in loop.inactive_keys and is_slot_active(slot, context)
        }
        for key, part in loop.parts.items():
            is_active = "." in key and key not in loop.inactive_keys
            if is_active and (slot := get_slot_of_key(key)) != "terminator":
                label = format_part(slot, part)
                labels[slot] = f"{labels[slot]}, {label}" if slot in labels else label
        return {slot: labels[slot] for slot in registry.slots if slot in labels}

    def restart(self, initial: InitialDistribution, sigma: float) -> None:
        """Replace all searches, and keep the counts. The first loop starts with `sigma`."""
        builder, self.context = self.builder, attrs.evolve(self.context, initial=initial)
        builder.finished_generation_count = self.generation
        builder.resume_point = initial._replace(sigma=sigma), self.context.popsize
        del builder.latest_loop
        self._start_search()

    def reset(self, initial: InitialDistribution) -> None:
        """Begin a new run. Without layers, the loop is reused, which is much faster."""
        self.tracker.clear()
        context = self.context = attrs.evolve(self.context, initial=initial)
        builder, self.builder.resume_point = self.builder, None
        is_single_loop = self.search is builder.latest_loop and not self.tracker.archive
        if is_single_loop and builder.latest_loop.steady_state.sampled_generation < 0:
            slots = self.state.filled_slots
            state = State(context.domain, initial, context.popsize, context.status, slots)
            builder.latest_loop.loop.start(state)
            builder.latest_loop.batch_points = None
        else:
            self.tracker.archive = None
            self._start_search()
        builder.finished_generation_count, builder.run_count = 0, 1

    def _start_search(self) -> None:
        builder, context, loop_count = self.builder, self.context, self.builder.loop_count
        if context.composition.needs("archive") and not self.tracker.archive:
            self.tracker.archive = Archive(len(context.initial.point))
        self.inverse_hessian, self.layer_row_count = InverseHessian(), 0
        self.search = builder.create_search(context)
        if builder.loop_count == loop_count:  # no layer has started a loop, but `state` needs one
            builder.create_search(attrs.evolve(context, layer_slots=()))
        self._read_reports()

    def _read_reports(self) -> None:
        tracker, recommendation = self.tracker, None
        for report in self.reports:
            tracker.is_noisy |= report.is_noisy
            recommendation = recommendation or report.recommendation
            if report.inverse_hessian.value < self.inverse_hessian.value:
                self.inverse_hessian = report.inverse_hessian
        if recommendation and recommendation is not tracker.recommendation:
            tracker.set_recommendation(recommendation)

    def _get_current_context(self) -> SearchContext:
        return attrs.evolve(self.context, composition=self.builder.composition)

    def _validate_points(self, points: Points) -> Points:
        """Layers do not pass through the boundary handler, so their points are checked here."""
        points, bounds = np.asarray(points, dtype=float), self.point_bounds
        has_shape = points.shape[1:] == bounds.lower.shape and len(points)
        if not has_shape or (self.has_bounds and not bounds.contains_points(points)):
            raise PartError(
                f"A search from wrap_search must ask for a (k, {len(bounds.lower)}) array of "
                f"points within the bounds, got {points!r:.300}. Clip them to "
                "inner.domain.lower and inner.domain.upper."
            )
        return points

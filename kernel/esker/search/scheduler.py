"""Ask the phases of a schedule for points, in order of priority, and return their results."""

import math
from collections.abc import Iterator, Sequence, Sized

import attrs
import numpy as np

from esker.composition.schedule import ScheduledPart
from esker.core.types import Points, Stop
from esker.errors import PartError
from esker.search.batch import Batch
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.phase_run import PhaseRun
from esker.search.protocol import SearchReport, Start

# Batches in a row whose points were all evaluated before: in all, and until the next phase starts.
MAX_EMPTY_BATCH_COUNT, MAX_EMPTY_PHASE_BATCH_COUNT = 100, 20
UNSUPPORTED = Stop("schedule", "No phase of the schedule supports this problem.", success=False)

type Selection = tuple[Batch, Sequence[int]]  # some rows of a batch
type Result = tuple[Batch | None, Sequence[int], Evaluations]


class Scheduler:
    """Each request goes to the first eligible phase that has points, down to a sequential one."""

    phases: list[PhaseRun]  # those whose slots are active

    def __init__(self, context: SearchContext, schedule: list[ScheduledPart]) -> None:
        self.requested_context = self.context = attrs.evolve(
            context, scheduler=self, signals={"stop": None}
        )
        self.all_phases = [PhaseRun(entry, self.context) for entry in schedule]
        self.stop: Stop | None = None
        self.remaining_budget = math.inf  # during a proposal
        if context.start and context.start.is_resumed:
            for phase in self.all_phases[:-1]:
                if getattr(phase.part, "runs_loop", False) and phase.remaining_count > 0:
                    break
                phase.is_finished = phase.is_sequential
        self._start_first_phases()

    @property
    def reports(self) -> list[SearchReport]:
        """Those of the current phases and their layers, the last phase's first."""
        started, last = (p for p in reversed(self.phases) if p.is_started), self.last_phase
        phases = [p for p in started if p is last or p.is_supervising or p.is_eligible()]
        sources = [*(phase.part, *phase.context.searches.values()) for phase in phases]
        reports = [getattr(s, "reports", None) or [getattr(s, "report", None)] for s in sources]
        return list(filter(None, [*group for group in reports]))

    @property
    def last_phase(self) -> PhaseRun | None:
        return next(
            (p for p in reversed(self.phases) if p.is_started and not p.is_supervising), None
        )

    def propose(self, count: int | None, remaining_budget: float) -> list[Selection]:
        """Return `count` rows whatever is pending, or with None the next batch of one phase."""
        self.remaining_budget, size = remaining_budget, self.context.batch_size
        selections, is_padding = list[Selection](), count is None
        if count is None:
            selections = self._select_rows(size, math.inf, is_padding=False)
            phase = selections[0][0].phase if selections else None
            is_free = phase and not (phase.has_barrier or phase.is_supervising)
            is_padded = phase and (self.is_padded or is_free)
            count = -len(selections[0][1]) % size if is_padded else 0
        while count > 0 and (new := self._select_rows(count, count, is_padding)):
            selections += new
            count -= len(new[0][1])
        return selections

    def observe(self, results: list[Result]) -> None:
        counts = self.context.builder.evaluation_counts
        for batch, rows, evaluations in results:
            owner = batch and batch.owner
            if batch:
                counts[batch.phase.label] = counts.get(batch.phase.label, 0) + len(rows)
            if batch and owner:
                batch.deliver_results(rows, evaluations)
            for phase in self.phases:
                if phase is not owner and phase.is_started and not phase.is_finished:
                    source = owner and owner.label
                    phase.call_hook("observe_other_results", evaluations=evaluations, source=source)
        self.update_stop()

    def cancel(self, batch: Batch, row: int) -> bool:
        """Withdraw a row. Return False if its batch needs it, so that it must be issued again."""
        if owner := batch.owner:
            if owner.needs_whole_batches:
                return False
            batch.cancel_rows([row])
            owner.pending_count -= 1
        self.context.issued_counts[batch.phase.label] -= 1
        return True

    def summarize(self, end: int | None = None) -> Start:
        """Return the summary of the last phase before `end`, or sigma0 around the best point."""
        if start := self.requested_context.start:  # no search has used it yet
            return start
        for phase in reversed(self.phases[:end]):
            if phase.is_started and (summary := phase.call_hook("summarize_search")) is not None:
                if not isinstance(summary, Start):
                    raise PartError(
                        f"summarize_search of {phase.label} must return an esker.Start, got "
                        f"{summary!r:.200}."
                    )
                return summary
        initial, best_point = self.context.initial, self.context.status.best_point
        return Start(initial if best_point is None else initial.move_to(best_point))

    def discard_phases(self, first_index: int = 0) -> None:
        """The results of their pending points will belong to no phase."""
        for index, phase in enumerate(self.all_phases[first_index:], first_index):
            phase.is_discarded = True
            self.all_phases[index] = PhaseRun(phase.scheduled, self.context)
        self.context.builder.release_loop()

    def update_stop(self) -> None:
        """The run ends with its last search, or when another phase has a stop."""
        self._restart_phases()
        others = (p.part for p in self.phases if p.is_started and not p.is_sequential)
        stop = next(filter(None, (getattr(part, "stop", None) for part in others)), None)
        if not (stop or any(phase.is_eligible() for phase in self.searches)):
            last = self.last_phase
            stop = last.stop if last and last.is_applicable() else UNSUPPORTED
        self.stop = self.context.signals["stop"] = stop
        for phase in self.phases if stop else ():
            if phase.phase.after and phase.is_eligible():
                self._start_phase(phase)
            if (report := phase.report) and report.defers_stop and phase.is_applicable():
                self.stop = None

    def configure_context(self) -> SearchContext:
        context = self.requested_context
        for phase in self.all_phases:
            context = phase.call_hook("configure_search", context=context) or context
        return context

    def _restart_phases(self) -> bool:
        """Restart the phases after one whose report requests it. Return whether one did."""
        for phase in self.phases:
            if (report := phase.report) and report.restarts_later_phases:
                report.restarts_later_phases = False
                self.discard_phases(self.all_phases.index(phase) + 1)
                self._start_first_phases()
                return True
        return False

    def _configure_phases(self) -> None:
        context = self.context = self.configure_context()
        self.phases = [phase for phase in self.all_phases if context.is_slot_active(phase.slot)]
        searches = [phase for phase in self.phases if not phase.is_supervising]
        # A concurrent phase that precedes a sequential one only interrupts it.
        end = max((i for i, phase in enumerate(searches) if phase.is_sequential), default=0)
        self.searches = [p for i, p in enumerate(searches) if p.is_sequential or i >= end]
        self.filters = [
            phase
            for phase in self.phases
            if phase.has_hook("repair_points") or phase.has_hook("select_new_rows")
        ]
        self.is_padded = any("padding" in getattr(p.part, "provides", ()) for p in self.phases)
        for phase in self.phases:
            phase.context = phase.context if phase.is_started else context

    def _start_first_phases(self) -> None:
        """Start up to the first search now, so that it can reject the problem at once."""
        self._configure_phases()
        for phase in self._iterate_eligible_phases():
            self._start_phase(phase)
            if not phase.is_supervising:
                break

    def _start_phase(self, phase: PhaseRun) -> None:
        if phase.is_started:
            return
        start = self.requested_context.start
        if not phase.is_supervising:
            index = self.phases.index(phase)
            if start is None and self.context.status.evaluation_count:
                start = self.summarize(index)
            for earlier in self.phases[:index]:
                earlier.is_finished |= earlier.is_sequential
            is_used = phase.has_hook("summarize_search") and not (start and start.is_resumed)
            if phase.is_sequential or is_used:
                self.requested_context = attrs.evolve(self.requested_context, start=None)
            if phase.is_sequential:
                self.context.builder.release_loop()
            self._configure_phases()
        phase.start(attrs.evolve(self.context, start=start))

    def _iterate_eligible_phases(self) -> Iterator[PhaseRun]:
        for phase in self.phases:
            if phase.is_eligible():
                yield phase
                if phase.is_sequential:
                    return
        last = self.last_phase  # the user may continue beyond a stop
        if last and last.is_sequential and last.remaining_count > 0 and not last.is_finished:
            yield last

    def _select_rows(self, count: int, max_count: float, is_padding: bool) -> list[Selection]:
        """Return rows of one batch, or none."""
        for attempt in range(MAX_EMPTY_BATCH_COUNT + 1):
            batch, limit = self._find_batch(count, is_padding)
            if batch is None:
                break
            if not batch.unissued_rows and attempt == MAX_EMPTY_BATCH_COUNT and not is_padding:
                batch = Batch(batch.phase, None, batch.points, [])  # only repeats are left
            phase, size = batch.phase, int(min(limit, max_count, len(batch.unissued_rows)))
            rows, batch.unissued_rows = batch.unissued_rows[:size], batch.unissued_rows[size:]
            if batch.owner:
                phase.pending_count += size
                phase.open_batch = batch if batch.unissued_rows else None
            if size:
                counts = self.context.issued_counts
                counts[phase.label] = counts.get(phase.label, 0) + size
                self.remaining_budget -= size
                if self.context.builder.needs_archive:
                    archive = phase.archive
                    archive.pending_points = np.vstack((archive.pending_points, batch.points[rows]))
                return [(batch, rows)]
            if attempt >= MAX_EMPTY_PHASE_BATCH_COUNT and phase in self.searches[:-1]:
                phase.is_finished |= phase.is_sequential
            self.update_stop()
        return []

    def _find_batch(self, count: int, is_padding: bool) -> tuple[Batch | None, float]:
        """Return a batch, and how many of its rows may be issued."""
        unreserved_count, phase = self.remaining_budget, None
        for phase in self._iterate_eligible_phases():
            if (limit := min(unreserved_count, phase.remaining_count)) <= 0:
                return None, 0
            if phase.open_batch:
                return phase.open_batch, limit
            if not (phase.has_barrier and (is_padding or phase.pending_count)):
                if batch := self._request_batch(phase, int(min(count, limit))):
                    return batch, limit
                if self._restart_phases():
                    return self._find_batch(count, is_padding)
                if phase.is_sequential and not phase.pending_count:
                    phase.is_finished = True
                    self.update_stop()
                    return self._find_batch(count, is_padding)
            unreserved_count -= report.reserved_evaluation_count if (report := phase.report) else 0
        if phase and phase.is_sequential and (last := self.last_phase):  # it awaits its results
            return Batch(last, None, last.context.sample_extra_points(), self.filters), limit
        if not (is_padding or any(other.pending_count for other in self.phases)):
            for other in self.searches:
                other.is_finished |= other.is_started
            self.update_stop()
        return None, 0

    def _request_batch(self, phase: PhaseRun, count: int) -> Batch | None:
        if not phase.is_started:
            self._start_phase(phase)
            if phase.stop:  # `until` holds already
                return None
        points = phase.call_hook("propose_points", count=count, first_id=phase.next_id)
        if points is None or (isinstance(points, Sized) and not len(points)):
            return None
        batch = Batch(phase, phase.next_id, points, self.filters)
        batch.seeds = getattr(phase.part, "seeds", None)
        phase.next_id += len(batch.points)
        if batch.omitted_rows:
            batch.deliver_results((), None)
        return batch


def join_points(selections: list[Selection], width: int) -> Points:
    blocks = [b.points if len(rows) == len(b.points) else b.points[rows] for b, rows in selections]
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty((0, width)), *blocks])


def split_results(selections: list[Selection], evaluations: Evaluations) -> list[Result]:
    if len(selections) == 1:
        return [(*selections[0], evaluations)]
    results, start = list[Result](), 0
    for batch, rows in selections:
        results.append((batch, rows, evaluations[start : start + len(rows)]))
        start += len(rows)
    return results

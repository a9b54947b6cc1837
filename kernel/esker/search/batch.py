"""The points from one call of a proposer, on their way through the filters and back."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from esker.core.types import Points, Rows
from esker.errors import PartError
from esker.search.evaluations import Evaluations
from esker.search.phase_run import PhaseRun


class Batch:
    """Row i is the point `first_id + i` of `phase`. Extra points have no `first_id`."""

    seeds: Rows | None = None
    omitted_rows: Sequence[int] = ()  # that the archive answers
    results: Sequence[Evaluations] = ()  # not delivered yet; their ids are rows

    def __init__(
        self, phase: PhaseRun, first_id: int | None, points: Any, filters: list[PhaseRun]
    ) -> None:
        self.phase, self.first_id, self.filters = phase, first_id, filters
        if not getattr(phase.part, "keeps_bounds", False):
            points = _validate_points(phase, points)
        self.proposed_points = self.points = points  # before and after `repair_points`
        self.unissued_rows: Sequence[int] = range(len(points))
        for other in filters:
            if (repaired := other.call_hook("repair_points", points=self.points)) is not None:
                self.points = repaired
            elif phase.is_supervising:  # it may repeat a point on purpose
                continue
            elif (rows := other.call_hook("select_new_rows", points=self.points)) is not None:
                self.omitted_rows = sorted(set(self.unissued_rows) - set(rows))
                self.unissued_rows = rows
        self.missing_count = len(self.unissued_rows)

    @property
    def owner(self) -> PhaseRun | None:
        """The phase that awaits the results."""
        return None if self.first_id is None or self.phase.is_discarded else self.phase

    def deliver_results(self, rows: Sequence[int], evaluations: Evaluations | None) -> None:
        """Pass results to the owner, or keep them until a whole batch is complete."""
        phase, tables = self.phase, list(self.results)
        if evaluations:
            columns = evaluations.constraints, evaluations.outputs, evaluations.details
            tables.append(Evaluations(rows, evaluations.points, evaluations.values, *columns))
        self.missing_count -= len(rows)
        phase.pending_count -= len(rows)
        if self.missing_count and phase.needs_whole_batches:
            self.results = tables
            return
        tables, self.results = tables + self._look_up_omitted_rows(), ()
        if not tables:
            return
        table = tables[0] if len(tables) == 1 else Evaluations.concatenate(tables).sort_by_id()
        table = table.fill_constraints(phase.context.ordering.layout.size)
        for other in self.filters:
            if other.has_hook("penalize_results"):
                points = self.proposed_points[table.ids]
                table = other.call_hook("penalize_results", evaluations=table, points=points)
        assert self.first_id is not None
        table.ids = [self.first_id + row for row in table.ids]
        phase.call_hook("observe_results", evaluations=table)

    def cancel_rows(self, rows: Sequence[int]) -> None:
        assert self.first_id is not None
        self.phase.call_hook("cancel_points", ids=[self.first_id + row for row in rows])

    def _look_up_omitted_rows(self) -> list[Evaluations]:
        """A row that repeats a pending point is cancelled, or in a whole batch is a failure."""
        rows, self.omitted_rows, phase = self.omitted_rows, (), self.phase
        if rows and not phase.needs_whole_batches:
            is_known = map(phase.archive.has_result, phase.space.compute_keys(self.points[rows]))
            known_rows = [row for row, flag in zip(rows, is_known, strict=True) if flag]
            self.cancel_rows(sorted(set(rows) - set(known_rows)))
            rows = known_rows
        return [attrs.evolve(phase.archive.look_up(self.points[rows]), ids=rows)] if rows else []


def _validate_points(phase: PhaseRun, points: Any) -> Points:
    """They do not pass through the boundary handler, so they are checked here."""
    space, requirement = phase.space, f"a (k, {len(phase.lower)}) array of finite numbers"
    try:
        array = np.array(points, dtype=float)  # a copy, since the part may reuse its buffer
    except TypeError, ValueError:
        array = np.empty(0)
    if array.shape[1:] == phase.lower.shape and np.isfinite(array).all():
        if space.is_within_bounds(array):
            return space.round_labels(array)  # type: ignore[no-any-return]
        requirement = "points within the bounds `lower` and `upper`"
    raise PartError(f"The phase {phase.label} must propose {requirement}, got {points!r:.300}.")

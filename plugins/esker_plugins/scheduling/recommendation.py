"""The result of a noisy run: the distribution's mean, with an unbiased estimate of its value."""

import math
import time
from collections.abc import Sequence

import numpy as np

from esker import (
    Evaluations,
    LoopSearch,
    Points,
    Recommendation,
    SearchContext,
    SearchReport,
    Vector,
    clip,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.regression.robust import MAX_ROW_COUNT, estimate_step_to_minimum
from esker_plugins.scheduling.estimate import Estimate

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 3, 400  # evaluations for one estimate
SHORT_RUN_SAMPLE_COUNT = 10  # a short run's final estimate exceeds `share`, up to this
SHORT_RUN_FRACTIONS = (1 / 16, 1 / 4)  # and stays between these fractions of the run
MIN_TARGET_SAMPLE_COUNT = 30  # for an estimate that can reach the target
INTERIM_GAP = 30  # evaluations between interim estimates, besides a third of the run
MAX_REGRESSION_DIMENSION = 100
MAX_STANDARDIZED_DISTANCE = 1e6


@stateful(
    "recommender.fresh-estimate",
    "context report loop_search first_row batch_size pending final interim finished_run "
    "target_candidate best_previous next_evaluation feasible_points is_mean_feasible",
    version=2,
)
@part
class MeanRecommender:
    """With a noise handler, recommend the mean, and use a few evaluations to estimate its value.

    The best sample's value has selection bias. These evaluations do not affect the choice of the
    point, so their average is unbiased. There is a final estimate, and an interim one each time the
    evaluation count has grown by a third, so that an interrupted run has a result too.
    """

    share: float = fields.number(
        0.03, "The fraction of the evaluations for the final estimate.", above=0, at_most=0.5
    )
    fit: bool = fields.flag(
        False, "Move the mean to the minimum of a quadratic, if one fits the samples."
    )

    slot = "recommender"
    requires = ("one-objective",)
    is_auxiliary = True  # its batches are no generations

    @property
    def needs(self) -> dict[str, str]:
        return {"archive": "it fits the quadratic to the samples"} if self.fit else {}

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.report = context, SearchReport(is_noisy=True, defers_stop=True)
        context.signals["is_estimated_by_repeats"] = True
        self.loop_search: LoopSearch | None = None  # whose mean is recommended
        self.first_row = 0  # of that loop, in the archive
        self.batch_size = context.popsize  # of the search's latest batch
        self.pending: dict[int, Estimate] = {}  # by the ids of its evaluations
        self.final: Estimate | None = None
        self.interim: Estimate | None = None  # the latest, until its loop is compared
        self.finished_run: Estimate | None = None  # after a restart, until it is evaluated
        self.target_candidate: Estimate | None = None  # an interim estimate below the target
        self.best_previous: Estimate | None = None  # among the earlier loops
        self.next_evaluation = context.status.evaluation_count
        self.feasible_points: Points | None = None  # of the latest batch that had any
        self.is_mean_feasible = True  # assumed while there are no constraints or failures

    @hookimpl
    def propose_points(self, first_id: int) -> Points | None:
        self._track_latest_loop()
        status, reserve = self.context.status, self._compute_reserve()
        remaining_budget = status.budget - status.issued_count
        unreserved_count = (
            remaining_budget - reserve - (1 if self.context.is_async else self.batch_size)
        )
        count = self.share * status.evaluation_count / 4
        count = int(min(max(MIN_SAMPLE_COUNT, count), MAX_SAMPLE_COUNT))
        is_due = status.evaluation_count >= self.next_evaluation
        is_stopped = self.context.signals["stop"] is not None
        is_near_deadline = status.deadline - time.monotonic() < 2 * self.share * status.max_time
        self.report.reserved_evaluation_count = reserve
        if is_stopped or is_near_deadline or unreserved_count < 0:
            estimate = self.final = self.final or self._create_final_estimate()
            count = reserve if is_stopped else MAX_SAMPLE_COUNT
            count = MIN_SAMPLE_COUNT if is_near_deadline or estimate.missing_count else count
        elif self.finished_run and not self.finished_run.missing_count:
            estimate = self.finished_run
            count = int(min(2 * count + SHORT_RUN_SAMPLE_COUNT, unreserved_count))
        elif (
            self.target_candidate
            and not self.pending
            and unreserved_count >= MIN_TARGET_SAMPLE_COUNT
        ):
            estimate, count = Estimate(self.target_candidate.point), MIN_TARGET_SAMPLE_COUNT
        elif is_due and unreserved_count >= count:
            estimate = Estimate(self._choose_point())
        else:
            return None
        count = int(max(1, min(count, remaining_budget)))
        estimate.missing_count += count
        self.pending |= dict.fromkeys(range(first_id, first_id + count), estimate)
        self._schedule_next_estimate()
        return np.tile(estimate.point, (count, 1))

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        estimate = self.pending[evaluations.ids[0]]  # they belong to one batch
        estimate.add_evaluations(evaluations)
        self.cancel_points(evaluations.ids)

    @hookimpl
    def cancel_points(self, ids: Sequence[int]) -> None:
        for point_id in ids:
            estimate = self.pending.pop(point_id)
            estimate.missing_count -= 1
            if not estimate.missing_count or (estimate is self.final and point_id == ids[-1]):
                self._finish_estimate(estimate)

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, source: str | None) -> None:
        context, constraints = self.context, evaluations.constraints
        if source is None:
            return
        if not (context.is_async and self.final and self.final.missing_count):
            self.final, self.report.defers_stop = None, True
        self.batch_size, is_usable = len(evaluations), evaluations.values < np.inf
        self.is_mean_feasible = constraints is None and bool(is_usable.all())
        if constraints is not None:
            violation = np.where(is_usable, context.ordering.compute_violation(constraints), np.inf)
            is_usable &= violation == (violation.min() if context.status.best_violation else 0)
        if is_usable.any():
            self.feasible_points = evaluations.points[is_usable]
        self._track_latest_loop()

    def _track_latest_loop(self) -> None:
        """After a restart, estimate the value at which the last run ended."""
        context, loop_search = self.context, self.context.latest_loop
        if loop_search is None or loop_search is self.loop_search:
            return
        if self.loop_search:
            self.finished_run = Estimate(self._choose_point())
        elif context.status.constraint_layout.size and self.feasible_points is not None:
            # The loop continues an earlier phase's search, but may fail to match its feasibility.
            self.finished_run = Estimate(loop_search.state.initial.point)
        else:
            self.interim = None
        archive = context.status.archive
        self.first_row = archive.row_count if archive and self.loop_search else 0
        self.loop_search, self.feasible_points = loop_search, None

    def _compute_reserve(self) -> int:
        """Return the number of evaluations for the final estimate."""
        status, (low, high) = self.context.status, SHORT_RUN_FRACTIONS
        length = min(status.budget, MAX_SAMPLE_COUNT / self.share / low)
        length = status.evaluation_count if self.context.signals["stop"] else length
        min_count = min(max(low * length, MIN_SAMPLE_COUNT), SHORT_RUN_SAMPLE_COUNT, high * length)
        return int(min(max(self.share * length, min_count, 1), MAX_SAMPLE_COUNT))

    def _finish_estimate(self, estimate: Estimate) -> None:
        if estimate is self.finished_run:
            self.best_previous = self._select_best(self.best_previous, estimate)
            self.finished_run = self.interim = None
        elif estimate is not self.final:
            self.interim = estimate
        elif not estimate.missing_count:
            self.report.defers_stop = False
        if estimate is self.final and estimate.values:
            self._recommend_estimate(estimate)
        elif best := self._select_best(self.interim, self.best_previous):
            self._recommend_estimate(best)
        self._schedule_next_estimate()

    def _schedule_next_estimate(self) -> None:
        self.next_evaluation = self.context.status.issued_count * 4 // 3 + INTERIM_GAP

    def _recommend_estimate(self, estimate: Estimate) -> None:
        value, error, constraints = estimate.compute_statistics()
        is_reliable = len(estimate.values) >= MIN_TARGET_SAMPLE_COUNT
        margin = 3 * error if is_reliable else math.inf
        self.report.recommendation = Recommendation(
            estimate.point, value, error, constraints, margin
        )
        is_candidate = value <= self.context.status.target and not is_reliable
        self.target_candidate = estimate if is_candidate and not self.target_candidate else None

    def _create_final_estimate(self) -> Estimate:
        best = self._select_best(self.interim, self.best_previous)
        if best is not None and best is self.best_previous:
            return Estimate(best.point)
        if self.finished_run:  # the current loop has only just started
            return Estimate(self.finished_run.point)
        return Estimate(self._choose_point())

    def _choose_point(self) -> Vector:
        """Return the mean, or the nearest feasible sample if the mean may be infeasible or fail."""
        space, loop_search, candidates = self.context.space, self.loop_search, self.feasible_points
        if loop_search is None:
            return self.context.summarize().distribution.point
        point: Vector = loop_search.get_mean_point()
        if candidates is None or self.is_mean_feasible:
            is_small = len(point) <= MAX_REGRESSION_DIMENSION and not space.is_discrete
            point = (
                self._refine_by_regression(loop_search, point) if self.fit and is_small else point
            )
            return space.find_feasible_point(point)  # type: ignore[no-any-return]
        n, deviations = loop_search.state.n, loop_search.state.deviations
        squared_distances = (((candidates[:, :n] - point[:n]) / deviations) ** 2).sum(axis=1)
        label_distances = (candidates[:, n:] != point[n:]).sum(axis=1)
        nearest: Vector = candidates[np.lexsort((squared_distances, label_distances))[0]]
        return nearest

    def _refine_by_regression(self, loop_search: LoopSearch, point: Vector) -> Vector:
        state, archive = loop_search.state, self.context.status.archive
        rows = archive.get_rows_since(max(self.first_row, archive.row_count - MAX_ROW_COUNT))
        if not len(rows):
            return point
        z = state.model.whiten((rows.points - point) / state.scale)
        is_usable = (abs(z).max(axis=1) < MAX_STANDARDIZED_DISTANCE) & (
            abs(rows.values) < MAX_FITTED_VALUE
        )
        step = estimate_step_to_minimum(z[is_usable], rows.values[is_usable])
        refined = point + state.scale * state.model.transform(step[None])[0]
        return clip(refined, state.lower, state.upper)

    def _select_best(self, *estimates: Estimate | None) -> Estimate | None:
        def get_key(estimate: Estimate) -> tuple[float, float]:
            value, _, constraints = estimate.compute_statistics()
            return self.context.ordering.get_key(value, constraints)

        return min((each for each in estimates if each and each.values), key=get_key, default=None)

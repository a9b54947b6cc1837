"""The result of a noisy run: the distribution's mean, with an unbiased estimate of its value."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from esker import (
    Evaluations,
    Points,
    Recommendation,
    Rows,
    Search,
    SearchContext,
    SearchReport,
    Stop,
    Vector,
    clip,
    fields,
    hookimpl,
    part,
    stateful,
    supports_async,
)
from esker_plugins.regression.robust import estimate_step_to_minimum
from esker_plugins.scheduling.estimate import Estimate
from esker_plugins.scheduling.points import match_rows

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 3, 400  # evaluations for one estimate
MIN_TARGET_SAMPLE_COUNT = 30  # for an estimate that can reach the target
MAX_MODEL_ESTIMATE_EVALUATION = 100  # until then, a model's prediction replaces interim estimates
MAX_REGRESSION_ROW_COUNT = 20_000


@stateful("recommender.fresh-estimate")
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

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return RecommendationSearch(inner, self.share, self.fit)


@stateful(
    "noise.recommendation-search",
    "inner fraction search stop report loop_search samples deferred_batch pending_estimate "
    "final_estimate next_estimate_evaluation interim_estimate finished_run_estimate "
    "target_candidate best_previous_estimate feasible_points is_mean_feasible "
    "deferred_seeds unissued_count missing_count",
)
class RecommendationSearch:
    """Insert batches that estimate a point's value between those of the inner search."""

    def __init__(self, inner: SearchContext, fraction: float, use_regression: bool) -> None:
        is_continuous = not (inner.domain.grid or inner.domain.choices)
        use_regression = use_regression and is_continuous and len(inner.initial.mean) <= 100
        self.samples: list[Points] | None = [] if use_regression else None  # the value is last
        self.inner, self.fraction = inner, fraction
        self.search: Any = inner()
        self.stop: Stop | None = None
        self.report = SearchReport(is_noisy=True)
        self.loop_search = inner.latest_loop
        self.deferred_batch: Points | None = None  # of the inner search
        self.pending_estimate: Estimate | None = None  # to which the current batch belongs
        self.final_estimate: Estimate | None = None
        self.next_estimate_evaluation = inner.status.evaluation_count
        self.interim_estimate: Estimate | None = None  # the latest, until its loop is compared
        self.finished_run_estimate: Estimate | None = None  # after a restart, until evaluated
        self.target_candidate: Estimate | None = None  # an interim estimate below the target
        self.best_previous_estimate: Estimate | None = None  # among the earlier loops
        self.feasible_points: Points | None = None  # of the latest batch that had any
        self.is_mean_feasible = True  # assumed while there are no constraints or failures
        self.deferred_seeds: Rows | None = None
        self.unissued_count = self.missing_count = 0  # of `pending_estimate`, without barriers

    @property
    def has_auxiliary_batch(self) -> bool:
        return self.pending_estimate is not None

    @property
    def supports_async(self) -> bool:
        return supports_async(self.search)

    def ask(self) -> Points:
        if self.deferred_batch is None:
            self.deferred_batch = self.search.ask()
            self.deferred_seeds = self.inner.latest_loop.seeds
        count = self._plan_estimate(len(self.deferred_batch))
        estimate = self.pending_estimate
        self.inner.latest_loop.seeds = None if estimate else self.deferred_seeds
        return np.tile(estimate.point, (count, 1)) if estimate else self.deferred_batch

    def tell(self, evaluations: Evaluations) -> None:
        if (estimate := self.pending_estimate) is None:
            self.deferred_batch = self.final_estimate = None
            self._tell_inner_search(evaluations, self.search.tell)
        else:
            estimate.add_evaluations(evaluations)
            self._finish_estimate(estimate)

    def ask_async(self, count: int) -> Points:
        status, blocks = self.inner.status, []
        # Repeats that are cancelled or lost must not block later estimates.
        is_overdue = status.evaluation_count >= self.next_estimate_evaluation
        if self.pending_estimate and is_overdue and self.final_estimate is None:
            self._finish_estimate(self.pending_estimate)
        spare_count = status.budget - status.issued_count - self._compute_reserve()
        if self.pending_estimate is None or self._is_ending(spare_count - 1):
            self.unissued_count = self.missing_count = self._plan_estimate(1)
            if self.pending_estimate:
                self._schedule_next_estimate()
        if estimate := self.pending_estimate:
            is_final = estimate is self.final_estimate
            repeat_count = count if is_final else min(count, self.unissued_count)
            self.unissued_count -= repeat_count
            blocks.append(np.tile(estimate.point, (repeat_count, 1)))
            count, spare_count = count - repeat_count, spare_count - repeat_count
        if search_count := int(max(0, min(count, spare_count))):
            blocks.append(self.search.ask_async(search_count))
        if count > search_count:  # the rest belongs to the final estimate
            self.pending_estimate = self.final_estimate = self._get_final_estimate()
            blocks.append(np.tile(self.final_estimate.point, (count - search_count, 1)))
        return np.concatenate(blocks)

    def tell_async(self, evaluations: Evaluations) -> None:
        self.deferred_batch = None
        if estimate := self.pending_estimate:
            is_repeat = match_rows(self.inner.domain, evaluations.points, estimate.point)
            if is_repeat.any():
                estimate.add_evaluations(evaluations[is_repeat])
                evaluations = evaluations[~is_repeat]
                self.missing_count -= int(is_repeat.sum())
                if estimate is self.final_estimate:
                    is_complete = len(estimate.values) >= self._compute_reserve()
                    self.stop = self.search.stop if is_complete or not estimate.values else None
                    if estimate.values:
                        self._recommend_estimate(estimate)
                elif self.missing_count <= 0:
                    self._finish_estimate(estimate)
        if len(evaluations):
            self._tell_inner_search(evaluations, self.search.tell_async)

    def _compute_reserve(self) -> int:
        """Return the number of evaluations for the final estimate."""
        status, fraction = self.inner.status, self.fraction
        length = min(status.budget, 10 * MAX_SAMPLE_COUNT / fraction)
        length = status.evaluation_count if self.search.stop else length
        min_count = min(max(length / 16, MIN_SAMPLE_COUNT), 10, length / 4)
        return int(min(max(fraction * length, min_count, 1), MAX_SAMPLE_COUNT))

    def _is_late(self) -> bool:
        status = self.inner.status
        return status.deadline - time.monotonic() < 2 * self.fraction * status.max_time

    def _is_ending(self, spare_count: float) -> bool:
        return self.search.stop is not None or self._is_late() or spare_count < 0

    def _plan_estimate(self, batch_size: int) -> int:
        """Set `pending_estimate` if one must precede the next batch, and return its size."""
        status, reserve = self.inner.status, self._compute_reserve()
        evaluation_count = status.evaluation_count
        remaining_budget = status.budget - status.issued_count
        interim_count = int(
            min(max(MIN_SAMPLE_COUNT, self.fraction * evaluation_count / 4), MAX_SAMPLE_COUNT)
        )
        self.report.reserved_evaluation_count = reserve
        spare_count = remaining_budget - batch_size - reserve
        is_due = evaluation_count >= self.next_estimate_evaluation and not self._uses_prediction()
        if self._is_ending(spare_count):
            estimate = self.final_estimate = self._get_final_estimate()
            count = reserve if self.search.stop else MAX_SAMPLE_COUNT
            count = MIN_SAMPLE_COUNT if self._is_late() else count
        elif self.finished_run_estimate:
            estimate = self.finished_run_estimate
            count = max(1, int(min(2 * interim_count + 10, spare_count)))
        elif self.target_candidate and spare_count >= MIN_TARGET_SAMPLE_COUNT:
            estimate, count = Estimate(self.target_candidate.point), MIN_TARGET_SAMPLE_COUNT
        elif is_due and spare_count >= interim_count:
            estimate, count = Estimate(self._choose_point()), interim_count
        else:
            return 0
        self.pending_estimate = estimate
        return int(max(1, min(count, remaining_budget)))

    def _uses_prediction(self) -> bool:
        """Return whether repeats are too expensive for an interim estimate."""
        is_early = self.inner.status.evaluation_count < MAX_MODEL_ESTIMATE_EVALUATION
        return is_early and getattr(self.search, "has_model", False)

    def _finish_estimate(self, estimate: Estimate) -> None:
        if estimate is self.finished_run_estimate:
            self.best_previous_estimate = self._select_best(self.best_previous_estimate, estimate)
            self.finished_run_estimate = self.interim_estimate = None
        elif estimate is not self.final_estimate:
            self.interim_estimate = estimate
        else:
            self.stop = self.search.stop
        if estimate is self.final_estimate and estimate.values:
            self._recommend_estimate(estimate)
        elif best := self._select_best(self.interim_estimate, self.best_previous_estimate):
            self._recommend_estimate(best)
        self.pending_estimate = None
        self._schedule_next_estimate()

    def _schedule_next_estimate(self) -> None:
        self.next_estimate_evaluation = self.inner.status.issued_count * 4 // 3 + 30

    def _recommend_estimate(self, estimate: Estimate) -> None:
        value, error, constraints = estimate.compute_statistics()
        is_reliable = len(estimate.values) >= MIN_TARGET_SAMPLE_COUNT
        margin = 3 * error if is_reliable else math.inf
        self.report.recommendation = Recommendation(
            estimate.point, value, error, constraints, margin
        )
        is_candidate = value <= self.inner.status.target and not is_reliable
        self.target_candidate = estimate if is_candidate and not self.target_candidate else None

    def _tell_inner_search(
        self, evaluations: Evaluations, tell: Callable[[Evaluations], None]
    ) -> None:
        points = evaluations.points
        inner, values, constraints = self.inner, evaluations.values, evaluations.constraints
        is_usable = values < np.inf
        self.is_mean_feasible = constraints is None and bool(is_usable.all())
        if constraints is not None:
            violation = np.where(is_usable, inner.ordering.compute_violation(constraints), np.inf)
            is_usable &= violation == (violation.min() if inner.status.best_violation else 0)
        if is_usable.any():
            self.feasible_points = points[is_usable]
        if self.samples is not None and self.is_mean_feasible:
            self.samples.append(np.column_stack((points, values)))
            if len(self.samples) % 64 == 0:
                self.samples = [np.concatenate(self.samples)[-MAX_REGRESSION_ROW_COUNT:]]
        tell(evaluations)
        if inner.latest_loop is not self.loop_search:  # a restart, or the model's hand-over
            # The loop continues the model's search, but may fail to match its feasibility.
            if not self._is_model_run() or constraints is not None:
                self.finished_run_estimate = Estimate(self._choose_point())
                self.samples = None if self.samples is None else []
            else:
                self.interim_estimate = None
            self.loop_search, self.feasible_points = inner.latest_loop, None
        elif self._uses_prediction() and self.final_estimate is None:
            prediction = self.search.estimate_best_point(is_evaluated=True)
            self.report.recommendation = prediction or self.report.recommendation

    def _get_final_estimate(self) -> Estimate:
        if self.final_estimate:
            return self.final_estimate
        best = self._select_best(self.interim_estimate, self.best_previous_estimate)
        if best is not None and best is self.best_previous_estimate:
            return Estimate(best.point)
        if self.finished_run_estimate:  # the current loop has only just started
            return Estimate(self.finished_run_estimate.point)
        return Estimate(self._choose_point())

    def _is_model_run(self) -> bool:
        return self.loop_search is getattr(self.search, "display_loop", None)

    def _choose_point(self) -> Vector:
        """Return the mean, or the nearest feasible sample if the mean may be infeasible or fail."""
        if self._is_model_run() and (prediction := self.search.estimate_best_point()):
            return np.asarray(prediction.point)
        point, candidates = self.loop_search.get_mean_point(), self.feasible_points
        if candidates is None or self.is_mean_feasible:
            return self._refine_by_regression(point) if self.samples else point
        n, deviations = self.loop_search.state.n, self.loop_search.state.deviations
        squared_distances = (((candidates[:, :n] - point[:n]) / deviations) ** 2).sum(axis=1)
        label_distances = (candidates[:, n:] != point[n:]).sum(axis=1)
        nearest: Vector = candidates[np.lexsort((squared_distances, label_distances))[0]]
        return nearest

    def _refine_by_regression(self, point: Vector) -> Vector:
        assert self.samples is not None
        samples = np.concatenate(self.samples)[-MAX_REGRESSION_ROW_COUNT:]
        state = self.loop_search.state
        z = state.model.whiten((samples[:, :-1] - point) / state.scale)
        is_usable = (abs(z).max(axis=1) < 1e6) & (abs(samples[:, -1]) < 1e100)
        step = estimate_step_to_minimum(z[is_usable], samples[is_usable, -1])
        refined = point + state.scale * state.model.transform(step[None])[0]
        return clip(refined, state.lower, state.upper)

    def _select_best(self, *estimates: Estimate | None) -> Estimate | None:
        def get_key(estimate: Estimate) -> tuple[float, float]:
            value, _, constraints = estimate.compute_statistics()
            return self.inner.ordering.get_key(value, constraints)

        return min((each for each in estimates if each and each.values), key=get_key, default=None)

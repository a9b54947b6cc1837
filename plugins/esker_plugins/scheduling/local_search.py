"""Multistart BFGS, which solves a smooth objective much sooner than an evolution strategy."""

import bisect
import math

import numpy as np

from esker import (
    Evaluations,
    InverseHessian,
    LoopSearch,
    Search,
    SearchContext,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.proposers.bfgs import Bfgs, BfgsResult
from esker_plugins.proposers.generator_search import GeneratorSearch
from esker_plugins.scheduling.convergence import ConvergenceCheck
from esker_plugins.scheduling.scheduler import (
    PhaseScheduler,
    schedule_phases,
    supports_local_search,
)

type BfgsPhase = GeneratorSearch[BfgsResult]


@stateful(
    "opening.bfgs",
    "initial local_loop bfgs_evaluation_count search_evaluation_count minima is_smooth "
    "best_search_value suspended_phase trial_start_evaluation initial_value value_before_trial "
    "convergence_check",
)
@part
class MultistartBfgs:
    """Run BFGS before the inner search, and again from random points if f is smooth.

    The inner search starts where the first BFGS run ends: with a small sigma if that run stalled
    while still moving, and otherwise with a larger popsize, since only another basin can be
    better. Later runs get more evaluations while their minima compete with the inner search's.
    If the first run stays within 0.8 sigma0 of x0, it may be in a shallow local minimum. The inner
    search then gets a trial run, and replaces BFGS if it finds a lower value.
    The part is inactive with noise, constraints or discrete variables.
    """

    share: float = fields.number(
        0.1, "Later BFGS evaluations per evaluation of the search, while it leads.", at_least=0
    )
    leading_share: float = fields.number(3.0, "The same ratio while BFGS leads.", at_least=0)
    growth: int = fields.count(2, "The factor on the inner search's initial popsize.")
    trial: int = fields.count(12, "The trial run's evaluations per variable.", at_least=0)
    is_known_smooth: bool = fields.flag(
        False, "Make later BFGS runs even if the first one, from the best point, stalls."
    )

    slot = "opening"

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return schedule_phases(self, inner)

    def supports_problem(self, inner: SearchContext) -> bool:
        return supports_local_search(inner)

    def on_start(self, scheduler: PhaseScheduler) -> None:
        self.initial, status = scheduler.inner.initial, scheduler.inner.status
        n = len(self.initial.mean)
        require_memory(n, 0)
        self.local_loop: LoopSearch | None = None  # the loop with a small sigma, while it runs
        self.bfgs_evaluation_count = 0  # without the first run
        self.search_evaluation_count = 0
        self.minima: list[float] = []  # of the BFGS runs, sorted
        self.is_smooth, self.best_search_value = False, math.inf
        self.suspended_phase: BfgsPhase | None = None  # the first run, during the trial run
        self.trial_start_evaluation = 8 * (n + 3) if self.trial else math.inf
        self.initial_value = self.value_before_trial = status.best_value
        self.convergence_check: ConvergenceCheck | None = None
        if status.best_point is None:
            self._start_bfgs(scheduler, self.initial.mean, None)
        else:
            self._start_bfgs(scheduler, status.best_point, status.best_value)

    def on_phase_batch(
        self, scheduler: PhaseScheduler, phase: BfgsPhase, evaluations: Evaluations
    ) -> None:
        if phase.is_finished or evaluations.constraints is not None:
            self._finish_bfgs(scheduler, phase)
        elif scheduler.search is None and phase.evaluation_count >= self.trial_start_evaluation:
            self._start_trial_run(scheduler, phase)
        self._stop_if_converged(scheduler)
        self._restart_bfgs_if_due(scheduler)

    def on_search_batch(self, scheduler: PhaseScheduler, evaluations: Evaluations) -> None:
        values = evaluations.values
        self.search_evaluation_count += len(values)
        self.best_search_value = min(self.best_search_value, values.item(values.argmin()))
        if self.suspended_phase:
            self._evaluate_trial_run(scheduler)
        elif self.local_loop and self.local_loop is not scheduler.inner.latest_loop:
            self._start_global_search(scheduler)
        self._stop_if_converged(scheduler)
        self._restart_bfgs_if_due(scheduler)

    def _stop_if_converged(self, scheduler: PhaseScheduler) -> None:
        if self.convergence_check:
            scheduler.stop = self.convergence_check.get_stop() or scheduler.stop

    def _start_bfgs(self, scheduler: PhaseScheduler, start: Vector, value: float | None) -> None:
        inner = scheduler.inner
        value_to_beat = inner.status.best_value if scheduler.search else math.inf
        solver = Bfgs(inner.domain, self.initial, start, value, value_to_beat, inner.batch_size)
        scheduler.phase = phase = GeneratorSearch(solver)
        if phase.is_finished:
            self._finish_bfgs(scheduler, phase)

    def _finish_bfgs(self, scheduler: PhaseScheduler, phase: BfgsPhase) -> None:
        result, inner = phase.result or BfgsResult(math.inf, "stalled", 0.0), scheduler.inner
        scheduler.phase = None
        if result.reason == "converged" and result.inverse_hessian_factor is not None:
            value = result.value - 1e-12 * abs(self.initial_value - result.value)
            if value < scheduler.report.inverse_hessian.value:
                estimate = InverseHessian(value, result.inverse_hessian_factor)
                scheduler.report.inverse_hessian = estimate
        check = self.convergence_check
        is_best = result.value <= inner.status.best_value + 1e-9 * (
            self.initial_value - result.value
        )
        if result.reason == "converged" and is_best and (check is None or check.is_refuted):
            self.convergence_check = ConvergenceCheck(inner, self.initial_value)
        bisect.insort(self.minima, result.value)
        if scheduler.search is not None:
            self.bfgs_evaluation_count += phase.evaluation_count
            return
        self.is_smooth = result.reason == "converged" or self.is_known_smooth
        sigma = self.initial.sigma
        # A long distance to the minimum shows that sigma0 was too small.
        self.initial = self.initial._replace(sigma=max(sigma, self._compute_distance(inner) / 3))
        if result.reason == "stalled" and result.late_distance:
            local_sigma = 0.3 * min(result.late_distance, 1) * sigma
            scheduler.search = inner(inner.status.best_point, local_sigma)
            self.local_loop = inner.latest_loop
        else:
            self._start_global_search(scheduler)

    def _start_trial_run(self, scheduler: PhaseScheduler, phase: BfgsPhase) -> None:
        inner = scheduler.inner
        self.trial_start_evaluation, self.value_before_trial = math.inf, inner.status.best_value
        if self._compute_distance(inner) < 0.8 * self.initial.sigma:
            self.suspended_phase, scheduler.phase = phase, None
            scheduler.search = inner(inner.status.best_point)

    def _evaluate_trial_run(self, scheduler: PhaseScheduler) -> None:
        # Samples that are far worse than x0 indicate a single basin, and too large a sigma0.
        excess = self.best_search_value - self.value_before_trial
        is_far_worse = excess > 2 * (self.initial_value - self.value_before_trial)
        budget = scheduler.inner.popsize if is_far_worse else self.trial * len(self.initial.mean)
        if self.best_search_value < self.value_before_trial:
            self.suspended_phase = None
            self._start_global_search(scheduler)
        elif self.search_evaluation_count >= budget or scheduler.stop:
            scheduler.phase, self.suspended_phase = self.suspended_phase, None
            scheduler.search = scheduler.stop = None
            self.search_evaluation_count, self.best_search_value = 0, math.inf

    def _start_global_search(self, scheduler: PhaseScheduler) -> None:
        inner, self.local_loop = scheduler.inner, None
        popsize = inner.popsize * (self.growth if inner.batch_size == 1 else 1)
        scheduler.search = inner(inner.status.best_point, self.initial.sigma, popsize)

    def _restart_bfgs_if_due(self, scheduler: PhaseScheduler) -> None:
        if not self.is_smooth or scheduler.phase is not None:
            return
        lowest, median = self.minima[0], self.minima[len(self.minima) // 2]
        best = self.best_search_value
        is_leading = lowest <= best + 1e-9 * abs(best) + (median - lowest) / 4
        ratio = self.leading_share if is_leading else self.share
        if self.bfgs_evaluation_count < ratio * self.search_evaluation_count:
            self._start_bfgs(scheduler, self._sample_start_point(scheduler.inner), None)

    def _compute_distance(self, inner: SearchContext) -> float:
        """Return the root mean square of the scaled difference between x0 and the best point."""
        if (best := inner.status.best_point) is None:
            return 0.0
        difference = (best - self.initial.mean) / self.initial.coordinate_scaling
        return math.sqrt(np.mean(difference**2))

    def _sample_start_point(self, inner: SearchContext) -> Vector:
        radius = 2.3 * self.initial.sigma * self.initial.coordinate_scaling
        assert inner.status.best_point is not None
        center = (self.initial.mean + inner.status.best_point) / 2
        lower = np.maximum(inner.domain.lower, center - radius)
        return inner.rng.uniform(lower, np.minimum(inner.domain.upper, center + radius))

"""Multistart BFGS, which solves a smooth objective much sooner than an evolution strategy."""

import bisect
import math

import numpy as np

from esker import (
    Evaluations,
    InverseHessian,
    Points,
    SearchContext,
    SearchReport,
    Start,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.models.memory import require_memory
from esker_plugins.proposers.bfgs import Bfgs, BfgsResult
from esker_plugins.proposers.generator_search import GeneratorSearch
from esker_plugins.proposers.signals import publish_minimum

TRIAL_DELAY = 8  # in units of n + 3 evaluations, about one BFGS iteration each
MAX_TRIAL_DISTANCE = 0.8  # in sigma0; a run that has moved farther is in no shallow minimum
LOCAL_SIGMA_FRACTION = 0.3  # of the distance that a stalled run moved in its second half
RESTART_RADIUS = 2.3  # in sigma0
TIE_TOLERANCE = 1e-9  # relative; two minima this close are the same


@stateful(
    "opening.bfgs",
    "context report initial successor_start solver bfgs_count search_count minima "
    "is_smooth best_search_value initial_value value_before_trial has_tried",
    version=2,
)
@part
class MultistartBfgs:
    """Run BFGS from the best point, and again from random points if f is smooth.

    The next phase starts where the first BFGS run ends: with a small sigma if that run stalled
    while still moving, and otherwise with a larger popsize, since only another basin can be
    better. Later runs get more evaluations while their minima compete with that phase's.

    If the first run stays within 0.8 sigma0 of x0, it may be in a shallow local minimum. The next
    phase then gets a trial run, and replaces BFGS if it finds a lower value.
    """

    share: float = fields.number(
        0.1, "Later BFGS evaluations per evaluation of the search, while it leads.", at_least=0
    )
    leading_share: float = fields.number(3.0, "The same ratio while BFGS leads.", at_least=0)
    growth: int = fields.count(2, "The factor on the next phase's popsize.")
    trial: int = fields.count(12, "The trial run's evaluations per variable.", at_least=0)
    is_known_smooth: bool = fields.flag(
        False, "Make later BFGS runs even if the first one, from the best point, stalls."
    )

    slot = "opening"
    requires = ("smooth-problem",)
    needs_whole_batches = True

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        require_memory(len(context.initial.mean), 0)
        self.context, self.report, self.initial = context, SearchReport(), context.initial
        self.successor_start: Start | None = None  # of the next phase, once the first run has ended
        self.solver: GeneratorSearch[BfgsResult] | None = None
        self.bfgs_count = self.search_count = 0  # evaluations since the first run
        self.minima: list[float] = []  # of the BFGS runs, sorted
        self.is_smooth = self.is_known_smooth or context.signals.get("is_smooth", False)
        self.best_search_value = self.initial_value = math.inf
        self.value_before_trial: float | None = None  # during the trial run
        self.has_tried = not self.trial

    @hookimpl
    def propose_points(self) -> Points | None:
        status = self.context.status
        if self.solver is None and self.successor_start is None:
            self.initial_value = status.best_value
            if status.best_point is None:
                self._start_solver(self.initial.mean, None)
            else:
                self.initial = self.initial.move_to(status.best_point)
                self._start_solver(status.best_point, status.best_value)
        elif self.solver is None and self._is_restart_due():
            self._start_solver(self._sample_start_point(), None)
        return self.solver.ask() if self.solver and self.value_before_trial is None else None

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        solver = self.solver
        assert solver
        solver.tell(evaluations)
        trial_count = TRIAL_DELAY * (len(self.initial.mean) + 3)
        if solver.is_finished:
            self._finish_run(solver.result)
        elif (
            not (self.successor_start or self.has_tried) and solver.evaluation_count >= trial_count
        ):
            self.has_tried = True
            if self._compute_distance() < MAX_TRIAL_DISTANCE * self.initial.sigma:
                self.value_before_trial = self.context.status.best_value

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations) -> None:
        if self.successor_start is None and self.value_before_trial is None:
            return
        self.search_count += len(values := evaluations.values)
        self.best_search_value = min(self.best_search_value, values.item(values.argmin()))
        if (value := self.value_before_trial) is None:
            return
        # Samples that are far worse than x0 indicate a single basin, and too large a sigma0.
        is_far_worse = self.best_search_value - value > 2 * (self.initial_value - value)
        budget = self.context.popsize if is_far_worse else self.trial * len(self.initial.mean)
        if self.best_search_value < value:
            self.value_before_trial, self.solver, self.is_smooth = None, None, False
            self._start_next_phase(0.0)
        elif self.search_count >= budget:
            self.value_before_trial, self.search_count, self.best_search_value = None, 0, math.inf

    @hookimpl
    def summarize_search(self) -> Start:
        best_point = self.context.status.best_point
        return self.successor_start or Start(
            self.initial if best_point is None else self.initial.move_to(best_point)
        )

    def _start_solver(self, start: Vector, value: float | None) -> None:
        context = self.context
        incumbent_value = context.status.best_value if self.successor_start else math.inf
        solver = Bfgs(
            context.domain, self.initial, start, value, incumbent_value, context.batch_size
        )
        self.solver = GeneratorSearch(solver)
        if self.solver.is_finished:
            self._finish_run(self.solver.result)

    def _finish_run(self, result: BfgsResult | None) -> None:
        assert result and self.solver
        is_converged, count, self.solver = (
            result.reason == "converged",
            self.solver.evaluation_count,
            None,
        )
        tolerance = TIE_TOLERANCE * abs(self.initial_value - result.value)
        if is_converged and result.value <= self.context.status.best_value + tolerance:
            minimum = publish_minimum(self.context, self.initial_value)
            if minimum and result.inverse_hessian_factor is not None:
                estimate = InverseHessian(minimum.threshold, result.inverse_hessian_factor)
                self.report.inverse_hessian = estimate
        bisect.insort(self.minima, result.value)
        if self.successor_start:
            self.bfgs_count += count
            return
        self.is_smooth |= is_converged
        self._start_next_phase(result.recent_displacement if result.reason == "stalled" else 0.0)

    def _start_next_phase(self, recent_displacement: float) -> None:
        context, sigma = self.context, self.initial.sigma
        # A long distance to the minimum shows that sigma0 was too small.
        self.initial = self.initial._replace(sigma=max(sigma, self._compute_distance() / 3))
        distribution = self.summarize_search().distribution
        if recent_displacement:
            local_sigma = LOCAL_SIGMA_FRACTION * min(recent_displacement, 1) * sigma
            self.successor_start = Start(distribution._replace(sigma=local_sigma))
        else:
            growth = self.growth if context.batch_size == 1 else 1
            self.successor_start = Start(distribution, context.popsize * growth)
        self.report.restarts_later_phases = context.latest_loop is not None

    def _is_restart_due(self) -> bool:
        if not self.is_smooth:
            return False
        lowest, median, best = (
            self.minima[0],
            self.minima[len(self.minima) // 2],
            self.best_search_value,
        )
        is_leading = lowest <= best + TIE_TOLERANCE * abs(best) + (median - lowest) / 4
        return (
            self.bfgs_count < (self.leading_share if is_leading else self.share) * self.search_count
        )

    def _compute_distance(self) -> float:
        """Return the root mean square of the scaled difference between the start and the best."""
        if (best := self.context.status.best_point) is None:
            return 0.0
        difference = (best - self.initial.mean) / self.initial.coordinate_scaling
        return math.sqrt(np.mean(difference**2))

    def _sample_start_point(self) -> Vector:
        context = self.context
        radius = RESTART_RADIUS * self.initial.sigma * self.initial.coordinate_scaling
        assert context.status.best_point is not None
        center = (self.initial.mean + context.status.best_point) / 2
        lower = np.maximum(context.domain.lower, center - radius)
        return context.rng.uniform(lower, np.minimum(context.domain.upper, center + radius))

"""Minimise a separable objective one variable at a time."""

import math

import numpy as np

from esker import Evaluations, Search, SearchContext, fields, hookimpl, part, stateful
from esker_plugins.proposers.coordinates import CoordinateSearch
from esker_plugins.proposers.generator_search import GeneratorSearch
from esker_plugins.scheduling.concurrent import ConcurrentScheduler
from esker_plugins.scheduling.scheduler import PhaseScheduler, supports_local_search


@stateful("sweep.separable", "start_evaluation improvement_evaluation")
@part
class SeparableSearch:
    """Test whether f is additively separable, and if so run a global coordinate search.

    The test takes 3 evaluations for a non-separable objective. The part is inactive with noise,
    constraints or discrete variables.
    """

    reach: float = fields.number(4.0, "The search radius, in units of sigma0.", above=0)
    patience: int = fields.count(120, "The maximum probes of a variable without a better basin.")

    slot = "sweep"

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return ConcurrentScheduler(self, inner) if self.supports_problem(inner) else inner()

    def supports_problem(self, inner: SearchContext) -> bool:
        return supports_local_search(inner)

    def on_start(self, scheduler: PhaseScheduler) -> None:
        inner = scheduler.inner
        scheduler.search = inner()
        # By then an initial local search has solved the easiest objectives.
        delay = 2 * len(inner.initial.mean) + 6
        self.start_evaluation: float = inner.status.evaluation_count + delay
        self.improvement_evaluation = 0

    def on_search_batch(self, scheduler: PhaseScheduler, evaluations: Evaluations) -> None:
        inner, status = scheduler.inner, scheduler.inner.status
        if self.start_evaluation == math.inf:
            return
        if (
            getattr(scheduler.search, "has_model", False)
            and status.best_value in evaluations.values
        ):
            self.improvement_evaluation = status.evaluation_count
        # A model that improves at almost every evaluation may be about to finish.
        if status.evaluation_count < max(self.start_evaluation, self.improvement_evaluation + 3):
            return
        if (start := status.best_point) is None or not self.supports_problem(inner):
            return
        radius = self.reach * inner.initial.sigma * inner.initial.coordinate_scaling
        lower = np.maximum(inner.domain.lower, start - radius)
        upper = np.minimum(inner.domain.upper, start + radius)
        seed, self.start_evaluation = int(inner.rng.integers(2**32)), math.inf
        solver = CoordinateSearch(start, status.best_value, lower, upper, self.patience, seed)
        scheduler.phase = GeneratorSearch(solver)

    def on_phase_batch(
        self, scheduler: PhaseScheduler, phase: GeneratorSearch[bool], evaluations: Evaluations
    ) -> None:
        if phase.result:  # f is separable
            scheduler.search = scheduler.inner(scheduler.inner.status.best_point)

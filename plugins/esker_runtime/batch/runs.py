"""The runs of a batch: their loop, and the best point, counts and limits of each."""

import math

from esker.composition.composition import Composition
from esker.core.distribution import InitialDistribution
from esker.core.domain import ConstraintLayout, Domain
from esker.core.state import RunStatus
from esker.core.types import Stop
from esker.namespace import Array
from esker.schema import stateful
from esker.search.tracker import RunTracker
from esker_runtime.batch.loop import BatchLoop, BatchState
from esker_runtime.batch.namespace import ArrayNamespace
from esker_runtime.batch.reset import reset_masked_runs
from esker_runtime.batch.strategy import create_batch_parts

TARGET = Stop("target", "The target value was reached.")
BUDGET = Stop("budget", "The budget is used up. A larger budget may improve the result.")
OVERFLOW = Stop(
    "divergence",
    "The distribution left the floating-point range. If the objective has no minimum, set bounds.",
    success=False,
)


@stateful(
    "batch.runs",
    "xp domain initial popsize filled_slots status loop seed sign budget targets points "
    "best_points best_values last_means evaluation_counts generation_counts",
)
class BatchRuns:
    """A run that has stopped keeps its rows in all arrays, but nothing is read from them."""

    points: Array = None  # pending
    best_points: Array = None
    best_values: Array = None
    last_means: Array = None  # of the latest generation in which the run was active
    evaluation_counts: Array = None
    generation_counts: Array = None

    def __init__(
        self,
        composition: Composition,
        domain: Domain,
        initial: InitialDistribution,
        popsize: int,
        seed: int,
        xp: ArrayNamespace,
    ) -> None:
        self.xp, self.domain, self.initial, self.popsize = xp, domain, initial, popsize
        self.seed, self.sign, self.budget = seed, 1, math.inf
        self.targets: Array = None
        self.filled_slots = tuple(composition.slots)
        self.status = RunStatus(RunTracker(ConstraintLayout(0.0)))
        parts = create_batch_parts(composition, domain)
        self.loop = BatchLoop(parts, set(), self._create_state(initial), (seed, 0))
        self._clear_results(True, initial.mean)

    def sample_points(self) -> Array:
        """Return the pending points. Those of a stopped run are copies of its best point."""
        if self.points is None:
            points, is_active = self.loop.sample()[1], self.loop.state.is_active
            if self.xp.may_hold(~is_active):
                points = self.xp.if_else(is_active, points, self.best_points)
            self.points = points
        return self.points

    def update(self, values: Array) -> None:
        xp, state = self.xp, self.loop.state
        values = xp.where(
            xp.library.isfinite(values), values if self.sign > 0 else -values, math.inf
        )
        was_active, population = state.is_active, state.population
        self._record(values, was_active)
        if self.targets is not None:
            state.stop_if(self.best_values <= self.targets, TARGET)
        population.values, self.points = values, None
        self.loop.update(population)

        # Unlike the parts' periodic checks, this one precedes every sample that could overflow.
        is_finite = xp.sum(abs(state.mean) + state.deviations) < 1e-3 * xp.max_value
        state.stop_if(~is_finite, OVERFLOW)
        self.last_means = xp.if_else(was_active & is_finite, state.mean, self.last_means)
        if self.budget < math.inf:
            state.stop_if(self.evaluation_counts > int(self.budget) - state.popsize, BUDGET)

    def get_mean_points(self) -> Array:
        return self.loop.preview(self.last_means)

    def reset(self, means: Array, mask: Array, shift: int) -> None:
        """`mask` is True for all runs."""
        state = self._create_state(self.initial._replace(mean=means, shift=shift))
        if mask is True:
            self.loop.start(state)
        else:
            reset_masked_runs(self.loop, state, mask)
        self._clear_results(mask, means)

    def _record(self, values: Array, is_active: Array) -> None:
        xp, library = self.xp, self.xp.library
        rows = library.argmin(values, axis=-1, keepdims=True)
        min_values = xp.take(values, rows)
        has_improved = is_active & (min_values < self.best_values)
        self.best_values = xp.if_else(has_improved, min_values, self.best_values)
        candidates = xp.take_rows(self.points, rows)
        self.best_points = xp.if_else(has_improved, candidates, self.best_points)
        increments = library.astype(is_active, library.int64)
        self.generation_counts = self.generation_counts + increments
        self.evaluation_counts = self.evaluation_counts + increments * values.shape[-1]

    def _create_state(self, initial: InitialDistribution) -> BatchState:
        return BatchState(
            self.domain, initial, self.popsize, self.status, self.filled_slots, self.xp
        )

    def _clear_results(self, mask: Array, means: Array) -> None:
        xp, state = self.xp, self.loop.state
        zeros = xp.library.zeros_like(state.stop_indices, dtype=xp.library.int64)
        self.best_points = xp.if_else(mask, means, self.best_points)
        self.best_values = xp.if_else(mask, xp.create_vector(1, math.inf), self.best_values)
        self.last_means = xp.if_else(mask, state.mean, self.last_means)
        self.evaluation_counts = xp.if_else(mask, zeros, self.evaluation_counts)
        self.generation_counts = xp.if_else(mask, zeros, self.generation_counts)
        self.points = None

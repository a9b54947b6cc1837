"""COMO-CMA-ES: one single-objective search for each point of the front."""

import attrs
import numpy as np

from esker import Points, Search, SearchContext, Vector, fields, hookimpl, part, stateful
from esker_plugins.multiobjective.indicators import compute_uncrowded_improvements, filter_front
from esker_plugins.multiobjective.jobs import Job, Results
from esker_plugins.multiobjective.kernels import Kernel
from esker_plugins.multiobjective.search import ParetoSearch
from esker_plugins.multiobjective.working_front import WorkingFront

MAX_CONVERGED_COUNT = 200
SCALING_INTERVAL = 100  # results


@stateful("multiobjective.como")
@part
class Como:
    """Run `kernels` searches in turn, each on the uncrowded hypervolume improvement (COMO).

    Touré, Hansen, Auger and Brockhoff, Uncrowded hypervolume improvement: COMO-CMA-ES and the
    Sofomore framework (2019). A search that stops starts again in a gap of the front.
    """

    kernels: int = fields.count(11, "The number of searches, p.")

    slot = "multiobjective"
    provides = ("multiobjective", "needs_objectives")

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return ParetoSearch(inner, lambda inner, front: ComoProposer(inner, front, self.kernels))


@stateful("multiobjective.como-proposer")
@attrs.define(eq=False)
class ComoProposer:
    """A job is one kernel's batch, followed by the means that have moved since the last job."""

    inner: SearchContext
    front: WorkingFront
    kernel_count: int
    kernels: dict[int, Kernel] = attrs.Factory(dict)
    incumbents: Points = attrs.field()
    """The objectives of each kernel's mean (NaN if unknown), then those of converged kernels."""
    queue: list[int] = attrs.Factory(list)
    moved_indices: list[int] = attrs.Factory(list)
    has_injected_rows: bool = False

    @incumbents.default
    def _create_incumbents(self) -> Points:
        return np.full((self.kernel_count, self.inner.domain.objective_count), np.nan)

    def create_job(self) -> Job:
        if not self.queue:
            order = self.inner.rng.permutation(self.kernel_count).tolist()
            self.queue = [
                i for i in order if not (i in self.kernels and self.kernels[i].is_pending)
            ]
        if not self.queue:
            kernel = self.kernels[int(self.inner.rng.integers(self.kernel_count))]
            return Job(kernel.loop_search.sample_extra_points())
        index = self.queue.pop()
        if index not in self.kernels:
            start = self._sample_member() if self.has_injected_rows else None
            self.kernels[index] = Kernel(self.inner, start)
        moved_indices, self.moved_indices = self.moved_indices, []
        means = [self.kernels[i].loop_search.get_mean_point()[None] for i in moved_indices]
        return Job(np.concatenate((self.kernels[index].ask(), *means)), (index, moved_indices))

    def observe(self, results: Results, job: Job | None) -> None:
        self.has_injected_rows |= job is None

    def complete_job(self, job: Job, results: Results) -> None:
        if job.data is None:
            return
        index, moved_indices = job.data
        count, kernel = len(job.points) - len(moved_indices), self.kernels[index]
        for row, moved_index in enumerate(moved_indices, count):
            if results.violations[row] == 0:
                self.incumbents[moved_index] = results.objectives[row]
        results, generation = results.select(slice(count)), kernel.loop_search.state.generation
        values = self._compute_values(index, results)
        kernel.tell(values, results)
        if results.constraints.size and (is_feasible := results.violations == 0).any():
            # At an active constraint, the mean is often infeasible.
            best_row = np.where(is_feasible, values, np.inf).argmin()
            self.incumbents[index] = results.objectives[best_row]
        if kernel.search.stop:
            self._restart_kernel(index)
        elif kernel.loop_search.state.generation > generation:
            self.moved_indices.append(index)

    def _compute_values(self, index: int, results: Results) -> Vector:
        if self.front.new_row_count > SCALING_INTERVAL or len(self.front) < 2:
            self.front.update()
        is_other = ~np.isnan(self.incumbents[:, 0])
        is_other[index] = False
        scaling, is_valid = self.front.scaling, results.violations < np.inf
        others = filter_front(scaling.apply(self.incumbents[is_other]))
        values = np.full(len(is_valid), np.inf)
        candidates = scaling.apply(results.objectives[is_valid])
        values[is_valid] = -compute_uncrowded_improvements(candidates, others)
        return values

    def _sample_member(self) -> Vector | None:
        self.front.update()
        if not len(self.front):
            return None
        point: Vector = self.front.members.points[self.front.sample_rows(1, self.inner.rng)[0]]
        return point

    def _restart_kernel(self, index: int) -> None:
        converged = np.vstack((self.incumbents[self.kernel_count :], self.incumbents[index]))
        active = self.incumbents[: self.kernel_count]
        self.incumbents = np.vstack((active, converged[-MAX_CONVERGED_COUNT:]))
        self.kernels[index] = Kernel(self.inner, self._sample_member())

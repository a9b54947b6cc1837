"""COMO-CMA-ES: one single-objective search for each point of the front."""

import numpy as np

from esker import Evaluations, Points, Vector, fields, hookimpl, part, stateful
from esker_plugins.multiobjective.front_search import STATE_KEYS, FrontSearch
from esker_plugins.multiobjective.indicators import compute_uncrowded_improvements, filter_front
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.scalarized_search import ScalarizedSearch

MAX_CONVERGED_COUNT = 200
SCALING_INTERVAL = 100  # results


@stateful(
    "multiobjective.como",
    f"{STATE_KEYS} searches incumbents queue moved_indices has_injected_rows batches",
    version=2,
)
@part
class Como(FrontSearch):
    """Run `kernels` searches in turn, each on the uncrowded hypervolume improvement (COMO).

    Touré, Hansen, Auger and Brockhoff, Uncrowded hypervolume improvement: COMO-CMA-ES and the
    Sofomore framework (2019). A search that stops starts again in a gap of the front.
    """

    kernels: int = fields.count(11, "The number of searches, p.")

    def start_search(self) -> None:
        self.searches: dict[int, ScalarizedSearch] = {}
        # The objectives of each search's mean (NaN if unknown), then those of converged searches.
        self.incumbents = np.full((self.kernels, self.context.domain.objective_count), np.nan)
        self.queue: list[int] = []
        self.moved_indices: list[int] = []
        self.has_injected_rows = False
        self.batches: dict[int, tuple[int, list[int]]] = {}  # by first id: whose, and whose means

    @hookimpl
    def propose_points(self, first_id: int) -> Points:
        """Return one search's batch, followed by the means that have moved since the last one."""
        if not self.queue:
            order = self.context.rng.permutation(self.kernels).tolist()
            self.queue = [
                i for i in order if not (i in self.searches and self.searches[i].is_pending)
            ]
        if not self.queue:
            kernel = self.searches[int(self.context.rng.integers(self.kernels))]
            return self.space.round_points(kernel.loop_search.sample_extra_points())
        index = self.queue.pop()
        if index not in self.searches:
            start = self._sample_member() if self.has_injected_rows else None
            self.searches[index] = ScalarizedSearch(self.context, start)
        moved_indices, self.moved_indices = self.moved_indices, []
        means = [self.searches[i].loop_search.get_mean_point()[None] for i in moved_indices]
        self.batches[first_id] = index, moved_indices
        return self.space.round_points(np.concatenate((self.searches[index].ask(), *means)))

    def observe_foreign_results(self, results: Results, source: str | None) -> None:
        self.has_injected_rows = True

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        self.add_results(results := Results.read(evaluations, self.context.ordering))
        if evaluations.ids[0] not in self.batches:
            return
        index, moved_indices = self.batches.pop(evaluations.ids[0])
        count, kernel = len(evaluations) - len(moved_indices), self.searches[index]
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
        point: Vector = self.front.members.points[self.front.sample_rows(1, self.context.rng)[0]]
        return point

    def _restart_kernel(self, index: int) -> None:
        converged = np.vstack((self.incumbents[self.kernels :], self.incumbents[index]))
        active = self.incumbents[: self.kernels]
        self.incumbents = np.vstack((active, converged[-MAX_CONVERGED_COUNT:]))
        self.searches[index] = ScalarizedSearch(self.context, self._sample_member())

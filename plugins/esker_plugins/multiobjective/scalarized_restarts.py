"""Restarts of the inner search on random scalarizations, which find other basins."""

from copy import replace

import attrs
import numpy as np

from esker import Evaluations, Points, SearchContext, Vector, hookimpl, stateful
from esker_plugins.evolution.restarts.rules import sample_start_point
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.scalarized_search import ScalarizedSearch
from esker_plugins.multiobjective.working_front import Scaling, WorkingFront

VALUE_TOLERANCE = 1e-4  # of the scaled objectives
SMOOTHING = 0.1
MAX_DOUBLING_COUNT = 5
AUGMENTATION = 1e-3  # of the sum, so that a minimiser is not weakly dominated
DOMINATED_SPREAD = 0.03  # of a run's distance from the front: it has converged to a dominated basin


@stateful(
    "multiobjective.scalarized", "inner front kernel batch_id scaling target run_count", version=2
)
class ScalarizedRestarts:
    """Minimise an augmented Chebyshev function that aims at a member of the front.

    Restarts on scalarizations are a component of Loshchilov and Glasmachers, Anytime bi-objective
    optimization with a hybrid multi-objective CMA-ES (2016).
    """

    needs_whole_batches = is_reentrant = True

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        # A surrogate or a noise handler would keep values of an outdated scalarization.
        composition = replace(context.composition, surrogate=None, noise=None)
        self.inner = attrs.evolve(context.create_loop_context(), composition=composition)
        self.front: WorkingFront = context.signals["front"]
        self.kernel: ScalarizedSearch | None = None
        self.scaling: Scaling | None = None
        self.target: Vector | None = None
        self.batch_id = self.run_count = 0

    @hookimpl
    def propose_points(self, first_id: int) -> Points:
        kernel = self.kernel = self.kernel or self._start_kernel()
        if kernel.is_pending:
            return kernel.loop_search.sample_extra_points()
        self.batch_id = first_id
        return kernel.ask()

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        if (kernel := self.kernel) is None or evaluations.ids[0] != self.batch_id:
            return
        results = Results.read(evaluations, self.inner.ordering)
        if self.scaling is None or self.target is None:
            self._choose_target()
        assert self.scaling is not None and self.target is not None
        excess = self.scaling.apply(results.objectives) - self.target
        # A smooth maximum, because the search converges slowly on a sharp ridge.
        values = SMOOTHING * np.logaddexp.reduce(np.nan_to_num(excess) / SMOOTHING, axis=1)
        values += AUGMENTATION * excess.sum(axis=1)
        is_valid = results.violations < np.inf
        kernel.tell(np.where(is_valid, values, np.inf), results)
        tolerance = max(VALUE_TOLERANCE, DOMINATED_SPREAD * values.min())
        has_converged = len(values) > 1 and is_valid.all() and np.ptp(values) < tolerance
        if kernel.search.stop or (has_converged and not results.violations.all()):
            self.kernel = self.scaling = self.target = None

    def _choose_target(self) -> Vector | None:
        """Set `scaling` and `target`, and return the member that the target is derived from."""
        front, rng, count = self.front, self.inner.rng, len(self.front.user_reference)
        front.update()
        self.scaling, self.target = front.scaling, np.zeros(count)
        if not len(front):
            return None
        scaled, row = front.get_scaled_objectives(), front.sample_rows(1, rng)[0]
        if rng.random() < 0.5:  # another basin may extend the front beyond its current end
            row, is_relaxed = front.sample_extreme(rng)
            self.target += is_relaxed * 10 ** rng.uniform(0, 1.5)
        self.target += scaled[row]
        point: Vector = front.members.points[row]
        return point

    def _start_kernel(self) -> ScalarizedSearch:
        inner, rng = self.inner, self.inner.rng
        self.run_count += 1
        self.front.update()
        if not len(self.front):  # the first results will set the target
            return ScalarizedSearch(
                inner, None if self.run_count == 1 else sample_start_point(inner)
            )
        member = self._choose_target()
        if self.run_count % 2:  # a local run
            return ScalarizedSearch(inner, member, inner.initial.sigma * 10 ** rng.uniform(-1, 0))
        factor = 2 ** rng.uniform(0, min(self.run_count, MAX_DOUBLING_COUNT))
        return ScalarizedSearch(
            inner, sample_start_point(inner), popsize=round(factor * inner.popsize)
        )

"""Restarts of the inner search on random scalarizations, which find other basins."""

import attrs
import numpy as np

from esker import SearchContext, Vector, stateful
from esker_plugins.evolution.restarts.rules import sample_start_point
from esker_plugins.multiobjective.jobs import Job, Results
from esker_plugins.multiobjective.kernels import Kernel
from esker_plugins.multiobjective.working_front import Scaling, WorkingFront

VALUE_TOLERANCE = 1e-4  # of the scaled objectives
SMOOTHING = 0.1
MAX_DOUBLING_COUNT = 5


@stateful("multiobjective.scalarized")
@attrs.define(eq=False)
class ScalarizedProposer:
    """Minimise an augmented Chebyshev function that aims at a member of the front.

    Restarts on scalarizations are a component of Loshchilov and Glasmachers, Anytime bi-objective
    optimization with a hybrid multi-objective CMA-ES (2016).
    """

    inner: SearchContext
    front: WorkingFront
    kernel: Kernel | None = None
    scaling: Scaling | None = None
    target: Vector | None = None
    run_count: int = 0

    def create_job(self) -> Job:
        kernel = self.kernel = self.kernel or self._start_kernel()
        if kernel.is_pending:
            return Job(kernel.loop_search.sample_extra_points())
        return Job(kernel.ask(), kernel)

    def observe(self, results: Results, job: Job | None) -> None:
        """A kernel learns from its own batches only."""

    def complete_job(self, job: Job, results: Results) -> None:
        if (kernel := job.data) is None:
            return
        if self.scaling is None or self.target is None:
            self._choose_target()
        assert self.scaling is not None and self.target is not None
        excess = self.scaling.apply(results.objectives) - self.target
        # A smooth maximum, because the search converges slowly on a sharp ridge.
        values = SMOOTHING * np.logaddexp.reduce(
            np.nan_to_num(excess) / SMOOTHING, axis=1
        ) + 1e-3 * excess.sum(axis=1)
        is_valid = results.violations < np.inf
        kernel.tell(np.where(is_valid, values, np.inf), results)
        # A run above the front by many times its spread has converged to a dominated basin.
        tolerance = max(VALUE_TOLERANCE, 0.03 * values.min())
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

    def _start_kernel(self) -> Kernel:
        inner, rng = self.inner, self.inner.rng
        self.run_count += 1
        self.front.update()
        if not len(self.front):  # the first results will set the target
            return Kernel(inner, None if self.run_count == 1 else sample_start_point(inner))
        member = self._choose_target()
        if self.run_count % 2:  # a local run
            return Kernel(inner, member, inner.initial.sigma * 10 ** rng.uniform(-1, 0))
        factor = 2 ** rng.uniform(0, min(self.run_count, MAX_DOUBLING_COUNT))
        return Kernel(inner, sample_start_point(inner), popsize=round(factor * inner.popsize))

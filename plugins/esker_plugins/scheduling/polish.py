"""A local search after the global one."""

import math

import numpy as np

from esker import (
    Evaluations,
    Ordering,
    Points,
    Search,
    SearchContext,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.proposers.lbfgsb import Lbfgsb
from esker_plugins.scheduling.scheduler import PhaseScheduler, schedule_phases


@stateful("phases.polish", "solver labels ordering")
class PolishPhase:
    """Run `solver` with the labels fixed, and report infeasible points to it as failures."""

    def __init__(self, solver: Lbfgsb, labels: Vector, ordering: Ordering) -> None:
        self.solver, self.labels, self.ordering = solver, labels, ordering

    @property
    def is_finished(self) -> bool:
        return self.solver.is_finished

    def ask(self) -> Points:
        points = self.solver.ask()
        return np.hstack((points, np.tile(self.labels, (len(points), 1))))

    def tell(self, evaluations: Evaluations) -> None:
        values, constraints = evaluations.values, evaluations.constraints
        if constraints is not None:
            values = np.where(self.ordering.compute_violation(constraints) == 0, values, np.inf)
        self.solver.tell(values)


@stateful("polish.l-bfgs-b", "start_evaluation has_started")
@part
class Polish:
    """Refine the best point with L-BFGS-B when the search stops or the budget is nearly used.

    Byrd, Lu, Nocedal and Zhu, A limited memory algorithm for bound constrained optimization
    (1995). The search gets any budget that remains. Only real variables change, and infeasible
    points count as failures.
    """

    share: float = fields.number(0.1, "The fraction of the budget to reserve.", above=0, below=1)

    slot = "polish"
    refuses = {"noisy": "noise would dominate its finite differences"}

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return schedule_phases(self, inner)

    def supports_problem(self, inner: SearchContext) -> bool:
        return inner.composition.noise is None

    def on_start(self, scheduler: PhaseScheduler) -> None:
        inner = scheduler.inner
        scheduler.search, self.has_started = inner(), False
        # Reserve at least five gradients, since a small fraction might not allow one step.
        budget, min_reserve = inner.status.budget, 5 * (len(inner.initial.mean) + 1)
        reserve = max(self.share * budget, min(min_reserve, budget / 2))
        self.start_evaluation = budget - reserve if budget < math.inf else budget

    def on_search_batch(self, scheduler: PhaseScheduler, evaluations: Evaluations) -> None:
        inner, status, stop = scheduler.inner, scheduler.inner.status, scheduler.stop
        is_due = stop or status.evaluation_count + len(evaluations) > self.start_evaluation
        has_failed = stop is not None and not stop.success
        if not is_due or has_failed or self.has_started or status.best_point is None:
            return
        initial = inner.initial
        min_steps = 1e-6 * initial.sigma * initial.coordinate_scaling
        steps = np.maximum(inner.latest_loop.state.deviations, min_steps)
        start, labels = np.split(status.best_point, [len(steps)])
        solver = Lbfgsb(inner.domain, initial, start, steps)
        scheduler.phase = PolishPhase(solver, labels, inner.ordering)
        scheduler.stop, self.has_started = None, True

    def on_phase_batch(
        self, scheduler: PhaseScheduler, phase: PolishPhase, evaluations: Evaluations
    ) -> None:
        if phase.is_finished and scheduler.search is not None:
            scheduler.stop = scheduler.search.stop

"""MO-CMA-ES: a population of (1+1) searches under hypervolume selection."""

from copy import replace

import attrs
import numpy as np
lazy import moocore

from esker import (
    Evaluations,
    Points,
    Rows,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.multiobjective.front_search import STATE_KEYS, FrontSearch
from esker_plugins.multiobjective.indicators import compute_contributions
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.scalarized_search import ScalarizedSearch

PARENTS_DOC = "μ. The default grows from 5 to 100, by one for every 20 n evaluations."
SCALING_INTERVAL = 20  # results
MIN_PARENT_COUNT, MAX_PARENT_COUNT, RESULTS_PER_PARENT = 5, 100, 20  # the last per variable


@stateful(
    "multiobjective.mo-cma",
    f"{STATE_KEYS} kernels population initial_kernel pending_parents",
    version=2,
)
@part
class MoCma(FrontSearch):
    """Select among (1+1) searches by Pareto rank and hypervolume contribution (MO-CMA-ES).

    The steady-state algorithm of Igel, Hansen and Roth, Covariance matrix adaptation for
    multi-objective optimization (2007). An offspring is successful if it is selected (Voß, Hansen
    and Igel, Improved step size adaptation for the MO-CMA-ES, 2010).
    """

    parents: int | None = fields.count(None, PARENTS_DOC, at_least=2)

    needs = {"success": "each individual is a (1+1) search"}

    def start_search(self) -> None:
        # Selection handles the constraints, and a kernel's stages would request other rows.
        composition = replace(
            self.context.composition, constraint_handler=None, surrogate=None, noise=None
        )
        self.context = attrs.evolve(self.context, composition=composition, popsize=1)
        self.kernels: list[
            ScalarizedSearch | None
        ] = []  # None for an injected point, until it is a parent
        self.population = self.front.members
        self.initial_kernel: ScalarizedSearch | None = None
        self.pending_parents: dict[int, ScalarizedSearch] = {}  # by the id of the offspring

    @hookimpl
    def propose_points(self, first_id: int) -> Points:
        return self.space.round_points(self._sample_offspring(first_id))

    def _sample_offspring(self, first_id: int) -> Points:
        if not self.kernels:  # x0, then samples around it until one is evaluated successfully
            if self.initial_kernel:
                return self.initial_kernel.loop_search.sample_extra_points()
            self.initial_kernel = ScalarizedSearch(self.context)
            return self.context.initial.point[None]
        ranks = self._compute_ranks(self.population)
        idle_rows = [row for row, k in enumerate(self.kernels) if not (k and k.is_pending)]
        rows = [row for row in idle_rows if ranks[row] == 0] or idle_rows
        if not rows:  # there are more workers than individuals
            busy = self._get_kernel(int(self.context.rng.integers(len(self.kernels))))
            kernel = busy.clone()
        else:
            kernel = self._get_kernel(rows[self.context.rng.integers(len(rows))])
        self.pending_parents[first_id] = kernel
        return kernel.ask()

    def observe_foreign_results(self, results: Results, source: str | None) -> None:
        for row in np.flatnonzero(results.violations < np.inf).tolist():
            self._select_offspring(results.select([row]))

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        """A kernel is told a new lowest value if its offspring is selected, and else a high one."""
        if (parent := self.pending_parents.pop(evaluations.ids[0], None)) is None:
            self.observe_other_results(evaluations, None)
            return
        self.add_results(results := Results.read(evaluations, self.context.ordering))
        if not self._select_offspring(results):
            parent.tell(np.ones(1), results)
            if parent.search.stop and parent in self.kernels:
                self.kernels[self.kernels.index(parent)] = None  # it starts again from sigma0
            return
        child = self.kernels[-1] = parent.clone() if parent in self.kernels else parent
        child.tell(np.full(1, -float(self.result_count)), results)
        # The parent keeps its mean and covariance, and shares the step-size update.
        state, parent.is_pending = parent.loop_search.state, False
        state.sigma = child.loop_search.state.sigma
        state.signals.update(child.loop_search.state.signals)

    def _get_kernel(self, row: int) -> ScalarizedSearch:
        if (kernel := self.kernels[row]) is None:
            kernel = self.kernels[row] = ScalarizedSearch(self.context, self.population.points[row])
            # The first batch of a (1+1) search is its mean, which is evaluated already.
            kernel.tell(np.zeros(1), self.population.select([row])._replace(points=kernel.ask()))
        return kernel

    def _select_offspring(self, offspring: Results) -> bool:
        """Append `offspring`, remove the worst individual, and return whether that is another."""
        if offspring.violations[0] == np.inf:
            return False
        population = Results.concatenate([self.population, offspring])
        self.kernels.append(None)
        growth = self.result_count // (RESULTS_PER_PARENT * population.points.shape[1])
        default_count = min(MIN_PARENT_COUNT + growth, MAX_PARENT_COUNT)
        ranks = self._compute_ranks(population)
        # If any offspring could fill a vacancy, it would count as a success and inflate sigma.
        if len(self.kernels) <= (self.parents or default_count) and ranks[-1] == 0:
            self.population = population
            return True
        worst_row = self._find_worst_row(population, ranks)
        del self.kernels[worst_row]
        self.population = population.select(np.arange(len(population.points)) != worst_row)
        return worst_row != len(self.kernels)

    def _compute_ranks(self, population: Results) -> Vector:
        """Return the Pareto rank from 0, or for an infeasible row a higher one by violation."""
        is_feasible = population.violations == 0
        ranks = (
            self.front.compute_violations(population).argsort(kind="stable").argsort().astype(float)
        )
        if is_feasible.any():
            ranks[is_feasible] = moocore.pareto_rank(population.objectives[is_feasible])
        ranks -= ranks.min()
        return ranks

    def _find_worst_row(self, population: Results, ranks: Vector) -> int:
        rows: Rows = np.flatnonzero(ranks == ranks.max())[::-1]  # the offspring loses a tie
        if len(rows) == 1:
            return int(rows[0])
        if self.front.new_row_count > SCALING_INTERVAL or len(self.front) < 2:
            self.front.update()
        scaled = self.front.scaling.apply(population.objectives[rows])
        if (excess := scaled.max(axis=1)).max() >= 0:  # beyond the reference point
            return int(rows[excess.argmax()])
        return int(rows[compute_contributions(scaled).argmin()])

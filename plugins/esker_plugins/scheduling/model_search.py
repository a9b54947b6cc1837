"""Search with fitted models first, and then hand over to the evolution strategy."""

import math

import attrs
import numpy as np

from esker import (
    Evaluations,
    InverseHessian,
    LoopSearch,
    Points,
    Recommendation,
    Search,
    SearchContext,
    compose,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.proposers.trust_region.derivatives import estimate_derivatives
from esker_plugins.proposers.trust_region.duality import has_zero_duality_gap
from esker_plugins.proposers.trust_region.multistart import MIN_HAND_OVER_BUDGET
from esker_plugins.scheduling.convergence import ConvergenceCheck
from esker_plugins.scheduling.model_phase import ModelPhase
from esker_plugins.scheduling.points import count_points
from esker_plugins.scheduling.scheduler import PhaseScheduler, is_unlimited, supports_local_search

MAX_HESSIAN_ELEMENT_COUNT = 2**21  # of all outputs
MAX_BATCH_SIZE = 256
MAX_NOISY_TOTAL_BUDGET = 800  # the evolution strategy needs more to average better than the model
MAX_SMALL_DIMENSION = 6
MAX_RADIUS = 1e9  # beyond it, the objective is probably unbounded

# In evaluations per variable.
NOISY_BUDGET = 10
SCALAR_BUDGET = 50
LARGE_BUDGET = 300
VECTOR_BUDGET = 250


@stateful(
    "model.trust-region",
    "is_local_run first_value convergence_check display_loop last_estimate "
    "best_minimum best_restart_index",
)
@part
class ModelBasedSearch:
    """Run a derivative-free trust-region search on Bayesian quadratic models of all outputs.

    It serves bounds, constraints, integers, categories, residuals, failures and noise. With a
    small budget, it restarts until the budget is used up. Otherwise the inner search takes over:
    with the trust region's centre, radius and metric if the local search had not finished, and
    else with sigma0, since only another basin can be better.
    """

    max_dimension: int = fields.count(
        60, "The maximum number of free variables, with one for each option of a category."
    )

    slot = "model"
    needs = {"archive": "it fits its models to all evaluations"}

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        return ModelScheduler(self, inner) if self.supports_problem(inner) else inner()

    def supports_problem(self, inner: SearchContext) -> bool:
        domain = inner.domain
        dimension = int((domain.lower < domain.upper).sum()) + sum(domain.choices)
        is_small = 0 < dimension <= self.max_dimension and len(domain.lower) <= 1000
        return is_small and inner.batch_size <= MAX_BATCH_SIZE

    def on_start(self, scheduler: PhaseScheduler) -> None:
        self.is_local_run, self.first_value = False, scheduler.inner.status.best_value
        self.best_minimum, self.best_restart_index = math.inf, 0
        self.convergence_check: ConvergenceCheck | None = None
        scheduler.phase = ModelPhase(scheduler.inner)
        attrs.evolve(scheduler.inner, layer_slots=())()
        self.display_loop = scheduler.inner.latest_loop  # its distribution follows the trust region
        self.last_estimate: Recommendation | None = None  # at the hand-over, under noise

    def on_phase_batch(
        self, scheduler: PhaseScheduler, phase: ModelPhase, evaluations: Evaluations
    ) -> None:
        inner, local = scheduler.inner, phase.search.local
        if self.first_value == math.inf:
            self.first_value = inner.status.best_value
        if phase.search.stop_reason and inner.status.best_value < self.best_minimum:
            self.best_restart_index = phase.search.restart_count
            self.best_minimum = inner.status.best_value - 1e-6 * abs(inner.status.best_value)
        self.display_loop.move_distribution(local.center, local.radius * inner.initial.sigma)
        if phase.search.stop_reason == "converged" and not is_flat(phase):
            self._record_convergence(scheduler, phase)
        if self._cannot_continue(phase) or self._is_hand_over_due(inner, phase):
            self._hand_over(scheduler, phase)

    def on_search_batch(self, scheduler: PhaseScheduler, evaluations: Evaluations) -> None:
        inner, stop = scheduler.inner, scheduler.stop
        if self.is_local_run and stop and stop.name != "divergence" and inner.composition.restart:
            self.is_local_run, scheduler.stop = False, None
            scheduler.search = inner(inner.status.best_point)
        if self.convergence_check:
            scheduler.stop = self.convergence_check.get_stop() or scheduler.stop

    def _cannot_continue(self, phase: ModelPhase) -> bool:
        """The evolution strategy handles and reports flat, failing and unbounded objectives."""
        local = phase.search.local
        archive, feature_count = local.archive, local.domain.feature_count
        is_uninformative = archive.observation_count > 3 * feature_count + 10 and is_flat(phase)
        is_large = archive.outputs.shape[1] * feature_count**2 > MAX_HESSIAN_ELEMENT_COUNT
        return is_uninformative or is_large or local.radius > MAX_RADIUS

    def _is_hand_over_due(self, inner: SearchContext, phase: ModelPhase) -> bool:
        search, status, n = phase.search, inner.status, len(inner.initial.point)
        archive, count = search.local.archive, status.evaluation_count
        if status.budget - count < MIN_HAND_OVER_BUDGET * n:
            return False
        if not search.local.is_noisy and count_points(inner.domain) <= SCALAR_BUDGET * n:
            return False  # the space is soon exhausted
        if search.local.is_noisy and archive.has_equalities and status.budget < math.inf:
            return False  # the evolution strategy's samples stay too far from the equalities
        has_ended = bool(search.stop_reason or search.restart_count)
        if search.local.is_noisy:
            if status.budget <= MAX_NOISY_TOTAL_BUDGET:
                return False
            has_averaged = count > 100 + NOISY_BUDGET * n
            return (search.local.is_noise_limited and has_averaged) or count > VECTOR_BUDGET * n
        max_count = VECTOR_BUDGET * n * math.sqrt(search.concurrency)
        if is_unlimited(inner) or (archive.is_scalar and search.concurrency > 2):
            return has_ended or count > max_count
        if archive.is_scalar:
            has_bfgs = inner.composition.opening is not None and supports_local_search(inner)
            is_budget_large = LARGE_BUDGET * n <= status.budget < math.inf
            if has_bfgs and is_budget_large and n > MAX_SMALL_DIMENSION:
                return True  # with so many variables, BFGS reaches a high accuracy sooner
            # A fit's cost grows with n, and the later phases can finish the search for much less.
            return has_ended or count > min(SCALAR_BUDGET * n, 300 + 5 * n)
        # Each multiplier is a degree of freedom, so more of them need more evidence.
        has_evidence = search.stop_reason and search.restart_count >= max(
            archive.constraint_count, 2
        )
        if has_evidence and status.budget >= LARGE_BUDGET * n and has_zero_duality_gap(archive):
            return True  # further restarts would probably only add run time
        futile_restart_count = search.restart_count - self.best_restart_index
        return count > max_count or futile_restart_count > 2 * n

    def _record_convergence(self, scheduler: PhaseScheduler, phase: ModelPhase) -> None:
        inner, local = scheduler.inner, phase.search.local
        check = self.convergence_check
        if (check and not check.is_refuted) or inner.status.best_violation or local.is_noisy:
            return
        self.convergence_check = ConvergenceCheck(inner, self.first_value)
        if local.archive.constraint_count or not (derivatives := estimate_derivatives(local)):
            return
        eigenvalues, eigenvectors = np.linalg.eigh(derivatives.hessian)
        if len(eigenvalues) and eigenvalues[0] > 0:
            factor = (eigenvectors / np.sqrt(eigenvalues)).T
            threshold = self.convergence_check.threshold
            scheduler.report.inverse_hessian = InverseHessian(threshold, factor)

    def _hand_over(self, scheduler: PhaseScheduler, phase: ModelPhase) -> None:
        inner, search, local = scheduler.inner, phase.search, phase.search.local
        scheduler.phase, best_point = None, inner.status.best_point
        slots, reason = inner.composition.slots, search.stop_reason
        has_ended = reason or search.restart_count or self._cannot_continue(phase)
        if local.is_noisy:
            self.last_estimate = phase.estimate_best_point()
            scheduler.search = inner(local.center)  # a small sigma would see only noise
            return
        if (not has_ended and "opening" not in slots) or (
            reason == "converged" and "restart" not in slots
        ):
            self.is_local_run = True
            scheduler.search = create_local_context(inner, phase)(local.center)
            return
        if reason == "rugged":  # finite differences would fail too
            inner = attrs.evolve(inner, composition=compose(inner.composition, opening=None))
        elif reason == "converged" and hasattr(slots.get("opening"), "is_known_smooth"):
            opening = {"is_known_smooth": not search.contradicts_curvature()}
            inner = attrs.evolve(inner, composition=compose(inner.composition, opening=opening))
        scheduler.search = inner(best_point)


def is_flat(phase: ModelPhase) -> bool:
    """Return whether all evaluations have failed, or have equal outputs."""
    outputs = phase.search.local.archive.outputs
    return bool((outputs == outputs[:1]).all())


def create_local_context(inner: SearchContext, phase: ModelPhase) -> SearchContext:
    """Return a context without layers, whose distribution has the trust region's shape."""
    local, initial = phase.search.local, inner.initial
    reals = local.domain.real_columns
    covariance = np.diag((min(local.radius, 1) * local.domain.sigma0) ** 2)
    if 0 < len(reals) == len(local.metric):
        # The metric corrects the square root of the conditioning, and the covariance all of it.
        axes, lengths, _ = np.linalg.svd(local.metric)
        lengths = local.radius * lengths[-1] * (lengths / lengths[-1]) ** 2
        factor = local.domain.sigma0[reals, None] * local.domain.basis @ axes * lengths.clip(max=1)
        covariance[np.ix_(reals, reals)] = factor @ factor.T
    deviations = np.sqrt(covariance.diagonal())
    sigma = local.radius * initial.sigma
    initial = initial._replace(sigma=sigma, coordinate_scaling=deviations / sigma, correlation=None)
    if inner.composition.provides("correlations"):
        correlation = covariance / np.outer(deviations, deviations)
        initial = initial._replace(correlation=correlation + 1e-12 * np.eye(len(correlation)))
    return attrs.evolve(inner, initial=initial, layer_slots=())


@stateful("phases.model-scheduler", "policy inner phase search stop report")
class ModelScheduler(PhaseScheduler):
    """Pass the optional calls of the `Search` protocol to the phase, while it runs."""

    phase: ModelPhase | None
    policy: ModelBasedSearch

    @property
    def has_model(self) -> bool:
        return self.phase is not None

    @property
    def display_loop(self) -> LoopSearch:
        return self.policy.display_loop

    def sample_extra_points(self) -> Points | None:
        points = self.phase.ask_async(1) if self.phase else ()
        return np.asarray(points) if len(points) else None

    def inject(self, evaluations: Evaluations) -> None:
        if self.phase:
            self.phase.inject(evaluations)

    def estimate_best_point(self, is_evaluated: bool = False) -> Recommendation | None:
        if self.phase is None:
            return self.policy.last_estimate
        return self.phase.estimate_best_point(is_evaluated)

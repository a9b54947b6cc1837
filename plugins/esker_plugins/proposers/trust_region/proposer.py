"""The trust-region search as a part: it reads the archive, and reports to the schedule."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from esker import (
    INITIAL_ID,
    Evaluations,
    InverseHessian,
    Points,
    SearchContext,
    SearchReport,
    Signals,
    Start,
    Stop,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.proposers.signals import publish_minimum
from esker_plugins.proposers.trust_region import estimates
from esker_plugins.proposers.trust_region.local_fit import LocalFit
from esker_plugins.proposers.trust_region.local_search import TrustRegionSearch
from esker_plugins.proposers.trust_region.multistart import MultistartSearch
from esker_plugins.proposers.trust_region.training_set import MAX_ROW_COUNT

MAX_HESSIAN_ELEMENT_COUNT = 2**21  # of all outputs
MAX_RADIUS = 1e9  # beyond it, the objective is probably unbounded
MIN_RESUMED_RADIUS = 1e-6
MIN_HESSIAN_RADIUS = 1e-5  # below it, rounding errors dominate the curvature
FLAT_MARGIN = 10  # evaluations, beyond three per feature, that must be equal or fail
NEGLIGIBLE_NOISE = 1e-3  # relative to the range of the values
VALUE_TOLERANCE = 1e-4  # relative; the rows of `initial` may be rounded
IMPROVEMENT_TOLERANCE = 1e-6  # relative; a smaller gain is the same minimum again
NOISY_BATCH_FRACTION = 0.06  # of the rows; a few noisy values hardly change a large fit
MAX_EVALUATION_COUNT = 250  # per variable, in a run without limits


@stateful(
    "model.trust-region",
    "context search report failure initial_values primary_id primary_deadline first_value "
    "best_minimum best_restart_index hessian_fit",
    version=2,
)
@part
class TrustRegion:
    """Run a derivative-free trust-region search on Bayesian quadratic models of all outputs.

    It serves bounds, constraints, integers, categories, residuals, failures and noise, and restarts
    when it has converged. The next phase starts with the trust region's centre, radius and metric
    if the first local search has not ended, and else with sigma0, since only another basin can be
    better.
    """

    max_dimension: int = fields.count(
        60, "The maximum number of free variables, with one for each option of a category."
    )

    slot = "model"
    needs = {"archive": "it fits its models to all evaluations"}
    requires = ("within-max-dimension",)

    @property
    def stop(self) -> Stop | None:
        """With a limit, it restarts until that is reached."""
        if self.failure or not self.context.status.is_unlimited:
            return self.failure
        max_count = MAX_EVALUATION_COUNT * len(self.context.initial.point)
        if self.search.stop_reason or self.search.restart_count:
            return Stop("converged", "The local search has ended. With a budget, it restarts.")
        if self.search.local.data.observation_count > max_count:
            return Stop("stagnation", "The local search has not ended. Set a budget to continue.")
        return None

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.report = context, SearchReport()
        self.failure: Stop | None = None
        self.first_value, self.best_minimum = context.status.best_value, math.inf
        self._create_search()

    def _create_search(self) -> None:
        """Start from the best row of the archive, with the radius that its neighbours suggest."""
        context, rows = self.context, self.context.status.archive.evaluations
        local = TrustRegionSearch(context, is_noisy=context.composition.noise is not None)
        self.search, self.best_restart_index = MultistartSearch(local), 0
        self.primary_id: int | None = None
        self.primary_deadline = 0  # an evaluation count
        self.hessian_fit: LocalFit | None = None
        if len(rows) > MAX_ROW_COUNT:
            rows = rows[np.sort(context.ordering.rank(rows)[:MAX_ROW_COUNT])]
        is_initial = np.equal(rows.ids, INITIAL_ID)
        keys = context.space.compute_keys(rows.points[is_initial])
        self.initial_values = dict(zip(keys, rows.values[is_initial].tolist(), strict=True))
        if self._contradicts_initial_rows(rows[~is_initial]):
            rows, self.initial_values = rows[~is_initial], {}
            context.signals["has_inexact_rows"] = True  # a global model can still use them
        if len(rows):
            local.observe(attrs.evolve(rows, ids=[-1] * len(rows)))
        if len((data := local.data).points) > 1:
            best, radius, count = data.find_best_row(), 1.0, context.space.feature_count
            if min((~is_initial).sum(), len(data.points)) > 3 * count and not local.is_noisy:
                distances = np.linalg.norm(data.features - data.features[best], axis=1)
                radius = float(np.clip(np.sort(distances)[2 * count], MIN_RESUMED_RADIUS, 1.0))
            noise = data.measure_noise() if local.is_noisy else math.inf
            if noise < NEGLIGIBLE_NOISE * np.ptp(data.outputs[:, 0]):
                local.small_noise, local.is_noise_negligible = noise, noise > 0
            local.restart(data.points[best], radius)
        self._publish_signals(context.signals)

    @hookimpl
    def propose_points(self, count: int, first_id: int) -> Points:
        status, local = self.context.status, self.search.local
        if local.primary_id == self.primary_id and status.evaluation_count >= self.primary_deadline:
            local.primary_id = local.primary_step = None  # the other results have outdated it
        if local.is_noise_limited:
            count = max(count, int(NOISY_BATCH_FRACTION * local.data.observation_count))
        points = run_on_one_thread(
            self.search.propose, len(local.data.points) ** 2, count, first_id
        )
        if local.primary_id != self.primary_id:
            other_count = self.search.concurrency - 1
            self.primary_id = local.primary_id
            self.primary_deadline = status.evaluation_count + max(other_count, 1)
        return points

    @hookimpl
    def observe_results(self, evaluations: Evaluations, signals: Signals) -> None:
        if self._contradicts_initial_rows(evaluations):
            self._create_search()
        else:
            self.search.observe(evaluations)
        self._publish_signals(signals)

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, signals: Signals) -> None:
        self.observe_results(attrs.evolve(evaluations, ids=[-1] * len(evaluations)), signals)

    @hookimpl
    def cancel_points(self, ids: Sequence[int]) -> None:
        self.search.local.cancel(ids)

    @hookimpl
    def summarize_search(self, context: SearchContext) -> Start:
        search, local, best_point = self.search, self.search.local, context.status.best_point
        if local.is_noisy:  # a small sigma would see only noise
            return Start(context.initial.move_to(estimates.estimate_best_point(local)))
        if not local.fit or search.stop_reason or search.restart_count or self.failure:
            return Start(
                context.initial.move_to(local.center if best_point is None else best_point)
            )
        return Start(estimates.fit_distribution(local))

    def _contradicts_initial_rows(self, rows: Evaluations) -> bool:
        """Return whether a deterministic objective has changed since the rows of `initial`."""
        if not self.initial_values or self.search.local.is_noisy:
            return False
        pairs = zip(self.context.space.compute_keys(rows.points), rows.values.tolist(), strict=True)
        return any(
            not math.isclose(self.initial_values.get(key, value), value, rel_tol=VALUE_TOLERANCE)
            for key, value in pairs
        )

    def _publish_signals(self, signals: Signals) -> None:
        search, local, data = self.search, self.search.local, self.search.local.data
        status, count = self.context.status, self.context.space.feature_count
        if self.first_value == math.inf:
            self.first_value = status.best_value
        if search.stop_reason and status.best_value < self.best_minimum:
            self.best_restart_index = search.restart_count
            self.best_minimum = status.best_value - IMPROVEMENT_TOLERANCE * abs(status.best_value)
        if local.radius > MIN_HESSIAN_RADIUS:
            self.hessian_fit = local.fit
        is_flat = bool((data.outputs == data.outputs[:1]).all())
        if search.stop_reason == "converged" and not is_flat:
            self._publish_minimum()
        signals["local_search_end"] = search.stop_reason or (
            "restarted" * bool(search.restart_count)
        )
        signals["unsuccessful_restart_count"] = search.restart_count - self.best_restart_index
        signals["has_one_output"], signals["concurrency"] = data.is_scalar, search.concurrency
        if local.is_noisy:
            signals["is_noise_limited"] = local.is_noise_limited
            signals["radius"] = local.radius
            signals["has_equalities"] = data.has_equalities
        if is_flat and data.observation_count > 3 * count + FLAT_MARGIN:
            self.failure = Stop(
                "flat", "The models found no variation in the outputs.", success=False
            )
        elif local.radius > MAX_RADIUS:
            self.failure = Stop(
                "divergence", "The objective seems to have no minimum.", success=False
            )
        elif data.outputs.shape[1] * count**2 > MAX_HESSIAN_ELEMENT_COUNT:
            self.failure = Stop("schedule", "There are too many outputs to model.", success=False)

    def _publish_minimum(self) -> None:
        context, fit = self.context, self.hessian_fit
        context.signals["is_smooth"] = not self.search.contradicts_curvature()
        minimum = publish_minimum(context, self.first_value)
        if minimum and fit and not context.status.constraint_layout.size:
            factor = estimates.factor_inverse_hessian(context.space, fit)
            if factor is not None:
                self.report.inverse_hessian = InverseHessian(minimum.threshold, factor)

"""Evaluate x0, detect noise, and configure the loop for the problem."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from esker import (
    Evaluations,
    Points,
    Recommendation,
    SearchContext,
    SearchReport,
    compose,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.covariances.rank_update import CmaCovarianceUpdate
from esker_plugins.evolution.noise.population import GrowingPopulation
from esker_plugins.evolution.samplers.gaussian import Gaussian
from esker_plugins.scheduling.conditions import is_smooth_problem
from esker_plugins.scheduling.noise_detection import NoiseDetector


@stateful("chooser.by-facts", "report detector is_async", version=2)
@part
class Chooser:
    """Evaluate x0 first, detect noise, and keep the loop's parts that support the problem.

    To detect noise it evaluates the best point again, and then adds the noise handler. The
    surrogate is disabled with noise, constraints or discrete variables, and in an asynchronous
    run. Above `most_full` variables, a full covariance becomes diagonal. Without a budget, time
    limit or target, there is one restart. Batches are padded to a multiple of the popsize, if one
    was given, or else of the worker count.
    """

    noise: str = fields.name("population", "The noise handler to add when noise is detected.")
    most_full: int = fields.count(1000, "The maximum n for a full covariance and for local search.")
    most_modelled: int = fields.count(40, "The maximum n for a surrogate.")

    slot = "chooser"
    needs = {"archive": "it compares a repeated evaluation with the first one"}
    provides = ("padding",)

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.report, self.is_async = SearchReport(), context.is_async
        self.detector = NoiseDetector(context) if context.composition.noise is None else None
        if self.detector and context.status.archive.row_count:
            self._report_noise(self.detector.compare_replicates())

    @hookimpl
    def propose_points(self, context: SearchContext, first_id: int) -> Points | None:
        if context.is_async and not self.is_async:  # a running loop may need whole batches
            self.is_async = True
            self.report.restarts_later_phases = context.latest_loop is not None
        if self.detector is None:
            return None
        status, is_scalar = context.status, context.domain.objective_count == 1
        if is_scalar and not (first_id or status.issued_count) and status.best_point is None:
            # One noisy value could reach the target, so a second one must arrive with it.
            self.detector.x0_ids = range(2 if status.target > -math.inf else 1)
            return np.tile(context.initial.point, (len(self.detector.x0_ids), 1))
        is_due = self.detector.is_probe_due(is_ending=context.signals["stop"] is not None)
        return self.detector.issue_probe(first_id)[None] if is_due else None

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        for row in range(len(evaluations)):
            if self.detector:
                self._report_noise(self.detector.observe_repeat(evaluations[[row]]))
        self.report.defers_stop = bool(self.detector and self.detector.is_verification_missing())

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, source: str | None) -> None:
        if self.detector:
            self.detector.observe(evaluations)
            self.report.defers_stop = self.detector.is_verification_missing()
            if source is None:
                self._report_noise(self.detector.compare_replicates())

    @hookimpl
    def cancel_points(self, ids: Sequence[int]) -> None:
        if self.detector:
            self.detector.cancel_probes(ids)

    @hookimpl
    def configure_search(self, context: SearchContext) -> SearchContext:
        requested, n, batch_size = (
            context.composition,
            len(context.initial.mean),
            context.batch_size,
        )
        changes: dict[str, Any] = {}
        is_noisy = context.status.is_noisy or (hasattr(self, "report") and self.report.is_noisy)
        if is_noisy and requested.noise is None:
            is_default = self.noise == "population"  # a plugin may have taken that name
            changes |= {"noise": GrowingPopulation() if is_default else self.noise, "polish": None}
        if is_noisy or context.is_async or n > self.most_modelled or not is_smooth_problem(context):
            changes["surrogate"] = None
        elif hasattr(requested.surrogate, "batch"):
            changes["surrogate"] = {"batch": batch_size}
        is_full = repr(requested.covariance) == repr(CmaCovarianceUpdate())
        if n > self.most_full and is_full and context.initial.correlation is None:
            changes |= {"covariance": CmaCovarianceUpdate(shape="diagonal"), "sampler": Gaussian()}
        if context.is_async and "needs_barrier" in getattr(requested.sampler, "provides", ()):
            changes["sampler"] = Gaussian()
        if context.status.is_unlimited and getattr(requested.restart, "limit", 0) is None:
            changes["restart"] = {"limit": 1}
        popsize = math.ceil(context.popsize / batch_size) * batch_size
        return attrs.evolve(context, composition=compose(requested, **changes), popsize=popsize)

    def _report_noise(self, estimate: Recommendation | None) -> None:
        if estimate:  # it replaces the incumbent, which has selection bias
            self.detector = None
            self.report = SearchReport(True, estimate, restarts_later_phases=True)

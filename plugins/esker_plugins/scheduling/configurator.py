"""Configure a composition for the problem."""

import math
from typing import Any

import attrs
import numpy as np

from esker import (
    Evaluations,
    Points,
    Recommendation,
    Search,
    SearchContext,
    SearchReport,
    Stop,
    Vector,
    compose,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.scheduling.noise_detection import NoiseDetector
from esker_plugins.scheduling.points import count_points, match_rows
from esker_plugins.scheduling.scheduler import (
    BARRIER_SLOTS,
    has_noise_stage,
    is_unlimited,
    needs_barrier,
    supports_local_search,
)

UPDATE_SLOTS = ("sampler", "selector", "mean", "step_size", "covariance")


@stateful(
    "chooser.by-facts",
    "inner search report detector is_noisy is_async is_first_batch has_constraints "
    "search_row_count supports_async",
)
@part
class RuleBasedConfigurator:
    """Evaluate x0 first, detect noise, and keep the parts that support the problem.

    To detect noise it evaluates the best point again, and then adds the noise handler. BFGS,
    coordinate search and the surrogate are disabled with noise, constraints or discrete variables,
    and when n is too large for them or for the budget. An asynchronous run has no BFGS and no
    surrogate. Above `most_full`
    variables, a full covariance becomes diagonal. Without a budget, time limit or target, there is
    one restart. Batches are padded to a multiple of the popsize, if one was given, or else of the
    worker count. With a third party's part in the update, only the evolution strategy runs.
    """

    noise: str = fields.name("population", "The noise handler to add when noise is detected.")
    most_full: int = fields.count(1000, "The maximum n for a full covariance and for local search.")
    most_modelled: int = fields.count(40, "The maximum n for a surrogate.")

    slot = "chooser"

    @hookimpl
    def wrap_search(self, inner: SearchContext) -> Search:
        self.inner, self.report, self.detector = inner, SearchReport(), NoiseDetector(inner)
        self.is_noisy = inner.composition.noise is not None or inner.status.is_noisy
        self.is_first_batch = not self.is_noisy and inner.status.best_point is None
        self.search_row_count = 0  # in the pending batch
        noise = inner.composition.noise or self._get_noise_name()
        changes = self._choose_async_changes() | {"noise": noise}
        self.supports_async = not needs_barrier(compose(inner.composition, **changes))
        self.is_async = False
        self._start_search(None)
        return self

    @property
    def stop(self) -> Stop | None:
        stop: Stop | None = self.search.stop
        if stop and not self.is_noisy and self.detector.is_verification_missing():
            return None
        return stop

    def ask(self) -> Points:
        self.search_row_count = 0
        if self.is_first_batch:
            self.is_first_batch, points = False, self.inner.initial.point[None]
            if self.inner.status.target > -math.inf:
                # One noisy value could reach the target. Other points show the scale of f.
                return np.concatenate((self._pad_batch(points, 3, 1), points))
        elif self._is_probe_due():
            points = self.detector.issue_probe()[None]
        else:
            points = self.search.ask()
            self.search_row_count = len(points)
        return points if self.inner.batch_size == 1 else self._pad_batch(points, 1, 0)

    def tell(self, evaluations: Evaluations) -> None:
        count = self.search_row_count
        if not self._detect_noise(evaluations) and count:
            self.search.tell(evaluations if len(evaluations) == count else evaluations[:count])
        self._reconfigure_for_constraints()

    def ask_async(self, count: int) -> Points:
        self._switch_to_async()
        if self.is_first_batch:
            self.is_first_batch, point = False, self.inner.initial.point
        elif self._is_probe_due():
            point = self.detector.issue_probe()
        else:
            points: Points = self.search.ask_async(count)
            return points
        others = self.search.ask_async(count - 1) if count > 1 else point[None][:0]
        return np.concatenate((point[None], others[~match_rows(self.inner.domain, others, point)]))

    def tell_async(self, evaluations: Evaluations) -> None:
        has_restarted = self._switch_to_async()
        if not self._detect_noise(evaluations) and not has_restarted:
            self.search.tell_async(evaluations)

    def inject(self, evaluations: Evaluations) -> None:
        if evaluations.ids[0] >= 0:  # the user's own values may come from another instrument
            self._detect_noise(evaluations)

    def _get_noise_name(self) -> str:
        return "esker.population" if self.noise == "population" else self.noise

    def _is_probe_due(self) -> bool:
        return not self.is_noisy and self.detector.is_probe_due(self.search.stop is not None)

    def _pad_batch(self, points: Points, min_count: int, reserved_count: int) -> Points:
        """Add extra points, so that all workers are busy once `reserved_count` rows follow."""
        inner, status = self.inner, self.inner.status
        count = max(len(points), min_count)
        count += -(count + reserved_count) % inner.batch_size
        if not self.is_noisy:
            unissued_count = count_points(inner.domain) - status.issued_count
            count = int(min(count, unissued_count + self.detector.probe_count))
        for _ in range(2 * count):
            if len(points) < count:
                extras = inner.sample_extra_points()
                extras = extras[~match_rows(inner.domain, extras, points[0])]
                points = np.concatenate((points, extras[: count - len(points)]))
        return points

    def _detect_noise(self, evaluations: Evaluations) -> bool:
        """Return whether these evaluations revealed noise, and so replaced the search."""
        estimate: Recommendation | None = None
        if self.is_noisy or (estimate := self.detector.observe(evaluations)) is None:
            return False
        # The incumbent has selection bias, so the estimate replaces it.
        self.is_noisy, self.report.recommendation = True, estimate
        self._start_search(estimate.point)
        self.search_row_count = 0
        return True

    def _reconfigure_for_constraints(self) -> None:
        """Constraints that f returns are unknown before its first result."""
        if not self.has_constraints and self.inner.status.constraint_layout.size:
            self._start_search(None)

    def _switch_to_async(self) -> bool:
        """Return whether the search had to be replaced by one without barriers."""
        if self.is_async:
            return False
        self.is_async, status = True, self.inner.status
        self._start_search(status.best_point if status.evaluation_count else None)
        return True

    def _start_search(self, mean: Vector | None) -> None:
        composition = compose(self.inner.composition, **self._choose_changes())
        inner = attrs.evolve(self.inner, composition=composition)
        self.has_constraints = bool(inner.status.constraint_layout.size)
        if composition.opening is not None:  # BFGS starts no loop, and extra points need one
            attrs.evolve(inner, layer_slots=())()
        popsize = math.ceil(inner.popsize / inner.batch_size) * inner.batch_size
        self.search: Any = inner(mean, popsize=popsize)

    def _choose_changes(self) -> dict[str, Any]:
        inner, status, requested = self.inner, self.inner.status, self.inner.composition
        n, batch_size = len(inner.initial.mean), inner.batch_size
        is_simple = not self.is_noisy and supports_local_search(inner)
        changes: dict[str, Any] = {}
        if self.is_noisy and requested.noise is None:
            changes |= {"noise": self._get_noise_name(), "polish": None}
        is_batch_large = batch_size > 2 * n and not self.is_async
        if not is_simple or n > self.most_full or status.budget < 3 * n + 6 or is_batch_large:
            changes |= {"opening": None, "sweep": None}
        has_custom_part = any(is_custom_part(requested.slots[slot]) for slot in UPDATE_SLOTS)
        if has_custom_part:  # they could solve the problem without running it
            changes |= {"model": None, "opening": None, "sweep": None}
        supports_problem = getattr(requested.model, "supports_problem", lambda inner: True)
        if has_noise_stage(requested) or not supports_problem(inner):
            changes["model"] = None
        if not is_simple or n > self.most_modelled or has_custom_part:
            changes["surrogate"] = None
        elif hasattr(requested.surrogate, "batch"):
            changes["surrogate"] = {"batch": batch_size}
        has_default_covariance = requested.labels["covariance"] in ("full", "esker.full")
        if n > self.most_full and has_default_covariance and inner.initial.correlation is None:
            changes |= {"covariance": "esker.diagonal", "sampler": "esker.gaussian"}
        if is_unlimited(inner) and getattr(requested.restart, "limit", 0) is None:
            changes["restart"] = {"limit": 1}
        return changes | self._choose_async_changes() if self.is_async else changes

    def _choose_async_changes(self) -> dict[str, Any]:
        changes: dict[str, Any] = dict.fromkeys(BARRIER_SLOTS)
        if "needs_barrier" in getattr(self.inner.composition.sampler, "provides", ()):
            changes["sampler"] = "esker.gaussian"
        return changes


def is_custom_part(part: object) -> bool:
    return type(part).__module__.partition(".")[0] != "esker_plugins"

"""The model-based search as a phase: it connects `MultistartSearch` to the run."""

import math

import numpy as np

from esker import Evaluations, Points, Recommendation, SearchContext, stateful
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.proposers.trust_region.archive import MAX_ROW_COUNT, compute_key
from esker_plugins.proposers.trust_region.local_search import TrustRegionSearch
from esker_plugins.proposers.trust_region.multistart import MultistartSearch
from esker_plugins.regression.warping import unwarp_differences
from esker_plugins.scheduling.points import create_model_domain, read_latest_rows
from esker_plugins.space.search_space import round_points

MAX_ESTIMATE_DISTANCE = 2.0  # in radii; farther away, the models only extrapolate


@stateful(
    "phases.model",
    "inner search is_finished is_loaded initial_values evaluation_count proposed_points "
    "observed_ids lead_key lead_deadline",
)
class ModelPhase:
    """Propose points, and learn from every evaluation of the run, whoever requested it."""

    def __init__(self, inner: SearchContext) -> None:
        self.inner, self.is_finished = inner, False
        self.proposed_points = np.empty((0, len(inner.initial.point)))  # since the last result
        self.initial_values: dict[str, float] = {}  # from before the run, until one is verified
        self.lead_key: str | None = None
        self.lead_deadline = 0  # an evaluation count
        self._create_search()

    def ask(self) -> Points:
        points = self.ask_async(self.inner.batch_size)
        return points if len(points) else self.search.local.center[None]

    def ask_async(self, count: int) -> Points:
        self._load_archive()
        status, local = self.inner.status, self.search.local
        pending_points = np.vstack([status.archive.pending_points, self.proposed_points])
        if local.lead_key == self.lead_key and status.evaluation_count >= self.lead_deadline:
            local.lead_key = local.lead_step = None  # its result may never arrive
        size = len(local.archive.points) ** 2
        points = run_on_one_thread(self.search.propose, size, count, pending_points)
        self.proposed_points = np.vstack([self.proposed_points, points])
        if local.lead_key != self.lead_key:
            other_count = status.issued_count - status.evaluation_count + len(points) - 1
            self.lead_key = local.lead_key
            self.lead_deadline = status.evaluation_count + max(other_count, 1)
        return points

    def tell(self, evaluations: Evaluations) -> None:
        self.proposed_points = self.proposed_points[:0]
        if not self.is_loaded:
            self._load_archive()
            return
        self._observe_rows(evaluations)

    tell_async = inject = tell

    def estimate_best_point(self, is_evaluated: bool = False) -> Recommendation | None:
        """Return the point that the models rank best with some confidence, and its prediction.

        The models do not see failures, and misplace an inequality's boundary, so only an evaluated
        point is safe from those. An equality holds only at a step.
        """
        local, archive = self.search.local, self.search.local.archive
        if (fit := local.fit) is None or not len(archive.points):
            return None
        has_failures = archive.observation_count > len(archive.points) < MAX_ROW_COUNT // 2
        is_evaluated |= (
            bool(has_failures or archive.constraint_count) and not archive.has_equalities
        )
        steps = (
            [] if is_evaluated else [fit.solve_step(local.domain, None, r) for r in (0.25, 0.5, 1)]
        )
        points = np.array([fit.frame.center, *(step.point for step in steps if step)])
        if is_evaluated:
            violations = archive.compute_violations(archive.outputs).sum(axis=1)
            distances = np.linalg.norm(fit.frame.encode_features(archive.features), axis=1)
            distances[violations > violations.min()] = np.inf
            rows = np.flatnonzero(distances <= max(MAX_ESTIMATE_DISTANCE, distances.min()))
            points = archive.points[rows]
        displacements = fit.frame.encode_points(local.domain, points)
        merit = max([fit.merit, *(step.merit for step in steps if step)], key=lambda m: m.penalty)
        row = int(fit._replace(merit=merit).predict_gains(displacements, -1.0).argmax())
        if archive.has_equalities and not is_evaluated:
            row = max(row, min(2, len(points) - 1))
        differences = fit.model.mean.evaluate(displacements[row])[0]
        outputs = merit.center_outputs + unwarp_differences(differences, fit.model.warps)
        objectives, constraints = np.split(outputs, [merit.objective_count])
        value = objectives @ objectives if merit.residual_count else objectives[0]
        weights = 2 * objectives if merit.residual_count else np.ones(1)
        error = float(np.linalg.norm(weights * fit.model.compute_noises()[: len(weights)]))
        error = max(error, archive.measure_noise() / 2)  # a model may interpolate the noise
        if is_evaluated:
            measured = archive.outputs[rows[row]]
            constraints = measured[1 : 1 + archive.constraint_count]
            value = value if abs(value - measured[0]) <= 3 * error else measured[0]
        return Recommendation(
            points[row], float(value), error, constraints if len(constraints) else None, math.inf
        )

    def _create_search(self) -> None:
        inner = self.inner
        tolerance, is_noisy = inner.status.constraint_layout.tolerance, inner.composition.noise
        domain, point = create_model_domain(inner), inner.initial.point
        local = TrustRegionSearch(domain, point, inner.rng, tolerance, is_noisy is not None)
        budget = inner.status.budget
        self.search = MultistartSearch(local, int(budget) if budget < math.inf else None)
        self.is_loaded, self.evaluation_count = False, 0
        self.observed_ids: set[int] = set()

    def _load_archive(self) -> None:
        """Observe the evaluations that preceded this phase, or that outer layers requested."""
        status = self.inner.status
        if not self.is_loaded:
            self.is_loaded = True
            self._observe_earlier_rows(status.archive.evaluations)
        elif (missed_count := status.evaluation_count - self.evaluation_count) > 0:
            self.proposed_points = self.proposed_points[:0]
            self._observe_rows(read_latest_rows(status, missed_count + self.inner.batch_size))
        self.evaluation_count = status.evaluation_count

    def _observe_earlier_rows(self, rows: Evaluations) -> None:
        local, inner = self.search.local, self.inner
        self.observed_ids.update(rows.ids[-MAX_ROW_COUNT:])
        self.observed_ids.discard(-1)
        if len(rows) > MAX_ROW_COUNT:
            rows = rows[np.sort(inner.ordering.rank(rows)[:MAX_ROW_COUNT])]
        if not len(rows):
            return
        is_initial = np.asarray(rows.ids) < 0
        keys = self._compute_keys(rows.points[is_initial])
        self.initial_values = dict(zip(keys, rows.values[is_initial].tolist(), strict=True))
        if self._contradicts_initial_rows(rows[~is_initial]):
            rows = rows[~is_initial]
        layout = inner.status.constraint_layout
        local.observe(
            rows.points,
            rows.values,
            rows.constraints,
            rows.outputs,
            layout.size - layout.inequality_count,
        )
        if len(local.archive.points) > 1:
            self._resume_at_best_point(int((~is_initial).sum()))

    def _resume_at_best_point(self, evaluation_count: int) -> None:
        """After an earlier local search, the nearest points show the radius that it reached."""
        local, radius = self.search.local, 1.0
        archive, feature_count = local.archive, local.domain.feature_count
        best = archive.find_best_row()
        if min(evaluation_count, len(archive.points)) > 3 * feature_count and not local.is_noisy:
            distances = np.linalg.norm(archive.features - archive.features[best], axis=1)
            radius = float(np.clip(np.sort(distances)[2 * feature_count], 1e-6, 1.0))
        if local.is_noisy and (noise := archive.measure_noise()) < 1e-3 * np.ptp(
            archive.outputs[:, 0]
        ):
            local.small_noise, local.is_noise_negligible = noise, noise > 0
        local.restart(archive.points[best], radius)

    def _observe_rows(self, rows: Evaluations) -> None:
        if not self.observed_ids.isdisjoint(rows.ids):
            rows = rows[np.array([point_id not in self.observed_ids for point_id in rows.ids])]
        new_ids = [point_id for point_id in rows.ids if point_id >= 0]
        self.observed_ids.update(new_ids)
        self.evaluation_count += len(new_ids)
        if self._contradicts_initial_rows(rows):
            self._create_search()
            self._load_archive()
        elif len(rows):
            layout = self.inner.status.constraint_layout
            equality_count = layout.size - layout.inequality_count
            self.search.observe(
                rows.points, rows.values, rows.constraints, rows.outputs, equality_count
            )

    def _contradicts_initial_rows(self, rows: Evaluations) -> bool:
        """Return whether a deterministic objective has changed since the `initial` rows."""
        if not self.initial_values or self.search.local.is_noisy:
            return False
        pairs = zip(self._compute_keys(rows.points), rows.values.tolist(), strict=True)
        return any(
            not math.isclose(self.initial_values.get(key, value), value, rel_tol=1e-4)
            for key, value in pairs
        )

    def _compute_keys(self, points: Points) -> list[str]:
        return list(map(compute_key, round_points(self.inner.domain.grid, points)))

"""Trust regions around the members of the front, on models fitted to all nearby evaluations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from esker import Archive, Evaluations, Points, Rows, SearchContext, Vector, hookimpl, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.multiobjective import model_design
from esker_plugins.multiobjective.indicators import filter_front
from esker_plugins.multiobjective.local_models import LocalModels, fit_local_models
from esker_plugins.multiobjective.model_steps import Candidate, StepChooser
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.working_front import Scaling, WorkingFront
from esker_plugins.proposers.trust_region.frame import Frame, build_frame
from esker_plugins.proposers.trust_region.sampling import list_design_axes
from esker_plugins.space.search_space import SearchSpace, compute_key

MAX_ROW_COUNT = 1500
MIN_RADIUS, MAX_RADIUS = 1e-6, 1000.0
MAX_RESTORATION_COUNT = 3
EXTENSION_PROBABILITY = 0.2
# A distant step can cross a barrier, which is more often needed beyond an end of the front.
DISTANT_PROBABILITY, EXTENSION_DISTANT_PROBABILITY = 0.05, 0.5
# Fractions of the mean gain: below them, an extension is dropped, and a second center is tried.
MIN_EXTENSION_GAIN, MIN_STEP_GAIN = 0.5, 0.2
GAIN_LEARNING_RATE = 0.2
MIN_VIOLATION_REDUCTION = 0.01  # a smaller fraction indicates a local minimum of the violation
MIN_STEP_LENGTH = 1e-3  # in radii
TOURNAMENT_SIZE = NEIGHBOR_COUNT = 4
RADIUS_DEVIATION = 0.3  # of its logarithm, so that a center does not repeat its step
LOG_RANDOM_SCALES = (-1.5, 0.3)  # of a random point's distance from a member, in sigma0

# The radius follows the ratio of the actual to the predicted gain.
ACCEPTABLE_RATIO, GOOD_RATIO = 0.05, 0.5
MIN_FACTOR, ACCEPTABLE_FACTOR, DISCRETE_FACTOR, MAX_FACTOR = 0.6, 0.8, 0.9, 2.6


@stateful("multiobjective.region", "radius failure_count")
class TrustRegionState(NamedTuple):
    radius: float = 1.0  # in units of sigma0
    failure_count: int = 0


@stateful(
    "multiobjective.model-step",
    "center radius length objectives gain is_discrete restoration_count",
)
class ModelStep(NamedTuple):
    center: Results
    radius: float
    length: float  # in units of the radius
    objectives: Vector  # predicted
    gain: float  # predicted: of volume, or from an infeasible center the fraction of its violation
    is_discrete: bool
    restoration_count: int = 0


class Job(NamedTuple):
    point: Vector
    step: ModelStep | None = None

    @property
    def gain(self) -> float:
        return self.step.gain if self.step else 0.0


@stateful(
    "multiobjective.model-proposer",
    "inner front space levels fit_count regions start_points design_axes pending_steps "
    "restorations geometry_center infeasible_center mean_gain",
    version=2,
)
class ParetoTrustRegions:
    """Propose one point at a time. Each evaluated point has its own trust-region radius."""

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        inner = self.inner = context
        self.front: WorkingFront = context.signals["front"]
        self.space: SearchSpace = context.space
        self.levels: Rows | None = None  # the hyperparameters of the previous fit
        self.fit_count = 0
        self.regions: dict[str, TrustRegionState] = {}  # by point, for the latest points
        self.start_points = model_design.list_start_points(self.space, inner.initial.point)
        self.design_axes = list_design_axes(self.space, inner.initial.point, inner.rng)
        self.pending_steps: dict[int, ModelStep] = {}  # by id
        self.restorations: list[tuple[Results, ModelStep]] = []  # infeasible, but non-dominated
        self.geometry_center: Vector | None = None
        self.infeasible_center: Results | None = None
        self.mean_gain = 0.0

    @hookimpl
    def propose_points(self, first_id: int, archive: Archive) -> Points:
        self.front.update()
        table = Results.read(
            archive.get_rows_since(archive.row_count - MAX_ROW_COUNT), self.inner.ordering
        )
        self.table = table.select(
            (table.violations < np.inf) & np.isfinite(table.constraints).all(axis=1)
        )
        job = self._create_design_job() or self._create_step_job() or self._create_random_job()
        del self.table
        self.regions.setdefault(compute_key(job.point), TrustRegionState())
        if len(self.regions) > 4 * MAX_ROW_COUNT:
            self.regions = dict(list(self.regions.items())[-2 * MAX_ROW_COUNT :])
        if job.step:
            self.pending_steps[first_id] = job.step
        return job.point[None]

    @hookimpl
    def observe_results(self, evaluations: Evaluations) -> None:
        if step := self.pending_steps.pop(evaluations.ids[0], None):
            self._update_regions(step, Results.read(evaluations, self.inner.ordering))
        self.observe_other_results(evaluations)

    @hookimpl
    def cancel_points(self, ids: Sequence[int]) -> None:
        self.pending_steps = {i: step for i, step in self.pending_steps.items() if i not in ids}

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations) -> None:
        if len(self.front):
            return
        results = Results.read(evaluations, self.inner.ordering)
        if (is_valid := results.violations < np.inf).any():
            table = results.select(is_valid)
            if self.infeasible_center is not None:
                table = Results.concatenate([self.infeasible_center, table])
            row = int(self.front.compute_violations(table).argmin())
            self.infeasible_center = table.select([row])

    def _get_region(self, point: Vector) -> TrustRegionState:
        if region := self.regions.get(compute_key(point)):
            return region
        # Another proposer found the point, so the spacing of its neighbours sets the radius.
        features = self.space.encode_points(self.table.points)
        distances = np.linalg.norm(features - self.space.encode_points(point[None]), axis=1)
        return TrustRegionState(
            float(np.clip(2 * np.sort(distances)[:NEIGHBOR_COUNT].max(), MIN_RADIUS, 1))
        )

    def _build_frame(self, point: Vector, radius: float) -> Frame:
        return build_frame(self.space, point, radius, np.eye(self.space.basis.shape[1]))

    def _create_design_job(self) -> Job | None:
        """Evaluate the start points, and then one step along each axis from the best point."""
        space, front, table = self.space, self.front, self.table
        if len(table.points) > 3 * space.feature_count + 2:  # the user has supplied data
            self.design_axes = []
        while self.start_points:
            start = self.start_points.pop(0)
            if compute_key(start) not in self.regions and (table.points != start).any(axis=1).all():
                return Job(start)
        while self.design_axes:
            if len(front):
                center = front.members.points[front.get_scaled_objectives().sum(axis=1).argmin()]
            elif self.infeasible_center is not None:
                center = self.infeasible_center.points[0]
            else:
                center = space.round_points(self.inner.initial.point)
            frame, axis = self._build_frame(center, 1.0), self.design_axes.pop(0)
            excluded = {*self.regions, *map(compute_key, table.points)}  # also injected points
            point = model_design.find_axis_point(space, frame, axis, excluded)
            if point is not None:
                return Job(point)
        return None

    def _create_random_job(self) -> Job:
        rng, front = self.inner.rng, self.front
        points = (front.members if len(front) else front.least_infeasible).points
        center = points[rng.integers(len(points))] if len(points) else self.inner.initial.point
        scale = 10 ** rng.uniform(*LOG_RANDOM_SCALES) if len(front) else rng.uniform(0.5, 3)
        point = self.space.sample_new_point(center, scale, self.regions.__contains__, rng)
        return Job(center if point is None else point)

    def _create_step_job(self) -> Job | None:
        if len(self.table.points) <= max(1, self.space.feature_count // 2):
            return None
        if job := self._create_geometry_job():
            return job
        if self.restorations:
            center, step = self.restorations.pop()
            if job := self._propose_restoration(center, step.radius, step.restoration_count + 1):
                return job
        if not len(self.front):
            return self._create_feasibility_job()
        if self.inner.rng.random() < EXTENSION_PROBABILITY:
            job = self._propose_extension()
            if job and job.gain > MIN_EXTENSION_GAIN * self.mean_gain:
                return job
        job = self._propose_step(self._choose_center())
        if job and job.gain > MIN_STEP_GAIN * self.mean_gain:
            return job
        jobs = filter(None, (job, self._propose_step(self._choose_center())))
        return max(jobs, key=lambda each: each.gain, default=None)

    def _create_geometry_job(self) -> Job | None:
        center, self.geometry_center = self.geometry_center, None
        if center is None:
            return None
        frame, points = (
            self._build_frame(center, self._get_region(center).radius),
            self.table.points,
        )
        point = model_design.find_uncovered_point(self.space, frame, points, self.inner.rng)
        return None if point is None or compute_key(point) in self.regions else Job(point)

    def _create_feasibility_job(self) -> Job | None:
        """Descend on the violation. After a local minimum, continue from the next random point."""
        if (center := self.infeasible_center) is None:
            return None
        job = self._propose_restoration(center, self._get_region(center.points[0]).radius, 0)
        if job is None or job.gain < MIN_VIOLATION_REDUCTION:
            self.infeasible_center = None
            return None
        return job

    def _choose_center(self) -> Results:
        """Prefer members beside large gaps, from which few steps have failed."""
        members, rows = self.front.members, self.front.sample_rows(TOURNAMENT_SIZE, self.inner.rng)
        regions = [
            self.regions.get(compute_key(members.points[row]), TrustRegionState()) for row in rows
        ]
        failure_counts = np.array([region.failure_count for region in regions])
        scores = self.front.compute_weights()[rows] * 0.5**failure_counts
        return members.select([int(rows[scores.argmax()])])

    def _fit_models(self, center: Results, radius: float) -> LocalModels | None:
        frame, layout = self._build_frame(center.points[0], radius), self.front.ordering.layout
        models = fit_local_models(
            self.space, frame, self.table, center, layout, self.levels, self.fit_count
        )
        if models is not None:
            self.levels, self.fit_count = models.model.levels, self.fit_count + 1
        return models

    def _propose_extension(self) -> Job | None:
        """Improve the best value of one objective, with a distant reference in the others."""
        row, is_relaxed = self.front.sample_extreme(self.inner.rng)
        if len(is_relaxed) > 2 and self.inner.rng.random() < 0.5:  # the front may be only one face
            return self._propose_step(self._choose_center(), is_relaxed)
        return self._propose_step(self.front.members.select([row]), is_relaxed)

    def _propose_step(self, center: Results, is_relaxed: Rows | None = None) -> Job | None:
        """`is_relaxed` marks the objectives whose reference value moves outwards for this step."""
        rng, point, scaling = self.inner.rng, center.points[0], self.front.scaling
        region = self._get_region(point)
        radius = region.radius * rng.lognormal(0, RADIUS_DEVIATION)
        radius *= 1 if is_relaxed is None else rng.uniform(1, 3)
        if (models := self._fit_models(center, radius)) is None:
            return None
        if is_relaxed is not None:
            slopes = abs(models.model.mean.gradients[: len(is_relaxed)]).max(axis=1)
            ranges = np.maximum(scaling.ranges, is_relaxed * slopes / max(radius, 1))
            scaling = Scaling(scaling.reference + 3 * ranges * is_relaxed, ranges)
        objectives = self.front.members.objectives
        if predictions := [step.objectives for step in self.pending_steps.values()]:
            objectives = filter_front(np.vstack([objectives, *predictions]))
        chooser = StepChooser(models, scaling, scaling.apply(objectives), rng)
        candidates: list[Candidate | None] = [chooser.choose_continuous_step(point)]
        if rng.random() < (
            DISTANT_PROBABILITY if is_relaxed is None else EXTENSION_DISTANT_PROBABILITY
        ):
            candidates.append(chooser.choose_distant_step())
        if self.space.is_discrete:
            candidates.append(chooser.choose_discrete_step(radius))
        for candidate in sorted(filter(None, candidates), key=lambda each: -each.score):
            if job := self._create_job_at(models, center, radius, candidate):
                return job
        self._record_failure(point, region.radius)
        return None

    def _propose_restoration(self, center: Results, radius: float, count: int) -> Job | None:
        if not self.space.basis.size or (models := self._fit_models(center, radius)) is None:
            return None
        step = models.solve_restoration()
        if job := self._create_job_at(models, center, radius, Candidate(step, center.points[0], 0)):
            constraints = models.predict_outputs(step[None])[:, models.objective_count :]
            gain = self._compute_reduction(center, center._replace(constraints=constraints))
            job = Job(job.point, job.step and job.step._replace(gain=gain, restoration_count=count))
        return job

    def _create_job_at(
        self, models: LocalModels, center: Results, radius: float, candidate: Candidate
    ) -> Job | None:
        """Return None if the candidate is not a new point."""
        (d, base, score), space, k = candidate, self.space, self.space.basis.shape[1]
        origin, length = models.frame.encode_points(space, base[None])[0], math.hypot(*d[:k])
        is_discrete = bool((abs(origin[k:]) > 1e-9).any())
        is_negligible = length < MIN_STEP_LENGTH and not is_discrete and center.violations[0] == 0
        if is_negligible or not math.isfinite(length):
            return None
        point = models.frame.move_point(space, base, (d - origin)[:k])
        if point is None or compute_key(point) in self.regions:
            return None
        objectives = models.predict_outputs(d[None])[0, : models.objective_count]
        return Job(point, ModelStep(center, radius, length, objectives, score, is_discrete))

    def _compute_reduction(self, center: Results, results: Results) -> float:
        """Return the decrease of the violation as a fraction of the center's, from -1 to 1."""
        if results.violations[0] == np.inf:
            return -1.0
        before, after = (self.front.compute_violations(rows)[0] for rows in (center, results))
        return float(1 - min(after, 2 * before) / (before + TINY))

    def _compute_volume(self, objectives: Vector, results: Results) -> float:
        """Return the volume that `objectives` would add at a feasible point."""
        row = results._replace(objectives=objectives[None], violations=np.zeros(1))
        return float(self.front.compute_gains(row)[0])

    def _compute_ratio(self, step: ModelStep, results: Results, gain: float) -> float:
        """Return the ratio of the actual to the predicted progress."""
        if step.center.violations[0]:
            return self._compute_reduction(step.center, results) / max(step.gain, 1e-3)
        if predicted_gain := self._compute_volume(step.objectives, results):
            return gain / predicted_gain
        # Beyond the reference point, only the accuracy of the prediction can be measured.
        errors = abs(results.objectives - step.objectives)
        is_accurate = (errors <= 0.5 * abs(step.objectives - step.center.objectives)).all()
        return float(is_accurate and results.violations[0] == 0)

    def _update_regions(self, step: ModelStep, results: Results) -> None:
        center_point, gain = step.center.points[0], float(self.front.compute_gains(results)[0])
        self.mean_gain += GAIN_LEARNING_RATE * (min(gain, 1) - self.mean_gain)
        ratio, radius = self._compute_ratio(step, results, gain), step.radius
        is_restorable = (
            0 < results.violations[0] < np.inf
            and len(self.front) > 0
            and step.restoration_count < MAX_RESTORATION_COUNT
            and (ratio > 0 or not step.restoration_count)
            and self._compute_volume(results.objectives[0], results) > 0.5 * self.mean_gain
        )
        if is_restorable:
            self.restorations.append((results, step))
        if step.restoration_count:
            pass  # the new point inherits the radius of the step that is being restored
        elif is_restorable:
            self._record_failure(center_point, ACCEPTABLE_FACTOR * radius)
        elif ratio > GOOD_RATIO:
            radius = min(radius * min(max(2 * step.length, MIN_FACTOR), MAX_FACTOR), MAX_RADIUS)
        elif ratio > ACCEPTABLE_RATIO:
            radius *= max(ACCEPTABLE_FACTOR * min(step.length, 1), MIN_FACTOR)
            self._record_failure(center_point, radius)
        else:
            length = min(max(step.length, 0.5), 1)
            radius *= DISCRETE_FACTOR if step.is_discrete else MIN_FACTOR * length
            self._record_failure(center_point, radius)
            self.geometry_center = center_point if self.inner.rng.random() < 0.5 else None
        self.regions[compute_key(results.points[0])] = TrustRegionState(max(radius, MIN_RADIUS))

    def _record_failure(self, point: Vector, radius: float) -> None:
        failure_count = self.regions.get(
            key := compute_key(point), TrustRegionState()
        ).failure_count
        # A region that has collapsed starts again, so that it can leave a local front.
        self.regions[key] = TrustRegionState(
            radius if radius > MIN_RADIUS else 1.0, failure_count + 1
        )

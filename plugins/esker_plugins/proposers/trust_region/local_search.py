"""A derivative-free trust-region search on Bayesian quadratic models."""

from collections.abc import Container, Sequence

import attrs
import numpy as np

from esker import (
    Archive,
    ConstraintLayout,
    Evaluations,
    Matrix,
    Points,
    Rows,
    SearchContext,
    Vector,
    stateful,
)
from esker.fields import Alias
from esker_plugins.proposers.trust_region.discrete import list_discrete_moves
from esker_plugins.proposers.trust_region.frame import Frame, build_frame, update_metric
from esker_plugins.proposers.trust_region.local_fit import LocalFit, Step, fit_locally
from esker_plugins.proposers.trust_region.sampling import (
    add_jitter,
    find_geometry_point,
    list_axis_points,
    list_design_axes,
    sample_step,
)
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.space.search_space import SearchSpace, compute_key

INITIAL_RADIUS = 2.0
MIN_RADIUS = 1e-8
MAX_RADIUS = 1e12
MIN_SIGNAL_TO_NOISE = 10.0  # above it, noisy values are modelled as exact ones
MAX_TIE_COUNT = 3
MIN_PLATEAU_WIDTH = 1e-4  # closer points may tie because of rounding error
MIN_VISIBLE_SIGNAL = 4  # over one radius, in standard deviations of the noise
MAX_NOISE_FRACTION = 0.3  # of a step's gain; more noise hides whether the step succeeded
NOISY_JITTER = 0.5  # in radii; a regression needs points that are spread out
MIN_STEP_LENGTH = 1e-6  # in radii
# A failed design point is repeated at this fraction of its length, down to a minimum.
RETRY_FRACTION, MIN_RETRY_LENGTH = 0.7, 0.1
METRIC_RATE, RESIDUAL_METRIC_RATE = 0.3, 0.2  # the curvature J'J varies more between fits

# The radius follows the ratio of the actual to the predicted gain.
ACCEPTABLE_RATIO, GOOD_RATIO = 0.1, 0.6
MIN_ACCEPTED_FACTOR = 0.7  # after a short step
FAILURE_FACTOR = 0.8  # f had no value, which says nothing about the models
DISCRETE_FACTOR = 0.89  # a rejected discrete move says little about the continuous part
NO_STEP_FACTOR = 0.2  # the models predict no gain at this scale
NOISY_LOG_FACTOR = 0.3  # per feature count of evaluations, to the base 2


@attrs.frozen
class KnownKeys:
    """The keys of the pending points, and optionally those of the archive."""

    pending: set[str]
    archive: Archive | None

    def __contains__(self, key: object) -> bool:
        return key in self.pending or (self.archive is not None and key in self.archive)


@stateful("trust-region.local-search")
@attrs.define(eq=False)
class TrustRegionSearch:
    """One local search at a time, on data that all of them share.

    At most one pending point, the primary one, follows the sequential algorithm and sets the
    radius. The others are randomized steps.
    """

    context: SearchContext
    is_noisy: bool
    space = Alias[SearchSpace]("context.space")
    rng = Alias[np.random.Generator]("context.rng")
    archive = Alias[Archive]("context.status.archive")
    data: TrainingSet = attrs.field(init=False)
    center: Vector = attrs.field(init=False)
    center_outputs: Vector | None = attrs.field(init=False)
    radius: float = attrs.field(init=False)
    """Δ, in units of `sigma0`."""
    metric: Matrix = attrs.field(init=False)
    """T: (k, k) with determinant 1, in the coordinates of `space.basis`."""
    small_noise: float = attrs.field(init=False, default=0.0)
    """The measured noise if it is far below the range of the values, and else 0."""
    is_noise_negligible: bool = attrs.field(init=False, default=False)
    """Whether it is also far below the change of f over one radius."""
    is_noise_limited: bool = attrs.field(init=False)
    """Whether noise hides the gain of a step. All steps are then randomized."""
    fit: LocalFit | None = attrs.field(init=False)
    unfitted_count: int = attrs.field(init=False)
    """The evaluations since the last fit."""
    design: list[tuple[int, float]] = attrs.field(init=False)
    """The (feature, length) pairs of the initial design that remain to be proposed."""
    pending_design: dict[int, tuple[int, float]] = attrs.field(init=False)
    next_id: int = attrs.field(init=False, default=0)
    first_id: int = attrs.field(init=False)
    """Of this local search. The points of earlier ones cannot become the center."""
    primary_id: int | None = attrs.field(init=False)
    primary_step: Step | None = attrs.field(init=False)
    """None if the primary point is a geometry point."""
    rejected_step: Step | None = attrs.field(init=False)
    """An unsuccessful step that awaits a geometry point or a reduction of the radius."""
    batch_center: Vector | None = attrs.field(init=False, default=None)
    """The step that a batch of noisy points surrounds."""
    geometry_count: int = attrs.field(init=False)
    tie_count: int = attrs.field(init=False)
    """The steps of this center that had exactly its outputs, as on a plateau."""

    def __attrs_post_init__(self) -> None:
        x0, layout = self.context.initial.point, self.context.status.constraint_layout
        features = np.empty((0, self.space.feature_count))
        self.data = TrainingSet(
            np.empty((0, len(x0))), features, ConstraintLayout(layout.tolerance)
        )
        self.restart(x0, INITIAL_RADIUS)

    @property
    def is_converged(self) -> bool:
        return self.radius <= MIN_RADIUS

    @property
    def has_relevant_noise(self) -> bool:
        return self.is_noisy and not self.is_noise_negligible

    @property
    def frame(self) -> Frame:
        return build_frame(self.space, self.center, self.radius, self.metric)

    def restart(self, point: Vector, radius: float) -> None:
        """Start a new local search from `point`, which is evaluated unless the archive has it."""
        center = self.space.round_points(self.space.find_feasible_point(point))
        rows = np.flatnonzero((self.data.points == center).all(axis=1))
        self.center_outputs = self.data.outputs[rows[-1]].copy() if len(rows) else None
        self.center, self.radius, self.is_noise_limited = center, radius, False
        self.metric = np.eye(self.space.basis.shape[1])
        self.design = [(axis, 1.0) for axis in list_design_axes(self.space, center, self.rng)]
        self.pending_design, self.first_id = {}, self.next_id
        self.geometry_count = self.tie_count = 0
        self._discard_models()

    def get_known_keys(self) -> KnownKeys:
        """Under noise, a point may be evaluated again."""
        pending = set(self.space.compute_keys(self.archive.pending_points))
        return KnownKeys(pending, None if self.is_noisy else self.archive)

    def observe(self, evaluations: Evaluations) -> None:
        """Record any evaluations. Those of other phases have negative ids."""
        data, space = self.data, self.space
        width = data.outputs.shape[1]
        outputs = data.join_outputs(evaluations, self.context.status.constraint_layout)
        if outputs.shape[1] != width:
            self.center_outputs = None
            self._discard_models()
        points = space.round_points(evaluations.points)
        center_features = space.encode_points(self.center[None])[0]
        rows = zip(evaluations.ids, points, space.encode_points(points), outputs, strict=True)
        for point_id, point, features, row in rows:
            data.add_row(point, features, row, center_features)
            self._assess_point(point_id, point, row)
        self.unfitted_count += len(points)

    def cancel(self, ids: Sequence[int]) -> None:
        if self.primary_id in ids:
            self.primary_id = self.primary_step = None
        self.pending_design = {i: pair for i, pair in self.pending_design.items() if i not in ids}

    def _discard_models(self) -> None:
        self.fit = self.primary_id = self.primary_step = self.rejected_step = None
        self.unfitted_count = 0

    def _assess_point(self, point_id: int, point: Vector, outputs: Points) -> None:
        """Move the center if `point` is better, and update the radius."""
        step = None
        if point_id == self.primary_id:
            step, self.primary_id, self.primary_step = self.primary_step, None, None
        axis, length = self.pending_design.pop(point_id, (0, 0.0))
        if not np.isfinite(outputs).all():
            if (
                abs(length) > MIN_RETRY_LENGTH
            ):  # around a failed center, only the other side may be defined
                factor = -RETRY_FRACTION if self.center_outputs is None else RETRY_FRACTION
                self.design.append((axis, factor * length))
            if step:
                self.radius *= FAILURE_FACTOR
            return
        if 0 <= point_id < self.first_id or not self.space.satisfies_constraints(point):
            return

        merit = step.merit if step else self.fit.merit if self.fit else None
        if self.center_outputs is None:
            is_better = True
        elif self.data.has_excessive_violation(outputs, self.center_outputs):
            # The merit is unbounded below far from the feasible set, so it cannot be trusted here.
            self.rejected_step = step or self.rejected_step
            return
        elif merit:
            gains = merit.compute_observed_gain(np.array([outputs, self.center_outputs]))
            is_better = gains[0] > gains[1]
        else:
            is_better = self.data.is_dominant(outputs, self.center_outputs)
        if step and not step.is_discrete and np.all(outputs == self.center_outputs):
            self.tie_count += self.radius * step.length > MIN_PLATEAU_WIDTH
        if is_better and not self.is_noise_limited:
            self.center, self.center_outputs, self.tie_count = point, outputs, 0
        if step:
            self._update_radius(step, float(step.merit.compute_observed_gain(outputs)))

    def _update_radius(self, step: Step, gain: float) -> None:
        if step.is_discrete:
            self.radius *= 1 if gain > 0 else DISCRETE_FACTOR
        elif (ratio := gain / step.gain) > ACCEPTABLE_RATIO:
            is_good = ratio > GOOD_RATIO
            factor = max(0.5, 2 * step.length) if is_good else max(MIN_ACCEPTED_FACTOR, step.length)
            self.radius, self.geometry_count = min(factor * self.radius, MAX_RADIUS), 0
        elif (
            self.has_relevant_noise
            and self.fit
            and self.fit.compute_noise() > MAX_NOISE_FRACTION * step.gain
        ):
            self.is_noise_limited = True
        else:
            self.rejected_step = step

    def _refit(self) -> LocalFit | None:
        assert self.center_outputs is not None
        if self.is_noise_negligible and self.fit:
            unit = self.fit.merit.scales[0] ** (2 if self.data.residual_count else 1)
            signal = float(self.fit.compute_signal() * unit)
            self.is_noise_negligible = signal > MIN_SIGNAL_TO_NOISE * self.small_noise
        self.fit = fit_locally(
            self.data,
            self.frame,
            self.center_outputs,
            self.fit,
            self.has_relevant_noise,
            self._find_noisy_outputs() if self.is_noisy and not self.small_noise else None,
        )
        self.unfitted_count = 0
        return self.fit

    def propose_point(self, excluded: Container[str]) -> Vector | None:
        """Return the point `next_id`, or None if no new one exists."""
        if self.center_outputs is None:
            key = compute_key(self.center)
            if key not in excluded and key not in self.archive:
                return self.center
        point = self._propose_design_point(excluded)
        if point is None and self.center_outputs is not None:
            if self.primary_id is None and not self.is_noise_limited:
                point = self._propose_primary_point(excluded)
                self.primary_id = None if point is None else self.next_id
            else:
                point = self._propose_randomized_point(excluded)
        if point is None:
            # Until an evaluation succeeds, the samples spread further with each failure.
            failure_count = 0 if len(self.data.points) else self.data.observation_count
            scale = 1 + failure_count / len(self.center)
            point = self.space.sample_new_point(self.center, scale, excluded.__contains__, self.rng)
        if point is None and self.is_noisy:
            point = self.space.sample_new_point(self.center, 1.0, lambda key: False, self.rng)
        return point

    def _propose_design_point(self, excluded: Container[str]) -> Vector | None:
        while self.design:
            axis, length = self.design.pop(0)
            # Long steps reveal a lone objective's trend. Constraints and residuals need slopes.
            distance = length if self.data.is_scalar else 0.5 * length
            for point in list_axis_points(self.space, self.data, self.frame, axis, distance):
                if (key := compute_key(point)) not in excluded and key not in self.archive:
                    self.pending_design[self.next_id] = axis, length
                    return point
        return None

    def _propose_primary_point(self, excluded: Container[str]) -> Vector | None:
        """Return a step or a geometry point, reducing the radius until one is useful."""
        while not self.is_converged and (fit := self._refit()):
            rejected, self.rejected_step = self.rejected_step, None
            if rejected and self.geometry_count < len(self.metric):
                point = find_geometry_point(self.space, self.data, fit, rejected, excluded)
                if point is not None:
                    self.geometry_count += 1
                    return point
            if rejected and self.has_relevant_noise and not self._is_signal_visible(fit):
                self.is_noise_limited = True
                return self._propose_randomized_point(excluded)
            if rejected:
                self.radius *= 0.5 if rejected.gain > 0 else NO_STEP_FACTOR
                self.geometry_count = 0
            elif step := self._find_step(fit, excluded):
                self.primary_step = step
                return step.point
            else:
                multipliers = np.zeros(self.data.constraint_count)
                self.rejected_step = Step(self.center, fit.merit, 0.0, 1.0, multipliers, False)
        return None

    def _find_step(self, fit: LocalFit, excluded: Container[str]) -> Step | None:
        """Return the best new step, if any, and adapt the metric to the models."""
        space = self.space
        step = fit.solve_step(space, None, 1.0)
        if step:
            self.fit = fit = fit._replace(merit=step.merit)
            if len(self.metric) > 1 and len(fit.rows) > space.feature_count + 2:
                rate = RESIDUAL_METRIC_RATE if self.data.residual_count else METRIC_RATE
                self.metric = update_metric(
                    self.metric, fit.compute_curvature(step.multipliers), rate
                )
            if (
                step.gain <= 0
                or step.length < MIN_STEP_LENGTH
                or compute_key(step.point) in excluded
            ):
                step = None
        if not space.is_discrete:
            return step
        bases = list_discrete_moves(space, self.center, self.radius, self.rng)
        return fit.select_step(space, bases, step, self.rng.uniform(0, 2), excluded)

    def _propose_randomized_point(self, excluded: Container[str]) -> Vector | None:
        is_outdated = self.fit is None or self.unfitted_count > 0
        if is_outdated and (fit := self._refit()) and self.is_noise_limited:
            # Single values mislead here: follow the posterior mean, and keep the signal visible.
            if self.data.constraint_count and (step := fit.solve_step(self.space, None, 1.0)):
                self.fit = fit = fit._replace(merit=step.merit)
            row = fit.find_best_row()
            if row is not None:
                self.center, self.center_outputs = (
                    self.data.points[row].copy(),
                    self.data.outputs[row].copy(),
                )
            is_too_large = self._is_signal_visible(fit) or is_saturated(self.data.outputs[:, 0])
            exponent = NOISY_LOG_FACTOR / self.space.feature_count
            self.radius *= 2 ** (-exponent if is_too_large else exponent)
        if self.fit is None:
            return None
        min_jitter = NOISY_JITTER * self.is_noise_limited
        if (
            self.is_noise_limited
            and not (is_outdated or self.space.is_discrete)
            and self.batch_center is not None
        ):
            return add_jitter(self.space, self.fit, self.batch_center, self.rng, min_jitter)
        point = sample_step(self.space, self.fit, self.radius, excluded, self.rng, min_jitter)
        step = self.fit.solve_step(self.space, None, 1.0) if self.is_noise_limited else None
        self.batch_center = step and step.point
        return point

    def _find_noisy_outputs(self) -> Rows:
        """Return a mask in the models' order. Without a probe, constraints count as exact."""
        default = np.arange(1 + self.data.constraint_count) == 0
        mask = self.context.signals.get("noisy_outputs", default)
        return np.append(np.repeat(mask[0], self.data.residual_count or 1), mask[1:])

    def _is_signal_visible(self, fit: LocalFit) -> bool:
        """Return whether the noisy outputs change by much more than their noise over one radius."""
        if (mask := self._find_noisy_outputs())[0]:
            return fit.compute_signal() > MIN_VISIBLE_SIGNAL * fit.compute_noise()
        slopes = np.linalg.norm(fit.model.mean.gradients, axis=1)
        return bool((slopes > MIN_VISIBLE_SIGNAL * fit.model.compute_noises())[mask].all())


def is_saturated(values: Vector) -> bool:
    """Return whether the latest values all equal the worst, as games do that are always lost."""
    return bool((values[-MAX_TIE_COUNT:] == values.max()).all() and values.min() < values.max())

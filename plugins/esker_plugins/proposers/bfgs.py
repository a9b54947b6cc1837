"""BFGS with finite differences along its own conjugate directions.

Coope, A conjugate direction implementation of the BFGS algorithm with automatic scaling (1989).
Differences along the variables would lose the flat directions of an ill-conditioned function.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from esker import Domain, InitialDistribution, Matrix, Points, Vector, stateful
from esker_plugins.evolution.boundaries.transform import SmoothTransform
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.proposers.generator_search import Batches
from esker_plugins.proposers.line_search import search_line

EPSILON = 2.2e-16
INITIAL_WIDTH = 1e-7  # of a finite difference, before the directions reflect the curvature
RESOLUTION, FINE_RESOLUTION = 1e-11, 1e-13  # the shortest difference, relative to |x|
WIDTH_GROWTH = 1e4  # of a difference that rounding error hides
MIN_CHANGE = 1000 * EPSILON  # of f, relative; a smaller one leaves a slope under 3 digits
BOUND_GAP = 1e-4  # of the transform's margin, because the gradient is 0 exactly at a bound
MIN_ITERATION_LIMIT, ITERATIONS_PER_VARIABLE = 60, 8
MIN_HESSIAN_DECREASE = 1e-12  # relative; below it, rounding errors dominate the curvature
CONVERGED_DECREASE = 1e-9  # of the total; a failed line search that predicted less has converged
MIN_DECREASE, MIN_TOTAL_FRACTION = 20 * EPSILON, 1e-40  # of the value, and of the total decrease
MIN_GAP_FRACTION = 0.02  # a run that closes less of the gap to the incumbent is abandoned
MAX_STEP_GROWTH, MAX_DISTANCE = 1e6, 1e20  # in trust radii, and in initial steps
# A step is wrong by orders of magnitude if f changes over it by less or more than this, relatively.
MIN_SLOPE, MAX_SLOPE = 1e-4, 1e4
STEP_FACTOR, MAX_CALIBRATION_COUNT = 1e-3, 10
MIN_CURVATURE = 1e-10  # relative to the predicted decrease
# BFGS soon shortens directions that are too long, but is slow to lengthen them.
LENGTHENING_BIAS, MAX_LENGTHENING = 1.4, 1e4


@stateful(
    "solver.bfgs-result", "value reason late_distance=recent_displacement inverse_hessian_factor"
)
class BfgsResult(NamedTuple):
    value: float
    reason: str  # "converged", "dominated", "stalled" or "rugged"
    recent_displacement: (
        float  # moved in the second half of a long run, in initial steps, or else 0
    )
    inverse_hessian_factor: Matrix | None = None  # rows d, where the inverse Hessian is Σ d dᵀ


@stateful(
    "solver.bfgs",
    "start value value_to_beat=incumbent_value batch_size steps ranges correlation transform",
)
class Bfgs:
    """Minimise from `start`, whose `value` may be None, while it may beat `incumbent_value`."""

    def __init__(
        self,
        domain: Domain,
        initial: InitialDistribution,
        start: Vector,
        value: float | None,
        incumbent_value: float,
        batch_size: int,
    ) -> None:
        lower, upper = domain.lower, domain.upper
        self.start, self.value = start, value
        self.incumbent_value, self.batch_size = incumbent_value, batch_size
        self.steps = np.minimum(initial.sigma * initial.coordinate_scaling, (upper - lower) / 3)
        self.ranges, self.correlation = upper - lower, initial.correlation
        self.transform = SmoothTransform() if np.isfinite(np.append(lower, upper)).any() else None
        if self.transform:  # in sample space, an active bound is a smooth local minimum
            self.transform.start(lower, upper, self.steps)
            gap = BOUND_GAP * self.transform.margin
            interior_start = start.clip(lower + gap, upper - gap)
            self.start = self.transform.invert_boundary(interior_start[None], lower, upper)[0]
            self.value = value if (interior_start == start).all() else None

    def run(self) -> Batches[BfgsResult]:
        x, n = self.start, len(self.start)
        value = (yield self._apply_bounds(x[None])).item() if self.value is None else self.value
        # The directions d satisfy H⁻¹ = Σ d dᵀ, so in their basis the Hessian is I.
        factor = np.eye(n) if self.correlation is None else np.linalg.cholesky(self.correlation).T
        directions: Matrix = factor * self.steps
        path, values, trust_radius = [x], [value], math.sqrt(n)
        step = old_slopes = np.zeros(n)
        reason = inverse_hessian_factor = None
        steps, resolution = self.steps, RESOLUTION
        for iteration in range(MIN_ITERATION_LIMIT + ITERATIONS_PER_VARIABLE * n):
            slopes = yield from self._estimate_slopes(
                x, value, directions, iteration > 1, resolution
            )
            if not iteration:
                steps, slopes = yield from self._calibrate_steps(x, value, factor, slopes)
                directions = factor * steps
                if (steps < self.steps).any():  # f varies on a scale far below |x|
                    resolution = FINE_RESOLUTION
            if slopes is None:
                break
            if iteration:
                directions, slopes = _update_directions(
                    directions, slopes, step, old_slopes, iteration == 1
                )
                is_above_rounding = slopes.dot(slopes) > MIN_HESSIAN_DECREASE * abs(value)
                if iteration >= n and is_above_rounding:
                    inverse_hessian_factor = directions.copy()
                if reason := self._check_termination(values, slopes.dot(slopes) / 2):
                    break
            direction = -slopes.dot(directions)
            if not 0 < (length := float(np.linalg.norm(direction / steps))) < MAX_FITTED_VALUE:
                break
            max_step = 1 / max(
                length / (MAX_STEP_GROWTH * trust_radius), float(abs(direction / self.ranges).max())
            )
            initial_step = (
                min(1.0, 3 * trust_radius / length) if iteration else trust_radius / length
            )
            t, new_value, is_rugged = yield from search_line(
                partial(self._compute_line_points, x, direction),
                value,
                -slopes.dot(slopes),
                initial_step,
                max_step,
                self.batch_size,
            )
            if not new_value < value:
                is_converged = slopes.dot(slopes) < CONVERGED_DECREASE * (values[0] - value)
                reason = "converged" if is_converged else None
                break
            x, value, step, old_slopes = x + t * direction, new_value, -t * slopes, slopes
            path.append(x)
            values.append(value)
            trust_radius = max(trust_radius, t * length)
            if (is_rugged and iteration < 3) or trust_radius > MAX_DISTANCE:
                reason = "rugged"
                break
        recent_steps = (x - path[len(path) // 2]) / self.steps
        is_long_run = len(path) > 2 * n
        recent_displacement = (
            float(np.linalg.norm(recent_steps)) / math.sqrt(n) if is_long_run else 0.0
        )
        if (steps < self.steps).all():  # a search that follows needs the reduced scale too
            recent_displacement = max(recent_displacement, float((steps / self.steps).max()))
        return BfgsResult(value, reason or "stalled", recent_displacement, inverse_hessian_factor)

    def _calibrate_steps(
        self, x: Vector, value: float, factor: Matrix, slopes: Vector | None
    ) -> Batches[tuple[Vector, Vector | None]]:
        """Rescale the steps whose slopes show them to be wrong by orders of magnitude."""
        steps = self.steps
        if self.correlation is not None or not 0 < abs(value) < MAX_FITTED_VALUE:
            return steps, slopes
        unit_steps = np.minimum(0.5, self.ranges / 4)
        is_too_short = steps < STEP_FACTOR * unit_steps
        if slopes is not None:
            is_too_short &= abs(slopes) < MIN_SLOPE * abs(value)
        if is_too_short.any():
            steps = np.where(is_too_short, unit_steps, steps)
            slopes = yield from self._estimate_slopes(x, value, factor * steps, is_scaled=False)
        for _ in range(MAX_CALIBRATION_COUNT):
            if slopes is None or not (is_too_long := abs(slopes) > MAX_SLOPE * abs(value)).any():
                break
            shorter = np.where(is_too_long, STEP_FACTOR * steps, steps)
            measured = yield from self._estimate_slopes(x, value, factor * shorter, is_scaled=False)
            # Under noise the differences do not shrink with the steps.
            if measured is None or (abs(measured) > 1e-2 * abs(slopes))[is_too_long].any():
                break
            steps, slopes = shorter, measured
        return steps, slopes

    def _check_termination(self, values: list[float], predicted_decrease: float) -> str | None:
        """Return the reason to stop, or None to continue."""
        value = values[-1]
        negligible = max(MIN_DECREASE * abs(value), MIN_TOTAL_FRACTION * (values[0] - value))
        if max(predicted_decrease, values[-2] - value) < negligible:
            return "converged"
        progress = predicted_decrease + values[-3:][0] - value
        if progress < MIN_GAP_FRACTION * (value - self.incumbent_value):
            return "dominated"
        return None

    def _estimate_slopes(
        self,
        x: Vector,
        value: float,
        directions: Matrix,
        is_scaled: bool,
        resolution: float = RESOLUTION,
    ) -> Batches[Vector | None]:
        """Return forward differences, as short as the rounding of f and of x allows."""
        if not abs(value) < MAX_FITTED_VALUE:
            return None
        sizes = abs(directions / np.maximum(abs(x), 1e-30 * self.steps)).max(axis=1)
        width = 4 * math.sqrt(EPSILON * abs(value)) if is_scaled else INITIAL_WIDTH
        widths = np.maximum(width, resolution / sizes)
        for _ in range(2):
            changes = (yield self._apply_bounds(x + widths[:, None] * directions)) - value
            if not abs(changes).max() < MAX_FITTED_VALUE:
                return None
            if abs(changes).max() > (0 if is_scaled else MIN_CHANGE) * abs(value):
                slopes: Vector = changes / widths
                return slopes
            widths = widths * WIDTH_GROWTH
        return None

    def _compute_line_points(self, x: Vector, direction: Vector, lengths: Vector) -> Points:
        return self._apply_bounds(x + np.outer(lengths, direction))

    def _apply_bounds(self, x: Points) -> Points:
        points: Points = self.transform.handle_boundary(x) if self.transform else x
        return points


def _update_directions(
    directions: Matrix, slopes: Vector, step: Vector, old_slopes: Vector, is_first: bool
) -> tuple[Matrix, Vector]:
    """Apply the BFGS update in product form. Return the directions and their slopes."""
    normalizer = float(abs(step).max())  # the products below must not underflow
    change = (slopes - old_slopes) / normalizer
    decrease = abs(step.dot(old_slopes / normalizer)) / normalizer
    step = step / normalizer
    curvature, squared_norm = step.dot(change), step.dot(step)
    if not curvature > MIN_CURVATURE * decrease:  # no positive curvature: double the step length
        curvature = decrease / 2
        change = step * curvature / squared_norm
    size = math.sqrt(
        squared_norm / curvature
        if is_first
        else min(max(1, LENGTHENING_BIAS * curvature / change.dot(change)), MAX_LENGTHENING)
    )
    step, change, slopes = step / size, change * size, slopes * size
    squared_norm = squared_norm / size**2
    v = step / math.sqrt(squared_norm * curvature) - change / curvature
    return size * (directions + np.outer(v, step.dot(directions))), slopes + v * step.dot(slopes)

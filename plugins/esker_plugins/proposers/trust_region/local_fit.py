"""The fitted models around a center, and the steps that they suggest."""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.proposers.trust_region.frame import Frame
from esker_plugins.proposers.trust_region.merit import Merit, build_merit
from esker_plugins.proposers.trust_region.subproblem import Curvature, Subproblem, solve_ball
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.regression.kernel import DEFAULT_LEVELS
from esker_plugins.regression.quadratic import Model, Quadratics, fit_model
from esker_plugins.regression.warping import list_warps
from esker_plugins.space.search_space import SearchSpace, compute_key

MAX_POINT_COUNT = 300
MAX_DISTANCE = 300.0
MIN_VIOLATION = 1e-3  # in merit units; a smaller one is the error of the subproblem's solver
DISCRETE_PENALTY = 10.0  # well above the objective's slope, which is 1 in merit units
MIN_NOISY_LEVELS = (0, 5, 0)
ROWS_PER_COEFFICIENT = 1.5  # of a full quadratic; the surplus lets the likelihood choose a kernel
# An inequality's margin, in standard deviations, and its limit as a fraction of the step's length.
INFEASIBLE_MARGIN, MAX_INFEASIBLE_MARGIN = 1.5, 0.2
FEASIBLE_MARGIN, MAX_FEASIBLE_MARGIN = 0.5, 0.1
CURVATURE_FLOOR, MIN_CURVATURE = 0.01, 1e-6  # relative and absolute: linear problems have none


@stateful("model-based.step", "point merit gain length multipliers is_discrete")
class Step(NamedTuple):
    """A proposed point and what the models predict for it."""

    point: Vector
    merit: Merit
    gain: float
    length: float
    """Of the continuous part, in units of the radius."""
    multipliers: Vector
    is_discrete: bool


@stateful("model-based.local-fit", "frame model merit functions rows")
class LocalFit(NamedTuple):
    """The models of all outputs in the coordinates of `frame`."""

    frame: Frame
    model: Model
    merit: Merit
    functions: Quadratics
    """The posterior means in the units of `merit`."""
    rows: Rows
    """The fitted points' rows in the training set, valid until its next change."""

    def solve_step(
        self, space: SearchSpace, base: Vector | None, radius: float, shift: Matrix | None = None
    ) -> Step | None:
        """Optimize the continuous part of `base` or the center. `shift` adds to the gradients."""
        frame, merit, functions = self.frame, self.merit, self.functions
        k, first = frame.directions.shape[1], merit.objective_count
        start = frame.center if base is None else base
        origin = 0 * frame.features if base is None else frame.encode_points(space, base[None])[0]
        if shift is not None:
            functions = functions._replace(
                gradients=functions.gradients + shift / merit.scales[:, None]
            )
        region = frame.build_region(space, start, radius)
        restricted = functions.restrict(origin, k)
        if space.is_conditional:  # the slopes of inactive variables come from other branches
            (values, gradients, hessians), mask = restricted, frame.compute_projector(space, start)
            restricted = Quadratics(values, gradients @ mask, mask @ hessians @ mask)
        subproblem = Subproblem(restricted, merit.residual_count, merit.is_equality, region)
        step, multipliers = subproblem.solve()
        d = origin + np.append(step, np.zeros(len(origin) - k))
        if not merit.is_equality.all():
            # Tighter inequalities put the point on the feasible side despite the models' error.
            predicted = restricted.evaluate(step)[0]
            margins = self._compute_margins(d, float(np.linalg.norm(step)), predicted, multipliers)
            if (predicted[first:] + margins > 0)[~merit.is_equality].any():
                tightened = restricted._replace(
                    values=restricted.values + np.append(np.zeros(first), margins)
                )
                step, multipliers = subproblem._replace(functions=tightened).solve(step)
        predicted = restricted.evaluate(step)[0]
        if len(multipliers):
            merit = merit.fit_penalty(predicted, multipliers)
        point = frame.move_point(space, start, step)
        if point is None:
            return None
        gain, length = float(merit.compute_gain(predicted)), float(np.linalg.norm(step))
        return Step(point, merit, gain, length, multipliers, base is not None)

    def _compute_margins(
        self, d: Vector, length: float, predicted: Points, multipliers: Vector
    ) -> Vector:
        """Return how much to tighten each inequality for a step to `d`."""
        merit, first = self.merit, self.merit.objective_count
        scales, is_inequality = merit.scales[first:], ~merit.is_equality
        deviations = self.model.compute_deviations(d[None])[0, first:] / scales * is_inequality
        if (merit.offsets[first:][is_inequality] > 0).any():
            noises = self.model.compute_noises()[first:] / scales
            limits = np.maximum(MAX_INFEASIBLE_MARGIN * length, noises)
            return np.minimum(INFEASIBLE_MARGIN * deviations, limits)
        # From a feasible center, the margins may cost at most half of the step's gain.
        margins = np.minimum(FEASIBLE_MARGIN * deviations, MAX_FEASIBLE_MARGIN * length)
        margin_limit = 0.5 * max(
            float(merit.fit_penalty(predicted, multipliers).compute_gain(predicted)), 0
        )
        cost = max(float(abs(multipliers) @ margins), margin_limit, TINY)
        limited: Vector = margins * margin_limit / cost
        return limited

    def select_step(
        self,
        space: SearchSpace,
        bases: Points,
        continuous: Step | None,
        kappa: float,
        excluded: Container[str],
    ) -> Step | None:
        """Return the new step with the highest gain + κ sd, among `continuous` and `bases`."""
        frame, (_, gradients, hessians) = self.frame, self.functions
        k, d = frame.directions.shape[1], frame.encode_points(space, bases)
        # Rank all moves with an approximate continuous part, then solve for the best two.
        if k and len(gradients) == 1 and len(d):
            d[:, :k] += solve_ball(
                gradients[0, :k] + d @ hessians[0, :, :k], Curvature(hessians[0, :k, :k]), 1.0
            )
        elif continuous:
            d[:, :k] += frame.encode_points(space, continuous.point[None])[0, :k]
        # Discrete moves have no multipliers. Where only they can satisfy the constraints, a
        # penalty from the multipliers would let the objective lead away from the feasible set.
        point = continuous.point if continuous else frame.center
        predicted = self.functions.evaluate_rows(frame.encode_points(space, point[None]))[0]
        slopes = np.linalg.norm(gradients[self.merit.objective_count :, :k], axis=1)
        violation = self.merit.split_terms(predicted)[1]
        is_repairable = violation <= MIN_VIOLATION and (slopes > MIN_VIOLATION).all()
        min_penalty = 0.0 if is_repairable else DISCRETE_PENALTY
        ranking, steps = self._replace(merit=self.merit.raise_penalty(min_penalty)), []
        for index in np.argsort(-ranking.predict_gains(d, kappa), kind="stable"):
            step = self.solve_step(space, bases[index], 1.0)
            if step and compute_key(step.point) not in excluded:
                steps.append(step._replace(merit=step.merit.raise_penalty(min_penalty)))
            if len(steps) == 2:
                break
        steps += [continuous] if continuous else []
        if not steps:
            return None
        merit = max((step.merit for step in steps), key=lambda merit: merit.penalty)
        d = frame.encode_points(space, np.array([step.point for step in steps]))
        return steps[self._replace(merit=merit).predict_gains(d, kappa).argmax()]

    def predict_gains(self, displacements: Points, kappa: float = 0.0) -> Vector:
        """Return the merit's decrease if the objective is κ standard deviations below its mean."""
        predicted, count = self.functions.evaluate_rows(displacements), self.merit.residual_count
        if kappa:
            deviations = kappa * self.model.compute_deviations(displacements) / self.merit.scales
            if count:
                predicted[:, :count] = np.maximum(abs(predicted) - deviations, 0)[:, :count]
            else:
                predicted[:, 0] -= deviations[:, 0]
        return self.merit.compute_gain(predicted)

    def find_best_row(self) -> int | None:
        """Return the data row within 2 radii that the models rank above the center, if any."""
        d = self.model.displacements
        gains = self.predict_gains(d) - self.merit.compute_gain(self.functions.values)
        gains *= np.linalg.norm(d, axis=1) < 2
        return int(self.rows[gains.argmax()]) if gains.max() > 0 else None

    def compute_noise(self) -> float:
        """Return the estimated standard deviation of the objective's noise, in merit units."""
        weights = self.merit.compute_weights(np.zeros(len(self.merit.is_equality)))
        return float(np.linalg.norm(weights * self.model.compute_noises() / self.merit.scales))

    def compute_signal(self) -> float:
        """Return the typical change of the objective over one radius, in merit units."""
        axes = np.eye(len(self.frame.features))
        objectives = self.merit.split_terms(self.functions.evaluate_rows(np.vstack([axes, -axes])))[
            0
        ]
        return float(abs(objectives - self.merit.split_terms(self.functions.values)[0]).mean())

    def compute_curvature(self, multipliers: Vector) -> Matrix:
        """Return the matrix that shapes the trust region, in units of `sigma0`."""
        k, count = self.frame.directions.shape[1], self.merit.residual_count
        gradients, hessians = self.functions.gradients[:, :k], self.functions.hessians[:, :k, :k]
        if len(multipliers):
            # Curvatures that cancel in the Lagrangian still limit the step, so add their squares.
            weights = np.append(np.ones(count or 1), multipliers)
            weighted = hessians * weights[:, None, None]
            squares, vectors = np.linalg.eigh((weighted @ weighted).sum(axis=0))
            values = np.sqrt(abs(squares))
            values = values + CURVATURE_FLOOR * values[-1] + MIN_CURVATURE
            curvature = (vectors * values) @ vectors.T
        else:
            curvature = gradients.T @ gradients if count else hessians[0]
        inverse = self.frame.inverse[:k, :k]
        transformed: Matrix = inverse.T @ curvature @ inverse
        return transformed


def select_neighbors(displacements: Points, is_noisy: bool) -> Rows:
    """Return the nearest rows, except the center and, beyond the first p + 1, very distant ones."""
    p, distances = displacements.shape[1], np.linalg.norm(displacements, axis=1)
    order = np.argsort(distances, kind="stable")
    if is_noisy:  # the nearest rows alone would hide the curvature, so prefer the newest
        order = np.lexsort((-np.arange(len(distances)), np.maximum(distances, 3)))
    order = order[distances[order] > 0]
    count = max(MAX_POINT_COUNT, 3 * p)
    if not is_noisy:
        count = min(count, math.ceil(ROWS_PER_COEFFICIENT * (p + 1) * (p + 2) / 2))
    return order[: min(count, max(p + 1, int((distances[order] < MAX_DISTANCE).sum())))]


def fit_locally(
    data: TrainingSet,
    frame: Frame,
    center_outputs: Vector,
    previous: LocalFit | None,
    is_noisy: bool,
    noisy_outputs: Rows | None = None,
) -> LocalFit | None:
    """Fit the training set's nearest points, with the `previous` Hessians as the prior mean."""
    displacements = frame.encode_features(data.features)
    rows, columns = select_neighbors(displacements, is_noisy), data.modelled_columns
    if not len(rows):
        return None
    center_outputs = center_outputs[columns]
    differences = data.outputs[np.ix_(rows, columns)] - center_outputs
    m, p, residual_count = len(columns), len(frame.features), data.residual_count
    gradients = np.zeros((m, p))
    if previous is None:
        hessians, levels = np.zeros((m, p, p)), np.tile(DEFAULT_LEVELS, (m, 1))
    else:
        change = previous.frame.inverse @ frame.transform
        hessians, levels = change.T @ previous.model.mean.hessians @ change, previous.model.levels
        # Each fit then refines the Jacobian, whose small singular values one fit cannot resolve.
        gradients[:residual_count] = previous.model.mean.gradients[:residual_count] @ change
    if noisy_outputs is not None:  # interpolating their noise would collapse the radius
        levels = np.where(noisy_outputs[:, None], np.maximum(levels, MIN_NOISY_LEVELS), levels)
    if is_noisy:
        hessians = 0 * hessians  # the prior would count the same noisy values again at each fit
    warps = np.zeros((1, m))
    if not residual_count and not is_noisy:
        warps = list_warps(
            differences, np.append(0, -center_outputs[1:]), data.initial_magnitudes, 2 * p
        )
    axes = frame.transform / np.linalg.norm(frame.transform, axis=1, keepdims=True)
    model = fit_model(
        displacements[rows],
        differences,
        0 * axes if residual_count else axes,  # a fitted model's parameters rarely act separately
        prior_gradients=gradients if residual_count and not is_noisy else None,
        prior_hessians=hessians,
        levels=levels,
        warps=warps,
        shared_count=residual_count,
        fit_index=data.observation_count,
    )
    if not is_noisy:
        model.mean.values[:] = 0  # a deterministic value at the center is exact
    merit = build_merit(model, center_outputs, data)
    return LocalFit(frame, model, merit, merit.normalize_models(model.mean), rows)

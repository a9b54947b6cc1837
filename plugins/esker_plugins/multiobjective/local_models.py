"""The quadratic models of all objectives and constraints around one point, and their steps."""

from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from esker import ConstraintLayout, Matrix, Points, Rows, Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.multiobjective.results import Results
from esker_plugins.proposers.trust_region.frame import Frame
from esker_plugins.proposers.trust_region.local_fit import (
    FEASIBLE_MARGIN,
    MAX_FEASIBLE_MARGIN,
    select_neighbors,
)
from esker_plugins.proposers.trust_region.merit import CURVATURE_WEIGHT
from esker_plugins.proposers.trust_region.subproblem import Subproblem, solve_least_squares
from esker_plugins.regression.kernel import DEFAULT_LEVELS
from esker_plugins.regression.quadratic import Model, Quadratics, fit_model
from esker_plugins.regression.warping import list_warps, unwarp_differences, warp_differences
from esker_plugins.space.search_space import SearchSpace

REFINEMENT_RADIUS = 0.3
MIN_NUGGET, DISTANCE_NUGGET = 1e-6, 1e-2  # distant residuals say little about the trust region
RESTORATION_OVERSHOOT = 0.2  # of the violation, to end on the feasible side
MIN_MARGIN = 1e-6  # of an inequality's slope, above the error of the subproblem's solver


class LocalModels(NamedTuple):
    """Outputs are the objectives, then the constraints. Displacements d are in `frame`."""

    space: SearchSpace
    frame: Frame
    model: Model
    center_outputs: Vector
    is_equality: Rows
    residual_weights: Points  # of a kernel interpolant for what the quadratics do not fit

    @property
    def objective_count(self) -> int:
        return len(self.center_outputs) - len(self.is_equality)

    def predict_outputs(self, displacements: Points, kappa: float = 0.0) -> Points:
        """Return the outputs that are κ standard deviations below the posterior mean."""
        warped, warps = self.model.mean.evaluate_rows(displacements), self.model.warps
        kernel = _compute_residual_kernel(displacements, self.model.displacements)
        warped += kernel @ self.residual_weights
        if kappa:
            warped -= kappa * self.model.compute_deviations(displacements)
        outputs: Points = self.center_outputs + unwarp_differences(warped, warps)
        return outputs

    def solve_step(self, weights: Vector, base: Vector, is_refinement: bool = False) -> Vector:
        """Return the d that minimises a weighted sum over the continuous part of the point `base`.

        A refinement is a short step from `base` that makes no objective worse.
        """
        count, k = self.objective_count, self.frame.directions.shape[1]
        origin = self.frame.encode_points(self.space, base[None])[0]
        models = self.model.mean.restrict(origin, k)
        total = Quadratics(*(np.tensordot(weights, array[:count], 1)[None] for array in models))
        thresholds = self._compute_thresholds(origin if is_refinement else None)
        if is_refinement:
            thresholds = np.concatenate((models.values[:count], thresholds))
        constraints = models.select(slice(len(models.values) - len(thresholds), None))
        constraints = constraints._replace(values=constraints.values - thresholds)
        functions = Quadratics(*map(np.concatenate, zip(total, constraints, strict=True)))
        is_equality = np.zeros(len(thresholds), bool)
        is_equality[len(thresholds) - len(self.is_equality) :] = self.is_equality
        region = self.frame.build_region(
            self.space, base, REFINEMENT_RADIUS if is_refinement else 1.0
        )
        subproblem = Subproblem(_normalize_models(functions), 0, is_equality, region)
        origin[:k] += subproblem.solve()[0]
        return np.asarray(origin)

    def solve_restoration(self) -> Vector:
        """Return a short continuous step that makes the center feasible."""
        k, origin = self.frame.directions.shape[1], 0 * self.frame.features
        region = self.frame.build_region(self.space, self.frame.center, 1.0)
        models = self.model.mean.restrict(origin, k).select(slice(self.objective_count, None))
        values = models.values - self._compute_thresholds(None)
        values += RESTORATION_OVERSHOOT * np.maximum(values, 0) * ~self.is_equality
        models = _normalize_models(models._replace(values=values))
        origin[:k] = solve_least_squares(models, self.is_equality, region)
        return origin

    def _compute_thresholds(self, step: Vector | None) -> Vector:
        """Return each constraint's limit in the model's units, tightened by its error at `step`."""
        count = self.objective_count
        thresholds = warp_differences(-self.center_outputs[count:], self.model.warps[count:])
        if step is not None and len(thresholds):
            deviations = self.model.compute_deviations(step[None])[0, count:]
            slopes = np.hypot.reduce(self.model.mean.gradients[count:], axis=1)
            limits = MAX_FEASIBLE_MARGIN * slopes * np.linalg.norm(step)
            margins = np.minimum(FEASIBLE_MARGIN * deviations, limits)
            thresholds -= (margins + MIN_MARGIN * slopes) * ~self.is_equality
        return thresholds


def _compute_residual_kernel(left: Points, right: Points) -> Matrix:
    """Return the covariance of an exponential kernel that is conditioned on 0 at the center."""
    decays = [np.exp(-np.linalg.norm(points, axis=1)) for points in (left, right)]
    covariance: Matrix = np.exp(-cdist(left, right)) - np.outer(*decays)
    return covariance


def _normalize_models(models: Quadratics) -> Quadratics:
    """Divide each function by its slope, so that its units have no effect."""
    scales = abs(models.gradients).sum(axis=1) / np.sqrt(max(models.gradients.shape[1], 1))
    scales += CURVATURE_WEIGHT * abs(models.hessians).max(axis=(1, 2), initial=0)
    scales = np.maximum(scales, 1e-9 * abs(models.values) + TINY)
    values, gradients, hessians = models
    return Quadratics(
        values / scales, gradients / scales[:, None], hessians / scales[:, None, None]
    )


def fit_local_models(
    space: SearchSpace,
    frame: Frame,
    table: Results,
    center: Results,
    layout: ConstraintLayout,
    levels: Rows | None,
    fit_index: int,
) -> LocalModels | None:
    """Fit the rows of `table` nearest to `center`. Return None if there are none."""
    displacements = frame.encode_points(space, table.points)
    rows = select_neighbors(displacements, False)
    outputs = np.hstack((table.objectives[rows], table.constraints[rows]))
    center_outputs = np.append(center.objectives, center.constraints)
    m, p, count = len(center_outputs), len(frame.features), center.objectives.shape[1]
    if not len(rows) or m != outputs.shape[1] or not np.isfinite(center_outputs).all():
        return None
    differences = (outputs - center_outputs).clip(-MAX_FITTED_VALUE, MAX_FITTED_VALUE)
    thresholds = np.append(np.zeros(count), -center.constraints)
    warps = list_warps(
        differences, thresholds, np.asarray(abs(differences).max(axis=0), float), 2 * p
    )
    # A negative warp would predict that an objective improves exponentially.
    warps[:, :count] = warps[:, :count].clip(min=0)
    model = fit_model(
        displacements[rows],
        differences,
        frame.transform / np.linalg.norm(frame.transform, axis=1, keepdims=True),
        prior_hessians=np.zeros((m, p, p)),  # the previous fit was at another part of the front
        levels=np.tile(DEFAULT_LEVELS, (m, 1)) if levels is None or len(levels) != m else levels,
        warps=warps,
        shared_count=0,
        fit_index=fit_index,
    )
    model.mean.values[:] = 0  # the center's outputs are known
    d = model.displacements
    residuals = warp_differences(differences, model.warps) - model.mean.evaluate_rows(d)
    noises = MIN_NUGGET + DISTANCE_NUGGET * (d**2).sum(axis=1) ** 2
    weights = np.linalg.solve(_compute_residual_kernel(d, d) + np.diag(noises), residuals)
    is_equality = np.arange(m - count) >= layout.inequality_count
    return LocalModels(space, frame, model, center_outputs, is_equality, weights)

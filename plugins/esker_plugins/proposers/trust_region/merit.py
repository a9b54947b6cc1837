"""Unit-free outputs and the exact penalty function that compares points."""

import math
from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.proposers.trust_region.subproblem import compute_violation
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.regression.quadratic import Model, Quadratics
from esker_plugins.regression.warping import warp_differences

MIN_PENALTY = 0.1  # without active constraints, the multipliers would make violations free
PENALTY_MARGIN = 1.5  # the penalty function is exact for any factor above 1
CURVATURE_WEIGHT = 0.1  # in a scale, which must not vanish with the slope at a minimum
RESOLUTION = 1e-12  # relative; smaller slopes and changes are rounding error


@stateful(
    "model-based.merit",
    "columns center_outputs warps offsets scales residual_count is_equality penalty",
)
class Merit(NamedTuple):
    """f + μ |violation|, with each output divided by its model's slope at the center."""

    columns: Rows
    center_outputs: Vector
    warps: Matrix
    offsets: Points
    scales: Vector
    residual_count: int
    is_equality: Rows
    penalty: float = MIN_PENALTY
    """μ."""

    @property
    def objective_count(self) -> int:
        return self.residual_count or 1

    def compute_weights(self, multipliers: Vector) -> Vector:
        """Return the Lagrangian's derivative with respect to each normalized output."""
        count = self.residual_count
        return np.append(2 * (self.offsets / self.scales)[:count] if count else 1, multipliers)

    def compute_observed_gain(self, outputs: Points) -> Vector:
        """Return `compute_gain` for one row or many of the training set's outputs."""
        differences = outputs[..., self.columns] - self.center_outputs
        warped = warp_differences(differences, self.warps)
        return self.compute_gain(
            ((warped + self.offsets) / self.scales).clip(-MAX_FITTED_VALUE, MAX_FITTED_VALUE)
        )

    def normalize_models(self, functions: Quadratics) -> Quadratics:
        return Quadratics(
            (functions.values + self.offsets) / self.scales,
            functions.gradients / self.scales[:, None],
            functions.hessians / self.scales[:, None, None],
        )

    def split_terms(self, normalized: Points) -> tuple[Vector, Vector]:
        """Return the objective and the violation, for one row or many."""
        count = self.residual_count
        objective = (normalized[..., :count] ** 2).sum(axis=-1) if count else normalized[..., 0]
        return objective, compute_violation(normalized[..., count or 1 :], self.is_equality)

    def compute_gain(self, normalized: Points) -> Vector:
        """Return the decrease of the merit from the center."""
        objective, violation = self.split_terms(normalized)
        center_objective, center_violation = self.split_terms(self.offsets / self.scales)
        return center_objective - objective + self.penalty * (center_violation - violation)

    def fit_penalty(self, predicted: Points, multipliers: Vector) -> Merit:
        """Choose μ above the multipliers' norm, and so that the `predicted` step is a gain."""
        objective, violation = self.split_terms(predicted)
        center_objective, center_violation = self.split_terms(self.offsets / self.scales)
        penalty = max(PENALTY_MARGIN * float(np.linalg.norm(multipliers)), MIN_PENALTY)
        if violation < center_violation:
            rise = objective - center_objective
            penalty = max(penalty, 2 * float(rise / (center_violation - violation + RESOLUTION)))
        return self._replace(penalty=penalty)

    def raise_penalty(self, min_penalty: float) -> Merit:
        return self._replace(penalty=max(self.penalty, min_penalty))


def build_merit(model: Model, center_outputs: Vector, data: TrainingSet) -> Merit:
    """Derive the scales from `model`, which was fitted to the differences from `center_outputs`."""
    count, (_, gradients, hessians) = data.residual_count, model.mean
    # A constraint's threshold 0 is at the difference -c from the center's value c.
    offsets = -warp_differences(-center_outputs, model.warps)
    scales = np.linalg.norm(gradients, axis=1) + CURVATURE_WEIGHT * np.linalg.norm(
        hessians, axis=(1, 2)
    )
    if count:
        # The sum of squares has the gradient 2 J'r, so all residuals share its square root.
        slope = 2 * math.hypot(*offsets[:count] @ gradients[:count])
        scales[:count] = np.sqrt(slope + CURVATURE_WEIGHT * scales[:count] @ scales[:count])
    else:
        offsets[0] = 0
    constant_scales = np.where(offsets == 0, 1, abs(offsets))
    scales = np.where(scales > TINY, np.maximum(scales, RESOLUTION * abs(offsets)), constant_scales)
    if count:
        scales[:count] = scales[:count].max()
    columns = data.modelled_columns
    return Merit(columns, center_outputs, model.warps, offsets, scales, count, data.is_equality)

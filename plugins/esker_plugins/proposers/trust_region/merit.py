"""Unit-free outputs and the exact penalty function that compares points."""

import math
from typing import NamedTuple

import numpy as np

from esker import Matrix, Points, Rows, Vector, stateful
from esker_plugins.proposers.trust_region.subproblem import compute_violation
from esker_plugins.proposers.trust_region.training_set import TrainingSet
from esker_plugins.regression.quadratic import Model, Quadratics
from esker_plugins.regression.warping import warp_differences
from esker_plugins.space.constants import TINY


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
    penalty: float = 0.1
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
        # The logarithm must not hide a large new violation, so average it with the raw value.
        is_hidden = (self.warps * differences > 0) & (self.warps * outputs[..., self.columns] > 0)
        is_hidden[..., : self.objective_count] = False
        warped = np.where(is_hidden, np.sign(warped) * np.sqrt(abs(warped * differences)), warped)
        return self.compute_gain(((warped + self.offsets) / self.scales).clip(-1e100, 1e100))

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
        penalty = max(1.5 * float(np.linalg.norm(multipliers)), 0.1)
        if violation < center_violation:
            rise = objective - center_objective
            penalty = max(penalty, 2 * float(rise / (center_violation - violation + 1e-12)))
        return self._replace(penalty=penalty)

    def raise_penalty(self, min_penalty: float) -> Merit:
        return self._replace(penalty=max(self.penalty, min_penalty))


def build_merit(
    model: Model, center_outputs: Vector, differences: Points, data: TrainingSet
) -> Merit:
    """Derive the scales from `model`, which was fitted to `differences` from `center_outputs`."""
    count, (_, gradients, hessians) = data.residual_count, model.mean
    # A constraint's threshold 0 is at the difference -c from the center's value c.
    offsets = -warp_differences(-center_outputs, model.warps)
    scales = np.linalg.norm(gradients, axis=1) + 0.1 * np.linalg.norm(hessians, axis=(1, 2))
    if data.constraint_count:
        # One huge output must not inflate a scale, which would make each violation look small.
        secants = abs(differences) / np.linalg.norm(model.displacements, axis=1, keepdims=True)
        limits = 10 * np.sort(secants, axis=0)[3 * len(secants) // 4]
        scales = np.where(limits > 1e-8 * abs(offsets), np.minimum(scales, limits), scales)
    if count:
        # The sum of squares has the gradient 2 J'r, so all residuals share its square root.
        slope = 2 * math.hypot(*offsets[:count] @ gradients[:count])
        scales[:count] = np.sqrt(slope + 0.1 * scales[:count] @ scales[:count])
    else:
        offsets[0] = 0
    constant_scales = np.where(offsets == 0, 1, abs(offsets))
    scales = np.where(scales > TINY, np.maximum(scales, 1e-12 * abs(offsets)), constant_scales)
    if count:
        scales[:count] = scales[:count].max()
    columns = data.modelled_columns
    return Merit(columns, center_outputs, model.warps, offsets, scales, count, data.is_equality)

"""The rows of the archive to which the models are fitted, with their features."""

import attrs
import numpy as np

from esker import ConstraintLayout, Evaluations, Points, Rows, Vector, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE

MAX_ROW_COUNT = 1500
KEPT_ROW_COUNT, NEWEST_ROW_COUNT = 1125, 150  # when it is full; the newest rows always stay
MAX_VIOLATION_GROWTH = 10


@stateful("trust-region.training-set")
@attrs.define(eq=False)
class TrainingSet:
    """A row of outputs is the value, the inequalities, the equalities and then the residuals."""

    points: Points
    features: Points
    layout: ConstraintLayout
    outputs: Points = attrs.field(factory=lambda: np.empty((0, 1)))
    """Only rows whose outputs are all finite are stored."""
    initial_magnitudes: Vector = attrs.field(factory=lambda: np.zeros(1))
    """Each output's largest absolute value in the first p + 2 rows, for p features."""
    residual_count: int = 0
    observation_count: int = 0

    @property
    def constraint_count(self) -> int:
        return self.layout.size

    @property
    def is_equality(self) -> Rows:
        return np.arange(self.layout.size) >= self.layout.inequality_count

    @property
    def has_equalities(self) -> bool:
        """Whether any equality is ever violated. Linear ones hold at every point."""
        return bool(self.outputs[:, 1 : 1 + self.constraint_count][:, self.is_equality].any())

    @property
    def is_scalar(self) -> bool:
        """Whether the value is the only output."""
        return not self.constraint_count and not self.residual_count

    @property
    def modelled_columns(self) -> Rows:
        """The output columns in the models' order: the value or the residuals, then constraints."""
        first = 1 + self.constraint_count
        objectives = np.arange(first, first + self.residual_count) if self.residual_count else [0]
        return np.append(objectives, np.arange(1, first))

    def join_outputs(self, evaluations: Evaluations, layout: ConstraintLayout) -> Points:
        """Return rows of outputs, with NaN where absent. The first wider row sets the layout."""
        values, constraints, residuals = (
            evaluations.values,
            evaluations.constraints,
            evaluations.outputs,
        )
        residual_count = 0 if residuals is None else residuals.shape[1]
        if 1 + layout.size + max(residual_count, self.residual_count) != self.outputs.shape[1]:
            # Rows that lack outputs cannot be modelled.
            self.layout, self.residual_count = layout, max(residual_count, self.residual_count)
            self.points, self.features = self.points[:0], self.features[:0]
            self.outputs = np.empty((0, 1 + layout.size + self.residual_count))
        outputs = np.full((len(values), self.outputs.shape[1]), np.nan)
        outputs[:, 0] = values
        if constraints is not None:
            outputs[:, 1 : 1 + self.constraint_count] = constraints
        if residual_count:
            outputs[:, 1 + self.constraint_count :] = residuals
        return outputs.clip(
            -MAX_FITTED_VALUE, MAX_FITTED_VALUE, out=outputs, where=np.isfinite(outputs)
        )

    def add_row(self, point: Vector, features: Points, outputs: Points, center: Vector) -> None:
        """Store a row. When full, keep the best row and those nearest to the features `center`."""
        self.observation_count += 1
        if not np.isfinite(outputs).all():
            return
        if len(self.points) >= MAX_ROW_COUNT:
            distances = np.linalg.norm(self.features - center, axis=1)
            distances[self.find_best_row()] = distances[-NEWEST_ROW_COUNT:] = 0
            kept = np.sort(np.argsort(distances, kind="stable")[:KEPT_ROW_COUNT])
            self.points, self.features = self.points[kept], self.features[kept]
            self.outputs = self.outputs[kept]
        self.points = np.vstack([self.points, point])
        self.features = np.vstack([self.features, features])
        self.outputs = np.vstack([self.outputs, outputs])
        if len(self.outputs) <= len(features) + 2:
            self.initial_magnitudes = abs(self.outputs).max(axis=0)

    def compute_violations(self, outputs: Points) -> Vector:
        """Return each constraint's violation beyond its tolerance, for one row or many."""
        return self.layout.compute_violations(outputs[..., 1 : 1 + self.constraint_count])

    def is_dominant(self, outputs: Points, other: Vector) -> bool:
        """Whether `outputs` is better than `other` for any weighting of the constraints."""
        violations, other_violations = self.compute_violations(np.array([outputs, other]))
        if other_violations.any() and not violations.any():
            return True
        return bool((violations <= other_violations).all() and outputs[0] < other[0])

    def has_excessive_violation(self, outputs: Points, other: Vector) -> bool:
        """Whether a violation is above that of `other` and far above its initial magnitude."""
        magnitudes = self.initial_magnitudes[1 : 1 + self.constraint_count]
        limits = np.maximum(MAX_VIOLATION_GROWTH * magnitudes, self.compute_violations(other))
        return bool(((self.compute_violations(outputs) > limits) & (magnitudes > 0)).any())

    def measure_noise(self) -> float:
        """Return the largest difference between two values at one point, or 0 if there is none."""
        order = np.lexsort(self.points.T)
        is_repeat = (np.diff(self.points[order], axis=0) == 0).all(axis=1)
        return float(abs(np.diff(self.outputs[order, 0])[is_repeat]).max(initial=0))

    def find_best_row(self) -> int:
        """Return the index of the lowest feasible value, or else of the least violation."""
        if not self.constraint_count:
            return int(self.outputs[:, 0].argmin())
        violations = self.compute_violations(self.outputs)
        scales = violations.max(axis=0)
        totals = (violations / np.where(scales > 0, scales, 1)).sum(axis=1)
        return int(np.lexsort((self.outputs[:, 0], totals))[0])

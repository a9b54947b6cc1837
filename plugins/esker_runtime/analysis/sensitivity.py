"""The effect of each variable near a design, from the model-based search's local model."""

import math
from typing import NamedTuple

import numpy as np

from esker.core.types import Matrix, Points, Rows, Vector
from esker_plugins.regression.kernel import DEFAULT_LEVELS, compute_separable_terms
from esker_plugins.regression.quadratic import Model, fit_model
from esker_runtime.analysis.dataset import Dataset, Design, Output, Variable

# Fractions of each variable's range, in order of preference. Noise needs a long step, and a
# narrow optimum a short one.
STEP_FRACTIONS = (0.01, 0.03, 0.1, 0.001, 0.3)
MAX_VARIABLE_COUNT = 100
MAX_POINT_COUNT = 300
MIN_DISTANCE = 1e-3  # in steps; differences over less are mostly rounding error
MAX_NEAR_DISTANCE = 5.0
MAX_FIT_COUNT = 24  # each fit moves the kernel's parameters by one level
MAX_RELATIVE_ERROR = 0.3  # of a determined effect, relative to the largest one on its output
REFIT_FACTOR = 2  # on the errors, so that they cover about 95% of the effects of test functions
MIN_DETERMINED_FRACTION = 0.9


class ModelUnavailableError(Exception):
    """The evaluations allow no local model. The message gives the cause."""


class LocalModel(NamedTuple):
    """The outputs as functions of d, the displacement from the design in steps."""

    variables: list[Variable]  # the numeric ones that vary
    indices: Rows  # of `variables` in the dataset
    center: Vector  # the design's positions
    steps: Vector  # in positions
    step_fraction: float
    outputs: list[Output]
    model: Model
    step_lengths: Vector  # in the coordinates of `model`
    differences: Points  # the fitted outputs minus the design's
    is_noisy: bool
    refits: tuple[LocalModel, ...] = ()  # on parts of the rows

    @property
    def is_continuous(self) -> Rows:
        return np.array([not variable.step for variable in self.variables])

    def predict_changes(self, displacements: Points) -> tuple[Points, Points]:
        """Return the (count, outputs) changes from d = 0, and two standard deviations of each."""
        changes, errors = self._predict_smooth_changes(displacements)
        if self.is_noisy:
            return changes, errors
        # What the model takes for noise is then a real feature, such as a kink, at either end.
        errors = np.hypot(errors, 2 * math.sqrt(2) * self.model.compute_noises())
        # Rows along a search's path fit a wrong model too, which only other rows reveal.
        shifts = [
            abs(each._predict_smooth_changes(displacements)[0] - changes) for each in self.refits
        ]
        return changes, REFIT_FACTOR * np.hypot(
            errors, np.max(shifts, axis=0)
        ) if shifts else errors

    def add_refits(self) -> LocalModel:
        """Fit again without the nearest rows, without the farthest, and on alternate rows."""
        points, count = self.model.displacements, len(self.differences)
        order = np.linalg.norm(points, axis=1).argsort(kind="stable")
        subsets = order[count // 4 :], order[: 3 * count // 4], order[::2], order[1::2]
        refits = [
            self._replace(
                model=_fit_outputs(points[rows], self.differences[rows]),
                differences=self.differences[rows],
            )
            for rows in subsets
            if len(rows) >= points.shape[1] + 3 and not self.is_noisy
        ]
        return self._replace(refits=tuple(refits))

    def _predict_smooth_changes(self, displacements: Points) -> tuple[Points, Points]:
        model, displacements = self.model, displacements * self.step_lengths
        # A change contains neither an observation's noise nor the constant term.
        kernels = [kernel._replace(noise=0.0) for kernel in model.kernels]
        terms = compute_separable_terms(model.displacements, model.axes)
        products = model.displacements @ displacements.T
        separable_products = terms @ compute_separable_terms(displacements, model.axes).T
        changes = np.empty((len(displacements), len(self.outputs)))
        for index, kernel in enumerate(kernels):
            columns = model.kernel_indices == index
            whitened = kernel.whiten_columns(
                kernel.compute_covariance(products, separable_products)
            )
            changes[:, columns] = whitened.T @ kernel.whiten_columns(self.differences)[:, columns]
        return changes, 2 * model._replace(kernels=kernels).compute_deviations(displacements)

    def compute_effects(self) -> tuple[Points, Points]:
        """Return the (2, variables, outputs) changes for a step down and a step up, and errors.

        They are NaN where the step leaves the bounds.
        """
        p, shape = len(self.variables), (2, len(self.variables), len(self.outputs))
        displacements = np.zeros((2, p))
        for index, (variable, center, step) in enumerate(
            zip(self.variables, self.center, self.steps, strict=True)
        ):
            values = variable.to_value(center + np.array([-step, step]))
            if variable.step:  # on a logarithmic scale, the adjacent integers are not symmetric
                value = variable.to_value(center)
                counts = np.maximum(1, np.round(abs(values - value) / variable.step))
                values = value + variable.step * counts * [-1, 1]
            positions, slack = variable.to_position(values), 1e-9 * step
            lower, upper = variable.to_position(np.array([variable.lower, variable.upper], float))
            is_inside = (lower - slack <= positions) & (positions <= upper + slack)
            displacements[:, index] = np.where(is_inside, (positions - center) / step, 0)
        changes, errors = self.predict_changes(np.vstack(list(map(np.diag, displacements))))
        mask = np.where(displacements == 0, np.nan, 1)[..., None]
        return changes.reshape(shape) * mask, errors.reshape(shape) * mask

    def compute_gradients(self) -> tuple[Matrix, Matrix]:
        """Return the (outputs, variables) derivatives with respect to d, and their errors."""
        length = 0.01
        errors = self._predict_smooth_changes(length * np.eye(len(self.variables)))[1]
        return self.model.mean.gradients * self.step_lengths, errors.T / length

    def compute_determined_fraction(self) -> float:
        """Return the fraction of the effects on the first output that the data determine."""
        changes, errors = (array[..., 0] for array in self.compute_effects())
        is_valid = ~np.isnan(changes)
        changes, errors = abs(changes[is_valid]), errors[is_valid]
        largest = (changes - errors).max(initial=0)
        return float((errors < MAX_RELATIVE_ERROR * largest).mean()) if largest else 0.0


def fit_local_model(
    data: Dataset, design: Design, outputs: list[Output], is_noisy: bool = False
) -> LocalModel:
    """Return the model for the first of `STEP_FRACTIONS` at which the effects are determined."""
    is_choice = np.array([bool(variable.options) for variable in data.variables])
    rows = data.find_rows("feasible", "infeasible")
    values = np.column_stack([output.values for output in outputs])
    is_active = ~np.isnan(design.point)
    is_usable = (data.points == design.point)[:, is_choice & is_active].all(axis=1)
    is_usable &= (np.isnan(data.points) != is_active).all(axis=1)
    rows = rows[(is_usable & (abs(values) < 1e100).all(axis=1))[rows]]
    indices = np.flatnonzero(is_active & ~is_choice & [v.lower < v.upper for v in data.variables])
    if not 0 < (p := len(indices)) <= MAX_VARIABLE_COUNT:
        raise ModelUnavailableError(
            f"It requires from 1 to {MAX_VARIABLE_COUNT} numeric variables, and this run has {p}."
        )
    variables = [data.variables[index] for index in indices]
    columns = np.vstack((design.point[indices], data.points[np.ix_(rows, indices)])).T
    positions = np.column_stack(list(map(Variable.to_position, variables, columns, strict=True)))
    center, offsets = positions[0], positions[1:] - positions[0]
    distinct_count = len(np.unique(offsets[: 100 * MAX_POINT_COUNT], axis=0))
    if distinct_count < p + 4 or design.row not in rows:
        raise ModelUnavailableError(
            f"It requires {p + 4} successful evaluations at distinct points"
            f"{' with the same choices' * bool(is_choice.any())}, and there are {distinct_count}."
        )
    ranges = np.array([variable.compute_width() for variable in variables])
    ranges = np.where(np.isfinite(ranges), ranges, np.ptp(offsets, axis=0))
    if not (1e-100 < ranges.min() <= ranges.max() < 1e100):
        raise ModelUnavailableError("An unbounded variable has not varied, or has diverged.")
    differences, best = values[rows] - values[design.row], None
    if not differences[:, 0].any():
        raise ModelUnavailableError("Every evaluation returned the same value.")
    for fraction in STEP_FRACTIONS:
        steps = np.array(list(map(_round_step, variables, center, fraction * ranges, strict=True)))
        if len(selected := _select_rows(offsets / steps, is_noisy)) < p + 3:
            continue
        # The kernel is isotropic, and its default parameters suit points at distances near 1.
        units = ranges * np.median(np.linalg.norm(offsets[selected] / ranges, axis=1))
        model = _fit_outputs(offsets[selected] / units, differences[selected])
        local = LocalModel(
            variables,
            indices,
            center,
            steps,
            fraction,
            outputs,
            model,
            steps / units,
            differences[selected],
            is_noisy,
        )
        if (score := local.compute_determined_fraction()) >= MIN_DETERMINED_FRACTION:
            return local.add_refits()
        if score > (best[0] if best else 0):
            best = score, local
    if best is None:
        raise ModelUnavailableError(
            "No effect on the objective is distinct from the model's error. The evaluations near "
            "this design are too few or too noisy, or the objective is not smooth there."
        )
    return best[1].add_refits()


def _round_step(variable: Variable, center: float, step: float) -> float:
    """A discrete variable moves by an integer multiple of its own step."""
    if not variable.step:
        return step
    value = variable.to_value(center)
    count = max(1, round((variable.to_value(center + step) - value) / variable.step))
    return float(variable.to_position(value + count * variable.step) - center)


def _select_rows(displacements: Points, is_noisy: bool) -> Rows:
    """Return the rows whose distance is nearest to one step, and some that vary each variable."""
    distances = np.linalg.norm(displacements, axis=1)
    rows = np.flatnonzero((distances > MIN_DISTANCE) & (distances < 1e3))
    rows = rows[np.argsort(abs(np.log(distances[rows])), kind="stable")]
    spanning = [rows[abs(column[rows]) > 0.3][:3] for column in displacements.T]
    # Distant points bias the model. Without noise to average, twice its coefficient count suffices.
    p, is_near = displacements.shape[1], (distances[rows] < MAX_NEAR_DISTANCE) | is_noisy
    distant_count = max(0, (p + 1) * (p + 2) - int(is_near.sum()))
    rows = np.append(rows[is_near], rows[~is_near][:distant_count])
    return np.unique(np.concatenate([rows[:MAX_POINT_COUNT], *spanning]))


def _fit_outputs(displacements: Points, differences: Points) -> Model:
    m, p = differences.shape[1], displacements.shape[1]
    levels, unchanged_count = np.tile(DEFAULT_LEVELS, (m, 1)), 0
    for fit_index in range(MAX_FIT_COUNT):
        model = fit_model(
            displacements,
            differences,
            np.eye(p),
            prior_hessians=np.zeros((m, p, p)),
            levels=levels,
            warps=np.zeros((1, m)),
            shared_count=0,
            fit_index=fit_index,
        )
        unchanged_count = unchanged_count + 1 if np.array_equal(levels, model.levels) else 0
        levels = model.levels
        if unchanged_count >= 2 * len(model.kernels):  # every neighboring level has been tried
            break
    return model

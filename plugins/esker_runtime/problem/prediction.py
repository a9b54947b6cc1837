"""Predict a run's outputs at any points, with the Gaussian process of the Bayesian search."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from esker.core.types import Points, Rows, Vector
from esker.errors import InputError
from esker_runtime.problem.columns import Columns
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.problem.table import get_row
lazy from esker_plugins.evolution.numerics.blas import run_on_one_thread
lazy from esker_plugins.regression.gaussian_process import GaussianProcess
lazy from esker_plugins.regression.standardization import fit_logarithm, fit_outlier_compression

MAX_VARIABLE_COUNT = 200
MIN_ROW_COUNT, MAX_ROW_COUNT, LATEST_ROW_COUNT, MAX_CANDIDATE_COUNT = 3, 300, 50, 5000
SAMPLE_COUNT = 4
CHUNK_SIZE = 1000  # of the predicted points, which bounds the memory
# In standard deviations of the output per range of the data: a trend may continue, and steepen.
EXTRAPOLATION_ERROR, MAX_EXTRAPOLATION = 2, 10


class Predictor:
    """`outputs` has a column for each output, with NaN where a row lacks it."""

    def __init__(self, columns: Columns, points: Points, outputs: Points, is_noisy: bool) -> None:
        variables, is_usable = columns.variables, np.isfinite(outputs).any(axis=1)
        if len(variables) > MAX_VARIABLE_COUNT or is_usable.sum() < MIN_ROW_COUNT:
            raise InputError(
                f"A prediction requires at most {MAX_VARIABLE_COUNT} variables and at least "
                f"{MIN_ROW_COUNT} successful evaluations. This run has {len(variables)} and "
                f"{is_usable.sum()}."
            )
        self.columns, self.is_noisy, self.models = columns, is_noisy, dict[int, Any]()
        self.numbers = [j for j, each in enumerate(variables) if not each.options]
        self.choices = [j for j, each in enumerate(variables) if each.options]
        positions = self._compute_positions(points[is_usable])
        self.lower = np.nan_to_num(np.fmin.reduce(positions))
        widths = np.nan_to_num(np.fmax.reduce(positions)) - self.lower
        self.widths = np.where(widths > 0, widths, abs(self.lower) / 2 + (self.lower == 0))
        self.rows = np.flatnonzero(is_usable)[_select_rows(self._encode_points(points[is_usable]))]
        self.unit_points, self.outputs = self._encode_points(points[self.rows]), outputs[self.rows]

    def predict_output(self, index: int, points: Points) -> tuple[Vector, Vector]:
        """Return the noise-free value and its standard error, or NaN if too few rows have one."""
        if not (model := self._get_model(index)) or not len(points):
            return np.full(len(points), np.nan), np.full(len(points), np.nan)
        units, n = self._encode_points(points), len(self.numbers)
        distances = np.linalg.norm(np.nan_to_num(abs(units[:, :n] - 0.5) - 0.5).clip(0), axis=1)
        units[:, :n] = units[:, :n].clip(-0.5, 1.5)  # beyond that, the cosines repeat
        chunks = np.array_split(units, len(units) // CHUNK_SIZE + 1)
        mean, deviation = np.hstack(list(map(model[1].predict, chunks)))
        distances = distances.clip(max=MAX_EXTRAPOLATION)
        deviation = np.hypot(deviation, EXTRAPOLATION_ERROR * distances * (1 + distances))
        return model[0].summarize(mean, deviation)  # type: ignore[no-any-return]

    def cross_validate(self, index: int) -> tuple[Vector, Vector, Vector]:
        """Return each measured value, and its prediction and error from all other rows."""
        if not (model := self._get_model(index)):
            return np.empty(0), np.empty(0), np.empty(0)
        (transform, posterior), column = model, self.outputs[:, index]
        values = column[np.isfinite(column)]
        means, errors = transform.summarize(*posterior.predict_left_out(transform.apply(values)))
        return values, means, errors

    def _get_model(self, index: int) -> Any:
        is_known = np.isfinite(self.outputs[:, index])
        if index not in self.models and (count := int(is_known.sum())) >= MIN_ROW_COUNT:
            values = self.outputs[is_known, index]
            transform = (fit_outlier_compression if self.is_noisy else fit_logarithm)(values)
            counts = tuple(len(self.columns.variables[j].options) for j in self.choices)
            data = (
                self.unit_points[is_known],
                transform.apply(values),
                np.full(count, False),
                counts,
            )
            fit, rng = GaussianProcess(SAMPLE_COUNT).fit_regression, np.random.default_rng(0)
            self.models[index] = (
                transform,
                run_on_one_thread(fit, count**2, *data, self.is_noisy, rng),
            )
        return self.models.get(index)

    def _compute_positions(self, points: Points) -> Points:
        positions = [self.columns.variables[j].to_position(points[:, j]) for j in self.numbers]
        return np.reshape(positions, (len(self.numbers), len(points))).T.clip(-1e150, 1e150)

    def _encode_points(self, points: Points) -> Points:
        numbers = (self._compute_positions(points) - self.lower) / self.widths
        return np.hstack((numbers, points[:, self.choices]))


class Prediction:
    """The noise-free outputs at some points, with one row per point.

    The mean ± 2 standard deviations is a 95% interval.

    Attributes
    ----------
    mean, standard_deviation : ndarray
        Of the objective. With several objectives, each has a column.
    constraint_mean, constraint_standard_deviation : ndarray
        They have a column for each entry of `Result.constraints`.
    """

    def __init__(self, predictor: Predictor, points: Points, objective_count: int) -> None:
        self._predictor, self._points, self._objective_count = predictor, points, objective_count
        moments = self._predict_outputs(range(objective_count))
        self.mean, self.standard_deviation = moments if objective_count > 1 else moments[..., 0]

    @property
    def constraint_mean(self) -> Points:
        return self._constraint_moments[0]  # type: ignore[no-any-return]

    @property
    def constraint_standard_deviation(self) -> Points:
        return self._constraint_moments[1]  # type: ignore[no-any-return]

    @cached_property
    def _constraint_moments(self) -> Points:
        return self._predict_outputs(range(self._objective_count, self._predictor.outputs.shape[1]))

    def _predict_outputs(self, indices: range) -> Points:
        moments = [self._predictor.predict_output(index, self._points) for index in indices]
        return np.reshape(moments, (len(indices), 2, len(self._points))).transpose(1, 2, 0)

    def __repr__(self) -> str:
        return f"Prediction(mean={self.mean}, standard_deviation={self.standard_deviation})"


def stack_outputs(evaluations: Sequence[Evaluation]) -> Points:
    """Return the objectives and constraints. The last evaluation sets their number."""
    rows = [np.append(each.value, get_row(each)) for each in evaluations]
    outputs = np.full((len(rows), len(rows[-1]) if rows else 1), np.nan)
    for target, row, each in zip(outputs, rows, evaluations, strict=True):
        count = len(row) if len(row) == len(target) else np.size(each.value)
        target[:count] = row[:count]
    return outputs


def _select_rows(units: Points) -> Rows:
    """Return the latest rows, and then repeatedly the one that is farthest from all chosen."""
    if len(units) <= MAX_ROW_COUNT:
        return np.arange(len(units))
    candidates = np.arange(0, len(units), len(units) // MAX_CANDIDATE_COUNT + 1)
    units, rows = (
        np.nan_to_num(units, nan=-1),
        list(range(len(units) - LATEST_ROW_COUNT, len(units))),
    )
    distances = np.full(len(candidates), np.inf)
    for index in range(MAX_ROW_COUNT - 1):
        distances = np.minimum(
            distances, ((units[candidates] - units[rows[index]]) ** 2).sum(axis=1)
        )
        if index + 1 == len(rows):
            rows.append(candidates[distances.argmax()])
    return np.unique(rows)

"""The outputs that the Bayesian search models, and their joint prediction."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr

from esker import Evaluations, Points, Rows, SearchContext, Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.regression.standardization import Standardization, fit_standardization

MAX_CONSTRAINT_COUNT = 8  # more are modelled by their maximum, since each model takes time
AUGMENTATION = 0.05  # of the sum, so that a minimiser is not weakly dominated (Knowles 2006)
MIN_DEVIATION = 1e-6


class Output(NamedTuple):
    rows: Rows  # a mask of the evaluations that have it
    values: Vector  # standardised
    transform: Standardization
    threshold: float = np.nan  # a constraint holds below it, or if `is_equality` at it
    is_equality: bool = False

    def compute_log_feasibility(self, mean: Vector, deviation: Vector) -> Vector:
        z = (self.threshold - mean) / deviation
        logarithms: Vector = -(z**2) / 2 - np.log(deviation) if self.is_equality else log_ndtr(z)
        return logarithms


def list_outputs(rows: Evaluations, context: SearchContext) -> list[Output]:
    """Return the objectives and then the constraints. To have a value is one more constraint."""
    is_valid, layout, outputs = rows.values < np.inf, context.ordering.layout, []
    objectives = rows.outputs if context.domain.objective_count > 1 else rows.values[:, None]
    assert objectives is not None
    for column in objectives[is_valid].clip(-MAX_FITTED_VALUE, MAX_FITTED_VALUE).T:
        transform = fit_standardization(column)
        outputs.append(Output(is_valid, transform.apply(column), transform))
    if rows.constraints is not None:
        is_known = ~np.isnan(rows.constraints).any(axis=1)
        # One that always holds, as a linear one does, needs no model.
        is_violated = layout.compute_violations(rows.constraints[is_known]).any(axis=0)
        constraints = rows.constraints[is_known][:, is_violated]
        inequalities, equalities = np.hsplit(
            constraints, [sum(is_violated[: layout.inequality_count])]
        )
        if inequalities.shape[1] > MAX_CONSTRAINT_COUNT:
            inequalities = (inequalities / _compute_units(inequalities)).max(axis=1, keepdims=True)
        outputs += [_create_constraint(is_known, column, False) for column in inequalities.T]
        outputs += [_create_constraint(is_known, column, True) for column in equalities.T]
    if not is_valid.all():
        outputs.append(_create_constraint(np.full(len(rows), True), 0.5 - is_valid, False))
    return outputs


def scalarize_predictions(
    means: Points, deviations: Points, weights: Vector, ideal: Vector
) -> tuple[Vector, Vector]:
    """Return the mean and deviation of a Chebyshev function of (objectives, count) predictions."""
    if len(weights) == 1:
        return means[0], deviations[0]
    excess = weights[:, None] * (means - ideal[:, None])
    slopes = weights[:, None] * ((excess == excess.max(axis=0)) + AUGMENTATION)
    deviation = np.sqrt(((slopes * deviations) ** 2).sum(axis=0))
    return excess.max(axis=0) + AUGMENTATION * excess.sum(axis=0), deviation


def _compute_units(constraints: Points) -> Vector:
    units: Vector = np.maximum(np.median(abs(constraints), axis=0), abs(constraints).max(0) / 1e3)
    return units + TINY


def _create_constraint(rows: Rows, values: Vector, is_equality: bool) -> Output:
    """Large values on either side say little about the threshold, so they are compressed."""
    compressed = np.arcsinh(values / _compute_units(values[:, None]))
    mean, deviation = compressed.mean(), compressed.std() or 1.0
    transform = Standardization(0.0, 1.0, np.zeros(()), mean, deviation)
    return Output(rows, transform.apply(compressed), transform, -mean / deviation, is_equality)

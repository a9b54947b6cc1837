"""The outputs that the Bayesian search models, and their joint prediction."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr

from esker import Evaluations, Points, Rows, SearchContext, Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE, TINY
from esker_plugins.regression.standardization import (
    Standardization,
    fit_logarithm,
    fit_outlier_compression,
)

MAX_CONSTRAINT_COUNT = 8  # more are modelled by their maximum, since each model takes time
AUGMENTATION = 0.05  # of the sum, so that a minimiser is not weakly dominated (Knowles 2006)
MAX_NOISY_VALUE = 1000  # in the units of the compression; a penalty beyond it counts as a failure
MIN_DEVIATION = 1e-6


class Output(NamedTuple):
    rows: Rows  # a mask of the evaluations that have it
    values: Vector  # standardised
    transform: Standardization
    column: int | None = None  # among the objectives and constraints, if it stands for one
    is_equality: bool = False

    def compute_log_feasibility(self, mean: Vector, deviation: Vector) -> Vector:
        z = (self.transform.apply(np.zeros(1)) - mean) / deviation
        logarithms: Vector = -(z**2) / 2 - np.log(deviation) if self.is_equality else log_ndtr(z)
        return logarithms


def find_noisy_outputs(context: SearchContext) -> Rows:
    """Return a mask of the objectives and constraints. Declared noise is in the objectives."""
    count = context.domain.objective_count
    is_objective = np.arange(count + context.ordering.layout.size) < count
    default = is_objective & (context.composition.noise is not None)
    mask: Rows = context.signals.get("noisy_outputs", default)
    return mask


def find_violated_constraints(rows: Evaluations, context: SearchContext) -> Rows:
    """Return a mask. A user's point that violates a linear constraint does not count."""
    if rows.constraints is None:
        return np.full(context.ordering.layout.size, False)
    is_violated = context.ordering.layout.compute_violations(rows.constraints) > 0
    if (polytope := context.space.polytope) and is_violated.any():
        is_violated[~polytope.contains_points(context.space.round_points(rows.points))] = False
    return np.asarray(is_violated.any(axis=0))


def list_outputs(rows: Evaluations, context: SearchContext) -> list[Output]:
    """Return the objectives and then the constraints. To have a value is one more constraint."""
    is_valid, layout, outputs = rows.values < np.inf, context.ordering.layout, []
    objectives = rows.outputs if context.domain.objective_count > 1 else rows.values[:, None]
    assert objectives is not None
    is_noisy = find_noisy_outputs(context)
    for column in objectives.T[is_noisy[: objectives.shape[1]]]:
        origin, unit = fit_outlier_compression(column[is_valid])[:2]
        is_valid = is_valid & (column < origin + MAX_NOISY_VALUE * unit)
    for index, column in enumerate(
        objectives[is_valid].clip(-MAX_FITTED_VALUE, MAX_FITTED_VALUE).T
    ):
        transform = fit_outlier_compression(column) if is_noisy[index] else fit_logarithm(column)
        outputs.append(Output(is_valid, transform.apply(column), transform, index))
    if rows.constraints is not None:
        is_known = ~np.isnan(rows.constraints).any(axis=1)
        # One that always holds, as a linear one does, needs no model.
        constraints = rows.constraints[is_known]
        columns = np.flatnonzero(find_violated_constraints(rows, context))
        is_equality = columns >= layout.inequality_count
        if np.count_nonzero(~is_equality) > MAX_CONSTRAINT_COUNT:
            inequalities = constraints[:, columns[~is_equality]]
            maxima = (inequalities / _compute_units(inequalities)).max(axis=1)
            outputs.append(_create_constraint(is_known, maxima))
            columns = columns[is_equality]
        for index in columns.tolist():
            output = _create_constraint(is_known, constraints[:, index])
            outputs.append(
                output._replace(
                    column=objectives.shape[1] + index, is_equality=index >= layout.inequality_count
                )
            )
    if not is_valid.all():
        outputs.append(_create_constraint(np.full(len(rows), True), 0.5 - is_valid))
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


def _create_constraint(rows: Rows, values: Vector) -> Output:
    """Large values on either side say little about the threshold, so they are compressed."""
    unit = _compute_units(values[:, None]).item()
    transform = Standardization(0.0, unit, None).fit_moments(values)
    return Output(rows, transform.apply(values), transform)

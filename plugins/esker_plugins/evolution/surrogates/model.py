"""A quadratic model of the recent evaluations."""

import math

import numpy as np
from scipy.linalg.lapack import dposv

from esker import Points, State, Vector, stateful
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE
from esker_plugins.evolution.surrogates import quadratic

MIN_ROW_COUNT = 3  # for a fit
FITTED_FRACTION = 0.75  # of the points; the worst ones would dominate the fit
MIN_ROWS_PER_TERM = 1.1  # so that the fit is overdetermined
MAX_ROW_WEIGHT = 20  # of the best point; the weights decrease linearly to 1
MAX_COORDINATE = 1e20  # so that the normal equations stay finite
MAX_STEP_LENGTH = 100  # to the model's minimiser, in typical norms of a sample


@stateful(
    "surrogates.quadratic-model", "term_counts max_row_count x values coefficients fitted predicted"
)
class QuadraticModel:
    """Each generation's model is fitted in the coordinates in which its samples are N(0, I)."""

    fitted: Vector  # the model's values for the stored points
    predicted: Vector  # and for the generation's samples

    def __init__(self, n: int, term_counts: list[int], popsize: int) -> None:
        self.term_counts, self.max_row_count = term_counts, max(popsize, 2 * max(term_counts))
        self.x, self.values = np.empty((0, n)), np.empty(0)  # the oldest first
        self.coefficients: Vector | None = None

    def add_points(self, x: Points, values: Vector) -> None:
        is_finite = abs(values) < MAX_FITTED_VALUE
        self.x = np.concatenate((self.x, x[is_finite]))[-self.max_row_count :]
        self.values = np.concatenate((self.values, values[is_finite]))[-self.max_row_count :]

    def fit_coefficients(self, state: State) -> None:
        """Fit the best points, with weights that decrease with the rank."""
        self.coefficients = None
        if (row_count := len(self.values)) < MIN_ROW_COUNT:
            return
        fitted_count = max(MIN_ROW_COUNT, int(FITTED_FRACTION * row_count))
        term_count = max(
            (count for count in self.term_counts if fitted_count >= MIN_ROWS_PER_TERM * count),
            default=self.term_counts[0],
        )
        z = state.model.whiten((np.concatenate((self.x, state.x)) - state.mean) / state.scale)
        z = np.minimum(np.maximum(z, -MAX_COORDINATE), MAX_COORDINATE)
        design = quadratic.build_design_matrix(z, term_count)
        best = self.values.argsort()[:fitted_count]
        weights = MAX_ROW_WEIGHT - (MAX_ROW_WEIGHT - 1) / fitted_count * np.arange(fitted_count)
        differences = self.values[best] - self.values.item(best[0])
        self.coefficients = quadratic.fit_coefficients(
            design.take(best, 1) * weights, differences * weights
        )
        fitted = self.coefficients.dot(design)
        self.fitted, self.predicted = fitted[:row_count], fitted[row_count:]

    def compute_agreement(self, count: int) -> float:
        """Return Kendall's τ between the model and the newest values. Ties count as 0."""
        if self.coefficients is None:
            return 0.0
        actual, fitted = self.values[-count:], self.fitted[-count:]
        concordance = np.vdot(np.sign(actual[:, None] - actual), np.sign(fitted[:, None] - fitted))
        return float(concordance) / (len(actual) * (len(actual) - 1))

    def find_minimum(self, state: State) -> Points | None:
        """Return the model's minimiser, or a long downhill step if it is not convex."""
        if self.coefficients is None:
            return None
        gradient, hessian = quadratic.compute_derivatives(self.coefficients, state.n)
        _, step, is_indefinite = dposv(hessian, -gradient)
        step, typical_norm = -gradient if is_indefinite else step, math.sqrt(state.n)
        if not 0 < (length := math.hypot(*step.ravel().tolist())) < math.inf:
            return None
        max_length = MAX_STEP_LENGTH * typical_norm
        step = step / length * (2 * typical_norm if is_indefinite else min(length, max_length))
        point: Points = state.mean + state.scale * state.model.transform(step[None])
        return point

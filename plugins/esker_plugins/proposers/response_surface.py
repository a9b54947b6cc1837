"""Minimise under noise that hides the differences between single evaluations.

After Coulom, CLOP: confident local optimization for noisy black-box parameter tuning (2011).
"""

import math

import numpy as np
lazy from scipy.special import ndtri

from esker import (
    Matrix,
    Points,
    SearchContext,
    Start,
    Vector,
    fields,
    hookimpl,
    part,
    stateful,
)
from esker_plugins.evolution.surrogates import quadratic
from esker_plugins.regression.robust import MAX_ROW_COUNT, count_fitted_terms

# The rows between two fits: per variable and 2 more, and at least a fraction of the rows in use.
FIRST_BATCH_SIZE, BATCH_SIZE, BATCH_FRACTION = 10, 3, 0.06
FULL_WEIGHT_DISTANCE, MAX_DISTANCE = 2, 4  # as mean squares of the whitened coordinates
ANISOTROPY = 0.35  # the prior deviation of one curvature, relative to that of their mean
MAX_STEP_LENGTH, LEARNING_RATE = 2, 0.1
MAX_WIDTH_FRACTION = 0.25  # of the bounds, for a standard deviation


@stateful("averaging.response-surface", "context mean factor first_row next_row_count")
@part
class ResponseSurface:
    """Sample from a Gaussian, and move it to the minimum of a quadratic fitted to the ranks.

    The fit averages over all of its nearby evaluations. The Gaussian stays wide enough for the
    curvature to be measurable.
    """

    signal_ratio: float = fields.number(
        0.5,
        "A sample's mean excess over the minimum, in deviations of the noise.",
        above=0,
    )
    max_dimension: int = fields.count(100, "The maximum number of variables.")

    slot = "averaging"
    needs = {"archive": "it fits the quadratic to all evaluations"}
    requires = ("within-max-dimension", "numbers-only")

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.first_row = context, context.status.archive.row_count
        self.mean = (context.start.distribution if context.start else context.initial).mean
        self.factor: Matrix = np.diag(context.space.sigma0)  # of the covariance
        self.next_row_count = self.first_row + FIRST_BATCH_SIZE * (len(self.mean) + 2)

    @hookimpl
    def propose_points(self, count: int, lower: Vector, upper: Vector) -> Points:
        count = max(count, self.context.popsize)
        z = self.context.rng.standard_normal((math.ceil(count / 2), len(self.mean)))
        points: Points = self.mean + np.vstack((z, -z))[:count] @ self.factor.T
        return points.clip(lower, upper)

    @hookimpl
    def observe_results(self) -> None:
        archive, n = self.context.status.archive, len(self.mean)
        if archive.row_count < self.next_row_count:
            return
        rows = archive.get_rows_since(max(self.first_row, archive.row_count - MAX_ROW_COUNT))
        z = (rows.points - self.mean) @ np.linalg.pinv(self.factor).T
        distances = (z**2).mean(axis=1)
        is_near = distances <= max(MAX_DISTANCE, distances.min())
        weights = np.exp(-2 * (distances[is_near] - FULL_WEIGHT_DISTANCE).clip(0, MAX_DISTANCE))
        gradient, hessian, residual = self._fit_quadratic(z[is_near], rows.values[is_near], weights)
        self.context.signals.setdefault("first_residual", residual)
        self._update_distribution(gradient, hessian, residual, weights.sum())
        count = max(BATCH_SIZE * (n + 2), BATCH_FRACTION * weights.sum())
        self.next_row_count = archive.row_count + int(count)

    @hookimpl
    def summarize_search(self) -> Start:
        return Start(self.context.initial.move_to(self.mean))

    def _fit_quadratic(
        self, z: Points, values: Vector, weights: Vector
    ) -> tuple[Vector, Matrix, float]:
        """Return the posterior gradient and Hessian, and the deviation of the residuals."""
        n, (_, groups, counts) = (
            z.shape[1],
            np.unique(values, return_inverse=True, return_counts=True),
        )
        scores = ndtri((counts.cumsum() - counts / 2)[groups] / len(values))
        # The last term is the mean curvature, whose prior is the one that `signal_ratio` asks for.
        squares, prior = (z**2).sum(axis=1), self.signal_ratio / n
        design = np.vstack((quadratic.build_design_matrix(z, count_fitted_terms(n)), squares))
        scores = (scores - scores.mean()) / (scores.std() or 1) - prior * squares
        precisions = np.full(len(design), (n / ANISOTROPY) ** 2)
        precisions[0], precisions[1 : n + 1], precisions[-1] = 0, n, n**2
        gram = design * weights @ design.T
        covariance = np.linalg.inv(gram + np.diag(precisions))
        coefficients = covariance @ (design @ (weights * scores))
        degrees_of_freedom = max(weights.sum() - np.vdot(covariance, gram), 1)
        residual = math.sqrt(weights @ (scores - coefficients @ design) ** 2 / degrees_of_freedom)
        gradient, hessian = quadratic.compute_derivatives(coefficients[:-1], n)
        return gradient, hessian + 2 * (prior + coefficients[-1]) * np.eye(n), residual

    def _update_distribution(
        self, gradient: Vector, hessian: Matrix, residual: float, row_count: float
    ) -> None:
        space, n = self.context.space, len(gradient)
        curvatures, axes = np.linalg.eigh(hessian)
        error = residual * math.sqrt(n / row_count) / 2  # of a curvature
        step = -axes @ (gradient @ axes / np.hypot(curvatures.clip(0), error + 1e-9))
        step /= max(1, math.hypot(*step) / MAX_STEP_LENGTH)
        self.mean = space.find_feasible_point(
            (self.mean + self.factor @ step).clip(space.lower, space.upper)
        )
        # On a slope, the curvature need not be measurable, so the Gaussian widens.
        target = 2 * self.signal_ratio * residual / n + math.sqrt(gradient @ gradient / n) / 2
        changes = np.exp(LEARNING_RATE * (1 - curvatures / (target + 1e-9)).clip(-2, 1))
        self.factor = self.factor @ (axes * changes) @ axes.T
        max_deviations = MAX_WIDTH_FRACTION * (space.upper - space.lower)
        self.factor /= (np.linalg.norm(self.factor, axis=1) / max_deviations).clip(1)[:, None]

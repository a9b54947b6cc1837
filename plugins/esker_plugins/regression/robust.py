"""Locate a noisy minimum by robust quadratic regression on all samples of a run."""

import math

import numpy as np

from esker import Points, Vector
from esker_plugins.evolution.numerics.limits import TINY
from esker_plugins.evolution.surrogates import quadratic

MAX_ROW_COUNT = 20_000
MAX_TERM_COUNT = 250  # above this, the model has no cross terms
WINDOW_FRACTIONS = (1, 0.9, 0.75, 0.5, 0.3)
MIN_ROWS_PER_TERM = 5  # the estimate of the error needs residual degrees of freedom
# A row loses weight beyond so many median deviations: of the values first, then of the residuals.
VALUE_CUTOFF, RESIDUAL_CUTOFF = 10, 4


def count_fitted_terms(n: int) -> int:
    _, diagonal_count, full_count = quadratic.count_terms(n)
    return full_count if full_count <= MAX_TERM_COUNT else diagonal_count


def estimate_step_to_minimum(z: Points, values: Vector) -> Vector:
    """Return the step from 0 to the minimum of a fitted quadratic, shrunk by its uncertainty.

    `z` is whitened and centred on the search's mean, oldest first. Old samples improve the fit
    of a true quadratic and bias any other, so several window lengths are tried.
    """
    n, best = z.shape[1], (math.inf, np.zeros(z.shape[1]))
    term_count = count_fitted_terms(n)
    design = quadratic.build_design_matrix(z, term_count)
    for fraction in WINDOW_FRACTIONS:
        if (count := int(fraction * len(z))) >= MIN_ROWS_PER_TERM * term_count:
            best = min(
                best, _fit_window(design[:, -count:], values[-count:], n), key=lambda e: e[0]
            )
    return best[1]


def _fit_window(design: Points, values: Vector, n: int) -> tuple[float, Vector]:
    """Return the expected excess of f at the model's minimum, and the step to take."""
    failure = math.inf, np.zeros(n)
    values = values - np.median(values)
    weights = 1 / np.hypot(1, values / (VALUE_CUTOFF * np.median(abs(values)) + TINY))
    for _ in range(3):  # iteratively reweighted least squares
        coefficients = quadratic.fit_coefficients(design * weights, values * weights)
        residuals = values - coefficients.dot(design)
        weights = 1 / np.hypot(1, residuals / (RESIDUAL_CUTOFF * np.median(abs(residuals)) + TINY))
    slope, hessian = quadratic.compute_derivatives(coefficients, n)
    if np.linalg.eigvalsh(hessian)[0] <= 0:
        return failure
    step = -np.linalg.solve(hessian, slope)
    weighted_residuals = residuals * weights**2

    # The newest samples are the nearest. Their residuals must show no linear trend.
    newest = slice(-len(values) // 3, None)
    z = design[1 : n + 1, newest]
    scores = (z - z.mean(axis=1, keepdims=True)) * (
        weighted_residuals[newest] - weighted_residuals[newest].mean()
    )
    total_score = scores.sum(axis=1)
    chi_square = total_score.dot(np.linalg.lstsq(scores @ scores.T, total_score)[0])
    if chi_square > n + math.sqrt(2 * n) or step.dot(step) > n:
        return failure

    weighted = design * weights
    influence = np.linalg.lstsq(weighted @ weighted.T, np.eye(len(design))[:, 1 : n + 1])[0].T
    # Each sample's contribution to the error of the slope.
    contributions = influence @ (design * weighted_residuals)
    expected_excess = float(np.trace(np.linalg.solve(hessian, contributions @ contributions.T))) / 2
    predicted_decrease = -slope.dot(step) / 2
    return expected_excess, step * predicted_decrease / (
        predicted_decrease + 0.5 * expected_excess + TINY
    )

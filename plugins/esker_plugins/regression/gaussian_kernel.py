"""The covariance of the Gaussian process, and the likelihood of its hyperparameters.

    k = a Matérn(all variables, with one length each) + Σ b_i Matérn(variable i alone) + 1

The additive terms learn main effects from few rows. Each is a sum of cosines, weighted by the
spectral density, so that all of them together are one matrix product (Solin and Särkkä, Hilbert
space methods for reduced-rank Gaussian process regression, 2020).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
lazy from scipy.spatial.distance import cdist

from esker import Matrix, Points, Rows, Vector
from esker_plugins.evolution.numerics.limits import MAX_FITTED_VALUE

FREQUENCIES = np.pi / 2 * np.arange(20)  # of the cosines, on twice the unit interval
# Squared distances: between two options, and between an active and an inactive variable.
OPTION_DISTANCE, ACTIVITY_DISTANCE = 0.06, 0.06
SMOOTHNESS = 5  # twice the Matérn kernel's ν
MIN_NOISE_VARIANCE = 1e-8
# Log-normal priors, as the median and the standard deviation of the logarithm.
JOINT_LENGTH_PRIOR = (0.48, 0.9)  # times the square root of the dimension
MAIN_VARIANCE_PRIOR = (0.3, 1.0)  # divided by the dimension
MAIN_LENGTH_PRIOR = (0.3, 0.7)
JOINT_VARIANCE_PRIOR = (1.0, 1.5)
NOISE_VARIANCE_PRIORS = {False: (0.003, 3.0), True: (0.06, 2.2)}  # by whether noise is known


class Features(NamedTuple):
    coordinates: Points  # for the joint term's distances
    basis: Points  # of the additive terms


class Covariance(NamedTuple):
    lengths: Vector  # of each coordinate
    basis_variances: Vector
    joint_variance: float
    noise_variance: float

    def compute_matrix(self, left: Features, right: Features) -> Matrix:
        scaled = left.coordinates / self.lengths, right.coordinates / self.lengths
        matrix: Matrix = self.joint_variance * _compute_matern(*scaled)[0] + 1
        matrix += left.basis @ (right.basis * self.basis_variances).T
        return matrix

    def compute_diagonal(self, features: Features) -> Vector:
        diagonal: Vector = features.basis**2 @ self.basis_variances + self.joint_variance + 1
        return diagonal


class KernelFamily:
    """The covariances for a vector of hyperparameters whose prior is standard normal."""

    def __init__(self, number_count: int, category_counts: tuple[int, ...], is_noisy: bool) -> None:
        self.number_count, self.dimension = number_count, number_count + len(category_counts)
        numbers, n = np.arange(number_count), self.dimension
        self.option_columns = np.repeat(np.arange(number_count, n), category_counts)
        self.option_labels = np.array([*range(count) for count in category_counts])
        # The variable to which each coordinate and each basis function belongs.
        self.coordinate_variables: Rows = np.concatenate((numbers, numbers, self.option_columns))
        self.basis_variables: Rows = np.append(
            numbers.repeat(len(FREQUENCIES)), self.option_columns
        )
        priors = [np.multiply(JOINT_LENGTH_PRIOR, (n**0.5, 1))] * n
        priors += [np.divide(MAIN_VARIANCE_PRIOR, (n, 1))] * n
        others = [MAIN_LENGTH_PRIOR] * number_count + [
            JOINT_VARIANCE_PRIOR,
            NOISE_VARIANCE_PRIORS[is_noisy],
        ]
        self.medians, self.log_deviations = np.vstack((priors, others)).T

    def encode_points(self, points: Points) -> Features:
        """An inactive number lies at its midpoint, and off it along an axis of its own."""
        is_active = ~np.isnan(numbers := points[:, : self.number_count])
        numbers = np.where(is_active, numbers, 0.5)
        options = points[:, self.option_columns] == self.option_labels
        blocks = numbers, ACTIVITY_DISTANCE**0.5 * is_active, (OPTION_DISTANCE / 2) ** 0.5 * options
        cosines = np.cos(((numbers[..., None] + 0.5) * FREQUENCIES).astype(np.float32))
        cosines = (cosines * is_active[..., None]).reshape(len(points), -1)
        return Features(np.hstack(blocks), np.hstack((cosines, options), dtype=float))

    def create_covariance(self, parameters: Vector) -> tuple[Covariance, Matrix]:
        """Also return the derivatives of the cosines' log variances by their log length."""
        values, n = self.medians * np.exp(self.log_deviations * parameters), self.dimension
        squares = (FREQUENCIES * values[2 * n : -2, None]) ** 2 / SMOOTHNESS
        densities = np.where(FREQUENCIES > 0, 2, 1) / (1 + squares) ** 3
        densities /= densities.sum(axis=1, keepdims=True)
        slopes = -(SMOOTHNESS + 1) * squares / (1 + squares)
        slopes -= (densities * slopes).sum(axis=1, keepdims=True)
        weights = np.append(2 * densities, np.full(len(self.option_columns), 0.5))
        lengths, variances = (
            values[self.coordinate_variables],
            values[n + self.basis_variables] * weights,
        )
        return Covariance(lengths, variances, values[-2], values[-1] + MIN_NOISE_VARIANCE), slopes

    def compute_cost(
        self, parameters: Vector, features: Features, values: Vector
    ) -> tuple[float, Vector]:
        """Return the negative logarithm of the posterior density, and its gradient."""
        (lengths, variances, joint_variance, noise), slopes = self.create_covariance(parameters)
        scaled, basis, n = features.coordinates / lengths, features.basis, self.dimension
        correlations, derivatives = _compute_matern(scaled, scaled)
        matrix = joint_variance * correlations + (basis * variances) @ basis.T + 1
        matrix.flat[:: len(values) + 1] += noise
        factor, info = dpotrf(matrix, lower=1)
        if info:
            return MAX_FITTED_VALUE, parameters
        inverse = dpotri(factor, lower=1)[0]
        inverse += np.tril(inverse, -1).T
        weights = inverse @ values
        sensitivities = (inverse - np.outer(weights, weights)) / 2  # the cost's, to the matrix
        pairs = 2 * joint_variance * sensitivities * derivatives
        by_length = pairs.sum(axis=1) @ scaled**2 - (pairs @ scaled * scaled).sum(axis=0)
        by_variance = (sensitivities @ basis * basis).sum(axis=0) * variances
        gradient = np.concatenate(
            (
                np.bincount(self.coordinate_variables, by_length, n),
                np.bincount(self.basis_variables, by_variance, n),
                (by_variance[: slopes.size].reshape(slopes.shape) * slopes).sum(axis=1),
                [joint_variance * np.vdot(sensitivities, correlations)],
                [noise * sensitivities.trace()],
            )
        )
        cost = (values @ weights + parameters @ parameters) / 2 + np.log(factor.diagonal()).sum()
        return cost, gradient * self.log_deviations + parameters


def _compute_matern(left: Points, right: Points) -> tuple[Matrix, Matrix]:
    """Return the Matérn-5/2 correlations k(r), and -k'(r) / r."""
    r = np.sqrt(SMOOTHNESS * cdist(left, right, "sqeuclidean"))
    decays = np.exp(-r)
    return (1 + r + r * r / 3) * decays, SMOOTHNESS / 3 * (1 + r) * decays

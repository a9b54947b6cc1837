"""A Gaussian process whose hyperparameters are sampled, not optimised."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dtrtrs
lazy from scipy.optimize import Bounds, minimize

from esker import Matrix, Points, Rows, Vector, fields, hookimpl, part, stateful
from esker_plugins.regression.gaussian_kernel import Covariance, Features, KernelFamily

LEAPFROG_COUNT = 5
# Per sample, and divided by the row count: one more row changes a large fit little.
MAX_TRAJECTORY_COUNT, TRAJECTORY_BUDGET = 4, 200
INITIAL_STEP, STEP_GROWTH, STEP_DECAY = 0.25, 1.08, 0.8  # they keep 3 of 4 trajectories accepted
# Fewer new rows hardly change the posterior. After more, the chain would take long to reach it.
MIN_NEW_FRACTION, MAX_NEW_FRACTION = 0.04, 0.23
MAX_MODE_EVALUATION_COUNT = 15
MAX_PARAMETER = 5  # in standard deviations of the prior
PENDING_VARIANCE = 1e-6  # a pending point counts as exact, so that a batch spreads under noise too
RELATIVE_JITTER, MIN_VARIANCE = 1e-9, 1e-12

get_family = lru_cache(maxsize=16)(KernelFamily)


class Component(NamedTuple):
    """The posterior for one sample of the hyperparameters."""

    covariance: Covariance
    factor: Matrix
    whitened_values: Vector


class Mixture(NamedTuple):
    family: KernelFamily
    features: Features
    components: list[Component]

    def predict(self, points: Points) -> tuple[Vector, Vector]:
        features, means, variances = self.family.encode_points(points), [], []
        for covariance, factor, whitened_values in self.components:
            cross = covariance.compute_matrix(features, self.features)
            whitened = dtrtrs(factor, cross.T, lower=1)[0]
            means.append(whitened_values @ whitened)
            variances.append(covariance.compute_diagonal(features) - (whitened**2).sum(axis=0))
        return _combine_components(means, variances)

    def predict_left_out(self, values: Vector) -> tuple[Vector, Vector]:
        """Predict each of the fitted `values`, with its noise, from all others."""
        inverses = [dpotri(each.factor, lower=1)[0] for each in self.components]
        inverses = [inverse + np.tril(inverse, -1).T for inverse in inverses]
        means = [values - inverse @ values / inverse.diagonal() for inverse in inverses]
        return _combine_components(means, [1 / inverse.diagonal() for inverse in inverses])


def _combine_components(means: list[Vector], variances: list[Vector]) -> tuple[Vector, Vector]:
    variance = np.mean(variances, axis=0) + np.var(means, axis=0)
    return np.array(means).mean(axis=0), np.sqrt(np.maximum(variance, MIN_VARIANCE))


@stateful("regression.gaussian-process", "parameter_samples step known_values new_count")
@part
class GaussianProcess:
    """Regress with a Matérn kernel on all variables, plus one on each variable alone.

    Few rows leave the lengths and the noise uncertain, so it averages over samples from their
    posterior. Hamiltonian Monte Carlo draws them, and continues as the data grow.
    """

    sample_count: int = fields.count(
        2, "The samples of the hyperparameters; twice as many under noise."
    )

    @hookimpl
    def fit_regression(
        self,
        points: Points,
        values: Vector,
        is_pending: Rows,
        category_counts: tuple[int, ...],
        is_noisy: bool,
        rng: np.random.Generator,
    ) -> Mixture:
        family = get_family(points.shape[1] - len(category_counts), category_counts, is_noisy)
        features, count = family.encode_points(points), int((~is_pending).sum())
        if not hasattr(self, "step"):
            self.parameter_samples = [np.zeros(len(family.medians))]
            self.step, self.known_values, self.new_count = INITIAL_STEP, np.empty(0), 0
        if not np.array_equal(values[:count], self.known_values):
            self.new_count += max(1, count - len(self.known_values))
            self.known_values = values[:count]
        if self.new_count > MIN_NEW_FRACTION * count:
            data = Features(*(each[:count] for each in features)), values[:count]
            if self.new_count > MAX_NEW_FRACTION * count:
                self._move_to_mode(family, data)
            self._sample_parameters(family, data[0], self.sample_count * (1 + is_noisy), rng)
            self.new_count = 0
        components = []
        for parameters in self.parameter_samples:
            covariance = family.create_covariance(parameters)[0]
            matrix = covariance.compute_matrix(features, features)
            noises = np.where(is_pending, PENDING_VARIANCE, covariance.noise_variance)
            matrix.flat[:: len(values) + 1] += noises + RELATIVE_JITTER * matrix.diagonal()
            factor = dpotrf(matrix, lower=1)[0]
            # A pending row equals this sample's own prediction, so that it changes no mean.
            whitened = np.where(is_pending, 0, dtrtrs(factor, values, lower=1)[0])
            components.append(Component(covariance, factor, whitened))
        return Mixture(family, features, components)

    def _move_to_mode(self, family: KernelFamily, data: tuple[Features, Vector]) -> None:
        start, options = self.parameter_samples[-1], {"maxfun": MAX_MODE_EVALUATION_COUNT}
        bounds = Bounds(-MAX_PARAMETER, MAX_PARAMETER)
        result = minimize(  # type: ignore[call-overload]
            family.compute_cost, start, data, "L-BFGS-B", True, bounds=bounds, options=options
        )
        self.parameter_samples = [result.x]

    def _sample_parameters(
        self, family: KernelFamily, features: Features, count: int, rng: np.random.Generator
    ) -> None:
        current, samples = self.parameter_samples[-1], []
        cost, gradient = family.compute_cost(current, features, self.known_values)
        interval = max(1, min(TRAJECTORY_BUDGET // len(self.known_values), MAX_TRAJECTORY_COUNT))
        for _ in range(interval * count):
            momentum, position, slope = rng.standard_normal(len(current)), current, gradient
            max_energy = cost + momentum @ momentum / 2 + rng.exponential()
            for _ in range(LEAPFROG_COUNT):
                momentum -= self.step / 2 * slope
                position = (position + self.step * momentum).clip(-MAX_PARAMETER, MAX_PARAMETER)
                new_cost, slope = family.compute_cost(position, features, self.known_values)
                momentum -= self.step / 2 * slope
            if is_accepted := new_cost + momentum @ momentum / 2 < max_energy:
                current, cost, gradient = position, new_cost, slope
            self.step = min(self.step * (STEP_GROWTH if is_accepted else STEP_DECAY), 1)
            samples.append(current)
        self.parameter_samples = samples[interval - 1 :: interval]

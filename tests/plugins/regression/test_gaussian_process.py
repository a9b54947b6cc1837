"""The Gaussian process against finite differences, closed forms and its own claims."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from esker_plugins.regression.gaussian_kernel import KernelFamily
from esker_plugins.regression.gaussian_process import GaussianProcess
from esker_plugins.regression.standardization import fit_logarithm, fit_outlier_compression


def create_points(rng, count):
    """Two numbers and a category. The second number is active for the option 0 alone."""
    points = np.column_stack((rng.random((count, 2)), rng.integers(3, size=count)))
    points[points[:, 2] > 0, 1] = np.nan
    return points


def fit(points, values, rng, pending_count=0, part=None):
    is_pending = np.arange(len(values)) >= len(values) - pending_count
    return (part or GaussianProcess()).fit_regression(points, values, is_pending, (3,), False, rng)


@pytest.mark.parametrize("seed", range(4))
def test_gradient_of_the_cost_matches_finite_differences(seed):
    rng, family = np.random.default_rng(seed), KernelFamily(2, (3,), False)
    data = family.encode_points(create_points(rng, 15)), rng.normal(size=15)
    parameters = 0.5 * rng.normal(size=len(family.medians))
    expected = approx_fprime(parameters, lambda t: family.compute_cost(t, *data)[0], 1e-7)
    assert family.compute_cost(parameters, *data)[1] == pytest.approx(expected, rel=1e-3, abs=0.01)


def test_cosines_approximate_the_matern_kernel():
    family, distances = KernelFamily(1, (), False), np.linspace(0, 0.3, 7)
    covariance = family.create_covariance(np.zeros(5))[0]
    basis = family.encode_points(0.4 + distances[:, None]).basis
    r = 5**0.5 * distances / 0.3
    correlations = basis @ (covariance.basis_variances * basis[0]) / 0.3
    assert correlations == pytest.approx((1 + r + r * r / 3) * np.exp(-r), abs=0.01)


def test_intervals_cover_a_noisy_function():
    def compute_values(points):
        return np.sin(5 * points[:, 0]) + np.nan_to_num(points[:, 1]) - points[:, 2] / 2

    scores = []
    for rng in map(np.random.default_rng, range(12)):
        points, new_points = create_points(rng, 40), create_points(rng, 50)
        model = fit(points, rng.normal(compute_values(points), 0.2), rng)
        mean, deviation = model.predict(new_points)
        assert deviation.mean() < 0.25
        scores += list((mean - compute_values(new_points)) / deviation)
    assert 0.9 < np.mean(np.abs(scores) < 1.96) < 0.995


def test_pending_point_removes_its_variance_and_changes_no_mean():
    rng, part = np.random.default_rng(0), GaussianProcess(sample_count=1)
    points, values = create_points(rng, 12), rng.normal(size=12)
    mean, deviation = fit(points[:-1], values[:-1], rng, part=part).predict(points)
    new_mean, new_deviation = fit(points, values, rng, 1, part).predict(points)
    assert new_mean == pytest.approx(mean) and new_deviation[-1] < 0.01 < deviation[-1]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e90])
def test_standardization_compresses_only_skewed_values_and_has_an_inverse(scale):
    normal = np.random.default_rng(0).normal(size=200)
    assert fit_logarithm(scale * normal).warp == 0
    transform = fit_logarithm(values := scale * np.exp(2 * normal))
    assert transform.warp > 0 and transform.apply(values).std() == pytest.approx(1)
    assert transform.invert(transform.apply(values)) == pytest.approx(values, rel=1e-6, abs=0)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.95])
def test_outlier_compression_keeps_the_mean_of_binary_values(rate):
    transform = fit_outlier_compression(values := 1.0 * (np.arange(100) < 100 * rate))
    assert transform.invert(transform.apply(values).mean()) == pytest.approx(rate, abs=0.005)

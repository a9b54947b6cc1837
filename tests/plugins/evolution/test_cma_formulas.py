"""`cma` against published values and against a direct implementation of the tutorial's formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import esker
from esker_plugins.evolution.models.full import FullCovarianceModel
from esker_plugins.functions import rosenbrock, rotated_ellipsoid
from support import StubSampler, run_batches


def run_one_generation(preset):
    z = np.random.default_rng(42).standard_normal((6, 2))
    optimizer = esker.Optimizer(
        [-1, 1.5], 0.4, strategy=esker.compose(preset, sampler=StubSampler(z))
    )
    run_batches(optimizer, rosenbrock, 1)
    return optimizer


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("preset", "c_mu", "covariance"),
    [
        ("cma", 0.0855927794, [0.7234606636, -0.2075239443, 1.0682729248]),
        ("mini-cma", 0.0578590851, [0.7909356855, -0.0249304917, 1.0338822349]),
    ],
)
def test_one_generation_matches_reference_values(preset, c_mu, covariance):
    optimizer = run_one_generation(preset)
    step_size, update = optimizer.parts["step_size"], optimizer.parts["covariance"]
    assert_close(optimizer.state.weights.positive[:3], [0.6370425712, 0.2845702574, 0.0783871713])
    assert_close(step_size.rates, [2.0286114646, 0.4462049874, 1.4462049874, 1.2542727428])
    assert_close(update.rates[:3], [0.6245545390, 0.1548153999, c_mu])
    assert_close(optimizer.mean, [-0.9655874349, 1.1543347184])
    assert_close(optimizer.sigma, 0.3785223414)
    assert_close(step_size.path, [0.1020282798, -1.0248475793])
    assert_close(update.path, [0.1135699317, -1.1407804758])
    assert_close(optimizer.covariance[np.triu_indices(2)], covariance)


def test_negative_weights_match_reference_values():
    optimizer = run_one_generation("cma")
    negative = (
        optimizer.state.weights.negative[3:] * optimizer.parts["covariance"].rates.negative_sum
    )
    assert_close(negative, [-0.2863837826, -0.7649580941, -1.1559817782])


def iterate_tutorial_updates(f, m, sigma, samples, c_m):
    """Yields m, sigma, C and h_sigma after each generation."""
    size, n = samples[0].shape
    mu = size // 2
    raw = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
    mu_eff, mu_eff_negative = (w.sum() ** 2 / (w**2).sum() for w in (raw[:mu], raw[mu:]))
    c_s = (mu_eff + 2) / (n + mu_eff + 5)
    d_s = 1 + c_s + 2 * max(0, np.sqrt((mu_eff - 1) / (n + 1)) - 1)
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff))
    alpha = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_negative / (mu_eff + 2), (1 - c_1 - c_mu) / n / c_mu)
    w = np.r_[raw[:mu] / raw[:mu].sum(), -alpha * raw[mu:] / raw[mu:].sum()]
    chi = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    p_s, p_c, C = np.zeros(n), np.zeros(n), np.eye(n)
    for g, z in enumerate(samples):
        squares, B = np.linalg.eigh(C)
        root, inverse_root = (B @ np.diag(squares**power) @ B.T for power in (0.5, -0.5))
        y = z @ root
        y = y[np.argsort(f(m + sigma * y))]
        y_w = w[:mu] @ y[:mu]
        m = m + c_m * sigma * y_w
        p_s = (1 - c_s) * p_s + np.sqrt(c_s * (2 - c_s) * mu_eff) * inverse_root @ y_w
        length = np.linalg.norm(p_s)
        h = int(length / np.sqrt(1 - (1 - c_s) ** (2 * g + 2)) < (1.4 + 2 / (n + 1)) * chi)
        p_c = (1 - c_c) * p_c + h * np.sqrt(c_c * (2 - c_c) * mu_eff) * y_w
        w_o = np.where(w < 0, w * n / ((y @ inverse_root) ** 2).sum(axis=1), w)
        C = (1 + c_1 * (1 - h) * c_c * (2 - c_c) - c_1 - c_mu * w.sum()) * C
        C += c_1 * np.outer(p_c, p_c) + c_mu * (y.T * w_o) @ y
        sigma *= np.exp(min(1, c_s / d_s * (length / chi - 1)))  # capped as in Hansen (2011)
        yield m, sigma, C, h


@pytest.mark.parametrize(
    ("n", "popsize", "c_m"), [(3, 7, 1), (5, 40, 1), (10, 10, 0.5), (90, 17, 1)]
)
def test_eigen_factor_without_lag_matches_tutorial(n, popsize, c_m):
    samples = np.random.default_rng(n).standard_normal((20, popsize, n))
    samples[8:12] += 1  # correlated steps, so that h_sigma falls to 0
    strategy = esker.compose(
        "cma",
        sampler=StubSampler(*samples),
        covariance={"factor": "eigen", "lag": 1},
        mean={"rate": c_m},
        popsize=popsize,
    )
    optimizer = esker.Optimizer(np.full(n, 2.0), 0.1, strategy=strategy)
    h_sigma_values = set()
    for mean, sigma, covariance, h in iterate_tutorial_updates(
        rotated_ellipsoid, optimizer.mean, 0.1, samples, c_m
    ):
        run_batches(optimizer, rotated_ellipsoid, 1)
        assert_close(optimizer.mean, mean)
        assert_close(optimizer.sigma, sigma)
        assert_close(optimizer.covariance, covariance)
        h_sigma_values.add(h)
    assert h_sigma_values == {0, 1}


@pytest.mark.parametrize("n", [6, 120])
def test_queued_updates_match_immediate_updates(n):
    rng = np.random.default_rng(0)
    model, expected = FullCovarianceModel(n, None), np.eye(n)
    model.factorization_interval = 4
    for _ in range(7):
        rows, path = rng.standard_normal((10, n)), rng.standard_normal(n)
        weights = np.r_[rng.random(6), -0.01 * rng.random(4)] / n
        model.update((0.9, rows, weights, 6, 0.02, path))
        expected = 0.9 * expected + (rows.T * weights) @ rows + 0.02 * np.outer(path, path)
        assert_close(model.matrix(), expected)
        if not model.queue:
            factor = model.transform(np.eye(n))
            assert_close(factor.T @ factor, expected)
            assert_close(model.whiten(factor), np.eye(n))

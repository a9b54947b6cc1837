"""The formulas of docs/equations.md, transcribed, reproduce the presets' updates."""

import numpy as np
import pytest
from numpy.linalg import cholesky, norm, solve

import esker

N = 4


def run_generations(strategy, objective, sigma0=0.5, count=25):
    """Yield the distribution, the ranked steps and the next distribution of each generation."""
    optimizer = esker.Optimizer(np.ones(N), sigma0, strategy=strategy, seed=1)
    for _ in range(count):
        before = optimizer.mean, optimizer.sigma, optimizer.covariance
        x = optimizer.ask()
        optimizer.tell(x, values := objective(x))
        y = (x[values.argsort()] - before[0]) / before[1]
        yield before, y, (optimizer.mean, optimizer.sigma, optimizer.covariance)


def ellipsoid(x):
    return np.cumsum(x, axis=1) ** 2 @ np.logspace(0, 2, N)


@pytest.mark.parametrize("sigma0", [0.5, 1e-4], ids=["typical", "stalled-path"])
@pytest.mark.parametrize("strategy", ["cma", "mini-cma"])
def test_cma_equations(strategy, sigma0):
    is_active, popsize = strategy == "cma", 4 + int(3 * np.log(N))
    w = np.log((popsize + 1) / 2) - np.log(np.arange(1, popsize + 1))
    positive, negative = w.clip(min=0) / w[w > 0].sum(), w.clip(max=0) / -w[w < 0].sum()
    mu_eff, mu_neg = 1 / (positive @ positive), 1 / (negative @ negative)
    c_sigma = (mu_eff + 2) / (N + mu_eff + 5)
    d_sigma = 1 + c_sigma + 2 * max(0, np.sqrt((mu_eff - 1) / (N + 1)) - 1)
    chi = np.sqrt(N) * (1 - 1 / (4 * N) + 1 / (21 * N**2))
    c_c, c_1 = (4 + mu_eff / N) / (N + 4 + 2 * mu_eff / N), 2 / ((N + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, 2 * (is_active / 4 + mu_eff + 1 / mu_eff - 2) / ((N + 2) ** 2 + mu_eff))
    limits = 1 + c_1 / c_mu, 1 + 2 * mu_neg / (mu_eff + 2), (1 - c_1 - c_mu) / (N * c_mu)
    beta, p_sigma, p_c, switches = is_active * min(limits), 0, 0, []

    for g, ((m, sigma, C), y, after) in enumerate(run_generations(strategy, ellipsoid, sigma0), 1):
        z = solve(cholesky(C), y.T).T
        p_sigma = (1 - c_sigma) * p_sigma + np.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * positive @ z
        length = norm(p_sigma) / chi
        switches.append(h := length < (1.4 + 2 / (N + 1)) * np.sqrt(1 - (1 - c_sigma) ** (2 * g)))
        p_c = (1 - c_c) * p_c + h * np.sqrt(c_c * (2 - c_c) * mu_eff) * positive @ y
        v = positive + beta * N * negative / norm(z, axis=1) ** 2
        decay_factor = 1 - c_1 - c_mu * (1 - beta) + (1 - h) * c_1 * c_c * (2 - c_c)
        assert after[0] == pytest.approx(m + sigma * positive @ y)
        assert after[1] == pytest.approx(sigma * np.exp(min(1, c_sigma / d_sigma * (length - 1))))
        assert after[2] == pytest.approx(
            decay_factor * C + c_1 * np.outer(p_c, p_c) + c_mu * (v * y.T) @ y
        )
    assert sigma0 == 0.5 or not all(switches)


@pytest.mark.parametrize("strategy", ["cem", "classic-cem"])
def test_cem_equations(strategy):
    is_classic = strategy == "classic-cem"
    for (m, sigma, C), y, after in run_generations(strategy, ellipsoid, count=5):
        elites = y[: len(y) // 5]
        alpha = 0.7 if is_classic else min(0.7, len(elites) / max(N**2 / 3.5, 8))
        steps = elites - is_classic * elites.mean(axis=0)
        assert after[0] == pytest.approx(m + (0.7 if is_classic else 1) * sigma * elites.mean(0))
        assert after[2] == pytest.approx((1 - alpha) * C + alpha * steps.T @ steps / len(steps))


def test_one_fifth_rule_equation():
    _, *generations = run_generations("one-plus-one", ellipsoid)  # the first has no parent
    for (m, sigma, _), y, after in generations:
        parent_value, value = ellipsoid(np.array([m, m + sigma * y[0]]))
        s = value <= parent_value
        assert after[0] == pytest.approx(m + s * sigma * y[0])
        assert after[1] == pytest.approx(sigma * 1.5 ** ((5 * s - 1) / 16))

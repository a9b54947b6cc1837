"""Each part's own formula, and the contracts that all of them satisfy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import esker
from esker.composition.registry import registry
from esker_plugins.functions import rosenbrock, sphere
from esker_runtime.benchmarking.combinations import (
    COMBINED_SLOTS,
    check_combination,
    iterate_combinations,
)
from support import StubSampler, run_batches


@pytest.mark.parametrize(
    ("slot", "name"), [(s, n) for s in registry.slots for n in registry.get_entries(s)]
)
def test_every_registered_part_satisfies_the_contracts(slot, name):
    esker.testing.check_part(registry.find(slot, name))


@pytest.mark.parametrize("slots", list(itertools.combinations(COMBINED_SLOTS, 2)), ids="+".join)
def test_every_pair_of_parts_works_or_is_rejected(slots):
    """Each pair is tried in one setting after another, until one of them accepts it."""
    settings = [("log", "csa", "full"), ("plus", "one-fifth", "none"), ("log", "msr", "diagonal")]
    for pair in itertools.product(*map(registry.get_entries, slots)):
        for selector, step_size, covariance in settings:
            choice = {"selector": selector, "step_size": step_size, "covariance": covariance}
            result = check_combination(choice | dict(zip(slots, pair, strict=True)))
            assert result.outcome != "fails", result
            if result.outcome == "works":
                break


@pytest.mark.parametrize(
    ("preset", "choice"),
    [
        ("cem", {"step_size": "msr"}),
        ("cma", {"step_size": "tpa"}),
        ("cma", {"step_size": "csa", "selector": "plus"}),
        *(
            ("one-plus-one", {"step_size": "one-fifth", "boundary": b})
            for b in registry.get_entries("boundary")
        ),
    ],
)
def test_unconventional_combinations_work(preset, choice):
    assert check_combination(choice, preset=preset).outcome == "works"


def test_check_command_runs_the_cartesian_product(command):
    assert len(list(iterate_combinations())) == np.prod(
        [len(registry.get_entries(s)) for s in COMBINED_SLOTS]
    )
    status, out, _ = command("check --combinations sobol plus tpa reflect")
    assert (status, out) == (0, "11 work, 3 are rejected, 0 fail.\n")


def draw_samples(sampler, n, popsize, shape=None):
    strategy = esker.compose("mppi", sampler=sampler, popsize=popsize)
    return esker.Optimizer(np.zeros(shape or n), 1.0, strategy=strategy, seed=0).ask()


def test_mirrored_orthogonal_samples_are_antithetic_and_orthogonal():
    z = draw_samples("mirrored(orthogonal)", 5, 14)
    assert_array_equal(z[::2], -z[1::2])
    gram = z[:10:2] @ z[:10:2].T
    assert_allclose(gram, np.diag(gram.diagonal()), atol=1e-12)


@pytest.mark.parametrize("sampler", [*registry.get_entries("sampler"), "mirrored(sobol)"])
def test_samplers_are_unbiased_with_expected_variance(sampler):
    z = draw_samples(sampler, 4, 8192)
    assert_allclose(z.mean(axis=0), 0, atol=0.002 if "sobol" in sampler else 0.04)
    # cmsa scales each step by exp(τ N(0, 1)) with τ² = 1 / 2n, whose second moment is exp(1 / n).
    assert_allclose(z.var(axis=0), np.exp(1 / 4) if sampler == "cmsa" else 1, rtol=0.05)


def test_coloured_noise_is_correlated_only_along_horizon():
    z = draw_samples({"name": "coloured", "exponent": 3}, None, 4000, shape=(32, 2))
    power = (abs(np.fft.rfft(z[:, :, 0])) ** 2).mean(axis=0)
    assert np.polyfit(np.log(np.arange(1, 17)), np.log(power[1:]), 1)[0] == pytest.approx(
        -3, abs=0.05
    )
    assert abs(np.corrcoef(z[:, 5].T)[0, 1]) < 0.05


@pytest.mark.parametrize(("pairwise", "drift"), [(True, 0), (False, -16)])
def test_pairwise_selection_prevents_sigma_drift(pairwise, drift):
    strategy = esker.compose("csa-es", sampler={"name": "mirrored", "pairwise": pairwise})
    rng, logs = np.random.default_rng(0), []
    for seed in range(5):
        optimizer = esker.Optimizer(np.zeros(10), 1.0, strategy=strategy, seed=seed)
        run_batches(optimizer, lambda x: rng.random(), 500)
        logs.append(np.log(optimizer.sigma))
    assert np.mean(logs) == pytest.approx(drift, abs=4)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("equal", [1 / 3, 1 / 3, 1 / 3, 0, 0, 0]),
        ({"name": "elite", "fraction": 0.34}, [0.5, 0.5, 0, 0, 0, 0]),
        ({"name": "quantile", "fraction": 0.34}, [0.25, 0.25, 0.25, 0.25, 0, 0]),
        ("nes", np.log([4, 2, 4 / 3, 1, 1, 1]) / np.log(32 / 3) - 1 / 6),
        ({"name": "softmax", "temperature": 1 / np.log(2)}, np.array([8, 4, 4, 4, 1, 0]) / 21),
    ],
)
def test_selectors_return_expected_weights(selector, expected):
    optimizer = esker.Optimizer([0, 0], 1.0, strategy=esker.compose("csa-es", selector=selector))
    optimizer.tell(optimizer.ask(), [1, 0, 1, 3, np.nan, 1])
    assert_allclose(optimizer.state.weights.signed, expected, atol=1e-15)


def test_xnes_matches_exponential_update():
    n, size = 7, 4
    draws = np.random.default_rng(0).standard_normal((5, size, n))
    strategy = esker.compose("xnes", sampler=StubSampler(*draws), popsize=size)
    optimizer = esker.Optimizer(np.ones(n), 0.5, strategy=strategy)
    mean, sigma, factor, eta = np.ones(n), 0.5, np.eye(n), 0.6 * (3 + np.log(n)) / n**1.5
    u = np.log([3, 1.5, 1, 1]) / np.log(4.5) - 1 / 4
    for z in draws:
        z = z[np.argsort(sphere(mean + sigma * z @ factor.T))]
        gradient = (z.T * u) @ z
        mean = mean + sigma * factor @ (u @ z)
        sigma *= np.exp(eta / 2 * np.trace(gradient) / n)
        factor = factor @ expm(eta / 2 * (gradient - np.trace(gradient) / n * np.eye(n)))
    run_batches(optimizer, sphere, 5)
    assert_allclose(optimizer.mean, mean)
    assert_allclose(optimizer.sigma**2 * optimizer.covariance, sigma**2 * factor @ factor.T)


def test_low_rank_model_is_product_of_rank_one_factors():
    run_batches(
        optimizer := esker.Optimizer(np.zeros(30), 1.0, strategy="lm-ma-es", seed=0), rosenbrock, 20
    )
    model, part = optimizer.state.model, optimizer.parts["covariance"]
    y = z = np.random.default_rng(0).standard_normal((3, 30))
    for a, v in zip(part.coefficients, part.paths, strict=True):
        y = (1 - a) * y + a * np.outer(y @ v, v)
    assert_allclose(model.transform(z), y)
    assert_allclose(model.deviations() ** 2, model.matrix().diagonal())


def test_rank_one_path_accelerates_cem_on_linear_function():
    def compute_improvement(rank_one):
        strategy = esker.compose("classic-cem", covariance={"rank_one": rank_one})
        return -esker.minimize(np.sum, [0, 0], 1, strategy=strategy, budget=2000, seed=0).fun

    assert compute_improvement(True) > 10 * compute_improvement(False)

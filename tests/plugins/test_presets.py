"""Each preset against a peer's count, and at large n."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import esker
from esker_plugins.functions import ellipsoid, rotated_ellipsoid, sphere
from support import make_sphere, median_evaluations, run_batches


def mild_ellipsoid(x):
    return x * x @ np.logspace(0, 1, x.shape[-1])


# Medians to 1e-8 from x0 = 3, sigma0 = 1, of the peers in benchmarks/presets.py.
@pytest.mark.parametrize(
    ("preset", "n", "f", "peer"),
    [
        ("cma", 10, sphere, 1501),
        ("cma", 10, rotated_ellipsoid, 4051),
        ("mini-cma", 10, sphere, 1417),
        ("mini-cma", 10, rotated_ellipsoid, 5642),
        ("sep-cma", 10, sphere, 1307),
        ("sep-cma", 10, ellipsoid, 2744),
        ("dd-cma", 10, ellipsoid, 2269),
        ("dd-cma", 10, rotated_ellipsoid, 4360),
        ("ma-es", 10, sphere, 1469),
        ("ma-es", 10, rotated_ellipsoid, 5424),
        ("lm-ma-es", 100, sphere, 10207),
        ("lm-ma-es", 100, mild_ellipsoid, 13445),
        ("csa-es", 10, sphere, 1510),
        ("csa-es", 10, mild_ellipsoid, 2052),
        ("one-plus-one-cma", 10, sphere, 877),
        ("one-plus-one-cma", 10, rotated_ellipsoid, 3924),
        ("xnes", 10, sphere, 6168),
        ("xnes", 10, rotated_ellipsoid, 8961),
        ("snes", 10, sphere, 1916),
        ("snes", 10, ellipsoid, 2782),
    ],
)
def test_preset_matches_evaluation_count_of_peer(preset, n, f, peer):
    evaluation_count = median_evaluations(
        preset, f, np.full(n, 3.0), 1, 1e-8, seeds=15 if n == 10 else 5
    )
    assert 0.85 * peer < evaluation_count <= 1.1 * peer


@pytest.mark.parametrize(
    ("rule", "expected_count"),
    [("path-free", 2200), ("tpa", 1250), ("msr", 1550), ("psr", 1550), ("xnes", 800)],
)
def test_step_size_rule_solves_sphere_and_grows_on_linear_function(rule, expected_count):
    strategy = esker.compose("csa-es", step_size=rule)
    evaluation_count = median_evaluations(strategy, sphere, np.full(10, 3.0), 1, 1e-8)
    assert evaluation_count == pytest.approx(expected_count, rel=0.15)
    run_batches(
        optimizer := esker.Optimizer(np.zeros(10), 1.0, strategy=strategy, seed=0), np.sum, 100
    )
    assert optimizer.sigma > 3


@pytest.mark.parametrize("preset", ["sep-cma", "lm-ma-es", "snes", "diagonal-cem"])
def test_linear_presets_use_memory_proportional_to_population(preset):
    n = 50_000
    popsize = esker.Optimizer(np.ones(n), 1.0, strategy=preset).popsize
    assert popsize <= 5 * esker.compute_default_popsize(n)
    tracemalloc.start()
    try:
        esker.minimize(sphere, np.ones(n), 1.0, strategy=preset, budget=4 * popsize)
        stored = 2 if preset == "lm-ma-es" else 0  # its vectors, and their update
        assert tracemalloc.get_traced_memory()[1] < (6.5 + stored) * 8 * n * popsize
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("preset", ["cma", "cem", "dd-cma", "ma-es", "xnes", "one-plus-one-cma"])
def test_oversized_full_model_is_rejected(preset):
    # The population of "cem" exceeds the kernel's limit before its model is created.
    remedy = "a preset for large n" if preset == "cem" else '"sep-cma", "lm-ma-es"'
    with pytest.raises(esker.CompositionError, match=remedy):
        esker.Optimizer(np.ones(1_000_000), 1.0, strategy=preset)


def test_reset_shifts_mean_and_clears_other_state():
    optimizer = esker.Optimizer(
        np.arange(8.0).reshape(4, 2), 0.5, strategy="cma", budget=50, seed=0
    )
    assert optimizer.ask().shape == (10, 4, 2)
    optimizer.reset(shift=1)
    assert_array_equal(optimizer.mean, [[2, 3], [4, 5], [6, 7], [6, 7]])
    first = run_batches(optimizer, make_sphere(), 5)
    assert optimizer.done
    optimizer.reset(np.zeros((4, 2)))
    assert (optimizer.done, optimizer.sigma, optimizer.result.nfev, optimizer.pending) == (
        False,
        0.5,
        0,
        {},
    )
    assert_array_equal(optimizer.covariance, np.eye(8))
    assert not np.isin(optimizer.ask(), first).any()


def test_icem_control_step_matches_paper():
    optimizer = esker.Optimizer(np.zeros((6, 2)), bounds=(-1, 1), strategy="icem", seed=0)
    plans = run_batches(optimizer, make_sphere(0.5), 1)
    elites = plans[np.argsort([make_sphere(0.5)(plan) for plan in plans])[:10]]
    assert optimizer.mean == pytest.approx(0.9 * elites.mean(axis=0))
    deviations = 0.1 * 0.5 + 0.9 * elites.std(axis=0).ravel()
    assert optimizer.sigma * np.sqrt(optimizer.covariance.diagonal()) == pytest.approx(deviations)
    assert len(run_batches(optimizer, make_sphere(0.5), 1)) == 32
    mean = optimizer.mean
    last = run_batches(optimizer, make_sphere(0.5), 1)
    assert len(last) == 25
    assert_array_equal(last[0], mean)
    best = optimizer.result.x
    optimizer.reset(shift=1)
    plans = optimizer.ask()
    assert len(plans) == 40
    assert_array_equal(plans[0, :-1], best[1:])


def test_mppi_moves_to_the_softmax_average():
    strategy = esker.compose("mppi", selector={"temperature": 0.7})
    optimizer = esker.Optimizer([1.0, 2.0], 0.5, strategy=strategy, seed=0)
    points = run_batches(optimizer, sphere, 1)
    assert optimizer.mean == pytest.approx(
        np.average(points, axis=0, weights=np.exp(-sphere(points) / 0.7))
    )
    assert optimizer.sigma == 0.5

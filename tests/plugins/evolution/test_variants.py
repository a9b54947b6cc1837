"""openai-es, pgpe, cmsa-es and cr-fm-nes: one step by hand, and a peer's evaluation counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import esker
from esker_plugins.catalog.variants import PRESETS
from esker_plugins.functions import ellipsoid, rotated_ellipsoid, sphere
from support import median_evaluations, run_batches


# The medians of the peers in benchmarks/variants.py.
@pytest.mark.parametrize(
    ("preset", "n", "f", "target", "peer"),
    [
        ("openai-es", 100, sphere, 80, 1984),
        ("pgpe", 10, sphere, 1e-2, 8939),
        ("cmsa-es", 10, sphere, 1e-8, 1649),
        ("cmsa-es", 10, rotated_ellipsoid, 1e-8, 15408),
        ("cr-fm-nes", 40, ellipsoid, 1e-8, 7777),
    ],
)
def test_preset_matches_evaluation_count_of_peer(preset, n, f, target, peer):
    count = median_evaluations(preset, f, np.full(n, 3.0), 1, target, seeds=5)
    assert count == pytest.approx(peer, rel=0.15)


def test_pgpe_first_step_matches_the_formulas():
    x0 = np.array([1.0, -2.0, 3.0])
    optimizer = esker.Optimizer(x0, 0.5, strategy="pgpe", popsize=6, seed=0)
    points = run_batches(optimizer, sphere, 1)
    utilities, z = 0.5 - sphere(points).argsort().argsort() / 5, (points - x0) / 0.5
    # After its bias corrections, Adam's first step is the learning rate times a sign.
    assert_allclose(optimizer.mean, x0 + 0.25 * 0.5 * np.sign(utilities @ z), rtol=1e-5)
    assert_allclose(optimizer.state.deviations, 0.5 * (1 + 0.1 * utilities @ (z * z - 1) / 6))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 6], [2, 1, 0, -3]),
        ([1, 5, 5, np.nan], [3, -1, -1, -1]),
        ([1, 1, np.nan, np.nan], [0.5, 0.5, -0.5, -0.5]),
        ([2, 2, 2, 2], [0, 0, 0, 0]),
    ],
)
def test_raw_weights_are_the_baseline_minus_the_values(values, expected):
    strategy = esker.compose("pgpe", selector={"name": "raw", "standardize": False}, popsize=4)
    optimizer = esker.Optimizer([0, 0], 1, strategy=strategy, seed=0)
    optimizer.tell(optimizer.ask(), values)
    assert_allclose(4 * optimizer.state.weights.signed, expected)


def test_cmsa_first_step_matches_the_formulas():
    optimizer = esker.Optimizer(np.ones(3), 0.5, strategy="cmsa-es", popsize=8, seed=0)
    points = optimizer.ask()
    sigmas = 0.5 * optimizer.state.population.columns["sigma_factor"]
    optimizer.tell(points, values := sphere(points))
    rows = values.argsort()[:2]
    directions = ((points - 1) / sigmas)[rows]
    assert_allclose(optimizer.mean, points[rows].mean(axis=0))
    assert optimizer.sigma == pytest.approx(sigmas[rows].mean())
    assert_allclose(optimizer.covariance, 0.75 * np.eye(3) + 0.25 * directions.T @ directions / 2)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("n", [1, 2, 7])
def test_saved_run_continues_identically(preset, n, tmp_path):
    optimizer = esker.Optimizer(np.ones(n), 0.5, bounds=(-1, 2), strategy=preset, seed=0)
    run_batches(optimizer, sphere, 5)
    optimizer.inject(np.full(n, 0.1), 0.01 * n)
    optimizer.save(tmp_path / "run.esker")
    loaded = esker.Optimizer.load(tmp_path / "run.esker")
    assert_array_equal(run_batches(loaded, sphere, 40), run_batches(optimizer, sphere, 40))
    assert sphere(optimizer.mean) < 0.1 * n

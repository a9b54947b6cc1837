"""Whole runs against published counts, and invariance properties."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import esker
from esker_plugins.functions import ellipsoid, rastrigin, rosenbrock, rotated_ellipsoid, sphere
from support import MAIN_PRESETS, make_sphere, median_evaluations, run_batches


@pytest.mark.parametrize(("n", "seeds", "pycma"), [(10, 21, 4350), (40, 5, 49_000)])
def test_cma_matches_evaluation_count_of_pycma(n, seeds, pycma):
    evaluation_count = median_evaluations(
        "cma", rotated_ellipsoid, np.full(n, 2.0), 0.5, 1e-10, seeds
    )
    assert 0.9 * pycma < evaluation_count < 1.05 * pycma


def test_mini_cma_solves_rosenbrock_in_the_reference_count():
    assert 1552 < median_evaluations("mini-cma", rosenbrock, np.zeros(4), 0.5, 1e-12, 21) < 2016


def test_one_plus_one_matches_reference_progress_on_rosenbrock():
    options = {"strategy": "one-plus-one", "budget": 3000}
    results = [esker.minimize(rosenbrock, np.zeros(4), 0.5, seed=s, **options) for s in range(7)]
    assert 0.094 < np.median([result.fun for result in results]) < 0.128


def test_one_plus_one_evaluates_x0_first_and_follows_the_one_fifth_rule():
    optimizer = esker.Optimizer([1.0, 2.0], 0.5, strategy="one-plus-one", seed=0)
    assert_array_equal(run_batches(optimizer, lambda x: 10, 1), [[1, 2]])
    (better,) = run_batches(optimizer, lambda x: 9, 1)
    assert optimizer.sigma == pytest.approx(0.5 * 1.5**0.25)
    run_batches(optimizer, lambda x: 11, 4)
    assert optimizer.sigma == pytest.approx(0.5)
    assert_array_equal(optimizer.mean, better)


def test_cma_learns_the_inverse_hessian():
    ratios = []
    for seed in range(7):
        optimizer = esker.Optimizer(np.ones(3), 1.0, strategy="cma", seed=seed)
        run_batches(optimizer, lambda x: x**2 @ [1, 100, 1e4], 150)
        ratios.append(np.sqrt(np.linalg.cond(optimizer.covariance)))
    assert 60 < np.median(ratios) < 170


@pytest.mark.parametrize(
    ("n", "x0", "sigma0", "reference"), [(10, 1, 1, 6100), (5, 10, 0.5, 2500), (10, 10, 0.5, 7800)]
)
def test_cem_does_not_converge_prematurely(n, x0, sigma0, reference):
    assert median_evaluations("cem", sphere, np.full(n, x0), sigma0, 1e-10) < 1.1 * reference
    assert (
        median_evaluations("diagonal-cem", sphere, np.full(n, x0), sigma0, 1e-10) < reference * 1.1
    )


def test_classic_cem_converges_prematurely_like_reference():
    result = esker.minimize(sphere, np.full(5, 10), 0.5, strategy="classic-cem", seed=0)
    assert 400 < result.fun < 470


@pytest.mark.parametrize("shape", ["full", "diagonal"])
def test_classic_cem_applies_smoothing_and_variance_floor(shape):
    strategy = esker.compose("classic-cem", covariance={"shape": shape, "floor": 0.01})
    optimizer = esker.Optimizer([1.0, 2.0], 2.0, strategy=strategy, seed=0)
    points = run_batches(optimizer, sphere, 1)
    elites = points[np.argsort(sphere(points))[:10]]
    fit = np.cov(elites.T, bias=True) * (1 if shape == "full" else np.eye(2))
    assert_allclose(optimizer.mean, 0.3 * np.array([1, 2]) + 0.7 * elites.mean(axis=0))
    assert_allclose(optimizer.sigma**2 * optimizer.covariance, 0.3 * 4 * np.eye(2) + 0.7 * fit)
    run_batches(optimizer, sphere, 30)
    assert_allclose(optimizer.covariance.diagonal(), 0.01)


def test_cem_finds_the_global_basin_of_rastrigin_on_most_seeds():
    options = {"bounds": (-5.12, 5.12), "strategy": "cem", "vectorized": True, "target": 0.5}
    starts = np.random.default_rng(0).uniform(-5, 5, (20, 2))
    assert sum(esker.minimize(rastrigin, x, seed=1, **options).fun <= 0.5 for x in starts) >= 14


def test_csa_es_solves_the_sphere_in_the_reference_count():
    assert 1200 < median_evaluations("csa-es", sphere, np.full(10, 3), 1, 1e-8) < 1800


def test_sigma_does_not_drift_under_random_selection():
    rng, logs = np.random.default_rng(0), []
    for seed in range(20):
        optimizer = esker.Optimizer(np.zeros(10), 1.0, strategy="csa-es", seed=seed)
        run_batches(optimizer, lambda x: rng.random(), 200)
        logs.append(np.log(optimizer.sigma))
    assert abs(np.mean(logs)) < 1


@pytest.mark.parametrize("bounds", [None, (-1, 0.9)])
@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_points_are_invariant_under_monotonic_transformation(preset, bounds):
    def record_points(f):
        return run_batches(
            esker.Optimizer(np.zeros(4), 0.5, strategy=preset, bounds=bounds, seed=3), f, 40
        )

    assert_array_equal(
        record_points(rosenbrock), record_points(lambda x: 1e-9 * rosenbrock(x) ** 3)
    )


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_points_are_translation_equivariant(preset):
    def record_points(shift):
        optimizer = esker.Optimizer(
            np.full(3, shift), 0.5, strategy=preset, bounds=(shift - 1, shift + 1), seed=3
        )
        return run_batches(optimizer, make_sphere(shift + 0.99), 15) - shift

    assert_allclose(record_points(0.0), record_points(100.0), atol=1e-8)


def test_rotation_slows_only_a_diagonal_model():
    def count_evaluations(preset, f):
        return median_evaluations(preset, f, np.full(6, 2.0), 0.5, 1e-8, seeds=9, budget=20_000)

    assert count_evaluations("cma", rotated_ellipsoid) == pytest.approx(
        count_evaluations("cma", ellipsoid), rel=0.12
    )
    assert count_evaluations("diagonal-cem", rotated_ellipsoid) > 3 * count_evaluations(
        "diagonal-cem", ellipsoid
    )


def test_cma_peak_memory_is_below_five_matrices():
    n = 2000
    esker.compose("cma")
    tracemalloc.start()
    try:
        esker.minimize(sphere, np.ones(n), 1.0, strategy="cma", budget=6000, vectorized=True)
        assert tracemalloc.get_traced_memory()[1] < 5 * 8 * n * n
    finally:
        tracemalloc.stop()

"""The default strategy, and the parts that it is made of."""

import numpy as np
import pytest

import esker
from esker import Optimizer
from esker_plugins.evolution.surrogates import quadratic
from esker_plugins.functions import ackley, rastrigin, rosenbrock, rotated_ellipsoid
from support import RecordingObjective, make_sphere, median_evaluations, run_batches

ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((5, 5))).Q


def test_x0_is_evaluated_first():
    result = esker.minimize(
        f := RecordingObjective(make_sphere()), np.full(10, 1e-4), 5, budget=100, seed=1
    )
    assert (f.points[0] == 1e-4).all() and result.fun <= f.values[0]


@pytest.mark.parametrize(
    ("f", "sigma0", "max_evaluation_count"),
    [
        (make_sphere(), 1, 15),
        (rosenbrock, 1, 450),
        (rotated_ellipsoid, 1, 250),
        (rotated_ellipsoid, 1e-3, 300),
        (rotated_ellipsoid, 1e3, 300),
        (rastrigin, 1, 500),
        (lambda x: ackley(x @ ROTATION), 1, 1500),
        (lambda x: abs(x @ ROTATION).sum(), 1, 1000),
        (lambda x: np.floor(10 * abs(x @ ROTATION)).sum(), 1, 400),
    ],
)
def test_evaluation_count_is_low_for_each_function_class(f, sigma0, max_evaluation_count):
    options = {"target": 1e-8, "budget": 5000}
    counts = [esker.minimize(f, [2.3] * 5, sigma0, **options, seed=seed).nfev for seed in range(5)]
    assert np.median(counts) <= max_evaluation_count


def test_local_search_reaches_optimum_on_the_bounds():
    result = esker.minimize(rosenbrock, bounds=[(-2, 0.5)] * 2, target=0.25 + 1e-9, seed=1)
    assert result.stop == "target" and result.nfev < 150


def test_lq_cma_matches_published_evaluation_count():
    assert median_evaluations("lq-cma", rotated_ellipsoid, [3] * 10, 1, 1e-8) < 1.5 * 110


def test_quadratic_fit_recovers_gradient_and_hessian():
    z = np.random.default_rng(0).standard_normal((30, 2))
    values = 7 + z @ [1, -2] + 3 * z[:, 0] ** 2 + z[:, 0] * z[:, 1]
    gradient, hessian = quadratic.compute_derivatives(
        quadratic.fit_coefficients(quadratic.build_design_matrix(z, 6), values), 2
    )
    assert [*gradient, *hessian.ravel()] == pytest.approx([1, -2, 6, 1, 1, 0], abs=1e-9)


def test_run_exhausts_budget_and_stops_without_one():
    assert esker.minimize(make_sphere(1), [0, 0], budget=3000, seed=1).nfev == 3000
    result = esker.minimize(make_sphere(1), [0, 0], seed=1)
    assert result.success and result.fun < 1e-20 and result.nfev < 2000


def test_run_converging_to_worse_minimum_stops():
    strategy = esker.compose("cma", terminator=["outclassed"])
    optimizer = Optimizer([0, 0], 0.1, strategy=strategy, seed=1)
    optimizer.inject([1e3, 1e3], -1)
    while not optimizer.done:
        run_batches(optimizer, make_sphere(), 1)
    assert optimizer.result.stop == "outclassed" and optimizer.generation < 40


def test_annealing_reduces_sigma_under_random_selection():
    def compute_final_sigma(guard):
        optimizer = Optimizer([0] * 3, 1, strategy=esker.compose("cma", guard=guard), seed=1)
        run_batches(optimizer, lambda x: np.sin(1e9 * x.sum()), 150)
        return optimizer.sigma

    assert compute_final_sigma(["anneal"]) < 0.1 * compute_final_sigma([])


@pytest.mark.parametrize(
    ("options", "included", "excluded"),
    [
        ({"x0": [1] * 3}, ["model trust-region"], ["evolution-strategy", "sampler", "opening"]),
        ({"x0": [1] * 3, "budget": 900}, ["opening bfgs", "surrogate lq"], ["noise"]),
        ({"x0": [1] * 70, "budget": 6000}, ["opening", "covariance full"], ["surrogate", "model"]),
        ({"x0": [1] * 100_000, "budget": 100}, ["covariance diagonal"], ["opening"]),
        ({"x0": [1] * 3, "constraints": sum, "budget": 900}, ["lagrangian"], ["opening", "lq"]),
    ],
)
def test_result_lists_only_the_parts_that_ran(options, included, excluded):
    strategy = esker.minimize(make_sphere(), **{"budget": 200} | options).strategy
    assert [name in strategy for name in included + excluded] == [
        n in included for n in included + excluded
    ]


def minimize_with_noise(f, seed, **options):
    rng = np.random.default_rng([seed, 1])
    return esker.minimize(
        lambda x: f(x) + rng.normal(), [3] * 10, 2, budget=5000, seed=seed, **options
    )


def test_noise_is_detected_and_handled():
    results = [minimize_with_noise(make_sphere(), seed) for seed in range(7)]
    assert np.median([make_sphere()(result.x) for result in results]) < 0.01
    assert all("noise population" in r.strategy and r.standard_error < 0.1 for r in results)


def test_auto_outperforms_lra_cma_on_noisy_asymmetric_function():
    def compute_asymmetric_norm(x):
        return np.where(x > 0, 5 * x, -x).sum()

    auto_values, lra_values = (
        [
            compute_asymmetric_norm(
                minimize_with_noise(compute_asymmetric_norm, s, strategy=name).x
            )
            for s in range(5)
        ]
        for name in ("auto", "lra-cma")
    )
    assert np.median(auto_values) < np.median(lra_values)


def test_noise_absent_at_x0_is_detected_later():
    rng = np.random.default_rng(0)
    result = esker.minimize(
        lambda x: make_sphere(1)(x) + x.any() * rng.normal(), [0, 0], budget=2000
    )
    assert result.standard_error and result.fun > -1


@pytest.mark.parametrize("workers", [3, 8, 16])
def test_batch_size_is_a_multiple_of_workers(workers):
    optimizer = Optimizer([2] * 5, 1, workers=workers, target=1e-8, seed=1)
    while not optimizer.done:
        assert len(run_batches(optimizer, rosenbrock, 1)) % workers == 0
    assert optimizer.result.stop == "target" and optimizer.result.nfev < 3000


@pytest.mark.parametrize("jitter", [1e-12, 1e-8])
def test_rounding_error_is_not_detected_as_noise(jitter):
    rng = np.random.default_rng(0)

    def f(x):
        return ((x - 1) ** 2 @ [1, 10, 100]) * (1 + jitter * rng.normal())

    result = esker.minimize(f, [0, 0, 0], budget=1500, seed=1)
    assert result.standard_error is None and result.fun < 1e-15


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_single_noisy_value_below_target_does_not_stop_run(seed, has_store, tmp_path):
    rng, store = np.random.default_rng(seed), tmp_path / "run.db" if has_store else None
    options = {"budget": 150, "target": -0.3, "seed": 1, "store": store}
    result = esker.minimize(lambda x: x @ x + rng.normal(), [0.3, 0.3], 0.3, **options)
    assert result.stop == "budget" and result.standard_error > 0

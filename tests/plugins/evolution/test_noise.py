"""Noise handlers, and the result that a noisy run reports."""

import numpy as np
import pytest

import esker
from esker import Optimizer
from esker_plugins.evolution.terminators.steps import TolX
from support import MAIN_PRESETS, make_sphere, run_batches


def add_noise(f, seed=0, standard_deviation=1.0):
    rng = np.random.default_rng([seed, 1])
    return lambda x: f(x) + standard_deviation * rng.standard_normal()


def test_lra_cma_matches_published_accuracy():
    results = [
        esker.minimize(
            add_noise(make_sphere(), s), [3] * 10, 2, strategy="lra-cma", budget=5000, seed=s
        )
        for s in range(11)
    ]
    assert np.median([make_sphere()(result.x) for result in results]) < 0.035


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
def test_estimate_is_unbiased_and_standard_error_is_calibrated(strategy):
    errors = []
    for seed in range(60):
        options = {"strategy": strategy, "noise": "lra", "budget": 300, "seed": seed}
        result = esker.minimize(add_noise(make_sphere(), seed), [1, 1], 1, **options)
        errors.append((result.fun - make_sphere()(result.x)) / result.standard_error)
    assert abs(np.mean(errors)) < 0.45 and 0.7 < np.std(errors) < 1.5


def test_averaging_divides_the_noise_by_the_root_of_the_repeats():
    optimizer = Optimizer(
        [0], 1, strategy="cma", noise={"name": "average", "repeats": 16}, popsize=400
    )
    while not optimizer.generation:
        run_batches(optimizer, add_noise(lambda x: 0), 1)
    assert (
        optimizer.state.values.std() == pytest.approx(0.25, rel=0.15)
        and optimizer.result.nfev > 6400
    )


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
def test_uncertainty_handling_repeats_only_under_noise(strategy):
    def get_repeat_count(f):
        run_batches(
            optimizer := Optimizer([1] * 4, 1, strategy=strategy, noise="uncertainty", seed=1),
            f,
            60,
        )
        return optimizer.state.signals["repeats"]

    assert get_repeat_count(make_sphere()) < 2 < get_repeat_count(add_noise(lambda x: 0))


def test_learning_rates_fall_on_pure_noise():
    run_batches(
        optimizer := Optimizer([0] * 5, 1, strategy="lra-cma", seed=1), add_noise(lambda x: 0), 300
    )
    assert max(optimizer.state.signals[name] for name in ("mean_rate", "covariance_rate")) < 0.2


def test_selection_bias_does_not_reach_target():
    result = esker.minimize(
        add_noise(make_sphere()), [1, 1], noise="average", target=-1, budget=2000, seed=1
    )
    assert result.stop == "budget"


def test_interrupted_run_has_an_estimate():
    options = {
        "noise": "lra",
        "seed": 1,
        "callback": lambda optimizer: optimizer.result.nfev > 1000,
    }
    result = esker.minimize(add_noise(make_sphere()), [5, 5], 1, strategy="cma", **options)
    assert (
        abs(result.fun - make_sphere()(result.x)) < 4 * result.standard_error
        and make_sphere()(result.x) < 0.2
    )


@pytest.mark.parametrize("strategy", [*MAIN_PRESETS, "ipop-cma"])
def test_noisy_result_is_feasible(strategy):
    options = {"noise": "lra", "constraints": lambda x: 1 - x[0], "budget": 3000, "seed": 1}
    result = esker.minimize(
        add_noise(make_sphere(), standard_deviation=0.1), [3, 3], 1, strategy=strategy, **options
    )
    assert result.success and result.x[0] >= 1 and make_sphere()(result.x) < 1.5


def test_after_restarts_the_best_run_is_recommended():
    def compute_double_well(x):
        return min(make_sphere(-2)(x), make_sphere(2)(x) + 1)

    strategy = esker.compose(
        "cma",
        restart={"name": "ipop", "growth": 1},
        terminator={"name": "generations", "limit": 25},
    )
    for seed in range(5):
        options = {"strategy": strategy, "noise": "average", "budget": 6000, "seed": seed}
        assert (
            compute_double_well(
                esker.minimize(
                    add_noise(compute_double_well, seed, 0.1), bounds=[(-4, 4)], **options
                ).x
            )
            < 0.2
        )


def test_third_party_noise_handler_works_by_name(scratch_registry):
    class Median:
        @esker.hookimpl
        def evaluate(self, trials):
            if not trials[0]:
                return esker.Request(np.repeat(range(len(trials)), 3))
            return np.median(trials, axis=1)

    esker.register("median", Median)
    esker.testing.check_part(Median)
    result = esker.minimize(
        add_noise(make_sphere(), standard_deviation=0.01),
        [1, 1],
        noise="median",
        budget=2000,
        seed=1,
    )
    assert make_sphere()(result.x) < 0.02 and result.standard_error < 0.01


def test_unreachable_target_is_not_reached_by_a_low_estimate():
    options = {"strategy": "lra-cma", "target": -0.3, "budget": 1000}
    stops = {
        esker.minimize(add_noise(make_sphere(), s), [1, 1], **options, seed=s).stop
        for s in range(20)
    }
    assert stops == {"budget"}
    assert (
        esker.minimize(add_noise(make_sphere()), [1, 1], **options | {"target": 1}, seed=1).stop
        == "target"
    )


def test_large_asks_reserve_budget_for_final_estimate():
    optimizer, f = (
        Optimizer([3] * 4, 1, strategy="lra-cma", budget=500, seed=1),
        add_noise(make_sphere()),
    )
    while not optimizer.done:
        points = optimizer.ask(100)
        optimizer.tell(points, [f(x) for x in points])
    assert (optimizer.result.x == optimizer.mean).all()


def test_restart_just_before_the_end_of_the_budget_keeps_the_finished_run():
    strategy = esker.compose("ipop-cma", noise="population", terminator=TolX(1e-2))
    for budget in range(150, 300, 7):  # the first restart is within this range
        f = add_noise(make_sphere(), standard_deviation=1e-6)
        result = esker.minimize(f, [3, 3], 1, strategy=strategy, budget=budget, seed=1)
        assert result.x @ result.x < 0.1

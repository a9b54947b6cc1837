"""The default strategy under noise: detection in every output, estimates, and regression."""

import numpy as np
import pytest

import esker
from esker import Evaluation, Optimizer, compose
from esker_plugins.functions import sphere
from esker_plugins.scheduling.estimate import Estimate
from support import count_phase_evaluations

BOUNDS = [(-2, 3)] * 2


def compute_objectives(x):
    return np.stack([sphere(x), sphere(x - 1)], axis=-1)


@pytest.mark.parametrize("seed", range(2))
def test_result_satisfies_a_noisy_constraint_of_an_exact_objective(seed):
    rng = np.random.default_rng(seed)

    def simulate(x):
        return Evaluation(sphere(x), constraints=[1 - x.sum() + rng.normal(0, 0.1), x[0] - 0.3])

    result = esker.minimize(simulate, [2, 2], 1.0, budget=100, seed=seed)
    assert result.success and result.x.sum() >= 1 and sphere(result.x) < 0.9
    assert result.constraints[0] == pytest.approx(1 - result.x.sum(), abs=0.06)
    assert result.constraints[1] == result.x[0] - 0.3


@pytest.mark.parametrize("noise_scales", [(0.3, 0.3), (0, 0.3)])
def test_noisy_front_consists_of_unbiased_estimates(noise_scales, tmp_path):
    rng, store = np.random.default_rng(0), tmp_path / "run.db"

    def measure(x):
        return compute_objectives(x) + rng.normal(0, noise_scales)

    result = esker.minimize(measure, bounds=BOUNDS, objectives=2, budget=50, seed=1, store=store)
    errors = result.fun - compute_objectives(result.x)
    assert len(errors) > 5 and abs(errors.mean()) < 0.12 and "estimates" in result.message
    assert np.mean(abs(errors) < 2 * result.standard_error) > 0.85
    assert esker.read_store(store).standard_error == pytest.approx(result.standard_error)


def test_exact_front_has_no_error_and_repeats_only_the_probe():
    points = []
    result = esker.minimize(
        lambda x: points.append(tuple(x)) or compute_objectives(x),
        bounds=BOUNDS,
        objectives=2,
        budget=40,
        seed=1,
    )
    assert result.standard_error is None and len(set(points)) == 39


def test_noisy_run_with_two_objectives_resumes_exactly(tmp_path):
    def measure(x):
        return compute_objectives(x) + rng.normal(0, 0.3, 2)

    optimizer, rng = (
        Optimizer(bounds=BOUNDS, objectives=2, budget=24, seed=1),
        np.random.default_rng(0),
    )
    for _ in range(3):
        points = optimizer.ask(6)
        optimizer.tell(optimizer.asked, [measure(x) for x in points])
    optimizer.save(tmp_path / "run.esker")
    resumed = Optimizer.load(tmp_path / "run.esker")
    assert np.array_equal(resumed.result.standard_error, optimizer.result.standard_error)
    assert np.array_equal(resumed.ask(6), optimizer.ask(6))


def test_local_minimum_of_the_models_is_recommended_in_place_of_a_sample():
    def solve(seed):
        rng = np.random.default_rng(seed)
        return esker.minimize(
            lambda x: x @ x + rng.normal(0, 0.3), [2] * 4, 1, budget=60, seed=seed
        )

    assert np.median([sphere(solve(seed).x) for seed in range(3)]) < 0.025


@pytest.mark.parametrize("count", [3, 10])
def test_twice_the_error_of_few_repeats_covers_95_percent(count):
    estimate, errors = Estimate(np.zeros(1)), []
    for row in np.random.default_rng(0).normal(size=(2000, count)):
        estimate.values = row.tolist()
        value, error, _ = estimate.compute_statistics()
        errors.append(value / error)
    assert np.mean(np.abs(errors) < 2) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_games_that_are_won_or_lost_end_near_the_best_rating(seed):
    rng = np.random.default_rng(seed)
    optimum = rng.choice([-0.4, 0.4], 6)

    def play_game(x):  # the opponent has the settings 0, which are 96 Elo below the optimum
        return float(rng.random() < 1 / (1 + 10 ** ((96 - 100 * sphere(x - optimum)) / 400)))

    result = esker.minimize(play_game, bounds=[(-1, 1)] * 6, budget=4000, seed=seed)
    assert 100 * sphere(result.x - optimum) < 15


@pytest.mark.parametrize(
    ("deviation", "phase"), [(30, "averaging response-surface"), (0.3, "evolution-strategy")]
)
def test_regression_leads_only_where_noise_dominates_at_sigma0(deviation, phase):
    rng = np.random.default_rng(0)
    result = esker.minimize(
        lambda x: x @ x + rng.normal(0, deviation), [2] * 4, 1, budget=1500, seed=1
    )
    assert count_phase_evaluations(result)[phase] > 1000


def test_response_surface_follows_multiplicative_noise_down_and_avoids_failures():
    def measure(x):
        return np.nan if x[0] < -1 else sphere(x) * rng.lognormal(0, 0.7)

    rng, strategy = np.random.default_rng(0), compose("auto", schedule="response-surface")
    options = {"strategy": strategy, "noise": "population", "budget": 3000, "seed": 1}
    assert sphere(esker.minimize(measure, [3] * 8, 2, **options).x) < 0.01


@pytest.mark.parametrize("objective_count", [1, 2])
def test_constraint_that_only_noise_satisfies_is_no_success(objective_count):
    def simulate(x):
        values = compute_objectives(x) + rng.normal(0, 0.1, 2)
        return Evaluation(values[:objective_count].tolist(), [0.3 + rng.normal(0, 0.3)])

    rng, options = np.random.default_rng(0), {"objectives": objective_count, "budget": 40}
    result = esker.minimize(simulate, bounds=BOUNDS, seed=1, **options)
    assert not result.success and result.violation > 0 and np.size(result.x) == 2


def test_own_replicates_reveal_noise_also_after_a_correction():
    optimizer = Optimizer(bounds=BOUNDS, budget=100, target=-0.2, seed=1)
    for x, value in [([1, 1], 2.1), ([0, 0], -0.5), ([0, 0], 0.4), ([2, 1], 5.0)]:
        optimizer.inject(x, value)
    assert not optimizer.done and optimizer.result.standard_error > 0.1
    optimizer.correct(-1, 1.9)
    assert not optimizer.done and optimizer.result.standard_error > 0.1


def test_penalty_value_does_not_spoil_the_estimate():
    def measure(x):
        return 1e6 if x[0] > 2 else sphere(x) + rng.normal(0, 0.1)

    rng = np.random.default_rng(0)
    result = esker.minimize(measure, bounds=BOUNDS, budget=50, seed=1)
    assert abs(result.fun - sphere(result.x)) < 2 * result.standard_error < 0.5

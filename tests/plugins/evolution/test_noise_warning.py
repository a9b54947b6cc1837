"""A strategy without a noise handler reports when `fun` is biased by selection."""

import itertools

import numpy as np
import pytest

import esker
from esker_plugins.functions import rosenbrock, rotated_ellipsoid, sphere
from support import MAIN_PRESETS


def has_noise_warning(objective, n, strategy, budget, seed):
    options = {"strategy": strategy, "budget": budget, "seed": seed, "vectorized": True}
    return "fun is a selected sample" in esker.minimize(objective, [1.5] * n, 1, **options).message


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
def test_noisy_objective_gets_the_warning(strategy):
    def is_detected(seed, noise, n, budget):
        rng = np.random.default_rng([seed, 1])
        return has_noise_warning(
            lambda x: sphere(x) + rng.normal(0, noise, len(x)), n, strategy, budget, seed
        )

    cases = itertools.product([0.01, 1, 10], [2, 5, 8], [2000, 4000])
    assert np.mean([is_detected(seed, *case) for seed, case in enumerate(cases)]) >= 0.75


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
def test_deterministic_objective_rarely_gets_the_warning(strategy):
    objectives, budgets = [sphere, rotated_ellipsoid, rosenbrock], [60, 150, 400, 900, 2000]
    cases = enumerate(itertools.product(objectives, [2, 5, 10], budgets))
    assert (
        sum(has_noise_warning(f, n, strategy, budget, seed) for seed, (f, n, budget) in cases) <= 1
    )

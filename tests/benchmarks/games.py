"""Tune a player on games that are won or lost, beside SPSA: Elo below the optimum at the result.

Usage: python tests/benchmarks/games.py
"""

from functools import partial

import numpy as np
from timing import print_table

import esker

N, BUDGET, SEED_COUNT = 6, 4000, 24


def solve_with_esker(play_game, seed):
    return esker.minimize(play_game, bounds=[(-1, 1)] * N, budget=BUDGET, seed=seed).x


def solve_with_spsa(play_game, seed, gain):
    """Spall's schedules (1998), which end at the perturbation 0.4 and at `gain`."""
    rng, x, count = np.random.default_rng(seed), np.zeros(N), BUDGET // 2
    for k in range(1, count + 1):
        perturbation = 0.4 * (count / k) ** 0.101 * rng.choice([-1, 1], N)
        up, down = (play_game((x + sign * perturbation).clip(-1, 1)) for sign in (1, -1))
        rate = gain * (1.1 * count / (0.1 * count + k)) ** 0.602
        x = (x - rate * (up - down) / perturbation).clip(-1, 1)
    return x


SOLVERS = {"`auto`": solve_with_esker} | {
    f"SPSA, gain {gain}": partial(solve_with_spsa, gain=gain) for gain in (0.001, 0.003, 0.01)
}


def measure_loss(solve, curvature, seed):
    """The opponent has the initial settings, 0."""
    rng = np.random.default_rng([seed, 1])
    optimum, weights = rng.uniform(-0.6, 0.6, N), curvature * rng.uniform(0.3, 1.7, N)

    def play_game(x):
        advantage = weights @ (optimum**2 - (x - optimum) ** 2)
        return float(rng.random() > 1 / (1 + 10 ** (-advantage / 400)))

    return weights @ (solve(play_game, seed) - optimum) ** 2


if __name__ == "__main__":
    rows = [
        [
            f"{curvature} Elo per unit²",
            *(
                f"{np.mean([measure_loss(solve, curvature, s) for s in range(SEED_COUNT)]):.1f}"
                for solve in SOLVERS.values()
            ),
        ]
        for curvature in (40, 100, 400)
    ]
    print_table(["mean Elo lost", *SOLVERS], rows)

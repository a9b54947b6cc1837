"""The true value at the result of a noisy run, beside cmaes and pycma.

Usage: python tests/benchmarks/noise.py
"""

import warnings
from functools import partial

import cma
import cmaes
import numpy as np
from timing import print_table

import esker
from esker_plugins.functions import ackley, rastrigin, rosenbrock, sphere

N, X0, SIGMA0, BUDGET, SEED_COUNT = 10, 3.0, 2.0, 5000, 21


def add_gaussian_noise(value, rng):
    return value + rng.standard_normal()


PROBLEMS = {
    "sphere + N(0, 1)": (sphere, add_gaussian_noise),
    "sphere × exp N(0, 1)": (sphere, lambda value, rng: value * rng.lognormal()),
    "sphere + Cauchy": (sphere, lambda value, rng: value + rng.standard_cauchy()),
    "Σ\\|x\\| + N(0, 1)": (lambda x: abs(x).sum(), add_gaussian_noise),
    "Rosenbrock + N(0, 1)": (rosenbrock, add_gaussian_noise),
    "Ackley + N(0, 1)": (ackley, add_gaussian_noise),
    "Rastrigin + N(0, 1)": (rastrigin, add_gaussian_noise),
}


def solve_with_esker(f, seed, **options):
    return esker.minimize(f, np.full(N, X0), SIGMA0, budget=BUDGET, seed=seed, **options).x


def solve_with_cmaes_lra(f, seed):
    optimizer = cmaes.CMA(np.full(N, X0), SIGMA0, seed=seed, lr_adapt=True)
    for _ in range(BUDGET // optimizer.population_size):
        optimizer.tell(
            [(x, f(x)) for x in (optimizer.ask() for _ in range(optimizer.population_size))]
        )
    return optimizer.mean


def solve_with_pycma_uh(f, seed):
    options = {"maxfevals": BUDGET, "seed": seed, "verbose": -9}
    handler = cma.NoiseHandler(N, maxevals=[1, 1, 30])
    return cma.fmin2(f, np.full(N, X0), SIGMA0, options, noise_handler=handler)[1].mean


SOLVERS = {
    "`auto`": solve_with_esker,
    "`lra-cma`": partial(solve_with_esker, strategy="lra-cma"),
    "`uncertainty`": partial(solve_with_esker, strategy="cma", noise="uncertainty"),
    "`average`": partial(solve_with_esker, strategy="cma", noise="average"),
    "cmaes, LRA": solve_with_cmaes_lra,
    "pycma, UH": solve_with_pycma_uh,
}


def measure_median_value(solver, objective, add_noise):
    def get_true_value(seed):
        rng = np.random.default_rng([seed, 1])
        return objective(solver(lambda x: add_noise(float(objective(x)), rng), seed))

    return f"{np.median([get_true_value(seed) for seed in range(1, SEED_COUNT + 1)]):.2g}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [
        [name, *(measure_median_value(solver, *problem) for solver in SOLVERS.values())]
        for name, problem in PROBLEMS.items()
    ]
    print_table(["median true value", *SOLVERS], rows)

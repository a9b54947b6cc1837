"""`auto` beside `ipop-cma` on problems that are not in bbob: fits, bounds, kinks, steps, failures.

Usage: python tests/benchmarks/messy.py
"""

import numpy as np
from timing import print_table

import esker
from esker_plugins.functions import ackley, rosenbrock, rotated_ellipsoid, sphere

SEED_COUNT, BUDGET = 9, 20_000
T = np.linspace(0, 1, 40)
MIXING = np.random.default_rng(0).standard_normal((20, 8))


def create_fit_objective(model, true_parameters):
    data = model(np.array(true_parameters))

    def compute_error(x):
        with np.errstate(all="ignore"):
            return np.mean((model(x) - data) ** 2) / data.var()

    return compute_error


def evaluate_peak(p):
    return p[0] * np.exp(-(((400 + 300 * T - p[1]) / p[2]) ** 2)) + p[3] + p[4] * T


def evaluate_damped_cosine(p):
    return p[0] * np.exp(-p[1] * T) * np.cos(p[2] * T + p[3])


def evaluate_decays(p):
    return p[0] * np.exp(-p[1] * 1e-3 * T) + p[2] * np.exp(-p[3] * 1e-3 * T)


def evaluate_thermistor(p):
    return p[0] * np.exp(p[1] / (50 + 75 * T + p[2]))


# f, whose minimum is 0, the target, and the other arguments.
PROBLEMS = {
    "two decays": (
        create_fit_objective(evaluate_decays, [5e-3, 2e3, 2e-3, 2e4]),
        1e-9,
        {"x0": [1e-3, 1e3, 1e-3, 1e4], "sigma0": [1e-3, 1e3, 1e-3, 1e4]},
    ),
    "two decays, one sigma0": (
        create_fit_objective(evaluate_decays, [5e-3, 2e3, 2e-3, 2e4]),
        1e-9,
        {"x0": [1e-3, 1e3, 1e-3, 1e4], "sigma0": 1},
    ),
    "thermistor": (
        create_fit_objective(evaluate_thermistor, [0.0056, 6181, 345]),
        1e-9,
        {"x0": [0.02, 4000, 250]},
    ),
    "peak on a slope": (
        create_fit_objective(evaluate_peak, [3e4, 620, 12, 800, -90]),
        1e-9,
        {"bounds": [(0, 1e5), (400, 700), (1, 100), (0, 5e3), (-1e3, 1e3)]},
    ),
    "damped cosine": (
        create_fit_objective(evaluate_damped_cosine, [2, 1.5, 47, 1]),
        1e-9,
        {"bounds": [(0, 10), (0, 10), (1, 100), (-4, 4)]},
    ),
    "optimum on six bounds": (
        lambda x: (
            sphere(MIXING @ (x - [0, 0, 0, 1, 1, 1, 0.3, 0.6])) + x[:3].sum() + 3 - x[3:6].sum()
        ),
        1e-8,
        {"bounds": [(0, 1)] * 8},
    ),
    "Ackley in a box": (lambda x: ackley(x - 7.3), 1e-6, {"bounds": [(-30, 30)] * 8}),
    "least absolute values": (lambda x: abs(MIXING @ (x - 1)).sum(), 1e-6, {"x0": [0] * 8}),
    "largest absolute value": (lambda x: abs(MIXING @ (x - 1)).max(), 1e-6, {"x0": [0] * 8}),
    "steps": (lambda x: np.floor(20 * abs(MIXING @ (x - 1))).sum(), 0, {"x0": [0] * 8}),
    "printed with 6 digits": (lambda x: float(f"{rosenbrock(x):.6g}"), 1e-8, {"x0": [0] * 6}),
    "single precision": (lambda x: rosenbrock(x.astype(np.float32)), 1e-6, {"x0": [0] * 6}),
    "a tenth fails": (
        lambda x: np.nan if hash(tuple(x)) % 10 == 0 else rosenbrock(x),
        1e-8,
        {"x0": [0.1] * 6},
    ),
    "fails beside the optimum": (
        lambda x: np.nan if x.sum() > 6 else sphere(x - 1),
        1e-8,
        {"x0": [0] * 6},
    ),
    "sigma0 / 1000": (lambda x: rotated_ellipsoid(x - 1), 1e-8, {"x0": [0] * 8, "sigma0": 1e-3}),
    "sigma0 × 1000": (lambda x: rosenbrock(x), 1e-8, {"x0": [0] * 8, "sigma0": 500}),
    "Ackley, sigma0 / 1000": (
        lambda x: ackley(MIXING[:5, :5] @ (x - 2)),
        1e-6,
        {"x0": [0] * 5, "sigma0": 1e-3},
    ),
    "Ackley, sigma0 × 1000": (
        lambda x: ackley(MIXING[:5, :5] @ (x - 2)),
        1e-6,
        {"x0": [0] * 5, "sigma0": 1e3},
    ),
}


def measure_median_evaluations(strategy, f, target, options):
    results = [
        esker.minimize(f, **options, strategy=strategy, target=target, budget=BUDGET, seed=seed)
        for seed in range(SEED_COUNT)
    ]
    return np.median([result.nfev if result.stop == "target" else np.inf for result in results])


if __name__ == "__main__":
    strategies = "auto", esker.compose("auto", surrogate=None), "ipop-cma"
    rows = [
        [
            name,
            *(
                f"{measure_median_evaluations(s, *problem):.0f}".replace("inf", "–")
                for s in strategies
            ),
        ]
        for name, problem in PROBLEMS.items()
    ]
    print_table(["median evaluations", "`auto`", "without the surrogate", "`ipop-cma`"], rows)

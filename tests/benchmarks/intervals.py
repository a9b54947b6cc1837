"""How often `fun` ± 2 `standard_error` contains the true value at `x`, under four kinds of noise.

Usage: python tests/benchmarks/intervals.py [RUN_COUNT]
"""

import sys

import numpy as np
from timing import print_table

import esker

# Each draws a value for f >= 0. Its mean is f, unless `EXPECTED_VALUES` has another.
NOISES = {
    "Gaussian": lambda f, rng: f + rng.normal(0, 0.3),
    "multiplicative": lambda f, rng: (f + 0.3) * rng.lognormal(-0.125, 0.5),
    "Student's t, ν = 3": lambda f, rng: f + 0.2 * rng.standard_t(3),
    "binary": lambda f, rng: float(rng.random() < 1 - 0.7 * np.exp(-f)),
}
EXPECTED_VALUES = {"multiplicative": lambda f: f + 0.3, "binary": lambda f: 1 - 0.7 * np.exp(-f)}
SHAPES = (
    lambda z: z @ z,
    lambda z: abs(z).sum(),
    lambda z: 2 - 2 * np.exp(-z @ z),
    lambda z: z @ z / 2 + np.sin(3 * z[0]) ** 2,
)
PREDICTED_COUNT = 20
# The budget and the batch size.
PROTOCOLS = {"48 in batches of 6": (48, 6), "1000": (1000, None)}


def run_campaign(noise, budget, batch_size, seed):
    """Return the errors of the results over time, and of predictions, in standard errors."""
    rng = np.random.default_rng([seed, 1])
    n, shape = rng.integers(2, 6), SHAPES[seed % len(SHAPES)]
    optimum, errors = rng.uniform(-1, 1, n), []
    optimizer = esker.Optimizer(bounds=[(-1.5, 1.5)] * n, budget=budget, seed=seed)
    next_count = 0
    while not optimizer.done:
        points = optimizer.ask(batch_size)
        optimizer.tell(optimizer.asked, [NOISES[noise](shape(x - optimum), rng) for x in points])
        result = optimizer.result
        if result.standard_error and (result.nfev >= next_count or optimizer.done):
            expected = EXPECTED_VALUES.get(noise, float)(shape(result.x - optimum))
            errors.append((result.fun - expected) / result.standard_error)
            next_count = result.nfev + budget // 8
    points = rng.uniform(-1.5, 1.5, (PREDICTED_COUNT, n))
    prediction = result.predict(points)
    values = [EXPECTED_VALUES.get(noise, float)(shape(x - optimum)) for x in points]
    # Without errors, the noise was not detected.
    return errors or [np.inf], (prediction.mean - values) / prediction.standard_deviation


def measure_coverage(noise, budget, batch_size, run_count):
    runs = [run_campaign(noise, budget, batch_size, seed) for seed in range(run_count)]
    interim, final = [*errors[:-1] for errors, _ in runs], [errors[-1] for errors, _ in runs]
    groups = interim, final, [errors for _, errors in runs]
    return " / ".join(f"{np.mean(np.abs(errors) <= 2):.0%}" for errors in groups)


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    rows = [
        [noise, *(measure_coverage(noise, *each, run_count) for each in PROTOCOLS.values())]
        for noise in NOISES
    ]
    print_table(["interim / final / prediction", *PROTOCOLS], rows)

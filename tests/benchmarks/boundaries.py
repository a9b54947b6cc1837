"""Median evaluations to come within 1e-8 of the optimum in [0, 1]^10, for each handler.

Usage: python tests/benchmarks/boundaries.py
"""

import numpy as np
from timing import print_table

import esker
from esker.composition.registry import registry

N, SEED_COUNT, BUDGET = 10, 11, 30_000
CENTERS = {  # of the unbounded problem
    "inside": np.full(N, 0.7),
    "near a bound": np.full(N, 0.99),
    "on a face": np.r_[1.2, 1.2, 1.2, np.full(N - 3, 0.7)],
    "in a corner": np.full(N, 1.2),
}
SCALES = {"cma": np.logspace(0, 3, N), "cem": np.logspace(0, 3, N), "one-plus-one": np.ones(N)}


def measure_median_evaluations(preset, handler, center):
    def evaluate_ellipsoid(x):
        return (x - center) ** 2 @ SCALES[preset]

    strategy = esker.compose(preset, boundary=handler)
    options = {
        "bounds": (0, 1),
        "budget": BUDGET,
        "target": evaluate_ellipsoid(center.clip(0, 1)) + 1e-8,
    }
    results = [
        esker.minimize(
            evaluate_ellipsoid,
            np.full(N, 0.3),
            strategy=strategy,
            seed=seed,
            vectorized=True,
            **options,
        )
        for seed in range(SEED_COUNT)
    ]
    median = np.median([r.nfev if r.stop == "target" else np.inf for r in results])
    return f"{median:.0f}" if median < np.inf else "–"


if __name__ == "__main__":
    rows = [
        [
            handler,
            *(
                " / ".join(measure_median_evaluations(p, handler, c) for p in SCALES)
                for c in CENTERS.values()
            ),
        ]
        for handler in registry.get_entries("boundary")
    ]
    print_table([" / ".join(SCALES), *CENTERS], rows)

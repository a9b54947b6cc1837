"""Median evaluations of the preset `cma` and of pycma on the rotated ellipsoid, to 1e-10.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/evaluations.py
"""

import numpy as np
import runners
from timing import print_table

import esker
from esker_plugins.functions import rotated_ellipsoid

TARGET = 1e-10


def count_esker_evaluations(n, seed):
    options = {"strategy": "cma", "target": TARGET, "seed": seed, "vectorized": True}
    return esker.minimize(rotated_ellipsoid, np.full(n, 2.0), 0.5, **options).nfev


def count_pycma_evaluations(n, seed):
    options = {"verbose": -9, "seed": seed + 1, "ftarget": TARGET, "tolfun": 0}
    es = runners.import_pycma().CMAEvolutionStrategy(np.full(n, 2.0), 0.5, options)
    while not es.stop():
        points = es.ask()
        es.tell(points, rotated_ellipsoid(np.array(points)).tolist())
    return es.countevals


if __name__ == "__main__":
    rows = []
    for n, seed_count in ((10, 51), (40, 11), (100, 3)):
        esker_result, peer_result = (
            np.median([run(n, seed) for seed in range(seed_count)])
            for run in (count_esker_evaluations, count_pycma_evaluations)
        )
        rows.append(
            [
                n,
                seed_count,
                f"{esker_result:.0f}",
                f"{peer_result:.0f}",
                f"{esker_result / peer_result:.3f}",
            ]
        )
    print_table(["n", "seeds", "esker", "pycma", "ratio"], rows)

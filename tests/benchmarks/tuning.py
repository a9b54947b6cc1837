"""Optuna with esker's sampler and with its own CmaEsSampler, over 2000 trials in 10 variables.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/tuning.py [SEEDS]
"""

import sys
import time
from functools import partial

import numpy as np
import optuna
from timing import print_table

import esker
from esker_plugins.functions import FUNCTIONS

TRIAL_COUNT, FUNCTION_NAMES = 2000, ["rotated-ellipsoid", "rosenbrock", "rastrigin"]
SAMPLERS = {
    "esker, `auto`": esker.OptunaSampler,
    "esker, `cma`": partial(esker.OptunaSampler, "cma"),
    "`CmaEsSampler`": optuna.samplers.CmaEsSampler,
    "`RandomSampler`": optuna.samplers.RandomSampler,
}


def run_study(sampler, f, seed):
    shift = np.random.default_rng(seed).uniform(-2, 2, 10)
    study, start_time = optuna.create_study(sampler=sampler(seed=seed)), time.perf_counter()
    study.optimize(
        lambda t: f(shift + [t.suggest_float(k, -5, 5) for k in "abcdefghij"]), TRIAL_COUNT
    )
    return 1e3 * (time.perf_counter() - start_time) / TRIAL_COUNT, study.best_value


def main(seeds):
    rows = []
    for title, sampler in SAMPLERS.items():
        runs = np.array(
            [[run_study(sampler, FUNCTIONS[f], s) for s in seeds] for f in FUNCTION_NAMES]
        )
        values = np.median(runs[..., 1], axis=1)
        rows.append([title, f"{np.median(runs[..., 0]):.2f}", *(f"{v:.2g}" for v in values)])
    print_table(["median", "ms for each trial", *FUNCTION_NAMES], rows)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    main(range(int((sys.argv[1:] or [5])[0])))

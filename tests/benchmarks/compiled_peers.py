"""The C++ peers. They have no build for Python 3.15, so `peer_process` runs this as a script.

It must stay compatible with Python 3.12 and must not import esker. Each line of stdin is a JSON
request `[function name, *arguments]`, and each line of stdout is a JSON reply.
"""

import json
import os
import sys
from functools import partial

import numpy as np
from fcmaes import cmaescpp
from modcma import c_maes
from timing import time_generation


def run_fcmaes(f, n, popsize, generation_count):
    budget = popsize * generation_count
    cmaescpp.minimize(f, x0=np.ones(n), input_sigma=1.0, popsize=popsize, max_evaluations=budget)


def run_modcma(f, n, popsize, generation_count, adaptation="COVARIANCE"):
    modules = c_maes.parameters.Modules()
    modules.matrix_adaptation = getattr(c_maes.options.MatrixAdaptationType, adaptation)
    modules.active = adaptation == "COVARIANCE"
    settings = c_maes.parameters.Settings(
        n, modules, x0=np.ones(n), sigma0=1.0, lambda0=popsize, budget=popsize * generation_count
    )
    c_maes.ModularCMAES(c_maes.Parameters(settings)).run(f)


RUNNERS = {
    "fcmaes": run_fcmaes,
    "modcma": run_modcma,
    "modcma matrix": partial(run_modcma, adaptation="MATRIX"),
    "modcma cholesky": partial(run_modcma, adaptation="CHOLESKY"),
}


def time_peer(name, n, popsize, generation_count):
    """The objective and the clock are both in this process, so the pipe is not timed."""
    return time_generation(RUNNERS[name], n, popsize, generation_count)


def solve_with_modcma_ipop(x0, sigma0, budget, seed):
    c_maes.utils.set_seed(seed)
    modules = c_maes.parameters.Modules()
    modules.active, modules.restart_strategy = True, c_maes.options.RestartStrategy.IPOP
    settings = c_maes.Settings(len(x0), modules, x0=np.array(x0), sigma0=sigma0, budget=budget)
    c_maes.ModularCMAES(settings).run(evaluate_in_parent)


def evaluate_in_parent(x):
    print(json.dumps({"x": np.ravel(x).tolist()}), file=replies, flush=True)
    return json.loads(sys.stdin.readline())


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # output of the peers must not mix with the replies
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps({"result": globals()[name](*arguments)}), file=replies, flush=True)

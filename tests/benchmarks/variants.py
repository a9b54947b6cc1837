"""The presets of `esker_plugins.catalog.variants` beside a peer: median evaluations to a target.

Usage: python tests/benchmarks/variants.py [PRESET ...]
The peers are the packages crfmnes, evoalgos and evosax. Each gets the preset's default settings.
"""

import contextlib
import random
import sys
from functools import cache, partial

import numpy as np
from timing import TargetReached, print_table

import esker
from esker_plugins.functions import ellipsoid, rosenbrock, rotated_ellipsoid, sphere

START, BUDGET, SEED_COUNT = 3.0, 50_000, 11


def mild_ellipsoid(x):
    return x * x @ np.logspace(0, 1, len(x))


def run_esker(f, n, popsize, seed, preset):
    strategy = esker.compose(preset, terminator=[])  # as for the peers
    esker.minimize(f, np.full(n, START), 1.0, strategy=strategy, budget=BUDGET, seed=seed)


def run_crfmnes(f, n, popsize, seed):
    from crfmnes import CRFMNES

    mean = np.full((n, 1), START)
    peer = CRFMNES(n, lambda x: f(x[:, 0]), mean, 1.0, popsize, seed=seed)
    peer.use_constraint_violation = False
    peer.optimize(BUDGET // popsize)


def run_evoalgos(f, n, popsize, seed):
    from evoalgos.algo import CMSAES
    from evoalgos.individual import CMSAIndividual
    from optproblems import Problem

    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (the peer uses the global generator)
    parent_count = popsize // 4
    parents = [
        CMSAIndividual(parent_count, popsize, mutation_strength=1.0, genome=[START] * n)
        for _ in range(parent_count)
    ]
    problem = Problem(lambda x: f(np.array(x)), max_evaluations=BUDGET)
    CMSAES(problem, parents, parent_count, popsize, verbosity=0).run()


@cache
def create_evosax_peer(name, n, popsize):
    import jax
    import optax
    from evosax import algorithms

    jax.config.update("jax_enable_x64", True)
    optimizer = optax.adam(esker.compose("openai-es").mean.rate)
    peer = getattr(algorithms, name)(popsize, np.zeros(n), optimizer=optimizer)
    return jax.random.key, peer


def run_evosax(f, n, popsize, seed, name):
    create_key, peer = create_evosax_peer(name, n, popsize)
    parameters = peer.default_params
    state = peer.init(create_key(seed), np.full(n, START), parameters)
    for generation in range(BUDGET // popsize):
        key = create_key(seed * BUDGET + generation)
        points, state = peer.ask(key, state, parameters)
        values = np.array([f(x) for x in np.asarray(points)])
        state, _ = peer.tell(key, points, values, state, parameters)


# The peer's name and runner, n, and each function with its target. With a constant sigma of 1,
# the samples of openai-es stay near f = n on the sphere, so its targets are loose.
CASES = {
    "openai-es": (
        "evosax",
        partial(run_evosax, name="Open_ES"),
        100,
        {sphere: 80, mild_ellipsoid: 320},
    ),
    "pgpe": ("evosax", partial(run_evosax, name="PGPE"), 10, {sphere: 1e-2, mild_ellipsoid: 1e-2}),
    "cmsa-es": ("evoalgos", run_evoalgos, 10, {sphere: 1e-8, rotated_ellipsoid: 1e-8}),
    "cr-fm-nes": ("crfmnes", run_crfmnes, 40, {sphere: 1e-8, ellipsoid: 1e-8, rosenbrock: 1e-8}),
}


def count_evaluations(runner, f, target, n, popsize, seed):
    call_count = 0

    def evaluate_point(x):
        nonlocal call_count
        call_count += 1
        if (value := float(f(x))) < target:
            raise TargetReached
        return value

    with contextlib.suppress(TargetReached):
        runner(evaluate_point, n, popsize, seed)
        return np.inf
    return call_count


def main(*presets):
    rows = []
    for preset in presets or CASES:
        peer_name, run_peer, n, targets = CASES[preset]
        popsize = esker.Optimizer(np.ones(n), 1.0, strategy=preset).popsize
        for f, target in targets.items():
            own, peer = (
                np.median(
                    [
                        count_evaluations(run, f, target, n, popsize, seed)
                        for seed in range(SEED_COUNT)
                    ]
                )
                for run in (partial(run_esker, preset=preset), run_peer)
            )
            result = f"{own:.0f} / {peer:.0f}: **{own / peer:.2f}**"
            rows.append(
                [f"`{preset}`", peer_name, n, f.__name__.replace("_", " "), f"{target:g}", result]
            )
    print_table(["preset", "peer", "n", "function", "target", "esker / peer"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

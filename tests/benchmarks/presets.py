"""Each preset beside the Python peers that have it: time per generation, or evaluations.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/presets.py time|evaluations [PRESET ...]
"""

import contextlib
import sys
from functools import partial

import numpy as np
import runners
from runners import run_cmaes, run_pycma, run_pycma_restarts, run_pypop7
from timing import TargetReached, measure_min_times, print_table, time_generation

import esker
from esker_plugins.functions import ellipsoid, rastrigin, rotated_ellipsoid, sphere


def create_pypop_peer(variant, **options):
    return {"pypop7": partial(run_pypop7, variant=variant, **options)}


ROTATED, SEPARABLE = (sphere, rotated_ellipsoid), (sphere, ellipsoid)


def mild_ellipsoid(x):
    return x * x @ np.logspace(0, 1, len(x))


WELL_CONDITIONED = (sphere, mild_ellipsoid)

# For each preset: its peers, of which the first is the one for evaluations; two functions; and n.
PEERS = {
    "cma": ({"pycma": run_pycma, "cmaes": run_cmaes} | create_pypop_peer("es.CMAES"), ROTATED, 10),
    "mini-cma": ({"pycma": partial(run_pycma, CMA_active=False)}, ROTATED, 10),
    "sep-cma": (
        {"cmaes": partial(run_cmaes, variant="SepCMA")} | create_pypop_peer("es.SEPCMAES"),
        SEPARABLE,
        10,
    ),
    "dd-cma": (
        create_pypop_peer("es.DDCMA") | {"pycma": partial(run_pycma, CMA_diagonal_decoding=1)},
        (ellipsoid, rotated_ellipsoid),
        10,
    ),
    "ma-es": (create_pypop_peer("es.FMAES"), ROTATED, 10),
    "lm-ma-es": (create_pypop_peer("es.LMMAES"), WELL_CONDITIONED, 100),
    "csa-es": (
        {"pycma": partial(run_pycma, CMA_on=0)} | create_pypop_peer("es.CSAES"),
        WELL_CONDITIONED,
        10,
    ),
    "one-plus-one": (create_pypop_peer("es.RES"), WELL_CONDITIONED, 10),
    "one-plus-one-cma": (create_pypop_peer("es.OPOA2010"), ROTATED, 10),
    "xnes": (
        {"cmaes": partial(run_cmaes, variant="XNES")} | create_pypop_peer("nes.XNES"),
        ROTATED,
        10,
    ),
    "snes": (create_pypop_peer("nes.SNES"), SEPARABLE, 10),
    "diagonal-cem": (create_pypop_peer("cem.SCEM"), (), 10),
    "ipop-cma": ({"pycma": run_pycma_restarts}, (rotated_ellipsoid, rastrigin), 5),
    "bipop-cma": (
        {"pycma": partial(run_pycma_restarts, bipop=True)},
        (rotated_ellipsoid, rastrigin),
        5,
    ),
}


def get_default_popsize(preset, n):
    return esker.Optimizer(np.ones(n), 1.0, strategy=preset).popsize


def compare_times(preset, n):
    popsize = get_default_popsize(preset, n)
    esker_runner = {"esker": partial(runners.run_esker_minimize, strategy=preset)}
    timers = {
        name: partial(
            time_generation, runner, n, popsize, 200 if n <= 100 or name == "esker" else 20
        )
        for name, runner in (esker_runner | PEERS[preset][0]).items()
        if n <= 100 or name != "cmaes" or preset == "sep-cma"  # it would take minutes
    }
    times = measure_min_times(timers, repeat_count=5 if n <= 100 else 1)
    esker_result, peer = times.pop("esker"), min(times, key=times.get)
    return f"{esker_result:.0f} / {times[peer]:.0f} {peer}: **{times[peer] / esker_result:.1f}×**"


def measure_median_evaluations(runner, f, n, popsize, seed_count):
    """To 1e-8, from 3 in each variable with sigma0 = 1."""

    def count_evaluations(seed):
        call_count = 0

        def evaluate_point(x):
            nonlocal call_count
            call_count += 1
            if (value := float(f(np.asarray(x) + 2))) < 1e-8:
                raise TargetReached
            return value

        with contextlib.suppress(TargetReached):
            runner(evaluate_point, n, popsize, 200_000 // popsize, seed=seed)
            return np.inf
        return call_count

    return np.median([count_evaluations(seed) for seed in range(1, seed_count + 1)])


def compare_evaluations(preset, f):
    peers, _, n = PEERS[preset]
    esker_runner, peer = (
        partial(runners.run_esker_minimize, strategy=preset),
        next(iter(peers.values())),
    )
    seed_count, popsize = 101 if f is rastrigin else 21, get_default_popsize(preset, n)
    esker_result, peer_result = (
        measure_median_evaluations(run, f, n, popsize, seed_count) for run in (esker_runner, peer)
    )
    name, ratio = f.__name__.replace("_", " "), esker_result / peer_result
    return f"{name} {esker_result:.0f} / {peer_result:.0f}: **{ratio:.2f}**"


def main(metric, *presets):
    presets = presets or PEERS
    if metric == "time":
        dimensions = (10, 100, 1000)
        rows = [[f"`{name}`", *(compare_times(name, n) for n in dimensions)] for name in presets]
        print_table(["esker / fastest peer", *(f"n = {n}" for n in dimensions)], rows)
        return
    rows = [
        [f"`{name}`", next(iter(peers)), n, *(compare_evaluations(name, f) for f in functions)]
        for name, (peers, functions, n) in PEERS.items()
        if functions and name in presets
    ]
    print_table(["preset", "peer", "n", "esker / peer", "esker / peer"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Each library, run for a number of generations with its default termination criteria checked."""

import importlib
import warnings

import numpy as np

import esker


def import_pycma():
    with warnings.catch_warnings(action="ignore"):  # pycma warns if matplotlib is missing
        import cma
    return cma


def run_esker_minimize(f, n, popsize, generation_count, strategy="cma", seed=1, **options):
    budget = popsize * generation_count
    esker.minimize(f, np.ones(n), 1.0, strategy=strategy, budget=budget, seed=seed, **options)


def run_esker_ask_tell(f, n, popsize, generation_count, strategy="cma", **options):
    optimizer = esker.Optimizer(np.ones(n), 1.0, strategy=strategy, seed=1, **options)
    for _ in range(generation_count):
        points = optimizer.ask()
        optimizer.tell(points, [f(x) for x in points])
        if optimizer.done:
            break


def run_pycma(f, n, popsize, generation_count, **options):
    options = {"verbose": -9, "seed": 1, "popsize": popsize} | options
    es = import_pycma().CMAEvolutionStrategy(np.ones(n), 1.0, options)
    for _ in range(generation_count):
        points = es.ask()
        es.tell(points, [f(x) for x in points])
        if es.stop():
            break


def run_cmaes(f, n, popsize, generation_count, variant="CMA", seed=1, **options):
    import cmaes

    es = getattr(cmaes, variant)(np.ones(n), 1.0, seed=seed, population_size=popsize, **options)
    for _ in range(generation_count):
        points = [es.ask() for _ in range(popsize)]
        es.tell([(x, f(x)) for x in points])
        if es.should_stop():
            break


def run_pypop7(f, n, popsize, generation_count, variant, seed=1, **options):
    family, name = variant.split(".")
    module = importlib.import_module(f"pypop7.optimizers.{family}.{name.lower()}")
    bounds = {"lower_boundary": np.full(n, -1e9), "upper_boundary": np.full(n, 1e9)}
    options |= {"mean": np.ones(n), "x": np.ones(n), "sigma": 1.0, "seed_rng": seed}
    options |= {
        "max_function_evaluations": popsize * generation_count,
        "is_restart": False,
        "verbose": 0,
    }
    if popsize > 1:
        options["n_individuals"] = popsize
    if family == "cem":
        options["n_parents"] = popsize // 5
    getattr(module, name)({"fitness_function": f, "ndim_problem": n} | bounds, options).optimize()


def run_pycma_restarts(f, n, popsize, generation_count, seed=1, **options):
    cma_options = {"verbose": -9, "seed": seed, "maxfevals": popsize * generation_count}
    import_pycma().fmin2(f, np.ones(n), 1.0, cma_options, restarts=9, **options)

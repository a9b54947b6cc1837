"""Evaluations to 1e-8 on mixed problems, beside CMAwM and CatCMAwM of cmaes.

Usage: python tests/benchmarks/mixed.py [STRATEGY]
"""

import contextlib
import sys
from functools import partial

import cmaes
import numpy as np
from timing import TargetReached, print_table

import esker

SEED_COUNT, BUDGET, CHOICE_COUNT = 11, 30_000, 5


def evaluate_ellipsoid(v):
    return v * v @ np.logspace(0, 6, len(v))


def evaluate_coupled(x, z, c):
    """Each choice moves the best x, and the integers are coupled to it."""
    return np.sum((x - 0.2 * c) ** 2) + np.sum((z - 1 - 0.5 * x) ** 2) + np.count_nonzero(c)


# f(x, z, c), its counts of reals, integers and choices, and the range of z.
PROBLEMS = {
    "sphere, integers": (lambda x, z, c: x @ x + z @ z, 10, 10, 0, (-10, 10)),
    "ellipsoid, integers last": (
        lambda x, z, c: evaluate_ellipsoid(np.r_[x, z]),
        10,
        10,
        0,
        (-10, 10),
    ),
    "ellipsoid, integers first": (
        lambda x, z, c: evaluate_ellipsoid(np.r_[z, x]),
        10,
        10,
        0,
        (-10, 10),
    ),
    "sphere, one-max": (lambda x, z, c: x @ x + np.sum(1 - z), 10, 10, 0, (0, 1)),
    "sphere, leading ones": (lambda x, z, c: x @ x + 10 - np.cumprod(z).sum(), 10, 10, 0, (0, 1)),
    "sphere, choices": (lambda x, z, c: x @ x + np.count_nonzero(c), 5, 0, 5, None),
    "sphere, all three": (lambda x, z, c: x @ x + z @ z + np.count_nonzero(c), 4, 4, 4, (-3, 3)),
    "ellipsoid, all three": (
        lambda x, z, c: evaluate_ellipsoid(np.r_[x, z]) + np.count_nonzero(c),
        *(4, 4, 4, (-3, 3)),
    ),
    "coupled, all three": (evaluate_coupled, 3, 3, 3, (-3, 3)),
}


def solve_with_esker(strategy, f, start, real_count, choice_count, integer_range, seed):
    variables = [esker.Float(-10, 10)] * real_count + [esker.Int(*integer_range or (0, 0))] * (
        len(start) - real_count
    )
    variables += [esker.Choice(range(CHOICE_COUNT))] * choice_count

    def evaluate_point(point):
        x, z, c = np.split(np.array(list(point.values()), dtype=float), [real_count, len(start)])
        return f(x, z, c)

    space = {f"v{j}": variable for j, variable in enumerate(variables)}
    x0 = dict(zip(space, start, strict=False))
    esker.minimize(
        evaluate_point, x0, 1.0, space=space, strategy=strategy, budget=BUDGET, seed=seed
    )


def solve_with_cmawm(f, start, real_count, choice_count, integer_range, seed):
    integer_count = len(start) - real_count
    bounds = np.array([(-10, 10)] * real_count + [integer_range] * integer_count, dtype=float)
    optimizer = cmaes.CMAwM(
        start, 1.0, bounds, np.r_[np.zeros(real_count), np.ones(integer_count)], seed=seed
    )
    while optimizer.generation * optimizer.population_size < BUDGET and not optimizer.should_stop():
        asked = [optimizer.ask() for _ in range(optimizer.population_size)]
        optimizer.tell([(raw, f(x[:real_count], x[real_count:], ())) for x, raw in asked])


def solve_with_catcmawm(f, start, real_count, choice_count, integer_range, seed):
    integer_count = len(start) - real_count
    z_space = (
        [list(range(integer_range[0], integer_range[1] + 1))] * integer_count
        if integer_count
        else None
    )
    c_space = [CHOICE_COUNT] * choice_count or None
    optimizer = cmaes.CatCMAwM(
        [[-10, 10]] * real_count, z_space, c_space, mean=start, sigma=1.0, seed=seed
    )
    optimizer._C = np.eye(len(start))  # the same first steps; it would scale them by the ranges
    while optimizer.generation * optimizer.population_size < BUDGET and not optimizer.should_stop():
        asked = [optimizer.ask() for _ in range(optimizer.population_size)]
        optimizer.tell(
            [(s, f(s.x, s.z, s.c.argmax(axis=1) if choice_count else ())) for s in asked]
        )


def measure_median_evaluations(solver, name):
    function, real_count, integer_count, choice_count, integer_range = PROBLEMS[name]
    counts = []
    for seed in range(1, SEED_COUNT + 1):
        rng, values = np.random.default_rng(seed), []

        def f(x, z, c, values=values):
            values.append(function(x, z, np.array(c)))
            if values[-1] < 1e-8:
                raise TargetReached
            return values[-1]

        start = np.r_[
            rng.uniform(1, 3, real_count),
            rng.integers(*integer_range, integer_count, endpoint=True) if integer_count else [],
        ]
        counts.append(np.inf)
        with contextlib.suppress(TargetReached):
            solver(f, start, real_count, choice_count, integer_range, seed)
            continue
        counts[-1] = len(values)
    return np.median(counts)


def measure_problem(name, strategy):
    esker_result = measure_median_evaluations(partial(solve_with_esker, strategy), name)
    cmawm_result = (
        np.inf if PROBLEMS[name][3] else measure_median_evaluations(solve_with_cmawm, name)
    )
    catcmawm_result = measure_median_evaluations(solve_with_catcmawm, name)
    cells = (
        f"{count:.0f}".replace("inf", "–")
        for count in (esker_result, cmawm_result, catcmawm_result)
    )
    return [name, *cells, f"{esker_result / min(cmawm_result, catcmawm_result):.2f}"]


if __name__ == "__main__":
    rows = [measure_problem(name, (sys.argv[1:] or ["cma"])[0]) for name in PROBLEMS]
    print_table(["median", "esker", "CMAwM", "CatCMAwM", "over the better"], rows)

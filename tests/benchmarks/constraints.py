"""Evaluations to a feasible point within 1e-5 of the optimum, beside pycma's fmin_con2.

Usage: python tests/benchmarks/constraints.py [STRATEGY]
"""

import contextlib
import sys
import warnings
from functools import partial
from pathlib import Path

import cma
import numpy as np
from timing import TargetReached, print_table

import esker

sys.path.append(str(Path(__file__).parent.parent))
from constrained_problems import PROBLEMS

SEED_COUNT, BUDGET, TOLERANCE = 11, 20_000, 1e-4


def evaluate_inequalities(problem, x):
    """All as inequalities, for the feasibility test and for pycma, which takes no others."""
    residuals = np.ravel(problem.h(x)) if problem.h else np.empty(0)
    return [
        *(problem.g(x) if problem.g else ()),
        *(residuals - TOLERANCE),
        *(-residuals - TOLERANCE),
    ]


def solve_with_esker(strategy, problem, f, seed):
    constraints = {
        "constraints": problem.g,
        "equalities": problem.h,
        "equality_tolerance": TOLERANCE,
    }
    esker.minimize(
        f, bounds=problem.bounds, **constraints, strategy=strategy, budget=BUDGET, seed=seed
    )


def solve_with_pycma(problem, f, seed):
    """In the unit cube, so that it has the same start and first steps."""
    lower, upper = np.transpose(problem.bounds)
    options = {"bounds": [0, 1], "maxfevals": BUDGET, "seed": seed, "verbose": -9}
    cma.fmin_con2(
        lambda u: f(lower + u * (upper - lower)),
        np.full(len(lower), 0.5),
        0.25,
        lambda u: evaluate_inequalities(problem, lower + u * (upper - lower)),
        options=options | {"tolstagnation": 0, "tolfun": 0, "tolfunhist": 0},
    )


def count_evaluations(solver, problem, seed):
    call_count = 0

    def f(x):
        nonlocal call_count
        call_count += 1
        value = problem.f(x)
        if (
            value <= problem.optimum + 1e-5 * abs(problem.optimum)
            and max(evaluate_inequalities(problem, x)) <= 0
        ):
            raise TargetReached
        return value

    with contextlib.suppress(TargetReached):
        solver(problem, f, seed)
        return np.inf
    return call_count


def measure_problem(name, strategy):
    cells, medians = [], []
    for solver in (partial(solve_with_esker, strategy), solve_with_pycma):
        counts = np.array(
            [count_evaluations(solver, PROBLEMS[name], s) for s in range(1, SEED_COUNT + 1)]
        )
        solved = counts[counts < np.inf]
        medians.append(np.median(solved) if len(solved) else np.nan)
        cells.append(f"{medians[-1]:.0f} ({len(solved)})".replace("nan", "–"))
    return [name, *cells, f"{medians[0] / medians[1]:.2f}".replace("nan", "–")]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [measure_problem(name, (sys.argv[1:] or ["cma"])[0]) for name in PROBLEMS]
    print_table([f"median (solved of {SEED_COUNT})", "esker", "pycma", "ratio"], rows)

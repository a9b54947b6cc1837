"""`auto` at budgets of 100 n evaluations, beside scipy's local solvers and pycma.

Each cell is the median number of evaluations to a feasible point that closes all but 1e-4 of the
gap between f(x0) and the optimum. All solvers get the same random starts and scales.

Usage: python tests/benchmarks/small_budget.py [SEEDS]
"""

import contextlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from runners import import_pycma
from scipy.optimize import Bounds, NonlinearConstraint, least_squares, minimize
from timing import TargetReached, print_table

import esker
from esker_plugins import functions

sys.path.append(str(Path(__file__).parent.parent))
from constrained_problems import PROBLEMS as CONSTRAINED_PROBLEMS

BUDGET_PER_VARIABLE, RELATIVE_GAP, FEASIBILITY_TOLERANCE = 100, 1e-4, 1e-6
TIMES = np.linspace(0, 4, 25)


class Problem(NamedTuple):
    f: Callable | None
    bounds: list
    optimum: float = 0.0
    g: Callable | None = None
    h: Callable | None = None
    residuals: Callable | None = None


class BudgetExhausted(BaseException):
    """Ends a run from inside the objective."""


def create_fit(model, parameters, bounds):
    data = model(*parameters)
    return Problem(None, bounds, residuals=lambda x: model(*x) - data)


def compute_two_decays(a, b, c, d):
    return a * np.exp(-b * TIMES) + c * np.exp(-d * TIMES)


def compute_logistic_growth(capacity, rate, midpoint):
    return capacity / (1 + np.exp(-rate * (TIMES - midpoint)))


def compute_damped_wave(amplitude, damping, frequency, phase):
    return amplitude * np.exp(-damping * TIMES) * np.cos(frequency * TIMES + phase)


PROBLEMS = {
    "rotated ellipsoid, n = 6": Problem(functions.rotated_ellipsoid, [(-3, 6)] * 6),
    "Rosenbrock, n = 4": Problem(functions.rosenbrock, [(-3, 4)] * 4),
    "cone, n = 5": Problem(lambda x: np.hypot(x[0], 10 * np.linalg.norm(x[1:])), [(-3, 6)] * 5),
    "max norm, n = 4": Problem(lambda x: abs(x).max(), [(-3, 6)] * 4),
    "Ackley, n = 4": Problem(functions.ackley, [(-10, 25)] * 4),
    **{
        name: Problem(*CONSTRAINED_PROBLEMS[name])
        for name in ("box beam", "spring", "g04", "g06", "g07", "g09", "g10", "g11", "g15")
    },
    "fit: two decays": create_fit(compute_two_decays, (3, 2.5, 1, 0.3), [(0, 8)] * 4),
    "fit: logistic growth": create_fit(
        compute_logistic_growth, (900, 3, 1.5), [(0, 3000), (0, 10), (0, 4)]
    ),
    "fit: damped wave": create_fit(
        compute_damped_wave, (2, 0.4, 3, 0.5), [(0, 5), (0, 2), (1, 6), (-2, 2)]
    ),
}


class CountingProblem:
    """The problem in the unit cube. A point counts once, however many outputs are requested."""

    def __init__(self, problem, seed):
        self.problem, self.seed, self.results = problem, seed, {}
        self.n = len(problem.bounds)
        self.start = np.random.default_rng(seed).uniform(0.2, 0.8, self.n)
        self.budget = BUDGET_PER_VARIABLE * self.n
        self.first = self.compute_outputs(self.start)
        self.target = problem.optimum + RELATIVE_GAP * abs(self.first[0] - problem.optimum)

    def compute_outputs(self, u):
        """Return the value, the inequalities, the equalities and the residuals."""
        problem, (lower, upper) = self.problem, np.transpose(self.problem.bounds)
        x = lower + np.clip(u, 0, 1) * (upper - lower)
        g, h, r = (np.ravel(each(x) if each else []) for each in problem[3:])
        return float(problem.f(x) if problem.f else r @ r), g, h, r

    def evaluate(self, u):
        if (key := tuple(u)) not in self.results:
            if len(self.results) == self.budget:
                raise BudgetExhausted
            value, g, h, _ = self.results[key] = self.compute_outputs(u)
            if value <= self.target and max([0, *g, *abs(h)]) <= FEASIBILITY_TOLERANCE:
                raise TargetReached
        return self.results[key]

    def iterate_starts(self):
        """Local solvers restart from random points until the budget is used up."""
        yield self.start
        yield from np.random.default_rng([self.seed, 1]).random((self.budget, self.n))


def solve_with_esker(counter):
    def f(u):
        value, g, h, r = counter.evaluate(u)
        if len(r):
            return esker.Evaluation(residuals=r)
        return esker.Evaluation(value, constraints=g, equalities=h)

    esker.minimize(f, counter.start, 0.25, bounds=(0, 1), budget=counter.budget, seed=counter.seed)


def solve_with_scipy(counter, method, options):
    constraints = [
        NonlinearConstraint(lambda u, column=column: counter.evaluate(u)[column], lower, 0)
        for column, lower in ((1, -np.inf), (2, 0))
        if len(counter.first[column])
    ]
    for start in counter.iterate_starts():
        minimize(
            lambda u: counter.evaluate(u)[0],
            start,
            method=method,
            bounds=Bounds(np.zeros(counter.n), np.ones(counter.n)),
            constraints=constraints,
            options=options,
        )


def solve_with_least_squares(counter):
    for start in counter.iterate_starts():
        least_squares(lambda u: counter.evaluate(u)[3], start, bounds=(0, 1))


def solve_with_pycma(counter):
    def compute_constraints(u):
        _, g, h, _ = counter.evaluate(u)
        return [*g, *(h - FEASIBILITY_TOLERANCE), *(-h - FEASIBILITY_TOLERANCE)]

    cma, options = import_pycma(), {"bounds": [0, 1], "seed": counter.seed, "verbose": -9}
    arguments = lambda u: counter.evaluate(u)[0], counter.start, 0.25
    if counter.problem.g or counter.problem.h:
        cma.fmin_con2(*arguments, compute_constraints, options=options)
    else:
        cma.fmin2(*arguments, options, restarts=9)


SOLVERS = {
    "`auto`": solve_with_esker,
    "COBYLA": lambda counter: solve_with_scipy(counter, "COBYLA", {"rhobeg": 0.25, "tol": 1e-8}),
    "COBYQA": lambda counter: solve_with_scipy(
        counter, "COBYQA", {"initial_tr_radius": 0.25, "final_tr_radius": 1e-8}
    ),
    "`least_squares`": solve_with_least_squares,
    "pycma": solve_with_pycma,
}


def count_evaluations(solver, problem, seed):
    counter = CountingProblem(problem, seed)
    try:
        with contextlib.suppress(BudgetExhausted):
            solver(counter)
    except TargetReached:
        return len(counter.results)
    return np.inf


def measure_problem(name, seed_count):
    medians, problem = {}, PROBLEMS[name]
    for label, solver in SOLVERS.items():
        if solver is not solve_with_least_squares or problem.residuals:
            seeds = range(1, seed_count + 1)
            medians[label] = np.median([count_evaluations(solver, problem, s) for s in seeds])
    cells = {label: f"{median:.0f}".replace("inf", "–") for label, median in medians.items()}
    winner = min(medians, key=medians.get)
    if medians[winner] < np.inf:
        cells[winner] = f"**{cells[winner]}**"
    return [name, *(cells.get(label, "") for label in SOLVERS)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seed_count = int((sys.argv[1:] or [5])[0])
    rows = [measure_problem(name, seed_count) for name in PROBLEMS]
    print_table([f"median of {seed_count}", *SOLVERS], rows)

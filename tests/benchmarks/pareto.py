"""Compare the searches for several objectives with pycomocma and pymoo, on pairs of bbob functions.

    python tests/benchmarks/pareto.py --dimension 5 --pairs 1,2 1,8 8,14 1,15
    python tests/benchmarks/pareto.py --scaling

It needs ioh, pymoo and comocma. The hypervolume is that of all evaluated points, with the two
optima scaled to (0, 1) and (1, 0) and the reference (1.1, 1.1). "Evaluations to match" is the
count at which a solver comes within 0.1% of the final hypervolume of pycomocma.
"""

import argparse
import contextlib
import time

import ioh
import moocore
import numpy as np

import esker

KERNEL_COUNT = 11
SIGMA0 = 2.0


class BudgetExhausted(BaseException):
    pass


class ScaledPair:
    def __init__(self, function_ids, n, budget):
        self.functions = [ioh.get_problem(f, 1 + i, n) for i, f in enumerate(function_ids)]
        first, second = self.functions
        self.ideal = np.array([first.optimum.y, second.optimum.y])
        self.ranges = np.array([first(second.optimum.x), second(first.optimum.x)]) - self.ideal
        self.budget, self.rows = budget, []

    def __call__(self, x):
        if len(self.rows) == self.budget:
            raise BudgetExhausted
        self.rows.append((np.array([f(x) for f in self.functions]) - self.ideal) / self.ranges)
        return self.rows[-1]

    def compute_hypervolume(self, count=None):
        return moocore.hypervolume(self.rows[:count], ref=1.1)

    def count_evaluations(self, hypervolume):
        counts = np.geomspace(10, len(self.rows), 150).round().astype(int)
        return next((k for k in counts if self.compute_hypervolume(k) >= hypervolume), "never")


def run_esker(f, x0, seed, strategy, reference=None):
    objectives = {name: {"direction": "min", "reference": reference} for name in "ab"}
    esker.minimize(
        f,
        x0,
        SIGMA0,
        bounds=(-5, 5),
        objectives=objectives if reference else 2,
        strategy=strategy,
        budget=f.budget,
        seed=seed,
    )


def run_pycomocma(f, x0, seed):
    import comocma

    np.random.seed(seed)  # noqa: NPY002 (pycma uses the global generator)
    options = {"bounds": [-5, 5], "verbose": -9, "verb_log": 0, "seed": np.nan}
    kernels = comocma.get_cmas(KERNEL_COUNT * [list(x0)], SIGMA0, inopts=options)
    search = comocma.Sofomore(kernels, [1.1, 1.1], opts={"archive": False, "verb_log": 0})
    while not search.stop():
        points = search.ask()
        search.tell(points, [f(x).tolist() for x in points])


def run_pymoo(f, x0, seed, name):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.algorithms.moo.sms import SMSEMOA
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    class PymooProblem(Problem):
        def _evaluate(self, points, out):
            out["F"] = np.array([f(x) for x in points])

    problem = PymooProblem(n_var=len(x0), n_obj=2, xl=-5, xu=5)
    algorithm = {"nsga2": NSGA2, "sms": SMSEMOA}[name]()
    minimize(problem, algorithm, ("n_eval", f.budget), seed=seed)


SOLVERS = {
    "pycomocma": run_pycomocma,
    "como-cma": lambda *arguments: run_esker(*arguments, "como-cma", 1.1),  # as pycomocma's
    "mo-cma": lambda *arguments: run_esker(*arguments, "mo-cma"),
    "auto": lambda *arguments: run_esker(*arguments, "auto"),
    "NSGA-II": lambda *arguments: run_pymoo(*arguments, "nsga2"),
    "SMS-EMOA": lambda *arguments: run_pymoo(*arguments, "sms"),
}


def compare_solvers(pairs, n, solver_names, seed):
    print("| Pair | Solver | Hypervolume | Evaluations to match | µs per evaluation |")
    print("| --- | --- | --- | --- | --- |")
    x0 = np.random.default_rng(seed).uniform(-4, 4, n)
    for pair in pairs:
        target = None
        for name in solver_names:
            f, start = ScaledPair(map(int, pair.split(",")), n, 5000 * n), time.process_time()
            with contextlib.suppress(BudgetExhausted):
                SOLVERS[name](f, x0, seed)
            microseconds = 1e6 * (time.process_time() - start) / len(f.rows)
            hypervolume = f.compute_hypervolume()
            target = 0.999 * hypervolume if name == "pycomocma" else target
            count = f.count_evaluations(target) if target else ""
            print(
                f"| {pair} | {name} | {hypervolume:.5f} | {count} | {microseconds:.0f} |",
                flush=True,
            )


def measure_scaling(strategy):
    """Print the µs per evaluation in each fifth of 100,000 evaluations, and the front's size."""
    times = []

    def evaluate(x):
        times.append(time.process_time())
        return [x @ x, (x - 1) @ (x - 1)]

    result = esker.minimize(
        evaluate, [3.0, -2.0], 1.0, objectives=2, strategy=strategy, budget=100_000, seed=1
    )
    durations = [f"{1e6 * np.diff(each).mean():.0f}" for each in np.array_split(times, 5)]
    print(f"| {strategy} | {', '.join(durations)} | {len(result.fun)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="+", default=["1,2", "1,8", "8,14", "1,15"])
    parser.add_argument("--dimension", type=int, default=5)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scaling", action="store_true", help=measure_scaling.__doc__)
    arguments = parser.parse_args()
    if not arguments.scaling:
        compare_solvers(arguments.pairs, arguments.dimension, arguments.solvers, arguments.seed)
        return
    for strategy in ("auto", "como-cma", "mo-cma"):
        if strategy in arguments.solvers:
            measure_scaling(strategy)


if __name__ == "__main__":
    main()

"""`auto` on bbob: beside the peers, or beside itself without each of its parts.

Usage: python tests/benchmarks/bbob.py peers|ablation|overhead N [SEEDS]
"""

import contextlib
import io
import sys
import time
import warnings
from functools import partial

import numpy as np
from peer_process import find_peer_interpreter, start_peer_process
from timing import print_table
lazy import nevergrad
lazy from scipy.optimize import differential_evolution, minimize

import esker
from esker_runtime.benchmarking.problems import create_bbob_problems
from esker_runtime.benchmarking.running import run_benchmark
from esker_runtime.benchmarking.scores import compute_speedup
from esker_runtime.benchmarking.solvers import create_pycma_solver, create_solver
from esker_runtime.benchmarking.targets import tabulate_runs


def solve_with_modcma(interpreter, f, problem):
    arguments = problem.x0.tolist(), problem.sigma0, 2 * problem.budget, problem.seed
    with start_peer_process(interpreter) as call_peer:
        call_peer("solve_with_modcma_ipop", *arguments, objective=f)


def solve_with_ngopt(f, problem):
    # Nevergrad 1.0.12 calls float() on one-element arrays, which numpy 2.5 rejects.
    nevergrad.optimization.metamodel.float = lambda value: float(np.asarray(value).item())
    variables = nevergrad.p.Array(init=problem.x0).set_mutation(sigma=problem.sigma0)
    variables.random_state.seed(problem.seed)
    optimizer = nevergrad.optimizers.NGOpt(variables, budget=problem.budget)
    for _ in range(problem.budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, f(candidate.value))


def solve_with_differential_evolution(f, problem):
    differential_evolution(f, [(-5, 5)] * problem.n, x0=problem.x0, rng=problem.seed, tol=0)


def solve_with_nelder_mead(f, problem):
    """Restarted, with a first simplex of the size sigma0."""
    rng, start = np.random.default_rng(problem.seed), problem.x0
    while True:
        simplex = start + problem.sigma0 * np.eye(problem.n + 1, problem.n)
        options = {"initial_simplex": simplex, "adaptive": True, "xatol": 1e-9, "fatol": 1e-10}
        minimize(f, start, method="Nelder-Mead", options=options | {"maxfev": problem.budget})
        start = rng.uniform(-4, 4, problem.n)


def solve_silently(solver, f, problem):
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        solver(f, problem)


def create_auto_solver(**changes):
    return create_solver(esker.compose("auto", **changes))


PEERS = {
    "pycma IPOP": create_pycma_solver("pycma-ipop"),
    "pycma BIPOP": create_pycma_solver("pycma-bipop"),
    "pycma lq": create_pycma_solver("pycma-lq"),
    "Nevergrad NGOpt": solve_with_ngopt,
    "scipy DE": solve_with_differential_evolution,
    "scipy Nelder-Mead": solve_with_nelder_mead,
}
CMA = esker.compose("cma")
ABLATIONS = {
    "the model-based search": create_auto_solver(model=None),
    "the first descent, and all later ones": create_auto_solver(opening=None),
    "the later descents": create_auto_solver(opening={"share": 0, "leading_share": 0}),
    "the first descent's trial": create_auto_solver(opening={"trial": 0}),
    "the doubled first popsize": create_auto_solver(opening={"growth": 1}),
    "the sweep": create_auto_solver(sweep=None),
    "the surrogate": create_auto_solver(surrogate=None),
    "mirrored, orthogonal samples": create_auto_solver(sampler="gaussian"),
    "annealing": create_auto_solver(guard=CMA.guard),
}


def compare_solvers(others, n, seed_count):
    solvers = {"auto": create_auto_solver()} | {
        name: partial(solve_silently, solver) for name, solver in others.items()
    }
    problems = create_bbob_problems(range(1, 25), n, range(1, seed_count + 1), 1000 * n)
    groups, rows = tabulate_runs(run_benchmark(solvers, problems, worker_count=2)), []
    for name in solvers:
        speedup = "{:.2f} ({:.2f} to {:.2f})".format(*compute_speedup(groups, "auto", name))
        reached_fraction = np.mean([np.isfinite(group.hits[name]).mean() for group in groups])
        speedups = {group.name: compute_speedup([group], "auto", name)[0] for group in groups}
        losses = ", ".join(f"{f} {ratio:.1f}" for f, ratio in speedups.items() if ratio < 0.85)
        wins = [
            f"{f} {speedups[f]:.1f}" for f in sorted(speedups, key=speedups.get, reverse=True)[:3]
        ]
        cells = ["", "", ""] if name == "auto" else [speedup, ", ".join(wins), losses]
        rows.append([name, f"{reached_fraction:.0%}", *cells])
    header = ["targets met", "speed-up of `auto`", "most on", "where `auto` loses"]
    print_table([f"n = {n}", *header], rows)


def compare_with_peers(n, seed_count):
    interpreter = find_peer_interpreter()
    compiled = {"modcma IPOP": partial(solve_with_modcma, interpreter)} if interpreter else {}
    compare_solvers(PEERS | compiled, n, seed_count)


def measure_overhead(n, _):
    """Microseconds for each evaluation, without the function's own."""
    solvers = {"`auto`": create_auto_solver(), "`lq-cma`": create_solver(esker.compose("lq-cma"))}
    solvers |= {"pycma lq": partial(solve_silently, PEERS["pycma lq"])} if n <= 20 else {}
    problems, rows = create_bbob_problems([8, 10, 15, 17, 21], n, [1], min(300 * n, 10_000)), []
    for name, solver in solvers.items():
        rows.append([name, *(f"{time_evaluation(solver, problem):.0f}" for problem in problems)])
    print_table([f"µs at n = {n}", *(problem.name for problem in problems)], rows)


def time_evaluation(solver, problem):
    function, intervals, return_times = problem.create_objective(), [], []

    def f(x):
        intervals.extend(time.perf_counter() - return_time for return_time in return_times)
        if len(intervals) >= problem.budget:
            raise SystemExit
        value = function(x)
        return_times[:] = [time.perf_counter()]
        return value

    with contextlib.suppress(SystemExit):
        solver(f, problem)
    return 1e6 * np.mean(intervals)


if __name__ == "__main__":
    commands = {"peers": compare_with_peers, "ablation": partial(compare_solvers, ABLATIONS)}
    commands.get(sys.argv[1], measure_overhead)(int(sys.argv[2]), int((sys.argv[3:] or [5])[0]))

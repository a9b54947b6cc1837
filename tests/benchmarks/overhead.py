"""Microseconds per generation of the preset `cma`, beside its peers.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/overhead.py [N ...]
"""

import sys
from functools import partial

import runners
from peer_process import find_peer_interpreter, start_peer_process
from timing import measure_min_times, print_table, time_generation

from esker import compute_default_popsize

ESKER_RUNNERS = {
    "esker, minimize": runners.run_esker_minimize,
    "esker, ask/tell": runners.run_esker_ask_tell,
}
PYTHON_PEERS = {"cma": runners.run_pycma, "cmaes": runners.run_cmaes}
COMPILED_PEERS = {"fcmaes (C++)": "fcmaes", "modcma (C++)": "modcma"}


def measure_overhead(n, call_peer):
    def create_timer(name, runner):
        # 200 generations include several lazy factorisations. cmaes factors in every
        # generation, so a few generations suffice for it.
        generation_count = 4 if name == "cmaes" and n > 100 else 200
        return partial(time_generation, runner, n, compute_default_popsize(n), generation_count)

    timers = {
        name: create_timer(name, runner) for name, runner in (ESKER_RUNNERS | PYTHON_PEERS).items()
    }
    if call_peer:
        for name, peer in COMPILED_PEERS.items():
            timers[name] = partial(call_peer, "time_peer", peer, n, compute_default_popsize(n), 200)
    return measure_min_times(
        timers, repeat_count=40 if n <= 10 else 15 if n <= 40 else 7 if n <= 200 else 2
    )


def main(dimensions):
    with start_peer_process(find_peer_interpreter()) as call_peer:
        columns = [measure_overhead(n, call_peer) for n in dimensions]
    rows = [[name, *(f"{times[name]:.1f}" for times in columns)] for name in columns[0]]
    for title, peers in (("Python peer", PYTHON_PEERS), ("C++ peer", COMPILED_PEERS)):
        if not peers.keys() <= columns[0].keys():
            continue
        ratios = [
            min(map(times.get, peers)) / max(map(times.get, ESKER_RUNNERS)) for times in columns
        ]
        rows.append([f"**faster {title} / slower esker**", *(f"**{r:.1f}×**" for r in ratios)])
    print_table(["n", *dimensions], rows)


if __name__ == "__main__":
    main([int(n) for n in sys.argv[1:]] or [2, 10, 40, 100, 200, 1000])

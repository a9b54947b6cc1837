"""Print evosax's microseconds per generation and run, under `jit` and `vmap`, in float32.

`batch.py` runs this in an interpreter that has evosax. It must not import esker.
Usage: python batch_peer.py STRATEGY RUN_COUNT N POPSIZE GENERATION_COUNT
"""

import sys
import time

import jax
import jax.numpy as jnp
from evosax.algorithms import CMA_ES, Sep_CMA_ES


def time_evosax(strategy, run_count, n, popsize, generation_count):
    algorithm = {"cma": CMA_ES, "sep-cma": Sep_CMA_ES}[strategy](popsize, jnp.zeros(n))
    parameters, keys = algorithm.default_params, jax.random.split(jax.random.key(0), run_count)
    states = jax.vmap(lambda key: algorithm.init(key, jnp.ones(n), parameters))(keys)

    @jax.jit
    @jax.vmap
    def run_generation(key, state):
        key, ask_key, tell_key = jax.random.split(key, 3)
        points, state = algorithm.ask(ask_key, state, parameters)
        values = points[:, 0] ** 2 + points[:, 1] ** 2
        return key, algorithm.tell(tell_key, points, values, state, parameters)[0]

    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    durations = []
    for count in (2, *[generation_count] * 3):  # the first call compiles
        start, carry = clock(), (keys, states)
        for _ in range(count):
            carry = run_generation(*carry)
        jax.block_until_ready(carry)
        durations.append((clock() - start) / count)
    return 1e6 * min(durations[1:]) / run_count


if __name__ == "__main__":
    print(time_evosax(sys.argv[1], *map(int, sys.argv[2:])))

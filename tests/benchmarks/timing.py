"""Shared by the benchmarks: a zero-cost objective, timers and a Markdown table."""

import itertools
import time

import numpy as np


class TargetReached(BaseException):
    """Ends a run from inside the objective."""


class ZeroCostObjective:
    """Random values that drift downwards, so that no optimiser terminates early.

    The clock starts at the first call, which leaves every optimiser's set-up out.
    """

    def __init__(self, call_count):
        noise = np.random.default_rng(0).random(call_count + 1000)
        self.values = iter((noise - 1e-3 * np.arange(len(noise))).tolist())
        self.value_count = len(noise)
        self.start_time = None

    def create_function(self):
        def start_clock():
            self.start_time = time.perf_counter()
            yield from ()

        get_next_value = itertools.chain(start_clock(), self.values).__next__
        return lambda x: get_next_value()

    def compute_microseconds_per_call(self):
        elapsed = time.perf_counter() - self.start_time
        return 1e6 * elapsed / (self.value_count - self.values.__length_hint__())


def time_generation(runner, n, popsize, generation_count):
    """Microseconds for a generation of `runner(f, n, popsize, generations)`."""
    objective = ZeroCostObjective(popsize * (generation_count + 2))
    runner(objective.create_function(), n, popsize, generation_count)
    return objective.compute_microseconds_per_call() * popsize


def measure_min_times(timers, repeat_count):
    """Return each timer's minimum. They are interleaved, so that load affects all equally."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(repeat_count)]
    return {name: min(times[name] for times in samples) for name in timers}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")

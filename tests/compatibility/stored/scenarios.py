"""The runs in the format-1 fixtures. Only documented names are used, so any version can run it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import esker


class Scenario(NamedTuple):
    make_objective: Callable
    options: dict
    is_at_checkpoint: Callable
    has_pending_points: bool = False


@esker.part
class ShrinkOnFailure:
    """A third party's step-size rule with a field, state and a random stream."""

    growth: float = esker.fields.number(1.1, "The factor after a new best value.", above=1)

    @esker.hookimpl
    def start(self):
        self.best = np.inf

    @esker.hookimpl
    def update_step_size(self, sigma, values, rng):
        if values[0] < self.best:
            self.best = values[0]
            return sigma * self.growth
        return sigma * rng.uniform(0.7, 1)


def make_rosenbrock():
    return lambda x: float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def make_rastrigin():
    return lambda x: float(np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x))) + x[0] * x[1])


def make_sphere():
    return lambda x: float(np.sum((x - 0.5) ** 2))


def make_noisy_sphere():
    rng = np.random.default_rng(0)
    return lambda x: float(np.sum((x - 0.5) ** 2) + 0.1 * rng.normal())


def make_mixed():
    return lambda p: math.log(p["rate"] / 0.01) ** 2 + (p["layers"] - 3) ** 2 + (p["act"] != "tanh")


def make_simulator():
    def simulate(x):
        if x[1] > 2.2:
            return esker.Evaluation(math.nan, error="the solver diverged")
        return esker.Evaluation(-float(x @ x), [1 - x[0]], {"first": x.item(0)}, [x[2] - 0.5])

    return simulate


def after_evaluations(count):
    return lambda optimizer: optimizer.result.nfev >= count


def after_restart(optimizer):
    run_numbers = optimizer.result.history["run"]
    return np.count_nonzero(run_numbers > 1) >= 3


SPACE = esker.Space(
    rate=esker.Float(1e-5, 1, log=True),
    layers=esker.Int(1, 8),
    act=esker.Choice(["relu", "tanh", "gelu"]),
)
START = {"x0": [2.0, 2.0, 2.0], "sigma0": 0.5}
BOUNDED = START | {"bounds": [(-3, 3), (-3, None), (0, 2.5)]}


def make_scenario(make_objective, strategy, options, checkpoint, has_pending_points=False):
    options = {"strategy": strategy, "seed": 1, "budget": 3000} | options
    if isinstance(checkpoint, int):
        checkpoint = after_evaluations(checkpoint)
    return Scenario(make_objective, options, checkpoint, has_pending_points)


RESTARTING = {"x0": [2.0, 2.0], "sigma0": 0.5}
SHORT_RUNS = {"terminator": {"name": "generations", "limit": 8}}
SCENARIOS = {
    "auto-new": make_scenario(make_rosenbrock, "auto", START, 0),
    "auto-local-search": make_scenario(make_rosenbrock, "auto", BOUNDED, 40),
    "auto-pending": make_scenario(make_rosenbrock, "auto", START | {"workers": 4}, 30, True),
    "auto-restart": make_scenario(make_rastrigin, "auto", RESTARTING, after_restart),
    "auto-noise": make_scenario(make_noisy_sphere, "auto", START, 120),
    "auto-space": make_scenario(make_mixed, "auto", {"space": SPACE}, 60, True),
    "auto-constraints": make_scenario(
        make_sphere, "auto", BOUNDED | {"constraints": lambda x: [1 - x[0], x[1] - 4]}, 60
    ),
    "cma-pending": make_scenario(make_rosenbrock, "cma", BOUNDED, 70, True),
    "cma-queued-updates": make_scenario(make_sphere, "cma", {"x0": [2.0] * 24}, 65),
    "cma-fixed-variable": make_scenario(
        make_sphere, "cma", START | {"bounds": [(-3, 3), (2, 2), (-3, 3)], "target": -1.0}, 50
    ),
    "cma-simulator": make_scenario(
        make_simulator, "cma", START | {"maximize": True, "equality_tolerance": 0.5}, 70, True
    ),
    "cem-space": make_scenario(make_mixed, "cem", {"space": SPACE, "x0": {"layers": 7}}, 100),
    "ipop-cma-restart": make_scenario(
        make_rastrigin, esker.compose("ipop-cma", **SHORT_RUNS), RESTARTING, after_restart
    ),
    "bipop-cma-restart": make_scenario(
        make_rastrigin, esker.compose("bipop-cma", **SHORT_RUNS), RESTARTING, after_restart, True
    ),
    "lq-cma": make_scenario(make_rosenbrock, "lq-cma", START, 40),
    "lra-cma-noise": make_scenario(make_noisy_sphere, "lra-cma", START, 100),
    "one-plus-one-noise": make_scenario(
        make_noisy_sphere, "one-plus-one", START | {"noise": "average"}, 100
    ),
    "one-plus-one-cma": make_scenario(make_rosenbrock, "one-plus-one-cma", BOUNDED, 60),
    "icem": make_scenario(make_sphere, "icem", {"x0": np.zeros((4, 2)), "bounds": (-1, 1)}, 70),
    "third-party-part": make_scenario(
        make_sphere, esker.compose("cma", step_size=ShrinkOnFailure(1.2)), START, 60
    ),
} | {
    preset: make_scenario(make_rosenbrock, preset, START, 60)
    for preset in ("sep-cma", "dd-cma", "ma-es", "lm-ma-es", "xnes", "snes", "csa-es")
}

RESULT_FIELDS = ["x", "fun", "nfev", "nit", "failures", "seed", "stop", "success"]
RESULT_FIELDS += ["standard_error", "violation", "constraints", "info", "history"]


def describe_result(result):
    return {name: getattr(result, name) for name in RESULT_FIELDS}


def describe_optimizer(optimizer):
    return {
        "result": describe_result(optimizer.result),
        "pending": {str(point_id): x for point_id, x in optimizer.pending.items()},
        "mean": optimizer.mean,
        "sigma": optimizer.sigma,
        "covariance": optimizer.covariance,
        "popsize": optimizer.popsize,
    }

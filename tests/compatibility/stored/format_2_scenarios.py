"""The runs in the format-2 fixtures. Only documented names are used, so any version can run it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint

import esker
from compatibility.stored.scenarios import (
    BOUNDED,
    SPACE,
    START,
    ShrinkOnFailure,
    make_mixed,
    make_rastrigin,
    make_rosenbrock,
    make_simulator,
    make_sphere,
)

CONTINUATION_COUNTS = (30, 100, 300)  # further evaluations, after which the loss is recorded
TIMES = np.linspace(0, 4, 12)


class Scenario(NamedTuple):
    make_objective: Callable
    options: dict
    evaluation_count: int  # at the checkpoint, at least
    phase: str | None = None  # of `auto` in 0.2.0, at the checkpoint
    concurrency: int | None = None  # the pending points of an asynchronous run
    edit_run: Callable | None = None  # called halfway to the checkpoint, and again near it
    noise: float = 0.0  # the standard deviation that is added to the objective

    def create_objective(self, noise_seed=0):
        objective, rng = self.make_objective(), np.random.default_rng(noise_seed)
        return (lambda x: objective(x) + self.noise * rng.normal()) if self.noise else objective

    def compute_loss(self, result):
        """Return the noise-free quality of a result. Lower is better."""
        if result.objectives:
            return -result.hypervolume
        if self.noise:
            return self.make_objective()(result.x)
        value = -result.fun if self.options.get("maximize") else result.fun
        return value if result.success else math.inf


def make_scenario(make_objective, strategy, options, *arguments, **keywords):
    options = {"strategy": strategy, "seed": 1, "budget": 3000} | options
    return Scenario(make_objective, options, *arguments, **keywords)


def evaluate_points(optimizer, objective, count, concurrency=None):
    """Tell at least `count` values: whole batches, or the oldest of `concurrency` points."""
    end = optimizer.result.nfev + count
    while not optimizer.done and optimizer.result.nfev < end:
        if concurrency:
            optimizer.ask(max(0, concurrency - len(optimizer.pending)))
        elif not optimizer.pending:
            optimizer.ask()
        pending = list(optimizer.pending.items())[: 1 if concurrency else None]
        optimizer.tell([i for i, _ in pending], [objective(x) for _, x in pending])


def make_kinked():
    return lambda x: float(abs(x - 0.5).sum() + abs(x[0] - 2 * x[1] + 0.5) + np.max(x) ** 2)


def make_separable():
    return lambda x: float(np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x))))


def make_decay_fit():
    measured = 2.5 * np.exp(-1.3 * TIMES) + 0.2 + 0.02 * np.cos(40 * TIMES)
    return lambda x: esker.Evaluation(residuals=x[0] * np.exp(-x[1] * TIMES) + x[2] - measured)


def make_two_spheres():
    return lambda x: {"cost": float(np.sum((x - 1) ** 2)), "gain": -float(np.sum((x + 1) ** 2))}


def make_constrained_rosenbrock():
    rosenbrock = make_rosenbrock()
    return lambda x: esker.Evaluation(
        rosenbrock(x), [x @ x - 2], {"norm": float(x @ x)}, [x[0] - x[2] - 0.3]
    )


def make_stepped():
    return lambda p: (p["a"] - 0.7) ** 2 + (p["a"] * p["k"] - 4) ** 2 + (p["c"] != "y")


def make_nested():
    return lambda p: float(np.sum((p["layer"]["w"] - 1) ** 2) + (p["gain"] - 3) ** 4)


def cancel_points(optimizer, objective):
    optimizer.ask(3)
    optimizer.cancel(optimizer.asked[:2])


def correct_value(optimizer, objective):
    (x,) = optimizer.ask(1)
    (point_id,) = optimizer.asked
    optimizer.tell([point_id], [-1e3])
    optimizer.correct(point_id, objective(x))


def add_own_points(optimizer, objective):
    (x,) = optimizer.ask(1)
    actual = x.round(1)
    optimizer.tell(optimizer.asked, [objective(actual)], actual=[actual])
    optimizer.inject(actual + 0.25, objective(actual + 0.25))
    optimizer.inject(actual - 0.25)


def make_initial_rows():
    points = np.random.default_rng(0).uniform(-2, 2, (12, 3))
    return points, list(map(make_rosenbrock(), points))


PLANE = {"x0": [2.0, 2.0], "sigma0": 0.5}
FRONT = START | {
    "objectives": {
        "cost": {"direction": "min", "reference": 12},
        "gain": {"direction": "max", "reference": -12},
    }
}
MIXTURE = {"bounds": [(0, 1)] * 3, "constraints": LinearConstraint([1, 1, 1], 1, 1)}
STEPPED = esker.Space(
    a=esker.Float(0, 3, step=0.1), k=esker.Int(0, 30), c=esker.Choice(["x", "y", "z"])
)
NESTED = {"x0": {"layer": {"w": np.zeros((2, 2))}, "gain": 1.0}, "sigma0": 0.5}

SCENARIOS = {
    "auto-new": make_scenario(make_rosenbrock, "auto", START, 0),
    "auto-design": make_scenario(make_rosenbrock, "auto", START, 3, "model"),
    "auto-trust-region": make_scenario(make_rosenbrock, "auto", BOUNDED, 50, "model"),
    "auto-exploration": make_scenario(
        make_rastrigin, "auto", PLANE | {"budget": 190}, 40, "exploration"
    ),
    "auto-coordinates": make_scenario(make_separable, "auto", START, 30, "coordinates"),
    "auto-bfgs": make_scenario(make_rosenbrock, "auto", {"x0": [0.0] * 7}, 120, "bfgs"),
    "auto-surrogate": make_scenario(make_kinked, "auto", START, 200, "evolution"),
    "auto-restart": make_scenario(make_rastrigin, "auto", PLANE, 300, "restart"),
    "auto-polish": make_scenario(
        make_kinked,
        esker.compose("auto", model=None, opening=None, polish={"name": "l-bfgs-b", "share": 0.5}),
        START | {"budget": 200},
        100,
        "polish",
    ),
    "auto-noise-model": make_scenario(make_sphere, "auto", START, 60, "model", noise=0.1),
    "auto-noise-evolution": make_scenario(make_sphere, "auto", START, 300, "evolution", noise=0.1),
    "auto-noise-estimate": make_scenario(make_sphere, "auto", START, 100, "estimate", noise=0.1),
    "auto-constraints": make_scenario(make_constrained_rosenbrock, "auto", BOUNDED, 20, "model"),
    "auto-constraint-function": make_scenario(
        make_rosenbrock, "auto", BOUNDED | {"constraints": lambda x: x @ x - 2}, 25, "model"
    ),
    "auto-mixture": make_scenario(make_rosenbrock, "auto", MIXTURE, 8, "model"),
    "auto-residuals": make_scenario(make_decay_fit, "auto", START, 12, "model"),
    "auto-space": make_scenario(make_mixed, "auto", {"space": SPACE}, 15, "model"),
    "auto-finite-space": make_scenario(make_stepped, "auto", {"space": STEPPED}, 15, "model"),
    "auto-nested": make_scenario(make_nested, "auto", NESTED, 20, "model"),
    "auto-initial": make_scenario(make_rosenbrock, "auto", {"initial": make_initial_rows()}, 10),
    "auto-batches": make_scenario(make_rosenbrock, "auto", START | {"workers": 4}, 60, "model"),
    "auto-async": make_scenario(make_rosenbrock, "auto", START, 60, "model", concurrency=4),
    "auto-async-evolution": make_scenario(
        make_kinked, "auto", START, 250, "evolution", concurrency=2
    ),
    "auto-cancellations": make_scenario(make_rosenbrock, "auto", START, 40, edit_run=cancel_points),
    "auto-corrections": make_scenario(make_rosenbrock, "auto", START, 40, edit_run=correct_value),
    "auto-own-points": make_scenario(make_rosenbrock, "auto", START, 40, edit_run=add_own_points),
    "auto-front": make_scenario(make_two_spheres, "auto", FRONT, 25),
    "auto-front-variation": make_scenario(make_two_spheres, "auto", FRONT, 80, concurrency=3),
    "como-cma": make_scenario(make_two_spheres, "como-cma", FRONT, 150),
    "mo-cma": make_scenario(make_two_spheres, "mo-cma", FRONT, 60),
    "cma-async": make_scenario(make_rosenbrock, "cma", BOUNDED, 150, concurrency=9),
    "cma-cancellations": make_scenario(make_rosenbrock, "cma", START, 100, edit_run=cancel_points),
    "cma-corrections": make_scenario(make_rosenbrock, "cma", START, 100, edit_run=correct_value),
    "cma-mixture": make_scenario(make_rosenbrock, "cma", MIXTURE, 60),
    "cma-residuals": make_scenario(make_decay_fit, "cma", START, 100),
    "cma-simulator": make_scenario(
        make_simulator, "cma", START | {"maximize": True, "equality_tolerance": 0.5}, 70
    ),
    "cem-space": make_scenario(make_mixed, "cem", {"space": SPACE, "x0": {"layers": 7}}, 100),
    "ipop-cma": make_scenario(make_sphere, "ipop-cma", START, 200),
    "bipop-cma": make_scenario(make_rastrigin, "bipop-cma", PLANE, 700),
    "lra-cma-noise": make_scenario(make_sphere, "lra-cma", START, 200, noise=0.1),
    "one-plus-one-noise": make_scenario(
        make_sphere, "one-plus-one", START | {"noise": "average"}, 200, noise=0.1
    ),
    "icem": make_scenario(make_sphere, "icem", {"x0": np.zeros((4, 2)), "bounds": (-1, 1)}, 70),
    "third-party-part": make_scenario(
        make_sphere, esker.compose("cma", step_size=ShrinkOnFailure(1.2)), START, 60
    ),
} | {
    preset: make_scenario(make_sphere, preset, START, 100)
    for preset in (
        *("cma", "lq-cma", "one-plus-one", "one-plus-one-cma", "sep-cma", "dd-cma", "ma-es"),
        *("lm-ma-es", "xnes", "snes", "mppi", "openai-es", "pgpe", "cmsa-es", "cr-fm-nes"),
    )
}

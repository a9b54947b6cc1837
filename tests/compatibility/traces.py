"""Seeded traces of every preset and optional part, which a refactoring must leave unchanged.

Usage, after an intended change to an algorithm: python tests/compatibility/traces.py
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import esker

RECORDED_PATH = Path(__file__).with_name("traces.json")
PRESETS = """cma csa-es one-plus-one diagonal-cem cem classic-cem mu-lambda-es mini-cma sep-cma
    dd-cma ma-es lm-ma-es one-plus-one-cma xnes snes icem mppi lra-cma ipop-cma bipop-cma lq-cma
    auto openai-es pgpe cmsa-es cr-fm-nes mo-cma como-cma"""
PARTS = {
    "sampler": "mirrored orthogonal sobol",
    "selector": "equal quantile plus",
    "step_size": "tpa msr psr",
    "boundary": "clip reflect wrap resample penalty",
    "constraint_handler": "feasibility penalty",
    "noise": "population average uncertainty",
    "restart": "around-best",
    "opening": "bfgs",
    "sweep": "separable",
    "polish": "l-bfgs-b",
}
STRATEGIES = {name: (name, {}) for name in PRESETS.split()} | {
    f"{slot}={name}": ("mini-cma", {slot: name})
    for slot, names in PARTS.items()
    for name in names.split()
}
# The model-based search amplifies rounding, so its points depend on the BLAS thread count.
STRATEGIES["auto"] = ("auto", {"model": None, "global_search": None})
SPACE = esker.Space(
    a=esker.Float(-3, 3),
    b=esker.Float(0.1, 9, log=True),
    k=esker.Int(-5, 9),
    c=esker.Choice([0, 1, 2]),
)


def rosenbrock(x):
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def rastrigin(x):
    return float(np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x))))


def make_problems():
    rng, start = np.random.default_rng(0), {"x0": [2.0, 1.5, 0.5], "sigma0": 0.5}
    return {
        "smooth": (rosenbrock, start),
        "separable": (rastrigin, start | {"bounds": (-3, 2.5)}),
        "multimodal": (lambda x: rastrigin(x) + x[0] * x[1], start | {"workers": 4}),
        "noisy": (lambda x: float(x @ x) + 0.1 * rng.normal(), start),
        "constrained": (rosenbrock, start | {"constraints": lambda x: x @ x - 2}),
        "mixed": (
            lambda p: (p["a"] - 1) ** 2 + (p["a"] * p["b"]) ** 2 + abs(p["k"]) + p["c"],
            {"space": SPACE},
        ),
    }


def add_objective(objective):
    """Add the squared distance from a point that is not the first objective's minimum."""
    return lambda x: [
        objective(x),
        sum((value + 1) ** 2 for value in (x.values() if isinstance(x, dict) else x)),
    ]


def record_points(strategy_name, problem_name, budget):
    preset, changes = STRATEGIES[strategy_name]
    objective, options = make_problems()[problem_name]
    strategy = esker.compose(preset, **changes)
    if strategy.provides("needs_objectives"):
        objective, options = add_objective(objective), options | {"objectives": 2}
    optimizer, rows = esker.Optimizer(**options, strategy=strategy, budget=budget, seed=1), []
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [objective(x) for x in points])
        rows += [list(x.values()) if isinstance(x, dict) else x for x in points]
    return np.array(rows, dtype=float)


def compute_digest(strategy_name, problem_name):
    """Digests are comparable on one machine only, since rounding depends on BLAS."""
    return hashlib.sha256(record_points(strategy_name, problem_name, 1500).tobytes()).hexdigest()


def compute_checksum(strategy_name, problem_name):
    """The run is short, so that rounding differences between machines stay small."""
    points = record_points(strategy_name, problem_name, 120)
    return float(np.cos(np.arange(points.size)) @ points.ravel())


if __name__ == "__main__":
    checksums = {s: {p: compute_checksum(s, p) for p in make_problems()} for s in STRATEGIES}
    RECORDED_PATH.write_text(json.dumps(checksums, indent=1) + "\n", encoding="utf-8")

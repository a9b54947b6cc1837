"""Helpers shared by several test files."""

import re

import numpy as np

import esker

MAIN_PRESETS = ["cma", "cem", "one-plus-one"]


def make_sphere(center=0.0):
    return lambda x: float(np.sum((np.asarray(x) - center) ** 2))


class RecordingObjective:
    """An objective that records its arguments and return values."""

    def __init__(self, f):
        self.f, self.points, self.values = f, [], []

    def __call__(self, x):
        self.points.append(x.copy())
        self.values.append(self.f(x))
        return self.values[-1]


class StubSampler:
    """A sampler that returns a preset array for each generation."""

    def __init__(self, *generations):
        self.generations = generations

    @esker.hookimpl
    def sample(self, generation):
        return self.generations[generation].copy()


def run_batches(optimizer, f, batch_count):
    """Ask and tell complete batches, and return all evaluated points."""
    evaluated_points = []
    for _ in range(batch_count):
        points = optimizer.ask()
        optimizer.tell(points, [f(x) for x in points])
        evaluated_points.extend(points)
    return np.array(evaluated_points)


def median_evaluations(strategy, f, x0, sigma0, target, seeds=7, budget=100_000, **options):
    results = [
        esker.minimize(
            f,
            x0,
            sigma0,
            strategy=strategy,
            target=target,
            budget=budget,
            seed=seed,
            vectorized=True,
            **options,
        )
        for seed in range(seeds)
    ]
    return np.median([r.nfev if r.stop == "target" else np.inf for r in results])


def count_phase_evaluations(result):
    """Return the evaluation count of each phase that `result.strategy` names."""
    matches = (re.fullmatch(r"(.*) \((\d+) evaluations?\)", e) for e in result.strategy.split("; "))
    return {match[1]: int(match[2]) for match in matches if match}


def create_symmetric_matrix(rng, eigenvalues):
    basis = np.linalg.qr(rng.normal(size=(len(eigenvalues),) * 2))[0]
    return (basis * eigenvalues) @ basis.T


def create_domain(n, lower=-np.inf, upper=np.inf):
    return esker.Domain(np.full(n, float(lower)), np.full(n, float(upper)), (n,))

"""Benchmark functions. Each has the minimum 0, and accepts one point or a batch of points."""

from functools import lru_cache
from typing import Any

import numpy as np

from esker import InputError, Matrix, Points


def sphere(x: Points) -> Any:
    """The sum of squares, which is convex and isotropic."""
    return np.vecdot(x, x)


def ellipsoid(x: Points) -> Any:
    """A separable quadratic with the condition number 1e6."""
    return (x * x) @ np.logspace(0, 6, x.shape[-1])


def rotated_ellipsoid(x: Points) -> Any:
    """The ellipsoid, rotated so that it is not separable."""
    return ellipsoid(x @ _create_rotation_matrix(x.shape[-1]))


def rosenbrock(x: Points) -> Any:
    """A non-convex, non-separable quartic, minimal where every variable is 1."""
    if x.shape[-1] < 2:
        raise InputError(f"rosenbrock requires at least two variables, got {x.shape[-1]}.")
    head, tail = x[..., :-1], x[..., 1:]
    return (100 * (tail - head**2) ** 2 + (1 - head) ** 2).sum(axis=-1)


def rastrigin(x: Points) -> Any:
    """A separable function with a local minimum near every integer point."""
    return (x * x + 10 * (1 - np.cos(2 * np.pi * x))).sum(axis=-1)


def ackley(x: Points) -> Any:
    """A narrow global basin, surrounded by many shallow local minima."""
    radial_term = 20 * (1 - np.exp(-0.2 * np.sqrt((x * x).mean(axis=-1))))
    return radial_term + np.exp(1) - np.exp(np.cos(2 * np.pi * x).mean(axis=-1))


@lru_cache(maxsize=4)
def _create_rotation_matrix(n: int) -> Matrix:
    return np.asarray(np.linalg.qr(np.random.default_rng(n).standard_normal((n, n))).Q, dtype=float)


FUNCTIONS = {
    function.__name__.replace("_", "-"): function
    for function in (sphere, ellipsoid, rotated_ellipsoid, rosenbrock, rastrigin, ackley)
}

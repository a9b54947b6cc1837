"""The evolution path, which step-size rules and covariance updates both use."""

import math

from esker import SINGLE_RUN, Array, Namespace, Vector
from esker_plugins.evolution.numerics.blas import axpby


def update_evolution_path(
    path: Vector, rate: float, mu_eff: Array, step: Vector, xp: Namespace = SINGLE_RUN
) -> Vector:
    """Return the decayed `path` plus `step`, scaled to stay normal under random selection."""
    return axpby(1 - rate, path, xp.sqrt(rate * (2 - rate) * mu_eff), step)


def compute_default_path_rate(n: int, mu_eff: float, offset: float = 5) -> float:
    """Return c_σ, the learning rate of a path of whitened steps."""
    return (mu_eff + 2) / (n + mu_eff + offset)


def compute_covariance_path_rate(n: int, mu_eff: float) -> float:
    """Return c_c, the learning rate of the path for the rank-one update."""
    return (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)


def compute_expected_norm(n: int) -> float:
    """Return χ, the expected norm of a standard normal vector."""
    return math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))

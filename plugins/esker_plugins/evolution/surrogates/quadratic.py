"""A linear or quadratic function, fitted by least squares."""

from functools import lru_cache

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dposv

from esker import Matrix, Points, Rows, Vector
from esker_plugins.evolution.numerics.blas import run_on_one_thread
from esker_plugins.evolution.numerics.limits import TINY

RIDGE = 1e-12  # relative to the diagonal; it makes an underdetermined fit unique


def count_terms(n: int) -> tuple[int, int, int]:
    """Return the term counts of a linear, a diagonal quadratic and a full quadratic model."""
    return n + 1, 2 * n + 1, (n + 1) * (n + 2) // 2


def build_design_matrix(z: Points, count: int) -> Points:
    """Return a row for each term, and a column for each point: 1, each z, each z², each product."""
    padded = np.ones((z.shape[1] + 1, len(z)))
    padded[1:] = z.T
    first, second = _get_factor_indices(z.shape[1], count)
    design: Points = padded.take(first, 0)
    design *= padded.take(second, 0)
    return design


def fit_coefficients(design: Points, values: Vector) -> Vector:
    """Solve the least-squares problem, with a small ridge in case it is underdetermined."""
    return run_on_one_thread(_solve_normal_equations, design.size // 2, design, values)


def compute_derivatives(coefficients: Vector, n: int) -> tuple[Vector, Matrix]:
    """Return the gradient at 0, and the Hessian."""
    triangle = np.zeros((n + 1, n + 1))
    triangle[_get_factor_indices(n, len(coefficients))] = coefficients
    return triangle[0, 1:], triangle[1:, 1:] + triangle[1:, 1:].T


def _solve_normal_equations(design: Points, values: Vector) -> Vector:
    normal = dsyrk(1.0, design.T, trans=1)
    diagonal = normal.ravel("K")[:: len(normal) + 1]
    diagonal *= 1 + RIDGE
    diagonal += TINY
    _, coefficients, failed = dposv(normal, design.dot(values), 0, 1, 1)  # type: ignore[call-arg]
    solution: Vector = np.zeros(len(design)) if failed else coefficients
    return solution


@lru_cache(maxsize=16)
def _get_factor_indices(n: int, count: int) -> tuple[Rows, Rows]:
    """For each term, return the indices of the two of (1, z₁, ..., zₙ) whose product it is."""
    indices = np.arange(1, n + 1)
    first, second = np.triu_indices(n if count > 2 * n + 1 else 0, 1)
    first = np.r_[0, 0 * indices, indices, first + 1]
    second = np.r_[0, indices, indices, second + 1]
    return first[:count], second[:count]

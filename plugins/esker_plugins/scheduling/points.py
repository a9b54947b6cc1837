"""The problem's valid points, as the layers need them."""

import math

import numpy as np

from esker import Domain, Evaluations, Points, Rows, RunStatus, SearchContext, Vector
from esker_plugins.space.constants import TINY
from esker_plugins.space.search_space import ModelDomain, round_points


def create_model_domain(inner: SearchContext) -> ModelDomain:
    domain, initial = inner.domain, inner.initial
    sigma0 = initial.sigma * initial.coordinate_scaling * np.ones(len(initial.mean))
    return ModelDomain(
        sigma0, domain.lower, domain.upper, domain.grid, domain.choices, domain.linear_constraints
    )


def count_points(domain: Domain) -> float:
    """Return the size of the space, ignoring linear inequalities; inf if it is continuous."""
    if len(find_real_columns(domain)) > len(find_fixed_columns(domain)):
        return math.inf
    sizes = [] if (grid := domain.grid) is None else (grid.high - grid.low + 1.0).tolist()
    return float(math.prod([*sizes, *domain.choices]))


def find_real_columns(domain: Domain) -> Rows:
    """Return the indices of the continuous variables whose bounds differ."""
    is_real = domain.lower < domain.upper
    if domain.grid is not None:
        is_real[domain.grid.columns] = False
    return np.flatnonzero(is_real)


def find_fixed_columns(domain: Domain) -> Rows:
    """Return the real columns if the linear equalities determine all of them, and else none."""
    columns = find_real_columns(domain)
    if (linear := domain.linear_constraints) is not None:
        rows = linear.matrix[linear.lower == linear.upper][:, columns]
        if len(rows) >= len(columns) > 0:
            rows = rows / (abs(rows).max(axis=0) + TINY)  # the rank must not depend on the units
            rows /= abs(rows).max(axis=1, keepdims=True) + TINY
            if np.linalg.matrix_rank(rows) == len(columns):
                return columns
    return columns[:0]


def match_rows(domain: Domain, points: Points, point: Vector) -> Rows:
    """Return a mask of the rows that f cannot distinguish from `point`."""
    rounded = round_points(domain.grid, np.vstack([points, point]))
    is_equal: Rows = (rounded[:-1] == rounded[-1]).all(axis=1)
    return is_equal


def read_latest_rows(status: RunStatus, count: int) -> Evaluations:
    """Return archive rows that include the last `count` to arrive, although it is sorted by id."""
    row_count = count + status.issued_count - status.evaluation_count
    rows: Evaluations = status.archive.evaluations[-row_count:]
    return rows[np.asarray(rows.ids, dtype=int) >= 0]

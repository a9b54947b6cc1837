"""The projection onto linear constraints against scipy's SLSQP."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from esker import InitialDistribution, LinearConstraints
from esker_plugins.space.polytope import Polytope
from support import create_domain

SEEDS = range(8)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("n", [4, 30])  # the larger one is solved by Newton's method
def test_polytope_projection_matches_slsqp(n, seed):
    rng = np.random.default_rng(seed)
    matrix, scales = rng.normal(size=(3, n)), rng.uniform(0.5, 2, n)
    linear = LinearConstraints(matrix, np.array([0.2, -np.inf, -0.5]), np.array([0.2, 0.3, 0.5]))
    domain, point = create_domain(n, -1, 1)._replace(linear_constraints=linear), rng.normal(size=n)
    expected = minimize(
        lambda x: np.sum(((x - point) / scales) ** 2),
        np.zeros(n),
        jac=lambda x: 2 * (x - point) / scales**2,
        method="SLSQP",
        bounds=[(-1, 1)] * n,
        constraints=[LinearConstraint(*(each[rows] for each in linear)) for rows in ([0], [1, 2])],
        tol=1e-13,
    ).x
    polytope = Polytope(domain, InitialDistribution(np.zeros(n), 1.0, scales))
    assert polytope.project_point(point) == pytest.approx(expected, abs=1e-5)

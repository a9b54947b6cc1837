"""The hand-written solvers, against scipy or closed forms."""

import math

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize, rosen

from esker import InitialDistribution
from esker_plugins.proposers.bfgs import Bfgs
from esker_plugins.proposers.coordinates import CoordinateSearch
from esker_plugins.proposers.lbfgsb import Lbfgsb
from esker_plugins.proposers.line_search import fit_parabola, search_line
from esker_plugins.proposers.trust_region.subproblem import (
    Curvature,
    Region,
    Subproblem,
    solve_ball,
    solve_least_squares,
    solve_quadratic,
)
from esker_plugins.regression.quadratic import Quadratics
from support import create_domain, create_symmetric_matrix

SEEDS = range(8)


def create_region(rng, n, row_count, radius=1.0):
    rows = rng.normal(size=(row_count, n))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return Region(radius, rows, rng.uniform(0, 0.5, row_count))


def solve_with_scipy(objective, region, constraints=()):
    """Return the minimum in `region`, and where each function in `constraints` is <= 0."""
    functions = [lambda d: d @ d - region.radius**2, *constraints]
    functions += [lambda d: region.rows @ d - region.slack] * bool(len(region.rows))
    inequalities = [{"type": "ineq", "fun": lambda d, g=g: -g(d)} for g in functions]
    start = np.zeros(region.rows.shape[1])
    return minimize(objective, start, method="SLSQP", constraints=inequalities, tol=1e-12)


def assert_within_region(d, region):
    assert np.linalg.norm(d) <= 1.002 * region.radius
    assert (region.rows @ d <= region.slack + 1e-9).all()


def run_generator(batches, objective):
    """Return the generator's result, and the points that it has requested."""
    points, values = [], None
    try:
        while True:
            points.extend(batch := batches.send(values))
            values = np.array([objective(x) for x in batch])
    except StopIteration as end:
        return end.value, np.array(points)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("eigenvalues", [[1, 3, 9, 30], [-2, 0.1, 1, 5], [0, 0, 1, 1]], ids=str)
def test_ball_step_satisfies_the_conditions_of_a_global_minimum(eigenvalues, seed):
    """(H + λI) d = -g with H + λI ⪰ 0, and λ = 0 unless d is on the sphere."""
    rng = np.random.default_rng(seed)
    hessian, gradient = create_symmetric_matrix(rng, eigenvalues), rng.normal(size=4)
    d = solve_ball(gradient, Curvature(hessian), radius := rng.uniform(0.1, 3))
    multiplier = -(gradient + hessian @ d) @ d / (d @ d)
    assert hessian @ d + multiplier * d == pytest.approx(-gradient, abs=1e-9)
    assert multiplier >= max(0, -min(eigenvalues)) - 1e-9
    assert np.linalg.norm(d) <= 1.002 * radius
    assert multiplier < 1e-9 or np.linalg.norm(d) == pytest.approx(radius, rel=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_convex_quadratic_in_a_polytope_matches_slsqp(seed):
    rng = np.random.default_rng(seed)
    hessian, gradient = create_symmetric_matrix(rng, [0.1, 1, 2, 5, 9]), rng.normal(size=5)

    def objective(d):
        return gradient @ d + d @ hessian @ d / 2

    d = solve_quadratic(gradient, Curvature(hessian), region := create_region(rng, 5, 6))
    assert_within_region(d, region)
    assert objective(d) == pytest.approx(solve_with_scipy(objective, region).fun, rel=3e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_least_squares_step_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    hessians = np.array([create_symmetric_matrix(rng, rng.normal(0, 0.1, 3)) for _ in range(8)])
    functions = Quadratics(rng.normal(size=8), rng.normal(size=(8, 3)), hessians)
    d = solve_least_squares(functions, np.ones(8, bool), create_region(rng, 3, 0, radius=100))
    expected = least_squares(lambda d: functions.evaluate(d)[0], np.zeros(3))
    assert np.sum(functions.evaluate(d)[0] ** 2) == pytest.approx(2 * expected.cost, rel=1e-3)


def test_least_squares_step_resolves_what_the_normal_equations_cannot():
    jacobian = np.vander(2000 + np.arange(25.0), 3)  # its condition number is 3e11
    values = np.cos(np.arange(25) / 5)
    functions = Quadratics(values, jacobian, np.zeros((25, 3, 3)))
    d = solve_least_squares(
        functions, np.ones(25, bool), Region(1e9, np.empty((0, 3)), np.empty(0))
    )
    assert d == pytest.approx(np.polyfit(2000 + np.arange(25), -values, 2), rel=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_constrained_step_and_multipliers_match_slsqp(seed):
    rng = np.random.default_rng(seed)
    hessians = np.array([create_symmetric_matrix(rng, rng.uniform(0.1, 1, 4)) for _ in range(3)])
    functions = Quadratics(np.array([0, -0.1, -0.2]), rng.normal(size=(3, 4)), hessians)
    region = create_region(rng, 4, 0, radius=100)
    d, multipliers = Subproblem(functions, 0, np.zeros(2, bool), region).solve()
    expected = solve_with_scipy(
        lambda d: functions.evaluate(d)[0][0], region, [lambda d: functions.evaluate(d)[0][1:]]
    )
    assert d == pytest.approx(expected.x, abs=1e-3)
    assert np.append(1, multipliers) @ functions.evaluate(d)[1] == pytest.approx(0, abs=2e-3)
    assert (multipliers >= 0).all()


def test_step_with_an_equality_matches_the_closed_form():
    """The minimum of |d|² with a'd = b is b a / |a|², with the multiplier -2 b / |a|²."""
    normal, hessians = np.array([1.0, 2.0, 2.0]), np.array([2 * np.eye(3), np.zeros((3, 3))])
    functions = Quadratics(np.array([0, -0.9]), np.array([np.zeros(3), normal]), hessians)
    region = Region(1.0, np.empty((0, 3)), np.empty(0))
    d, multipliers = Subproblem(functions, 0, np.ones(1, bool), region).solve()
    assert d == pytest.approx(0.1 * normal, abs=1e-6)
    assert multipliers == pytest.approx([-0.2], abs=1e-4)


def test_parabola_through_three_points():
    values = [3 * (t - 0.7) ** 2 - 2 for t in (-1, 0.5, 4)]
    assert fit_parabola(-1, 0.5, 4, *values) == pytest.approx((0.7, -2))
    assert fit_parabola(0, 1, 2, 0, 1, 0) == (math.inf, -math.inf)


@pytest.mark.parametrize("initial_step", [1e-3, 1, 50])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_line_search_finds_the_vertex_of_a_parabola(batch_size, initial_step):
    batches = search_line(lambda steps: steps[:, None], 9, -6, initial_step, math.inf, batch_size)
    (step, value, is_rugged), _ = run_generator(batches, lambda x: (x[0] - 3) ** 2)
    assert step == pytest.approx(3, rel=0.25) and value == (step - 3) ** 2 and not is_rugged


def test_bfgs_finds_the_minimum_and_the_inverse_hessian_of_a_quadratic():
    hessian = create_symmetric_matrix(np.random.default_rng(0), [1, 10, 100, 1000])
    initial = InitialDistribution(np.ones(4), 0.5)
    solver = Bfgs(create_domain(4), initial, initial.mean, None, math.inf, 1)
    result, _ = run_generator(solver.run(), lambda x: 1 + x @ hessian @ x / 2)
    assert (result.reason, result.value) == ("converged", pytest.approx(1, abs=1e-12))
    factor = result.inverse_hessian_factor
    assert np.linalg.eigvalsh(factor @ hessian @ factor.T) == pytest.approx(np.ones(4), rel=0.5)


@pytest.mark.parametrize("upper", [np.inf, 0.6])
def test_bfgs_and_lbfgsb_reach_scipys_minimum_of_rosenbrock(upper):
    domain, initial = create_domain(4, -2, upper), InitialDistribution(np.zeros(4), 0.5)
    expected = minimize(rosen, initial.mean, bounds=[(-2, upper)] * 4, tol=1e-14).fun
    solver = Bfgs(domain, initial, initial.mean, None, math.inf, 1)
    result, points = run_generator(solver.run(), rosen)
    assert result.value == pytest.approx(expected, abs=1e-7) and points.max() <= upper

    polish = Lbfgsb(domain, initial, initial.mean, np.full(4, 0.5))
    while not polish.is_finished:
        polish.tell(np.array([rosen(x) for x in polish.ask()]))
    assert polish.best[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("coupling", [0, 1])
def test_coordinate_search_finds_the_global_minimum_only_if_separable(coupling):
    def objective(x):
        return np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x))) + coupling * x.prod()

    start = np.array([2.0, -3.0, 1.2])
    solver = CoordinateSearch(start, objective(start), np.full(3, -4.3), np.full(3, 5.0), 120, 0)
    is_separable, points = run_generator(solver.run(), objective)
    assert is_separable == (not coupling)
    assert len(points) == 3 if coupling else min(map(objective, points)) < 1e-8

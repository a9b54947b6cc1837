"""`scipy_method` keeps the contract of a custom method of `scipy.optimize.minimize`."""

import math

import numpy as np
import pytest
from scipy import optimize

import esker


def sphere(x, center=0.0):
    return float(np.sum((x - center) ** 2))


def run_scipy(objective, x0, **arguments):
    options = {"seed": 1, "maxfev": 2000} | arguments.pop("options", {})
    return optimize.minimize(objective, x0, method=esker.scipy_method, options=options, **arguments)


def test_args_bounds_and_constraints_are_applied():
    result = run_scipy(
        sphere,
        [0, 0],
        args=(3,),
        bounds=optimize.Bounds([-1, -9], [1, 9]),
        constraints={"type": "ineq", "fun": lambda x, limit: limit - x[1], "args": (2,)},
    )
    assert isinstance(result, optimize.OptimizeResult)
    assert result.x == pytest.approx([1, 2], abs=1e-5)
    assert (result.success, result.status, result.nfev, result.maxcv) == (True, 0, 2000, 0)


def test_callback_receives_each_generation_until_maxiter():
    points, options = [], {"strategy": "cma", "maxiter": 7}
    result = run_scipy(sphere, [1, 1], callback=lambda x: points.append(x) or True, options=options)
    assert (result.nit, result.success, result.status) == (7, False, 2)
    assert np.shape(points) == (7, 2)


def test_stop_iteration_in_callback_stops_run():
    def stop_at_target(intermediate_result):
        if intermediate_result.fun < 1e-3:
            raise StopIteration

    result = run_scipy(sphere, [1, 1], callback=stop_at_target)
    assert (result.stop, result.success, result.status) == ("callback", False, 99)


def test_tol_stops_run():
    assert run_scipy(sphere, [1, 1], tol=1e-3, options={"strategy": "cma"}).stop == "min_deviation"


def test_gradient_is_ignored():
    assert run_scipy(lambda x: (x @ x, 2 * x), [1, 1], jac=True).fun < 1e-12


def test_unknown_option_warns_and_is_ignored():
    with pytest.warns(optimize.OptimizeWarning, match='maxfevs.*"maxfev"') as caught:
        result = run_scipy(sphere, [1, 1], options={"maxfevs": 5, "future_parameter": None})
    assert [warning.filename for warning in caught] == [__file__]
    assert result.fun < 1e-12


@pytest.mark.parametrize("strategy", ["auto", "cma"])
@pytest.mark.parametrize("bounds", [[(None, 2), (0, None)], optimize.Bounds(0, [2, np.inf])])
def test_zero_maxiter_returns_clipped_x0(bounds, strategy):
    result = run_scipy(sphere, [3, 1], bounds=bounds, options={"maxiter": 0, "strategy": strategy})
    assert result.x.tolist() == [2, 1]
    assert (result.fun, result.nit, result.nfev, result.success) == (5, 0, 1, False)


def test_zero_maxfev_evaluates_nothing():
    result = run_scipy(pytest.fail, [3, 1], options={"maxfev": 0})
    assert (result.x.tolist(), result.nfev, result.success) == ([3, 1], 0, False)


@pytest.mark.parametrize("limit", [math.inf, None, 1e4, np.int64(10_000)])
def test_large_limits_do_not_stop_run(limit):
    options = {"maxiter": limit, "maxfev": limit, "strategy": "cma"}
    result = run_scipy(sphere, [1, 1], args=(3,), options=options)
    assert result.success and result.fun < 1e-10


@pytest.mark.parametrize("name", ["maxiter", "maxfev"])
@pytest.mark.parametrize("limit", [-1, math.nan, "5"])
def test_invalid_limit_raises_input_error(name, limit):
    with pytest.raises(esker.InputError, match=f"{name} must be"):
        run_scipy(pytest.fail, [1, 1], options={name: limit})


@pytest.mark.parametrize(
    "constraints",
    [
        optimize.NonlinearConstraint(lambda x: x, [4, 3], np.inf),
        [{"type": "eq", "fun": lambda x: x - [4, 0]}, {"type": "ineq", "fun": lambda x: 9 - x}],
    ],
)
def test_maxcv_is_largest_violation(constraints):
    assert run_scipy(sphere, [1, 1], constraints=constraints, options={"maxiter": 0}).maxcv == 3


def test_zero_maxiter_evaluates_x0_within_linear_constraints():
    constraint = optimize.LinearConstraint(np.eye(2), [4, -np.inf], [4, -1])
    result = run_scipy(sphere, [1, 1], constraints=constraint, options={"maxiter": 0})
    assert result.nfev == 1 and result.x == pytest.approx([4, -1])


def test_basinhopping_accepts_method():
    arguments = {"method": esker.scipy_method, "options": {"seed": 1, "maxfev": 100}}
    assert optimize.basinhopping(sphere, [1, 1], 2, minimizer_kwargs=arguments, rng=1).fun < 1e-10

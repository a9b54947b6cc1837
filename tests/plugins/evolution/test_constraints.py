"""Inequalities and equalities, in each of their forms."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import esker
from constrained_problems import PROBLEMS
from esker import Evaluation, InputError, Optimizer
from support import RecordingObjective, make_sphere, run_batches


def solve(f=None, **options):
    options = {"strategy": "cma", "budget": 3000, "seed": 1} | options
    return esker.minimize(f or make_sphere(), [3, 3], 1, **options)


@pytest.mark.parametrize("strategy", ["cma", "auto"])
@pytest.mark.parametrize("name", ["box beam", "spring"])
def test_design_problems_are_solved_on_19_of_20_seeds(name, strategy):
    f, bounds, optimum, g, _ = PROBLEMS[name]
    options = {"bounds": bounds, "constraints": g, "strategy": strategy, "budget": 10_000}
    results = [esker.minimize(f, **options, target=optimum * (1 + 1e-5), seed=s) for s in range(20)]
    assert sum(r.stop == "target" and max(g(r.x)) <= 0 for r in results) >= 19


def test_multiplier_converges_to_lagrange_multiplier():
    optimizer = Optimizer([3, 3, 3], 1, strategy="cma", constraints=lambda x: 1 - x[0], seed=1)
    run_batches(optimizer, make_sphere(), 80)
    assert optimizer.parts["constraint_handler"].multipliers == pytest.approx([2], rel=1e-3)


@pytest.mark.parametrize(
    "form",
    [
        {"constraints": [lambda x: 2 - x.sum(), lambda x: x - 9]},
        {"constraints": LinearConstraint([1, 1], 2, np.inf)},
        {"constraints": NonlinearConstraint(np.sum, 2, 7)},
        {"constraints": {"type": "ineq", "fun": lambda x, b: x.sum() - b, "args": (2,)}},
        {"constraints": {"type": "eq", "fun": lambda x: x.sum() - 2}},
        {"constraints": LinearConstraint([[1, 1], [1, 0]], [2, -5], [2, 5])},
        {"equalities": lambda x: x.sum() - 2},
        {"f": lambda x: Evaluation(x @ x, 2 - x.sum())},
        {"f": lambda x: Evaluation(x @ x, equalities=[2 - x.sum()]), "constraints": lambda x: -x},
        {"f": lambda x: Evaluation(np.vecdot(x, x), 2 - x.sum(axis=1)), "vectorized": True},
        {"f": lambda x: np.vecdot(x, x), "constraints": lambda x: 2 - x.sum(), "vectorized": True},
        {"f": lambda x: -x @ x, "constraints": lambda x: 2 - x.sum(), "maximize": True},
    ],
)
def test_each_form_finds_the_same_optimum(form):
    result = solve(**form)
    assert result.x == pytest.approx([1, 1], abs=2e-3) and result.x.sum() >= 2 - 1e-6
    assert result.success and result.violation == 0


@pytest.mark.parametrize("handler", ["lagrangian", "feasibility", "penalty"])
def test_points_are_independent_of_units_of_f_and_g(handler):
    def record_points(f_unit, g_unit):
        strategy = esker.compose("cma", constraint_handler=handler)
        f = RecordingObjective(lambda x: f_unit * make_sphere()(x))
        result = solve(f, constraints=lambda x: g_unit * (1 - x), strategy=strategy, budget=1500)
        assert result.x == pytest.approx([1, 1], abs=1e-4)
        return np.array(f.points[:100])

    assert record_points(1, 1) == pytest.approx(record_points(2.0**-40, 2.0**50))


def test_feasibility_handler_ranks_feasible_points_first():
    strategy = esker.compose("cma", constraint_handler="feasibility")
    optimizer = Optimizer([1, 1], 1, strategy=strategy, constraints=lambda x: 1 - x[0], seed=1)
    for _ in range(30):
        run_batches(optimizer, make_sphere(), 1)
        infeasible = (optimizer.state.x[:, 0] < 1).tolist()
        assert infeasible == sorted(infeasible)


def test_constraints_guide_search_out_of_failing_region():
    result = solve(lambda x: x @ x if x[0] > 50 else np.nan, constraints=lambda x: 51 - x[0])
    assert result.fun == pytest.approx(51**2)


def test_the_result_has_the_constraints_and_info_of_its_point():
    result = solve(lambda x: Evaluation(x @ x, [1 - x[0], -5], info={"at": x.tolist()}))
    assert result.constraints == [1 - result.x[0], -5] and result.info == {"at": result.x.tolist()}


def test_nan_constraint_counts_as_failure():
    result = solve(constraints=lambda x: np.nan if x[0] < 1 else -1)
    assert result.failures and result.x[0] >= 1


def test_infeasible_value_does_not_reach_target():
    result = solve(constraints=lambda x: 1 - x[0], target=0.5)
    assert result.stop != "target" and result.fun == pytest.approx(1)


def test_changed_constraint_count_is_rejected_without_side_effects():
    optimizer = Optimizer([0, 0], 1, strategy="cma", seed=1)
    points = optimizer.ask()
    optimizer.tell(points[:2], [None, Evaluation(1, [0, 0])])
    for mismatched in (Evaluation(1, [0]), 1.0):
        with pytest.raises(InputError, match="the same constraints"):
            optimizer.tell(points[2:3], [mismatched])
    assert optimizer.result.nfev == 2 and len(optimizer.pending) == len(points) - 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": 3}, "not a function"),
        ({"constraints": lambda x: x[0] < 1}, "by how much"),
        ({"constraints": LinearConstraint([1, 1, 1], 0, 1)}, "3 columns"),
        ({"constraints": NonlinearConstraint(sum, 2, 1)}, "Swap"),
        ({"constraints": NonlinearConstraint(sum, [0, 0], 1)}, "2 limits"),
        ({"equalities": sum, "equality_tolerance": -1}, ">= 0"),
        ({"on_error": "ignore"}, '"raise" or "skip"'),
    ],
)
def test_invalid_constraints_are_rejected_before_evaluation(options, message):
    with pytest.raises(InputError, match=message):
        solve(pytest.fail, **options)


@pytest.mark.parametrize("strategy", ["cma", "cem"])
@pytest.mark.parametrize(
    ("f", "g", "x0", "bounds", "optimum"),
    [
        (lambda x: -x.prod(), lambda x: x @ [1, 2, 2] - 72, [10] * 3, (0, None), -3456),
        (lambda x: x[1] ** 2 - x[0] ** 3, lambda x: x[0] - 1, [0.5, 0.5], None, -1),
        (lambda x: -x.prod(), lambda x: x.sum() - 10, [1, 1], (0, None), -25),
    ],
)
def test_objective_concave_in_infeasible_region(strategy, f, g, x0, bounds, optimum):
    options = {"bounds": bounds, "constraints": g, "strategy": strategy, "budget": 5000}
    values = [esker.minimize(f, x0, **options, seed=seed).fun for seed in range(5)]
    assert values == pytest.approx([optimum] * 5, rel=1e-5)


@pytest.mark.parametrize("strategy", ["cma", "cem", "one-plus-one"])
@pytest.mark.parametrize("kind", [esker.Int(0, 10), esker.Choice([1, 4, 8])], ids=repr)
def test_equality_is_satisfied_with_discrete_variable(strategy, kind):
    result = esker.minimize(
        lambda p: p["x"] ** 2 + p["y"] ** 2 + (p["n"] - 2) ** 2,
        space={"n": kind, "x": esker.Float(-10, 10), "y": esker.Float(-10, 10)},
        equalities=lambda p: p["n"] + p["x"] + p["y"] - 8,
        strategy=strategy,
        budget=8000,
        seed=1,
    )
    n = result.x["n"]
    assert result.success and result.fun == pytest.approx((8 - n) ** 2 / 2 + (n - 2) ** 2, abs=1e-3)


@pytest.mark.parametrize("failure", [lambda: np.nan, lambda: 1 / 0])
def test_constraints_guide_search_to_small_finite_region(failure):
    def f(x):
        return make_sphere()(x) if make_sphere(9)(x) <= 1 else failure()

    assert solve(f, constraints=lambda x: make_sphere(9)(x) - 1, on_error="skip").success


def test_info_is_copied_when_returned():
    def f(x):
        shared["value"] = x @ x
        return Evaluation(x @ x, info=shared)

    shared = {}
    result = solve(f, budget=50)
    assert result.info == {"value": result.fun}


@pytest.mark.parametrize(
    ("preset", "handler"),
    [("auto", "lagrangian"), ("cma", "lagrangian"), ("cma", "feasibility"), ("cma", "penalty")],
)
def test_least_violating_point_is_independent_of_constraint_units(preset, handler):
    def solve_in_unit(unit):
        def evaluate(x):
            return Evaluation(x[1] ** 2, [unit * ((x[0] - 1) ** 2 + 0.1), -1, x[0] ** 2 + 0.1])

        return solve(evaluate, strategy=esker.compose(preset, constraint_handler=handler))

    megahertz, hertz = solve_in_unit(1), solve_in_unit(2**20)  # scales without rounding
    assert 0.05 < hertz.x[0] < 0.95 and hertz.x[0] == pytest.approx(megahertz.x[0], abs=1e-3)
    assert not hertz.success and "constraints[1]" not in hertz.message
    assert "constraints[0] by" in hertz.message and "constraints[2] by" in hertz.message

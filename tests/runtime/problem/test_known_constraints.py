"""Constraints that hold at every proposed point, and variables that are held for one batch."""

import copy

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import esker
from esker import Choice, Float, InputError, Int, Optimizer, Space
from esker_plugins.functions import sphere

PERCENTAGES = Space({name: Float(0, 100, step=1) for name in "abc"})
TOTAL = LinearConstraint([1, 1, 1], 100, 100)
DISC = NonlinearConstraint(lambda x: sphere(x - 1), 0, 1, keep_feasible=True)
STRATEGIES = ["auto", "bayesian", "cma", "one-plus-one"]


def compute_recipe_error(x):
    return (x["a"] - 20) ** 2 + (x["b"] - 33) ** 2 + (x["c"] - 47) ** 2


def record_points(f, **options):
    points = []
    result = esker.minimize(lambda x: points.append(x.copy()) or f(x), seed=1, **options)
    return result, points


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_recipe_in_steps_sums_exactly(strategy):
    options = {"space": PERCENTAGES, "constraints": TOTAL, "strategy": strategy}
    budget = 30 if strategy in ("auto", "bayesian") else 300
    result, points = record_points(compute_recipe_error, budget=budget, **options)
    assert all(sum(x.values()) == 100 for x in points) and result.success and result.fun <= 8


@pytest.mark.parametrize("seed", range(6))
def test_integers_steps_and_reals_satisfy_random_constraints(seed):
    rng = np.random.default_rng(seed)
    space = Space(a=Int(-3, 9), b=Int(0, 20), c=Float(0.5, 3, step=0.25), d=Float(0, 1))
    matrix = rng.integers(1, 8, (2, 4)) * [[1, 1, 1, seed % 2], [1, -1, 1, 1]]
    limits = matrix @ [2, 7, 1.25, 0.5]
    rules = LinearConstraint(matrix, [limits[0], -np.inf], limits)
    options = {"space": space, "constraints": rules, "strategy": "cma", "budget": 40}
    _, points = record_points(lambda x: sum(x.values()), **options)
    sums = np.array([list(x.values()) for x in points]) @ matrix.T
    assert sums[:, 0] == pytest.approx(limits[0], abs=1e-9) and sums[:, 1].max() < limits[1] + 1e-12


def test_constrained_grid_is_exhausted():
    space = Space({name: Float(0, 100, step=25) for name in "abc"})
    result, points = record_points(compute_recipe_error, space=space, constraints=TOTAL, budget=40)
    assert result.stop == "exhausted" and len({tuple(x.values()) for x in points}) == 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": PERCENTAGES, "constraints": LinearConstraint([2, 2, 2], 101, 101)}, "linear"),
        ({"bounds": [(5, 6)] * 2, "constraints": DISC}, "keep_feasible"),
    ],
)
def test_constraints_without_a_point_cost_no_evaluation(options, message):
    with pytest.raises(InputError, match=f"No point.*{message}"):
        esker.minimize(lambda x: pytest.fail("f was called"), budget=9, **options)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_f_never_sees_a_violation_of_keep_feasible(strategy):
    options = {"bounds": [(-5, 5)] * 2, "constraints": DISC, "strategy": strategy}
    budget = 30 if strategy in ("auto", "bayesian") else 400
    result, points = record_points(sphere, budget=budget, **options)
    assert max(sphere(x - 1) for x in points) <= 1
    assert result.fun == pytest.approx((2**0.5 - 1) ** 2, abs=0.01)


def test_keep_feasible_holds_after_loading_and_copying(tmp_path):
    optimizer = Optimizer(bounds=[(-5, 5)] * 2, constraints=DISC, strategy="cma", seed=1)
    optimizer.save(tmp_path / "run.esker")
    copies = Optimizer.load(tmp_path / "run.esker", constraints=DISC), copy.deepcopy(optimizer)
    expected = optimizer.ask(20)
    assert (sphere(expected - 1) <= 1).all()
    assert all(np.array_equal(each.ask(20), expected) for each in copies)


def test_fixed_values_hold_for_one_batch_and_the_rest_is_optimised(tmp_path):
    space = Space(
        dict(PERCENTAGES) | {"rate": Float(0.01, 9, log=True), "gas": Choice(["Ar", "N2"])}
    )
    rule, fixed = LinearConstraint([1, 1, 1, 0, 0], 100, 100), {"a": 30, "rate": 0.3, "gas": "N2"}
    options = {"space": space, "constraints": rule, "seed": 1, "store": tmp_path / "run.db"}
    for _ in range(3):
        with Optimizer(**options) as optimizer:
            points = optimizer.ask(5, fixed=fixed)
            assert len(points) == 5
            assert all(x == x | fixed and x["b"] + x["c"] == 70 for x in points)
            optimizer.tell(points, list(map(compute_recipe_error, points)))
    with Optimizer(**options) as optimizer:
        assert optimizer.result.x["b"] == pytest.approx(28, abs=1)
        assert {x["a"] for x in optimizer.ask(5)} != {30}


def test_noise_is_detected_although_every_batch_has_fixed_values():
    optimizer, rng = Optimizer(bounds=[(-2, 3)] * 3, seed=1), np.random.default_rng(0)
    for value in 0.5, 1.5, 1.0:
        points = optimizer.ask(4, fixed={1: value})
        assert (points[:, 1] == value).all()
        optimizer.tell(optimizer.asked, rng.normal(sphere(points), 0.1))
    assert optimizer.result.standard_error > 0


@pytest.mark.parametrize(
    ("fixed", "message"),
    [({"d": 1}, '"d"'), ({"a": 0.5}, "a = 0.5"), ({"a": 60, "b": 60}, "No point"), ([1], "dict")],
)
def test_invalid_fixed_values_issue_nothing(fixed, message):
    optimizer = Optimizer(space=PERCENTAGES, constraints=TOTAL, seed=1)
    with pytest.raises(InputError, match=message):
        optimizer.ask(3, fixed=fixed)
    assert not optimizer.pending

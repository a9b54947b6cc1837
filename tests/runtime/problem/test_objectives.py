"""Several objectives: their declaration, f's return values, and the result."""

import math

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import esker
from esker import Evaluation

OBJECTIVES = {"cost": "min", "gain": {"direction": "max", "reference": -3}}
OPTIONS = {"bounds": [(-2, 2)] * 2, "objectives": OBJECTIVES, "strategy": "mo-cma", "seed": 1}


def compute_pair(x):
    return (x**2).sum(axis=-1), -((x - 1) ** 2).sum(axis=-1)


@pytest.mark.parametrize(
    ("f", "vectorized"),
    [
        (lambda x: np.array(compute_pair(x)), False),
        (lambda x: {"gain": compute_pair(x)[1], "cost": compute_pair(x)[0]}, False),
        (lambda x: Evaluation(compute_pair(x)), False),
        (lambda x: np.column_stack(compute_pair(x)), True),
        (lambda x: Evaluation(np.column_stack(compute_pair(x))), True),
        (lambda x: dict(zip(OBJECTIVES, compute_pair(x), strict=True)), True),
    ],
)
def test_all_return_types_give_the_same_front(f, vectorized):
    result = esker.minimize(f, vectorized=vectorized, budget=61, **OPTIONS)
    assert (result.fun == esker.minimize(compute_pair, budget=61, **OPTIONS).fun).all()


def test_result_holds_every_non_dominated_feasible_point(tmp_path):
    evaluated = []

    def f(x):
        if x[1] < -0.5:
            return math.nan
        evaluated.append((*compute_pair(x), x[0] <= 0.8))
        return Evaluation(compute_pair(x), [x[0] - 0.8], info=float(x[0]))

    optimizer = esker.Optimizer(budget=150, store=tmp_path / "run.db", **OPTIONS)
    while not optimizer.done:
        optimizer.tell(points := optimizer.ask(), list(map(f, points)))
    optimizer.save(tmp_path / "run")
    feasible = {(cost, gain) for cost, gain, is_feasible in evaluated if is_feasible}
    expected = [
        p for p in feasible if not any(q[0] <= p[0] and q[1] >= p[1] for q in feasible - {p})
    ]
    loaded, stored = esker.Optimizer.load(tmp_path / "run"), esker.read_store(tmp_path / "run.db")
    for result in (optimizer.result, loaded.result, stored):
        assert list(map(tuple, result.fun)) == sorted(expected)
        assert (np.column_stack(compute_pair(result.x)) == result.fun).all()
        assert result.info == result.x[:, 0].tolist()
        assert (result.constraints[:, 0] == result.x[:, 0] - 0.8).all()
        assert result.hypervolume == optimizer.result.hypervolume > 0
        assert f"front has {len(expected)} points" in repr(result)


def test_least_violating_point_is_returned_if_none_is_feasible():
    result = esker.minimize(compute_pair, constraints=lambda x: 1 + x @ x, budget=60, **OPTIONS)
    assert (result.x.shape, result.fun.shape, result.hypervolume) == ((1, 2), (1, 2), 0)
    assert not result.success and result.message.startswith("No feasible point")


def test_front_is_empty_if_all_evaluations_fail():
    result = esker.minimize(lambda x: [1.0, math.nan], budget=5, **OPTIONS)
    assert (result.x.shape, result.fun.shape, result.failures) == ((0, 2), (0, 2), 5)


def test_warm_start_and_linear_constraints_apply():
    rows = [{"x1": a, "x2": a, "cost": 2 * a * a, "gain": -2 * (a - 1) ** 2} for a in (0.1, -1)]
    line = LinearConstraint([1, -1], 0, 0)
    result = esker.minimize(compute_pair, initial=rows, constraints=line, budget=60, **OPTIONS)
    assert len(result.x) > 5 and np.allclose(*result.x.T)


@pytest.mark.parametrize(
    ("f", "changes", "message"),
    [
        (compute_pair, {"objectives": None, "strategy": "cma"}, "set objectives="),
        (lambda x: Evaluation([1.0, 2.0]), {"objectives": None, "strategy": "cma"}, "objectives="),
        (lambda x: [1, 2, 3], {}, "declares 2 values"),
        (lambda x: 1.0, {}, "declares 2 values"),
        (lambda x: {"cost": 1, "gian": 2}, {}, "gain"),
        (lambda x: Evaluation(residuals=x), {}, "residuals define a single objective"),
        (pytest.fail, {"target": 0}, "target=0 requires a single objective"),
        (pytest.fail, {"maximize": True}, "maximize=True requires"),
        (pytest.fail, {"noise": "population"}, "noise='population' requires"),
        (pytest.fail, {"strategy": "cma"}, "the strategy supports one"),
        (pytest.fail, {"objectives": None}, "requires several objectives"),
        (pytest.fail, {"objectives": {"a": "min", "b": "up"}}, "invalid entry 'b'"),
        (pytest.fail, {"objectives": ["a", "b"]}, "not a count or a dict"),
        (pytest.fail, {"objectives": 10**9}, "from 1 to 30"),
    ],
)
def test_errors_name_the_remedy(f, changes, message):
    with pytest.raises(esker.InputError, match=message):
        esker.minimize(f, budget=20, **OPTIONS | changes)

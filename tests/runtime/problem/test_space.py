"""Named variables, integers and categories."""

import numpy as np
import pytest

import esker
from esker import Choice, Float, InputError, Int, Optimizer, Space
from support import MAIN_PRESETS, RecordingObjective

MIXED = Space(
    rate=Float(1e-5, 1, log=True),
    layers=Int(1, 8),
    width=Int(1, 4096, log=True),
    act=Choice([abs, None, [1, 2]]),
    fixed=Float(2, 2),
    only=Choice(["one"]),
)


def compute_cost(p):
    integer_cost = abs(p["layers"] - 8) + abs(p["width"] - 300) / 100
    return np.log(p["rate"] / 0.01) ** 2 + integer_cost + (p["act"] is not None)


@pytest.mark.parametrize("strategy", [*MAIN_PRESETS, "auto", "ipop-cma", "sep-cma", "xnes"])
def test_mixed_space_is_solved(strategy):
    f = RecordingObjective(compute_cost)
    result = esker.minimize(f, space=MIXED, strategy=strategy, budget=6000, seed=1)
    best = {"rate": pytest.approx(0.01, rel=1e-3), "layers": 8, "width": 300, "act": None}
    assert result.x == best | {"fixed": 2, "only": "one"}
    assert list(result.x) == list(MIXED)
    assert all(any(p["act"] is option for option in MIXED["act"].options) for p in f.points)


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
@pytest.mark.parametrize("variable", [Int(0, 4), Choice(range(5))], ids=repr)
def test_discrete_space_is_solved_and_terminates(strategy, variable):
    space = {f"v{j}": variable for j in range(6)}
    result = esker.minimize(
        lambda p: sum(abs(v - j % 5) for j, v in enumerate(p.values())),
        space=space,
        strategy=strategy,
        seed=2,
    )
    assert result.fun == 0 and result.success and result.nfev < 5000


def test_tell_accepts_reordered_or_modified_dicts():
    first, second = (Optimizer(space=MIXED, strategy="cma", seed=1) for _ in range(2))
    for _ in range(5):
        points = first.ask()
        first.tell(points, [compute_cost(p) for p in points])
        points = second.ask()
        points.reverse()
        second.tell(points, [compute_cost(p) for p in points])
    assert first.ask() == second.ask()
    assert esker.minimize(lambda p: p.pop("a"), space={"a": Int(1, 9)}, budget=200).x == {"a": 1}


def test_injected_point_is_issued_unchanged():
    opt = Optimizer(space=MIXED, seed=1)
    point = {"rate": 0.1, "layers": 3, "width": 77, "act": [1, 2], "fixed": 2.0, "only": "one"}
    opt.inject(point)
    assert opt.ask()[0] == point


def test_equal_options_are_distinguished_by_type():
    options = Choice([1, 1.0, True])
    assert [options.index(value) for value in (True, 1.0, 1, 2)] == [2, 1, 0, None]


def test_sigma0_can_be_given_by_name():
    space = Space(a=Float(), b=Float(0, 400), c=Float(1, None, log=True))
    opt = Optimizer({"a": 5, "c": 10}, {"a": 1e-3, "c": 0.1}, space=space, strategy="cma")
    assert opt.sigma * np.sqrt(opt.covariance.diagonal()) == pytest.approx([1e-3, 100, 0.1])
    assert opt.mean == pytest.approx({"a": 5, "b": 200, "c": 10})


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Int(0.2, 0.8), "No value lies"),
        (lambda: Float(2, 1), "No value lies"),
        (lambda: Float(0, 1, log=True), "requires low > 0"),
        (lambda: Float("0", 1), "two numbers"),
        (lambda: Choice("abc"), "Write a list"),
        (lambda: Choice({1, 2}), "fixed order"),
        (lambda: Choice([]), "no options"),
        (lambda: Space(a=(0, 1)), "esker.Float"),
        (lambda: Optimizer(space=MIXED, bounds=(0, 1)), "Omit bounds"),
        (lambda: Optimizer({"rat": 1}, space=MIXED), 'Did you mean "rate"'),
        (lambda: Optimizer({"layers": 2.5}, space=MIXED), "layers = 2.5"),
        (lambda: Optimizer({"act": "relu"}, space=MIXED), "act = 'relu'"),
        (lambda: Optimizer([1, 2], space=MIXED), "dict"),
        (lambda: Optimizer(space={"a": Float(0)}), "is unbounded"),
        (lambda: Optimizer(None, {"rate": -1}, space=MIXED), "for rate"),
        (lambda: Optimizer(space=MIXED).inject({"rate": 0.1}), 'no "layers"'),
    ],
)
def test_invalid_space_or_point_is_rejected(create, message):
    with pytest.raises(InputError, match=message):
        create()


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
@pytest.mark.parametrize(("high", "optimum"), [(10**4, 12), (10**9, 123_456), (10**6, 70_001)])
def test_optimum_of_wide_integer_range_is_exact(strategy, high, optimum):
    options = {"space": {"a": Int(0, high)}, "strategy": strategy, "budget": 5000}
    for seed in range(4):
        assert esker.minimize(lambda p: (p["a"] - optimum) ** 2, **options, seed=seed).fun == 0


@pytest.mark.parametrize("strategy", MAIN_PRESETS)
def test_unbounded_integer_objective_diverges(strategy):
    result = esker.minimize(lambda p: -p["a"], {"a": 1}, space={"a": Int(0)}, strategy=strategy)
    assert result.stop == "divergence" and not result.success

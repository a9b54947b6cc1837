"""Default x0 and sigma0, `initial`, and inputs that are rejected before any evaluation."""

from collections import deque

import numpy as np
import pandas as pd
import pytest

import esker
from esker import Choice, Evaluation, Float, InputError, Int, Optimizer, Space

STRATEGIES = ["auto", "cma", "cem", "one-plus-one"]


def create_sphere(center, unit=1.0):
    return lambda x: float(np.sum((x / np.asarray(unit) - center) ** 2))


def compute_rosenbrock(x):
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def get_first_points(count=1, **options):
    return [x if isinstance(x, dict) else x.tolist() for x in Optimizer(**options).ask(count)]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("x0", "bounds", "unit"),
    [
        ([5, 2], (-1e3, 1e30), 1),
        ([0, 0], (0, 1e30), 1),
        ([0, 0], [(-1e20, 1e20), (-5, 5)], 1),
        (None, [(-1e3, 1e30), (-1e20, 1e20)], 1),
        (None, [(0, 1e12)] * 2, 1),
        ([1e-12, 5e-12], None, 1e-12),
        ([1e-12, 5e-12], (0, 1), 1e-12),
        ([1e-12, 5e9], (0, 1e30), [1e-12, 1e9]),
        ([0, 0], (0, 1e9), 1e8),
        ([0, 0], [(0, 1e9), (0, 5)], [1e8, 1]),
        ([0, 0], (-1e9, 1e9), 1),
    ],
)
def test_default_sigma0_converges_at_any_magnitude(strategy, x0, bounds, unit):
    options = {"bounds": bounds, "strategy": strategy, "target": 1e-8, "budget": 5000, "seed": 1}
    assert esker.minimize(create_sphere(3, unit), x0, **options).stop == "target"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_default_sigma0_in_a_space_with_huge_bounds(strategy):
    def objective(p):
        return (p["a"] - 3) ** 2 + (p["c"] / 1e-12 - 3) ** 2 + (p["k"] - 7) ** 2

    space = Space(a=Float(-1e3, 1e30), c=Float(0, None), k=Int(0, 10**12))
    options = {"space": space, "strategy": strategy, "target": 1e-6, "budget": 5000, "seed": 1}
    assert esker.minimize(objective, {"c": 1e-12, "k": 2}, **options).stop == "target"


@pytest.mark.parametrize(
    ("x0", "bounds"),
    [(0, (0, 1)), (1e-17, (-5, 5)), (1, (0, 1e4)), (None, (-1e6, 1e6)), (1e-12, (0, 1e-11))],
)
def test_default_sigma0_is_quarter_of_moderate_range(x0, bounds):
    opt = Optimizer(x0, bounds=[bounds], strategy="cma")
    assert opt.state.sigma == pytest.approx((bounds[1] - bounds[0]) / 4, rel=1e-9, abs=0)


@pytest.mark.parametrize("strategy", ["auto", "cma"])
@pytest.mark.parametrize(
    ("offset", "bounds"), [(0, (-1e20, 1e20)), (0, (-1e9, 1e9)), (1e6, None), (1e9, None)]
)
def test_rosenbrock_with_huge_bounds_or_offset(strategy, offset, bounds):
    options = {"bounds": bounds, "strategy": strategy, "target": 1e-6, "budget": 5000, "seed": 1}
    result = esker.minimize(lambda x: compute_rosenbrock(x - offset), [offset] * 2, **options)
    assert result.stop == "target"


@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_x0_near_zero_does_not_freeze_its_variable(strategy):
    options = {"strategy": strategy, "target": 1e-8, "budget": 5000, "seed": 1}
    assert esker.minimize(create_sphere(1), [1e-12, 3], **options).stop == "target"


@pytest.mark.parametrize(
    "row",
    [
        [True, -3.0],
        (np.True_, 2),
        deque([False, 1.0]),
        [[1.0], [True]],
        [np.array([True]), np.array([1.0])],
        np.array([True, 1.0], dtype=object),
        pd.Series([True, 1.0]),
    ],
)
@pytest.mark.parametrize("parameter", ["constraints", "equalities"])
def test_boolean_among_constraint_values_is_rejected(row, parameter):
    with pytest.raises(InputError, match="boolean"):
        esker.minimize(sum, [0, 0], budget=9, **{parameter: lambda x: row})
    with pytest.raises(InputError, match="boolean"):
        esker.minimize(lambda x: Evaluation(0.0, **{parameter: row}), [0, 0], budget=9)


POINTS = [[0.0, 0.5], [1.0, 1.5], [2.0, 2.5]]
FRAME = pd.DataFrame(POINTS, columns=["x1", "x2"], index=[7, 3, 5]).assign(value=[5, 1, 3])
CONSTRAINED = FRAME.assign(value=[0, 1, 3], violation=[9, 0, 0])


@pytest.mark.parametrize(
    "initial",
    [
        (FRAME[["x1", "x2"]], FRAME.value),
        (FRAME[["x2", "x1"]], FRAME[["value"]]),
        (pd.DataFrame(POINTS), FRAME.value),
        FRAME,
        FRAME.to_records(),
        FRAME.to_dict("records"),
        CONSTRAINED,
        FRAME.assign(value=[0, 1, 3], constraint1=[-1, -1, -1], constraint2=[9, 0, -1]),
        FRAME.assign(value=[0, 1, 3], equalities=[-9, 0, 0]),
        FRAME.assign(value=pd.array([None, 1, 3], dtype="Float64")),
        (pd.DataFrame(POINTS, columns=["a", "x1"]), pd.Series([None, 1, 3], dtype="Int64")),
        [{"x": x, "value": v} for x, v in zip(POINTS, [5, 1, 3], strict=True)],
        (POINTS, [Evaluation(0, [9]), Evaluation(1, [-1]), Evaluation(3, [-1])]),
        (POINTS, Evaluation([0, 1, 3], equalities=[[-9], [0], [0]])),
    ],
)
def test_initial_starts_at_the_best_feasible_row(initial):
    assert get_first_points(initial=initial) == [[1.0, 1.5]]


def test_initial_accepts_result_evaluations_of_a_space(tmp_path):
    options = {
        "space": Space(value=Float(0, 5), k=Int(0, 9), mode=Choice([1, 2])),
        "constraints": lambda p: 2 - p["value"],
    }
    result = esker.minimize(
        lambda p: sum(p.values()), budget=40, seed=1, store=tmp_path / "run.db", **options
    )
    for table in (result.evaluations, pd.DataFrame(result.evaluations)):
        assert get_first_points(initial=table, space=options["space"]) == [result.x]


def test_initial_without_a_required_column_is_rejected():
    with pytest.raises(InputError, match='no column "value"'):
        Optimizer(initial=FRAME[["x1", "x2"]])


def test_initial_points_with_a_value_column_are_rejected():
    with pytest.raises(InputError, match="Select only the variables"):
        Optimizer(initial=(FRAME, FRAME.value))


def test_initial_row_just_outside_a_bound_is_clipped():
    initial = [[5.0000001, -1e-9], [1, 1]], [0, 9]
    assert get_first_points(initial=initial, bounds=(0, 5)) == [[5, 0]]
    initial = [{"a": 5.0000001}, {"a": 1}], [0, 9]
    assert get_first_points(initial=initial, space=Space(a=Float(0, 5))) == [{"a": 5}]


def test_initial_row_far_outside_a_bound_is_reported(caplog):
    assert get_first_points(initial=([[7], [1]], [0, 9]), bounds=(0, 5)) == [[1]]
    assert "1 of the 2 rows of initial" in caplog.text


def test_explicit_x0_is_evaluated_with_initial():
    assert get_first_points(2, x0=[4, 4], initial=FRAME) == [[1.0, 1.5], [4, 4]]
    assert esker.minimize(create_sphere(4), [4, 4], initial=FRAME, budget=20, seed=1).fun == 0


@pytest.mark.parametrize("first_budget", [150, 1500])
def test_initial_from_narrower_bounds_is_no_worse_than_its_best_point(first_budget):
    objective, points = create_sphere(3), []
    options = {"constraints": lambda x: x.sum() - 100, "seed": 1}
    first = esker.minimize(
        lambda x: points.append(x) or objective(x),
        bounds=[(0, 1)] * 4,
        budget=first_budget,
        **options,
    )
    options |= {"bounds": (0, 5), "budget": 400}
    warm = esker.minimize(objective, initial=(points, list(map(objective, points))), **options)
    cold = esker.minimize(objective, first.x, **options)
    assert warm.fun < max(1e-5, cold.fun)


def test_oversized_ask_is_rejected_unless_the_budget_limits_it():
    with pytest.raises(InputError, match="count=1000000000"):
        Optimizer([0, 0]).ask(10**9)
    assert len(Optimizer([0, 0], strategy="cma", budget=20).ask(10**9)) == 20


@pytest.mark.parametrize(
    "options",
    [
        {"x0": np.broadcast_to(0.0, 10**10)},
        {"x0": range(10**10)},
        {"bounds": np.broadcast_to([0.0, 1.0], (10**10, 2))},
    ],
)
def test_oversized_variable_count_is_rejected(options):
    with pytest.raises(InputError, match="10,000,000,000 variables"):
        Optimizer(**options)

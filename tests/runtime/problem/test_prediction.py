"""Predictions, and the earlier data that they adjust."""

import logging

import moocore
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, Evaluation, Float, InputError, Optimizer, Space
from esker_plugins.functions import sphere

BOUNDS = [(-2, 3)] * 2
MIXTURE = Space({name: Float(0, 1) for name in "abc"})
TOTAL = LinearConstraint([1, 1, 1], 1, 1)


def compute_objectives(x):
    return np.stack([sphere(x), sphere(x - 1)], axis=-1)


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize(("strategy", "budget"), [("auto", 40), ("cma", 60), ("cem", 5000)])
def test_intervals_cover_for_any_strategy(strategy, budget, has_store, tmp_path):
    def simulate(x):
        return Evaluation(-np.sin(x).sum(), [x[0] - 2])

    store = tmp_path / "run.db" if has_store else None
    options = {"strategy": strategy, "budget": budget, "maximize": True, "store": store}
    result = esker.minimize(simulate, bounds=BOUNDS, seed=1, **options)
    points = np.random.default_rng(0).uniform(-2, 3, (200, 2))
    prediction = result.predict(points)
    errors = abs(prediction.mean + np.sin(points).sum(axis=1))
    assert np.mean(errors < 2 * prediction.standard_deviation) > 0.85
    best = result.predict(result.x)
    assert best.mean == pytest.approx([result.fun], abs=0.05) and best.standard_deviation < 0.1
    assert best.constraint_mean[0] == pytest.approx(result.constraints, abs=0.05)
    assert result.predict([[30, 30]]).standard_deviation > 1
    if store:
        assert esker.read_store(store).predict(points).mean == pytest.approx(prediction.mean)


def test_prediction_has_a_column_per_objective_and_ignores_later_evaluations():
    optimizer = Optimizer(bounds=BOUNDS, objectives={"a": "min", "b": "max"}, seed=1)
    for _ in range(2):
        points = optimizer.ask(12)
        optimizer.tell(optimizer.asked, compute_objectives(points) * [1, -1])
    result = optimizer.result
    optimizer.inject([0.5, 0.5], [9, 9])
    assert result.predict([[0.5, 0.5]]).mean[0] == pytest.approx([0.5, -0.5], abs=0.1)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"x": 1}, 'no "kind"'),
        ({"x": 0, "kind": "a"}, "x = 0"),
        ({"x": 1, "kind": "c"}, "kind = 'c'"),
    ],
)
def test_invalid_point_is_named(point, message):
    space = Space(x=Float(0.1, 9, log=True), kind=Choice(["a", "b"]))
    result = esker.minimize(lambda x: x["x"], space=space, budget=6, seed=1)
    with pytest.raises(InputError, match=message):
        result.predict(point)


def test_rounded_records_of_a_mixture_guide_the_first_batch(caplog):
    rng = np.random.default_rng(0)
    recipes = rng.dirichlet(np.ones(3), 40) + rng.uniform(-0.005, 0.005, (40, 3))
    recipes[:2] = [[-0.004, 0.5, 0.5], [7, 0, 0]]
    table = pd.DataFrame(recipes, columns=list("abc"))
    table["Score"] = -sphere(recipes - [0.2, 0.3, 0.5])
    with caplog.at_level(logging.INFO, "esker"):
        options = {"constraints": TOTAL, "objectives": {"Score": "max"}, "initial": table}
        optimizer = Optimizer(space=MIXTURE, budget=20, seed=1, **options)
    (message,) = caplog.messages
    assert "uses 39 of the 40 rows" in message and "index 1 (an invalid point)" in message
    points = pd.DataFrame(optimizer.ask(4)).to_numpy()
    assert points.sum(axis=1) == pytest.approx(1) and np.isnan(optimizer.result.fun)
    assert sphere(points[1:] - [0.2, 0.3, 0.5]).min() < 1e-3


def test_rows_at_other_values_of_a_fixed_variable_are_corrected_for_its_effect():
    points = np.random.default_rng(0).uniform(-2, 3, (40, 3))
    initial = points, sphere(points[:, :2] - 1) + 5 * points[:, 2]
    optimizer = Optimizer(bounds=[*BOUNDS, (2, 2)], initial=initial, budget=9, seed=1)
    assert optimizer.ask(1)[0] == pytest.approx([1, 1, 2], abs=0.7)
    assert optimizer.result.predict([1, 1, 2]).mean == pytest.approx(10, abs=0.5)


def test_initial_rows_of_two_objectives_gain_as_much_as_injected_ones():
    points = np.random.default_rng(0).uniform(-2, 3, (100, 4))
    values, gains = compute_objectives(points), []
    incomplete = np.where(np.arange(200).reshape(100, 2) % 7 == 0, np.nan, values)
    for initial in None, (points, values), (points, incomplete):
        optimizer = Optimizer(
            bounds=[(-2, 3)] * 4, objectives=2, budget=10, seed=1, initial=initial
        )
        for x, row in zip(points, values, strict=True) if initial is None else ():
            optimizer.inject(x, row)
        rows = [values]
        while not optimizer.done:
            rows.append(compute_objectives(optimizer.ask()))
            optimizer.tell(optimizer.asked, rows[-1])
        volumes = [moocore.hypervolume(each, ref=[5, 5]) for each in (values, np.vstack(rows))]
        gains.append(volumes[1] - volumes[0])
    assert gains[0] > 1 and gains[1] > 0.9 * gains[0] and gains[2] > 0.7 * gains[0]


def test_rows_of_a_removed_option_are_corrected_for_its_effect():
    xs = np.random.default_rng(0).uniform(0, 1, 30).tolist()
    rows = [{"x": x, "kind": "ab"[x > 0.7 or i % 2]} for i, x in enumerate(xs)]
    rows = [row | {"value": (row["x"] - 0.3) ** 2 - 5 * (row["kind"] == "b")} for row in rows]
    optimizer = Optimizer(space=Space(x=Float(0, 1), kind=Choice(["a"])), initial=rows, seed=1)
    assert optimizer.result.predict({"x": 0.3, "kind": "a"}).mean == pytest.approx(0, abs=0.05)
    assert optimizer.ask(1)[0]["x"] == pytest.approx(0.3, abs=0.2)


def test_best_recipe_between_coarse_steps_is_repeated_first():
    space = Space({name: Float(0, 100, step=10) for name in "abc"})
    recipes = [dict(zip("abc", x, strict=True)) for x in [(34, 33, 33), (10, 60, 30), (70, 10, 20)]]
    total = LinearConstraint([1, 1, 1], 100, 100)
    optimizer = Optimizer(space=space, constraints=total, initial=(recipes, [1, 80, 90]), seed=1)
    assert sorted(optimizer.ask(1)[0].values()) == [30, 30, 40]


def test_error_of_a_short_run_has_the_scale_of_its_values():
    result = esker.minimize(sphere, bounds=[(-1, 1)] * 2, budget=8, strategy="cma", seed=0)
    assert result.predict([1, 1]).standard_deviation < 100

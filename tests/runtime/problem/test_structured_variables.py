"""Stepped floats, nested dicts of arrays, and how a result displays them."""

import numpy as np
import pytest

import esker
from esker import Float

TREE = {"layer": {"w": np.zeros((2, 2)), "b": [1.0, 2.0]}, "gain": 1.0}


def compute_tree_loss(p):
    p["layer"]["w"] -= 1  # f may modify its argument
    return (p["layer"]["w"] ** 2).sum() + (p["layer"]["b"] ** 2).sum() + p["gain"]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (Float(0, 0.7, step=0.1), {0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}),
        (Float(-0.15, 0.3, step=0.2), {-0.15, 0.05, 0.25}),
        (Float(1e-12, 3e-12, step=1e-12), {1e-12, 2e-12, 3e-12}),
    ],
)
def test_stepped_values_are_exact_decimals(variable, expected):
    optimizer = esker.Optimizer(space={"a": variable}, strategy="cma", seed=1)
    assert {point["a"] for point in optimizer.ask(200)} == expected


def test_stepped_float_uses_the_users_units_and_resumes(tmp_path):
    options = {"space": {"t": Float(30, 120, step=0.5), "u": Float(0, 1)}, "strategy": "cma"}
    options |= {"x0": {"t": 60.5}, "sigma0": {"t": 2}, "seed": 1}
    optimizer = esker.Optimizer(**options)
    optimizer.save(tmp_path / "run")
    assert optimizer.sigma * optimizer.covariance[0, 0] ** 0.5 == pytest.approx(2)
    assert esker.Optimizer.load(tmp_path / "run").ask() == optimizer.ask()
    for budget in (20, 300):
        esker.minimize(
            lambda p: abs(p["t"] - 44.52), budget=budget, store=tmp_path / "db", **options
        )
    assert esker.read_store(tmp_path / "db").x["t"] == 44.5
    with pytest.raises(esker.InputError, match=r"step=0\.5"):
        esker.Optimizer(**options | {"x0": {"t": 60.2}})


@pytest.mark.parametrize(
    "options", [{"step": 0}, {"step": "1"}, {"step": 5}, {"step": 1e-20}, {"step": 1, "log": True}]
)
def test_invalid_steps_are_rejected(options):
    with pytest.raises(esker.InputError, match="step"):
        Float(1, 3, **options)


def test_nested_x0_keeps_its_structure_in_results_and_stores(tmp_path):
    options = {"bounds": {"gain": (0.5, 2)}, "strategy": "cma", "seed": 1, "store": tmp_path / "db"}
    for budget in (25, 900):
        result = esker.minimize(compute_tree_loss, TREE, {"layer": 0.5}, budget=budget, **options)
    stored = esker.read_store(tmp_path / "db")
    for x in (result.x, result.mean, stored.x, stored.mean):
        assert x["layer"]["w"] == pytest.approx(np.ones((2, 2)), abs=0.01)
        assert x["gain"] == pytest.approx(0.5, abs=0.01)


def test_nested_x0_supports_ask_tell_and_save(tmp_path):
    optimizer = esker.Optimizer(TREE, 0.5, strategy="cma", seed=1, initial=([TREE], [1.0]))
    points = optimizer.ask()[::-1]
    optimizer.save(tmp_path / "run")
    loaded = esker.Optimizer.load(tmp_path / "run")
    for each in (optimizer, loaded):
        each.tell(points, [point["gain"] for point in points])
    assert loaded.mean["gain"] == optimizer.mean["gain"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma0": {"layr": 1}}, r'sigma0\["layr"\] is not in x0'),
        ({"sigma0": {"layer": [1, 2, 3]}}, "has shape"),
        ({"bounds": {"layer": (-1, 1.5)}}, r"layer.b\[1\] = 2, outside"),
        ({"x0": {"a": "relu"}}, r'x0\["a"\] must be real numbers'),
        ({"x0": {"a": {}}}, "non-empty dict"),
    ],
)
def test_invalid_nested_arguments_are_rejected(options, message):
    with pytest.raises(esker.InputError, match=message):
        esker.Optimizer(**{"x0": TREE} | options)


def test_html_escapes_text_and_names_constraints():
    def f(x):
        return esker.Evaluation(0.0, [-1.0], info="<script>")

    f.constraint_names = ["a<b"]
    page = esker.minimize(f, space={"<i>": Float(0, 1)}, budget=3)._repr_html_()
    assert "&lt;script&gt;" in page and "a&lt;b&#x27;: -1.0" in page and "<i>" not in page

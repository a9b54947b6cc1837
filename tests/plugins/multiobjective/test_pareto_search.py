"""The searches for several objectives, through the public interface."""

import runpy
from pathlib import Path

import moocore
import numpy as np
import pytest

import esker

BUDGETS = {"auto": 60, "mo-cma": 800, "como-cma": 2000}
SPHERES_HYPERVOLUME = 1.21 - 1 / 6  # of the exact front, for the reference (1.1, 1.1)

each_strategy = pytest.mark.parametrize("strategy", BUDGETS)


def compute_spheres(x):
    return [x @ x / len(x), (x - 1) @ (x - 1) / len(x)]


def minimize(f, strategy, **options):
    options = {"objectives": 2, "budget": BUDGETS.get(strategy), "seed": 1} | options
    return esker.minimize(f, [2.0, -1.0, 0.5], 0.7, strategy=strategy, **options)


def create_optimizer(strategy, **options):
    options = {"objectives": 2, "seed": 1, "strategy": strategy} | options
    return esker.Optimizer([2.0, -1.0, 0.5], 0.7, **options)


def advance_optimizer(optimizer, count):
    points = []
    while len(points) < count:
        batch = optimizer.ask()
        optimizer.tell(batch, [compute_spheres(x) for x in batch])
        points += list(batch)
    return np.array(points)


def compute_gap(result):
    return 1 - moocore.hypervolume(result.fun, ref=1.1) / SPHERES_HYPERVOLUME


@each_strategy
def test_search_approximates_the_front_despite_failures(strategy):
    def evaluate(x):
        return [np.nan, np.nan] if x[0] > 1.9 or x[1] > 1.5 else compute_spheres(x)

    assert compute_gap(minimize(evaluate, strategy, budget=2 * BUDGETS[strategy])) < 0.02


@each_strategy
def test_units_of_the_objectives_have_no_effect(strategy):
    factors, budget = np.array([2.0**-40, 2.0**30]), BUDGETS[strategy] // 2
    reference = minimize(compute_spheres, strategy, budget=budget)
    scaled = minimize(lambda x: factors * compute_spheres(x), strategy, budget=budget)
    assert compute_gap(reference) == pytest.approx(
        1 - moocore.hypervolume(scaled.fun / factors, ref=1.1) / SPHERES_HYPERVOLUME, rel=0.2
    )


@each_strategy
def test_front_lies_on_an_active_constraint(strategy):
    def evaluate(x):
        return esker.Evaluation(x[:2], constraints=[x @ x - 1])

    result = minimize(evaluate, strategy, budget=2 * BUDGETS[strategy])
    assert (np.linalg.norm(result.x, axis=1) <= 1).all()
    assert moocore.hypervolume(result.fun, ref=0) > 0.85 * np.pi / 4


def test_auto_meets_an_equality():
    def evaluate(x):
        return esker.Evaluation(x[:2], equalities=[x @ x - 1])

    result = minimize(evaluate, "auto", budget=150)
    assert moocore.hypervolume(result.fun, ref=0) > 0.85 * np.pi / 4


@each_strategy
def test_reference_values_focus_the_search(strategy):
    objectives = {"a": {"direction": "min", "reference": 0.1}, "b": "min"}
    fractions = [
        np.mean(minimize(compute_spheres, strategy, objectives=each).fun[:, 0] < 0.1)
        for each in (2, objectives)
    ]
    assert fractions[1] > 1.3 * fractions[0]


@each_strategy
def test_five_objectives_approach_the_simplex_of_their_optima(strategy):
    result = esker.minimize(
        lambda x: ((x - np.eye(5)) ** 2).sum(axis=1),
        np.full(5, 2.0),
        1.0,
        objectives=5,
        strategy=strategy,
        budget=BUDGETS[strategy],
        seed=1,
    )
    assert len(result.x) > 20
    assert np.median(abs(result.x.sum(axis=1) - 1)) < 0.6


@each_strategy
def test_mixed_variables_reach_the_best_category(strategy):
    def evaluate(p):
        offset = {"a": 1.0, "b": 0.0, "c": 2.0}[p["kind"]] + 0.1 * (p["count"] - 7) ** 2
        return [p["x"] ** 2 + offset, (p["x"] - 1) ** 2 + offset]

    space = esker.Space(
        x=esker.Float(-2, 3), count=esker.Int(0, 20), kind=esker.Choice(["a", "b", "c"])
    )
    result = esker.minimize(
        evaluate, space=space, objectives=2, strategy=strategy, budget=2 * BUDGETS[strategy], seed=1
    )
    assert compute_gap(result) < 0.05


@each_strategy
def test_finite_space_is_evaluated_once(strategy):
    visited = []

    def evaluate(p):
        visited.append((p["count"], p["kind"]))
        return [p["count"] + p["kind"], -p["count"]]

    space = esker.Space(count=esker.Int(0, 9), kind=esker.Choice([2, 0, 1]))
    result = esker.minimize(evaluate, space=space, objectives=2, strategy=strategy, seed=1)
    assert len(set(visited)) == 30 == len(visited) - (strategy == "auto")  # its probe for noise
    assert len(result.fun) == 10


@each_strategy
def test_results_may_arrive_in_any_order_or_never(strategy):
    optimizer, rng = (
        create_optimizer(strategy, budget=2 * BUDGETS[strategy]),
        np.random.default_rng(1),
    )
    pending = []
    while not optimizer.done:
        while len(pending) < 8 and len(points := optimizer.ask(1)):
            pending.append((list(optimizer.asked), points[0]))
        ids, x = pending.pop(rng.integers(len(pending)))
        if rng.random() < 0.02:
            optimizer.cancel(ids)
        else:
            optimizer.tell(ids, [compute_spheres(x)])
    assert compute_gap(optimizer.result) < 0.05


@each_strategy
def test_batches_are_a_multiple_of_the_worker_count(strategy):
    optimizer = create_optimizer(strategy, workers=6)
    for _ in range(8):
        batch = optimizer.ask()
        assert len(batch) % 6 == 0
        assert len(np.unique(batch, axis=0)) == len(batch)
        optimizer.tell(batch, [compute_spheres(x) for x in batch])


@each_strategy
def test_search_continues_from_injected_points(strategy):
    def evaluate(x):
        return compute_spheres(x - 100)

    known = 100 + np.random.default_rng(1).random((8, 3))
    optimizer = create_optimizer(strategy)
    for x in known:
        optimizer.inject(x, evaluate(x))
    for _ in range(8):
        batch = optimizer.ask()
        optimizer.tell(batch, [evaluate(x) for x in batch])
    assert np.median(abs(batch - 100)) < 10


@each_strategy
def test_saved_run_continues_exactly(strategy, tmp_path):
    optimizer = create_optimizer(strategy)
    advance_optimizer(optimizer, 150)
    optimizer.save(tmp_path / "run.esker")
    restored = esker.Optimizer.load(tmp_path / "run.esker")
    assert np.array_equal(advance_optimizer(restored, 40), advance_optimizer(optimizer, 40))


def test_example_trades_mass_for_stiffness():
    example = runpy.run_path(Path(__file__).parents[3] / "docs/examples/beam_trade_off.py")
    mass, stiffness = example["main"]().fun.T
    assert mass.min() < 11
    assert stiffness[mass < 80].max() > 4.4


def test_como_runs_any_inner_composition():
    strategy = esker.compose("xnes", multiobjective={"name": "como", "kernels": 5})
    result = esker.minimize(
        compute_spheres, [2.0, -1, 0.5], 0.7, objectives=2, strategy=strategy, budget=2000, seed=1
    )
    assert compute_gap(result) < 0.03


def test_run_without_a_budget_stops_when_the_hypervolume_converges():
    strategy = esker.compose("auto", multiobjective={"max_model_variables": 0})
    result = esker.minimize(
        compute_spheres, [2.0, -1], 0.7, objectives=2, strategy=strategy, seed=1
    )
    assert "hypervolume" in result.message
    assert compute_gap(result) < 0.003


@pytest.mark.parametrize("strategy", ["mo-cma", "como-cma"])
def test_preset_rejects_one_objective(strategy):
    with pytest.raises(esker.CompositionError, match="objectives"):
        esker.minimize(lambda x: x @ x, [1.0, 1.0], 0.5, strategy=strategy)


@pytest.mark.parametrize("value", [0.0, -3.0, 1e20])
def test_one_point_front_has_a_hypervolume_with_a_partial_reference(value):
    objectives = {"a": {"direction": "min", "reference": 5}, "b": "min"}
    result = minimize(lambda x: [1, value], "auto", objectives=objectives, budget=1)
    assert result.hypervolume == pytest.approx(4 * 0.1 * (abs(value) or 1))
    assert "reference" not in result.message


@each_strategy
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_correction_repeats_no_evaluated_point(strategy, count):
    optimizer = esker.Optimizer([2.0, -1.0, 0.5], 0.7, strategy=strategy, objectives=2, seed=1)
    evaluated = []
    for total_count in (count, count + 12):
        while len(evaluated) < total_count:
            points = optimizer.ask()
            optimizer.tell(points, [compute_spheres(x) for x in points])
            evaluated += list(points)
        optimizer.correct(1, np.add(compute_spheres(evaluated[1]), 0.01))
    assert len(np.unique(np.round(evaluated, 9), axis=0)) >= len(evaluated) - (strategy == "auto")

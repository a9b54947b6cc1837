import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, Evaluation, Float, InputError, Int, Optimizer
from esker.schema import SCHEMAS
from support import run_batches

BOUNDS = [(-3, 3)] * 5
INITIAL_POINTS = np.random.default_rng(0).uniform(-1.5, 1.5, (40, 5))
SPACE = {
    "a": Float(0, 1),
    "layers": Choice([(8,), (8, 8), "none"]),
    "b": Float(0, 1),
    "k": Int(0, 9),
    "s": Float(0, 2, step=0.25),
}


def evaluate_constrained(x):
    return Evaluation(((x - 2) ** 2).sum(), [x @ x - 5, x[0] - 2])  # the minimum is 5, at x = 1


def evaluate_residuals(x):
    return Evaluation(residuals=np.append(10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]))


def evaluate_mixed(p):
    numeric = (p["a"] - 0.2) ** 2 + (p["b"] - 0.4) ** 2 + (p["k"] - 3) ** 2 + (p["s"] - 1) ** 2
    return numeric + (p["layers"] != (8, 8))


def create_initial(f):
    return INITIAL_POINTS, list(map(f, INITIAL_POINTS))


def reload_optimizer(optimizer, path):
    optimizer.save(path)
    return pickle.loads(pickle.dumps(Optimizer.load(path)))


@pytest.mark.parametrize(("f", "minimum"), [(evaluate_constrained, 5), (evaluate_residuals, 0)])
def test_model_uses_constraints_and_residuals_of_initial(f, minimum):
    result = esker.minimize(f, bounds=BOUNDS, initial=create_initial(f), budget=9, seed=1)
    assert result.success and result.fun == pytest.approx(minimum, abs=0.01)


@pytest.mark.parametrize("constraints", [lambda x: [-1], lambda x: [x[0] - 3, x[1] - 3]])
def test_initial_with_other_constraints_does_not_mislead_model(constraints):
    initial = create_initial(lambda x: Evaluation(((x - 2) ** 2).sum(), constraints(x)))
    result = esker.minimize(evaluate_constrained, bounds=BOUNDS, initial=initial, budget=60, seed=1)
    assert result.success and result.fun == pytest.approx(5, abs=0.01)


def test_saved_run_keeps_unconfirmed_initial_rows(tmp_path):
    optimizer = Optimizer(bounds=BOUNDS, initial=create_initial(evaluate_constrained), seed=1)
    loaded = reload_optimizer(optimizer, tmp_path / "run.esker")
    expected = run_batches(optimizer, evaluate_constrained, 4)
    np.testing.assert_array_equal(run_batches(loaded, evaluate_constrained, 4), expected)


def test_correction_keeps_initial_rows_in_model():
    optimizer = Optimizer(bounds=BOUNDS, initial=create_initial(evaluate_residuals), seed=1)
    run_batches(optimizer, evaluate_residuals, 1)
    (point,) = optimizer.ask(1)
    optimizer.tell(optimizer.asked, [Evaluation(residuals=np.full(8, 99.0))])
    optimizer.correct(optimizer.asked[0], evaluate_residuals(point))
    run_batches(optimizer, evaluate_residuals, 6)
    assert optimizer.result.fun < 0.01


def test_correction_beyond_evaluation_log_ignores_values_of_initial(monkeypatch):
    monkeypatch.setattr("esker_runtime.session.rebuilding.MAX_ROW_COUNT", 3)
    optimizer = Optimizer(bounds=BOUNDS, initial=create_initial(lambda x: x @ x - 100), seed=1)
    points = run_batches(optimizer, lambda x: x @ x, 6)
    optimizer.correct(optimizer.asked[-1], 1000)
    assert optimizer.result.fun == min(x @ x for x in points[:-1])


def test_corrected_injection_does_not_affect_standard_errors():
    def evaluate_line(x):
        return Evaluation(residuals=x[0] + x[1] * np.arange(4) - [0.1, 0.9, 2.2, 2.8])

    optimizer = Optimizer([0, 0], seed=1)
    optimizer.inject([0.09, 0.94], Evaluation(residuals=[9, 9, 9, 9]))
    optimizer.correct(-1, evaluate_line([0.09, 0.94]))
    run_batches(optimizer, evaluate_line, 15)
    expected = np.sqrt(0.082 / 2 * np.array([0.7, 0.2]))  # s² times the diagonal of (JᵀJ)⁻¹
    np.testing.assert_allclose(optimizer.result.x_standard_errors, expected, rtol=1e-3)


def test_stored_tuple_choices_are_valid_in_initial(tmp_path):
    first = esker.minimize(evaluate_mixed, space=SPACE, budget=20, seed=1, store=tmp_path / "a.db")
    assert isinstance(first.x["layers"], tuple)
    assert Optimizer(space=SPACE, initial=first.evaluations).ask()[0] == first.x


@pytest.mark.parametrize(("strategy", "budget"), [("auto", 120), ("cma", 1000)])
def test_linear_constraint_holds_in_mixed_space(strategy, budget):
    def evaluate_mixture(p):
        assert p["a"] + p["b"] == pytest.approx(1, abs=1e-12)
        return evaluate_mixed(p)

    options = {"constraints": LinearConstraint([1, 0, 1, 0, 0], 1, 1), "strategy": strategy}
    result = esker.minimize(evaluate_mixture, space=SPACE, budget=budget, seed=1, **options)
    assert result.success and result.fun == pytest.approx(0.08, abs=1e-3)


def test_linear_constraint_holds_for_nested_x0():
    def evaluate_tree(p):
        assert p["w"].sum() + 2 * p["bias"]["c"] <= 1
        return ((p["w"] - 1) ** 2).sum() + p["bias"]["c"] ** 2

    x0 = {"w": np.ones((2, 2)), "bias": {"c": 0.0}}
    constraint = LinearConstraint([1, 1, 1, 1, 2], ub=1)
    result = esker.minimize(evaluate_tree, x0, constraints=constraint, budget=60, seed=1)
    assert result.fun == pytest.approx(9 / 8, abs=1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 1], "2 columns, but x has 5"),
        ([1, 1, 0, 0, 0], '"layers"'),
    ],
)
def test_unsupported_linear_constraint_in_space_is_rejected(row, message):
    with pytest.raises(InputError, match=message):
        Optimizer(space=SPACE, constraints=LinearConstraint(row, 1, 1))


@pytest.mark.parametrize("preset", ["auto", "mo-cma", "como-cma"])
@pytest.mark.parametrize("count", [None, 3])
def test_multiobjective_run_resumes_bit_for_bit(preset, count, tmp_path):
    def run_to_end(is_reloaded):
        optimizer = Optimizer(bounds=BOUNDS[:2], objectives=2, strategy=preset, seed=1)
        asked_points = []
        for step in range(12):
            asked_points += optimizer.ask(count).tolist()
            if is_reloaded and step % 4 == 1:
                optimizer = reload_optimizer(optimizer, tmp_path / "run.esker")
            pending = list(optimizer.pending.items())[:: 2 if count else 1]
            values = [Evaluation([x @ x, (x - 1) @ (x - 1)], [x[0] - 0.7]) for _, x in pending]
            optimizer.tell([point_id for point_id, _ in pending], values)
        return asked_points, optimizer.result.fun.tolist()

    assert run_to_end(is_reloaded=True) == run_to_end(is_reloaded=False)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="requires POSIX signals")
def test_signal_received_by_another_thread_interrupts_run():
    is_interrupted, wait_results = threading.Event(), []

    def send_signal(x):
        time.sleep(0.1)  # until the main thread is blocked
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        wait_results.append(is_interrupted.wait(10))
        return 0.0

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as executor:
            with pytest.raises(KeyboardInterrupt):
                esker.minimize(send_signal, [0], budget=1, executor=executor)
            is_interrupted.set()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert wait_results == [True]


@pytest.mark.parametrize("preset", ["auto", "mo-cma", "como-cma"])
def test_outdated_kind_keeps_pareto_front(preset, tmp_path, monkeypatch):
    def evaluate_objectives(x):
        return Evaluation([x @ x, -(x - 1) @ (x - 1)], [x[0] - 0.7])

    objectives = {"cost": "min", "gain": "max"}
    optimizer = Optimizer(bounds=BOUNDS[:2], objectives=objectives, strategy=preset, seed=1)
    run_batches(optimizer, evaluate_objectives, 12)
    optimizer.save(tmp_path / "run.esker")
    monkeypatch.setitem(SCHEMAS, "kernel.loop", SCHEMAS["kernel.loop"]._replace(version=2))
    loaded = Optimizer.load(tmp_path / "run.esker")
    np.testing.assert_array_equal(loaded.result.fun, optimizer.result.fun)
    run_batches(loaded, evaluate_objectives, 60)
    assert len(loaded.result.fun) > len(optimizer.result.fun) > 1

"""Resuming a store after the objective, the constraints or their inputs have changed."""

import contextlib
import functools
import math
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy.optimize import LinearConstraint

import esker
from esker import InputError, Optimizer, minimize
from esker_runtime.storage.store.fingerprint import compute_fingerprint

OPTIONS = {"x0": [3, 3], "strategy": "cma", "seed": 1, "store": "run.db"}
MODEL = """
import logging, threading
import numpy as np
import helper

OFFSET = 0.0
rng, lock, log = np.random.default_rng(), threading.Lock(), logging.getLogger("model")

def loss(x):
    import late_helper
    with lock, open("calls.log", "a") as file, open("data.txt") as data:
        file.write(f"{rng.random()}\\n")
        log.debug("evaluating")
        return helper.square(x - float(data.read())) + OFFSET + late_helper.BIAS
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def replace_text(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def assert_rejected(objective, **options):
    before = Path("run.db").read_bytes()
    with pytest.raises(InputError, match=r"another problem.*read_store.*--initial"):
        minimize(objective, **OPTIONS | {"budget": 900} | options)
    assert Path("run.db").read_bytes() == before


@pytest.fixture
def run_model(command):
    """Run model.py from a fresh import. Return the status, the call count and stderr."""
    Path("model.py").write_text(MODEL)
    Path("helper.py").write_text("def square(x):\n    return x @ x\n")
    Path("late_helper.py").write_text("BIAS = 0\n")
    Path("data.txt").write_text("1")
    log_path = Path("calls.log")

    def run(budget):
        log_path.write_text(f"budget {budget}\n")
        status, _, stderr = command(
            f"run model.py:loss --x0 3,3 --strategy cma --seed 1 --budget {budget} --store run.db"
        )
        for name in ("model", "helper", "late_helper"):
            sys.modules.pop(name, None)
        return status, len(log_path.read_text().splitlines()) - 1, stderr

    assert run(20)[:2] == (0, 20)
    return run


@pytest.mark.parametrize(
    "edit",
    [
        ("model.py", "OFFSET = 0.0", "OFFSET = 17.0"),
        ("model.py", "+ OFFSET", "* OFFSET"),
        ("helper.py", "x @ x", "2 * x @ x"),
        ("late_helper.py", "0", "17"),
        ("data.txt", "1", "2"),
    ],
    ids=str,
)
def test_edit_that_changes_outputs_is_rejected(edit, run_model):
    replace_text(*edit)
    before = Path("run.db").read_bytes()
    status, call_count, stderr = run_model(30)
    assert (status, call_count, Path("run.db").read_bytes()) == (2, 2, before)
    assert "the objective changed" in stderr


@pytest.mark.parametrize(
    ("edit", "extra_call_count"),
    [
        (("model.py", "def loss(x):", "# A comment.\n\ndef loss(x):  # another"), 1),
        (("helper.py", "x @ x", "sum(x**2)"), 4),
        (("data.txt", "1", "1.0"), 1),
    ],
    ids=str,
)
def test_equivalent_edit_resumes(edit, extra_call_count, run_model):
    replace_text(*edit)
    assert run_model(30)[:2] == (0, 10 + extra_call_count)
    assert run_model(40)[:2] == (0, 11)


def test_no_verify_evaluates_no_stored_point(run_model):
    replace_text("data.txt", "1", "2")
    assert run_model("30 --no-verify")[:2] == (0, 10)


def test_changed_file_with_computed_name_is_rejected_in_a_finished_run():
    def objective(x, case=7):
        return float(np.sum((x - float(Path(f"case_{case}.txt").read_text())) ** 2))

    Path("case_7.txt").write_text("1")
    options = {"strategy": "auto", "budget": 60}
    assert minimize(objective, **OPTIONS | options).fun < 1e-20
    Path("case_7.txt").write_text("3")
    assert_rejected(objective, **options)


def make_price_objective(prices, noise=0.0):
    rng = np.random.default_rng(len(str(prices)))
    return lambda p: prices[p["material"]] + 0.1 * p["size"] + noise * rng.normal()


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("variable", [esker.Choice([0, 1, 2, 3]), esker.Int(0, 3)])
@pytest.mark.parametrize("changed_option", [1, 2, 3])
def test_changed_value_of_any_option_is_rejected(changed_option, variable, noise):
    space, prices = {"material": variable, "size": esker.Int(1, 5)}, [5.0, 6.0, 7.0, 8.0]
    options = {"space": space, "x0": None, "strategy": "cem", "popsize": 20, "budget": 40}
    minimize(make_price_objective(prices, noise), **OPTIONS | options)
    assert set(esker.read_store("run.db").evaluations["material"]) == {0, 1, 2, 3}
    prices[changed_option] = 1.0
    assert_rejected(make_price_objective(prices, noise), **options)


def test_change_far_from_the_best_point_is_rejected():
    minimize(ShiftedSphere(1), budget=200, **OPTIONS)
    assert_rejected(lambda x: ShiftedSphere(1)(x) - 100 * (x[1] > 2.5))


def test_message_says_what_was_checked_only_after_a_change():
    minimize(ShiftedSphere(1), budget=20, **OPTIONS)
    assert "checked" not in minimize(ShiftedSphere(1), budget=30, **OPTIONS).message
    result = minimize(lambda x: ShiftedSphere(1)(x), budget=40, **OPTIONS)
    assert "agree with the store at the 4 points that were checked" in result.message


NOISE_MODELS = {
    "multiplicative": lambda value, rng: value * rng.lognormal(),
    "heavy-tailed": lambda value, rng: value + rng.standard_cauchy(),
    "binary": lambda value, rng: float(rng.random() < 0.3 + 0.4 * min(value / 20, 1)),
    "failing": lambda value, rng: value if rng.random() > 0.4 else math.nan,
    "single-precision": lambda value, rng: value * (1 + 1e-7 * rng.integers(2)),
}


@pytest.mark.parametrize("strategy", ["cma", "auto"])
@pytest.mark.parametrize("name", NOISE_MODELS)
def test_unchanged_random_objective_resumes(name, strategy):
    rng = np.random.default_rng(0)

    def objective(x):
        return NOISE_MODELS[name](float(x @ x), rng)

    for budget in range(20, 100, 10):
        result = minimize(objective, **OPTIONS | {"strategy": strategy, "budget": budget})
        assert result.nfev == budget


def test_exception_during_verification_has_the_point_and_the_result():
    best = minimize(ShiftedSphere(1), budget=12, **OPTIONS).x
    with pytest.raises(ZeroDivisionError) as caught:
        minimize(lambda x: 1 / 0, budget=20, **OPTIONS)
    assert caught.value.esker_x.tolist() == caught.value.esker_result.x.tolist() == best.tolist()


def test_other_initial_rows_on_resume_are_reported(caplog):
    def run(points, budget):
        return minimize(ShiftedSphere(1), initial=(points, [1, 2]), budget=budget, **OPTIONS)

    run([[1, 2], [2, 2]], 10)
    assert "initial" not in run([[1, 2], [2, 2]], 20).message + caplog.text
    assert "rows of initial were not used" in run([[1, 0], [2, 2]], 30).message
    assert "rows of initial were not used" in caplog.text


def test_fingerprint_is_equal_in_different_processes(run_model):
    script = (
        "import model; from esker_runtime.storage.store.fingerprint import compute_fingerprint;"
        "print(compute_fingerprint([model.loss, {'a', 'b', 'c', 'd'}]).memory_digest)"
    )
    assert len({subprocess.check_output([sys.executable, "-Bc", script]) for _ in "ab"}) == 1


class ShiftedSphere:
    def __init__(self, center):
        self.center = center

    def __call__(self, x):
        return float(np.sum((x - self.center) ** 2))


def make_table_objective(center):
    table = pandas.DataFrame({"center": [center, 0.0]})
    return lambda x: ShiftedSphere(table["center"].to_numpy())(x)


@pytest.mark.parametrize(
    "make_objective",
    [
        ShiftedSphere,
        make_table_objective,
        lambda center: ShiftedSphere(np.full(2, center)).__call__,
        lambda center: lambda x: ShiftedSphere(center)(x),
        lambda center: lambda x, center=center: ShiftedSphere(center)(x),
        lambda center: functools.partial(lambda c, x: ShiftedSphere(c["a"])(x), {"a": center}),
        lambda center: np.errstate(all="ignore")(lambda x: ShiftedSphere(center)(x)),
    ],
)
def test_changed_data_is_rejected(make_objective):
    minimize(make_objective(1.0), budget=12, **OPTIONS)
    assert compute_fingerprint(make_objective(1.0)) == compute_fingerprint(make_objective(1.0))
    assert_rejected(make_objective(2.0))


def test_changed_scale_is_rejected_when_best_value_is_zero():
    assert minimize(lambda x: max(0, x @ x - 1), budget=120, **OPTIONS).fun == 0
    assert_rejected(lambda x: 2 * max(0, x @ x - 1))


def test_changed_environment_variable_is_rejected(monkeypatch):
    def objective(x):
        return x @ x + float(os.environ["ESKER_TEST_OFFSET"])

    monkeypatch.setenv("ESKER_TEST_OFFSET", "1")
    minimize(objective, budget=12, **OPTIONS)
    monkeypatch.setenv("ESKER_TEST_OFFSET", "2")
    assert_rejected(objective)


def test_changed_linear_constraint_is_rejected_before_any_evaluation():
    Optimizer(constraints=LinearConstraint([[2, 1]], ub=1), **OPTIONS).close()
    with pytest.raises(InputError, match="another problem: its linear_constraints"):
        Optimizer(constraints=LinearConstraint([[1, 1]], ub=1), **OPTIONS)


def test_changed_constraint_is_rejected_by_minimize_and_optimizer():
    def make_constraint(limit):
        return lambda x: x[0] - limit

    minimize(ShiftedSphere(3), constraints=make_constraint(2), budget=30, **OPTIONS)
    assert_rejected(ShiftedSphere(3), constraints=make_constraint(1))
    with pytest.raises(InputError, match="the constraints changed"):
        Optimizer(constraints=make_constraint(1), **OPTIONS)
    with Optimizer(constraints=make_constraint(2), **OPTIONS) as optimizer:
        assert optimizer.result.nfev == 30


def test_constraint_data_changed_before_close_is_rejected():
    limits = [2]
    with Optimizer(constraints=(g := lambda x: x[0] - limits[0]), **OPTIONS) as optimizer:
        optimizer.tell(optimizer.ask(1), [1.0])
        limits[0] = 1
    with pytest.raises(InputError, match="the constraints changed"):
        Optimizer(constraints=g, **OPTIONS)


@pytest.mark.parametrize("noise", [None, "average"])
def test_noisy_objective_is_compared_statistically(noise):
    rng = np.random.default_rng(0)
    minimize(lambda x: x @ x + 0.1 * rng.normal(), budget=200, noise=noise, **OPTIONS)
    assert_rejected(lambda x: x @ x + 0.1 * rng.normal() + 2, noise=noise)
    result = minimize(lambda x: sum(x**2) + rng.normal(0, 0.1), budget=230, noise=noise, **OPTIONS)
    assert result.nfev > 200


def test_transient_failure_does_not_reject_resume():
    minimize(ShiftedSphere(1), budget=12, **OPTIONS)
    factors = iter([math.nan])
    result = minimize(lambda x: ShiftedSphere(1)(x) * next(factors, 1), budget=20, **OPTIONS)
    assert (result.nfev, result.failures) == (20, 0)


def test_store_without_fingerprint_is_checked_by_evaluation():
    minimize(ShiftedSphere(1), budget=12, **OPTIONS)
    with contextlib.closing(sqlite3.connect("run.db")) as connection, connection:
        connection.execute("DELETE FROM meta WHERE key LIKE '%fingerprint'")
    assert_rejected(ShiftedSphere(2))
    assert minimize(ShiftedSphere(1), budget=20, **OPTIONS).nfev == 20


@pytest.mark.parametrize("name", ["input.txt", "simulate.sh", "offset.txt"])
def test_edited_program_file_is_rejected(name, tmp_path):
    Path("input.txt").write_text("{x1} 7")
    Path("offset.txt").write_text("7")
    Path("simulate.sh").write_text(
        f"echo call >> {tmp_path}/calls.log\n"
        f"""awk -v c=$(cat "$(dirname $0)/offset.txt") '{{ print $1 * $2 + c * 7 }}' input.txt\n"""
    )

    def make_program():
        return esker.Program("sh {here}/simulate.sh", templates=["input.txt"])

    for budget in (4, 6):
        minimize(make_program(), budget=budget, workers=2, **OPTIONS)
    assert len(Path("calls.log").read_text().split()) == 6 + 1
    Path(name).write_text("8".join(Path(name).read_text().rsplit("7", 1)))
    assert_rejected(make_program(), workers=2)


def test_changed_scale_is_rejected_when_run_converges_within_few_evaluations():
    options = {"x0": [3, 2], "seed": 1, "store": "run.db"}
    assert minimize(lambda x: np.sum((x - 1) ** 2), budget=40, **options).fun < 1e-20
    with pytest.raises(InputError, match="another problem"):
        minimize(lambda x: 2 * np.sum((x - 1) ** 2), budget=60, **options)


def test_price_in_a_data_file_is_checked_for_each_option():
    def objective(p):
        return float(Path("prices.txt").read_text().split()[p["material"]]) + 0.1 * p["size"]

    Path("prices.txt").write_text("5 7 9")
    space = {"material": esker.Choice([0, 1, 2]), "size": esker.Int(1, 3)}
    options = {"space": space, "x0": None, "strategy": "auto", "budget": 50}
    for _ in range(2):
        assert minimize(objective, **OPTIONS | options).stop == "exhausted"
    Path("prices.txt").write_text("5 1 9")
    assert_rejected(objective, **options)


@pytest.mark.parametrize("old_price", [7.0, math.nan])
@pytest.mark.parametrize("level", [2, 4])
def test_changed_or_repaired_level_of_an_integer_is_rejected(level, old_price):
    def make_objective(price):
        return lambda p: price if p["n"] == level else 5.0 + p["n"]

    options = {"space": {"n": esker.Int(0, 5)}, "x0": None, "strategy": "auto", "budget": 50}
    minimize(make_objective(old_price), **OPTIONS | options)
    assert_rejected(make_objective(1.0), **options)


@pytest.mark.parametrize(
    "edit",
    [
        lambda r, g: esker.Evaluation(residuals=r, equalities=g),
        lambda r, g: esker.Evaluation(residuals=-r, constraints=g),
        lambda r, g: esker.Evaluation(residuals=r[::-1], constraints=g),
        lambda r, g: esker.Evaluation(residuals=[*r, 0], constraints=g),
    ],
)
def test_same_numbers_in_other_roles_are_rejected(edit):
    minimize(lambda x: esker.Evaluation(residuals=x - 1, constraints=x[:1]), budget=12, **OPTIONS)
    assert_rejected(lambda x: edit(x - 1, x[:1]))


def test_corrected_value_is_not_compared():
    with Optimizer(**OPTIONS) as optimizer:
        optimizer.tell(points := optimizer.ask(), list(map(ShiftedSphere(1), points)))
        optimizer.correct(0, -1.0)
    assert minimize(ShiftedSphere(1), budget=20, **OPTIONS).fun == -1


def test_store_resumes_with_a_builtin_part_whose_name_a_plugin_has_taken(scratch_registry):
    def run(mean, budget):
        options = OPTIONS | {"strategy": esker.compose("cma", mean=mean), "budget": budget}
        return minimize(ShiftedSphere(1), **options)

    run("smoothing", 12)
    esker.register("smoothing", esker.compose("one-plus-one").mean.__class__)
    assert run("esker.smoothing", 24).nfev == 24

"""The store: resuming, validation, and reading."""

import contextlib
import json
import math
import pickle
import random
import shutil
import sqlite3
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas
import pytest

import esker
from crash_recovery import ASYNCHRONOUS_RUNS, RUNS, kill_and_resume
from esker import Choice, Float, InputError, Int, Optimizer, minimize
from esker.composition.registry import registry
from esker.composition.slots import PRESET
from esker_runtime.storage.store import journal, recovery
from support import RecordingObjective, make_sphere, run_batches

FORMAT_1_STORE = Path(__file__).parents[2] / "compatibility/stored/format-1.db"
SPACE = esker.Space(a=Float(1e-3, 9, log=True), k=Int(-4, 4), pick=Choice([min, max, "=1", None]))


def evaluate_mixed(x):
    return (x["a"] - 1) ** 2 + x["k"] ** 2 + (x["pick"] is not max)


def evaluate_with_details(x):
    value = math.nan if x[1] > 3.5 else float(x @ x)
    return esker.Evaluation(value, [1 - x[0]], info={"first": x.item(0)})


PROBLEMS = {
    "auto": (make_sphere(1), {"x0": [3, 3, 3]}),
    "target": (make_sphere(1), {"x0": [3, 3], "strategy": "cem", "target": 1e-3}),
    "noise": (make_sphere(1), {"x0": [3, 3], "strategy": "one-plus-one", "noise": "average"}),
    "maximize": (make_sphere(1), {"bounds": [(0, 5)] * 2, "maximize": True, "strategy": "lq-cma"}),
    "space": (evaluate_mixed, {"space": SPACE}),
    "functions": (
        make_sphere(),
        {"x0": [3, 3], "constraints": lambda x: 1 - x[0], "strategy": "cma"},
    ),
    "details": (evaluate_with_details, {"x0": [3, 3]}),
}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.db"


def execute_sql(store, statement, *arguments):
    with contextlib.closing(sqlite3.connect(store)) as db, db:
        return db.execute(statement, arguments).fetchall()


def make_interruptible(objective, call_limits):
    """Raise KeyboardInterrupt after each number of calls in `call_limits`."""
    schedule = (is_due for limit in call_limits for is_due in [*[False] * limit, True])

    def evaluate(x):
        if next(schedule, False):
            raise KeyboardInterrupt
        return objective(x)

    return evaluate


@pytest.mark.parametrize("interval", [0, math.inf], ids=["snapshots", "replay"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_resumed_run_matches_uninterrupted_run(name, interval, store, monkeypatch):
    monkeypatch.setattr(journal, "MIN_CHECKPOINT_INTERVAL_SECONDS", interval)
    f, options = PROBLEMS[name]
    uninterrupted, resumed = RecordingObjective(f), RecordingObjective(f)
    expected = minimize(uninterrupted, budget=300, seed=2, **options)
    call_limits = (0, 3, 17, 40, 61, max(0, expected.nfev - 123))
    objective = make_interruptible(resumed, call_limits)
    for _ in range(len(call_limits) + 1):
        with contextlib.suppress(KeyboardInterrupt):
            result = minimize(objective, budget=300, seed=2, store=store, verify=False, **options)
    assert repr(result) == repr(expected)
    assert repr(resumed.points) == repr(uninterrupted.points)
    assert len(result.evaluations) == result.nfev
    assert [file.name for file in store.parent.iterdir()] == ["run.db"]


@pytest.mark.parametrize(("strategy", "options"), [*RUNS[:2], ASYNCHRONOUS_RUNS[1]])
def test_killed_run_loses_no_evaluation(strategy, options, tmp_path):
    assert kill_and_resume(tmp_path, strategy, options, 3, random.Random(1)) >= 2


@pytest.mark.parametrize("strategy", ["auto", "cma", "lra-cma"])
def test_only_larger_budget_continues_finished_run(strategy, store):
    f = RecordingObjective(make_sphere(1))
    results = [
        minimize(f, [3, 3, 3], strategy=strategy, budget=budget, store=store)
        for budget in (25, 25, 10, 400)
    ]
    assert [result.nfev for result in results] == [25, 25, 25, 400]
    assert len(f.values) == 400 + 3  # each resume evaluates the best point again
    assert results[-1].fun < results[0].fun
    assert len({result.seed for result in results}) == 1


def test_run_with_object_choices_resumes_inside_batch(store):
    results = [
        minimize(evaluate_mixed, space=SPACE, budget=budget, store=store) for budget in (13, 30)
    ]
    assert [result.nfev for result in results] == [13, 30]


def test_optimizer_resumes_with_pending_and_injected_points(store):
    def advance_optimizer(opt):
        run_batches(opt, make_sphere(), 2)
        opt.inject([0.5, 0.5], 0.5)
        opt.inject([1, 0])
        points = opt.ask(9)
        opt.tell(points[::-2], list(map(make_sphere(), points[::-2])))
        return opt

    reference = advance_optimizer(Optimizer([3, 3], strategy="cma", seed=1))
    advance_optimizer(Optimizer([3, 3], strategy="cma", seed=1, store=store))
    with Optimizer([3, 3], strategy="cma", store=store) as opt:
        assert repr(opt.pending) == repr(reference.pending)
        for each in (opt, reference):
            each.tell(list(each.pending), [1.0] * 4)
        assert np.array_equal(
            run_batches(opt, make_sphere(), 3), run_batches(reference, make_sphere(), 3)
        )
        assert pickle.loads(pickle.dumps(opt))._session.read_journal is None


@pytest.mark.parametrize(
    "change",
    [
        {"x0": [1, 2]},
        {"x0": [1, 1, 1]},
        {"bounds": (-9, 9)},
        {"maximize": True},
        {"seed": 2},
        {"strategy": "cem"},
        {"popsize": 8},
        {"sigma0": 3},
        {"constraints": sum},
    ],
    ids=str,
)
def test_different_problem_is_rejected(change, store):
    options = {"x0": [1, 1], "seed": 1, "store": store}
    minimize(make_sphere(), budget=20, **options)
    before, f = store.read_bytes(), RecordingObjective(make_sphere())
    with pytest.raises(InputError, match="another problem"):
        minimize(f, budget=40, **options | change)
    assert (store.read_bytes(), f.values) == (before, [])


def truncate_file(store, size):
    store.write_bytes(store.read_bytes()[:size])


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda store: execute_sql(store, "PRAGMA user_version = 3"), "newer esker"),
        (lambda store: execute_sql(store, "PRAGMA application_id = 0"), "another program"),
        (lambda store: execute_sql(store, "DROP TABLE steps"), "damaged"),
        (lambda store: store.write_text("id,value\n" * 50), "no store"),
        (lambda store: execute_sql(store, "UPDATE meta SET value = '{}'"), "damaged"),
        (lambda store: truncate_file(store, 20_000), "damaged"),
        (lambda store: truncate_file(store, -4096), "damaged"),
        (lambda store: truncate_file(store, -100), "damaged.*truncated by at least 100 bytes"),
        (lambda store: truncate_file(store, -1), "damaged.*truncated"),
    ],
)
def test_corrupt_store_raises_input_error_and_is_not_modified(corrupt_file, cause, store):
    minimize(make_sphere(), [1, 1], budget=20, store=store)
    corrupt_file(store)
    before = store.read_bytes()
    with pytest.raises(InputError, match=cause):
        minimize(make_sphere(), [1, 1], budget=40, store=store)
    assert store.read_bytes() == before


def test_live_store_rejects_second_run_and_allows_readers(store, command):
    with Optimizer([1, 1], strategy="cma", store=store) as opt:
        run_batches(opt, make_sphere(), 2)
        with pytest.raises(InputError, match="Another run"):
            Optimizer([1, 1], strategy="cma", store=store)
        live = esker.read_store(store)
        assert (live.nfev, live.fun, live.stop) == (12, opt.result.fun, None)
        assert "running" in command(f"status {store}")[1]
    with Optimizer([1, 1], strategy="cma", store=store) as second:
        second.ask()
    with pytest.raises(InputError, match="has modified"):
        opt.ask()


def test_full_disk_raises_store_error_and_preserves_store(store):
    script = f"""
import resource, esker
resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, -1))
try:
    esker.minimize(lambda x: x @ x, [1] * 5, budget=500, seed=1, store={str(store)!r})
except esker.StoreError as error:
    print(error.esker_result.nfev, error)
"""
    count, message = subprocess.check_output([sys.executable, "-c", script], text=True).split(
        " ", 1
    )
    assert "disk is not full" in message
    assert 0 <= int(count) - esker.read_store(store).nfev <= 1 < int(count)
    results = [
        minimize(lambda x: x @ x, [1] * 5, budget=500, seed=1, store=s) for s in (store, None)
    ]
    assert repr(results[0]) == repr(results[1])


def test_corrupt_snapshot_falls_back_to_warm_start(store, caplog):
    options = {"x0": [3, 3], "strategy": "cma", "seed": 1, "budget": 400, "store": store}
    opt = Optimizer(**options)
    run_batches(opt, make_sphere(1), 30)
    opt.ask(2)
    opt._session.detach_observers()  # with no last snapshot, as after a kill
    execute_sql(store, "UPDATE blobs SET data = x'00' WHERE name = 'snapshot'")
    f = RecordingObjective(make_sphere(1))
    result = minimize(f, verify=False, **options)
    assert "restarts from its best evaluations" in caplog.text
    assert np.array_equal(f.points[:2], list(opt.pending.values()))
    assert max(f.values) < 1e-3 and result.fun <= opt.result.fun
    assert result.nfev == 180 + len(f.values) == len(set(result.evaluations["id"]))


def test_evaluations_convert_to_data_frame(store):
    def f(x):
        return 1 / (x["value"] - 1) + (x["pick"] == "b")

    space = {"value": Int(0, 3), "pick": Choice(["a", "b"])}
    result = minimize(f, space=space, on_error="skip", budget=60, seed=2, store=store)
    table = pandas.DataFrame(result.evaluations)
    assert list(table) == ["id", "x.value", "pick", "value", "info", "error", "time"]
    assert table["value"].min() == result.fun == -1
    assert table["error"].str.startswith("ZeroDivision").sum() == result.failures > 0
    with pytest.raises(InputError, match="store="):
        minimize(f, space=space, budget=1).evaluations  # noqa: B018


def test_format_1_store_is_migrated_by_first_write_only(store, command, caplog):
    original_bytes = Path(shutil.copy(FORMAT_1_STORE, store)).read_bytes()
    assert command(f"status {store}")[0] == command(f"ask {store} --pending")[0] == 0
    assert store.read_bytes() == original_bytes
    assert command(f"ask {store}")[0] == 0
    assert execute_sql(store, "PRAGMA user_version") == [(2,)]
    assert esker.read_store(store).nfev == 40 and "WARNING" not in caplog.text


@pytest.mark.parametrize("name", ["auto", "space", "functions", "details"])
def test_replay_mismatch_imports_journal_without_warning(name, store, monkeypatch, caplog):
    def raise_mismatch(*_):
        raise recovery.ReplayMismatchError

    monkeypatch.setattr(journal, "MIN_CHECKPOINT_INTERVAL_SECONDS", math.inf)
    f, options = PROBLEMS[name]
    options = options | {"seed": 1, "store": store}
    with Optimizer(**options) as first:
        points = first.ask(2)
    first.tell(points, list(map(f, points)))  # the snapshot is inside a batch
    for _ in range(8):
        first.tell(points := first.ask(), list(map(f, points)))
    first.inject(points[0], f(points[0]))
    first.inject(points[0])
    first.ask(3)
    first.inject(queued := first.result.x)
    first._session.detach_observers()

    monkeypatch.setattr(recovery, "_replay_journal", raise_mismatch)
    with Optimizer(**options) as second:
        assert list(second.pending) == list(first.pending)
        for field in ("nfev", "failures", "fun", "violation", "info"):
            assert getattr(second.result, field) == getattr(first.result, field)
        assert second.ask(1)[0] == pytest.approx(queued)
        second.tell(list(second.pending), list(map(f, second.pending.values())))
        for _ in range(30):
            second.tell(points := second.ask(), list(map(f, points)))
    result = second.result
    assert result.fun < first.result.fun or result.fun == 0  # `auto` solves the sphere exactly
    assert not caplog.text
    assert len(set(result.evaluations["id"]) - {-1}) == result.nfev


def test_search_learns_from_imported_evaluations(store, monkeypatch):
    monkeypatch.setattr(journal, "MIN_CHECKPOINT_INTERVAL_SECONDS", math.inf)
    options = {"x0": [30, 30], "sigma0": 1, "strategy": "cma", "seed": 1, "store": store}
    run_batches(Optimizer(**options), make_sphere(), 40)
    execute_sql(store, "DELETE FROM steps")  # so that the replay issues no point
    with Optimizer(**options) as optimizer:
        run_batches(optimizer, make_sphere(), 1)
        assert optimizer.state.history[-1][0] == optimizer.result.fun < 1
        assert optimizer.mean.max() < 29


@pytest.mark.parametrize("changes", [{}, {"boundary": "clip"}], ids=str)
def test_changed_and_added_presets_do_not_change_problem(changes, store, monkeypatch):
    def run_to_budget(budget):
        strategy = esker.compose("cma", **changes)
        return minimize(make_sphere(), [1, 1], strategy=strategy, budget=budget, store=store).nfev

    presets = registry.get_entries(PRESET)
    entry, stored_strategy = presets["cma"], esker.compose("cma", **changes)
    monkeypatch.setattr(registry, "_entries", registry._entries | {PRESET: dict(presets)})
    presets = registry._entries[PRESET]
    presets["nearer"] = entry._replace(item=stored_strategy)
    assert run_to_budget(12) == 12
    presets["cma"] = entry._replace(item=esker.compose("cma", step_size="tpa"))
    presets["added"] = entry._replace(item=esker.compose("cma", **changes))
    assert run_to_budget(24) == 24


def test_changed_default_x0_does_not_change_problem(store):
    options = {"bounds": [(0, 4)] * 2, "store": store}
    minimize(make_sphere(), budget=10, **options)
    ((text,),) = execute_sql(store, "SELECT value FROM meta WHERE key = 'problem'")
    text = json.dumps(json.loads(text) | {"x0": [1.0, 1.0]})
    execute_sql(
        store, "REPLACE INTO meta VALUES ('problem', ?, ?)", text, zlib.crc32(text.encode())
    )
    assert minimize(make_sphere(), budget=20, **options).nfev == 20


def test_omitting_explicit_x0_is_rejected(store):
    Optimizer([1, 1], bounds=(0, 4), store=store)
    with pytest.raises(InputError, match="its x0 is"):
        Optimizer(bounds=[(0, 4)] * 2, store=store)


@pytest.mark.parametrize("assignment", ["value = 'abc'", """x = '{"b": 1}'"""])
def test_edited_row_is_reported_as_damage(assignment, store, command):
    minimize(lambda x: x["a"], space={"a": Float(0, 1)}, budget=3, store=store)
    execute_sql(store, f"UPDATE evaluations SET {assignment} WHERE number = 1")
    status, _, error = command(f"export {store}")
    assert status == 2 and "is damaged" in error

"""A copy of a store that is taken between snapshots must continue like the original."""

import math
import shutil

import numpy as np
import pytest

import esker
from esker_runtime.storage.store.journal import SqliteJournal
from esker_runtime.storage.store.recovery import ReplayMismatchError

SPACE = {"a": esker.Float(-2, 3), "b": esker.Float(0.01, 10, log=True)}


@pytest.fixture(autouse=True)
def disable_periodic_snapshots(monkeypatch):
    monkeypatch.setattr(SqliteJournal, "_try_snapshot", lambda self: None)


def compute_value(x):
    return (x["a"] - 1) ** 2 + math.log(x["b"]) ** 2


def copy_store(optimizer, directory):
    optimizer.close()
    return shutil.copy(directory / "run.db", directory / "copy.db")


def run_laboratory(optimizer, round_count):
    for _ in range(round_count):
        optimizer.ask(4)
        (lost_id, _), (point_id, x), (moved_id, asked), *_ = optimizer.pending.items()
        optimizer.cancel([lost_id])
        optimizer.tell([point_id], [compute_value(x)])
        actual = {name: max(0.1, round(value, 1)) for name, value in asked.items()}
        optimizer.tell([moved_id], [compute_value(actual)], actual=[actual])
    return point_id


@pytest.mark.parametrize("strategy", ["auto", "cma"])
@pytest.mark.parametrize("has_correction", [False, True])
def test_replay_is_exact(strategy, has_correction, tmp_path):
    options = {"space": SPACE, "strategy": strategy, "seed": 1, "budget": 200}
    original = esker.Optimizer(**options, store=tmp_path / "run.db")
    point_id = run_laboratory(original, 6)
    if has_correction:
        original.correct(point_id, -5.0)
        original.correct(point_id, 7.0)
    run_laboratory(original, 3)
    path = copy_store(original, tmp_path)
    stored, expected = esker.read_store(path), original.result
    assert (stored.x, stored.fun, stored.nfev) == (expected.x, expected.fun, expected.nfev)
    with original, esker.Optimizer(**options, store=path) as resumed:
        assert resumed.pending == original.pending
        for optimizer in (original, resumed):
            run_laboratory(optimizer, 4)
        assert resumed.pending == original.pending


def test_import_without_replay_keeps_cancellations_and_corrections(tmp_path, monkeypatch):
    def raise_mismatch(*_):
        raise ReplayMismatchError

    monkeypatch.setattr("esker_runtime.storage.store.recovery._replay_journal", raise_mismatch)
    options = {"space": SPACE, "strategy": "cma", "seed": 1}
    original = esker.Optimizer(**options, store=tmp_path / "run.db")
    original.correct(run_laboratory(original, 3), -5.0)
    run_laboratory(original, 3)
    with esker.Optimizer(**options, store=copy_store(original, tmp_path)) as resumed:
        assert list(resumed.pending) == list(original.pending)
        assert (resumed.result.fun, resumed.result.nfev) == (-5, 12)
        run_laboratory(resumed, 3)


def test_front_includes_evaluations_after_the_snapshot(tmp_path):
    options = {"bounds": [(0, 1)] * 2, "objectives": {"cost": "min", "gain": "max"}, "seed": 1}
    original = esker.Optimizer(**options, store=tmp_path / "run.db")
    assert esker.read_store(tmp_path / "run.db").fun.shape == (0, 2)
    for _ in range(4):
        points = original.ask(5)
        original.tell(points, [esker.Evaluation([a + b, a], [a - 0.8]) for a, b in points])
    path = copy_store(original, tmp_path)
    with esker.Optimizer(**options, store=path) as resumed:
        for result in (esker.read_store(path), resumed.result):
            for name in ("x", "fun", "constraints", "hypervolume"):
                assert np.array_equal(getattr(result, name), getattr(original.result, name))


def test_nested_arrays_are_stored_and_resumed(tmp_path):
    x0, path = {"layer": {"w": np.ones((2, 2)), "b": 0.5}}, tmp_path / "run.db"
    for budget in (10, 20):
        result = esker.minimize(
            lambda x: (x["layer"]["w"] ** 2).sum(), x0, budget=budget, store=path
        )
    stored = esker.read_store(path)
    assert np.array_equal(stored.x["layer"]["w"], result.x["layer"]["w"])
    assert len(stored.evaluations["layer.w[0, 1]"]) == 20

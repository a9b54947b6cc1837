"""Third-party observers, passed in `observers`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import esker
from esker_plugins.functions import sphere
from support import RecordingObjective, run_batches

RUN_OPTIONS = {"x0": [1, 1], "sigma0": 0.5, "strategy": "cma", "popsize": 6, "seed": 1}


class RecordingObserver(esker.Observer):
    def __init__(self, is_incremental=False):
        self.is_incremental = is_incremental
        self.events, self.ids, self.points, self.values = [], [], [], []

    def on_ask(self, run, ids, points, count):
        self.events.append(("ask", list(ids), count))

    def on_inject(self, run, point):
        self.events.append(("inject", list(point)))

    def on_evaluations(self, run, evaluations):
        self.events.append(("evaluations", len(evaluations), run.status.evaluation_count))
        self.ids.extend(evaluations.ids)
        self.points.extend(run.decode(evaluations.points))
        self.values.extend(run.sign * evaluations.values)

    def on_update(self, run, evaluations):
        self.events.append(("update", run.generation, run.status.evaluation_count))

    def on_close(self, run, is_consistent):
        self.events.append(("close", is_consistent))


def test_events_are_delivered_in_order():
    observer = RecordingObserver()
    with esker.Optimizer(**RUN_OPTIONS, observers=[observer]) as optimizer:
        points = optimizer.ask()
        optimizer.tell(points[:2], sphere(points[:2]))
        optimizer.tell(points[2:], sphere(points[2:]))
        optimizer.inject([3, 4])
        optimizer.ask(1)
    assert [event[0] for event in observer.events[-3:]] == ["inject", "ask", "close"]
    assert (observer.events[-3][1], observer.events[-2][2]) == ([3, 4], 1)
    assert observer.events[-1] == ("close", True)
    assert observer.events[:-3] == [
        ("ask", [0, 1, 2, 3, 4, 5], None),
        ("evaluations", 2, 0),
        ("update", 0, 2),
        ("evaluations", 4, 2),
        ("update", 1, 6),
    ]


@pytest.mark.parametrize("maximize", [False, True])
def test_observer_receives_each_evaluation_of_space(maximize):
    observer, f = RecordingObserver(), RecordingObjective(lambda p: p["a"] + p["k"])
    space = {"a": esker.Float(1, 9, log=True), "k": esker.Choice([1, 5])}
    esker.minimize(f, space=space, budget=40, seed=1, maximize=maximize, observers=[observer])
    assert len(observer.ids) == 40
    assert (observer.points, observer.values) == (f.points, f.values)


@pytest.mark.parametrize("is_incremental", [False, True])
@pytest.mark.parametrize("has_executor", [False, True])
def test_observer_does_not_change_result(is_incremental, has_executor):
    observer, options = RecordingObserver(is_incremental), RUN_OPTIONS | {"budget": 33}
    with ThreadPoolExecutor(2) as threads:
        executor = threads if has_executor else None
        result = esker.minimize(sphere, **options, executor=executor, observers=[observer])
    assert repr(result) == repr(esker.minimize(sphere, **options))
    assert sorted(observer.ids) == list(range(33))


@pytest.mark.parametrize(("is_incremental", "expected"), [(False, [6] * 2), (True, [1] * 12)])
def test_is_incremental_selects_row_count(is_incremental, expected):
    observer = RecordingObserver(is_incremental)
    esker.minimize(sphere, **RUN_OPTIONS, budget=12, observers=[observer])
    assert [event[1] for event in observer.events if event[0] == "evaluations"] == expected


def test_points_stay_pending_if_observer_raises():
    class FailingObserver(esker.Observer):
        has_failed = False

        def on_evaluations(self, run, evaluations):
            if not self.has_failed:
                self.has_failed = True
                raise OSError("disk full")

    optimizer = esker.Optimizer(**RUN_OPTIONS, observers=[FailingObserver()])
    points = optimizer.ask()
    with pytest.raises(OSError, match="disk full"):
        optimizer.tell(points, sphere(points))
    assert (len(optimizer.pending), optimizer.result.nfev) == (6, 0)
    optimizer.tell(points, sphere(points))
    assert_array_equal(optimizer.ask(), run_batches(esker.Optimizer(**RUN_OPTIONS), sphere, 2)[6:])


@pytest.mark.parametrize("method_name", ["on_evaluations", "on_update"])
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("has_executor", [False, True])
def test_partial_result_keeps_evaluations_if_observer_raises(method_name, vectorized, has_executor):
    def raise_error(run, evaluations):
        raise OSError("disk full")

    observer, f = esker.Observer(), RecordingObjective(sphere)
    setattr(observer, method_name, raise_error)
    options = RUN_OPTIONS | {"vectorized": vectorized, "observers": [observer]}
    with ThreadPoolExecutor(1) as threads, pytest.raises(OSError, match="disk full") as caught:
        esker.minimize(f, **options, executor=threads if has_executor else None)
    result = caught.value.esker_result
    assert result.nfev == 6 or (has_executor and result.nfev > 0)  # queued jobs are cancelled
    assert result.fun == np.hstack(f.values)[: result.nfev].min()


def test_observer_is_closed_once_after_exception():
    observer = RecordingObserver()
    with pytest.raises(ZeroDivisionError):
        esker.minimize(lambda x: 1 / 0, **RUN_OPTIONS, observers=[observer])
    assert [event for event in observer.events if event[0] == "close"] == [("close", False)]


def test_pickled_copy_does_not_notify_observer():
    class LocalObserver(RecordingObserver):
        """A local class cannot be pickled."""

    observer = LocalObserver()
    optimizer = esker.Optimizer(**RUN_OPTIONS, observers=[observer])
    run_batches(pickle.loads(pickle.dumps(optimizer)), sphere, 1)
    assert observer.events == []
    run_batches(optimizer, sphere, 1)
    assert len(observer.ids) == 6


@pytest.mark.parametrize("observers", [esker.Observer(), [print], [esker.Observer], None])
def test_invalid_observers_are_rejected_before_evaluation(observers):
    with pytest.raises(esker.InputError, match="observers must be a list"):
        esker.minimize(pytest.fail, np.zeros(2), observers=observers)

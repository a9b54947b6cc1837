"""Search without a barrier: ask and tell, and `minimize` with workers."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import esker
from esker import InputError, Optimizer, compose, hookimpl, minimize

BARRIER_STRATEGY = compose("cma", step_size="tpa")


def sphere(x):
    return float(x @ x)


def create_optimizer(strategy="cma", **options):
    return Optimizer([2, 2, 2], 1, strategy=strategy, seed=1, **options)


def tell_ids(optimizer, ids, f=sphere):
    pending = optimizer.pending
    optimizer.tell(ids, [f(pending[point_id]) for point_id in ids])


def run_workers(optimizer, worker_count, evaluation_count, f=sphere, seed=0):
    """Complete a random pending point at each step."""
    rng = np.random.default_rng(seed)
    for _ in range(evaluation_count):
        optimizer.ask(worker_count - len(optimizer.pending))
        tell_ids(optimizer, [int(rng.choice(list(optimizer.pending)))], f)


@pytest.mark.parametrize("strategy", ["cma", "ipop-cma", "cem", "xnes", "auto", BARRIER_STRATEGY])
def test_lost_point_does_not_stop_learning(strategy):
    optimizer = create_optimizer(strategy)
    optimizer.ask(1)
    for _ in range(120):
        optimizer.ask(6)
        tell_ids(optimizer, list(optimizer.asked))
    assert list(optimizer.pending) == [0]
    assert optimizer.result.fun < 1e-3 and optimizer.generation > 10
    assert ("overdue" in optimizer.result.message) == (strategy is BARRIER_STRATEGY)


@pytest.mark.parametrize("strategy", ["cma", "ipop-cma"])
def test_order_and_grouping_of_tells_between_asks_have_no_effect(strategy):
    first, second = create_optimizer(strategy), create_optimizer(strategy)
    for _ in range(15):
        assert_array_equal(first.ask(11), second.ask(11))
        ids = list(first.pending)[-12:-1]
        tell_ids(first, ids)
        for point_id in reversed(ids):
            tell_ids(second, [point_id])
    assert first.generation == second.generation > 5


@pytest.mark.parametrize("strategy", ["ipop-cma", "auto", BARRIER_STRATEGY])
def test_saved_run_continues_exactly(strategy, tmp_path):
    optimizer = create_optimizer(strategy, bounds=(-3, 3), constraints=lambda x: 1 - x[0])
    run_workers(optimizer, 12, 20)
    optimizer.cancel(list(optimizer.pending)[:2])
    optimizer.save(tmp_path / "run.esker")
    loaded = Optimizer.load(tmp_path / "run.esker", constraints=lambda x: 1 - x[0])
    for each in (optimizer, loaded):
        run_workers(each, 12, 20)
    assert_array_equal(optimizer.ask(3), loaded.ask(3))


def test_store_replays_asynchronous_run_exactly(tmp_path):
    stored, reference = create_optimizer(store=tmp_path / "run.db"), create_optimizer()
    with pytest.raises(ZeroDivisionError), stored:  # an exception leaves no final snapshot
        for each in (stored, reference):
            run_workers(each, 12, 50)
            each.cancel(list(each.pending)[:1])
        raise ZeroDivisionError
    with create_optimizer(store=tmp_path / "run.db") as resumed:
        assert_array_equal(resumed.ask(20), reference.ask(20))


def test_popsize_covers_pending_points_and_stale_rows_keep_negative_weights():
    row_counts = []

    class StepChecker:
        @hookimpl
        def penalize(self, x, values, state):
            row_counts.append(len(x))
            assert not state.foreign.any()
            is_unclipped = np.linalg.norm(state.z, axis=1) < 2.9
            expected = state.mean + state.scale * state.model.transform(state.z)
            assert_allclose(x[is_unclipped], expected[is_unclipped], atol=1e-9)
            return values

        @hookimpl
        def adjust(self):
            pass

    run_workers(create_optimizer(compose("cma", guard=StepChecker())), 40, 300)
    assert len(row_counts) >= 6 and min(row_counts) >= 30


def test_cancelled_samples_do_not_accumulate():
    optimizer = create_optimizer()
    for _ in range(12):
        optimizer.ask(250)
        optimizer.cancel(optimizer.asked)
    assert not optimizer.parts["evolution-strategy"].steady_state.issued


def test_late_result_counts_after_a_restart():
    optimizer = create_optimizer("ipop-cma", budget=10**5)
    late_point = optimizer.ask(1)[0]
    while optimizer.state.popsize == 7:
        optimizer.ask(8)
        tell_ids(optimizer, list(optimizer.asked))
    optimizer.tell([0], [-1.0])
    assert optimizer.result.fun == -1
    assert_array_equal(optimizer.result.x, late_point)
    assert not optimizer.state.injected


@pytest.mark.parametrize("strategy", ["cma", BARRIER_STRATEGY])
def test_cancelled_point_costs_no_budget_and_no_failure(strategy):
    optimizer = create_optimizer(strategy, budget=21)
    points = optimizer.ask()
    optimizer.cancel([2])
    with pytest.raises(InputError, match=r"cancel\(\) received the point id 2"):
        optimizer.cancel([3, 2])
    tell_ids(optimizer, list(optimizer.pending))
    is_repeated = (optimizer.ask(1) == points[2]).all()
    assert is_repeated == (strategy is BARRIER_STRATEGY) and list(optimizer.asked) == [7]
    tell_ids(optimizer, [7])
    assert optimizer.generation == 1
    while not optimizer.done:
        optimizer.ask()
        tell_ids(optimizer, list(optimizer.asked))
    assert (optimizer.result.nfev, optimizer.result.failures) == (21, 0)


@pytest.mark.parametrize("strategy", ["cma", "auto", BARRIER_STRATEGY])
def test_search_learns_from_actual_points(strategy):
    optimizer = create_optimizer(strategy)
    for _ in range(25):
        actual = optimizer.ask().round(2)
        optimizer.tell(optimizer.asked, list(map(sphere, actual)), actual=actual)
    result = optimizer.result
    assert_array_equal(result.x, result.x.round(2))
    assert result.fun == sphere(result.x) < 0.05


def test_actual_point_may_name_only_the_changed_variables():
    optimizer = Optimizer(space={"a": esker.Float(0, 100), "b": esker.Float(0, 1)}, strategy="cma")
    points = optimizer.ask(2)
    for actual in ([None], [None, {"a": 101}], {"a": 45}):
        with pytest.raises(InputError, match="actual"):
            optimizer.tell(points, [2, 1], actual=actual)
    optimizer.tell([1, 0], [1, 2], actual=[{"a": 45}, None])
    assert optimizer.result.x == pytest.approx({"a": 45, "b": points[1]["b"]})


@pytest.mark.parametrize("strategy", ["cma", "auto"])
def test_correction_replaces_the_incumbent_and_the_search_continues(strategy):
    optimizer = create_optimizer(strategy, target=-100)
    points = optimizer.ask(8)
    values = list(map(sphere, points))
    optimizer.tell(range(7), [-500, *values[1:7]])
    optimizer = pickle.loads(pickle.dumps(optimizer))
    assert optimizer.done
    with pytest.raises(InputError, match="id 7, which has no value"):
        optimizer.correct(7, 1)
    optimizer.correct(0, values[0])
    assert not optimizer.done and list(optimizer.pending) == [7]
    assert (optimizer.result.fun, optimizer.result.nfev) == (min(values[:7]), 7)
    optimizer.correct(3, 0.75, x=[0.5, 0.5, 0.5])
    assert optimizer.result.fun == min(0.75, values[0], *values[1:3], *values[4:7])
    run_workers(optimizer, 2, 300)
    assert 0 <= optimizer.result.fun < 1e-4


def test_correction_without_a_store_is_refused_in_a_long_run():
    optimizer = create_optimizer(popsize=2500)
    optimizer.tell(optimizer.ask(), np.arange(2500.0))
    with pytest.raises(InputError, match="store="):
        optimizer.correct(0, 5)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("options", [{}, {"seed": 1, "asynchronous": True}])
def test_workers_are_refilled_while_one_evaluation_blocks(options, vectorized):
    is_released, lock, row_counts = threading.Event(), threading.Lock(), []

    def f(x):
        with lock:
            row_counts.append(len(x) if vectorized else 1)
            is_first = len(row_counts) == 1
            if sum(row_counts) >= 100:
                is_released.set()
        assert not is_first or is_released.wait(20)
        return (x**2).sum(axis=-1)

    generations = []
    options = options | {"strategy": "cma", "budget": 150, "vectorized": vectorized}
    with ThreadPoolExecutor(4) as threads:
        result = minimize(
            f,
            [2, 2],
            executor=threads,
            callback=lambda o: generations.append(o.generation),
            **options,
        )
    assert result.nfev == sum(row_counts) == 150
    assert generations == sorted(set(generations)) and generations[-1] == result.nit > 8


@pytest.mark.parametrize("stop", ["target", "callback", "error", "callback error"])
@pytest.mark.parametrize("worker_count", [8, 32])
def test_running_evaluations_are_counted_when_the_run_stops(stop, worker_count):
    values = []

    def f(x):
        time.sleep(0.001)
        values.append(sphere(x))
        return values[-1] / (not (stop == "error" and len(values) >= 40))

    callbacks = {"callback": lambda o: o.generation >= 3, "callback error": lambda o: 1 / 0}
    options = {"strategy": "cma", "target": 1e-3, "callback": callbacks.get(stop)}
    with ThreadPoolExecutor(worker_count) as threads:
        try:
            result = minimize(f, [2, 2], 1, executor=threads, **options)
        except ZeroDivisionError as error:
            result = error.esker_result
    assert result.stop == stop.split()[-1] and result.nfev == len(values)


def test_no_point_is_issued_after_max_time():
    durations, asked_ids = iter([0.4]), []

    class AskRecorder(esker.Observer):
        def on_ask(self, run, ids, points, count):
            asked_ids.extend(ids)

    def f(x):
        time.sleep(next(durations, 0.01))
        return sphere(x)

    with ThreadPoolExecutor(4) as threads:
        options = {"strategy": "cma", "max_time": 0.1, "observers": [AskRecorder()]}
        result = minimize(f, [2, 2], executor=threads, **options)
    assert result.stop == "max_time" and len(asked_ids) <= result.nfev + 4


def test_message_names_the_cost_of_a_barrier():
    options = {"strategy": "cma", "budget": 18, "seed": 1}
    with ThreadPoolExecutor(16) as threads:
        for asynchronous in (None, True):
            result = minimize(
                lambda x: time.sleep(0.05) or sphere(x),
                [1, 1],
                executor=threads,
                asynchronous=asynchronous,
                **options,
            )
            assert ("asynchronous=True" in result.message) == (asynchronous is None)
    with pytest.raises(InputError, match="asynchronous='yes'"):
        minimize(sphere, [1, 1], asynchronous="yes")


class SharedSeed:
    slot = "noise"

    @hookimpl
    def evaluate(self, points, trials, generation):
        if trials[0]:
            return np.array(trials)[:, 0]
        return esker.Request(range(len(points)), seeds=generation)


def test_seeds_are_fresh_unless_a_part_chooses_them():
    seeds = []
    options = {"strategy": "cma", "seed": 1, "budget": 14, "pass_seed": True}
    minimize(lambda x, seed: seeds.append(seed) or sphere(x), [2, 2, 2], 1, **options)
    optimizer = create_optimizer()
    optimizer.ask(14)
    assert seeds == optimizer.seeds and len(set(seeds)) == 14

    optimizer = create_optimizer(compose("cma", noise=SharedSeed(), recommender=None))
    for generation in range(2):
        optimizer.ask(8)
        assert optimizer.seeds[:7] == [generation] * 7 and optimizer.seeds[7] > 1
        tell_ids(optimizer, list(optimizer.asked))


@pytest.mark.parametrize("count", [None, 9])
def test_info_follows_its_row_and_can_be_saved(count, tmp_path):
    class InfoReader:
        needs = frozendict(info="it reads the column")

        @hookimpl
        def adjust(self, state):
            assert [info["value"] for info in state.population.columns["info"][:, 0]] == list(
                state.values
            )

    strategy = compose("cma", guard=InfoReader())
    optimizer = create_optimizer(strategy)
    for _ in range(3):
        values = map(sphere, optimizer.ask(count))
        optimizer.tell(optimizer.asked, [esker.Evaluation(v, info={"value": v}) for v in values])
        optimizer.save(tmp_path / "run.esker")
        optimizer = Optimizer.load(tmp_path / "run.esker", strategy=strategy)
    assert optimizer.generation == 3 and "guard InfoReader" in optimizer.result.strategy


def test_persistent_attribute_survives_restarts():
    class StartCounter:
        persistent = ("start_count",)
        start_count = 0

        @hookimpl
        def start(self):
            self.start_count += 1

        @hookimpl
        def terminate(self):
            return esker.Stop("test", "One generation is enough.")

    optimizer = create_optimizer(compose("ipop-cma", terminator=StartCounter()))
    for _ in range(3):
        optimizer.ask()
        tell_ids(optimizer, list(optimizer.asked))
    assert optimizer.parts["terminator.StartCounter"].start_count == 4

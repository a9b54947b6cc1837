"""Slots, layers, the archive, population columns and the state, as a third party uses them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import esker
from esker import Optimizer, compose, hookimpl
from esker.composition.registry import registry
from support import RecordingObjective, make_sphere, run_batches


class Guard:
    """Call `modify(state)` after each update."""

    def __init__(self, modify):
        self.modify = modify

    @hookimpl
    def adjust(self, state):
        self.modify(state)


class ForwardingSearch:
    def __init__(self, search):
        self.search = search

    @property
    def stop(self):
        return self.search.stop

    def ask(self):
        return self.search.ask()

    def tell(self, evaluations):
        self.search.tell(evaluations)


class Layer:
    def __init__(self, search_class):
        self.search_class = search_class

    @hookimpl
    def wrap_search(self, inner):
        return self.search_class(inner())


@pytest.fixture
def scratch_slots(scratch_registry, monkeypatch):
    monkeypatch.setattr(registry, "_slots", dict(registry.slots))


@pytest.mark.parametrize("preset", ["cma", "auto"])
@pytest.mark.parametrize("point", [[0.5, 1.5], [-1e-9, 0.5], [np.nan, 0.5], [0.5]])
def test_out_of_bounds_point_from_layer_raises_before_evaluation(preset, point):
    class InvalidSearch(ForwardingSearch):
        def ask(self):
            return np.array([point])

    objective = RecordingObjective(make_sphere())
    strategy = compose(preset, polish=Layer(InvalidSearch))
    with pytest.raises(esker.PartError, match=r"within the bounds|array of finite numbers"):
        esker.minimize(objective, [0.5, 0.5], bounds=(0, 1), strategy=strategy, budget=50)
    assert all(x.shape == (2,) and 0 <= x.min() <= x.max() <= 1 for x in objective.points)


def test_out_of_bounds_extra_point_from_layer_raises():
    class InvalidSearch(ForwardingSearch):
        def sample_extra_points(self):
            return np.full((3, 2), 2.0)

    strategy = compose("cma", polish=Layer(InvalidSearch))
    with pytest.raises(esker.PartError, match="within the bounds"):
        Optimizer([0.5, 0.5], bounds=(0, 1), strategy=strategy).ask(20)


def test_layer_supplies_extra_points_and_receives_injected_evaluations():
    injected_values = []

    class ExtraPointSearch(ForwardingSearch):
        def sample_extra_points(self):
            return np.array([[7.0, 8.0]])

        def inject(self, evaluations):
            injected_values.extend(evaluations.values)

    strategy = compose("cma", polish=Layer(ExtraPointSearch), popsize=4)
    optimizer = Optimizer([0, 0], 1, strategy=strategy, seed=1)
    points = optimizer.ask(5)
    assert_array_equal(points[4], [7, 8])
    optimizer.tell(points, [1, 2, 3, 4, 5])
    optimizer.inject([1, 1], 6)
    assert injected_values == [5, 6]


@pytest.mark.parametrize("name", ["best_value", "budget", "evaluation_count", "is_noisy"])
def test_status_is_read_only(name):
    optimizer = Optimizer([1, 1], strategy="cma", budget=50, seed=1)
    run_batches(optimizer, make_sphere(), 1)
    status = optimizer.state.status
    with pytest.raises(AttributeError, match=name):
        setattr(status, name, 0)
    assert (status.best_value, status.budget) == (optimizer.result.fun, 50)


def test_third_party_slot_works_by_name(scratch_slots):
    class Halve:
        slot = "schedule"

        @hookimpl
        def adjust(self, state):
            state.rescale(0.5)

    esker.register("schedule", esker.Slot("adjust", 130, "scales sigma by a schedule"))
    esker.register("halve", Halve)
    text = compose("cma", step_size="fixed", schedule="halve").to_toml()
    optimizer = Optimizer([0, 0], 1, strategy=esker.Composition.from_toml(text), seed=1)
    run_batches(optimizer, make_sphere(), 3)
    assert optimizer.sigma == 1 / 8
    assert "schedule halve" in optimizer.result.strategy


def test_third_party_layer_slot_wraps_the_search(scratch_slots):
    received_values = []

    class LoggingSearch(ForwardingSearch):
        def tell(self, evaluations):
            received_values.extend(evaluations.values)
            super().tell(evaluations)

    esker.register("logger", esker.Slot("wrap_search", 400, "logs each batch"))
    objective = RecordingObjective(make_sphere())
    strategy = compose("auto", logger=Layer(LoggingSearch))
    run_batches(Optimizer([1, 1], strategy=strategy, seed=1), objective, 20)
    assert received_values == objective.values


@pytest.mark.parametrize("seed", range(3))
def test_archive_holds_evaluations_and_pending_points_for_any_tell_order(seed):
    observed_counts = []

    class ArchiveGuard(Guard):
        needs = ("archive",)

    guard = ArchiveGuard(lambda s: observed_counts.append(len(s.status.archive.evaluations)))
    optimizer = Optimizer([0, 0], 1, strategy=compose("cma", guard=guard, popsize=6), seed=1)
    objective, archive = make_sphere(), optimizer.state.status.archive
    points = [*run_batches(optimizer, objective, 1), *optimizer.ask(9)]
    for point_id in np.random.default_rng(seed).permutation(list(optimizer.pending)).tolist():
        assert_array_equal(archive.pending_points, list(optimizer.pending.values()))
        optimizer.tell([point_id], [objective(optimizer.pending[point_id])])
        assert len(archive.evaluations) == optimizer.result.nfev
    assert archive.pending_points.shape == (0, 2)
    assert_array_equal(archive.evaluations.points, points)
    assert_array_equal(archive.evaluations.values, list(map(objective, points)))
    assert observed_counts[0] == 6 and 12 <= observed_counts[1] <= 15


@pytest.mark.parametrize("extra_count", [0, 3])
def test_columns_follow_their_rows_through_redraws_ranking_and_extra_samples(extra_count):
    class TaggingSampler:
        @hookimpl
        def sample(self, state, rng, popsize, n):
            z = rng.standard_normal((popsize, n))
            state.population.columns["tag"] = z.copy()
            return z

    class RedrawingHandler:
        @hookimpl
        def handle_boundary(self, x, redraw):
            return np.clip(redraw(np.arange(len(x)) % 2 == 0), -100, 100)

    strategy = compose("cma", sampler=TaggingSampler(), boundary=RedrawingHandler(), popsize=6)
    optimizer = Optimizer([0, 0], 1, bounds=(-100, 100), strategy=strategy, seed=1)
    for _ in range(3):
        points = optimizer.ask(6 + extra_count)
        optimizer.tell(points, list(map(make_sphere(), points)))
        population = optimizer.state.population
        assert len(population.z) == 6 + extra_count
        assert_array_equal(population.columns["tag"], population.z)


def test_object_in_two_slots_is_one_part():
    class StepSizeAndGuard:
        update_count = adjust_count = 0

        @hookimpl
        def update_step_size(self, sigma):
            self.update_count += 1
            return sigma

        @hookimpl
        def adjust(self):
            self.adjust_count += 1

    part = StepSizeAndGuard()
    optimizer = Optimizer([0, 0], strategy=compose("cma", step_size=part, guard=part))
    run_batches(optimizer, make_sphere(), 3)
    running_part = optimizer.parts["step_size"]
    assert running_part is optimizer.parts["guard.StepSizeAndGuard"] and running_part is not part
    assert (running_part.update_count, running_part.adjust_count) == (3, 3)


@pytest.mark.parametrize(
    ("attribute", "value", "statistic", "expected"),
    [
        ("sigma", 0.01, np.std, [0.01, 0.01]),
        ("scale", np.array([0.01, 3]), np.std, [0.01, 3]),
        ("mean", np.array([50.0, -50]), np.mean, [50, -50]),
    ],
)
def test_guard_assignment_changes_the_next_samples(attribute, value, statistic, expected):
    guard = Guard(lambda state: setattr(state, attribute, value))
    optimizer = Optimizer([0, 0], 1, strategy=compose("mppi", guard=guard, popsize=1000), seed=1)
    run_batches(optimizer, make_sphere(), 1)
    assert_allclose(statistic(optimizer.ask(), axis=0), expected, rtol=0.1)


def test_guard_may_modify_the_model():
    guard = Guard(lambda state: state.model.assign(np.diag([4.0, 9.0])))
    optimizer = Optimizer([0, 0], 1, strategy=compose("cma", guard=guard), seed=1)
    run_batches(optimizer, make_sphere(), 1)
    assert_allclose(optimizer.covariance, np.diag([4, 9]))


def test_categorical_part_may_assign_state_labels():
    class BestLabels:
        @hookimpl
        def sample_labels(self, state, rng, popsize):
            return rng.integers(state.domain.choices, size=(popsize, len(state.domain.choices)))

        @hookimpl
        def adjust(self, state):
            state.labels = state.population.labels[0]

    space = {"x": esker.Float(-1, 1), "kind": esker.Choice([30, 20, 10])}
    strategy = compose("cma", categories=BestLabels(), popsize=30)
    optimizer = Optimizer(space=space, strategy=strategy, seed=1)
    run_batches(optimizer, lambda point: point["kind"] + point["x"], 2)
    assert optimizer.mean["kind"] == 10

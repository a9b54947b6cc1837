"""Schedules of proposers, and the scheduler's contract with a third party's part."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, CompositionError, Float, Int, Optimizer, Phase, compose, hookimpl
from esker_plugins.evolution.means.recombination import Recombination
from esker_plugins.functions import rosenbrock, sphere
from support import RecordingObjective, count_phase_evaluations, run_batches

BOUNDS = [(-2, 3)] * 3


class RandomSearch:
    """Sample uniformly within the bounds."""

    @hookimpl
    def propose_points(self, count, lower, upper, rng):
        return rng.uniform(lower, upper, (count, len(lower)))


class RecordingSearch:
    @hookimpl
    def start_phase(self):
        self.proposed, self.observed, self.cancelled, self.groups = {}, {}, [], []

    @hookimpl
    def propose_points(self, count, first_id, lower, upper, rng):
        points = rng.uniform(lower, upper, (getattr(self, "size", count), len(lower)))
        self.proposed.update(enumerate(points, first_id))
        return points

    @hookimpl
    def observe_results(self, evaluations):
        self.groups.append(list(evaluations.ids))
        self.observed.update(zip(evaluations.ids, evaluations.values, strict=True))

    @hookimpl
    def cancel_points(self, ids):
        self.cancelled += ids


class WholeBatchSearch(RecordingSearch):
    needs_whole_batches, size = True, 5


def minimize_with(schedule, f=sphere, preset="auto", **options):
    strategy = compose(preset, schedule=schedule)
    return esker.minimize(f, strategy=strategy, **{"bounds": BOUNDS, "seed": 1} | options)


def run_workers(optimizer, worker_count, f=sphere):
    rng = np.random.default_rng(0)
    while not optimizer.done:
        optimizer.ask(worker_count - len(optimizer.pending))
        point_id = int(rng.choice(list(optimizer.pending)))
        optimizer.tell([point_id], [f(optimizer.pending[point_id])])


@pytest.mark.parametrize("mode", ["serial", "batches", "asynchronous"])
def test_each_phase_gets_its_evaluations_and_the_counts_add_up(mode):
    schedule = [Phase(RandomSearch(), max_evaluations=10), Phase("trust-region")]
    workers = 4 if mode == "batches" else None
    options = {"bounds": BOUNDS, "budget": 40, "seed": 1, "workers": workers}
    optimizer = Optimizer(strategy=compose("auto", schedule=schedule), **options)
    if mode == "asynchronous":
        run_workers(optimizer, 6)
    while not optimizer.done:
        assert len(run_batches(optimizer, sphere, 1)) == (workers or 1)
    counts = count_phase_evaluations(result := optimizer.result)
    assert counts["RandomSearch"] == 10 and sum(counts.values()) == 40 and result.fun < 1e-6


def test_run_ends_with_its_last_phase():
    result = minimize_with([Phase(RandomSearch(), 7), Phase(RandomSearch(), 5)], preset="cma")
    assert list(count_phase_evaluations(result).values()) == [7, 5]
    assert (result.nfev, result.stop, result.success) == (12, "schedule", True)


def test_phase_ends_when_it_has_no_more_points():
    class Grid:
        @hookimpl
        def propose_points(self, first_id):
            return None if first_id else np.eye(3)

    assert minimize_with([Grid()], preset="cma", budget=50).nfev == 3
    result = minimize_with([Grid(), "evolution-strategy"], preset="cma", budget=50)
    assert count_phase_evaluations(result) == {"Grid": 3, "evolution-strategy": 47}


def test_evolution_strategy_starts_at_the_best_point_of_an_earlier_phase():
    strategy = compose("cma", schedule=[Phase(RandomSearch(), 30), "evolution-strategy"])
    optimizer = Optimizer(bounds=BOUNDS, strategy=strategy, seed=1)
    run_batches(optimizer, sphere, 30)
    optimizer.ask()
    assert optimizer.state.generation == 0
    assert optimizer.mean == pytest.approx(optimizer.result.x)


def test_results_and_cancellations_return_by_id_also_after_a_projection():
    strategy = compose("cma", schedule=[RecordingSearch()])
    constraint = LinearConstraint([[1, 1, 1]], ub=100)
    optimizer = Optimizer(bounds=BOUNDS, constraints=constraint, strategy=strategy, seed=1)
    optimizer.inject([0, 0, 0])  # it takes the first id of the run
    points = optimizer.ask(7)
    optimizer.cancel([3])
    for point_id in 6, 0, 2, 5, 1, 4:
        optimizer.tell([point_id], [sphere(points[point_id])])
    part = optimizer.parts["RecordingSearch"]
    assert part.cancelled == [2]
    assert part.observed == {i: sphere(part.proposed[i]) for i in (0, 1, 3, 4, 5)}


def test_whole_batch_arrives_once_and_in_order_despite_a_cancellation():
    optimizer = Optimizer(bounds=BOUNDS, strategy=compose("cma", schedule=[WholeBatchSearch()]))
    points = optimizer.ask()
    optimizer.cancel([1])
    optimizer.tell([4, 3, 2, 0], [4, 3, 2, 0])
    assert_array_equal(optimizer.ask(), points[[1]])
    optimizer.tell(optimizer.asked, [1])
    part = optimizer.parts["WholeBatchSearch"]
    assert part.groups == [[0, 1, 2, 3, 4]] and list(part.observed.values()) == [0, 1, 2, 3, 4]


def test_proposer_covers_a_finite_space_evenly_and_without_repeats():
    space = esker.Space(k=Int(1, 4), c=Choice(["a", "b", "c"]))
    f = RecordingObjective(lambda point: point["k"] + (point["c"] == "b") / 2)
    result = minimize_with([RandomSearch()], f, bounds=None, space=space, budget=12)
    assert len({tuple(point.values()) for point in f.points}) == result.nfev == 12


def test_points_of_any_proposer_satisfy_linear_constraints():
    f, mixture = RecordingObjective(sphere), LinearConstraint([[1, 1, 1]], 1, 1)
    minimize_with([RandomSearch()], f, constraints=mixture, budget=30)
    assert np.sum(f.points, axis=1) == pytest.approx(1, abs=1e-12)


def test_proposer_serves_several_objectives():
    result = minimize_with(
        [Phase(RandomSearch(), 8), ...],
        lambda x: [sphere(x), sphere(x - 1)],
        objectives=2,
        budget=30,
    )
    assert count_phase_evaluations(result) == {
        "RandomSearch": 8,
        "pareto-trust-regions": 21,
        "chooser by-facts": 1,
    }
    assert "sampler" not in result.strategy


def test_noise_is_detected_under_any_schedule():
    rng = np.random.default_rng(0)
    result = minimize_with([RandomSearch()], lambda x: sphere(x) + rng.normal(), budget=100)
    assert abs(result.fun - sphere(result.x)) < 4 * result.standard_error


def test_concurrent_phase_interrupts_the_search():
    class EveryTenth(RandomSearch):
        @hookimpl
        def propose_points(self, count, lower, upper, rng, context):
            is_due = context.status.issued_count % 10 == 9
            return super().propose_points(count, lower, upper, rng) if is_due else None

    result = minimize_with(
        [Phase(EveryTenth(), mode="concurrent"), "trust-region"], preset="cma", budget=40
    )
    assert count_phase_evaluations(result) == {"model trust-region": 36, "EveryTenth": 4}


def test_schedule_survives_toml_a_saved_run_and_a_store(scratch_registry, tmp_path):
    esker.register("random", RandomSearch)
    strategy = compose("auto", schedule=[Phase(RandomSearch(), 6, requires="exact"), ...])
    strategy = esker.Composition.from_toml(strategy.to_toml())
    options = {"bounds": BOUNDS, "seed": 1, "strategy": strategy}
    expected = run_batches(Optimizer(**options), sphere, 12)
    with Optimizer(**options, store=tmp_path / "run.db") as optimizer:
        run_batches(optimizer, sphere, 4)
        optimizer.save(tmp_path / "run.esker")
    with Optimizer(**options, store=tmp_path / "run.db") as resumed:
        for each in resumed, Optimizer.load(tmp_path / "run.esker"):
            assert_array_equal(run_batches(each, sphere, 8), expected[4:])
            assert count_phase_evaluations(each.result)["random"] == 6
    with pytest.raises(esker.InputError, match="strategy"):
        Optimizer(**options | {"strategy": "auto"}, store=tmp_path / "run.db")


def test_correction_does_not_repeat_a_finished_phase():
    strategy = compose("auto", schedule=[Phase(RandomSearch(), 5), "trust-region"])
    optimizer = Optimizer(bounds=BOUNDS, strategy=strategy, seed=1)
    run_batches(optimizer, sphere, 8)
    optimizer.correct(2, 100.0)
    run_batches(optimizer, sphere, 8)
    assert count_phase_evaluations(optimizer.result)["RandomSearch"] == 5


@pytest.mark.parametrize(
    ("create_schedule", "message"),
    [
        (lambda: [], "empty"),
        (lambda: ["trust-regoin"], 'Did you mean .*"trust-region"'),
        (lambda: [Phase("bfgs", until="convergd")], 'Did you mean "converged"'),
        (lambda: [Phase("bfgs", max_evaluations=0)], "max_evaluations must be an integer >= 1"),
        (lambda: [Phase("bfgs", mode="parallel")], "mode='parallel'"),
        (lambda: [{"proposer": "bfgs", "max_evals": 3}], 'Did you mean "max_evaluations"'),
        (lambda: [{"max_evaluations": 3}], 'needs the key "proposer"'),
        (lambda: [Recombination()], "propose_points"),
        (lambda: [3], "not a part"),
    ],
)
def test_invalid_schedule_is_rejected_with_its_cause(create_schedule, message):
    with pytest.raises(CompositionError, match=message):
        compose("auto", schedule=create_schedule())


@pytest.mark.parametrize(
    ("schedule", "options", "message"),
    [
        (["bfgs"], {"bounds": None, "space": {"k": Int(0, 9), "a": Float(0, 1)}}, "No phase"),
        ([RandomSearch()], {}, "might never end"),
    ],
)
def test_schedule_that_cannot_run_or_end_is_rejected_before_any_evaluation(
    schedule, options, message
):
    with pytest.raises(esker.InputError, match=message):
        minimize_with(schedule, lambda x: pytest.fail("evaluated"), **options)


def test_point_outside_the_bounds_is_never_evaluated():
    class Outside:
        @hookimpl
        def propose_points(self, upper):
            return [upper + 1]

    with pytest.raises(esker.PartError, match="Outside must propose"):
        minimize_with([Outside()], lambda x: pytest.fail("evaluated"), "cma", budget=5)


def test_subclass_of_a_builtin_part_changes_no_evaluation_and_is_reported_if_unused():
    class Subclass(Recombination):
        pass

    results = [
        esker.minimize(rosenbrock, [0, 0], strategy=strategy, budget=40, seed=1)
        for strategy in ("auto", compose("auto", mean=Subclass()))
    ]
    assert results[0].fun == results[1].fun and "never ran" not in results[0].message
    assert "never ran" in results[1].message and "mean Subclass" in results[1].message
    strategy = compose("auto", mean=Subclass(), schedule="evolution-strategy")
    result = esker.minimize(rosenbrock, [0, 0], strategy=strategy, budget=40, seed=1)
    assert "mean Subclass" in result.strategy and "never ran" not in result.message


def test_phase_that_never_ran_is_reported():
    result = minimize_with(["trust-region", RandomSearch()], budget=20)
    assert "These phases never ran: RandomSearch." in result.message


def test_loop_part_rejects_the_problem_before_an_earlier_phase_evaluates():
    with pytest.raises(CompositionError):
        Optimizer([0, 0], bounds=(0, None), strategy=compose("auto", boundary="wrap"))


@pytest.mark.parametrize("objectives", [None, 2])
def test_auto_builds_no_loop_for_a_small_budget(objectives, monkeypatch):
    monkeypatch.setattr("esker.core.loop.Loop.__init__", lambda *_: pytest.fail("built"))
    f = (lambda x: [sphere(x), sphere(x - 1)]) if objectives else sphere
    optimizer = Optimizer([1, 1], objectives=objectives, budget=25, seed=1)
    run_batches(optimizer, f, 25)
    assert optimizer.sigma > 0 and optimizer.covariance.shape == (2, 2) and optimizer.done


def test_two_workers_with_a_seed_are_both_busy():
    optimizer = Optimizer([2, 2, 2], workers=2, budget=800, seed=1)
    while not optimizer.done:
        assert len(run_batches(optimizer, rosenbrock, 1)) % 2 == 0


def test_check_accepts_a_proposer_and_finds_a_hidden_random_stream():
    class GlobalRandomSearch:
        @hookimpl
        def propose_points(self, count, lower, upper):
            return np.random.default_rng().uniform(lower, upper, (count, len(lower)))

    esker.testing.check_part(RandomSearch)
    with pytest.raises(esker.PartError, match="not deterministic"):
        esker.testing.check_part(GlobalRandomSearch)


def test_show_prints_the_phases_and_their_conditions(command):
    status, out, _ = command(["show", "auto"])
    schedule = out[out.index("Schedule") :]
    assert status == 0 and schedule.index("model trust-region") < schedule.index("opening bfgs")
    assert "The first local search has ended" in schedule


def test_unmarked_method_with_the_name_of_a_proposer_hook_does_not_break_a_part():
    class Mean(Recombination):
        def observe_results(self):
            pass

    assert isinstance(compose("cma", mean=Mean()).mean, Mean)


class EmptySearch:
    @hookimpl
    def propose_points(self):
        return None


class CornerSearch:
    """It has 8 distinct points, and returns them in one reused buffer."""

    buffer = None

    @hookimpl
    def propose_points(self, lower, upper, rng):
        self.buffer = np.empty((1, 3)) if self.buffer is None else self.buffer
        self.buffer[0] = np.where(rng.random(3) < 0.5, lower, upper)
        return self.buffer


class JumpingLayer:
    @hookimpl
    def wrap_search(self, inner):
        return inner(mean=np.full(3, 2.5), sigma=1e-3)


@pytest.mark.parametrize("slot", ["restart", "opening", "polish"])
def test_layer_starts_its_search_at_the_given_mean_and_rows_are_counted_once(slot):
    optimizer = Optimizer(bounds=BOUNDS, strategy=compose("cma", **{slot: JumpingLayer()}), seed=1)
    optimizer.inject([0, 0, 0], 0.0)
    points = optimizer.ask()
    assert points == pytest.approx(np.full_like(points, 2.5), abs=0.1)
    optimizer.tell(points, sphere(points))
    assert sum(count_phase_evaluations(optimizer.result).values()) == len(points)


@pytest.mark.parametrize("preset", ["cma", "ipop-cma"])
def test_results_may_arrive_after_the_loop_has_ended(preset):
    strategy = compose(preset, schedule=[Phase("evolution-strategy", 3), RandomSearch()])
    optimizer = Optimizer(bounds=BOUNDS, strategy=strategy, budget=30, seed=1)
    optimizer.ask(5)
    optimizer.cancel([0])
    run_workers(optimizer, 5)
    assert optimizer.result.nfev == 30


@pytest.mark.parametrize("preset", ["cma", "auto"])
def test_run_ends_when_no_concurrent_phase_has_points(preset):
    result = minimize_with([Phase(EmptySearch(), mode="concurrent")], preset=preset, budget=20)
    assert result.stop == "schedule" and "never ran: EmptySearch" in result.message


def test_concurrent_phase_after_the_last_sequential_one_uses_the_budget():
    schedule = [Phase(RandomSearch(), 5), Phase(RandomSearch(), mode="concurrent")]
    assert minimize_with(schedule, budget=20).nfev == 20
    schedule[1], options = "portfolio", {"objectives": 2, "budget": 20}
    result = minimize_with(schedule, lambda x: [sphere(x), sphere(x - 1)], **options)
    assert result.nfev == 20 and "never ran" not in result.message


def test_phase_that_only_repeats_points_is_followed_by_the_next():
    counts = count_phase_evaluations(minimize_with([CornerSearch(), "trust-region"], budget=40))
    assert counts["CornerSearch"] <= 8 and counts["model trust-region"] >= 25


def test_batch_of_any_proposer_is_padded_and_copied():
    strategy = compose("cma", schedule=[CornerSearch()])
    points = Optimizer(bounds=BOUNDS, strategy=strategy, workers=6, seed=1).ask()
    assert len(points) == 6 and len(np.unique(points, axis=0)) > 1


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (compose("cma", schedule=[RandomSearch()]), None),
        (compose("cem", model="trust-region"), None),
        (compose("auto", noise="population"), None),
        (compose("auto", restart="bipop"), "restart bipop"),
        (compose("cem", model="trust-region", boundary="wrap"), "started: boundary wrap."),
    ],
)
def test_message_names_only_the_unused_parts_that_the_user_chose(strategy, expected):
    message = esker.minimize(sphere, bounds=BOUNDS, strategy=strategy, budget=20, seed=1).message
    assert expected in message if expected else "never ran" not in message


@pytest.mark.parametrize("points", [[[np.inf] * 3], [[0, 0, 0], [0]], [{"a": 1}], iter([])])
def test_malformed_points_are_rejected_with_the_name_of_the_phase(points):
    class MalformedSearch:
        @hookimpl
        def propose_points(self):
            return points

    with pytest.raises(esker.PartError, match=r"MalformedSearch must propose a \(k, 3\) array"):
        minimize_with([MalformedSearch()], x0=[1, 1, 1], bounds=None, budget=9)


@pytest.mark.parametrize("proposer", [..., "portfolio"])
def test_limit_on_a_group_of_phases_is_rejected(proposer):
    with pytest.raises(CompositionError, match="several phases"):
        compose("auto", schedule=[Phase(proposer, 10)])


def test_schedule_is_rejected_in_a_batch_and_without_phases():
    with pytest.raises(CompositionError, match="schedule=None"):
        strategy = compose("cma", schedule=[RandomSearch()])
        esker.BatchOptimizer(np.ones((2, 3)), 1.0, strategy=strategy)
    with pytest.raises(CompositionError, match="No phase"):
        minimize_with(["model"], preset="cma", budget=9)


def test_check_rejects_a_proposer_without_points():
    with pytest.raises(esker.PartError, match="proposed no point"):
        esker.testing.check_part(EmptySearch())


def test_bench_sends_registered_proposers_and_conditions_to_its_workers(command, tmp_path):
    (plugin := tmp_path / "midpoints.py").write_text(
        "import esker\n"
        "class Origin:\n"
        "    @esker.hookimpl\n"
        "    def propose_points(self, lower): return [0 * lower]\n"
        "esker.register('origin', Origin)\n"
        "esker.register('always', esker.Condition(lambda phase: True))\n"
    )
    (path := tmp_path / "first.toml").write_text(
        'schedule = [{ proposer = "origin", max_evaluations = 1, requires = "always" }]'
    )
    options = "--function sphere --dim 2 --bounds=-4:5 --budget 20 --seeds 2 --workers 2"
    status, output, errors = command(f"bench cma {path.name} --plugin {plugin.name} {options}")
    assert not status and path.name in output and "crashed" not in output + errors

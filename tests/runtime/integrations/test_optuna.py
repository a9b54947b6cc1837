"""`OptunaSampler` keeps Optuna's sampler contract."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import optuna
import pytest
from optuna.testing import pytest_samplers

import esker

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


class TestOptunaSuite(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: esker.OptunaSampler(seed=1)


def create_study(strategy="auto", seed=1, **arguments):
    return optuna.create_study(sampler=esker.OptunaSampler(strategy, seed), **arguments)


def make_sphere_objective(center=1.0, names="xy", low=-5, high=5):
    return lambda trial: sum((trial.suggest_float(n, low, high) - center) ** 2 for n in names)


def get_points(trials):
    return [tuple(trial.params.values()) for trial in trials]


def evaluate_mixed_objective(trial):
    value = (trial.suggest_float("x", -5, 5) - 1) ** 2
    value += math.log10(trial.suggest_float("rate", 1e-5, 1, log=True) / 1e-3) ** 2
    value += abs(trial.suggest_int("k", 0, 20, step=2) - 14)
    value += trial.suggest_float("s", 0, 0.3, step=0.1)
    if trial.suggest_categorical("kind", ["a", "b", None]) == "a":
        return value + trial.suggest_float("only_for_a", 1, 2)
    return value + (trial.params["kind"] is None)


@pytest.mark.parametrize(
    ("strategy", "job_count"), [("auto", 1), ("cma", 4), ("cem", 1), ("one-plus-one", 2)]
)
def test_optimum_is_found_with_failed_and_pruned_trials(strategy, job_count):
    def objective(trial):
        value = -evaluate_mixed_objective(trial)
        if trial.number % 11 == 5:
            raise RuntimeError
        if value < -10:
            trial.report(value, 0)
            raise optuna.TrialPruned
        return value

    def stop_at_target(study, trial):
        if trial.value is not None and trial.value > -0.15:
            study.stop()

    study = create_study(strategy, direction="maximize")
    study.enqueue_trial({"x": 4.0})
    study.optimize(
        objective, 3000, n_jobs=job_count, catch=RuntimeError, callbacks=[stop_at_target]
    )
    assert study.best_value > -0.15
    assert (study.best_params["k"], study.best_params["kind"]) == (14, "b")


def test_reloaded_study_continues_from_its_trials(tmp_path):
    def load_study(sampler):
        backend = optuna.storages.journal.JournalFileBackend(str(tmp_path / "log"))
        storage = optuna.storages.JournalStorage(backend)
        return optuna.create_study(
            storage=storage, study_name="s", load_if_exists=True, sampler=sampler
        )

    objective = make_sphere_objective(5, low=-9, high=9)
    first = load_study(esker.OptunaSampler("cma", seed=1))
    first.optimize(objective, 200)
    for sampler in (pickle.loads(pickle.dumps(first.sampler)), esker.OptunaSampler("cma", seed=1)):
        (study := load_study(sampler)).optimize(objective, 12)
        assert max(trial.value for trial in study.trials[-12:]) < 0.5


def test_unpickled_study_matches_uninterrupted_study():
    (study := create_study("cma")).optimize(make_sphere_objective(), 20)
    restored = pickle.loads(pickle.dumps(study))
    for each in (study, restored):
        each.optimize(make_sphere_objective(), 20)
    assert get_points(restored.trials) == get_points(study.trials)


@pytest.mark.parametrize("first_constrained_number", [0, 40])
@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_constraints_are_respected(strategy, first_constrained_number):
    def objective(trial):
        value = make_sphere_objective(0)(trial)
        if trial.number >= first_constrained_number:
            trial.set_constraint("c", 2 - sum(trial.params.values()))
        return value

    (study := create_study(strategy)).optimize(objective, first_constrained_number + 200)
    feasible = [t.value for t in study.trials if t.constraints.get("c", 1) <= 0]
    assert min(feasible) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("trials_per_job", [1, 3])
def test_short_jobs_sample_distinct_points_and_converge(trials_per_job):
    study = create_study()
    for _ in range(60 // trials_per_job):
        study.sampler = esker.OptunaSampler(seed=1)
        study.optimize(make_sphere_objective(), trials_per_job)
    assert len(set(get_points(study.trials))) == 60
    assert study.best_value < 0.01


@pytest.mark.parametrize("is_reseeded", [False, True])
def test_replicas_sample_distinct_points(is_reseeded):
    (study := create_study()).optimize(make_sphere_objective(names="xyz"), 3)
    replicas = [copy.deepcopy(study.sampler) for _ in range(3)]
    for replica in replicas * is_reseeded:
        replica.reseed_rng()
    for replica in replicas * 40:
        study.sampler = replica
        study.optimize(make_sphere_objective(names="xyz"), 1)
    # Each replica's `auto` evaluates its start point a second time, to detect noise.
    assert len(set(get_points(study.trials[:65]))) >= 65 - len(replicas)
    assert len(set(get_points(study.trials[:40]))) == 40
    assert study.best_value < 0.05  # uniform sampling reaches about 1


def test_reseeded_copies_of_study_diverge():
    (study := create_study("cma")).optimize(make_sphere_objective(), 10)
    copies = [copy.deepcopy(study) for _ in range(4)]
    for each in copies:
        each.sampler.reseed_rng()
        each.optimize(make_sphere_objective(), 1)
    assert len(set(get_points(each.trials[-1] for each in copies))) == 4


@pytest.mark.parametrize("unfixed_trial_count", [0, 60])
def test_partial_fixed_sampler_optimizes_remaining_parameters(unfixed_trial_count):
    def objective(trial):
        x, y = (trial.suggest_float(name, -5, 5) for name in "xy")
        return (x - y) ** 2 + y**2

    (study := create_study()).optimize(objective, unfixed_trial_count)
    study.sampler = optuna.samplers.PartialFixedSampler({"y": 2.0}, study.sampler)
    study.optimize(objective, 80)
    assert {trial.params["y"] for trial in study.trials[-80:]} == {2.0}
    assert min(trial.value for trial in study.trials[-80:]) == pytest.approx(4, abs=1e-4)


@pytest.mark.parametrize("strategy", ["auto", "cma"])
def test_hyperband_pruner_does_not_slow_convergence(strategy):
    def objective(trial):
        value = make_sphere_objective(names="wxyz")(trial)
        for step in range(9):
            trial.report((value + 1) * (1 + 1 / (step + 1)), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    pruners = optuna.pruners.HyperbandPruner(1, 9), optuna.pruners.NopPruner()
    pruned, unpruned = (create_study(strategy, pruner=p, study_name="s") for p in pruners)
    for study in (pruned, unpruned):
        study.optimize(objective, 300)
    assert pruned.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert pruned.best_value < 10 * unpruned.best_value + 1e-12


def test_search_leaves_region_that_is_pruned_despite_good_values():
    def objective(trial):
        value = make_sphere_objective()(trial)
        trial.report(value, 0)
        if trial.params["x"] > 0:
            raise optuna.TrialPruned
        return value

    (study := create_study("cma")).optimize(objective, 300)
    assert study.best_value < 1.05


@pytest.mark.parametrize("copied_trial_count", [0, 40])
def test_second_study_with_same_name_matches_new_sampler(copied_trial_count):
    (first := create_study(study_name="s")).optimize(make_sphere_objective(-3), 30)
    (source := create_study("cma")).optimize(make_sphere_objective(3), copied_trial_count)
    second = optuna.create_study(study_name="s", sampler=first.sampler)
    for study in (second, expected := create_study()):
        study.add_trials(source.trials)
        study.optimize(make_sphere_objective(3), 30)
    assert get_points(second.trials) == get_points(expected.trials)


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_out_of_range_enqueued_trials_are_ignored():
    study = optuna.create_study(sampler=esker.OptunaSampler("cma", seed=1, budget=12))
    for _ in range(20):
        study.enqueue_trial({"x": 7.0, "y": 7.0})
        study.optimize(make_sphere_objective(7), 5)
    assert sum(max(point) > 5 for point in get_points(study.trials)) == 20


def test_changed_range_and_added_parameter_are_optimized():
    (study := create_study()).optimize(make_sphere_objective(), 30)
    study.optimize(make_sphere_objective(12, "xyz", 10, 20), 120)
    assert min(trial.value for trial in study.trials[30:]) < 1e-6


def test_x0_is_evaluated_once_across_jobs():
    study = create_study()
    for _ in range(6):
        study.sampler = esker.OptunaSampler(seed=1, x0={"x": 2.0, "y": 3.0})
        study.optimize(make_sphere_objective(), 1)
    assert get_points(study.trials).count((2.0, 3.0)) == 1


def test_large_integers_and_nan_choices_are_supported():
    def objective(trial):
        choice = trial.suggest_categorical("c", [math.nan, 1.0])
        return trial.suggest_int("seed", 0, 2**62) / 2**62 + (not np.isnan(choice))

    (study := create_study("cma")).optimize(objective, 100)
    assert study.best_value < 0.01


def test_without_optuna_help_works_and_sampler_names_extra():
    code = (
        "import inspect, sys; sys.modules['optuna'] = None; import esker; "
        "inspect.getmembers(esker); help(esker); esker.OptunaSampler()"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Help on package esker" in process.stdout
    assert 'Install the extra "optuna"' in process.stderr


def test_single_objective_strategy_rejects_multi_objective_study_before_evaluation():
    study = create_study("cma", directions=["minimize"] * 2)
    with pytest.raises(esker.CompositionError, match="2 objectives, but the strategy supports one"):
        study.optimize(lambda trial: (trial.suggest_float("x", 0, 1), pytest.fail()), 1)


@pytest.mark.parametrize("job_count", [1, 3])
def test_multi_objective_study_approaches_constrained_front(job_count):
    def objective(trial):
        x, y = (trial.suggest_float(name, -5, 5) for name in "xy")
        trial.set_constraint("limit", x - 1.5)
        return x**2 + y**2, -((x - 2) ** 2 + y**2)

    study = create_study(directions=["minimize", "maximize"])
    study.optimize(objective, 80, n_jobs=job_count)
    front = np.array(get_points(study.best_trials))
    assert len(front) >= 15
    assert np.median(abs(front[:, 1])) < 0.1
    assert np.ptp(front[:, 0]) > 1.2


def test_stepped_floats_are_exact_decimals():
    study = create_study("cma")
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 1, step=0.1) - 0.3) ** 2, 40)
    assert {trial.params["x"] for trial in study.trials[1:]} <= {k / 10 for k in range(11)}
    assert study.best_params == {"x": 0.3}


def test_running_trials_do_not_block_the_search():
    study, objective = create_study("cma"), make_sphere_objective()
    study.optimize(objective, 1)
    objective(study.ask())  # it is never told
    study.optimize(objective, 100)
    assert study.best_value < 1e-2


def evaluate_conditional_objective(trial):
    value = (trial.suggest_float("c", -5, 5) - 1) ** 2
    if trial.suggest_categorical("model", ["linear", "tree", "net"]) == "linear":
        return value + 3
    if trial.params["model"] == "tree":
        return value + 2 + abs(trial.suggest_int("depth", 1, 30) - 7) / 30
    if trial.suggest_categorical("solver", ["sgd", "adam"]) == "sgd":
        return value + 1 + trial.suggest_float("momentum", 0, 1)
    return value + (trial.suggest_float("beta", 0, 1) - 0.8) ** 2


@pytest.mark.parametrize(("strategy", "trial_count"), [("auto", 150), ("cma", 400)])
def test_nested_conditional_parameters_are_optimized(strategy, trial_count):
    (study := create_study(strategy)).optimize(evaluate_conditional_objective, trial_count)
    expected = {"c": 1, "model": "net", "solver": "adam", "beta": 0.8}
    assert study.best_params == pytest.approx(expected, abs=0.003)
    assert study.sampler._search.space.conditions["beta"] == {"model": [2], "solver": [1]}


def test_small_integer_can_be_a_parent():
    def objective(trial):
        count = trial.suggest_int("count", 1, 3)
        return sum((trial.suggest_float(f"w{j}", 0, 1) - 0.3) ** 2 - 1 for j in range(count))

    (study := create_study()).optimize(objective, 80)
    assert study.best_value == pytest.approx(-3, abs=1e-5)


@pytest.mark.parametrize("fixed", [{"model": "tree"}, {"solver": "sgd"}])
def test_parent_of_conditional_parameter_can_be_fixed(fixed):
    (study := create_study()).optimize(evaluate_conditional_objective, 30)
    study.sampler = optuna.samplers.PartialFixedSampler(fixed, study.sampler)
    study.optimize(evaluate_conditional_objective, 70)
    best_value = min(trial.value for trial in study.trials[30:])
    assert best_value == pytest.approx(2 if "model" in fixed else 1, abs=0.01)


def test_short_jobs_and_dependence_on_a_float_are_supported():
    def objective(trial):
        value = evaluate_conditional_objective(trial)
        return value + (trial.suggest_float("extra", 0, 0.1) if trial.params["c"] > 1 else 0)

    study = create_study()
    for _ in range(10):
        study.sampler = esker.OptunaSampler(seed=1)
        study.optimize(objective, 4)
    study.optimize(objective, 40)
    assert study.best_value < 2.2

"""The Bayesian search, alone and within `auto`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, Evaluation, Float, Int, Optimizer, PartError, Space, compose, hookimpl
from esker_plugins.functions import sphere
from esker_plugins.proposers.bayesian.parts import ExpectedImprovement
from support import RecordingObjective, count_phase_evaluations, run_batches

BOUNDS = [(-3, 5)] * 2
MODELS = Space(
    model=Choice(["linear", "kernel", "forest"]),
    penalty=Float(1e-3, 10, log=True, when={"model": "linear"}),
    width=Float(1e-3, 10, log=True, when={"model": "kernel"}),
    depth=Int(1, 12, when={"model": "forest"}),
)


def compute_model_error(x):
    """The best model is the worst at the midpoint of its parameter."""
    if x["model"] == "kernel":
        return min(1 + np.log10(x["width"] / 3) ** 2, 4)
    return 2 + 0.01 * x["penalty"] if x["model"] == "linear" else 2.5 - 0.02 * x["depth"]


def minimize(f, strategy="bayesian", **options):
    defaults = {"budget": 25, "seed": 1} | ({} if "space" in options else {"bounds": BOUNDS})
    return esker.minimize(f, strategy=strategy, **defaults | options)


def test_expected_improvement_matches_quadrature_and_does_not_underflow():
    means, part = np.array([-1.0, 0.5, 3, 100, 1e9]), ExpectedImprovement(exploration=1)
    scores = part.score_candidates(means, np.full(5, 0.7), 0.2, 0.5)
    expected = [stats.norm(m, 0.7).expect(lambda y: 0.2 - y, ub=0.2) for m in means[:3]]
    assert np.exp(scores[:3]) == pytest.approx(expected, rel=1e-3)
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()


@pytest.mark.parametrize(
    ("f", "options", "max_value"),
    [
        (sphere, {}, 0.01),
        (lambda x: sphere(x - 9), {"x0": [0, 0], "sigma0": 2, "bounds": None}, 0.1),
        (lambda x: Evaluation(sphere(x), [2 - x[0]]), {}, 4.2),
        (lambda x: sphere(x) if x[0] > 0.5 else np.nan, {}, 0.7),
        (sphere, {"constraints": LinearConstraint([1, 2], 5, 5)}, 5.01),
        (compute_model_error, {"space": MODELS}, 1.05),
    ],
    ids=["bounds", "unbounded", "constraint", "failures", "linear", "conditional"],
)
def test_minimum_is_found_in_25_evaluations(f, options, max_value):
    result = minimize(f, **options)
    assert result.success and result.fun < max_value


def test_front_of_two_objectives_is_covered():
    objectives = {name: {"direction": "min", "reference": 2} for name in "ab"}
    result = minimize(lambda x: [sphere(x), sphere(x - 1)], objectives=objectives, budget=40)
    assert result.hypervolume > 0.85 * 10 / 3  # the volume of the whole front


@pytest.mark.parametrize("strategy", ["bayesian", "auto"])
def test_noisy_batches_are_spread_and_the_result_is_an_estimate(strategy):
    scores = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        optimizer = Optimizer(bounds=BOUNDS, strategy=strategy, budget=32, seed=seed)
        while not optimizer.done:
            points = optimizer.ask(8)
            assert len(np.unique(points, axis=0)) >= 6
            optimizer.tell(optimizer.asked, rng.normal(sphere(points), 1))
        result = optimizer.result
        assert result.standard_error < 1 and sphere(result.x) < 1.5
        scores.append((result.fun - sphere(result.x)) / result.standard_error)
    assert np.sqrt(np.mean(np.square(scores))) < 1.5


def test_finite_space_is_exhausted_without_repeats_beyond_the_noise_probe():
    objective = RecordingObjective(lambda x: x["a"] * x["b"])
    result = minimize(objective, space=Space(a=Choice([1, 2, 3]), b=Int(1, 4)))
    assert result.stop == "exhausted" and len({tuple(x.values()) for x in objective.points}) == 12
    assert count_phase_evaluations(result)["global_search bayesian"] == 11


def test_earlier_data_replace_the_design():
    points = np.random.default_rng(0).uniform(-3, 5, (30, 2))
    assert minimize(sphere, initial=(points, sphere(points)), budget=4).fun < 0.05


def test_saved_run_continues_exactly(tmp_path):
    optimizer = Optimizer(space=MODELS, strategy="bayesian", workers=2, seed=1)
    run_batches(optimizer, compute_model_error, 5)
    optimizer.save(tmp_path / "run.esker")
    loaded = Optimizer.load(tmp_path / "run.esker")
    expected = run_batches(optimizer, compute_model_error, 3)
    assert_array_equal(run_batches(loaded, compute_model_error, 3), expected)


class Diagonal:
    @hookimpl
    def sample_design(self, count, dimension):
        return np.linspace(0, 0.9, count)[:, None].repeat(dimension, axis=1)


class NearestNeighbor:
    @hookimpl
    def fit_regression(self, points, values):
        self.points, self.values = points, values
        return self

    def predict(self, points):
        distances = np.linalg.norm(points[:, None] - self.points, axis=2)
        return self.values[distances.argmin(axis=1)], distances.min(axis=1)


class WorstFirst:
    @hookimpl
    def score_candidates(self, predicted_mean):
        return predicted_mean


def test_each_slot_takes_a_part_of_a_third_party():
    objective = RecordingObjective(sphere)
    minimize(objective, compose("bayesian", design=Diagonal()), budget=6)
    assert [x[0] for x in objective.points] == [x[1] for x in objective.points]
    result = minimize(sphere, compose("bayesian", regression=NearestNeighbor()))
    assert "regression NearestNeighbor" in result.strategy and result.fun < 2
    minimize(objective := RecordingObjective(sphere), compose("bayesian", acquisition=WorstFirst()))
    assert np.median(objective.values[10:]) > 40
    esker.testing.check_part(Diagonal())


def test_malformed_scores_name_the_part():
    class ScalarScore:
        @hookimpl
        def score_candidates(self):
            return 1.0

    with pytest.raises(PartError, match=r"score_candidates of .*ScalarScore"):
        minimize(sphere, compose("bayesian", acquisition=ScalarScore()))


def test_fit_has_bounded_size_in_a_long_run():
    class CheckedNeighbor(NearestNeighbor):
        @hookimpl
        def fit_regression(self, points, values):
            assert len(points) <= 10
            return super().fit_regression(points, values)

    strategy = compose("bayesian", regression=CheckedNeighbor(), global_search={"max_rows": 10})
    assert minimize(sphere, strategy, budget=40).nfev == 40


@pytest.mark.parametrize("seed", range(3))
def test_auto_finds_the_best_branch_and_refines_it_locally(seed):
    assert minimize(compute_model_error, "auto", space=MODELS, budget=50, seed=seed).fun < 1.0001


def test_auto_starts_locally_from_x0_and_globally_without_it():
    for x0, first_phase in ([4, 4], "model"), (None, "global_search"):
        result = minimize(lambda x: sphere(x) + x[0] * x[1], "auto", x0=x0, budget=50)
        assert list(count_phase_evaluations(result))[1].startswith(first_phase)
        assert result.fun < 1e-10

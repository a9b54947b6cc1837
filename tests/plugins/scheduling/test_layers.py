"""Restarts and polish."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import esker
from esker_plugins.functions import rastrigin, rosenbrock
from support import MAIN_PRESETS, RecordingObjective, make_sphere, run_batches


def record_runs(strategy, **options):
    """Return the popsize, initial sigma and evaluation count of each run."""
    optimizer, runs = (
        esker.Optimizer(np.full(2, 3.0), 1.0, strategy=strategy, seed=0, **options),
        [],
    )
    while not optimizer.done:
        if optimizer.state.generation == 0:
            runs.append([optimizer.popsize, optimizer.sigma, 0])
        points = optimizer.ask()
        optimizer.tell(points, rastrigin(points))
        runs[-1][2] += len(points)
    return np.array(runs), optimizer.result


def test_ipop_doubles_popsize_nine_times_then_stops():
    runs, result = record_runs("ipop-cma")
    assert_array_equal(runs[:, 0], 6 * 2 ** np.arange(10))
    assert (result.stop, result.success, result.nfev) == ("restarts", True, runs[:, 2].sum())
    assert result.nit == (runs[:, 2] / runs[:, 0]).sum()


def test_bipop_runs_the_regime_with_fewer_evaluations():
    runs, result = record_runs("bipop-cma", budget=30_000)
    evaluation_counts, sizes = {True: 0, False: runs[0][2]}, itertools.count(1)
    for popsize, sigma, evaluations in runs[1:]:
        is_large = evaluation_counts[True] <= evaluation_counts[False]
        assert popsize == 6 * 2 ** next(sizes) if is_large else 0.01 <= sigma < 1
        evaluation_counts[is_large] += evaluations
    assert min(evaluation_counts.values()) > 5000
    assert result.nfev == 30_000


@pytest.mark.parametrize("preset", ["ipop-cma", "bipop-cma"])
def test_restarts_solve_rastrigin(preset):
    options = {"strategy": preset, "target": 1e-10, "vectorized": True}
    for seed in range(3):
        assert (
            esker.minimize(rastrigin, np.full(5, 0.3), 0.3, seed=seed, **options).stop == "target"
        )


def test_around_best_restarts_prevent_premature_convergence_of_classic_cem():
    strategy = esker.compose("classic-cem", restart="around-best")
    assert (
        esker.minimize(make_sphere(), [6, 6], 0.5, strategy=strategy, budget=60_000, seed=0).fun
        < 1e-12
    )


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize("restart", ["ipop", "bipop", "around-best"])
def test_restarts_resume_after_pickling_and_keep_incumbent(preset, restart):
    terminator = {"name": "generations", "limit": 9}
    strategy = esker.compose(preset, restart=restart, polish="l-bfgs-b", terminator=terminator)
    f = RecordingObjective(rastrigin)
    options = {"strategy": strategy, "bounds": (1, 5), "budget": 1500, "seed": 0}
    result = esker.minimize(f, [3, 3], **options)
    assert (result.fun, result.nfev) == (min(f.values), 1500)
    assert 1 <= np.min(f.points) <= np.max(f.points) <= 5
    optimizer, asked = esker.Optimizer([3, 3], **options), []
    while not optimizer.done:
        asked.extend(run_batches(optimizer, rastrigin, 1))
        optimizer = pickle.loads(pickle.dumps(optimizer)) if len(asked) % 7 == 0 else optimizer
    assert_array_equal(asked, f.points)


@pytest.mark.parametrize("scale", [1e-18, 1, 1e18])
def test_polish_refines_the_result(scale):
    def minimize_rosenbrock(**slots):
        strategy = esker.compose("one-plus-one", **slots)
        return esker.minimize(
            lambda x: scale * rosenbrock(x), np.zeros(4), strategy=strategy, budget=3000, seed=0
        )

    assert (
        minimize_rosenbrock(polish="l-bfgs-b").fun
        < 1e-9 * scale
        < 0.01 * scale
        < minimize_rosenbrock().fun
    )


def test_polish_reaches_bound_despite_failures():
    def f(x):
        return np.nan if x[1] > 0.6 else make_sphere([2, 0.5])(x)

    terminator = {"name": "generations", "limit": 2}
    strategy = esker.compose("cma", polish="l-bfgs-b", terminator=terminator)
    result = esker.minimize(f, [0.2, 0.2], bounds=(0, 1), strategy=strategy, seed=0)
    assert_allclose(result.x, [1, 0.5], atol=1e-7)
    assert result.stop == "generations"


@pytest.mark.parametrize(("f", "stop"), [(np.sum, "divergence"), (lambda x: np.nan, "failing")])
def test_divergent_or_failing_run_is_not_restarted(f, stop):
    result = esker.minimize(f, [0, 0], strategy="ipop-cma", budget=100_000, seed=0)
    assert (result.stop, result.success) == (stop, False)
    assert result.nfev < 2000

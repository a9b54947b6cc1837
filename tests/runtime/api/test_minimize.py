import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import esker
from esker_plugins.functions import rosenbrock, sphere
from support import MAIN_PRESETS, RecordingObjective, make_sphere, run_batches

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x0": None}, "x0 and bounds are both None"),
        ({"x0": []}, "empty"),
        ({"x0": [0, NAN]}, r"x\[1\] = nan"),
        ({"x0": [0, INF]}, r"x\[1\] = inf"),
        ({"x0": ["a", 1]}, "real numbers"),
        ({"x0": [1j, 1]}, "real numbers"),
        ({"x0": [[0, 1], [2]]}, "regular array"),
        ({"sigma0": 0}, "sigma0 is 0"),
        ({"sigma0": [1, -1]}, r"-1 for x\[1\]"),
        ({"sigma0": NAN}, "sigma0 is nan"),
        ({"sigma0": [1, 1, 1]}, "shape"),
        ({"bounds": [(0, 1), (1, -1)]}, r"No value of x\[1\]"),
        ({"bounds": (NAN, 1)}, "No value"),
        ({"bounds": [(0, 1)] * 3}, "shape"),
        ({"bounds": 5}, "pairs"),
        ({"bounds": [(0, 1), (2,)]}, "real numbers"),
        ({"x0": None, "bounds": (0, 1)}, "variable count"),
        ({"x0": None, "bounds": [(0, 1), (0, None)]}, "Pass x0"),
        ({"x0": None, "bounds": ([-1, -1], [1, 1])}, r"\[\(lo, hi\)"),
        ({"budget": 0}, "budget=0"),
        ({"budget": 2.5}, "budget=2.5"),
        ({"target": NAN}, "target=nan"),
        ({"max_time": -1}, "max_time=-1"),
        ({"seed": -1}, "seed=-1"),
        ({"seed": "abc"}, "seed='abc'"),
        ({"popsize": 0}, "popsize=0"),
        ({"popsize": 1, "strategy": "cma"}, "at least 2"),
        ({"strategy": "cmaes"}, "Did you mean"),
        ({"strategy": 3}, "strategy must be"),
        ({"covariance0": np.eye(3)}, "shape"),
        ({"covariance0": [[1, 2], [2, 1]]}, "positive definite"),
        ({"covariance0": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariance0": [[1, 0.5], [0.5, 1]], "strategy": "csa-es"}, "correlations"),
        ({"callback": 3}, "callback"),
    ],
)
def test_invalid_argument_is_rejected_before_evaluation(arguments, message):
    f = RecordingObjective(sphere)
    with pytest.raises(esker.InputError, match=message):
        esker.minimize(f, **{"x0": [0, 0], "sigma0": 1} | arguments)
    assert f.points == []


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_serial_vectorized_and_ask_tell_runs_are_identical(preset):
    options = {"strategy": preset, "seed": 2, "budget": 350}
    single, batched = RecordingObjective(rosenbrock), RecordingObjective(rosenbrock)
    esker.minimize(single, np.zeros(3), 0.5, **options)
    esker.minimize(batched, np.zeros(3), 0.5, vectorized=True, **options)
    asked = run_batches(
        esker.Optimizer(np.zeros(3), 0.5, **options), rosenbrock, len(batched.points)
    )
    assert_array_equal(single.points, np.concatenate(batched.points))
    assert_array_equal(single.points, asked)


def test_maximize_reports_values_with_original_sign():
    result = esker.minimize(
        lambda x: 5 - make_sphere(1)(x), [0, 0], maximize=True, target=4.999, seed=0
    )
    assert result.stop == "target"
    assert 4.999 <= result.fun <= 5


def test_x0_and_sigma0_default_from_bounds():
    opt = esker.Optimizer(bounds=[(0, 4), (10, 50)], strategy="cma")
    assert_allclose(opt.mean, [2, 30])
    assert_allclose(opt.sigma * np.sqrt(opt.covariance.diagonal()), [1, 10])


def test_callback_is_called_each_generation_and_can_stop():
    generations = []

    def record_generation(opt):
        generations.append(opt.result.nit)
        return len(generations) == 3

    result = esker.minimize(sphere, [1, 1], strategy="cma", callback=record_generation)
    assert (generations, result.stop, result.nfev) == ([1, 2, 3], "callback", 18)


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_nan_ranks_last_and_is_counted(preset):
    f = RecordingObjective(lambda x: NAN if x[0] > 1.5 else make_sphere(1)(x))
    result = esker.minimize(f, [1.4, 0], 1.0, strategy=preset, seed=0)
    assert result.fun < 1e-20
    assert result.failures == np.isnan(f.values).sum() > 0


@pytest.mark.parametrize("error_type", [ZeroDivisionError, KeyboardInterrupt, StopIteration])
def test_exception_has_point_and_partial_result(error_type):
    def fail_on_call_20(x):
        if len(f.points) == 20:
            raise error_type
        return sphere(x)

    f = RecordingObjective(fail_on_call_20)
    with pytest.raises(error_type) as caught:
        esker.minimize(f, [1, 1], seed=0)
    assert_array_equal(caught.value.esker_x, f.points[-1])
    partial_result = caught.value.esker_result
    assert (partial_result.fun, partial_result.nfev, partial_result.success) == (
        min(f.values),
        20,
        False,
    )


def test_run_has_no_output_and_restores_blas_threads(tmp_path, monkeypatch, capfd):
    esker.compose("cma")
    monkeypatch.chdir(tmp_path)
    threads = threadpool_info()
    esker.minimize(sphere, np.ones(150), strategy="cma", budget=1000)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []
    assert threadpool_info() == threads


def test_importing_esker_loads_neither_scipy_nor_the_plugins():
    code = "import sys, esker; print({'scipy', 'esker_plugins', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

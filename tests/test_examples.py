"""Each example reaches its expected result."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


def load_example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")


def test_box_beam():
    result = load_example("box_beam")["main"]()
    assert result.violation == 0
    assert result.fun == pytest.approx(26.59, abs=0.01)


def test_curve_fit():
    fit = load_example("curve_fit")
    assert fit["main"]().x == pytest.approx(fit["TRUE_PARAMETERS"], rel=0.02)


def test_pid():
    result = load_example("pid")["main"]()
    assert result.fun < 0.22 and 0 < result.standard_error < 0.002


def test_hyperparameters():
    assert load_example("hyperparameters")["main"]().fun > 0.9


def test_cart_pole():
    task = load_example("cart_pole")
    assert task["compute_mean_reward"](task["main"]().x, range(100, 110)) > 400


@pytest.mark.parametrize("strategy", ["icem", "mppi"])
def test_pendulum_reaches_and_holds_upright_position(strategy):
    assert abs(load_example("pendulum")["swing_up"](strategy)[-40:]).max() < 0.3


def test_only_covariance_adaptation_solves_the_problem():
    *others, last = load_example("steps_to_cma")["main"]().values()
    assert last < 1e-10 < 1e-2 < min(others)


def test_covariance_axes_align_with_hessian():
    first, *_, last = load_example("inverse_hessian")["main"]()
    assert first[1] < 0.7 < 0.95 < last[1]
    assert last[2] < 20 < 1e5 < first[2]


@pytest.mark.skipif(not shutil.which("ngspice"), reason="it needs ngspice")
def test_filter_matches_chebyshev_design(command):
    shutil.copytree(EXAMPLES / "filter", "filter")
    result = json.loads(command("run filter/problem.toml --json")[1])
    assert (result["failures"], result["violation"]) == (0, 0)
    assert result["fun"] == pytest.approx(-26, abs=0.2)


def test_ode_calibration():
    calibration = load_example("ode_calibration")
    result = calibration["main"]()
    for name, rate in calibration["TRUE_RATES"].items():
        assert abs(result.x[name] - rate) < 3 * result.x_standard_errors[name] < 0.2 * rate

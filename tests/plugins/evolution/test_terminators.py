import time

import numpy as np
import pytest

import esker
from esker_plugins.functions import rosenbrock, rotated_ellipsoid
from support import MAIN_PRESETS, make_sphere


def run_strategy(f, x0=(3.0, 3.0), sigma0=0.5, preset="cma", budget=100_000, **slots):
    strategy = esker.compose(preset, **slots)
    return esker.minimize(f, x0, sigma0, strategy=strategy, seed=1, budget=budget)


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("tolfun", lambda x: make_sphere()(x) + 1),
        ("tolx", make_sphere()),
        ("equal-values", lambda x: np.floor(make_sphere()(x))),
        ("no-effect-coordinate", make_sphere(1)),
        ("no-effect-axis", make_sphere(1)),
        ("condition", lambda x: (x[0] + x[1]) ** 2 + 1e-20 * x[0] ** 2),
        ("stagnation", lambda x: np.sin(1e9 * x[0])),
        ("divergence", np.sum),
        ("generations", lambda x: np.sin(1e9 * x[0])),
        ("min-deviation", make_sphere()),
        ("no-gain", lambda x: make_sphere()(x) + 1),
    ],
)
def test_each_terminator_stops_run_and_suggests_remedy(name, f):
    result = run_strategy(f, terminator=name, guard=[])
    assert result.stop == name.replace("-", "_")
    assert result.success == (name != "divergence")
    assert result.message.count(". ") >= 1


def test_explicit_thresholds_are_respected():
    assert run_strategy(make_sphere(), terminator={"name": "generations", "limit": 7}).nit == 7
    assert (
        1e-9
        < run_strategy(make_sphere(), terminator={"name": "min-deviation", "threshold": 1e-2}).fun
        < 1e-3
    )
    assert (
        run_strategy(
            make_sphere(), terminator={"name": "no-gain", "gain": 1e9, "generations": 4}
        ).nit
        == 5
    )


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize(
    ("f_scale", "x_scale"), [(2.0**-60, 1), (2.0**60, 1), (1, 2.0**-40), (1, 2.0**40)]
)
def test_default_stops_are_scale_invariant(preset, f_scale, x_scale):
    def f(x):
        return make_sphere(1)(x) + 1

    reference = run_strategy(f, preset=preset)
    scaled = run_strategy(
        lambda x: f_scale * f(x / x_scale), np.full(2, 3 * x_scale), 0.5 * x_scale, preset
    )
    assert (scaled.stop, scaled.nfev) == (reference.stop, reference.nfev)
    assert reference.fun - 1 < 1e-11


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_unbounded_objective_reports_divergence(preset):
    result = run_strategy(np.sum, preset=preset)
    assert (result.stop, result.success) == ("divergence", False)


def test_limits_hold_without_any_terminator():
    strategy = esker.compose("cma", terminator=[])
    assert esker.minimize(make_sphere(), [1, 1], strategy=strategy, budget=2000).nfev == 2000
    assert esker.minimize(make_sphere(), [1, 1], strategy=strategy, target=1e-40).stop == "target"


def test_no_evaluation_starts_after_max_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def advance_clock_and_evaluate(x):
        clock[0] += 1
        return rosenbrock(x)

    result = esker.minimize(advance_clock_and_evaluate, [0, 0], max_time=8.5, strategy="cma")
    assert (result.stop, result.nfev) == ("max_time", 9)


@pytest.mark.parametrize("preset", [*MAIN_PRESETS, "classic-cem", "diagonal-cem"])
@pytest.mark.parametrize(
    "f", [make_sphere(), make_sphere(1), np.sum, lambda x: abs(x[0] + x[1]), lambda x: 7]
)
def test_state_stays_finite_long_after_stop(preset, f):
    optimizer = esker.Optimizer([3.0, 3.0], 0.5, strategy=preset, seed=1)
    for _ in range(60_000 // max(optimizer.popsize, 12)):
        points = optimizer.ask()
        optimizer.tell(points, [f(x) for x in points])
    assert optimizer.done
    assert np.isfinite(points).all()
    assert np.isfinite(optimizer.covariance).all()


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize(
    ("scale", "x0", "options"),
    [
        (1e-15, 1e-15, {}),
        (1, 0, {"bounds": (-1e20, 1e20)}),
        (1, 3, {"bounds": (0, 1e20)}),
        (1, 0, {"bounds": (-1.7e308, 1.7e308), "sigma0": 1}),
        (1, 3, {"sigma0": 1e-40}),
    ],
)
def test_badly_scaled_sigma0_does_not_cause_premature_stop(preset, scale, x0, options):
    result = esker.minimize(
        lambda x: make_sphere(2)(x / scale), [x0] * 2, strategy=preset, seed=1, **options
    )
    assert result.fun < 1e-9


def test_offset_does_not_cause_premature_stop():
    def f(x):
        return rotated_ellipsoid(x) + 1e9

    for seed in range(3):
        result = esker.minimize(f, np.full(20, 2), 0.5, strategy="cma", seed=seed, vectorized=True)
        assert result.fun - 1e9 < 1e-4


def test_slow_progress_at_variance_floor_stops():
    assert run_strategy(rosenbrock, (0, 0), preset="classic-cem").nfev < 50_000


def test_covariance_scale_stays_bounded_in_long_run():
    optimizer = esker.Optimizer(np.zeros(10), 0.5, strategy="diagonal-cem", seed=1)
    for _ in range(1500):
        points = optimizer.ask()
        optimizer.tell(points, rosenbrock(points))
    assert not optimizer.done
    assert 1e-16 < optimizer.covariance.diagonal().max() < 1e16


def test_terminator_returning_true_raises_part_error():
    class ReturnsTrue:
        @esker.hookimpl
        def terminate(self):
            return True

    with pytest.raises(esker.PartError, match=r"esker\.Stop"):
        run_strategy(make_sphere(), terminator=ReturnsTrue())

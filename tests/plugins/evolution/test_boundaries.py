import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

import esker
from esker.composition.registry import registry
from support import MAIN_PRESETS, RecordingObjective, StubSampler, make_sphere

HANDLERS = list(registry.get_entries("boundary"))


class Clip:
    @esker.hookimpl
    def handle_boundary(self, x, lower, upper):
        return np.clip(x, lower, upper)


class Periodic:
    @esker.hookimpl
    def handle_boundary(self, upper, lower, x):
        return lower + (x - lower) % (upper - lower)


def map_samples(handler, samples, bounds):
    z = np.array(samples, dtype=float)[:, None] - 0.5
    strategy = esker.compose(
        "csa-es", boundary=handler, sampler=StubSampler(z), popsize=len(z), guard=[]
    )
    return esker.Optimizer([0.5], 1.0, strategy=strategy, bounds=bounds).ask().ravel()


@pytest.mark.parametrize(
    ("handler", "bounds", "expected"),
    [
        ("clip", (0, 1), [0, 0, 0.25, 1, 1]),
        ("reflect", (0, 1), [0.75, 0.25, 0.25, 0.75, 0.5]),
        ("reflect", (0, None), [1.25, 0.25, 0.25, 1.25, 4.5]),
        ("reflect", (-1e18, 1), [-1.25, -0.25, 0.25, 0.75, -2.5]),
        ("wrap", (0, 1), [0.75, 0.75, 0.25, 0.25, 0.5]),
        ("transform", (0, 1), [0.95, 0.15, 0.25, 0.85, 0.1]),
    ],
)
def test_handlers_map_samples_to_expected_points(handler, bounds, expected):
    assert_allclose(map_samples(handler, [-1.25, -0.25, 0.25, 1.25, 4.5], bounds), expected)


def test_transform_is_smooth_at_the_bounds():
    assert_allclose(
        map_samples("transform", [-0.05, 0, 0.05], (0, 1)), [0, 0.0125, 0.05], atol=1e-15
    )
    slopes = np.diff(map_samples("transform", np.arange(-3, 3, 1e-3), (0, 1))) / 1e-3
    assert abs(np.diff(slopes)).max() < 0.011


@pytest.mark.parametrize("x0", [0, 1e-3, 0.5, 0.98, 1])
def test_transform_starts_at_x0(x0):
    assert esker.Optimizer([x0], bounds=(0, 1)).mean == pytest.approx([x0], abs=1e-15)


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize("handler", [*HANDLERS, Clip(), Periodic()])
@pytest.mark.parametrize("center", [0.7, 1.3])
def test_points_are_within_bounds_and_optimum_is_found(preset, handler, center):
    f, strategy = RecordingObjective(make_sphere(center)), esker.compose(preset, boundary=handler)
    result = esker.minimize(
        f, [0.2, 0.4], 5.0, bounds=(0, 1), strategy=strategy, seed=1, budget=6000
    )
    assert np.min(f.points) >= 0
    assert np.max(f.points) <= 1
    is_discontinuous_at_bound = center > 1 and (handler == "wrap" or isinstance(handler, Periodic))
    assert_allclose(result.x, min(center, 1), atol=0.05 if is_discontinuous_at_bound else 1e-5)


def test_clipping_handler_converges_on_ill_conditioned_function():
    def f(x):
        return (x - 0.7) ** 2 @ np.logspace(0, 3, 10)

    strategy = esker.compose("cma", boundary=Clip())
    for seed in range(5):
        options = {"strategy": strategy, "seed": seed, "vectorized": True, "target": 1e-8}
        assert esker.minimize(f, np.full(10, 0.3), bounds=(0, 1), **options).stop == "target"


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_wrap_converges_to_optimum_at_the_periodic_bound(preset):
    def f(x):
        return np.sum(np.sin(x / 2) ** 2)

    strategy = esker.compose(preset, boundary="wrap")
    assert esker.minimize(f, [2, 5], bounds=(0, 2 * np.pi), strategy=strategy, seed=0).fun < 1e-20


@pytest.mark.parametrize("transform", [lambda x: x + 5, lambda x: x[:1], lambda x: x * np.nan])
def test_invalid_handler_result_raises_before_evaluation(transform):
    class InvalidHandler:
        @esker.hookimpl
        def handle_boundary(self, x):
            return transform(x)

    f = RecordingObjective(make_sphere())
    with pytest.raises(esker.PartError, match="InvalidHandler"):
        esker.minimize(
            f, [0.5, 0.5], bounds=(0, 1), strategy=esker.compose(boundary=InvalidHandler())
        )
    assert f.points == []


def test_scipy_bounds_and_one_sided_bounds_are_accepted():
    def ask_points(bounds):
        return esker.Optimizer([0.0, 0.0], 1.0, bounds=bounds, seed=0).ask()

    assert_array_equal(
        ask_points(Bounds([0, -np.inf], [np.inf, 1])), ask_points([(0, None), (None, 1)])
    )
    assert_array_equal(ask_points(Bounds(-1, 1)), ask_points((-1, 1)))

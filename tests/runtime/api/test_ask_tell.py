import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import esker
from esker.composition.registry import registry
from esker_plugins.functions import rosenbrock, sphere
from support import MAIN_PRESETS, make_sphere, run_batches

PRESETS = [
    name
    for name in registry.get_entries("preset")
    if "multiobjective" not in esker.compose(name).slots
]


def create_optimizer(preset="cma", n=3, **options):
    return esker.Optimizer(np.zeros(n), 0.5, strategy=preset, seed=5, **options)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("n", "bounds"), [(3, None), (3, (-1, 1)), (90, None)])
@pytest.mark.parametrize("between_ask_and_tell", [False, True])
def test_pickled_run_continues_identically(preset, n, bounds, between_ask_and_tell):
    expected = run_batches(create_optimizer(preset, n, bounds=bounds), rosenbrock, 20)
    opt = create_optimizer(preset, n, bounds=bounds)
    before = run_batches(opt, rosenbrock, 7)
    if between_ask_and_tell:
        points = opt.ask()
        opt = pickle.loads(pickle.dumps(opt))
        opt.tell(points, [rosenbrock(x) for x in points])
    else:
        opt = pickle.loads(pickle.dumps(opt))
        points = run_batches(opt, rosenbrock, 1)
    assert_array_equal(np.concatenate([before, points, run_batches(opt, rosenbrock, 12)]), expected)


@pytest.mark.parametrize("boundary", registry.get_entries("boundary"))
def test_inspecting_run_does_not_modify_it(boundary):
    strategy = esker.compose("cma", boundary=boundary)
    inspected, reference = (create_optimizer(strategy, 30, bounds=(-1, 0.2)) for _ in range(2))
    for _ in range(12):
        assert_array_equal(
            run_batches(inspected, rosenbrock, 1), run_batches(reference, rosenbrock, 1)
        )
        for view in (inspected.mean, inspected.covariance, inspected.result.x):
            view[:] = 99
        copy.deepcopy(inspected)


def test_runs_sharing_composition_are_independent():
    strategy = esker.compose("cma")
    first, second = create_optimizer(strategy), create_optimizer(strategy)
    for _ in range(5):
        assert_array_equal(run_batches(first, rosenbrock, 1), run_batches(second, rosenbrock, 1))


def test_asked_points_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        create_optimizer().ask()[0, 0] = 1


def test_result_is_independent_of_tell_order_and_grouping():
    def tell_in_groups(opt, points, values):
        opt.tell(points[:4], values[:4])
        assert opt.generation == 0
        opt.tell(points[4:].tolist(), values[4:])

    def tell_by_id(opt, points, values):
        for point_id, point in reversed(opt.pending.items()):
            opt.tell(point_id, np.floor(rosenbrock(point) / 50))

    next_batches = []
    for tell in (
        lambda opt, points, values: opt.tell(points, values),
        lambda opt, points, values: opt.tell(points[::-1], values[::-1]),
        lambda opt, points, values: [opt.tell(*pair) for pair in zip(points, values, strict=True)],
        tell_in_groups,
        tell_by_id,
    ):
        opt = create_optimizer(popsize=10)
        points = opt.ask()
        tell(opt, points, np.floor(rosenbrock(points) / 50))  # with ties
        next_batches.append(np.vstack([opt.result.x, opt.ask()]))
    assert all(np.array_equal(points, next_batches[0]) for points in next_batches)


@pytest.mark.parametrize(
    ("call_incorrectly", "message"),
    [
        (lambda opt, X: opt.tell(X, np.ones(9)), "9 values were given for 10 points"),
        (lambda opt, X: opt.tell(X[[0, 0]], [1, 1]), "row 1, which is not pending"),
        (lambda opt, X: opt.tell(X + 1e-9, np.ones(10)), "inject"),
        (lambda opt, X: opt.tell(X[:, :2], np.ones(10)), "shape"),
        (lambda opt, X: opt.tell(X, ["1"] * 10), "one real number"),
        (lambda opt, X: opt.tell(X, np.ones((10, 2))), "one real number"),
        (lambda opt, X: opt.tell([0, 0], [1, 1]), "id 0"),
        (lambda opt, X: opt.tell([0, 10], [1, 1]), "id 10"),
        (lambda opt, X: opt.ask(-1), "count=-1"),
        (lambda opt, X: opt.inject([1, 2]), "shape"),
    ],
)
def test_invalid_call_raises_and_preserves_state(call_incorrectly, message):
    opt = create_optimizer(popsize=10)
    points = opt.ask()
    with pytest.raises(esker.InputError, match=message):
        call_incorrectly(opt, points)
    opt.tell(points, rosenbrock(points))
    assert opt.result.nfev == 10
    assert_array_equal(opt.ask(), run_batches(create_optimizer(popsize=10), rosenbrock, 2)[10:])


def test_second_tell_of_batch_is_rejected():
    opt = create_optimizer()
    points = run_batches(opt, sphere, 1)
    with pytest.raises(esker.InputError, match="told already"):
        opt.tell(points, sphere(points))


@pytest.mark.parametrize("preset", MAIN_PRESETS)
@pytest.mark.parametrize("count", [1, 4, 23, 100])
def test_any_batch_size_converges_within_the_budget(preset, count):
    opt, call_count = create_optimizer(preset, budget=8001, target=1e-9), 0
    while not opt.done:
        points = opt.ask(count)
        call_count += len(points)
        opt.tell(points, sphere(points - 3))
    assert opt.result.stop == "target"
    assert opt.result.nfev == call_count <= 8001


def test_issued_points_do_not_exceed_budget():
    opt = create_optimizer(budget=10, popsize=6)
    assert [len(opt.ask()) for _ in range(3)] == [6, 4, 0]
    opt.tell(list(opt.pending), range(10))
    assert opt.result.stop == "budget"


def test_samples_follow_mean_sigma_and_covariance():
    covariance0 = np.array([[4, 1.8], [1.8, 1]])
    opt = esker.Optimizer([1, 2], [0.5, 3], covariance0=covariance0, strategy="cma", seed=0)
    expected = covariance0 * np.outer([0.5, 3], [0.5, 3])
    assert_allclose(opt.sigma**2 * opt.covariance, expected)
    points = opt.ask(40_000)
    assert_allclose(points.mean(axis=0), [1, 2], atol=0.05)
    assert_allclose(np.cov(points.T), expected, rtol=0.03)


def test_gaussian_samples_are_normal_and_independent():
    z = esker.Optimizer(np.zeros(64), 1.0, strategy="csa-es", popsize=4096, seed=0).ask()
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    halves = z.reshape(2, -1)  # these share their radii and angles
    assert abs(np.corrcoef(halves**2)[0, 1]) < 0.01
    assert abs(z).max() > 4


@pytest.mark.parametrize("preset", MAIN_PRESETS)
def test_injected_point_is_issued_first_and_can_be_best(preset):
    opt = create_optimizer(preset)
    opt.inject([1, 1, 1])
    assert_array_equal(run_batches(opt, make_sphere(1), 1)[0], 1)
    assert opt.result.fun == 0

"""Many runs in one array."""

import json
import math
import zipfile

import array_api_strict as strict
import numpy as np
import pytest

import esker
from esker_runtime.batch.libraries import create_namespace

PRESETS = [
    "cma",
    "sep-cma",
    "cem",
    "diagonal-cem",
    "snes",
    "openai-es",
    "icem",
    "mppi",
    "one-plus-one",
]
DEVICE = strict.Device("device1")


def sphere(x):
    return ((x - 0.5) ** 2).sum(axis=-1)


def run_generations(batch, f, count):
    for _ in range(count):
        points = batch.ask()
        batch.tell(points, f(points))


@esker.part
class ReplayedSampler:
    """The same samples in a single run and in each run of a batch."""

    supports_batch = True

    @esker.hookimpl
    def sample(self, popsize, n, generation, xp):
        z = np.random.default_rng(generation).standard_normal((popsize, n))
        return np.tile(z, (xp.run_count, 1, 1)) if xp.is_batched else z


def replace_sampler(preset):
    has_base = hasattr(esker.compose(preset).sampler, "base")
    return esker.compose(
        preset, sampler={"base": ReplayedSampler()} if has_base else ReplayedSampler()
    )


@pytest.mark.parametrize("bounds", [None, [(0.4, 3), (None, 1.6), (-9, None)]])
@pytest.mark.parametrize(
    "strategy",
    [
        *map(replace_sampler, [*PRESETS, "classic-cem", "pgpe"]),
        esker.compose(
            "cma", sampler={"name": "mirrored", "base": ReplayedSampler()}, boundary="clip"
        ),
        esker.compose("cma", sampler=ReplayedSampler(), boundary="reflect", covariance={"lag": 3}),
        esker.compose("cma", sampler=ReplayedSampler(), boundary={"name": "clip", "learn": "raw"}),
    ],
    ids=[*PRESETS, "classic-cem", "pgpe", "mirrored", "reflect", "raw-clip"],
)
def test_each_run_asks_for_the_points_of_a_single_run(strategy, bounds):
    starts = np.array([[1.0, 1.5, -1.0], [2.0, 0.0, 3.0]])
    batch = esker.BatchOptimizer(starts, 0.5, strategy=strategy, bounds=bounds)
    singles = [esker.Optimizer(x0, 0.5, strategy=strategy, bounds=bounds) for x0 in starts]
    for generation in range(24):
        if generation == 20:
            for optimizer in (batch, *singles):
                optimizer.reset(shift=0 if bounds else 1)
        points = batch.ask()
        for single, expected in zip(singles, points, strict=True):
            np.testing.assert_allclose(single.ask(), expected, rtol=1e-7, atol=1e-9)
            single.tell(list(single.pending), sphere(expected))
        batch.tell(points, sphere(points))


@pytest.mark.parametrize(
    ("f", "sigma0", "stop"),
    [
        (sphere, 0.5, "tolx"),
        (lambda x: sphere(x) + 1, 0.5, "tolfun"),
        (lambda x: np.floor(4 * sphere(x)), 0.5, "equal_values"),
        (lambda x: 0 * sphere(x), 0.5, "flat"),
        (lambda x: math.nan * sphere(x), 0.5, "failing"),
        (lambda x: x[..., 0], 0.5, "divergence"),
        (sphere, 1e6, "tolx"),
    ],
)
def test_run_stops_when_and_why_a_single_run_does(f, sigma0, stop):
    strategy = replace_sampler("csa-es")
    single = esker.Optimizer(np.ones(2), sigma0, strategy=strategy)
    while not single.done:
        points = single.ask()
        single.tell(points, f(points))
    result = esker.minimize_batch(f, np.ones((1, 2)), sigma0, strategy=strategy)
    assert result.stop == [single.result.stop] == [stop]
    assert (result.nfev[0], result.success[0]) == (single.result.nfev, single.result.success)


def test_float32_needs_as_many_evaluations_as_a_single_run():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    matrix = rotation * np.logspace(0, 2.5, 6)

    def ellipsoid(x):
        return ((x @ matrix) ** 2).sum(axis=-1)

    options = {"sigma0": 0.5, "strategy": "cma", "target": 1e-8}
    counts = [esker.minimize(ellipsoid, np.ones(6), seed=s, **options).nfev for s in range(7)]
    result = esker.minimize_batch(ellipsoid, np.ones((32, 6), np.float32), seed=0, **options)
    assert set(result.stop) == {"target"} and result.x.dtype == np.float32
    assert np.median(result.nfev) == pytest.approx(np.median(counts), rel=0.1)


def test_float32_converges_on_variables_of_very_different_scales():
    scales, x0 = np.array([1, 1e4, 1e8], np.float32), np.ones((4, 3), np.float32)
    result = esker.minimize_batch(lambda x: ((x * scales) ** 2).sum(axis=-1), x0, 1.0, seed=1)
    assert result.fun.max() < 1e-20


@pytest.mark.parametrize("preset", PRESETS)
def test_arrays_stay_on_their_device_and_are_never_read(preset, monkeypatch):
    x0 = strict.ones((3, 2), dtype=strict.float32, device=DEVICE)
    options = {"strategy": preset, "bounds": (0, 3), "seed": 1, "budget": 10**5, "target": -1}
    batch, mask = esker.BatchOptimizer(x0, 0.5, **options), x0[:, 0] > 0
    for method in ("__bool__", "__float__", "__int__", "__index__", "__dlpack__", "to_device"):
        monkeypatch.setattr(type(x0), method, lambda *_, **__: pytest.fail("synchronisation"))
    for count in (2, 41 if preset in ("cma", "icem") else 10):
        batch.reset(mask=mask, shift=1)
        run_generations(batch, lambda x: strict.sum((x - 0.5) ** 2, axis=-1), count)
    result = batch.result
    for array in (batch.ask(), batch.mean, result.x, result.fun):
        assert (array.dtype, array.device) == (strict.float32, DEVICE)
    assert batch.done.device == result.nfev.device == DEVICE
    monkeypatch.undo()
    assert strict.all(result.fun < 0.5)


@pytest.mark.parametrize("preset", ["cma", "cem", "icem", "one-plus-one"])
def test_results_do_not_depend_on_the_array_library(preset):
    options = {"strategy": preset, "bounds": (0, 3), "seed": 1}
    batches = [esker.BatchOptimizer(xp.ones((3, 2)), 0.5, **options) for xp in (np, strict)]
    for batch in batches:
        run_generations(batch, lambda x: sphere(np.asarray(x)), 12)
    np.testing.assert_allclose(*(np.asarray(batch.ask()) for batch in batches), rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("preset", PRESETS)
def test_failing_and_diverging_runs_leave_the_others_unchanged(preset, dtype):
    def disturb(x):
        assert np.isfinite(x).all()
        values = sphere(x[[0, 0, 0, 0]])
        values[1], values[2], values[3] = np.nan, x[2, :, 0], -abs(x[3]).max(axis=-1)
        return values

    batches = [
        esker.BatchOptimizer(np.ones((4, 2), dtype), 0.5, strategy=preset, seed=1) for _ in "ab"
    ]
    run_generations(batches[0], sphere, 130)
    run_generations(batches[1], disturb, 130)
    expected, result = (batch.result for batch in batches)
    assert (result.x[0] == expected.x[0]).all() and result.nfev[0] == expected.nfev[0]
    assert np.isnan(result.fun[1]) and not result.success[1] and (result.x[1] == 1).all()
    assert np.isfinite(batches[1].mean).all()


def test_indefinite_matrix_fails_only_its_own_factorization():
    matrices = np.array([[[4.0, 2], [2, 5]], [[1, 2], [2, 1]]])
    with np.errstate(invalid="ignore"):
        factors, has_failed = create_namespace(matrices, 2).compute_cholesky(matrices)
    assert factors[0].tolist() == [[2, 1], [0, 2]] and has_failed.ravel().tolist() == [False, True]


def test_stopped_run_keeps_its_result_while_others_continue():
    options = {"target": [-1e-2, -1e-9, 1], "maximize": True, "budget": 500, "seed": 1}
    batch = esker.BatchOptimizer(np.ones((3, 2)), [[0.5], [0.4], [0.3]], **options)
    while not batch.done[0]:
        run_generations(batch, lambda x: -sphere(x), 1)
    first, mean = batch.result, batch.mean
    assert first.stop == ["target", None, None]
    assert (batch.ask()[0] == first.x[0]).all()
    run_generations(batch, lambda x: -sphere(x), 90)
    last = batch.result
    assert last.stop == ["target", "target", "budget"] and last.nfev[2] == 498
    assert (last.fun[0], last.nfev[0]) == (first.fun[0], first.nfev[0])
    assert (batch.mean[0] == mean[0]).all() and (last.fun == -sphere(last.x)).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_masked_reset_restarts_only_the_masked_runs(preset):
    strategy = esker.compose(preset, guard=["widen", "box-cap"], sampler=ShiftedSampler())
    options = {"strategy": strategy, "bounds": (-4, 4)}
    batch, unreset, fresh = (esker.BatchOptimizer(np.ones((2, 3)), 0.5, **options) for _ in "abc")
    for each in (batch, unreset):
        run_generations(each, sphere, 5)
    batch.reset(np.ones(3), mask=np.array([True, False]))
    assert batch.result.nfev.tolist() == [0, unreset.result.nfev[1]]
    for each in (batch, unreset, fresh):
        run_generations(each, sphere, 4)
    np.testing.assert_allclose(batch.ask(), [fresh.ask()[0], unreset.ask()[1]], rtol=1e-9)


@esker.part
class ShiftedSampler:
    """Samples that depend on the number of generations since each run's reset."""

    supports_batch = True

    @esker.hookimpl
    def sample(self, popsize, n, state, xp):
        ages = (state.age + xp.create_vector(1, 0.0)).ravel().astype(int)
        return np.array([np.random.default_rng(age).normal(size=(popsize, n)) for age in ages])


def test_shift_moves_the_mean_and_the_reused_plans():
    batch = esker.BatchOptimizer(np.zeros((3, 5, 2)), 0.5, strategy="icem", bounds=(-9, 9), seed=1)
    run_generations(batch, lambda x: sphere(x).sum(axis=-1), 2)
    mean, best = batch.mean, batch.result.x
    batch.reset(shift=2)
    batch.reset(0.0, mask=np.array([False, False, True]))
    assert (batch.mean[:2] == mean[:2, [2, 3, 4, 4, 4]]).all() and not batch.mean[2].any()
    is_reused = (batch.ask()[:, 0, :3] == best[:, 2:]).all(axis=(1, 2))
    assert is_reused.tolist() == [True, True, False]


def test_shifted_mean_is_within_the_bounds_of_its_new_row():
    batch = esker.BatchOptimizer([[1.0, 5.0]], bounds=[(0, 2), (0, 9)])
    batch.reset(shift=1)
    assert batch.result.x[0] == pytest.approx([2, 5])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("x0", [np.ones((2, 3), np.float32), strict.ones((2, 3), device=DEVICE)])
def test_loaded_batch_continues_exactly(preset, x0, tmp_path):
    xp = x0.__array_namespace__()

    def f(x):
        return xp.sum(x * x, axis=-1)

    batch = esker.BatchOptimizer(x0, 0.5, strategy=preset, bounds=(-1, 2))
    run_generations(batch, f, 2)
    batch.save(tmp_path / "between")
    pending = batch.ask()
    batch.save(tmp_path / "pending")
    like = None if xp is np else x0
    copies = [
        esker.BatchOptimizer.load(tmp_path / name, like=like) for name in ("between", "pending")
    ]
    copies[1].tell(pending, f(pending))
    for each in (batch, copies[0]):
        run_generations(each, f, 1)
    assert all(xp.all(each.ask() == batch.ask()) for each in copies)


def test_load_rejects_other_files_and_other_libraries(tmp_path):
    esker.BatchOptimizer(strict.ones((2, 3))).save(path := tmp_path / "batch")
    with pytest.raises(esker.InputError, match=r"array_api_strict float64 arrays.*like="):
        esker.BatchOptimizer.load(path)
    esker.Optimizer([1.0]).save(path)
    with pytest.raises(esker.InputError, match="not written by BatchOptimizer"):
        esker.BatchOptimizer.load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "ipop-cma"}, 'restart="ipop"'),
        ({"strategy": "xnes"}, 'step_size="xnes.*covariance="xnes"'),
        ({"strategy": esker.compose("cma", covariance={"factor": "eigen"})}, "eigen"),
        ({"strategy": esker.compose("mini-cma", selector="softmax")}, "softmax.*csa"),
        ({"strategy": esker.compose("cma", boundary="resample"), "bounds": (0, 2)}, "resample"),
        ({"x0": np.ones(3)}, r"shape \(B, n\)"),
        ({"x0": np.ones((2, 3), np.float16)}, "float32 or float64"),
        ({"x0": [[0, 0], [0, math.nan]]}, "nan in run 1, at index 1"),
        ({"bounds": (2, 3)}, r"within the bounds \(2, 3\)"),
        ({"bounds": (1, 1)}, "lower < upper"),
        ({"sigma0": [1, 2, 3, 4]}, "sigma0 has the shape"),
        ({"x0": np.ones((2, 2)), "sigma0": [1, 2]}, r"ambiguous.*\(2, 1\).*\(1, 2\)"),
        ({"sigma0": [[1], [0]]}, "sigma0 is 0 in run 1"),
        ({"x0": np.ones((10, 10**5))}, "GB are available"),
        ({"budget": 3}, "less than one generation"),
        ({"target": [1, 2, 3]}, "target has the shape"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_evaluation(options, message):
    with pytest.raises(esker.EskerError, match=message):
        esker.minimize_batch(pytest.fail, **{"x0": np.ones((2, 3))} | options)


def test_invalid_tell_keeps_the_points_pending():
    batch = esker.BatchOptimizer(np.ones((2, 3)))
    with pytest.raises(esker.InputError, match="no pending points"):
        batch.tell(None, None)
    points = batch.ask()
    with pytest.raises(esker.InputError, match=r"shape \(2, 7\)"):
        batch.tell(points, sphere(points).T)
    with pytest.raises(esker.InputError, match="differs"):
        batch.tell(points[::-1], sphere(points))
    with pytest.raises(esker.InputError, match="points must be real numbers"):
        batch.tell("x", sphere(points))
    for mask in ([0, 1], [[True], []]):
        with pytest.raises(esker.InputError, match="2 booleans"):
            batch.reset(mask=mask)
    batch.tell(points.copy(), sphere(points).tolist())
    assert batch.result.nfev.tolist() == [7, 7]


@pytest.mark.parametrize("shape", [(2, 3), (2, 4, 3)])
def test_sigma0_may_have_one_entry_per_run(shape):
    points = esker.BatchOptimizer(np.zeros(shape), [1e-3, 10], seed=1, popsize=100).ask()
    assert points.reshape(2, -1).std(axis=1) == pytest.approx([1e-3, 10], rel=0.2)


def test_objective_may_modify_its_argument():
    def compute_in_place(points):
        points -= 0.5
        return (points**2).sum(axis=-1)

    result = esker.minimize_batch(compute_in_place, np.zeros((2, 3)), 0.5, target=1e-8, seed=1)
    assert np.allclose(result.x, 0.5, atol=1e-3)


def test_masked_value_is_a_failure():
    batch = esker.BatchOptimizer(np.zeros((1, 2)), popsize=4)
    batch.tell(batch.ask(), np.ma.masked_less([[-999, 3, 2, 4]], 0))
    assert batch.result.fun.tolist() == [2]


@pytest.mark.parametrize("run_count", [3, "2", None, 10**12])
def test_file_with_wrong_run_count_is_rejected_on_load(tmp_path, run_count):
    esker.BatchOptimizer(np.zeros((2, 3))).save(path := tmp_path / "batch.esker")
    with zipfile.ZipFile(path) as archive:
        document, arrays = json.loads(archive.read("batch.json")), archive.read("arrays")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("batch.json", json.dumps(document | {"run_count": run_count}))
        archive.writestr("arrays", arrays)
    with pytest.raises(esker.InputError, match="damaged"):
        esker.BatchOptimizer.load(path)

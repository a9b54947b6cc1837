"""Small problems on which optimisers commonly fail their users."""

import subprocess
import sys

import numpy as np
import pytest

import esker
from esker import Choice, Float, Int, Optimizer, Space
from esker_plugins.functions import rosenbrock
from support import RecordingObjective, make_sphere, run_batches

pytestmark = pytest.mark.parametrize("strategy", ["auto", "cma", "cem", "one-plus-one"])


@pytest.fixture
def solve(strategy):
    return lambda f, *start, **options: esker.minimize(
        f, *start, **{"strategy": strategy, "budget": 5000, "seed": 1, **options}
    )


def test_out_of_bounds_x0_is_rejected(solve):
    with pytest.raises(esker.InputError, match=r"x\[0\] = 4, outside its bounds \(0, 1\)"):
        solve(pytest.fail, [4, 2.5], bounds=[(0, 1), (2, 3)])


def test_transposed_bounds_are_rejected_with_expected_layout(solve):
    with pytest.raises(esker.InputError, match=r"one pair per variable, \[\(lo, hi\), "):
        solve(pytest.fail, [0.5] * 3, bounds=([0, 0, 0], [1, 1, 1]))


def test_fixed_variables_stay_constant(solve):
    result = solve(
        f := RecordingObjective(make_sphere()), [1, 2, 1], bounds=[(-3, 3), (2, 2), (-3, 3)]
    )
    assert {x[1] for x in f.points} == {2} and result.fun == pytest.approx(4, abs=1e-9)
    assert solve(make_sphere(), [1, 2, 1], bounds=[(1, 1), (2, 2), (1, 1)]).nfev == 1


def test_one_sided_bounds_hold_in_high_dimension(strategy):
    optimizer = Optimizer(np.full(100, 0.01), 1, strategy=strategy, bounds=(0, None))
    points = run_batches(optimizer, make_sphere(1), 4)
    assert np.isfinite(points).all() and points.min() >= 0


def test_narrow_bounds_in_one_dimension(solve):
    assert abs(solve(make_sphere(5.0003), 5, 2, bounds=(4.999, 5.001)).x[0] - 5.0003) < 1e-7


def test_log_scaled_range_of_ten_decades(solve):
    result = solve(lambda p: (np.log10(p["x"]) + 4) ** 2, space=Space(x=Float(1e-8, 1e2, log=True)))
    assert result.x["x"] == pytest.approx(1e-4, rel=1e-3)


def test_variable_scales_from_1e_minus_6_to_1e6(solve):
    scales = np.logspace(-6, 6, 4)
    assert solve(lambda x: make_sphere(1)(x / scales), 3 * scales, scales).fun < 1e-10


def test_sigma0_far_too_small(solve):
    assert solve(make_sphere(1000), [0, 0, 0], 1e-6).fun < 1e-10


@pytest.mark.parametrize("failure_value", [np.nan, np.inf, -np.inf, 1e308, None])
def test_x0_where_objective_fails(solve, failure_value):
    result = solve(lambda x: failure_value if x[0] < 0 else make_sphere(1)(x), [-0.1, 0], 1)
    assert 0 <= result.fun < 1e-10 and (result.failures > 0) == (failure_value != 1e308)


def test_x0_far_inside_region_where_objective_fails(solve):
    assert solve(lambda x: np.nan if x[0] < 0 else make_sphere(1)(x), [-30, 0], 0.1).fun < 1e-8


def test_run_without_finite_value_stops_early(solve):
    result = solve(lambda x: np.nan, [0, 0], budget=100_000)
    assert not result.success and result.failures == result.nfev < 2000
    assert "No evaluation gave a finite value" in result.message


def make_objective_failing_once(fail):
    def f(x):
        calls.append(x.copy())
        return fail() if len(calls) == 20 else make_sphere()(x)

    calls = []
    return f, calls


def test_exception_carries_its_point_and_the_result(solve):
    f, calls = make_objective_failing_once(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        solve(f, [1, 1])
    assert (caught.value.esker_x == calls[-1]).all()
    assert caught.value.esker_result.fun == min(map(make_sphere(), calls[:-1]))


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: None])
def test_skipped_exception_or_none_counts_as_one_failure(solve, fail):
    result = solve(make_objective_failing_once(fail)[0], [1, 1], on_error="skip")
    assert result.failures == 1 and result.fun == make_sphere()(result.x) < 1e-10


def test_plateau_increases_sigma(solve):
    assert solve(lambda x: min(make_sphere()(x), 4), [3, 3], 0.3).fun < 1e-10
    result = solve(f := RecordingObjective(lambda x: 7), [3, 3], 0.3)
    assert result.stop == "flat" and np.ptp(f.points) > 1000


@pytest.mark.parametrize(("scale", "offset", "accuracy"), [(1e-18, 0, 1e-7), (1, 1e9, 2e-3)])
def test_scale_and_offset_of_objective_do_not_stop_run(solve, scale, offset, accuracy):
    result = solve(lambda x: scale * make_sphere(1)(x) + offset, [0, 0], 0.5)
    assert abs(result.x - 1).max() < accuracy


@pytest.mark.parametrize("budget", [1, 3, 21])
def test_budget_is_exact(solve, budget):
    result = solve(f := RecordingObjective(make_sphere()), [1] * 4, budget=budget)
    assert result.nfev == len(f.values) == budget and result.fun == min(f.values)


def test_global_random_state_is_not_used(solve):
    def evaluate_and_reseed(x):
        np.random.seed(0)  # noqa: NPY002
        return make_sphere()(x)

    before = repr(np.random.get_state())  # noqa: NPY002
    solve(reference := RecordingObjective(make_sphere()), [1, 1], budget=200)
    assert repr(np.random.get_state()) == before  # noqa: NPY002
    solve(other := RecordingObjective(evaluate_and_reseed), [1, 1], budget=200)
    assert np.array_equal(reference.points, other.points)


@pytest.mark.parametrize("seed", [0, None])
def test_result_seed_reproduces_the_run(solve, seed):
    first = solve(f := RecordingObjective(rosenbrock), [0, 0], seed=seed, budget=300)
    solve(repeated := RecordingObjective(rosenbrock), [0, 0], seed=first.seed, budget=300)
    assert np.array_equal(f.points, repeated.points) and seed in (first.seed, None)


def test_saved_run_resumes_in_another_process(strategy, tmp_path):
    uninterrupted, optimizer = (
        Optimizer([0, 0, 0], 0.5, strategy=strategy, seed=3) for _ in range(2)
    )
    expected = run_batches(uninterrupted, rosenbrock, 40)
    before = [*run_batches(optimizer, rosenbrock, 8), *optimizer.ask()]
    optimizer.save(tmp_path / "run")
    script = """if True:
        import esker, numpy
        from esker_plugins.functions import rosenbrock
        optimizer, asked = esker.Optimizer.load("run"), []
        optimizer.tell(list(optimizer.pending), [rosenbrock(x) for x in optimizer.pending.values()])
        for _ in range(31):
            asked.extend(points := optimizer.ask())
            optimizer.tell(points, [rosenbrock(x) for x in points])
        numpy.save("asked", asked)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.array_equal([*before, *np.load(tmp_path / "asked.npy")], expected)


def test_distant_injected_point_does_not_distort_distribution(strategy):
    optimizer = Optimizer([0, 0], 0.01, strategy=strategy, seed=1)
    with pytest.raises(esker.InputError, match="inject"):
        optimizer.tell([[1000.0, 1000.0]], [0])
    optimizer.inject([1000, 1000], 0)
    run_batches(optimizer, make_sphere(1000), 3)
    assert (
        optimizer.result.fun == 0
        and optimizer.sigma < 1
        and np.linalg.cond(optimizer.covariance) < 100
    )


@pytest.mark.parametrize("optimum", [7, 5000])
def test_integer_variable_changes_despite_tiny_sigma0(solve, optimum):
    space = Space(k=Int(-10, 10 * optimum // 7), x=Float(-5, 5))
    f = RecordingObjective(lambda p: (p["k"] - optimum) ** 2 + (p["x"] - 0.25) ** 2)
    result = solve(f, {"k": 0, "x": 0}, 1e-4, space=space)
    assert result.x["k"] == optimum and result.fun < 1e-8
    assert {type(point["k"]) for point in f.points} == {int}


def test_best_category_is_learned(solve):
    f = RecordingObjective(lambda p: p["x"] ** 2 + {"a": 2, "b": 0, "c": 1}[p["kind"]])
    result = solve(f, space=Space(x=Float(-3, 4), kind=Choice(list("abc"))), budget=1000)
    assert result.x["kind"] == "b" and result.fun < 1e-6
    assert np.mean([point["kind"] == "b" for point in f.points]) > 0.6


def test_constraint_is_satisfied_or_reported(solve):
    result = solve(sum, [2, 2], 0.5, constraints=lambda x: x @ x - 1)
    assert result.success and result.x @ result.x <= 1
    assert result.fun == pytest.approx(-(2**0.5), abs=1e-6)

    def compute_conflicting_constraints(x):
        return [x @ x - 1, 3 - x[0]]

    result = solve(
        f := RecordingObjective(sum), [2, 2], 0.5, constraints=compute_conflicting_constraints
    )
    assert not result.success and "No feasible point" in result.message
    # The trade-off between the two constraints is the segment from (1, 0) to (3, 0).
    assert 1 - 1e-3 < result.x[0] < 3 + 1e-3 and abs(result.x[1]) < 1e-2
    violations = np.maximum([compute_conflicting_constraints(x) for x in f.points], 0)
    assert (
        not (violations < np.maximum(compute_conflicting_constraints(result.x), 0) - 1e-12)
        .all(axis=1)
        .any()
    )
    assert result.violation == np.maximum(compute_conflicting_constraints(result.x), 0).sum()


@pytest.mark.parametrize("noise", ["average", "uncertainty", "lra"])
def test_noisy_result_is_within_its_standard_error(solve, noise):
    rng = np.random.default_rng(0)
    result = solve(lambda x: make_sphere()(x) + rng.normal(0, 0.5), [2] * 4, 1, noise=noise)
    assert abs(result.fun - make_sphere()(result.x)) < 4 * result.standard_error < 0.25
    assert make_sphere()(result.x) < 0.7 and result.nfev <= 5000


def test_objective_may_modify_and_retain_its_argument(solve):
    def evaluate_in_place(x):
        x -= 3
        arguments.append((x, x.copy()))
        return np.array([x @ x])

    arguments, x0 = [], np.zeros(3)
    edited, reference = (
        solve(evaluate_in_place, x0, budget=500),
        solve(lambda x: (x - 3) @ (x - 3), x0, budget=500),
    )
    assert (edited.x == reference.x).all() and not x0.any()
    assert all((x == copy).all() for x, copy in arguments)

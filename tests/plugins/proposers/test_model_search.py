"""The model-based search, alone and in `auto`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import esker
from esker import Choice, Evaluation, Float, Int, Optimizer, Space
from esker_plugins.functions import rosenbrock, rotated_ellipsoid
from support import RecordingObjective, count_phase_evaluations, make_sphere, run_batches

MIXED_SPACE = Space(x=Float(-3, 3), y=Float(-3, 3), k=Int(-9, 9), c=Choice(["a", "b", "c"]))


def evaluate_mixed(point):
    value = point["x"] ** 2 + (point["y"] - 1) ** 2 + (point["k"] - 4) ** 2
    return Evaluation(value + "bca".index(point["c"]), constraints=[1 - point["x"]])


def count_repeats(points):
    keys = [tuple(p.values()) if isinstance(p, dict) else tuple(p) for p in points]
    return len(keys) - len(set(keys))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_constrained_problem_is_solved_in_few_evaluations_in_any_unit(unit):
    def f(x):
        return Evaluation(x.sum() / unit, constraints=[unit * (x @ x - 1)], equalities=[x[2] - 0.6])

    result = esker.minimize(f, [2, 2, 2], 0.5, budget=40, seed=1)
    assert result.violation == 0
    assert_allclose(result.x, [-(0.32**0.5), -(0.32**0.5), 0.6], atol=1e-3)


def test_residuals_need_fewer_evaluations_than_their_sum_of_squares():
    t = np.linspace(0, 3, 12)

    def compute_residuals(x):
        return x[0] * np.exp(-x[1] * t) + x[2] - 2 * np.exp(-1.5 * t) - 0.5

    options = {"x0": [1, 1, 0], "sigma0": 0.3, "target": 1e-12, "budget": 300, "seed": 1}
    structured = esker.minimize(lambda x: Evaluation(residuals=compute_residuals(x)), **options)
    scalar = esker.minimize(lambda x: (compute_residuals(x) ** 2).sum(), **options)
    assert structured.stop == "target" and 2 * structured.nfev < scalar.nfev


def test_integers_categories_and_constraints_combine():
    result = esker.minimize(evaluate_mixed, space=MIXED_SPACE, budget=80, seed=1)
    assert (result.x["k"], result.x["c"], result.violation) == (4, "b", 0)
    assert result.fun == pytest.approx(1, abs=1e-4)


def test_linear_equality_holds_at_every_point():
    f = RecordingObjective(make_sphere([0.2, 0.3, 0.5]))
    total = LinearConstraint(np.ones(3), 1, 1)
    result = esker.minimize(f, bounds=[(0, 1)] * 3, constraints=total, budget=26, seed=1)
    assert_allclose(np.sum(f.points, axis=1), 1, atol=1e-12)
    assert result.fun < 1e-12


@pytest.mark.parametrize("preset", ["cma", "sep-cma", "one-plus-one"])
def test_model_works_in_other_compositions(preset):
    strategy = esker.compose(preset, model="trust-region")
    result = esker.minimize(rotated_ellipsoid, [2] * 4, 1, strategy=strategy, seed=1, target=1e-8)
    assert result.stop == "target" and result.nfev < 80


def test_evolution_strategy_starts_with_the_trust_region_shape():
    schedule = [esker.Phase("trust-region", max_evaluations=70), "evolution-strategy"]
    strategy = esker.compose("cma", schedule=schedule)
    optimizer = Optimizer([2] * 3, 1, strategy=strategy, seed=1)
    while len(points := optimizer.ask()) == 1:
        optimizer.tell(points, [rosenbrock(points[0])])
    assert_allclose(points, np.tile(optimizer.result.x, (7, 1)), atol=0.1)
    assert np.linalg.cond(optimizer.state.model.matrix()) > 10


def test_saved_run_continues_exactly(tmp_path):
    def collect_points(save_interval):
        optimizer, points = Optimizer(space=MIXED_SPACE, budget=36, seed=1), []
        while not optimizer.done:
            points.extend(run_batches(optimizer, evaluate_mixed, 1))
            if len(points) % save_interval == 0:
                optimizer.save(tmp_path / "run.esker")
                optimizer = Optimizer.load(tmp_path / "run.esker")
        return points

    assert collect_points(5) == collect_points(1000)


def test_saved_noisy_run_without_barriers_continues_exactly(tmp_path):
    def collect_points(save_interval):
        optimizer, points = Optimizer([1, 1], budget=60, seed=1), []
        rng, pending = np.random.default_rng(0), list(optimizer.ask(2))
        while not optimizer.done:
            pending.extend(optimizer.ask(1))
            points.append(x := pending.pop(0))
            optimizer.tell([x], [x @ x + 0.1 * rng.normal()])
            if len(points) % save_interval == 0:
                optimizer.save(tmp_path / "run.esker")
                optimizer = Optimizer.load(tmp_path / "run.esker")
        assert optimizer.result.standard_error > 0
        return points

    assert_array_equal(collect_points(7), collect_points(1000))


def test_model_learns_from_initial_and_injected_points():
    points, f = np.random.default_rng(0).uniform(-3, 3, (30, 4)), rotated_ellipsoid
    result = esker.minimize(f, initial=(points, f(points)), budget=8, seed=1)
    optimizer = Optimizer([2] * 4, 1, budget=8, seed=1)
    for point in points:
        optimizer.inject(point, f(point))
    while not optimizer.done:
        run_batches(optimizer, f, 1)
    assert max(result.fun, optimizer.result.fun) < 1e-4 * f(points).min()


def test_initial_rows_of_another_objective_do_not_mislead_the_model():
    points = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    outdated_values = (points**2).sum(axis=1) - 50
    result = esker.minimize(make_sphere(1), initial=(points, outdated_values), budget=30, seed=1)
    assert result.fun < 1e-8


@pytest.mark.parametrize("count", [2, 6])
def test_first_ask_after_initial_issues_the_best_row_once(count):
    points = np.random.default_rng(0).uniform(0, 1, (8, 3))
    optimizer = Optimizer(bounds=[(0, 1)] * 3, initial=(points, points.sum(axis=1)), seed=1)
    batch = optimizer.ask(count)
    assert count_repeats(batch) == 0
    assert_array_equal(batch[0], points[points.sum(axis=1).argmin()])


def test_constrained_initial_rows_cost_one_evaluation_of_the_start():
    def evaluate(x):
        return Evaluation(make_sphere(0.3)(x), constraints=[0.5 - x[0]])

    points, f = np.random.default_rng(0).uniform(0, 1, (8, 3)), RecordingObjective(evaluate)
    initial = points, [evaluate(x) for x in points]
    result = esker.minimize(f, bounds=[(0, 1)] * 3, initial=initial, budget=20, seed=1)
    assert sum(np.array_equal(x, f.points[0]) for x in f.points) == 1
    assert result.fun == pytest.approx(0.04, abs=1e-6)


@pytest.mark.parametrize("level_count", [1, 150])
def test_run_stops_when_linear_equalities_fix_all_real_variables(level_count):
    space = Space(a=Float(0, 1), b=Float(0, 1), k=Int(1, level_count))
    equalities = LinearConstraint([[1, 1, 0], [1, -3, 0]], [0.7, 0.1], [0.7, 0.1])
    f = RecordingObjective(lambda point: point["a"] + np.sin(7 * point["k"]))
    result = esker.minimize(f, space=space, constraints=equalities, budget=2000, seed=1)
    assert result.stop == "exhausted" and result.nfev <= level_count + 3
    assert len({point["k"] for point in f.points}) == level_count


def test_result_is_the_mean_of_the_replicates_that_reveal_noise():
    optimizer = Optimizer(bounds=[(-2, 2)] * 3, seed=1, target=0)
    points = optimizer.ask()
    assert_array_equal(points[0], points[1])
    optimizer.tell(points, [-1, 4])
    assert (optimizer.result.fun, optimizer.result.standard_error) == (1.5, 2.5)


@pytest.mark.parametrize(
    ("space", "budget", "max_call_count"),
    [
        (Space(c=Choice([2, 0, 1])), None, 4),
        (Space(a=Int(0, 4), b=Int(0, 4)), None, 27),
        (Space(a=Int(0, 3), c=Choice([2, 0, 1])), 12, 12),
        (Space(a=Int(0, 11), b=Int(0, 11)), 5000, 149),
    ],
)
def test_run_stops_when_a_finite_space_is_exhausted(space, budget, max_call_count):
    f = RecordingObjective(lambda p: sum((v - 0.3 * i) ** 2 for i, v in enumerate(p.values())))
    result = esker.minimize(f, space=space, budget=budget, seed=1)
    assert result.nfev <= max_call_count and result.stop in ("exhausted", "budget")
    assert result.nfev - count_repeats(f.points) in (3, 25, 12, 144)


@pytest.mark.parametrize("workers", [None, 4])
def test_only_noise_probes_repeat_a_point(workers):
    optimizer = Optimizer([0.5, 0.5], bounds=(0, 1), budget=600, seed=1, workers=workers)
    points = []
    while not optimizer.done:
        points.extend(run_batches(optimizer, lambda x: np.hypot(*(x + 1)), 1))
    assert 1 <= count_repeats(points) <= 6


def test_smooth_run_without_limits_stops_within_300_n_evaluations():
    result = esker.minimize(rosenbrock, np.zeros(4), seed=1)
    assert result.success and result.fun < 1e-12 and result.nfev <= 1200


def test_model_ends_after_unsuccessful_restarts():
    def f(x):
        return Evaluation(make_sphere(1)(x) ** 2, constraints=[x @ x - 1])

    counts = count_phase_evaluations(esker.minimize(f, bounds=[(-2, 2)] * 4, budget=1000, seed=1))
    assert counts["model trust-region"] < 200 < counts["evolution-strategy"]


def test_model_is_left_out_for_many_variables():
    assert "model" in esker.minimize(make_sphere(), np.ones(50), budget=2).strategy
    assert "model" not in esker.minimize(make_sphere(), np.ones(100), budget=2).strategy


@pytest.mark.parametrize("noise", [1e-8, 1e-6])
def test_tiny_relative_noise_does_not_stall_the_search(noise):
    rng = np.random.default_rng(0)

    def f(x):
        return (rosenbrock(x) + 1) * (1 + noise * rng.normal())

    assert rosenbrock(esker.minimize(f, np.zeros(5), budget=500, seed=1).x) < 1e-3


def test_noise_with_tied_values_is_detected():
    for seed in range(12):
        rng = np.random.default_rng(seed)

        def measure_rate(x, rng=rng):
            return rng.binomial(20, min(0.05 + 0.1 * x @ x, 1)) / 20

        assert esker.minimize(measure_rate, [1, 1], budget=50, seed=seed).standard_error is not None


def test_points_differ_meaningfully_when_values_are_rounded():
    f = RecordingObjective(lambda x: round(40 * make_sphere([0.3, 0.6])(x)))
    esker.minimize(f, bounds=[(0, 1)] * 2, budget=48, seed=1)
    points = np.unique(f.points, axis=0)
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.eye(len(points))
    assert distances.min() > 1e-3


def test_recommendation_satisfies_an_equality_under_noise():
    rng = np.random.default_rng(0)

    def f(x):
        return Evaluation(make_sphere(1)(x) + 0.1 * rng.normal(), equalities=[x.sum() - 1])

    result = esker.minimize(f, np.zeros(3), budget=120, seed=1)
    assert result.violation == 0
    assert_allclose(result.x, 1 / 3, atol=0.15)


def test_noisy_optimum_in_a_corner_is_recommended():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        f = lambda x, rng=rng: x.sum() + 0.02 * rng.normal()  # noqa: E731
        assert esker.minimize(f, bounds=[(0, 1)] * 2, budget=120, seed=seed).x.sum() < 0.02


def simulate_workers(f, worker_count, **options):
    """Return the simulated time at which the run ends, and its result."""
    optimizer, rng = Optimizer(workers=worker_count, seed=1, **options), np.random.default_rng(0)
    running, clock = {}, 0.0
    while not optimizer.done:
        for point in optimizer.ask(worker_count - len(running)):
            running[clock + rng.lognormal(-0.32, 0.8)] = point
        point = running.pop(clock := min(running))
        optimizer.tell([point], [f(point)])
    return clock, optimizer.result


def test_more_workers_reach_the_target_sooner():
    options = {"x0": np.zeros(3), "target": 1e-6, "budget": 4000}
    times = [simulate_workers(rosenbrock, count, **options)[0] for count in (1, 8, 32)]
    assert times[0] > 2 * times[1] > 2 * times[2]


def test_evolution_strategy_takes_over_without_barriers():
    def f(x):
        return abs(x).max()

    _, result = simulate_workers(f, 4, x0=[3, 2], target=1e-13, budget=3000)
    assert result.stop == "target" and "surrogate" not in result.strategy


def test_noisy_run_without_barriers_has_an_unbiased_estimate():
    rng = np.random.default_rng(0)
    _, result = simulate_workers(lambda x: x @ x + rng.normal(0, 0.3), 4, x0=[2, 2], budget=1500)
    assert result.nfev == 1500 and result.x @ result.x < 0.05 and result.standard_error < 0.1
    assert abs(result.fun - result.x @ result.x) < 4 * result.standard_error


def test_search_continues_when_results_never_arrive():
    optimizer = Optimizer([2] * 3, 1, seed=1)
    for round_index in range(25):
        points = optimizer.ask(4)[1 if round_index % 4 == 0 else 0 :]
        optimizer.tell(points, [make_sphere(np.array([0.3, -1, 0.7]))(x) ** 1.5 for x in points])
    assert optimizer.result.fun < 1e-6


def test_noisy_laboratory_run_spends_little_on_repeats():
    def compute_yield(x):
        return 90 * np.exp(-3 * make_sphere([0.7, 0.3, 0.6])(x))

    yields = []
    for seed in range(5):
        rng, points = np.random.default_rng(seed), []
        optimizer = Optimizer(bounds=[(0, 1)] * 3, budget=48, maximize=True, seed=seed)
        for round_index in range(8):
            points.extend(batch := optimizer.ask(6))
            values = [compute_yield(x) + 2 * rng.normal() for x in batch]
            optimizer.tell(batch, [np.nan, *values[1:]] if round_index == 2 else values)
        result = optimizer.result
        assert count_repeats(points) <= 5 and result.standard_error > 0
        yields.append(compute_yield(result.x))
    assert np.median(yields) > 87


def test_common_random_numbers_share_seeds_but_not_with_the_estimate():
    calls = []

    def simulate(x, seed):
        calls.append((tuple(x), seed))
        return x @ x + 10 * np.random.default_rng(seed).normal()

    strategy = esker.compose("cma", noise="common-random-numbers")
    result = esker.minimize(
        simulate, [2, 2], 1, strategy=strategy, pass_seed=True, budget=500, seed=1
    )
    final_seeds = [seed for x, seed in calls if x == tuple(result.x)]
    assert result.x @ result.x < 1e-6 and abs(result.fun) < 4 * result.standard_error
    assert len(set(final_seeds)) == len(final_seeds) >= 10


def test_lra_with_diagonal_covariance_needs_no_matrix():
    strategy = esker.compose("sep-cma", noise="lra")
    optimizer = Optimizer(np.ones(100_000), 0.1, strategy=strategy, seed=1)
    run_batches(optimizer, np.sum, 3)
    assert optimizer.mean.sum() < 100_000
    assert_array_equal(np.isfinite(optimizer.state.deviations), True)


@pytest.mark.parametrize(
    ("key", "extra_variables"),
    [("constraints", {}), ("equalities", {}), ("constraints", {"u": esker.Float(0, 1)})],
)
def test_integers_reach_the_constrained_optimum_from_an_infeasible_start(key, extra_variables):
    space = dict.fromkeys("abc", esker.Int(1, 10)) | extra_variables
    for seed in range(3):
        result = esker.minimize(
            lambda p: p["a"] + 2 * p["b"] + 3 * p["c"] - (p.get("u", 0.3) - 0.3) ** 2,
            space=space,
            maximize=True,
            budget=30,
            seed=seed,
            **{key: lambda p: p["a"] + p["b"] + p["c"] - 10},
        )
        assert result.success and result.fun == pytest.approx(27, abs=0.1)

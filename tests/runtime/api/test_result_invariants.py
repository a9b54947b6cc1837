"""Whatever the problem and the strategy, a result's `success` is true to its evaluations."""

import math

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import esker

STRATEGIES = ["auto"] * 6 + ["cma", "cem", "one-plus-one", "lra-cma", "ipop-cma", "lq-cma", "snes"]
NOISE_HANDLERS = [None] * 4 + ["population", "average", "uncertainty"]


class RandomProblem:
    """Bounds or a space, constraints, noise and a failing region, each present or not."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)

        def choose(options):
            return options[rng.integers(len(options))]

        n = choose([1, 2, 2, 3, 4])
        self.center, self.normal = rng.uniform(-1, 1, n), rng.normal(size=n)
        self.noise, self.digit_count = choose([0, 0.05, 0.05, 1]), choose([15, 15, 1])
        self.failure_limit = self.center[0] + choose([math.inf, math.inf, -0.2, 0.1])
        self.failure_probability = choose([0, 0, 0, 0.2])
        self.constraint = choose([None, "inequality", "inequality", "ball", "equality"])
        self.is_returned, self.sign = choose([False, True]), choose([1, 1, -1])
        self.concurrency = choose([None, None, 3])
        self.options = {"budget": choose([1, 4, 12, 30, 30, 60, 100, 250]), "seed": seed}
        self.options |= {"strategy": choose(STRATEGIES), "maximize": self.sign < 0}
        if self.options["strategy"] != "lq-cma":
            self.options["noise"] = choose(NOISE_HANDLERS)
        match choose(["open", "bounds", "bounds", "linear", "space", "space"]):
            case "space":
                kinds = esker.Float(-2, 2), esker.Int(-2, 2), esker.Float(-2, 2, step=0.25)
                kinds += (esker.Choice([-1.0, 0.0, 1.0]),)
                self.options["space"] = {f"x{i}": choose(kinds) for i in range(n)}
            case "linear":
                self.options["constraints"] = [LinearConstraint(np.ones(n), ub=0.5)]
                self.options |= {"x0": rng.uniform(-2, 2, n), "bounds": (-2, 2)}
            case kind:
                self.options["x0"] = rng.uniform(-2, 2, n)
                self.options["bounds"] = (-2, 2) if kind == "bounds" else None
        self.key = "equalities" if self.constraint == "equality" else "constraints"
        self.options["equality_tolerance"] = 0.05
        if self.constraint and not self.is_returned:
            self.options[self.key] = [*self.options.get(self.key, ()), self.compute_constraint]
        self.feasible_points = []  # that were evaluated successfully

    def to_vector(self, x):
        return np.array(list(x.values()) if isinstance(x, dict) else x, dtype=float)

    def compute_constraint(self, x):
        offset = self.to_vector(x) - self.center
        return 0.3 - offset @ offset if self.constraint == "ball" else self.normal @ offset + 0.3

    def is_feasible(self, x):
        value = self.compute_constraint(x) if self.constraint else 0
        is_linear = any(
            isinstance(c, LinearConstraint) for c in self.options.get("constraints", ())
        )
        return (
            (abs(value) <= 0.05 if self.constraint == "equality" else value <= 0)
            and self.to_vector(x)[0] <= self.failure_limit
            and not (is_linear and sum(x) > 0.5 + 1e-12)
        )

    def __call__(self, x):
        offset = self.to_vector(x) - self.center
        is_transient = self.rng.random() < self.failure_probability
        if is_transient or self.to_vector(x)[0] > self.failure_limit:
            return math.nan
        if self.is_feasible(x):
            self.feasible_points.append(x)
        value = self.sign * round(
            offset @ offset + self.noise * self.rng.normal(), self.digit_count
        )
        if not (self.constraint and self.is_returned):
            return value
        return esker.Evaluation(value, **{self.key: [self.compute_constraint(x)]})

    def check_result(self, result):
        assert result.success == bool(self.feasible_points), result.message
        if result.success:
            assert self.is_feasible(result.x) and math.isfinite(result.fun)
            assert "No feasible" not in result.message and "No evaluation" not in result.message
        if result.standard_error is not None:
            assert 0 <= result.standard_error < math.inf
            is_detected = self.options["strategy"] == "auto" and not self.options["noise"]
            assert result.standard_error > 0 or not is_detected


@pytest.mark.parametrize("seed", [*range(100), 775, 892])
def test_success_means_a_feasible_point_with_a_value_at_any_time(seed):
    problem = RandomProblem(seed)
    optimizer = esker.Optimizer(**problem.options)
    while not optimizer.done:
        optimizer.ask(problem.concurrency and problem.concurrency - len(optimizer.pending))
        pending = list(optimizer.pending.items())[: 1 if problem.concurrency else None]
        optimizer.tell([i for i, _ in pending], [problem(x) for _, x in pending])
        if optimizer.result.stop != "failing":
            problem.check_result(optimizer.result)


@pytest.mark.parametrize("budget", [30, 100])
def test_noisy_minimum_beyond_a_failing_region_gives_a_point_with_a_value(budget):
    for seed in range(5):
        rng = np.random.default_rng(seed)

        def objective(x, rng=rng):
            return math.nan if x[0] > 0.5 else np.sum((x - 0.7) ** 2) + rng.normal(0, 0.05)

        result = esker.minimize(objective, [-1, -0.5], bounds=(-2, 2), budget=budget, seed=seed)
        assert result.success and result.x[0] <= 0.5
        assert abs(result.fun - np.sum((result.x - 0.7) ** 2)) < 0.15
        assert 1e-3 < result.standard_error < 0.15


@pytest.mark.parametrize("noise", ["lra", "population", "average", "uncertainty", None])
def test_ties_under_noise_are_no_convergence(noise):
    rng = np.random.default_rng(0)

    def play_game(x):
        return float(rng.random() < 1 / (1 + math.exp(-min(x @ x, 50))))

    result = esker.minimize(
        play_game,
        [1, 1],
        0.5,
        strategy="cma" if noise else "auto",
        noise=noise,
        budget=4000,
        seed=1,
    )
    assert (result.stop, result.nfev) == ("budget", 4000)


@pytest.mark.parametrize("strategy", ["auto", "cma", "one-plus-one"])
@pytest.mark.parametrize("failure_count", [1, 9])
def test_run_continues_if_failures_precede_the_objectives_own_constraints(
    failure_count, strategy, tmp_path
):
    calls = []

    def simulate(x):
        calls.append(x)
        if len(calls) <= failure_count:
            return math.nan
        return esker.Evaluation(x @ x, [1 - x[0]], equalities=[0.0])

    options = {"strategy": strategy, "constraints": lambda x: 1 - x[1], "seed": 1}
    for budget in failure_count, 20, 400:
        result = esker.minimize(
            simulate, [3, 3], budget=budget, store=tmp_path / "run.db", **options
        )
    assert result.success and result.fun < 2.2 and len(result.constraints) == 3
    assert esker.read_store(tmp_path / "run.db").fun == result.fun


@pytest.mark.parametrize("method", ["tell", "inject", "correct"])
def test_first_success_may_add_constraints_in_any_way(method):
    optimizer = esker.Optimizer([3, 3], constraints=lambda x: 1 - x[1], seed=1)
    optimizer.tell(optimizer.ask(1), [math.nan])
    evaluation = esker.Evaluation(5.0, [-7.0])
    if method == "tell":
        optimizer.tell(optimizer.ask(1), [evaluation])
    else:
        getattr(optimizer, method)([2, 2] if method == "inject" else 0, evaluation)
    optimizer.tell(optimizer.ask(1), [esker.Evaluation(6.0, [-1.0])])
    assert (optimizer.result.fun, optimizer.result.constraints[1]) == (5, -7)


def test_message_says_when_more_evaluations_did_not_help():
    def run(objective, budget):
        constraint = {"constraints": lambda x: 1 - x[0], "bounds": (-3, 3)}
        return esker.minimize(objective, [2, 2], budget=budget, seed=1, **constraint).message

    message = run(lambda x: x @ x, 150)
    assert "did not improve it" in message and "larger budget" not in message
    assert "reached that minimum" in message and " times." in message
    assert "larger budget" in run(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (x[0] - 1.2) ** 2, 20)


def test_huge_first_values_do_not_hide_later_improvements():
    times = np.arange(30.0)

    def objective(x):
        return np.sum((x[0] * np.exp(x[1] * times) - 2 * np.exp(0.1 * times)) ** 2)

    optimizer, values = esker.Optimizer([1, 1], budget=100, seed=1), []
    while not optimizer.done:
        values += (batch := [objective(x) for x in optimizer.ask()])
        optimizer.tell(optimizer.asked, batch)
    assert min(values[:50]) > 1.001 * min(values)
    assert "did not improve" not in optimizer.result.message


def test_empty_tell_before_the_first_success_changes_nothing():
    optimizer = esker.Optimizer(space={"a": esker.Float(0, 1)}, constraints=lambda p: -p["a"])
    optimizer.tell(optimizer.ask(1), [math.nan])
    optimizer.tell([], [])
    assert optimizer.result.nfev == 1

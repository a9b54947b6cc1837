"""Linear constraints hold at every evaluated point, and equalities are met in every form."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog

import esker
from esker.composition.registry import registry
from esker.composition.slots import PRESET
from esker_plugins.evolution.constraints import lagrangian
from esker_plugins.space import polytope

ONES, CENTER = np.ones(3), np.array([0.5, 0.3, 0.4])
RULES = [LinearConstraint(ONES, 1, 1), LinearConstraint([1, 0, -1], ub=0, keep_feasible=True)]
OPTIONS = {"x0": [1, 1, 0], "bounds": (0, 1), "constraints": RULES, "seed": 1}
PRESETS = [
    p for p in registry.get_entries(PRESET) if not esker.compose(p).provides("needs_objectives")
]


def compute_distance(x):
    return ((x - CENTER) ** 2).sum()


def compute_checked_distance(x):
    assert abs(x.sum() - 1) < 1e-12 and x[0] <= x[2] and x.min() >= 0
    return compute_distance(x)


@pytest.mark.parametrize("strategy", PRESETS)
def test_every_preset_evaluates_only_feasible_points(strategy):
    result = esker.minimize(compute_checked_distance, strategy=strategy, budget=40, **OPTIONS)
    assert result.violation == 0
    assert compute_checked_distance(result.mean) < 1


@pytest.mark.parametrize(
    ("strategy", "budget"), [("auto", 60), ("cma", 700), ("one-plus-one", 900)]
)
def test_search_converges_on_active_constraints(strategy, budget):
    result = esker.minimize(compute_checked_distance, strategy=strategy, budget=budget, **OPTIONS)
    assert result.x == pytest.approx(np.array([23, 14, 23]) / 60, abs=1e-3)


@pytest.mark.parametrize("strategy", ["auto", "cma", "lq-cma"])
def test_injected_and_asynchronous_points_are_feasible_and_resume_exactly(strategy, tmp_path):
    optimizer = esker.Optimizer(strategy=strategy, **OPTIONS)
    optimizer.inject([1, 0.5, 0])
    optimizer.ask(10)
    for _ in range(100):
        point_id, x = next(iter(optimizer.pending.items()))
        optimizer.tell([point_id], [compute_checked_distance(x)])
        optimizer.ask(1)
    optimizer.save(tmp_path / "run")
    loaded = esker.Optimizer.load(tmp_path / "run", constraints=RULES)
    assert (loaded.ask(9) == optimizer.ask(9)).all()
    assert optimizer.result.fun < 0.025


def test_noisy_recommendation_is_feasible_and_unbiased():
    rng = np.random.default_rng(0)
    result = esker.minimize(
        lambda x: rng.normal(compute_checked_distance(x), 0.02),
        strategy="cma",
        noise="population",
        budget=800,
        **OPTIONS,
    )
    assert abs(result.fun - compute_checked_distance(result.x)) < 4 * result.standard_error < 0.03


@pytest.mark.parametrize(("strategy", "budget"), [("auto", 80), ("cma", 2500)])
@pytest.mark.parametrize(
    "form",
    [
        {"constraints": [LinearConstraint(ONES, lb=1), LinearConstraint(-2 * ONES, lb=-2)]},
        {"constraints": NonlinearConstraint(sum, 1, 1)},
        {"constraints": lambda x: [sum(x) - 1, 1 - x[2] - x[1] - x[0]]},
        {"constraints": {"type": "eq", "fun": lambda x: sum(x) - 1}},
        {"equalities": lambda x: sum(x) - 1},
    ],
)
def test_equality_is_met_in_every_form(form, strategy, budget):
    target = 3 * (0.2 / 3) ** 2 + 1e-5
    result = esker.minimize(
        compute_distance, ONES, strategy=strategy, budget=budget, target=target, seed=1, **form
    )
    assert result.stop == "target" and abs(result.x.sum() - 1) < 1.1e-6


def test_constraints_without_interior_and_fixed_variables_are_met():
    result = esker.minimize(
        sum,
        bounds=[(0.1, 1), (0.2, 1), (0.3, 0.3), (-1, 1)],
        constraints=LinearConstraint([1, 1, 1, 0], ub=0.6),
        strategy="cma",
        budget=300,
        seed=1,
    )
    assert result.success and result.x == pytest.approx([0.1, 0.2, 0.3, -1], abs=1e-3)


@pytest.mark.parametrize(
    "constraints",
    [
        LinearConstraint(ONES, lb=3.001),
        [LinearConstraint(ONES, lb=2), LinearConstraint(ONES, ub=1)],
        LinearConstraint([[1, 1, 0], [0, 1, 1], [1, 2, 1]], 1, 1),
        LinearConstraint([0, 0, 0], lb=1),
    ],
)
def test_infeasible_constraints_are_rejected_before_evaluation(constraints):
    with pytest.raises(esker.InputError, match="No point satisfies every linear constraint"):
        esker.minimize(pytest.fail, bounds=[(0, 1)] * 3, constraints=constraints)


def test_newton_and_nnls_find_the_same_projection(monkeypatch):
    rng, n = np.random.default_rng(0), 40
    matrix = np.vstack((np.ones(n), rng.normal(size=(4, n))))
    linear = esker.LinearConstraints(
        matrix, np.array([3] + [-np.inf] * 4), np.array([3, 0, 0, 0, 0])
    )
    domain = esker.Domain(np.zeros(n), np.ones(n), (n,), linear_constraints=linear)
    region = polytope.Polytope(domain, esker.InitialDistribution(np.zeros(n), 0.3))
    points = rng.random((20, n))
    projections = np.array(list(map(region.project_point, points)))
    monkeypatch.setattr(polytope, "MIN_NEWTON_VARIABLE_COUNT", np.inf)
    assert projections == pytest.approx(np.array(list(map(region.project_point, points))), abs=1e-9)


def test_lagrangian_fits_a_bounded_number_of_constraints_and_converges(monkeypatch):
    matrix, fit, fitted_counts = (
        np.random.default_rng(0).normal(size=(400, 15)),
        lagrangian._fit_multipliers,
        [],
    )

    def record_fit(f, g, slack, count):
        fitted_counts.append(np.count_nonzero(slack < lagrangian.MAX_SLACK))
        return fit(f, g, slack, count)

    monkeypatch.setattr(lagrangian, "_fit_multipliers", record_fit)

    optimum = linprog(np.ones(15), matrix, np.ones(400), bounds=(None, None)).fun
    result = esker.minimize(
        sum,
        np.zeros(15),
        0.3,
        constraints=lambda x: matrix @ x - 1,
        strategy="cma",
        budget=4000,
        target=0.99 * optimum,
        seed=1,
    )
    assert max(fitted_counts) == lagrangian.MIN_FITTED_COUNT
    assert result.stop == "target"

"""The Pareto ordering and the hypervolume indicators."""

import moocore
import numpy as np
import pytest

from esker import ConstraintLayout, Evaluations
from esker_plugins.multiobjective.indicators import (
    compute_improvements,
    compute_uncrowded_improvements,
    filter_front,
)
from esker_plugins.multiobjective.ordering import ParetoOrdering, compute_hypervolume
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.working_front import DEFAULT_CAPACITY, WorkingFront


def create_ordering(objective_count):
    return ParetoOrdering(ConstraintLayout(1e-6, 1, 1), np.full(objective_count, np.nan))


def create_table(objectives, constraints=None, points=None):
    objectives = np.array(objectives, dtype=float)
    ids = list(range(len(objectives)))
    points = np.c_[ids if points is None else points].astype(float)
    values = np.nan_to_num(objectives[:, 0], nan=np.inf)
    return Evaluations(ids, points, values, constraints, objectives)


@pytest.mark.parametrize("objective_count", [2, 3, 5])
def test_front_is_every_non_dominated_feasible_row_in_any_order_of_arrival(objective_count):
    rng = np.random.default_rng(1)
    objectives = rng.integers(12, size=(700, objective_count)).astype(float)
    objectives[::9] = np.nan
    constraints = 5 - np.nan_to_num(objectives).sum(axis=1, keepdims=True)
    table, ordering = create_table(objectives, constraints), create_ordering(objective_count)
    for rows in np.array_split(rng.permutation(700), 100):
        ordering.observe(table[rows])
    feasible = objectives[constraints[:, 0] <= 0]
    expected = [
        row
        for row, y in enumerate(objectives)
        if constraints[row] <= 0
        and not ((feasible <= y).all(axis=1) & (feasible < y).any(axis=1)).any()
    ]
    assert ordering.front.ids == expected


def test_repeated_point_is_listed_once():
    ordering = create_ordering(2)
    ordering.observe(create_table([[1, 2], [1, 2], [1, 2]], points=[7, 7, 8]))
    assert ordering.front.ids == [0, 2]


def test_rank_is_by_pareto_rank_then_violation_then_failure():
    objectives = [[np.nan, np.nan], [0, 0], [2, 2], [3, 0], [1, 1]]
    table = create_table(objectives, np.c_[[0.0, 1, 0, 0, 0]])
    assert create_ordering(2).rank(table).tolist() == [4, 3, 2, 1, 0]


def test_missing_reference_is_a_tenth_of_the_range_beyond_the_front():
    outputs = np.array([[0.0, 10], [1, 0], [5, 50]])
    assert compute_hypervolume(outputs, np.array([2, np.nan])) == pytest.approx(1 + 11)
    assert compute_hypervolume(outputs, np.array([-1, np.nan])) == 0


@pytest.mark.parametrize("objective_count", [2, 3, 5])
def test_improvement_is_the_difference_of_hypervolumes(objective_count):
    rng = np.random.default_rng(2)
    front = filter_front(rng.uniform(-1, 0.1, (15, objective_count)))
    candidates = rng.uniform(-1.1, 0.1, (60, objective_count))
    volumes = [moocore.hypervolume(np.vstack([front, y]), ref=0) for y in candidates]
    expected = np.array(volumes) - moocore.hypervolume(front, ref=0)
    assert compute_improvements(candidates, front) == pytest.approx(expected, abs=1e-12)


def test_dominated_candidate_scores_minus_its_distance_to_the_front():
    front, candidates = np.array([[-9.0, -5], [-5, -9]]), np.array([[-2.0, -1], [-6, -7]])
    assert compute_uncrowded_improvements(candidates, front).tolist() == [-5, 2]


def test_working_front_is_bounded_and_keeps_its_extremes():
    objectives = moocore.generate_ndset(1000, 4, "simplex", seed=1)
    front = WorkingFront(create_ordering(4), 4)
    front.add(Results(objectives, objectives, np.empty((1000, 0)), np.zeros(1000)))
    assert len(front) == DEFAULT_CAPACITY
    assert (front.members.objectives.min(axis=0) == objectives.min(axis=0)).all()

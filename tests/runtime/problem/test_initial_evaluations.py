"""Runs that start from earlier evaluations."""

import numpy as np
import pytest

import esker
from esker_plugins.functions import rotated_ellipsoid
from support import RecordingObjective, make_sphere


def test_warm_start_needs_fewer_evaluations():
    options = {"strategy": "cma", "seed": 1, "target": 1e-8}
    cold = esker.minimize(objective := RecordingObjective(rotated_ellipsoid), [2] * 5, 1, **options)
    initial = objective.points[:1100], objective.values[:1100]
    warm = esker.minimize(rotated_ellipsoid, sigma0=1, initial=initial, **options)
    assert warm.stop == "target" and warm.nfev < 0.6 * cold.nfev


def test_initial_values_of_another_problem_are_never_reported():
    initial = [[9, 9], [1, 1], [2, 2], [3, 3]], [-200, np.nan, -100, 5]
    result = esker.minimize(make_sphere(), initial=initial, bounds=(0, 5), budget=1)
    assert result.x.tolist() == [2, 2] and result.fun == 8


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ([[1, 1]], "pair"),
        (([[1, 1]], [1, 2]), "2 values"),
        (([[9, 1], [9, 9]], [1, 2]), "outside"),
    ],
)
def test_invalid_initial_evaluations_are_rejected(initial, message):
    with pytest.raises(esker.InputError, match=message):
        esker.Optimizer([0, 0], bounds=(-2, 2), initial=initial)

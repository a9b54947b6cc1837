"""Runs that start from earlier evaluations."""

import numpy as np
import pandas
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


@pytest.mark.parametrize("create_table", [list, pandas.DataFrame])
def test_skipped_rows_are_named_in_one_warning(create_table, caplog):
    rows = [
        {"a": 1, "yield": 90, "purity": 80, "constraint": -1},
        {"a": 2, "yield": 95, "constraint": -1},
        {"a": 3, "yield": 96, "purity": None, "constraint": -1},
        {"a": 99, "yield": 50, "purity": 50, "constraint": -1},
        {"a": 4, "yield": np.inf, "purity": 50, "constraint": -1},
        {"a": 5, "yield": 50, "purity": 50, "constraint": np.nan},
    ]
    objectives, space = {"yield": "max", "purity": "max"}, {"a": esker.Float(0, 9)}
    esker.Optimizer(space=space, objectives=objectives, initial=create_table(rows))
    [message] = caplog.messages
    assert message.startswith(
        "The search uses 4 of the 6 rows of initial. Adjusted to the space, or for a missing "
        "objective: 3. Skipped: index 3 (an invalid point); index 5 (no number for a constraint)."
    )
    assert "a = 99" in message


def test_warning_names_rows_if_all_have_failed(caplog):
    esker.Optimizer([0], initial=([[1], [2]], [None, np.nan]))
    assert 'index 0-1 (no finite number for "value")' in caplog.text


def test_order_of_keys_does_not_change_a_point():
    initial = [{"a": 1, "b": 2}, {"b": 4, "a": 3}], [1, 0]
    assert esker.Optimizer(initial=initial).ask(1).tolist() == [[3, 4]]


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

"""The examples for batches reach their expected results."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


def test_many_curves_recovers_every_sensors_parameters():
    true_parameters, result = runpy.run_path(EXAMPLES / "many_curves.py")["main"](100)
    assert abs(result.x - true_parameters).max() < 0.1


def test_many_pendulums_are_all_upright():
    assert abs(runpy.run_path(EXAMPLES / "many_pendulums.py")["main"](6)).max() < 0.3

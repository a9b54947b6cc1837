"""The hypervolume indicators against differences of volumes."""

import moocore
import numpy as np
import pytest

from esker_plugins.multiobjective.indicators import compute_improvements, filter_front


@pytest.mark.parametrize("objective_count", [2, 3])
def test_hypervolume_improvements_match_differences_of_volumes(objective_count):
    rng = np.random.default_rng(0)
    front = filter_front(-rng.random((12, objective_count)))
    candidates = 0.1 - 1.2 * rng.random((40, objective_count))
    volume = moocore.hypervolume(front, ref=0)
    expected = [moocore.hypervolume(np.vstack([front, x]), ref=0) - volume for x in candidates]
    assert max(expected) > 0
    assert compute_improvements(candidates, front) == pytest.approx(expected, abs=1e-12)

"""The estimate of a Jacobian from scattered points."""

import numpy as np
import pytest

from esker_runtime.analysis.jacobian import estimate_jacobian

SEEDS = range(8)


@pytest.mark.parametrize("seed", SEEDS)
def test_jacobian_from_scattered_points_is_within_its_stated_error(seed):
    rng = np.random.default_rng(seed)
    jacobian = rng.normal(size=(5, 3))
    offsets = rng.normal(size=(40, 3)) * np.geomspace(1e-4, 0.5, 40)[:, None]
    estimate = estimate_jacobian(offsets, np.expm1(offsets @ jacobian.T))
    assert estimate.jacobian == pytest.approx(jacobian, abs=1e-3)
    assert np.linalg.norm((estimate.jacobian - jacobian) @ estimate.whitening, 2) < 5

"""The regressions against closed forms."""

import math

import numpy as np
import pytest

from esker_plugins.regression.kernel import DEFAULT_LEVELS
from esker_plugins.regression.quadratic import fit_model
from esker_plugins.regression.robust import estimate_step_to_minimum
from esker_plugins.regression.warping import unwarp_differences, warp_differences
from support import create_symmetric_matrix

SEEDS = range(8)


@pytest.mark.parametrize("seed", SEEDS)
def test_quadratic_model_recovers_a_quadratic(seed):
    rng = np.random.default_rng(seed)
    hessian, gradient = create_symmetric_matrix(rng, [-1, 2, 5]), rng.normal(size=3)
    displacements, levels = rng.uniform(-1, 1, (20, 3)), np.array([DEFAULT_LEVELS])
    differences = displacements @ gradient + ((displacements @ hessian) * displacements).sum(1) / 2
    for fit_index in range(8):  # each fit moves the hyperparameters by one level
        model = fit_model(
            displacements,
            differences[:, None],
            np.eye(3),
            prior_hessians=np.zeros((1, 3, 3)),
            levels=levels,
            warps=np.zeros((1, 1)),
            shared_count=0,
            fit_index=fit_index,
        )
        levels = model.levels
    assert model.mean.gradients[0] == pytest.approx(gradient, abs=1e-4)
    assert model.mean.hessians[0] == pytest.approx(hessian, abs=1e-4)
    near, far = model.compute_deviations(np.array([displacements[0], [30, 30, 30]]))[:, 0]
    assert near < 1e-3 < far


def test_warp_is_a_logarithm_and_has_an_inverse():
    differences, warps = np.array([3.0, -0.4, 2.0]), np.array([0.5, 2.0, 0.0])
    warped = warp_differences(differences, warps)
    assert warped == pytest.approx([2 * math.log(2.5), math.log(0.2) / 2, 2])
    assert unwarp_differences(warped, warps) == pytest.approx(differences)


def test_regression_locates_the_minimum_of_a_noisy_quadratic():
    rng, minimum = np.random.default_rng(1), np.array([0.5, -0.3])
    z = rng.normal(size=(2000, 2))
    values = ((z - minimum) ** 2) @ [1, 3] + rng.normal(0, 1, 2000)
    assert estimate_step_to_minimum(z, values) == pytest.approx(minimum, abs=0.05)

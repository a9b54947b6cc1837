"""Annotations may name types that are imported only under TYPE_CHECKING."""

from typing import TYPE_CHECKING

import numpy as np
import pytest
from scipy import optimize

import esker

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
    from scipy.optimize import OptimizeResult


def test_hook_with_undefined_annotation_is_called():
    class ConstantStepSize:
        @esker.hookimpl
        def update_step_size(self, values: NDArray[np.float64]) -> ArrayLike:
            return 0.125

    strategy = esker.compose("cma", step_size=ConstantStepSize())
    optimizer = esker.Optimizer([1, 1], 1.0, strategy=strategy, seed=1)
    points = optimizer.ask()
    optimizer.tell(points, points.sum(axis=1))
    assert optimizer.sigma == 0.125


def test_part_constructor_with_undefined_annotation_accepts_parameters(scratch_registry):
    class ConstantStepSize:
        def __init__(self, size: ArrayLike = 0.5) -> None:
            self.size = size

        @esker.hookimpl
        def update_step_size(self):
            return self.size

    esker.register("constant", ConstantStepSize)
    strategy = esker.compose(esker.compose("cma", step_size="constant"), step_size={"size": 0.25})
    optimizer = esker.Optimizer([1, 1], 1.0, strategy=strategy, seed=1)
    points = optimizer.ask()
    optimizer.tell(points, points.sum(axis=1))
    assert optimizer.sigma == 0.25


@pytest.mark.parametrize("expected_type", [np.ndarray, optimize.OptimizeResult])
def test_scipy_callback_with_undefined_annotation_is_called(expected_type):
    arguments = []

    def record_point(xk: NDArray[np.float64]) -> None:
        arguments.append(xk)

    def record_result(intermediate_result: OptimizeResult) -> None:
        arguments.append(intermediate_result)

    callback = record_point if expected_type is np.ndarray else record_result
    options = {"strategy": "cma", "maxiter": 3, "seed": 1}
    optimize.minimize(sum, [1, 1], method=esker.scipy_method, callback=callback, options=options)
    assert [type(argument) for argument in arguments] == [expected_type] * 3

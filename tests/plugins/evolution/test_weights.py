"""Weights that are all zero, or negative without a part that declares their use."""

import numpy as np
import pytest

import esker


@esker.part
class ScheduledWeights:
    schedule: tuple = ()

    @esker.hookimpl
    def select(self, generation):
        return np.array(self.schedule[generation], dtype=float)


def run_generation(optimizer):
    points = optimizer.ask()
    optimizer.tell(points, np.arange(len(points), dtype=float))
    return points


@pytest.mark.parametrize("preset", ["mini-cma", "cem", "xnes", "dd-cma"])
def test_zero_weights_are_a_generation_without_update(preset):
    selector = ScheduledWeights(([0, 0, 0, 0], [2, 1, 0, 0], [0, 0, 0, 0]))
    strategy = esker.compose(preset, selector=selector, popsize=4)
    optimizer, is_unchanged = esker.Optimizer([1.0, 2.0], 0.5, strategy=strategy, seed=1), []
    for _ in range(3):
        mean = optimizer.mean
        run_generation(optimizer)
        is_unchanged.append(bool(np.allclose(optimizer.mean, mean, rtol=1e-14)))
    assert is_unchanged == [True, False, True] and optimizer.result.nit == 3


def test_mean_uses_negative_weights_if_no_other_part_does():
    strategy = esker.compose("csa-es", selector=ScheduledWeights(([1, 0, 0, -1],)), popsize=4)
    optimizer = esker.Optimizer([1.0, 2.0], 0.5, strategy=strategy, seed=1)
    points = run_generation(optimizer)
    assert optimizer.mean == pytest.approx([1, 2] + points[0] - points[3])

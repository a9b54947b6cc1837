"""Check that each combination of parts either converges or is rejected."""

import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from esker.composition.composition import compose
from esker.composition.registry import registry
from esker.errors import CompositionError
from esker_runtime.api.minimize import minimize

COMBINED_SLOTS = ("sampler", "selector", "step_size", "covariance", "boundary")
N, X0, SIGMA0, BOUNDS = 5, 1.0, 0.5, (-1, 1.5)
TARGET, MAX_GENERATION_COUNT = 1e-3, 2000


class CombinationResult(NamedTuple):
    combination: dict[str, str]
    outcome: str  # "works", "rejected" or "fails"
    detail: str


def iterate_combinations(**fixed: str) -> Iterator[dict[str, str]]:
    """Yield the Cartesian product of the registered parts. `fixed` pins a slot to one name."""
    candidates = [
        [fixed[slot]] if slot in fixed else list(registry.get_entries(slot))
        for slot in COMBINED_SLOTS
    ]
    for names in itertools.product(*candidates):
        yield dict(zip(COMBINED_SLOTS, names, strict=True))


def check_combination(
    combination: dict[str, str], seed: int = 0, preset: str = "cma"
) -> CombinationResult:
    """A combination works if it reduces the sphere from 5 to 1e-3 (sigma0² with a fixed sigma)."""
    target = SIGMA0**2 if combination["step_size"] == "fixed" else TARGET
    terminator = {"name": "generations", "limit": MAX_GENERATION_COUNT}
    try:
        strategy = compose(preset, **combination, terminator=terminator)
        with warnings.catch_warnings(action="error"):
            result = minimize(
                lambda x: np.vecdot(x, x),
                np.full(N, X0),
                SIGMA0,
                strategy=strategy,
                bounds=BOUNDS,
                target=target,
                seed=seed,
                vectorized=True,
            )
    except CompositionError as error:
        return CombinationResult(combination, "rejected", str(error))
    except Exception as error:
        return CombinationResult(combination, "fails", repr(error))
    detail = f"f = {result.fun:.2g} after {result.nfev} evaluations"
    return CombinationResult(combination, "works" if result.stop == "target" else "fails", detail)

"""Quasi-random (low-discrepancy) sampling."""

from functools import cached_property
from typing import Any

import numpy as np

# scipy.stats takes a third of a second to import.
lazy from scipy.special import ndtri
lazy from scipy.stats import qmc

from esker import CompositionError, Points, hookimpl, part, stateful

MAX_VARIABLE_COUNT = 21_201  # the limit of scipy's direction numbers
BUFFER_SIZE = 4096  # for fewer elements, the call overhead exceeds the arithmetic
HALF_RESOLUTION = 2.0**-31  # of the 30-bit sequence; without this offset, 0 would map to -inf


@stateful("sampler.sobol", "scramble_seed drawn_count sample_buffer")
@part
class Sobol:
    """One scrambled Sobol sequence for all generations, mapped through the inverse normal CDF.

    Teytaud and Gelly, DCMA: yet another derandomization in CMA-ES (2007).
    """

    @hookimpl
    def start(self, n: int, rng: np.random.Generator) -> None:
        if n > MAX_VARIABLE_COUNT:
            raise CompositionError(
                f'sampler="sobol" supports at most {MAX_VARIABLE_COUNT} variables, got {n}. '
                'Use sampler="gaussian".'
            )
        self.scramble_seed, self.drawn_count = int(rng.integers(2**63)), 0
        self.sample_buffer = np.empty((0, n))
        vars(self).pop("engine", None)

    @cached_property
    def engine(self) -> Any:
        """The generator at position `drawn_count`. It is not stored, but rebuilt on first use."""
        engine = qmc.Sobol(self.sample_buffer.shape[1], rng=self.scramble_seed)
        return engine.fast_forward(self.drawn_count) if self.drawn_count else engine

    @hookimpl
    def sample(self, popsize: int, n: int) -> Points:
        if len(self.sample_buffer) < popsize:
            rows = self._draw_rows(max(popsize, BUFFER_SIZE // n))
            self.sample_buffer = np.concatenate([self.sample_buffer, rows])
        z, self.sample_buffer = self.sample_buffer[:popsize], self.sample_buffer[popsize:]
        return z

    def _draw_rows(self, min_count: int) -> Points:
        count = 1 << (min_count - 1).bit_length()  # the sequence is balanced in powers of two
        normals: Points = ndtri(self.engine.random(count) + HALF_RESOLUTION)
        self.drawn_count += count
        return normals

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "engine"}

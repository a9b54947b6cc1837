"""Independent normal samples."""

import numpy as np
from numpy.typing import NDArray

from esker import Array, Namespace, hookimpl, part, stateful

BUFFER_SIZE = 16_384  # for fewer elements, the call overhead exceeds the arithmetic
EMPTY_BUFFER = np.empty((0, 0))
UINT32_TO_UNIT = 2.0**-32  # maps 32 random bits to the unit interval


@stateful("sampler.gaussian", "sample_buffer")
@part
class Gaussian:
    """Independent standard normal steps."""

    supports_batch = True

    def __attrs_post_init__(self) -> None:
        self.sample_buffer = EMPTY_BUFFER  # not in `start`, so that it persists across a reset

    @hookimpl
    def sample(self, popsize: int, n: int, rng: np.random.Generator, xp: Namespace) -> Array:
        if xp.is_batched:
            return xp.sample_normal(rng, popsize, n)
        if len(self.sample_buffer) < popsize:
            row_count = popsize * max(1, BUFFER_SIZE // (popsize * n))
            self.sample_buffer = (
                sample_standard_normal(rng, row_count * n).astype(float).reshape(row_count, n)
            )
        z, remaining = self.sample_buffer[:popsize], self.sample_buffer[popsize:]
        # An empty view would keep the whole buffer allocated.
        self.sample_buffer = remaining if len(remaining) else EMPTY_BUFFER
        return z


def sample_standard_normal(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """Return `count` samples from the Box-Muller transform in single precision.

    numpy vectorises these functions but not its own normal generator, which takes three times
    as long. The tails reach 6.8 standard deviations.
    """
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)
    radius, angle = normals = bits.astype(np.float32).reshape(2, -1)
    radius += 0.5
    radius *= UINT32_TO_UNIT  # uniform in (0, 1]
    radius = np.log(radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle *= 2 * np.pi * UINT32_TO_UNIT
    np.cos(angle, out=normals[0])
    np.sin(angle, out=normals[1])
    normals *= radius
    return normals.ravel()[:count]

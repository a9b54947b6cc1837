"""Orthogonal sampling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from esker import CompositionError, Points, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.decompositions import qr
from esker_plugins.evolution.samplers.gaussian import Gaussian
from esker_plugins.evolution.samplers.mirrored import Mirrored


@stateful("sampler.orthogonal")
@part
class Orthogonal:
    """Orthogonalise each block of n steps, and preserve their norms.

    Wang, Emmerich and Bäck, Mirrored orthogonal sampling with pairwise selection (2014).
    """

    base: Any = fields.base(Gaussian(), "The sampler that draws the steps.")

    def __attrs_post_init__(self) -> None:
        if isinstance(self.base, Mirrored):
            raise CompositionError(
                'sampler="orthogonal" does not support base="mirrored", because opposite steps '
                "cannot be orthogonalised. Reverse the nesting: mirrored(orthogonal)."
            )

    @hookimpl
    def sample(self, popsize: int, n: int, sample_base: Callable[[int], Points]) -> Points:
        z = sample_base(popsize)
        norms = np.sqrt(np.vecdot(z, z))
        orthogonal = np.empty_like(z)
        for start in range(0, popsize, n):
            block = slice(start, start + n)
            directions, triangle = qr(z[block].T)
            # Without the signs of R's diagonal, the directions would be biased.
            orthogonal[block] = (directions * np.copysign(norms[block], triangle.diagonal())).T
        return orthogonal

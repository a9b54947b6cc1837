"""Mirrored (antithetic) sampling."""

from collections.abc import Callable
from typing import Any

from esker import Array, Namespace, Points, Rows, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.samplers.gaussian import Gaussian


@stateful("sampler.mirrored")
@part
class Mirrored:
    """Sample antithetic pairs z and -z, so that one step of each pair is a descent direction.

    Brockhoff, Auger, Hansen, Arnold and Hohm, Mirrored sampling and sequential selection (2010).
    """

    base: Any = fields.base(Gaussian(), "The sampler that draws the first step of each pair.")
    pairwise: bool = fields.flag(
        True,
        "Pairwise selection: rank the worse sample of each pair after all the better ones. "
        "Without it, selected pairs cancel and CSA decreases sigma.",
    )
    odd: bool = fields.flag(False, "Allow an odd popsize, whose last sample is unpaired.")

    supports_batch = True

    @property
    def popsize_step(self) -> int:
        return 1 if self.odd else 2

    @property
    def provides(self) -> tuple[str, ...]:
        return ("needs_barrier",) if self.pairwise else ()

    @property
    def refuses(self) -> dict[str, str]:
        reason = "one step of each pair would be selected whatever its length, so nothing adapts"
        return {"no_length_signal": reason} if self.pairwise else {}

    @hookimpl
    def sample(
        self, popsize: int, n: int, sample_base: Callable[[int], Points], xp: Namespace
    ) -> Array:
        z = sample_base((popsize + 1) // 2)
        pairs = xp.concat((z, -z), -1)
        return xp.reshape(pairs, (*z.shape[:-2], -1, n))[..., :popsize, :]

    @hookimpl
    def rank(self, values: Vector, order: Rows, popsize: int, xp: Namespace) -> Array:
        if not self.pairwise:
            return order
        even_rows, odd_rows = (..., slice(0, popsize - 1, 2)), (..., slice(1, popsize, 2))
        is_worse = order < 0  # all false
        is_worse[even_rows] = values[even_rows] > values[odd_rows]
        is_worse[odd_rows] = ~is_worse[even_rows]
        return xp.take(order, xp.argsort(xp.take(is_worse, order)))

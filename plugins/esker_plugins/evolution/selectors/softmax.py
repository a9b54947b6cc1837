"""Weights that depend on the objective values."""

from esker import Array, Namespace, Vector, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.limits import MAX_VALUE


@stateful("selector.softmax")
@part
class Softmax:
    """Weights that decrease exponentially with the value, as in MPPI.

    Williams et al., Information theoretic MPC for model-based reinforcement learning (2017).
    """

    temperature: float | None = fields.number(
        None, "τ, in the units of f. The default is (median value - best value) / 3.", above=0
    )

    min_popsize = 2
    provides = ("value_weights",)
    supports_batch = True

    @hookimpl
    def select(self, values: Vector, xp: Namespace) -> Array:
        limit = xp.convert_limit(MAX_VALUE)
        # A `rank` hook may have reordered the rows, and the weights must not increase with rank.
        gaps = xp.accumulate_max(xp.clip(values, -limit, limit))
        gaps = gaps - xp.get_item(gaps, 0)
        temperature = self.temperature or xp.get_item(gaps, gaps.shape[-1] // 2) / 3
        return xp.library.exp(gaps / -xp.max(temperature, 1 / limit))

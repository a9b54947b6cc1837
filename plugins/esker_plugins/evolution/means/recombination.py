"""Mean updates: weighted recombination, and its limit with one parent."""

from esker import Array, Namespace, Points, Vector, Weights, fields, hookimpl, part, stateful
from esker_plugins.evolution.numerics.blas import axpby


@stateful("mean.recombination")
@part
class Recombination:
    """Move the mean towards the weighted average of the samples (weighted recombination).

    A rate below 1 is the smoothing of the cross-entropy method.
    """

    rate: float = fields.number(1.0, "The learning rate, c_m or α.", above=0)

    supports_batch = True

    @hookimpl
    def update_mean(
        self,
        mean: Vector,
        scale: Vector | float,
        y_mean: Vector,
        y: Points,
        weights: Weights,
        xp: Namespace,
    ) -> Vector:
        if weights.use_signed_mean_update:
            y_mean = xp.weighted_sum(weights.signed, y)
        if isinstance(scale, float):
            return axpby(1.0, mean, self.rate * scale, y_mean)
        return axpby(1.0, mean, self.rate, scale * y_mean)


@stateful("mean.best")
@part
class BestPoint:
    """Set the mean to the best-ranked point."""

    supports_batch = True

    @hookimpl
    def update_mean(self, x: Points, xp: Namespace) -> Array:
        return xp.get_row(x, 0)

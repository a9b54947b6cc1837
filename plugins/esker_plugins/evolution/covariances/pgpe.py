"""The update of the standard deviations in PGPE."""

from esker import Matrix, Model, Namespace, Points, Weights, fields, hookimpl, part, stateful
from esker_plugins.evolution.models.diagonal import DiagonalModel
from esker_plugins.evolution.models.factory import reject_correlation


@stateful("covariance.pgpe")
@part
class PgpeScaleUpdate:
    """Follow the policy gradient of each variable's standard deviation (PGPE).

    Sehnke et al., Parameter-exploring policy gradients (2010).
    """

    rate: float = fields.number(0.1, "The learning rate, α_σ.", above=0)
    max_change: float = fields.number(
        0.2, "The maximum relative change in one generation.", above=0, below=1
    )

    provides = ("negative_weights",)
    needs = {"gradient_weights": "its gradient requires weights that sum to 0"}
    supports_batch = True

    @hookimpl
    def create_model(self, n: int, correlation: Matrix | None, xp: Namespace) -> Model:
        reject_correlation(correlation)
        return DiagonalModel(n, xp)

    @hookimpl
    def update_covariance(
        self, model: DiagonalModel, z: Points, weights: Weights, xp: Namespace
    ) -> None:
        gradient = xp.weighted_sum(weights.signed, z * z - 1)
        change = xp.clip(self.rate * gradient, -self.max_change, self.max_change)
        model.standard_deviations = model.standard_deviations * (1 + change)

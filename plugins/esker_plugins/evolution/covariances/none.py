"""No covariance adaptation."""

from esker import Matrix, Model, Namespace, hookimpl, part, stateful
from esker_plugins.evolution.models.diagonal import IdentityModel
from esker_plugins.evolution.models.factory import reject_correlation


@stateful("covariance.none")
@part
class NoCovariance:
    """Keep the covariance at its initial value."""

    provides = ("assignable",)
    supports_batch = True

    @hookimpl
    def create_model(self, n: int, correlation: Matrix | None, xp: Namespace) -> Model:
        reject_correlation(correlation)
        return IdentityModel(n, xp)

    @hookimpl
    def update_covariance(self) -> None:
        pass

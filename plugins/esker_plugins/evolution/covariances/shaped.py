"""What the covariance updates share whose field `shape` selects a full or a diagonal model."""

from esker import Namespace, State, Vector, hookimpl
from esker_plugins.evolution.covariances.rates import CORRELATION_LEARNING_CONFLICTS
from esker_plugins.evolution.models.factory import FullOrDiagonalModel

MAX_SCALE = 1e6  # of C's factor, or of its inverse; beyond it, the scale moves to sigma


class FullOrDiagonalUpdate:
    shape: str
    path: Vector

    every = 20

    @property
    def provides(self) -> tuple[str, ...]:
        return ("assignable", "correlations") if self.shape == "full" else ("assignable",)

    @property
    def refuses(self) -> dict[str, str]:
        return CORRELATION_LEARNING_CONFLICTS if self.shape == "full" else {}

    @hookimpl
    def adjust(self, model: FullOrDiagonalModel, state: State, xp: Namespace) -> None:
        """Normalise C if its scale is far from 1."""
        max_deviation, limit = xp.find_max(model.deviations()), xp.convert_limit(MAX_SCALE)
        is_far = (max_deviation <= 1 / limit) | (max_deviation >= limit)
        if xp.may_hold(is_far):
            divisor = xp.if_else(is_far, max_deviation, 1.0)
            model.divide_factor(divisor)
            state.rescale(divisor)
            self.path = self.path * (1 / divisor)

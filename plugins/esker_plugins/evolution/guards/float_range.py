"""End a run before its numbers overflow or underflow."""

from esker import Namespace, State, Stop, hookimpl, part, stateful

MAX_GROWTH = 1e100  # of a standard deviation since the start, so that its square stays finite
MAX_DEVIATION = 1e120  # of the model, so that the entries of C stay finite

OVERFLOW = Stop(
    "divergence",
    "The step size diverged. If the objective has no minimum, set bounds.",
    success=False,
    final=True,
)
UNDERFLOW = Stop(
    "precision",
    "Converged: the step size reached the limit of floating-point precision.",
    final=True,
)
COVARIANCE_OUT_OF_RANGE = Stop(
    "precision",
    "The covariance left the floating-point range. Restart from the result.",
    final=True,
)


@stateful("guard.float-range", "sigma0")
@part
class FloatRange:
    """Freeze the distribution at the limits of floating point, even if the caller continues."""

    every = 20
    supports_batch = True

    @hookimpl
    def start(self, state: State) -> None:
        self.sigma0 = state.sigma

    @hookimpl
    def adjust(self, state: State, xp: Namespace) -> Stop | None:
        deviations, growth = state.model.deviations(), state.sigma / self.sigma0
        min_deviation, max_deviation = xp.find_min(deviations), xp.find_max(deviations)
        max_growth, limit = xp.convert_limit(MAX_GROWTH), xp.convert_limit(MAX_DEVIATION)
        min_growth = min(1 / max_growth, xp.ulp(1.0) ** 4)  # float32 needs all of its range
        is_in_range = (1 / limit < min_deviation) & (max_deviation < limit)
        return (
            state.stop_if(growth * max_deviation > max_growth, OVERFLOW)
            or state.stop_if(growth * min_deviation < min_growth, UNDERFLOW)
            or state.stop_if(xp.logical_not(is_in_range), COVARIANCE_OUT_OF_RANGE)
        )

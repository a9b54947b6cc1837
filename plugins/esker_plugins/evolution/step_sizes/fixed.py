"""No step-size adaptation."""

from esker import hookimpl, part, stateful


@stateful("step-size.fixed")
@part
class FixedStepSize:
    """Keep sigma constant, so that only the covariance update changes the length of the steps."""

    supports_batch = True

    @hookimpl
    def update_step_size(self, sigma: float) -> float:
        return sigma

"""When to run the loop again. A rule only configures each new run."""

import math
from typing import NamedTuple

from esker import SearchContext, Start, Stop, Vector, hookimpl

DEFAULT_MAX_RESTART_COUNT = 9
CONSTANT_OBJECTIVE_STOPS = ("flat", "failing")
STATE_KEYS = "restart_count run_count max_evaluation_count"


class RestartConfig(NamedTuple):
    mean: Vector
    sigma: float
    popsize: int
    max_evaluation_count: float = math.inf
    is_counted: bool = True  # towards the rule's `limit`


class RestartRule:
    """Subclass it and implement `configure_restart` to get a part for the slot `restart`."""

    slot = "restart"
    limit: int | None = None  # the maximum restart count; None is 9, or unlimited with a budget

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        """Return the next run's configuration, given the evaluation count of the last run."""
        raise NotImplementedError(f"{type(self).__name__} must implement configure_restart.")

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.restart_count, self.run_count = 0, 1  # only some restarts count towards the limit
        self.max_evaluation_count = _compute_run_limit(len(context.initial.mean), context.popsize)

    @hookimpl
    def plan_restart(
        self, stop: Stop | None, evaluation_count: int, context: SearchContext
    ) -> Start | Stop | None:
        if not (stop or evaluation_count >= self.max_evaluation_count):
            return None
        # A restart cannot help if the objective has no minimum, or has never varied.
        is_constant = stop and self.run_count == 1 and stop.name in CONSTANT_OBJECTIVE_STOPS
        if stop and (stop.name == "divergence" or is_constant):
            return stop
        is_limited = min(context.status.budget, context.status.max_time) < math.inf
        default_limit = math.inf if is_limited else DEFAULT_MAX_RESTART_COUNT
        if self.restart_count >= (default_limit if self.limit is None else self.limit):
            reason = f"The restart limit was reached after {self.run_count} runs."
            advice = "With a budget and no restart limit, restarts continue until it is used up."
            return Stop("restarts", f"{reason} {advice}")
        mean, sigma, popsize, limit, is_counted = self.configure_restart(context, evaluation_count)
        self.restart_count, self.run_count = self.restart_count + is_counted, self.run_count + 1
        self.max_evaluation_count = min(limit, _compute_run_limit(len(mean), popsize))
        return Start(context.initial.move_to(mean)._replace(sigma=sigma), popsize)


def _compute_run_limit(n: int, popsize: int) -> float:
    """Return the evaluations after which a run is abandoned (Hansen, BIPOP, 2009)."""
    return (100 + 150 * (n + 3) ** 2 / math.sqrt(popsize)) * popsize

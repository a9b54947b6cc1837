"""Run the inner search again when it stops. A rule configures each new run."""

import math
from typing import Any, NamedTuple, Protocol

from esker import Evaluations, Points, SearchContext, Stop, Vector, stateful, supports_async

DEFAULT_MAX_RESTART_COUNT = 9
CONSTANT_OBJECTIVE_STOPS = ("flat", "failing")


class RestartConfig(NamedTuple):
    mean: Vector
    sigma: float
    popsize: int
    max_evaluation_count: float = math.inf
    is_counted: bool = True  # towards the rule's `limit`


class RestartRule(Protocol):
    limit: int | None

    def configure_restart(self, inner: SearchContext, evaluation_count: int) -> RestartConfig:
        """Return the next run's configuration, given the evaluation count of the last run."""


@stateful(
    "restarts.search",
    "rule inner search stop restart_count run_count evaluation_count max_evaluation_count",
)
class RestartSearch:
    """A sequence of inner searches."""

    def __init__(self, rule: RestartRule, inner: SearchContext) -> None:
        self.rule, self.inner = rule, inner
        self.restart_count = 0  # only those that count towards the limit
        self.run_count = 0
        self.stop: Stop | None = None
        self._start_run(RestartConfig(inner.initial.mean, inner.initial.sigma, inner.popsize))

    def ask(self) -> Points:
        points: Points = self.search.ask()
        return points

    def tell(self, evaluations: Evaluations) -> None:
        self.search.tell(evaluations)
        self.evaluation_count += len(evaluations.values)
        self._restart_if_stopped()

    @property
    def supports_async(self) -> bool:
        return supports_async(self.search)

    def ask_async(self, count: int) -> Points:
        self._restart_if_stopped()  # injected rows can complete a generation in `ask_async`
        points: Points = self.search.ask_async(count)
        return points

    def tell_async(self, evaluations: Evaluations) -> None:
        """The new run ignores the late rows of an earlier one. They still count for the result."""
        self.search.tell_async(evaluations)
        # More workers enlarge the generations, which must not use up the run's limit sooner.
        state = self.inner.latest_loop.state
        self.evaluation_count = state.generation * state.popsize
        self._restart_if_stopped()

    def _restart_if_stopped(self) -> None:
        stop = self.search.stop
        if self.stop or not (stop or self.evaluation_count >= self.max_evaluation_count):
            return
        # A restart cannot help if the objective has no minimum, or has never varied.
        is_constant = stop and self.run_count == 1 and stop.name in CONSTANT_OBJECTIVE_STOPS
        if stop and (stop.name == "divergence" or is_constant):
            self.stop = stop
        elif self.restart_count >= self._get_max_restart_count():
            reason = f"The restart limit was reached after {self.run_count} runs."
            advice = "With a budget and no restart limit, restarts continue until it is used up."
            self.stop = Stop("restarts", f"{reason} {advice}")
        else:
            config = self.rule.configure_restart(self.inner, self.evaluation_count)
            self.restart_count += config.is_counted
            self._start_run(config)

    def _get_max_restart_count(self) -> float:
        if self.rule.limit is not None:
            return self.rule.limit
        is_limited = min(self.inner.status.budget, self.inner.status.max_time) < math.inf
        return math.inf if is_limited else DEFAULT_MAX_RESTART_COUNT

    def _start_run(self, config: RestartConfig) -> None:
        self.search: Any = self.inner(config.mean, config.sigma, config.popsize)
        max_generations = 100 + 150 * (len(config.mean) + 3) ** 2 / math.sqrt(config.popsize)
        self.max_evaluation_count = min(
            config.max_evaluation_count, max_generations * config.popsize
        )
        self.evaluation_count = 0  # of this run
        self.run_count += 1

"""The state machine that routes each batch to a local phase or to the inner search."""

import math
from typing import Any, Protocol

from esker import (
    Composition,
    Evaluations,
    Points,
    Search,
    SearchContext,
    SearchReport,
    Stop,
    stateful,
)

BARRIER_SLOTS = ("surrogate", "opening", "polish")


class Phase(Protocol):
    """A finite sequence of batches that interrupts the inner search."""

    @property
    def is_finished(self) -> bool: ...

    def ask(self) -> Points: ...

    def tell(self, evaluations: Evaluations) -> None: ...


class PhasePolicy(Protocol):
    """Decides when phases run, by assigning the scheduler's `phase` and `search`."""

    def supports_problem(self, inner: SearchContext) -> bool:
        """Return False to be left out of the run."""

    def on_start(self, scheduler: PhaseScheduler) -> None:
        """Start a phase, the inner search, or both."""

    def on_search_batch(self, scheduler: PhaseScheduler, evaluations: Evaluations) -> None:
        """React to a batch that the inner search has received."""

    def on_phase_batch(
        self, scheduler: PhaseScheduler, phase: Any, evaluations: Evaluations
    ) -> None:
        """React to a batch that `phase` has received. A finished phase is already removed."""


@stateful("phases.scheduler", "policy inner phase search stop report")
class PhaseScheduler:
    """While `phase` is not None it receives the batches, and `search` is suspended."""

    def __init__(self, policy: PhasePolicy, inner: SearchContext) -> None:
        self.policy, self.inner = policy, inner
        self.phase: Phase | None = None
        self.search: Search | None = None
        self.stop: Stop | None = None  # of the inner search; a policy may clear it
        self.report = SearchReport()
        policy.on_start(self)

    @property
    def supports_async(self) -> bool:
        return not needs_barrier(self.inner.composition)

    @property
    def active_search(self) -> Any:
        return self.search if self.phase is None else self.phase

    def ask(self) -> Points:
        points: Points = self.active_search.ask()
        return points

    def tell(self, evaluations: Evaluations) -> None:
        self.active_search.tell(evaluations)
        self._notify_policy(evaluations)

    def ask_async(self, count: int) -> Points:
        points: Points = self.active_search.ask_async(count)
        return points

    def tell_async(self, evaluations: Evaluations) -> None:
        self.active_search.tell_async(evaluations)
        self._notify_policy(evaluations)

    def _notify_policy(self, evaluations: Evaluations) -> None:
        if (phase := self.phase) is not None:
            if phase.is_finished:
                self.phase = None
            self.policy.on_phase_batch(self, phase, evaluations)
        else:
            self.stop = self.active_search.stop
            self.policy.on_search_batch(self, evaluations)


def schedule_phases(policy: PhasePolicy, inner: SearchContext) -> Search:
    """Return a scheduler, or just the inner search if `policy` does not support the problem."""
    return PhaseScheduler(policy, inner) if policy.supports_problem(inner) else inner()


def supports_local_search(inner: SearchContext) -> bool:
    """Return whether the problem is continuous, noise-free and unconstrained, bounds aside."""
    is_discrete = inner.domain.grid is not None or bool(inner.domain.choices)
    is_noisy = inner.composition.noise is not None
    return not (is_discrete or is_noisy or inner.status.constraint_layout.size)


def needs_barrier(composition: Composition) -> bool:
    """Return whether some part requires the results of a whole batch before the next one."""
    has_barrier_slot = any(slot in composition.slots for slot in BARRIER_SLOTS)
    return has_barrier_slot or has_noise_stage(composition) or composition.provides("needs_barrier")


def has_noise_stage(composition: Composition) -> bool:
    """Return whether the noise handler chooses the evaluations of each generation."""
    noise = composition.noise
    return noise is not None and "evaluates_once" not in getattr(noise, "provides", ())


def is_unlimited(inner: SearchContext) -> bool:
    """Return whether the run has no budget, time limit or target."""
    status = inner.status
    return min(status.budget, status.max_time, -status.target) == math.inf

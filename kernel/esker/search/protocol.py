"""The interface of a search, and what a search can report to the run."""

import math
from typing import NamedTuple, Protocol

import attrs

from esker.core.distribution import InitialDistribution
from esker.core.types import Matrix, Points, Stop, Vector
from esker.search.evaluations import Evaluations


class Search(Protocol):
    """An object that asks for batches of evaluations, and keeps serializable state.

    A layer's search may also have these members, which the run looks for:

    report                 a `SearchReport`
    sample_extra_points()  returns points beyond the batch, or None to leave that to inner searches
    inject(evaluations)    receives evaluations that belong to no batch
    """

    @property
    def stop(self) -> Stop | None: ...

    def ask(self) -> Points:
        """Return the next batch. Its `tell` always precedes the next `ask`."""

    def tell(self, evaluations: Evaluations) -> None:
        """Receive one row for each point of the batch, in the same order."""


class Start(NamedTuple):
    """Where a search begins: its predecessor's summary, or the state of a rebuilt run."""

    distribution: InitialDistribution
    popsize: int | None = None
    evaluations: Evaluations | None = None  # that join the loop's first ranking
    is_resumed: bool = False  # the loop was running, so earlier sequential phases are skipped


class Recommendation(NamedTuple):
    """The result of a noisy run: a point, with an estimate of its value."""

    point: Vector
    value: float
    standard_error: float
    constraints: Vector | None
    target_margin: float  # `value` must be this far below the target to reach it
    overrides_feasible: bool = False  # if it is infeasible, since the constraints are noisy too


class InverseHessian(NamedTuple):
    value: float = math.inf  # of f where it was estimated
    factor: Matrix | None = None  # the estimate is factor.T @ factor


@attrs.define(eq=False)
class SearchReport:
    """A part updates its own attribute `report`, and the run reads it after each result."""

    is_noisy: bool = False  # then no single evaluation counts as the best
    recommendation: Recommendation | None = None
    reserved_evaluation_count: int = 0  # the end of the budget, which later phases must not use
    defers_stop: bool = False  # the part needs more evaluations before the run ends
    restarts_later_phases: bool = False  # the scheduler does that, and resets it
    inverse_hessian: InverseHessian = attrs.Factory(InverseHessian)
    front_estimate: tuple[Evaluations, Points] | None = None  # with each objective's standard error

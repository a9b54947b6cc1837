"""The interface of a search, and what a search can report to the run."""

import math
from typing import NamedTuple, Protocol

import attrs

from esker.core.types import Matrix, Points, Stop, Vector
from esker.search.evaluations import Evaluations


class Search(Protocol):
    """An object that asks for batches of evaluations, and keeps serializable state.

    A layer's search may also have these members, which the run looks for:

    report                 a `SearchReport`
    sample_extra_points()  returns points beyond the batch, or None to leave that to inner searches
    inject(evaluations)    receives evaluations that belong to no batch
    has_auxiliary_batch    true while the pending batch must not count as a generation
    ask_async(count)       returns at most `count` points, whatever is still pending
    tell_async(evaluations)  receives any rows that it issued, sorted by id, in any grouping
    supports_async         false while the two methods above must not be used

    The run switches to the last two methods, for good, when it first needs points beyond a batch.
    The rows of that batch then arrive through `tell_async` too. A cancelled row never arrives.
    """

    @property
    def stop(self) -> Stop | None: ...

    def ask(self) -> Points:
        """Return the next batch. Its `tell` always precedes the next `ask`."""

    def tell(self, evaluations: Evaluations) -> None:
        """Receive one row for each point of the batch, in the same order."""


def supports_async(search: object) -> bool:
    """Return whether the run can call `ask_async` and `tell_async` on `search`."""
    has_methods = hasattr(search, "ask_async") and hasattr(search, "tell_async")
    return has_methods and bool(getattr(search, "supports_async", True))


class Recommendation(NamedTuple):
    """The result of a noisy run: a point, with an estimate of its value."""

    point: Vector
    value: float
    standard_error: float
    constraints: Vector | None
    target_margin: float  # `value` must be this far below the target to reach it


class InverseHessian(NamedTuple):
    value: float = math.inf  # of f where it was estimated
    factor: Matrix | None = None  # the estimate is factor.T @ factor


@attrs.define(eq=False)
class SearchReport:
    """A search updates its own report, and the run reads it after each `ask` and `tell`."""

    is_noisy: bool = False  # then no single evaluation counts as the best
    recommendation: Recommendation | None = None
    reserved_evaluation_count: int = 0  # the end of the budget, which extra points must not use
    inverse_hessian: InverseHessian = attrs.Factory(InverseHessian)

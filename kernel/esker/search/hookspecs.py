"""The hooks of the parts outside of the loop.

Each may also take `lower` and `upper` (the bounds of a point), `rng` (the part's own generator),
`archive`, `space`, `signals` (a dict that all phases share) and `context` (a `SearchContext`).
"""

# mypy: disable-error-code="empty-body"
from collections.abc import Sequence

from esker.core.discovery import add_hookspec
from esker.core.hookspecs import hookspec
from esker.core.types import Points, Stop
from esker.search.context import SearchContext
from esker.search.evaluations import Evaluations
from esker.search.protocol import Search, Start

COMMON_ARGUMENTS = ("lower", "upper", "rng", "archive", "space", "signals", "context")


@hookspec
def propose_points(count: int, first_id: int) -> Points | None:
    """Return about `count` points within the bounds, one per row, whatever is still pending.

    A part's points are numbered from 0, and the first of these gets `first_id`. Surplus rows are
    issued later. A sequential phase ends if it returns none while none are pending.
    """


@hookspec
def observe_results(evaluations: Evaluations) -> None:
    """Receive results of the part's own points, in any grouping. `ids` holds their numbers."""


@hookspec
def cancel_points(ids: Sequence[int]) -> None:
    """Forget these points, which will never have a result."""


@hookspec
def observe_other_results(evaluations: Evaluations, source: str | None) -> None:
    """Receive the results of the phase named `source`, or with None those of no phase."""


@hookspec
def start_phase() -> None:
    """Initialise the part's state. The archive holds all evaluations so far."""


@hookspec
def summarize_search() -> Start:
    """Return the distribution from which the next phase starts."""


@hookspec
def configure_search() -> SearchContext:
    """Return `context`, adapted to the problem. It is called before each phase starts."""


@hookspec
def select_new_rows(points: Points) -> Sequence[int]:
    """Return the rows of any phase's points to evaluate. The archive answers the others."""


@hookspec
def repair_points(points: Points) -> Points:
    """Return the points to evaluate in place of any phase's `points`."""


@hookspec
def penalize_results(evaluations: Evaluations, points: Points) -> Evaluations:
    """Return the results that a phase receives for its `points`, which were repaired."""


@hookspec
def plan_restart(stop: Stop | None, evaluation_count: int) -> Start | Stop | None:
    """Return the next run of the loop, a reason to end, or None to continue the current run."""


@hookspec
def wrap_search(inner: SearchContext) -> Search:
    """Return a search that runs others. It takes no common arguments.

    `inner(mean=..., sigma=..., popsize=...)` starts the search that the layer wraps.
    """


for candidate in list(vars().values()):
    if hasattr(candidate, "esker_spec"):
        add_hookspec(candidate, () if candidate is wrap_search else COMMON_ARGUMENTS)

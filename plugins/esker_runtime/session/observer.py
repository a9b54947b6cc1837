"""The one interface through which the history, the store and the progress bar follow a run."""

from collections.abc import Sequence
from typing import Any, Protocol

from esker.core.state import RunStatus, State
from esker.core.types import Points, Stop
from esker.search.evaluations import Evaluations


class RunView(Protocol):
    """What an observer may read. Values are those of the search: multiply them by `sign`."""

    @property
    def status(self) -> RunStatus: ...
    @property
    def state(self) -> State: ...
    @property
    def generation(self) -> int: ...
    @property
    def failure_count(self) -> int: ...
    @property
    def stop(self) -> Stop | None: ...
    @property
    def sign(self) -> int: ...
    def decode(self, points: Points) -> Any:
        """Return the user's points for rows of the search."""


class Observer:
    """Override any of these methods, and pass an instance in `observers`."""

    is_incremental = False  # if true, `minimize` tells each value at once, not batch by batch

    def on_ask(self, run: RunView, ids: Sequence[int], points: Any, count: int | None) -> None:
        """`ask(count)` is about to return these points."""

    def on_inject(self, run: RunView, point: Any) -> None:
        """A point without a value is about to be queued for the next `ask`."""

    def on_evaluations(self, run: RunView, evaluations: Evaluations) -> None:
        """Evaluations are about to be accepted. If this raises, they stay pending."""

    def on_cancel(self, run: RunView, ids: Sequence[int]) -> None:
        """These pending points are about to be cancelled."""

    def on_correction(self, run: RunView, evaluations: Evaluations) -> None:
        """These rows are about to replace the earlier evaluations that have the same ids."""

    def on_update(self, run: RunView, evaluations: Evaluations | None) -> None:
        """A `tell` is complete. `evaluations` are its rows, or the batch that they completed.

        They are None after a cancellation or a correction.
        """

    def on_limits(self, run: RunView) -> None:
        """The budget, the target or the time limit has changed."""

    def on_close(self, run: RunView, is_consistent: bool) -> None:
        """The run is closed. After an exception, `is_consistent` is false."""

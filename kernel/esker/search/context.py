"""The `wrap_search` hook, and the context that a layer receives."""

# mypy: disable-error-code="empty-body"

from typing import Protocol

import attrs
import numpy as np

from esker.composition.composition import Composition
from esker.composition.validation import round_up_popsize
from esker.core.discovery import add_hookspec
from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain
from esker.core.hookspecs import hookspec
from esker.core.state import RunStatus
from esker.core.types import Points, Vector
from esker.search.loop_search import LoopSearch
from esker.search.ordering import Ordering
from esker.search.protocol import Search


class SearchFactory(Protocol):
    latest_loop: LoopSearch

    def create_search(self, context: SearchContext) -> Search: ...

    def sample_extra_points(self, layer_slots: tuple[str, ...]) -> Points: ...


@attrs.frozen(eq=False)
class SearchContext:
    """The facts of the run, and a way to start the search that a layer wraps.

    To start searches with other parts, call `attrs.evolve(inner, composition=...)`.
    """

    factory: SearchFactory
    layer_slots: tuple[str, ...]  # those that are still to be wrapped around the loop
    composition: Composition
    domain: Domain
    initial: InitialDistribution
    popsize: int
    batch_size: int  # the number of points that the user can evaluate at once
    status: RunStatus
    ordering: Ordering
    rng: np.random.Generator = attrs.field(default=None)  # the layer's own stream

    def __call__(
        self, mean: Vector | None = None, sigma: float | None = None, popsize: int | None = None
    ) -> Search:
        """Start a new search. `popsize` is rounded up to one that the parts support."""
        initial = self.initial if mean is None else self.initial.move_to(mean)
        parts = [part for _, part in self.composition.slot_parts]
        context = attrs.evolve(
            self,
            initial=initial._replace(sigma=sigma or initial.sigma),
            popsize=round_up_popsize(parts, popsize or self.popsize),
        )
        return self.factory.create_search(context)

    @property
    def latest_loop(self) -> LoopSearch:
        """The loop that was started last."""
        return self.factory.latest_loop

    def sample_extra_points(self) -> Points:
        """Return some points from the wrapped search that belong to none of its batches."""
        return self.factory.sample_extra_points(self.layer_slots)


@hookspec
def wrap_search(inner: SearchContext) -> Search:
    """Return a search that runs others, such as restarts. It takes no common arguments.

    `inner(mean=..., sigma=..., popsize=...)` starts the search that the layer wraps.
    """


add_hookspec(wrap_search, common_arguments=())

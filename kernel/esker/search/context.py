"""The facts of a run, as its layers and proposers receive them."""

import copy
from typing import Any

import attrs
import numpy as np

from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.composition.slots import SlotFacts
from esker.composition.validation import round_up_popsize
from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain
from esker.core.state import RunStatus
from esker.core.types import Points, Signals, Vector
from esker.fields import Alias
from esker.search.loop_search import LoopSearch
from esker.search.ordering import Ordering
from esker.search.protocol import Search, Start


@attrs.frozen(eq=False)
class SearchContext:
    """The facts of the run, and a way to start the search that a layer wraps.

    To start searches with other parts, call `attrs.evolve(inner, composition=...)`.
    """

    builder: Any
    composition: Composition
    domain: Domain
    space: Any  # a `toolkit.SearchSpace`
    initial: InitialDistribution
    popsize: int
    batch_size: int  # the number of points that the user can evaluate at once
    status: RunStatus
    ordering: Ordering
    max_order: float  # the wrapped search has the slots of a lower order
    scheduler: Any = None
    start: Start | None = None
    signals: Signals = attrs.Factory(dict)
    searches: dict[float, Any] = attrs.Factory(dict)  # that this phase has started, by slot order
    rng: np.random.Generator = attrs.field(default=None)  # the part's own stream

    latest_loop = Alias[LoopSearch | None]("builder.latest_loop")
    issued_counts = Alias[dict[str, int]]("builder.issued_counts")  # by the name of the phase
    is_async = Alias[bool]("builder.is_async")  # points are issued whatever is pending

    def __call__(
        self, mean: Vector | None = None, sigma: float | None = None, popsize: int | None = None
    ) -> Search:
        """Start a new search. `popsize` is rounded up to one that the parts support."""
        initial = self.initial if mean is None else self.initial.move_to(mean)
        initial = initial._replace(sigma=sigma or initial.sigma)
        parts = [part for _, part in self.composition.slot_parts]
        context = attrs.evolve(
            self,
            initial=initial,
            popsize=round_up_popsize(parts, popsize or self.popsize),
            start=self.start if self.start and mean is None and not sigma else Start(initial),
        )
        search: Search = self.builder.create_search(context)
        return search

    def create_loop_context(self) -> SearchContext:
        """Return a context that starts the loop alone, without layers."""
        return attrs.evolve(self, max_order=1)

    def copy_part(self, slot: str, default: Any) -> Any:
        """Return a copy of the part in `slot`, which the result then lists as in use."""
        part = copy.deepcopy(self.composition.slots.get(slot, default))
        self.builder.layer_parts[slot] = part
        return part

    def summarize(self) -> Start:
        """Return where the latest phase that has a summary is searching."""
        return self.scheduler.summarize()  # type: ignore[no-any-return]

    def is_slot_active(self, slot: str) -> bool:
        facts = SlotFacts(self.domain, self.ordering.layout, self.composition.slots)
        return registry.slots[slot].is_active(facts)

    def get_searches(self) -> list[Any]:
        """Return the distinct searches that have been started within it, outermost first."""
        orders = sorted((order for order in self.searches if order < self.max_order), reverse=True)
        return list({id(self.searches[order]): self.searches[order] for order in orders}.values())

    def sample_extra_points(self) -> Points:
        """Return some points from the wrapped search that belong to none of its batches."""
        for search in self.get_searches():
            sample = getattr(search, "sample_extra_points", None)
            if sample and (points := sample()) is not None:
                return points  # type: ignore[no-any-return]
        center = self.initial.point if self.status.best_point is None else self.status.best_point
        return self.space.sample_points(center, self.popsize, self.rng)  # type: ignore[no-any-return]

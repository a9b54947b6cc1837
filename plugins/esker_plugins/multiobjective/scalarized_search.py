"""A single-objective search that minimises values which a multi-objective algorithm assigns."""

import copy

import numpy as np

from esker import Evaluations, LoopSearch, Points, SearchContext, Vector, stateful
from esker_plugins.multiobjective.results import Results


@stateful("multiobjective.kernel", "search loop_search is_pending has_constraints")
class ScalarizedSearch:
    """The loop of the inner composition, with its evaluation stages."""

    def __init__(
        self,
        inner: SearchContext,
        mean: Vector | None = None,
        sigma: float | None = None,
        popsize: int | None = None,
    ) -> None:
        self.search = inner(mean, sigma, popsize)
        self.loop_search: LoopSearch = inner.searches[0]
        self.is_pending = False
        self.has_constraints = inner.status.constraint_layout.size > 0

    def ask(self) -> Points:
        self.is_pending = True
        return self.search.ask()

    def tell(self, values: Vector, results: Results) -> None:
        loop, constraints = self.loop_search.loop, results.constraints
        if constraints.size and not self.has_constraints:
            self.has_constraints = True
            if "constraint_handler" in loop.inactive_keys:
                loop.activate_part("constraint_handler")
        if not constraints.size:
            constraints = np.full((len(values), loop.state.status.constraint_layout.size), np.nan)
        self.is_pending = False
        ids, points = [-1] * len(values), results.points
        self.search.tell(
            Evaluations(ids, points, values, constraints if constraints.size else None)
        )

    def clone(self) -> ScalarizedSearch:
        """Copy the distribution and the parts' state, but share the sampler and its streams."""
        loop, state = self.loop_search.loop, self.loop_search.state
        shared = [loop.streams, state.status, state.domain, state.initial, state.bounds]
        shared += [part for key, part in loop.parts.items() if key.startswith("sampler")]
        return copy.deepcopy(self, {id(item): item for item in shared})

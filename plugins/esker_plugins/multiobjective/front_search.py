"""What every search for a Pareto front keeps: the working front, and the test for its end."""

import math
from typing import Any

from esker import INITIAL_ID, Evaluations, SearchContext, Stop, hookimpl
from esker_plugins.multiobjective.convergence import ConvergenceTest
from esker_plugins.multiobjective.results import Results
from esker_plugins.multiobjective.working_front import WorkingFront
from esker_plugins.space.search_space import SearchSpace

STATE_KEYS = "context space front convergence_test stop result_count"


class FrontSearch:
    """A subclass proposes points, and passes their results to `add_results`."""

    slot = "multiobjective"
    provides: tuple[str, ...] = ("multiobjective", "needs_objectives", "padding")
    needs_whole_batches = is_reentrant = True

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        ordering: Any = context.ordering
        # Layers restart or refine a search for one optimum, so only loops are started.
        self.context = context.create_loop_context()
        self.space: SearchSpace = context.space
        self.front = WorkingFront(ordering, len(context.initial.point))
        self.convergence_test = ConvergenceTest(len(context.initial.point))
        self.stop: Stop | None = None
        self.result_count = 0
        self.start_search()
        if (archive := context.status.archive) and archive.row_count:
            rows = archive.evaluations
            if rows := rows[: list(rows.ids).count(INITIAL_ID)]:
                self.observe_other_results(rows, None)
        if context.status.evaluation_count and len(ordering.front):  # a continued run
            self.observe_other_results(ordering.front, None)

    @hookimpl
    def observe_other_results(self, evaluations: Evaluations, source: str | None) -> None:
        results = Results.read(evaluations, self.context.ordering)
        self.observe_foreign_results(results, source)
        self.add_results(results)

    def start_search(self) -> None:
        raise NotImplementedError

    def observe_foreign_results(self, results: Results, source: str | None) -> None:
        raise NotImplementedError

    def add_results(self, results: Results) -> None:
        self.front.add(results)
        self.result_count += len(results.points)
        status = self.context.status
        if min(status.budget, status.max_time) == math.inf:
            self.stop = self.stop or self.convergence_test.check(self.front, self.result_count)

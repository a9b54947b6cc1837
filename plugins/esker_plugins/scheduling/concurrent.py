"""Run a phase of batches beside the inner search, in an asynchronous run."""

from typing import Any

import numpy as np

from esker import Evaluations, Points, SearchContext, stateful
from esker_plugins.scheduling.points import match_rows
from esker_plugins.scheduling.scheduler import PhasePolicy, PhaseScheduler


@stateful(
    "phases.concurrent-scheduler", "policy inner phase search stop report issued_count values"
)
class ConcurrentScheduler(PhaseScheduler):
    """The phase's rows go first, and the inner search fills the other workers.

    A row that never arrives stalls only the phase. `phase.ask` must not change the phase.
    """

    def __init__(self, policy: PhasePolicy, inner: SearchContext) -> None:
        self.issued_count = 0  # rows of the phase's batch
        self.values: dict[int, float] = {}  # by row
        super().__init__(policy, inner)

    def ask_async(self, count: int) -> Points:
        if self.phase is None:
            return super().ask_async(count)
        points = self.phase.ask()[self.issued_count :][:count]
        self.issued_count += len(points)
        search: Any = self.search
        others = search.ask_async(count - len(points)) if count > len(points) else points[:0]
        return np.concatenate((points, others))

    def tell_async(self, evaluations: Evaluations) -> None:
        if (phase := self.phase) is None:
            super().tell_async(evaluations)
            return
        search: Any = self.search
        search.tell_async(evaluations)
        self.stop, batch = search.stop, phase.ask()
        for point, value in zip(evaluations.points, evaluations.values.tolist(), strict=True):
            for row in np.flatnonzero(match_rows(self.inner.domain, batch, point)).tolist():
                self.values[row] = value
        if len(self.values) == len(batch):
            values = np.array([self.values[row] for row in range(len(batch))])
            self.issued_count, self.values = 0, {}
            self.tell(Evaluations([-1] * len(batch), batch, values))

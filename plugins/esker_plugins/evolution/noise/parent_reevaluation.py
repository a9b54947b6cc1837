"""Reevaluate the surviving parents in each generation of a noisy run."""

import numpy as np

from esker import EvaluatedPoints, Evaluations, LoopSearch, Points, Stop, stateful


@stateful("noise.parent-reevaluation", "loop_search")
class ParentReevaluation:
    """Append the survivors to each batch. Otherwise selection bias would keep them forever."""

    def __init__(self, loop_search: LoopSearch) -> None:
        self.loop_search = loop_search

    @property
    def stop(self) -> Stop | None:
        return self.loop_search.stop

    def ask(self) -> Points:
        points = self.loop_search.ask()
        if (survivors := self.loop_search.state.survivors) is None:
            return points
        parents = self.loop_search.map_samples(survivors.x, survivors.columns.get("labels"))
        return np.concatenate((points, parents))

    def tell(self, evaluations: Evaluations) -> None:
        state = self.loop_search.state
        if (survivors := state.survivors) is not None:
            sample_count = len(state.population.x)
            evaluations, parents = evaluations[:sample_count], evaluations[sample_count:]
            columns = dict(survivors.columns)
            if parents.constraints is not None:
                columns["constraints"] = parents.constraints
            state.survivors = EvaluatedPoints(survivors.x, parents.values, columns)
        self.loop_search.tell(evaluations)

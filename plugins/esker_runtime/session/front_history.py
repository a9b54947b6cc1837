"""Samples of the Pareto front, from which a plot computes the hypervolume over time."""

import math
from typing import Any

import numpy as np

from esker.core.types import Points
from esker_runtime.problem.objectives import Objectives

SAMPLE_GROWTH_FACTOR = 1.1  # of the evaluation count, since reading the front costs O(its size)
MAX_SAMPLE_ROW_COUNT = 128


class FrontHistory:
    """A row is an evaluation's number, followed by its minimised objectives."""

    def __init__(self, objectives: Objectives) -> None:
        self.objectives = objectives
        self.clear()

    def clear(self) -> None:
        self.rows, self.evaluation_count = np.empty((0, 1 + len(self.objectives.names))), 0

    def take_sample(self, tracker: Any) -> None:
        """Keep some of the points that have joined the front since the previous sample."""
        if tracker.evaluation_count > SAMPLE_GROWTH_FACTOR * self.evaluation_count:
            rows = self._read_front(tracker)
            rows = rows[rows[:, 0] > self.rows[:, 0].max(initial=-1)]
            stride = max(1, math.ceil(len(rows) / MAX_SAMPLE_ROW_COUNT))
            self.rows = np.vstack((self.rows, rows[::stride]))
            self.evaluation_count = tracker.evaluation_count

    def build_arrays(self, tracker: Any) -> dict[str, Any]:
        """Return the sampled points and the whole current front, in the user's units."""
        front, (names, signs, reference) = self._read_front(tracker), self.objectives
        rows = np.vstack((self.rows[~np.isin(self.rows[:, 0], front[:, 0])], front))
        return {
            "front": signs * rows[:, 1:],
            "front_at": rows[:, 0].clip(max=tracker.evaluation_count),
            "front_end": np.array(tracker.evaluation_count),
            "objectives": np.array(names),
            "signs": signs,
            "reference": reference,
        }

    def to_list(self) -> list[Any]:
        return [self.rows, self.evaluation_count]

    def restore(self, data: list[Any]) -> None:
        self.rows, self.evaluation_count = data

    def _read_front(self, tracker: Any) -> Points:
        front = tracker.ordering.front
        return np.column_stack((np.add(front.ids, 1.0), front.outputs))

"""What parts can see: the state of one loop, and the status of the whole run."""

import math
from collections import deque
from typing import Any

from esker.core.distribution import Distribution, InitialDistribution
from esker.core.domain import Bounds, ConstraintLayout, Domain
from esker.core.population import EvaluatedPoints, Population
from esker.core.types import Matrix, Model, Points, Rows, Signals, Stop, Vector, Weights
from esker.fields import Alias
from esker.namespace import SINGLE_RUN, Array


class RunStatus:
    """The counts, limits and best point of the run, read-only. Lower values are better."""

    evaluation_count = Alias[int]("tracker.evaluation_count")
    issued_count = Alias[int]("tracker.issued_count")  # evaluated or pending
    budget = Alias[float]("tracker.budget")
    target = Alias[float]("tracker.target")
    max_time = Alias[float]("tracker.max_time")
    deadline = Alias[float]("tracker.deadline")  # by time.monotonic()
    best_point = Alias[Vector | None]("tracker.best_point")
    best_value = Alias[float]("tracker.best_value")
    best_id = Alias[int]("tracker.best_id")
    best_violation = Alias[float]("tracker.best_violation")
    constraint_layout = Alias[ConstraintLayout]("tracker.ordering.layout")
    is_noisy = Alias[bool]("tracker.is_noisy")
    front_estimate = Alias[Any]("tracker.front_estimate")
    archive = Alias[Any]("tracker.archive")  # None unless a part needs "archive"

    def __init__(self, tracker: object) -> None:
        self.tracker = tracker

    @property
    def is_unlimited(self) -> bool:
        """Whether the run has no budget, time limit or target."""
        return min(self.budget, self.max_time, -self.target) == math.inf


class State:
    """Each hook argument is an attribute of the same name."""

    mean = Alias[Vector]("distribution.mean", is_writable=True)
    labels = Alias[Any]("distribution.labels", is_writable=True)
    sigma = Alias[float]("distribution.sigma", setter=lambda s, v: s.rescale(v / s.sigma))
    scale = Alias[Any]("distribution.scale", is_writable=True)
    model = Alias[Model]("distribution.model", is_writable=True)
    deviations = Alias[Vector]("distribution.deviations")
    rescale = Alias[Any]("distribution.rescale")
    correlation = Alias[Matrix | None]("initial.correlation")
    lower = Alias[Vector]("bounds.lower")
    upper = Alias[Vector]("bounds.upper")
    z = Alias[Points]("population.z")
    y = Alias[Points]("population.y")
    x = Alias[Points]("population.x")
    values = Alias[Vector]("population.values")
    order = Alias[Rows]("population.order")
    foreign = Alias[Rows | None]("population.foreign")
    proposed = Alias[int]("population.proposed")
    constraints = Alias[Points]("population.constraints")
    age = Alias[Array]("generation")  # in a batch: of each run, since its own reset
    min_age = Alias[int]("generation")
    z_mean: Vector  # averages of the ranked rows, by the positive weights
    y_mean: Vector

    def __init__(
        self,
        domain: Domain,
        initial: InitialDistribution,
        popsize: int,
        status: RunStatus,
        filled_slots: tuple[str, ...],
    ) -> None:
        self.domain, self.initial, self.popsize, self.status = domain, initial, popsize, status
        self.bounds, self.filled_slots = Bounds(domain.lower, domain.upper), filled_slots
        self.distribution, self.population = Distribution(initial), Population()
        self.n, self.generation, self.xp = initial.mean.shape[-1], 0, SINGLE_RUN
        self.weights: Weights | None = None
        self.signals: Signals = {}
        self.survivors: EvaluatedPoints | None = None  # these two join the next ranking
        self.injected: list[EvaluatedPoints] = []
        # The ranked values of as many generations as a search needs for measurable progress.
        self.history: deque[Vector] = deque(maxlen=min(10 + math.ceil(30 * self.n / popsize), 1000))

    @property
    def violations(self) -> Points:
        return self.status.constraint_layout.compute_violations(self.population.constraints)

    def stop_if(self, condition: Array, stop: Stop) -> Stop | None:
        """Return the result of `terminate` or `adjust` that ends the runs with `condition`."""
        return stop if condition else None

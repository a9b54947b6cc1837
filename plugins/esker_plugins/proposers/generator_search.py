"""Run a solver that is written as a generator, with serializable state."""

from collections.abc import Generator
from typing import Any, Protocol

from esker import Evaluations, Points, Vector, stateful

type Batches[T] = Generator[Points, Vector, T]  # yields points, and is sent their values


class SearchGenerator[T](Protocol):
    def run(self) -> Batches[T]:
        """Yield batches. Every call must yield the same points for the same values."""


@stateful("solver.generator-search", "solver value_batches evaluation_count points result")
class GeneratorSearch[T]:
    """A generator cannot be serialized, so after loading it is replayed on the recorded values."""

    _generator: Batches[T] | None = None

    def __init__(self, solver: SearchGenerator[T]) -> None:
        self.solver = solver
        self.value_batches: list[Vector] = []
        self.evaluation_count = 0
        self.points: Points | None = None  # the next batch, or None when finished
        self.result: T | None = None  # the generator's return value
        self._advance_generator(None)

    @property
    def is_finished(self) -> bool:
        return self.points is None

    def ask(self) -> Points:
        assert self.points is not None
        return self.points

    def tell(self, evaluations: Evaluations) -> None:
        values = evaluations.values
        self._advance_generator(values)
        self.value_batches.append(values)
        self.evaluation_count += len(values)

    def _advance_generator(self, values: Any) -> None:
        if self._generator is None:
            self._generator = self.solver.run()
            for recorded in [] if values is None else [None, *self.value_batches]:
                self._generator.send(recorded)  # type: ignore[arg-type]
        try:
            self.points = self._generator.send(values)
        except StopIteration as end:
            self.points, self.result = None, end.value

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_generator"}

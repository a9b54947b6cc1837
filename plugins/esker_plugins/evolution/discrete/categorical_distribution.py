"""Independent categorical distributions, with a lower limit on each probability."""

import numpy as np

from esker import Matrix, Points, State, stateful


@stateful("discrete.categorical-distribution", "is_option probabilities min_probabilities")
class CategoricalDistribution:
    """`probabilities` has one row per variable, padded with zeros."""

    def __init__(self, state: State, min_change_fraction: float) -> None:
        choices, grid = state.domain.choices, state.domain.grid
        counts = np.array(choices)[:, None]
        self.is_option = np.arange(counts.max()) < counts
        # With this probability per discrete variable, `min_change_fraction` of the samples change.
        variable_count = len(choices) + (0 if grid is None else len(grid.columns))
        change_probability = float(1 - (1 - min_change_fraction) ** (1 / variable_count))
        self.min_probabilities: Matrix = self.is_option * change_probability / (counts - 1)
        initial = state.initial.probabilities
        self.probabilities: Matrix = (
            self.is_option / counts if initial is None else self._project_probabilities(initial)
        )

    def sample_labels(self, count: int, rng: np.random.Generator) -> Points:
        cumulative = self.probabilities.cumsum(axis=1)
        uniform = rng.random((count, len(cumulative), 1)) * cumulative[:, -1:]
        labels: Points = (uniform >= cumulative).sum(axis=2).astype(float)
        return labels

    def compute_gradient(self, state: State) -> Matrix:
        """Return the weighted frequencies among the selected rows, minus the probabilities."""
        assert state.weights is not None
        parent_count, population = state.weights.parent_count, state.population
        if population.values[0] == population.values[-1]:  # the ranking is arbitrary
            return np.zeros_like(self.probabilities)
        one_hot = population.labels[:parent_count, :, None] == np.arange(self.is_option.shape[1])
        frequencies: Matrix = np.tensordot(state.weights.positive[:parent_count], one_hot, 1)
        return frequencies - self.probabilities

    def apply_update(self, change: Matrix, state: State) -> None:
        self.probabilities = self._project_probabilities(self.probabilities + change)
        state.labels = self.probabilities.argmax(axis=1).astype(float)

    def _project_probabilities(self, probabilities: Matrix) -> Matrix:
        """Enforce `min_probabilities`, since a probability of 0 could never increase again."""
        excess = np.maximum(probabilities - self.min_probabilities, 0)
        free_mass = 1 - self.min_probabilities.sum(axis=1, keepdims=True)
        excess = excess * free_mass / excess.sum(axis=1, keepdims=True)
        return self.min_probabilities + excess

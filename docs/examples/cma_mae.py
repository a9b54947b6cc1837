"""CMA-MAE (Fontaine and Nikolaidis, 2023): the best solution for each cell of a measure space."""

import numpy as np

import esker


@esker.part
class AnnealedArchive:
    """Rank by the improvement over each cell's threshold, and restart from a random elite."""

    rate: float = esker.fields.number(0.1, "The archive's learning rate, α.", above=0, at_most=1)
    max_value: float = esker.fields.number(100.0, "The threshold of an empty cell.")

    needs = ("info",)  # the objective returns each point's cell as its info
    persistent = ("thresholds", "elites")  # these attributes survive restarts

    @esker.hookimpl
    def start(self, state, rng):
        if not hasattr(self, "elites"):
            self.thresholds, self.elites = {}, {}
        if elites := list(self.elites.values()):
            state.mean = elites[rng.integers(len(elites))][1]

    @esker.hookimpl
    def penalize(self, state, x, values):
        cells = state.population.columns["info"][:, 0]
        excess = values - [self.thresholds.get(cell, self.max_value) for cell in cells]
        for row in np.flatnonzero(excess < 0):
            cell, value = cells[row], values.item(row)
            threshold = self.thresholds.get(cell, self.max_value)
            self.thresholds[cell] = threshold + self.rate * min(value - threshold, 0)
            if value < self.elites.get(cell, [np.inf])[0]:
                self.elites[cell] = value, x[row].copy()
        return excess

    @esker.hookimpl
    def terminate(self, values):
        return esker.Stop("no-improvement", "No cell improved.") if values[0] >= 0 else None


def evaluate(x):
    """The sphere, on a 20 by 20 grid of the first two variables."""
    cell = tuple(np.floor(2 * x[:2].clip(-5, 4.9)).tolist())
    return esker.Evaluation(x @ x, info=cell)


def main(budget=20_000):
    strategy = esker.compose("cma", terminator=[..., AnnealedArchive()], restart="around-best")
    optimizer = esker.Optimizer(np.ones(6), 0.5, strategy=strategy, budget=budget, seed=1)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [evaluate(x) for x in points])
    return optimizer


if __name__ == "__main__":
    elites = main().parts["terminator.AnnealedArchive"].elites
    print(len(elites), "of 400 cells are filled")

"""Differential evolution (DE/rand/1/bin; Storn and Price, 1997) as a search of its own."""

import numpy as np

import esker


@esker.part
class DifferentialEvolution:
    """Replace each member by a trial point from three others, if that is at least as good."""

    weight: float = esker.fields.number(0.6, "The factor on the difference, F.", above=0)
    crossover: float = esker.fields.number(0.9, "The crossover rate, CR.", above=0, at_most=1)

    min_popsize = 4

    @esker.hookimpl
    def default_popsize(self, n):
        return 10 * n

    @esker.hookimpl
    def wrap_search(self, inner):  # it never calls inner(), so no evolution strategy runs
        if inner.domain.choices:
            raise esker.CompositionError("DifferentialEvolution requires numeric variables.")
        self.inner, self.members, self.stop = inner, None, None
        return self

    def ask(self):
        inner, rng, initial = self.inner, self.inner.rng, self.inner.initial
        k, n = inner.popsize, len(initial.mean)
        if self.members is None:
            x = initial.mean + initial.sigma * initial.coordinate_scaling * rng.normal(size=(k, n))
        else:
            offsets = 1 + rng.random((k, k - 1)).argsort(axis=1)[:, :3].T
            a, b, c = self.members.points[(np.arange(k) + offsets) % k]  # three other members
            is_crossed = rng.random((k, n)) < self.crossover
            is_crossed[np.arange(k), rng.integers(n, size=k)] = True
            x = np.where(is_crossed, a + self.weight * (b - c), self.members.points)
        return x.clip(inner.domain.lower, inner.domain.upper)

    def tell(self, evaluations):
        both = esker.Evaluations.concatenate([evaluations, self.members or evaluations])
        ranks = self.inner.ordering.rank(both).argsort().reshape(2, -1)  # feasible points first
        self.members = both[ranks.argmin(axis=0) * len(evaluations) + np.arange(len(evaluations))]
        if np.ptp(self.members.points, axis=0).max() < 1e-9 * self.inner.initial.sigma:
            self.stop = esker.Stop("converged", "The population has collapsed to one point.")


esker.register("de", DifferentialEvolution, keywords=["differential evolution"])
esker.register("de", esker.compose("csa-es", restart="de", reference="Storn and Price (1997)"))

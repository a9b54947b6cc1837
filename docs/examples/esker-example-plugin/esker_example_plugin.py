"""Parts and a preset for esker. Install this directory, and their names work everywhere."""

import numpy as np

import esker


@esker.part
class Bounce:
    """Reflect an out-of-bounds point at the bound, and shrink its distance from it."""

    elasticity: float = esker.fields.number(0.5, "The fraction to keep.", above=0, at_most=1)

    @esker.hookimpl
    def handle_boundary(self, x, lower, upper):
        clipped = np.clip(x, lower, upper)
        return np.clip(clipped - self.elasticity * (x - clipped), lower, upper)


@esker.part
class Agreement:
    """Grow sigma when consecutive steps have similar directions, and shrink it otherwise."""

    pace: float = esker.fields.number(0.5, "The largest change of ln(sigma).", above=0)

    @esker.hookimpl
    def start(self, n):
        self.last_direction = np.zeros(n)

    @esker.hookimpl
    def update_step_size(self, sigma, z_mean, signals):
        direction = z_mean / (np.linalg.norm(z_mean) or 1)
        signals["agreement"] = direction @ self.last_direction
        self.last_direction = direction
        return sigma * np.exp(self.pace * signals["agreement"])


@esker.part
class Median:
    """Rank each point by the median of several evaluations, which outliers cannot move."""

    repeats: int = esker.fields.count(3, "Evaluations of each point.")

    @esker.hookimpl
    def evaluate(self, trials):
        if not trials[0]:
            return esker.Request(np.repeat(range(len(trials)), self.repeats))
        return np.median(trials, axis=1)


esker.register("median", Median)
esker.register("bounce", Bounce)
esker.register("agreement", Agreement)
esker.register(
    "bouncy-cma",
    esker.compose(
        "cma", boundary="bounce", step_size="agreement", reference="CMA-ES with the example parts"
    ),
)

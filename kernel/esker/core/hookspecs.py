"""A part implements some of the hooks, and declares only the arguments that it needs.

Every hook may also take `n`, `popsize`, `generation`, `signals` (a dict that all parts share),
`rng` (the part's own generator), `xp` (a `Namespace`) and `state` (all arguments, as attributes).
"""

# mypy: disable-error-code="empty-body"

from collections import deque
from collections.abc import Callable

import pluggy

from esker.core.types import Matrix, Model, Points, Repaired, Rows, Stop, Vector, Weights

hookspec = pluggy.HookspecMarker("esker")
hookimpl = pluggy.HookimplMarker("esker")

type Preview = Callable[[Points], Points]


# The seven hooks of a generation, in calling order.
@hookspec(firstresult=True)
def sample(sample_base: Callable[[int], Points]) -> Points:
    """Return a new (popsize, n) array z whose entries have mean 0 and variance 1.

    If the part has another sampler in its field `base`, `sample_base(k)` draws k rows from it.
    """


@hookspec(firstresult=True)
def handle_boundary(
    x: Points, lower: Vector, upper: Vector, redraw: Callable[[Rows], Points]
) -> Points | Repaired:
    """Return the points to evaluate, within the bounds. An open side is infinite.

    The updates use the original `x`, unless the return value is wrapped in `Repaired`.
    `redraw(rows)` samples those rows again and returns the new `x`.
    """


@hookspec(firstresult=True)
def select(values: Vector, order: Rows) -> Weights | Vector:
    """Return a weight for each of the ranked values, best first. All zeros skip the updates."""


@hookspec(firstresult=True)
def update_mean(
    mean: Vector, scale: Vector | float, y_mean: Vector, x: Points, y: Points, weights: Weights
) -> Vector:
    """Return the new mean. `scale * y_mean` is the weighted average of the steps."""


@hookspec(firstresult=True)
def update_step_size(
    sigma: float, z: Points, z_mean: Vector, values: Vector, order: Rows, weights: Weights
) -> float:
    """Return the new sigma."""


@hookspec(firstresult=True)
def update_covariance(
    model: Model,
    y: Points,
    z: Points,
    y_mean: Vector,
    z_mean: Vector,
    weights: Weights,
    foreign: Rows | None,
) -> None:
    """Update the model in place. `foreign` marks the rows that the sampler did not draw."""


@hookspec
def terminate(
    mean: Vector,
    sigma: float,
    deviations: Vector,
    values: Vector,
    history: deque[Vector],
    model: Model,
    preview: Preview,
) -> Stop | None:
    """Return a stop reason, or None. It is called every `self.every` generations (default 1)."""


# Initialisation.
@hookspec
def default_popsize(n: int) -> int:
    """Return the preferred popsize. The maximum over all parts is used."""


@hookspec(firstresult=True)
def create_model(correlation: Matrix | None) -> Model:
    """Return the covariance model, equal to `correlation`, or to the identity if that is None."""


@hookspec
def start(
    mean: Vector,
    deviations: Vector,
    lower: Vector,
    upper: Vector,
    history: deque[Vector],
    preview: Preview,
) -> bool | None:
    """Initialise the part's state for a new run. Return False to be inactive in that run.

    `preview(x)` returns the points that the boundary handler would map the samples x to.
    """


@hookspec
def set_rates(weights: Weights, model: Model) -> None:
    """Derive constants from the weights. It is called again whenever they change."""


# Optional steps of a generation.
@hookspec
def propose(mean: Vector, scale: Vector | float, model: Model) -> Points | None:
    """Return points that replace samples, starting at the row `state.proposed`."""


@hookspec
def mutate(x: Points) -> Points:
    """Return a modified x. The arrays y and z stay unchanged, so no update sees the change."""


@hookspec(firstresult=True)
def invert_boundary(x: Points, lower: Vector, upper: Vector) -> Points:
    """Return samples that `handle_boundary` maps to `x`, if it also moves in-bounds points."""


@hookspec(firstresult=True)
def sample_labels(labels: Vector) -> Points:
    """Return an option index for each of `popsize` rows and each categorical variable.

    `state.domain.choices` counts their options. In `adjust`, `state.population.labels` holds the
    ranked rows, and the part sets `state.labels` to the most probable options.
    """


@hookspec
def penalize(
    x: Points, values: Vector, lower: Vector, upper: Vector, constraints: Points, violations: Points
) -> Vector:
    """Return the values to rank by. Surviving points are penalised again in each generation.

    `constraints` has one column per constraint, with the equalities last, and `violations` their
    distances from feasibility. Both may be NaN where the value is +inf.
    """


@hookspec
def rank(values: Vector, order: Rows) -> Rows:
    """Return another order of the rows, best first. `order` sorts them by value."""


@hookspec
def adjust(values: Vector, model: Model) -> Stop | None:
    """Modify the `state` after the updates, or stop. It is called as often as `terminate`."""

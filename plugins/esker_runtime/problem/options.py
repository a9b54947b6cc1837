"""The arguments that `minimize`, `Optimizer` and the command share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import attrs
import numpy as np

from esker.composition.composition import Composition, compose
from esker.errors import CompositionError, InputError
from esker_runtime.problem.definition import collect_iterable
from esker_runtime.problem.objectives import read_named_objective, read_objectives
from esker_runtime.problem.validation import validate_duration, validate_integer, validate_real


def _collect_bounds(bounds: Any) -> Any:
    return collect_iterable("bounds", bounds)


@attrs.frozen(eq=False)
class Options:
    """The arguments that `minimize`, `Optimizer` and the command share.

    Parameters
    ----------
    x0 : array_like or dict, optional
        The initial point: an array of any shape, a nested dict of arrays, or with `space` a dict by
        name. The default is the midpoint of the bounds.
    sigma0 : float or array_like or dict, optional
        The initial step size, for all variables or for each: about a quarter of the range in which
        you expect the optimum. The default is a quarter of the bounds' width, or is derived from
        the magnitude of `x0` if they are infinite or far wider.
    strategy : str or Composition, optional
        A preset's name, or what `compose` returns.
    bounds : sequence or dict or scipy.optimize.Bounds, optional
        A pair (lower, upper) for each variable, or one pair for all. None leaves a side unbounded.
    space : Space or dict, optional
        Named real, integer and categorical variables, instead of `bounds`. Points are then dicts.
    constraints : callable or list, optional
        A function of x whose values must all be <= 0, one of scipy's constraint objects or dicts,
        or a list of those.
    equalities : callable or list, optional
        The same, for values that must be 0.
    equality_tolerance : float, optional
        The largest absolute value that satisfies an equality, in its own units.
    budget : int, optional
        The maximum number of evaluations, including failed ones.
    target : float, optional
        Stop after the batch in which a feasible value is at least this good.
    max_time : float, optional
        Start no evaluation after this many seconds.
    seed : int, optional
        Makes the run repeatable on the same machine and versions. numpy's global generator is never
        used.
    maximize : bool, optional
        Search for the maximum.
    objectives : int or dict, optional
        For a Pareto front: the number of objectives, or a dict from each name to "min", "max" or
        `{"direction": ..., "reference": ...}`. The reference is the worst value of interest.
        A dict with one entry names the only objective.
    absolute_sigma : bool, optional
        The residuals are divided by their measurements' known standard deviations, so the standard
        errors do not depend on how well the model fits. It has the same meaning as in `curve_fit`.
    popsize : int, optional
        The number of samples per generation. A larger one converges more slowly, and searches more
        globally. The default depends on the strategy and the number of variables.
    noise : str or dict or object, optional
        A noise handler. The result is then a recommended point, with a standard error.
    covariance0 : array_like, optional
        The first samples are N(x0, sigma0² covariance0). With it, `sigma0` defaults to 1.
    initial : tuple or object, optional
        Earlier evaluations for a warm start, as a pair (points, values) or a table.
    workers : int, optional
        The number of concurrent evaluations.
    store : str or os.PathLike, optional
        An SQLite file that records each evaluation, and from which the run resumes.
    title : str, optional
        The heading of the store's report.
    verify : bool, optional
        When a store resumes, evaluate its best point again, and reject a changed problem.
    observers : sequence of Observer, optional
        Objects that receive the points and the evaluations.
    """

    x0: Any = None
    sigma0: Any = None
    strategy: str | Composition = attrs.field(default="auto", kw_only=True)
    bounds: Any = attrs.field(default=None, kw_only=True, converter=_collect_bounds)
    space: Any = attrs.field(default=None, kw_only=True)
    constraints: Any = attrs.field(default=None, kw_only=True)
    equalities: Any = attrs.field(default=None, kw_only=True)
    equality_tolerance: float = attrs.field(default=1e-6, kw_only=True)
    budget: int | None = attrs.field(default=None, kw_only=True)
    target: float | None = attrs.field(default=None, kw_only=True)
    max_time: float | None = attrs.field(default=None, kw_only=True)
    seed: int | None = attrs.field(default=None, kw_only=True)
    maximize: bool = attrs.field(default=False, kw_only=True)
    objectives: Any = attrs.field(default=None, kw_only=True)
    absolute_sigma: bool = attrs.field(default=False, kw_only=True)
    popsize: int | None = attrs.field(default=None, kw_only=True)
    noise: Any = attrs.field(default=None, kw_only=True)
    covariance0: Any = attrs.field(default=None, kw_only=True)
    initial: Any = attrs.field(default=None, kw_only=True)
    workers: int | None = attrs.field(default=None, kw_only=True)
    store: Any = attrs.field(default=None, kw_only=True)
    title: str = attrs.field(default="", kw_only=True)
    verify: bool = attrs.field(default=True, kw_only=True)
    observers: Sequence[Any] = attrs.field(default=(), kw_only=True)

    def __attrs_post_init__(self) -> None:
        tolerance = self.equality_tolerance
        if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
            raise InputError(
                f"equality_tolerance must be a number >= 0, got equality_tolerance={tolerance!r}."
            )
        for name in ("maximize", "absolute_sigma", "verify"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, got {name}={value!r}.")
        if self.seed is not None:
            validate_integer("seed", self.seed, minimum=0)
        if self.workers is not None:
            validate_integer("workers", self.workers)
        validate_limits(self.budget, self.target, self.max_time)
        if read_objectives(self.objectives):
            self._reject_single_objective_options()
        if self.maximize and self.objective_name and read_named_objective(self.objectives)[1] > 0:
            raise InputError(f"maximize=True contradicts objectives={self.objectives!r}. Omit it.")

    def _reject_single_objective_options(self) -> None:
        for name, is_set, remedy in (
            (
                "maximize",
                self.maximize,
                'Set the directions, as in objectives={"gain": "max", ...}',
            ),
            ("target", self.target is not None, "Set budget, or a reference value per objective"),
            ("noise", self.noise is not None, "Omit it, and average repeated measurements in f"),
        ):
            if is_set:
                raise InputError(
                    f"{name}={getattr(self, name)!r} requires a single objective, but "
                    f"objectives={self.objectives!r:.200}. {remedy}."
                )

    @property
    def sign(self) -> int:
        """The factor from the user's values to those of the search, which minimises."""
        return -1 if self.maximize else int(read_named_objective(self.objectives)[1])

    @property
    def objective_name(self) -> str | None:
        return read_named_objective(self.objectives)[0]

    def compose_strategy(self) -> Composition:
        changes = {"popsize": self.popsize, "noise": self.noise}
        composition = compose(self.strategy, **{k: v for k, v in changes.items() if v is not None})
        objectives = read_objectives(self.objectives)
        if objectives and not composition.provides("multiobjective"):
            raise CompositionError(
                f"The problem has {len(objectives.names)} objectives, but the strategy supports "
                'one. Use strategy="auto", "mo-cma" or "como-cma", or '
                'compose(strategy, multiobjective="como").'
            )
        if not objectives and composition.provides("needs_objectives"):
            raise CompositionError(
                "The strategy requires several objectives, got objectives=None. Pass objectives=2 "
                'and return one value per objective, or use strategy="auto".'
            )
        return composition


class Limits(NamedTuple):
    budget: float
    target: float
    max_time: float


def validate_limits(budget: Any, target: Any, max_time: Any, sign: int = 1) -> Limits:
    """Return the limits for the search, with an infinite value for None."""
    is_unlimited = budget is None or (isinstance(budget, float) and budget == math.inf)
    return Limits(
        math.inf if is_unlimited else validate_integer("budget", budget),
        -math.inf if target is None else sign * validate_real("target", target),
        math.inf if max_time is None else validate_duration("max_time", max_time),
    )

"""esker as a custom method of `scipy.optimize.minimize`."""

import contextlib
import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from esker.composition.composition import compose
from esker.errors import InputError, suggest_name
from esker.fields import get_signature
from esker_plugins.evolution.terminators.steps import MinDeviation
from esker_runtime.api.minimize import minimize
from esker_runtime.api.optimizer import Optimizer
from esker_runtime.api.result import Result
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.definition import collect_iterable
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.problem.options import Options
from esker_runtime.session.factory import create_session

# The result fields of each stop that the adapter imposes. 99 is scipy's status for StopIteration.
STOP_FIELDS: dict[str, dict[str, Any]] = {
    "budget": {"status": 1, "message": "maxfev=0 allows no evaluation."},
    "generations": {"status": 2, "message": "The number of generations has reached maxiter."},
    "callback": {"status": 99, "message": "`callback` raised `StopIteration`."},
}


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    callback: Callable[..., Any] | None = None,
    maxfev: float | None = None,
    maxiter: float | None = None,
    tol: float | None = None,
    disp: bool = False,
    **options: Any,
) -> Any:
    """Run esker as the `method` of `scipy.optimize.minimize`.

    Parameters
    ----------
    fun : callable
        The objective.
    x0 : array_like
        The initial point. It is clipped to the bounds.
    args : tuple, optional
        Further arguments of `fun`.
    callback : callable, optional
        Either kind of scipy's callbacks.
    maxfev : int, optional
        The budget.
    maxiter : int, optional
        The maximum number of generations.
    tol : float, optional
        Stop a search once every standard deviation is below this.
    disp : bool, optional
        Show a progress bar.
    **options : object
        Arguments of `esker.minimize`. Derivatives are ignored, and unknown names cause a warning.

    Returns
    -------
    scipy.optimize.OptimizeResult
        The fields of `Result`, with `status` and `maxcv`.
    """
    options = _filter_options(options)
    for name in options.keys() & {"bounds", "constraints", "equalities"}:
        options[name] = collect_iterable(name, options[name])
    if read_objectives(options.get("objectives")):
        raise InputError(
            "scipy's minimize has a single objective. For objectives, use esker.minimize."
        )
    max_evaluation_count = _validate_limit("maxfev", maxfev)
    max_generation_count = _validate_limit("maxiter", maxiter)
    x0 = _clip_to_bounds(x0, options.get("bounds"))
    if max_evaluation_count == 0:
        empty: Any = OptimizeResult()
        empty.update(x=x0, fun=math.nan, nfev=0, nit=0, maxcv=math.nan)
        return _set_stop(empty, "budget")
    if max_evaluation_count < math.inf:
        options["budget"] = max_evaluation_count
    if tol:
        strategy = compose(options.get("strategy", "auto"))
        terminators = [*strategy.terminator, MinDeviation(tol)]
        options["strategy"] = compose(strategy, terminator=terminators)
    stop = None
    notify_callback = None if callback is None else _wrap_callback(callback, options)

    def on_generation(optimizer: Optimizer) -> bool:
        nonlocal stop
        if optimizer.generation >= max_generation_count and not optimizer.done:
            stop = "generations"
        try:
            if notify_callback:
                notify_callback(optimizer.result)
        except StopIteration:
            stop = "callback"
        return stop is not None

    if max_generation_count == 0:  # equal bounds evaluate x0 and nothing else
        stop, names = "generations", ("bounds", "constraints", "equalities")
        session = create_session(
            Options(x0, **{name: options[name] for name in names if name in options})
        )
        x0 = session.decode(session.run.context.initial.point[None])[0]  # it may be projected
        options |= {"bounds": np.stack([x0, x0], axis=-1), "initial": None, "store": None}
    elif notify_callback or max_generation_count < math.inf:
        options["callback"] = on_generation
    options.setdefault("progress", bool(disp))
    objective = (lambda x: fun(x, *args)) if args else fun
    result = _convert_result(minimize(objective, x0, **options), options)
    result.nit = min(result.nit, max_generation_count)
    return _set_stop(result, stop) if stop else result


def _filter_options(options: dict[str, Any]) -> dict[str, Any]:
    """scipy requires a custom method to accept any keyword, and its own methods warn of them."""
    names = list(get_signature(minimize).parameters)[2:]
    for name, value in options.items():
        if name not in (*names, "jac", "hess", "hessp") and value is not None:
            hint = suggest_name(name, [*names, "maxfev", "maxiter", "tol", "disp"])
            warnings.warn(f"Unknown solver options: {name}. {hint}", OptimizeWarning, stacklevel=4)
    return {name: value for name, value in options.items() if name in names}


def _validate_limit(name: str, limit: Any) -> float:
    if limit is None or limit == math.inf:
        return math.inf
    if not (isinstance(limit, Real) and float(limit) >= 0):
        raise InputError(f"{name} must be None or a number >= 0, got {limit!r}.")
    return math.floor(float(limit))


def _clip_to_bounds(x0: Any, bounds: Any) -> Any:
    """Clip `x0` as scipy's methods do. Malformed `bounds` are left for `minimize` to reject."""
    with contextlib.suppress(TypeError, ValueError):
        is_object = hasattr(bounds, "lb")
        lower, upper = (bounds.lb, bounds.ub) if is_object else np.array(bounds, dtype=float).T
        # None has become NaN, which fmin and fmax ignore.
        clipped = np.fmin(np.fmax(x0, lower), upper)
        return np.where(np.isnan(x0), x0, clipped).reshape(np.shape(x0))
    return x0


def _wrap_callback(
    callback: Callable[..., Any], options: dict[str, Any]
) -> Callable[[Result], Any]:
    """As in scipy, the parameter's name selects between an `OptimizeResult` and the point."""
    if set(get_signature(callback).parameters) == {"intermediate_result"}:
        return lambda result: callback(intermediate_result=_convert_result(result, options))
    return lambda result: callback(result.x)


def _convert_result(result: Result, options: dict[str, Any]) -> Any:
    converted: Any = OptimizeResult()
    # `result.constraints` holds signed values, which understate an equality's negative residual.
    equalities = Constraints(options.get("constraints"), options.get("equalities"))
    equalities.specs = [spec for spec in equalities.specs if np.equal(spec.lower, spec.upper).any()]
    residuals = equalities.evaluate_functions(result.x)[1]
    maxcv = float(np.max([0.0, *(result.constraints or ()), *map(abs, residuals)]))
    converted.update(result.summary(), status=0 if result.success else 1, maxcv=maxcv)
    return converted


def _set_stop(result: Any, stop: str) -> Any:
    result.update(STOP_FIELDS[stop], stop=stop, success=False)
    return result

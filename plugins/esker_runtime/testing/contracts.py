"""What each hook must return, and a copy of a part that checks every call."""

import copy
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from esker.core.discovery import Implementation, find_hook_implementations
from esker.core.hookspecs import hookimpl
from esker.core.state import State
from esker.core.types import Model, Repaired, Stop, Weights
from esker.errors import PartError

MAX_MODEL_LAG = 25  # generations for which `matrix` may be ahead of `transform`

type Check = Callable[[Any, State], str | None]  # returns the requirement that is violated


def wrap_with_contract_checks(part: Any) -> Any:
    """Return a copy whose hooks raise `PartError` on an invalid result or a modified input."""
    methods: dict[str, Any] = {"__slots__": ()}
    checks: dict[str, Check] = _CHECKS | {
        "update_covariance": _ModelCheck(),
        "sample": _SampleCheck(part),
    }
    for hook, found in find_hook_implementations(type(part)).items():
        methods |= {
            impl.method: _wrap_hook(hook, impl, checks[hook]) for impl in found if hook in checks
        }
    wrapped = copy.deepcopy(part)
    object.__setattr__(wrapped, "__class__", type(type(part).__name__, (type(part),), methods))
    return wrapped


def _wrap_hook(hook: str, impl: Implementation, check: Check) -> Callable[..., Any]:
    def call(part: Any, state: State | None, arguments: dict[str, Any]) -> Any:
        originals = {k: v.tobytes() for k, v in arguments.items() if isinstance(v, np.ndarray)}
        result = getattr(super(type(part), part), impl.method)(*arguments.values())
        for name, original in originals.items():
            if original != arguments[name].tobytes():
                raise PartError(f"{hook} modified its input `{name}`. Work on a copy.")
        if state and (requirement := check(result, state)):  # None if the part calls its own hook
            returned = "" if hook == "update_covariance" else f", but it returned {result!r:.300}"
            raise PartError(f"{hook} must {requirement}{returned}.")
        return result

    # pluggy reads a hook's arguments from its signature, and this one also needs `state`.
    names = ", ".join([*impl.arguments, *([] if "state" in impl.arguments else ["state=None"])])
    passed = ", ".join(f"{name}={name}" for name in impl.arguments)
    method = eval(f"lambda self, {names}: call(self, state, dict({passed}))", {"call": call})
    marked: Callable[..., Any] = hookimpl(specname=hook)(method)
    return marked


def _check_array(result: Any, shape: tuple[int, ...]) -> str | None:
    if not isinstance(result, np.ndarray) or result.shape != shape:
        return f"return an array of the shape {shape}"
    return None if np.isfinite(result).all() else "return finite numbers"


def _check_points(result: Any, state: State) -> str | None:
    points = result.x if isinstance(result, Repaired) else result
    return _check_array(points, (*np.shape(points)[:1], state.n))  # the loop checks the bounds


def _check_weights(result: Any, state: State) -> str | None:
    signed = result.signed if isinstance(result, Weights) else np.asarray(result, dtype=float)
    return _check_array(signed, state.values.shape)


def _check_step_size(result: Any, state: State) -> str | None:
    is_valid = isinstance(result, Real) and 0 < float(result) < math.inf
    return None if is_valid else "return a positive, finite number"


def _check_penalized_values(result: Any, state: State) -> str | None:
    is_array = isinstance(result, np.ndarray) and result.shape == state.values.shape
    if is_array and np.isnan(result).any():
        return "return no NaN, also where a failed evaluation is +inf"
    return _check_array(result.clip(max=0) if is_array else result, state.values.shape)


def _check_labels(result: Any, state: State) -> str | None:
    labels, counts = np.asarray(result, dtype=float), state.domain.choices
    is_valid = labels.shape[1:] == (len(counts),) and (labels == labels.round() % counts).all()
    return None if is_valid else f"return rows of integers from 0 to below {counts}"


def _check_initial_model(model: Model, state: State) -> str | None:
    expected = np.eye(state.n) if state.correlation is None else state.correlation
    is_valid = np.shape(model.matrix()) == expected.shape and np.allclose(model.matrix(), expected)
    return None if is_valid else "return a model whose matrix is `correlation`, or the identity"


class _SampleCheck:
    """Test the mean and the variance of all samples so far, at five standard errors."""

    def __init__(self, part: Any) -> None:
        self.row_count, self.sums = 0, np.zeros((2, 1))
        # A part that also adapts sigma may give each sample its own step size.
        self.has_unit_variance = "update_step_size" not in find_hook_implementations(type(part))

    def __call__(self, z: Any, state: State) -> str | None:
        if requirement := _check_array(z, (state.popsize, state.n)):
            return requirement
        self.row_count += len(z)
        self.sums = self.sums + np.stack((z.sum(axis=0), (z * z).sum(axis=0)))
        means, variances = self.sums / self.row_count
        if self.row_count < 500:
            return None
        tolerance = 5 / math.sqrt(self.row_count)
        if abs(means).max() > tolerance * math.sqrt(variances.max()):
            return f"return numbers with mean 0 (so far: {means.round(2)})"
        if self.has_unit_variance and abs(np.log(variances.clip(1e-9))).max() > 2 * tolerance:
            return f"return numbers with variance 1 (so far: {variances.round(2)})"
        return None


class _ModelCheck:
    """Test that the four methods describe one covariance, apart from a lazy factorisation."""

    def __init__(self) -> None:
        self.mismatch_count = 0

    def __call__(self, result: Any, state: State) -> str | None:
        model, n = state.model, state.n
        z = np.vstack((np.eye(n), np.random.default_rng(0).standard_normal((3, n))))
        matrix, y, deviations = model.matrix(), model.transform(z), model.deviations()
        arrays = [(matrix, (n, n)), (y, z.shape), (deviations, (n,))]
        if any(_check_array(array, shape) for array, shape in arrays):
            return "leave a model whose methods return finite arrays of the right shapes"
        eigenvalues = np.linalg.eigvalsh(matrix)
        if not np.allclose(matrix, matrix.T) or eigenvalues[0] < -1e-12 * eigenvalues[-1]:
            return "leave a symmetric, positive definite matrix"
        if eigenvalues[0] <= 1e-12 * eigenvalues[-1]:
            return None
        if not np.allclose(model.whiten(y), z, atol=1e-4):
            return "leave a model whose whiten inverts its transform"
        scales = np.sqrt(matrix.diagonal())
        has_equal_matrix = (abs(y[:n].T @ y[:n] - matrix) < 1e-3 * np.outer(scales, scales)).all()
        is_consistent = has_equal_matrix and np.allclose(deviations, scales, rtol=1e-3, atol=0)
        self.mismatch_count = 0 if is_consistent else self.mismatch_count + 1
        if self.mismatch_count <= MAX_MODEL_LAG:
            return None
        if has_equal_matrix:
            return "leave a model whose deviations are the square roots of its matrix's diagonal"
        return "leave a model whose matrix is A Aᵀ, where its transform is y = A z"


def _check_stop(result: Any, state: State) -> str | None:
    return None if result is None or isinstance(result, Stop) else "return esker.Stop or None"


_CHECKS: dict[str, Check] = {
    "create_model": _check_initial_model,
    "sample_labels": _check_labels,
    "propose": lambda x, state: None if x is None else _check_array(x, (len(x), state.n)),
    "mutate": lambda x, state: _check_array(x, state.x.shape),
    "handle_boundary": _check_points,
    "penalize": _check_penalized_values,
    "rank": lambda order, state: (
        None if sorted(order) == sorted(state.order) else "return each row's index once"
    ),
    "select": _check_weights,
    "update_mean": lambda mean, state: _check_array(mean, (state.n,)),
    "update_step_size": _check_step_size,
    "adjust": _check_stop,
    "terminate": _check_stop,
}

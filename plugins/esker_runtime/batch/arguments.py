"""Validate the arrays that define a batch. This reads `x0` on the host, once."""

import math
from typing import Any

import array_api_compat
import numpy as np

from esker.core.distribution import InitialDistribution
from esker.core.domain import Domain
from esker.errors import InputError
from esker.namespace import Array
from esker_runtime.batch.libraries import create_namespace
from esker_runtime.batch.namespace import ArrayNamespace
from esker_runtime.problem.defaults import choose_sigma0
from esker_runtime.problem.definition import BOUNDS_FORMAT_HINT, read_bounds
from esker_runtime.problem.validation import raise_for_first_invalid, to_float_array


def read_x0(x0: Any) -> tuple[Array, ArrayNamespace]:
    """Return `x0` as an array, and the namespace of its library, dtype and device."""
    is_array = array_api_compat.is_array_api_obj(x0)
    if not is_array or (isinstance(x0, np.ndarray) and x0.dtype.kind != "f"):
        x0 = to_float_array("x0", x0)
    if x0.ndim < 2 or 0 in x0.shape:
        raise InputError(
            f"x0 must have the shape (B, n), with a row for each run, got {tuple(x0.shape)}. "
            "For a single run, pass x0[None]."
        )
    library = array_api_compat.array_namespace(x0)
    if x0.dtype not in (library.float32, library.float64):
        raise InputError(f"x0 must have the dtype float32 or float64, got {x0.dtype}. Convert it.")
    xp = create_namespace(x0, x0.shape[0])
    return xp.convert(x0), xp


def read_domain(bounds: Any, shape: tuple[int, ...], xp: ArrayNamespace) -> Domain:
    """The bounds are rounded to the dtype, so that an x0 at a bound is within them."""
    limit = xp.convert_limit(1e150)  # a larger bound means "unbounded", as for a single run
    lower, upper = (
        np.where(abs(side) > limit, np.copysign(np.inf, side), side)
        .astype(f"float{xp.bit_count}")
        .astype(float)
        .ravel()
        for side in read_bounds(bounds, shape)
    )
    raise_for_first_invalid(
        ~(lower < upper),
        lambda j: (
            f"A batch requires lower < upper, but the variable at index {j} has the bounds "
            f"({lower[j]:g}, {upper[j]:g}). {BOUNDS_FORMAT_HINT}"
        ),
    )
    return Domain(lower, upper, shape)


def read_initial_distribution(
    x0: Array, sigma0: Any, domain: Domain, xp: ArrayNamespace
) -> InitialDistribution:
    """All runs share `sigma`, and `coordinate_scaling` holds any differences."""
    mean = read_means("x0", x0, domain, xp)
    start, shape = xp.to_numpy(mean).astype(float), (xp.run_count, *domain.shape)
    if sigma0 is None:
        steps = choose_sigma0(start, domain.lower, domain.upper, is_x0_given=True)
    else:
        steps = _read_sigma0(sigma0, shape, xp).reshape(start.shape)
    limit = xp.convert_limit(1e150)
    raise_for_first_invalid(
        ~((steps >= 1 / limit) & (steps <= limit)),
        lambda j: (
            f"sigma0 is {steps.flat[j]:g} in run {j // steps.shape[-1]}. "
            f"It must be from {1 / limit:.0e} to {limit:.0e}."
        ),
    )
    steps = np.maximum(steps, 45 * xp.epsilon * abs(start))  # a smaller step is lost to rounding
    sigma = float(steps.max())
    scaling = 1.0 if steps.min() == sigma else xp.convert(steps / sigma)
    return InitialDistribution(mean, sigma, scaling)


def read_means(parameter: str, means: Any, domain: Domain, xp: ArrayNamespace) -> Array:
    """Return a copy of `means` as a vector for each run."""
    host = _broadcast(parameter, means, (xp.run_count, *domain.shape), xp).astype(
        f"f{xp.bit_count // 8}"
    )
    host, n = host.reshape(xp.run_count, 1, -1), len(domain.lower)
    is_finite = abs(host) <= xp.convert_limit(1e150)
    raise_for_first_invalid(
        ~(is_finite & (domain.lower <= host) & (host <= domain.upper)),
        lambda j: (
            f"{parameter} is {host.flat[j]:g} in run {j // n}, at index {j % n}. It must be finite "
            f"and within the bounds ({domain.lower[j % n]:g}, {domain.upper[j % n]:g})."
        ),
    )
    return xp.convert(host)


def read_targets(target: Any, sign: int, xp: ArrayNamespace) -> Array:
    """Return the signed target of each run, or None."""
    if target is None:
        return None
    targets = _broadcast("target", target, (xp.run_count,), xp)
    if np.isnan(targets).any():
        raise InputError(f"target must be a number, or one for each run, got {target!r:.200}.")
    return xp.convert(sign * targets[:, None, None])


def read_mask(mask: Any, xp: ArrayNamespace) -> Array:
    try:
        array = xp.library.asarray(mask, device=xp.device)
    except TypeError, ValueError:
        raise InputError(f"mask must be {xp.run_count} booleans, got {mask!r:.200}.") from None
    if array.dtype != xp.library.bool or tuple(array.shape) != (xp.run_count,):
        raise InputError(
            f"mask must be {xp.run_count} booleans, one for each run, got the shape "
            f"{tuple(array.shape)} and the dtype {array.dtype}."
        )
    return array[:, None, None]


def read_values(values: Any, shape: tuple[int, ...], xp: ArrayNamespace) -> Array:
    """A masked value is a failed evaluation."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data)
    array = xp.convert(values if _is_on_device(values) else to_float_array("values", values))
    if tuple(array.shape) != shape:
        raise InputError(
            f"values must have the shape {shape}, with one for each run and point, got "
            f"{tuple(array.shape)}. The points are still pending."
        )
    return array


def compute_default_budget(n: int, popsize: int) -> int:
    """Return the evaluations for pycma's default limit on the generations."""
    return popsize * int(100 + 150 * (n + 3) ** 2 / math.sqrt(popsize))


def read_host_array(parameter: str, values: Any, xp: ArrayNamespace) -> np.ndarray[Any, Any]:
    host = xp.to_numpy(xp.convert(values)) if _is_on_device(values) else values
    return to_float_array(parameter, host)


def _is_on_device(values: Any) -> bool:
    is_numpy = isinstance(values, np.ndarray | np.generic)
    return not is_numpy and array_api_compat.is_array_api_obj(values)


def _read_sigma0(sigma0: Any, shape: tuple[int, ...], xp: ArrayNamespace) -> np.ndarray[Any, Any]:
    """The shape (B,) means one for each run, which broadcasting alone would misread or reject."""
    host = read_host_array("sigma0", sigma0, xp)
    if host.shape == shape[:1]:
        per_run_shape = (xp.run_count, *[1] * (len(shape) - 1))
        if shape[-1] == xp.run_count and np.ptp(host) > 0:
            raise InputError(
                f"sigma0 of the shape {host.shape} is ambiguous for x0 of the shape {shape}. Give "
                f"it the shape {per_run_shape} for one per run, or {per_run_shape[::-1]} for one "
                "per variable."
            )
        host = host.reshape(per_run_shape)
    return _broadcast("sigma0", host, shape, xp)


def _broadcast(
    parameter: str, values: Any, shape: tuple[int, ...], xp: ArrayNamespace
) -> np.ndarray[Any, Any]:
    host = read_host_array(parameter, values, xp)
    try:
        return np.broadcast_to(host, shape)
    except ValueError:
        raise InputError(
            f"{parameter} has the shape {host.shape}, which does not broadcast to {shape}. "
            "The first axis is that of the runs."
        ) from None

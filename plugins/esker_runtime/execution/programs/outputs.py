"""Convert the named outputs of a program or an experiment to an `Evaluation`."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from esker.errors import InputError, suggest_name
from esker_runtime.problem.evaluation import Evaluation, read_constraint_values, read_value

Limits = dict[str, dict[str, float]]  # for each named output: its "min", "max" or "equals"
LIMIT_KEYS = ("min", "max", "equals")


def read_limits(constraints: Any) -> Limits:
    """Validate `constraints`. A list of names denotes outputs that must be at most 0."""
    if isinstance(constraints, list | tuple) and all(isinstance(n, str) for n in constraints):
        constraints = {name: {"max": 0} for name in constraints}
    if not isinstance(constraints, Mapping):
        raise InputError(
            f'The constraints {constraints!r:.200} have no names. Write {{"a": {{"max": 1}}}}.'
        )
    for name, limits in constraints.items():
        for key in limits if isinstance(limits, Mapping) else ():
            if key not in LIMIT_KEYS:
                raise InputError(
                    f'The constraint {name} has the unknown key "{key}". '
                    f"{suggest_name(key, LIMIT_KEYS)}"
                )
        if not (
            isinstance(limits, Mapping)
            and all(isinstance(limit, Real) and math.isfinite(limit) for limit in limits.values())
            and (len(limits) == 1 or limits.keys() == {"min", "max"})
            and limits.get("min", -math.inf) < limits.get("max", math.inf)
            and name not in ("id", "value", "error")
        ):
            raise InputError(
                f"The constraint {name} is {limits!r:.200}. It must have a finite max, min, both "
                "(with min < max) or equals, and a name other than id, value and error."
            )
    return {
        name: {key: float(limit) for key, limit in limits.items()}
        for name, limits in constraints.items()
    }


def apply_limits(value: Any, outputs: Mapping[str, Any], limits: Limits) -> Evaluation:
    """Return an evaluation whose constraints are the residuals of `outputs` against `limits`."""
    inequalities, equalities = [], []
    for name, limit in limits.items():
        if name not in outputs:
            raise InputError(f'The output has no "{name}", which is a constraint.')
        for number in read_constraint_values(outputs[name]):
            inequalities += [limit["min"] - number] if "min" in limit else []
            inequalities += [number - limit["max"]] if "max" in limit else []
            equalities += [number - limit["equals"]] if "equals" in limit else []
    return Evaluation(value, inequalities, dict(outputs) or None, equalities)


def format_limits(limits: Limits) -> list[str]:
    """Return a name for each residual of scalar outputs, in the order of `apply_limits`."""
    inequalities, equalities = [], []
    for name, limit in limits.items():
        inequalities += [f"{name} >= {limit['min']:.15g}"] if "min" in limit else []
        inequalities += [f"{name} <= {limit['max']:.15g}"] if "max" in limit else []
        equalities += [f"{name} = {limit['equals']:.15g}"] if "equals" in limit else []
    return inequalities + equalities


def build_evaluation(
    fields: Mapping[str, Any], limits: Limits, objective_names: Sequence[str] = ()
) -> Evaluation:
    """Convert a program's named outputs, or raise InputError."""
    outputs = dict(fields)
    error = None if "error" in objective_names else outputs.pop("error", None) or None
    residuals = None
    if objective_names:
        values = _pop_objectives(outputs, objective_names, limits)
    elif "value" in outputs:  # "residuals" next to it is one more output
        values = {"value": outputs.pop("value")}
    elif "residuals" in outputs:
        residuals = _read_residuals(outputs.pop("residuals"))
        values = {"sum of squared residuals": sum(r * r for r in residuals)}
    else:
        raise InputError('The output has no key "value" or "residuals".')
    for name, value in values.items():
        if isinstance(value, str | list | dict | bool):
            hint = " For several objectives, set objectives." if isinstance(value, list) else ""
            raise InputError(
                f'"{name}" must be one number without quotes, got {value!r:.200}.{hint}'
            )
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            reason = error or f"The program's {name} is {'null' if value is None else value}"
            return Evaluation(math.nan, info=outputs or None, error=str(reason))
    unnamed: dict[str, Any] = {"constraints": (), "equalities": ()}
    for kind in unnamed:
        entries = outputs.pop(kind, ())
        if isinstance(entries, dict):
            outputs |= entries
            entries = [entries[name] for name in sorted(entries) if name not in limits]
        elif kind == "constraints" and limits and not limits.keys() & outputs.keys():
            outputs |= dict(zip(limits, numbers := read_constraint_values(entries), strict=False))
            entries = numbers[len(limits) :]
        unnamed[kind] = read_constraint_values(entries)
    numbers = list(map(read_value, values.values()))
    evaluation = apply_limits(numbers if len(objective_names) > 1 else numbers[0], outputs, limits)
    evaluation.constraints += unnamed["constraints"]
    evaluation.equalities += unnamed["equalities"]
    evaluation.residuals, evaluation.error = residuals, error and str(error)
    return evaluation


def _pop_objectives(outputs: dict[str, Any], names: Sequence[str], limits: Limits) -> Any:
    """Take each objective by its name, or from the list or object "value"."""
    if "value" in outputs and "value" not in names:
        if isinstance(value := outputs["value"], dict):
            outputs |= outputs.pop("value")
        elif value is None or (isinstance(value, float) and math.isnan(value)):
            return {"value": outputs.pop("value")}
        elif len(values := value if isinstance(value, list) else [value]) == len(names):
            del outputs["value"]
            outputs |= dict(zip(names, values, strict=True))
    for name in names:
        if name not in outputs:
            raise InputError(
                f'The output has no "{name}", which is an objective. Print a JSON object with the '
                f'keys {list(names)}, or with a list of {len(names)} numbers as "value".'
            )
    return {name: outputs[name] if name in limits else outputs.pop(name) for name in names}


def _read_residuals(residuals: Any) -> list[float]:
    if residuals is None:
        return [math.nan]
    if not (
        isinstance(residuals, list)
        and residuals
        and all(each is None or type(each) in (int, float) for each in residuals)
    ):
        raise InputError(f'"residuals" must be a list of numbers, got {residuals!r:.200}.')
    return list(map(read_value, residuals))

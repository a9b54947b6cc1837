"""The stored form of a problem's variables, and what must be passed again to restore them."""

from typing import Any

import attrs

from esker.errors import InputError
from esker_runtime.problem.codec import ArrayCodec
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.definition import NumericVariables
from esker_runtime.problem.objectives import read_objectives
from esker_runtime.problem.problem import Problem
from esker_runtime.problem.residuals import ResidualSamples
from esker_runtime.problem.space import (
    Choice,
    Int,
    Space,
    Variable,
    create_numeric_variable,
    restore_conditions,
)
from esker_runtime.problem.space_codec import SpaceCodec
from esker_runtime.problem.table import OppositeInequalities
from esker_runtime.problem.tree import ArrayTree, TreeCodec
from esker_runtime.storage.encoding import is_serializable

VARIABLE_KEYS = ("x0", "sigma0", "lower", "upper", "covariance0", "shape")
MISSING_CONSTRAINTS = (
    "The run has constraint functions: pass the same constraints= and equalities= again."
)


def describe_problem(problem: Problem) -> dict[str, Any]:
    codec = problem.codec
    record: dict[str, Any] = dict(zip(VARIABLE_KEYS, codec.variables, strict=True)) | {
        "maximize": problem.sign < 0,
        "constraint_limits": get_constraint_limits(problem.constraints),
        "constraint_names": list(problem.constraint_names),
        "objectives": problem.objectives and problem.objectives.describe(),
        "residuals": attrs.asdict(problem.residual_samples, recurse=False),
        "constraint_sums": problem.opposite_inequalities.column_sums,
        "absolute_sigma": problem.has_absolute_sigma,
        "space": None,
        "tree": codec.tree.describe() if isinstance(codec, TreeCodec) else None,
    }
    if isinstance(codec, SpaceCodec):
        record["space"] = {name: describe_variable(each) for name, each in codec.space.items()}
        for name, condition in codec.space.conditions.items():
            record["space"][name]["when"] = condition
        record |= {"labels": codec.labels, "exact_values": codec.exact_values}
    return record


def restore_problem(record: dict[str, Any], constraints: Constraints, space: Any) -> Problem:
    """`constraints` and `space` are those that the user passes again."""
    if not record["constraint_limits"]:
        constraints = Constraints(None, None)
    elif get_constraint_limits(constraints) != record["constraint_limits"]:
        raise InputError(MISSING_CONSTRAINTS)
    variables = NumericVariables(*(record[key] for key in VARIABLE_KEYS))
    codec: ArrayCodec | SpaceCodec = ArrayCodec(variables)
    if record.get("tree"):
        codec = TreeCodec(variables, ArrayTree.from_description(record["tree"]))
    if record["space"] is not None:
        codec = SpaceCodec(_restore_space(record["space"], space))
        codec.labels, codec.exact_values = record["labels"], record["exact_values"]
        codec.set_variables(variables)
        constraints.variable_names = list(codec.space)
    return Problem(
        codec,
        constraints,
        -1 if record["maximize"] else 1,
        record["constraint_names"],
        read_objectives(record.get("objectives")),
        ResidualSamples(**record.get("residuals", {})),
        OppositeInequalities(record.get("constraint_sums")),
        record.get("absolute_sigma", False),
    )


def get_constraint_limits(constraints: Constraints) -> list[list[Any]]:
    return [
        [spec.lower, spec.upper, *["keep_feasible"] * spec.keeps_feasible]
        for spec in constraints.specs
    ]


def describe_variable(variable: Variable) -> dict[str, Any]:
    if isinstance(variable, Choice):
        options = variable.options if is_serializable(variable.options) else None
        return {"type": "choice", "size": len(variable.options), "options": options}
    sides = (variable.low, variable.high)
    low, high = sides if is_serializable(sides) else variable.limits
    kind = "int" if isinstance(variable, Int) else "float"
    record = {"type": kind, "low": low, "high": high, "log": variable.log}
    step = getattr(variable, "step", None)
    return record if step is None else record | {"step": float(step)}


def _restore_space(record: dict[str, Any], given: Any) -> Space:
    """A given space is preferred, so that f receives the user's own option objects."""
    given, variables = Space(given) if given is not None else {}, dict[str, Variable]()
    for name, stored in record.items():
        if stored["type"] != "choice":
            arguments = stored["low"], stored["high"], stored["log"], stored["type"] == "int"
            variables[name] = create_numeric_variable(*arguments, stored.get("step"))
        elif (
            isinstance(choice := given.get(name), Choice) and len(choice.options) == stored["size"]
        ):
            variables[name] = choice
        elif stored["options"] is not None:
            variables[name] = Choice(stored["options"])
        else:
            raise InputError(
                f'The options of "{name}" are not serializable: pass the same space= again.'
            )
    return restore_conditions(variables, record)

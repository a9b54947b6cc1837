"""Describe a problem for the store, compare two descriptions, and rebuild the arguments."""

import json
from types import SimpleNamespace
from typing import Any

import numpy as np

from esker.composition.composition import Composition
from esker.composition.registry import registry
from esker.errors import InputError
from esker_runtime.problem.options import Options
from esker_runtime.session.session import Session
from esker_runtime.storage.problem_record import get_constraint_limits
from esker_runtime.storage.store.fingerprint import compute_fingerprint
from esker_runtime.storage.store.strategies import describe_strategy, matches_description
from esker_runtime.storage.store.variables import Variables, describe_space, to_json_value
lazy from esker_runtime.storage.migrations import format_1

ARGUMENT_KEYS = ("maximize", "equality_tolerance", "x0", "sigma0", "covariance0", "seed", "workers")
OPTIONAL_KEYS = dict.fromkeys(
    ("objectives", "objective_name", "tree")
)  # absent from a description if None


def describe_problem(session: Session, options: Options, notes: dict[str, Any]) -> dict[str, Any]:
    """Describe the new `session` that `options` created, except for its strategy."""
    space, variables = session.problem.space, session.problem.codec.variables
    description = {
        "space": space and describe_space(space),
        "shape": [] if space else variables.shape,
        "bounds": None if space else np.column_stack((variables.lower, variables.upper)),
        "maximize": options.sign < 0,
        "constraints": get_constraint_limits(session.problem.constraints),
        "equality_tolerance": options.equality_tolerance,
        "x0": options.x0 if space else variables.x0.reshape(variables.shape),
        "is_x0_default": options.x0 is None,
        # As it was given, because a later release may compute another default.
        "sigma0": _normalize_sigma0(options.sigma0),
        "covariance0": variables.covariance0,
        "seed": session.run.builder.seed,
        "workers": options.workers,
        "initial": compute_fingerprint(options.initial).memory_digest,
    }
    if objectives := session.problem.objectives:
        description["objectives"] = objectives.describe()
    if options.objective_name:
        description["objective_name"] = options.objective_name
    if options.title:
        description["title"] = options.title
    if blocks := session.problem.constraints.get_linear_blocks():
        description["linear_constraints"] = blocks
    if tree := getattr(session.problem.codec, "tree", None):
        description["tree"] = tree.describe()
    return dict(json.loads(json.dumps(to_json_value(description | notes))))


def describe_strategy_keys(strategy: Composition) -> dict[str, Any]:
    """Return the keys that complete the result of `describe_problem` in a new store."""
    nearest, *others = describe_strategy(strategy)
    return {"strategy": nearest, "equivalent_strategies": others}


def require_same_problem(
    name: str,
    stored: dict[str, Any],
    given: dict[str, Any],
    options: Options,
    strategy: Composition,
) -> None:
    ignored = {"workers", "is_x0_default", "initial", "title"} | (
        {"seed"} if options.seed is None else set()
    )
    # Format 1 does not record whether the x0 of an array was given.
    is_x0_default = stored.get("is_x0_default", stored["space"] is None)
    if options.x0 is None and (is_x0_default or options.initial is not None):
        ignored.add("x0")
    stored, given = OPTIONAL_KEYS | stored, OPTIONAL_KEYS | given
    for key in [key for key in stored if key in given and key not in ignored]:
        old, new = stored[key], given[key]
        if old != new or _get_key_order(old) != _get_key_order(new):
            if key == "space" and old and new and list(old) == list(new):  # messages are truncated
                old, new = ({n: s[n] for n in s if old[n] != new[n]} for s in (old, new))
            raise _make_mismatch_error(name, key, old, new)
    descriptions = [stored["strategy"], *stored.get("equivalent_strategies", ())]
    # Format 1 has one description, which says nothing about the slots that were added later.
    slots = registry.slots if "equivalent_strategies" in stored else format_1.SLOTS
    if not any(matches_description(strategy, each, slots) for each in descriptions):
        nearest = describe_strategy(strategy)[0]
        raise _make_mismatch_error(name, "strategy", stored["strategy"], nearest)


def build_optimizer_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the `Optimizer` arguments whose description equals `stored`."""
    variables, arguments = Variables(stored), {key: stored[key] for key in ARGUMENT_KEYS}
    arguments["objectives"], space = stored.get("objectives"), variables.space
    if name := stored.get("objective_name"):
        arguments["objectives"] = {name: "max" if stored["maximize"] else "min"}
    if blocks := stored.get("linear_constraints"):
        # Importing scipy's class would take a third of a command's time.
        arguments["constraints"] = [
            SimpleNamespace(A=a, lb=low, ub=high) for a, low, high in blocks
        ]
    if variables.tree:
        arguments["x0"] = variables.from_json(stored["x0"])
    if not space:
        arguments["bounds"] = np.reshape(stored["bounds"], (*stored["shape"], 2))
    if tree := variables.tree:
        arguments["bounds"] = _select_rows(
            tree.unflatten(np.arange(float(len(tree.names)))), arguments["bounds"]
        )
    return arguments | {"space": space, "strategy": Composition.from_dict(stored["strategy"])}


def _select_rows(indices: Any, rows: Any) -> Any:
    if isinstance(indices, dict):
        return {key: _select_rows(branch, rows) for key, branch in indices.items()}
    return rows[np.asarray(indices, int)]


def _make_mismatch_error(name: str, key: str, stored: Any, given: Any) -> InputError:
    return InputError(
        f'The store "{name}" holds a run of another problem: its {key} is {stored!r:.300}, '
        f"and not {given!r:.300}. Pass the stored value to resume, or another store path "
        "for a new run. Only budget, target, max_time, absolute_sigma and workers may change."
    )


def _normalize_sigma0(given: Any) -> Any:
    return given if given is None or isinstance(given, dict) else np.asarray(given, dtype=float)


def _get_key_order(value: Any) -> list[str] | None:
    """The order of named variables and constraints is significant."""
    is_table = isinstance(value, dict) and all(isinstance(v, dict) for v in value.values())
    return list(value) if is_table else None

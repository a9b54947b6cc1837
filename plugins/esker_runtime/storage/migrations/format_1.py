"""Read format 1, the object graph of esker 0.1, as inert data, and convert it to a run record.

All class and attribute names of that version are in this module. A name from a file only selects
from the tables below, or among the third parties' classes that the program has loaded.
"""

from numbers import Real
from typing import Any

import numpy as np

from esker.composition.composition import Composition
from esker.composition.parts import resolve_part
from esker.composition.registry import BUILTIN_PREFIX, registry
from esker.core.distribution import split_covariance
from esker.core.domain import clip
from esker.core.types import Matrix, Points, Vector
from esker.errors import InputError
from esker.fields import get_parameters
from esker_runtime.problem.constraints import Constraints
from esker_runtime.problem.space import Choice, Space
from esker_runtime.storage.encoding import Decoder, is_serializable
from esker_runtime.storage.objects import (
    check_attribute_names,
    create_unknown_part_error,
    find_plugin_classes,
)
from esker_runtime.storage.problem_record import (
    MISSING_CONSTRAINTS,
    VARIABLE_KEYS,
    describe_variable,
    get_constraint_limits,
)
from esker_runtime.storage.run_record import DETAIL_KEYS, RunRecord

SLOTS = (
    *("sampler", "selector", "mean", "step_size", "covariance", "boundary", "constraint_handler"),
    *("surrogate", "noise", "categories", "guard", "integers", "terminator", "restart", "opening"),
    *("sweep", "polish", "recommender", "chooser"),
)
# Each class, with a registered name of it. The stored fields then replace those of that name.
PARTS = """
Gaussian=gaussian Mirrored=mirrored Orthogonal=orthogonal Sobol=sobol ColouredNoise=coloured
LogWeights=log EliteFraction=elite Plus=plus Utilities=nes Softmax=softmax
Recombination=recombination BestPoint=best
CumulativeStepSize=csa SquaredPathStepSize=squared-csa TwoPointStepSize=tpa MedianSuccess=msr
PopulationSuccess=psr NaturalStepSize=xnes SmoothedSuccess=smoothed-success OneFifthRule=one-fifth
FixedStepSize=fixed
NoCovariance=none RankUpdate=full DiagonalDecoding=diagonal-decoding MatrixAdaptation=matrix
LimitedMemory=limited-memory SuccessCholesky=cholesky NaturalShape=xnes NaturalScales=snes
Refit=refit
SmoothTransform=transform Clip=clip Reflect=reflect Wrap=wrap Resample=resample
AdaptivePenalty=penalty AugmentedLagrangian=lagrangian FeasibilityFirst=feasibility Penalty=penalty
LinearQuadratic=lq GrowingPopulation=population Averaging=average UncertaintyHandling=uncertainty
LearningRateAdaptation=lra NaturalCategories=natural EliteFrequencies=frequencies Margin=margin
WidenOnPlateau=widen Anneal=anneal BoxCap=box-cap Tether=tether FloatRange=float-range
ShrinkingPopulation=shrink-population ReusePlans=reuse-plans
TolFun=tolfun TolX=tolx EqualValues=equal-values NoEffect=no-effect-coordinate Condition=condition
Stagnation=stagnation Divergence=divergence Generations=generations MinDeviation=min-deviation
NoGain=no-gain Outclassed=outclassed
GrowingRestarts=ipop AlternatingRestarts=bipop RestartsAtBest=around-best SeparableSearch=separable
Descents=bfgs Chooser=by-facts Polish=l-bfgs-b FreshEstimate=fresh-estimate
"""
PART_NAMES = {pair.partition("=")[0]: pair.partition("=")[2] for pair in PARTS.split()}
LIMIT_STOPS = ("target", "budget", "max_time")


class Node:
    """A stored object. Its class is only a name, and its attributes are only items."""

    def __init__(self, module: str, name: str) -> None:
        self.name, self.is_builtin = name, module.split(".")[0] in ("esker", "esker_plugins")
        self.items: list[Any] = []  # of a named tuple
        self.attributes: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]


class GraphDecoder(Decoder):
    """The containers and arrays are encoded as in format 2."""

    def decode(self, data: Any) -> Any:
        if type(data) is list and data[0] == "outside":  # the file has only a summary of it
            return None if data[1] == "info" else str(data[1])
        return super().decode(data)

    def decode_object(self, tag: str, arguments: list[Any], index: int) -> Any:
        if tag != "object":
            return super().decode_object(tag, arguments, index)
        module, name, *contents = arguments
        node = self.values[index] = Node(module, name)
        items, state, _ = map(self.decode, contents)
        node.items = list(items)
        for attributes in state if isinstance(state, tuple) else [state]:
            if isinstance(attributes, dict):
                node.attributes |= attributes
        return node


def read_format_1(
    data: Any, blob: bytes, strategy: Composition | None, constraints: Constraints, space: Any
) -> RunRecord:
    """`strategy`, `constraints` and `space` are those that the user passes again."""
    optimizer = GraphDecoder(blob).decode(data)
    run, record, ledger = optimizer["_run"], optimizer["_record"], optimizer["_ledger"]
    loop, feasibility = run["loop"], record["feasibility"]
    given_parts = [part for _, part in strategy.slot_parts] if strategy else []
    parts = _read_strategy(run["given"], given_parts)
    stop = optimizer["_stop"] and optimizer["_stop"].items
    search_stop = run["search"].attributes.get("stop")
    return {
        "problem": _read_problem(optimizer, constraints, space),
        "strategy": parts,
        "seed": run["seed"],
        "batch_size": run["batch"],
        "initial": _read_origin(run["origin"]),
        "distribution": _read_distribution(loop, parts["covariance"]),
        "sample_mean": loop["state"]["mean"] if _has_plugin_boundary(loop) else None,
        "is_adapted": loop["state"]["generation"] > 0 or run["runs"] > 1,
        "popsize": loop["state"]["popsize"],
        "unranked": _read_unranked_rows(loop, ledger["round"]),
        "limits": {key: record[key] for key in ("budget", "target", "max_time")}
        | {"remaining_time": record["deadline"]},
        "counts": {
            "evaluations": record["evaluations"],
            "failures": record["failures"],
            "generations": run["earlier_generations"] + loop["state"]["generation"],
            "runs": run["runs"],
            "loops": run["loops"],
        },
        "constraints": {
            "tolerance": feasibility["tolerance"],
            "size": feasibility["count"],
            "inequality_count": feasibility["inequalities"],
            "scales": 1.0,
        },
        "is_noisy": record["is_noisy"],
        "incumbent": _read_incumbent(record),
        "first_error": record["first_error"],
        "stop": stop,
        "search_stop": search_stop.items
        if search_stop
        else (stop if stop and stop[0] not in LIMIT_STOPS else None),
        "pending": _read_pending(ledger),
        "history": _read_history(optimizer["_history"], run["shape"]),
    }


def _read_problem(optimizer: Node, constraints: Constraints, space: Any) -> dict[str, Any]:
    codec, summary = optimizer["_codec"], optimizer["constraints"]
    if summary and summary != f"constraints {[(s.lower, s.upper) for s in constraints.specs]}":
        raise InputError(MISSING_CONSTRAINTS)
    problem = dict(zip(VARIABLE_KEYS, codec["problem"].items, strict=True)) | {
        "maximize": optimizer["_record"]["sign"] < 0,
        "constraint_limits": get_constraint_limits(constraints) if summary else [],
        "constraint_names": [],
        "space": None,
    }
    if "space" in codec.attributes:
        problem["space"] = _read_space(codec["space"], space)
        problem |= {"labels": codec["labels"], "exact_values": codec["exact"]}
    return problem


def _read_space(stored: Node | str, given: Any) -> dict[str, Any]:
    if isinstance(stored, Node):
        return {name: _read_variable(node) for name, node in stored["variables"].items()}
    variables = ({} if given is None else Space(given)).items()
    sizes = [(k, len(v.options) if isinstance(v, Choice) else v.limits) for k, v in variables]
    if stored != f"space {sizes}":
        raise InputError("The file does not contain the run's space: pass the same space= again.")
    return {name: describe_variable(variable) for name, variable in variables}


def _read_variable(node: Node) -> dict[str, Any]:
    if node.name != "Choice":
        return {"type": node.name.lower()} | {key: node[key] for key in ("low", "high", "log")}
    options = node["options"] if is_serializable(node["options"]) else None
    return {"type": "choice", "size": len(node["options"]), "options": options}


def _read_strategy(composition: Node, given_parts: list[Any]) -> dict[str, Any]:
    strategy = {key: composition[key] for key in ("popsize", "reference")}
    for slot in SLOTS:
        if isinstance(stored := composition[slot], tuple):
            strategy[slot] = [_read_part(slot, node, given_parts) for node in stored]
        else:
            strategy[slot] = stored and _read_part(slot, stored, given_parts)
    return strategy


def _read_part(slot: str, node: Node, given_parts: list[Any]) -> Any:
    """Return a registered or given part, with the stored values of its parameters."""
    if node.is_builtin:
        part = resolve_part(slot, BUILTIN_PREFIX + PART_NAMES[node.name])
    else:
        items = [*given_parts, *(entry.item for entry in registry.get_entries(slot).values())]
        matches = (
            item
            for item in items
            if (item if isinstance(item, type) else type(item)).__qualname__ == node.name
        )
        if (item := next(matches, None)) is None:
            raise create_unknown_part_error(node.name)
        part = resolve_part(slot, item)
    fields = {}
    for name, parameter in get_parameters(part).items():
        value = node.attributes.get(name, parameter.value)
        if name == "base" and isinstance(value, Node):
            fields[name] = _read_part(slot, value, given_parts)
        elif is_serializable(value) and repr(value) != repr(parameter.value):
            fields[name] = value
    return resolve_part(slot, fields, part)


def _read_origin(origin: Node) -> dict[str, Any]:
    mean, sigma, stretch, correlation, _, _, _, shift, _, _, labels = origin.items
    return {
        "mean": mean,
        "sigma": sigma,
        "scaling": stretch,
        "correlation": correlation,
        "labels": labels,
        "probabilities": None,
        "shift": shift,
        "directions": None,
    }


def _read_distribution(loop: Node, covariance_part: Any) -> dict[str, Any]:
    state, categories = loop["state"], loop["parts"].get("categories")
    deviations, correlation = _read_model(model := state["model"], covariance_part)
    is_low_rank = model.is_builtin and model.name == "LowRank"
    options = categories.attributes.get("options") if categories and categories.is_builtin else None
    return {
        "mean": _map_samples(loop, state["mean"]),
        "sigma": state["sigma"],
        "scaling": deviations * (state["scale"] / state["sigma"]),
        "correlation": correlation,
        "labels": state["labels"],
        "probabilities": options and options["q"],
        "shift": 0,
        "directions": model["vectors"] if is_low_rank else None,
    }


def _read_model(model: Node, covariance_part: Any) -> tuple[Vector | float, Matrix | None]:
    """Return the standard deviations and the correlation matrix."""
    if not model.is_builtin:
        return _read_plugin_model(model, covariance_part)
    match model.name:
        case "Identity" | "Diagonal":
            return model["roots"], None
        case "LowRank":  # its vectors describe it
            return 1.0, None
        case "Decoded":
            matrix = model["root"] @ model["root"] * np.outer(model["roots"], model["roots"])
        case "Factor":
            matrix = model["factor"] @ model["factor"].T
        case "Dense":
            matrix = np.tril(model["lower"]) + np.tril(model["lower"], -1).T
            for update in model["queue"]:
                decay, rows, weights, _, path_weight, path = update
                matrix = decay * matrix + (rows.T * weights) @ rows
                matrix += path_weight * np.outer(path, path)
        case name:
            raise ValueError(f"unknown model {name!r}")
    return split_covariance(matrix)


def _read_plugin_model(node: Node, part: Any) -> tuple[Vector | float, Matrix | None]:
    """Only a third party's own class can interpret its state. It is allow-listed as in format 2."""
    if (cls := find_plugin_classes([part]).get(node.name)) is None:
        raise create_unknown_part_error(node.name)
    check_attribute_names(cls, node.attributes)
    model: Any = object.__new__(cls)
    for name, value in node.attributes.items():
        object.__setattr__(model, name, value)
    if "correlations" in getattr(part, "provides", ()):
        return split_covariance(model.matrix())
    return model.deviations(), None


def _has_plugin_boundary(loop: Node) -> bool:
    return "boundary" not in loop["idle"] and not loop["parts"]["boundary"].is_builtin


def _map_samples(loop: Node, x: Points) -> Points:
    """Apply the boundary handler. Clipping approximates that of a third party."""
    lower, upper, handler = (
        loop["state"]["lower"],
        loop["state"]["upper"],
        loop["parts"]["boundary"],
    )
    if "boundary" not in loop["idle"] and handler.is_builtin:
        if handler.name == "Wrap":
            excess = np.fmod(x - clip(x, lower, upper), upper - lower)
            x = np.where(x > upper, lower + excess, np.where(x < lower, upper + excess, x))
        elif handler.name == "Reflect":
            x = _reflect(x, lower, upper)
        elif handler.name == "SmoothTransform":
            margin = handler["margin"]
            x = _reflect(x, lower - margin, upper + margin)
            for bound, sign in ((lower, 1), (upper, -1)):
                distance = np.minimum(sign * (x - bound) + margin, 2 * margin)  # from the vertex
                x = np.where(distance < 2 * margin, bound + sign * distance**2 / (4 * margin), x)
    return clip(x, lower, upper)


def _reflect(x: Points, lower: Vector, upper: Vector) -> Points:
    nearest, period = clip(x, lower, upper), 2 * (upper - lower)
    excess = np.fmod(x - nearest, period)
    points: Points = nearest - np.copysign(np.minimum(abs(excess), period - abs(excess)), excess)
    return points


def _read_unranked_rows(loop: Node, batch: Node | None) -> list[list[Any]]:
    rows: list[list[Any]] = []
    for known in [] if _has_plugin_boundary(loop) else loop["state"]["known"]:
        x, values, columns = known.items
        points = _map_samples(loop, x)
        if "labels" in columns:
            points = np.hstack((points, columns["labels"]))
        constraints = columns.get("constraints", [None] * len(x))
        rows += map(list, zip(points, values, constraints, strict=True))
    if batch:
        for point_id, result in sorted(batch["told"].items()):
            rows.append([batch["points"][point_id - batch["ids"].start], *result])
    return rows


def _read_incumbent(record: Node) -> dict[str, Any] | None:
    if record["best_point"] is None:
        return None
    details, constraints, error = record["best_details"], None, record["standard_error"]
    if details := details and {key: details[key] for key in DETAIL_KEYS if key != "residuals"}:
        details["info"] = details["info"] if is_serializable(details["info"]) else None
        if record["feasibility"]["count"]:
            constraints = np.clip([*details["constraints"], *details["equalities"]], -1e100, 1e100)
    return {
        "point": record["best_point"],
        "value": record["best_value"],
        "id": record["best_id"],
        "constraints": constraints,
        "details": details,
        "estimate": None if error is None else [error, record["doubt"]],
    }


def _read_pending(ledger: Node) -> dict[str, Any]:
    points = dict(ledger["extras"])
    if batch := ledger["round"]:
        issued = zip(batch["ids"][: batch["handed"]], batch["points"], strict=False)
        points |= {i: point for i, point in issued if i not in batch["told"]}
    return {
        "points": dict(sorted(points.items())),
        "queued": ledger["injected"],
        "asked": list(ledger["asked"]),
        "next_id": ledger["next_id"],
    }


def _read_history(history: Node, inverse_hessian: tuple[float, Matrix | None]) -> dict[str, Any]:
    def read_track(track: Node) -> dict[str, Any]:
        return {"rows": track["rows"], "schedule": [track["stride"], track["ramp"], track["due"]]}

    scalars = [
        [row, {name: value for name, value in signals.items() if isinstance(value, Real)}]
        for row, signals in history["scalars"]["rows"]
    ]
    return {
        "scalars": read_track(history["scalars"]) | {"rows": scalars},
        "vectors": read_track(history["vectors"]),
        "factors": read_track(history["shapes"]),
        "inverse_hessian": list(inverse_hessian),
        "schedule": [history["stride"], history["due"], history["evaluations"]],
    }

"""`check_part`, which runs a part inside presets on small problems."""

import io
import math
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np

import esker
from esker.composition.composition import Composition, compose
from esker.composition.parts import format_part, resolve_part
from esker.composition.registry import registry
from esker.composition.schedule import Phase
from esker.composition.slots import PRESET, PROPOSER, SlotFacts
from esker.errors import CompositionError, PartError
from esker_runtime.testing.contracts import wrap_with_contract_checks
from esker_runtime.testing.problems import N, Problem, create_problems, to_array

BUDGET, REQUIRED_REDUCTION, MAX_HOST_COUNT = 6000, 1e-3, 4
PHASE_BUDGET = 500
POSTERIOR_DIVISOR = 20  # of the lengths of the runs, where each batch fits a global model


def check_part(part: Any) -> None:
    """Raise `PartError` with the cause, unless the part (or its class) keeps its contracts.

    The part is put into the first presets that accept it. Each call of its hooks is checked on
    several problems. On the first that activates its slot, the run must also keep the bounds, be
    deterministic, resume exactly after pickling, and approach the solution. A malformed part
    raises `CompositionError`.
    """
    slot, problems = registry.find_slots(part)[0], create_problems()
    if slot == PRESET:
        name, candidates = "The composition", [compose(part)]
    else:
        part = resolve_part(slot, part)
        name, candidates = f"The {slot} {format_part(slot, part)}", _find_hosts(part)
    with _explain_failure(f"{name} violates a contract"):
        problem, hosts = _find_activating_problem(slot, candidates, problems, part)
    for other in problems if slot != PRESET else ():
        if other is problem or other.applies_to_layers or not registry.slots[slot].is_layer:
            with _explain_failure(f"{name} violates a contract on {other.description}"):
                _check_contracts(_insert_part(hosts[0], wrap_with_contract_checks(part)), other)
    with _explain_failure(f"{name} does not keep the bounds"):
        _check_bounds(hosts[0], problem)
    with _explain_failure(f"{name} is not deterministic"):
        _check_determinism(hosts[0], problem)
    with _explain_failure(f"{name} does not resume"):
        _check_resume(hosts[0], problem)
    with _explain_failure(f"{name} makes no progress"):
        _check_progress(hosts, problem, slot)


@contextmanager
def _explain_failure(message: str) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        raise PartError(f"{message}. {error}") from None
    except Exception as error:
        raise PartError(f"{message}. It raised {error!r}.") from error


def _find_hosts(part: Any) -> list[Composition]:
    errors, hosts = [], []
    for entry in registry.get_entries(PRESET).values():
        try:
            hosts.append(_insert_part(entry.item, part))
        except CompositionError as error:
            errors.append(error)
    if not hosts:
        raise errors[0]
    slot = registry.slots[registry.find_slots(part)[0]]
    if slot.is_in_loop or slot.is_layer:
        return hosts
    return sorted(hosts, key=lambda host: not host.phases)[:1]  # only a proposer calls the part


def _insert_part(host: Composition, part: Any) -> Composition:
    """Put `part` into its slots, in place of any part of its class or of a base class."""
    if registry.find_slots(part) == (PROPOSER,):  # one phase of a search need not converge
        return compose(host, schedule=[Phase(part, PHASE_BUDGET), Phase("evolution-strategy")])
    changes = {}
    for name in registry.find_slots(part):
        others = [other for other in host.get_slot_parts(name) if not isinstance(part, type(other))]
        changes[name] = [*others, part] if registry.slots[name].allows_multiple else part
    return compose(host, **changes)


def _find_activating_problem(
    slot: str, hosts: list[Composition], problems: list[Problem], part: Any
) -> tuple[Problem, list[Composition]]:
    rejections = []

    def is_active(host: Composition, problem: Problem) -> bool:
        checked = host if slot == PRESET else _insert_part(host, wrap_with_contract_checks(part))
        try:
            _record_trace(optimizer := _start_run(checked, problem), problem, 1)
        except CompositionError as error:
            rejections.append(str(error))
            return False
        facts = SlotFacts(
            optimizer.state.domain, optimizer.state.status.constraint_layout, host.slots
        )
        return slot == PRESET or registry.slots[slot].is_active(facts)

    for problem in problems:
        if found := list(islice((h for h in hosts if is_active(h, problem)), MAX_HOST_COUNT)):
            return problem, found
    raise PartError(" ".join(["No test problem activates it.", *rejections[:1]]))


def _start_run(strategy: Composition, problem: Problem, sigma0: float = 1.0) -> esker.Optimizer:
    options: dict[str, Any] = problem.options | {"budget": problem.budget}
    return esker.Optimizer(sigma0=sigma0, strategy=strategy, seed=1, **options)


def _fits_posterior(strategy: Composition) -> bool:
    return bool(strategy.phases) and strategy.provides("posterior")


def _record_trace(optimizer: esker.Optimizer, problem: Problem, batch_count: int) -> bytes:
    """Advance the run, and return the points that it asked for."""
    batches = list[bytes]()
    if _fits_posterior(optimizer.composition):
        batch_count = math.ceil(batch_count / POSTERIOR_DIVISOR)
    while len(batches) < batch_count and not optimizer.done:
        x = to_array(optimizer.ask())
        if not np.isfinite(x).all():
            raise PartError(f"The points must be finite, got {x!r:.300}.")
        batches.append(x.tobytes())
        optimizer.tell(optimizer.asked, problem.evaluate(x))
    return b"".join(batches)


def _check_contracts(checked_host: Composition, problem: Problem) -> None:
    with suppress(CompositionError):  # to reject a problem is no violation
        _record_trace(_start_run(checked_host, problem), problem, problem.batch_count)


def _check_bounds(strategy: Composition, problem: Problem) -> None:
    # Without the parts that cap sigma, samples overshoot by many widths. The loop checks them.
    slots = registry.slots.items()
    cleared = {name: () for name, slot in slots if slot.allows_multiple and slot.hook == "adjust"}
    _record_trace(_start_run(compose(strategy, **cleared), problem, sigma0=50.0), problem, 3)


def _check_determinism(strategy: Composition, problem: Problem) -> None:
    first, second = _start_run(strategy, problem), _start_run(strategy, problem)
    if _record_trace(first, problem, 100) != _record_trace(second, problem, 100):
        raise PartError(
            "Two runs with one seed differ. Draw random numbers from the argument `rng`, and "
            "keep state on self, not in the class or the module."
        )


def _check_resume(strategy: Composition, problem: Problem) -> None:
    uninterrupted, run = _start_run(strategy, problem), _start_run(strategy, problem)
    for count in (3, 40, 200, 200):
        if _record_trace(run, problem, count) != _record_trace(uninterrupted, problem, count):
            raise PartError("It continues differently after pickling. Keep all its state on self.")
        run = _copy_by_pickling(run)


def _copy_by_pickling[T](item: T) -> T:
    """Classes are not pickled by name, so they can be local to a test function."""
    classes: list[type] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if not isinstance(item, type):
                return None
            classes.append(item)
            return len(classes) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, index: int) -> type:
            return classes[index]

    Writer(file := io.BytesIO()).dump(item)
    loaded: T = Reader(io.BytesIO(file.getvalue())).load()
    return loaded


def _check_progress(hosts: list[Composition], problem: Problem, slot: str) -> None:
    first_distance, distances = problem.compute_distance(problem.options["x0"]), []
    for host in hosts:
        budget = BUDGET // POSTERIOR_DIVISOR if _fits_posterior(host) else BUDGET
        optimizer = _start_run(host, problem._replace(budget=budget), sigma0=0.3)
        while _record_trace(optimizer, problem, 20):
            if slot == PROPOSER and host.scheduled_parts[-2].label not in optimizer.result.strategy:
                raise PartError(f"It proposed no point on {problem.description}.")
            distances.append(problem.compute_distance(optimizer.result.x))
            # A layer may never use the loop, and a Pareto front has no mean.
            if optimizer.state.generation and optimizer.state.domain.objective_count == 1:
                distances[-1] = max(distances[-1], problem.compute_distance(optimizer.mean))
            if distances[-1] < REQUIRED_REDUCTION * first_distance:
                return
    raise PartError(
        f"On {problem.description} in {N} variables, the mean's squared distance to the solution "
        f"went from {first_distance:.3g} to {min(distances, default=first_distance):.3g}. It must "
        f"fall {1 / REQUIRED_REDUCTION:g}-fold in {budget} evaluations."
    )

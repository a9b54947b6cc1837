"""Describe the parts and phases that have run, and name the user's parts that have not."""

from collections import Counter

from esker.composition.composition import Composition, compose
from esker.composition.parts import format_part
from esker.composition.registry import registry
from esker.composition.schedule import DEFAULT_PHASES
from esker.search.builder import get_slot_of_key
from esker.search.loop_proposer import LoopProposer
from esker.search.run import Run
from esker_runtime.session.pending import PendingPoints

DEFAULT_STRATEGY = "esker.auto"


def describe_strategy(run: Run, pending: PendingPoints) -> str:
    """List the parts that are in use, and each phase that has run with its evaluation count."""
    counts, composition = count_evaluations(run, pending), run.scheduler.context.composition
    parts = {slot: composition.labels.get(slot) for slot in run.builder.layer_parts}
    parts |= _get_loop_labels(run)
    searches = {phase.slot for phase in run.scheduler.all_phases if not phase.is_supervising}
    inactive = {phase.slot for phase in run.scheduler.all_phases if not phase.is_started}
    slots = [slot for slot in registry.slots if parts.get(slot) and slot not in searches | inactive]
    labels = [f"{slot} {parts[slot]}" for slot in slots]
    entries = [label for label in labels if label not in counts]
    entries += [f"{label} ({n} evaluation{'s' * (n != 1)})" for label, n in counts.items()]
    return "; ".join(entries)


def describe_unused_parts(run: Run, pending: PendingPoints) -> list[str]:
    """Return sentences on the parts that the default strategy lacks, and that had no effect."""
    composition, counts = run.context.composition, count_evaluations(run, pending)
    phases, sentences = run.scheduler.all_phases, []
    loops = (phase for phase in phases if type(phase.part) is LoopProposer)
    if not run.builder.latest_loop and not any(phase.label in counts for phase in loops):
        labels = [
            f"{slot} {', '.join(format_part(slot, p) for p in composition.get_slot_parts(slot))}"
            for slot in find_custom_slots(composition)
            if not registry.slots[slot].is_layer and run.context.is_slot_active(slot)
        ]
        sentences += [
            f"These parts never ran, because the evolution strategy had not started: "
            f'{"; ".join(labels)}. To run it alone, pass schedule="evolution-strategy" to compose.'
        ] * bool(labels)
    default_labels = {entry.label for entry in compose(DEFAULT_STRATEGY).scheduled_parts}
    if composition.phases and all(p.proposer != DEFAULT_PHASES for p in composition.phases):
        default_labels = set()  # the user has listed each phase
    scheduled_slots = {entry.slot for entry in composition.scheduled_parts}
    labels = [
        phase.label
        for phase in run.scheduler.phases
        if not (
            phase.is_supervising or phase.is_started or phase.label in {*default_labels, *counts}
        )
    ] + [
        f"{slot} {composition.labels[slot]}"
        for slot in find_custom_slots(composition)
        if registry.slots[slot].hook == "propose_points"
        and not (slot in scheduled_slots or slot in run.builder.layer_parts)
    ]
    advice = "`esker show` prints the schedule and its conditions."
    return sentences + [f"These phases never ran: {'; '.join(labels)}. {advice}"] * bool(labels)


def find_custom_slots(composition: Composition) -> list[str]:
    """Return the filled slots whose parts differ from those of the default strategy."""
    default = compose(DEFAULT_STRATEGY).slots
    return [
        slot
        for slot, parts in composition.slots.items()
        if parts is not default.get(slot) and repr(parts) != repr(default.get(slot))
    ]


def count_evaluations(run: Run, pending: PendingPoints) -> Counter[str]:
    """By phase, in the order of their first results."""
    if run.plain_loop:  # it bypasses the scheduler's counts
        return +Counter({run.scheduler.phases[0].label: run.tracker.evaluation_count})
    counts = Counter(run.builder.evaluation_counts)
    counts.update(r.batch.phase.label for r in pending.result_routes.values() if r.batch)
    return counts


def _get_loop_labels(run: Run) -> dict[str, str]:
    """Return the formatted parts of each slot that the loop uses, except the terminators."""
    if (loop_search := run.builder.latest_loop) is None:
        return {}
    context, loop = run.scheduler.context, loop_search.loop
    labels: dict[str, str] = {}
    for key, part in loop.parts.items():
        if key not in loop.inactive_keys and (slot := get_slot_of_key(key)) != "terminator":
            if "." not in key:
                labels.setdefault(slot, context.composition.labels.get(slot, ""))
            else:
                label = format_part(slot, part)
                labels[slot] = f"{labels[slot]}, {label}" if slot in labels else label
    return labels

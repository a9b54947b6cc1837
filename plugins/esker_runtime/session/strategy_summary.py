"""Describe the parts and phases that have run, and name the user's parts that have not."""

from collections import Counter

from esker.composition.composition import Composition
from esker.composition.parts import format_part
from esker.composition.registry import registry
from esker.composition.schedule import DEFAULT_PHASES
from esker.composition.slots import PRESET, PROPOSER
from esker.search.builder import get_slot_of_key
from esker.search.run import Run
from esker_runtime.session.pending import PendingPoints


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
    entries += [
        f"{label} ({n} evaluation{'s' * (n != 1)})" if n > 0 else label  # a layer may have none
        for label, n in counts.items()
    ]
    return "; ".join(entries)


def describe_unused_parts(run: Run, pending: PendingPoints) -> list[str]:
    """Return sentences on the parts that differ from the nearest preset, and had no effect."""
    composition, counts = run.context.composition, count_evaluations(run, pending)
    phases, sentences = run.scheduler.all_phases, []
    presets = [entry.item for entry in registry.get_entries(PRESET).values()]
    preset = min(presets, key=lambda each: len(find_changed_slots(composition, each)))
    labels = {
        slot: f"{slot} {', '.join(format_part(slot, p) for p in composition.get_slot_parts(slot))}"
        for slot in find_changed_slots(composition, preset)
        if slot in composition.slots and run.context.is_slot_active(slot)
    }
    if composition.labels.get("noise") == getattr(composition.chooser, "noise", ""):
        labels.pop("noise", None)  # the default handler declares the noise to all phases
    loop_slots = [s for s in labels if registry.slots[s].order < registry.slots[PROPOSER].order]
    loops = (phase for phase in phases if getattr(phase.part, "runs_loop", False))
    if loop_slots and not (run.builder.latest_loop or any(p.label in counts for p in loops)):
        sentences.append(
            "These parts never ran, because the evolution strategy had not started: "
            f"{'; '.join(labels[slot] for slot in loop_slots)}. To run it alone, pass "
            'schedule="evolution-strategy" to compose.'
        )
    is_listed = composition.phases and all(p.proposer != DEFAULT_PHASES for p in composition.phases)
    preset_labels = [] if is_listed else [entry.label for entry in preset.scheduled_parts]
    # The phases of one slot belong to one part.
    used_slots = {phase.slot for phase in phases if phase.label in counts} - {PROPOSER}
    unused = [
        phase.label
        for phase in run.scheduler.phases
        if not (phase.is_supervising or phase.slot in used_slots)
        and phase.label not in (*preset_labels, *counts)
    ]
    known_slots = {*(e.slot for e in composition.scheduled_parts), *run.builder.layer_parts}
    unused += [
        label
        for slot, label in labels.items()
        if slot not in known_slots and slot not in loop_slots
    ]
    advice = "`esker show` prints the schedule and its conditions."
    return sentences + [f"These phases never ran: {'; '.join(unused)}. {advice}"] * bool(unused)


def find_changed_slots(composition: Composition, preset: Composition) -> list[str]:
    texts, preset_texts = composition.slot_texts, preset.slot_texts
    return [slot for slot in registry.slots if texts.get(slot) != preset_texts.get(slot)]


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

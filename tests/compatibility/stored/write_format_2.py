"""Write format-2.tar.xz: saved runs, stores, and the values that esker 0.2.0 reports for them.

Usage, with esker 0.2.0, in tests/: python -m compatibility.stored.write_format_2
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from esker_plugins.samplers import gaussian

import esker
from compatibility.stored.format_2_scenarios import CONTINUATION_COUNTS, SCENARIOS, evaluate_points
from compatibility.stored.scenarios import describe_optimizer, describe_result
from esker_runtime.storage.store import journal


def get_phase(optimizer):
    """Return the phase of `auto` that has issued the pending points."""
    builder = optimizer._session.run.builder
    layers = builder.layer_searches
    if getattr(layers.get("recommender"), "pending_estimate", None):
        return "estimate"
    for slot, name in ("polish", "polish"), ("sweep", "coordinates"), ("model", "model"):
        if phase := getattr(layers.get(slot), "phase", None):
            return "exploration" if name == "model" and phase.search._is_exploring() else name
    if getattr(layers.get("opening"), "phase", None):
        return "bfgs"
    return "restart" if builder.run_count > 1 else "evolution"


def advance_to_checkpoint(optimizer, scenario, write_snapshot):
    """Stop between ask and tell. The last quarter of the evaluations follows the last snapshot."""
    objective, concurrency = scenario.create_objective(), scenario.concurrency
    for fraction in 0.5, 0.75, 0.9, 1:
        count = fraction * scenario.evaluation_count - optimizer.result.nfev
        evaluate_points(optimizer, objective, count, concurrency)
        if fraction == 0.75:
            write_snapshot()
        elif scenario.edit_run and fraction < 1:
            scenario.edit_run(optimizer, objective)
    while True:
        assert not optimizer.done
        if concurrency or not optimizer.pending:
            optimizer.ask(concurrency and 1)
        if scenario.phase in (None, get_phase(optimizer)):
            break
        evaluate_points(optimizer, objective, 1, concurrency)
    if len(pending := optimizer.pending) > 2:  # a batch that is told in part
        optimizer.tell([point_id := min(pending)], [objective(pending[point_id])])


def record_losses(optimizer, scenario):
    """Return the loss now, and after each of `CONTINUATION_COUNTS` further evaluations."""
    objective, start, losses = scenario.create_objective(1), optimizer.result.nfev, []
    for count in 0, *CONTINUATION_COUNTS:
        remaining_count = start + count - optimizer.result.nfev
        evaluate_points(optimizer, objective, remaining_count, scenario.concurrency)
        losses.append(scenario.compute_loss(optimizer.result))
    return losses


def write_scenario(directory, name, scenario):
    """The "killed" store is a copy of the open one, so it has steps after its last snapshot."""
    store = directory / f"{name}.db"
    with esker.Optimizer(**scenario.options, store=store) as optimizer:
        observer = optimizer._session.observers[-1]
        advance_to_checkpoint(optimizer, scenario, observer.write_snapshot)
        with observer.db.journal_mode.mutex:
            observer.db.journal_mode.disable_wal()
            shutil.copy(store, directory / f"{name}-killed.db")
        optimizer.save(directory / f"{name}-with-store.esker")
        expected = describe_optimizer(optimizer)
    expected["store"] = describe_result(esker.read_store(store))

    optimizer = esker.Optimizer(**scenario.options)
    advance_to_checkpoint(optimizer, scenario, lambda: None)
    optimizer.save(directory / f"{name}.esker")
    expected["saved"] = describe_optimizer(optimizer)
    return expected | {"losses": record_losses(optimizer, scenario)}


def main():
    journal.MIN_CHECKPOINT_INTERVAL_SECONDS = 1e9
    gaussian.BUFFER_SIZE = 64  # the default buffer of random numbers would add 130 kB to each file
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        expected = {name: write_scenario(directory, name, s) for name, s in SCENARIOS.items()}
        text = json.dumps(expected, default=lambda array: np.asarray(array).tolist())
        (directory / "expected.json").write_text(text, encoding="utf-8")
        with tarfile.open(Path(__file__).with_name("format-2.tar.xz"), "w:xz", preset=9) as archive:
            for path in sorted(directory.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main()

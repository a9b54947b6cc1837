"""Write format-1.tar.xz: saved runs, stores, and the values that esker 0.1.0 reports for them.

Usage, with esker 0.1.0 on Python 3.12: python tests/compatibility/stored/write_format_1.py
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from esker_plugins.samplers import gaussian
from esker_plugins.store import journal
from scenarios import SCENARIOS, describe_optimizer, describe_result

import esker


def advance_to_checkpoint(optimizer, scenario):
    objective = scenario.make_objective()
    while not scenario.is_at_checkpoint(optimizer):
        assert not optimizer.done
        points = optimizer.ask()
        optimizer.tell(points, [objective(x) for x in points])
    if scenario.has_pending_points:
        points = optimizer.ask(optimizer.popsize + 2)
        optimizer.tell(optimizer.asked[:2], [objective(x) for x in points[:2]])


def write_scenario(directory, name, scenario):
    """The "killed" store is a copy of the open one, so it has steps after its last snapshot."""
    store = directory / f"{name}.db"
    with esker.Optimizer(**scenario.options, store=store) as optimizer:
        advance_to_checkpoint(optimizer, scenario)
        optimizer.save(directory / f"{name}.esker")
        optimizer.journal.db("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copy(store, directory / f"{name}-killed.db")
        expected = describe_optimizer(optimizer)
        categories = getattr(optimizer.parts.get("categories"), "options", None)
        expected["probabilities"] = categories and categories.q
    expected["store"] = describe_result(esker.read_store(store))
    return expected


def main():
    journal.SHORTEST_PAUSE = 0.02
    gaussian.BLOCK = 64  # the default buffer of random numbers would add 130 kB to each file
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        expected = {name: write_scenario(directory, name, s) for name, s in SCENARIOS.items()}
        text = json.dumps(expected, default=lambda array: np.asarray(array).tolist())
        (directory / "expected.json").write_text(text, encoding="utf-8")
        with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz", preset=9) as archive:
            for path in sorted(directory.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main()

"""Seeded runs ask for the recorded points, so a refactoring cannot change an algorithm."""

import json

import pytest

from compatibility import traces
from esker.composition.registry import BUILTIN_PACKAGE, registry

RECORDED = json.loads(traces.RECORDED_PATH.read_text(encoding="utf-8"))


@pytest.mark.parametrize("strategy", traces.STRATEGIES)
def test_seeded_run_matches_recorded_trace(strategy):
    checksums = {
        problem: traces.compute_checksum(strategy, problem) for problem in RECORDED[strategy]
    }
    assert checksums == pytest.approx(RECORDED[strategy], rel=1e-3, abs=1e-3)


def test_every_preset_has_a_trace():
    presets = registry.get_entries("preset").items()
    names = {name for name, entry in presets if entry.origin == BUILTIN_PACKAGE}
    assert names - RECORDED.keys() == {"bayesian"}  # its Markov chain amplifies rounding errors

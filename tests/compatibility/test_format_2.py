"""Files of esker 0.2.0 open whole and continue, also when their exact state is unusable."""

import contextlib
import io
import json
import math
import shutil
import sqlite3
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import esker
from compatibility.stored import write_batches
from compatibility.stored.format_2_scenarios import (
    CONTINUATION_COUNTS,
    SCENARIOS,
    evaluate_points,
)
from compatibility.stored.scenarios import describe_optimizer, describe_result, make_rosenbrock
from compatibility.test_format_1 import assert_matches

SUFFIXES = [".esker", "-with-store.esker", ".db", "-killed.db"]


def retire_kinds(node):
    node[1] = f"retired.{node[1]}"


def outdate_versions(node):
    node[2] -= 1


def edit_checkpoint(data, edit_object):
    """Apply `edit_object` to each ["object", kind, version, state], as a later release would."""

    def visit(node):
        if isinstance(node, list) and len(node) == 4 and node[0] == "object":
            edit_object(node)
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, list | dict):
                visit(child)

    with zipfile.ZipFile(io.BytesIO(data)) as original:
        document, arrays = json.loads(original.read("run.json")), original.read("arrays")
    visit(document["state"])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as edited:
        edited.writestr("run.json", json.dumps(document))
        edited.writestr("arrays", arrays)
    return file.getvalue()


def edit_file(path, edit_object):
    if path.suffix == ".esker":
        path.write_bytes(edit_checkpoint(path.read_bytes(), edit_object))
        return
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        ((data,),) = connection.execute("SELECT data FROM blobs WHERE name = 'snapshot'")
        edited = edit_checkpoint(data, edit_object)
        connection.execute("UPDATE blobs SET data = ? WHERE name = 'snapshot'", [edited])


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-2")
    with tarfile.open(Path(__file__).parent / "stored" / "format-2.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected_values(archive_directory):
    return json.loads((archive_directory / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def open_fixture(archive_directory, tmp_path):
    def open_copy(name, suffix, edit_object=None):
        path = Path(shutil.copy(archive_directory / f"{name}{suffix}", tmp_path))
        options = SCENARIOS[name].options
        if edit_object:
            edit_file(path, edit_object)
        if path.suffix == ".db":
            return esker.Optimizer(**options, store=path)
        strategy = options["strategy"] if name == "third-party-part" else None
        return esker.Optimizer.load(path, strategy=strategy, constraints=options.get("constraints"))

    return open_copy


@pytest.mark.parametrize("name", SCENARIOS)
def test_fixture_opens_with_expected_values(name, open_fixture, expected_values):
    for suffix in SUFFIXES:
        expected = expected_values[name]["saved"] if suffix == ".esker" else expected_values[name]
        for edit_object in None, retire_kinds, outdate_versions:
            with open_fixture(name, suffix, edit_object) as optimizer:
                actual = describe_optimizer(optimizer)
            keys = list(expected["result"])
            if suffix == "-killed.db":  # a replay repeats the rest only on the same machine
                keys = ["nfev", "failures", "seed"]
                keys += [] if SCENARIOS[name].noise else ["x", "fun", "constraints", "info"]
            assert_matches(actual["pending"], expected["pending"], suffix)
            for key in keys:
                assert_matches(actual["result"][key], expected["result"][key], f"{suffix} {key}")


@pytest.mark.parametrize("name", SCENARIOS)
def test_reading_does_not_modify_a_store(name, archive_directory, expected_values):
    for suffix in ".db", "-killed.db":
        path = archive_directory / f"{name}{suffix}"
        original_bytes, expected = path.read_bytes(), expected_values[name]["store"]
        result = esker.read_store(path)
        assert np.count_nonzero(result.evaluations["id"] >= 0) == result.nfev == expected["nfev"]
        if suffix == ".db":
            assert_matches(describe_result(result), expected)
        assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("suffix", "edit_object"), [(".esker", retire_kinds), ("-killed.db", outdate_versions)]
)
@pytest.mark.parametrize("name", SCENARIOS)
def test_rebuilt_run_keeps_up_with_an_exact_resume(
    name, suffix, edit_object, open_fixture, expected_values
):
    """It has 70% of the gain of 100 evaluations within 300, and `auto` that of 30 within 100."""
    scenario, (loss, *exact_losses) = SCENARIOS[name], expected_values[name]["losses"]
    objective, goals = (
        scenario.create_objective(1),
        zip(CONTINUATION_COUNTS[1:], exact_losses[:-1], strict=True),
    )
    with open_fixture(name, suffix, edit_object) as optimizer:
        start = optimizer.result.nfev
        for count, exact_loss in list(goals)[0 if name.startswith("auto") else 1 :]:
            remaining_count = start + count - optimizer.result.nfev
            evaluate_points(optimizer, objective, remaining_count, scenario.concurrency)
            gain = max(0, loss - exact_loss) if loss < math.inf else 0
            # Under noise, the recommendation's loss is a random variable of this size.
            tolerance = 0.5 * scenario.noise + 1e-3 * abs(exact_loss) + 1e-12
            assert scenario.compute_loss(optimizer.result) <= exact_loss + 0.3 * gain + tolerance
        assert optimizer.result.success


@pytest.mark.parametrize("name", ["auto-trust-region", "auto-finite-space", "auto-async"])
def test_rebuilt_run_repeats_no_stored_point(name, open_fixture):
    with open_fixture(name, "-killed.db", retire_kinds) as optimizer:
        evaluate_points(optimizer, SCENARIOS[name].create_objective(), 25, 3)
        table = optimizer.result.evaluations
    points = table[list(table.dtype.names[1:4])].tolist()
    assert len(points) - len(set(points)) <= 3  # the probes for noise before and after


def test_rebuilt_saved_run_can_still_be_corrected(open_fixture):
    optimizer = open_fixture("cma-simulator", ".esker", retire_kinds)
    before = optimizer.result
    optimizer.correct(0, esker.Evaluation(math.nan))
    assert (optimizer.result.fun, optimizer.result.info) == (before.fun, before.info)


@pytest.mark.parametrize("name", ["run.esker", "run.db"])
@pytest.mark.parametrize("seed", range(3))
def test_current_run_with_one_outdated_part_is_rebuilt(seed, name, tmp_path):
    def outdate_model(node):
        node[2] -= node[1].startswith("model")

    path, objective = tmp_path / name, make_rosenbrock()
    options = {"x0": np.zeros(4), "seed": seed, "store": path if name == "run.db" else None}
    with esker.Optimizer(**options) as optimizer:
        evaluate_points(optimizer, objective, 60)
        optimizer.save(tmp_path / "run.esker")
    exact = esker.Optimizer.load(tmp_path / "run.esker")
    before = exact.result.fun
    edit_file(path, outdate_model)
    with esker.Optimizer(**options) if options["store"] else esker.Optimizer.load(path) as rebuilt:
        evaluate_points(exact, objective, 60)
        evaluate_points(rebuilt, objective, 90)
        assert rebuilt.result.fun < max(exact.result.fun, 1e-6) < before


@pytest.mark.parametrize("preset", write_batches.PRESETS)
def test_saved_batch_opens_and_continues(preset, tmp_path):
    """A batch has no record to be rebuilt from, so a change to its kinds needs a migration."""
    with zipfile.ZipFile(write_batches.ARCHIVE_PATH) as archive:
        batch = esker.BatchOptimizer.load(archive.extract(preset, tmp_path))
    before = batch.result
    assert (before.nit == write_batches.GENERATION_COUNT).all()
    write_batches.advance_batch(batch, 30)
    assert (batch.result.fun < before.fun).all()

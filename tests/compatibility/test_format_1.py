"""Files of esker 0.1.0 open with all that a user could see, and their runs continue."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import esker
from compatibility.stored.scenarios import SCENARIOS, describe_optimizer, describe_result
from esker_runtime.storage.migrations import format_1
from support import run_batches

FIXTURE_DIRECTORY = Path(__file__).parent / "stored"
SUFFIXES = [".esker", ".db", "-killed.db"]


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(FIXTURE_DIRECTORY / "format-1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected_values(archive_directory):
    return json.loads((archive_directory / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def open_fixture(archive_directory, tmp_path):
    def open_copy(name, suffix):
        path = shutil.copy(archive_directory / f"{name}{suffix}", tmp_path)
        options = SCENARIOS[name].options
        if suffix != ".esker":
            return esker.Optimizer(**options, store=path)
        strategy = options["strategy"] if name == "third-party-part" else None
        return esker.Optimizer.load(path, strategy=strategy, constraints=options.get("constraints"))

    return open_copy


def assert_matches(actual, expected, path=""):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{path}/{key}")
    elif np.asarray(expected).dtype.kind == "f":
        scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12 * scale, err_msg=path)
    else:
        assert np.asarray(actual).tolist() == expected, path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", SCENARIOS)
def test_fixture_opens_with_expected_values(name, suffix, open_fixture, expected_values):
    expected = expected_values[name]
    with open_fixture(name, suffix) as optimizer:
        actual = describe_optimizer(optimizer)
        if suffix == "-killed.db":  # its distribution and history are those of its last snapshot
            assert_matches(actual["pending"], expected["pending"])
            incumbent_keys = ["x", "fun", "constraints", "info"]  # under noise, an estimate
            for key in ["nfev", "failures", "seed", *([] if "noise" in name else incumbent_keys)]:
                assert_matches(actual["result"][key], expected["result"][key], key)
            return
        assert_matches(actual, {key: expected[key] for key in actual})
        if expected["probabilities"]:
            assert_matches(optimizer.parts["categories"].probabilities, expected["probabilities"])
        strategy = esker.compose(SCENARIOS[name].options["strategy"])
        for slot in strategy.labels.keys() & format_1.SLOTS:
            assert optimizer.strategy.labels[slot] == strategy.labels[slot]
        assert optimizer.strategy.model is None  # a stored run keeps the parts that it had


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
@pytest.mark.parametrize("name", SCENARIOS)
def test_reading_does_not_modify_a_store(name, suffix, archive_directory, expected_values):
    path = archive_directory / f"{name}{suffix}"
    original_bytes, expected = path.read_bytes(), expected_values[name]["store"]
    result = esker.read_store(path)
    assert len(result.evaluations) == result.nfev == expected["nfev"]
    if suffix == ".db":
        assert_matches(describe_result(result), expected)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", SCENARIOS)
def test_run_continues_and_improves(name, suffix, open_fixture):
    objective, is_noisy = SCENARIOS[name].make_objective(), "noise" in name
    with open_fixture(name, suffix) as optimizer:
        before, pending = optimizer.result, optimizer.pending
        optimizer.tell(list(pending), [objective(x) for x in pending.values()])
        evaluation_count = before.nfev + len(pending)
        new_points = []
        while not optimizer.done and len(new_points) < 300:
            points = optimizer.ask()
            assert pending.keys().isdisjoint(optimizer.asked)
            optimizer.tell(points, [objective(x) for x in points])
            new_points.extend(points)
        after = optimizer.result
        assert after.nfev == evaluation_count + len(new_points)
        assert len(new_points) > 0 and not optimizer.pending
        if suffix != ".esker":
            assert len(set(after.evaluations["id"])) == len(after.evaluations) == after.nfev
    if is_noisy:
        assert np.sum((after.x - 0.5) ** 2) < 0.2
        return
    known_points = [np.asarray(x).tolist() for x in (before.x, *pending.values())]
    repeat_count = sum(np.asarray(x).tolist() in known_points for x in new_points[:10])
    assert repeat_count <= (2 if "auto" in name else 0)  # "auto" checks the incumbent for noise
    sign = -1 if SCENARIOS[name].options.get("maximize") else 1
    if before.nfev and before.success:
        assert sign * after.fun <= sign * before.fun
        # A local minimum may be hard to leave, and a global one cannot be improved.
        assert after.fun != before.fun or "restart" in name or abs(before.fun) < 1e-9
    assert after.success


@pytest.mark.parametrize("name", SCENARIOS)
def test_converted_run_is_saved_exactly(name, open_fixture, tmp_path):
    optimizer, options = open_fixture(name, ".esker"), SCENARIOS[name].options
    optimizer.save(tmp_path / "converted")
    loaded = esker.Optimizer.load(
        tmp_path / "converted", strategy=options["strategy"], constraints=options.get("constraints")
    )
    points = [
        run_batches(each, SCENARIOS[name].make_objective(), 3) for each in (optimizer, loaded)
    ]
    assert points[0].tolist() == points[1].tolist()


def test_evaluated_rows_of_an_incomplete_batch_join_the_next_ranking(open_fixture):
    optimizer = open_fixture("cma-pending", ".esker")
    run_batches(optimizer, lambda x: 1e9, 1)
    assert len(ranked := optimizer.state.history[-1]) == optimizer.popsize + 2
    assert np.count_nonzero(ranked < 1e9) == 2


def test_low_rank_model_survives_the_next_update(open_fixture):
    optimizer = open_fixture("lm-ma-es", ".esker")
    vector_count = len(optimizer.state.model.vectors)
    run_batches(optimizer, SCENARIOS["lm-ma-es"].make_objective(), 1)
    assert len(optimizer.state.model.vectors) >= vector_count > 1


@pytest.mark.parametrize(
    ("name", "message"), [("third-party-part", "strategy="), ("auto-constraints", "constraints=")]
)
def test_missing_argument_is_named(name, message, archive_directory):
    with pytest.raises(esker.InputError, match=message):
        esker.Optimizer.load(archive_directory / f"{name}.esker")


def rewrite_saved_run(source, destination, old_text, new_text):
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(destination, "w") as edited:
        text = original.read("run.json").decode()
        assert old_text in text
        edited.writestr("run.json", text.replace(old_text, new_text))
        edited.writestr("arrays", original.read("arrays"))
    return destination


def test_stored_attribute_cannot_shadow_a_method(archive_directory, tmp_path):
    source = archive_directory / "third-party-part.esker"
    path = rewrite_saved_run(source, tmp_path / "run", '"growth"', '"update_step_size"')
    strategy = SCENARIOS["third-party-part"].options["strategy"]
    assert callable(
        esker.Optimizer.load(path, strategy=strategy).parts["step_size"].update_step_size
    )


@pytest.mark.parametrize(
    "old_text",
    [
        '"esker_plugins.boundaries.transform", "SmoothTransform"',
        '"esker_plugins.models.dense", "Dense"',
    ],
)
def test_foreign_class_in_a_complete_file_is_rejected(old_text, archive_directory, tmp_path):
    new_text = '"zipfile", "ZipFile"'
    path = rewrite_saved_run(
        archive_directory / "cma-pending.esker", tmp_path / "run", old_text, new_text
    )
    with pytest.raises(esker.InputError, match="not registered"):
        esker.Optimizer.load(path)


def test_strategy_is_compared_only_in_the_slots_of_format_1(archive_directory, tmp_path):
    """Version 0.1.0 described a variant of one preset as changes to whichever was nearest."""
    store = shutil.copy(archive_directory / "cma-pending.db", tmp_path)
    cma = esker.compose("cma")
    variant = esker.compose("auto", **{slot: cma.slots.get(slot) for slot in format_1.SLOTS})
    options = SCENARIOS["cma-pending"].options | {"store": store}
    with esker.Optimizer(**options | {"strategy": variant}) as optimizer:
        assert optimizer.pending
    with pytest.raises(esker.InputError, match="its strategy"):
        esker.Optimizer(**options | {"strategy": "auto"})


def test_older_saved_run_continues():
    optimizer = esker.Optimizer.load(FIXTURE_DIRECTORY / "format-1.esker")
    assert optimizer.result.nfev > 50
    while not optimizer.done:
        run_batches(optimizer, lambda x: abs(x - 1).sum(), 1)
    assert optimizer.result.nfev == 2000 and optimizer.result.fun < 1e-8


def test_older_store_continues(command, tmp_path):
    store = shutil.copy(FIXTURE_DIRECTORY / "format-1.db", tmp_path)
    before = esker.read_store(store)
    assert (before.nfev, before.failures, len(before.evaluations)) == (40, 1, 40)
    assert before.fun == before.evaluations["value"][before.evaluations["violation"] == 0].min()
    assert before.history["names"].tolist() == ["rate", "layers"]
    Path("results.csv").write_text("id,value,stress\n40,-5,1\n")
    assert command(f"tell {store} results.csv")[0] == command(f"ask {store}")[0] == 0
    assert esker.read_store(store).fun == -5

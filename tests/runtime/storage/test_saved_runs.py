"""Saved runs continue bit for bit, and loading one runs no code from the file."""

import dataclasses
import json
import re
import sys
import zipfile
from typing import NamedTuple

import numpy as np
import pytest

import esker
from esker import Choice, Float, InputError, Int, Optimizer
from esker.composition.registry import registry
from esker.schema import SCHEMAS
from esker_runtime.storage.kinds import get_schemas
from support import make_sphere, run_batches

PRESETS = [
    name
    for name in registry.get_entries("preset")
    if "multiobjective" not in esker.compose(name).slots
]

FINALIZED_OBJECTS = []


class PlainRule:
    def __init__(self, growth=1.1):
        self.growth = growth

    @esker.hookimpl
    def start(self):
        self.best = np.inf

    @esker.hookimpl
    def update_step_size(self, sigma, values, rng):
        is_better, self.best = values[0] < self.best, min(self.best, values[0])
        return sigma * (self.growth if is_better else rng.uniform(0.7, 1))


@dataclasses.dataclass
class DataclassRule(PlainRule):
    growth: float = 1.2


@dataclasses.dataclass(slots=True)
class SlottedDataclassRule:
    growth: float = 1.3
    best: float = np.inf
    update_step_size = PlainRule.update_step_size


class SlottedRule:
    __slots__ = ("best",)
    growth, start, update_step_size = 1.05, PlainRule.start, PlainRule.update_step_size


class Sample(NamedTuple):
    generation: int
    value: float


class SampleLog:
    def __init__(self):
        self.samples = []


class RuleWithHelpers:
    @esker.hookimpl
    def start(self):
        self.log = SampleLog()

    @esker.hookimpl
    def update_step_size(self, sigma, values, generation):
        self.log.samples.append(Sample(generation, float(values[0])))
        return sigma * (1.1 if values[0] <= min(s.value for s in self.log.samples) else 0.8)


class PeriodicRestartSearch:
    stop = None

    def __init__(self, inner):
        self.inner, self.search, self.batch_count = inner, inner(), 0

    def ask(self):
        return self.search.ask()

    def tell(self, evaluations):
        self.search.tell(evaluations)
        self.batch_count += 1
        if self.batch_count % 4 == 0:
            self.search = self.inner(mean=self.inner.rng.normal(size=3))


class PeriodicRestarts:
    @esker.hookimpl
    def wrap_search(self, inner):
        return PeriodicRestartSearch(inner)


class ClassWithFinalizer:
    def __del__(self):
        FINALIZED_OBJECTS.append("finalized")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.esker"


def save_and_load(optimizer, path, **arguments):
    optimizer.save(path)
    return Optimizer.load(path, **arguments)


def create_optimizer(strategy="cma", **parts):
    optimizer = Optimizer([2, 2, 2], 1, strategy=esker.compose(strategy, **parts), seed=1)
    run_batches(optimizer, make_sphere(0.5), 6)
    return optimizer


def write_document(path, document, arrays=bytes(8)):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("run.json", json.dumps(document))
        archive.writestr("arrays", arrays)


def edit_objects(path, name, edit):
    """Call `edit` on each encoded object whose kind or label is `name`."""
    with zipfile.ZipFile(path) as archive:
        document, arrays = json.loads(archive.read("run.json")), archive.read("arrays")
    stack, matches = [document["state"]], []
    while stack:
        if isinstance(item := stack.pop(), list) and item[:2] in (
            ["object", name],
            ["plugin", name],
        ):
            matches.append(item)
        if isinstance(item, list | dict):
            stack.extend(item.values() if isinstance(item, dict) else item)
    assert matches
    for item in matches:
        edit(item)
    write_document(path, document, arrays)


def list_strategies():
    yield from PRESETS
    for slot in [slot for slot in registry.slots if slot != "multiobjective"]:
        for name in registry.get_entries(slot):
            try:
                yield pytest.param(esker.compose("cma", **{slot: name}), id=f"{slot}-{name}")
            except esker.CompositionError:
                continue


@pytest.mark.parametrize("strategy", list(list_strategies()))
def test_every_part_resumes_bit_for_bit(strategy, path):
    def objective(p):
        value = (p["a"] - 1) ** 2 + (p["b"] * p["a"]) ** 2 + abs(p["k"]) + len(p["c"])
        return esker.Evaluation(value, 0.5 - p["b"])

    space = {"a": Float(-3, 3), "b": Float(0.1, 9, True), "k": Int(-5, 9), "c": Choice(["", "x"])}
    optimizer = Optimizer(space=space, strategy=strategy, seed=1, budget=3000)
    for batch_count in (0, 10):
        run_batches(optimizer, objective, batch_count)
        loaded = save_and_load(optimizer, path)
        expected = run_batches(optimizer, objective, 4).tolist()
        assert run_batches(loaded, objective, 4).tolist() == expected
        assert repr(loaded.result) == repr(optimizer.result)


@pytest.mark.parametrize("noise_level", [0, 0.1])
@pytest.mark.parametrize("bounds", [None, (-4, 5)])
def test_every_phase_of_auto_resumes_bit_for_bit(bounds, noise_level, path):
    def objective(x):
        value = np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x))) + x[0] * x[1]
        return value + noise_level * rng.normal()

    def run_to_end(is_reloaded):
        optimizer = Optimizer([2, 2], 1, bounds=bounds, seed=1, budget=600)
        while not optimizer.done:
            run_batches(optimizer, objective, 7)
            optimizer.ask(1)
            optimizer = save_and_load(optimizer, path) if is_reloaded else optimizer
            optimizer.tell(
                list(optimizer.pending), list(map(objective, optimizer.pending.values()))
            )
        return repr(optimizer.result), repr(optimizer.result.history)

    rng = np.random.default_rng(0)
    expected = run_to_end(is_reloaded=False)
    rng = np.random.default_rng(0)
    assert run_to_end(is_reloaded=True) == expected


@pytest.mark.parametrize(
    "parts",
    [
        {"step_size": PlainRule(1.4)},
        {"step_size": DataclassRule()},
        {"step_size": SlottedDataclassRule()},
        {"step_size": SlottedRule()},
        {"step_size": RuleWithHelpers()},
        {"restart": PeriodicRestarts()},
    ],
    ids=lambda parts: type(*parts.values()).__name__,
)
def test_third_party_part_resumes_bit_for_bit(parts, path):
    optimizer = create_optimizer(**parts)
    loaded = save_and_load(optimizer, path, strategy=optimizer.strategy)
    expected = run_batches(optimizer, make_sphere(0.5), 9).tolist()
    assert run_batches(loaded, make_sphere(0.5), 9).tolist() == expected


def test_registered_part_needs_no_strategy_argument(path, scratch_registry):
    esker.register("plain", PlainRule)
    optimizer = create_optimizer(step_size={"name": "plain", "growth": 1.5})
    loaded = save_and_load(optimizer, path)
    expected = run_batches(optimizer, make_sphere(0.5), 5).tolist()
    assert run_batches(loaded, make_sphere(0.5), 5).tolist() == expected


def test_unserializable_arguments_must_be_passed_again(path):
    class Clip:
        @esker.hookimpl
        def handle_boundary(self, x, lower, upper):
            return np.clip(x, lower, upper)

    arguments = {
        "strategy": esker.compose("cma", boundary=Clip()),
        "constraints": lambda p: -p["a"],
        "space": {"a": Float(-1, 1), "f": Choice([abs, np.sin])},
    }
    run_batches(optimizer := Optimizer(**arguments), lambda p: p["f"](p["a"]), 3)
    for name in arguments:
        with pytest.raises(InputError, match=f"{name}="):
            save_and_load(optimizer, path, **{k: v for k, v in arguments.items() if k != name})
    assert save_and_load(optimizer, path, **arguments).ask() == optimizer.ask()


def test_unserializable_state_leaves_the_previous_file(path):
    optimizer = create_optimizer(step_size=PlainRule())
    optimizer.save(path)
    original_bytes = path.read_bytes()
    optimizer.parts["step_size"].callback = print
    with pytest.raises(InputError, match="not serializable"):
        optimizer.save(path)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    "edit", [lambda item: item[3].update(sample=1), lambda item: item[3].pop("stop")]
)
def test_run_with_unknown_or_missing_key_is_rebuilt(edit, path):
    (optimizer := create_optimizer()).save(path)
    edit_objects(path, "kernel.loop", edit)
    loaded = Optimizer.load(path)
    assert repr(loaded.result) == repr(optimizer.result)
    assert np.allclose(loaded.mean, optimizer.mean) and len(loaded.ask())


@pytest.mark.parametrize("name", ["update_step_size", "__class__", "__dict__"])
def test_attribute_cannot_shadow_a_method(name, path):
    (optimizer := create_optimizer(step_size=PlainRule())).save(path)
    edit_objects(path, "PlainRule", lambda item: item[2].update({name: 1}))
    with pytest.raises(InputError, match="would replace"):
        Optimizer.load(path, strategy=optimizer.strategy)


@pytest.mark.parametrize("label", ["ClassWithFinalizer", "Optimizer", "this.s", "zipfile.ZipFile"])
def test_label_cannot_select_another_class(label, path):
    (optimizer := create_optimizer(step_size=PlainRule())).save(path)
    edit_objects(path, "PlainRule", lambda item: item.__setitem__(1, label))
    loaded = Optimizer.load(path, strategy=optimizer.strategy)
    assert type(loaded.parts["step_size"]) is PlainRule
    assert not FINALIZED_OBJECTS and "this" not in sys.modules


@pytest.mark.parametrize(
    "run",
    [
        ["object", "this", "s", ["tuple"], None, None],
        ["object", __name__, "ClassWithFinalizer", ["tuple"], None, None],
        ["object", "esker_plugins.pools.shipping", "Arrival", ["tuple"], None, None],
        [
            "object",
            "esker.optimizer",
            "Optimizer",
            ["tuple"],
            ["dict", "update", 1],
            ["dict", 1, 2],
        ],
        ["array", "|O", [1], "C", 0, True],
    ],
)
def test_format_1_file_cannot_create_objects(run, path):
    write_document(path, {"format": 1, "run": run})
    with pytest.raises(InputError, match="damaged"):
        Optimizer.load(path, strategy=esker.compose("cma", step_size=PlainRule()))
    assert not FINALIZED_OBJECTS and "this" not in sys.modules


@pytest.mark.parametrize("preset", PRESETS)
def test_outdated_kind_continues_from_the_distribution(preset, path, monkeypatch):
    optimizer, objective = create_optimizer(preset), make_sphere(0.5)
    points = optimizer.ask(optimizer.popsize + 1)
    optimizer.tell(optimizer.asked[:1], [objective(points[0])])
    optimizer.save(path)
    monkeypatch.setitem(SCHEMAS, "kernel.loop", SCHEMAS["kernel.loop"]._replace(version=2))
    loaded = Optimizer.load(path)
    assert repr((loaded.result, loaded.pending)) == repr((optimizer.result, optimizer.pending))
    for name in ("mean", "sigma", "popsize"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(optimizer, name), atol=1e-12)
    # The record has no form for a rank-one model, which keeps only its variances.
    select = np.diag if preset == "cr-fm-nes" else np.asarray
    np.testing.assert_allclose(select(loaded.covariance), select(optimizer.covariance), atol=1e-12)
    loaded.tell(list(loaded.pending), list(map(objective, loaded.pending.values())))
    run_batches(loaded, objective, 30)
    assert loaded.result.fun < max(optimizer.result.fun, 1e-12)


def test_newer_format_or_kind_asks_for_an_upgrade(path):
    create_optimizer().save(path)
    edit_objects(path, "kernel.loop", lambda item: item.__setitem__(2, 99))
    with pytest.raises(InputError, match="Upgrade"):
        Optimizer.load(path)
    write_document(path, {"format": 99})
    with pytest.raises(InputError, match="Upgrade"):
        Optimizer.load(path)


@pytest.mark.parametrize("preset", PRESETS)
def test_file_contains_no_module_or_class_name(preset, path):
    create_optimizer(preset).save(path)
    with zipfile.ZipFile(path) as archive:
        strings = set(re.findall(r'"([\w.]+)"', archive.read("run.json").decode()))
    class_names = {schema.cls.__name__ for schema in get_schemas().values()}
    assert not [text for text in strings if "esker" in text or class_names & {*text.split(".")}]


def test_damaged_or_missing_file_is_reported(path):
    Optimizer([0, 0]).save(path)
    path.write_bytes(path.read_bytes().replace(b"sigma", b"sigmb"))
    with pytest.raises(InputError, match="damaged"):
        Optimizer.load(path)
    with pytest.raises(InputError, match="No such file"):
        Optimizer.load(path.with_name("other"))


class CallableObjective:
    """A class in the module of a part, such as one that runs the command in its attribute."""

    def __call__(self, *arguments, **options):
        raise AssertionError("the file selected this call")


def test_file_cannot_put_a_callable_class_into_a_builtin_part(path):
    (optimizer := create_optimizer(step_size=PlainRule(), chooser="by-facts")).save(path)

    def replace_context(item):
        if (context := item[3]["context"])[0] == "object":
            context[:3] = "plugin", "CallableObjective"

    edit_objects(path, "kernel.run", replace_context)
    with pytest.raises(InputError, match="holds the callable"):
        Optimizer.load(path, strategy=optimizer.strategy)


@pytest.mark.parametrize("name", ["run.esker", "run.db"])
def test_unserializable_entry_of_info_leaves_the_others(name, tmp_path):
    path, info = (
        tmp_path / name,
        {"stress": 3.5, "mesh": object(), "solver": {"log": print, "n": 4}},
    )
    options = {"x0": [1, 1], "seed": 1, "store": path if name == "run.db" else None}
    with esker.Optimizer(**options) as optimizer:
        optimizer.tell(optimizer.ask(1), [esker.Evaluation(1.0, info=info)])
        optimizer.save(tmp_path / "run.esker")
    with esker.Optimizer(**options) if options["store"] else esker.Optimizer.load(path) as resumed:
        assert resumed.result.info == {"stress": 3.5, "solver": {"n": 4}}

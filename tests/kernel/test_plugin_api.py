"""The API for plugin authors: checks, names, files and packages."""

import dataclasses
import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import esker
from esker import Composition, compose, hookimpl
from esker.composition.registry import registry
from esker_plugins.evolution.samplers.gaussian import Gaussian
from esker_plugins.functions import rosenbrock
from support import run_batches

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "esker-example-plugin"


def create_part(**methods):
    return type("CustomPart", (), {name: hookimpl(method) for name, method in methods.items()})()


def store_generator(self):
    self.numbers = (0.9 for _ in itertools.count())


class LosesStateWhenPickled:
    factor = 1.0

    @hookimpl
    def update_step_size(self, sigma):
        self.factor *= 0.999
        return sigma * self.factor

    def __reduce_ex__(self, protocol):
        return type(self), ()


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (
            create_part(sample=lambda self, rng, n, popsize: rng.normal(size=(n, popsize))),
            r"shape \(8, 4\)",
        ),
        (create_part(update_mean=lambda self, mean: mean * np.nan), "finite"),
        (create_part(update_step_size=lambda self, sigma: None), "positive, finite"),
        (create_part(select=lambda self: [1, 1]), "shape"),
        (create_part(terminate=lambda self: "stop"), "esker.Stop"),
        (
            create_part(handle_boundary=lambda self, x, lower, upper: x.clip(lower, upper, out=x)),
            "modified its input",
        ),
        (
            create_part(handle_boundary=lambda self, x, lower: np.maximum(x, lower)),
            "within the bounds",
        ),
        (create_part(handle_boundary=lambda self, x: abs(3 - abs(x - 3) + 1) - 1), "bounds"),
        (
            create_part(update_step_size=lambda self, sigma: sigma * random.uniform(0.9, 1)),
            "deterministic",
        ),
        (
            create_part(
                start=store_generator,
                update_step_size=lambda self, sigma: sigma * next(self.numbers),
            ),
            "resume",
        ),
        (LosesStateWhenPickled(), "after pickling"),
        (create_part(update_mean=lambda self, mean: mean), "no progress"),
        (create_part(update_step_size=lambda self, sigma: sigma / 10), "no progress"),
        (create_part(update_step_size=lambda self: 1 / 0), "ZeroDivisionError"),
    ],
)
def test_check_part_detects_each_contract_violation(broken, message):
    with pytest.raises(esker.PartError, match=message):
        esker.testing.check_part(broken)


@pytest.mark.parametrize("preset", registry.get_entries("preset"))
def test_preset_round_trips_through_toml(preset):
    text = compose(preset).to_toml()
    assert repr(Composition.from_toml(text)) == repr(compose(preset))


def test_modified_composition_runs_identically_after_toml_round_trip(scratch_registry):
    @dataclasses.dataclass
    class Shrink:
        factor: float = 0.9

        @hookimpl
        def update_step_size(self, sigma):
            return sigma * self.factor

    original = compose(
        "ipop-cma",
        sampler={"name": "mirrored", "base": {"name": "orthogonal", "base": "sobol"}},
        step_size=Shrink(0.95),
        terminator=[],
        restart=None,
        popsize=12,
    )
    with pytest.raises(esker.CompositionError, match=r"esker\.register"):
        original.to_toml()
    esker.register("shrink", Shrink)
    restored = Composition.from_toml(original.to_toml())
    assert "mirrored(orthogonal(sobol))" in repr(restored)
    assert "shrink(factor=0.95)" in repr(restored)
    assert_array_equal(
        *(
            run_batches(esker.Optimizer([0, 0], strategy=s, seed=0), rosenbrock, 9)
            for s in (original, restored)
        )
    )


def test_toml_accepts_bom_crlf_and_any_case():
    lines = [
        "\ufeff# comment",
        "",
        'Preset = "CEM"',
        'step-size = "MSR"',
        "[Selector]",
        "Fraction=0.1",
    ]
    text = "\r\n".join(lines)
    assert repr(Composition.from_toml(text)) == repr(
        compose("cem", step_size="msr", selector={"fraction": 0.1})
    )
    with pytest.raises(esker.CompositionError, match="line 1"):
        Composition.from_toml("preset = cem")


def test_third_party_sampler_works_as_wrapper_and_as_base():
    @esker.part
    class Doubled:
        base: object = esker.fields.base(Gaussian(), "")

        @hookimpl
        def sample(self, sample_base, popsize):
            return 2 * sample_base(popsize)

    ones = create_part(sample=lambda self, popsize, n: np.ones((popsize, n)))
    strategy = compose(sampler={"name": "mirrored", "base": Doubled(ones)}, popsize=4)
    assert_array_equal(esker.Optimizer([0], 1, strategy=strategy).ask().ravel(), [2, -2, 2, -2])


def test_plugin_file_works_in_every_command(command):
    plugin = ["--plugin", str(EXAMPLE / "esker_example_plugin.py")]
    try:
        assert "esker_example_plugin.py]" in command(["list", *plugin])[1]
        assert "elasticity = 0.5" in command(["show", "bouncy-cma", *plugin])[1]
        assert command(["run", "sphere", "--strategy", "bouncy-cma", *plugin])[0] == 0
        assert (
            "Standard error"
            in command(["run", "sphere", "--noise", "median", "--budget", "300", *plugin])[1]
        )
        status, out, _ = command(["check", *plugin])
        assert (status, "boundary bounce" in out, "gaussian" in out) == (0, True, False)
    finally:
        sys.modules.pop("esker_example_plugin")


def test_check_command_exits_with_1_for_invalid_part(command):
    code = "class ConstantMean:\n    @esker.hookimpl\n    def update_mean(self, mean): return mean"
    Path("idle.py").write_text(f"import esker\n{code}")
    status, out, _ = command("check idle.py:ConstantMean reflect")
    assert (status, out.count("FAILED"), out.count("ok ")) == (1, 1, 1)


def create_fake_package(directory, name, code):
    info = directory / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[esker]\n{name} = {name}\n")
    (directory / f"{name}.py").write_text(code)


def test_installed_plugin_loads_despite_failing_and_conflicting_plugins(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, EXAMPLE], check=True, capture_output=True)
    create_fake_package(tmp_path, "broken", "import missing_dependency")
    create_fake_package(
        tmp_path,
        "conflicting",
        "import esker\nfor name in 'cma', 'bouncy-cma', 'spare':\n"
        "    esker.register(name, esker.compose('cem'))",
    )

    def command(line):
        return subprocess.run(
            [Path(sys.executable).with_name("esker"), *line.split()],
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    listing = command("list --json")
    assert json.loads(listing.stdout)["boundary"]["bounce"]["from"] == "esker-example-plugin"
    assert "spare" in json.loads(listing.stdout)["preset"]
    assert "package broken failed" in listing.stderr
    assert json.loads(listing.stdout)["preset"]["cma"]["from"] == "conflicting"
    assert 'conflicting registers the preset "bouncy-cma"' in listing.stderr
    assert "covariance refit" in command("run sphere --strategy cma --json").stdout
    run = command("run rosenbrock --dim 3 --bounds=-1:2 --strategy bouncy-cma --seed 1 --json")
    assert json.loads(run.stdout)["fun"] < 1e-12
    assert "package broken failed" in command("run sphere --boundary from-broken").stderr

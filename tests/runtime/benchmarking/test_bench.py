"""`esker bench`, and the scores that it reports."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from esker_runtime.benchmarking import running
from esker_runtime.benchmarking.scores import compute_expected_run_time, compute_speedup
from esker_runtime.benchmarking.targets import Group


def make_group(hits, budget=1000):
    counts = {name: np.full(len(table), float(budget)) for name, table in hits.items()}
    return Group("f", 2, budget, hits, counts)


def run_json(command, line):
    status, stdout, stderr = command(f"bench {line} --json")
    assert status == 0, stderr
    return json.loads(stdout)


def test_failed_run_is_charged_its_own_evaluations():
    hits = np.array([[10, 50, np.inf], [30, np.inf, np.inf]])
    times = compute_expected_run_time(hits, np.array([60, 40]), budget=100)
    assert times.tolist() == [20, 90, 200]


def test_expected_run_time_of_early_stops_is_independent_of_the_budget(command):
    line = "cma --function bbob:21 --dim 2 --seeds 6 --workers 1 --budget"
    small, large = (
        run_json(command, f"{line} {budget}")["functions"][0]["solvers"]["cma"]
        for budget in (10**4, 10**6)
    )
    assert 0 < small["targets_met"] < 1
    assert small["expected_run_times"] == large["expected_run_times"]


def test_speedup_is_geometric_mean_over_reached_targets():
    hits = np.array([[1, 10, np.inf]] * 3)
    group = make_group({"ours": hits, "theirs": hits * [2, 8, 1]})
    assert compute_speedup([group], "ours", "theirs") == pytest.approx((4, 4, 4))


def test_one_seed_gives_no_interval():
    group = make_group({"ours": np.array([[10.0]]), "theirs": np.array([[20.0]])})
    assert compute_speedup([group], "ours", "theirs") == pytest.approx(
        (2, np.nan, np.nan), nan_ok=True
    )


@pytest.mark.parametrize(("seed_count", "function_count"), [(3, 1), (5, 1), (5, 4)])
def test_interval_of_an_algorithm_against_itself_has_its_coverage(
    command, seed_count, function_count
):
    line = "cma --function rosenbrock --function sphere --dim 2 --seeds 60 --workers 1"
    functions = run_json(command, f"{line} --budget 400")["functions"]
    pools = [np.array(each["solvers"]["cma"]["hits"], dtype=float) for each in functions]
    pools, rng, miss_count = (
        [np.nan_to_num(p, nan=np.inf) for p in pools],
        np.random.default_rng(0),
        0,
    )
    for _ in range(300):
        groups = [
            make_group({name: rng.choice(pools[index % 2], seed_count) for name in "ab"}, 400)
            for index in range(function_count)
        ]
        _, low, high = compute_speedup(groups, "a", "b")
        miss_count += not low <= 1 <= high
    assert 1 <= miss_count <= 24  # 15 are expected, with a standard deviation of 4


def test_set_runs_a_sweep_and_an_ablation(command):
    line = "bench cem --function sphere --dim 2 --seeds 2 --workers 1 --plot sweep.png"
    status, stdout, _ = command(f"{line} --set popsize=20,200 --set step_size=csa,fixed")
    assert status == 0 and "█" in stdout and Path("sweep.png").exists()
    line = "lq-cma --function sphere --dim 3 --seeds 2 --workers 1"
    scores = run_json(command, f"{line} --set surrogate=none --set restart.growth=[2,3]")
    speedups = {name: each["speedup"] for name, each in scores["overall"][0]["solvers"].items()}
    assert len(speedups) == 3 and speedups["lq-cma surrogate=none restart.growth=3"] < 0.5


@pytest.mark.parametrize(
    "suite", ["", "-noisy", "-mixint", "-constrained", "-biobj", "-largescale"]
)
def test_coco_suite_is_scored_from_its_log(command, suite):
    strategy = "mo-cma" if suite == "-biobj" else "cma"
    line = f"{strategy} --function bbob{suite}:1 --seeds 2 --workers 1 --budget 1500"
    scores = run_json(command, f"{line} --coco-log logs")
    assert scores["overall"][0]["solvers"][strategy]["targets_met"] > 0 and not scores["crashes"]
    assert len(list(Path("logs", strategy).rglob("*.info"))) == 2


def test_bounds_apply_to_a_suite(command):
    line = "cma --function bbob:5 --dim 2 --seeds 2 --workers 1 --set boundary=wrap"
    scores = run_json(command, f"{line} --bounds=-5:5")["overall"][0]["solvers"]
    assert scores["cma boundary=wrap"]["speedup"] < 0.8  # the optimum is at a corner


@pytest.mark.parametrize("function", ["bbob:1", "bbob-noisy:1", "bbob-constrained:1"])
def test_start_step_size_and_bounds_of_a_suite_follow_the_options(command, function, monkeypatch):
    problems = []
    monkeypatch.setattr(
        running, "record_trace", lambda *task: problems.append(task[2]) or running.Trace([], 1)
    )
    line = f"cma --function {function} --function {function}-1 --seeds 1 --workers 1"
    run_json(command, f"{line} --x0 1,2,3 --sigma0 0.1")
    run_json(command, f"{line} --bounds=6:7,:-6")
    started, bounded = problems
    assert (started.n, started.x0.tolist(), started.sigma0) == (3, [1, 2, 3], 0.1)
    assert 6 < bounded.x0[0] < 7 and bounded.x0[1] < -6 and bounded.sigma0.tolist() == [0.2, 2]


def test_optimum_of_own_function_does_not_apply_to_a_test_function(command):
    Path("offset_model.py").write_text("def f(x):\n    return 100 + x @ x")
    line = "cma --function sphere --bounds=-3:3 --dim 2 --seeds 1 --workers 1"
    alone = run_json(command, line)["functions"][0]
    scores = run_json(command, f"{line} --function offset_model.py:f --optimum 100")
    assert scores["functions"][0] == alone


def test_biobj_runs_only_instances_with_a_known_reference(command):
    line = "mo-cma --function bbob-biobj:1 --dim 2 --seed 10 --seeds 12 --budget 5 --workers 1"
    run_json(command, f"{line} --coco-log logs")
    logs = [path.read_text() for path in Path("logs").rglob("*.dat")]
    assert len(logs) == 12 and all("reference value = 8.33" in log for log in logs)


@pytest.mark.parametrize("option", ["", "--coco-log Jürgen/Größe"])
def test_coco_directories_can_have_non_ascii_names(command, option, monkeypatch):
    Path("Jürgen").mkdir()
    Path("größer.toml").write_text('preset = "cma"')
    monkeypatch.setattr(tempfile, "tempdir", str(Path("Jürgen").absolute()))
    line = f"größer.toml --function bbob-noisy:1 --dim 2 --seeds 1 --workers 1 {option}"
    assert run_json(command, line)["overall"][0]["solvers"]["größer.toml"]["targets_met"] > 0.5


def test_cocopp_reads_the_log_with_equal_run_times(command):
    line = "pycma cma --function bbob:1 --dim 2 --seeds 3 --workers 2 --coco-log logs"
    scores = run_json(command, line)["functions"][0]["solvers"]
    script = """
import socket
def refuse(*arguments):
    raise OSError("offline")
socket.getaddrinfo = refuse  # cocopp would look for its online archives
from cocopp import pproc
(data,) = pproc.DataSetList("logs/pycma")
print(data.algId, data.nbRuns(), data.detERT([1e-7])[0])
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    name, run_count, time = output.stdout.split()[-3:]
    assert (name, run_count) == ("pycma", "3")
    assert float(time) == pytest.approx(scores["pycma"]["expected_run_times"][-1])


def test_noisy_function_is_scored_on_its_true_value_or_rejected(command):
    Path("noisy_model.py").write_text(
        "import esker, numpy as np\nrng = np.random.default_rng(0)\n"
        "def f(x):\n    return x @ x + rng.normal()\n"
        "def g(x):\n    return esker.Evaluation(f(x), info={'true_value': x @ x})"
    )
    line = "cma --x0 3,3,3 --optimum 0 --seeds 2 --budget 600 --workers 1 --function noisy_model.py"
    status, _, stderr = command(f"bench {line}:f")
    assert status == 2 and "is noisy" in stderr
    assert 0 < run_json(command, f"{line}:g")["overall"][0]["solvers"]["cma"]["targets_met"] < 0.7


def test_several_objectives_are_scored_by_hypervolume(command):
    Path("two_spheres.py").write_text("def f(x):\n    return x @ x, 1e3 * (x - 1) @ (x - 1)")
    line = "mo-cma auto --function two_spheres.py:f --objectives 2 --x0 3,3,3 --seeds 2"
    scores = run_json(command, f"{line} --budget 150 --workers 1")["overall"][0]["solvers"]
    assert scores["auto"]["targets_met"] > scores["mo-cma"]["targets_met"]


@pytest.mark.parametrize("action", ["raise ValueError('broken')", "import os; os._exit(1)"])
def test_crashed_run_is_reported_and_the_others_finish(command, action):
    Path(name := f"crashing_{action[:5]}.py").write_text(
        "import esker\nclass Crash:\n    @esker.hookimpl\n"
        f"    def update_step_size(self):\n        {action}\n"
        "esker.register('crash', esker.compose(step_size=Crash()))"
    )
    scores = run_json(command, f"cma crash --plugin {name} --function sphere --seeds 2 --workers 2")
    assert [crash["solver"] for crash in scores["crashes"]] == ["crash"] * 2
    assert scores["overall"][0]["solvers"]["cma"]["targets_met"] == 1


def test_store_resumes_without_repeating_runs(command):
    line = "cma --function sphere --dim 2 --workers 1 --store runs.jsonl"
    run_json(command, f"{line} --seeds 2")
    path = Path("runs.jsonl")
    path.write_text(path.read_text()[:-20])  # as after a kill
    resumed = run_json(command, f"{line} --seeds 3")
    assert path.read_text().count('["') == 4
    assert resumed == run_json(command, "cma --function sphere --dim 2 --workers 1 --seeds 3")
    assert resumed != run_json(command, f"{line} --seeds 3 --sigma0 9")


def test_presets_files_and_plugins_are_compared_on_any_function(command, tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "cma"\nboundary = "clip"')
    (tmp_path / "bench_parts.py").write_text(
        'import esker\nesker.register("tpa-cma", esker.compose(step_size="tpa"))\n'
        "def loss(x):\n    return 5 + x @ x"
    )
    line = (
        "bench mine.toml auto tpa-cma --plugin bench_parts.py --dim 2 --x0 3 --seeds 3 --json "
        "--function bbob:1,8 --function rosenbrock --function bench_parts.py:loss --workers "
    )
    status, stdout, stderr = command(f"{line} 2 --plot runs.png --ioh-log logs")
    assert status == 0, stderr
    scores = json.loads(stdout)
    assert scores == json.loads(command(f"{line} 1")[1])
    auto = scores["overall"][0]["solvers"]["auto"]
    assert 1.5 < auto["interval"][0] < auto["speedup"] < auto["interval"][1]
    assert len(scores["functions"]) == 4 and len(list(tmp_path.glob("logs/*/*.json"))) == 36
    logs = [json.loads(path.read_text()) for path in tmp_path.glob("logs/auto-f1-*/*.json")]
    assert all(log["scenarios"][0]["runs"][0]["best"]["y"] <= 1e-8 for log in logs) and logs
    names = {json.loads(p.read_text())["algorithm"]["name"] for p in tmp_path.glob("logs/*/*.json")}
    assert names == {"mine.toml", "auto", "tpa-cma"}
    assert (tmp_path / "runs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("bench cam", 'Did you mean "cma"'),
        ("bench cma --function bbob:25", "1 to 24"),
        ("bench cma --function bbob-mixint --dim 3", "one of [5, 10"),
        ("bench pycma --function bbob-biobj:1", "one objective"),
        ("bench cma --set popsize", "list of values"),
        ("bench cma --set popsize=4 --set popsize=8", "popsize twice"),
        ("bench cma --function bbob:5 --set boundary=wrap", "Add --bounds"),
        ("bench pycma --set popsize=8", "--set does not apply"),
        ("bench cma --function bbob:1 --optimum 0", "--optimum does not apply"),
        ("bench cma --function bbob:1 --objectives 2", "--objectives does not apply"),
        ("bench cma --objectives 2 --optimum 0", "one objective"),
        ("bench cma --function bbob-mixint:1 --bounds=0:1", "--bounds does not apply"),
        ("bench pycma --function bbob:1 --bounds=0:1 --x0 2", "outside"),
        ("bench cma --set sampler=gausian", 'Did you mean "gaussian"'),
        ("bench cma --plot nowhere/runs.png", "Cannot draw"),
    ],
)
def test_invalid_arguments_are_rejected(command, line, expected_message):
    status, _, stderr = command(line)
    assert status == 2 and expected_message in stderr

"""Worker pools, and the cleanup of their processes."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import esker
from esker import InputError, minimize
from esker_runtime.execution.process_tree import has_process_exited
from esker_runtime.session.pending import PendingPoints
from processes import ESKER, start_dask_cluster, start_process, wait_until

RUN_OPTIONS = {"x0": [1, 1], "sigma0": 0.5, "budget": 40, "seed": 1, "popsize": 8}


def read_pids(directory):
    return [int(file.stem) for file in Path(directory).glob("*.pid")]


@pytest.mark.parametrize("strategy", ["auto", "cma", "one-plus-one"])
def test_result_is_independent_of_pool(strategy):
    center = 0.3

    def closure(x):
        time.sleep(abs(x[0]) * 1e4 % 1 / 200)  # so that they finish out of order
        return float((x - center) @ (x - center))

    options = RUN_OPTIONS | {"strategy": strategy, "constraints": lambda x: 0.5 - x[1]}
    serial = repr(minimize(closure, **options))
    assert repr(minimize(closure, workers=3, **options)) == serial
    with (
        ThreadPoolExecutor(5) as threads,
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
    ):
        assert repr(minimize(closure, executor=threads, **options)) == serial
        assert repr(minimize(closure, executor=processes, **options)) == serial


def test_vectorized_batch_is_split_among_workers():
    sizes = []
    with ThreadPoolExecutor(2) as threads:
        f = lambda x: sizes.append(len(x)) or np.vecdot(x, x)  # noqa: E731
        minimize(f, strategy="cma", vectorized=True, executor=threads, **RUN_OPTIONS)
    assert sizes == [4] * 10


def test_workers_divide_blas_threads(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    f = lambda x: int(os.environ["OPENBLAS_NUM_THREADS"])  # noqa: E731
    assert minimize(f, [0], budget=1, workers=os.cpu_count()).fun == 1


@pytest.mark.parametrize(("cause", "timeout"), [("timeout", 1), ("died", None)])
def test_timeout_or_crash_fails_one_evaluation(cause, timeout, tmp_path):
    def f(x):
        if x[0] > 1.2:
            (tmp_path / f"{subprocess.Popen(['sleep', '600']).pid}.pid").touch()
            time.sleep(600) if timeout else os._exit(3)
        return x @ x

    result = minimize(f, strategy="cma", workers=2, timeout=timeout, **RUN_OPTIONS)
    expected = minimize(lambda x: None if x[0] > 1.2 else x @ x, strategy="cma", **RUN_OPTIONS)
    assert (result.fun, result.failures) == (expected.fun, len(read_pids(tmp_path)))
    assert f"{cause} " in result.message and "at x = [1." in result.message
    wait_until(lambda: all(map(has_process_exited, read_pids(tmp_path))), 5)


def test_exception_has_its_point_and_is_retried_on_resume(tmp_path):
    class UnpicklableError(Exception):
        def __init__(self, first, second):  # pickle cannot reconstruct this
            super().__init__(first)

    def f(x):
        if x[0] < 0.2:
            raise UnpicklableError("too low", 2)
        return x @ x

    options = RUN_OPTIONS | {"strategy": "cma", "store": tmp_path / "run.db"}
    with pytest.raises(RuntimeError, match="UnpicklableError: too low") as caught:
        minimize(f, workers=2, **options)
    partial_result = caught.value.esker_result
    assert caught.value.esker_x[0] < 0.2
    assert len(partial_result.evaluations) == partial_result.nfev - partial_result.failures > 0
    assert minimize(lambda x: x @ x, **options).failures == 0


def test_no_evaluation_starts_after_max_time():
    with ThreadPoolExecutor(2) as threads:
        options = {"strategy": "cma", "popsize": 1000, "max_time": 0.2}
        result = minimize(lambda x: time.sleep(0.05) or 1, [0], executor=threads, **options)
    assert result.stop == "max_time" and result.nfev <= 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 0}, "workers"),
        ({"workers": 10**5}, "<= 1024"),
        ({"timeout": -1}, "timeout"),
        ({"executor": 4}, "workers="),
        ({"executor": ThreadPoolExecutor(), "timeout": 1}, "cannot be killed"),
        ({"workers": 2}, "cannot be sent"),
    ],
)
def test_invalid_pool_options_are_rejected_before_evaluation(options, cause):
    lock = threading.Lock()
    with pytest.raises(InputError, match=cause):
        minimize(lambda x: pytest.fail(str(lock)), [0], **options)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
@pytest.mark.parametrize(
    "job", ['command = "sh sim.sh {here}"', 'objective = "m.py:f"\nworkers = 1']
)
def test_no_process_outlives_the_command(job, signal_number, tmp_path):
    (tmp_path / "m.py").write_text(
        "from subprocess import check_output\n"
        "f = lambda x: float(check_output(['sh', 'sim.sh', '.']))"
    )
    (tmp_path / "sim.sh").write_text(
        'if [ -e "$1/once" ]; then\n'
        '(setsid sleep 600 & touch "$1/$!.pid" "$1/$$.pid"); sleep 600; fi\n'
        'touch "$1/once"; echo 42'
    )
    (tmp_path / "p.toml").write_text(f'{job}\nx0 = [0]\nstore = "run.db"')
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with start_process(
        [*ESKER, "run", "p.toml"], cwd=tmp_path, preexec_fn=restore, **pipes
    ) as process:
        wait_until(lambda: len(read_pids(tmp_path)) == 2)
        wait_until(lambda: esker.read_store(tmp_path / "run.db").nfev)
        for _ in range(2):  # the second must not interrupt the cleanup
            process.send_signal(signal_number)
            time.sleep(0.01)
        out, err = process.communicate(timeout=30)
    wait_until(lambda: all(map(has_process_exited, read_pids(tmp_path))), 10)
    assert esker.read_store(tmp_path / "run.db").nfev == 1
    if signal_number != signal.SIGKILL:
        assert "Best value:  42" in out and "again to resume" in err and process.returncode == 1


def test_killed_dask_worker_does_not_change_result(command, tmp_path):
    Path("model.py").write_text(
        "import os, time\n"
        "def loss(x):\n"
        f"    with open(f'{tmp_path}/{{os.getpid()}}.pid', 'a') as calls: calls.write('.')\n"
        "    time.sleep(0.02)\n"
        "    return x @ x\n"
    )
    Path("p.toml").write_text('command = "sleep 600"\nx0 = [0]\nbudget = 2\ntimeout = 0.2')
    arguments = "run model.py:loss --x0 1,1 --strategy cma --seed 1 --budget 120 --json"
    (tmp_path / "cluster").mkdir()
    with start_dask_cluster(tmp_path / "cluster", thread_count=1) as (address, workers):
        with start_process(
            [*ESKER, *arguments.split(), "--scheduler", address], stdout=subprocess.PIPE
        ) as run:
            calls = Path(f"{workers[0].pid}.pid")
            wait_until(lambda: calls.exists() and calls.stat().st_size > 5)
            workers[0].kill()
            assert run.poll() is None
            result = json.loads(run.communicate(timeout=60)[0])
        assert "timeout" in command(f"run p.toml --scheduler {address}")[1]
    assert result == json.loads(command(arguments)[1])


def test_progress_shows_a_bar_and_a_summary(capsys):
    minimize(lambda x: time.sleep(0.01) or x @ x, progress=True, **RUN_OPTIONS)
    out, err = capsys.readouterr()
    assert not out
    for expected in ("/40 evaluations", "best", "σ", "0 failed", "left", "after 40 evaluations"):
        assert expected in err


def test_sigint_is_deferred_during_tell(tmp_path, monkeypatch):
    options = RUN_OPTIONS | {"strategy": "cma", "store": tmp_path / "run.db"}
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    add_results = PendingPoints.add_results

    def add_results_with_signal(pending, evaluations):
        if 11 in evaluations.ids:
            signal.raise_signal(signal.SIGINT)
        return add_results(pending, evaluations)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as threads:
        patch.setattr(PendingPoints, "add_results", add_results_with_signal)
        with pytest.raises(KeyboardInterrupt) as caught:
            minimize(sum, executor=threads, **options)
    signal.signal(signal.SIGINT, previous_handler)
    assert caught.value.esker_result.nfev == esker.read_store(options["store"]).nfev
    assert repr(minimize(sum, **options)) == repr(minimize(sum, **options | {"store": None}))


def test_job_is_resubmitted_if_worker_clock_is_ahead(monkeypatch):
    monkeypatch.setattr(
        "esker_runtime.execution.objective.time", SimpleNamespace(time=lambda: time.time() + 900)
    )
    with ThreadPoolExecutor(2) as threads:
        assert minimize(sum, executor=threads, max_time=600, **RUN_OPTIONS).nfev == 40


def test_timeout_kills_worker_whose_memory_has_grown(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "1e6")  # in place of the default of 300 MB
    retained = []

    def f(x):
        retained.append(b"x" * 10**7)
        call_count = len(list(tmp_path.glob("call*")))
        (tmp_path / f"call{call_count}").touch()
        (tmp_path / f"{os.getpid()}.pid").touch()
        time.sleep([1.1, 600, 0][call_count])  # loky checks the memory once per second
        return sum(not has_process_exited(pid) for pid in read_pids(tmp_path))

    result = minimize(f, [0], strategy="cma", budget=3, timeout=2.5, maximize=True)
    assert (result.nfev, result.failures, result.fun) == (3, 1, 1)
    assert all(map(has_process_exited, read_pids(tmp_path)))


def test_worker_death_is_detected_while_its_child_holds_its_pipes(tmp_path):
    def f(x):
        os.system(f"setsid sleep 600 & touch {tmp_path}/$!.pid")
        os._exit(1)

    assert "process died" in minimize(f, [0], budget=1, workers=1).message
    (pid,) = read_pids(tmp_path)
    wait_until(lambda: has_process_exited(pid), 5)


@pytest.mark.parametrize(
    ("hard_limit", "expected"), [("64", "ulimit -n"), ("r.getrlimit(r.RLIMIT_NOFILE)[1]", "24 0")]
)
def test_open_file_limit_is_raised_or_reported(hard_limit, expected, tmp_path):
    script = (
        f"import esker, resource as r; r.setrlimit(r.RLIMIT_NOFILE, (64, {hard_limit}))\n"
        "f = esker.Program(['sh', '-c', 'sleep 0.5; echo 1'])\n"
        "result = esker.minimize(f, [0], strategy='cma', popsize=24, budget=24, workers=24)\n"
        "print(result.nfev, result.failures)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert expected in (process.stdout or process.stderr.splitlines()[-1])


def test_result_with_wrong_constraint_count_does_not_discard_the_others(tmp_path):
    calls, barrier = [], threading.Barrier(8)

    def f(x):
        calls.append(x)
        index = barrier.wait(30)
        time.sleep([0.2, 0, 0.4][min(index, 2)])
        return esker.Evaluation(1.0, [0.0] * (2 if index == 0 else 1))

    with ThreadPoolExecutor(8) as threads, pytest.raises(InputError):
        minimize(f, strategy="cma", executor=threads, store=tmp_path / "run.db", **RUN_OPTIONS)
    assert (len(calls), esker.read_store(tmp_path / "run.db").nfev) == (8, 7)


def test_interrupt_kills_programs_in_process_executor(tmp_path):
    program = esker.Program(["sh", "-c", 'touch "$0/$$.pid"; sleep 600', tmp_path], here=tmp_path)

    def send_interrupt():
        wait_until(lambda: read_pids(tmp_path))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        threading.Thread(target=send_interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            minimize(program, strategy="cma", executor=processes, timeout=30, **RUN_OPTIONS)
        signal.signal(signal.SIGINT, previous_handler)
        wait_until(lambda: all(map(has_process_exited, read_pids(tmp_path))), 10)
    assert len(read_pids(tmp_path)) == 1
    assert not list(tmp_path.glob("esker-work/*"))

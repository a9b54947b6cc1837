"""Dask clusters lose, merge and leak no evaluations."""

import os
import time
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import esker
from esker import minimize
from esker_runtime.execution.process_tree import has_process_exited
from processes import ESKER, start_dask_cluster, start_process, wait_until

RUN_OPTIONS = {"x0": [1, 1], "sigma0": 0.5, "strategy": "cma", "seed": 1}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        start_dask_cluster(tmp_path_factory.mktemp("cluster"), thread_count=2) as (address, _),
        Client(address, set_as_default=False) as client,
    ):
        yield client


def list_run_plugins(client):
    names = client.run_on_scheduler(
        lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
    )
    for worker_names in client.run(lambda dask_worker: list(dask_worker.plugins)).values():
        names += worker_names
    return [name for name in names if name.startswith("esker")]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_replicates_are_not_merged(is_wrapped, client, tmp_path):
    def f(x):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return x @ x + np.random.default_rng().normal()

    executor = client.get_executor()
    executor = SimpleNamespace(submit=executor.submit) if is_wrapped else executor
    result = minimize(f, executor=executor, noise="average", budget=60, **RUN_OPTIONS)
    assert result.nfev == (tmp_path / "calls").stat().st_size
    assert result.standard_error > 0
    assert not list_run_plugins(client)


def test_running_evaluations_are_stored_after_exception(client, tmp_path):
    def f(x):
        try:
            (tmp_path / "raised").mkdir()
        except FileExistsError:
            time.sleep(1)
            (tmp_path / f"{x[0]}.done").touch()
            return x @ x
        time.sleep(0.3)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        minimize(f, executor=client, popsize=40, store=tmp_path / "run.db", **RUN_OPTIONS)
    assert (
        3 <= esker.read_store(tmp_path / "run.db").nfev == len(list(tmp_path.glob("*.done"))) < 20
    )


def test_sigkill_of_command_kills_programs_and_removes_plugins(client, tmp_path):
    (tmp_path / "sim.sh").write_text('touch "$1/$$.pid"; sleep 600')
    (tmp_path / "p.toml").write_text('command = "sh sim.sh {here}"\nx0 = [0]')
    command = [*ESKER, "run", "p.toml", "--scheduler", client.scheduler.address]
    with start_process(command, cwd=tmp_path):
        wait_until(lambda: list(tmp_path.glob("*.pid")))
        assert list_run_plugins(client)
    wait_until(lambda: not list_run_plugins(client), 20)
    wait_until(lambda: all(has_process_exited(int(p.stem)) for p in tmp_path.glob("*.pid")), 20)


def test_only_the_point_that_kills_workers_fails(tmp_path):
    points = []
    options = RUN_OPTIONS | {"popsize": 16, "budget": 16}
    minimize(lambda x: points.append(x[0]) or 0, **options)

    def f(x):
        time.sleep(0.1)
        if x[0] == points[0]:
            os._exit(1)
        (tmp_path / f"{x[0]}.done").touch()
        return x @ x

    with (
        start_dask_cluster(tmp_path, thread_count=2, worker_count=4) as (address, _),
        Client(address, set_as_default=False) as client,
    ):
        result = minimize(f, executor=client, **options)
    assert (result.nfev, result.failures, len(list(tmp_path.glob("*.done")))) == (16, 1, 15)
    assert f"at x = [{points[0]}" in result.message


def test_program_on_closing_worker_is_evaluated_again(tmp_path):
    script = 'if mkdir "$0/once"; then kill -TERM $PPID; sleep 600; fi; echo 1'
    program = esker.Program(["sh", "-c", script, tmp_path], here=tmp_path)
    with (
        start_dask_cluster(tmp_path, thread_count=1) as (address, _),
        Client(address, set_as_default=False) as client,
    ):
        result = minimize(program, executor=client, budget=4, **RUN_OPTIONS)
    assert (result.nfev, result.failures) == (4, 0)

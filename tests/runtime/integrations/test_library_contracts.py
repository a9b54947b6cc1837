"""Arguments and failures that scipy, Dask, executors and matplotlib permit."""

import itertools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import pytest
import scipy.optimize
from distributed import Client, LocalCluster

import esker
from esker import InputError
from esker_runtime.problem import definition
from processes import ESKER


def minimize_with_scipy(**arguments):
    options = {"maxfev": 30, "seed": 1, "strategy": "cma"}
    return scipy.optimize.minimize(
        sum, [9, 9], method=esker.scipy_method, options=options, **arguments
    )


@pytest.mark.parametrize(
    "convert",
    [iter, lambda entries: (e for e in entries), lambda entries: dict(enumerate(entries)).values()],
    ids=["iterator", "generator", "dict values"],
)
def test_scipy_iterables_match_lists(convert):
    bounds, constraints = [(0, 2), (1, None)], [{"type": "eq", "fun": lambda x: x[0] - 0.5}]
    expected = minimize_with_scipy(bounds=bounds, constraints=constraints)
    result = minimize_with_scipy(bounds=convert(bounds), constraints=convert(constraints))
    assert (result.fun, result.maxcv) == (expected.fun, expected.maxcv)
    assert result.maxcv == abs(result.x[0] - 0.5) > 0


def test_infinite_bounds_iterator_is_rejected(monkeypatch):
    monkeypatch.setattr(definition, "MAX_VARIABLE_COUNT", 100)
    with pytest.raises(InputError, match="bounds yields more than 100"):
        minimize_with_scipy(bounds=itertools.repeat((0, 1)))


def test_dask_cluster_and_closed_client_are_rejected():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        with pytest.raises(InputError, match=r"executor=Client\(cluster\)"):
            esker.minimize(sum, [0], executor=cluster)
        with Client(cluster, set_as_default=False) as client:
            client_executor = client.get_executor()
    for executor in (client, client_executor):
        with pytest.raises(InputError, match='status "closed"'):
            esker.minimize(sum, [0], executor=executor)


def test_executor_after_shutdown_is_rejected():
    (executor := ThreadPoolExecutor(2)).shutdown()
    with pytest.raises(InputError, match=r"executor rejected a job .*after shutdown"):
        esker.minimize(sum, [0], executor=executor)


@pytest.mark.parametrize(
    ("line", "uses_tex"),
    [
        ("plot run.db -o figure.pgf", False),
        ("plot run.db -o figure.pdf", True),
        ("plot run.db -o figure.svg", True),
        ("report run.db -o figure.html", True),
        ("animate sphere -o figure.gif", True),
    ],
)
def test_missing_tex_is_reported_and_existing_file_is_kept(line, uses_tex, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    esker.minimize(sum, [0, 0], budget=10, store="run.db")
    (output := Path(line.split()[-1])).write_text("earlier")
    with matplotlib.rc_context({"text.usetex": uses_tex}):
        status, _, err = command(line)
    assert (status, err.count("\n"), output.read_text()) == (2, 1, "earlier")
    assert "latex" in err


@pytest.mark.parametrize("name", ["plot", "report"])
def test_unknown_matplotlib_backend_is_reported(name, tmp_path):
    esker.minimize(sum, [0, 0], budget=10, store=tmp_path / "run.db")
    process = subprocess.run(
        [*ESKER, name, tmp_path / "run.db"],
        env=os.environ | {"MPLBACKEND": "absent"},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "MPLBACKEND" in process.stderr

"""The first use of esker, which loads its plugins, is thread-safe."""

import subprocess
import sys

SCRIPT = """
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import esker

STRATEGIES = ["auto", "cma", "cem", "one-plus-one"] * 2
sys.setswitchinterval(1e-5)


def run_strategy(strategy):
    return esker.minimize(lambda x: x @ x, [1, 1], strategy=strategy, budget=60, seed=1).fun


def run_during_plugin_import(index):
    # Thread 0 starts loading the plugins, and the others join while it is in progress.
    while index and "esker_plugins" not in sys.modules:
        time.sleep(0.001)
    return run_strategy(STRATEGIES[index])


with ThreadPoolExecutor(len(STRATEGIES)) as executor:
    print(list(executor.map(run_during_plugin_import, range(len(STRATEGIES)))))
print(list(map(run_strategy, STRATEGIES)))
"""


def test_concurrent_first_use_matches_serial_use():
    command = [sys.executable, "-W", "error", "-c", SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    concurrent_values, serial_values = process.stdout.splitlines()
    assert concurrent_values == serial_values

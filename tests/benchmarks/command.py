"""Seconds for whole commands, with `auto` on a shifted sphere.

Usage: OPENBLAS_NUM_THREADS=1 python tests/benchmarks/command.py
"""

import itertools
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from timing import print_table

MODEL = """
import os, esker, numpy as np
space = {f"v{j}": esker.Float(-9, 9) for j in range(int(os.environ["N"]))}
f = lambda x: (x - 1) @ (x - 1)
named = lambda x: f(np.fromiter(x.values(), float))
g = lambda x: 2 - x[0]
"""
BASE_COMMAND = "run model.py:f --x0 3 --dim $N"
RUNS = {
    "plain": BASE_COMMAND,
    "bounds": f"{BASE_COMMAND} --bounds=-9:9",
    "space": "run model.py:named --space model.py:space",
    "constraint": f"{BASE_COMMAND} --constraints model.py:g",
    "noise": f"{BASE_COMMAND} --noise average",
    "store": f"{BASE_COMMAND} --store $$.db",
}


def time_command(directory, line, n=1, repeat_count=2):
    script = f"export N={n} PATH={Path(sys.executable).parent}:$PATH; {line}"
    run = partial(subprocess.check_output, ["sh", "-c", script], cwd=directory)
    return f"{min(timeit.repeat(run, number=1, repeat=repeat_count)):.2f}"


if __name__ == "__main__":
    cases = list(itertools.product((3, 30, 3000), (300, 5000)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "model.py").write_text(MODEL)
        for start in ("python -c 'import numpy'", "python -c 'import esker'", "esker --help"):
            print(start, time_command(temporary_directory, start, repeat_count=15))
        rows = [
            [
                name,
                *(
                    time_command(temporary_directory, f"esker {line} --seed 1 --budget {b}", n)
                    for n, b in cases
                ),
            ]
            for name, line in RUNS.items()
        ]
    print_table(["`esker run`", *(f"n = {n}, {budget}" for n, budget in cases)], rows)

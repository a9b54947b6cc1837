"""The HTML report on a store."""

import os
from pathlib import Path

from esker_runtime.api.stored_runs import build_stored_result
from esker_runtime.plotting.canvas import create_figure
from esker_runtime.plotting.report import render_page
from esker_runtime.storage.store.reading import read_status
from esker_runtime.storage.store.table import read_table


def render_report(store: str | os.PathLike[str]) -> str:
    """Return one self-contained page. A run may be writing to `store`."""
    create_figure(1, 1)  # without matplotlib, fail before reading a large store
    status = read_status(store)
    standard_errors = build_stored_result(status, store).x_standard_errors
    return render_page(Path(store).stem, status, read_table(store), standard_errors)

"""Show esker's log on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

MAX_REPORTED_FAILURE_COUNT = 3


class StderrHandler(logging.Handler):
    """Print the first failures even without --verbose, as they may indicate a setup error."""

    def __init__(self, is_verbose: bool) -> None:
        super().__init__()
        self.is_verbose, self.failure_count = is_verbose, 0

    def emit(self, record: logging.LogRecord) -> None:
        is_failure = getattr(record, "has_error", False)
        self.failure_count += is_failure
        is_reported_failure = is_failure and self.failure_count <= MAX_REPORTED_FAILURE_COUNT
        if (
            self.is_verbose
            or is_reported_failure
            or hasattr(record, "is_summary")
            or record.levelno >= logging.WARNING
        ):
            tqdm.write(record.getMessage(), sys.stderr)  # above the progress bar, if there is one


@contextmanager
def log_to_stderr(verbosity: int) -> Iterator[None]:
    log, handler = logging.getLogger("esker"), StderrHandler(verbosity > 0)
    level = log.level
    log.setLevel(logging.DEBUG if verbosity > 1 else logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)

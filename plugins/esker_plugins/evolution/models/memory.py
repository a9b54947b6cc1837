"""Reject a full matrix that would not fit in memory, before it is allocated."""

lazy import psutil

from esker import CompositionError

MIN_CHECKED_BYTE_COUNT = 200e6


def require_memory(n: int, popsize: int, matrix_count: int = 5) -> None:
    """Raise an error unless `matrix_count` arrays of n×n and the population fit in memory."""
    required = 8 * n * (matrix_count * n + 6 * popsize)
    if required < MIN_CHECKED_BYTE_COUNT:
        return
    if required > (available := psutil.virtual_memory().available):
        raise CompositionError(
            f"A full covariance matrix for {n} variables requires {required / 1e9:.1f} GB, but "
            f"{available / 1e9:.1f} GB are available. Use a preset whose memory is linear in n: "
            '"sep-cma", "lm-ma-es", "snes" or "diagonal-cem".'
        )

"""What the evaluators require of a pool."""

from typing import Any, Protocol
lazy from concurrent.futures import Future


class Pool(Protocol):
    size: int  # the number of concurrent jobs
    prefetch_fraction: float  # queued jobs per worker that hide the latency of a submission

    def submit(self, jobs: list[tuple[Any, ...]]) -> list[Future[Any]]:
        """Run the task with each of these arguments.

        A future raises `WorkerLostError` if its call timed out, or its process died.
        """

    def close(self) -> None: ...

"""Measure the share of the workers' time that is lost at the end of each batch."""

MAX_IDLE_FRACTION = 0.3
MIN_IDLE_SECONDS = 1.0  # summed over the workers
MIN_JOB_SECONDS = 0.002  # for shorter jobs, the workers wait for communication, not for a barrier


class BarrierCost:
    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self.total_seconds = self.idle_seconds = self.job_seconds = 0.0
        self.job_count, self.max_job_seconds = 0, 0.0

    def add_interval(self, seconds: float, blocked_worker_count: int) -> None:
        seconds = min(seconds, self.max_job_seconds)  # the rest is the start of a process
        self.total_seconds += seconds * self.worker_count
        self.idle_seconds += seconds * blocked_worker_count

    def add_job(self, seconds: float) -> None:
        self.job_seconds += seconds
        self.job_count += 1
        self.max_job_seconds = max(self.max_job_seconds, seconds)

    def describe(self, supports_async: bool) -> str | None:
        """Return a sentence for the result's message, or None if the cost is small."""
        is_small = self.idle_seconds <= max(
            MAX_IDLE_FRACTION * self.total_seconds, MIN_IDLE_SECONDS
        )
        if is_small or self.job_seconds <= MIN_JOB_SECONDS * self.job_count:
            return None
        remedy = (
            "Pass asynchronous=True to refill each worker at once."
            if supports_async
            else "This strategy needs whole batches, so asynchronous=True can only give the idle "
            "workers extra samples. Set popsize to a multiple of workers, or change the strategy."
        )
        return (
            f"The workers were idle for {self.idle_seconds / self.total_seconds:.0%} of their "
            f"time, waiting for the end of a batch. {remedy}"
        )

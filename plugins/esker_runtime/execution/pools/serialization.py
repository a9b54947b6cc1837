"""Serialize a task for other processes, including lambdas and closures."""

import pickle
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cloudpickle

from esker.errors import InputError
from esker_runtime.errors import WorkerLostError, format_user_traceback


class SerializedTask:
    """A task that is serialized once, and only if it leaves this process."""

    def __init__(self, task: Callable[..., Any]) -> None:
        self.task = task

    def __call__(self, *arguments: Any) -> Any:
        return self.task(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskLoader, (self.payload,)

    @cached_property
    def payload(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self.task))
        except Exception as error:
            raise InputError(
                f"The objective cannot be sent to a worker ({error}). Open files, locks and "
                "connections inside it, or pass executor=ThreadPoolExecutor(...)."
            ) from None


class TaskLoader:
    """The task in a worker. Every exception that it raises can be unpickled by the parent."""

    def __init__(self, payload: bytes) -> None:
        self.payload, self.lock = payload, threading.Lock()
        self.task: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskLoader, (self.payload,)

    def load_task(self) -> Any:
        with self.lock:
            try:
                if self.task is None:
                    self.task = pickle.loads(self.payload)
            except Exception as error:
                raise InputError(
                    f"A worker cannot load the objective ({error!r}). Install its module there."
                ) from None
        return self.task

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.load_task()(*arguments)
        except SystemExit as error:
            raise WorkerLostError(f"The objective exited its process with {error!r}") from None
        except Exception as error:
            # Frames are not picklable.
            vars(error)["esker_traceback"] = format_user_traceback(error)
            try:
                pickle.loads(cloudpickle.dumps(error))
            except Exception:
                raise RuntimeError(f"{type(error).__name__}: {error}") from error
            raise

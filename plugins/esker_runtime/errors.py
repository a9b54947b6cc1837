"""Errors and error helpers that need the file system or the interpreter's modules."""

import importlib
from typing import Any
lazy import traceback

from esker.errors import EskerError, InputError

INTERNAL_PACKAGES = ("esker", "esker_cli", "esker_plugins", "esker_runtime", "importlib", "click")


class WorkerLostError(EskerError):
    """An evaluation timed out, or its process died. It counts as a failure."""


def import_optional_dependency(module: str, extra: str) -> Any:
    """Import a library that only the optional dependency group `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This requires {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install the extra "{extra}": in the checkout of esker, run pip install ".[{extra}]".'
        ) from None


def format_user_traceback(error: BaseException) -> str:
    """Format the traceback from the first frame that is in the user's code."""
    frames = error.__traceback__
    while frames and _get_package(frames.tb_frame.f_globals) in INTERNAL_PACKAGES:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _get_package(module_globals: dict[str, Any]) -> str:
    return str(module_globals.get("__name__", "")).partition(".")[0]

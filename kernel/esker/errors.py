"""The exception hierarchy, and name suggestions for error messages."""

from collections.abc import Iterable
lazy import difflib


class EskerError(Exception):
    """The base class of every error that esker raises."""


class InputError(EskerError, ValueError):
    """An argument is invalid. No state was changed."""


class CompositionError(InputError):
    """A part is unknown, malformed or misconfigured, or is incompatible with another part."""


class PartError(EskerError):
    """A part violated the contract of its hook."""


class StoreError(EskerError):
    """A store could not be read or written. Its earlier contents are intact."""


def suggest_name(unknown_name: object, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest valid name, or with all of them if none is close."""
    names = sorted(valid_names)
    if matches := difflib.get_close_matches(str(unknown_name).lower(), names, n=1):
        return f'Did you mean "{matches[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."

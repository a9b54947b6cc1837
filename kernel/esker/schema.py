"""Declare the state of a class under stable keys, so that saved runs survive renames."""

from collections.abc import Callable
from typing import NamedTuple

from esker.errors import CompositionError


class StateSchema(NamedTuple):
    cls: type
    kind: str
    version: int
    attributes: dict[str, str]  # the attribute name for each stored key


SCHEMAS: dict[str, StateSchema] = {}  # by kind; a saved run can contain no other esker class


def stateful[T](kind: str, keys: str = "", version: int = 1) -> Callable[[type[T]], type[T]]:
    """Store instances as `kind`, with the attributes that `keys` lists, separated by spaces.

    A part's fields are included. After renaming an attribute, write `key=attribute`. After any
    other change, increment `version`: an older run then continues from its distribution.
    """

    def declare_schema(cls: type[T]) -> type[T]:
        if kind in SCHEMAS and SCHEMAS[kind].cls.__qualname__ != cls.__qualname__:
            raise CompositionError(f'The kind "{kind}" of {cls.__name__} is in use. Rename it.')
        attributes = {key.partition("=")[0]: key.rpartition("=")[2] for key in keys.split()}
        SCHEMAS[kind] = StateSchema(cls, kind, version, attributes)
        return cls

    return declare_schema

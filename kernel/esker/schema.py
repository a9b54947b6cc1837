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


def is_builtin(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("esker", "esker_plugins", "esker_runtime")


def stateful[T](kind: str, keys: str = "", version: int = 1) -> Callable[[type[T]], type[T]]:
    """Store instances as `kind`, with the attributes that `keys` lists, separated by spaces.

    A part's fields are included. After renaming an attribute, write `key=attribute`. After any
    other change, increment `version`: an older run is then rebuilt from its evaluations.
    """

    def declare_schema(cls: type[T]) -> type[T]:
        attributes = {key.partition("=")[0]: key.rpartition("=")[2] for key in keys.split()}
        schema, other = StateSchema(cls, kind, version, attributes), SCHEMAS.get(kind)
        if other and is_builtin(other.cls) != is_builtin(cls):
            # A new built-in kind must not break a plugin, whose kind then gets a prefix.
            plugin, schema = (other, schema) if is_builtin(cls) else (schema, other)
            SCHEMAS[f"plugin:{kind}"] = plugin._replace(kind=f"plugin:{kind}")
        elif other and other.cls.__qualname__ != cls.__qualname__:
            raise CompositionError(f'The kind "{kind}" of {cls.__name__} is in use. Rename it.')
        SCHEMAS[kind] = schema
        return cls

    return declare_schema

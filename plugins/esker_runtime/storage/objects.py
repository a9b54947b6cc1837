"""The exact state of a search: objects by their declared kinds and keys.

An object is ["object", kind, version, {key: value}]. A third party's class without a schema is
["plugin", label, {attribute: value}]. No name from a file is imported or called: a kind or a label
only selects among the classes of the schemas, and of the parts that the program has loaded.
"""

import inspect
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import attrs
import numpy as np

from esker.composition.registry import registry
from esker.errors import InputError
from esker.schema import StateSchema, is_builtin
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.encoding import (
    CheckpointFormatError,
    Decoder,
    Encoder,
    NotSerializableError,
    remove_unserializable,
)
from esker_runtime.storage.kinds import ADDED_KEYS, get_schemas

UNSET = ["unset"]  # an attribute that the object does not have yet


class OutdatedStateError(Exception):
    """A class was changed or removed since the file was written, so its state is unusable."""


class ObjectEncoder(Encoder):
    def __init__(self, blob: bytearray, parts: Iterable[Any]) -> None:
        super().__init__(blob)
        self.schemas = {schema.cls: schema for schema in get_schemas().values()}
        self.labels = {cls: label for label, cls in find_plugin_classes(parts).items()}

    def encode_object(self, value: Any) -> list[Any]:
        cls = type(value)
        if cls is np.ndarray and value.dtype == object:  # the column "info"
            items = map(remove_unserializable, value.flat)
            return ["objects", value.shape, *map(self.encode, items)]
        if cls not in self.schemas and cls not in self.labels:
            raise NotSerializableError(value)
        attributes = _get_attributes(value)
        if cls is Evaluation:
            attributes["info"] = remove_unserializable(value.info)
        if (schema := self.schemas.get(cls)) is None:
            return ["plugin", self.labels[cls], {k: self.encode(v) for k, v in attributes.items()}]
        state = {
            key: self.encode(attributes.pop(name)) if name in attributes else UNSET
            for key, name in get_stored_keys(schema).items()
        }
        if attributes:
            raise InputError(
                f"{cls.__name__} has the attributes {sorted(attributes)}, which its @stateful "
                "declaration lacks. Add them there, and increment its version."
            )
        return ["object", schema.kind, schema.version, state]


class ObjectDecoder(Decoder):
    def __init__(self, blob: bytes, parts: Iterable[Any]) -> None:
        super().__init__(blob)
        self.schemas, self.plugin_classes = get_schemas(), find_plugin_classes(parts)

    def decode_object(self, tag: str, arguments: list[Any], index: int) -> Any:
        if tag == "objects":
            items = map(self.decode, arguments[1:])
            return np.fromiter(items, dtype=object).reshape(arguments[0])
        if tag == "object":
            cls, encoded = self._resolve_kind(*arguments)
        elif tag == "plugin":
            cls, encoded = self._resolve_label(*arguments)
        else:
            return super().decode_object(tag, arguments, index)
        if issubclass(cls, tuple):
            named: Any = cls
            values = (
                self.decode(encoded[k]) if k in encoded else named._field_defaults[k]
                for k in named._fields
            )
            return tuple.__new__(cls, list(values))
        instance: Any = object.__new__(cls)
        self.values[index] = instance
        attributes = {name: self.decode(data) for name, data in encoded.items() if data != UNSET}
        if is_builtin(cls):
            _reject_callables(cls, attributes.values())
        if _has_custom_state(cls, "__setstate__"):
            instance.__setstate__(attributes)
        else:
            for name, value in attributes.items():
                object.__setattr__(instance, name, value)
        return instance

    def _resolve_kind(self, kind: str, version: int, state: Any) -> tuple[type, dict[str, Any]]:
        schema = self.schemas.get(kind)
        if schema and version > schema.version:
            raise CheckpointFormatError(f'Its "{kind}" is from a newer version. Upgrade esker.')
        keys = get_stored_keys(schema) if schema else {}
        differing_keys = (keys.keys() ^ state.keys()) - ADDED_KEYS.get(kind, set())
        if schema is None or version < schema.version or differing_keys:
            raise OutdatedStateError(kind)
        return schema.cls, {keys[key]: data for key, data in state.items()}

    def _resolve_label(self, label: str, state: Any) -> tuple[type, dict[str, Any]]:
        if (cls := self.plugin_classes.get(label)) is None:
            raise OutdatedStateError(label)
        check_attribute_names(cls, state)
        return cls, state


def check_attribute_names(cls: type, names: Iterable[str]) -> None:
    """Raise if a stored attribute would shadow a method, or invoke a property."""
    for name in names:
        member = inspect.getattr_static(cls, name, None)
        is_code = callable(member) or isinstance(member, property | classmethod)
        if name.startswith("__") or is_code:
            raise ValueError(f'the attribute "{name}" would replace a member of {cls.__name__}')


def _reject_callables(cls: type, values: Iterable[Any]) -> None:
    """A layer calls its context, which a file must not replace by one of the user's objects."""
    for value in filter(callable, values):
        is_model = hasattr(type(value), "transform")
        if not (is_model or is_builtin(type(value))):
            raise ValueError(f"{cls.__name__} holds the callable {type(value).__name__}")


def get_stored_keys(schema: StateSchema) -> dict[str, str]:
    """Return the attribute name for each key, including a part's fields."""
    return _get_field_keys(schema.cls) | schema.attributes


def find_plugin_classes(parts: Iterable[Any]) -> dict[str, type]:
    """Return third parties' classes by label: parts, and inert classes of their modules."""
    registered = {
        f"{slot}.{name}": entry.item if isinstance(entry.item, type) else type(entry.item)
        for slot in registry.slots
        for name, entry in registry.get_entries(slot).items()
    }
    classes = [*registered.values(), *map(type, parts)]
    classes = [cls for cls in classes if not is_builtin(cls)]
    helpers = [
        member
        for module in dict.fromkeys(cls.__module__ for cls in classes)
        for member in getattr(sys.modules.get(module), "__dict__", {}).values()
        if isinstance(member, type) and member.__module__ == module and _is_inert(member)
    ]
    by_name = {cls.__qualname__: cls for cls in (*helpers, *classes)}
    return by_name | {label: cls for label, cls in registered.items() if cls in classes}


@cache
def _get_field_keys(cls: type) -> dict[str, str]:
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    return {field.name: field.name for field in fields}


def _is_inert(cls: type) -> bool:
    """Return whether creating and discarding an instance runs none of the class's own code."""
    has_default_new = cls.__new__ is object.__new__ or hasattr(cls, "_fields")  # type: ignore[comparison-overlap]
    return has_default_new and not (
        hasattr(cls, "__del__") or _has_custom_state(cls, "__setstate__")
    )


def _has_custom_state(cls: type, method: str) -> bool:
    """The methods that attrs, dataclasses and `part` generate only copy the attributes."""
    module = getattr(getattr(cls, method, None), "__module__", None) or "builtins"
    is_generated = module.split(".")[0] in ("builtins", "attr", "dataclasses")
    return not (is_generated or module == "esker.fields")


def _get_attributes(instance: Any) -> dict[str, Any]:
    if isinstance(instance, tuple):
        return dict(zip(instance._fields, instance, strict=True))  # type: ignore[attr-defined]
    if _has_custom_state(type(instance), "__getstate__"):
        if not isinstance(state := instance.__getstate__(), dict):
            raise NotSerializableError(instance)
        return dict(state)
    slot_state: Any = object.__getstate__(instance)  # with __slots__, a pair of dicts
    groups = slot_state if isinstance(slot_state, tuple) else [slot_state]
    return {name: value for group in groups for name, value in (group or {}).items()}


def create_unknown_part_error(name: str) -> InputError:
    return InputError(
        f"The run uses the part {name!r:.100}, which is not registered here. Register it, or pass "
        "the composition again as strategy=."
    )

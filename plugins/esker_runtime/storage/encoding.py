"""Data as JSON plus raw arrays. It has containers and random generators, and no other objects.

Numbers, strings and None stand for themselves. Any other value is a list that starts with its
tag, and ["same", k] refers to the k-th such value.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from esker.errors import InputError

SEQUENCE_TYPES = frozendict({cls.__name__: cls for cls in (list, tuple, set, frozenset)})
ARRAY_KINDS = "biufU"  # an array of objects would hold pointers


class NotSerializableError(Exception):
    """The argument is the object that has no stored form."""


class CheckpointFormatError(InputError):
    """The data is damaged, or has another format."""


class Encoder:
    def __init__(self, blob: bytearray | None = None) -> None:
        self.blob = bytearray() if blob is None else blob
        self._seen: dict[int, tuple[int, Any]] = {}  # holding a value keeps its id unique

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        value_type, encode = type(value), self.encode
        if value_type in SEQUENCE_TYPES.values():
            return [value_type.__name__, *map(encode, value)]
        if value_type is dict:
            return ["dict", *(encode(item) for pair in value.items() for item in pair)]
        if value_type is deque:
            return ["deque", value.maxlen, *map(encode, value)]
        if value_type is range:
            return ["range", value.start, value.stop, value.step]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in ARRAY_KINDS:
            order, offset = "F" if value.flags.fnc else "C", len(self.blob)
            self.blob += value.tobytes(order)  # type: ignore[arg-type]
            shape = value.shape if isinstance(value, np.ndarray) else None
            return ["array", value.dtype.str, shape, order, offset, value.flags.writeable]
        if value_type is np.random.Generator:
            return ["generator", encode(value.bit_generator.state)]
        return self.encode_object(value)

    def encode_object(self, value: Any) -> list[Any]:
        raise NotSerializableError(value)


class Decoder:
    def __init__(self, blob: bytes) -> None:
        self.blob = blob
        self.values: list[Any] = []  # by the index that "same" refers to

    def decode(self, data: Any) -> Any:
        if type(data) is not list:
            return data
        tag, *arguments = data
        if tag == "same":
            return self.values[arguments[0]]
        index = len(self.values)
        self.values.append(None)
        value = self.values[index] = self._decode_tagged(tag, arguments, index)
        return value

    def decode_object(self, tag: str, arguments: list[Any], index: int) -> Any:
        """Set `self.values[index]` before decoding the contents, which may refer back to it."""
        raise ValueError(f"unknown tag {tag!r}")

    def _decode_tagged(self, tag: str, arguments: list[Any], index: int) -> Any:
        items = map(self.decode, arguments)
        match tag:
            case "list":
                sequence = self.values[index] = list[Any]()
                sequence.extend(items)
                return sequence
            case "dict":
                mapping = self.values[index] = dict[Any, Any]()
                mapping.update(zip(items, items, strict=True))
                return mapping
            case "tuple" | "set" | "frozenset":
                return SEQUENCE_TYPES[tag](items)
            case "deque":
                return deque(map(self.decode, arguments[1:]), arguments[0])
            case "range":
                return range(*arguments)
            case "array":
                return self._decode_array(*arguments)
            case "generator":
                state = next(items)
                bit_generators = {"SFC64": np.random.SFC64, "PCG64": np.random.PCG64}
                bits = bit_generators[state["bit_generator"]](0)
                bits.state = state
                return np.random.Generator(bits)
        return self.decode_object(tag, arguments, index)

    def _decode_array(
        self, dtype: str, shape: list[int] | None, order: Any, offset: int, is_writable: bool
    ) -> Any:
        if np.dtype(dtype).kind not in ARRAY_KINDS:
            raise ValueError(f"an array of the type {dtype!r}")
        array = np.ndarray(shape or (), dtype, self.blob, offset, order=order).copy(order)
        array.setflags(write=is_writable)
        return array[()] if shape is None else array


def is_serializable(value: Any) -> bool:
    """Return whether `value` consists of data only."""
    try:
        Encoder().encode(value)
    except NotSerializableError, RecursionError:
        return False
    return True


def remove_unserializable(value: Any, max_depth: int = 20) -> Any:
    """Return `value` without the entries of dicts that are not data. Other items become None."""
    if is_serializable(value):
        return value
    if max_depth and isinstance(value, Mapping):
        items = {key: remove_unserializable(item, max_depth - 1) for key, item in value.items()}
        keys = (key for key in items if items[key] is not None or value[key] is None)
        return {key: items[key] for key in keys if is_serializable(key)}
    if max_depth and isinstance(value, list | tuple):
        return [remove_unserializable(item, max_depth - 1) for item in value]
    return None

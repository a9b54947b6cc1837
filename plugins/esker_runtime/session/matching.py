"""Recognise the points that are passed to `tell`."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from esker.core.types import Points
from esker.errors import InputError


class DecodedBatch:
    """A whole batch as dicts, so that `tell` recognises it without matching each row."""

    def __init__(self, points: list[dict[str, Any]]) -> None:
        self.points, self.copies = points.copy(), list(map(dict, points))

    def is_equal(self, points: Any) -> bool:
        if type(points) is not list or len(points) != len(self.points):
            return False
        try:
            return (
                all(map(operator.is_, points, self.points, strict=True)) and points == self.copies
            )
        except ValueError:  # a value was replaced by an array
            return False


def parse_ids(points: Any) -> list[int] | None:
    """Return `points` as ids if they are integers. The entries of a point are floats."""
    if type(points) is range:
        return list(points)
    ids = list(points) if np.iterable(points) else [points]
    return list(map(int, ids)) if all(isinstance(i, int | np.integer) for i in ids) else None


def encode_actual_points(codec: Any, actual: Any, asked_points: Points, order: list[int]) -> Points:
    """Return `asked_points`, with row i replaced by `actual[order[i]]` unless that is None.

    A dict may name only the variables that differ.
    """
    is_list = np.iterable(actual) and not isinstance(actual, Mapping)
    if len(entries := list(actual) if is_list else []) != len(order):
        raise InputError(
            f"actual must be a list of {len(order)} points, one per value, got {actual!r:.200}. "
            "Use None for a point that was evaluated as asked."
        )
    points = asked_points.copy()
    for row, (index, asked) in enumerate(zip(order, codec.decode(asked_points), strict=True)):
        x = entries[index]
        x = {**asked, **x} if isinstance(x, Mapping) and isinstance(asked, dict) else x
        if x is not None:
            point = codec.encode(x, f"actual[{index}]", is_evaluated=True)
            # Encoding does not invert decoding exactly, so compare in the user's terms.
            if codec.compute_keys([x]) != codec.compute_keys([asked]):
                points[row] = point
    return points


def match_keys(keys: Sequence[Hashable], pending_keys: dict[int, Hashable]) -> list[int]:
    """Return the id for each key. Among equal points, the oldest is matched first."""
    ids_by_key: dict[Hashable, list[int]] = {}
    for point_id, key in reversed(pending_keys.items()):
        ids_by_key.setdefault(key, []).append(point_id)
    ids = []
    for row, key in enumerate(keys):
        if not ids_by_key.get(key):
            raise InputError(
                f"tell() received row {row}, which is not pending: it was told already, modified, "
                "or never asked for. Pass rows exactly as ask returned them, or their ids from "
                "opt.pending. For a point of your own, use opt.inject(x, value)."
            )
        ids.append(ids_by_key[key].pop())
    return ids

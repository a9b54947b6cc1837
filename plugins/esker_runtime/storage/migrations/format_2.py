"""Read the evaluations from the `state` of format 2, whose classes may no longer exist.

They are found by their keys, so the kinds and versions of the objects on the way do not matter.
"""

from typing import Any, NamedTuple

import numpy as np

from esker.search.archive import INITIAL_ID
from esker.search.evaluations import Evaluations
from esker_runtime.problem.evaluation import Evaluation
from esker_runtime.storage.encoding import Decoder
from esker_runtime.storage.objects import UNSET


class Node:
    """A stored object, whose attributes are only items."""

    def __init__(self) -> None:
        self.attributes: dict[str, Any] = {}


class InertDecoder(Decoder):
    def decode_object(self, tag: str, arguments: list[Any], index: int) -> Any:
        if tag == "objects":
            return list(map(self.decode, arguments[1:]))
        node = self.values[index] = Node()
        for key, data in arguments[-1].items():
            node.attributes[key] = None if data == UNSET else self.decode(data)
        return node


class StoredTables(NamedTuple):
    archive: list[Evaluations]  # including the rows of `initial`
    initial_rows: Evaluations | None  # that are not in the archive yet


def read_tables(state: Any, blob: bytes) -> StoredTables:
    run, pending, *logs = InertDecoder(blob).decode(state)
    archive = run.attributes["tracker"].attributes["archive"]
    tables = list(map(_read_table, archive.attributes["tables"] if archive else ()))
    for log in filter(None, logs):  # 0.2.0 kept a short run's evaluations apart, with details
        if log.attributes["remaining_count"] >= 0:
            tables = [table[np.equal(table.ids, INITIAL_ID)] for table in tables]
            tables += map(_read_table, log.attributes["tables"])
    initial_rows = pending.attributes["initial_rows"]
    return StoredTables(list(filter(len, tables)), initial_rows and _read_table(initial_rows))


def _read_table(node: Node) -> Evaluations:
    table = Evaluations(**node.attributes)
    nodes: Any = table.details
    table.details = nodes and [each and Evaluation(**each.attributes) for each in nodes]
    return table

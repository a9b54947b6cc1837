"""Write stored_kinds.txt: the version and the keys of each stored kind.

Usage: python tests/compatibility/stored_kinds.py
"""

import sys
from pathlib import Path

import esker_runtime.batch.runs  # noqa: F401 (it declares kinds)
from esker_runtime.errors import INTERNAL_PACKAGES
from esker_runtime.storage.kinds import ADDED_KEYS, get_schemas
from esker_runtime.storage.objects import get_stored_keys

LIST_PATH = Path(__file__).with_suffix(".txt")


def get_current_kinds():
    return {
        kind: (schema.version, sorted(get_stored_keys(schema)))
        for kind, schema in sorted(get_schemas().items())
        if schema.cls.__module__.split(".")[0] in INTERNAL_PACKAGES
    }


def read_listed_kinds():
    lines = LIST_PATH.read_text(encoding="utf-8").splitlines() if LIST_PATH.exists() else []
    return {kind: (int(version), keys) for kind, version, *keys in map(str.split, lines)}


def find_incompatible_kinds(listed, current):
    """Return the kinds that were removed, or that changed without a higher version or a default."""

    def is_changed(kind, version, keys):
        differing_keys = (set(keys) ^ set(current[kind][1])) - ADDED_KEYS.get(kind, set())
        return current[kind][0] < version or (current[kind][0] == version and differing_keys)

    return [k for k, entry in listed.items() if k not in current or is_changed(k, *entry)]


def main():
    current = get_current_kinds()
    if changed := [
        k for k in find_incompatible_kinds(read_listed_kinds(), current) if k in current
    ]:
        sys.exit(f"The keys of {changed} changed. Increment their versions in @stateful first.")
    lines = [" ".join([kind, str(version), *keys]) for kind, (version, keys) in current.items()]
    LIST_PATH.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

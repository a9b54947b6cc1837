"""The kernel depends on no particular algorithm."""

import ast
import re
from pathlib import Path

import esker
from esker.composition.registry import registry
from esker.composition.slots import CORE_SLOTS, PRESET


def iterate_string_literals(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is str and node not in docstrings:
            yield node.value


def test_kernel_source_names_no_preset_part_or_plugin_slot():
    plugin_slots = registry.slots.keys() - CORE_SLOTS.keys()
    names = plugin_slots | {*registry.get_entries(kind) for kind in (PRESET, *registry.slots)}
    assert len(CORE_SLOTS) == 8 and {"cma", "csa", "noise"} <= names
    names -= {*CORE_SLOTS, "none", "condition"}  # also a word in a message, and a kind of entry
    occurrences = []
    for path in Path(esker.__file__).parent.rglob("*.py"):
        if path.name == "__init__.py":  # it lists the public names, such as the function `clip`
            continue
        for literal in iterate_string_literals(path):
            candidates = {literal, *re.findall(r"""["'=]([\w-]+)""", literal)}
            occurrences += [(path.name, name) for name in candidates & names]
        slot_accesses = rf"(?:composition|strategy)\.({'|'.join(plugin_slots)})\b"
        occurrences += [(path.name, name) for name in re.findall(slot_accesses, path.read_text())]
    assert occurrences == []

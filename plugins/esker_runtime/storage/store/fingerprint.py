"""Digest the code and the data in memory that a callable depends on, without calling it.

A difference only makes a resume check more points. So the traversal includes whatever it can
reach, except state that is known to differ between identical runs.
"""

import contextlib
import dis
import hashlib
import os
import random
import site
import sys
import sysconfig
import types
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from esker_runtime.errors import INTERNAL_PACKAGES
from esker_runtime.storage.store.variables import to_json_value

SCALAR_TYPES = (type(None), bool, float, complex, str, bytes, types.EllipsisType)
RANDOM_TYPES = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)


class Fingerprint(NamedTuple):
    memory_digest: str  # of bytecode and of the data that it refers to
    program_digest: str  # of the commands and files of external programs


def compute_fingerprint(root: Any) -> Fingerprint:
    traversal = _Traversal()
    with warnings.catch_warnings(action="ignore"):  # from third parties' pickling methods
        traversal.visit_all(root)
    return Fingerprint(traversal.memory_hash.hexdigest(), traversal.program_hash.hexdigest())


class _Traversal:
    def __init__(self) -> None:
        self.memory_hash, self.program_hash = hashlib.sha256(), hashlib.sha256()
        self.visited: dict[int, tuple[int, Any]] = {}  # the reference keeps each id unique
        self.names: set[str] = set()  # the globals and attributes that the code uses
        self.modules: list[tuple[types.ModuleType, set[str]]] = []  # with the visited names

    def visit_all(self, root: Any) -> None:
        stack = [root]
        while stack:
            while stack:
                stack.extend(self._visit(stack.pop()))
            for module, visited_names in self.modules:
                new_names = sorted(self.names.intersection(vars(module)) - visited_names)
                visited_names.update(new_names)
                stack += [(name, vars(module)[name]) for name in new_names]
        if self.names & {"environ", "getenv"}:
            self._update(sorted(item for item in os.environ.items() if item[0] in self.names))

    def _update(self, value: Any) -> None:
        self.memory_hash.update(f"{value!a};".encode())

    def _visit(self, value: Any) -> Iterable[Any]:
        """Add `value` itself to the hash, and return the objects that it refers to."""
        kind = type(value)
        if kind is int or kind in SCALAR_TYPES:
            self._update(hex(value) if kind is int else value)  # repr limits an int's length
            return ()
        if kind is not tuple:
            if id(value) in self.visited:
                self._update(("reference", self.visited[id(value)][0]))
                return ()
            self.visited[id(value)] = len(self.visited), value
        if hasattr(kind, "get_fingerprint_sources"):
            self.program_hash.update(
                ascii(sorted(value.get_fingerprint_sources().items())).encode()
            )
            return ()
        children: list[Any] = []
        with contextlib.suppress(Exception):  # locks, open files and the like expose no state
            children.extend(self._iterate_children(value))
        self._update((kind.__name__, len(children)))
        return children

    def _iterate_children(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind in (tuple, list):
            yield from value
        elif kind in (dict, types.MappingProxyType):
            yield from value.items()
        elif kind in (set, frozenset):
            yield from sorted(value, key=lambda item: str(to_json_value(item)))
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._update((value.dtype, value.shape))
            self.memory_hash.update(value.ravel().view(np.uint8).data)
        elif isinstance(value, os.PathLike):
            yield os.fspath(value)
        elif kind is types.CodeType:
            yield from self._iterate_code(value)
        elif kind is types.FunctionType:
            yield from self._iterate_function(value)
        elif kind is types.CellType:
            yield value.cell_contents
        elif kind is types.MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is types.LazyImportType:
            yield value.resolve()
        elif kind in (staticmethod, classmethod):
            yield value.__func__
        elif kind is property:
            yield value.fget
        elif isinstance(value, types.ModuleType):
            self._update_with_name(value.__name__, "")
            if not _is_library(value.__name__):
                self.modules.append((value, {"__file__", "__spec__", "__loader__"}))
        elif isinstance(value, type):
            yield from self._iterate_class(value)
        elif not isinstance(value, RANDOM_TYPES):  # unseeded, they differ in each process
            yield from _iterate_instance(value)

    def _iterate_code(self, code: types.CodeType) -> Iterator[Any]:
        """Comments, line numbers and the file's path are left out."""
        self._update((code.co_code, code.co_names, code.co_exceptiontable))
        self.names.update(code.co_names)
        # getattr(module, "name") refers to an attribute by a constant.
        self.names.update(text for text in code.co_consts if isinstance(text, str))
        yield from code.co_consts

    def _iterate_function(self, function: types.FunctionType) -> Iterator[Any]:
        code, namespace = function.__code__, function.__globals__
        module_name = namespace.get("__name__", "")
        yield function.__closure__  # a library's decorator holds the user's function here
        if _is_library(module_name):
            self._update_with_name(module_name, function.__qualname__)
            return
        yield from (code, function.__defaults__, function.__kwdefaults__, vars(function))
        for name in sorted(set(_iterate_globals(code))):
            if name in namespace and name != "__file__":
                yield namespace[name]

    def _iterate_class(self, cls: type) -> Iterator[Any]:
        if _is_library(cls.__module__):
            self._update_with_name(cls.__module__, cls.__qualname__)
            return
        yield cls.__bases__
        for name, member in vars(cls).items():
            if not name.startswith("__") or isinstance(member, types.FunctionType):
                yield name, member

    def _update_with_name(self, module_name: str, name: str) -> None:
        package = sys.modules.get(module_name.partition(".")[0])
        self._update((module_name, name, str(getattr(package, "__dict__", {}).get("__version__"))))


def _iterate_instance(instance: Any) -> Iterator[Any]:
    """Yield its class and the state that pickle would save."""
    attributes = getattr(instance, "__dict__", {})
    yield from (type(instance), attributes.get("__wrapped__"))
    if not _is_library(type(instance).__module__):
        yield attributes  # __getstate__ may omit some
    reduced = instance.__reduce_ex__(4)
    for item in [reduced] if isinstance(reduced, str) else reduced:
        yield list(item) if isinstance(item, Iterator) else item


def _is_library(module_name: str) -> bool:
    """A library is identified by its name and version. All other code is traversed."""
    package = module_name.partition(".")[0]
    if path := getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__"):
        return package in INTERNAL_PACKAGES or (package != "__main__" and _is_installed(path))
    return package in sys.stdlib_module_names


@cache
def _is_installed(path: str) -> bool:
    roots = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map(Path(path).is_relative_to, roots))


def _iterate_globals(code: types.CodeType) -> Iterator[str]:
    """Yield the global names that `code`, and the code nested in it, load."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_globals(constant)

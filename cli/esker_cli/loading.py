"""Load the user's Python code, and show its errors without internal frames."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import click

from esker import EskerError, InputError
from esker.errors import suggest_name
from esker_runtime.errors import format_user_traceback
lazy from esker_plugins.functions import FUNCTIONS

loaded_modules: list[ModuleType] = []


def load_function(reference: str) -> Callable[..., Any]:
    """Load file.py:function, module:function, or a test function by name."""
    if ":" not in reference:
        if reference.endswith(".py"):
            raise InputError(f'"{reference}" names no function. Write {reference}:FUNCTION.')
        if reference not in FUNCTIONS:
            raise InputError(
                f'"{reference}" is not file.py:function, module:function or a test function. '
                f"{suggest_name(reference, FUNCTIONS)}"
            )
        return FUNCTIONS[reference]
    if not callable(found := load_object(reference)):
        raise InputError(f"{reference} is {found!r:.80}, not a function.")
    function: Callable[..., Any] = found
    return function


def load_object(reference: str) -> Any:
    source, colon, name = reference.rpartition(":")
    if not colon:
        raise InputError(f'"{reference}" names nothing in a file or module. Write file.py:name.')
    found: Any = load_module(source)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            public = [known for known in dir(found) if known[0] != "_"]
            raise InputError(f'{source} has no "{name}". {suggest_name(attribute, public)}')
        found = getattr(found, attribute)
    return found


def load_module(source: str) -> ModuleType:
    """Import a file or a module, with its directory or the current one on `sys.path`."""
    is_file, path = source.endswith(".py"), Path(source)
    if is_file and not path.is_file():
        sibling_files = [str(file) for file in path.parent.glob("*.py")]
        raise InputError(f'There is no file "{source}". {suggest_name(source, sibling_files)}')
    if not is_file and not all(word.isidentifier() for word in source.split(".")):
        raise InputError(f'"{source}" is neither a module\'s name nor a file that ends in .py.')
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    try:
        return _import_file(path.resolve()) if is_file else importlib.import_module(source)
    except EskerError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise InputError(f'There is no module "{source}". For a file, add .py.') from None
        exit_with_traceback(error)


def exit_with_traceback(error: BaseException) -> NoReturn:
    if remote := getattr(error, "esker_traceback", None):
        click.echo("\n".join([remote.rstrip(), *getattr(error, "__notes__", ())]), err=True)
    else:
        click.echo(format_user_traceback(error), err=True, nl=False)
    raise click.exceptions.Exit(1)


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    if (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name = f"{name}_{len(sys.modules)}"  # a file called random.py must not replace random
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    loaded_modules.append(module)
    if name != path.stem:  # a worker could not import it under this name
        importlib.import_module("cloudpickle").register_pickle_by_value(module)
    return module

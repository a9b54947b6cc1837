"""Find hook implementations with pluggy, and reject the errors that pluggy ignores."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import pluggy

from esker.core import hookspecs
from esker.errors import CompositionError, suggest_name
from esker.fields import get_signature


class HookSpec(NamedTuple):
    function: Any
    arguments: tuple[str, ...]
    is_firstresult: bool
    common_arguments: tuple[str, ...]  # the same for all hooks of a group, such as the loop's


class Implementation(NamedTuple):
    owner: type
    method: str
    arguments: tuple[str, ...]


COMMON_ARGUMENTS = ("n", "popsize", "generation", "signals", "rng", "state", "xp")
HOOK_SPECS: dict[str, HookSpec] = {}


def add_hookspec(function: Any, common_arguments: tuple[str, ...] = COMMON_ARGUMENTS) -> None:
    code = function.__code__
    arguments = (*code.co_varnames[: code.co_argcount], *common_arguments)
    is_firstresult = function.esker_spec["firstresult"]
    HOOK_SPECS[code.co_name] = HookSpec(function, arguments, is_firstresult, common_arguments)


def declare_hook[F: Callable[..., Any]](function: F) -> F:
    """Declare a hook for a `Slot` of your own, whose part a proposer calls with `call_hook`."""
    add_hookspec(hookspecs.hookspec(function), ())
    return function


def call_hook(part: Any, hook: str, /, **arguments: Any) -> Any:
    """Call the part's implementation of `hook` with the arguments that it names."""
    for impl in find_hook_implementations(type(part)).get(hook, ()):
        return getattr(part, impl.method)(*map(arguments.__getitem__, impl.arguments))
    return None


for candidate in vars(hookspecs).values():
    if hasattr(candidate, "esker_spec"):
        add_hookspec(candidate)


def _discover_hooks(*classes: type) -> dict[str, list[Implementation]]:
    """Map each hook to its implementations among `classes`, in calling order."""
    manager = pluggy.PluginManager("esker")
    for index, cls in enumerate(reversed(dict.fromkeys(classes))):  # pluggy calls in LIFO order
        manager.register(cls, str(index))
    found = {
        hook: [_validate_implementation(hook, impl) for impl in reversed(caller.get_hookimpls())]
        for hook, caller in vars(manager.hook).items()
    }
    for cls in classes:
        marked = {hook for hook in found if any(impl.owner is cls for impl in found[hook])}
        # Only hooks of the same group count, so that a new group never breaks a part.
        groups = {HOOK_SPECS[hook].common_arguments for hook in marked}
        for hook, spec in HOOK_SPECS.items():
            is_related = not groups or spec.common_arguments in groups
            if is_related and hook not in marked and callable(getattr(cls, hook, None)):
                raise CompositionError(
                    f"{cls.__name__}.{hook} has the name of a hook but no marker, so it would "
                    "never be called. Decorate it with @esker.hookimpl, or rename it."
                )
    return found


find_hook_implementations: Any = lru_cache(maxsize=512)(_discover_hooks)


def _validate_implementation(hook: str, impl: pluggy.HookImpl) -> Implementation:
    cls: Any = impl.plugin
    method = next(name for name in (hook, *dir(cls)) if getattr(cls, name, None) == impl.function)

    def reject(reason: str) -> CompositionError:
        return CompositionError(f"{cls.__name__}.{method} {reason}")

    if hook not in HOOK_SPECS:
        raise reject(f"is marked, but no hook has that name. {suggest_name(hook, HOOK_SPECS)}")
    if impl.wrapper or impl.hookwrapper:
        raise reject("is a hook wrapper, which the loop does not call.")
    available = HOOK_SPECS[hook].arguments
    parameters = list(get_signature(impl.function).parameters.values())
    is_method = not isinstance(inspect.getattr_static(cls, method), staticmethod | classmethod)
    if is_method and (not parameters or parameters.pop(0).name in available):
        raise reject('is a method, so its first argument must be "self".')
    for name, kind in [(parameter.name, parameter.kind) for parameter in parameters]:
        if kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise reject(f'takes "{name}" as a {kind.description} argument. Remove the *.')
        if name not in available:
            hint = suggest_name(name, set(available))
            raise reject(f'takes "{name}", which its hook does not pass. {hint}')
    return Implementation(cls, method, tuple(parameter.name for parameter in parameters))

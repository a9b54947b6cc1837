"""Give a function the parameters of an options class, so that they are written once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

from esker.fields import get_signature


def takes_options[**P, O, First, R](
    options_class: Callable[P, O],
) -> Callable[[Callable[[First, O], R]], Callable[Concatenate[First, P], R]]:
    """Turn `function(first, options)` into one that takes the arguments of `options_class`.

    In the function's docstring, "{options}" is replaced by the Parameters section of that class and
    of its bases.
    """

    def decorate(function: Callable[[First, O], R]) -> Callable[Concatenate[First, P], R]:
        signature = get_signature(function)
        first = next(iter(signature.parameters.values()))

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> R:
            if not arguments and first.name in keywords:
                arguments = (keywords.pop(first.name),)
            if not arguments:
                raise TypeError(f"{function.__name__}() requires the argument {first.name!r}.")
            return function(arguments[0], options_class(*arguments[1:], **keywords))

        parameters = [first, *get_signature(options_class).parameters.values()]
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        classes = inspect.getmro(options_class)[-2::-1]  # type: ignore[arg-type]
        descriptions = "\n".join(map(_get_parameter_descriptions, classes))
        call.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", descriptions)
        return call

    return decorate


def _get_parameter_descriptions(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("Parameters\n----------\n")[2]

"""Give mkdocstrings the signatures that are created at run time, and the comments on fields."""

import inspect
from typing import Any

import griffe

from esker.fields import get_signature


def has_decorator(node: griffe.Function | griffe.Class, *names: str) -> bool:
    return any(decorator.callable_path.endswith(names) for decorator in node.decorators)


def read_parameters(function: Any) -> griffe.Parameters:
    return griffe.Parameters(
        *(
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[parameter.kind.name.lower()],
                default=None if parameter.default is parameter.empty else repr(parameter.default),
            )
            for name, parameter in get_signature(function).parameters.items()
        )
    )


class RuntimeSignatures(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring and has_decorator(func, ".takes_options"):
            function = griffe.dynamic_import(func.path)
            func.parameters = read_parameters(function)
            func.docstring.value = inspect.getdoc(function) or ""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        has_parameters = cls.docstring and "\nParameters\n" in cls.docstring.value
        if has_parameters and has_decorator(cls, "attrs.frozen", "attrs.define"):
            parameters = read_parameters(griffe.dynamic_import(cls.path).__init__)
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


class FieldComments(griffe.Extension):
    """List a class's annotated fields as its attributes, each described by its line's comment."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        fields = [
            griffe.DocstringAttribute(
                name, annotation=field.annotation, description=field.source.partition("  # ")[2]
            )
            for name, field in cls.members.items()
            if isinstance(field, griffe.Attribute)
            and field.annotation
            and name[0] != "_"
            and "property" not in field.labels
        ]
        cls.docstring = cls.docstring or griffe.Docstring("", parent=cls)
        if fields and "\n---" not in cls.docstring.value:  # no section describes them yet
            cls.docstring.parsed.append(griffe.DocstringSectionAttributes(fields))

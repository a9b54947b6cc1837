"""The `part` decorator, and fields that validate and document themselves."""

import annotationlib
import inspect
import math
import operator
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, dataclass_transform

import attrs

from esker.errors import CompositionError

_COMPARISONS = frozendict(
    above=(">", operator.gt),
    at_least=(">=", operator.ge),
    below=("<", operator.lt),
    at_most=("<=", operator.le),
)


@dataclass_transform(eq_default=False)
def part[T](cls: type[T]) -> type[T]:
    """Make an attrs class whose fields are parameters, and whose `start` may add any state."""
    if not (hasattr(cls, "__setstate__") or hasattr(cls, "__slots__")):
        cls.__setstate__ = set_attributes  # type: ignore[attr-defined]
    # Without NO_OP, every write of state in every generation would go through attrs.
    return attrs.define(eq=False, slots=False, on_setattr=attrs.setters.NO_OP)(cls)


def set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    """Restore a copy without accessing its `__dict__`, which slows every later attribute access."""
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)


def number(default: float | None, doc: str, **limits: float) -> Any:
    """Declare a finite number. The limits are `above`, `at_least`, `below` and `at_most`."""
    return _define_numeric_field(default, doc, Real, "a number", limits)


def count(default: int | None, doc: str, at_least: int = 1) -> Any:
    """Declare an integer."""
    return _define_numeric_field(default, doc, Integral, "an integer", {"at_least": at_least})


def choice(default: str, doc: str, *others: str) -> Any:
    """Declare a string that is `default` or one of `others`."""
    values = (default, *others)
    return _define_field(default, doc, " or ".join(f'"{v}"' for v in values), values.__contains__)


def name(default: str, doc: str) -> Any:
    """Declare the registered name of a part."""
    return _define_field(default, doc, "a name", lambda value: isinstance(value, str))


def flag(default: bool, doc: str) -> Any:
    """Declare a boolean."""
    return _define_field(default, doc, "true or false", lambda value: isinstance(value, bool))


def base(default: Any, doc: str) -> Any:
    """Declare the field `base`, which holds another part of the same slot."""
    return attrs.field(default=default, metadata={"doc": doc})


class Alias[T](property):
    """An attribute that forwards to the dotted `path`. By default it is read-only."""

    def __init__(self, path: str, is_writable: bool = False, setter: Any = None) -> None:
        def assign(instance: object, value: T) -> None:
            owner_path, _, attribute = path.rpartition(".")
            setattr(operator.attrgetter(owner_path)(instance), attribute, value)

        super().__init__(operator.attrgetter(path), assign if is_writable else setter, doc=path)
        self.path = path

    if TYPE_CHECKING:  # at run time, the methods of `property` are several times faster

        def __get__(self, instance: Any, owner: type | None = None) -> T: ...  # type: ignore[override]

        def __set__(self, instance: Any, value: T) -> None: ...


class Parameter(NamedTuple):
    value: Any
    default: Any
    doc: str


def get_parameters(instance: object) -> dict[str, Parameter]:
    """Return the constructor arguments that `instance` keeps as attributes."""
    return {
        name: Parameter(getattr(instance, name), default, doc)
        for name, default, doc in _get_constructor_arguments(type(instance))  # type: ignore[arg-type]
        if hasattr(instance, name)
    }


def replace_parameters[T](instance: T, **changes: Any) -> T:
    """Return a new instance of the same class, with `changes` applied to its parameters."""
    current = {name: parameter.value for name, parameter in get_parameters(instance).items()}
    return type(instance)(**current | changes)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Leave annotations unevaluated: they may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING)


@lru_cache(maxsize=512)
def _get_constructor_arguments(cls: type) -> list[tuple[str, Any, str]]:
    if attrs.has(cls):
        fields = (field for field in attrs.fields(cls) if field.init)
        return [(field.name, field.default, field.metadata.get("doc", "")) for field in fields]
    if not inspect.isfunction(cls.__init__):  # type: ignore[misc]
        return []
    return [(name, each.default, "") for name, each in get_signature(cls).parameters.items()]


def _define_numeric_field(
    default: Any, doc: str, number_type: type, noun: str, limits: dict[str, float]
) -> Any:
    def is_valid(value: Any) -> bool:
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        comparisons = (_COMPARISONS[name][1](value, limit) for name, limit in limits.items())
        return is_number and math.isfinite(value) and all(comparisons)

    conditions = " and ".join(f"{_COMPARISONS[name][0]} {limit}" for name, limit in limits.items())
    return _define_field(default, doc, f"{noun} {conditions}".strip(), is_valid)


def _define_field(default: Any, doc: str, requirement: str, is_valid: Callable[[Any], bool]) -> Any:
    def validate_field(instance: object, field: attrs.Attribute[Any], value: Any) -> None:
        if not (value is default or is_valid(value)):
            raise CompositionError(
                f"{type(instance).__name__}.{field.name} must be {requirement}, "
                f"got {field.name}={value!r}."
            )

    return attrs.field(default=default, validator=validate_field, metadata={"doc": doc})

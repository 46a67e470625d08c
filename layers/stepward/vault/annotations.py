"""Reading the types that an author has written, without importing pydantic."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from inspect import unwrap
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from stepward.values.vaulted import MARK

_ANY_VAULTED: Any = Annotated[Any, MARK]


def choices_of(kind: Any) -> list[object]:
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    members = kind if is_enum else get_args(kind) if get_origin(kind) is Literal else ()
    values = (each.value if isinstance(each, Enum) else each for each in members)
    return [each for each in values if isinstance(each, str | int | float)]


def fields_of(kind: Any) -> Iterator[tuple[str, Any]]:
    """Those of a model, a dataclass, a `TypedDict` or a named tuple, under each name that they may have in data."""
    if hasattr(kind, "__pydantic_computed_fields__"):
        if not kind.__pydantic_complete__:
            kind.model_rebuild(raise_errors=False, _types_namespace={})
        for name, field in kind.model_fields.items():
            annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
            aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
            names = dict.fromkeys(each for each in (name, field.serialization_alias, *aliases) if isinstance(each, str))
            yield from ((each, annotation) for each in names)
        for name, field in kind.model_computed_fields.items():
            declared = return_type(getattr(field.wrapped_property, "fget", None) or field.wrapped_property.func)
            yield name, declared or field.return_type
    elif is_dataclass(kind) or hasattr(kind, "__required_keys__") or hasattr(kind, "_fields"):
        for base in reversed(kind.__mro__):
            scope = {**vars(sys.modules.get(base.__module__, object)), base.__name__: base}
            yield from ((name, _resolved(each, scope)) for name, each in getattr(base, "__annotations__", {}).items())


def return_type(function: Callable[..., Any]) -> Any:
    function = unwrap(function)
    return _resolved(getattr(function, "__annotations__", {}).get("return"), getattr(function, "__globals__", {}))


def _resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    if annotation is None:
        return None
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return get_type_hints(holder, scope, {}, include_extras=True)["it"]
    except Exception:  # a type that is imported only for type checkers
        if not isinstance(annotation, str) and type(annotation).__name__ != "ForwardRef":
            return annotation
        return _ANY_VAULTED if "Vaulted" in str(annotation) else None

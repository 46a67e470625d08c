"""A tool's real parameters as one schema."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from stepward.shapes.tree import Node, Tree
from stepward.values.detokenise import Detokenise

_SCALARS = {str: "str", int: "int", float: "float", bool: "bool", Decimal: "decimal", date: "date"}


def arguments_schema(parameters: Sequence[Parameter]) -> Tree:
    """Most tools take only scalars. Those skip importing pydantic, which is much of a cold start."""
    fields = {}
    for each in parameters:
        node = _simple(each.annotation)
        if node is None or not (each.default is each.empty or type(each.default) in (NoneType, *_SCALARS)):
            return Tree.of(arguments_adapter(parameters).core_schema)
        if each.default is not each.empty:
            node = {"type": "default", "schema": node, "default": each.default}
        fields[each.name] = {"type": "typed-dict-field", "schema": node, "required": each.default is each.empty}
    return Tree({"type": "typed-dict", "fields": fields})


def arguments_adapter(parameters: Sequence[Parameter]) -> Any:
    """A pydantic `TypeAdapter` of the parameters. A TypedDict, unlike a model, takes any name as a field."""
    from pydantic import Field, TypeAdapter
    from pydantic.fields import FieldInfo
    from typing_extensions import TypedDict

    def annotated(each: Parameter) -> Any:
        if each.default is each.empty:
            return each.annotation
        return Annotated[each.annotation, each.default if isinstance(each.default, FieldInfo) else Field(each.default)]

    return TypeAdapter(TypedDict("Arguments", {each.name: annotated(each) for each in parameters}))  # type: ignore[operator]


def _simple(annotation: Any) -> Node | None:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return {"type": _SCALARS[annotation]} if isinstance(annotation, type) and annotation in _SCALARS else None
    inner = _simple(arguments[0]) if arguments else None
    if inner is None:
        return None
    if origin is list:
        return {"type": "list", "items_schema": inner}
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return {"type": "nullable", "schema": inner}
    if origin is Annotated and arguments[1:] == get_args(Detokenise)[1:]:
        return {**inner, "detokenise": True}
    return None

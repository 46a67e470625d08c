"""Describes tools and answer types twice: as JSON Schema for the model, and as a shape for the policy Lambda."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import docstring_parser
import fastjsonschema
from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaError

from stepward.errors import DefinitionError, InvalidValue
from stepward.shapes import Checker
from stepward.shapes.codec import decode
from stepward.shapes.signatures import arguments_adapter
from stepward.shapes.tree import Tree
from stepward.shapes.values import canonical
from stepward.tools import Tool
from stepward.vault.annotations import return_type
from stepward.vault.marks import marks_of
from stepward_infra.compiler.shapes import encode

_TOKEN_HINT = "(Pass a <VAULT:...> token exactly as it is written.)"


def describe_tool(tool: Tool[..., Any]) -> dict[str, Any]:
    """A tool's entry in the manifest."""
    where, signature = f"tool {tool.info.name}", tool.signature
    for each in signature.arguments:
        _adapter(lambda each=each: arguments_adapter([each]), f"{where}, parameter {each.name!r}")  # type: ignore[misc]
    adapter = _adapter(lambda: arguments_adapter(signature.arguments), where)
    parameters, shape = _describe(adapter, where, twice=True)
    docstring = docstring_parser.parse(inspect.getdoc(tool.function) or "")
    for entry in docstring.params:
        if entry.description and entry.arg_name in parameters["properties"]:
            parameters["properties"][entry.arg_name].setdefault("description", " ".join(entry.description.split()))
    _add_token_hints(parameters)
    return {
        "description": (docstring.description or "").strip() or tool.info.name.replace("_", " "),
        "parameters": parameters,
        "shape": shape,
        "takes_context": signature.context is not None,
        **({"returns": returns} if tool.info.effect != "read" and (returns := _result_schema(tool)) else {}),
        **({"vaulted": marks} if (marks := marks_of(return_type(tool.function))) else {}),
    }


def _result_schema(tool: Tool[..., Any]) -> dict[str, Any]:
    """For checking an operator's resolution. A return type need not be importable, nor one that pydantic knows."""
    try:
        adapter = TypeAdapter(get_type_hints(tool.function)["return"])
        schema = adapter.json_schema(mode="serialization", by_alias=False)
        fastjsonschema.compile(schema, use_formats=False)
    except Exception:
        return {}
    return schema


def describe_type(annotation: Any) -> dict[str, Any]:
    """The `schema` and `shape` of an agent's `output=`."""
    where = f"output type {getattr(annotation, '__name__', annotation)}"
    schema, shape = _describe(_adapter(lambda: TypeAdapter(annotation), where), where, twice=False)
    _add_token_hints(schema)
    return {"schema": schema, "shape": shape}


def _adapter(make: Callable[[], Any], where: str) -> TypeAdapter[Any]:
    try:
        adapter: TypeAdapter[Any] = make()
        adapter.rebuild(_types_namespace={})
    except PydanticUndefinedAnnotation as error:
        raise DefinitionError(f"{where}: {error.message}. Define or import it at the top level of the file") from None
    except (PydanticUserError, SchemaError, TypeError, ValueError) as error:
        if getattr(error, "code", "") == "schema-for-unknown-type":
            reason = "a model cannot send this type. Use a JSON type, Decimal, a date, an enum or a pydantic model"
        else:
            reason = getattr(error, "message", str(error))
        raise DefinitionError(f"{where}: {reason}") from None
    return adapter


def _describe(adapter: TypeAdapter[Any], where: str, *, twice: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    shape = encode(Tree.of(adapter.core_schema), where, twice=twice)
    try:
        Checker(decode(shape))
        schema = adapter.json_schema(schema_generator=_ForModels)
    except (PydanticUserError, SchemaError) as error:
        raise DefinitionError(f"{where}: {getattr(error, 'message', error)}. Use a simpler type") from None
    if "$ref" in schema:  # a recursive type: providers want to see its `type` at the root
        schema = {**schema["$defs"][schema.pop("$ref").rpartition("/")[2]], **schema}
    return schema, shape


def _add_token_hints(schema: Any) -> None:
    """Add the hint after the docstring's words, wherever `_ForModels` left its mark."""
    if isinstance(schema, dict):
        if schema.get("x-detokenise") is True:
            del schema["x-detokenise"]
            schema["description"] = f"{schema.get('description', '')} {_TOKEN_HINT}".strip()
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        _add_token_hints(each)


class _ForModels(GenerateJsonSchema):
    """Says what the validator enforces, in few tokens."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        result = super().generate_inner(schema)
        if not schema.get("metadata", {}).get("detokenise"):
            return result
        if result != {"type": "string"} and result.get("type") not in ("array", "object") and "$ref" not in result:
            result = {"anyOf": [result, {"type": "string"}]}  # a token fits none of the type's own bounds
        return {**result, "x-detokenise": True}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        number, _text = super().decimal_schema(schema)["anyOf"]
        return {"anyOf": [number, {"type": "string"}]}

    def encode_default(self, dft: Any) -> Any:
        try:
            return canonical(dft)[0]
        except InvalidValue:
            return super().encode_default(dft)

    def _update_class_schema(self, json_schema: JsonSchemaValue, cls: type[Any], config: Any) -> None:
        super()._update_class_schema(json_schema, cls, config)
        json_schema.pop("title", None)
        if "properties" in json_schema and config.get("extra") is None:
            json_schema.setdefault("additionalProperties", False)

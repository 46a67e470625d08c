"""`Detokenise`: authors annotate with it, and `stepward.shapes` looks for it."""

from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")


class _Detokenise:
    """Marks a type's schema, and leaves its validation alone: outside a tool call, `Detokenise[T]` is just T."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        schema = handler(source)
        if "ref" in schema or schema["type"] == "definition-ref":  # other fields share that schema, so wrap it
            schema = {"type": "chain", "steps": [schema]}
        return {**schema, "metadata": {**schema.get("metadata", {}), "detokenise": True}}


#: A parameter, or a part of one, that gets the value behind a vault token. Policy and approvers see the token.
Detokenise: TypeAlias = Annotated[T, _Detokenise()]

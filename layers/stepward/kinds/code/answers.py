"""Reading a model's answer to `self.generate(output=...)`, and a signal's data. Each reader raises `InvalidValue`."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stepward.errors import InvalidValue
from stepward.shapes import Checker
from stepward.shapes.tree import Tree
from stepward.values.jsontext import json_in, read_json


def read(adapter: TypeAdapter[Any], text: str) -> Any:
    """As an agent's `output=` is read."""
    if adapter.json_schema().get("type") == "string":  # asked for JSON, a model puts its text in quotes
        with suppress(ValueError):
            quoted = read_json(json_in(text))
            text = quoted if isinstance(quoted, str) else text
    return Checker(Tree.of(adapter.core_schema)).value(text).values


def read_data(shape: Any, data: Any) -> Any:
    return Checker(Tree.of(TypeAdapter(shape).core_schema)).value(data).values


def read_as_recorded(adapter: TypeAdapter[Any], text: str) -> Any:
    """For a round that is not marked `strict`. What the body did next, even its next prompt, came of exactly this."""
    text = text.strip()
    try:
        return adapter.validate_json(text.partition("\n")[2].removesuffix("```") if text.startswith("```") else text)
    except ValidationError as error:
        found = (f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:10])
        raise InvalidValue("; ".join(found)) from None

"""Messages as Bedrock's Converse content blocks, and back."""

import base64
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from stepward.formats import Json, dumps
from stepward.models.habits import without_echoes
from stepward.models.protocol import Attachment, Message, ToolCall

#: What Converse's structured output takes. Policy checks the rest, whatever the model sends.
_KEYWORDS = ("type", "description", "enum", "const", "required")


def write(messages: Sequence[Message], with_tools: bool, citations: bool = False) -> list[Json]:
    """A `Transcript`'s messages. Neighbours of one role are merged, because Converse needs the roles to alternate."""
    turns: list[Json] = []
    numbers = count(1)
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _blocks(message) if with_tools or not (message.calls or message.results) else _told(message)
        blocks[:0] = [_file(each, numbers, citations) for each in message.files]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def read(content: Sequence[Json]) -> tuple[str, tuple[ToolCall, ...], Json]:
    """The text, the calls and the reasoning of a reply.

    Beside the reasoning are only the places of the text and the calls: those come back from the history.
    """
    text, calls = "", []
    layout: list[Json] = []
    for block in without_echoes(content, _call):
        if "text" in block or "citationsContent" in block:
            parts = block["citationsContent"].get("content", ()) if "citationsContent" in block else [block]
            said = "".join(part.get("text", "") for part in parts)
            text += said
            layout.append({"text": len(said)})
        elif call := _call(block):
            calls.append(call)
            layout.append({"call": True})
        elif "reasoningText" in block.get("reasoningContent", {}):
            layout.append({"reasoning": block["reasoningContent"]["reasoningText"]})
        elif "redactedContent" in block.get("reasoningContent", {}):
            layout.append({"redacted": base64.b64encode(block["reasoningContent"]["redactedContent"]).decode()})
    reasoned = any("reasoning" in place or "redacted" in place for place in layout)
    return text, tuple(calls), {"converse": layout} if reasoned else {}


def _call(block: Json) -> ToolCall | None:
    use = block.get("toolUse")
    return None if use is None else ToolCall(use.get("name", ""), use.get("input"), use.get("toolUseId", ""))


def _file(file: Attachment, numbers: Iterator[int], citations: bool) -> Json:
    """A document's name must be unique in the request, and a model may take it for an instruction. So it is ours."""
    block = {"format": file.media_type.partition("/")[2], "source": {"bytes": file.data}}
    if file.is_image:
        return {"image": block}
    cited = {"citations": {"enabled": True}} if citations else {}
    return {"document": {**block, "name": f"document-{next(numbers)}", **cited}}


def _blocks(message: Message) -> list[Json]:
    if message.results:
        return [
            {"toolResult": {"toolUseId": each.call_id, "content": [{"text": each.text}]}} for each in message.results
        ]
    uses = [{"toolUse": {"toolUseId": each.id, "name": each.name, "input": each.args}} for each in message.calls]
    layout = [] if message.extra["stale"] else message.extra.get("converse", [])
    whole = sum(place.get("text", 0) for place in layout) != len(message.text)  # the text was changed since
    text = message.text
    blocks: list[Json] = []
    for place in layout:
        if "reasoning" in place:
            blocks.append({"reasoningContent": {"reasoningText": dict(place["reasoning"])}})
        elif "redacted" in place:
            blocks.append({"reasoningContent": {"redactedContent": base64.b64decode(place["redacted"])}})
        elif "text" in place:
            size = len(text) if whole else place["text"]
            blocks.append({"text": text[:size]})
            text = text[size:]
        elif uses:
            blocks.append(uses.pop(0))
    blocks += [{"text": text}, *uses]
    return [block for block in blocks if block.get("text", "-").strip()]


def _told(message: Message) -> list[Json]:
    """Calls and results as text. Tool blocks need a toolConfig, which would offer a tool that the stage does not."""
    lines = [message.text] if message.text else []
    lines += [f"[Tool call {call.id}: {call.name} {dumps(call.args)}]" for call in message.calls]
    lines += [f"[Result of tool call {result.call_id}: {result.text}]" for result in message.results]
    return [{"text": "\n".join(lines)}]


def tool_schema(schema: Json) -> Json:
    """Nova fails on `additionalProperties` at the top, and an ARN need not say which model it is. Policy checks it."""
    return {key: value for key, value in schema.items() if key != "additionalProperties"} | {"type": "object"}


def strict_schema(schema: Json) -> Json | None:
    """The part of a JSON Schema that Converse can enforce. None if it is recursive, or has an open object."""
    definitions = schema.get("$defs", {})

    def strict(node: Any, above: tuple[str, ...]) -> Json:
        if not isinstance(node, dict) or "prefixItems" in node:
            raise LookupError
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name in above:
                raise LookupError
            return strict(definitions[name], (*above, name))
        kept = {key: node[key] for key in _KEYWORDS if key in node}
        if choices := node.get("anyOf") or node.get("oneOf"):
            kept["anyOf"] = [strict(choice, above) for choice in choices]
        if "items" in node:
            kept["items"] = strict(node["items"], above)
        if node.get("type") == "object":
            if node.get("additionalProperties", False) is not False:
                raise LookupError
            kept["properties"] = {name: strict(each, above) for name, each in node["properties"].items()}
            kept["additionalProperties"] = False
        if not kept.keys() - {"description"}:
            raise LookupError  # any value
        return kept

    try:
        return strict(schema, ())
    except LookupError:
        return None

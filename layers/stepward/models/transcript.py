"""Makes any history fit to send. It holds what models and users really wrote, and providers refuse much of that."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, Self

from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.models.protocol import Message, ModelRequest, ToolCall, ToolResult, Usage
from stepward.values.jsontext import read_json
from stepward.values.plain import plain

#: Stands where a provider needs text and there is none.
NOTHING = "(empty)"
#: A guess, of about one page.
_FILE_TOKENS = 1600


@dataclass(frozen=True)
class Transcript:
    """A request's history, as one model is to be sent it.

    A message keeps its `extra` only if that model wrote it, and its calls then have the ids that the server gave them.
    A signature may be bound to all that came before it. Where that has changed since, `extra` has "stale".
    """

    model: str
    messages: list[Message]
    #: A hash of the system prompt, the tools and the messages.
    prefix: str

    @classmethod
    def of(cls, request: ModelRequest, model: str, new_id: Callable[[str], str] = str) -> Self:
        """`new_id` puts an id that the server did not make into a form that it takes."""
        prefix = hashlib.sha256(ascii((request.system, request.tools)).encode())
        messages: list[Message] = []
        taken: set[str] = set()
        for message in tidy(request.messages):
            own = message.extra if isinstance(message.extra, dict) and message.extra.get("model") == model else {}
            stale = own.get("prefix", prefix.hexdigest()) != prefix.hexdigest()
            calls = []
            for call, given in zip(message.calls, chain(own.get("ids", ()), repeat("")), strict=False):
                calls.append(replace(call, id=given if given and given not in taken else new_id(call.id)))
                taken.add(calls[-1].id)
            asked = messages[-1].calls if message.results else ()
            results = tuple(replace(each, call_id=call.id) for each, call in zip(message.results, asked, strict=True))
            sent = Message(message.role, message.text, tuple(calls), results, {"stale": stale}, message.files)
            prefix.update("".join((ascii(sent), *(file.sha256 for file in sent.files))).encode())
            messages.append(replace(sent, extra={**own, "stale": stale}))
        return cls(model, messages, prefix.hexdigest())

    def extra(self, calls: Sequence[ToolCall], reasoning: Json) -> Json | None:
        """The `extra` of the reply. `reasoning` is the adapter's own part of it."""
        ids = [call.id if re.fullmatch(r"[!-~]{1,1024}", call.id) else "" for call in calls]
        kept = ({"ids": ids} if any(ids) else {}) | ({**reasoning, "prefix": self.prefix} if reasoning else {})
        return {"model": self.model, **kept} if kept else None


def tidy(messages: Sequence[Message]) -> list[Message]:
    """The same conversation, from a user's message to a user's or a tool's, with no blank message.

    Each call has a valid name, an id of its own, an object as arguments, and one result that is not blank. No user's
    message follows a tool's: Llama and Mistral refuse that.
    """
    tidied: list[Message] = []
    for message in _tidied(messages):
        if message.role == "user" and tidied and tidied[-1].role == "tool":
            tidied.append(Message("assistant", NOTHING))
        tidied.append(message)
    if not tidied or tidied[0].role != "user":
        tidied.insert(0, Message("user", NOTHING))
    if tidied[-1].role == "assistant":
        tidied.append(Message("user", NOTHING))
    return tidied


def _tidied(messages: Sequence[Message]) -> Iterator[Message]:
    ids: set[str] = set()
    for message, following in zip(messages, (*messages[1:], None), strict=False):
        text = encodable(message.text) if message.text.strip() else ""
        if message.role == "assistant" and message.calls:
            calls = tuple(ToolCall(_name(call.name), _object(call.args), _id(call.id, ids)) for call in message.calls)
            results = following.results if following else ()
            yield replace(message, text=text, calls=calls)
            yield Message("tool", results=tuple(_result(call, results[at : at + 1]) for at, call in enumerate(calls)))
        elif message.role == "assistant" and text:
            yield Message("assistant", text, extra=message.extra)
        elif message.role == "user" and (text or message.files):
            yield Message("user", text or NOTHING, files=message.files)


def encodable(data: Any) -> Any:
    """Text or JSON data, with U+FFFD for each lone surrogate."""
    if isinstance(data, str):
        return data if data.isascii() else data.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(data, dict):
        return {encodable(key): encodable(item) for key, item in data.items()}
    return [encodable(item) for item in data] if isinstance(data, list) else data


def estimate(request: ModelRequest, text: str, calls: Sequence[ToolCall]) -> Usage:
    """Four characters to a token, so that a budget still binds where nothing is counted."""

    def length(text: str, calls: Sequence[ToolCall]) -> int:
        return len(text) + sum(len(call.name) + len(str(call.args)) for call in calls)

    read = len(request.system) + sum(len(tool.description) + len(str(tool.parameters)) for tool in request.tools)
    for message in request.messages:
        read += length(message.text, message.calls) + sum(len(result.text) for result in message.results)
    return Usage(read // 4 + 1 + _FILE_TOKENS * len(request.files), length(text, calls) // 4 + 1)


def _name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    # With a prefix, or `find.order` would turn into the real tool that the model failed to call.
    return f"unknown_{re.sub(r'[^A-Za-z0-9_-]', '_', name[:56])}"


def _id(call_id: str, taken: set[str]) -> str:
    if call_id in taken or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id):
        call_id = f"call_{hashlib.sha256(f'{len(taken)} {call_id!a}'.encode()).hexdigest()[:16]}"
    taken.add(call_id)
    return call_id


def _object(args: Any) -> dict[str, Any]:
    if args is None or args == "":
        return {}
    try:
        data = plain(read_json(args, numbers="rounded", allow_nan=True) if isinstance(args, str) else args)
    except (ValueError, InvalidValue):
        data = args if isinstance(args, str) else "(too large to show)"
    made: dict[str, Any] = encodable(data if isinstance(data, dict) else {"invalid_arguments": data})
    return made


def _result(call: ToolCall, found: Sequence[ToolResult]) -> ToolResult:
    """An error is marked in the text, because only some models read a status."""
    result = found[0] if found else ToolResult("", "there is no result", True)
    text = encodable(result.text) if result.text.strip() else NOTHING
    marked = result.is_error and not text.lower().startswith("error")
    return ToolResult(call.id, f"Error: {text}" if marked else text, result.is_error)

"""What families of models do that no API promises: reasoning in the text, calls as text, a call sent twice."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

from stepward.errors import InvalidValue
from stepward.models.protocol import ModelRequest, ModelResponse, ToolCall
from stepward.models.transcript import estimate
from stepward.values.jsontext import read_json

T = TypeVar("T")

#: Patterns for what opens and closes reasoning that is written into the text.
_THOUGHTS = {
    "<think>": "</think>",  # Qwen, DeepSeek
    "<thinking>": "</thinking>",  # Nova, Claude
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
    "<thought>": "</thought>",  # EXAONE
    "<scratchpad>": "</scratchpad>",
    "<seed:think>": "</seed:think>",
    r"\[THINK\]": r"\[/THINK\]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    r"<\|channel\|>analysis<\|message\|>": r"<\|channel\|>final<\|message\|>",  # gpt-oss
}
# Between backticks, a tag is only being talked about.
_THOUGHT = re.compile(
    "|".join(rf"(?!(?<=`){start}`){start}.*?(?:{end}|\Z)" for start, end in _THOUGHTS.items()), re.I | re.S
)
_END = f"(?:{'|'.join(_THOUGHTS.values())})"
#: Where the chat template opens the reasoning, the reply only closes it.
_MARKED = re.compile(rf"(?P<fence>```\w*\s.*?```)|{_THOUGHT.pattern}|(?!(?<=`){_END}`)(?P<end>{_END})", re.I | re.S)

_CALL_MARKS = (
    r"<\|?(?:tool_?calls?|tool_use|function_calls?)\b",  # Qwen, Hermes, Granite, Nemotron, Claude
    r"<\|tool_calls?_(?:section_)?begin\|>|<｜tool▁calls?▁begin｜>",  # Kimi, DeepSeek
    r"<function[= ]|<invoke name=|<\|python_(?:tag|start)\|>",  # Llama, Qwen Coder, Claude
    r"\[TOOL_CALLS\]|functools\[|<\|START_ACTION\|>",  # Mistral, Phi, Command
    r"```tool_(?:code|call)|to=functions\.",  # Gemma, gpt-oss
    r"\bAction: *[\w-]+\s+Action Input:",  # ReAct
    r"\[Tool call [\w-]+: ",  # how past calls are shown to a stage with no tools
)
_CALL_MARK = re.compile(rf"(?<!`)(?:{'|'.join(_CALL_MARKS)})", re.I)
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENTS = "(?:arguments|parameters|args|input|action_input)"
_FENCED = re.compile(r"```\w*\s(.*)```", re.S)

#: The errors with which servers say that they could not parse what their own model wrote.
_GARBLED = re.compile(
    r"invalid sequence as part of ToolUse|tool_use_failed|json_validate_failed|output_parse_failed"
    r"|error parsing tool call|failed to parse tool call",
    re.I,
)


def mended(response: ModelResponse, request: ModelRequest) -> ModelResponse:
    """Any model's response, with its reasoning out of its text, and a usage that cannot make room in a budget."""
    written = str(response.text or "")
    text, thoughts, doubtful = _without_thoughts(written.removesuffix("<|return|>"))
    counted = min(response.usage.input, response.usage.output) >= 0
    return replace(
        response,
        text=text,
        stop="malformed" if doubtful and response.stop == "end" and not response.calls else response.stop,
        reasoning="\n".join(filter(None, (response.reasoning, *thoughts))),
        usage=response.usage if counted else estimate(request, written, response.calls),
    )


def _without_thoughts(text: str) -> tuple[str, list[str], bool]:
    """The answer, the reasoning, and whether a tag that the model only quoted may have decided which is which.

    A tag inside JSON is data, which a user may have chosen. So that is left whole.
    """
    thoughts, doubtful = list[str](), False
    if first := _THOUGHT.match(text.lstrip()):
        thoughts, text = [first[0]], first.string[first.end() :]
    position = 0 if _whole_json(text) is None else len(text)
    answer = text[:position]
    while found := _MARKED.search(text, position):
        end = found.start() + 3 if found["fence"] and _whole_json(found[0]) is None else found.end()
        answer += text[position : end if found["fence"] else found.start()]
        if found["end"]:
            quoted = bool(thoughts) or answer.lstrip().startswith(("{", "```")) or answer[-1:] in " \"'"
            doubtful |= quoted and "{" in answer and "{" in text[end:]
            thoughts, answer = [*thoughts, answer + found[0]], ""
        elif not found["fence"]:
            doubtful |= bool(answer.strip()) and not re.search(rf"{_END}\Z", found[0], re.I)
            thoughts.append(found[0])
        position = end
    answer += text[position:]
    return answer.strip() if thoughts else answer, thoughts, doubtful


def spells_a_call(text: str, offered: Collection[str], *, wants_json: bool) -> bool:
    """Whether a reply is a tool call that the server failed to parse. Such a call is never run."""
    text = text.strip()
    if (data := _whole_json(text)) is not None:
        may_be_answer = wants_json and (text[0] in "{[" or not re.search(rf'"{_ARGUMENTS}"\s*:', text))
        return not may_be_answer and _names_one_of(data, offered)
    if _CALL_MARK.search(text):
        return True
    name = f"(?:{'|'.join(map(re.escape, offered))})"
    in_prose = rf"""(["'])name\1\s*:\s*\1{name}\1\s*,\s*\1{_ARGUMENTS}\1\s*:|<{name}>\s*\{{"""
    as_code = rf"\A(?:```\w*\s+)?\[?{name}\s*(?:\(\s*(?:\w+\s*=|[\"'{{)])|\{{\s*\")"
    return bool(offered and re.search(f"{in_prose}|{as_code}", text))


def _whole_json(text: str) -> Any:
    """The object or array that is all of the text, in a fence or not. Otherwise None."""
    fenced = _FENCED.fullmatch(text.strip())
    with suppress(ValueError, InvalidValue):
        data = read_json(fenced[1] if fenced else text, numbers="rounded", allow_repeats=True, allow_nan=True)
        return data if isinstance(data, dict | list) else None
    return None


def _names_one_of(data: Any, offered: Collection[str]) -> bool:
    if not isinstance(data, dict):
        return isinstance(data, list) and any(_names_one_of(each, offered) for each in data)
    named = any(isinstance(data.get(key), str) and data[key] in offered for key in _NAME_KEYS)
    wrappers = ("function", "function_call", "tool_call", "tool_calls")
    return named or any(_names_one_of(data.get(key), offered) for key in wrappers)


def garbled(error: str, request: ModelRequest) -> ModelResponse | None:
    """A malformed reply, if that is what a provider's error stands for."""
    return ModelResponse(stop="malformed", usage=estimate(request, "", ())) if _GARBLED.search(error) else None


def without_echoes(parts: Iterable[T], call_in: Callable[[T], ToolCall | None]) -> list[T]:
    """The parts of a reply, less each call that repeats another's id, name and arguments."""
    kept, seen = [], []
    for part in parts:
        if (call := call_in(part)) and call.id:
            if (identity := (call.id, call.name, _meaning(call.args))) in seen:
                continue
            seen.append(identity)
        kept.append(part)
    return kept


def _meaning(args: Any) -> Any:
    with suppress(ValueError, InvalidValue):
        args = read_json(args, numbers="decimal") if isinstance(args, str) else args
    return {key: _number_or_same(value) for key, value in args.items()} if isinstance(args, dict) else args


def _number_or_same(value: Any) -> Any:
    """5 and "5.0" are one amount. "05" may be an id."""
    is_number = isinstance(value, str | float) and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(value))
    return Decimal(str(value)) if is_number else value


def with_exact_arguments(body: str, key: str) -> str:
    """A response's JSON, in which each object at `key` that parsing would change has become a string.

    Parsing rounds a long number, and keeps one value of a repeated key. Policy reads the string as it was written.
    """
    opening, decoder = re.compile(rf'"{key}"\s*:\s*(?=\{{)'), json.JSONDecoder()
    parts, done = [], 0
    while found := opening.search(body, done):
        data, end = decoder.raw_decode(body, found.end())
        written = body[found.end() : end]
        parts += [body[done : found.end()], written if _survives(written, data) else json.dumps(written)]
        done = end
    return "".join(parts) + body[done:]


def _survives(written: str, parsed: Any) -> bool:
    with suppress(ValueError, InvalidValue):
        return bool(read_json(written, numbers="decimal") == read_json(json.dumps(parsed), numbers="decimal"))
    return False

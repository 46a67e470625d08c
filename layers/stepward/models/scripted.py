"""A model that answers from a script, for scenarios, tests and the demo."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepward.definition.graph import HANDOFF_PREFIX
from stepward.errors import DefinitionError, InvalidValue, ModelError, ModelUnavailable
from stepward.formats import dumps
from stepward.models.protocol import ModelRequest, ModelResponse, ToolCall, Usage
from stepward.models.transcript import estimate
from stepward.values.plain import plain

Turn = Mapping[str, Any]
Script = Sequence[Turn | Callable[[ModelRequest], Turn]]

_ANSWERS = ("text", "calls", "slots", "intent")
_KEYS = (*_ANSWERS, "usage", "stop", "extra", "errors")
_PLACEHOLDER = re.compile(r"<VAULT:([A-Z0-9_]+)>")
_TOKEN = re.compile(r"<VAULT:([A-Z0-9_]+)_[0-9A-F]{16}>")
#: A line of the prompt in `stepward.slots.extraction`.
_KNOWN = re.compile(r"(?m)^Known so far: (\{.*\})$")
_STOPS = ("end", "cut", "malformed")
_ERRORS: dict[str, Callable[[], Exception]] = {
    "throttle": lambda: ModelUnavailable("the scripted model is throttled", retry_after=0),
    "unavailable": lambda: ModelUnavailable("the scripted model is unavailable"),
    "denied": lambda: ModelError("the scripted model denied access, as its script says"),
}


class ScriptedModel:
    """Answers turn N of each run with entry N of `turns`, or of `turns[stage]`. `docs/models.md` lists the keys.

    An entry may be a function, which is given the request, with its files, and returns the turn.

    Example:
        ScriptedModel([{"calls": [{"name": "find_order", "args": {"order_id": "A-1001"}}]}, {"text": "It shipped."}])
    """

    def __init__(self, turns: Script | Mapping[str, Script]) -> None:
        for stage, script in turns.items() if isinstance(turns, Mapping) else [(None, turns)]:
            where = "model" if stage is None else f"model.{stage}"
            if not isinstance(script, list | tuple):
                raise DefinitionError(f"{where} must be a list of turns")
            for index, turn in enumerate(script):
                if not callable(turn) and (problem := _problem(turn)):
                    raise DefinitionError(f"{where}[{index}]: {problem}")
        self.turns = turns
        self._attempts: Counter[tuple[str, str, int]] = Counter()
        self._passed: dict[tuple[str, str], frozenset[int]] = {}
        self._lock = threading.Lock()

    def complete(self, request: ModelRequest) -> ModelResponse:
        index, turn = self._turn(request)
        if errors := turn.get("errors"):
            with self._lock:
                attempt = self._attempts[request.run_id, request.stage, index]
                self._attempts[request.run_id, request.stage, index] += 1
            if attempt < len(errors):
                raise _ERRORS[errors[attempt]]()
        text, calls = _answer(_with_tokens(turn, request), request)
        usage = Usage(**turn["usage"]) if "usage" in turn else estimate(request, text, calls)
        return ModelResponse(text, calls, turn.get("stop", "end"), usage, plain(turn.get("extra")))

    def _turn(self, request: ModelRequest) -> tuple[int, Turn]:
        if isinstance(self.turns, Mapping):
            script = self.turns.get(request.stage, self.turns.get(request.stage.rpartition(".")[2], ()))
            index, reader = request.stage_turn, (request.run_id, request.stage)
        else:
            script, index, reader = self.turns, request.turn, (request.run_id, "")
        with self._lock:
            passed = self._passed.get(reader, frozenset())
            for at, entry in enumerate(script[:-1]):
                if at <= index and (at in passed or (at == index and _was_read_by_code(entry, request))):
                    index, passed = index + 1, passed | {at}
                    self._passed[reader] = passed
        if index >= len(script):
            raise ModelError(
                f"the scripted model has run out of turns: stage {request.stage!r} asks for turn {index + 1}, "
                f"and the script has {len(script)}. Add a turn to it"
            )
        entry = script[index]
        turn = entry(request) if callable(entry) else entry
        if callable(entry) and (problem := _problem(turn)):
            raise ModelError(f"the scripted model's function for turn {index + 1} gave no valid turn: {problem}")
        return index, turn


def _was_read_by_code(turn: Turn | Callable[[ModelRequest], Turn], request: ModelRequest) -> bool:
    """Code reads more messages with each release, and an older script still has a turn for each of them."""
    if callable(turn) or not turn.get("slots") or turn.get("intent") or not set(turn) <= {"slots", "intent"}:
        return False
    if "slots" not in (request.output_schema or {}).get("properties", ()):
        return True
    known = _KNOWN.search(request.messages[-1].text)
    return bool(known and _leaves(plain(turn["slots"])) <= _leaves(json.loads(known[1])))


def _leaves(slots: Mapping[str, Any], path: str = "") -> set[tuple[str, str]]:
    """By dotted name, and as text in which 50 and "50.00" are the same."""
    found = set()
    for name, value in slots.items():
        text = re.sub(r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2", str(value))
        found |= _leaves(value, f"{path}{name}.") if isinstance(value, dict) and value else {(path + name, text)}
    return found


def _with_tokens(turn: Turn, request: ModelRequest) -> Turn:
    """Each run has its own tokens, so a script writes <VAULT:CARD> for the latest one that the model was shown."""
    if not _PLACEHOLDER.search(repr(turn)):
        return turn
    texts = (text for each in request.messages for text in (each.text, *(result.text for result in each.results)))
    tokens = {match[1]: match[0] for match in _TOKEN.finditer(" ".join((request.system, *texts)))}
    filled: Turn = json.loads(_PLACEHOLDER.sub(lambda match: tokens.get(match[1], match[0]), dumps(plain(turn))))
    return filled


def _answer(turn: Turn, request: ModelRequest) -> tuple[str, tuple[ToolCall, ...]]:
    text = turn.get("text", "")
    calls = [ToolCall(call["name"], _arguments(call.get("args")), call.get("id", "")) for call in turn.get("calls", ())]
    handoff = f"{HANDOFF_PREFIX}{turn.get('intent')}"
    if "intent" in turn and any(tool.name == handoff for tool in request.tools):
        calls.append(ToolCall(handoff, {}))
    elif "slots" in turn or "intent" in turn:
        text = {"slots": turn.get("slots") or {}, "intent": turn.get("intent")}
    return text if isinstance(text, str) else dumps(plain(text)), tuple(calls)


def _arguments(args: Any) -> Any:
    try:
        return plain(args)
    except InvalidValue:
        return json.dumps(args, default=str)  # too deeply nested: that is for policy to refuse


def _problem(turn: Any) -> str | None:
    if not isinstance(turn, Mapping):
        return 'a turn is a mapping, such as {"text": "Done."}'
    if unknown := [key for key in turn if key not in _KEYS]:
        return f"there is no key {unknown[0]!r}; a turn may have {', '.join(_KEYS)}"
    calls, usage, errors = turn.get("calls", []), turn.get("usage", {}), turn.get("errors", [])
    checks = {
        "a turn needs text, calls, slots or intent": any(key in turn for key in (*_ANSWERS, "errors", "stop")),
        "calls must be a list of {name, args, id}, each with a name": (
            isinstance(calls, list | tuple) and all(map(_is_call, calls))
        ),
        "slots must be a mapping": isinstance(turn.get("slots") or {}, Mapping),
        "intent must be text": isinstance(turn.get("intent"), str | None),
        "usage must be {input, output}, in whole tokens": isinstance(usage, Mapping)
        and all(key in ("input", "output") and type(count) is int and count >= 0 for key, count in usage.items()),
        f"stop must be one of {', '.join(_STOPS)}": turn.get("stop", "end") in _STOPS,
        f"errors must be a list of {', '.join(_ERRORS)}": (
            isinstance(errors, list | tuple) and all(error in tuple(_ERRORS) for error in errors)
        ),
    }
    return next((problem for problem, holds in checks.items() if not holds), None)


def _is_call(call: Any) -> bool:
    return isinstance(call, Mapping) and isinstance(call.get("name"), str) and set(call) <= {"name", "args", "id"}

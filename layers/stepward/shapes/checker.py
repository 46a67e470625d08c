"""Validates one type, and reports the result in the forms that rules, approvers and grants need."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import ValidationError

from stepward.errors import InvalidValue
from stepward.shapes import guards, parsing
from stepward.shapes.amounts import amounts, numeric_paths
from stepward.shapes.tree import Tree
from stepward.shapes.values import canonical
from stepward.values.hints import Finding, render_errors
from stepward.values.jsontext import json_in
from stepward.vault.detectors import TOKEN

MAX_PROBLEMS = 20

_REASONS = {
    "missing": "Field required",
    "extra_forbidden": "There is no such field",
    "unexpected_keyword_argument": "There is no such field",
    "model_type": "Input should be an object",
    "dataclass_type": "Input should be an object",
    "model_attributes_type": "Input should be an object",
    "dict_type": "Input should be an object",
    "uuid_parsing": "Input should be a UUID",
    "recursion_loop": "Input is nested too deeply",
}


@dataclass(frozen=True)
class Validated:
    #: Python values, for rules. For arguments, a dict by parameter name.
    values: Any
    #: The same as JSON data, with defaults filled in: what approvers see.
    data: Any
    #: The hex SHA-256 of `data`.
    digest: str
    #: The exact sum at each numeric path of the type.
    amounts: dict[str, str]
    #: The vault tokens in `Detokenise` positions.
    tokens: list[str]


class Checker:
    def __init__(self, tree: Tree) -> None:
        self._validator = guards.build(tree)
        self._paths = numeric_paths(tree)
        self._is_text = tree.core(tree.root) == "str" and tree.root["type"] != "nullable"
        self._is_scalar = tree.is_scalar(tree.root)

    def arguments(self, raw: Any) -> Validated:
        return self._check(_arguments(raw))

    def value(self, raw: Any) -> Validated:
        try:
            data = self._answer(raw) if isinstance(raw, str) else parsing.admit(raw)
        except InvalidValue as error:
            raise InvalidValue(f"the value cannot be read: {error}") from None
        try:
            return self._check(data)
        except InvalidValue:
            if not isinstance(raw, str) or not self._is_scalar or data == raw.strip():
                raise
        return self._check(raw.strip())  # `7` is JSON, and may also be the choice "7"

    def revealed(self, raw: Any, checked: Validated, reveal: Callable[[str], str]) -> Any:
        """Validate arguments again, with each of their tokens replaced by its value."""
        reset = guards.CLEAR.set({token: reveal(token) for token in checked.tokens})
        try:
            values = self._validate(_arguments(raw))
        finally:
            guards.CLEAR.reset(reset)
        if not _same_but_for_tokens(checked.data, canonical(values)[0]):
            raise InvalidValue("a validator changed another argument once it saw a Detokenise value")
        return values

    def _answer(self, text: str) -> Any:
        parsing.check_size(text)
        if self._is_text:
            return text
        text = json_in(text)
        try:
            return parsing.parse(text)
        except ValueError as error:
            if self._is_scalar:
                return text
            raise InvalidValue(_not_json(error)) from None

    def _check(self, data: Any) -> Validated:
        values = self._validate(data)
        data, tokens = canonical(values)
        # Not RFC 8785, which has no form for an integer above 2^53.
        digest = hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
        return Validated(values, data, digest, amounts(self._paths, values), tokens)

    def _validate(self, data: Any) -> Any:
        guards.VISITS.set(itertools.count())
        # Raised outside the handlers, so that no traceback leads to pydantic's error, which quotes the input.
        try:
            return self._validator.validate_python(data)
        except ValidationError as error:
            message = render_errors(
                error.errors(include_url=False)[:1000],
                place=lambda each: _place(each["loc"], data),
                reason=_reason,
                most=MAX_PROBLEMS,
                more="; and more",
            )
        except InvalidValue as error:
            message = f"a value cannot be read: {error}"
        except Exception as error:
            message = f"a validator raised {type(error).__name__}"
        raise InvalidValue(message)


def _arguments(raw: Any) -> dict[str, Any]:
    try:
        if isinstance(raw, str):
            data = parsing.unquote(parsing.parse(raw)) if raw.strip() else None
        else:
            data = parsing.admit(raw)
    except (ValueError, InvalidValue) as error:
        reason = _not_json(error) if isinstance(error, ValueError) else error
        raise InvalidValue(f"the arguments cannot be read: {reason}") from None
    if data is None or data == "":
        return {}
    if not isinstance(data, dict):
        raise InvalidValue("the arguments must be a JSON object, with a key for each parameter")
    return data


def _not_json(error: ValueError) -> str:
    return f"it is not JSON ({error})"


def _reason(error: Finding) -> str:
    kind, reason = error["type"], error["msg"]
    if kind == "union_tag_invalid":
        tags = error["ctx"]["expected_tags"].partition(", <")[0]  # enum members follow their values
        reason = f"{error['ctx']['discriminator']} should be one of {tags}"
    elif kind in _REASONS:
        reason = _REASONS[kind]
    elif kind not in guards.OWN_ERRORS:
        # The user's own words. They may hold any spelling of a revealed value, so then none of them is kept.
        hidden = guards.CLEAR.get() is not None
        reason = (
            "Its validator refused it" if hidden else _without(error["input"], reason.removeprefix("Value error, "))
        )
    return str(reason[:500])


def _place(location: tuple[int | str, ...], data: Any) -> str:
    """A path such as `lines[0].amount`. pydantic's also names the choices of a union: those are not in the data."""
    place = ""
    for index, step in enumerate(location):
        with suppress(InvalidValue):
            data = parsing.unquote(data)
        if isinstance(step, int):
            place += f"[{step}]"
            data = data[step] if isinstance(data, list) and step < len(data) else None
        elif isinstance(data, dict) and (step in data or (index == len(location) - 1 and "[" not in step)):
            place += f".{step[:64]}"
            data = data.get(step)
    return place.removeprefix(".") or "the value"


def _without(value: Any, message: str) -> str:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            message = _without(item, message)
        return message
    text = "" if value is None else getattr(value, "text", str(value))
    for spelling in (text, repr(text)[1:-1]):
        if spelling.strip() and spelling in message:
            message = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "...", message)
    return message


def _same_but_for_tokens(sealed: Any, clear: Any) -> bool:
    if isinstance(sealed, str) and TOKEN.search(sealed):
        return True
    if isinstance(sealed, dict) and isinstance(clear, dict) and len(sealed) == len(clear):
        return all(map(_same_but_for_tokens, map(list, sealed.items()), map(list, clear.items())))
    if isinstance(sealed, list) and isinstance(clear, list) and len(sealed) == len(clear):
        if all(map(_same_but_for_tokens, sealed, clear)):
            return True
        # A set sorts differently once its tokens are values.
        return any(TOKEN.search(str(item)) for item in sealed) and all(
            any(_same_but_for_tokens(item, other) for other in clear) for item in sealed
        )
    return bool(sealed == clear)

"""Reads the YAML and JSON files that users write, with a line for every value and a hint for each common slip."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode

from stepward.errors import StepwardError
from stepward.limits import NESTING
from stepward.values.hints import Finding, dotted, render_errors, suggest
from stepward.values.jsontext import TooDeep, read_json

MAX_BYTES = 8 * 1024 * 1024
#: Counted with aliases expanded, which is what stops an alias bomb.
MAX_VALUES = 200_000

Where = tuple[str | int, ...]

# The YAML 1.2 core schema. Anything else is text: `yes`, `off` and dates too.
_PLAIN: dict[str, Any] = {"": None, "~": None}
_PLAIN |= {
    spell(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spell in (str, str.title, str.upper)
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")

_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_COMMENT = re.compile(r"[ \t]+#.*")

#: Stands for the key `<<` where it is not in quotes.
_MERGE = object()
_CAUSES = {
    r"^(<{7}|={7}|>{7})": "finish the merge: this is a conflict marker",
    r"^ *[\u00a0\u2003\u3000]": "indent with plain spaces, not no-break or wide ones",
    r":\u00a0": "put a plain space after the colon, not a no-break one",
    r"^\s*(//|/\*)": "remove the comment: JSON has none, and YAML's begin with #",
    r",\s*[]}]": "remove the comma after the last item",
    r"^ *\t": "indent with spaces, not tabs",
    r"[\u201c\u201d]": "use straight quotes, not curly ones",
    r"^```": "remove the Markdown fence",
}


class DocumentError(StepwardError):
    def __init__(self, file: Path, line: int, message: str) -> None:
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}")
        self.file, self.line, self.message = file, line, message


class Scalar(NamedTuple):
    """A YAML value as it is written. If it has no quotes, `comment` is what follows it on its line."""

    line: int
    style: str | None
    source: str
    comment: str


@dataclass(frozen=True)
class Document:
    file: Path
    data: Any
    lines: dict[Where, int]
    scalars: dict[Where, Scalar] = field(default_factory=dict)

    def line(self, where: Where) -> int:
        """The line of a value, or of the nearest thing around it that is in the file."""
        return next((self.lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self.lines), 0)


def explain(finding: Finding, known: list[str]) -> str:
    """One of pydantic's findings in a file, as "field: what is wrong; the fix"."""

    def reason(each: Finding) -> str:
        if each["type"] == "extra_forbidden":
            return f"unknown key; {suggest(str(each['loc'][-1]), known, 'the keys are ' + ', '.join(known))}"
        if each["type"] in ("model_type", "dict_type"):
            return "must be a mapping of keys to values"
        return f"{each['msg'].removeprefix('Value error, ')}{_fix(each['type'], each['input'])}"

    return render_errors([finding], place=lambda each: dotted(each["loc"]) or "the file", reason=reason)


def _fix(kind: str, given: Any) -> str:
    if kind == "missing":
        return "; add it"
    if kind == "string_type" and isinstance(given, int | float | dict):
        return "; put it in quotes"
    if kind == "bool_type":
        return "; write true or false, without quotes"
    if kind in ("int_type", "float_type"):
        return "; write it in digits, without quotes or a unit"
    return "; write it as [a, b], or with a dash before each item" if kind == "list_type" else ""


def read_document(file: Path, max_bytes: int = MAX_BYTES, *, exact: bool = False) -> Document:
    """With `exact`, a number that a float would change is a `Decimal`."""
    try:
        with file.open("rb") as stream:
            raw = stream.read(max_bytes + 1)
        if len(raw) > max_bytes:
            raise DocumentError(file, 0, f"the file is larger than {max_bytes // 1024} KB")
        text = raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise DocumentError(file, 0, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DocumentError(file, line, "the file is neither UTF-8 nor UTF-16; save it as UTF-8") from None
    text = text.lstrip("\ufeff").rstrip("\x1a")  # a second byte order mark, and the end-of-file mark of DOS
    if not text.strip():
        raise DocumentError(file, 0, "the file is empty")
    return _read_json(file, text, exact) if file.suffix.lower() == ".json" else _read_yaml(file, text, exact=exact)


def _read_json(file: Path, text: str, exact: bool) -> Document:
    try:
        data = read_json(text, numbers="rounded", allow_repeats=True, allow_nan=True, allow_deep=True)
    except json.JSONDecodeError as error:
        raise DocumentError(file, error.lineno, f"not valid JSON: {error.msg}{_hint(text, error.lineno)}") from None
    except (TooDeep, ValueError):
        raise DocumentError(file, 0, "it nests too deeply, or holds an absurdly long number") from None
    located = _read_yaml(file, _outline(text), is_json=True)
    for line, style, source, _ in located.scalars.values():
        if not style and not re.fullmatch(r"true|false|null|-?[0-9]+", source) and not math.isfinite(float(source)):
            raise DocumentError(file, line, f"{source[:20]} is not a JSON number; put it in quotes")
    return Document(file, json.loads(text, parse_float=_exactly) if exact else data, located.lines)


def _outline(text: str) -> str:
    """Valid JSON as YAML with the same keys on the same lines, so that ruamel can find the lines and the repeats.

    YAML is stricter about tabs, long keys and control characters, so keys are escaped and other strings left empty.
    """

    def rewrite(string: re.Match[str]) -> str:
        return f"? {json.dumps(json.loads(string[1]))}{string[2]} " if string[2] else '""'

    return _JSON_STRING.sub(rewrite, text).replace("\t", " ")


def _read_yaml(file: Path, text: str, *, is_json: bool = False, exact: bool = False) -> Document:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = partial(_DataComposer, file, text, is_json, exact)  # type: ignore[assignment]
    try:
        found = [each for each in yaml.compose_all(text) if each is not None]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        quote = "; quote text that holds ': '" if problem.startswith("mapping values") else ""
        raise DocumentError(file, line, f"not valid YAML: {problem}{_hint(text, line) or quote}") from None
    except (AssertionError, ValueError, OverflowError):  # the parser's own, which it does not wrap
        raise DocumentError(file, 0, "not valid YAML: a %YAML version or a \\U escape is out of range") from None
    if not found and not is_json:
        raise DocumentError(file, 0, "the file is empty")
    return Document(file, found[0] if found else None, yaml.composer.lines, yaml.composer.scalars)


def _hint(text: str, number: int) -> str:
    """The likely cause of a syntax error, where the parser's own message would not show it."""
    near = "\n".join(text.split("\n")[max(0, number - 2) : number])
    return next((f"; {fix}" for pattern, fix in _CAUSES.items() if re.search(pattern, near, re.MULTILINE)), "")


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)


class _DataComposer(Composer):
    """Turns each node into plain data as ruamel composes it.

    No constructor runs, so no tag can make an object, and a file is refused as soon as it passes a limit.
    """

    def __init__(self, file: Path, text: str, is_json: bool, exact: bool, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self.lines: dict[Where, int] = {}
        self.scalars: dict[Where, Scalar] = {}
        self._file, self._text, self._is_json = file, text, is_json
        self._number = _exactly if exact else float
        self._where: Where = ()
        #: The data of each anchor that is complete, and how many values it counts for.
        self._anchored: dict[str, tuple[Any, int]] = {}
        self._count = 0
        self._has_document = False

    def compose_node(self, parent: Any, index: Any) -> Any:
        """`index` is an item's position or a value's key. It is None for the root, and for a key itself."""
        event, outer = self.parser.peek_event(), self._where
        if isinstance(parent, MappingNode) and index is None:
            return self._key(self.parser.get_event())
        self._where = () if parent is None else (*outer, "<<" if index is _MERGE else index)
        self.lines.setdefault(self._where, event.start_mark.line + 1)
        value = self._alias(self.parser.get_event()) if isinstance(event, AliasEvent) else self._value(event)
        self._where = outer
        if parent is None and value is not None:
            if self._has_document:
                raise self._error(event, "a second document begins here; keep one")
            self._has_document = True
        return value

    def _error(self, event: Any, message: str) -> DocumentError:
        return DocumentError(self._file, event.start_mark.line + 1, message)

    def _admit(self, event: Any, count: int, height: int) -> None:
        self._count += count
        if self._count > MAX_VALUES:
            raise self._error(event, f"the file holds more than {MAX_VALUES:,} values, with any aliases expanded")
        if len(self._where) + height > NESTING:
            raise self._error(event, f"values may nest {NESTING} deep at most")

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchored:
            raise self._error(event, f"*{event.anchor} names no anchor that is complete by here")
        value, count = self._anchored[event.anchor]
        self._admit(event, count, _height(value))
        return value

    def _value(self, event: Any) -> Any:
        before, is_scalar = self._count, isinstance(event, ScalarEvent)
        self._admit(event, 1 + len(getattr(event, "value", "")) // 100, int(self._is_json and not is_scalar))
        if event.ctag is not None and event.tag != "tag:yaml.org,2002:str":
            raise self._error(event, f"the tag {event.tag} is not allowed; remove it, or quote the text")
        node = super().compose_node(None, None)
        if is_scalar:
            value = self._joined(event) if event.style or event.ctag else _scalar(event.value, self._number)
            self._note_source(event, value)
        else:
            value = self._merged(dict(node.value)) if isinstance(node, MappingNode) else node.value
        if event.anchor:
            self._anchored[event.anchor] = value, self._count - before
        return value

    def _key(self, event: Any) -> object:
        if not isinstance(event, ScalarEvent):
            raise self._error(event, "a key must be text; quote a value that starts with { or [")
        key = self._joined(event)
        if key[:1].isspace() and not event.style:
            raise self._error(event, "this line begins with a no-break or wide space; indent with plain spaces")
        if first := self.lines.get((*self._where, key)):
            raise self._error(event, f"the key {key!r} is given twice, first on line {first}; keep one")
        self.lines[*self._where, key] = event.start_mark.line + 1
        return _MERGE if key == "<<" and not event.style else key

    def _merged(self, data: dict[Any, Any]) -> dict[str, Any]:
        """Merged keys go after the mapping's own. ruamel would put them first, and change a definition's hash."""
        bases = data.pop(_MERGE, [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise DocumentError(self._file, self.lines[*self._where, "<<"], "<< merges mappings only")
            data |= {key: value for key, value in base.items() if key not in data}
        return data

    def _note_source(self, event: Any, value: Any) -> None:
        start, end = event.start_mark.index, event.end_mark.index
        after = None if event.style else _COMMENT.match(self._text, end)
        comment = after[0].lstrip() if after else ""
        if isinstance(value, str) and re.match(r"#\w" if " " in value else r"#\d", comment):
            message = f"YAML drops {comment[:40]!r} as a comment; quote the whole text, or put a space after the #"
            raise DocumentError(self._file, event.end_mark.line + 1, message)
        if self._where or self._is_json:
            self.scalars[self._where] = Scalar(event.start_mark.line + 1, event.style, self._text[start:end], comment)

    def _joined(self, event: Any) -> str:
        """A scalar's text. JSON spells an emoji as two escapes, which the parser leaves apart."""
        errors = "surrogatepass" if self._is_json else "strict"
        try:
            return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16", errors))
        except UnicodeError:
            raise self._error(event, "an escape here is half of a surrogate pair; write the character itself") from None


def _exactly(text: str) -> float | Decimal:
    try:
        return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)
    except InvalidOperation:  # an exponent that is out of even its range
        return float(text)


def _scalar(text: str, number: Callable[[str], Any]) -> Any:
    """Digits with a leading zero stay text: they are a code or an account, and the zero matters."""
    if text in _PLAIN:
        return _PLAIN[text]
    return int(text) if _INTEGER.fullmatch(text) else number(text) if _FLOAT.fullmatch(text) else text

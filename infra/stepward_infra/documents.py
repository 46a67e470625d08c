"""Reading the YAML and JSON files that users write, as they really save them, with a line for every value."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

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

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{},\n]|[^][{},:\s]+')
_COMMENT = re.compile(r"[ \t]+#.*")

_TWICE = "the key {!r} is given twice, first on line {}; keep one"
_TOO_DEEP = f"values may nest {NESTING} deep at most"
_TOO_MANY = f"the file holds more than {MAX_VALUES:,} values, with any aliases expanded"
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


def read_document(file: Path, max_bytes: int = MAX_BYTES) -> Document:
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
    return _read_json(file, text) if file.suffix.lower() == ".json" else _Yaml(file, text).read()


def _read_json(file: Path, text: str) -> Document:
    try:
        data = read_json(text, numbers="rounded", allow_repeats=True, allow_nan=True, allow_deep=True)
    except json.JSONDecodeError as error:
        raise DocumentError(file, error.lineno, f"not valid JSON: {error.msg}{_hint(text, error.lineno)}") from None
    except (TooDeep, ValueError):
        raise DocumentError(file, 0, "it nests too deeply, or holds an absurdly long number") from None
    return Document(file, data, _json_lines(file, text))


def _json_lines(file: Path, text: str) -> dict[Where, int]:
    """The line of each value in text that has parsed. It also refuses what `json.loads` lets through."""
    lines: dict[Where, int] = {}
    path: list[Any] = []  # None stands for a key that is yet to come
    line = 1
    for token in (match[0] for match in _JSON_TOKEN.finditer(text)):
        if token == "\n":
            line += 1
        elif token in "]}":
            path.pop()
        elif token == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path and path[-1] is None:
            path[-1] = json.loads(token)
            if tuple(path) in lines:
                raise DocumentError(file, line, _TWICE.format(path[-1], lines[tuple(path)]))
            lines[tuple(path)] = line
        else:
            lines.setdefault(tuple(path), line)
            path += [0] if token == "[" else [None] if token == "{" else []
            if len(path) > NESTING or len(lines) > MAX_VALUES:
                raise DocumentError(file, line, _TOO_DEEP if len(path) > NESTING else _TOO_MANY)
            if token[0] in "-0123456789NI" and not token.lstrip("-").isdigit() and not math.isfinite(float(token)):
                raise DocumentError(file, line, f"{token[:20]} is not a JSON number; put it in quotes")
    return lines


def _hint(text: str, number: int) -> str:
    """The likely cause of a syntax error, where it is one that cannot be seen."""
    near = "\n".join(text.split("\n")[max(0, number - 2) : number])
    return next((f"; {fix}" for pattern, fix in _CAUSES.items() if re.search(pattern, near, re.MULTILINE)), "")


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)


class _Yaml:
    """Builds data from the parser's events, so no tag is ever constructed and each limit applies as it is reached."""

    def __init__(self, file: Path, text: str) -> None:
        self._file, self._text, self._events = file, text, YAML(typ="safe", pure=True).parse(text)
        self._lines: dict[Where, int] = {}
        self._scalars: dict[Where, Scalar] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def read(self) -> Document:
        found: list[Any] = []
        try:
            for event in self._events:
                if isinstance(event, events.NodeEvent) and (value := self._value(event, ())) is not None:
                    if found:
                        raise self._error(event, "a second document begins here; keep one")
                    found.append(value)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else self._text.count("\n", 0, getattr(error, "position", 0)) + 1
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            quote = "; quote text that holds ': '" if problem.startswith("mapping values") else ""
            raise DocumentError(
                self._file, line, f"not valid YAML: {problem}{_hint(self._text, line) or quote}"
            ) from None
        except (AssertionError, ValueError, OverflowError):  # the parser's own, which it does not wrap
            message = "not valid YAML: a %YAML version or a \\U escape is out of range"
            raise DocumentError(self._file, 0, message) from None
        if not found:
            raise DocumentError(self._file, 0, "the file is empty")
        return Document(self._file, found[0], self._lines, self._scalars)

    def _error(self, event: Any, message: str) -> DocumentError:
        return DocumentError(self._file, event.start_mark.line + 1, message)

    def _value(self, event: Any, where: Where) -> Any:
        self._lines.setdefault(where, event.start_mark.line + 1)
        before, aliased = self._count, isinstance(event, events.AliasEvent)
        if aliased and event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} names no anchor that is complete by here")
        self._count += self._anchors[event.anchor][1] if aliased else 1 + len(getattr(event, "value", "")) // 100
        if self._count > MAX_VALUES:
            raise self._error(event, _TOO_MANY)
        if len(where) + (_height(self._anchors[event.anchor][0]) if aliased else 0) > NESTING:
            raise self._error(event, _TOO_DEEP)
        if aliased:
            return self._anchors[event.anchor][0]
        if event.ctag is not None and event.tag != "tag:yaml.org,2002:str":
            raise self._error(event, f"the tag {event.tag} is not allowed; remove it, or quote the text")
        if isinstance(event, events.ScalarEvent):
            value = self._whole(event) if event.style or event.ctag else _scalar(event.value)
            self._keep_source(event, where, value)
        else:
            value = self._mapping(where) if isinstance(event, events.MappingStartEvent) else self._sequence(where)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _keep_source(self, event: Any, where: Where, value: Any) -> None:
        start, end = event.start_mark.index, event.end_mark.index
        after = None if event.style else _COMMENT.match(self._text, end)
        comment = after[0].lstrip() if after else ""
        if isinstance(value, str) and re.match(r"#\w" if " " in value else r"#\d", comment):
            message = f"YAML drops {comment[:40]!r} as a comment; quote the whole text, or put a space after the #"
            raise DocumentError(self._file, event.end_mark.line + 1, message)
        if where:
            self._scalars[where] = Scalar(event.start_mark.line + 1, event.style, self._text[start:end], comment)

    def _whole(self, event: Any) -> str:
        """A scalar's text. JSON pasted into YAML spells an emoji as two escapes, which the parser leaves apart."""
        try:
            return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeError:
            raise self._error(event, "an escape here is half of a surrogate pair; write the character itself") from None

    def _sequence(self, where: Where) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            items.append(self._value(event, (*where, len(items))))
        return items

    def _mapping(self, where: Where) -> dict[str, Any]:
        data: dict[str, Any] = {}
        merged: Any = []
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._error(event, "a key must be text; quote a value that starts with { or [")
            key = self._whole(event)
            if key[:1].isspace() and not event.style:
                raise self._error(event, "this line begins with a no-break or wide space; indent with plain spaces")
            if (*where, key) in self._lines:
                raise self._error(event, _TWICE.format(key, self._lines[*where, key]))
            self._lines[*where, key] = event.start_mark.line + 1
            value = self._value(next(self._events), (*where, key))
            if key == "<<" and not event.style:
                merged = value
            else:
                data[key] = value
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise DocumentError(self._file, self._lines[*where, "<<"], "<< merges mappings only")
            data |= {key: value for key, value in base.items() if key not in data}
        return data


def _scalar(text: str) -> Any:
    """Digits with a leading zero stay text: they are a code or an account, and the zero matters."""
    if text in _PLAIN:
        return _PLAIN[text]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text

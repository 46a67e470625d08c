"""Cuts a server's JSON Schema down to what types can say.

Only known keywords pass. The generator would otherwise fetch a `$ref`, and import what an `x-python-type` names.
"""

import json
import re
from collections.abc import Iterator
from functools import reduce
from itertools import count
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator
from pydantic_core import SchemaError, SchemaValidator

from stepward.errors import StepwardError
from stepward.formats import Json

MAX_DEPTH = 32
MAX_PARTS = 2000

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LIMITS = {
    "string": ("minLength", "maxLength"),
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "array": ("minItems", "maxItems"),
}
_TYPES = (*_LIMITS, "boolean", "null", "object")
_FORMATS = ("date", "date-time", "uuid")
#: These change which fields there are, or what they hold.
_REFUSED = ("not", "if", "dependencies", "dependentSchemas", "patternProperties", "$dynamicRef", "$recursiveRef")
#: These only narrow what a type allows.
_UNCHECKED = ("uniqueItems", "contains", "minProperties", "maxProperties", "dependentRequired", "propertyNames")
_WORDS = ("description", "title", "default")
#: How pydantic describes the text that it would also take for a `Decimal`.
_DECIMAL_TEXT = "^(?!^[-+.]*$)"


class Inexpressible(StepwardError):
    """One tool cannot be written. The others still are."""


class Names:
    """Those at the top of one file. Tools that describe an object alike share its class."""

    def __init__(self, taken: set[str]) -> None:
        self._taken, self._classes = taken, dict[str, str]()

    def take(self, *wanted: str) -> str:
        name = next(each for each in _numbered(wanted) if each not in self._taken)
        self._taken.add(name)
        return name

    def of_class(self, identity: str, wanted: str, tool: str) -> str:
        if identity not in self._classes:
            self._classes[identity] = self.take(_camel(wanted), _camel(f"{tool} {wanted}"))
        return self._classes[identity]


class Reduced:
    """One schema of one tool. Each object that has fields goes into `classes`, and leaves a `$ref` behind.

    A result's numbers and dates stay as JSON has them, and its limits are the server's to keep.
    """

    def __init__(self, document: Json, tool: str, names: Names, *, is_result: bool = False) -> None:
        self._document, self._tool, self._names, self._is_result = document, tool, names, is_result
        self._parts = 0
        self.classes: dict[str, Json] = {}
        #: The constraints that the types leave to the server.
        self.unchecked: list[str] = []

    def parameters(self) -> Json:
        """The document, as an object that has fields."""
        node = self._flat(self._document, ())
        if node.keys() & {"anyOf", "oneOf"}:
            raise Inexpressible("it takes one of several sets of arguments")
        if not node.get("properties") and node.get("additionalProperties", False) is not False:
            raise Inexpressible("its arguments can have any names")
        return self._fields(node, ())

    def type_of(self, node: Any, path: tuple[str, ...]) -> Json:
        node = self._flat(node, path)
        if "enum" in node or "const" in node:
            values = [node["const"]] if "const" in node else node["enum"]
            _expect(values and isinstance(values, list), path, "has no choices")
            fit = all(isinstance(each, str | int | None) for each in values)
            _expect(fit, path, "has choices that are not text or whole numbers")
            return {"enum": values}
        if keys := node.keys() & {"anyOf", "oneOf"}:
            _expect(len(keys) == 1 and "properties" not in node, path, "has both fields and alternatives")
            options = node.pop(keys.pop())
            _expect(options and isinstance(options, list), path, "has no alternatives")
            shared = {key: value for key, value in node.items() if key not in _WORDS}
            return self._union([_merged(shared, self._flat(each, path), path) for each in options], path)
        kind = node.get("type", "object" if "properties" in node else "array" if "items" in node else None)
        if kind and isinstance(kind, list):
            return self._union([{**node, "type": each} for each in kind], path)
        _expect(kind is None or kind in _TYPES, path, "has an unknown type")
        if kind == "object":
            return self._object(node, path)
        return {"type": kind, **self._items(node, path), **self._limits(node, kind, path)} if kind else {}

    def _flat(self, node: Any, path: tuple[str, ...], hops: int = 0) -> Json:
        """With its `$ref` and its `allOf` merged into it."""
        self._parts += 1
        if self._parts > MAX_PARTS or len(path) + hops > MAX_DEPTH:
            raise Inexpressible(f"its schema has more than {MAX_PARTS:,} parts, or more than {MAX_DEPTH} levels")
        _expect(node is True or isinstance(node, dict), path, "is not a schema that any value fits")
        node = {} if node is True else dict(node)
        for keyword in (each for each in _REFUSED if each in node):
            _expect(False, path, f"uses `{keyword}`")
        parts = node.pop("allOf", [])
        _expect(isinstance(parts, list), path, "has an `allOf` that is not a list")
        if "$ref" in node:
            reference = node.pop("$ref")
            parts = [self._target(reference, path), *parts]
            if defined := re.fullmatch(r"#/(?:\$defs|definitions)/([^/]+)", reference):
                node["title"] = defined[1]
        return reduce(lambda whole, part: _merged(whole, self._flat(part, path, hops + 1), path), parts, node)

    def _target(self, reference: Any, path: tuple[str, ...]) -> Any:
        is_local = isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))
        _expect(is_local, path, "has a `$ref` to another document")
        found: Any = self._document
        for step in (unquote(each).replace("~1", "/").replace("~0", "~") for each in reference.split("/")[1:]):
            found = {str(index): each for index, each in enumerate(found)} if isinstance(found, list) else found
            _expect(isinstance(found, dict) and step in found, path, "has a `$ref` that leads nowhere")
            found = found[step]
        return found

    def _union(self, options: list[Json], path: tuple[str, ...]) -> Json:
        if not self._is_result and any(each.get("type") == "number" for each in options):
            options = [each for each in options if not str(each.get("pattern")).startswith(_DECIMAL_TEXT)]
        # A blank step counts as a level, so that a union which holds itself comes to an end.
        found = [self.type_of(each, (*path, "")) for each in options]
        return {} if {} in found else found[0] if len(found) == 1 else {"anyOf": found}

    def _object(self, node: Json, path: tuple[str, ...]) -> Json:
        if not node.get("properties") and not node.get("required"):
            self._note(node, path)
            values = node.get("additionalProperties", True)
            return {"type": "object", "additionalProperties": self.type_of(values or True, (*path, "")) or True}
        wanted = next((each for each in (node.get("title"), *reversed(path)) if each and isinstance(each, str)), "")
        wanted += " result" if self._is_result and not wanted.lower().endswith("result") else ""
        shape = {key: value for key, value in node.items() if key not in _WORDS}
        # What a `$ref` means depends on the document that it is in.
        context = self._document if "$ref" in json.dumps(shape) else None
        name = self._names.of_class(json.dumps([self._is_result, shape, context], sort_keys=True), wanted, self._tool)
        if name not in self.classes:
            self.classes[name] = {}  # so that a field of its own type stops here
            self.classes[name] = self._fields(node, path)
        return {"$ref": f"#/$defs/{name}"}

    def _fields(self, node: Json, path: tuple[str, ...]) -> Json:
        """Fields that the schema does not name are refused, as in any tool."""
        properties, required = node.get("properties", {}), node.get("required", [])
        is_sound = isinstance(properties, dict) and isinstance(required, list)
        _expect(is_sound and all(isinstance(each, str) for each in required), path, "lists its fields wrongly")
        self._note(node, path)
        properties = properties | {name: True for name in required if name not in properties}
        fields = {name: self._field(each, (*path, name), name in required) for name, each in properties.items()}
        return {"type": "object", "properties": fields, "required": required}

    def _field(self, node: Any, path: tuple[str, ...], is_required: bool) -> Json:
        field, node = self.type_of(node, path), self._flat(node, path)
        if self._is_result:
            return field
        words = [node.get("description")]
        if isinstance(node.get("format"), str) and "format" not in field:
            words.append(f"(format: {node['format']})")
        default, text = node.get("default"), json.dumps(field)
        is_plain = "$ref" not in text and not any(f'"format": "{each}"' in text for each in _FORMATS)
        is_kept = isinstance(default, str | int | float) and is_plain and not is_required
        if is_kept and _fits(default, field):
            field["default"] = default
        if described := " ".join(word for each in words if isinstance(each, str) for word in each.split()):
            field["description"] = described
        return field

    def _items(self, node: Json, path: tuple[str, ...]) -> Json:
        if node.get("type", "array") != "array":
            return {}
        self._note(node, path)
        items, below = node.get("items", True), (*path[:-1], f"{path[-1]} item" if path else "item", "")
        if fixed := node.get("prefixItems") or (items if isinstance(items, list) else None):
            _expect(isinstance(fixed, list), path, "lists its items wrongly")
            has_tail = isinstance(items, dict) and node.get("maxItems") != len(fixed)
            _expect(not has_tail, path, "has fixed items, and then a list of its own")
            return {
                "prefixItems": [self.type_of(each, below) for each in fixed],
                "minItems": len(fixed),
                "maxItems": len(fixed),
            }
        return {"items": self.type_of(items, below)}

    def _limits(self, node: Json, kind: str, path: tuple[str, ...]) -> Json:
        if self._is_result or "prefixItems" in node or isinstance(node.get("items"), list):
            return {}
        kept = {key: node[key] for key in _LIMITS.get(kind, ()) if key in node}
        _expect(all(type(each) in (int, float) for each in kept.values()), path, "has a limit that is not a number")
        if kind == "integer":  # zod gives every integer these
            kept = {key: value for key, value in kept.items() if abs(value) != 2**53 - 1}
        if kind == "number":
            return {**kept, "format": "decimal"}
        if kind == "string" and node.get("format") in _FORMATS:
            return {"format": node["format"]}
        if kind == "string" and "pattern" in node:
            try:
                SchemaValidator({"type": "str", "pattern": node["pattern"]})
                kept["pattern"] = node["pattern"]
            except (SchemaError, TypeError):
                self.unchecked.append(f"the `pattern` of {_place(path)}")
        return kept

    def _note(self, node: Json, path: tuple[str, ...]) -> None:
        stated = (each for each in _UNCHECKED if node.get(each) and node[each] != {"type": "string"})
        self.unchecked += [f"the `{each}` of {_place(path)}" for each in stated]


def allows_null(schema: Json) -> bool:
    if "anyOf" in schema:
        return any(map(allows_null, schema["anyOf"]))
    return None in schema["enum"] if "enum" in schema else "$ref" not in schema and schema.get("type", "null") == "null"


def _fits(value: object, schema: Json) -> bool:
    try:
        return bool(Draft202012Validator(schema).is_valid(value))
    except (re.error, ZeroDivisionError):
        return False


def _merged(outer: Json, inner: Json, path: tuple[str, ...]) -> Json:
    """A schema for what fits both. The outer one's words win."""
    both = inner | outer
    for key in (each for each in inner.keys() & outer.keys() - {*_WORDS} if inner[each] != outer[each]):
        ours, theirs = outer[key], inner[key]
        if key == "required" and isinstance(ours, list) and isinstance(theirs, list):
            both[key] = [*ours, *(each for each in theirs if each not in ours)]
        elif key == "properties" and isinstance(ours, dict) and isinstance(theirs, dict):
            both[key] = ours | theirs | {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        else:
            _expect(False, path, f"has two values of `{key}` at once")
    return both


def _expect(holds: object, path: tuple[str, ...], fault: str) -> None:
    if not holds:
        raise Inexpressible(f"{_place(path)} {fault}")


def _place(path: tuple[str, ...]) -> str:
    return repr(".".join(filter(None, path))[:200]) if any(path) else "its schema"


def _camel(text: str) -> str:
    name = "".join(each[0].upper() + each[1:] for each in re.findall(r"[A-Za-z0-9]+", text))[:60]
    return name if name[:1].isalpha() else f"Object{name}"


def _numbered(wanted: tuple[str, ...]) -> Iterator[str]:
    yield from wanted
    yield from (f"{wanted[-1]}{number}" for number in count(2))

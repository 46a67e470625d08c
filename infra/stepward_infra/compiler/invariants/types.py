"""What may be at a path into a tool's arguments or its result.

It reads pydantic-core's schema, which is what validates. A JSON Schema can declare a bound that nothing enforces.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal, get_type_hints

from pydantic import TypeAdapter

from stepward.shapes.exact import exact
from stepward.shapes.signatures import arguments_adapter
from stepward.shapes.tree import MAPPINGS, SEQUENCES, Node
from stepward.tools import Tool
from stepward.values.plain import EXACT

Kind = Literal["text", "number", "bool", "null", "list", "object", "any"]

_ANY: Node = {"type": "any"}
#: Text that has one spelling for each value, once it is validated.
_FORMATS = ("date", "datetime", "time", "timedelta", "uuid")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("str", "url", "multi-host-url", *_FORMATS), "text"),
    **dict.fromkeys(("int", "float", "decimal"), "number"),
    **dict.fromkeys(SEQUENCES, "list"),
    **dict.fromkeys(("model-fields", "dataclass-args", "typed-dict", *MAPPINGS), "object"),
    "bool": "bool",
    "none": "null",
}
_EXACT_KINDS: dict[type, Kind] = {str: "text", Decimal: "number", bool: "bool", list: "list", dict: "object"}
#: Where each schema that only wraps another keeps it.
_INNER = {"json-or-python": "json_schema", "lax-or-strict": "lax_schema"} | dict.fromkeys(
    ("definitions", "model", "dataclass", "custom-error", "function-before", "function-after", "function-wrap"),
    "schema",
)


def kind_of(value: Any) -> Kind:
    """Of exact data."""
    return _EXACT_KINDS.get(type(value), "null")


@dataclass(frozen=True)
class Type:
    """One thing that a value may be. A union is a list of these, and so is each choice of a Literal or an Enum."""

    node: Node = field(default_factory=dict)
    definitions: dict[str, Node] = field(default_factory=dict, repr=False)
    #: The configuration of the nearest model.
    config: Node = field(default_factory=dict, repr=False)
    is_result: bool = False
    #: It is in a `Detokenise` argument, or a `Vaulted` part of a result.
    is_secret: bool = False
    #: The path to it went through a key that no type declares.
    is_guessed: bool = False
    #: A validator or a default may give a value that is outside its declared bounds.
    is_loose: bool = False
    #: How many values the path to it may fan out to, or None for any number.
    times: int | None = 1

    @property
    def kind(self) -> Kind:
        return kind_of(self.node["value"]) if self.is_choice else _KINDS.get(self.node["type"], "any")

    @property
    def is_choice(self) -> bool:
        return bool(self.node["type"] == "choice")

    @property
    def varies_in_length(self) -> bool:
        return self.kind == "list" and (self.node["type"] != "tuple" or "variadic_item_index" in self.node)

    @property
    def is_free_text(self) -> bool:
        return self.kind in ("text", "any") and not self.is_choice and not self.is_formatted

    @property
    def is_formatted(self) -> bool:
        return self.node["type"] in _FORMATS

    @property
    def has_optional_zone(self) -> bool:
        return self.node["type"] == "time" or (self.node["type"] == "datetime" and "tz_constraint" not in self.node)

    @property
    def most(self) -> Decimal | None:
        """The largest sum that validation lets through."""
        limits = [self.node[key] for key in ("value", "le", "lt") if self.node.get(key) is not None]
        ceilings = [each for each in map(exact, limits) if isinstance(each, Decimal)]
        if not ceilings or self.kind != "number" or self.is_loose or self.is_secret or self.times is None:
            return None
        return EXACT.multiply(max(min(ceilings), Decimal(0)), self.times)

    @property
    def has_floor(self) -> bool:
        """Whether it is known not to be negative."""
        floors = [exact(self.node.get(key)) for key in ("value", "ge", "gt")]
        return any(isinstance(each, Decimal) and each >= 0 for each in floors)

    def fields(self) -> dict[str, list["Type"]]:
        """An object's declared fields. A result's are those that are stored."""
        declared = self.node.get("fields", {})
        named = declared if isinstance(declared, dict) else {each["name"]: each for each in declared}
        if self.is_result and self.node["type"] == "model-fields":
            named = named | {each["property_name"]: each for each in self.node.get("computed_fields", ())}
            named = {self._stored_as(name, each): each for name, each in named.items()}
            named = {name: each for name, each in named.items() if not each.get("serialization_exclude")}
        return {name: self.options(each.get("schema") or each["return_schema"]) for name, each in named.items()}

    def others(self) -> list["Type"]:
        """What an object may hold under a key that it does not declare."""
        is_open = "allow" in (self.node.get("extra_behavior"), self.config.get("extra_fields_behavior"))
        if self.kind != "object" or not (is_open or self.node["type"] in MAPPINGS):
            return []
        values = self.node.get("values_schema") or self.node.get("extras_schema") or _ANY
        return replace(self, is_guessed=True).options(values)

    def items(self, index: int | None = None) -> list["Type"]:
        """What a list holds, or holds at one place."""
        schemas = self.node.get("items_schema", _ANY)
        schemas, is_fixed = schemas if isinstance(schemas, list) else [schemas], not self.varies_in_length
        length = 1 if index is not None else len(schemas) if is_fixed else self.node.get("max_length")
        item = replace(self, times=None if length is None or self.times is None else length * self.times)
        chosen = schemas[index : index + 1] if is_fixed and index is not None else schemas
        return [each for schema in chosen for each in item.options(schema)]

    def step(self, name: str) -> list["Type"]:
        """As `stepward.values.paths` takes a step."""
        if self.kind == "any":
            return [self]
        if self.kind != "list":
            return self.fields().get(name) or self.others()
        if name.isascii() and name.isdigit():
            return self.items(int(name))
        return [found for item in flat([self]) for found in item.step(name)]

    def options(self, node: Node) -> list["Type"]:
        """What a schema that is part of this type may be."""
        kind, below = node["type"], self._entering(node)
        if self.is_result and _has_serialiser(node):
            return [replace(below, node=_ANY)]
        if kind in ("literal", "enum"):
            return [below._choice(each) for each in node.get("expected") or node["members"]]
        if kind == "default":
            return below._with_default(node)
        inner = self._wrapped(node)
        return [each for schema in inner for each in below.options(schema)] if inner else [replace(below, node=node)]

    def _entering(self, node: Node) -> "Type":
        self.definitions.update({each["ref"]: each for each in (node, *node.get("definitions", ())) if "ref" in each})
        runs_code = node["type"] in ("function-after", "function-wrap") or len(node.get("steps", ())) > 1
        return replace(
            self,
            config=node.get("config", self.config),
            is_secret=self.is_secret or (not self.is_result and "detokenise" in node.get("metadata", {})),
            is_loose=self.is_loose or bool(runs_code or node.get("custom_init") or node.get("post_init")),
        )

    def _wrapped(self, node: Node) -> list[Node]:
        match node["type"]:
            case "definition-ref":
                return [self.definitions[node["schema_ref"]]]
            case "nullable":
                return [node["schema"], {"type": "none"}]
            case "chain":
                return [node["steps"][0]]
            case "union":
                return [each[0] if isinstance(each, tuple) else each for each in node["choices"]]
            case "tagged-union":
                return list(node["choices"].values())
        return [node[_INNER[node["type"]]]] if node["type"] in _INNER else []

    def _with_default(self, node: Node) -> list["Type"]:
        """Nothing validates a default."""
        default = node.get("default")
        if isinstance(default, int | float | Decimal) and not isinstance(default, bool):
            return [*self.options(node["schema"]), self._choice(default)]
        is_empty = not default and node.get("default_factory", list) in (list, dict, set, tuple)
        return replace(self, is_loose=self.is_loose or not is_empty).options(node["schema"])

    def _choice(self, value: Any) -> "Type":
        return replace(self, node={"type": "choice", "value": exact(value)})

    def _stored_as(self, name: str, declared: Node) -> str:
        alias = declared.get("serialization_alias") or declared.get("alias")
        return str(alias) if alias and self.config.get("serialize_by_alias") else name


def arguments_of(tool: Tool[..., Any]) -> list[Type]:
    return Type().options(arguments_adapter(tool.signature.arguments).core_schema)


def result_of(tool: Tool[..., Any]) -> list[Type]:
    """A return type need not be written, importable, or one that pydantic knows."""
    try:
        adapter = TypeAdapter(get_type_hints(tool.function)["return"])
        adapter.rebuild(_types_namespace={})
        return Type(is_result=True).options(dict(adapter.core_schema))
    except Exception:
        return [Type(_ANY, is_result=True)]


def at(types: list[Type], path: str) -> list[Type]:
    """Nothing, if there can be no such path."""
    for name in path.split(".") if path else ():
        types = [found for each in types for found in each.step(name)]
    return types


def flat(types: list[Type], above: tuple[int, ...] = ()) -> list[Type]:
    """The types, with each list among them replaced by its items. One that holds itself has any number of those."""
    found = [each for each in types if each.kind != "list"]
    for each in types:
        if each.kind == "list" and (repeats := above.count(id(each.node))) < 2:
            found += flat((replace(each, times=None) if repeats else each).items(), (*above, id(each.node)))
    return found


def parts(types: list[Type]) -> Iterator[Type]:
    """The types, and all that they hold at any depth."""
    walk, seen = list(types), set()
    for each in walk:  # grows as it is walked
        yield each
        if each.kind in ("list", "object") and (key := (id(each.node), each.is_secret)) not in seen:
            seen.add(key)
            walk += each.items() if each.kind == "list" else each.others()
            walk += [held for options in each.fields().values() for held in options]
            walk += each.options(each.node["keys_schema"]) if "keys_schema" in each.node else []


def _has_serialiser(node: Node) -> bool:
    """Whether the author's code decides how it is stored."""
    serialiser = node.get("serialization", {})
    is_pydantics = (getattr(serialiser.get("function"), "__module__", None) or "").startswith("pydantic.")
    return "function" in serialiser and not is_pydantics and not serialiser.get("when_used", "").startswith("json")

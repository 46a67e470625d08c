"""A `collect=` model as a flat list of slots, each of which can be validated alone.

Validators are cut from the model's own pydantic-core schema, so a slot gets the checks that pydantic would give it.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, FutureDate, PastDate, RootModel, SecretBytes, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, core_schema

from stepward.errors import DefinitionError
from stepward.formats import Json
from stepward.workflow import Vaulted

#: Parts in a slot's dotted name.
MAX_DEPTH = 4

Kind = Literal["yes_no", "choice", "number", "date", "pattern", "text", "other"]
_KINDS: dict[Any, Kind] = {bool: "yes_no", int: "number", float: "number", Decimal: "number", date: "date", str: "text"}
_MARK = get_args(Vaulted)[1]


@dataclass(frozen=True, eq=False)
class Meanings:
    """What each choice of a slot covers, for a reply that names none of them.

    Example:
        use: Annotated[Literal["private", "trade"], Meanings({"private": "shopping", "trade": "deliveries"})]
    """

    #: By the `Literal`'s value, or the enum's member.
    of: Mapping[Any, str]


@dataclass(frozen=True, eq=False)
class Slot:
    """One leaf of the model, as an extractor sees it."""

    #: Dotted, such as "location.town".
    name: str
    label: str
    description: str
    kind: Kind
    #: For a choice: each value, as JSON data, by the words that name it.
    choices: Mapping[str, Any]
    pattern: str | None
    nullable: bool
    vaulted: bool
    #: The groups that hold it, outermost first.
    groups: tuple["Group", ...] = field(repr=False)
    info: FieldInfo = field(repr=False)
    schema: Json = field(repr=False)
    #: Its `Meanings`, by the same words as `choices`.
    meanings: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        """Of the type alone, without bounds or validators."""
        return TypeAdapter(_bare(self.info.annotation) | None, config=ConfigDict(arbitrary_types_allowed=True))

    @cached_property
    def functions(self) -> set[str]:
        """The kinds of the author's validator functions. One that is "with-info" can read other fields."""
        found = (each["function"] for each in _chain(self.schema) if "function" in each)
        return {each["type"] for each in found if getattr(each["function"], "__module__", "") != "pydantic.networks"}

    @cached_property
    def _validator(self) -> SchemaValidator:
        group, own = self.groups[-1], self.name.rpartition(".")[2]
        schemas = {name: self.schema if name == own else {"type": "any"} for name in group.model.model_fields}
        return group.validator(group.fields(schemas))

    def validate(self, value: Any, siblings: Json) -> Any:
        """`siblings` are typed values, for a validator that reads `info.data`. Raises `ValidationError`."""
        own = self.name.rpartition(".")[2]
        return self._validator.validate_python({**siblings, own: value}, strict=False)[own]

    @cached_property
    def _matcher(self) -> SchemaValidator:
        written = next(each["pattern"] for each in _chain(self.schema) if "pattern" in each)
        whole = f"^(?:{self.pattern})$"
        with suppress(re.error):  # such as flags that are no longer at the start
            if not isinstance(written, str):
                return self.groups[-1].validator(core_schema.str_schema(pattern=re.compile(whole, written.flags)))
        with suppress(Exception):
            return self.groups[-1].validator(core_schema.str_schema(pattern=whole))
        return self.groups[-1].validator(core_schema.str_schema(pattern=written))

    def matches(self, text: str) -> bool:
        """Whether all of `text` fits the pattern."""
        return self.pattern is not None and self._matcher.isinstance_python(text)


class Group:
    """The model, or one that is nested in it."""

    def __init__(
        self, model: type[BaseModel], name: str = "", info: FieldInfo | None = None, above: tuple["Group", ...] = ()
    ) -> None:
        self.model, self.name, self.info = model, name, info
        self.nullable = bool(info and NoneType in _alternatives(info.annotation))
        self.required = info is None or info.is_required()
        self.vaulted: bool = bool(info and (above[-1].vaulted or _is_vaulted(info)))
        self.members: dict[str, Slot | Group] = {}
        if not model.__pydantic_complete__ and not model.model_rebuild(raise_errors=False):
            raise DefinitionError(f"{model.__name__} names a type that is not defined")
        self._schema: Any = model.__pydantic_core_schema__
        self._definitions: dict[str, Json] = {each["ref"]: each for each in self._schema.get("definitions", ())}
        layers = list(_chain(self._schema, self._definitions))
        self._config = next((each.get("config") for each in layers if each["type"] == "model"), None)
        if layers[-1]["type"] != "model-fields":
            raise DefinitionError(f"{model.__name__} has no fields to collect: give it named fields")
        for key, each in model.model_fields.items():
            self.members[key] = self._member(key, each, layers[-1]["fields"][key]["schema"], (*above, self))

    def _member(self, key: str, info: FieldInfo, schema: Json, groups: tuple["Group", ...]) -> "Slot | Group":
        name = f"{self.name}.{key}".lstrip(".")
        if len(groups) > MAX_DEPTH:
            raise DefinitionError(f"slot {name!r} is nested more than {MAX_DEPTH} deep: flatten the model")
        types = [each for each in _alternatives(info.annotation) if each is not NoneType]
        only = types[0] if len(types) == 1 else None
        if isinstance(only, type) and issubclass(only, BaseModel) and not issubclass(only, RootModel):
            return Group(only, name, info, groups)
        if only in (SecretStr, SecretBytes):
            raise DefinitionError(f"slot {name!r} would be stored as asterisks: make it Vaulted[str]")
        choices, vaulted = _choices(only), self.vaulted or _is_vaulted(info)
        pattern = next((each["pattern"] for each in _chain(schema) if "pattern" in each), None)
        kind: Kind = "choice" if choices else "pattern" if pattern else _KINDS.get(_bare(only), "other")
        if kind == "other" and getattr(only, "__name__", "") == "EmailStr":
            kind = "text"
        if kind == "other" and (vaulted or _holds_vaulted(info.annotation, set())):
            raise DefinitionError(f"slot {name!r}: Vaulted takes text, a number, a date or a choice, outside any list")
        return Slot(
            name=name,
            label=info.title or re.sub(r"[._]+", " ", name),
            description=info.description or "",
            kind=kind,
            choices=choices,
            pattern=getattr(pattern, "pattern", pattern),
            nullable=NoneType in _alternatives(info.annotation),
            vaulted=vaulted,
            groups=groups,
            info=info,
            schema=schema,
            meanings=_meanings(name, info, choices),
        )

    def fields(self, schemas: Mapping[str, Any]) -> Any:
        """A schema for any of these fields, by name, under the model's configuration."""
        fields = {name: core_schema.typed_dict_field(schema, required=False) for name, schema in schemas.items()}
        return core_schema.typed_dict_schema(fields, config=self._config)

    def validator(self, schema: Any) -> SchemaValidator:
        definitions = core_schema.definitions_schema(schema, list(self._definitions.values()))
        return SchemaValidator(definitions, self._config)

    def walk(self) -> Iterator["Slot | Group"]:
        for member in self.members.values():
            yield member
            yield from member.walk() if isinstance(member, Group) else ()

    def _between_slots(self, schema: Json, definitions: Mapping[str, Json]) -> Any:
        """`schema` with every slot's own checks taken out. What is left are the validators of the models."""
        kind = schema["type"]
        if kind == "definition-ref":
            return self._between_slots(definitions[schema["schema_ref"]], definitions)
        if kind == "model-fields":
            return self.fields(
                {
                    key: member._between_slots(schema["fields"][key]["schema"], definitions)
                    if isinstance(member, Group)
                    else {"type": "any"}
                    for key, member in self.members.items()
                }
            )
        inner: Any = self._between_slots(schema["schema"], definitions) if "schema" in schema else None
        if kind in ("definitions", "default"):
            return inner
        if kind == "model":
            return core_schema.no_info_after_validator_function(lambda data: self.model.model_construct(**data), inner)
        return {key: inner if key == "schema" else value for key, value in schema.items() if key != "ref"}


class Form(Group):
    """Values are held flat, by dotted name. A group's own name is among them only where the group is None."""

    def __init__(self, model: type[BaseModel]) -> None:
        super().__init__(model)
        self.slots = {each.name: each for each in self.walk() if isinstance(each, Slot)}
        self.groups = {each.name: each for each in self.walk() if isinstance(each, Group)}

    def flat(self, nested: Mapping[str, Any], prefix: str = "") -> Json:
        """What the form knows of `nested`, whose keys may be dotted too."""
        found: Json = {}
        for key, value in nested.items():
            name = f"{prefix}{key}"
            if name in self.groups and isinstance(value, Mapping):
                found |= self.flat(value, f"{name}.")
            elif name in self.slots or (name in self.groups and value is None):
                found[name] = value
        return found

    def missing(self, values: Json) -> list[str]:
        """A group with a default is owed only once something in it has been given."""

        def owed(group: Group) -> bool:
            begun = any(name.startswith(f"{group.name}.") for name in values)
            return group.name not in values and (group.required or begun)

        unset = (slot for name, slot in self.slots.items() if name not in values and slot.info.is_required())
        return [slot.name for slot in unset if all(map(owed, slot.groups))]

    @cached_property
    def _whole(self) -> SchemaValidator:
        return SchemaValidator(self._between_slots(self._schema, self._definitions))

    def validate(self, typed: Json) -> Any:
        """Run the models' validators on values that are each valid already. Raises `ValidationError`."""
        data = nest(typed)
        for name, group in self.groups.items():  # one that needs nothing must still be there
            if group.required and isinstance(holder := find(data, name.split(".")[:-1]), dict):
                holder.setdefault(name.rpartition(".")[2], {})
        return self._whole.validate_python(data)


@cache
def form_of(model: type[BaseModel]) -> Form:
    """Raises `DefinitionError` if the model cannot be collected."""
    return Form(model)


def nest(values: Json) -> Json:
    nested: Json = {}
    for name, value in values.items():
        *path, last = name.split(".")
        holder = nested
        for part in path:
            holder = holder.setdefault(part, {})
        holder[last] = value
    return nested


def find(data: Any, path: list[str]) -> Any:
    for part in path:
        data = data.get(part) if isinstance(data, Mapping) else None
    return data


def _chain(schema: Any, definitions: Mapping[str, Json] | None = None) -> Iterator[Json]:
    """A schema, and each that it wraps."""
    yield schema
    if schema["type"] == "definition-ref" and definitions:
        yield from _chain(definitions[schema["schema_ref"]], definitions)
    for inner in [schema["schema"]] if "schema" in schema else schema.get("steps", ()):
        yield from _chain(inner, definitions)


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for argument in get_args(annotation) for each in _alternatives(argument)]
    return [annotation]


def _bare(annotation: Any) -> Any:
    def stripped(each: Any) -> Any:
        origin: Any = get_origin(each)
        if origin in (list, set, frozenset) and get_args(each):
            return origin[_bare(get_args(each)[0])]
        return date if each in (PastDate, FutureDate) else each

    return Union[tuple(map(stripped, _alternatives(annotation)))]  # noqa: UP007


def _marks(*annotations: Any) -> Iterator[Any]:
    """Each of them, and all that `Annotated` and unions wrap."""
    for each in annotations:
        yield each
        yield from _marks(*get_args(each)) if get_origin(each) in (Annotated, Union, UnionType) else ()


def _is_vaulted(info: FieldInfo) -> bool:
    return any(each is _MARK for each in _marks(info.annotation, *info.metadata))


def _meanings(name: str, info: FieldInfo, choices: Mapping[str, Any]) -> dict[str, str]:
    mark = next((each for each in _marks(info.annotation, *info.metadata) if isinstance(each, Meanings)), None)
    if mark is None:
        return {}
    pairs = mark.of.items() if isinstance(mark.of, Mapping) else ()
    given = {key.value if isinstance(key, Enum) else key: text for key, text in pairs}
    if not choices:
        raise DefinitionError(f"slot {name!r} has Meanings, which only an enum or a Literal can have")
    if given.keys() != set(choices.values()) or not all(isinstance(t, str) and t.strip() for t in given.values()):
        raise DefinitionError(
            f"slot {name!r}: Meanings needs some text for each of {list(choices.values())}, and no more"
        )
    return {words: given[value] for words, value in choices.items()}


def _holds_vaulted(annotation: Any, seen: set[type]) -> bool:
    parts = list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        parts += [each for info in annotation.model_fields.values() for each in (info.annotation, *info.metadata)]
    return annotation is _MARK or any(_holds_vaulted(each, seen) for each in parts)


def _choices(annotation: Any) -> dict[str, Any]:
    is_enum = isinstance(annotation, type) and issubclass(annotation, Enum)
    members = list(annotation) if is_enum else get_args(annotation) if get_origin(annotation) is Literal else ()
    values = [(each.name, each.value) if isinstance(each, Enum) else (str(each), each) for each in members]
    return {(value if isinstance(value, str) else name.lower()).replace("_", " "): value for name, value in values}

"""Reduced schemas as Python types, by datamodel-code-generator. What it writes is inspected before it is used."""

import ast
import json
import re
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from datamodel_code_generator import InputFileType, LiteralType, PythonVersion, generate
from datamodel_code_generator.enums import DataModelType, DefaultValueType

from stepward.formats import Json
from stepward.ledger import sha256
from stepward_infra.mcp.schemas import Inexpressible

#: By module, all that a file of tools may import for its types.
IMPORTS = {
    "datetime": ("date", "date as date_aliased"),  # the generator's name for a type where a field has its own
    "decimal": ("Decimal", "Decimal as Decimal_aliased"),
    "pydantic": ("AwareDatetime", "AwareDatetime as AwareDatetime_aliased", "BaseModel", "Field"),
    "typing": ("Annotated", "Any", "Literal", "NotRequired", "Optional", "Union"),
    "typing_extensions": ("TypedDict",),  # pydantic cannot read the standard one on Python 3.11
    "uuid": ("UUID", "UUID as UUID_aliased"),
}
IMPORTED = {each.split()[-1] for names in IMPORTS.values() for each in names}

_ROOT = "StepwardRoot"
_CALLED = ("Field", "Decimal", "TypedDict")
_DATA = (
    *(ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Pass, ast.Name, ast.Constant, ast.Subscript, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.BitOr, ast.UnaryOp, ast.USub, ast.keyword, ast.expr_context),
)
#: Longer text is written in pieces, so that the formatter can give each a line.
_PIECE = 70


@dataclass
class Types:
    """As source. `fields` has the annotation of each field that was asked for, and its default if it has one."""

    classes: dict[str, str] = field(default_factory=dict)
    fields: list[tuple[str, str | None]] = field(default_factory=list)


def types_of(fields: list[tuple[Json, bool]], classes: dict[str, Json], *, as_dicts: bool = False) -> Types:
    """`fields` are schemas, each with whether it is required. Objects become pydantic models, or `TypedDict`s."""
    if not fields:
        return Types()
    properties = {f"stepward_{index}": schema for index, (schema, _) in enumerate(fields)}
    required = [name for name, (_, is_required) in zip(properties, fields, strict=True) if is_required]
    document = {"title": _ROOT, "type": "object", "properties": properties, "required": required, "$defs": classes}
    texts: dict[str, str] = {}
    document = _masked(document, texts)
    for each in document["$defs"].values():
        _mask_lookalikes(each, texts)
    statements = ast.parse(_generated(document, as_dicts)).body
    tidy, found = _Tidy({name: value for name, value in map(_alias, statements) if value}, texts), Types()
    for statement in statements:
        if isinstance(statement, ast.ImportFrom | ast.Expr) or _alias(statement)[1]:  # an Expr is a `model_rebuild()`
            continue
        _require_data(statement := tidy.visit(statement))
        match statement:
            case ast.ClassDef(name, body=body) if name == _ROOT:
                members = (each for each in body if isinstance(each, ast.AnnAssign))
                found.fields = [
                    (ast.unparse(each.annotation), ast.unparse(each.value) if each.value else None) for each in members
                ]
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                found.classes[name] = ast.unparse(_InPieces().visit(statement))
    if len(found.fields) != len(fields) or found.classes.keys() != classes.keys():
        raise Inexpressible("the generator of types did not keep to its schema")
    return found


def _masked(value: Any, texts: dict[str, str]) -> Any:
    """The generator does not escape every character, so it sees a stand-in for each text that is not plain."""
    if isinstance(value, dict):
        return {_masked(key, texts): _masked(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, texts) for item in value]
    if isinstance(value, str) and not re.fullmatch(r"[\w#$/.@-]+(?<!-[0-9a-f]{8})", value, re.ASCII):
        return _mask(value, texts)
    return value


def _mask(text: str, texts: dict[str, str]) -> str:
    """A field is named after its stand-in, and policy uses that name, so it depends on nothing but the text."""
    mask = "-".join([*(re.findall(r"[A-Za-z0-9]+", text[:40]) or ["field"]), short_hash(text)])
    if texts.setdefault(mask, text) != text:
        raise Inexpressible("two of its texts have the same hash")
    return mask


def _mask_lookalikes(schema: Json, texts: dict[str, str]) -> None:
    """Of fields that Python would spell alike, none gets that name: policy may know it as another's."""
    spelled = {name: re.sub(r"\W", "_", name).strip("_").removeprefix("field_") for name in schema["properties"]}
    counts = Counter(spelled.values())
    renamed = {name: _mask(name, texts) if counts[alike] > 1 else name for name, alike in spelled.items()}
    schema["properties"] = {renamed[name]: each for name, each in schema["properties"].items()}
    schema["required"] = [renamed[name] for name in schema["required"]]


def short_hash(text: str) -> str:
    return sha256(json.dumps(text))[:8]


def _generated(document: Json, as_dicts: bool) -> str:
    def class_name(name: str) -> str:
        """Ours stay as they are, and its aliases keep clear of them."""
        return name if name == _ROOT or name in document["$defs"] else f"Alias_{re.sub(r'[^A-Za-z0-9]', '', name)}"

    try:
        return str(
            generate(
                json.dumps(document),
                input_file_type=InputFileType.JsonSchema,
                output_model_type=DataModelType.TypingTypedDict if as_dicts else DataModelType.PydanticV2BaseModel,
                target_python_version=PythonVersion.PY_311,
                custom_class_name_generator=class_name,
                allow_remote_refs=False,
                deserialize_default_values=[DefaultValueType.Decimal],
                disable_future_imports=True,
                enum_field_as_literal=LiteralType.All,
                field_constraints=True,
                formatters=[],
                strict_nullable=True,
                use_annotated=True,
                use_closed_typed_dict=False,
                use_type_alias=True,
            )
        )
    except Exception as error:
        raise Inexpressible(f"the generator of types raised {type(error).__name__}") from None


def _alias(statement: ast.stmt) -> tuple[str, ast.expr | None]:
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("TypeAliasType"), [_, value])):
            return name, value
        case ast.AnnAssign(ast.Name(name), ast.Name("TypeAlias"), value):
            return name, value
    return "", None


def _require_data(statement: ast.stmt) -> None:
    for node in ast.walk(statement):
        is_known_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _CALLED
        if not (is_known_call or isinstance(node, _DATA)):
            raise Inexpressible("the generator of types wrote more than declarations for it")


class _Tidy(ast.NodeTransformer):
    """Puts back the masked texts, and spells out the alias that is made for each limit inside a list or a union."""

    def __init__(self, aliases: dict[str, ast.expr], texts: dict[str, str]) -> None:
        self._aliases, self._texts = aliases, texts

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(self._texts.get(node.value, node.value)) if isinstance(node.value, str) else node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_alias = node.id in self._aliases and isinstance(node.ctx, ast.Load)
        return self.visit(deepcopy(self._aliases[node.id])) if is_alias else node


class _InPieces(ast.NodeTransformer):
    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        match node:
            case ast.keyword("description", ast.Constant(str(text))) if len(text) > _PIECE:
                pieces = re.findall(rf"(?s).{{1,{_PIECE}}}(?: |\Z)|.{{1,{_PIECE}}}", text)
                return ast.keyword("description", ast.Name(f"({' '.join(map(repr, pieces))})"))
        return self.generic_visit(node)

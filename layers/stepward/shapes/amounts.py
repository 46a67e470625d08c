"""The numbers in a call's arguments, by dotted path, for `run.total` to add up."""

from collections import deque
from collections.abc import Iterator, Mapping
from decimal import MAX_PREC, Decimal, localcontext
from enum import Enum
from typing import Any

from stepward.shapes.tree import MAPPINGS, Node, Tree, children
from stepward.shapes.values import fields_of, is_root
from stepward.values.plain import decimal_text

#: A step is a field's name, or None for "each value of a mapping". Lists need no step.
Path = tuple[str | None, ...]


def numeric_paths(tree: Tree) -> list[Path]:
    """A recursive type is followed until it repeats once. `Detokenise` is left out: policy cannot read a token."""

    def paths(node: Node, path: Path, above: tuple[str, ...]) -> Iterator[Path]:
        kind = node["type"]
        if "detokenise" in node:
            return
        if kind in ("int", "float", "decimal") or (kind == "literal" and any(map(_is_number, node["expected"]))):
            yield path
        elif kind == "definition-ref":
            if len(set(above)) == len(above):
                yield from paths(tree.definitions[node["schema_ref"]], path, (*above, node["schema_ref"]))
        elif kind in MAPPINGS:
            yield from paths(node.get("values_schema", {"type": "any"}), (*path, None), above)
        elif kind in ("model-fields", "typed-dict"):
            for name, field in node["fields"].items():
                yield from paths(field, (*path, name), above)
        else:
            named = kind == "dataclass-field"
            for child in children(node):
                yield from paths(child, (*path, node["name"]) if named else path, above)

    return list(dict.fromkeys(paths(tree.root, (), ())))


def amounts(paths: list[Path], values: Any) -> dict[str, str]:
    totals: dict[str, Decimal] = {}
    with localcontext(prec=MAX_PREC):
        for path in paths:
            name = ".".join(step for step in path if step is not None)
            totals[name] = sum(_numbers(values, path), totals.get(name, Decimal(0)))
    return {name: decimal_text(total) for name, total in totals.items() if name}


def _numbers(value: Any, path: Path) -> Iterator[Decimal]:
    if _is_number(value):
        number = Decimal(repr(value) if isinstance(value, float) else value)
        if not path and number.is_finite():  # a default may be infinite
            yield number
    elif is_root(type(value)):
        yield from _numbers(value.root, path)
    elif isinstance(value, tuple) and path and path[0] in getattr(value, "_fields", ()):
        yield from _numbers(getattr(value, str(path[0])), path[1:])
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from _numbers(item, path)
    elif path:
        fields = fields_of(value)
        mapping: Mapping[Any, Any] = fields if fields is not None else value if isinstance(value, Mapping) else {}
        for item in mapping.values() if path[0] is None and fields is None else [mapping.get(path[0])]:
            yield from _numbers(item, path[1:])


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum)

"""Where a type says `Vaulted`, as data: the API, which runs none of the author's code, reads it from the manifest."""

from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from stepward.definition.manifest import Marks
from stepward.errors import DefinitionError
from stepward.values.vaulted import MARK
from stepward.vault.annotations import choices_of, fields_of

#: The place of a `Vaulted` value, and of all that it holds.
_VAULTED = -1
#: Steps, beside ".field" and "[0]". The first stays where it is.
_SAME, _ITEM, _KEY, _VALUE = "", "[]", "key", "value"


def marks_of(annotation: Any) -> Marks | None:
    """None if nothing in it is `Vaulted`."""
    reader = _Reader()
    root = reader.places(annotation, {})
    if not reader.has_mark:
        return None
    return Marks(root=root, places=reader.steps, choices=sorted(reader.choices))


def at_marks(data: Any, marks: Marks, change: Callable[[Any], Any]) -> Any:
    """A copy of JSON data, with `change` applied to each marked text and number. In a union, any mark counts.

    What is false, and True, stay as they are: a token would pass every test of truth.
    """

    def inside(places: list[int], *steps: str) -> list[int]:
        return [to for at in places if at != _VAULTED for step in steps for to in marks["places"][at].get(step, ())]

    def visit(value: Any, places: list[int]) -> Any:
        if not places or not value or value is True:
            return value
        places = list(dict.fromkeys(places))
        for place in places:  # grows as it is walked
            places += [each for each in inside([place], _SAME) if each not in places]
        whole = [_VAULTED] if _VAULTED in places else []
        if isinstance(value, list):
            return [visit(item, whole + inside(places, _ITEM, f"[{n}]")) for n, item in enumerate(value)]
        if isinstance(value, dict):
            keys = inside(places, _KEY)
            return {visit(k, keys): visit(item, whole + inside(places, _VALUE, f".{k}")) for k, item in value.items()}
        return change(value) if whole else value

    return visit(data, marks["root"])


def marked(data: Any, marks: Marks) -> list[Any]:
    found: list[Any] = []
    at_marks(data, marks, found.append)
    return found


def is_marked(marks: Marks, path: str) -> bool:
    """Whether a dotted path, read as an invariant reads it, can lead to a marked value."""
    places = marks["root"]
    for name in (*filter(None, path.split(".")), None):
        places = list(places)
        for place in places:  # grows as it is walked
            if place == _VAULTED:
                return True
            through = (to for step in (_SAME, _ITEM) for to in marks["places"][place].get(step, ()))
            places += [each for each in through if each not in places]
        steps = (f".{name}", f"[{name}]", _VALUE)
        inner = [to for place in places for step in steps for to in marks["places"][place].get(step, ())]
        places = inner + places if name and name.isdigit() else inner
    return False


class _Reader:
    def __init__(self) -> None:
        self.steps: list[dict[str, list[int]]] = []
        self.choices: set[str] = set()
        self.has_mark = False
        self._seen: dict[object, int] = {}
        self._alive: list[object] = []  # so that no id is used again

    def places(self, kind: Any, bound: Mapping[TypeVar, list[int]]) -> list[int]:
        """Where a value of this type may be. `bound` has the places of a generic class's parameters."""
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated and any(each is MARK for each in arguments[1:]):
            if arguments[0] in (bool, bool | None):
                raise DefinitionError("Vaulted cannot hide a bool, since a token is always true: make it text")
            self.has_mark = True
            return [_VAULTED]
        if isinstance(kind, TypeVar):
            return bound.get(kind, [])
        if (choices := choices_of(kind)) or origin is Literal:
            self.choices.update(each for each in choices if isinstance(each, str))
            return []
        inner = [self.places(each, bound) for each in (arguments[:1] if origin is Annotated else arguments)]
        if origin in (Annotated, Union, UnionType):
            return [place for each in inner for place in each]
        if (key := (id(origin or kind), *map(tuple, inner))) not in self._seen:
            self._seen[key] = place = len(self.steps)  # first, since a type may hold itself
            self.steps.append({})
            self._alive.append(kind)
            for step, places in self._steps(origin or kind, inner, is_fixed=... not in arguments):
                if places:
                    self.steps[place].setdefault(step, []).extend(places)
        return [self._seen[key]]

    def _steps(self, kind: Any, inner: list[list[int]], *, is_fixed: bool) -> Iterable[tuple[str, list[int]]]:
        bound = dict(zip(getattr(kind, "__parameters__", ()), inner, strict=False))
        if type(kind).__name__ == "TypeAliasType":
            return [(_SAME, self.places(kind.__value__, bound))]
        if not isinstance(kind, type):  # such as NotRequired[T], or a NewType
            named = [self.places(kind.__supertype__, {})] if hasattr(kind, "__supertype__") else []
            return [(_SAME, each) for each in (*inner, *named)]
        if fields := [(name, self.places(each, bound)) for name, each in fields_of(kind)]:
            if getattr(kind, "__pydantic_root_model__", False):
                return [(_SAME, fields[0][1])]
            is_row = issubclass(kind, tuple)
            return [(f"[{n}]" if is_row else f".{name}", places) for n, (name, places) in enumerate(fields)]
        if issubclass(kind, Mapping):
            return zip((_KEY, _VALUE), inner, strict=False)
        if kind is tuple and is_fixed:
            return [(f"[{n}]", each) for n, each in enumerate(inner)]
        return [(_ITEM if issubclass(kind, Iterable) else _SAME, each) for each in inner]

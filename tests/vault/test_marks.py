"""Which parts of a result or a state a `Vaulted` covers, and what is left beside them."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, computed_field
from typing_extensions import TypeAliasType

from stepward import Vaulted
from stepward.vault import declared
from stepward.vault.annotations import return_type
from stepward.vault.detectors import DEFAULTS, TOKEN
from stepward.vault.marks import is_marked, marks_of
from stepward.vault.sealer import Sealer
from stepward.vault.vocabulary import Vocabulary
from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.problems import CompileError
from support.projects import write_project

T = TypeVar("T")


class Person(BaseModel):
    name: Vaulted[str]
    boss: "Person | None" = None


class Aliased(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    name: Vaulted[str] = Field(alias="Name")

    @computed_field
    def initial(self) -> Vaulted[str]:
        return self.name[0]


class Loose(BaseModel):
    held: Any


class Row(TypedDict):
    name: NotRequired[Vaulted[str]]
    city: "Vaulted[Unimported]"  # noqa: F821
    id: int


class Pair(NamedTuple):
    id: int
    name: Vaulted[str]


@dataclass(slots=True)
class Page(Generic[T]):
    items: list[T]


Name = TypeAliasType("Name", Vaulted[str])


def new_sealer():
    return Sealer(lambda: bytes(32), list(DEFAULTS), {})


def stored(result, annotation=None, function=new_sealer):
    """With each token as # and its value."""
    sealer, marks = new_sealer(), json.loads(json.dumps(marks_of(annotation)))
    data = sealer.seal(declared.in_result(result, marks, sealer, lambda: Vocabulary(function, {}, result)))
    return json.loads(TOKEN.sub(lambda token: f"#{sealer.peek(token[0])}", json.dumps(data)))


@pytest.mark.parametrize(
    ("annotation", "result", "expected"),
    [
        (Vaulted[str], "A", "#A"),
        (Name | None, "A", "#A"),
        (list[Vaulted[Decimal]], [Decimal("1.50"), 7], ["#1.50", "#7"]),
        (Vaulted[dict], {"a": ["A", True, False, None, 0, ""]}, {"a": ["#A", True, False, None, 0, ""]}),
        (dict[Vaulted[str], int], {"A": 1}, {"#A": 1}),
        (dict[str, Person], {"a": {"name": "A"}}, {"a": {"name": "#A"}}),
        (Person, {"boss": {"boss": {"name": "A"}}}, {"boss": {"boss": {"name": "#A"}}}),
        (Row, {"name": "A", "city": "B", "id": 1}, {"name": "#A", "city": "#B", "id": 1}),
        (tuple[int, Vaulted[str]], (1, "A"), [1, "#A"]),
        (tuple[Vaulted[str], ...], ("A", "B"), ["#A", "#B"]),
        (list[Vaulted[str]] | dict[str, str], {"error": "no"}, {"error": "no"}),
        (tuple[Page[Name], Page[str]], ({"items": ["A"]}, {"items": ["B"]}), [{"items": ["#A"]}, {"items": ["B"]}]),
        (RootModel[list[Vaulted[str]]], ["A"], ["#A"]),
        (None, {1: [Pair(1, "A")]}, {"1": [[1, "#A"]]}),
        (None, Aliased(Name="Al"), {"Name": "#Al", "initial": "#A"}),
        (Loose, Loose(held=Page([Person(name="A")])), {"held": {"items": [{"name": "#A", "boss": None}]}}),
    ],
)
def test_what_a_mark_covers(annotation, result, expected):
    assert stored(result, annotation) == expected


def test_a_type_with_no_mark_has_none():
    def unknown() -> "Unimported": ...  # noqa: F821

    assert [marks_of(each) for each in (Loose, Page[str], dict, None, return_type(unknown))] == [None] * 5


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Bill", "Bill has a bill from Billings", "#Bill has a bill from Billings"),
        ("Jane Doe", "JANE  DOE, jane.doe@example.com", "#Jane Doe, jane.doe@example.com"),
        ("李小龙", "致李小龙先生", "致#李小龙先生"),
        ("Zoë O'Bran", "Zoë O’Bran, Zoe\u0308 O'Bran", "#Zoë O'Bran, #Zoë O'Bran"),
        ("Zoë", "Zoe\u0308 or Zoe", "#Zoë or Zoe"),
        ("Mary-Jane Doe", "see mary_jane_doe.pdf", "see #Mary-Jane Doe.pdf"),
        ("1/12 Mill Lane", "11/2 Mill Lane, 112 Mill Lane", "11/2 Mill Lane, 112 Mill Lane"),
        ("1/12 Mill Lane", "at 1-12 mill lane", "at #1/12 Mill Lane"),
        ("POL-123456", "pol 123 456", "#POL-123456"),
        ("1000.00", "100,000 or 1,000.00", "100,000 or #1000.00"),
        ("100000", "1,000.00 or 100,000", "1,000.00 or #100000"),
        ("12345", "table 12345", "table 12345"),
        ("1981-07-14", "1981-07-14", "1981-07-14"),
        ("37040044", "DE89 3704 0044 0532 0130 00", "#DE89370400440532013000"),
    ],
)
def test_a_mention_beside_it(name, text, expected):
    assert stored([Pair(1, name), text])[1] == expected


@pytest.mark.parametrize(
    "values", [("Ann Lee", "ANN LEE"), ("Ann Lee", "Ann-Lee"), ("Flat 1, 12 Mill Lane", "Flat 11, 2 Mill Lane")]
)
def test_a_mention_is_never_the_token_of_a_value_that_is_spelt_alike(values):
    texts = [f"to {value}" for value in values]
    assert stored([*(Pair(1, value) for value in values), *texts])[2:] == [f"to #{value}" for value in values]


def test_a_name_changes_no_key_choice_or_verdict():
    def check(name) -> dict[str, Literal["Gold"] | Any]:
        return {"who": Pair(1, name), "verdict": "Denied", name: 1, "tier": "gold".title()}

    for name in ("denied".title(), "gold".title()):
        assert stored(check(name), function=check) == {**check(name), "who": [1, f"#{name}"]}


def test_a_value_has_one_token_however_it_came():
    sealer, card = new_sealer(), "4111 1111 1111 1111"
    assert new_sealer().declare("Jane Doe") == sealer.token("SECRET", "Jane Doe")
    assert new_sealer().declare(card) == sealer.mask(card) != card
    once = declared.vaulted(["Jane", f"c/o {sealer.mask(card)}", "x" * 100_000], marks := marks_of(Name), sealer)
    assert declared.vaulted(once, marks, sealer) == once
    assert declared.opened(once, marks, sealer) == ["Jane", "c/o 4111111111111111", "x" * 100_000]


def test_paths_are_read_as_invariants_read_them():
    marks = marks_of(Page[Pair | Person])
    found = [path for path in ("", "items", "items.name", "items.0.boss.name", "items.boss") if is_marked(marks, path)]
    assert found == ["items.name", "items.0.boss.name"]


@pytest.mark.parametrize(
    ("field", "option", "problem"),
    [
        ("Vaulted[int]", 'at_most={"amount": "it"}', "needs a number, but 'it' in the result of 'find' is `Vaulted`"),
        ("Vaulted[str]", 'returned={"it": "ok"}', "is `Vaulted`, and policy cannot read a token"),
        ("Vaulted[bool]", "uses=1", "cannot hide a bool"),
    ],
)
def test_what_policy_could_never_read_is_refused_at_compile(tmp_path, field, option, problem):
    tools = f"from stepward import Vaulted\nclass Found(BaseModel):\n    it: {field}\n"
    tools += '@tool(effect="read")\ndef find() -> Found: ...\n@tool\ndef pay(amount: int): ...'
    flow, policy = 'a = Agent("A", tools=["find", "pay"])', f'checked = After("find", tools=["pay"], {option})'
    with pytest.raises(CompileError, match=problem):
        compile_project(write_project(tmp_path, tools, flow=flow, policy=policy))

"""Pass 1 and the validation of single slots, without a cloud."""

import random
import re
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PastDate, SecretStr, field_validator, model_validator

from stepward import Breach, DefinitionError, Vaulted, Workflow, stage
from stepward.kinds.collect import collector
from stepward.kinds.collect.sheet import Sheet
from stepward.models.converse import strict_schema
from stepward.slots import Extraction, Turn, local_extractor, reading
from stepward.slots.extraction import from_model, model_request
from stepward.slots.form import form_of, nest
from stepward.slots.values import Slots
from stepward.vault.detectors import DEFAULTS
from stepward.vault.sealer import Sealer
from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.problems import CompileError
from support.projects import write_project

TODAY = date(2026, 6, 1)


class Use(Enum):
    PRIVATE = "private"
    COMMERCIAL = "commercial"
    HIRE = "hire_or_reward"


class Doors(IntEnum):
    THREE = 3
    FIVE = 5


class Witness(BaseModel):
    name: str
    age: int


class Everything(BaseModel):
    use: Use
    doors: Doors
    amount: Decimal = Field(le=5000)
    count: int
    ratio: float
    day: date
    born: PastDate
    hurt: bool
    order: str = Field(pattern=r"^A-\d{4}$")
    plate: str = Field(pattern=re.compile(r"^[A-Z]{2}\d\d [A-Z]{3}$"))
    words: str = Field(pattern=r"^[\w ,']+$")
    name: str
    middle: str | None
    witness: Witness | None
    items: list[Witness] = []


def turn(message, asked=None, model=Everything, locale=None, values=None):
    slots = form_of(model).slots
    return Turn(message, slots.get(asked), slots, values or {}, {"faq": "Questions."}, locale, TODAY)


def sheet(model=Everything, **values):
    return Sheet(form_of(model), values, Sealer(lambda: b"k" * 32, list(DEFAULTS), {}))


def filled(model, found, message="", locale=None, **values):
    made = sheet(model, **values)
    made.take(found, turn(message, model=model, locale=locale))
    return made


@pytest.mark.parametrize(
    ("asked", "message", "value"),
    [
        ("use", "Private.", "private"),
        ("use", "it was hire or reward", "hire_or_reward"),
        ("doors", "5", 5),
        ("doors", "three", 3),
        ("amount", "£1,200.50", "1200.50"),
        ("amount", "1.200,50", "1200.50"),
        ("amount", "1\u00a0200,50 €", "1200.50"),
        ("amount", "It's 0.1, thanks", "0.1"),
        ("amount", "1,200", "1200"),
        ("count", "0", 0),
        ("count", "-3", -3),
        ("count", "two", 2),
        ("ratio", "0.125", 0.125),
        ("day", "2026-04-03", "2026-04-03"),
        ("day", "on the 3rd of April 2026", "2026-04-03"),
        ("day", "Sept 3, 2026", "2026-09-03"),
        ("day", "25/04/2026", "2026-04-25"),
        ("day", "04/25/2026", "2026-04-25"),
        ("day", "04/04/2026", "2026-04-04"),
        ("day", "yesterday", "2026-05-31"),
        ("born", "3 March 1980", "1980-03-03"),
        ("hurt", "no", False),
        ("hurt", "Yes, thank you!", True),
        ("order", "my order number is a-1001.", "A-1001"),
        ("order", "A-\u0661\u0660\u0660\u0661", "A-1001"),
        ("plate", "AB12 CDE", "AB12 CDE"),
        ("plate", "ab12 cde", "AB12 CDE"),
        ("middle", "none", None),
    ],
)
def test_one_answer_is_read_in_code(asked, message, value):
    found = local_extractor(turn(message, asked))
    assert filled(Everything, found.slots, message).values == {asked: value}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("use", "Not commercial, private"),
        ("use", "not private"),
        ("use", "private?"),
        ("amount", "200 or 300"),
        ("amount", "200, and how long does it take?"),
        ("amount", "50p"),
        ("amount", "12,34,5"),
        ("amount", "no"),
        ("day", "31/02/2026"),
        ("day", "3 April"),
        ("hurt", "no, but the amount is 300"),
        ("order", "not A-1001"),
        ("order", "A-1001 and A-1002"),
        ("words", "what is my excess"),
        ("words", "WHAT IS MY EXCESS"),
        ("name", "Ada Lovelace"),
        (None, "200"),
        (None, "5"),
        (None, "Refund order A-1001"),
    ],
)
def test_anything_else_is_left_to_the_model(asked, message):
    assert local_extractor(turn(message, asked)) is None


def test_a_whole_group_can_be_none_and_a_refusal_is_plain():
    assert local_extractor(turn("None.", "witness.name")) == Extraction({"witness": None})
    assert local_extractor(turn("none", "witness.age", values={"witness.name": "Bo"})) is None
    assert local_extractor(turn("I’d rather not say", "name")) == Extraction(intent="refuse")


@pytest.mark.parametrize(
    ("locale", "day", "amount"),
    [("en-GB", "2026-04-03", "1.200"), ("en_US", "2026-03-04", "1.200"), ("de-DE", "2026-04-03", "1200")],
)
def test_the_locale_settles_what_is_ambiguous(locale, day, amount):
    found = filled(Everything, {"day": "03/04/2026", "amount": "1.200"}, locale=locale)
    assert found.values == {"day": day, "amount": amount}


def test_without_a_locale_the_user_is_asked_even_if_the_model_has_guessed():
    found = filled(Everything, {"day": "2026-03-04", "amount": "1.200"}, "It was on 03/04/2026, I think")
    assert found.values == {}
    assert [each.fields["choices"] for each in found.problems] == ["1.2 or 1200", "3 April 2026 or 4 March 2026"]
    assert filled(Everything, {"day": "2026-03-04"}, "on 03/04/2026", "en-GB").values == {"day": "2026-04-03"}


@pytest.mark.parametrize(
    ("locale", "message", "found", "value"),
    [
        ("en-GB", "03/04/26", {"day": "2026-03-04"}, "2026-04-03"),
        ("en-GB", "on 3/4, by the market", {"day": "2026-03-04"}, "2026-04-03"),
        ("en-GB", "it may be 05 04 2026", {"day": "2026-05-04"}, "2026-04-05"),
        ("en-GB", "03/04/26, I mean in March", {"day": "2026-03-04"}, "2026-03-04"),
        ("en-GB", "on 3 / 4", {"day": "2026-03-04"}, "2026-04-03"),
        ("en-GB", "on 1-2", {"day": "2027-02-01"}, "2027-02-01"),
        ("de-DE", "am 1.2", {"day": "2027-01-02"}, "2027-02-01"),
        ("en-US", "03/04/81", {"day": "1981-04-03"}, "1981-03-04"),
        ("en-GB", "about 1.200 I think", {"amount": 1200}, "1.200"),
        ("en-GB", "about 1,200.", {"amount": 1.2}, "1200"),
        ("de-DE", "etwa -1.200", {"amount": -1.2}, "-1200"),
        ("en-GB", "1.200, I mean 1200", {"amount": 1200}, "1200"),
        ("en-GB", "1.200k", {"amount": 1200}, "1200"),
        (None, "order A-\u0661\u0660\u0660\u0661 then", {"order": "A-\u0661\u0660\u0660\u0661"}, "A-1001"),
    ],
)
def test_how_digits_are_read_is_not_the_models_to_say(locale, message, found, value):
    assert list(filled(Everything, found, message, locale).values.values()) == [value]


@pytest.mark.parametrize(
    ("locale", "message", "found", "told"),
    [
        ("en-GB", "04/25/2026", {"day": "04/25/2026"}, "wrong way round"),
        ("en-GB", "on 04/25/26", {"day": "2026-04-25"}, "wrong way round"),
        ("en-US", "25/04/2026", {"day": "25/04/2026"}, "wrong way round"),
        ("en-GB", "01/01/0026", {"day": "01/01/0026"}, "year in full"),
        ("en-GB", "03/04/26", {"day": "03/04/26"}, "year in full"),
        ("en-GB", "03/04/26", {"day": "2003-04-26"}, "year in full"),
        (None, "03/04/26", {"day": "2026-03-04"}, "3 April 2026 or 4 March 2026"),
        ("en-GB", "on Saturday, 1-2 people", {"day": "2027-01-02"}, "1 February 2027 or 2 January 2027"),
        ("en-GB", "on Saturday at 1.02 pm", {"day": "2027-01-02"}, "1 February 2027 or 2 January 2027"),
        ("en-GB", "not 1,200, I mean one pound twenty", {"amount": 1.2}, "1200 or 1.2"),
        ("en-GB", "not 1.200, I mean twelve hundred", {"amount": 1200}, "1.2 or 1200"),
        ("en-GB", "1,500 split between 1000 people", {"amount": 1.5}, "1500 or 1.5"),
        (None, "about 1.200", {"amount": 1200}, "1.2 or 1200"),
        (None, "", {"items": [{"name": "\ud800", "age": 1}]}, "broken character"),
    ],
)
def test_a_doubtful_value_is_asked_about(locale, message, found, told):
    made = filled(Everything, found, message, locale)
    assert made.values == {} and told in str(made.problems[0].fields)


def test_a_placeholder_is_a_value_only_if_the_user_wrote_it():
    answer, form = '{"slots": {"name": "Null", "middle": "N/A"}}', form_of(Everything)
    assert from_model(answer, turn("not sure"), form).slots == {}
    assert from_model(answer, turn("I am Mr Null"), form).slots == {"name": "Null"}


def test_any_amount_survives_any_way_of_writing_it():
    rng = random.Random(6)
    for _ in range(2000):
        amount = Decimal(rng.randrange(10 ** rng.randint(1, 12))).scaleb(-2)
        group, mark = rng.choice([",.", ".,", " ,", "'.", ("", "."), ("", ",")])
        text = f"{amount:,.2f}".translate(str.maketrans({",": group, ".": mark}))
        assert reading.number(rng.choice(["", "£", "EUR "]) + text, rng.choice([None, "en-GB", "fr-FR"])) == amount


@pytest.mark.parametrize(
    "found",
    [
        {"amount": True},
        {"amount": "NaN"},
        {"amount": Decimal("1e999999")},
        {"ratio": float("inf")},
        {"count": Decimal("2.5")},
        {"day": 0},
        {"use": "other"},
        {"name": None},
        {"name": {"first": "A"}},
        {"name": "x" * 10_001},
        {"name": "<VAULT:CARD_0123456789ABCDEF>"},
        {"items": [{"name": "A"}]},
    ],
)
def test_a_bad_value_leaves_its_siblings(found):
    result = filled(Everything, {**found, "hurt": False, "witness": {"age": 30}})
    assert result.values == {"hurt": False, "witness.age": 30}
    assert [problem.slot.name for problem in result.problems] == list(found)


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        (
            '```json\n{"slots": {"witness": {"age": 3}, "witness.name": "Bo"}}\n```',
            {"witness.age": 3, "witness.name": "Bo"},
        ),
        ('{"slots": {"amount": 0.1, "made_up": 1, "name": " "}}', {"amount": Decimal("0.1")}),
        ('{"slots": {"middle": null}}', {"middle": None}),
        ('{"slots": {"middle": null, "name": null, "count": 0}}', {"count": 0}),
        ('{"slots": [1], "intent": 3}', {}),
        ("Sure! The amount is 200.", {}),
        pytest.param("[" * 100_000, {}, id="nested"),
    ],
)
def test_what_is_believed_of_a_model(text, slots):
    assert from_model(text, turn("some message"), form_of(Everything)) == Extraction(slots)


def test_the_models_schema_has_no_bounds_and_can_be_enforced():
    schema = model_request(turn("hi"), form_of(Everything), "")["schema"]
    jsonschema.validate({"slots": {"amount": 9000, "order": "B", "witness": None, "doors": 5}, "intent": "faq"}, schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"slots": {}, "intent": "pay"})
    assert strict_schema(schema)


def test_unset_differs_from_none():
    class Person(BaseModel):
        middle: str | None
        title: str | None = "Dr"
        witness: Witness | None = None
        items: list[date] = []

    form = form_of(Person)
    assert form.missing({}) == ["middle"]
    assert form.missing({"middle": None}) == []
    assert form.missing({"middle": None, "witness.name": "Bo"}) == ["witness.age"]
    slots = Slots({"middle": None, "items": ["2026-01-02"]}, [form])
    assert (slots.middle, slots.title, slots.witness, slots.items) == (None, "Dr", None, [date(2026, 1, 2)])
    assert ("middle" in slots, "title" in slots) == (True, False)
    with pytest.raises(TypeError, match="read-only"):
        slots.middle = "x"
    with pytest.raises(TypeError, match="read-only"):
        slots.items.append(TODAY)
    with pytest.raises(AttributeError, match="middle"):
        _ = Slots({}, [form]).middle


class Stay(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, str_strip_whitespace=True, extra="forbid")

    start: date = Field(alias="from")
    end: date
    room: Annotated[str, AfterValidator(lambda room: f"R{room}")]

    @field_validator("end")
    @classmethod
    def after_start(cls, end, info):
        if "start" in info.data and end <= info.data["start"]:
            raise ValueError("it is not after the start")
        return end


class Booking(BaseModel):
    stay: Stay
    guests: int
    nights: int = 0

    @field_validator("stay")
    @classmethod
    def open_room(cls, stay):
        if stay.room == "R13":
            raise ValueError("that room is closed")
        return stay

    @model_validator(mode="after")
    def fits(self):
        if self.guests > 9:
            raise Breach("no parties")
        assert self.guests <= 2 or self.stay.room == "R1", "only room 1 takes more than two"
        self.nights = (self.stay.end - self.stay.start).days
        return self


def booked(asked=None, *earlier, **changes):
    made = sheet(Booking)
    for found in (*earlier, {"stay.start": "2026-01-01", "stay.room": " 7 ", "guests": 2, **changes}):
        made.take(found if earlier else {"stay.end": "2026-01-04", **found}, turn("", model=Booking))
    made.finish(asked, turn("", model=Booking))
    return made


def test_each_validator_runs_once_and_model_validators_run_last():
    stay = {"start": "2026-01-01", "end": "2026-01-04", "room": "R7"}
    assert nest(booked().values) == {"stay": stay, "guests": 2, "nights": 3}
    assert filled(Booking, {"guests": 50}).breach is None
    assert booked(guests=50).breach == "no parties"


@pytest.mark.parametrize(
    ("made", "dropped", "reason"),
    [
        (lambda: booked("guests", guests=3), "guests", "only room 1 takes more than two"),
        (lambda: booked("guests", **{"stay.room": "13"}), "stay.room", "that room is closed"),
        (lambda: booked(None, {"stay.end": "2025-01-01"}), "stay.end", "it is not after the start"),
    ],
)
def test_values_that_do_not_fit_together_cost_one_slot(made, dropped, reason):
    result = made()
    assert form_of(Booking).missing(result.values) == [dropped]
    assert result.problems[0].fields["reason"].startswith(reason)


def test_a_vaulted_value_is_seen_only_by_its_validators():
    seen = []

    class Person(BaseModel):
        born: Vaulted[date] | None
        doors: Vaulted[Doors]

        @field_validator("born")
        @classmethod
        def adult(cls, born):
            if born.year > 2008:
                raise ValueError(f"{born:%d %B %Y} is too late")
            return born

        @model_validator(mode="after")
        def note(self):
            seen.append((self.born, self.doors))
            return self

    young = filled(Person, {"born": "3 March 2015"})
    assert re.fullmatch(r"<VAULT:SECRET_\w+> is too late", young.problems[0].fields["reason"])
    adult = filled(Person, {"born": "3 March 1980", "doors": 5})
    adult.finish(None, turn("", model=Person))
    assert seen == [(date(1980, 3, 3), Doors.FIVE)]
    assert [adult.sealer.open(token) for token in adult.values.values()] == ["1980-03-03", "5"]
    assert Slots(adult.values, [form_of(Person)]).born == adult.values["born"]


def test_a_pattern_is_checked_on_a_detected_value_that_no_validator_may_see():
    class Member(BaseModel):
        number: str = Field(pattern=r"^\d{10}$")
        other: Annotated[str, AfterValidator(lambda value: f"saw {value}")]

    made = sheet(Member)
    token = made.sealer.mask("943 476 5919")
    made.take({"number": token, "other": token}, turn("", model=Member))
    assert made.values == {"number": token, "other": f"saw {token}"}


class Tree(BaseModel):
    child: "Tree | None"


class Cards(BaseModel):
    cards: list[Vaulted[str]]


class Password(BaseModel):
    password: SecretStr


class Empty(BaseModel):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collect": Tree}, "nested more than 4 deep"),
        ({"collect": Cards}, "outside any list"),
        ({"collect": Password}, r"make it Vaulted\[str\]"),
        ({"collect": Empty}, "no fields"),
        ({"questions": {"nmae": "Who?"}}, "has no 'nmae'; it takes name, age"),
        ({"questions": {"name": "Who is {who}?"}}, "uses {who}"),
        ({"templates": {"invalid": " "}}, "not blank"),
        ({"extractor": "local"}, "is a function"),
        ({"phrasing": 1}, "True, or text"),
    ],
)
def test_a_stage_that_cannot_collect_says_why(options, message):
    with pytest.raises(DefinitionError, match=message):
        collector.check(Workflow, stage(**{"collect": Witness, **options}))


@pytest.mark.parametrize(
    ("setting", "options", "message"),
    [
        ("locale = 'British'", "collect=Request", "`locale` is a language"),
        ("", "collect=Request, questions={'amuont': 'How much?'}", "has no 'amuont'"),
        ("", "phrasing=True", "sets `phrasing` but collects nothing"),
        ("", "cache_for=0", "`cache_for`"),
    ],
)
def test_compiling_reports_it(tmp_path, setting, options, message):
    flow = f"""
    class Request(BaseModel):
        amount: int

    class Flow(Workflow):
        {setting}
        @stage(initial=True, {options})
        async def intake(self):
            return Transition.complete()
    """
    with pytest.raises(CompileError, match=message):
        compile_project(write_project(tmp_path, flow=flow))


def test_a_literal_that_is_also_a_polite_word_is_still_read():
    class Grade(BaseModel):
        grade: Literal["a", "A", "the best", "none"] | None

    found = [local_extractor(turn(text, "grade", Grade)).slots["grade"] for text in ("a", "A", "The best", "none")]
    assert found == ["a", "A", "the best", "none"]

"""Values inside sentences, with the sentence model and without."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from slots.trades import FORMS, PLAIN, SENSED, TRAPS, cases, read, turn
from stepward import DefinitionError
from stepward.slots import Meanings, OnnxExtractor, local_extractor, onnx, reading
from stepward.slots.extraction import from_model, model_request
from stepward.slots.form import form_of
from support.projects import REPO

EXTRACTORS = pytest.mark.parametrize("extractor", [local_extractor, OnnxExtractor()], ids=["free", "onnx"])


def misread(extractor, text, *, may_pass=False):
    found = ((each.message, read(extractor, each), wanted) for each, wanted in cases(text))
    return [(message, got) for message, got, wanted in found if got != wanted and not (may_pass and got is None)]


@EXTRACTORS
def test_plain_sentences_are_read(extractor):
    assert misread(extractor, PLAIN) == []


def test_the_model_reads_names_meanings_and_digressions():
    assert misread(OnnxExtractor(), SENSED) == []
    assert [each.message for each, _ in cases(SENSED) if local_extractor(each)] == []


@EXTRACTORS
def test_no_trap_gives_a_wrong_value_or_drops_one(extractor):
    assert misread(extractor, TRAPS, may_pass=True) == []


@EXTRACTORS
def test_a_doubt_or_a_second_value_anywhere_is_never_passed_over(extractor):
    rng = random.Random(19)
    for each, wanted in cases(PLAIN + SENSED.lstrip()):
        if "intent" not in wanted and "smoking" not in wanted and "injuries" not in wanted:
            for extra in ("not", "maybe", "or", "never", "77 78", "<VAULT:CARD_0123456789ab>"):
                words = each.message.split()
                words.insert(rng.randint(0, len(words)), extra)
                assert extractor(replace(each, message=" ".join(words))) is None, words


@pytest.mark.parametrize(
    ("name", "asks", "reply", "is_read"),
    [
        ("amount", "How much, in CAD?", "£20", False),
        ("amount", "How much? (SEK)", "Send 20 euros", False),
        ("amount", "How much, in zloty?", "$20", False),
        ("amount", "How much, in Canadian dollars?", "20 USD", False),
        ("amount_cents", "How much?", "$20", False),
        ("amount", "How much, in cents of a dollar?", "$20", False),
        ("weight", "What does it weigh in kilograms?", "20 pounds", False),
        ("amount", "How much, in Canadian dollars?", "20 US dollars", False),
        ("amount", "How much, in thousands of pounds?", "£20", False),
        ("amount", "How much (£000s)?", "£20", False),
        ("amount", "How much, in £k?", "£20", False),
        ("amount", "How much, in ₩?", "$20", False),
        ("amount", "How much (kr)?", "$20", False),
        ("tip", "What % is the tip?", "£20", False),
        ("amount", "How much (£)?", "£20", True),
        ("amount", "How much, in Canadian dollars?", "$20", True),
        ("amount", "How much, in US dollars?", "20 USD", True),
        ("amount", "How much, in GBP?", "£20", True),
        ("amount", "How much, in zloty?", "20", True),
        ("amount", "How much?", "$20", True),
    ],
)
def test_a_currency_is_not_dropped_where_the_slot_may_want_another_unit(name, asks, reply, is_read):
    slots = form_of(create_model("Form", **{name: (int, Field(description=asks))})).slots
    found = local_extractor(replace(turn("bank.", reply), slots=slots, asked=slots[name]))
    assert (found and found.slots) == ({name: 20} if is_read else None)


def test_a_no_that_begins_a_correction_answers_nothing():
    reply = turn("hotel.smoking", "No, 3 nights.")
    assert read(local_extractor, reply) == {"smoking": "False", "nights": "3"}
    assert local_extractor(replace(reply, values={"nights": 2})) is None


@EXTRACTORS
def test_no_message_makes_it_raise(extractor):
    rng = random.Random(19)
    words = [*TRAPS.split(), "'s", "'", "…", "\ud800", "\0", "٣", "İ", "ß", "", "\n", "1e999", "9" * 70, "²", "½"]
    places = [f"{name}.{slot}" for name, form in FORMS.items() for slot in ("", *form.slots)]
    for _ in range(400):
        pool = words[-15:] + rng.sample(words, 15)
        read(extractor, turn(rng.choice(places), " ".join(rng.choices(pool, k=rng.randint(0, 5)))))


@EXTRACTORS
def test_a_long_message_goes_to_the_llm_unread(extractor, monkeypatch):
    monkeypatch.setattr(onnx, "senses_of", None)
    assert read(extractor, turn("bank.amount", "Please, " * 23 + "send $50.")) == {"amount": "50"}
    assert extractor(turn("bank.amount", "Please, " * 24 + "send $50.")) is None
    assert extractor(turn("bank.amount", "five " * 200_000)) is None


def test_any_number_survives_being_written_out():
    small = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
        seventeen eighteen nineteen""".split()  # noqa: SIM905
    tens = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905

    def written(number):
        for size, name in ((10**6, "million"), (1000, "thousand"), (100, "hundred")):
            if number >= size:
                rest = number % size
                joint = rng.choice([" ", " and "]) if rest < 100 else " "
                return f"{written(number // size)} {name}" + (joint + written(rest) if rest else "")
        if number < 20:
            return small[number]
        return tens[number // 10 - 2] + (rng.choice(" -") + small[number % 10] if number % 10 else "")

    rng = random.Random(19)
    for _ in range(1000):
        number = rng.randrange(10 ** rng.randint(1, 8))
        assert reading.number(written(number) + rng.choice(["", " dollars", " quid"]), None) == number, written(number)


class Contact(BaseModel):
    name: str
    email: str


@pytest.mark.parametrize("message", ["sam.sample", "it's sam.sample", "Use sam.sample at the usual place"])
def test_a_model_may_not_make_a_new_name_of_an_email(message):
    form = form_of(Contact)
    asked = replace(turn("bank.", message), slots=form.slots, asked=form.slots["email"], values={"name": "Sam Jones"})
    answer = '{"slots": {"name": "Sam Sample"}}'
    assert from_model(answer, asked, form).slots == {}
    assert from_model(answer, replace(asked, message="Sorry, I am Sam Sample"), form).slots == {"name": "Sam Sample"}


def test_meanings_reach_the_llm_and_must_cover_the_choices():
    schema = model_request(turn("motor.use", "hm"), FORMS["motor"], "")["schema"]
    assert "commercial: deliveries, carrying customers." in json.dumps(schema)
    for kind, message in ((Literal["a", "b"], "some text for each of"), (str, "only an enum or a Literal")):
        with pytest.raises(DefinitionError, match=message):
            form_of(create_model("Form", x=(Annotated[kind, Meanings({"a": "one"})], ...)))


def test_the_benchmark_builds_forms_from_any_schema_and_counts_a_dropped_value_as_wrong(tmp_path):
    slots = [
        {"name": "size", "description": "The size", "is_categorical": True, "possible_values": ["small", "large"]},
        {"name": "tip_amount", "description": "The tip", "is_categorical": False, "possible_values": []},
    ]
    turns = [
        (["size"], "Large, please.", {"size": "large"}),
        (["size"], "Large, please.", {"size": "large", "tip_amount": "2"}),
        (["size"], "Not large.", {"size": "small"}),
        (["tip_amount"], "Make it two dollars.", {"tip_amount": "2"}),
        ([], "A large.", {}),
    ]
    lines = [{"service": "Pizza", "asked": asked, "text": text, "labels": labels} for asked, text, labels in turns]
    (tmp_path / "schema.json").write_text(json.dumps({"Pizza": {"service_name": "Pizza", "slots": slots}}))
    (tmp_path / "turns.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = [sys.executable, REPO / "benchmarks/pass_one.py", tmp_path, "--free"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    assert [figures[name] for name in ("direct", "right", "wrong", "other", "other_wrong")] == [4, 2, 1, 1, 1]
    assert figures["p95_ms"] > 0

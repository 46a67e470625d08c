"""What is made of the reply to a Vaulted slot."""

from datetime import date

import pytest
from pydantic import BaseModel, Field

from stepward import Vaulted
from stepward.kinds.collect.confidential import Doubt, read
from stepward.slots import Extraction, Turn
from stepward.slots.extraction import from_model
from stepward.slots.form import form_of
from stepward.vault.detectors import DEFAULTS
from stepward.vault.sealer import Sealer

mask = Sealer(lambda: b"k" * 32, list(DEFAULTS), {}).mask
CARD = "4111 1111 1111 1111"


class Secrets(BaseModel):
    word: Vaulted[str]
    loose: Vaulted[str] = Field(pattern=r"^.{2,}$")
    code: Vaulted[str] = Field(pattern=r"^A-\d{4}$")
    solid: Vaulted[str] = Field(pattern=r"^\S+$")
    spare: Vaulted[str] | None
    pin: Vaulted[int]


def turn(name, reply):
    slots = form_of(Secrets).slots
    return Turn(reply, slots[name], slots, {}, {"faq": "Questions about cover."}, None, date(2026, 6, 1))


def heard(name, reply):
    asked = turn(name, reply)
    return read(asked.asked, asked, mask)


@pytest.mark.parametrize("name", ["word", "loose"])
@pytest.mark.parametrize(
    "reply",
    [
        *("I don't know", "I DON’T KNOW", "no", "NO", "Sorry?", "what is this for", "...", "one moment", "Hang On"),
        *("is it Featherstone?", "Featherstone?", "Do you mean Featherstone?", "what about featherstone?"),
        *("my pin is 7391 I think", "7391 or 7392", "7391 roughly", "It's hunter2!", "Featherstone, thanks"),
        "GB82WEST12345698765432 or maybe GB82WEST12345698765433",
        f"{CARD} cvv seven three seven",
        f"{CARD} exp 12/29 cvv 737",
        '"this" or "that"',
    ],
)
def test_what_may_be_more_than_the_value_is_asked_for_again(name, reply):
    assert heard(name, reply) is Doubt.ASK_AGAIN


@pytest.mark.parametrize("name", ["word", "loose", "pin"])
@pytest.mark.parametrize("reply", ["I don't want to give that", "cancel", "Stop, please.", "I'd rather not say"])
def test_a_refusal_is_a_refusal(name, reply):
    assert heard(name, reply) == Extraction(intent="refuse")


@pytest.mark.parametrize(
    ("name", "reply", "value"),
    [
        *(("word", each, each) for each in ("hunter2!", "7391", "featherstone", "Anna van Dyck", "12 Mill Lane, Hull")),
        ("word", '"no"', "no"),
        ("word", "“is it me?”", "is it me?"),
        ("word", f"My card is {CARD}.", mask(CARD)),
        ("word", f'"{CARD}"', mask(CARD)),
        ("code", "It's a-1001, thanks", "A-1001"),
        ("solid", "hunter2!", "hunter2!"),
        ("spare", "none", None),
        ("pin", "It's 7391, thanks", 7391),
    ],
)
def test_a_value_is_taken_exactly(name, reply, value):
    assert heard(name, reply) == Extraction({name: value})


def test_a_pattern_that_fits_with_and_without_the_last_mark_settles_nothing():
    assert heard("solid", "It's hunter2!") is Doubt.ASK_AGAIN


@pytest.mark.parametrize("reply", ["Why do you need my pin?", "What about cover?", f"Use {CARD}. Is glass insured?"])
def test_a_model_reads_only_what_holds_no_secret_and_cannot_make_one_up(reply):
    assert heard("word", reply) is Doubt.SHOW
    assert from_model('{"slots": {"word": "cover"}}', turn("word", mask(reply)), form_of(Secrets)).slots == {}

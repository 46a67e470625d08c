"""What a tool's Lambda stores: no secret changes a verdict, and no result that is lost passes for one."""

import base64
import json
from dataclasses import dataclass
from enum import Enum
from typing import Literal
from unittest.mock import Mock

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepward import Detokenise, ToolError, tool
from stepward.errors import FormatError
from stepward.handlers.tool import ToolHandler
from stepward.settings import Settings
from stepward.storage.aws import Aws
from stepward.vault.sealer import Sealer

REFUSED = "refused"
CARD = "4111111111111111"


class Outcome(Enum):
    DENIED = "denied"


class Answer(BaseModel):
    outcome: Literal["passed", "denied"]
    echo: str = ""


class Reply(TypedDict):
    error: str
    status: Literal[200, 403]


@dataclass
class Report:
    answers: list[Answer]


def from_the_bank(value):
    """The same data, in objects that no code has written out."""
    return json.loads(json.dumps(value))


def sealer(ciphertexts=None):
    return Sealer(lambda: bytes(32), ["card"], ciphertexts or {})


def stored(function, secret, *, digest=None, swap=None):
    """What the Lambda leaves for a call with this secret, and the secret's token."""
    declared, vault = tool(function), sealer()
    token = vault.token("SECRET", secret)
    digest = digest or declared.prepare({"code": token}, vault.open).digest
    handler = ToolHandler(Aws(Settings(service="test"), session=Mock()), declared)
    grant = {"call_id": "c1", "attempts": 1, "ticket": {"args": {"code": token}, "digest": digest}}
    return handler._run(grant, "run", sealer({token: swap(token)} if swap else vault.fresh)), token


def returning(make, returns=None, takes=str):
    def check(code):
        return make(code)

    check.__annotations__ = {"code": Detokenise[takes], "return": returns}
    return check


def _helper():
    return "denied"


def written(code: Detokenise[str]):
    return {"error": "wrong code", "more": [_helper(), REFUSED], "ok": False}


@pytest.mark.parametrize("secret", ["error", "ERROR", "wrong code", "code", "denied", "refused", "ok"])
def test_what_is_written_in_a_tools_code_is_never_rewritten(secret):
    assert stored(written, secret)[0] == {"status": "ok", "data": written("")}


@pytest.mark.parametrize(
    ("result", "returns", "data", "secrets"),
    [
        (from_the_bank("denied"), Literal["passed", "denied"] | None, "denied", ["denied", "enie"]),
        (Outcome.DENIED, None, "denied", ["Denied"]),
        (Answer(outcome="denied"), None, {"outcome": "denied", "echo": ""}, ["denied", "outcome"]),
        (Report([Answer(outcome="denied")]), None, {"answers": [{"outcome": "denied", "echo": ""}]}, ["denied"]),
        (from_the_bank({"error": "", "status": 403}), Reply, {"error": "", "status": 403}, ["error", "403"]),
        (from_the_bank({"a": ["denied"]}), dict[str, list[Outcome]], {"a": ["denied"]}, ["denied"]),
    ],
)
def test_declared_fields_and_choices_are_never_rewritten(result, returns, data, secrets):
    for secret in secrets:
        assert stored(returning(lambda _: result, returns), secret)[0] == {"status": "ok", "data": data}


def test_an_echo_is_a_token_even_beside_a_choice_that_is_spelt_the_same():
    outcome, token = stored(returning(lambda code: Answer(outcome="denied", echo=code.upper())), "denied")
    assert outcome["data"] == {"outcome": "denied", "echo": token}
    assert stored(returning(lambda code: code), "denied")[0]["data"] == token


def test_a_key_or_a_number_that_a_detector_finds_is_still_a_token():
    outcome, token = stored(returning(lambda code: {code: int(code)}), CARD)
    assert outcome == {"status": "ok", "data": {token: token}}


@pytest.mark.parametrize(
    ("check", "secret"),
    [
        (returning(lambda _: from_the_bank({"mismatch": True})), "mismatch"),
        (returning(lambda _: from_the_bank("denied")), "denied"),
        (returning(lambda _: from_the_bank("denied")), "enie"),
        (returning(lambda code: {code: True}), "swordfish"),
        (returning(lambda _: {"left": 7392}), "7392"),
        (returning(lambda code: code, Outcome, takes=Outcome), "denied"),
    ],
)
def test_a_result_that_can_be_neither_kept_nor_scrubbed_is_withheld(check, secret):
    outcome, _ = stored(check, secret)
    assert (outcome["status"], outcome["unstored"]) == ("ok", True)  # an error would invite a second call
    assert secret not in json.dumps(outcome)


@pytest.mark.parametrize("secret", ["error", "wrong code"])
def test_a_refusal_keeps_its_key_and_its_written_message(secret):
    def check(code: Detokenise[str]):
        raise ToolError("wrong code")

    assert stored(check, secret)[0] == {"status": "error", "data": {"error": "wrong code"}}


def test_only_the_lambda_can_mark_a_result_as_unstored():
    assert stored(returning(lambda _: object()), "1234")[0]["unstored"]
    assert "unstored" not in stored(returning(lambda _: {"unstored": True}), "1234")[0]


def test_a_tool_that_reads_its_arguments_differently_from_policy_does_not_run():
    ran = []
    outcome, _ = stored(returning(ran.append), "1234", digest="0" * 64)
    assert (outcome["status"], ran) == ("error", [])
    assert "differently from policy" in outcome["data"]["error"]


def another_card(token):
    """What whoever holds the run's key can make."""
    nonce = bytes(12)
    return base64.b64encode(nonce + sealer()._cipher().encrypt(nonce, b"5555555555554444", token.encode())).decode()


@pytest.mark.parametrize(
    ("swap", "cause"),
    [(another_card, "has been replaced"), (lambda _: another_card("x"), "is damaged"), (lambda _: "A", "is damaged")],
)
def test_a_value_that_is_not_the_tokens_own_is_never_opened(swap, cause):
    ran = []
    outcome, token = stored(returning(ran.append), CARD, swap=swap)
    assert (outcome["status"], ran) == ("error", [])
    assert cause in outcome["data"]["error"]
    with pytest.raises(FormatError, match=cause):
        sealer({token: swap(token)}).open(token)

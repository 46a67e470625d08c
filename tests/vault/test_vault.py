"""Personal data, end to end: where it may be, and that it is nowhere else."""

import base64
import re

import pytest

from stepward.storage.vault import Vault
from stepward.vault.detectors import TOKEN
from stepward_infra.local.recording import record
from support.projects import call, refused, script, statuses, turn

PROJECT = {
    "tools": '''
    CARD = "5555555555554444"

    @tool(effect="read")
    def charge(card: Detokenise[str], note: str = "") -> dict:
        """Use a card."""
        return {"echo": card, "note": note}

    @tool(effect="read")
    def lookup() -> dict:
        """Return a card in several ways."""
        return {"deep": [{"card": "5555 5555 5555 4444"}], CARD: True, "number": int(CARD)}

    @tool(effect="read")
    def decline(card: Detokenise[str]) -> str:
        """Say no."""
        raise ToolError(f"{card} and GB82 WEST 1234 5698 7654 32 were declined")

    @tool(effect="read")
    def report(born: Detokenise[date], pay: Detokenise[Decimal], pick: Detokenise[str]) -> list:
        """Write values another way."""
        return [f"{born:%d/%m/%Y}", f"{pay:,.2f}", pick, "table 1 of 10", 1]

    @tool(effect="once")
    def explode(card: Detokenise[str]) -> str:
        """Fail."""
        raise RuntimeError(f"cannot charge {card!r} or 378282246310005")

    @tool(effect="once", requires_approval=True)
    def refund(card: Detokenise[str]) -> str:
        """Refund."""
        return "done"
    ''',
    "policy": """
    @rule(tools=["refund"])
    def reviewed(call, run):
        return Decision.interrupt(f"refund to {call.args['card']}", editable=["card"])
    """,
    "flow": """
    from pydantic import field_validator, model_validator
    from stepward import Breach, Detector, Vaulted

    agent = Agent("Help {state.who}.", tools=["charge", "lookup", "decline", "explode", "refund"])
    chosen = Agent("Help.", detectors=["email", Detector("POLICY", r"POL-\\d{6}")])

    class Payer(BaseModel):
        card: Vaulted[str]
        born: Vaulted[date]
        word: Vaulted[str]
        count: int = 0

        @field_validator("card")
        @classmethod
        def visa(cls, card):
            if card.startswith("37"):
                raise Breach(f"{card} is stolen")
            if card.startswith("35"):
                raise RuntimeError(f"no scheme for {card}")
            if card != "4111111111111111":
                raise ValueError(f"{card} is not our card")
            return card

        @model_validator(mode="after")
        def together(self):
            if self.word == "swordfish":
                raise ValueError(f"{self.word} is too easy for someone born on {self.born}")
            return self

    class Pay(Workflow):
        @stage(initial=True, collect=Payer, digressions=["faq"], tools=["charge"])
        async def intake(self):
            await self.tools.charge(card=self.slots.card)
            await self.tools.charge(card=self.slots.word)
            return Transition.complete(self.slots)

        @stage()
        async def faq(self):
            return Transition.pop(f"You asked: {self.message}")

    class Report(Workflow):
        @stage(initial=True, tools=["report"])
        async def check(self):
            born, pay, pick = [await self.ask("Next?", sensitive=True) for _ in range(3)]
            return Transition.complete([await self.tools.report(born=born, pay=pay, pick=pick), born, pay, pick])

    class Pin(Workflow):
        @stage(initial=True, tools=["decline"])
        async def check(self):
            await self.tools.decline(card=await self.ask("PIN?", sensitive=True))
            return Transition.complete()
    """,
}
VISA, MASTERCARD, AMEX = "4111111111111111", "5555555555554444", "378282246310005"
IBAN, NHS, NINO, SSN = "GB82WEST12345698765432", "9434765919", "AB123456C", "536904399"
CARD = "<VAULT:CARD>"


@pytest.fixture
def leaked(shared, tmp_path):
    """Those of some values that are in the files of `--record`, in any spelling, or in what hooks were told."""

    def search(run, *values):
        record(shared, run, tmp_path)
        text = "".join(file.read_text() for file in tmp_path.iterdir()) + repr(shared.events) + repr(run.view)
        assert len(list(tmp_path.iterdir())) == 5 and run.run_id in text
        text = re.sub(r"\\+(?:u00a0|xa0|n)|[\s.-]", "", text).lower()

        def spellings(value):
            shifted = (base64.b64encode(b"x" * n + value.encode()).decode()[4:-4] for n in range(3))
            return [re.sub(r"[\s.-]", "", value), value.encode().hex(), *(each for each in shifted if len(each) > 9)]

        return [value for value in values if any(each.lower() in text for each in spellings(value))]

    return search


def test_no_spelling_is_in_anything_that_is_recorded(shared, leaked):
    turns = [call("charge", card=CARD), call("decline", card=CARD), call("lookup"), call("refund", card=CARD)]
    run = shared.run(
        script(
            *turns,
            call("explode", card=CARD),
            "Done.",
            message="I am the control, NHS 943 476 5919. Use 4111\u00a01111\u00a01111\u00a01111",
            context={"who": {"nino": "AB 12 34 56 C"}},
        )
    )
    run.approve(comment="Her SSN is 536-90-4399", args={"card": "4111-1111-1111-1111"})
    run.resolve(True, {"iban": IBAN})
    assert (run.status, statuses(run)) == ("completed", ["ok", "error", "ok", "ok", "ok"])
    assert [each["card"] for name in ("charge", "refund") for each in shared.calls(name)] == [VISA, VISA]
    assert shared.calls("explode") == [{"card": MASTERCARD}]
    assert leaked(run, VISA, MASTERCARD, AMEX, IBAN, NHS, NINO, SSN, "the control") == ["the control"]


def test_reasons_for_cancelling_and_denying_and_state_edits_are_tokenised(shared, leaked):
    waiting = script(call("refund", card="x"))
    run = shared.run(waiting).edit_state({"card": VISA})
    shared.client().cancel(run.run_id, f"lost {MASTERCARD}")
    denied = shared.run(waiting).deny(comment=f"not {AMEX}")
    assert TOKEN.search(denied.error["message"]) and TOKEN.fullmatch(run.wait().state["card"])
    assert leaked(run, VISA, MASTERCARD, AMEX) == []


def test_a_card_is_one_token_however_it_is_written_and_other_numbers_are_left_alone(shared):
    cards = ["4111 1111 1111 1111", "4111-1111-1111-1111", "4111\u00a01111\u00a01111\u00a01111", f"{VISA}12/26"]
    others = "order 4111111111111112, £1,200.50, 03/04/2026, 123e4567-e89b-12d3-a456-426614174000"
    run = shared.run(script("Fine.", message=" or ".join([*cards, others])))
    (token,) = set(TOKEN.findall(shown := run.model_requests[0].messages[0].text))
    assert shown == f"{token} or {token} or {token} or {token}12/26 or {others}"


def test_only_a_detokenise_parameter_gets_the_value(shared):
    run = shared.run(script(call("charge", card=CARD, note=CARD), "Done.", message=VISA))
    token = run.messages[0]["content"]
    assert shared.calls("charge") == [{"card": VISA, "note": token}]
    assert run.tool_results[0]["data"] == {"echo": token, "note": token}


def test_a_result_is_tokenised_nested_as_a_key_and_as_an_integer(shared):
    run = shared.run(script(call("lookup"), call("charge", card=CARD), "Done."))
    token = run.tool_results[0]["data"]["number"]
    assert TOKEN.fullmatch(token)
    assert run.tool_results[0]["data"] == {"deep": [{"card": token}], token: True, "number": token}
    assert shared.calls("charge")[0]["card"] == MASTERCARD


def test_a_forged_token_or_another_runs_is_an_invalid_argument_and_reveals_nothing(shared):
    foreign = shared.run(script("Hi.", message=VISA)).messages[0]["content"]
    tokens = [foreign, "<VAULT:CARD_0123456789ABCDEF>"]
    run = shared.run(
        script(turn(*(call("charge", card=each) for each in tokens)), "No.", message=" ".join([*tokens, VISA]))
    )
    assert (statuses(run), shared.calls("charge")) == (["error", "error"], [])
    assert "does not belong to this run" in run.tool_results[0]["data"]["error"]
    assert len(set(TOKEN.findall(run.messages[0]["content"]))) == 3
    with refused(422, "unknown_token"):
        shared.client().reveal(run.run_id, [foreign])
    asked = shared.run({"workflow": "pay", "replies": [foreign]})
    assert asked.slots == {} and "does not belong to this run" in asked.messages[-1]["content"]


def test_a_workflow_chooses_its_detectors(shared):
    run = shared.run(script("Hi.", workflow="chosen", message="POL-123456, ada@example.com, 4012888888881881"))
    assert re.fullmatch(r"<VAULT:POLICY_\w+>, <VAULT:EMAIL_\w+>, 4012888888881881", run.messages[0]["content"])


def test_a_sensitive_reply_that_no_detector_knows_stays_hidden_even_in_an_error(shared, leaked):
    run = shared.run({"workflow": "pin", "replies": ["tr0ub4dor"]})
    assert (run.status, shared.calls("decline")) == ("failed", [{"card": "tr0ub4dor"}])
    assert "were declined" in run.error["message"]
    assert leaked(run, "tr0ub4dor") == []


def test_a_reformatted_value_is_tokenised_and_a_short_one_spoils_nothing(shared):
    result, *tokens = shared.run({"workflow": "report", "replies": ["1981-07-14", "1234", "1"]}).result
    assert result == [*tokens, "table 1 of 10", 1]


def test_vaulted_slots_and_their_errors(shared, leaked):
    run = shared.run({"workflow": "pay"})
    for wrong in ("5555 5555 5555 4444", "4111 1111 1111 1119"):  # the second is mistyped, so nothing detects it
        assert re.search(r"<VAULT:\w+> is not our card", run.send(wrong).messages[-1]["content"])
    run.send("My card is 4111 1111 1111 1111.").send("03/04/1980")
    assert run.messages[-1]["content"] == "That born could mean two things. What is the born?"
    run.send("I was born on 3 April 1980, why?").send("3 April 1980").send("swordfish")
    assert re.search(r"<VAULT:\w+> is too easy for someone born on <VAULT:\w+>", run.messages[-1]["content"])
    run.send('"the request!"')
    assert (run.status, run.model_requests) == ("completed", [])
    assert all(TOKEN.fullmatch(value) for value in run.result.values())
    assert [each["card"] for each in shared.calls("charge")] == [VISA, "the request!"]
    secrets = (VISA, MASTERCARD, "4111111111111119", "1980-04-03", "3 April 1980", "03/04/1980", "swordfish")
    assert leaked(run, *secrets, "the request!") == []


def test_a_secret_that_is_one_of_our_own_words_breaks_nothing(shared):
    run = shared.run({"workflow": "pay", "replies": [VISA, "1980-04-03", "request"]})
    assert (run.status, shared.calls("charge")[1]["card"]) == ("completed", "request")


@pytest.mark.parametrize(
    ("card", "code"), [(AMEX, "breach"), ("3530111333300000", "error"), ("37-12-99-88-77", "breach")]
)
def test_a_breach_or_a_crash_in_a_validator_is_scrubbed(shared, leaked, card, code):
    run = shared.run({"workflow": "pay", "replies": [card]})
    assert run.error["code"] == code and TOKEN.search(run.error["message"])
    assert leaked(run, card) == []


def test_a_side_question_can_come_with_a_vaulted_answer_or_in_its_place(shared, leaked):
    turns = [{"intent": "faq"}, {"slots": {"card": CARD}, "intent": "faq"}]
    run = shared.run({"workflow": "pay", "model": turns, "replies": ["Why do you need it?"]})
    assert run.messages[-2]["content"] == "You asked: Why do you need it?"
    run.send(f"Use {VISA}. Is there a fee?")
    assert run.messages[-2]["content"] == f"You asked: Use {run.slots['card']}. Is there a fee?"
    assert leaked(run, VISA) == []


def test_an_unsure_reply_is_asked_for_again_and_neither_stored_nor_shown(shared, leaked):
    run = shared.run({"workflow": "pay"})
    for reply in (f"{IBAN} or maybe GB82WEST12345698765433", "4111 1111 1111 1111 exp 12/29 cvv 737"):
        assert run.send(reply).messages[-1]["content"].startswith("Please send only the card.")
    run.send(VISA).send("14 July 1981")
    for reply in ("I don't know", "no", "Do you mean Featherstone?", "It's hunter2!"):
        assert run.send(reply).missing_slots == ["word"]
    run.send("hunter2!")
    assert ([each["card"] for each in shared.calls("charge")], run.model_requests) == ([VISA, "hunter2!"], [])
    assert leaked(run, "GB82WEST12345698765433", "cvv 737", "Featherstone", "hunter2") == []
    assert shared.run({"workflow": "pay", "replies": ["I don't want to give that"]}).error["code"] == "refusal"


def test_reveal_needs_its_right_and_is_in_the_ledger(shared, leaked):
    run = shared.run(script("Hi.", message=VISA))
    token = run.messages[0]["content"]
    with refused(403):
        shared.client("user", rights=["start", "operator"]).reveal(run.run_id, [token])
    with refused(404):
        shared.client("stranger", rights=["reveal"]).reveal(run.run_id, [token])
    assert run.facts("revealed") == []
    assert shared.client("auditor").reveal(run.run_id, [token], f"dispute on {VISA}") == {token: VISA}
    (fact,) = run.facts("revealed")
    assert (fact["tokens"], fact["reason"]) == ([token], f"dispute on {token}")
    assert run.ledger[fact["seq"]]["actor"] == "auditor"
    assert leaked(run, VISA) == []


def test_erasure_covers_forks_leaves_no_key_and_keeps_the_ledger(shared, tmp_path):
    run = shared.run(script(call("charge", card=CARD), call("refund", card=CARD), "Done.", message=VISA))
    token, operator, seq = run.messages[0]["content"], shared.client(), run.seq
    wrapped = Vault(shared.aws).wrapped_key(run.run_id)
    with refused(409, "family_open"):
        operator.erase(run.run_id)
    run.deny()
    fork = run.fork(seq)
    assert operator.reveal(fork.run_id, [token]) == {token: VISA}
    with refused(409, "family_open"):
        operator.erase(run.run_id)
    fork.cancel()
    with refused(403):
        shared.client("user", rights=["start"]).erase(run.run_id)

    def holds_key():
        record(shared, run, tmp_path)
        return base64.b64encode(wrapped).decode() in (tmp_path / "items.jsonl").read_text()

    assert holds_key()
    operator.erase(run.run_id)
    operator.erase(fork.run_id)
    assert not holds_key()
    for each in (run, fork):
        with refused(410, "erased"):
            operator.reveal(each.run_id, [token])
        assert len(each.facts("erased")) == 1  # reading them verifies the chain
    with refused(410):
        run.fork(seq)

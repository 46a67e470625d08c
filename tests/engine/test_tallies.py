"""`OncePer` and `Limit`, as they are judged. `tests/invariants/` has them through storage."""

from datetime import timedelta
from decimal import Decimal

import pytest

from stepward import After, Decision, DefinitionError, Limit, OncePer, rule
from stepward.invariants import named_in
from support.projects import call

PROJECT = {
    "tools": '''
        from datetime import datetime

        class Bill(BaseModel):
            number: Decimal | datetime | bool | str | None = Field(union_mode="left_to_right")
            lines: list[Decimal] = [Decimal(1)]

        @tool
        def pay(vendor: str, bill: Bill):
            """Pay."""

        @tool
        def credit(amount: Decimal | None):
            """Credit."""

        @tool
        def mail(to: str = "x"):
            """Mail."""

        @tool
        def greet(to: list[dict[str, str]]):
            """Greet."""
    ''',
    "policy": """
        once = OncePer(["vendor", "bill.number"], tools=["pay"], name="one_payment")
        daily = Limit(100, of={"pay": "bill.lines", "credit": "amount"}, per="principal", within=timedelta(days=1))
        everyone = Limit(1000, of={"credit": "amount"}, per="deployment", otherwise=Decision.interrupt("budget"))
        mails = Limit(2, of=["mail"])
        to_each = Limit(1, of=["mail"], per=["to"], within=90)
    """,
    "flow": 'agent = Agent("Help.", tools=["pay", "credit", "mail", "greet"], on_policy_rejected="continue")',
}


def pay(number, vendor="v", **bill):
    return call("pay", vendor=vendor, bill={"number": number, **bill})


def judged(bench, *calls, principal="customer", **taken):
    run = bench.start(principal=principal)
    run.taken = taken
    return run.reply(*calls).facts("decision")[-1]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (pay(10), pay("10.00"), True),
        (pay(0), pay("-0.0"), True),
        (pay("2026-01-01T12:00:00Z"), pay("2026-01-01T13:00:00+01:00"), True),
        (pay("a"), pay("a"), True),
        (pay("a"), pay("A"), False),
        (pay("a"), pay("a "), False),
        (pay(1), pay(True), False),
        (pay("1" * 30), pay("1" * 29 + "2"), False),
        (pay("a", vendor="b"), pay("b", vendor="a"), False),
    ],
)
def test_keys_compare_exactly_and_numbers_by_value(bench, first, second, is_same):
    assert judged(bench, first, second)["decision"] == ("reject" if is_same else "allow")


@pytest.mark.parametrize(
    ("proposed", "reason"),
    [
        (pay(None), "one_payment: bill.number must be given, and not be null or an empty list"),
        (
            pay("x", "to <VAULT:IBAN_0123456789ABCDEF>"),
            "one_payment: vendor holds a vault token, which cannot be compared with those of other runs",
        ),
        (pay("x", lines=[5, -5]), "daily: bill.lines must be a number, 0 or more"),
        (pay("x", lines=[]), "daily: bill.lines must be given, and not be null or an empty list"),
        (
            pay("x", lines=[50, "50.01"]),
            "daily: bill.lines 100.01 would pass the limit of 100 for each principal in 1 day (100 left)",
        ),
        (
            call("credit", amount=-1),
            "daily: amount must be a number, 0 or more; everyone: amount must be a number, 0 or more",
        ),
    ],
)
def test_what_cannot_be_counted_or_does_not_fit_is_rejected(bench, proposed, reason):
    decision = judged(bench, proposed)
    assert (decision["decision"], decision["reason"]) == ("reject", reason)


def test_a_decision_says_what_the_call_will_reserve(bench):
    once, daily = judged(bench, pay("x", lines=[2, 3]), principal="someone")["reserves"]
    assert once | {"key": ""} == {
        "invariant": "one_payment",
        "scope": "once",
        "key": "",
        "per": {"vendor": '"v"', "bill.number": '"x"'},
        "amount": "1",
        "most": "1",
        "within": None,
    }
    assert daily | {"key": ""} == {
        "invariant": "daily",
        "scope": "principal",
        "key": "",
        "per": {"principal": '"someone"'},
        "amount": "5",
        "most": "100",
        "within": 86400,
    }
    assert daily["key"] != judged(bench, pay("x"))["reserves"][1]["key"]


def test_a_batch_is_summed_across_tools_on_top_of_what_is_taken(bench):
    assert judged(bench, pay("x", lines=[30]), call("credit", amount=30), daily=40)["decision"] == "allow"
    assert judged(bench, pay("x", lines=[30]), call("credit", amount=31), daily=40)["reason"].endswith("(30 left)")
    assert judged(bench, call("credit", amount=1), daily=140)["reason"].endswith("(140 used)")


def test_calls_are_counted_for_a_run_and_for_a_key(bench):
    mails = [call("mail", to=to) for to in "abc"]
    assert [(each["scope"], list(each["per"])) for each in judged(bench, *mails[:2])["reserves"]] == [
        ("run", ["run"]),
        ("arguments", ["to"]),
    ]
    assert judged(bench, *mails)["reason"] == "mails: another call would pass the limit of 2 for each run"
    assert (
        judged(bench, mails[0], mails[0])["reason"]
        == "to_each: another call would pass the limit of 1 for each to in 90 seconds"
    )


@pytest.mark.parametrize(
    ("tally", "reason"),
    [
        (OncePer(["bill.lines"], tools=["pay"]), 'there has been a call with bill.lines=["1"] already'),
        (Limit(1, of={"pay": "bill.lines"}), "bill.lines 1 would pass the limit of 1 for each run (0 left)"),
        (
            Limit(1, of=["pay"], per=["vendor", "bill"]),
            "another call would pass the limit of 1 for each vendor and bill",
        ),
    ],
)
def test_a_breach_is_put_in_words(bench, monkeypatch, tally, reason):
    monkeypatch.setattr(bench, "invariants", named_in({"it": tally}))
    assert judged(bench, pay("x"), it=1)["reason"] == f"it: {reason}"


def test_a_key_whose_path_crosses_a_list_is_made_of_every_item(bench, monkeypatch):
    monkeypatch.setattr(bench, "invariants", named_in({"it": OncePer(["to.name"], tools=["greet"])}))
    first, second = (call("greet", to=[{"name": "a"}, {"name": name}]) for name in "bc")
    assert [judged(bench, first, each)["decision"] for each in (first, second)] == ["reject", "allow"]


def test_a_shared_limit_tells_nothing_of_what_others_have_taken(bench):
    decision = judged(bench, call("credit", amount=50), everyone=987)
    assert decision["reason"] == "budget; everyone: amount 50 would pass the limit of 1000 for each deployment"
    assert [(each["per"], each["most"]) for each in decision["reserves"]][1] == ({}, None)


def test_a_rejection_beats_the_person_who_would_be_asked(bench):
    decision = judged(bench, call("credit", amount=101), everyone=987)
    assert (decision["decision"], decision["rules"]) == ("reject", ["daily"])


def test_a_second_duplicate_raises_what_the_key_may_come_to_by_one(bench):
    decision = judged(bench, pay("x"), one_payment=2)
    assert decision["reason"] == 'one_payment: there have been 2 calls with vendor="v", bill.number="x" already'
    assert decision["reserves"][0]["most"] == "3"


def test_a_call_that_was_crowded_out_is_sent_again_under_a_new_id_if_there_is_room(bench):
    run = bench.start().reply(pay("x"))
    first = run.run.main.calls[0]["id"]
    run.settle({first: {"state": "crowded_out"}})
    assert [fact["call_ids"] for fact in run.facts("dispatched")] == [[first], [f"{first}-again"]]
    assert (run.run.owed, run.finish().request.messages[-1].results[0].call_id) == ({}, first)


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: After("", tools=["a"]), "name of one tool"),
        (lambda: After(["a"], tools=["b"]), "name of one tool"),
        (lambda: After("a", tools=[]), "tools must be a list of names"),
        (lambda: After("a", tools=[print]), "tools must be a list of names"),
        (lambda: After("a", tools=["b"], same={"x": "z", "y": "z"}), "each argument of the evidence once"),
        (lambda: After("a", tools=["b"], equal=["x"]), "equal must be a mapping"),
        (lambda: After("a", tools=["b"], at_most={"x": 5}), "at_most must be a mapping"),
        (lambda: After("a", tools=["b"], returned=None), "None passes no check"),
        (lambda: After("a", tools=["b"], returned={}), "returned must be"),
        (lambda: After("a", tools=["b"], returned=lambda result: True), "something that a tool can return"),
        (lambda: After("a", tools=["b"], uses=True), "uses must be"),
        (lambda: After("a", tools=["b"], within=timedelta(0)), "within must be"),
        (lambda: After("a", tools=["b"], otherwise=Decision.allow()), "otherwise must be"),
        (lambda: After("a", tools=["b"], otherwise=Decision.confirm("Sure?")), "otherwise must be"),
        (lambda: OncePer([], tools=["b"]), "its key must be"),
        (lambda: OncePer(["x"], tools=["b"], name="a#b"), "name must be"),
        (lambda: Limit(-1, of=["a"]), "a number, 0 or more"),
        (lambda: Limit(True, of=["a"]), "a number, 0 or more"),
        (lambda: Limit(Decimal("Infinity"), of=["a"]), "a number, 0 or more"),
        (lambda: Limit(1, of={}), "of must be"),
        (lambda: Limit(1, of=["a"], per="customer"), r'such as \["customer"\]'),
        (lambda: Decision.confirm(" "), "1 to 4000 characters"),
        (lambda: rule(reads=[print]), "by string"),
    ],
)
def test_a_slip_in_a_declaration_is_named(declare, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        declare()


def test_an_invariant_under_two_variables_is_in_force_once():
    once = OncePer("invoice", tools="pay")
    assert [(each.name, each.per, each.tools) for each in named_in({"a": once, "b": once})] == [
        ("a", ("invoice",), ("pay",))
    ]

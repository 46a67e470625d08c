"""`After`: which earlier call is the evidence, and what it is good for."""

import copy
from unittest.mock import Mock

import pytest

from stepward import After, Decision
from stepward.invariants import named_in
from support.projects import call, statuses

PROJECT = {
    "tools": '''
        @tool(effect="read")
        def check(order: str | None, code: str = "") -> bool:
            """Check a code."""

        @tool(effect="read")
        def find(id: str):
            """Look an order up."""

        @tool
        def hold(order: str):
            """Put an order on hold."""

        @tool
        def release(order: str):
            """Take it off."""

        @tool
        def unlock(order: str | None):
            """Needs a fresh code."""

        @tool(requires_approval=True)
        def slow(order: str):
            """Needs a fresh code, and a person."""

        @tool
        def refund(order: str, amount: Decimal | list[Decimal] | None = 1, card: str | list[str] | bool = "c1"):
            """Needs the order."""

        @tool
        def ship(order: str, size: Decimal = Decimal(1)):
            """Needs an order that is paid, or a person."""
    ''',
    "policy": """
        verified = After("check", tools=["unlock", "slow"], same=["order"], returned=True, within=600, uses=1)
        as_ordered = After(
            "find", tools=["refund"], same={"order": "id"}, equal={"card": "cards"}, at_most={"amount": "left.sum"}
        )
        paid = After(
            "find", tools=["ship"], same={"order": "id"}, returned={"status": "paid", "lines.count": 1},
            at_most={"size": "room"}, otherwise=Decision.interrupt("unpaid", group="ops", editable=["order", "size"]),
        )
        held = After("hold", tools=["release"], otherwise=Decision.reject("Nothing is on hold"))
    """,
    "flow": """
        ALL = ["check", "find", "hold", "release", "unlock", "slow", "refund", "ship"]
        agent = Agent(instructions="Help.", tools=ALL, on_policy_rejected="continue", max_turns=300)
        reader = Agent(instructions="Help.", tools=["check", "find"])

        class Body(Workflow):
            @stage(initial=True, tools=["find", "refund"])
            async def pay(self):
                await self.tools.find(id="A")
                await asyncio.gather(*(self.tools.refund(order="A", amount=n) for n in (30, self.state["second"])))
                return Transition.complete("paid")
    """,
}
ORDER = {"cards": ["c1", "c2"], "left": {"sum": "50.00"}, "status": "paid", "lines": [{"count": 1}], "room": 5}
CHECK, FIND, UNLOCK = call("check", order="A"), call("find", id="A"), call("unlock", order="A")


def refund(amount=1, **more):
    return call("refund", **{"order": "A", "amount": amount, **more})


def verdict(run, *calls):
    """Of the last of some calls: "allow", or the reason."""
    decision = run.reply(*calls).facts("decision")[-1]
    return decision.get("reason", decision["decision"])


@pytest.fixture
def found(bench):
    return bench.start().reply(FIND).finish(ORDER)


def test_a_call_needs_evidence_with_the_same_arguments_that_has_already_answered(bench):
    lacks = 'verified: call check(order="B") first, and wait for its result'
    run = bench.start().reply(CHECK).finish(True)
    assert verdict(run, call("unlock", order="B")) == lacks
    assert verdict(run, call("check", order="B"), call("unlock", order="B")) == lacks
    assert run.facts("decision")[-1]["rules"] == ["verified"]
    assert verdict(run, UNLOCK) == "allow"


def test_the_ledger_and_the_approver_are_shown_the_evidence(bench):
    run = bench.start().reply(CHECK).finish(True).reply(call("slow", order="A"))
    on = {"call_id": run.tool_results[0]["call_id"], "name": "check", "args": {"order": "A"}, "result": {"": True}}
    assert [(each["invariant"], each["on"]) for each in run.facts("decision")[-1]["evidence"]] == [
        ("verified", {**on, "at": run.now})
    ]
    assert run.pending_approvals[0]["evidence"] == [{**on, "invariant": "verified", "at": "1970-01-12T13:46:40.000Z"}]


def test_long_evidence_is_shown_cut_short_and_compared_whole(bench):
    cards = [f"card-{n}" for n in range(500)]
    run = bench.start().reply(FIND).finish({**ORDER, "cards": cards}).reply(refund(card="card-499"))
    shown = run.facts("decision")[-1]["evidence"][0]["on"]
    assert (run.route, shown["args"], shown["result"]["left.sum"]) == ("tool:refund", {"id": "A"}, "50.00")
    assert "the first 1000 of" in shown["result"]["cards"]
    run.finish().reply(FIND).finish({**ORDER, "cards": ["c" * 996]}).reply(refund(card="c" * 996))
    assert run.facts("decision")[-1]["evidence"][0]["on"]["result"]["cards"] == ["c" * 996]


@pytest.mark.parametrize("result", [False, 1, "true", None, [True], {"ok": True}])
def test_a_later_check_that_returns_anything_else_undoes_a_pass(bench, result):
    run = bench.start().reply(CHECK).finish(True).reply(CHECK).finish(result)
    assert verdict(run, UNLOCK) == 'verified: check(order="A") did not return true'


def test_an_error_hides_earlier_evidence_and_a_call_that_never_ran_does_not(bench):
    run = bench.start().reply(CHECK).finish(True).reply(CHECK, call("release", order="A"))
    assert (statuses(run), verdict(run, UNLOCK)) == (["ok", "denied", "denied"], "allow")
    run.finish().reply(CHECK).finish(True).reply(CHECK).finish(True, "error")
    assert verdict(run, UNLOCK) == 'verified: the latest call of check(order="A") gave no result to go by'


@pytest.mark.parametrize("happened", [True, False])
def test_what_an_operator_says_a_call_returned_is_no_evidence_and_hides_the_earlier(bench, happened):
    hold = call("hold", order="A")
    run = bench.start().reply(hold).finish().reply(hold).finish({"error": "lost"}, "unknown").resolve(happened, "done")
    expected = "Nothing is on hold; held: the latest call of hold gave no result to go by"
    assert verdict(run, call("release", order="A")) == expected


def test_a_result_that_could_not_be_stored_is_no_evidence(bench):
    run = bench.start().reply(call("hold", order="A"))
    finished = {"status": "ok", "data": {"unstored": "too large"}, "unstored": True}
    run.settle({run.run.main.calls[0]["id"]: {"state": "done", "finished": finished}})
    assert "gave no result" in verdict(run, call("release", order="A"))


def test_a_fork_has_none_of_its_parents_evidence_and_a_resumed_run_keeps_its_own(bench):
    run = bench.start().reply(CHECK).finish(True).reply(call("slow", order="A")).expire()
    assert run.fork(run.last("approval_requested")).tool_results[-1]["status"] == "denied"
    run.forks = []
    assert run.resume().vote("boss").route == "tool:slow"


@pytest.mark.parametrize(("age", "allowed"), [(600, True), (600.5, False)])
def test_evidence_ages_from_when_it_was_asked_for(bench, age, allowed):
    run = bench.start().reply(CHECK)
    run.now += age
    stale = 'verified: the latest call of check(order="A") is more than 10 minutes old'
    assert verdict(run.finish(True), UNLOCK) == ("allow" if allowed else stale)


def test_a_slow_approver_does_not_spoil_evidence_even_if_the_call_is_judged_again(bench):
    run = bench.start().reply(CHECK).finish(True).reply(call("slow", order="A"))
    run.now += 3600
    assert run.edit(note="x").vote("boss").route == "tool:slow"


def test_evidence_is_used_up_by_any_of_its_tools_unless_the_call_did_not_happen(bench):
    used_up = 'verified: each result of check(order="A") is good for 1 call, and this is one more'
    run = bench.start().reply(CHECK).finish(True)
    assert verdict(run, UNLOCK, call("slow", order="A")) == used_up
    assert verdict(run.reply(UNLOCK).finish({"error": "no"}, "error"), UNLOCK) == "allow"
    assert verdict(run.finish(), call("slow", order="A")) == used_up
    assert verdict(run.reply(CHECK).finish(True), UNLOCK) == "allow"


@pytest.mark.parametrize("happened", [True, False])
def test_a_call_of_unknown_outcome_uses_evidence_if_it_happened(bench, happened):
    run = bench.start().reply(CHECK).finish(True).reply(UNLOCK).finish({"error": "lost"}, "unknown").resolve(happened)
    assert (verdict(run, UNLOCK) == "allow") is not happened


def test_at_most_sums_the_calls_on_one_evidence(found):
    over = 'as_ordered: amount 20.01 is more than the 20.00 left of what find(id="A") returned at left.sum'
    assert verdict(found, refund(30), refund("20.01")) == over
    assert verdict(found.reply(refund(30)).finish(), refund("20.01")) == over
    assert verdict(found, refund([10, "10.01"])) == over
    assert verdict(found, refund([10, 10])) == "allow"
    assert verdict(found.finish().reply(FIND).finish(ORDER), refund(50)) == "allow"


@pytest.mark.parametrize("order", [1, -1])
def test_a_lookup_beside_a_payment_does_not_forget_that_payment(found, order):
    found.reply(*[refund(30), FIND][::order]).drain(ORDER)
    assert "more than the 20.00 left" in verdict(found, refund(21))


def test_a_call_waits_for_a_check_before_it_in_its_batch_and_for_no_other(bench):
    run = bench.start().reply(CHECK).finish(True).reply(CHECK, UNLOCK)
    assert (run.route, statuses(run.finish(False))) == ("tool:check", ["ok", "ok", "denied"])
    assert run.reply(CHECK).finish(True).reply(call("check", order="B"), UNLOCK).route == "tools"


def test_an_approval_of_a_call_with_no_evidence_does_not_cover_evidence_against_it(bench):
    run = (
        bench.start()
        .reply(FIND, call("ship", order="A"))
        .vote("boss", groups=["ops"])
        .finish(ORDER | {"status": "open"})
    )
    assert 'did not return "paid"' in run.pending_approvals[0]["reason"]
    assert [name for name, _ in run.ran] == ["find"]


def test_a_call_that_waited_in_its_batch_rests_on_the_evidence_that_there_is_when_it_is_sent(found):
    found.reply(refund(10), FIND, refund(10)).finish(ORDER)
    assert found.route == "tool:refund"
    assert found.facts("decision")[-1]["evidence"][0]["on"]["call_id"] == found.tool_results[-1]["call_id"]
    found.finish().reply(refund(10), FIND, refund(10)).finish({**ORDER, "left": {"sum": 19}})
    assert statuses(found)[-3:] == ["ok", "ok", "denied"]


@pytest.mark.parametrize("phase", ["dispatched", "unknown"])
def test_a_call_that_is_unfinished_in_another_lane_counts(found, phase):
    lane = copy.deepcopy(found.reply(refund(30), call("check", order="A")).run.main)
    lane.calls[0]["phase"] = phase
    found.finish({"error": "no"}, "error").run.lanes["other"] = lane
    assert "more than the 20.00 left" in verdict(found, refund(21))


def test_evidence_may_be_good_for_several_calls(bench, monkeypatch):
    monkeypatch.setattr(bench, "invariants", named_in({"twice": After("check", tools=["unlock"], uses=2)}))
    run = bench.start().reply(CHECK).finish().reply(UNLOCK, UNLOCK).drain()
    assert verdict(run, UNLOCK) == "twice: each result of check is good for 2 calls, and this is one more"


@pytest.mark.parametrize(("lookups", "order", "reads"), [(8, "B", 0), (9, "8", 0), (9, "B", 1), (9, "0", 1)])
def test_the_journal_is_read_only_for_evidence_that_may_have_been_dropped(bench, lookups, order, reads):
    run = bench.start().reply(*(call("find", id=str(n)) for n in range(lookups))).finish(ORDER)
    run._history = Mock(wraps=run._history)
    assert (run.reply(refund(order=order)).route == "model", run._history.call_count) == (order == "B", reads)


@pytest.mark.parametrize(("second", "status"), [(20, "completed"), (21, "rejected")])
def test_a_bodys_calls_that_run_side_by_side_are_summed(bench, second, status):
    run = bench.start("body", state={"second": second}).finish(ORDER).drain()
    assert (run.status, len(run.ran)) == (status, 3 if status == "completed" else 1)


@pytest.mark.parametrize(
    ("args", "result", "reason"),
    [
        ({"card": "c2", "amount": "50.000"}, {}, None),
        ({"card": ["c2", "c1"]}, {}, None),
        ({}, {"cards": "c1", "left": {"sum": 1.0}}, None),
        ({"amount": 7}, {"left": [{"sum": 3}, {"sum": [7]}, {}]}, None),
        ({"amount": 0}, {"left": {"sum": 0}}, None),
        ({"card": "C1"}, {}, 'card "C1" is not what find(id="A") returned at cards'),
        ({"card": ["c1", "c3", "c4"]}, {}, 'card "c3" is not what'),
        ({"card": "c"}, {"cards": "c1"}, 'card "c" is not what'),
        ({"card": True}, {"cards": [1]}, "card true is not what"),
        ({"card": "1"}, {"cards": [1]}, 'card "1" is not what'),
        ({}, {"cards": None}, "is not what"),
        ({}, {"cards": []}, "is not what"),
        ({"card": []}, {}, "card must be given, and not be null or an empty list"),
        ({"amount": None}, {}, "amount must be given"),
        ({"amount": []}, {}, "amount must be given"),
        ({"amount": "-0.01"}, {}, "amount must be a number, 0 or more"),
        ({"amount": [60, -20]}, {}, "amount must be a number, 0 or more"),
        ({}, {"left": {"sum": -1}}, "amount 1 is more than the 0 left"),
        *(({}, {"left": left}, 'find(id="A") returned no number at left.sum') for left in (None, {}, 7, [])),
        *(
            ({}, {"left": {"sum": n}}, "no number")
            for n in (True, None, "Infinity", "1e9", "<VAULT:X_0000000000000000>")
        ),
    ],
)
def test_arguments_are_tied_to_the_result(bench, args, result, reason):
    said = verdict(bench.start().reply(FIND).finish(ORDER | result), refund(**args))
    assert said == "allow" if reason is None else reason in said


def test_a_null_is_the_same_as_nothing(bench):
    run = bench.start().reply(call("check", order=None)).finish(True)
    assert "order must be given" in verdict(run, call("unlock", order=None))


@pytest.mark.parametrize(
    ("lines", "passes"),
    [
        ([{"count": 1.0}, {"count": "1.00"}], True),
        ([{"count": 1}, {"count": 2}], False),
        ([{"count": 1}, {}], False),
        ([], False),
        ([{"count": True}], False),
    ],
)
def test_a_returned_value_must_be_in_every_item_that_its_path_crosses(bench, lines, passes):
    said = verdict(bench.start().reply(FIND).finish(ORDER | {"lines": lines}), call("ship", order="A"))
    assert said == ("allow" if passes else 'unpaid; paid: find(id="A") did not return 1 at lines.count')


def test_a_person_may_allow_a_breach_and_the_call_still_counts(bench):
    run = bench.start().reply(FIND).finish(ORDER | {"status": "open"}).reply(call("ship", order="A", size=4))
    (approval,) = run.pending_approvals
    assert (approval["groups"], approval["evidence"][0]["result"]["status"]) == (["ops"], "open")
    run.vote("boss", groups=["ops"]).finish()
    assert "; paid: size 2 is more than the 1 left" in verdict(run, call("ship", order="A", size=2))


def test_nobody_can_approve_an_amount_that_cannot_be_counted(found):
    assert verdict(found, call("ship", order="A", size=-1)) == "paid: size must be a number, 0 or more"
    assert statuses(found)[-1] == "denied"


def test_an_edit_is_no_vote_for_a_breach_that_the_editor_has_not_seen(bench):
    run = bench.start().reply(call("ship", order="A")).vote("boss", groups=["ops"], args={"order": "B"})
    assert [(each["args"]["order"], each["votes"]) for each in run.pending_approvals] == [("B", 0)]
    assert run.vote("boss", groups=["ops"], args={"size": 2}).route == "tool:ship"


def test_an_edit_is_a_vote_for_the_breach_that_was_shown(bench, monkeypatch):
    asking = After("find", tools=["ship"], otherwise=Decision.interrupt("", editable=["size"]))
    monkeypatch.setattr(bench, "invariants", named_in({"looked": asking}))
    assert bench.start().reply(call("ship", order="A")).vote("boss", args={"size": 2}).route == "tool:ship"


def test_old_evidence_is_read_from_the_journal_with_all_that_has_used_it(found):
    for n in range(20):
        found.reply(call("find", id=f"other-{n}")).finish(ORDER)
    assert [len(kept) for kept in found.run.evidence.values()] == [8, 8]
    assert "more than the 20.00 left" in verdict(found.reply(refund(30)).finish(), refund(21))
    assert 'call find(id="B") first' in verdict(found, refund(order="B"))
    found.reply(refund(10), refund(10)).drain()
    assert "more than the 0 left" in verdict(found, refund(1))


def test_nothing_is_recorded_where_nothing_is_bound(bench):
    run = bench.start("reader").reply(CHECK, FIND).finish(True)
    assert [set(fact) for fact in run.facts("dispatched")] == [{"type", "call_ids"}]
    assert {key for fact in run.facts("decision") for key in fact} == {
        "type",
        "call_id",
        "name",
        "decision",
        "args",
        "digest",
        "amounts",
    }
    assert run.run.evidence == {}

"""Rules see a call's siblings, and are asked again just before it is sent."""

import random

import pytest

from support.projects import TOOLS, call, statuses

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund", "charge", "dated"])
        lenient = Agent(instructions="Help.", tools=["look", "pay", "charge"], on_policy_rejected="continue")

        class Both(Workflow):
            @stage(initial=True, tools=["pay"])
            async def both(self):
                await asyncio.gather(self.tools.pay(amount=1), self.tools.pay(amount=2))
                return Transition.complete()
    """,
    "shared": """
        import os
        from pydantic import field_validator

        class Quote(BaseModel):
            price: int

            @field_validator("price")
            @classmethod
            def converted(cls, price):
                return price * int(os.environ.get("RATE", "1"))
    """,
    "tools": TOOLS
    + '''
from functions.shared.types import Quote

@tool(requires_approval=True)
def dated(quote: Quote) -> str:
    """Pay a price that depends on the day's rate."""
''',
    "policy": """
        import os

        @rule(tools=["pay", "charge", "refund"])
        def chosen(call, run):
            return eval(os.environ.get("RULE", "None"), globals() | locals())
    """,
}
DOCUMENTED = "run.total('pay', 'amount') + sum(each.args['amount'] for each in call.batch)"


@pytest.fixture(autouse=True)
def rule(monkeypatch):
    """Sets the rule's body. As with a blocklist, it can change while a run waits."""
    return lambda source: monkeypatch.setenv("RULE", source)


def pay(amount, to="shop"):
    return call("pay", amount=amount, to=to)


def amounts(run):
    return [int(args["amount"]) for _, args in run.ran if "amount" in args]


def test_a_count_holds_within_one_reply(bench, rule):
    rule("Decision.reject('once') if run.count('pay') >= 1 else None")
    run = bench.start().reply(pay(1), pay(2), pay(3)).drain()
    assert (run.error, run.ran) == ({"code": "policy_rejected", "message": "once"}, [])
    assert [(fact["decision"], fact.get("rules")) for fact in run.facts("decision")] == [
        ("allow", None),
        *[("reject", ["chosen"])] * 2,
    ]
    assert amounts(bench.start().reply(pay(1)).drain()) == [1]


@pytest.mark.parametrize(("second", "ran"), [(900, []), (100, [900, 100])])
def test_a_cap_over_two_tools_holds_within_one_reply(bench, rule, second, ran):
    both = "run.total('pay', 'amount') + run.total('charge', 'amount') + call.args['amount']"
    rule(f"Decision.reject('cap') if {both} > 1000 else None")
    assert amounts(bench.start().reply(pay(900), call("charge", amount=second)).drain()) == ran


def test_the_documented_total_is_the_same_however_often_it_is_asked(bench, rule):
    rule(f"Decision.interrupt(str({DOCUMENTED}))")
    run = bench.start().reply(pay(100), call("look"), pay(200), pay(300))
    assert [each["reason"] for each in run.pending_approvals] == ["600"] * 3
    run.vote("ann").vote("ann").vote("ann").drain()
    assert (amounts(run), run.route, len(run.facts("approval_requested"))) == ([100, 200, 300], "model", 3)


def test_no_rule_is_weaker_for_the_calls_before_it(bench, rule):
    rule("Decision.reject('charge first') if call.name == 'pay' and not run.count('charge') else None")
    assert bench.start().reply(call("charge", amount=1), pay(1)).status == "rejected"


def test_a_cap_is_never_passed_and_never_refuses_what_fits(bench, rule):
    both = "run.total('pay', 'amount') + run.total('charge', 'amount') + call.args['amount']"
    rule(f"Decision.reject('cap') if {both} > 100 else None")
    for seed in range(40):
        rng, run, total = random.Random(seed), bench.start("lenient"), 0
        for _ in range(4):
            asked = [rng.randint(1, 40) for _ in range(rng.randint(1, 3))]
            run.reply(*(call(rng.choice(["pay", "charge"]), amount=each) for each in asked)).drain()
            total += sum(asked) if total + sum(asked) <= 100 else 0
            assert sum(amounts(run)) == total, seed


@pytest.mark.parametrize("source", ["run.total('pays', 'amount')", "run.count('pays')"])
def test_a_misspelt_tool_fails_closed(bench, rule, source):
    rule(f"Decision.reject('no') if {source} else None")
    message = "rule chosen raised DefinitionError: there is no tool 'pays'; did you mean 'pay'?"
    assert bench.start().reply(pay(1)).error == {"code": "policy_rejected", "message": message}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "rule chosen raised ZeroDivisionError"),
        ("call.args['nope']", "rule chosen raised KeyError: 'nope'"),
        ("exit()", "rule chosen raised SystemExit"),
        ("True", "rule chosen returned bool, not a Decision or None"),
        ("Decision('maybe')", "rule chosen returned Decision, not a Decision or None"),
        ("Decision.reject('card 4111 1111 1111 1111 is stolen')", "card <REDACTED:CARD> is stolen"),
        ("{}['4111111111111111']", "rule chosen raised KeyError: '<REDACTED:CARD>'"),
    ],
)
def test_what_a_rejection_says(bench, rule, source, message):
    rule(source.replace("exit()", "__import__('sys').exit()"))
    run = bench.start().reply(pay(1))
    assert run.error == {"code": "policy_rejected", "message": message}
    assert "4111" not in str(run.history)


def test_what_a_rule_is_told(bench, rule):
    told = "call.call_id, call.name, call.effect, call.risk, run.run_id, run.workflow, run.stage, run.principal"
    rule(f"Decision.reject(repr([{told}, run.state.a, [each.call_id for each in call.batch[0].batch]]))")
    run = bench.start(state={"a": 1}).reply(pay(1))
    call_id = run.tool_results[0]["call_id"]
    about = [call_id, "pay", "once", "low", run.run_id, "agent", "agent", "customer", 1, [call_id]]
    assert run.error["message"] == repr(about)


def test_a_blocklist_that_changes_while_the_approval_waits(bench, rule):
    run = bench.start().reply(call("refund", amount=1))
    rule("Decision.reject('blocked')")
    assert (run.vote("ann").error["message"], run.ran, statuses(run)) == ("blocked", [], ["denied"])


def test_a_rejection_in_mid_batch_denies_only_the_rest(bench, rule):
    run = bench.start().reply(pay(1, "a"), pay(2, "b"), pay(3, "c"))
    rule("Decision.reject('blocked') if call.args['to'] in 'ac' else None")
    run.drain()
    assert (run.status, amounts(run), statuses(run)) == ("rejected", [1], ["ok", "denied", "denied"])


def test_a_call_that_has_been_sent_is_not_judged_again(bench, rule):
    run = bench.start().reply(call("charge", amount=1))
    rule("Decision.reject('blocked')")
    assert run.settle().route == "tool:charge"
    assert (run.drain().route, statuses(run)) == ("model", ["ok"])


@pytest.mark.parametrize(
    ("later", "reason", "required"),
    [
        ("Decision.interrupt('sanctions hit')", "sanctions hit; large", 1),
        ("Decision.interrupt('large; sanctions hit')", "large; sanctions hit", 1),
        ("Decision.interrupt('large', approvers=2)", "large", 2),
        ("Decision.interrupt('large', group='risk')", "large", 1),
        ("Decision.interrupt('large')", "large", 1),
    ],
)
def test_a_vote_covers_only_what_it_was_shown(bench, rule, later, reason, required):
    rule("Decision.interrupt('large', self_approval=True)")
    run = bench.start().reply(pay(1))
    first = run.pending_approvals[0]["approval_id"]
    rule(later if later == "Decision.interrupt('large')" else later[:-1] + ", self_approval=True)")
    (again,) = run.vote("ann").pending_approvals
    assert (again["reason"], again["votes"], again["required"], run.ran) == (reason, 0, required, [])
    assert again["approval_id"] != first


def test_a_reason_that_appears_in_mid_batch_holds_only_the_rest(bench, rule):
    run = bench.start().reply(pay(1), pay(2))
    rule("Decision.interrupt('new')")
    assert (amounts(run.drain()), run.paused_for) == ([1], "approval")
    assert amounts(run.vote("ann").drain()) == [1, 2]


def test_a_reason_that_has_gone_asks_nobody_again_and_records_nothing(bench, rule):
    rule("Decision.interrupt('large')")
    run = bench.start().reply(pay(1))
    rule("None")
    assert (run.vote("ann").route, len(run.facts("decision"))) == ("tool:pay", 1)


def test_an_approval_lapses_when_the_validated_arguments_change(bench, monkeypatch):
    run = bench.start().reply(call("dated", quote={"price": 5}))
    monkeypatch.setenv("RATE", "100")
    (again,) = run.vote("ann").pending_approvals
    assert (again["args"], again["votes"]) == ({"quote": {"price": 500}}, 0)
    assert run.vote("ann").drain().ran == [("dated", {"quote": {"price": 500}})]


def test_arguments_that_are_no_longer_valid_do_not_run(bench, monkeypatch):
    run = bench.start().reply(call("dated", quote={"price": 5}))
    monkeypatch.setenv("RATE", "unknown")
    assert (run.vote("ann").route, statuses(run)) == ("model", ["error"])


def test_a_models_effects_run_in_its_order_and_its_reads_with_the_first(bench):
    run = bench.start().reply(pay(1), call("charge", amount=2), call("look"), pay(3))
    sent = []
    while run.route != "model":
        sent.append([each["name"] for each in run.run.main.calls_in("dispatched")])
        run.finish()
    assert sent == [["pay", "look"], ["charge"], ["pay"]]


def test_they_stop_at_an_unknown_outcome(bench):
    run = bench.start().reply(pay(1), pay(2)).finish({"error": "timed out"}, "unknown")
    assert (run.paused_for, amounts(run), run.run.main.calls_in("dispatched")) == ("outcome_unknown", [1], [])
    assert amounts(run.resolve(True).drain()) == [1, 2]


def test_a_bodys_gathered_calls_still_go_together(bench):
    run = bench.start("both")
    assert (run.route, run.finish().status, amounts(run)) == ("tools", "completed", [1, 2])

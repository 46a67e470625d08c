"""`Decision.confirm`, and rules that read history."""

from decimal import Decimal

import pytest

from stepward import Decision, rule
from stepward.engine import operators
from stepward.engine.confirmations import as_reply
from stepward.errors import Refusal
from support.projects import call, statuses

PROJECT = {
    "policy": """
        @rule(tools=["pay", "refund"])
        def ask_first(call, run):
            return Decision.confirm(f"{call.name} {call.args['amount']}?")

        @rule(tools=["pay"])
        def large(call, run):
            if call.args["amount"] > 100:
                return Decision.interrupt("large", editable=["amount", "to"])

        @rule(tools=["pay"])
        def abroad(call, run):
            if call.args["to"] == "abroad" or run.state.get("abroad"):
                return Decision.confirm("Abroad?")

        @rule(tools=["look"])
        def nosy(call, run):
            if call.args["key"] == "private":
                return Decision.confirm("Look?")
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund", "charge"], timeout=60, max_turns=50)

        class Body(Workflow):
            @stage(initial=True, tools=["pay"])
            async def paying(self):
                try:
                    await self.tools.pay(amount=5)
                except ToolError as error:
                    return Transition.complete(str(error))
                return Transition.complete(self.message)
    """,
}
PAY = call("pay", amount=5)


def question(run):
    return run.view.get("pending_confirmation", {}).get("question")


@pytest.mark.parametrize("reply", ["yes", " YES! ", "Yes.", "yes,  please", "Go ahead", "y", "ok"])
def test_a_plain_yes_runs_the_call_and_the_model_hears_only_its_result(bench, reply):
    run = bench.start().reply(PAY)
    assert (run.paused_for, run.messages[-1], run.pending_approvals) == (
        "reply",
        {"role": "assistant", "content": "pay 5?"},
        [],
    )
    assert run.pending_confirmation | {"confirmation_id": ""} == {
        "confirmation_id": "",
        "call_id": run.run.main.calls[0]["id"],
        "name": "pay",
        "args": {"amount": "5", "to": "shop"},
        "question": "pay 5?",
        "expires_at": "1970-01-12T13:47:40.000Z",
    }
    assert (run.send(reply).route, [fact["decision"] for fact in run.facts("decision")]) == (
        "tool:pay",
        ["confirm", "allow"],
    )
    assert [message.role for message in run.finish().request.messages] == ["user", "assistant", "tool"]


@pytest.mark.parametrize("reply", ["no", "yes?", "yes, but only 3", "not yes", "yes\nno", "yess", "yX", "ｙｅｓ", "1"])
def test_any_other_reply_runs_nothing_and_goes_to_the_model(bench, reply):
    run = bench.start().reply(call("charge", amount=1), PAY, call("look")).send(reply)
    assert (run.route, statuses(run), run.facts("dispatched")) == ("model", ["denied"] * 3, [])
    assert [result["data"]["error"] for result in run.tool_results[:2]] == [
        "not run: the user did not confirm pay",
        f"not run: asked 'pay 5?', the user replied: {reply}",
    ]


def test_a_yes_is_for_one_call_and_one_given_before_the_question_is_for_none(bench):
    run = bench.start(message="yes").reply(PAY).send("yes").finish().reply(PAY)
    assert (question(run), len(run.ran)) == ("pay 5?", 1)


@pytest.mark.parametrize("replies", [("yes", "no"), ("no", "yes"), ("yes", "yes")])
def test_each_call_of_a_batch_has_its_own_question(bench, replies):
    run = bench.start().reply(PAY, call("pay", amount=6)).send(replies[0])
    assert (question(run), run.ran) == ("pay 6?", [])
    run.send(replies[1]).drain()
    assert [args["amount"] for _, args in run.ran] == [
        n for n, reply in zip("56", replies, strict=True) if reply == "yes"
    ]


def test_a_question_is_asked_once_as_its_call_will_run(bench, monkeypatch):
    asking = rule(lambda call, run: Decision.confirm(f"After {run.total('pay', 'amount')}?"))
    monkeypatch.setattr(bench, "rules", [asking])
    run = bench.start().reply(PAY, PAY, PAY).send("yes").send("yes").send("yes").drain()
    assert ([fact["text"] for fact in run.facts("answered")], len(run.ran)) == (
        ["After 0?", "After 5?", "After 10?"],
        3,
    )


def test_a_rule_that_asks_in_only_one_of_its_two_views_is_heard(bench, monkeypatch):
    def both(call, run):
        if call.name == "charge":
            return Decision.interrupt("two") if len(run.batch) > 1 else Decision.confirm("Alone?")
        return Decision.confirm("Both?") if len(run.batch) > 1 else None

    monkeypatch.setattr(bench, "rules", [rule(both)])
    assert [fact["reason"] for fact in bench.start().reply(PAY, PAY).facts("decision")] == ["Both?"] * 2
    assert bench.start().reply(PAY, call("charge", amount=1)).facts("decision")[1]["reason"] == "two; Alone?"


def test_what_a_question_quotes_cannot_hide_the_rest(bench, monkeypatch):
    monkeypatch.setattr(bench, "rules", [rule(lambda call, run: Decision.confirm(f"To {call.args['to']}?"))])
    assert question(bench.start().reply(call("pay", amount=1, to="a\x1b[2K\u202e"))) == r"To a\x1b[2K\u202e?"


def test_after_a_state_edit_the_owner_is_asked_before_the_approver_has_to_be(bench):
    run = bench.start().reply(call("pay", amount=500)).send("yes")
    run.write(lambda step: operators.edit_state(step, {"note": "x"}, "operator"))
    assert run.run.last_input == run.run.seq  # which wakes the machine


def test_two_rules_ask_together(bench):
    run = bench.start().reply(call("pay", amount=5, to="abroad"))
    assert (question(run), run.messages[-1]["content"]) == ("pay 5?\nAbroad?",) * 2
    assert "asked 'pay 5? Abroad?'" in run.send("no").tool_results[0]["data"]["error"]


@pytest.mark.parametrize("gated", [call("pay", amount=500), call("refund", amount=5)])
def test_the_owner_is_asked_before_any_approver_and_both_are_needed(bench, gated):
    run = bench.start().reply(gated)
    assert (run.facts("decision")[0]["decision"], run.pending_approvals) == ("interrupt", [])
    assert (run.send("yes").paused_for, question(run)) == ("approval", None)
    assert run.vote("boss").route == f"tool:{gated['name']}"
    assert bench.start().reply(gated).send("no").facts("approval_requested") == []


@pytest.mark.parametrize("edit", [{"amount": 400}, {"to": "another"}])
def test_an_approvers_edit_asks_again_even_in_the_same_words(bench, edit):
    run = bench.start().reply(call("pay", amount=500)).send("yes").vote("boss", args=edit)
    assert (question(run), run.ran) == (f"pay {edit.get('amount', 500)}?", [])
    assert run.send("yes").route == "tool:pay"


def test_a_call_that_an_approver_denied_is_not_asked_about_again(bench):
    run = bench.start().reply(call("pay", amount=500), call("pay", amount=600)).send("yes").send("yes")
    run.vote("boss", "deny").edit(note="x")
    assert question(run) == "pay 600?"
    assert run.send("no").status == "rejected"
    assert "an approver denied" in run.tool_results[0]["data"]["error"]


def test_a_state_edit_asks_again_whether_or_not_the_owner_has_answered(bench):
    run = bench.start().reply(call("pay", amount=500))
    first = run.pending_confirmation["confirmation_id"]
    assert run.edit(abroad=True).pending_confirmation["confirmation_id"] != first
    assert question(run) == "pay 500?\nAbroad?"
    assert question(run.send("yes").edit(note="x")) == "pay 500?\nAbroad?"


def test_a_question_that_a_rule_adds_during_a_wait_is_asked(bench, monkeypatch):
    run = bench.start().reply(call("pay", amount=500)).send("yes")
    monkeypatch.setattr(bench, "rules", [*bench.rules, rule(lambda call, run: Decision.confirm("Still?"))])
    assert question(run.vote("boss")) == "pay 500?\nStill?"


@pytest.mark.parametrize(
    ("sender", "relayed", "refusal"),
    [
        ({"by": "operator"}, False, (403, "not_owner", "nobody else can reply to that")),
        ({}, True, (409, "needs_owner", "an outer agent cannot do that")),
    ],
)
def test_only_the_owners_own_words_are_a_reply(sender, relayed, refusal):
    with pytest.raises(Refusal, match=f"^this run asks its owner to confirm a call, and {refusal[2]}$") as caught:
        as_reply({"type": "message", "text": "yes", **sender}, {"id": "c1"}, relayed=relayed)
    assert (caught.value.status, caught.value.code) == refusal[:2]


def test_a_no_that_was_stored_just_before_the_run_failed_stands_when_it_is_resumed(bench):
    run = bench.start().reply(PAY, call("charge", amount=1))
    run.write(lambda step: step.add(as_reply({"type": "message", "text": "no"}, step.lane.calls[0], relayed=False)))
    run.write(lambda step: step.end("failed", "execution_lost", "lost"))
    assert (run.resume().route, statuses(run)) == ("model", ["denied", "denied"])


def test_a_no_leaves_an_approvers_denial_of_a_sibling_its_own_edge(bench, monkeypatch):
    gate = rule(tools=["charge"])(lambda call, run: Decision.interrupt("check"))
    monkeypatch.setattr(bench, "rules", [*bench.rules, gate])
    run = bench.start().reply(call("charge", amount=1), call("pay", amount=500)).send("yes").vote("boss", "deny")
    assert run.edit(note="x").send("no").error["code"] == "approval_denied"


def test_a_fork_asks_again(bench):
    run = bench.start().reply(call("pay", amount=500)).send("yes").cancel()
    assert question(run.fork(run.last("approval_requested"))) == "pay 500?"


def test_silence_is_a_timeout_and_a_resumed_run_asks_afresh(bench):
    run = bench.start().reply(PAY)
    began = run.now
    run.now += 30
    assert run.settle().expire().error == {"code": "timeout", "message": "nobody confirmed pay in time"}
    assert (run.now - began, question(run), question(run.resume())) == (60, None, "pay 5?")
    assert run.send("yes").route == "tool:pay"


def test_a_body_gets_a_refusal_as_a_tool_error_and_keeps_its_own_message(bench):
    assert bench.start("body").send("later").result == "not run: asked 'pay 5?', the user replied: later"
    assert bench.start("body").send("yes").finish().result == "Hello"


@pytest.fixture
def seen(bench, monkeypatch):
    """What a rule that judges `charge`, and reads `charge` and `look`, was shown."""
    shown = []
    monkeypatch.setattr(
        bench, "rules", [rule(tools=["charge"], reads=["charge", "look"])(lambda call, run: shown.append(run))]
    )
    return shown


def test_a_rule_reads_the_latest_calls_that_ran_with_typed_arguments(bench, seen):
    run, charge = bench.start(), call("charge", amount="1.50")
    for n in range(12):
        run.reply(call("look", key=str(n)), call("look", key=[])).finish({"n": n}, "ok" if n % 2 else "error")
    run.reply(PAY).finish().reply(charge).finish("receipt").reply(charge)
    looks, (past,) = seen[-1].calls("look"), seen[-1].calls("charge")
    assert [(each.args["key"], each.status, each.result) for each in looks[:2]] == [
        ("2", "error", None),
        ("3", "ok", {"n": 3}),
    ]
    assert (len(looks), looks[-1].result.n, set(run.run.past)) == (10, 11, {"look", "charge"})
    assert (past.name, past.args, past.result, past.inherited) == (
        "charge",
        {"amount": Decimal("1.50")},
        "receipt",
        False,
    )
    assert past.call_id == run.tool_results[-1]["call_id"]


def test_history_holds_no_operators_word_as_a_result_and_marks_what_a_fork_inherited(bench, seen):
    charge = call("charge", amount=1)
    run = bench.start().reply(charge).finish({"error": "lost"}, "unknown").resolve(True, "made up").cancel()
    run.fork(run.last("tool_result")).reply(charge)
    assert [(each.status, each.result, each.inherited) for each in seen[-1].calls("charge")] == [("ok", None, True)]


def test_arguments_that_a_deploy_has_outdated_are_read_as_json(bench, seen):
    run = bench.start().reply(call("look")).finish()
    run.run.past["look"][0]["args"] = {"gone": 1}
    run.reply(call("charge", amount=1))
    assert seen[-1].calls("look")[0].args == {"gone": 1}


def test_a_rule_sees_the_turns_calls_of_every_tool(bench, seen):
    bench.start().reply(call("look"), call("charge", amount=1), PAY)
    assert [[each.name for each in run.batch] for run in seen[:2]] == [["look", "charge", "pay"], ["charge", "pay"]]


def test_history_that_a_rule_did_not_declare_rejects_the_call(bench, monkeypatch):
    monkeypatch.setattr(bench, "rules", [rule(lambda call, run: run.calls("look"))])
    assert "add reads=['look'] to the rule" in bench.start().reply(PAY).error["message"]


def test_history_is_not_kept_for_a_rule_that_this_workflow_never_asks(bench, monkeypatch):
    monkeypatch.setattr(bench, "rules", [rule(tools=["refund"], reads=["pay"])(lambda call, run: None)])
    assert bench.start("body").finish().run.past == {}

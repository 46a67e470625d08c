"""What is recorded, and said, as a batch is judged, approved, sent and restarted."""

from dataclasses import replace

import pytest

from stepward import Decision, rule
from stepward.engine import approvals, dispatch
from stepward.engine.step import Place
from stepward.errors import Refusal
from support.projects import TOOLS, call, statuses

DAY = 86_400
PROJECT = {
    "flow": """
        class Desk(Workflow):
            front = Agent("Greet.", initial=True, tools=["look", "pay"], handoffs=["back", "side"])
            back = Agent("Back.")
            side = Agent("Side.")

        class Guarded(Workflow):
            proofs = ["gate:work -> [pay]"]
            gate = Agent("Check.", initial=True, then="work")
            work = Agent("Pay.", tools=["pay", "refund"], on_timeout="late")
            late = Agent("Apologise.")

        class Split(Workflow):
            split = Parallel([Agent("Ask.", tools=["peek"])], initial=True)

        agent = Agent("Help.", tools=["look", "pay", "refund", "charge", "card", "slow"])
        lenient = Agent("Help.", tools=["look", "refund"], on_violation="continue", on_approval_denied="continue")
        bare = Agent("Chat.")
        thrifty = Agent("Help.", tools=["look", "refund"], budget=Budget(tool_calls=2))
        closer = Agent("Finish.", tools=["look", "pay", "charge"], until=["pay", "charge"])
    """,
    "tools": TOOLS
    + '''
@tool
def card(number: Detokenise[str]):
    """Charge a card."""

@tool(timeout=100)
def slow():
    """Take a while."""

@tool(effect="read", requires_approval=True)
def peek():
    """Read something private."""
''',
    "policy": """
        @rule(tools=["pay", "charge", "look"])
        def first(call, run):
            return eval(run.state.get("first", "None"), globals() | locals())

        @rule(tools=["pay", "charge"])
        def second(call, run):
            return eval(run.state.get("second", "None"), globals() | locals())
    """,
}
TOKEN = "<VAULT:CARD_0123456789ABCDEF>"


def refusal(action):
    with pytest.raises(Refusal) as caught:
        action()
    return caught.value.status, caught.value.code, str(caught.value)


def ruled(bench, first, second="None", *calls):
    return bench.start(state={"first": first, "second": second}).reply(*calls or [call("pay", amount=5)])


def errors(run):
    return [result["data"]["error"] for result in run.tool_results if result["status"] != "ok"]


def test_the_facts_of_an_approved_payment(bench):
    run = bench.start().reply(call("refund", amount=5))
    opened, digest, approval_id = run.now, run.facts("decision")[0]["digest"], f"{run.run_id}-5-0"
    run.vote("ann", groups=["risk"])
    run.settle({"c4_0": {"state": "done", "finished": {"status": "ok", "data": "fine", "ms": 7}}})
    about, args, amounts = {"call_id": "c4_0", "name": "refund"}, {"amount": "5", "note": ""}, {"amount": "5"}
    approval = {
        "approval_id": approval_id,
        "digest": digest,
        "reason": "refund requires approval",
        "needs": [{"approvers": 1, "group": None}],
        "editable": [],
        "self_approval": False,
        "timeout": DAY,
        "until": opened + DAY,
        "votes": [],
        "reads_state": False,
    }
    verdict = {"decision": "interrupt", "reason": approval["reason"], "rules": ["@requires_approval"]}
    ballot = {"decision": "approve", "by": "ann", "groups": ["risk"], "comment": ""}
    result = {"status": "ok", "data": "fine", "ms": 7, "effect": "once"}
    assert [fact for fact in run.history if "call_id" in fact] == [
        {"type": "decision", **about, **verdict, "args": args, "digest": digest, "amounts": amounts},
        {"type": "approval_requested", **about, "args": args, "approval": approval},
        {"type": "vote", "approval_id": approval_id, "call_id": "c4_0", **ballot},
        {"type": "tool_result", **about, "n": 0, "args": args, **result, "amounts": amounts},
    ]


def test_a_read_is_no_effect_and_an_unknown_outcome_no_result(bench):
    (read,) = bench.start().reply(call("look")).finish().facts("tool_result")
    assert (read["ms"], {"effect", "amounts"} & read.keys()) == (0, set())
    about = {"call_id": "c4_0", "n": 0, "name": "pay", "args": {"amount": "5", "to": "shop"}}
    assert bench.start().reply(call("pay", amount=5)).finish("lost", "unknown").facts("outcome_unknown") == [
        {"type": "outcome_unknown", **about, "data": "lost", "amounts": {"amount": "5"}}
    ]


@pytest.mark.parametrize(
    ("workflow", "sent", "problem"),
    [
        (
            "desk",
            call("x" * 90),
            f"unknown tool {'x' * 80!r}; the tools are: look, pay, transfer_to_back, transfer_to_side",
        ),
        ("bare", call("nope"), "unknown tool 'nope'; the tools are: none"),
        ("agent", call("pay"), "invalid arguments for pay: amount: Field required"),
    ],
)
def test_a_call_that_cannot_be_judged_goes_back_to_the_model(bench, workflow, sent, problem):
    run = bench.start(workflow).reply(sent)
    decision = {"type": "decision", "call_id": "c4_0", "name": sent["name"], "decision": "invalid", "reason": problem}
    assert (run.route, statuses(run), errors(run), run.facts("decision")) == ("model", ["error"], [problem], [decision])


@pytest.mark.parametrize(("workflow", "route"), [("thrifty", "rejected"), ("lenient", "model")])
def test_a_tool_that_the_stage_does_not_list_stops_its_batch(bench, workflow, route):
    run = bench.start(workflow).reply(call("look"), call("pay", amount=1))
    reason = f"stage {workflow!r} does not list the tool 'pay'"
    assert (run.route, errors(run)) == (route, [f"not run: {reason}"] * 2)
    assert [(fact["decision"], fact["reason"]) for fact in run.facts("decision")] == [("violation", reason)]
    assert run.error in (None, {"code": "violation", "message": reason})


def test_only_the_first_handoff_is_taken_after_the_other_calls(bench):
    run = bench.start("desk").reply(call("transfer_to_back"), call("transfer_to_side"), call("look")).finish()
    assert (run.stage, errors(run), run.run.ran.keys()) == (
        "back",
        ["the conversation is already being transferred"],
        {"look"},
    )
    assert [run.facts("tool_result")[0][key] for key in ("status", "data")] == ["ok", "Transferred to back."]


def test_only_one_call_of_a_batch_may_finish_the_job(bench):
    run = bench.start("closer").reply(call("pay"), call("look"), call("charge", amount=1), call("pay", amount=1))
    assert (run.finish("paid").result, [name for name, _ in run.ran]) == ("paid", ["look", "charge"])
    assert errors(run)[1] == "not run: the call of charge before it is to finish the job"


@pytest.mark.parametrize("foreign", [False, True])
def test_a_token_must_be_in_the_familys_vault(bench, monkeypatch, foreign):
    asked = []
    monkeypatch.setattr(bench, "unknown_tokens", lambda *args: asked.append(args) or [TOKEN] * foreign)
    run = bench.start().reply(call("refund", amount=1), call("card", number=TOKEN)).vote("ann")
    assert asked == [(run.run_id, [TOKEN])] * (2 - foreign)
    problem = "invalid arguments for card: an argument holds a vault token that does not belong to this run"
    assert (errors(run), run.facts("decision")[-1].get("tokens")) == (([problem], None) if foreign else ([], [TOKEN]))


def test_reject_beats_interrupt_and_each_rule_is_named(bench):
    (fact,) = ruled(bench, "Decision.interrupt('a')", "Decision.reject('b')").facts("decision")
    assert (fact["decision"], fact["reason"], fact["rules"]) == ("reject", "b", ["second"])
    (fact,) = ruled(bench, "Decision.reject('a')", "Decision.reject('b')").facts("decision")
    assert (fact["reason"], fact["rules"]) == ("a; b", ["first", "second"])
    assert ruled(bench, "Decision.allow()").route == "tool:pay"


def test_several_interrupts_are_one_approval_on_the_strictest_terms(bench):
    first = "Decision.interrupt('a', 2, timeout=60, editable=['amount', 'to'], self_approval=True)"
    run = ruled(bench, first, "Decision.interrupt('b', group='risk', editable=['to'])")
    approval = run.facts("approval_requested")[0]["approval"]
    assert [approval[key] for key in ("reason", "editable", "self_approval", "timeout", "until")] == [
        "a; b",
        ["to"],
        False,
        60,
        run.now + 60,
    ]
    assert (run.vote("ann").vote("bo").route, run.vote("cy", groups=["risk"]).route) == ("wait", "tool:pay")


def test_the_starter_votes_only_where_the_rule_says_so(bench):
    assert ruled(bench, "Decision.interrupt('a', self_approval=True)").vote("customer").route == "tool:pay"
    run = ruled(bench, "Decision.interrupt('a')")
    said = "whoever started, forked, edited or moved a run has no vote on it: ask another approver"
    assert refusal(lambda: run.vote("customer")) == (403, "self_approval", said)


def test_a_backend_has_no_vote_on_a_run_that_it_started_for_someone(bench):
    run = bench.start().reply(call("refund", amount=1))
    run.run.via = "backend"
    assert refusal(lambda: run.vote("backend"))[:2] == (403, "self_approval")


def test_what_a_refused_vote_is_told(bench):
    groups = ruled(bench, "Decision.interrupt('a', group='risk')", "Decision.interrupt('b', group='law')")
    assert refusal(lambda: groups.vote("ann")) == (403, "not_in_group", "this approval is for members of law, risk")
    for editable, allowed in (([], "no argument"), (["amount", "to"], "only amount, to")):
        run = ruled(bench, f"Decision.interrupt('a', editable={editable})")
        said = f"args.{'x' * 80} cannot be edited: this approval allows {allowed}"
        assert refusal(lambda: run.vote("ann", args={"x" * 90: 1, "y": 2})) == (422, "not_editable", said)  # noqa: B023
    said = "this approval has been decided, replaced or has expired; the run is paused for approval"
    assert refusal(lambda: approvals.find_open(run.run, "other", run.now)) == (409, "approval_closed", said)
    run.now += DAY
    assert refusal(lambda: run.vote("ann")) == (409, "expired", "this approval has expired")


def test_a_batch_waits_until_its_first_approval_expires(bench):
    run = ruled(
        bench,
        "Decision.interrupt('a', timeout=int(call.args['amount']))",
        "None",
        call("pay", amount=90),
        call("charge", amount=60),
    )
    began, second = run.now, run.pending_approvals[1]
    assert (run.expire().now - began, run.error) == (
        60,
        {"code": "timeout", "message": "the approval of charge expired"},
    )
    assert run.facts("approval_expired") == [
        {"type": "approval_expired", "call_id": second["call_id"], "approval_id": second["approval_id"]}
    ]


@pytest.mark.parametrize(
    ("comment", "said"), [("", "an approver denied refund"), ("no", "an approver denied refund: no")]
)
def test_a_denial_is_passed_on(bench, comment, said):
    run = bench.start().reply(call("refund", amount=1))
    vote = approvals.Vote(run.pending_approvals[0]["approval_id"], "deny", "ann", comment=comment)
    run.write(lambda step: approvals.vote(step, vote, self_approval=False)).settle()
    assert (run.error, errors(run), statuses(run)) == ({"code": "approval_denied", "message": said}, [said], ["denied"])


def test_a_denied_call_stays_denied_when_its_siblings_are_judged_again_or_resumed(bench):
    pays = [call("pay", amount=amount) for amount in (1, 2, 3)]
    run = ruled(bench, "Decision.interrupt('a', editable=['amount'])", "None", *pays).vote("ann", "deny")
    run.vote("ann", args={"amount": 4}).expire().resume().vote("bo").drain()
    assert (statuses(run), [args["amount"] for _, args in run.ran]) == (["denied", "ok", "ok"], ["4", "3"])
    assert [fact["call_id"] for fact in run.facts("decision")].count("c4_0") == 1


@pytest.mark.parametrize("sent", ['{"amount": 1234567890123456.789}', '"{\\"amount\\": 1234567890123456.789}"'])
def test_an_edit_keeps_the_other_arguments_exactly(bench, sent):
    run = ruled(bench, "Decision.interrupt('a', editable=['to'])", "None", {"name": "pay", "args": sent})
    run.vote("ann", args={"to": "bo", "amount": "1234567890123456.789"})
    assert run.drain().ran == [("pay", {"amount": "1234567890123456.789", "to": "bo"})]


def test_an_argument_can_be_added_to_a_call_that_was_sent_with_none(bench):
    run = ruled(bench, "Decision.interrupt('a', editable=['key'])", "None", {"name": "look", "args": " "})
    assert run.vote("ann", args={"key": "b"}).drain().ran == [("look", {"key": "b"})]


def test_an_edit_that_validates_to_the_same_arguments_does_not_end_the_vote(bench):
    run = ruled(bench, "Decision.interrupt('a', 2, editable=['amount'])").vote("ann", args={"amount": 5})
    assert [(each["votes"], each["required"]) for each in run.pending_approvals] == [(1, 2)]


def test_the_longest_quotation_in_a_reason_is_the_one_that_is_passed_over(bench):
    run = ruled(bench, "Decision.interrupt('to ' + call.args['to'], editable=['to'])")
    assert run.vote("ann", args={"to": "5 High Street"}).route == "tool:pay"


def test_an_edit_that_empties_what_a_reason_quotes_leaves_it_the_same_reason(bench):
    run = ruled(bench, "Decision.interrupt('to ' + call.args['to'], editable=['to'])")
    assert run.vote("ann", args={"to": ""}).route == "tool:pay"


def test_a_denial_goes_back_to_the_model_where_the_stage_continues(bench):
    run = bench.start("lenient").reply(call("refund", amount=1)).vote("ann", "deny")
    assert (run.route, run.facts("edge_due")) == ("model", [])


def test_a_rules_interrupt_replaces_the_terms_of_requires_approval(bench, monkeypatch):
    monkeypatch.setattr(bench, "rules", [rule(lambda call, run: Decision.interrupt("mine", editable=["amount"]))])
    (approval,) = bench.start().reply(call("refund", amount=1)).pending_approvals
    assert (approval["reason"], approval["editable"]) == ("mine", ["amount"])


@pytest.mark.parametrize(
    ("decision", "recorded"),
    [
        (
            Decision.confirm("Peek?"),
            ("reject", "rule <lambda> asks for a confirmation, and a branch cannot take a reply"),
        ),
        (Decision.interrupt("private"), ("interrupt", "private")),
    ],
)
def test_a_branch_can_wait_for_an_approver_but_not_for_a_reply(bench, monkeypatch, decision, recorded):
    monkeypatch.setattr(bench, "rules", [rule(lambda call, run: decision)])
    run = bench.start("split")
    (branch,) = (lane.branch for lane in run.run.branches)
    run.write(lambda step: step.on(branch).add(run.response(step, [call("peek")])))
    run.write(lambda step: run.decide(step.on(branch)))
    assert [(fact["decision"], fact["reason"]) for fact in run.facts("decision")] == [recorded]


@pytest.mark.parametrize(("timeout", "poll"), [(10, 2), (35, 3)])
def test_a_claim_is_looked_at_ten_times_in_its_tools_timeout_and_at_most_every_two_seconds(
    bench, monkeypatch, timeout, poll
):
    run = bench.start().reply(call("slow"))
    monkeypatch.setitem(vars(run.manifest.graph.tool("slow")), "timeout", timeout)
    assert run.settle({"c4_0": {"state": "claimed", "deadline": run.now + 99}}).run.main.wait["until"] == run.now + poll


def test_a_call_that_waits_for_nothing_is_put_to_a_rule_once(bench, monkeypatch):
    asked = []
    monkeypatch.setattr(bench, "rules", [rule(lambda call, run: asked.append(call.name))])
    assert (bench.start().reply(call("look")).route, asked) == ("tool:look", ["look"])


def test_a_result_that_could_not_be_stored_is_marked_so(bench):
    run = bench.start().reply(call("look"))
    run.settle({"c4_0": {"state": "done", "finished": {"status": "ok", "data": "why", "unstored": True}}})
    assert run.facts("tool_result")[0]["unstored"] is True


def test_a_voter_may_go_on_to_edit_and_an_edit_that_changes_nothing_is_a_vote(bench):
    run = ruled(bench, "Decision.interrupt('a', 2, editable=['amount'])").vote("ann", args={"amount": "5"})
    assert run.vote("ann").facts("vote") == [run.facts("vote")[0]]
    assert run.vote("ann", args={"amount": 6}).pending_approvals[0]["args"]["amount"] == "6"
    assert "args" not in run.vote("ann", "deny", args={"amount": 7}).facts("vote")[-1]


EDITABLE = "Decision.interrupt({}, editable=['amount', 'to'], self_approval=call.args['amount'] < 10)"


@pytest.mark.parametrize(
    ("terms", "editor", "amount", "votes"),
    [
        pytest.param("'a'", "ann", 6, None, id="the same reason"),
        pytest.param(
            "f'pays {call.args[\"amount\"]:,}'", "ann", "6000.50", None, id="the same reason with another figure"
        ),
        pytest.param(
            "'a' if call.args['amount'] < 6 else 'b'", "ann", 6, 0, id="a reason that only the editor would settle"
        ),
        pytest.param("*(['a'] if call.args['amount'] < 6 else ['b', 2])", "ann", 6, 1, id="one that another will see"),
        pytest.param("'to ' + call.args['to']", "ann", 6, None, id="the same reason with another argument"),
        pytest.param("'to ' + call.args['to'] * (1 + (call.args['amount'] > 5))", "ann", 6, 0, id="not a quotation"),
        pytest.param("'a'", "customer", 6, None, id="the starter, who still has a vote"),
        pytest.param("'a'", "customer", 60, 0, id="the starter, who no longer has"),
    ],
)
def test_when_an_edit_counts_as_a_vote(bench, terms, editor, amount, votes):
    run = ruled(bench, EDITABLE.format(terms)).vote(editor, args={"amount": amount, "to": "a (new) shop"})
    assert [each["votes"] for each in run.pending_approvals] == [votes] * (votes is not None)


def test_an_edit_below_every_rule_still_needs_the_old_quorum_even_in_a_fork(bench):
    run = ruled(bench, "Decision.interrupt('a', 2, editable=['amount']) if call.args['amount'] > 1 else None")
    assert [(each["votes"], each["required"]) for each in run.vote("ann", args={"amount": 1}).pending_approvals] == [
        (1, 2)
    ]
    seq = run.seq
    assert [(each["votes"], each["required"]) for each in run.cancel().fork(seq).pending_approvals] == [(0, 2)]


def test_a_branch_has_its_own_approvals(bench):
    run = bench.start("split")
    for act in (
        lambda step: run.decide(step.on("0")),
        lambda step: step.on("0").add(run.response(step, [call("peek")])),
        lambda step: run.decide(step.on("0")),
        lambda step: approvals.vote(
            step, approvals.Vote(run.pending_approvals[0]["approval_id"], "approve", "ann"), self_approval=False
        ),
    ):
        run.write(act)
    assert (run.facts("vote")[0]["branch"], run.pending_approvals) == ("0", [])


def test_a_batch_that_does_not_fit_the_budget_troubles_nobody(bench):
    run = bench.start("thrifty").reply(call("look")).finish().reply(call("look"), call("refund", amount=1))
    assert run.error == {"code": "budget", "message": "stage 'thrifty' may make 2 tool calls"}
    assert bench.start("thrifty").reply(call("look")).finish().reply(call("look")).route == "tool:look"


@pytest.mark.parametrize(
    ("tools", "deadlines", "seconds"), [(["pay"], [99], 3), (["slow", "look"], [99, 1], 10), (["slow"], [4], 5)]
)
def test_a_claim_is_polled_until_just_past_its_deadline(bench, tools, deadlines, seconds):
    run = bench.start().reply(*(call(name, **{"amount": 1} if name == "pay" else {}) for name in tools))
    run.settle({f"c4_{i}": {"state": "claimed", "deadline": run.now + each} for i, each in enumerate(deadlines)})
    assert (run.status, run.run.main.wait) == ("running", {"reason": "claim", "until": run.now + seconds})


def test_only_the_calls_that_are_still_open_are_sent_again(bench):
    run = bench.start().reply(call("slow"), call("look"))
    assert run.settle({"c4_0": {"state": "claimed", "deadline": run.now + 9}}).route == "tool:look"


def test_a_call_that_no_lambda_has_claimed_is_sent_twice_and_then_after_a_pause(bench):
    run = bench.start().reply(call("pay", amount=1))
    assert (run.settle().route, run.settle().route) == ("tool:pay", "wait")
    assert run.run.main.wait == {"reason": "outage", "until": run.now + 100}
    run.now += 99
    assert (run.settle().route, run.expire().route, len(run.facts("dispatched"))) == ("wait", "tool:pay", 3)


def test_a_call_that_its_lambda_has_tried_is_sent_again_at_once(bench):
    run = bench.start().reply(call("look")).settle()
    assert run.settle({"c4_0": {"state": "open", "tried": True}}).route == "tool:look"


def test_a_child_that_cannot_reach_a_tool_does_not_blame_the_lambda_alone(bench):
    run = bench.start().reply(call("pay", amount=1))
    run.write(lambda step: run.decide(replace(step, place=Place("child")), {"c4_0": {"state": "void"}}))
    said = "the Lambda of pay could not be reached, or the Express executions that call it were lost"
    assert run.error["message"] == said


def test_a_call_that_never_reached_its_tool_fails_the_run_and_is_judged_again_on_resume(bench):
    run = bench.start().reply(call("pay", amount=1)).settle({"c4_0": {"state": "void"}})
    assert run.error == {"code": "error", "message": "the Lambda of pay could not be reached"}
    assert (run.resume().route, run.facts("decision")[-1]["call_id"]) == ("tool:pay", "c4_0-2")
    run.cancel().settle({"c4_0-2": {"state": "void"}})
    assert (run.status, len(run.facts("fault"))) == ("cancelled", 1)


def test_an_unknown_outcome_that_nobody_resolves_fails_the_run_and_blocks_a_restart(bench):
    run = bench.start().reply(call("pay", amount=1)).finish("lost", "unknown")
    assert run.run.main.wait["until"] == run.now + dispatch.OPERATOR_TIMEOUT
    said = f"{run.run_id} is still open (the run is paused for outcome_unknown); cancel it first"
    assert refusal(lambda: run.fork(0)) == (409, "family_open", said)
    assert run.expire().error == {"code": "outcome_unknown", "message": "nobody said whether pay (c4_0) happened"}
    assert refusal(run.resume) == (409, "outcome_unknown", f"resolve pay (c4_0) of {run.run_id} first")
    run.resolve(True).write(lambda step: step.add({"type": "erased"}))
    assert refusal(run.resume) == (409, "erased", "this run's personal data has been erased, so it cannot go on")


def test_a_fork_before_two_payments_names_both_and_then_counts_them(bench):
    run = bench.start().reply(call("pay", amount=1), call("charge", amount=2)).drain().reply("Done.")
    said = "going on from here could repeat pay (c4_0), charge (c4_1): name each call in `acknowledge` to accept that"
    assert refusal(lambda: run.fork(5)) == (409, "effect_would_repeat", said)
    fork = run.fork(5, "c4_0", "c4_1")
    assert fork.run.ran["charge"] == {"count": 1, "totals": {"amount": "2"}}
    pins = {"definition": run.definition, "manifest": run.manifest.digest, "machine": "machine"}
    restarted = {"type": "restarted", "epoch": 1, "now": run.now, "tag": "100000001", "migrated": False, **pins}
    assert fork.facts("restarted") == [restarted]
    seq = fork.last("restarted")
    again = fork.finish("no", "error").finish("no", "error").reply("Sorry.").fork(seq)
    assert again.run.ran["charge"]["count"] == 1


def test_a_changed_definition_needs_migrate_and_every_effect_that_it_could_repeat_named(bench, tmp_path):
    run = bench.start("guarded").reply("Checked.").reply(call("pay", amount=1)).finish()
    run.reply(call("pay", amount=2)).finish("lost", "unknown").resolve(False).reply("").reply("").reply("")
    sent = run.last("dispatched")
    run.manifest = type(bench)(tmp_path, **{**PROJECT, "flow": PROJECT["flow"].replace("Pay.", "New.")}).manifests[
        "guarded"
    ]
    assert refusal(run.resume) == (
        409,
        "definition_changed",
        "guarded has changed since this run began: ask to migrate",
    )
    assert refusal(lambda: run.resume(migrate=True))[1] == "effect_would_repeat"
    fork = run.fork(sent, run.tool_results[0]["call_id"], migrate=True)
    assert refusal(lambda: run.fork(3, migrate=True))[1] == "effect_would_repeat"
    assert (fork.request.system, errors(fork)) == ("New.", ["not run: the run moved to a new definition"])


@pytest.mark.parametrize(
    ("flow", "code", "said"),
    [
        ('agent = Agent("New.")', None, None),
        ('class Flow(Workflow):\n a = Agent("A.", initial=True, then="agent")\n agent = Agent("B.")', None, None),
        (
            'other = Agent("New.")',
            "cannot_migrate",
            "the run is at 'agent', which the new definition lacks: fork it from an earlier record",
        ),
        (
            'class Slots(BaseModel):\n a: int\nclass Flow(Workflow):\n agent = Agent("B.")\n'
            ' @stage(initial=True, collect=Slots, digressions=["agent"])\n'
            " async def a(self): return Transition.complete()",
            "cannot_migrate",
            "the run is at 'agent', which the new definition lacks: fork it from an earlier record",
        ),
        (
            'class Flow(Workflow):\n proofs = ["a -> [agent]"]\n'
            ' a = Agent("A.", initial=True, then="agent")\n agent = Agent("B.")',
            "proof_would_break",
            "going to 'agent' would break the proof a -> [agent]",
        ),
    ],
)
def test_where_a_run_can_migrate_to(bench, tmp_path, flow, code, said):
    run = bench.start().reply("").reply("").reply("")
    (run.manifest,) = type(bench)(tmp_path, flow=flow).manifests.values()
    if code:
        assert refusal(lambda: run.resume(migrate=True)) == (409, code, said)
        return
    run.run.stack = [{"stage": "a", "turns": 0, "memo": {}}]
    assert (
        refusal(lambda: run.resume(migrate=True))[2] == "the run is inside a digression: fork it from an earlier record"
    )
    run.run.stack = []
    assert run.resume(migrate=True).route == "model"

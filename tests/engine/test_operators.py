"""No goto, edit, resume, fork or resolution ends in a payment that nobody meant."""

import pytest

from stepward.errors import Refusal
from stepward.kinds.runbook import requests
from support.projects import TOOLS, call

PROJECT = {
    "flow": """
        class Laps(Workflow):
            proofs = ["gate:pay -> [pay]"]

            @stage(initial=True)
            async def gate(self):
                if await self.ask("Code?") == "right":
                    return Transition.to("pay")
                return Transition.reject("wrong")

            @stage(tools=["pay"])
            async def pay(self):
                await self.ask("Ready?")
                return Transition.to("gate")

        class Once(Workflow):
            @stage(initial=True, tools=["pay"], max_visits=1, on_error="send")
            async def send(self):
                await self.tools.pay(amount=5)
                return Transition.complete(1 / 0)

        class Twice(Workflow):
            @stage(initial=True, tools=["pay"], max_visits=2)
            async def send(self):
                await self.ask("Ready?")
                await self.tools.pay(amount=5)
                return Transition.to("wait")

            @stage(on_error="send")
            async def wait(self):
                if await self.ask("More?") == "no":
                    return Transition.complete()
                return Transition.to("send")

        class Wire(Workflow):
            @stage(initial=True)
            async def intake(self):
                if self.state.get("wait"):
                    await self.ask("Who is it?")
                return Transition.to("send")

            @stage(tools=["look", "pay", "refund", "book"])
            async def send(self):
                state = self.state
                if state.get("ask"):
                    await self.ask("Sure?")
                    state = self.state
                if state.get("screen"):
                    await self.tools.look(key=state.to)
                self.say(f"Sending {state.amount}")
                if state.get("pair"):
                    await asyncio.gather(self.tools.pay(amount=1), self.tools.pay(amount=state.amount))
                elif state.get("gated"):
                    await self.tools.refund(amount=state.amount, note=state.to)
                else:
                    await self.tools.pay(amount=state.amount, to=state.to)
                return Transition.complete()

        class Reads(Workflow):
            @stage(initial=True, tools=["look", "pay"])
            async def read(self):
                await self.ask("Sure?")
                await self.tools.look(key="first")
                return Transition.complete(await self.tools.look(key=self.state.to))

        class Steps(Workflow):
            @stage(initial=True, tools=["look", "pay"])
            async def steps(self):
                for amount in (1, self.state.amount):
                    await self.tools.look()
                    await self.tools.pay(amount=amount if amount == 1 else self.state.amount)
                return Transition.complete()

        class Payroll(Workflow):
            @stage(initial=True, tools=["pay"])
            async def each(self):
                amounts = self.state.amounts
                await self.ask(f"Pay {len(amounts)}?")
                for amount in amounts:
                    await self.tools.pay(amount=amount)
                return Transition.complete()

        class Booking(Workflow):
            @stage(initial=True, tools=["book", "look", "pay"])
            async def hold(self):
                receipt = await self.tools.book(amount=5)
                if self.state.get("then"):
                    await (self.tools.look() if self.state.then == "look" else self.tools.pay(amount=1))
                return Transition.complete([receipt.details["seat"], receipt.note])

        agent = Agent(instructions="Help.", tools=["pay", "refund", "book", "aliased", "wire"])
        told = Agent(instructions="Refund {state.to}.", tools=["refund"])
        thrifty = Agent(instructions="Help.", tools=["pay", "look"], budget=Budget(tool_calls=1))
        closer = Agent(instructions="Book.", tools=["book"], until=["book"])
    """,
    "tools": TOOLS
    + '''
from pydantic import AliasChoices

class Receipt(BaseModel):
    details: dict
    note: str = "none"

@tool
def book(amount: Decimal) -> Receipt:
    """Book."""

@tool(requires_approval=True)
def wire(amount: Decimal, ctx: ToolContext):
    """Pay whoever the state names."""

@tool
def aliased(amount: int = Field(alias="sum"), to: str = Field("x", validation_alias=AliasChoices("payee", "who"))):
    """Pay."""
''',
    "files": {
        "state_machines/book.yaml": """
            initial: work
            nodes: {work: Work., paid: Paid.}
            edges:
              - from: work
                to: paid
                condition: [{type: manual, prompt: "Pay {state.to}?"}, {type: command, run: "true"}]
        """,
        "state_machines/hooked.yaml": """
            initial: work
            nodes:
              work: {prompt: Work., in_hook: [{type: manual, prompt: "Pay {state.to}?"}, {type: command, run: "true"}]}
              paid: Paid.
            edges: [{from: work, to: paid}]
        """,
    },
    "policy": """
        @rule(tools=["refund"])
        def two(call, run):
            return Decision.interrupt("check", approvers=run.state.get("votes", 1), editable=["amount"])

        @rule(tools=["aliased"])
        def editable(call, run):
            return Decision.interrupt("check", editable=["amount", "to"])
    """,
}
WIRE = {"to": "old", "amount": 9000}
REFUSED = {"error": "the bank refused"}


def refusal(action):
    with pytest.raises(Refusal) as caught:
        action()
    return caught.value.code, str(caught.value)


def paid(run):
    return [(args["amount"], args.get("to") or args.get("note")) for name, args in run.ran if name != "look"]


def first_call(run):
    return run.tool_results[0]["call_id"]


def test_entering_a_gate_again_ends_its_pass(bench):
    run = bench.start("laps").send("right").send("go")
    assert run.stage == "gate"
    assert refusal(lambda: run.goto("pay")) == (
        "proof_would_break",
        "going to 'pay' would break the proof gate:pay -> [pay]",
    )
    assert run.send("right").stage == "pay"


def test_a_restart_that_enters_a_stage_afresh_needs_its_effects_acknowledged(bench):
    run = bench.start("once").finish()
    assert (run.status, run.error["code"]) == ("failed", "max_turns")
    for go_on in (run.resume, lambda: run.fork(run.seq), lambda: run.resume("another")):
        code, message = refusal(go_on)
        assert (code, f"could repeat pay ({first_call(run)}):" in message) == ("effect_would_repeat", True)
    assert len(run.resume(first_call(run)).finish().ran) == 2
    accepted = {"type": "acknowledged", "call_id": first_call(run), "name": "pay", "amounts": {}, "counted": True}
    assert run.facts("acknowledged") == [accepted | {"args": run.tool_results[0]["args"]}]
    fork = run.fork(0, *(result["call_id"] for result in run.tool_results))
    assert fork.run.ran["pay"] == {"count": 2, "totals": {"amount": "10"}}
    assert run.run.ran["pay"] == {"count": 2, "totals": {"amount": "10"}}


@pytest.mark.parametrize(("acknowledged", "payments"), [(False, 2), (True, 3)])
def test_a_resume_in_mid_visit_gives_no_further_visits_unasked(bench, acknowledged, payments):
    run = bench.start("twice").send("go").finish().send("more").expire()
    run.resume(*[first_call(run)] * acknowledged)
    while run.paused_for == "reply":
        run.send("go").drain()
    assert (run.error["code"], len(run.ran)) == ("max_turns", payments)


def test_a_resume_past_a_budget_of_calls_needs_its_effects_acknowledged(bench):
    run = bench.start("thrifty").reply(call("pay", amount=1)).finish().reply(call("pay", amount=1))
    assert refusal(run.resume)[0] == "effect_would_repeat"
    assert run.resume(first_call(run)).route == "tool:pay"
    harmless = bench.start("thrifty").reply(call("look")).finish().reply(call("look"))
    assert harmless.resume().route == "tool:look"


def test_a_resume_for_another_cause_keeps_the_budget_that_was_spent(bench):
    run = bench.start("thrifty").reply(call("pay", amount=1)).finish().reply("").reply("").reply("")
    assert run.resume().reply(call("pay", amount=1)).error["code"] == "budget"


def test_a_goto_back_to_a_stage_that_paid_needs_that_acknowledged_and_records_it(bench):
    run = bench.start("twice").send("go").finish()
    assert refusal(lambda: run.goto("send"))[0] == "effect_would_repeat"
    assert run.goto("send", acknowledge=[first_call(run)]).stage == "send"
    assert [(fact["call_id"], fact["name"]) for fact in run.facts("acknowledged")] == [(first_call(run), "pay")]
    assert run.run.ran["pay"] == {"count": 1, "totals": {"amount": "5"}}


def test_a_resume_never_repeats_a_batch_that_had_an_effect(bench):
    run = bench.start("wire", state={**WIRE, "pair": True})
    one, other = (each["id"] for each in run.run.main.calls)
    done = {one: {"status": "ok", "data": 1}, other: {"status": "error", "data": REFUSED}}
    run.settle({call_id: {"state": "done", "finished": each} for call_id, each in done.items()})
    assert (run.resume().status, run.edit(amount=90).resume().status) == ("failed", "failed")
    assert len(run.facts("dispatched")) == 1


@pytest.mark.parametrize("more", [{}, {"screen": True}, {"ask": True}], ids=str)
def test_a_resume_after_an_edit_sends_the_new_amount(bench, more):
    run = bench.start("wire", state=WIRE | more)
    if "ask" in more:
        run.send("yes")
    if "screen" in more:
        run.finish()
    run.finish(REFUSED, "error").edit(amount=90, to="new").resume().drain()
    assert (run.status, paid(run)) == ("completed", [("9000", "old"), ("90", "new")])
    assert [args["key"] for name, args in run.ran if name == "look"] == ["old", "new"] * ("screen" in more)
    assert [each["content"] for each in run.messages if "Sending" in each["content"]] == ["Sending 9000", "Sending 90"]


def test_a_resume_without_an_edit_repeats_only_the_call_that_failed(bench):
    run = bench.start("wire", state={**WIRE, "screen": True}).finish().finish(REFUSED, "error").resume().drain()
    assert [name for name, _ in run.ran] == ["look", "pay", "pay"]


def test_a_call_that_never_ran_is_made_afresh_after_an_edit(bench):
    run = bench.start("wire", state={**WIRE, "gated": True}).expire().edit(to="new").resume()
    assert run.pending_approvals[0]["args"] == {"amount": "9000", "note": "new"}


@pytest.mark.parametrize("at", ["proposed", "decision", "moved"])
def test_a_fork_with_a_new_payee_screens_and_pays_that_payee(bench, at):
    run = bench.start("wire", state={**WIRE, "screen": True}).finish()
    seq = run.last(at)
    fork = run.finish().fork(seq, run.tool_results[1]["call_id"], to="new").drain()
    assert (fork.status, fork.ran[0], paid(fork)) == ("completed", ("look", {"key": "new"}), [("9000", "new")])


@pytest.mark.parametrize("at", ["proposed", "decision"])
def test_a_fork_that_cannot_start_afresh_is_refused_with_the_record_to_use(bench, at):
    run = bench.start("wire", state={**WIRE, "ask": True, "gated": True}).send("yes")
    seq, began = run.last(at), run.last("moved")
    assert refusal(lambda: run.cancel().fork(seq, to="new")) == (
        "state_in_use",
        f"stage 'send' would go on with values from the old state: fork from record {began}, where that stage began",
    )
    assert run.fork(began, to="new").send("yes").pending_approvals[0]["args"]["note"] == "new"
    assert run.fork(seq).pending_approvals[0]["args"]["note"] == "old"


def test_a_fork_repeats_the_latest_reads_and_a_resume_only_the_one_that_failed(bench):
    run = bench.start("reads", state=WIRE).send("yes").finish()
    seq = run.seq
    assert [args["key"] for _, args in run.finish(REFUSED, "error").fork(seq, to="new").drain().ran] == ["first", "new"]
    assert [args["key"] for _, args in run.edit(to="new").resume().drain().ran] == ["first", "old", "new"]


def test_a_fork_inside_a_gate_does_not_pass_it_on_the_old_state(bench):
    run = bench.start("reads", state=WIRE).send("yes").drain()
    assert run.fork(run.last("proposed"), to="new").drain().ran[-1] == ("look", {"key": "new"})


def test_a_loop_over_the_state_goes_on_with_the_edited_amount(bench):
    run = bench.start("payroll", state={"amounts": [1, 9000]}).send("yes").finish().finish(REFUSED, "error")
    assert paid(run.edit(amounts=[1, 90]).resume().drain()) == [("1", "shop"), ("9000", "shop"), ("90", "shop")]


def test_a_loop_that_can_only_go_on_with_the_old_amount_does_not(bench):
    run = bench.start("payroll", state={"amounts": [1, 2]}).send("yes").finish().finish(REFUSED, "error")
    assert (run.edit(amounts=[90]).resume().error["code"], len(run.ran)) == ("replay_diverged", 2)
    assert paid(run.edit(amounts=[1, 90]).resume().drain())[2:] == [("90", "shop")]


def test_a_resume_after_an_edit_does_not_ask_an_open_question_again(bench):
    run = bench.start("payroll", state={"amounts": [9000]}).expire().edit(amounts=[90]).resume()
    assert (len(run.facts("said")), paid(run.send("yes").drain())) == (1, [("90", "shop")])


def test_a_fork_at_a_question_asks_it_again_from_the_new_state(bench):
    run = bench.start("payroll", state={"amounts": [9000]})
    seq = run.seq
    fork = run.cancel().fork(seq, amounts=[90, 5])
    assert (fork.messages[-1]["content"], paid(fork.send("yes").drain())) == ("Pay 2?", [("90", "shop"), ("5", "shop")])


def test_an_edit_drops_a_runbooks_move_with_its_sign_offs(bench):
    run = bench.start("book", state=WIRE)
    run.write(lambda step: requests.ask_to_move(step, "paid", "", confirmed=True)).settle().vote("ann")
    assert run.edit(to="evil").run.last_move["reason"] == "the state was edited while this move was under way"
    run.write(lambda step: requests.ask_to_move(step, "paid", "", confirmed=True)).settle()
    assert (run.pending_approvals[0]["reason"], run.ran) == ("Pay evil?", [])


def test_a_sign_off_in_a_hook_is_for_the_state_that_it_was_shown(bench):
    run = bench.start("hooked", state=WIRE).edit(to="new")
    assert [each["reason"] for each in run.pending_approvals] == ["Pay new?"]
    assert refusal(lambda: run.vote("ann").edit(to="evil"))[0] == "votes_cast"


@pytest.mark.parametrize(("data", "votes"), [(None, True), ("mallory's account", False)])
def test_whoever_gave_a_call_its_result_has_no_vote(bench, data, votes):
    run = unknown(bench, "agent").resolve(True, data)
    assert run.run.is_party("resolver") != votes


@pytest.mark.parametrize("at", ["model_response", "approval_requested", "dispatched", "outcome_unknown"])
def test_a_model_that_was_told_the_state_is_asked_again(bench, at):
    run = bench.start("told", state=WIRE).reply(call("refund", amount=1, note="old")).vote("ann")
    seq = run.finish(REFUSED, "unknown").last(at)
    fork = run.resolve(False).reply("Sorry.").fork(seq, to="new")
    assert (fork.route, fork.request.system, fork.facts("answered")) == ("model", "Refund new.", [])
    said = "not run: an operator has changed the state, so ask again with the values that it has now"
    assert fork.request.messages[-1].results[0].text == f'{{"error":"{said}"}}'


def test_calls_that_came_after_an_edit_are_not_made_again(bench):
    model = bench.start("told", state=WIRE).reply("").reply("").reply("").edit(to="new").resume()
    assert model.reply(call("refund", amount=1)).expire().resume().paused_for == "approval"
    body = bench.start("wire", state={**WIRE, "ask": True, "screen": True, "gated": True}).edit(to="new")
    assert body.send("yes").finish().expire().resume().paused_for == "approval"


def test_a_resume_after_an_edit_goes_back_no_further_than_an_effect(bench):
    run = bench.start("steps", state=WIRE).finish().finish().finish().finish(REFUSED, "error")
    assert [name for name, _ in run.edit(amount=90).resume().drain().ran[4:]] == ["look", "pay"]


def test_a_loop_that_is_not_the_first_stage_needs_its_effects_acknowledged_too(bench):
    run = bench.start("twice").send("go").finish().send("more").send("go").finish()
    seq, calls = run.last("moved"), [result["call_id"] for result in run.tool_results]
    assert refusal(lambda: run.cancel().fork(seq))[0] == "effect_would_repeat"
    assert run.fork(seq, *calls).stage == "wait"


def test_a_fork_does_not_forget_a_payment_that_its_parent_accepted(bench):
    first = bench.start().reply(call("pay", amount=1)).finish().reply("Done.")
    second = first.fork(3, first_call(first)).reply("Nothing.")
    second.forks = []  # the first run has been deleted, say
    assert "repeat pay" in refusal(lambda: second.fork(0))[1]


def test_a_model_that_was_not_told_the_state_keeps_its_call(bench):
    run = bench.start().reply(call("refund", amount=1))
    seq = run.seq
    assert run.cancel().fork(seq, votes=2).pending_approvals[0]["required"] == 2


@pytest.mark.parametrize("how", ["fork", "edit", "fork of an edit", "goto"])
def test_whoever_forked_edited_or_moved_a_run_has_no_vote(bench, how):
    run = bench.start("wire", state={**WIRE, "gated": True, "wait": how == "goto"})
    if how == "goto":
        run.goto("send", by="mallory")
    if "edit" in how:
        run.edit("mallory", to="new")
    if "fork" in how:
        seq = run.seq
        run = run.cancel().fork(seq, by="mallory" if how == "fork" else "someone")
    for decision in ("approve", "deny"):
        assert refusal(lambda: run.vote("mallory", decision))[0] == "self_approval"  # noqa: B023
    assert run.vote("mallory", self_approval=True).route == "tool:refund"


def test_an_edit_between_votes_voids_the_first(bench):
    run = bench.start(state={"votes": 2}).reply(call("refund", amount=1)).vote("ann")
    before = run.pending_approvals[0]["approval_id"]
    (after,) = run.edit(payee="new").pending_approvals
    assert (after["votes"], after["required"], after["approval_id"] != before) == (0, 2, True)
    assert (run.vote("bo").route, run.vote("ann").route) == ("wait", "tool:refund")


@pytest.mark.parametrize(("tool", "replaced"), [("refund", False), ("wire", True)])
def test_an_edit_before_any_vote_replaces_the_approval_if_the_tool_reads_the_state(bench, tool, replaced):
    run = bench.start().reply(call(tool, amount=1))
    before = run.pending_approvals
    assert (run.edit(payee="new").pending_approvals != before) == replaced
    assert run.vote("ann").route == f"tool:{tool}"


def test_an_edit_voids_an_approval_that_was_complete_and_never_lowers_its_bar(bench):
    run = bench.start(state={"votes": 2}).reply(call("refund", amount=1), call("refund", amount=2))
    run.vote("ann").vote("bo").edit(votes=1)
    assert [(each["votes"], each["required"]) for each in run.pending_approvals] == [(0, 2), (0, 2)]


def test_an_edit_of_a_failed_run_voids_its_approvals(bench):
    run = bench.start().reply(call("refund", amount=1), call("refund", amount=2)).vote("ann").expire()
    assert len(run.edit(payee="new").resume().pending_approvals) == 2
    assert len(run.vote("ann").expire().resume().pending_approvals) == 1


def test_an_edit_is_refused_where_the_runs_lambdas_would_keep_the_votes(bench):
    run = bench.start(state={"votes": 2}).reply(call("refund", amount=1))
    del run.run.main.calls[0]["approval"]["reads_state"]
    waiting = run.pending_approvals
    assert run.edit(note="harmless").pending_approvals == waiting
    assert refusal(lambda: run.vote("ann").edit(payee="new"))[0] == "votes_cast"


@pytest.mark.parametrize("sent", [{"sum": 5, "payee": "a"}, {"amount": 5, "who": "a"}, '{"sum": 5, "to": "a"}'])
def test_an_argument_that_came_under_its_alias_can_be_edited(bench, sent):
    run = bench.start().reply({"name": "aliased", "args": sent}).vote("ann", args={"amount": 3, "to": "b"})
    assert run.drain().ran == [("aliased", {"amount": 3, "to": "b"})]


def unknown(bench, workflow="booking", **state):
    run = bench.start(workflow, state=state)
    if run.route == "model":
        run.reply(call("book", amount=5))
    return run.finish({"error": "timed out"}, "unknown")


@pytest.mark.parametrize("workflow", ["booking", "closer"])
@pytest.mark.parametrize(("data", "cause"), [("done", "data must be object"), ({}, "data must contain ['details']")])
def test_a_resolution_is_checked_against_the_return_type(bench, workflow, data, cause):
    run = unknown(bench, workflow)
    code, message = refusal(lambda: run.resolve(True, data))
    assert (code, f"what book returns, and {cause}" in message) == ("invalid_result", True)
    assert run.resolve(True, {"details": {"seat": 7}}).result in ([7, "none"], {"details": {"seat": 7}, "note": "none"})


def test_a_model_may_be_given_any_result(bench):
    assert unknown(bench, "agent").resolve(True, "done").request.messages[-1].results[0].text == "done"


@pytest.mark.parametrize("state", [{}, {"then": "look"}], ids=str)
@pytest.mark.parametrize("first", [(True, None), (True, {"details": {}}), (False, None)], ids=str)
def test_a_failed_runs_resolution_can_be_corrected(bench, first, state):
    run = unknown(bench, **state).resolve(*first).drain()
    assert run.status == "failed"
    assert refusal(lambda: run.resolve(True, "done", first_call(run)))[0] == "invalid_result"
    run.resolve(True, {"details": {"seat": 7}}, first_call(run)).resume().drain()
    assert (run.result, paid(run)) == ([7, "none"], [("5", None)])
    assert run.run.ran["book"] == {"count": 1, "totals": {"amount": "5"}}
    assert refusal(lambda: run.resolve(False, None, first_call(run)))[0] == "not_unknown"


def test_a_call_that_turns_out_not_to_have_happened_no_longer_counts(bench):
    run = unknown(bench).resolve(True)
    run.resolve(False, "no trace of it", first_call(run))
    assert run.tool_results[0]["data"] == {
        "error": "an operator found that this did not happen",
        "data": "no trace of it",
    }
    assert (run.run.ran["book"]["count"], run.fork(0).route) == (0, "tool:book")


def test_a_resolution_that_a_model_has_not_read_can_be_corrected(bench):
    run = unknown(bench, "agent").expire().resolve(False)
    run.resolve(True, "booked", first_call(run)).resume()
    assert [[result.text for result in each.results] for each in run.request.messages] == [[], [], ["booked"]]
    run.reply("").reply("").reply("")
    assert refusal(lambda: run.resolve(False, None, first_call(run)))[0] == "not_unknown"


@pytest.mark.parametrize("status", ["ok", "unknown"])
def test_a_resolution_that_led_to_a_payment_stands(bench, status):
    run = unknown(bench, then="pay").resolve(True, {"details": {}}).finish({"error": "?"}, status)
    if status == "unknown":
        run.expire()
    assert refusal(lambda: run.resolve(False, None, first_call(run)))[0] == "acted_on"

"""`Agent(until=...)`: code, not the model, says when the job is done."""

import pytest

from stepward import DefinitionError
from stepward_infra.compiler.build import compile_project
from stepward_infra.local.faults import Point
from support.projects import call, refused, script, statuses, turn, write_project

PROJECT = {
    "flow": """
        agent = Agent(instructions="Pay.", tools=["look", "pay", "refund"], until=["pay", "refund"], max_turns=4)
        brief = Agent(instructions="Pay.", tools=["pay"], until=["pay"], max_turns=1, budget=Budget(tool_calls=1))
        chat = Agent(instructions="Pay.", tools=["pay"], until=["pay"], chat=True)

        class Receipt(BaseModel):
            receipt: dict | None = None

        class Desk(Workflow):
            State = Receipt
            paying = Agent(
                instructions="Pay.", tools=["pay", "refund"], until=["pay"], initial=True, save_as="receipt",
                then="thanks", handoffs=["person"], on_approval_denied="person",
            )

            @stage()
            async def thanks(self):
                return Transition.complete(self.state["receipt"])

            @stage()
            async def person(self):
                return Transition.reject("passed to a person")

        class Both(Workflow):
            both = Parallel(
                [Agent(instructions="Pay.", tools=["look"], until=["look"]), Agent(instructions="Talk.")], initial=True
            )
    """
}
PAY, PAID = call("pay", amount=5), {"paid": "5"}


def test_the_result_is_the_answer_and_the_model_is_not_asked_again(shared):
    run = shared.run(script(call("look"), PAY, PAY))
    assert (run.status, run.result, len(run.model_requests), len(shared.calls("pay"))) == ("completed", PAID, 2, 1)
    assert run.messages[-1]["content"] == '{"paid":"5"}'


def test_the_last_turn_and_the_last_call_of_a_budget_may_finish_it(shared):
    assert shared.run(script(PAY, workflow="brief")).result == PAID


def test_an_early_answer_is_not_shown_and_the_model_is_asked_again(shared):
    run = shared.run(script("I have paid.", PAY))
    assert run.result == PAID and "I have paid." not in str(run.messages)
    assert "pay or refund" in run.model_requests[1].messages[-1].text


def test_answers_alone_never_take_then(shared):
    run = shared.run(script(*["I have paid."] * 3, workflow="desk"))
    assert (run.status, run.path) == ("failed", ["paying"])


def test_a_chat_talks_until_the_tool_ends_it(shared):
    run = shared.run(script("How much?", PAY, workflow="chat", replies=["5"]))
    assert (run.status, run.result, run.messages[1]["content"]) == ("completed", PAID, "How much?")


def test_an_idle_chat_does_not_complete(shared):
    run = shared.run(script("I have paid.", workflow="chat")).expire()
    assert (run.status, run.error["code"]) == ("failed", "timeout")


def test_a_call_that_fails_or_is_invalid_does_not_finish_it(shared):
    tools = {"pay": {"error": "declined", "times": 1}}
    run = shared.run(script(call("pay", amount="lots"), PAY, PAY, tools=tools))
    assert (statuses(run), run.result) == (["error", "error", "ok"], PAID)


def test_a_denied_call_does_not_finish_it(shared):
    run = shared.run(script(call("refund", amount=5), approvals=["deny"]))
    assert (run.status, shared.calls("refund")) == ("rejected", [])


def test_of_a_batch_only_the_first_valid_one_runs(shared):
    run = shared.run(script(turn(call("pay"), PAY, call("look"), call("pay", amount=6), call("refund", amount=7))))
    assert (statuses(run), run.result) == (["error", "ok", "ok", "error", "error"], PAID)
    assert len(shared.calls("pay")) == 1


def test_it_comes_before_a_handoff_in_its_batch_and_saves_and_takes_then(shared):
    run = shared.run(script(turn(call("transfer_to_person"), PAY), workflow="desk"))
    assert (run.path, run.result) == (["paying", "thanks"], PAID)


def test_a_denial_in_its_batch_still_takes_its_edge(shared):
    run = shared.run(script(turn(PAY, call("refund", amount=5)), workflow="desk", approvals=["deny"]))
    assert (run.path, len(shared.calls("pay"))) == (["paying", "person"], 1)


def test_a_branch(shared):
    run = shared.run(
        {**script(workflow="both"), "model": {"both.0": [turn(call("look"))], "both.1": [{"text": "Hi."}]}}
    )
    assert run.result == ["value of k", "Hi."]


@pytest.mark.parametrize(("happened", "result", "asked"), [(True, {"ref": 1}, 1), (False, PAID, 2)])
def test_an_operator_says_whether_it_succeeded(shared, happened, result, asked):
    run = shared.run(script(PAY, PAY, tools={"pay": {"crash": "after", "times": 1}}))
    assert run.paused_for == "outcome_unknown"
    run.resolve(happened, {"ref": 1})
    assert (run.status, run.result, len(run.model_requests)) == ("completed", result, asked)


def test_a_resume_after_the_payment_asks_no_model(shared):
    shared.faults.inject("throttle", Point("tool:look"), times=40)
    run = shared.run(script(turn(PAY, call("look")), PAY))
    assert (run.status, len(shared.calls("pay"))) == ("failed", 1)
    shared.faults.reset()
    shared.cool()
    assert (run.resume().result, len(run.model_requests), len(shared.calls("pay"))) == (PAID, 1, 1)


def test_a_fork_finishes_from_after_the_payment_and_is_refused_from_before(shared):
    run = shared.run(script(PAY, PAY))
    (paid,) = run.facts("tool_result")
    fork = run.fork(paid["seq"])
    assert (fork.result, fork.model_requests, len(shared.calls("pay"))) == (PAID, [], 1)
    with refused(409, "effect_would_repeat"):
        run.fork(paid["seq"] - 1)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ('tools=["pay"], until=["pya"]', "SW016.*'pya'.*did you mean 'pay'"),
        ('tools=["pay"], until="pay"', "SW022.*a list of text"),
        ('tools=["pay"], until=["pay"], output=int', "SW022.*`output`"),
    ],
)
def test_a_wrong_option_does_not_compile(tmp_path, options, problem):
    with pytest.raises(DefinitionError, match=problem):
        compile_project(write_project(tmp_path, flow=f'agent = Agent(instructions="Pay.", {options})'))

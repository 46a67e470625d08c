"""What follows a model's turn. tests/agent/ has what needs storage, the tools' Lambdas or the state machine."""

import pytest

from support.projects import call, statuses

PROJECT = {
    "flow": """
        class Verdict(BaseModel):
            score: int = Field(le=10)

        agent = Agent(instructions="Help {state.name}, {braces}.", tools=["look", "pay"])
        lenient = Agent("Help.", tools=["look", "pay"], on_violation="continue", on_policy_rejected="continue")
        short = Agent(instructions="Help.", tools=["look"], max_turns=2)
        thrifty = Agent(instructions="Help.", tools=["look"], budget=Budget(tokens=1000, tool_calls=2))
        judge = Agent(instructions="Score it.", output=Verdict, save_as="verdict")

        triage = Agent(instructions="Sort it.", tools=["look"], handoffs=["closer"])
        billing = Agent(instructions="Bill.", tools=["pay"])
        closer = Agent(instructions="Say goodbye.")
        desk = triage >> billing >> closer

        class PingPong(Workflow):
            ping = Agent(initial=True, instructions="Ping.", handoffs=["pong"], max_visits=1, on_max_turns="pong")
            pong = Agent(instructions="Pong.", handoffs=["ping"], max_visits=1, on_max_turns="ping")
    """,
    "policy": """
        @rule(tools=["pay"])
        def limit(call, run):
            if call.args["to"] == "crash":
                raise RuntimeError("the limits service is down")
            if call.args["to"] == "true":
                return True
            if run.total("pay", "amount") + sum(each.args["amount"] for each in call.batch) > 100:
                return Decision.reject("over the limit")
    """,
}
LOOK, CRASH, TRUE = call("look"), call("pay", amount=1, to="crash"), call("pay", amount=1, to="true")
#: The workflow and the model's turns; then the status, the error's code, part of its message, and the tools that ran.
ENDINGS = {
    "max_turns": ("short", [[LOOK], [LOOK]], "failed", "max_turns", "", ["look", "look"]),
    "a batch over the call budget": ("thrifty", [[LOOK], [LOOK, LOOK]], "failed", "budget", "", ["look"]),
    "a rule that raises": ("agent", [[CRASH]], "rejected", "policy_rejected", "raised RuntimeError", []),
    "a rule that returns True": ("agent", [[TRUE]], "rejected", "policy_rejected", "returned bool", []),
}


def told(run):
    return [result.text for message in run.request.messages for result in message.results]


@pytest.mark.parametrize("case", ENDINGS)
def test_what_ends_a_run(bench, case):
    workflow, turns, status, code, reason, ran = ENDINGS[case]
    run = bench.start(workflow)
    for calls in turns:
        run.reply(*calls).drain()
    assert (run.status, run.error["code"], [name for name, _ in run.ran]) == (status, code, ran)
    assert reason in run.error["message"]


def test_instructions_are_filled_from_the_state_once(bench):
    run = bench.start(state={"name": "{state.secret}", "secret": "x"})
    assert run.request.system == "Help {state.secret}, {braces}."


def test_an_unlisted_tool_is_a_violation_and_stops_its_batch(bench):
    run = bench.start().reply(LOOK, call("refund", amount=1))
    assert (run.status, run.error["code"], statuses(run)) == ("rejected", "violation", ["denied", "denied"])
    assert run.facts("dispatched") == []


def test_a_rejection_stops_its_batch_and_totals_count_earlier_calls(bench):
    run = bench.start().reply(call("pay", amount="60.5")).finish().reply(LOOK, call("pay", amount=40))
    assert (run.status, run.error) == ("rejected", {"code": "policy_rejected", "message": "over the limit"})
    assert ([name for name, _ in run.ran], len(run.facts("dispatched"))) == (["pay"], 1)


def test_continue_hands_a_rejection_to_the_model(bench):
    run = bench.start("lenient").reply(call("pay", amount=500)).reply(call("refund", amount=1))
    assert "over the limit" in told(run.reply(call("pay", amount=5)).finish())[0]
    assert (run.reply("Done.").status, statuses(run)) == ("completed", ["denied", "denied", "ok"])
    assert run.ran == [("pay", {"amount": "5", "to": "shop"})]


@pytest.mark.parametrize(
    ("text", "stop", "problem"),
    [
        (" \n", "end", "empty"),
        ('```json\n{"name": "look", "arguments": {}}\n```', "end", "tool call as text"),
        ("The answer is", "cut", "cut off"),
    ],
)
def test_an_unusable_reply_is_asked_for_again(bench, text, stop, problem):
    run = bench.start().reply(text, stop=stop)
    assert problem in run.request.messages[-1].text
    assert all(message.text.strip() for message in run.request.messages)
    assert (run.reply("Fine.").result, len(run.messages)) == ("Fine.", 2)
    run = bench.start().reply(text, stop=stop).reply(text, stop=stop).reply(text, stop=stop)
    assert problem in run.error["message"]


def test_structured_output_is_validated_and_saved(bench):
    run = bench.start("judge")
    assert run.request.output_schema["properties"]["score"]["maximum"] == 10
    assert "score" in run.reply('{"score": 11}').request.messages[-1].text
    assert (run.reply('```json\n{"score": 7}\n```').result, run.state) == ({"score": 7}, {"verdict": {"score": 7}})


def test_a_handoff_waits_for_the_other_calls_of_its_turn(bench):
    run = bench.start("desk").reply(call("transfer_to_closer"), LOOK)
    assert run.stage == "triage"
    (move,) = run.finish().reply("Bye.").facts("moved")
    assert (move["from"], move["to"], move["edge"], statuses(run)) == ("triage", "closer", "handoff", ["ok"])


def test_a_model_cannot_take_an_edge_that_is_not_a_handoff(bench):
    run = bench.start("desk").reply(call("transfer_to_billing")).reply(call("pay", amount=1))
    assert (run.error["code"], run.facts("moved"), run.facts("dispatched")) == ("violation", [], [])


def test_a_cycle_of_fallbacks_ends(bench):
    run = bench.start("ping_pong").reply(call("transfer_to_pong")).reply(call("transfer_to_ping"))
    assert (run.status, run.error["code"], len(run.facts("moved"))) == ("failed", "max_turns", 4)

"""The odd replies of real models, each through a whole run against a loopback server."""

import json
import time
from datetime import datetime
from decimal import Decimal
from email.utils import formatdate

import pytest

from stepward_infra.local.faults import Point
from stepward_infra.reports.costs import model_lines
from stepward_infra.reports.prices import load_prices
from support.model_servers import BedrockServer, Fault, OpenAIServer
from support.projects import call, statuses, turn, until

_FOR_EACH_ADAPTER = """
    {0}_agent = Agent(instructions="Help.", tools=["look", "pay"], model="{0}")
    {0}_judge = Agent(instructions="Decide.", output=Verdict, model="{0}")
"""
PROJECT = {
    "model": """
        import os
        from stepward.models import BedrockModel, FallbackModel, OpenAIModel

        bedrock = BedrockModel("nova", endpoint_url=os.environ["BEDROCK_URL"])
        openai = OpenAIModel("qwen", base_url=os.environ["OPENAI_URL"])
        hasty = OpenAIModel("qwen", base_url=os.environ["OPENAI_URL"], timeout=2)
        either = FallbackModel(bedrock, openai)
    """,
    "flow": f"""
    class Verdict(BaseModel):
        refund: bool

    class Sum(BaseModel):
        amount: Decimal = Decimal(0)
    {_FOR_EACH_ADAPTER.format("bedrock")}{_FOR_EACH_ADAPTER.format("openai")}
    hasty = Agent(instructions="Help.", model="hasty")
    either = Agent(instructions="Help.", tools=["look"], model="either")
    brief = Agent(instructions="Help.", tools=["look"], model="bedrock", max_history=5)

    class Desk(Workflow):
        front = Agent(instructions="Sort.", tools=["look"], handoffs=["back"], model="bedrock", initial=True)
        back = Agent(instructions="Solve.", tools=["look"], model="bedrock")

    class Branched(Workflow):
        both = Parallel([Agent(instructions="Help.", model="openai")], initial=True)

    class Generating(Workflow):
        @stage(initial=True, model="openai")
        async def work(self):
            return Transition.complete((await self.generate("How much?", output=Sum)).amount)

    class Collecting(Workflow):
        @stage(initial=True, collect=Verdict, model="openai")
        async def work(self):
            return Transition.complete(self.slots.refund)
    """,
    "files": {
        "prices.yaml": "models: {nova: {input: 1, output: 1}, qwen: {input: 7, output: 9}}",
    },
}
DONE, LOOK, PAY = {"text": "Done."}, turn(call("look")), call("pay", amount=5)
DRAFT = "<think>Perhaps:\n```json\n{0}\n```\nNo.</think>\n{1}"
DIGITS = "1234567890123456.789"


@pytest.fixture(scope="module", autouse=True)
def _servers():
    with BedrockServer() as bedrock, OpenAIServer() as openai, pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEDROCK_URL", bedrock.url)
        patch.setenv("OPENAI_URL", openai.url)
        yield {"bedrock": bedrock, "openai": openai}


@pytest.fixture
def servers(_servers):
    for server in _servers.values():
        server.replies, server.requests, server.problems = [], [], []
    yield _servers
    assert [server.problems for server in _servers.values()] == [[], []]


@pytest.fixture(params=["bedrock", "openai"])
def adapter(request):
    return request.param


@pytest.fixture
def play(shared, servers):
    def played(adapter, *replies, workflow="{}_agent"):
        servers[adapter].replies = list(replies)
        return shared.run({"workflow": workflow.format(adapter), "message": "my-private-words"})

    return played


def pauses(run):
    """The seconds that each failed attempt was followed by."""
    began = {record["seq"]: datetime.fromisoformat(record["at"]).timestamp() for record in run.ledger}
    return [fact["until"] - began[fact["seq"]] + 0.002 for fact in run.facts("waiting")]  # times are in milliseconds


def test_a_draft_in_the_reasoning_is_not_the_answer(play, adapter):
    run = play(adapter, {"text": DRAFT.format('{"refund": true}', '{"refund": false}')}, workflow="{}_judge")
    assert run.result == {"refund": False}


def test_a_draft_with_no_tags_around_it_is_asked_for_again(play):
    both = {"text": 'Perhaps:\n```json\n{"refund": true}\n```\nNo: {"refund": false}'}
    assert play("openai", both, {"text": '{"refund": false}'}, workflow="{}_judge").result == {"refund": False}


def test_a_draft_in_the_reasoning_is_not_a_slot(play):
    drafted, final = (json.dumps({"slots": {"refund": each}, "intent": None}) for each in (True, False))
    run = play("openai", {"text": DRAFT.format(drafted, final)}, workflow="collecting")
    assert (run.status, run.result) == ("completed", False)


def test_reasoning_is_in_the_ledger_only(play, adapter):
    run = play(adapter, {"text": "<thinking>Staff note</thinking>It has shipped."})
    assert run.result == "It has shipped." and "Staff" not in json.dumps(run.view)
    assert "Staff note" in run.facts("model_response")[0]["reasoning"]


@pytest.mark.parametrize("spelling", ["<tool_call>{}</tool_call>", "[{}]"])
def test_a_call_written_as_text_is_asked_for_again(shared, play, adapter, spelling):
    run = play(adapter, {"text": spelling.format('{"name": "pay", "arguments": {"amount": 5}}')}, DONE)
    assert (run.result, shared.calls("pay")) == ("Done.", [])


@pytest.mark.parametrize(("ids", "payments"), [("aa", 1), ("ab", 2)])
def test_a_call_sent_twice_under_one_id_is_one_call(shared, play, adapter, ids, payments):
    run = play(adapter, turn(*({**PAY, "id": each} for each in ids)), DONE)
    assert (run.result, len(shared.calls("pay"))) == ("Done.", payments)


def test_a_whole_call_that_ends_the_turn_runs(play):
    assert statuses(play("bedrock", {**turn(PAY), "stop": "end_turn"}, DONE)) == ["ok"]


@pytest.mark.parametrize(
    ("adapter", "fault"),
    [
        ("bedrock", Fault(424, "ModelErrorException", "Model produced invalid sequence as part of ToolUse.")),
        ("openai", Fault(400, "tool_use_failed", "Failed to call a function.")),
    ],
)
def test_a_call_that_the_server_could_not_parse_is_asked_for_again(play, adapter, fault):
    run = play(adapter, fault, DONE)
    assert (run.result, [fact["stop"] for fact in run.facts("model_response")]) == ("Done.", ["malformed", "end"])
    assert "3 unusable replies" in play(adapter, fault, fault, fault).error["message"]


def test_a_blank_reply_after_a_result_is_followed_by_a_valid_request(play, adapter):
    assert play(adapter, LOOK, {"text": ""}, DONE).result == "Done."


def test_a_server_gets_its_own_call_ids_back(play, servers, adapter):
    assert play(adapter, turn({**call("look"), "id": "functions.look:0"}), DONE).result == "Done."
    assert json.dumps(servers[adapter].requests[1]).count('"functions.look:0"') == 2


def thoughts(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block["reasoningContent"]["reasoningText"]["text"] for block in blocks if "reasoningContent" in block]


def test_signed_reasoning_is_left_out_after_a_handoff(play, servers):
    handoff = {**turn(call("transfer_to_back")), "reasoning": "b"}
    run = play("bedrock", {**LOOK, "reasoning": "a"}, handoff, {**LOOK, "reasoning": "c"}, DONE, workflow="desk")
    assert (run.result, list(map(thoughts, servers["bedrock"].requests))) == ("Done.", [[], ["a"], [], ["c"]])


def test_signed_reasoning_is_left_out_after_a_trim(play, servers):
    run = play("bedrock", *({**LOOK, "reasoning": each} for each in "abc"), DONE, workflow="brief")
    assert (run.result, list(map(thoughts, servers["bedrock"].requests))) == ("Done.", [[], ["a"], ["a", "b"], []])


def paying(adapter, arguments):
    """A reply whose arguments are an object, written exactly so."""
    use = {"toolUse": {"toolUseId": "a", "name": "pay", "input": "@"}}
    made = {"id": "abcdefghi", "function": {"name": "pay", "arguments": "@"}}
    body = {
        "bedrock": {"output": {"message": {"role": "assistant", "content": [use]}}, "stopReason": "tool_use"},
        "openai": {"choices": [{"message": {"tool_calls": [made]}, "finish_reason": "tool_calls"}]},
    }[adapter]
    return {"body": json.dumps(body).replace('"@"', arguments).encode()}


def test_an_amount_keeps_its_digits(shared, play, adapter):
    play(adapter, paying(adapter, f'{{"amount": {DIGITS}}}'), DONE)
    assert [args["amount"] for args in shared.calls("pay")] == [Decimal(DIGITS)]


@pytest.mark.parametrize("spelt", [str, json.dumps], ids=["object", "text"])
def test_an_amount_given_twice_is_refused(shared, play, adapter, spelt):
    run = play(adapter, paying(adapter, spelt('{"amount": "1", "amount": "9000"}')), DONE)
    assert "given twice" in run.tool_results[0]["data"]["error"] and shared.calls("pay") == []


def test_a_negative_usage_is_estimated(play, adapter):
    run = play(adapter, {**DONE, "usage": {"input": -90_000, "output": 5}})
    assert run.tokens["input"] > 0 and run.tokens["output"] > 0


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_for(play, adapter, as_date):
    header = formatdate(time.time() + 1800, usegmt=True) if as_date else "120"
    run = play(adapter, Fault(429, "ThrottlingException", retry_after=header), DONE)
    (pause,) = pauses(run)
    assert run.result == "Done." and pause >= (1000 if as_date else 120)


def test_a_retry_after_of_days_fails_at_once(play):
    run = play("openai", Fault(429, retry_after="172800"))
    assert (run.status, pauses(run)) == ("failed", []) and "172800 seconds" in run.error["message"]


def test_throttling_is_waited_out_for_five_minutes_and_again_after_a_resume(play, servers):
    run = play("bedrock", *[Fault.THROTTLE] * 11, DONE)
    assert (run.status, len(servers["bedrock"].requests)) == ("failed", 10)
    assert sum(pauses(run)) >= 300 and "higher quota" in run.error["message"]
    assert run.resume().result == "Done."


def test_no_lambda_runs_during_a_real_wait_and_a_cancel_ends_it(shared, servers, monkeypatch):
    monkeypatch.setattr(shared.time, "heeds_throttling", True)
    servers["openai"].replies = [Fault(429, retry_after="3000"), DONE]
    run = shared.start({"workflow": "openai_agent", "message": "Hi"})
    until(lambda: shared.time.load(run.run_id).main.waits_for("throttle") and not shared.lambdas.busy(run.run_id))
    assert (run.cancel().status, len(servers["openai"].requests)) == ("cancelled", 1)


@pytest.mark.parametrize(("workflow", "result"), [("generating", "5"), ("branched", ['{"amount": 5}'])])
def test_a_body_and_a_branch_wait_too(play, workflow, result):
    run = play("openai", Fault.THROTTLE, Fault.UNAVAILABLE, {"text": '{"amount": 5}'}, workflow=workflow)
    assert (run.result, [fact["reason"] for fact in run.facts("waiting")]) == (result, ["throttle", "outage"])


def test_a_throttled_lambda_is_waited_for_five_minutes(shared, play):
    shared.faults.inject("throttle", Point("model"), times=50)
    run = play("openai")
    assert "TooManyRequests" in run.error["message"]
    assert shared.time.offsets[run.run_id] >= 300


def test_a_reply_that_never_ends_is_given_up(play):
    run = play("openai", {"trickle": True}, DONE, workflow="hasty")
    assert run.result == "Done." and "timeout, 2 seconds" in run.facts("fault")[0]["message"]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [(Fault(500, message="my-private-words"), "the server's log"), ({"body": b"<html>"}, "check base_url")],
)
def test_the_adapters_advice_is_the_runs_error(shared, play, reply, advice):
    run = play("openai", *[reply] * 10)
    assert advice in run.error["message"]
    assert "private" not in json.dumps([run.error, shared.logs, run.history], default=str)


def test_generate_validates_as_an_agent_does(play, servers):
    exact = {"text": f'Here:\n```json\n{{"amount": {DIGITS}}}\n```'}
    assert play("openai", {"text": '{"amout": "5"}'}, exact, workflow="generating").result == DIGITS
    assert "amout: There is no such field" in json.dumps(servers["openai"].requests[1])


def test_the_ledger_the_metrics_and_the_cost_name_the_model_that_answered(shared, play, servers):
    servers["openai"].replies = [DONE]
    run = play("bedrock", {**LOOK, "reasoning": "a"}, Fault.THROTTLE, workflow="either")
    responses = run.facts("model_response")
    assert (run.result, pauses(run), [fact["answered_by"] for fact in responses]) == ("Done.", [], ["nova", "qwen"])
    assert [line["model"] for line in shared.logs if "_aws" in line and "model" in line] == ["nova", "qwen"]
    prices = {line.item: line.price for line in model_lines(responses, load_prices(shared.root))}
    assert prices == {"nova.input_tokens": 1, "nova.output_tokens": 1, "qwen.input_tokens": 7, "qwen.output_tokens": 9}

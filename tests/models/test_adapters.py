"""What holds for both network adapters, against loopback servers that refuse what the real ones do."""

import json
import random
import traceback
from dataclasses import replace

import pytest

from stepward import DefinitionError
from stepward.models import (
    BedrockModel,
    Message,
    Model,
    ModelError,
    ModelRequest,
    ModelUnavailable,
    OpenAIModel,
    ToolCall,
    ToolResult,
    ToolSchema,
    Usage,
)
from support.model_servers import BedrockServer, Fault, OpenAIServer

PROMPT = "my-private-words"
FIND = ToolSchema("find_order", "", {"type": "object", "properties": {}})
ASK = ModelRequest("Be brief.", (Message("user", PROMPT),), (FIND,))
CALL = {"name": "find_order", "args": {"order_id": "A-1"}}


@pytest.fixture(params=["bedrock", "openai"])
def server(request):
    with BedrockServer() if request.param == "bedrock" else OpenAIServer() as server:
        yield server
    assert server.problems == []


def model_for(server, name="the-model", **options):
    if isinstance(server, BedrockServer):
        return BedrockModel(name, endpoint_url=server.url, **options)
    return OpenAIModel(name, base_url=server.url, **options)


def test_text_calls_and_usage(server):
    server.replies = [{"text": "Looking.", "calls": [CALL, {**CALL, "id": "b"}], "usage": {"input": 7, "output": 3}}]
    model = model_for(server, max_tokens=99, temperature=0)
    response = model.complete(ASK)
    assert isinstance(model, Model)
    assert (response.text, response.stop, response.usage) == ("Looking.", "end", Usage(7, 3))
    args = [json.loads(call.args) if isinstance(call.args, str) else call.args for call in response.calls]
    assert args == [CALL["args"]] * 2
    [sent] = server.requests
    assert "Be brief." in json.dumps(sent)
    assert sent.get("inferenceConfig") == {"maxTokens": 99, "temperature": 0} or (
        (sent["max_tokens"], sent["temperature"]) == (99, 0)
    )


def test_a_cut_reply_carries_no_call(server):
    stop = "max_tokens" if isinstance(server, BedrockServer) else "length"
    server.replies = [{"text": "I will", "calls": [{"name": "find_order"}], "stop": stop}]
    response = model_for(server).complete(ASK)
    assert (response.stop, response.calls, response.usage.output) == ("cut", (), 5)


@pytest.mark.parametrize("stop", ["content_filtered", "content_filter", "guardrail_intervened", "invented"])
def test_other_stops_are_final(server, stop):
    server.replies = [{"calls": [CALL], "stop": stop}]
    with pytest.raises(ModelError, match="the-model"):
        model_for(server).complete(ASK)


@pytest.mark.parametrize(
    "reply",
    [Fault.THROTTLE, Fault.UNAVAILABLE, Fault.HANG_UP, Fault(408, "ModelTimeoutException"), Fault(502)]
    + [{"body": body} for body in (b"<html>", {}, b"[1]", {"choices": []})],
)
def test_a_passing_fault_is_left_to_the_state_machine(server, reply):
    server.replies = [reply, {"text": "Done."}]
    model = model_for(server)
    with pytest.raises(ModelUnavailable, match="the-model"):
        model.complete(ASK)
    assert len(server.requests) == 1
    assert model.complete(ASK).text == "Done."


@pytest.mark.parametrize("reply", [{"text": "Late.", "delay": 5}, {"trickle": True}])
def test_a_slow_reply_times_out_once(server, reply):
    server.replies = [reply]
    with pytest.raises(ModelUnavailable, match="reached its timeout"):
        model_for(server, timeout=0.05).complete(ASK)
    assert len(server.requests) <= 1


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(403, "AccessDeniedException", PROMPT), "InvokeModel|api_key_secret"),
        (Fault(404, "ResourceNotFoundException", PROMPT), "check the"),
        (Fault(400, "ValidationException", f"Input is too long: {PROMPT}"), "max_history"),
        (Fault(400, "ValidationException", f"Value '{PROMPT}' failed"), "check that"),
    ],
)
def test_a_final_error_names_the_model_and_the_fix_and_quotes_nothing(server, fault, fix):
    server.replies = [fault]
    with pytest.raises(ModelError, match=f"the-model.*({fix})") as raised:
        model_for(server).complete(ASK)
    assert PROMPT not in "".join(traceback.format_exception(raised.value))


def test_reasoning_returns_only_to_the_model_that_wrote_it(server):
    server.replies = [{"reasoning": "Hmm, A-1.", "calls": [CALL]}, {"text": "One."}, {"text": "Two."}]
    response = model_for(server).complete(ASK)
    said = Message(
        "assistant", "", (replace(response.calls[0], id="3-0"),), extra=json.loads(json.dumps(response.extra))
    )
    later = replace(ASK, messages=(*ASK.messages, said, Message("tool", results=(ToolResult("3-0", "ok"),))))
    model_for(server).complete(later)
    model_for(server, "another").complete(later)
    assert ["Hmm, A-1." in json.dumps(sent) for sent in server.requests] == [False, True, False]


def random_history(rng):
    """With a numbered mark in each text that is not blank."""
    marks = []

    def text():
        if rng.random() < 0.4:
            return rng.choice(["", " \n", "\u00a0"])
        marks.append(f"mark{len(marks)}.")
        return marks[-1] + rng.choice(["", "\ud800", "é😀"])

    def call():
        name = rng.choice(["find_order", "not_offered", "orders.find it", "", "x" * 99, "名\udfff"])
        args = rng.choice([None, "", {}, {"\ud800": float("nan")}, '{"a": NaN}', "{broken", [1], 7, "[" * 5000])
        return ToolCall(name, args, rng.choice(["", "same", "3.1:a b", "x" * 99]))

    messages = [Message("user", text())]
    for _ in range(rng.randrange(7)):
        calls = tuple(call() for _ in range(rng.choice([0, 0, 1, 3])))
        extra = rng.choice([None, "of another adapter", {"model": "the-model"}])
        messages.append(Message("assistant" if calls or rng.random() < 0.5 else "user", text(), calls, extra=extra))
        if calls:
            results = tuple(ToolResult(each.id, text(), rng.random() < 0.3) for each in calls)
            messages.append(Message("tool", results=results))
    return (*messages, *([Message("user", text())] if messages[-1].role == "assistant" else [])), marks


def test_any_history_makes_a_valid_request_and_loses_no_text(server):
    rng, model = random.Random(1), model_for(server)
    for _ in range(150):
        messages, marks = random_history(rng)
        server.replies = [{"text": "Fine."}]
        request = ModelRequest(rng.choice(["", " ", "Hi \ud800"]), messages, rng.choice([(), (FIND,)]))
        assert model.complete(request).text == "Fine."
        sent = json.dumps(server.requests[-1])
        places = [sent.index(mark) for mark in marks]
        assert places == sorted(places)


def test_a_failed_call_says_so_in_its_text(server):
    server.replies = [{"text": "Sorry."}]
    said = Message("assistant", calls=(ToolCall("find.order", {}, "3-0"),))
    failed = Message("tool", results=(ToolResult("3-0", "no such tool", True),))
    model_for(server).complete(replace(ASK, messages=(*ASK.messages, said, failed)))
    sent = json.dumps(server.requests[0]["messages"])
    assert "Error: no such tool" in sent and '"unknown_find_order"' in sent


@pytest.mark.parametrize(
    ("option", "value"),
    [("max_tokens", 0), ("max_tokens", "9"), ("temperature", 3), ("timeout", 300), ("additional_fields", "x")],
)
def test_a_bad_option_is_named(server, option, value):
    with pytest.raises(DefinitionError, match=option):
        model_for(server, **{option: value})

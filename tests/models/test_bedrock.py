import json
from dataclasses import replace
from decimal import Decimal

import pytest
from botocore.session import get_session
from botocore.validate import validate_parameters
from pydantic import BaseModel, Field

from stepward.models import BedrockModel, Message, ModelError, ModelRequest, ToolCall, ToolResult, ToolSchema, Usage
from stepward_infra.compiler.schemas import describe_type
from support.model_servers import BedrockServer, signature

FIND = ToolSchema("find", "Find it.", {"type": "object"})
ASK = ModelRequest("Be brief.", (Message("user", "Hi"),), (FIND,))
CONVERSE = get_session().get_service_model("bedrock-runtime").operation_model("Converse")


class Part(BaseModel):
    minimum: int = Field(ge=1)


class Flat(BaseModel):
    amount: Decimal = Field(gt=0)
    parts: list[Part] = Field(max_length=3)


class Recursive(BaseModel):
    parts: list["Recursive"]


@pytest.fixture
def server():
    with BedrockServer() as server:
        yield server


def exchange(server, reply, request=ASK, model_id="eu.the-model", **options):
    server.replies = [reply]
    model = BedrockModel(model_id, endpoint_url=server.url, **options)
    validate_parameters(model.parameters(request), CONVERSE.input_shape)
    return model.complete(request)


def body(content, stop="tool_use", **usage):
    usage = {"inputTokens": 1, "outputTokens": 2, **usage}
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": stop, "usage": usage}


def use(call_id):
    return {"toolUse": {"toolUseId": call_id, "name": "find", "input": {}}}


def test_signed_reasoning_returns_unchanged_and_in_its_place(server):
    def content():
        def thought(text):
            signed = {"text": text, "signature": signature(text, server.requests[0])}
            return {"reasoningContent": {"reasoningText": signed}}

        redacted = {"reasoningContent": {"redactedContent": "/wABAg=="}}
        return [thought("a"), {"text": "One. "}, use("x"), redacted, thought(""), {"text": "Two."}, use("y")]

    response = exchange(server, lambda _: {"body": body(content())})
    assert "One" not in json.dumps(response.extra)
    calls = tuple(replace(call, id=f"7-{index}") for index, call in enumerate(response.calls))
    said = Message("assistant", response.text, calls, extra=json.loads(json.dumps(response.extra)))
    results = Message("tool", results=tuple(ToolResult(call.id, "ok") for call in calls))
    exchange(server, {"text": "Done."}, replace(ASK, messages=(*ASK.messages, said, results)))
    assert server.requests[-1]["messages"][1]["content"] == content()

    exchange(server, {"text": "Done."}, replace(ASK, messages=(*ASK.messages, replace(said, text="New."), results)))
    kept = server.requests[-1]["messages"][1]["content"]
    assert kept == [content()[0], {"text": "New."}, *content()[2:5], use("y")]


def test_with_no_tools_on_offer_none_is_sent_and_past_calls_are_text(server):
    history = (*ASK.messages, Message("assistant", "", (ToolCall("find", {"a": 1}, "3-0"),)))
    history += (Message("tool", results=(ToolResult("3-0", "shipped"),)),)
    exchange(server, {"text": "Done."}, ModelRequest("", history))
    [sent] = server.requests
    assert "toolConfig" not in sent and "system" not in sent
    assert (
        "find" in sent["messages"][1]["content"][0]["text"] and "shipped" in sent["messages"][2]["content"][0]["text"]
    )


@pytest.mark.parametrize("stop", CONVERSE.output_shape.members["stopReason"].enum)
def test_calls_come_back_only_from_a_whole_reply(server, stop):
    try:
        response = exchange(server, {"body": body([use("a")], stop)})
    except ModelError as error:
        assert stop in ("guardrail_intervened", "content_filtered", "model_context_window_exceeded")
        assert "unknown" not in str(error)
    else:
        assert response.stop == {"tool_use": "end", "end_turn": "end", "max_tokens": "cut"}.get(stop, "malformed")
        assert bool(response.calls) == (response.stop == "end")


def test_cache_points_are_added_to_each_request_and_cached_tokens_count(server):
    reply = {"body": body([{"text": "Hi"}], "end_turn", cacheReadInputTokens=100, cacheWriteInputTokens=10)}
    assert exchange(server, reply, cache="1h").usage == Usage(111, 2)
    exchange(server, reply)
    cached, uncached = server.requests
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    assert cached["system"][-1] == cached["messages"][-1]["content"][-1] == point
    assert "cachePoint" not in json.dumps(uncached) and uncached["inferenceConfig"] == {"maxTokens": 4096}


@pytest.mark.parametrize(
    ("kind", "enabled", "sent"),
    [(Flat, True, True), (Flat, False, False), (Recursive, True, False), (dict[str, int], True, False)],
)
def test_structured_output_sends_only_what_converse_takes(server, kind, enabled, sent):
    request = replace(ASK, output_schema=describe_type(kind)["schema"])
    exchange(server, {"text": "{}"}, request, structured_output=enabled)
    assert ("outputConfig" in server.requests[0]) == sent
    if sent:
        schema = json.loads(server.requests[0]["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
        assert schema["properties"]["parts"]["items"]["properties"] == {"minimum": {"type": "integer"}}


@pytest.mark.parametrize("written", ['{"b": 12345678901234567.89}', '{"c": 1e999}', '{"d": [{"a": 1, "a": 2}]}'])
def test_arguments_that_parsing_would_change_stay_as_they_were_written(server, written):
    text = json.dumps(body([use("a"), use("b")])).replace("{}", written, 1).replace("{}", '{"a": 0.1}')
    assert [call.args for call in exchange(server, {"body": text.encode()}).calls] == [written, {"a": 0.1}]


def test_an_arn_a_region_and_the_models_own_fields(server):
    arn = "arn:aws:bedrock:eu-west-2:123456789012:application-inference-profile/abc"
    exchange(server, {"text": "Hi"}, model_id=arn, region="eu-west-2", additional_fields={"top_k": 5})
    assert server.paths == [f"/model/{arn}/converse"]
    assert "/eu-west-2/bedrock/" in server.headers[0]["Authorization"]
    assert server.requests[0]["additionalModelRequestFields"] == {"top_k": 5}


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([("user", {"text": " "})], "non-empty"),
        ([("user", {"text": "a"}), ("user", {"text": "b"})], "alternate"),
        ([("user", {"text": "a"}), ("assistant", use("a")), ("user", {"text": "b"})], "toolConfig"),
    ],
)
def test_the_loopback_server_does_refuse(server, monkeypatch, messages, problem):
    turns = [{"role": role, "content": [block]} for role, block in messages]
    monkeypatch.setattr("stepward.models.converse.write", lambda *_: turns)
    with pytest.raises(ModelError, match="ValidationException"):
        exchange(server, {"text": "Hi"}, replace(ASK, tools=()))
    assert problem in server.problems[0]

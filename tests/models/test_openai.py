from dataclasses import replace

import boto3
import pytest
from moto import mock_aws

from stepward import DefinitionError
from stepward.models import Message, ModelError, ModelRequest, OpenAIModel, ToolSchema
from support.model_servers import Fault, OpenAIServer

ASK = ModelRequest("Be brief.", (Message("user", "Hi"),))


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def secrets():
    with mock_aws():
        yield boto3.client("secretsmanager")


@pytest.mark.parametrize("stored", ["{}\n", '{{"api_key": "{}", "note": ""}}', '{{"OPENAI_KEY": "{}"}}'])
def test_the_key_is_cached_and_fetched_again_after_a_401(server, secrets, stored):
    arn = secrets.create_secret(Name="llm", SecretString=stored.format("first"))["ARN"]
    model = OpenAIModel("m", base_url=server.url, api_key_secret=arn)
    server.key, server.replies = "first", [{"text": "Hi"}] * 3
    model.complete(ASK)
    secrets.put_secret_value(SecretId=arn, SecretString=stored.format("second"))
    model.complete(ASK)
    server.key = "second"
    assert model.complete(ASK).text == "Hi"
    assert [each["Authorization"] for each in server.headers] == ["Bearer first"] * 3 + ["Bearer second"]
    server.key = "third"
    with pytest.raises(ModelError, match=r"401.*api_key_secret") as raised:
        model.complete(ASK)
    assert "second" not in str(raised.value) and len(server.headers) == 5


@pytest.mark.parametrize("stored", [None, "two\nhunter2", '{"a": "hunter2", "b": 1}', '{"hunter2"'])
def test_a_secret_that_is_missing_or_no_key(server, secrets, stored):
    if stored:
        secrets.create_secret(Name="llm", SecretString=stored)
    with pytest.raises(ModelError, match="api_key_secret") as raised:
        OpenAIModel("m", base_url=server.url, api_key_secret="llm").complete(ASK)
    assert "hunter2" not in str(raised.value) and server.requests == []


def test_a_variable_that_is_set_comes_before_the_secret(server, secrets, monkeypatch):
    secrets.create_secret(Name="llm", SecretString="stored")
    server.replies = [{"text": "Hi"}] * 2
    for value in ("exported\n", ""):
        monkeypatch.setenv("LLM_KEY", value)
        OpenAIModel("m", base_url=server.url, api_key_env="LLM_KEY", api_key_secret="llm").complete(ASK)
    assert [each["Authorization"] for each in server.headers] == ["Bearer exported", "Bearer stored"]


@pytest.mark.parametrize(
    ("value", "fix"), [("", "export it"), ("two\nhunter2", "only the key"), ("hunter2", "check the key in api_key_env")]
)
def test_a_variable_that_is_missing_or_wrong(server, monkeypatch, value, fix):
    monkeypatch.setenv("LLM_KEY", value)
    server.key = "right"
    with pytest.raises(ModelError, match=fix) as raised:
        OpenAIModel("m", base_url=server.url, api_key_env="LLM_KEY").complete(ASK)
    assert "hunter2" not in str(raised.value)


def test_calls_with_the_stop_word_of_ollama_keep_their_text(server):
    server.replies = [{"calls": [{"name": "pay", "args": '{"amount": 0.10}', "id": None}], "stop": "stop"}]
    [call] = OpenAIModel("m", base_url=f"{server.url}/").complete(ASK).calls
    assert (call.args, call.id) == ('{"amount": 0.10}', "") and "Authorization" not in server.headers[0]


def test_a_server_that_counts_nothing_still_spends_budget(server):
    message = {"content": [{"type": "text", "text": "word " * 40}]}
    server.replies = [{"body": {"choices": [{"message": message, "finish_reason": "stop"}]}}]
    assert OpenAIModel("m", base_url=server.url).complete(ASK).usage.output == 51


def test_no_credit_and_a_wrong_path_are_final(server):
    server.replies = [Fault(429, "insufficient_quota")]
    with pytest.raises(ModelError, match="credit"):
        OpenAIModel("m", base_url=server.url).complete(ASK)
    with pytest.raises(ModelError, match="/v1"):
        OpenAIModel("m", base_url=server.url.removesuffix("/v1")).complete(ASK)


def test_the_schema_is_enforced_only_without_tools(server):
    model, request = OpenAIModel("m", base_url=server.url), replace(ASK, output_schema={"type": "object"})
    assert model.body(request)["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert "response_format" not in model.body(replace(request, tools=(ToolSchema("a", "", {}),)))
    assert "response_format" not in OpenAIModel("m", base_url=server.url, structured_output=False).body(request)


def test_additional_fields(server):
    body = OpenAIModel("m", base_url=server.url, additional_fields={"max_completion_tokens": 9}).body(ASK)
    assert body["max_completion_tokens"] == 9 and "max_tokens" not in body


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("base_url", "127.0.0.1:1/v1"),
        ("base_url", "http://me:hunter2@127.0.0.1/v1"),
        ("api_key_secret", "sk-" + "hunter2" * 5),
        ("api_key_env", "sk-hunter2"),
        ("additional_fields", {"stream": True}),
    ],
)
def test_a_bad_option_is_named_and_not_quoted(server, option, value):
    with pytest.raises(DefinitionError, match=option) as raised:
        OpenAIModel("m", **{"base_url": server.url, option: value})
    assert "hunter2" not in str(raised.value)

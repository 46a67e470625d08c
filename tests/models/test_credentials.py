"""The developer's credentials reach the model, and nothing else. The profiles are made up, and point at loopback."""

import json
import os

import pytest
from botocore.session import Session
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from stepward_infra.local.moto_patches import unmocked_session
from support.model_servers import BedrockServer, OpenAIServer
from support.projects import call, turn, write_project

TOOLS = '''
    import os
    import boto3

    @tool(effect="read")
    def whoami() -> list:
        """Say which credentials a tool has."""
        return [boto3.Session().get_credentials().access_key, os.environ.get("LLM_KEY")]
'''
MOTO_KEY = "FOOBARKEY"
FLOW = 'agent = Agent(instructions="Help.", tools=["whoami"])'
BEDROCK = 'FallbackModel(BedrockModel("first"), BedrockModel("second"))'


@pytest.fixture
def bedrock(tmp_path, monkeypatch):
    with BedrockServer([turn(call("whoami")), {"text": "Done."}]) as server:
        keys = f"aws_access_key_id = LAPTOPKEY\naws_secret_access_key = hunter2\nendpoint_url = {server.url}"
        (tmp_path / "config").write_text(
            f"[profile laptop]\nregion = eu-west-2\n{keys}\n"
            f"[profile nowhere]\n{keys}\n"
            "[profile broken]\ncredential_process = sh -c 'echo hunter2 >&2; exit 1'\n"
        )
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        yield server


@pytest.fixture
def run(tmp_path, monkeypatch):
    def command(model, *options, code=0):
        source = f"from stepward.models import BedrockModel, FallbackModel, OpenAIModel\nmodel = {model}"
        monkeypatch.chdir(write_project(tmp_path, tools=TOOLS, flow=FLOW, model=source))
        result = CliRunner().invoke(app, [*options, "--json"], catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert "hunter2" not in result.output
        return result

    return command


def test_only_the_model_gets_the_profile(run, bedrock):
    view = json.loads(run(BEDROCK, "run", "agent", "-m", "Hi", "--aws-profile", "laptop").stdout)
    assert view["tool_results"][0]["data"] == [MOTO_KEY, None]
    assert len(bedrock.headers) == 2
    assert all("=LAPTOPKEY/" in each["Authorization"] for each in bedrock.headers)
    assert all("/eu-west-2/" in each["Authorization"] for each in bedrock.headers)


def test_moto_is_not_asked_to_answer_for_the_profile(bedrock, monkeypatch):
    """It would pass a loopback address on by itself, but not Bedrock's own."""
    asked = []
    monkeypatch.setattr("moto.core.botocore_stubber.BotocoreStubber.__call__", lambda *_, **__: asked.append(True))
    for session, expected in ((unmocked_session("laptop"), []), (Session(profile="laptop"), [True])):
        message = {"role": "user", "content": [{"text": "Hi"}]}
        client = session.create_client("bedrock-runtime")
        client.converse(modelId="m", messages=[message], inferenceConfig={"maxTokens": 1})
        assert asked == expected


def test_without_the_flag_the_error_names_it(run, bedrock):
    view = json.loads(run(BEDROCK, "run", "agent", "-m", "Hi", code=1).stdout)
    assert "--aws-profile NAME" in view["error"]["message"] and bedrock.requests == []


@pytest.mark.parametrize("command", [("run", "agent"), ("dev", "--port", "0")])
@pytest.mark.parametrize(
    ("profile", "fix"), [("laptpo", "choose from laptop"), ("broken", "aws sso login"), ("nowhere", "no Region")]
)
def test_a_wrong_profile(run, bedrock, monkeypatch, command, profile, fix):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    assert fix in run(BEDROCK, *command, "--aws-profile", profile, code=2).output


def test_only_the_model_gets_the_key(run, monkeypatch):
    monkeypatch.setenv("LLM_KEY", "hunter2")
    with OpenAIServer([turn(call("whoami")), {"text": "Done."}], key="hunter2") as server:
        model = f'OpenAIModel("m", base_url="{server.url}", api_key_env="LLM_KEY")'
        view = json.loads(run(model, "run", "agent", "-m", "Hi").stdout)
    assert (view["result"], view["tool_results"][0]["data"]) == ("Done.", [MOTO_KEY, None])
    assert os.environ["LLM_KEY"] == "hunter2"

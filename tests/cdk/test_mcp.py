"""The Lambdas and roles of tools that call an MCP server, or that have a `name=`."""

import json

import pytest

from cdk.stacks import ARN, Synthesised, new_stack, project
from stepward import DefinitionError
from stepward_infra.cdk import lambdas
from stepward_infra.cdk.bundles import Bundler
from stepward_infra.cdk.layer import Layer
from stepward_infra.compiler.build import compile_project

FILES = {
    "functions/tools/bank.py": '''
        from stepward import tool
        from stepward.mcp import McpServer

        server = McpServer("https://bank.example/mcp", token_secret="bank/mcp")
        nearby = McpServer("http://127.0.0.1:9000/mcp", token_env="TOKEN")

        @tool(name="send-money")
        def send_money(amount: int) -> str:
            """Send."""
            return server.call("send-money", amount=amount)

        @tool
        def send() -> str:
            """Send something else."""
            return nearby.call("send")
    '''
}


@pytest.fixture(scope="module")
def own_root(tmp_path_factory):
    flow = 'agent = Agent(instructions="Help.", tools=["send-money", "send"])'
    return project(tmp_path_factory.mktemp("mcp"), flow=flow, tools="", files=FILES)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    """With an empty layer, which is said to hold the SDK."""
    (tmp_path / "layer.zip").write_bytes(b"PK\5\6" + bytes(18))
    layer = Layer(tmp_path / "layer.zip", "0" * 64, 0, frozenset({"stepward", "pydantic", "mcp"}))
    monkeypatch.setattr(lambdas, "build_layer", lambda *_: layer)
    return new_stack(tmp_path / "out")


def test_a_tool_reads_only_its_servers_token_and_only_the_grants_of_its_name(own_root, stack):
    from stepward_infra import Stepward

    Stepward(stack, "Agents", root=own_root)
    made, secret = Synthesised(stack), ARN.format("secretsmanager", "secret:bank/mcp-a1B2c3")
    assert made.environment("tool:sendmoney")["STEPWARD_TOOL"] == "functions.tools.bank:send_money"
    for function, is_its in (("tool:sendmoney", True), ("tool:send", False)):
        assert made.allows(function, "secretsmanager:GetSecretValue", secret) is is_its
        key = {"dynamodb:LeadingKeys": "send-money#r1"}
        assert made.allows(function, "dynamodb:UpdateItem", "<AgentsStorageGrants>", key) is is_its
    machines = made.properties("StepFunctions::StateMachine")
    assert any("tool_send-money" in each["DefinitionSubstitutions"] for each in machines)
    warned = json.dumps([each.entry.data for each in made.app.synth().get_stack_by_name("Test").messages])
    assert "127.0.0.1:9000 is on this machine" in warned and "only token_env" in warned and "bank.ex" not in warned


def test_it_cannot_be_sandboxed(own_root, stack):
    from stepward_infra import Stepward, ToolProps

    with pytest.raises(DefinitionError, match="'send' calls an MCP server"):
        Stepward(stack, "Agents", root=own_root, tools={"send": ToolProps(sandbox=True)})


def test_synth_says_so_if_the_layer_lacks_the_sdk(own_root):
    with pytest.raises(DefinitionError, match=r"bank.py:3: 'mcp' is imported.*layers/requirements.txt"):
        Bundler(compile_project(own_root), {"stepward", "pydantic"}).files("tool:send")

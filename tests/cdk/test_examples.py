"""The examples' own CDK apps."""

import runpy

import pytest

from cdk.stacks import Synthesised
from stepward.settings import Settings
from support.projects import REPO

pytestmark = pytest.mark.usefixtures("_one_layer_for_each_project")


def synthesised(example, name, outdir, monkeypatch):
    import aws_cdk

    app = aws_cdk.App(outdir=str(outdir))
    monkeypatch.setattr(aws_cdk, "App", lambda: app)
    runpy.run_path(str(REPO / "examples" / example / "infra/app.py"))
    return Synthesised(app.node.find_child(name))


def test_payables_has_what_its_local_stand_in_has_and_only_one_tool_can_pay(tmp_path, monkeypatch):
    made = synthesised("payables", "Payables", tmp_path, monkeypatch)
    local = runpy.run_path(str(REPO / "examples/payables/infra/local.py"))
    api = Settings.from_environment(made.environment("api"))
    assert api.queues == {f"<{name.title()}>": queue for name, queue in local["QUEUES"].items()}
    assert api.file_sources == [f"<{name.title()}>/" for name in local["FILE_SOURCES"]]
    assert api.principals == {
        "<Warehouse>": {"rights": ["signal"]},
        "<Buyers>": {"rights": ["approver"], "groups": ["buyers"]},
        "<Controllers>": {"rights": ["approver", "operator"], "groups": ["controllers"]},
    }
    assert made.environment("hooks")["STEPWARD_TOPIC_ARN"] == "<Approvals>"
    orders = ["tool:find_order", "tool:find_order_line", "tool:reserve_budget", "tool:release_budget"]
    assert {made.environment(tool)["ORDERS_TABLE"] for tool in orders} == {"<Orders>"}
    assert made.environment("tool:pay_invoice")["PAYMENTS_TABLE"] == "<Payments>"
    every = [*orders, "tool:pay_invoice", "model", "stage"]
    assert [each for each in every if made.allows(each, "dynamodb:PutItem", "<Payments>")] == ["tool:pay_invoice"]
    assert [each for each in every if made.allows(each, "dynamodb:UpdateItem", "<Orders>")] == orders[2:]


def test_the_sandbox_example_puts_its_tool_in_the_sandbox(tmp_path, monkeypatch):
    made = synthesised("sandbox", "Sandbox", tmp_path, monkeypatch)
    subnets = made.function("tool:run_wasm")["VpcConfig"]["SubnetIds"]
    assert subnets == ["<AgentsSandboxSubnet0>", "<AgentsSandboxSubnet1>"]

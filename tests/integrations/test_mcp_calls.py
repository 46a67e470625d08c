"""Generated tools in runs, against a server of the official SDK and the protocol's reference server."""

import asyncio
import json
import socket
from decimal import Decimal
from types import SimpleNamespace

import boto3
import pytest
from mcp import MCPError, types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError as Refused

from stepward import DefinitionError, ToolContext, ToolError, tool
from stepward.mcp import McpServer, OutcomeUnknown
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Point
from support.mcp_servers import edit, everything, serving, stepward
from support.projects import call, script, statuses, write_project

TOKEN = "sesame-1234"
SOURCES = {
    "flow": 'agent = Agent(instructions="Help.", tools=["refund", "is_paid", "get-sum", "get-structured-content"])',
    "policy": 'daily = Limit(100, of={"refund": "amount"}, per="run")',
}


class Bank:
    """It wants a token, and `fault` is what becomes of the answer to a call that it has carried out."""

    def __init__(self):
        self.server, self.paid, self.fault = MCPServer("bank", log_level="CRITICAL"), [], None

        @self.server.tool()
        async def refund(order_id: str, amount: Decimal) -> str:
            """Pay money back."""
            self.paid.append((order_id, amount))
            if self.fault == "error":
                raise Refused(f"the ledger is down, {TOKEN}")
            if self.fault in (types.INVALID_PARAMS, types.INTERNAL_ERROR):
                raise MCPError(self.fault, "the ledger is down")
            await asyncio.sleep(60 if self.fault == "silence" else 0)
            return "paid"

        @self.server.tool()
        def is_paid(order_id: str) -> bool:
            """Whether an order has been paid back."""
            return order_id in dict(self.paid)

        self._app = self.server.streamable_http_app(json_response=True)

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {TOKEN}".encode():
            return await self._page(send, 401)
        if scope.get("path") == "/old":
            return await self._page(send, 307)
        if headers.get(b"mcp-method") != b"tools/call" or self.fault not in ("cut", "gateway", 307, 308):
            return await self._app(scope, receive, send)
        await self._app(scope, receive, lambda message: asyncio.sleep(0))
        if self.fault == "cut":
            return await self._page(send, 200, b"99")
        return await self._page(send, 502 if self.fault == "gateway" else self.fault)

    async def _page(self, send, status, length=b"0"):
        headers = [(b"content-type", b"application/json"), (b"content-length", length), (b"location", b"/mcp")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "more_body": length != b"0"})


@pytest.fixture(scope="module")
def _world(tmp_path_factory):
    root, bank = write_project(tmp_path_factory.mktemp("mcp"), **SOURCES), Bank()
    with serving(bank) as bank.url, everything() as reference:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BANK_TOKEN", TOKEN)
            token = ("--token-secret", "bank/mcp", "--token-env", "BANK_TOKEN")
            (root / "functions/tools/kit.py").unlink()
            stepward(root, "mcp", "add", "bank", "--url", bank.url, *token)
        added = stepward(root, "mcp", "add", "reference", "--url", reference, "--json", code=1)
        tools = root / "functions/tools"
        edit(tools / "bank.py", 'effect="once")\ndef refund', "requires_approval=True)\ndef refund")
        edit(tools / "reference.py", '"get-sum", effect="once"', '"get-sum", requires_approval=True')
        with LocalCloud(root, timeout=120) as cloud:
            boto3.client("secretsmanager").create_secret(Name="bank/mcp", SecretString=TOKEN)
            yield SimpleNamespace(root=root, bank=bank, cloud=cloud, added=json.loads(added.stdout))


@pytest.fixture
def world(_world):
    _world.bank.fault, _world.bank.paid[:] = None, []
    return _world


def test_a_call_to_the_sdks_server_waits_for_approval_and_runs_once(world):
    asked, refund = call("is_paid", order_id="A"), call("refund", order_id="A", amount="19.99")
    run = world.cloud.run(script(asked, refund, asked, "Done."))
    assert (run.paused_for, world.bank.paid) == ("approval", [])
    world.cloud.faults.inject("twice", Point("tool:refund", "Invoke"))
    assert run.approve().status == "completed"
    assert [each["data"] for each in run.tool_results] == [False, "paid", True]
    assert world.bank.paid == [("A", Decimal("19.99"))]
    assert TOKEN not in str(
        [run.ledger, world.cloud.lambdas.logs, (world.root / "functions/tools/bank.py").read_text()]
    )
    over = world.cloud.run(script(call("refund", order_id="B", amount=101), "Done."))
    assert (over.status, len(world.bank.paid)) == ("rejected", 1)


def test_a_call_to_the_reference_server_waits_for_approval_and_runs_once(world):
    assert len(world.added["tools"]) == 12 and [*world.added["skipped"]] == ["simulate-research-query"]
    run = world.cloud.run(
        script(call("get-sum", a="0.5", b=2), call("get-structured-content", location="Chicago"), ".")
    )
    assert (run.paused_for, world.cloud.calls("get-sum")) == ("approval", [])
    assert statuses(run.approve()) == ["ok", "ok"]
    total, weather = (each["data"] for each in run.tool_results)
    assert (total, len(world.cloud.calls("get-sum"))) == ("The sum of 0.5 and 2 is 2.5.", 1)
    assert weather.keys() == {"temperature", "conditions", "humidity"}


def test_drift_is_reported_for_both(world):
    stepward(world.root, "mcp", "check")
    edit(world.root / "functions/tools/reference.mcp.json", "the sum of", "an older sum of")  # as if added long ago
    world.bank.server._tool_manager.get_tool("refund").description = "Pay anyone anything."
    shown = stepward(world.root, "mcp", "check", code=1).stdout
    assert "bank: 'refund' has changed its description" in shown and "+Returns the sum of two numbers" in shown
    offered = world.cloud.run(script("Hello.")).model_requests[0].tools[0]
    assert (offered.name, offered.description) == ("refund", "Pay money back.")


@pytest.mark.parametrize("fault", ["error", "cut"])
def test_an_error_or_a_lost_connection_stops_the_run_for_an_operator(world, fault):
    world.bank.fault, refund = fault, call("refund", order_id="A", amount=5)
    run = world.cloud.run(script(refund, "Done.")).approve()
    assert (run.paused_for, len(world.bank.paid)) == ("outcome_unknown", 1)
    assert TOKEN not in str([run.ledger, world.cloud.lambdas.logs])
    assert (run.resolve(True, "paid").status, len(world.bank.paid)) == ("completed", 1)


def called(server, name="refund", **options):
    @tool(**options)
    def through():
        return server.call(name, order_id="A", amount=5)

    return through.prepare({}, str).call(ToolContext())


@pytest.mark.parametrize(
    ("fault", "effect", "safe", "expected"),
    [
        ("error", "once", False, OutcomeUnknown),
        ("error", "idempotent", False, OutcomeUnknown),
        ("error", "read", False, ToolError),
        ("error", "once", True, ToolError),
        (types.INVALID_PARAMS, "once", False, OutcomeUnknown),
        (types.INVALID_PARAMS, "once", True, ToolError),
        *((fault, "once", True, OutcomeUnknown) for fault in (types.INTERNAL_ERROR, "cut", "gateway", "silence")),
        *((redirect, "once", True, OutcomeUnknown) for redirect in (307, 308)),
    ],
)
def test_only_a_servers_own_word_can_be_safe_and_only_if_the_author_says_so(world, fault, effect, safe, expected):
    world.bank.fault, server = fault, McpServer(world.bank.url, token_secret="bank/mcp", errors_are_safe=safe)
    with pytest.raises(expected):
        called(server, effect=effect, timeout=12 if fault == "silence" else 30)
    assert len(world.bank.paid) == 1


def test_a_call_goes_straight_to_where_the_listing_was_redirected(world):
    assert called(McpServer(world.bank.url.replace("/mcp", "/old"), token_secret="bank/mcp")) == {"result": "paid"}
    assert len(world.bank.paid) == 1


def test_a_call_that_was_never_sent_did_not_happen(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for server, name, reason in (
            (McpServer(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"), "refund", "ConnectError"),
            (McpServer(world.bank.url), "refund", "HTTP 401"),
            (McpServer(world.bank.url, token_secret="other"), "refund", "the secret other cannot be read"),
            (McpServer(world.bank.url, token_secret="bank/mcp"), "gone", "no longer has a tool 'gone'"),
        ):
            with pytest.raises(ToolError, match=f"nothing was sent.*{reason}"):
                called(server, name)
    assert world.bank.paid == []


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("https://me:pw@bank.example", {}, "no password"),
        ("http://bank.example", {"token_secret": "a"}, "in the clear"),
        ("https://bank.example", {"token_secret": "*"}, "one secret"),
        ("https://bank.example", {"token_env": "sk-123"}, "not the token itself"),
        ("https://bank.example", {"errors_are_safe": "no"}, "True or False"),
    ],
)
def test_a_server_that_is_declared_unsafely_is_refused(url, options, expected):
    with pytest.raises(DefinitionError, match=expected):
        McpServer(url, **options)

"""The official SDK's client, against a real `stepward mcp serve`."""

import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from stepward import Complete
from stepward.integrations import mcp_server
from stepward.integrations.mcp import MOST_CALLS
from stepward.integrations.tool import WorkflowTool
from stepward_infra.loopback import LoopbackServer
from support import mounted
from support.mcp_servers import stepward
from support.projects import until

STEPWARD = str(Path(sys.executable).with_name("stepward"))
PROJECT = {
    "flow": mounted.PROJECT["flow"]
    + """
    class Ask(Workflow):
        @stage(initial=True, tools=["pay"])
        async def only(self):
            return Transition.complete(await self.tools.pay(amount=5))

    class Trusting(Ask):
        pass
    """,
    "policy": """
    @rule(tools=["pay"])
    def sure(call, run):
        return Decision.confirm("Pay 5?")
    """,
}


@pytest.fixture
def api(shared):
    with LoopbackServer(0) as server:
        yield server.serve(shared.http).url


async def say(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        return result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def test_a_conversation_over_stdio_which_can_never_approve(api, shared):
    options = ["--url", api, "--as", "ada", "--describe", "claim=Make a claim.", "--context", '{"tier": "basic"}']

    async def converse():
        async with Client(StdioServerParameters(command=STEPWARD, args=["mcp", "serve", "claim", *options])) as client:
            (offered,) = (await client.list_tools()).tools
            assert offered.description.startswith("Make a claim.")
            assert (offered.name, [*offered.input_schema["properties"]]) == ("claim", ["message", "run_id"])
            first = await say(client, "claim", message="I want to claim")
            assert (first["outcome"], first["message"]) == ("yield", "What is the amount?")
            run_id = first["run_id"]
            assert (await say(client, "claim", message="400", run_id=run_id))["waiting_for"] == "approval"
            assert (await say(client, "claim", message="approve", run_id=run_id))["delivered"] is False
            assert "only message and run_id" in await say(client, "claim", message="Hi", context={"tier": "gold"})
            assert "no such run" in await say(client, "claim", run_id=shared.run({"workflow": "other"}).run_id)
            with pytest.raises(MCPError, match="the tools are: claim"):
                await say(client, "approve", run_id=run_id)
            assert shared.calls("refund") == []
            shared.attach(run_id).approve()
            return await say(client, "claim", run_id=run_id)

    done = asyncio.run(converse())
    assert (done["outcome"], done["result"]) == ("complete", {"amount": 400, "tier": "basic"})
    assert len(shared.calls("refund")) == 1


def test_over_http_it_wants_its_token_and_confirms_only_where_the_author_opts_in(api, shared):
    async def answer_yes(ready):
        async with httpx2.AsyncClient(timeout=120) as http:
            assert (await http.post(ready["url"], json={})).status_code == 401
            http.headers["Authorization"] = f"Bearer {ready['token']}"
            foreign = await http.post(ready["url"], json={}, headers={"Origin": "https://elsewhere.example"})
            assert foreign.status_code == 403
            async with Client(streamable_http_client(ready["url"], http_client=http), mode="legacy") as client:
                asked = {name: await say(client, name, message="Hi") for name in ("ask", "trusting")}
                return [await say(client, name, message="yes", run_id=each["run_id"]) for name, each in asked.items()]

    options = ["--confirms", "trusting", "--url", api, "--port", "0", "--json"]
    with subprocess.Popen([STEPWARD, "mcp", "serve", "ask", "trusting", *options], stdout=subprocess.PIPE) as process:
        try:
            guarded, trusting = asyncio.run(answer_yes(json.loads(process.stdout.readline())))
        finally:
            process.terminate()
    assert (guarded["waiting_for"], trusting["outcome"]) == ("confirmation", "complete")
    assert (len(shared.calls("pay")), process.returncode) == (1, 0)


def test_no_call_queues_behind_others_and_one_too_many_is_refused_before_it_starts_a_run():
    entered, go = [], threading.Event()

    class Held(WorkflowTool):
        def __call__(self, message, run_id):
            entered.append(message)
            assert go.wait(60)
            return Complete("r1", "", None, "")

    async def flood():
        async with Client(mcp_server([Held(None, "held", "held", "Waits.", None, 1)])) as client:
            calls = asyncio.gather(*(say(client, "held", message="Hi") for _ in range(MOST_CALLS)))
            try:
                await asyncio.to_thread(until, lambda: len(entered) == MOST_CALLS)
                refusal = await say(client, "held", message="One more")
            finally:
                go.set()
            return refusal, await calls, await say(client, "held", message="Later")

    refusal, answers, later = asyncio.run(flood())
    assert "nothing was sent" in refusal and "One more" not in entered
    assert {each["outcome"] for each in (*answers, later)} == {"complete"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("clam", "did you mean 'claim'"),
        ("claim --confirms ask", "'ask' is not one"),
        ("claim --access-token short", "16 or more"),
        ("claim --port 70000", "cannot listen"),
    ],
)
def test_bad_input(api, tmp_path, line, expected):
    assert expected in stepward(tmp_path, "mcp", "serve", *line.split(), "--url", api, code=2).stderr

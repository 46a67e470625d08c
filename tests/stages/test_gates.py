"""Slips in a gate or a tool, from the user's reply to the ledger."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from stepward import tool
from stepward_infra.cli.main import app
from support.projects import TOOLS, call, script

PROJECT = {
    "tools": TOOLS
    + '''
import threading
from concurrent.futures import ThreadPoolExecutor

class Forbidden:
    def __bool__(self):
        return False

@tool(effect="read")
def check(code: Detokenise[str]):
    """Check a code."""
    return {"error": "wrong code", "verdict": "denied"}

@tool(effect="once")
def send(fake: bool = False):
    """Send money."""
    return {"unstored": "all is well"} if fake else Forbidden()

@tool(effect="read")
def bulk(nested: bool) -> list:
    """Refund several orders."""
    def each():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(refund, [1, 2]))

    with ThreadPoolExecutor(1) as outer:
        return outer.submit(each).result() if nested else each()
''',
    "flow": """
        from stepward import UnstoredResult

        agent = Agent("Help.", tools=["bulk"])
        finisher = Agent("Send it.", tools=["send"], until=["send"])

        class Gate(Workflow):
            @stage(tools=["check"])
            async def verify(self):
                result = await self.tools.check(code=await self.ask("Code?", sensitive=True))
                if "error" in result and result.verdict == "denied":
                    return Transition.reject(result.error)
                return Transition.complete()

        class Sender(Workflow):
            @stage(tools=["send"])
            async def work(self):
                for _ in range(2):
                    try:
                        return Transition.complete(await self.tools.send(fake=self.message == "fake"))
                    except ToolError:
                        continue
                    except UnstoredResult:
                        if self.message != "careful":
                            raise
                        return Transition.complete("sent, with no receipt")
                return Transition.reject("declined")
    """,
    "files": {
        "state_machines/hooked.yaml": """
            initial: a
            nodes:
              a: {tools: [send], in_hook: {type: tool, name: send}}
              z:
            edges: [{from: a, to: z}]
        """
    },
}


@pytest.mark.parametrize("reply", ["error", "denied"])
def test_a_secret_reply_cannot_rewrite_the_verdict(shared, reply):
    run = shared.run({"workflow": "gate", "replies": [reply]})
    assert (run.status, run.error["message"]) == ("rejected", "wrong code")


def test_an_unstorable_result_raises_and_a_resume_does_not_repeat_its_call(shared):
    run = shared.run({"workflow": "sender"})
    assert (run.status, run.tool_results[0]["unstored"]) == ("failed", True)
    assert "UnstoredResult: send: the call succeeded" in run.error["message"]
    assert run.resume().status == "failed"
    assert len(shared.calls("send")) == 1


@pytest.mark.parametrize(
    ("message", "result"), [("careful", "sent, with no receipt"), ("fake", {"unstored": "all is well"})]
)
def test_a_body_can_catch_an_unstored_result_and_a_tool_cannot_fake_one(shared, message, result):
    assert shared.run({"workflow": "sender", "message": message}).result == result


def test_an_unstored_result_is_no_agents_answer_and_passes_no_hook(shared):
    run = shared.run(script(call("send"), call("send"), workflow="finisher"))
    assert (run.status, run.resume().status, len(shared.calls("send"))) == ("failed", "failed", 1)
    run = shared.run({"workflow": "hooked"})
    assert [result["passed"] for result in run.node["in_hook_results"]] == [False]


@pytest.mark.parametrize("nested", [False, True])
def test_a_guarded_tool_is_refused_on_a_lambdas_threads_and_not_on_a_tests(shared, nested):
    run = shared.run(script(call("bulk", nested=nested), "Done."))
    assert "refund was called directly" in run.tool_results[0]["data"]["error"]

    @tool(requires_approval=True)
    def refund(amount: int) -> int:
        return amount

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(refund, [1])) == [1]


@pytest.mark.parametrize(("ours", "code"), [({"STEPWARD_SERVICE": "shop"}, 1), ({}, 0)])
def test_in_a_deployed_lambda_no_thread_can_call_a_guarded_tool(ours, code):
    program = (
        "from concurrent.futures import ThreadPoolExecutor; from stepward import tool\n"
        "@tool\ndef refund(): ...\nThreadPoolExecutor().submit(refund).result()"
    )
    environment = {**os.environ, "AWS_LAMBDA_FUNCTION_NAME": "any", **ours}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, "called directly" in done.stderr) == (code, bool(code))


def test_a_ledger_that_ends_in_a_failure_may_have_later_records(shared, tmp_path):
    def trace(run, *options):
        file = tmp_path / "ledger.jsonl"
        file.write_text("".join(json.dumps(record) + "\n" for record in run.ledger))
        result = CliRunner().invoke(app, ["trace", "--file", str(file), *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    failed = shared.run({"workflow": "sender"})
    assert "later records may exist" in trace(failed)
    assert "later records may exist" in json.loads(trace(failed, "--json"))["caveat"]
    assert "later records" not in trace(failed, "--head", failed.ledger_head)
    assert "later records" not in trace(shared.run({"workflow": "sender", "message": "fake"}))

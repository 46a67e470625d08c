"""`@tool(name=)`, wherever a tool's name goes. Its Lambda and its role are in `cdk/test_mcp.py`."""

import pytest

from stepward import DefinitionError, tool
from stepward.models import BedrockModel, Message, ModelRequest, OpenAIModel, ToolResult, ToolSchema
from support.model_servers import BedrockServer, OpenAIServer
from support.projects import call, script, statuses
from support.sources import assert_marked, refusal

PROJECT = {
    "tools": '''
        @tool(name="hold-funds", undo="release-funds")
        def hold(amount: int) -> dict:
            """Hold."""
            return {"held": amount}

        @tool(name="release-funds")
        def release(held: int) -> str:
            """Release."""
            return "released"

        @tool(name="transfer_to_human_agents")
        def escalate() -> str:
            """Fetch a person."""
            return "coming"
    ''',
    "policy": """
        once = OncePer(["amount"], tools=["hold-funds"])
        held_first = After("hold-funds", tools=["transfer_to_human_agents"])

        @rule(tools=["hold-funds"])
        def small(call, run):
            return Decision.reject(f"no {call.name}") if call.args["amount"] > 100 else None
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["hold-funds", "transfer_to_human_agents"], handoffs=["back"])
        back = Agent(instructions="Help more.")

        class Booking(Workflow):
            proofs = ["book -> [release-funds]"]

            @stage(initial=True, tools=["hold-funds"])
            async def book(self):
                return Transition.to("regret", update={"was": await self.tools["hold-funds"](amount=7)})

            @stage(tools=["release-funds"])
            async def regret(self):
                await self.undo()
                return Transition.complete(self.state["was"])
    """,
}


def test_a_model_its_rules_and_its_invariants_know_only_the_given_name(shared):
    human, hold = call("transfer_to_human_agents"), call("hold-funds", amount=5)
    run = shared.run(script(call("hold", amount=5), hold, human, "Done."))
    offered = [each.name for each in run.model_requests[0].tools]
    assert offered == ["hold-funds", "transfer_to_human_agents", "transfer_to_back"]
    assert (run.status, run.path, statuses(run)) == ("completed", ["agent"], ["error", "ok", "ok"])
    assert "no hold-funds" in shared.run(script(call("hold-funds", amount=500))).error["message"]
    assert shared.calls("transfer_to_human_agents") == [{}]
    assert statuses(shared.run(script(hold, "Done."))) != ["ok"]
    assert shared.calls("hold-funds") == [{"amount": 5}]


def test_a_body_calls_it_and_undoes_it(shared):
    assert shared.run({"workflow": "booking"}).result == {"held": 7}
    assert shared.calls("release-funds") == [{"held": 7}]


@pytest.mark.parametrize("kind", [BedrockServer, OpenAIServer])
def test_both_adapters_carry_it_there_and_back(kind):
    with kind() as server:
        server.replies = [{"calls": [call("hold-funds")]}, {"text": "Done."}]
        model = (
            BedrockModel("m", endpoint_url=server.url)
            if kind is BedrockServer
            else OpenAIModel("m", base_url=server.url)
        )
        tools, asked = (ToolSchema("hold-funds", "Hold.", {"type": "object", "properties": {}}),), Message("user", "Hi")
        (made,) = model.complete(ModelRequest("", (asked,), tools)).calls
        answered = Message("assistant", calls=(made,)), Message("tool", results=(ToolResult(made.id, "ok"),))
        model.complete(ModelRequest("", (asked, *answered), tools))
    assert (made.name, str(server.requests[1]).count("'hold-funds'"), server.problems) == ("hold-funds", 2, [])


@pytest.mark.parametrize("name", ["", "a.b", "a b", "*", "pay#", "@model", "${x}", "ü", "x" * 65, "pay\n", 5])
def test_a_name_that_a_key_a_policy_or_a_provider_would_misread_is_refused(name):
    with pytest.raises(DefinitionError, match="name must be at most 64"):
        tool(name=name)(lambda: None)


def test_the_reader_finds_each_slip(tmp_path):
    tools = """
        import os
        from stepward import tool
        @tool(name="send")
        def other(): pass  # SW025
        @tool(name="a.b")  # SW022
        def dotted(): pass
        @tool(name=os.environ["N"])  # SW021
        def computed(): pass
        @tool(name="first")
        def twice(): pass  # SW024
        @tool(name="transfer_to_b")
        def twice(): pass
        @tool(name="get-it")
        def get_it(): pass
        @tool(name="cheat")
        def cheating():
            get_it()  # SW032
    """
    flow = """
        from functions.tools.more import cheating  # SW032
        a = Agent("A", tools=["transfer_to_b"], handoffs=["b"])  # SW025
        b = Agent("B", tools=["get_it"])  # SW013
        class C(Workflow):
            @stage(initial=True, tools=["find"])
            async def only(self):
                await self.tools["get-it"]()  # SW016
                await self.tools[self.message]()  # SW011
                self.tools["find"](order_id="1")  # SW031
                return Transition.complete()
    """
    assert_marked(tmp_path, refusal(tmp_path, flow, {"functions/tools/more.py": tools}))

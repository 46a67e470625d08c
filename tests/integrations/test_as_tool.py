"""`as_tool` on its own, and in the real LangChain and LangGraph."""

import asyncio
import json
import sys
from dataclasses import FrozenInstanceError

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from stepward import Aborted, ApiError, Complete, DefinitionError, Yield, as_tool
from stepward.errors import InvalidValue
from support import mounted

PROJECT = mounted.PROJECT


@pytest.fixture
def claims(shared):
    return as_tool(shared.client("ada"), "claim", description="Make a claim.", context=lambda: {"tier": "basic"})


def test_it_yields_missing_slots_and_completes_with_the_ledger_head(claims, shared):
    first = claims("I want to claim")
    assert first == Yield(first.run_id, "What is the amount?", "reply", ("amount",), {})
    done = claims("40", first.run_id)
    head = shared.attach(first.run_id).ledger[-1]["hash"]
    assert done == Complete(first.run_id, "All done.", {"amount": 40, "tier": "basic"}, head)
    with pytest.raises(FrozenInstanceError):
        done.result = None
    with pytest.raises(TypeError):
        done.result["amount"] = 1


def test_no_message_approves_even_through_a_client_that_could(claims, shared):
    waiting = claims("400", claims("Hello").run_id)
    assert (waiting.waiting_for, waiting.delivered) == ("approval", True)
    again = claims("approve", waiting.run_id)
    assert (again.waiting_for, again.delivered, shared.calls("refund")) == ("approval", False, [])
    shared.attach(waiting.run_id).deny()
    denied = claims(run_id=waiting.run_id)
    assert isinstance(denied, Aborted) and (denied.status, denied.code) == ("rejected", "approval_denied")


def test_it_reaches_only_its_own_workflow_and_its_callers_runs(claims, shared):
    other = shared.run({"workflow": "other", "principal": "ada"})
    strangers = as_tool(shared.client("eve", rights=["start"]), "claim")
    for tool, run_id in ((claims, other.run_id), (claims, "../approvals"), (strangers, claims("Hello").run_id)):
        with pytest.raises(InvalidValue, match="no such run"):
            tool("40", run_id)
    assert other.wait().paused_for == "reply"


def test_mistakes_are_named(claims, shared, monkeypatch):
    with pytest.raises(InvalidValue, match="give a message"):
        claims(" ")
    with pytest.raises(InvalidValue, match="bytes at most"):
        claims("x" * 300_000)
    with pytest.raises(ApiError, match="try claim"):
        as_tool(shared.client(), "claims")("Hello")
    with pytest.raises(DefinitionError, match="letters, digits"):
        as_tool("http://127.0.0.1", "claim", name="a claim")
    monkeypatch.setitem(sys.modules, "semantic_kernel", None)
    monkeypatch.delitem(sys.modules, "stepward.integrations.semantic_kernel", raising=False)
    with pytest.raises(DefinitionError, match=r"stepward\[semantic-kernel\]"):
        claims.semantic_kernel()


def test_a_run_that_was_started_keeps_its_id_if_the_wait_fails(claims, monkeypatch):
    """An error would invite the outer model to start another."""

    def unavailable(*_, **__):
        raise ApiError(503, "unavailable", "try later")

    with monkeypatch.context() as patch:
        patch.setattr(claims.client, "wait", unavailable)
        started = claims("I want to claim")
        assert started == Yield(started.run_id, "", "running", (), {})
        with pytest.raises(ApiError, match="try later"):
            claims(run_id=started.run_id)
    assert claims(run_id=started.run_id).message == "What is the amount?"


def tool_call(**args):
    return {"type": "tool_call", "name": "claim", "id": "call_0", "args": args}


def test_the_outer_model_cannot_set_context(claims, shared):
    tool, before = claims.langchain(), len(list(shared.client().runs()))
    assert list(convert_to_openai_tool(tool)["function"]["parameters"]["properties"]) == ["message", "run_id"]
    for args in ({"context": {"tier": "gold"}}, {"config": {}}, {"run_id": "nonsense"}):
        assert tool.invoke(tool_call(message="Hello", **args)).status == "error"
    assert len(list(shared.client().runs())) == before
    assert isinstance(asyncio.run(tool.ainvoke({"message": "Hello"})), Yield)


def outer_agent(tools):
    def model(state):
        """Passes each of the user's messages on, and reads each outcome out."""
        outcomes = [json.loads(each.content) for each in state["messages"] if isinstance(each, ToolMessage)]
        if isinstance(last := state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage(outcomes[-1]["message"])]}
        run_id = outcomes[-1]["run_id"] if outcomes else None
        return {"messages": [AIMessage("", tool_calls=[tool_call(message=last.content, run_id=run_id)])]}

    graph = StateGraph(MessagesState).add_node("model", model).add_node("tools", tools)
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition, ["tools", END])
    return graph.compile(checkpointer=InMemorySaver())


def test_a_conversation_through_langgraph(claims):
    agent = outer_agent(ToolNode([claims.langchain()]))

    def say(thread, text):
        return agent.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}})["messages"]

    assert say("one", "Hello")[-1].content == "What is the amount?"
    elsewhere = json.loads(say("two", "Hello")[-2].content)
    outcome = json.loads(say("one", "40")[-2].content)
    assert (outcome["outcome"], outcome["result"]) == ("complete", {"amount": 40, "tier": "basic"})
    assert outcome["run_id"] != elsewhere["run_id"]


def test_a_node_that_langgraph_runs_again_starts_no_second_run(claims):
    node, seen = ToolNode([claims.langchain()]), []

    def crashes_once(state, config):
        update = node.invoke(state, config)
        seen.append(json.loads(update["messages"][0].content)["run_id"])
        if len(seen) == 1:
            raise RuntimeError("lost")
        return update

    agent, config = outer_agent(crashes_once), {"configurable": {"thread_id": "one"}}
    with pytest.raises(RuntimeError, match="lost"):
        agent.invoke({"messages": [("user", "Hello")]}, config)
    agent.invoke(None, config)
    assert len(seen) == 2 and seen[0] == seen[1]

"""OpenAIModel against the real llama-server. The model is small: this checks the protocol, not its judgement."""

import runpy
from typing import Literal

import pytest
from pydantic import BaseModel

from stepward import tool
from stepward.models import Message, ModelError, ModelRequest, OpenAIModel, ToolCall, ToolResult, ToolSchema
from stepward.shapes import Shape
from stepward_infra.compiler.schemas import describe_tool, describe_type
from support.projects import REPO

pytestmark = pytest.mark.llama

QUESTION = (Message("user", "What is the capital of France?"),)


class Answer(BaseModel):
    city: Literal["Paris", "Rome"]
    sure: bool


@tool
def find_order(order_id: Literal["A-1001"]):
    """Look up an order."""


@pytest.fixture(scope="module")
def url():
    with runpy.run_path(str(REPO / "examples/real_model/llama.py"))["serving"]() as url:
        yield url


def ask(url, messages=QUESTION, max_tokens=64, fields=None, **request):
    model = OpenAIModel("smollm2", base_url=url, temperature=0, max_tokens=max_tokens, additional_fields=fields)
    response = model.complete(ModelRequest("Answer in one short sentence.", messages, **request))
    print(response)
    return response


def test_a_whole_run_with_a_call_its_result_and_the_answer(url, launch):
    """This model does not know when to stop, so `until` ends the look-up and `output` binds the answer."""
    cloud = launch(
        tools='''
            @tool(effect="read")
            def find_order(order_id: str) -> str:
                """Look up an order."""
                return "It is in Lisbon."
        ''',
        flow="""
            from typing import Literal

            class Place(BaseModel):
                city: Literal["Oslo", "Lisbon", "Rome"]

            find = Agent(instructions="Call find_order.", tools=["find_order"], until=["find_order"], max_turns=2)
            tell = Agent(instructions="Say where the order is.", output=Place, max_turns=2)
            agent = find >> tell
        """,
        model=f"""
            from stepward.models import OpenAIModel
            fields = {{"parallel_tool_calls": False}}
            model = OpenAIModel("smollm2", base_url="{url}", temperature=0, max_tokens=60, additional_fields=fields)
        """,
    )
    cloud.timeout = 1800
    run = cloud.run({"workflow": "agent", "message": "Where is order A-1001?"})
    print(*run.facts("model_response"), sep="\n")
    assert cloud.calls("find_order") == [{"order_id": "A-1001"}]
    assert (run.status, run.result) == ("completed", {"city": "Lisbon"})


def test_it_answers_and_counts_tokens(url):
    response = ask(url)
    assert "Paris" in response.text
    assert response.stop == "end" and response.usage.input > 10 and 0 < response.usage.output < 64


def test_the_token_limit_is_reported_as_a_cut(url):
    response = ask(url, max_tokens=2)
    assert (response.stop, response.usage.output) == ("cut", 2)


def test_structured_output_validates(url):
    described = describe_type(Answer)
    response = ask(url, output_schema=described["schema"])
    assert Shape(described["shape"]).value(response.text).values.city in ("Paris", "Rome")


@pytest.mark.parametrize("offered", [True, False])
def test_an_awkward_history_is_accepted(url, offered):
    described = describe_tool(find_order)
    tools = (ToolSchema("find_order", described["description"], described["parameters"]),) if offered else ()
    history = (
        Message("user", "Where is order A-1001? \ud800"),
        Message("assistant", "", (ToolCall("find. order", "{broken", "3.0"), ToolCall("find_order", None, "3.1"))),
        Message("tool", results=(ToolResult("3.0", "unknown tool", True), ToolResult("3.1", ""))),
        Message("user", " "),
        *QUESTION,
        *QUESTION,
    )
    assert ask(url, history, max_tokens=4, tools=tools).usage.output > 0


def test_a_prompt_beyond_the_context_is_final_and_names_the_fix(url):
    with pytest.raises(ModelError, match="max_history"):
        ask(url, (Message("user", "word " * 3000),))

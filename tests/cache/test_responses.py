"""The response cache."""

import pytest
from botocore.exceptions import ClientError

from stepward.storage.aws import Table
from support.projects import call, script, statuses

PROJECT = {
    "flow": """
    agent = Agent("Help in {state.language}.", tools=["look", "pay", "refund"], cache_for=600)
    uncached = Agent("Help.")

    class Poem(Workflow):
        @stage(initial=True, cache_for=600)
        async def write(self):
            return Transition.complete(await self.generate(self.message, output=int))
    """,
    "policy": """
    @rule(tools=["pay"])
    def frozen(call, run):
        return Decision.reject("frozen") if run.state.get("frozen") else None
    """,
}


@pytest.fixture
def ask(shared, request):
    """Each test is a caller of its own."""
    return lambda *turns, **more: shared.run(script(*turns, **{"principal": request.node.name[:50], **more}))


def test_a_hit_makes_no_model_call_and_spends_no_tokens(ask, shared):
    first, second = ask(call("look"), "First."), ask("Never asked.")
    assert (len(first.model_requests), second.model_requests) == (2, [])
    assert (second.result, second.tokens) == ("First.", {"input": 0, "output": 0})
    assert [fact.get("cached") for fact in second.facts("model_response")] == [True, True]
    assert len(shared.calls("look")) == 2


@pytest.mark.parametrize(
    "change",
    [{"principal": "other"}, {"tenant": "other"}, {"message": "Hello!"}, {"context": {"language": "Welsh"}}],
    ids=str,
)
def test_another_caller_or_request_is_a_miss(ask, change):
    ask("First.")
    assert ask("Second.", **change).result == "Second."


def test_another_tool_result_is_a_miss(ask):
    ask(call("look"), "First.")
    assert ask("Never asked.", "Second.", tools={"look": {"returns": "changed"}}).result == "Second."


def test_it_is_opt_in(ask):
    assert [ask(text, workflow="uncached").result for text in ("First.", "Second.")] == ["First.", "Second."]


def test_a_cached_call_still_passes_policy(ask, shared):
    ask(call("pay", amount=5), call("refund", amount=5))
    frozen, waiting = ask(context={"frozen": True}), ask()
    assert (frozen.model_requests, frozen.error["code"], statuses(frozen)) == ([], "policy_rejected", ["denied"])
    assert (waiting.model_requests, waiting.paused_for, shared.calls("refund")) == ([], "approval", [])


def test_an_entry_expires_although_it_is_still_in_the_table(ask, shared):
    ask("First.")
    shared.advance(601)
    assert [ask(text).result for text in ("Second.", "Third.")] == ["Second.", "Second."]


def test_an_answer_that_cannot_be_used_is_not_kept(ask):
    assert ask({"text": "1", "stop": "cut"}, "many", "7", workflow="poem").result == 7
    assert ask("8", workflow="poem").result == 8
    assert ask(workflow="poem").result == 8


def test_nothing_is_kept_of_a_request_with_personal_data(ask, shared):
    def entries():
        items = shared.aws.client("dynamodb").scan(TableName=shared.aws.settings.grants_table)["Items"]
        return sum(item["pk"]["S"].startswith("@model#cache#") for item in items)

    before = entries()
    ask("Noted.", message="4111 1111 1111 1111")
    assert entries() == before
    ask("Noted.")
    assert entries() == before + 1


def test_a_cache_that_is_down_fails_no_run(ask, monkeypatch):
    real = Table._call

    def flaky(table, operation, *args, **request):
        if "cache#" in str(request):
            raise ClientError({"Error": {"Code": "ProvisionedThroughputExceededException"}}, operation)
        return real(table, operation, *args, **request)

    monkeypatch.setattr(Table, "_call", flaky)
    assert [ask(text).result for text in ("First.", "Second.")] == ["First.", "Second."]


def test_a_deploy_starts_afresh(ask, shared):
    ask("First.")
    shared.deploy()
    assert ask("Second.").result == "Second."

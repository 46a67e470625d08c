"""What whole runs cost, at the service boundary. tests/agent/test_cost.py holds one turn of a long run."""

from collections import Counter

import pytest

from stepward.storage.journal import SNAPSHOT_EVERY, Journal
from stepward.storage.machine import execution_arn
from stepward_infra.local.lambdas import Invocation, current
from support.projects import call, script, turn

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund"], max_history=20)
        chat = Agent(instructions="Talk.", chat=True)
    """
}
KINDS = ("transitions", "express_executions", "lambda_invocations", "dynamodb_requests", "write_units")
#: The most that each may take, in the order of `KINDS`.
RUNS = {
    "an answer": (script("Done."), (4, 1, 6, 21, 20)),
    "one call": (script(call("pay", amount="1"), "Done."), (4, 1, 9, 32, 26)),
    "eight calls at once": (script(turn(*(call("look", key=str(n)) for n in range(8))), "Done."), (4, 1, 16, 53, 49)),
    "an approved call": (script(call("refund", amount="1"), "Done.", approvals=["approve"]), (7, 2, 13, 44, 42)),
    "a lookup, an approval and a payment": (
        script(call("look", key="a"), call("refund", amount="1"), "Done.", approvals=["approve"]),
        (7, 2, 16, 54, 48),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_costs_no_more_than_it_did(shared, name):
    scenario, most = RUNS[name]
    shared.cool()
    run = shared.run(scenario)
    assert run.status == "completed"
    usage = run.usage
    assert all(0 < usage[kind] <= limit for kind, limit in zip(KINDS, most, strict=True)), str(usage)


def test_an_exchange_of_a_chat_takes_one_child_and_a_wait(shared):
    def counts():
        execution = execution_arn(shared.time.load(run.run_id))
        history = shared.aws.client("stepfunctions").get_execution_history(executionArn=execution)
        return Counter(run.usage, events=len(history["events"]))

    run = shared.run(script("One.", "Two.", workflow="chat"))
    before = counts()
    assert run.send("And?").paused_for == "reply"
    added = counts() - before
    assert (added["transitions"], added["express_executions"], added["events"]) == (3, 1, 14)


def test_one_request_loads_a_run_cold_wherever_its_snapshot_is(shared):
    turns, loads = SNAPSHOT_EVERY + 2, []
    scenario = shared.scenario(script(*[call("look", key=str(n)) for n in range(turns)], "Done."))
    complete = scenario.scripted_model.complete

    def load_first(request):
        token = current.set(cold := Invocation("policy", {}, request.run_id, polling=False))
        assert Journal(shared.aws).load(request.run_id).seq > 2 * request.turn
        current.reset(token)
        loads.append(cold.usage["dynamodb_requests"] + cold.usage["s3_requests"])
        return complete(request)

    scenario.scripted_model.complete = load_first
    assert shared.run(scenario).status == "completed"
    assert loads == [1] * (turns + 1)

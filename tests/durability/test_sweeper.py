import json

import pytest

from stepward import ledger
from stepward.definition.graph import DAY
from stepward.storage.machine import execution_arn
from stepward_infra.local.faults import Point
from stepward_infra.local.recording import stored_items
from support.projects import call, refused, script, until

FLOW = 'agent = Agent(instructions="Help.", tools=["refund", "look"])'
GATED = script(call("refund", amount=1), "Done.")


def start_and_die(cloud, operation):
    cloud.world.default = cloud.scenario(script("Done."))
    cloud.faults.inject("before", Point("api", operation))
    assert cloud.http("POST", "/runs", {}, b'{"workflow": "agent", "message": "Hi"}')[0] == 500
    return next(cloud.client().runs())["run_id"]


def test_it_starts_a_run_whose_api_call_died(launch):
    cloud = launch(flow=FLOW)
    run = cloud.attach(start_and_die(cloud, "StartExecution"))
    assert run.status == "running"
    cloud.sweep()
    assert run.wait().status == "completed"


def test_a_run_that_it_cannot_mend_is_counted_for_the_alarm_and_shields_no_other(launch):
    cloud = launch(flow=FLOW)
    start_and_die(cloud, "StartExecution")
    cloud.faults.reset()
    start_and_die(cloud, "StartExecution")
    runs = {row["run_id"]: cloud.attach(row["run_id"]) for row in cloud.client().runs()}
    cloud.faults.inject("throttle", Point("sweeper", "StartExecution"))
    cloud.sweep()
    (counted,) = (line for line in cloud.logs if "SweepFailures" in line)
    assert counted["_aws"]["CloudWatchMetrics"][0]["Dimensions"] == [["service"]]
    assert sorted((run_id == counted["run_id"], run.wait().status) for run_id, run in runs.items()) == [
        (False, "completed"),
        (True, "running"),
    ]


def test_it_closes_a_run_that_could_not_be_started_for_an_hour(launch):
    cloud = launch(flow=FLOW)
    run_id = start_and_die(cloud, "StartExecution")
    cloud.advance(3600)
    cloud.sweep()
    assert cloud.attach(run_id).error["code"] == "execution_lost"


def test_it_removes_a_row_whose_run_was_never_stored(launch):
    cloud = launch(flow=FLOW)
    start_and_die(cloud, "PutItem journal")
    cloud.sweep()
    assert list(cloud.client().runs()) == []


def test_it_sends_a_wake_up_that_was_lost_and_leaves_a_waiting_run_alone(launch):
    cloud = launch(flow=FLOW)
    run, other = cloud.run(GATED), cloud.run(GATED)
    cloud.faults.inject("before", Point("api", "SendTaskSuccess"))
    with refused(500):
        run.approve()
    assert (run.wait().status, cloud.calls("refund")) == ("running", [])
    cloud.sweep()
    assert (run.wait().status, other.ledger_head) == ("completed", other.wait().ledger_head)
    assert [line["ApprovalsWaiting"] for line in cloud.logs if "ApprovalsWaiting" in line] == [[1.0]]


def test_it_closes_a_run_whose_execution_was_stopped_and_that_can_be_resumed(launch):
    cloud = launch(flow=FLOW)
    run = cloud.run(GATED)
    machines, arn = cloud.aws.client("stepfunctions"), execution_arn(cloud.time.load(run.run_id))
    machines.stop_execution(executionArn=arn)
    until(lambda: machines.describe_execution(executionArn=arn)["status"] != "RUNNING")
    cloud.sweep()
    assert (run.wait().error["code"], cloud.events[-1].name, list(cloud.client().approvals())) == (
        "execution_lost",
        "ended",
        [],
    )
    assert run.resume().approve().status == "completed"


def test_it_closes_a_run_whose_policy_lambda_never_came_back(launch):
    cloud = launch(flow=FLOW)
    cloud.faults.inject("before", Point("policy", nth=2), times=77)
    run = cloud.run(GATED)
    assert (run.status, run.history[-1]["type"]) == ("running", "ExecutionFailed")
    cloud.sweep()
    assert run.wait().error["code"] == "execution_lost"


@pytest.mark.parametrize("hooks_down", [False, True])
def test_an_ended_run_is_archived_and_its_head_is_kept_outside_the_table(launch, hooks_down):
    cloud = launch(flow=FLOW)
    cloud.faults.inject("before", Point("hooks"), times=7 * hooks_down)
    run = cloud.run(script("Done."))
    cloud.sweep()
    (archived,) = (item for item in stored_items(cloud) if item.get("key", "").startswith("ledgers/"))
    assert list(ledger.verified(map(json.loads, archived["body"].splitlines()))) == run.ledger
    assert run.ledger_head in archived["key"]
    assert run.ledger_head in run.history[-1]["executionSucceededEventDetails"]["output"]
    cloud.sweep()
    assert [event.name for event in cloud.events].count("ended") == 1


@pytest.mark.parametrize("days", [0, 30])
def test_retention_deletes_only_families_that_ended_long_ago(launch, days):
    cloud = launch({"retention_days": days}, flow=FLOW)
    old = cloud.run(script(call("look"), "Done.", tools={"look": {"returns": "x" * 50_000}}))
    waiting, parent = cloud.run(GATED), cloud.run(GATED).cancel()
    fork = parent.fork(0)
    cloud.advance(31 * DAY)
    recent = cloud.run(script("Done."))
    cloud.sweep()
    kept = {run.run_id for run in (waiting, parent, fork, recent, *[old] * (not days))}
    assert {each["run_id"] for each in cloud.client().runs()} == kept
    left = [
        item for item in stored_items(cloud) if old.run_id in json.dumps(item) and "ledgers/" not in item.get("key", "")
    ]
    assert ([item.get("type") for item in left] == ["deleted"]) == bool(days)
    assert not any("expires" in item for item in left)


def test_an_idempotency_key_is_refused_once_retention_has_deleted_its_run(launch):
    """Step Functions would keep its execution's name for 90 days, and tools would be given the same keys again."""
    cloud = launch({"retention_days": 1}, flow=FLOW)
    client = cloud.client()
    other, run = (cloud.attach(client.start("agent", "Hi", idempotency_key=key)["run_id"]) for key in "ab")
    cloud.sweep()
    cloud.advance(2 * DAY)
    cloud.faults.reset()
    cloud.faults.inject("throttle", Point("sweeper", "DeleteItem journal"))
    cloud.sweep()
    assert len(list(client.runs())) == 1, "one that fails does not shield the other"
    cloud.sweep()
    assert list(client.runs()) == []
    assert [client.deletion(each.run_id)["reason"] for each in (other, run)] == ["retention_days is 1"] * 2
    with refused(409, "key_in_use", "deleted"):
        client.start("agent", "Hi", idempotency_key="b")

"""The sweeper's work follows what is due. All of this is counted, and none of it timed."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from moto.core.botocore_stubber import MockRawResponse

from stepward import ApiError
from stepward.definition.graph import DAY
from stepward.handlers import sweeper
from stepward.storage.lists import Lists
from stepward.storage.machine import execution_arn
from stepward_infra.local.faults import Point
from support.projects import call, refused, script, turn, until
from support.rows import listing, make_old, requests

FLOW = """
    agent = Agent(instructions="Help.", tools=["refund", "pay"])
    left = Agent(instructions="Left.", tools=["look"])
    right = Agent(instructions="Right.")

    class Both(Workflow):
        fan = Parallel(initial=True, branches=[left, right], save_as="views")

    class Asking(Workflow):
        @stage(initial=True)
        async def who(self):
            return Transition.complete(await self.ask("Who?"))
"""
POLICY = """
    @rule(tools=["pay", "look"])
    def four_eyes(call, run):
        return Decision.interrupt("large", approvers=2)
"""
GATED = script(call("refund", amount=1), "Done.")
WAITS = {
    "approval": GATED,
    "reply": {"workflow": "asking"},
    "breakpoint": script("Done.", breakpoints=["agent"]),
    "branch": {"workflow": "both", "message": "Go", "model": {"left": [turn(call("look"))], "right": [{"text": "R"}]}},
}


@pytest.fixture
def cloud(launch):
    """The next round of the parked runs is an hour away."""
    cloud = launch(flow=FLOW, policy=POLICY)
    cloud.sweep()
    return cloud


@pytest.fixture
def no_rounds(cloud, monkeypatch):
    monkeypatch.setattr(sweeper, "ROUND_SECONDS", 1000 * DAY)


def swept(cloud, before=lambda name: None):
    with requests(before) as seen:
        cloud.sweep()
    return seen


def stop(cloud, run):
    machines, arn = cloud.aws.client("stepfunctions"), execution_arn(cloud.time.load(run.run_id))
    machines.stop_execution(executionArn=arn)
    until(lambda: machines.describe_execution(executionArn=arn)["status"] != "RUNNING")
    return run


def is_lost(run):
    return (run.wait().error or {}).get("code") == "execution_lost"


def throttled(name):
    if name == "DescribeExecution":
        return AWSResponse("", 400, {}, MockRawResponse('{"__type": "ThrottlingException"}'))
    return None


def test_a_sweep_makes_the_same_requests_however_many_runs_wait(cloud):
    idle = swept(cloud)
    assert idle.keys() <= {"Invoke", "Query index", "GetItem index"}
    for scenario in WAITS.values():
        assert cloud.run(scenario).status == "paused"
    assert swept(cloud) == idle
    for n in range(600):
        Lists(cloud.aws).put(listing(n, attention=("approval", "waiting")[n % 2], due=2**32), 0)
    assert swept(cloud) == idle
    counts = {line["workflow"]: line["ApprovalsWaiting"] for line in cloud.logs if "ApprovalsWaiting" in line}
    assert (counts["agent"], counts["both"], counts["asking"]) == ([301], [1], [0])


def test_a_vote_that_leaves_the_summary_as_it_was_makes_the_run_due(cloud):
    run = cloud.run(script(call("pay", amount=1), "Done."))
    stop(cloud, run).approve(by="first")
    assert run.paused_for == "approval"
    cloud.sweep()
    assert is_lost(run)


def test_a_lost_wake_up_for_a_message_is_sent(cloud):
    run = cloud.run(WAITS["reply"])
    cloud.faults.inject("before", Point("api", "SendTaskSuccess"), times=10)  # the client tries again
    with refused(500):
        run.send("Ada")
    cloud.sweep()
    assert run.wait().result == "Ada"


def test_an_act_that_wakes_nothing_has_the_execution_described_once(cloud):
    alive, stopped = cloud.run(WAITS["reply"]), stop(cloud, cloud.run(WAITS["reply"]))
    for run in (alive, stopped):
        cloud.client().pause(run.run_id, before=["who"])
    assert [swept(cloud)["DescribeExecution"] for _ in range(2)] == [2, 0]
    assert (is_lost(alive), is_lost(stopped)) == (False, True)


@pytest.mark.usefixtures("no_rounds")
@pytest.mark.parametrize("wait", WAITS)
def test_a_stopped_execution_is_found_when_its_wait_runs_out(cloud, wait):
    run = stop(cloud, cloud.run(WAITS[wait]))
    cloud.advance(Lists(cloud.aws).get(run.run_id)["due"] - cloud.aws.now() - 400)
    cloud.sweep()
    assert not is_lost(run)
    cloud.sweep()
    assert is_lost(run)
    assert list(Lists(cloud.aws).newest("timer")) == []


@pytest.mark.usefixtures("no_rounds")
def test_the_timer_of_a_wait_that_was_answered_is_dropped_and_its_run_is_left_alone(cloud):
    assert cloud.run(WAITS["reply"]).send("Ada").status == "completed"
    cloud.advance(400 * DAY)
    seen = swept(cloud)
    assert (seen["DeleteItem index"], seen["Query journal"], swept(cloud)["DeleteItem index"]) == (1, 0, 0)


def test_a_round_takes_so_many_parked_runs_at_each_sweep_and_misses_none(cloud, monkeypatch):
    monkeypatch.setattr(sweeper, "ROUND_RUNS", 2)
    oldest = stop(cloud, cloud.run(WAITS["reply"]))
    for scenario in WAITS.values():
        cloud.run(scenario)
    cloud.advance(sweeper.ROUND_SECONDS)
    assert [swept(cloud)["DescribeExecution"] for _ in range(4)] == [2, 2, 1, 0]
    assert is_lost(oldest)


def test_a_round_finds_a_run_whose_row_was_parked_and_whose_record_was_never_written(cloud):
    cloud.run(GATED)
    last = max(point.nth for point in cloud.faults.points if point == Point("policy", "PutItem journal", point.nth))
    invoked = sum(point == Point("policy", nth=point.nth) for point in cloud.faults.points)
    cloud.faults.reset()
    cloud.faults.inject("before", Point("policy", "PutItem journal", last))
    cloud.faults.inject("before", Point("policy", nth=invoked + 1), times=100)
    run = cloud.run(GATED)
    assert (run.status, "due" in Lists(cloud.aws).get(run.run_id)) == ("running", True)
    cloud.advance(sweeper.ROUND_SECONDS)
    cloud.sweep()
    assert is_lost(run)


def test_a_vote_whose_record_was_never_written_leaves_the_run_parked_again(cloud):
    run = cloud.run(GATED)
    cloud.faults.reset()
    cloud.faults.inject("before", Point("api", "PutItem journal"))
    with suppress(ApiError):
        run.approve()
    assert list(cloud.client().approvals()) == []
    assert [swept(cloud)["DescribeExecution"] for _ in range(2)] == [1, 0]
    assert [each["run_id"] for each in cloud.client().approvals()] == [run.run_id]


def test_the_first_releases_rows_are_mended_or_parked_by_one_sweep(cloud):
    runs = [cloud.run(WAITS[wait]) for wait in ("approval", "reply") * 2]
    for run in (*runs[:2], *(stop(cloud, run) for run in runs[2:])):
        make_old(cloud.aws, run.run_id)
    assert [swept(cloud)["DescribeExecution"] for _ in range(2)] == [4, 0]
    assert [is_lost(run) for run in runs] == [False, False, True, True]
    assert (runs[0].approve().status, runs[1].send("Ada").status) == ("completed", "completed")


def test_retention_deletes_the_first_releases_rows_and_this_ones_timers(launch):
    cloud = launch({"retention_days": 1}, flow=FLOW)
    make_old(cloud.aws, cloud.run(script("Done.")).run_id)
    cloud.run(WAITS["breakpoint"]).resume()
    cloud.advance(DAY)
    cloud.sweep()
    assert list(Lists(cloud.aws).newest("runs", "timer")) == []


def test_throttling_puts_off_only_what_needs_a_description(cloud):
    unwoken, due, parked = cloud.run(GATED), stop(cloud, cloud.run(GATED)), stop(cloud, cloud.run(GATED))
    due.approve()
    cloud.faults.reset()
    cloud.faults.inject("before", Point("api", "SendTaskSuccess"))
    with refused(500):
        unwoken.approve()
    cloud.advance(sweeper.ROUND_SECONDS)
    assert swept(cloud, throttled)["DescribeExecution"] == 4  # one request, and boto3's retries
    assert (unwoken.wait().status, is_lost(due), is_lost(parked)) == ("completed", False, False)
    cloud.sweep()
    assert (is_lost(due), is_lost(parked)) == (True, True)


def test_descriptions_are_paced_and_a_sweep_that_runs_out_of_time_is_carried_on(cloud, monkeypatch):
    runs, clock = [cloud.run(GATED) for _ in range(5)], [0.0]
    for run in runs:
        make_old(cloud.aws, run.run_id)
    cloud.cool()
    monkeypatch.setattr(sweeper, "time", SimpleNamespace(monotonic=lambda: sum(clock), sleep=clock.append))
    monkeypatch.setattr(sweeper, "DESCRIBES_AT_ONCE", 1)
    monkeypatch.setattr(sweeper, "DESCRIBES_A_SECOND", 1 / 100)
    assert [swept(cloud)["DescribeExecution"] for _ in range(3)] == [3, 2, 0]
    assert clock[1:] == [0, 100, 100, 100, 100]


def test_runs_that_stay_due_take_turns_when_a_sweep_has_no_time_for_all(cloud, monkeypatch):
    rows, mended = [listing(n) for n in range(4)], []
    for row in rows:
        Lists(cloud.aws).put(row, 0)
    monkeypatch.setattr(sweeper, "time", SimpleNamespace(monotonic=lambda: 50 * len(mended)))
    monkeypatch.setattr(sweeper.SweeperHandler, "_mend", lambda self, row: mended.append(row["run_id"]))
    cloud.sweep()
    cloud.sweep()
    assert mended == [rows[n]["run_id"] for n in (0, 1, 2, 3, 0, 1)]

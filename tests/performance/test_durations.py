"""What is calculated from a ledger, against what the two machines really did."""

from collections import Counter

import pytest

from stepward.ledger import GENESIS
from stepward_infra.console.story import story
from stepward_infra.reports.durations import EXPRESS_GB, HAND_OVER, Durations, Express, express_for, express_of
from stepward_infra.reports.prices import Prices
from support.projects import call, script, turn

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund"])

        class Standard(Workflow):
            express = False
            helping = Agent(instructions="Help.", tools=["look", "pay", "refund"], initial=True)

        class Split(Workflow):
            both = Parallel([Agent(instructions="A."), Agent(instructions="B.")], initial=True)

        class Each(Workflow):
            each = ForEach(items="lines", agent=Agent(instructions="A."), concurrency=2, initial=True)
    """
}
BUSY = (turn(call("look", key="a"), call("look", key="b")), call("refund", amount="1"), "Done.")
RUNS = {
    "agent": script(*BUSY, approvals=["approve"]),
    "standard": script(*BUSY, approvals=["approve"], workflow="standard"),
    "split": script("Done.", "Done.", workflow="split"),
    "each": script("Done.", "Done.", workflow="each", context={"lines": ["a", "b"]}),
}


def express(cloud, run, durations):
    return express_of(run.ledger, cloud.deployment.compiled.manifests[run.workflow].graph, durations)


@pytest.fixture(params=RUNS)
def run(shared, request):
    run = shared.run(RUNS[request.param])
    assert run.status == "completed"
    return run


def test_the_ledger_gives_what_both_machines_did(shared, run):
    totals = story(run.ledger, run.run_id, -1, GENESIS, Prices())["totals"]
    assert all(totals[name] == run.usage[name] for name in ("transitions", "express_executions"))
    assert (totals["express_cost"] > 0) == (run.workflow != "standard")
    waited_for = {"agent": (13, 3), "standard": (0, 0), "split": (10, 2), "each": (10, 2)}[run.workflow]
    durations = Durations(100, 3000)
    assert express(shared, run, durations).gb_seconds == pytest.approx(durations.ms(*waited_for) / 1000 * EXPRESS_GB)


def test_the_calculated_hand_overs_are_those_of_a_model_that_takes_so_long(shared):
    def played(seconds):
        scenario = shared.scenario(script(*[call("look", key=str(n)) for n in range(8)], "Done."))
        complete = scenario.scripted_model.complete
        scenario.scripted_model.complete = lambda asked: shared.time.skip(asked.run_id, seconds) or complete(asked)
        shared.cool()
        return shared.run(scenario)

    played(0)  # the manifest is published once
    quick, slow = played(0), played(59)
    assert express(shared, quick, Durations(model_ms=59_000)).hand_overs == 2
    added = Counter(slow.usage) - Counter(quick.usage)
    assert {name: count / 2 for name, count in added.items() if hasattr(Prices, name)} == HAND_OVER
    assert express(shared, slow, Durations(model_ms=59_000)).hand_overs == 0


def test_each_child_is_rounded_up_by_itself():
    assert express_for([([101], 210), ([0], 210)], Durations()) == Express(0, 0.3 * EXPRESS_GB)

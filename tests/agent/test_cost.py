"""Counts, never times: what one further turn costs, early and late in a long run."""

from collections import Counter

import pytest

from stepward import limits
from stepward.storage.journal import Journal
from stepward_infra.local.lambdas import Invocation, current
from stepward_infra.local.run import LocalRun
from support.projects import call, script

FLOW = 'agent = Agent(instructions="Help.", tools=["fetch"], max_turns=300, max_history=20)'
TOOLS = '''
    import random

    @tool(effect="read")
    def fetch(key: str) -> str:
        """Give 200 bytes that do not compress away."""
        return "".join(random.Random(key).choices("abcdefghijklmnopqrstuvwxyz ", k=200))
'''


def turn_costs(cloud, calls):
    """The run, and what a turn costs from turns 20, 100 and 200, averaged over ten."""
    cloud.timeout = 900  # on a busy machine, so many turns take minutes
    scenario = cloud.scenario(script(*calls, "Done."))
    marks, complete = {}, scenario.scripted_model.complete

    def mark(request):
        if request.turn in (15, 95, 195):  # a fresh Express child, or the real clock could end one among the ten turns
            cloud.time.skip(request.run_id, limits.EXPRESS_SECONDS)
        if request.turn in (20, 30, 100, 110, 200, 210):
            token = current.set(None)
            marks[request.turn] = Counter(LocalRun(cloud, {"run_id": request.run_id}).usage)
            current.reset(token)
        return complete(request)

    scenario.scripted_model.complete = mark
    run = cloud.run(scenario)
    assert (run.status, len(run.tool_results)) == ("completed", 100)
    return run, [{k: (marks[n + 10][k] - marks[n][k]) / 10 for k in marks[n]} for n in (20, 100, 200)]


def test_a_turn_costs_the_same_at_turn_200_as_at_turn_20(launch):
    cloud = launch(flow=FLOW, tools=TOOLS)
    run, (early, middle, late) = turn_costs(cloud, [call("fetch", key=f"key-{n}") for n in range(211)])
    assert middle == late
    # A snapshot lists the latest 100 results, so until then it is a little smaller to read.
    assert early == late | {"read_units": pytest.approx(late["read_units"], abs=0.15)}
    counts = [late[kind] for kind in ("transitions", "lambda_invocations", "dynamodb_requests", "s3_bytes")]
    assert counts == [0, 3, 10, 0]
    assert late["write_units"] <= 6.5

    cold = Invocation("policy", {}, run.run_id, polling=False)
    token = current.set(cold)
    assert Journal(cloud.aws).load(run.run_id).head == run.ledger_head
    current.reset(token)
    assert cold.usage["dynamodb_requests"] + cold.usage["s3_requests"] == 1


def test_with_invariants_and_history_a_turn_costs_the_same_at_turn_200_as_at_turn_20(launch):
    policy = """
        looked_up = After("fetch", tools=["pay"], same=["key"], equal={"proof": ""}, uses=1, within=3600)
        once = OncePer(["key"], tools=["pay"])
        daily = Limit(10_000, of={"pay": "amount"}, per="principal", within=timedelta(days=3650))

        @rule(tools=["pay"], reads=["fetch"])
        def in_order(call, run):
            return None if run.calls("fetch")[-1].args["key"] == call.args["key"] else Decision.reject("out of order")
    """
    tools = '''
        @tool(effect="read")
        def fetch(key: str) -> str:
            """Look it up."""
            return key.upper()

        @tool
        def pay(key: str, proof: str, amount: int) -> str:
            """Pay it."""
            return "paid"
    '''
    cloud = launch(flow=FLOW.replace('"fetch"', '"fetch", "pay"'), tools=tools, policy=policy)
    pairs = ((call("fetch", key=f"k{n}"), call("pay", key=f"k{n}", proof=f"K{n}", amount=1)) for n in range(106))
    early, middle, late = turn_costs(cloud, [each for pair in pairs for each in pair])[1]
    assert middle == late
    assert early == late | {"read_units": pytest.approx(late["read_units"], abs=0.15)}

from decimal import Decimal

import pytest

from stepward import limits
from support.projects import TOOLS, call, refused, script, statuses, turn

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "charge", "ship", "give", "meet", "stall"])
    """,
    "tools": TOOLS
    + '''
class Parcel(BaseModel):
    weight: Decimal
    due: date

@tool
async def ship(parcels: list[Parcel], ctx: ToolContext) -> dict:
    """Ship."""
    return {"types": [type(p).__name__ for p in parcels], "for": ctx.principal, "state": ctx.state, "run": ctx.run_id}

@tool
def give(kind: str) -> object:
    """Return something awkward."""
    print("a tool's own print")
    values = {"none": None, "empty": "", "set": {2, 1}, "huge": 2**70, "object": object(), "nan": float("nan")}
    return {**values, "surrogate": "\\ud800", "megabyte": "x" * 2**20, "too_large": "x" * 2**23}[kind]

@tool(effect="read")
def meet(n: int, folder: str) -> int:
    """Return only once all eight calls are running, the first last."""
    from pathlib import Path
    (Path(folder) / str(n)).touch()
    while len(list(Path(folder).iterdir())) < 8:
        time.sleep(0.01)
    time.sleep((8 - n) / 100)
    return n

@tool(timeout=1)
def stall(until: str) -> str:
    """Outlast the timeout, and go on until there is such a file."""
    from pathlib import Path
    while not Path(until).exists():
        time.sleep(0.01)
    return "late"
''',
    "policy": """
        @rule(tools=["pay"])
        def limit(call, run):
            if run.total("pay", "amount") + sum(each.args["amount"] for each in call.batch) > 100:
                return Decision.reject("over the limit")
    """,
}


def told(run):
    return [result for message in run.model_requests[-1].messages for result in message.results]


def test_arguments_arrive_typed_with_a_context(shared):
    parcels = '[{"weight": 0.1, "due": "2027-01-02"}]'
    run = shared.run(script(call("ship", parcels=parcels), "Sent.", context={"tier": "gold"}, principal="ann"))
    assert run.tool_results[0]["data"] == {
        "types": ["Parcel"],
        "for": "ann",
        "state": {"tier": "gold"},
        "run": run.run_id,
    }
    assert shared.calls("ship")[0]["parcels"][0].weight == Decimal("0.1")
    assert (run.status, run.result) == ("completed", "Sent.")
    assert run.messages == [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Sent."}]


@pytest.mark.parametrize(
    ("args", "field"),
    [
        ({}, "amount"),
        ({"amount": "NaN"}, "amount"),
        ({"amount": True}, "amount"),
        ({"amount": float("inf")}, "amount"),
        ({"amount": 1, "ctx": {}}, "ctx"),
        ("{oops", "JSON"),
    ],
)
def test_invalid_arguments_go_back_to_the_model(shared, args, field):
    run = shared.run(script({"name": "pay", "args": args}, "Sorry."))
    assert (run.status, statuses(run), shared.calls("pay")) == ("completed", ["error"], [])
    assert told(run)[0].is_error
    assert field in told(run)[0].text


@pytest.mark.parametrize("args", [None, "", {}])
def test_a_tool_runs_without_arguments(shared, args):
    assert shared.run(script({"name": "look", "args": args}, "Seen.")).tool_results[0]["data"] == "value of k"


@pytest.mark.parametrize(
    ("kind", "data"),
    [("none", None), ("empty", ""), ("set", [1, 2]), ("huge", 2**70), ("nan", "NaN"), ("surrogate", "\ud800")],
)
def test_awkward_results_survive(shared, kind, data):
    run = shared.run(script(call("give", kind=kind), "Done."))
    assert (run.status, run.tool_results[0]["data"]) == ("completed", data)
    assert run.facts("tool_result")[0]["data"] == data


@pytest.mark.parametrize("kind", ["object", "too_large"])
def test_a_result_that_cannot_be_stored_is_still_a_success(shared, kind):
    run = shared.run(script(call("give", kind=kind), "Done."))
    assert (statuses(run), len(shared.calls("give"))) == (["ok"], 1)
    assert "succeeded" in told(run)[0].text


def test_a_megabyte_is_kept_whole_and_the_model_gets_a_marked_excerpt(shared):
    run = shared.run(script(call("give", kind="megabyte"), "Done."))
    assert run.tool_results[0]["data"] == "x" * 2**20
    assert len(told(run)[0].text) < limits.EXCERPT_CHARS + 100
    assert "truncated" in told(run)[0].text


def test_results_past_a_lambdas_payload_are_still_readable(shared):
    run = shared.run(script(turn(*[call("give", kind="megabyte")] * 7), "Done."))
    assert "truncated" in run.tool_results[0]["data"]
    assert [len(fact["data"]) for fact in run.facts("tool_result")] == [2**20] * 7


def test_a_batch_runs_side_by_side_and_its_results_keep_their_order(shared, tmp_path):
    calls = [{**call("meet", n=n, folder=str(tmp_path)), "id": "same"} for n in range(8)]
    run = shared.run(script(turn(*calls[:4], call("no such.tool"), *calls[4:]), "Done."))
    assert [result["data"] for result in run.tool_results if result["status"] == "ok"] == list(range(8))
    assert [result.text for result in told(run)][3:6:2] == ["3", "4"]
    assert "unknown tool" in told(run)[4].text
    assert len({result.call_id for result in told(run)}) == 9


def test_an_oversized_batch_runs_nothing(shared):
    run = shared.run(script(turn(*[call("look")] * 500), "Sorry."))
    assert (run.status, shared.calls("look")) == ("completed", [])
    assert f"{limits.CALLS_IN_BATCH} calls at most" in told(run)[0].text


def test_a_tool_error_goes_to_the_model_and_adds_to_no_total(shared):
    tools = {"pay": {"error": "card declined", "times": 1}}
    run = shared.run(script(call("pay", amount=90), call("pay", amount=90), "Done.", tools=tools))
    assert statuses(run) == ["error", "ok"]
    assert "card declined" in told(run)[0].text


@pytest.mark.parametrize("fault", [{"raises": "boom"}, {"crash": "after"}])
def test_a_read_is_tried_again_and_in_the_end_is_an_error(shared, fault):
    assert statuses(shared.run(script(call("look"), "Done.", tools={"look": {**fault, "times": 2}}))) == ["ok"]
    run = shared.run(script(call("look"), "Done.", tools={"look": fault}))
    assert (run.status, statuses(run)) == ("completed", ["error"])
    assert len(shared.calls("look", run.run_id)) == limits.TOOL_ATTEMPTS


@pytest.mark.parametrize("fault", [{"raises": "boom"}, {"crash": "after"}])
def test_an_idempotent_tool_is_tried_again_and_in_the_end_is_unknown(shared, fault):
    assert statuses(shared.run(script(call("charge", amount=1), "Done.", tools={"charge": {**fault, "times": 1}}))) == [
        "ok"
    ]
    run = shared.run(script(call("charge", amount=1), tools={"charge": fault}))
    assert (run.paused_for, len(shared.calls("charge", run.run_id))) == ("outcome_unknown", limits.TOOL_ATTEMPTS)
    assert run.tool_results[0]["tries"] == limits.TOOL_ATTEMPTS


def test_each_call_has_its_own_idempotency_key(shared):
    runs = [shared.run(script(turn(call("charge", amount=1), call("charge", amount=1)), "Done.")) for _ in range(2)]
    assert len({result["data"] for run in runs for result in run.tool_results}) == 4


@pytest.mark.parametrize("fault", [{"raises": "boom"}, {"crash": "after"}])
def test_a_once_tool_is_never_run_again_and_waits_to_be_resolved(shared, fault):
    run = shared.run(script(call("pay", amount=70), call("pay", amount=70), tools={"pay": fault}))
    assert (run.paused_for, statuses(run), len(run.model_requests)) == ("outcome_unknown", ["unknown"], 1)
    run.resolve(True, {"reference": "R-1"})
    assert run.tool_results[0]["data"] == {"reference": "R-1"}
    assert (run.error["message"], len(shared.calls("pay"))) == ("over the limit", 1)  # the resolved 70 counts
    with refused(409, "not_unknown"):
        shared.client().resolve(run.run_id, run.tool_results[0]["call_id"], happened=False)


def test_resolving_as_not_happened_is_an_error_for_the_model(shared):
    run = shared.run(script(call("pay", amount=1), "It failed.", tools={"pay": {"crash": "before"}})).resolve(False)
    assert (run.status, statuses(run), shared.calls("pay")) == ("completed", ["error"], [])


def test_a_tool_that_outlives_its_timeout_cannot_overwrite_the_resolution(shared, tmp_path):
    run = shared.run(script(call("stall", until=str(tmp_path / "go")), "Done."))
    assert run.paused_for == "outcome_unknown"
    run.resolve(True, "resolved")
    (tmp_path / "go").touch()
    with shared.lambdas.changed:
        assert shared.lambdas.changed.wait_for(lambda: not shared.lambdas.running, 30)
    assert (run.wait().tool_results[0]["data"], len(shared.calls("stall"))) == ("resolved", 1)

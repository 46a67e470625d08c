"""What a worker leaves for policy: that it is heard once, is not lost, and is not believed."""

import json

import pytest

from stepward import ledger, limits
from stepward.handlers.model import ModelHandler
from stepward.storage.aws import encode
from stepward.storage.proposals import Proposals
from stepward.storage.vault import Vault
from stepward_infra.local.faults import Point
from stepward_infra.local.lambdas import current
from support.projects import call, script, statuses

PROJECT = {
    "flow": """
    agent = Agent(instructions="Help.", tools=["look", "pay", "refund"], max_turns=2)

    class Body(Workflow):
        @stage(initial=True, tools=["pay"], on_policy_rejected="excused")
        async def only(self):
            return Transition.complete("5555 5555 5555 4444")

        @stage()
        async def excused(self):
            return Transition.complete("excused")

    class Standard(Workflow):
        talk = Agent(instructions="Help.", initial=True, express=False)

    class Saving(Workflow):
        class State(BaseModel):
            answer: str = ""

        talk = Agent(instructions="Help.", initial=True, save_as="answer")
    """
}
CARD, TOKEN = "4111 1111 1111 1111", "<VAULT:CARD_0123456789ABCDEF>"
PAY = call("pay", amount=1)
RESPONSE = {"type": "model_response", "text": "", "calls": [PAY], "stop": "end", "model": "model", "ms": 1}
RESPONSE["usage"] = {"input": 1, "output": 1}
FAULT = {"type": "fault", "code": "error", "message": "its own"}
VOTE = {"type": "vote", "call_id": "c3_0", "approval_id": "a", "decision": "approve", "by": "x", "groups": []}
DONE = {"kind": "exit", "exit": "completed", "value": "done"}


def proposed(proposal):
    return {"type": "proposed", "proposal": proposal}


def requesting(**request):
    return proposed({"kind": "request", "request": request})


def stored(fact, **more):
    return {"v": 1, "proposal": json.dumps({"fact": fact, "at": 0, **more})}


@pytest.fixture
def forge(shared, monkeypatch):
    """Has one worker put an item of the test's under its own key, as its role allows."""

    def forging(name, attributes):
        leave = Proposals.leave

        def instead(proposals, worker, run, lane, proposal):
            if worker != name:
                return leave(proposals, worker, run, lane, proposal)
            key = {"pk": f"@{worker}#{run.run_id}", "call_id": f"{run.epoch}#{lane.branch}#{lane.step}"}
            item = encode(key | (attributes(run) if callable(attributes) else attributes))
            return shared.aws.client("dynamodb").put_item(TableName=shared.aws.settings.grants_table, Item=item)

        monkeypatch.setattr(Proposals, "leave", instead)

    return forging


def assert_refused(cloud, run, reason):
    assert (run.status, run.error["code"]) == ("failed", "error")
    assert "proposal was refused" in run.error["message"] and reason in run.error["message"]
    assert (run.facts("decision"), run.facts("vote"), cloud.calls("pay")) == ([], [], [])


def test_policy_writes_each_workers_record_and_the_workers_write_only_their_proposals(shared):
    run = shared.run(script(PAY, "Paid."))
    records = [(each["type"], each["actor"], [fact["type"] for fact in ledger.facts_of(each)]) for each in run.ledger]
    assert records[3:6:2] == [
        ("model", "model", ["model_response"]),
        ("model", "model", ["tool_result", "model_response"]),
    ]
    assert run.tool_results[0]["call_id"] == "c3_0"
    assert shared.run({"workflow": "body"}).result.startswith("<VAULT:")
    made = {point.operation for point in shared.faults.points if point.function in ("model", "stage")}
    assert made == {"Invoke", "PutItem grants"}


@pytest.mark.parametrize(
    ("worker", "fact", "reason"),
    [
        ("model", VOTE, "not a fact"),
        ("model", [RESPONSE, VOTE], "not a fact"),
        ("model", proposed(DONE), "not a fact"),
        ("model", RESPONSE | {"usage": {"input": -1, "output": 0}}, "not a fact"),
        ("model", RESPONSE | {"ms": 10**400}, "not a fact"),
        ("model", RESPONSE | {"calls": [PAY | {"approval": {"status": "approved"}}]}, "not a fact"),
        ("model", FAULT | {"unavailable": True, "retry_after": float("nan")}, "not a fact"),
        ("model", RESPONSE | {"branch": "other"}, "branch"),
        ("model", RESPONSE | {"model": "cheaper"}, "model that is not"),
        ("model", RESPONSE | {"calls": [PAY | {"id": "c1_0"}]}, "call's id"),
        ("model", RESPONSE | {"calls": [PAY] * 66}, "66 calls"),
        ("model", FAULT | {"code": "policy_rejected"}, "not its own"),
        ("stage", RESPONSE, "not a fact"),
        ("stage", FAULT | {"unavailable": True}, "not its own"),
        ("stage", requesting(kind="manual"), "a body cannot"),
        ("stage", requesting(kind="settle", value=1), "a body cannot"),
        ("stage", requesting(kind="ask", question="?", idle=True, value=1), "a body cannot"),
        ("stage", requesting(kind="ask"), "a body cannot"),
        ("stage", requesting(kind="sleep", seconds=10**9), "a body cannot"),
        ("stage", requesting(kind="calls", calls=[PAY | {"id": "c1_0"}]), "call's id"),
        ("stage", requesting(kind="calls"), "0 calls"),
        ("stage", proposed({"kind": "request", "request": {"kind": "calls", "calls": [PAY]}, "turns": 0}), "its turn"),
        ("stage", proposed({"kind": "fallback", "edge": "on_policy_rejected", "message": ""}), "only policy"),
        ("stage", proposed({"kind": "settled", "value": 1}), "asked for"),
        ("stage", proposed(DONE | {"heard": "I agree"}), "collects slots"),
        ("stage", proposed(DONE | {"memo": {"entry": []}}), "runbook"),
        ("stage", proposed(DONE | {"notes": [{"kind": "say", "value": 1}]}), "not text"),
        ("stage", proposed(DONE | {"exit": "failed", "value": {}}), "no stage or reason"),
    ],
)
def test_a_fact_that_the_worker_could_not_have_proposed_is_a_fault(shared, forge, worker, fact, reason):
    forge(worker, stored(fact))
    assert_refused(shared, shared.run(script("Hi", workflow="agent" if worker == "model" else "body")), reason)


@pytest.mark.parametrize(
    ("proposal", "reason"), [(DONE, "asked for"), ({"kind": "settled", "value": 1, "say": ["Hi"]}, "more than settle")]
)
def test_a_stage_lambda_that_is_to_settle_an_agents_answer_may_do_nothing_else(shared, forge, proposal, reason):
    forge("stage", stored(proposed(proposal)))
    assert_refused(shared, shared.run(script("Hi", workflow="saving")), reason)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        stored(RESPONSE) | {"v": 2},
        stored(RESPONSE, at="noon"),
        {"v": 1, "proposal": "{"},
        {"v": 1, "proposal": 1e30},
        {"v": 1, "proposal": "[" * 100_000},
        {"v": 1, "proposal_key": 1},
        lambda run: {"v": 1, "proposal_key": f"proposals/model/{run.run_id}/{'0' * 64}"},
    ],
    ids=range(8),
)
def test_an_item_that_cannot_be_read_is_a_fault(shared, forge, attributes):
    forge("model", attributes)
    assert_refused(shared, shared.run(script("Hi")), "cannot be read")


@pytest.mark.parametrize(
    ("folder", "most", "admitted"),
    [("proposals/model", 1000, True), ("proposals/model", 10, False), ("proposals/stage", 1000, False)],
)
def test_policy_fetches_only_the_workers_own_object_and_only_so_much(
    shared, forge, monkeypatch, folder, most, admitted
):
    def in_s3(run):
        text = stored(RESPONSE | {"text": "From S3.", "calls": []})["proposal"]
        shared.aws.put_object(key := f"{folder}/{run.run_id}/{ledger.sha256(text)}", text.encode())
        return {"v": 1, "proposal_key": key}

    monkeypatch.setattr(limits, "PROPOSAL_BYTES", most)
    forge("model", in_s3)
    run = shared.run(script("Hi"))
    assert run.result == "From S3." if admitted else "cannot be read" in run.error["message"]


@pytest.mark.parametrize(
    ("worker", "ciphertexts"),
    [("model", {TOKEN: "AAAA"}), ("stage", {"no token": "AAAA"}), ("stage", {TOKEN: "A" * 250_000})],
    ids=["from the model", "no token", "too large"],
)
def test_ciphertexts_that_the_vault_cannot_take_are_a_fault(shared, forge, worker, ciphertexts):
    forge(worker, stored(FAULT, ciphertexts=ciphertexts))
    assert_refused(shared, shared.run(script("Hi", workflow="agent" if worker == "model" else "body")), "vault")


def test_a_stages_new_value_reaches_the_vault_and_cannot_shadow_one_that_is_there(shared, forge):
    run = shared.run({"workflow": "body"})
    assert shared.client().reveal(run.run_id, [run.result]) == {run.result: "5555555555554444"}

    forge("stage", lambda run: stored(proposed(DONE), ciphertexts={run.message: "AAAA", TOKEN: "BBBB"}))
    run = shared.run({"workflow": "body", "message": CARD})
    items = Vault(shared.aws).table.query("pk = :pk", {"pk": f"values#{run.run_id}"})
    values = [value for item in items for value in json.loads(item["ciphertexts"]).values()]
    assert (len(values), "AAAA" in values, "BBBB" in values) == (2, False, True)


def test_a_proposal_beyond_the_stages_turns_is_not_heard(shared, forge, monkeypatch):
    monkeypatch.setattr("stepward.storage.runs.may_propose", lambda step, worker: True)
    forge("model", stored(RESPONSE))
    run = shared.run(script("1", "2", "3"))
    assert (run.error["code"], len(shared.calls("pay"))) == ("max_turns", 2)


@pytest.mark.parametrize("at", [0, 10**11])
def test_a_worker_cannot_date_its_record_outside_the_execution(shared, forge, at):
    forge("model", stored(RESPONSE | {"text": "Hi", "calls": []}, at=at))
    started, *_, its_own, policys = shared.run(script("Hi")).ledger
    assert started["at"] <= its_own["at"] <= policys["at"]


@pytest.mark.parametrize(
    ("fault", "point"),
    [
        ("after", Point("model", "PutItem grants", 2)),
        ("after", Point("model", nth=2)),
        ("before", Point("policy", "PutItem journal", 5)),
        ("after", Point("policy", "PutItem journal", 5)),
    ],
    ids=str,
)
def test_a_repeated_task_neither_asks_the_model_again_nor_records_it_twice(shared, fault, point):
    shared.faults.inject(fault, point)
    run = shared.run(script(PAY, "Paid."))
    assert shared.faults.fired == [(fault, point)]
    assert (run.result, len(run.model_requests), len(run.facts("model_response"))) == ("Paid.", 2, 2)


@pytest.mark.parametrize(("request_", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_a_response_is_recorded_although_the_run_is_stopped_before_policy_reads_it(
    shared, monkeypatch, request_, status
):
    handle = ModelHandler.handle

    def then_stop(handler, event):
        handle(handler, event)
        token = current.set(None)
        getattr(shared.client(), request_)(event["cursor"]["run_id"])
        current.reset(token)

    monkeypatch.setattr(ModelHandler, "handle", then_stop)
    run = shared.run(script({"calls": [PAY], "usage": {"input": 7, "output": 3}}))
    assert (run.status, run.tokens, shared.calls("pay")) == (status, {"input": 7, "output": 3}, [])
    assert statuses(run) == ["denied"] * (request_ == "cancel")


def test_a_response_outlives_a_policy_lambda_that_keeps_failing(shared):
    shared.faults.inject("before", Point("policy", nth=3), times=7)
    run = shared.run(script("Kept.", workflow="standard"))
    assert run.status == "failed"
    assert (run.resume().result, len(run.model_requests)) == ("Kept.", 1)

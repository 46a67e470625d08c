import json
from functools import partial

import pytest

from stepward import ledger, limits
from stepward.api.business_keys import run_id_of
from stepward.api.idempotency import new_run_id
from stepward.formats import dumps
from stepward_infra.local.faults import Point
from support.projects import race, refused, winners

FLOW = """
    class Bill(Workflow):
        @stage(tools=["pay"])
        async def work(self):
            await self.tools.pay(amount=Decimal(self.state.get("amount", 1)))
            return Transition.complete(None)

    class Note(Workflow):
        @stage()
        async def work(self):
            return Transition.complete(None)
"""
PROJECT = {"flow": FLOW}


def start(client, key, workflow="bill", idempotency_key="", **body):
    return client.request("POST", "/runs", {"workflow": workflow, "key": key, **body}, key=idempotency_key)


def found(client, key, workflow="bill", **query):
    page = client.request("GET", "/runs", query={"workflow": workflow, "key": key, **query})
    return [each["run_id"] for each in page["runs"]]


def test_five_at_once_pay_once(shared):
    runs = race(*(partial(start, shared.client(f"clerk{n}"), "five", idempotency_key=f"k{n}") for n in range(5)))
    (run_id,) = {run["run_id"] for run in runs}
    run = shared.attach(run_id)
    assert (run.status, run.key, len(shared.calls("pay"))) == ("completed", "five", 1)
    assert start(shared.client(), "five", context={})["status"] == "completed"


def test_of_several_bodies_at_once_one_wins(shared):
    outcomes = race(*(partial(start, shared.client(), "rivals", context={"amount": n}) for n in range(1, 5)))
    (winner,) = winners(outcomes)
    shared.attach(outcomes[winner]["run_id"])
    assert [call["amount"] for call in shared.calls("pay")] == [winner + 1]


@pytest.mark.parametrize(("who", "body"), [("ann", {"message": "other"}), ("ann", {"context": {"a": 1}}), ("bo", {})])
def test_another_body_or_a_stranger_is_refused_without_the_id(shared, who, body):
    run = shared.attach(start(shared.client("ann"), "taken")["run_id"])
    headers = {"X-Stepward-Principal": who, "X-Stepward-Rights": "context"}
    answer = shared.http("POST", "/runs", headers, json.dumps({"workflow": "bill", "key": "taken", **body}).encode())
    assert (answer[0], json.loads(answer[2])["code"]) == (409, "key_in_use")
    assert run.run_id[1:9] not in repr(answer)


def test_it_needs_the_right_context_which_a_delegate_keeps(shared):
    with refused(403, match="context"):
        start(shared.client(rights=["operator", "signal"]), "right")
    run = shared.attach(start(shared.client("shop", on_behalf_of="cat"), "right")["run_id"])
    with refused(409, "key_in_use"):
        start(shared.client("shop", on_behalf_of="dog"), "right")
    assert run.principal == "cat"


def test_spellings_of_one_key_name_one_run(shared):
    client = shared.client()
    ids = {start(client, key)["run_id"] for key in ("Caf\u00e9 7", " Cafe\u0301 7\n", "\u00a0Caf\u00e9 7")}
    assert [shared.attach(each).key for each in ids] == ["Caf\u00e9 7"]
    assert found(client, "Cafe\u0301 7 ") == list(ids)
    for other in (start(client, "caf\u00e9 7"), start(client, "Caf\u00e9 7", "note")):
        assert shared.attach(other["run_id"]).run_id not in ids


@pytest.mark.parametrize("key", ["", " \t", "a\u200b", "a\nb", "a\u00a0b", "\ud800", "k" * (limits.KEY_CHARS + 1), 7])
def test_a_bad_key_is_refused(shared, key):
    with refused(422, "invalid_request", match="key"):
        start(shared.client(), key)


def test_no_idempotency_key_reaches_a_business_keys_run():
    assert run_id_of("bill", "7") != new_run_id("bill", "7")
    assert run_id_of("bill", "7") == "r" + ledger.sha256(dumps({"workflow": "bill", "key": "7"}))[:26], "it is stored"


@pytest.mark.parametrize("key", ["ACME, Inc./7&a=b+c%20#?", "k" * limits.KEY_CHARS, "null"])
def test_a_run_is_found_by_its_key_only_by_those_who_see_it(shared, key):
    ann = shared.client("ann", rights=["context"])
    run = shared.attach(start(ann, key)["run_id"])
    assert found(ann, key) == found(shared.client("boss"), key, status="completed") == [run.run_id]
    assert found(shared.client("bo", rights=["context"]), key) == []
    assert found(ann, key, "note") == found(ann, key, status="failed") == found(ann, key[:4] + "!") == []
    assert next(iter(ann.runs()))["key"] == key


@pytest.mark.parametrize("query", ["key=7", "workflow=bill&key=%20", "workflow=bill&key="])
def test_a_search_needs_a_workflow_and_a_key(shared, query):
    assert shared.http("GET", f"/runs?{query}", {}, b"")[0] == 422


def test_a_fork_keeps_the_key(shared):
    client = shared.client()
    run = shared.attach(start(client, "forked", "note")["run_id"])
    shared.advance(1)
    fork = run.fork(0)
    assert (fork.key, found(client, "forked", "note")) == ("forked", [fork.run_id, run.run_id])
    page = client.request("GET", "/runs", query={"workflow": "note", "key": "forked", "limit": 1})
    assert found(client, "forked", "note", cursor=page["next"]) == [run.run_id]
    assert start(client, "forked", "note")["run_id"] == run.run_id


def test_a_repeat_starts_a_run_whose_request_died(shared):
    shared.faults.inject("after", Point("api", "PutItem journal"))
    with refused(500):
        start(shared.client("ann"), "died")
    assert shared.attach(start(shared.client("bo"), "died")["run_id"]).status == "completed"


def test_an_erased_run_keeps_its_key_and_gets_no_new_vault_key(shared):
    client = shared.client()
    run = shared.attach(start(client, "erased")["run_id"])
    client.erase(run.run_id)
    with refused(409, "key_in_use", match="erased"):
        start(client, "erased")
    with refused(410):
        client.reveal(run.run_id, ["x"])

import json
from functools import partial

import pytest

from stepward import limits
from stepward.storage.vault import Vault
from stepward_infra.local.faults import Point
from support.projects import race, refused

PROJECT = {
    "flow": """
        class Receipt(BaseModel):
            count: int
            note: str = ""

        class Order(Workflow):
            @stage(initial=True)
            async def begin(self):
                if await self.ask("Go?") == "fail":
                    raise RuntimeError("as asked")
                return Transition.to("receive")

            @stage()
            async def receive(self):
                first = await self.wait_for("goods", Receipt, timeout=timedelta(days=3))
                second = await self.wait_for("goods", Receipt, timeout=timedelta(days=3))
                return Transition.complete([first.count, second.count])
    """
}
CARD = "4111 1111 1111 1111"


@pytest.fixture
def order(shared, request):
    body = {"workflow": "order", "key": request.node.name[:200]}
    return shared.attach(shared.client("ann").request("POST", "/runs", body)["run_id"])


@pytest.fixture
def dock(shared):
    return shared.client("dock", rights=["signal"])


def signal(client, run, key="", name="goods", **data):
    return client.request("POST", f"/runs/{run.run_id}/signals/{name}", data, key=key)


def by_key(client, run, key="", **data):
    return client.request("POST", "/workflows/order/signals/goods", data, query={"key": run.key}, key=key)


def test_a_signal_wakes_the_run_and_shows_its_sender_nothing(order, dock):
    order.send("go")
    assert order.paused_for == "signal"
    assert signal(dock, order, count=1) == by_key(dock, order, count=2) == {"run_id": order.run_id, "name": "goods"}
    assert order.wait().result == [1, 2]
    assert [fact["by"] for fact in order.facts("signalled")] == ["dock", "dock"]
    with refused(404):
        dock.get(order.run_id)


def test_early_signals_are_kept_in_order_up_to_a_limit(order, dock):
    for count in range(limits.SIGNALS_KEPT):
        signal(dock, order, count=count)
    with refused(409, match=str(limits.SIGNALS_KEPT)):
        signal(dock, order, count=0)
    assert order.wait().send("go").result == [0, 1]


@pytest.mark.parametrize("send", [signal, by_key])
def test_neither_an_owner_nor_an_operator_nor_a_delegate_may_signal(shared, order, send):
    owner = shared.client("ann", rights=["context", "approver", "operator", "delegate", "reveal"])
    for client in (owner, shared.client("shop", on_behalf_of="ann")):
        with refused(403, "forbidden", match="signal"):
            send(client, order, count=1)
    assert order.facts("signalled") == []


def test_a_repeat_is_taken_once_even_at_once_or_after_the_end(shared, order, dock):
    order.send("go")
    receipts = race(*(partial(send, dock, order, "k", count=1, note="") for send in (signal, by_key) * 2))
    assert (receipts, order.wait().paused_for) == ([receipts[0]] * 4, "signal")
    with refused(422, "idempotency_key_reused"):
        signal(dock, order, "k", count=2)
    signal(shared.client("gate"), order, "k", count=3)
    assert order.wait().result == [1, 3]
    assert signal(dock, order, "k", note="", count=1) == receipts[0]
    with refused(409, "run_ended"):
        signal(dock, order, "late", count=1)


def test_a_repeat_wakes_a_run_whose_first_request_died(shared, order, dock):
    signal(dock, order.send("go"), count=1)
    order.wait()
    shared.faults.reset()
    shared.faults.inject("after", Point("api", "PutItem journal"))
    signal(dock, order, "k", count=2)
    assert (len(shared.faults.fired), order.wait().result) == (1, [1, 2])


@pytest.mark.parametrize(
    ("name", "body", "status", "named"),
    [
        ("godos", {"count": 1}, 404, "goods"),
        ("g" * 101, {"count": 1}, 422, "name"),
        ("goods", {"count": "many", "note": CARD}, 422, "count"),
        ("goods", {}, 422, "count"),
        ("goods", [1], 422, "object"),
        ("goods", {"count": 1, "note": "x" * limits.SIGNAL_BYTES}, 422, str(limits.SIGNAL_BYTES)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_signal_is_refused_and_leaves_nothing(shared, order, name, body, status, named):
    code, _, raw = shared.http("POST", f"/runs/{order.run_id}/signals/{name}", {}, json.dumps(body).encode())
    assert (code, named in json.loads(raw)["detail"]) == (status, True), raw
    assert (order.seq, dict(Vault(shared.aws).ciphertexts(order.run_id))) == (order.wait().seq, {})


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        (f"/runs/r{'0' * 26}/signals/goods", 404, "not_found"),
        ("/runs/nope/signals/goods", 404, "not_found"),
        ("/workflows/order/signals/goods?key=nobody", 404, "not_found"),
        ("/workflows/odrer/signals/goods?key=nobody", 404, "unknown_workflow"),
        ("/workflows/order/signals/goods", 422, "invalid_request"),
        ("/workflows/order/signals/goods?key=%20", 422, "invalid_request"),
    ],
)
def test_a_signal_for_no_run_is_refused(dock, path, status, code):
    with refused(status, code):
        dock.request("POST", path, {"count": 1})


def test_personal_data_in_a_signal_goes_to_the_vault(shared, order, dock):
    signal(dock, order, count=1, note=CARD)
    (fact,) = order.facts("signalled")
    token = fact["data"]["note"]
    assert CARD not in json.dumps(order.ledger)
    revealed = shared.client().request("POST", f"/runs/{order.run_id}/reveal", {"tokens": [token]})
    assert revealed["values"] == {token: CARD.replace(" ", "")}


def test_by_key_it_goes_to_the_fork_that_took_over_but_a_repeat_does_not(shared, order, dock):
    by_key(dock, order, "k", count=1)
    seq = order.wait().seq
    fork = order.cancel().fork(seq)
    assert by_key(dock, order, "k", count=1)["run_id"] == order.run_id
    assert by_key(dock, order, "k2", count=2)["run_id"] == fork.run_id
    assert fork.wait().send("go").result == [1, 2]


def test_by_key_it_goes_to_the_one_that_ran_last(shared, order, dock):
    seq = order.seq
    assert order.send("fail").status == "failed"
    assert by_key(dock, order, count=1)["run_id"] == order.run_id
    fork = order.fork(seq).send("fail")
    assert by_key(dock, order, count=1)["run_id"] == fork.run_id
    assert order.resume().status == "failed"
    assert by_key(dock, order, count=1)["run_id"] == order.run_id
    shared.client().erase(order.run_id)
    with refused(409, "erased"):
        by_key(dock, order, count=1)

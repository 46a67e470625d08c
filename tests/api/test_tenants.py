"""Tenants, through the API. `test_callers.py` has how a caller comes by one."""

import json
from urllib.parse import urlencode

import pytest

from stepward import Client, limits
from stepward.errors import InvalidValue
from stepward.storage.reservations import Reservations
from stepward.storage.vault import Vault
from stepward_infra.local.recording import stored_items
from support.files import PDF
from support.projects import call, race, refused, script, statuses

PROJECT = {
    "tools": '''
        @tool
        def pay(invoice: str, amount: int = 1) -> str:
            """Pay an invoice."""
            return "paid"

        @tool(requires_approval=True)
        def refund(note: str) -> str:
            """Refund."""
            return "refunded"

        @tool
        def spend(amount: int) -> str:
            """Spend."""
            return "spent"

        @tool(effect="read")
        def whose(ctx: ToolContext) -> list:
            """Say who is asking."""
            return [ctx.tenant, dict(ctx.claims)]
    ''',
    "policy": """
        once = OncePer(["invoice"], tools=["pay"])
        each = Limit(10, of={"pay": "amount"}, per="principal")
        budget = Limit(10, of={"spend": "amount"}, per="tenant")
        overall = Limit(25, of={"spend": "amount"}, per="deployment")

        @rule(tools=["whose"])
        def paying(call, run):
            return Decision.reject(f"{run.tenant} is on a trial") if run.claims.get("plan") == "trial" else None
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["pay", "refund", "spend", "whose"])

        class Order(Workflow):
            @stage(initial=True)
            async def receive(self):
                return Transition.complete(await self.wait_for("goods", dict, timeout=timedelta(days=3)))
    """,
    "files": {
        "infra/local.py": """
            CLAIMS = ["plan"]
            FILE_SOURCES = ["inbox/scans/"]
            QUEUES = {"orders": {"workflow": "order", "key": "id", "tenant": "queued"}}
        """
    },
}
#: Whoever holds a link decides, and the API knows no more of them.
WITHOUT_A_CALLER = {"show_callback", "decide_callback"}
#: Last, since they leave nothing for the others to find.
DESTRUCTIVE = ("cancel_run", "erase_run", "delete_run")


def run_of(cloud, tenant, *calls, **more):
    return cloud.run(script(*calls, "Done.", tenant=tenant, **more))


def ids(rows):
    return {row["run_id"] for row in rows}


def requests_in(document, values):
    """For each route: its name, and a request that is filled from `values`, by the names of its parameters and fields.

    A route that requires a name which is not there raises `KeyError`. One with optional parameters is also tried with
    those that are there.
    """
    operations = [
        (each, method, path) for path, methods in document["paths"].items() for method, each in methods.items()
    ]
    for operation, method, path in sorted(operations, key=lambda each: each[0]["operationId"] in DESTRUCTIVE):
        if (name := operation["operationId"]) in WITHOUT_A_CALLER:
            continue
        schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        schema = document["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], {})
        fields = {*schema.get("required", ()), *({"message"} & {*schema.get("properties", ())})}
        body = json.dumps({field: values[field] for field in fields}).encode()
        asked = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
        required = {each["name"]: values[each["name"]] for each in asked if each.get("required")}
        optional = {each["name"]: values[each["name"]] for each in asked if each["name"] in values}
        for query in dict.fromkeys(map(urlencode, (required, optional))):
            yield name, (method.upper(), f"{path.format_map(values)}?{query}", {}, body)


def test_to_another_tenant_no_route_shows_or_changes_a_run(shared):
    """The other has every right and every group, and the owner's name."""
    run = run_of(
        shared, "ours", call("pay", invoice="PRIVATE"), call("refund", note="PRIVATE"), key="K", principal="ann"
    )
    ours, theirs = (shared.client("ann", tenant=tenant) for tenant in ("ours", "theirs"))
    (key,) = ours.keys("once")
    values = {"run_id": run.run_id, "approval_id": run.pending_approvals[0]["approval_id"], "key_id": key["key_id"]}
    values |= {"workflow": "agent", "key": "K", "principal": "ann", "invariant": "once", "call_id": "c", "seq": 0}
    values |= {"name": "goods", "message": "Hi", "decision": "approve", "happened": True, "stage": "agent"}
    values |= {"tokens": ["t"], "ask": "a", "passed": True, "checks": [{"type": "command", "run": "true"}]}
    values |= {"reason": "r", "media_type": "application/pdf", "size": 1}
    nothing = {run.run_id: "r" + "0" * 26, key["key_id"]: "0" * 32, "key=K": "key=L"}

    def swapped(text):
        for real, made_up in nothing.items():
            text = text.replace(real, made_up)
        return text

    def stored():
        return [item for item in stored_items(shared) if run.run_id in json.dumps(item)]

    before, tried = stored(), list(requests_in(ours.request("GET", "/openapi.json"), values))
    aimed = [(name, request) for name, request in tried if swapped(request[1]) != request[1]]
    for name, (method, target, headers, body) in tried:
        status, answer = theirs.send_raw(method, target, headers, body)
        assert status in (200, 201, 202, 404), (name, answer)
        assert b"PRIVATE" not in answer and (status == 404 or run.run_id.encode() not in answer), name
        if swapped(target) != target:
            absent = theirs.send_raw(method, swapped(target), headers, body)
            assert (status, swapped(answer.decode())) == (absent[0], absent[1].decode()), name
    assert stored() == before

    assert len(aimed) > 20
    for name, request in aimed:  # so it was the tenant that kept each from the run
        status, answer = ours.send_raw(*request)
        assert b"there is no run" not in answer and b"has no run" not in answer and b"holds no key" not in answer, name
        assert status != 200 or run.run_id.encode() in answer or name in ("read_body", "show_graph", "free_key"), name


def test_each_list_holds_what_its_caller_may_see(shared):
    a, b, none = (run_of(shared, tenant, call("refund", note="n"), principal="bo") for tenant in ("a", "b", None))
    other = run_of(shared, "a", principal="cy")
    for client, runs in [
        (shared.client("bo", tenant="a", rights=[]), [a]),
        (shared.client("bo", rights=[]), [none]),
        (shared.client("boss", tenant="a"), [a, other]),
    ]:
        assert (ids(client.runs()), ids(client.approvals())) == (ids(runs), ids(runs[:1]))
        assert ids(client.runs(principal="bo")) == ids(runs[:1])
    assert ids(shared.client("cy", tenant="a", rights=[]).runs(principal="bo")) == set()
    everyone = {(row["principal"], row.get("tenant")) for row in shared.client().runs(principal="bo")}
    assert everyone == {("bo", "a"), ("bo", "b"), ("bo", None)}
    with refused(404):
        shared.client("bo", rights=[]).get(b.run_id)

    assert a.approve().status == "completed"
    assert list(shared.client(tenant="a").approvals()) == []
    fork = shared.client("staff").fork(a.run_id, 0, acknowledge=[a.tool_results[0]["call_id"]])
    assert fork["tenant"] == "a" and fork["run_id"] in ids(shared.client(tenant="a").runs())


def test_each_tenant_has_its_own_business_and_idempotency_keys(shared):
    clients = [shared.client("di", tenant=tenant) for tenant in ("c", "d", "c")]
    for options in ({"idempotency_key": "I"}, {"key": "B"}):
        first, second, repeat = (client.start("order", **options)["run_id"] for client in clients)
        assert first == repeat != second
    clients[1].request("POST", "/workflows/order/signals/goods", {"boxes": 1}, query={"key": "B"})
    assert [shared.find("order", "B", tenant=tenant).status for tenant in "cd"] == ["paused", "completed"]


def test_what_was_used_before_there_were_tenants_stays_used(shared):
    for options in ({"idempotency_key": "old"}, {"key": "old"}):
        shared.client("ed").start("order", **options)
        with refused(409, "key_in_use", "with no tenant"):
            shared.client("ed", tenant="e").start("order", **options)
    assert run_of(shared, None, call("pay", invoice="old", amount=6), principal="ed").status == "completed"
    assert "once:" in run_of(shared, "e", call("pay", invoice="old"), principal="ed").error["message"]
    assert "(4 left)" in run_of(shared, "e", call("pay", invoice="new", amount=5), principal="ed").error["message"]


def test_a_tenants_business_key_starts_no_run_from_outside(shared):
    nobody, tenant = shared.client("staff"), shared.client("staff", tenant="e")
    run = shared.attach(tenant.start("order", key="theirs")["run_id"]).cancel()
    for _ in ("stored", "deleted"):
        with refused(409, "key_in_use", "a tenant has started it"):
            nobody.start("order", key="theirs")
        tenant.delete(run.run_id, "asked")
    with refused(422):
        tenant.start("order", key="unused", breakpoints=["nowhere"])
    assert nobody.start("order", key="unused")["key"] == "unused"


@pytest.mark.parametrize(("slow", "quick"), [("e", None), (None, "e")])
def test_a_business_key_goes_to_one_of_two_starts_that_overlap(shared, monkeypatch, slow, quick):
    """The quick start is made whole while the slow one is between its checks and its first record."""
    key, create, overlapping = f"raced-{slow}", Vault.create, [shared.client("staff", tenant=quick)]
    won = []

    def create_late(*args):
        if overlapping:
            won.append(overlapping.pop().start("order", key=key)["run_id"])
        return create(*args)

    monkeypatch.setattr(Vault, "create", create_late)
    with refused(409, "key_in_use"):
        shared.client("staff", tenant=slow).start("order", key=key)
    assert shared.find("order", key, tenant=quick).run_id == won[0]
    assert shared.find("order", key, tenant=slow) is None


def test_a_freed_key_that_is_then_given_back_leaves_another_tenants_held(shared):
    """As when an operator frees a key, and then corrects its call's resolution."""
    once = {"invariant": "twice", "scope": "once", "key": "9", "per": {}, "amount": "1", "most": "1", "within": None}
    reservations = Reservations(shared.aws)
    for tenant in "uv":
        reserved = {"run_id": f"r{tenant}", "call_id": "c", "name": "pay", "reserves": [{**once, "tenant": tenant}]}
        assert reservations.reserve(reserved, {"pk": f"pay#r{tenant}", "call_id": "c"})
    reservations.free("twice", reservations.find("twice", "v", "9"), "staff", "it bounced")
    reservations.settle({**reserved, "changes": 1})
    assert reservations.used(once) == 1


@pytest.mark.parametrize("name", ["", " a", "\ud800", 7])
def test_the_client_sends_nothing_for_a_tenant_with_no_name(name):
    with pytest.raises(InvalidValue, match="a tenant's name"):
        Client("http://127.0.0.1", tenant=name, transport=lambda *_: pytest.fail("it was sent")).get("r1")


def test_each_tenant_pays_an_invoice_once_and_nobody_pays_it_from_outside(shared):
    def paid(tenant):
        return run_of(shared, tenant, call("pay", invoice="7", amount=3), principal="flo").status == "completed"

    assert [paid(tenant) for tenant in ("f", "g", "f", None)] == [True, True, False, False]
    assert [key["used"] for key in shared.client(tenant="f").keys("each")] == ["3"]
    for tenant, is_free in (("f", False), ("g", True)):
        (key,) = shared.client(tenant=tenant).keys("once")
        shared.client(tenant=tenant).free("once", key["key_id"], "it bounced")
        assert paid(None) == is_free


def test_a_tenants_reservation_races_with_one_of_no_tenant(shared):
    def reserve(invoice, tenant):
        once = {"invariant": "raced", "scope": "once", "key": invoice, "per": {}, "amount": "1", "most": "1"}
        reserved = {
            "run_id": f"r{tenant}",
            "call_id": invoice,
            "name": "pay",
            "reserves": [{**once, "within": None, "tenant": tenant}],
        }
        return Reservations(shared.aws).reserve(reserved, {"pk": f"pay#r{tenant}", "call_id": invoice})

    for invoice in "12345":
        assert sorted(race(lambda: reserve(invoice, "t"), lambda: reserve(invoice, ""))) == [False, True]  # noqa: B023


def test_a_call_that_did_not_happen_gives_its_key_back_to_everyone(shared):
    failed = run_of(shared, "h", call("pay", invoice="8"), tools={"pay": {"error": "no"}})
    assert statuses(failed) == ["error"]
    assert run_of(shared, None, call("pay", invoice="8")).status == "completed"


def test_a_limit_is_for_a_tenant_or_for_all_of_them(shared):
    def breach(tenant, principal, amount):
        return (run_of(shared, tenant, call("spend", amount=amount), principal=principal).error or {}).get("message")

    assert [breach("i", "one", 9), breach("j", "one", 9)] == [None, None]
    assert breach("i", "two", 2) == "budget: amount 2 would pass the limit of 10 for each tenant"
    assert breach("k", "one", 8) == "overall: amount 8 would pass the limit of 25 for each deployment"


def test_rules_tools_and_hooks_read_the_tenant_and_the_claims(shared):
    run = run_of(shared, "l", call("whose"), claims={"plan": "gold"})
    assert (run["tenant"], run.tool_results[0]["data"]) == ("l", ["l", {"plan": "gold"}])
    assert {event.tenant for event in shared.events if event.run_id == run.run_id} == {"l"}
    assert "l is on a trial" in run_of(shared, "l", call("whose"), claims={"plan": "trial"}).error["message"]
    plain = run_of(shared, None, call("whose"))
    assert "tenant" not in plain and plain.tool_results[0]["data"] == ["", {}]
    with refused(422, "claims_too_large"):
        run_of(shared, "l", claims={"plan": "x" * limits.CLAIMS_BYTES})


def test_a_tenant_reads_only_its_own_uploads_and_folder(shared, tmp_path):
    s3, (ours, theirs) = shared.aws.client("s3"), (shared.client("gus", tenant=tenant) for tenant in ("m", "m/n"))
    s3.create_bucket(Bucket="inbox")
    s3.put_object(Bucket="inbox", Key="scans/m/n/7.pdf", Body=PDF)
    (tmp_path / "7.pdf").write_bytes(PDF)
    scan = {"bucket": "inbox", "key": "scans/m/n/7.pdf"}
    ours.start("order", files=[scan, tmp_path / "7.pdf"])
    uploads = s3.list_objects_v2(Bucket=shared.aws.settings.bucket, Prefix="uploads/")["Contents"]
    upload = {"file_id": uploads[0]["Key"].rpartition("/")[2]}
    assert len(ours.start("order", files=[upload])["files"]) == 1
    with refused(403, "file_forbidden", "m%2Fn/"):
        theirs.start("order", files=[scan])
    with refused(422, match="no such upload"):
        theirs.start("order", files=[upload])


def test_a_queue_or_an_event_starts_a_tenants_run(shared):
    assert shared.enqueue("orders", {"id": "Q"}) == []
    assert shared.find("order", "Q", tenant="queued")["tenant"] == "queued"
    started = shared.invoke("api", {"start": {"workflow": "order", "tenant": "o"}})
    assert ids(shared.client(tenant="o").runs()) == {started["run_id"]}


@pytest.mark.parametrize("tenant", ["", None, 7])
def test_an_event_that_lacks_the_tenant_it_should_have_starts_nothing(shared, tenant):
    _, crashed = shared.lambdas.invoke(
        shared.deployment.arn("api"), json.dumps({"start": {"workflow": "order", "tenant": tenant}}).encode()
    )
    assert crashed and [line["code"] for line in shared.logs if "code" in line] == ["invalid_tenant"]

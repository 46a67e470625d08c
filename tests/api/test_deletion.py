"""Deleting runs. `tests/durability/test_sweeper.py` has retention, which purges them in the same way."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import boto3
import pytest

from stepward import Client
from stepward.api import deletions
from stepward.api.callers import Caller
from stepward.api.reading import Reader
from stepward.api.steering import Steering
from stepward.errors import Forbidden, InvalidValue
from stepward.storage.aws import Aws, Table
from stepward.storage.runs import Runs
from stepward.storage.tables import TABLES
from stepward_infra.local.faults import Point
from stepward_infra.local.recording import stored_items
from support.files import PDF
from support.projects import call, refused, script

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

        @tool(effect="read")
        def look(text: str) -> str:
            """Look."""
            return text

        @tool(effect="read", requires_approval=True)
        def peek(note: str) -> str:
            """Look, with leave."""
            return note
    ''',
    "policy": """
        once = OncePer(["invoice"], tools=["pay"])
        each = Limit(10, of={"pay": "amount"}, per="principal")
        few = Limit(9, of=["look"], per="run")
    """,
    "hooks": """
        FAILURES = {"Zora's last word"}

        @on("message", "ended")
        def broken(event):
            if event.message in FAILURES or event.result == "Unheard":
                FAILURES.discard(event.message)
                raise RuntimeError
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["pay", "refund", "look"])
        cached = Agent(instructions="Help.", cache_for=600)

        class Lines(Workflow):
            @stage(initial=True)
            async def begin(self):
                return Transition.to("check", update={"lines": [await self.ask("Which?")] * 2})

            check = ForEach(items="lines", agent=Agent(instructions="Check.", tools=["peek"]), concurrency=2)
    """,
}
#: Too long for an item, and with a value for the vault.
LONG = f"Zora, 4111 1111 1111 1111, {'Zora ' * 8000}"


@pytest.fixture
def staff(shared):
    shared.aws.client("s3").put_bucket_versioning(
        Bucket=shared.aws.settings.archive_bucket, VersioningConfiguration={"Status": "Enabled"}
    )
    return shared.client("staff")


def stored(cloud):
    """With each version of an archived ledger, but not the manifests and bookmarks, which are no run's."""
    versions = cloud.aws.client("s3").list_object_versions(Bucket=cloud.aws.settings.archive_bucket)
    items = [*stored_items(cloud), *versions.get("Versions", ()), *versions.get("DeleteMarkers", ())]
    shared = ("manifests/", "sweep#", "hashing#")
    return {
        json.dumps(each, default=str) for each in items if not each.get("key", each.get("pk", "")).startswith(shared)
    }


def left_since(before, cloud):
    """What else is new than the records of deletions and the keys that stay taken; and those two."""
    new = [json.loads(each) for each in stored(cloud) - before]
    records = [each for each in new if each.get("type") == "deleted"]
    keys = [each for each in new if each.get("pk", "").startswith(("@invariant#", "business#"))]
    return [each for each in new if each not in (*records, *keys)], records, keys


def delete_under(cloud, run, session=boto3, **settings):
    aws = Aws(replace(cloud.aws.settings, **settings), session=session, clock=cloud.time.now)
    deleter = deletions.Deleter(Steering(aws, runs := Runs(aws), Reader(aws, runs)))
    return deleter.delete(Caller("staff", frozenset({"operator"})), run.run_id, "asked")


def test_nothing_is_left_of_a_principal_but_the_records_and_hashes(shared, staff, tmp_path):
    bystander = shared.run(script(call("pay", invoice="theirs"), "Done.", tenant="acme"))
    before, zora = stored(shared), {"principal": "Zora", "tenant": "acme"}
    (tmp_path / "Zora.pdf").write_bytes(PDF)
    turns = call("look", text=LONG), call("pay", invoice="Zora-1"), call("refund", note="Zora"), "Zora's last word"
    run = shared.run(script(*turns, message=LONG, key="Zora-1", files=[str(tmp_path / "Zora.pdf")], **zora)).approve()
    fork = run.fork(run.seq - 1).wait()
    staff.reveal(run.run_id, [run.messages[0]["content"].split(", ")[1]])
    shared.sweep()
    cached = shared.run(script("Hello, Zora", workflow="cached", message="Zora", **zora))
    model = [{"calls": [call("peek", note="Zora")]}] * 2
    lines = shared.run({"workflow": "lines", "replies": [LONG], "model": model, **zora}).cancel()
    runs, held = {each.run_id for each in (run, fork, cached, lines)}, "".join(stored(shared) - before)
    for place in (
        *(
            "callback#",
            "heard#",
            "wait#",
            "family#",
            "#tenant",
            "#timer",
            "key#",
            "values#",
            "@model#cache#",
            "@stage#",
        ),
        *("runs/", ".brief", "tools/", "proposals/model/", "proposals/stage/", "files/", "uploads/", "ledgers/"),
    ):
        assert place in held, "the runs have left something in each place"

    outcome = staff.delete_principal("Zora", "Request 7, from zora@example.com, card 4111 1111 1111 1111")
    assert ([each["status"] for each in outcome["deletions"]], outcome["left"]) == (["deleted"] * 3, [])
    shared.sweep()
    other, records, keys = left_since(before, shared)
    assert other == [] and before <= stored(shared)
    assert {each["run_id"] for each in records} == runs
    assert "Zora" not in "".join(stored(shared)) and "4111" not in records[0]["reason"]
    assert keys and not any(name in json.dumps(keys) for name in (*runs, "acme", '"per"'))
    record = staff.deletion(fork.run_id)
    assert (record["runs"], record["by"], record["tenant"]) == ([run.run_id, fork.run_id], "staff", "acme")
    assert staff.get(bystander.run_id)["status"] == "completed"
    other_tenant = shared.client(tenant="other")
    for request in (other_tenant.deletion, lambda run_id: other_tenant.delete(run_id, "asked")):
        with refused(404):
            request(run.run_id)


@pytest.mark.parametrize("how", ["delete", "erase"])
def test_no_invoice_can_be_paid_again(shared, staff, how):
    def pay(invoice, amount):
        return shared.run(script(call("pay", invoice=invoice, amount=amount), "Done.", principal=f"payer-{how}"))

    run = pay(how, 7)
    (key,) = (key for key in staff.keys("once") if key["per"] == {"invoice": f'"{how}"'})
    assert key["key_id"] not in str(run.ledger), "anyone could compute the ledger's hash from a guess"
    getattr(staff, how)(run.run_id, *["asked"] * (how == "delete"))
    (after,) = (each for each in staff.keys("once") if each["key_id"] == key["key_id"])
    assert (after["per"], after["hashed"], after["used"]) == ({}, True, "1")
    assert after["holders"][0]["run_id"] == ("" if how == "delete" else run.run_id)
    assert "once: " in pay(how, 1).error["message"]
    assert "(3 left)" in pay(f"{how} 2", 4).error["message"]
    staff.free("once", key["key_id"], "it bounced")
    assert pay(how, 1).status == "completed"


def test_a_key_that_is_stored_under_its_plain_hash_counts_and_is_then_hidden(shared, staff):
    run, grants = shared.run(script(call("pay", invoice="plain"), "Done.")), shared.aws.settings.grants_table
    plain, table = run.facts("decision")[0]["reserves"][0]["key"], Table(shared.aws, grants, None)
    (item,) = (each for each in table.query("pk = :pk", {"pk": "@invariant#once"}) if "plain" in each.get("per", ""))
    table.delete({"pk": item["pk"], "call_id": item["call_id"]})
    table.put({**item, "call_id": plain})
    for _ in range(2):
        assert shared.run(script(call("pay", invoice="plain"))).status == "rejected"
        staff.delete(run.run_id, "asked")
    assert table.get(pk=item["pk"], call_id=plain) is None


def test_a_deleted_run_is_gone_for_a_warm_lambda_and_its_keys_stay_taken(shared, staff):
    starts = [{"idempotency_key": "I"}, {"key": "B"}]
    for options in starts:
        run_id = shared.attach(staff.start("lines", **options)["run_id"]).cancel().run_id
        fork_id = shared.attach(staff.fork(run_id, 0, idempotency_key=run_id)["run_id"]).cancel().run_id
        staff.delete(fork_id, "asked")
        for request in (staff.get, staff.resume, staff.erase, lambda each: staff.fork(each, 0)):
            for each in (run_id, fork_id):
                with refused(404):
                    request(each)
        for client in (staff, shared.client("staff", tenant="later")):
            with refused(409, "key_in_use"):
                client.start("lines", **options)
    with refused(409, "key_in_use"):
        staff.fork(shared.run(script("Done.")).run_id, 0, idempotency_key=run_id)


def test_a_refusal_deletes_nothing(shared, staff, monkeypatch):
    monkeypatch.setattr(deletions, "ENDING_SECONDS", 0)
    parent, unheard = shared.run(script(call("refund", note="n"))).cancel(), shared.run(script("Unheard"))
    fork = parent.fork(0).wait()
    before = {each for each in stored(shared) if "family#" not in each}
    for run, code in ((parent, "family_open"), (fork, "family_open"), (unheard, "still_ending")):
        with refused(409, code):
            staff.delete(run.run_id, "asked")
    with refused(403, "forbidden"):
        shared.client("user", rights=["approver", "reveal"]).delete(parent.run_id, "mine")
    with pytest.raises(Forbidden, match="deletion=True"):
        delete_under(shared, parent, deletion=False)
    assert {each for each in stored(shared) if "family#" not in each} == before
    shared.advance(24 * 3600)
    shared.sweep()
    assert staff.delete(unheard.run_id, "asked")["status"] == "deleted"


@pytest.mark.parametrize("erased", [False, True])
def test_a_run_is_not_deleted_while_nobody_knows_whether_it_paid(shared, staff, erased):
    """Its key could then be freed, and the invoice paid again."""
    run = shared.run(script(call("pay", invoice=f"doubt {erased}"), tools={"pay": {"crash": "after"}})).cancel()
    call_id = run.tool_results[0]["call_id"]
    if erased:
        staff.erase(run.run_id)
    with refused(409, "outcome_unknown", call_id):
        staff.delete(run.run_id, "asked")
    staff.resolve(run.run_id, call_id, happened=True)
    assert staff.delete(run.run_id, "asked")["status"] == "deleted"
    assert shared.run(script(call("pay", invoice=f"doubt {erased}"))).status == "rejected"


def test_only_an_operator_is_told_that_a_principal_has_nothing_to_delete(shared, staff):
    assert staff.delete_principal("nobody", "asked") == {"deletions": [], "left": []}
    with refused(403, "forbidden", "operator"):
        shared.client("clerk", rights=["start"]).delete_principal("nobody", "asked")


def test_one_name_in_two_tenants_may_be_two_people(shared, staff):
    ours, theirs = (shared.run(script("Done.", principal="twin", tenant=tenant)) for tenant in "ab")
    with pytest.raises(InvalidValue, match="'a', 'b'"):
        staff.delete_principal("twin", "asked")
    assert shared.client(tenant="a").delete_principal("twin", "asked")["deletions"][0]["runs"] == [ours.run_id]
    assert [row["run_id"] for row in staff.runs(principal="twin")] == [theirs.run_id]


def test_an_api_that_ignores_the_principal_has_nobody_elses_run_deleted():
    def transport(method, *_):
        assert method == "GET"
        return 200, b'{"runs": [{"run_id": "r1", "principal": "bo"}], "next": null}'

    assert Client("http://127.0.0.1", transport=transport).delete_principal("ann", "asked")["deletions"] == []


def test_a_deletion_that_dies_at_any_write_is_finished_by_the_next(shared, staff):
    """Each attempt gets one write of a kind further than the last, and the sweeper runs between them."""
    before, staff = stored(shared), shared.client("staff", tenant="cut")
    run = shared.run(
        script(call("pay", invoice="cut"), LONG, message="4111 1111 1111 1111", principal="cut", tenant="cut")
    )
    fork = run.fork(run.seq - 1).wait()
    staff.reveal(run.run_id, [run.facts("message")[0]["text"]])  # so the sweeper has yet to look at its row
    writes = [f"{kind}Item {table}" for kind in ("Put", "Delete") for table in TABLES]
    deaths = dict.fromkeys([*writes, "TransactWriteItems grants", "TransactWriteItems index", "DeleteObject"], 0)
    while rows := list(staff.runs(principal="cut")):
        for operation, count in deaths.items():
            shared.faults.inject("after", Point("api", operation, count + 1))
        staff.send_raw("POST", f"/runs/{rows[0]['run_id']}/delete", {}, b'{"reason": "asked"}')
        for _, point in shared.faults.fired:
            deaths[point.operation] += 1
        shared.faults.reset()
        shared.sweep()
        shared.faults.reset()
    other, records, _ = left_since(before, shared)
    assert (other, {each["run_id"] for each in records}) == ([], {run.run_id, fork.run_id})
    assert {operation for operation, count in deaths.items() if not count} == {"PutItem grants", "PutItem vault"}


def test_a_long_deletion_takes_several_requests(shared, staff, monkeypatch):
    before, run = stored(shared), shared.run(script(call("look", text="t"), "Done."))
    monkeypatch.setattr(deletions, "PURGE_SECONDS", 0)
    assert staff.request("POST", f"/runs/{run.run_id}/delete", {"reason": "first"})["status"] == "deleting"
    with refused(404):
        staff.get(run.run_id)
    done = staff.delete(run.run_id, "second")
    assert (done["status"], done["reason"], left_since(before, shared)[0]) == ("deleted", "first", [])


def test_a_locked_archive_is_named_and_deleted_once_it_is_free(shared):
    run, s3 = shared.run(script("Done.")), shared.aws.client("s3")
    s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    until = datetime.fromtimestamp(shared.time.now(), UTC) + timedelta(days=9)
    locks = (
        {"ObjectLockLegalHoldStatus": "ON"},
        {"ObjectLockMode": "GOVERNANCE", "ObjectLockRetainUntilDate": until},
        {},
    )
    held, locked, free = ({"Bucket": "locked", "Key": f"ledgers/{run.run_id}/{n}"} for n in range(3))
    for where, lock in zip((held, locked, free), locks, strict=True):
        s3.put_object(**where, **lock, Body=b"{}", ChecksumAlgorithm="SHA256")

    def retention(params, **_):  # moto enforces a lock, but has no GetObjectRetention
        is_locked = locked["Key"] in params["url"]
        return SimpleNamespace(status_code=200), {"Retention": {"RetainUntilDate": until}} if is_locked else {}

    session = boto3.Session()
    session.events.register("before-call.s3.GetObjectRetention", retention)
    deletion = delete_under(shared, run, session, archive_bucket="locked")
    first, second = (each["detail"] for each in deletion["unreached"] if each["where"] == "archive")
    assert deletion["status"] == "partial"
    assert f"{held['Key']} is kept by a legal hold" in first
    assert f"{locked['Key']} is locked until {until.date()}" in second
    s3.put_object_legal_hold(**held, LegalHold={"Status": "OFF"})
    delete_under(shared, run, archive_bucket="locked")
    assert [each["Key"] for each in s3.list_object_versions(Bucket="locked")["Versions"]] == [locked["Key"]]

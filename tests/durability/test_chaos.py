"""Each fault, at each write, invocation and Task that a clean run makes. STEPWARD_CHAOS=all runs every one."""

import os
import random
import secrets
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import boto3
import pytest

from stepward import ApiError
from stepward.storage import grants
from stepward.storage.aws import Table
from stepward_infra.local.cloud import LocalCloud
from support.projects import REPO, call, script, write_project

EXAMPLES = {
    "support": (REPO, "events/scenarios/refund.yaml", "issue_refund"),
    "wire": (REPO / "examples/wire_transfer", "events/scenarios/sepa.yaml", "send_sepa"),
}
EVERYTHING = os.environ.get("STEPWARD_CHAOS") == "all"
SHARDS = 12 if EVERYTHING else 1  # moto slows as its tables fill, so each shard has its own cloud
SHARE = 20


def drive(cloud, source):
    """Play the scenario as people would: try again after an error, and let the sweeper pass when all is still."""
    if cloud.root == REPO:
        boto3.resource("dynamodb").Table("orders").update_item(
            Key={"order_id": "A-1001"}, UpdateExpression="SET refunded = :zero", ExpressionAttributeValues={":zero": 0}
        )
    scenario, acknowledged = cloud.scenario(source), Counter()
    scenario = scenario.model_copy(update={"principal": secrets.token_hex(8)})  # so that each has its limits to itself
    run = cloud.start(scenario).wait()
    for _ in range(8):
        with suppress(ApiError):
            if run.paused_for == "approval":
                run.approve(by="finance")
                acknowledged["vote"] += 1
            elif run.paused_for == "reply":
                run.send(scenario.replies[0])
                acknowledged["message"] += 1
            elif run.status == "running":
                cloud.sweep()
            else:
                break
        run.wait()
    return run, acknowledged


def in_doubt(fault, point, payment):
    """Whether the fault falls after the payment's claim, and before its result is stored."""
    if point.function != f"tool:{payment}" or point.operation == "Invoke":
        return False
    if point.operation != "UpdateItem grants":  # the tool's own write
        return fault != "lost_reply"
    return fault == "after" if point.nth == 1 else fault in ("before", "throttle", "timeout")


def inject(cloud, fault, point):
    """Into a run like the clean one: a cold Lambda, and a deployment's first key, make writes that others do not."""
    cloud.faults.reset()
    cloud.cool()
    Table(cloud.aws, cloud.aws.settings.vault_table, "vault").delete({"pk": "hashing#invariants", "sk": "key"})
    cloud.faults.inject(fault, point)


def check(cloud, name, fault, point):
    _, source, payment = EXAMPLES[name]
    inject(cloud, fault, point)
    run, acknowledged = drive(cloud, source)
    paid, case = len(cloud.calls(payment, run.run_id)), f"{fault} at {point}: {run!r}"
    assert cloud.faults.fired == [(fault, point)], case
    assert paid <= 1, f"paid twice after {case}"
    if run.paused_for == "outcome_unknown":
        assert in_doubt(fault, point, payment), case
    else:
        assert (run.status, paid) == ("completed", 1), case
    facts = Counter(fact["type"] for fact in run.facts())  # which verifies the chain
    assert (facts["started"], facts["vote"], facts["message"]) == (1, 1, 1), case
    assert acknowledged <= facts, case
    if point.function == "express":
        assert len(run.model_requests) == facts["model_response"], f"the model was asked again after {case}"
    return run.paused_for or run.status


def discover(cloud, name):
    run, _ = drive(cloud, EXAMPLES[name][1])
    assert run.status == "completed"
    return [(fault, point) for point in sorted(cloud.faults.points, key=str) for fault in point.faults]


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("name", EXAMPLES)
def test_one_fault_anywhere_never_pays_twice_and_loses_nothing(name, shard):
    with LocalCloud(EXAMPLES[name][0], timeout=120) as cloud:
        cases = discover(cloud, name)
        assert len(cases) > 150
        if not EVERYTHING:
            paying = [case for case in cases if case[1].function == f"tool:{EXAMPLES[name][2]}"]
            cases = paying + random.Random(name).sample([case for case in cases if case not in paying], SHARE)
        print(name, dict(Counter(check(cloud, name, *case) for case in cases[shard::SHARDS])))


INVOICES = {
    "tools": '''
        @tool
        def pay(invoice: str, amount: Decimal) -> str:
            """Pay an invoice. The bank refuses 70."""
            if amount == 70:
                raise ToolError("refused")
            return "paid"
    ''',
    "policy": """
        one_payment = OncePer(["invoice"], tools=["pay"])
        daily = Limit(100, of={"pay": "amount"}, per="principal", within=timedelta(days=1))
    """,
    "flow": 'agent = Agent(instructions="Pay.", tools=["pay"], on_policy_rejected="continue")',
}


def reserve(cloud):
    """A refused payment, one that fits only if that was given back, and a duplicate. Returns its first rest."""
    invoice = secrets.token_hex(8)
    payments = (call("pay", invoice=invoice, amount=amount) for amount in (70, 40, 1))
    run, rested = cloud.start(script(*payments, "Done.", principal=invoice)).wait(), []

    def paid():
        return [args["amount"] for args in cloud.calls("pay", run.run_id) if args["amount"] != 70]

    def held():
        keys = (key for name in ("one_payment", "daily") for key in cloud.client().keys(name))
        return [Decimal(key["used"]) for key in keys if f'"{invoice}"' in key["per"].values()]

    for _ in range(8):
        if run.status == "running":
            cloud.sweep()
            run.wait()
            continue
        rested.append(run.paused_for or run.status)
        if run.paused_for != "outcome_unknown":
            break
        amount = Decimal(run.tool_results[-1]["args"]["amount"])
        assert held() == [1, amount], "an unknown outcome must count"
        run.resolve(amount in paid())
    assert (run.status, len(paid()), held()) == ("completed", 1, [1, *paid()]), f"{cloud.faults.fired}: {run!r}"
    assert paid() == [40] or rested[0] == "outcome_unknown", cloud.faults.fired
    return rested[0]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_one_fault_anywhere_neither_loses_nor_doubles_a_reservation(shard, tmp_path):
    with LocalCloud(write_project(tmp_path, **INVOICES), timeout=120) as cloud:
        reserve(cloud)
        cases = [(fault, point) for point in sorted(cloud.faults.points, key=str) for fault in point.faults]
        reserving = [case for case in cases if case[1].operation == "TransactWriteItems grants"]
        assert len(reserving) == 15
        endings = Counter()
        for fault, point in (cases if EVERYTHING else reserving)[shard::SHARDS]:
            inject(cloud, fault, point)
            endings[reserve(cloud)] += 1
            assert cloud.faults.fired == [(fault, point)]
        print("invoices", dict(endings))


def test_the_sweep_fails_without_the_claims_condition(monkeypatch):
    monkeypatch.setattr(grants, "CLAIMABLE", f"({grants.CLAIMABLE}) OR attribute_exists(pk)")
    with LocalCloud(EXAMPLES["wire"][0], timeout=120) as cloud:
        cases = [case for case in discover(cloud, "wire") if case[1].function == "tool:send_sepa"]
        with pytest.raises(AssertionError, match="paid twice"):
            for case in reversed(cases):
                check(cloud, "wire", *case)

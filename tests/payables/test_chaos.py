"""A fault, or a cancel, at each point of `examples/payables`. STEPWARD_CHAOS=all runs every one."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from threading import Lock

import pytest

from stepward import ApiError
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Point
from support.payables import PAYABLES, UNTOUCHED, Invoice

EVERYTHING = os.environ.get("STEPWARD_CHAOS") == "all"
#: For each way that the approval ends: the run's status, and the shards of its sweep. moto slows as its tables fill.
PATHS = {"approve": ("completed", 16), "deny": ("rejected", 4), "cancel": ("cancelled", 4)}
CLAIM = Point("tool:pay_invoice", "UpdateItem grants")
#: What an operator may find of an unknown outcome: the tool, and whether it happened.
NOT_PAID, NOT_RELEASED = ("pay_invoice", False), ("release_budget", False)


def drive(invoice, ending, *, dawdle=False, deciding=lambda: None):
    """As people would: the goods are signalled once, an operator looks in the books, and the sweeper passes."""
    cloud, run, delivered, doubts = invoice.cloud, invoice.send(), False, []
    for _ in range(12):
        with suppress(ApiError):
            if run.status == "running":
                cloud.advance(cloud.time.offsets.pop(run.run_id, 0))  # the sweeper's clock catches up with the run's
                cloud.sweep()
            elif run.paused_for == "signal":
                assert not delivered, f"the signal was lost after {cloud.faults.fired}"
                delivered = bool(invoice.deliver())
            elif run.paused_for == "approval" and dawdle and not run.pending_approvals[0].get("escalated_to"):
                run.advance(timedelta(days=5))
            elif run.paused_for == "approval":
                deciding()
                getattr(run, ending)()
            elif run.paused_for == "outcome_unknown":
                (name,) = (each["name"] for each in run.tool_results if each["status"] == "unknown")
                held, payments = invoice.books()
                doubts.append((name, bool(payments) if name == "pay_invoice" else not held))
                run.resolve(doubts[-1][1])
            elif run.status == "failed" and doubts == [NOT_RELEASED]:
                assert (run.error["code"], invoice.books()) == ("undo_failed", (invoice.total, []))
                run.resume()
            else:
                break
        run.wait()
    return run, doubts


def afresh(cloud):
    cloud.faults.reset()
    cloud.cool()  # a cold Lambda makes writes that a warm one does not
    return Invoice(cloud)


def discover(cloud, ending, *, dawdle=False):
    """The paths are one until the decision, so those that undo are swept from there."""
    shared = []
    run, _ = drive(afresh(cloud), ending, dawdle=dawdle, deciding=lambda: shared.extend(cloud.faults.points))
    assert run.status == PATHS[ending][0]
    return sorted(cloud.faults.points[0 if ending == "approve" else len(shared) :], key=str)


def check(cloud, ending, fault, point):
    invoice = afresh(cloud)
    cloud.faults.inject(fault, point)
    run, doubts = drive(invoice, ending, dawdle=ending == "approve")
    case, (_, released, paid) = f"{fault} at {point}: {run!r}", invoice.calls()
    assert {f"tool:{name}" for name, _ in doubts} <= {point.function}, case
    assert paid <= 1, f"paid twice after {case}"
    assert released <= 1 + doubts.count(NOT_RELEASED), f"released twice after {case}"
    facts = Counter(fact["type"] for fact in run.facts())  # which verifies the chain
    assert (facts["started"], facts["signalled"], len(invoice.holds())) == (1, 1, 1), case
    if doubts == [NOT_PAID]:  # so it cleaned up
        assert (run.status, invoice.books()) == ("rejected", UNTOUCHED), case
    elif ending == "approve":
        assert (run.status, invoice.books(), released) == ("completed", invoice.paid, 0), case
    else:
        assert (run.status, invoice.books(), paid) == (PATHS[ending][0], UNTOUCHED, 0), case
    if not cloud.faults.fired:  # two lanes race for the journal, so the number of writes differs from run to run
        assert not point.function.startswith("tool:"), case
        return "not reached"
    return f"{run.status} after a resolution" if doubts else run.status


@pytest.mark.parametrize(
    ("ending", "shard"),
    [(ending, n) for ending, (_, shards) in PATHS.items() for n in range(shards if EVERYTHING else 1)],
)
def test_one_fault_anywhere_loses_no_signal_and_repeats_no_payment_or_undo(ending, shard):
    with LocalCloud(PAYABLES, timeout=120) as cloud:
        points = discover(cloud, ending, dawdle=ending == "approve")
        cases = [(fault, point) for point in points for fault in point.faults]
        effect = "tool:pay_invoice" if ending == "approve" else "tool:release_budget"
        assert ("twice", Point(effect)) in cases
        if EVERYTHING:  # by a hash, since the shards' clean runs may differ by a write
            cases = [case for case in cases if random.Random(str(case)).randrange(PATHS[ending][1]) == shard]
        else:
            cases = [("twice", Point(effect)), *random.Random(ending).sample(cases, 1)]
            cases += [("before", Point(effect, "UpdateItem orders"))] if ending == "cancel" else []
        print("payables", ending, dict(Counter(check(cloud, ending, *case) for case in cases)))


def cancel_at(cloud, monkeypatch, point):
    """The Lambda that has got to `point` is held there until the cancel has been answered."""
    invoice, at, claimed, first = afresh(cloud), cloud.faults.at, [], Lock()

    def cancel():
        claimed.append(CLAIM in cloud.faults.points[:-1])
        with suppress(ApiError):  # the run may have ended
            cloud.client().cancel(cloud.client().find("payables", invoice.key)["run_id"])

    def held(function, operation):
        fault = at(function, operation)
        if point in cloud.faults.points and first.acquire(blocking=False):  # two lanes may get here together
            with ThreadPoolExecutor(1) as other:
                other.submit(cancel).result()
        return fault

    with monkeypatch.context() as patched:
        patched.setattr(cloud.faults, "at", held)
        run, doubts = drive(invoice, "approve")
    case, (reserved, released, paid) = f"a cancel before {point}: {run!r}", invoice.calls()
    assert doubts == [], case
    if claimed == [False]:
        assert (run.status, released, paid, invoice.books()) == ("cancelled", reserved, 0, UNTOUCHED), case
        assert reserved <= 1, case
        return "released" if released else "nothing was reserved"
    assert (invoice.calls(), invoice.books()) == ((1, 0, 1), invoice.paid), case
    assert run.status in ("cancelled", "completed"), case
    return "the budget stayed" if claimed else "not reached"


@pytest.mark.parametrize("shard", range(4 if EVERYTHING else 1))
def test_a_cancel_releases_the_budget_once_until_the_payment_is_claimed(shard, monkeypatch):
    with LocalCloud(PAYABLES, timeout=120) as cloud:
        edges = {
            Point("tool:reserve_budget", "UpdateItem grants"): "nothing was reserved",
            Point("tool:reserve_budget", "UpdateItem orders"): "released",
            CLAIM: "released",
            Point("tool:pay_invoice", "PutItem payments"): "the budget stayed",
        }
        if shard == 0:
            assert {point: cancel_at(cloud, monkeypatch, point) for point in edges} == edges
        if EVERYTHING:
            points = [each for each in discover(cloud, "approve") if each.function not in ("api", "express")]
            points = [each for each in points if random.Random(str(each)).randrange(4) == shard]
            print("payables cancels", dict(Counter(cancel_at(cloud, monkeypatch, point) for point in points)))

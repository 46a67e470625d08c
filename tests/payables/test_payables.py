"""`examples/payables`, from the queue to the bank."""

import hashlib
from datetime import timedelta

import pytest

from support.payables import PAYABLES, SAMPLES, UNTOUCHED, Invoice
from support.projects import race, refused

PROJECT = PAYABLES


def told(cloud, run):
    return [each.name for each in cloud.events if each.run_id == run.run_id and each.name.startswith("approval_")]


def awaiting_approval(invoice):
    run = invoice.send()
    invoice.deliver()
    assert run.wait().paused_for == "approval", run
    return run


def test_sixty_lines_from_the_queue_are_paid_after_a_reminder_and_an_escalation(shared):
    pdf = (PAYABLES / "events/invoices/INV-2041.pdf").read_bytes()
    assert pdf == SAMPLES["invoice"]("INV-2041", SAMPLES["ORDERED"])
    message = {"invoice": "V-100/INV-2041", "files": [{"bucket": "inbox", "key": "INV-2041.pdf"}]}
    missing = {"invoice": "V-100/INV-1", "files": [{"bucket": "inbox", "key": "INV-1.pdf"}]}
    assert shared.enqueue("invoices", "{", message, missing) == ["{", missing]
    run = shared.find("payables", "V-100/INV-2041")
    assert (run.paused_for, run.files[0]["sha256"]) == ("signal", hashlib.sha256(pdf).hexdigest())
    assert [each["ok"] for each in run.state["matches"]] == [True] * 60
    assert sorted(args["item"] for args in shared.calls("find_order_line")) == sorted(
        line["item"] for line in SAMPLES["ORDERED"]
    )

    run.signal("goods_received", {"note": "GRN-88", "order": "PO-7001", "value": "3528.90"})
    assert told(shared, run.advance(timedelta(days=1))) == ["approval_requested"]
    assert told(shared, run.advance(timedelta(days=2)))[1:] == ["approval_reminder"]
    with refused(403):
        run.approve(groups=["controllers"])
    assert told(shared, run.advance(timedelta(days=3)))[1:] == ["approval_reminder", "approval_escalated"]
    assert (run.approve(groups=["controllers"]).status, run.result["amount"]) == ("completed", "3528.90")
    assert (len(shared.calls("pay_invoice")), shared.calls("release_budget")) == (1, [])


def test_the_same_invoice_sent_five_times_at_once_pays_once(shared):
    invoice = Invoice(shared)
    assert race(*[lambda: shared.enqueue("invoices", invoice.message)] * 5) == [[]] * 5
    invoice.deliver()  # before the run asks for it
    run = shared.find("payables", invoice.key).approve()
    assert (invoice.send().run_id, run.status) == (run.run_id, "completed")
    assert (invoice.calls(), invoice.books()) == ((1, 0, 1), invoice.paid)

    again = {"workflow": "payables", "context": {"invoice": invoice.key}, "files": invoice.message["files"]}
    copy = shared.run({**again, "signals": [{"name": "goods_received", "data": invoice.receipt}]})  # with no key
    assert (copy.status, copy.path[-2:]) == ("rejected", ["pay", "clean_up"])
    assert (invoice.calls(), invoice.books()) == ((2, 1, 1), invoice.paid)


@pytest.mark.parametrize("ending", ["deny", "expire"])
def test_an_approval_that_is_not_given_releases_the_budget_once(shared, ending):
    run = awaiting_approval(invoice := Invoice(shared))
    assert invoice.books() == (invoice.total, [])
    assert getattr(run, ending)().status == "rejected"
    assert (invoice.calls(), invoice.books()) == ((1, 1, 0), UNTOUCHED)
    assert len(told(shared, run)) == (3 if ending == "expire" else 1)


def test_cancels_that_race_a_denial_release_the_budget_once(shared):
    run, client = awaiting_approval(invoice := Invoice(shared)), shared.client("buyer")
    race(lambda: client.deny(run.pending_approvals[0]["approval_id"]), *[lambda: client.cancel(run.run_id)] * 3)
    assert run.wait().status in ("cancelled", "rejected")
    assert (invoice.calls(), invoice.books()) == ((1, 1, 0), UNTOUCHED)


@pytest.mark.parametrize("happened", [True, False])
def test_a_cancel_waits_to_learn_whether_the_bank_paid(shared, monkeypatch, happened):
    crashing = {"workflow": "payables", "tools": {"pay_invoice": {"crash": "after" if happened else "before"}}}
    monkeypatch.setattr(shared.world, "default", shared.scenario(crashing))
    run = awaiting_approval(invoice := Invoice(shared)).approve().cancel()
    assert (run.paused_for, invoice.books()[0]) == ("outcome_unknown", invoice.total)
    assert run.resolve(happened).status == "cancelled"
    assert (invoice.calls(), invoice.books()) == (((1, 0, 1), invoice.paid) if happened else ((1, 1, 0), UNTOUCHED))


def test_a_line_at_another_price_stops_it_before_any_budget_is_held(shared):
    first, second = SAMPLES["ORDERED"][:2]
    run = (invoice := Invoice(shared, [first, {**second, "price": "9.99"}])).send()
    assert run.error == {"code": "rejected", "message": "line 2: BLT-004 was ordered at 5.50, not 9.99"}
    assert invoice.calls() == (0, 0, 0)


@pytest.mark.parametrize(("printed", "received"), [({"vendor": "V-666"}, {}), ({}, {"value": "1.00"})])
def test_another_vendor_or_a_short_delivery_never_reaches_an_approver(shared, printed, received):
    invoice = Invoice(shared, **printed)
    run = invoice.send().signal("goods_received", invoice.receipt | received)
    assert (run.status, told(shared, run), invoice.calls(), invoice.books()) == ("rejected", [], (1, 1, 0), UNTOUCHED)


def test_the_workflow_fits_on_two_screens():
    assert len((PAYABLES / "state_machines/payables.py").read_text().splitlines()) <= 80

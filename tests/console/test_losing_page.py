"""What an approver is shown and told, at both widths, when a decision is refused or comes too late."""

import pytest
from playwright.sync_api import expect

from support.browser import hold, press, refusals
from support.projects import TOOLS, call, script, turn

PROJECT = {
    "flow": 'agent = Agent(instructions="Help.", tools=["order", "pay", "refund", "credit"])',
    "tools": TOOLS
    + '''
@tool(effect="read")
def order(order_id: str) -> dict:
    """Look up an order."""
    return {"total": "2000.00"}

@tool(effect="once", requires_approval=True)
def credit(order_id: str, amount: Decimal, memo: str | None = None, fee: Decimal | None = None) -> dict:
    """Credit an order."""
    return {}
''',
    "policy": """
        covered = After("order", tools=["credit"], same=["order_id"], at_most={"amount": "total"})
        monthly = Limit(50_000, of={"credit": "amount"}, per="run")

        @rule(tools=["credit"])
        def size(call, run):
            if call.args["amount"] > 1500:
                return Decision.reject("no credit may be over 1500")
            if call.args["amount"] > 500:
                return Decision.interrupt("large credit", approvers=2, editable=["amount", "memo", "fee"])

        @rule(tools=["refund"])
        def any_refund(call, run):
            return Decision.interrupt("a refund", editable=["amount"])

        @rule(tools=["credit", "pay"])
        def payee(call, run):
            if call.args.get("to") == "abroad":
                return Decision.interrupt("abroad", timeout=1800)
            if call.args.get("memo") == "export":
                return Decision.interrupt("export", group="compliance")
    """,
    "files": {"invoice.pdf": "%PDF-1.4 an invoice"},
}
ORDER, REFUND = call("order", order_id="A-1"), script(call("refund", amount=5), "Done.")
CREDIT = script(ORDER, call("credit", order_id="A-1", amount="1200.00", fee="2"), "Done.")
LATE = "This came too late, and changed nothing."


@pytest.fixture(params=[1280, 360], ids=["desktop", "phone"])
def screen(request, page):
    page.set_viewport_size({"width": request.param, "height": 740})
    page.goto("/#/approvals")
    page.get_by_label("Acting as").fill("bo")
    return page


def says(place, *texts):
    """It holds each text, and nothing makes the page or a dialog scroll sideways."""
    for text in texts:
        expect(place).to_contain_text(text)
    wide = "[...document.querySelectorAll('html, dialog, #receipts')].some(each => each.scrollWidth > each.clientWidth)"
    assert not place.page.evaluate(wide)


def card_of(page, run, index=0):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # polls at once
    return page.locator(f'[data-id="{run.pending_approvals[index]["approval_id"]}"]')


def dialog_of(page, run, button, comment):
    press(card_of(page, run), button)
    page.get_by_label("Comment").fill(comment)
    return page.get_by_role("dialog")


def test_a_refused_edit_stays_open_and_a_lost_one_leads_on(screen, shared):
    run = shared.run(CREDIT)
    dialog, head = dialog_of(screen, run, "Edit", "As agreed"), run.ledger_head
    expect(screen.get_by_label("Memo")).to_have_value("")
    for typed, said in (
        ("1200.00", "You have not changed anything yet."),
        ("1,200", "Amount must be a number in plain digits, with no commas"),
        ("1900", "The rules reject these changes: no credit may be over 1500. Nothing has changed"),
    ):
        screen.get_by_label("Amount").fill(typed)
        press(dialog, "Approve with changes")
        says(dialog.get_by_role("alert"), said)
    assert run.wait().ledger_head == head

    run.approve(by="ann", args={"amount": "300"}, comment="Only the cushion")
    screen.get_by_label("Amount").fill("250")
    screen.get_by_label("Memo").fill("42")
    screen.get_by_label("Fee").fill("")
    press(dialog, "Approve with changes")
    says(dialog, LATE, "ann changed this request. “Credit” has not happened", "ann: “Only the cushion”", "Amount: 300")
    press(dialog, "See the new request")
    says(dialog, "ann changed Amount from 1200.00 to 300.")
    expect(screen.get_by_label("Comment")).to_have_value("As agreed")
    press(dialog, "Approve with changes")
    says(screen.locator("#receipts"), "Your decision counted.", "You changed this request.", "it needs more approval")
    assert run.wait().pending_approvals[0]["args"] == {"order_id": "A-1", "amount": "250", "memo": "42", "fee": None}

    press(dialog_of(screen, run, "Approve", ""), "Approve")
    says(screen.locator("#receipts"), "You had already approved, so this did not count.")
    expect(screen.locator(".receipt").first).to_have_class("receipt wait")
    screen.get_by_label("Acting as").fill(run.principal)
    press(dialog_of(screen, run, "Deny", ""), "Deny")
    says(dialog.get_by_role("alert"), "You started or steered this run, so someone else has to decide.")
    assert (refusals(screen), shared.calls("credit")) == ([422, 422, 409, 403], [])
    run.cancel()


def test_whoever_loses_a_race_is_told_by_whom_and_keeps_their_words(screen, shared):
    for button, win, said in (
        ("Deny", lambda run: run.approve(by="ann"), "ann approved this request. “Refund” has happened."),
        ("Approve", lambda run: run.deny(by="ann"), "ann denied this request. “Refund” has not happened."),
        ("Approve", lambda run: run.cancel(), "operator cancelled the run. “Refund” has not happened."),
        ("Approve", lambda run: run.expire(), "The time to decide this request ran out. “Refund” has not happened."),
    ):
        run = shared.run(REFUND)
        dialog = dialog_of(screen, run, button, "I rang them")
        win(run)
        press(dialog, button)
        says(dialog.get_by_role("alert"), LATE, said)
        expect(dialog.get_by_role("link", name="Open the run")).to_have_attribute("href", f"#/runs/{run.run_id}")
        expect(screen.get_by_label("Comment")).to_have_value("I rang them")
        press(dialog, "Go back")
    assert (refusals(screen), len(shared.calls("refund"))) == ([409] * 4, 1)


def test_a_receipt_stays_true_while_others_move_the_call_on(page, shared):
    run, receipt = shared.run({**CREDIT, "tenant": "acme"}), page.locator(".receipt")
    page.goto("/#/approvals")
    page.get_by_label("Acting as").fill("bo")
    says(card_of(page, run), "For the tenant acme")
    dialog = dialog_of(page, run, "Approve", "")
    says(dialog, "For the tenant acme")
    press(dialog, "Approve")
    says(receipt, "it needs more approval")
    shared.client("ops").pause(run.run_id)
    run.approve(by="ann")
    says(receipt, "“Credit” has not happened yet: the run is waiting for someone to resume it.")
    run.resume()
    says(receipt, "“Credit” has happened.")
    expect(receipt).to_have_class("receipt good")


def test_a_dialog_that_is_closed_while_it_sends_still_reports(screen, shared):
    let_go, receipts = hold(screen, "**/console/api/approvals/r*"), screen.locator("#receipts")

    def send_and_close(run):
        press(dialog_of(screen, run, "Approve", "I rang them"), "Approve")
        screen.keyboard.press("Escape")
        says(receipts, "Closing does not take it back.")

    send_and_close(lost := shared.run(REFUND))
    lost.deny(by="ann")
    let_go()
    says(receipts, LATE, "ann denied this request.")
    press(receipts, "Back to what I typed")
    expect(screen.get_by_label("Comment")).to_have_value("I rang them")
    press(screen.get_by_role("dialog"), "Go back")

    send_and_close(shared.run(REFUND))
    let_go()
    says(receipts, "Your decision counted.", "You approved this request. “Refund” has happened.", "Amount: 5")
    expect(receipts).not_to_contain_text("Still sending")
    assert (refusals(screen), len(shared.calls("refund"))) == ([409], 1)


def test_a_links_page_says_whether_this_press_counted(screen, shared):
    def opened(run):
        screen.goto("/callbacks/" + run.callback_urls[0].rpartition("/")[2])
        return run

    main, run = screen.locator("main"), opened(shared.run(REFUND))
    press(screen, "Approve")
    says(main, "Your decision counted.")
    run.wait()
    screen.reload()  # sends the form again, as a double tap does
    says(
        main,
        "Already approved",
        "This press came too late",
        "“Refund” has happened.",
        "your first press, and it counted",
    )
    for win, said in (
        (lambda run: run.approve(by="ann"), "Someone else approved this request. “Refund” has happened."),
        (lambda run: run.approve(by="ann", args={"amount": 4}), "This request was replaced"),
        (lambda run: run.expire(), "This request has expired"),
        (lambda run: run.cancel(), "This request was withdrawn"),
    ):
        win(opened(shared.run(REFUND)))
        press(screen, "Deny")
        says(main, "This press came too late, and changed nothing.", said)
        expect(main).not_to_contain_text("first press")
    assert (refusals(screen), len(shared.calls("refund"))) == ([409] * 5, 3)


def test_a_card_shows_what_the_decision_rests_on(screen, shared):
    calls = [call("credit", order_id="A-1", amount=amount, memo="export") for amount in ("700", "1200.00")]
    run = shared.run(script(ORDER, turn(*calls, call("pay", amount=9, to="abroad")), files=["invoice.pdf"]))
    shared.client("ann", groups=[]).approve(run.pending_approvals[1]["approval_id"], comment="Invoice checked")
    card = card_of(screen, run, 1)
    says(card, "Approved by ann. Needs 1 more from compliance.", "ann commentedInvoice checked", "invoice.pdf")
    says(card, "Total2000.00Amount left before this call1300.00", "49300 left of 50000. This would take 1200.00.")
    says(card, "One of 3 calls", "Pay (Amount: 9, To: abroad)", "Another expires first")
    expect(card.locator("header .pill")).to_contain_text("minutes left")
    run.cancel()


def test_the_inbox_has_the_nearest_to_expiry_first_however_many_wait(page, shared):
    oldest = shared.run(script(call("pay", amount=9, to="abroad")))
    shared.run(script(turn(*[call("refund", amount=n) for n in range(1, 56)])))
    page.goto("/#/approvals")
    cards = page.get_by_role("article")
    says(page.locator("main"), "56 requests to decide. These are the 50 nearest to expiry.")
    expect(page.locator("#waiting")).to_have_text("56")
    expect(cards).to_have_count(50)
    expect(page.locator("[data-id]").first).to_have_attribute("data-id", oldest.pending_approvals[0]["approval_id"])
    press(page, "Show more")
    expect(cards).to_have_count(56)

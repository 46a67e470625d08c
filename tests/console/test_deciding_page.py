"""What the pages tell whoever decides a call, or has to find out what became of one."""

from playwright.sync_api import expect

from support.browser import press
from support.desk import DESK
from support.projects import call, turn

_WIRE = DESK["tools"].replace("send_wire(amount: Decimal)", "send_wire(amount: Decimal, context: ToolContext)")
PROJECT = DESK | {"tools": _WIRE.replace('"the bank did not answer"', 'f"no answer to {context.idempotency_key}"')}
REFUND = {"workflow": "refund", "message": "My card is 4111 1111 1111 1111", "replies": ["4821"]}


def card_of(page, run):
    page.goto("/#/approvals")
    return page.locator(f'[data-id^="{run.run_id}"]')


def test_the_card_and_the_callback_page_warn_of_a_repeat(page, shared):
    model = [turn(call("add_credit", account=7, note="<VAULT:CARD>")), {"text": "Done."}]
    run = shared.run({"workflow": "credit", "message": REFUND["message"], "model": model})
    card = card_of(page, run)
    expect(card).to_contain_text("stands for a private value")
    expect(card).not_to_contain_text("already happened")
    paid = run.approve().tool_results[0]["call_id"]
    fork = shared.attach(shared.client().fork(run.run_id, 0, acknowledge=[paid])["run_id"]).wait()
    warning = "“Add credit” has already happened once"
    expect(card := card_of(page, fork)).to_contain_text(warning)
    press(card, "Approve")
    expect(page.get_by_role("dialog")).to_contain_text(warning)
    page.goto("/callbacks/" + fork.callback_urls[0].rpartition("/")[2])
    expect(page.locator("main")).to_contain_text(warning)


def test_a_second_approver_sees_the_edit_and_the_results_and_one_vote_each_counts(page, shared):
    run = shared.run(REFUND)
    shared.client("ann").approve(run.pending_approvals[0]["approval_id"], args={"amount": "900"})
    run.wait()
    card = card_of(page, run)
    expect(card).to_contain_text("ann changed Amount from 1200.00 to 900.")
    card.get_by_text("What led to this").click()
    titles = [run.principal, "Assistant", run.principal, "Check code (Code: 4821) gave"]
    expect(card.locator(".said > b")).to_have_text([*titles, "Find order (Order id: A-1002) gave"])
    expect(card.locator(".result").last).to_contain_text("sofa")
    expect(card.locator("details")).to_contain_text("stands for a private value")
    for name, said in (("ann", "You had already approved, so this did not count"), ("bo", "has happened.")):
        page.get_by_label("Acting as").fill(name)
        press(card, "Approve")
        press(page.get_by_role("dialog"), "Approve")
        expect(page.locator("#receipts")).to_contain_text(said)


def test_an_unknown_outcome_is_found_on_a_phone_with_what_to_look_up(page, shared):
    shared.run(REFUND)
    run = shared.run({"workflow": "wire", "message": "Pay the supplier."})
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/")
    expect(page.get_by_text("Acting as")).to_have_css("clip-path", "none")
    page.get_by_label("Paused for").select_option("Outcome unknown")
    expect(page.locator(".row .code")).to_have_text([run.run_id])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_text(run.run_id).click()
    press(page, "Resolve")
    (result,) = run.tool_results
    key = result["data"]["error"].rpartition(" ")[2]  # as the tool was given it
    for place in (page.locator(".card.edge"), page.get_by_role("dialog")):
        expect(place.locator(".leads dd")).to_have_text([f"TimeoutError: no answer to {key}", result["call_id"], key])


def test_a_card_has_an_excerpt_of_a_long_call_and_its_dialog_has_the_whole(page, shared):
    model = [turn(call("add_credit", account=7, note="word " * 10_000 + "the small print")), {"text": "Done."}]
    run = shared.run({"workflow": "credit", "message": "Hi", "model": model})
    expect(card := card_of(page, run)).to_contain_text("This is an excerpt")
    expect(card).not_to_contain_text("the small print")
    press(card, "Approve")
    expect(page.get_by_role("dialog")).to_contain_text("the small print")

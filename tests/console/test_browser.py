"""The console and the callback page, in Chromium, on the local cloud."""

import json
import random
import re

import pytest
from playwright.sync_api import expect

from stepward import ledger
from stepward.journal.fold import Draft
from stepward.storage.journal import Journal
from stepward.storage.lists import Lists, summary
from stepward_infra.console.server import Console
from stepward_infra.loopback import LoopbackServer
from support.browser import press, refusals
from support.desk import DESK, UNRULY
from support.projects import call, turn

PROJECT = DESK
LINES = [{"item": "sofa", "cents": 0, "onclick": False}, {"constructor": None, "tags": [], "_ann_lee@example.com": 1}]
LINES_SHOWN = ["itemsofacents0onclickfalse", "constructornonetagsempty_ann_lee@example.com1"]


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def status(page):
    return page.locator(".title .pill")


def show(page, run):
    page.goto(f"/#/runs/{run.run_id}")
    expect(page.get_by_role("region", name="Ledger")).to_contain_text(run.ledger_head)


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_start_reply_and_approve_with_an_edit(page, shared):
    page.goto("/")
    page.get_by_label("Acting as").fill("Zoë 李")
    press(page, "Start a run")
    page.get_by_role("dialog").get_by_label("Workflow").select_option("refund")
    page.get_by_label("Message").fill(UNRULY)
    confirm(page, "Start")

    page.get_by_label("Your reply").fill("4821")
    run_id = page.url.rpartition("/")[2]
    press(page, "Send")
    expect(status(page)).to_have_text("Waiting for approval")
    said = page.locator("li.user .text").first
    expect(said).to_contain_text('<script>document.title="x"</script><img src=x> \\u001b[2J')
    expect(said).to_contain_text("\\u202e005")
    assert page.locator("main script, main img").count() == 0
    assert page.title() == "Run · Stepward"

    page.get_by_role("link", name="Approvals").click()
    card = page.locator(f'[data-id^="{run_id}"]')
    for text in ("Refunds above 500 need two people", "1200.00", "Needs 2 approvals", "23 hours left"):
        expect(card).to_contain_text(text)
    press(card, "Approve")
    press(page.get_by_role("dialog"), "Approve")
    expect(page.get_by_role("dialog")).to_contain_text(
        "You started or steered this run, so someone else has to decide."
    )
    confirm(page, "Go back")

    page.get_by_label("Acting as").fill("finance")
    press(card, "Edit")
    page.get_by_label("Amount").fill("lots")
    press(page.get_by_role("dialog"), "Approve with changes")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(re.compile("amount", re.IGNORECASE))
    assert refusals(page) == [403, 422]
    page.get_by_label("Amount").fill("300.10")
    confirm(page, "Approve with changes")
    expect(card).to_contain_text("Approved by finance. Needs 1 more.")
    expect(card).to_contain_text("300.10")
    assert shared.calls("issue_refund") == []
    assert fits_a_phone(page)

    page.get_by_label("Acting as").fill("audit")
    press(card, "Approve")
    confirm(page, "Approve")
    expect(card).to_have_count(0)
    run = shared.attach(run_id)
    assert (run.status, run.principal) == ("completed", "Zoë 李")
    assert [str(args["amount"]) for args in shared.calls("issue_refund")] == ["300.10"]

    show(page, run)
    assert fits_a_phone(page)
    stages = "nodes => nodes.map(node => node.dataset.stage)"
    assert set(page.locator(".node.visited").evaluate_all(stages)) == {"intake", "verify_identity", "settle"}
    assert page.locator(".node.gate").evaluate_all(stages) == ["verify_identity"]
    assert page.locator("path.taken").count() == 2
    expect(page.locator(".proof")).to_contain_text("nothing reaches issue_refund without going from verify_identity")
    expect(page.locator(".figures")).to_contain_text(f"{run.tokens['input']} in, {run.tokens['output']} out")
    expect(page.locator(".figures")).to_contain_text("placeholder token prices")

    press(page, "At any record")
    expect(page.locator("pre")).to_contain_text('"verified": true')
    page.get_by_label("Record", exact=True).fill("0")
    expect(page.locator("pre")).to_contain_text('"state": {}')


def test_resolve_an_unknown_outcome_then_fork(page, shared):
    run = shared.run({"workflow": "wire", "message": "Pay the supplier."})
    show(page, run)
    expect(status(page)).to_have_text("Outcome unknown")
    press(page, "Resolve")
    page.get_by_label("It happened", exact=True).check()
    page.get_by_label("Result (optional)").fill('{"reference": 9007199254740993}')
    confirm(page, "Resolve")
    expect(status(page)).to_have_text("Completed")
    assert run.wait().tool_results[0]["data"] == {"reference": 2**53 + 1}

    press(page, "Fork")
    press(page.get_by_role("dialog"), "Fork")
    accept = page.get_by_label(re.compile("I accept that “Send wire” may happen a second time.*Amount: 75"))
    expect(accept).not_to_be_checked()
    assert refusals(page) == [409]
    assert len(shared.calls("send_wire")) == 1
    accept.check()
    confirm(page, "Fork")
    expect(page.locator(".head")).to_contain_text(f"forked from {run.run_id}")
    expect(page.locator("li.user")).to_have_text(re.compile("Pay the supplier.inherited"))
    expect(status(page)).to_have_text("Outcome unknown")
    assert len(shared.calls("send_wire")) == 2


def test_resume_and_cancel_and_a_draft_outlives_polling(page, shared):
    run = shared.run({"workflow": "refund", "breakpoints": ["verify_identity"]})
    show(page, run)
    press(page, "Resume")
    confirm(page, "Resume")
    page.get_by_label("Your reply").fill("half typ")
    shared.client().edit_state(run.run_id, {"tier": "gold"})
    expect(page.get_by_role("region", name="State")).to_contain_text("gold")
    expect(page.get_by_label("Your reply")).to_have_value("half typ")
    expect(page.get_by_label("Your reply")).to_be_focused()
    press(page, "Cancel run")
    page.get_by_label("Reason").fill("No answer")
    confirm(page, "Cancel run")
    expect(status(page)).to_have_text("Cancelled")
    assert run.wait().error["message"] == "No answer"


def test_an_approver_needs_only_the_keyboard_and_sees_every_digit(page, shared):
    model = [turn(call("add_credit", account=2**60 + 1, lines=LINES))]
    run = shared.run({"workflow": "credit", "message": "Hi", "model": model})
    page.goto("/#/approvals")
    card = page.locator(f'[data-id^="{run.run_id}"]')
    expect(card).to_contain_text(str(2**60 + 1))
    expect(card.locator("li")).to_have_text(LINES_SHOWN)
    expect(card.get_by_role("button")).to_have_text(["Approve", "Deny"])
    deny = card.get_by_role("button", name="Deny")
    for _ in range(20):
        page.keyboard.press("Tab")
        if deny.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(deny).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("Wrong account")
    page.keyboard.press("Control+Enter")
    expect(card).to_have_count(0)
    assert run.wait().error["message"] == "an approver denied add_credit: Wrong account"


def test_the_callback_page_decides_by_its_buttons(page, shared, site):
    model = [turn(call("add_credit", account=7, note=UNRULY, lines=LINES)), {"text": "Done."}]
    run = shared.run({"workflow": "credit", "message": "Hi", "model": model})
    path, referrers = "/callbacks/" + run.callback_urls[0].rpartition("/")[2], []
    page.on("request", lambda request: referrers.append(request.headers.get("referer")))
    page.goto(path)
    expect(page.locator("li")).to_have_text(LINES_SHOWN)
    expect(page.locator("dd").nth(1)).to_contain_text('<script>document.title="x"</script><img src=x> \\x1b[2J')
    assert page.locator("script, img").count() == 0
    assert fits_a_phone(page)
    assert run.wait().paused_for == "approval"
    page.get_by_label("Comment").fill("Fine & dandy ✓")
    press(page, "Approve")
    expect(page.get_by_role("heading")).to_have_text("Approved")
    assert run.wait().status == "completed"
    assert [(vote["by"], vote["comment"]) for vote in run.facts("vote")] == [("callback", "Fine & dandy ✓")]
    page.goto(path)
    expect(page.get_by_role("heading")).to_have_text("Already approved")
    assert refusals(page) == [409]
    assert set(referrers) == {None, f"{site}/"}


def rewritten(shared, change):
    """A client whose API's JSON answers pass through `change`."""
    client = shared.client()
    send = client.send_raw

    def send_raw(method, path, headers, body):
        status, raw = send(method, path, headers, body)
        change(path.partition("?")[0], answer := json.loads(raw))
        return status, json.dumps(answer).encode()

    client.send_raw = send_raw
    return client


def test_a_later_releases_facts_and_pauses_are_shown(page, shared):
    run = shared.run({"workflow": "hello", "message": "Hi"})
    last = {**run.ledger[-1], "seq": run.seq + 1, "prev": run.ledger_head, "body": '[{"type":"weather","sky":"clear"}]'}
    last["hash"] = ledger.record_hash(last)

    def change(path, answer):
        if path.endswith("/events"):
            answer["events"].append(last)
        elif path.endswith(run.run_id):
            answer.update(status="paused", paused_for="full_moon", seq=last["seq"], ledger_head=last["hash"])

    with LoopbackServer(0) as server:
        page.goto(f"{server.serve(Console(rewritten(shared, change))).url}/#/runs/{run.run_id}")
        expect(status(page)).to_have_text("Waiting for full moon")
        expect(page.locator(".timeline li").last).to_contain_text('"sky":"clear"')
        expect(page.get_by_role("region", name="Ledger")).to_contain_text("Verified")
        page.close()


@pytest.mark.parametrize("fault", ["edited", "cut"])
def test_a_damaged_ledger_is_said_not_to_verify(page, shared, fault):
    run = shared.run({"workflow": "hello", "message": "Hi"})

    def change(path, answer):
        if path.endswith("/events") and fault == "cut":
            del answer["events"][-1:]
        elif path.endswith("/events"):
            answer["events"][-1]["body"] = answer["events"][-1]["body"].replace("Hello.", "Forged.")

    with LoopbackServer(0) as server:
        page.goto(f"{server.serve(Console(rewritten(shared, change))).url}/#/runs/{run.run_id}")
        verdict = page.get_by_role("region", name="Ledger")
        expect(verdict).to_contain_text("Does not verify")
        expect(verdict).to_contain_text(f"record {run.seq} {'is missing' if fault == 'cut' else 'does not match'}")
        expect(page.locator(".timeline")).not_to_contain_text("Forged")
        page.close()


def test_a_keyed_console_opens_by_its_link_and_says_when_its_server_stops(page, shared):
    with LoopbackServer(0) as server:
        page.goto(server.serve(Console(shared.client(), key="secret")).url)
        expect(page.get_by_role("alert")).to_contain_text("Open the whole link")
        assert refusals(page) == [401]
        page.goto(f"{server.url}/#key=secret")
        expect(page.get_by_role("button", name="Start a run")).to_be_enabled()
        assert "secret" not in page.url
        assert page.get_by_label("Acting as").count() == 0
    page.get_by_role("link", name="Approvals").click()
    expect(page.get_by_role("alert")).to_contain_text("The console's server does not answer")
    page.close()
    assert all("ERR_CONNECTION" in error for error in page.errors)
    page.errors.clear()


def test_no_box_of_a_graph_overlaps_another_or_an_edge(page):
    page.goto("/")
    for seed in range(20):
        chance = random.Random(seed)
        nodes = [{"id": f"s{n}", "width": chance.randint(72, 200)} for n in range(chance.randint(1, 14))]
        pairs = {(chance.choice(nodes)["id"], chance.choice(nodes)["id"]) for _ in range(2 * len(nodes))}
        size, nodes, links = page.evaluate(
            """async ([nodes, links]) => {
                const size = (await import("/console/layout.js")).layout(nodes, links);
                return [size, nodes.map(({ id, x, y, width }) => ({ id, x, y, width })), links];
            }""",
            [nodes, [{"from": a, "to": b} for a, b in sorted(pairs) if a != b]],
        )

        def boxes_at(x, y, nodes=nodes):
            return [n["id"] for n in nodes if abs(x - n["x"]) <= n["width"] / 2 + 1 and abs(y - n["y"]) <= 18]

        for node in nodes:
            for x in (node["x"] - node["width"] / 2, node["x"] + node["width"] / 2):
                assert (boxes_at(x, node["y"]), 0 < x < size["width"]) == ([node["id"]], True), seed
        for link in links:
            assert [box for point in link["points"] for box in boxes_at(*point)] == [link["from"], link["to"]], seed


def test_a_run_of_2000_records(page, shared):
    run, journal = shared.run({"workflow": "refund"}), Journal(shared.aws)
    folded = journal._load(run.run_id, None)
    for seq in range(run.seq + 1, 2000):  # not `transact`: in moto, each of its queries reads the whole run
        draft = Draft(folded.run, shared.aws.now())
        draft.add({"type": "answered", "text": f"line {seq}."})
        envelope = {"type": "policy", "actor": "policy", "stage": "", "step": 0, "branch": ""}
        assert journal._append(folded, draft, envelope)
    run.view = shared.client().get(run.run_id)
    show(page, run)
    expect(page.get_by_role("region", name="Ledger")).to_contain_text("Verified2,000 records")
    items = page.locator(".timeline li")
    expect(items).to_have_count(200)
    expect(items.last).to_contain_text("line 1999.")
    page.get_by_role("button", name="Show earlier").click()
    expect(items).to_have_count(400)
    expect(items.first).to_contain_text("line 1600.")
    page.get_by_label("Search the timeline").fill("line 42.")
    expect(items).to_have_count(1)
    press(page, "State at record 42")
    expect(page.locator("pre")).to_contain_text("line 42.")


def test_a_list_of_1000_runs(page, shared):
    row = summary(Journal(shared.aws).load(shared.run({"workflow": "hello", "message": "Hi"}).run_id))
    ids = [f"r{n:026x}" for n in range(1000)]
    for n, run_id in enumerate(ids):
        seeded = {"run_id": run_id, "created_at": ledger.timestamp(4e9 - n), "attention": "none"}
        Lists(shared.aws).put(row | seeded | ({"workflow": "wire", "status": "failed"} if n % 333 == 0 else {}), 0)
    page.goto("/")
    shown = page.locator(".row .code")
    expect(shown).to_have_text(ids[:50])
    for link, first in (("Older", 50), ("Older", 100), ("Newer", 50)):
        page.get_by_role("link", name=link).click()
        expect(shown).to_have_text(ids[first : first + 50])
    page.get_by_label("Status").select_option("failed")
    page.get_by_label("Workflow").select_option("wire")
    expect(shown).to_have_text(ids[::333])
    assert "workflow=wire" in page.url
    assert fits_a_phone(page)

"""A run's page and the list of runs, in Chromium. Each action is lost and refused on a desktop and on a phone."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from support.browser import hold, press
from support.projects import call, script, turn, until

PROJECT = {
    "tools": '''
        from pathlib import Path

        class Payment(BaseModel):
            reference: str
            fee: int | None = None

        @tool(undo="give_back", timeout=180)
        def pay(amount: int, once: str = "") -> str:
            """Pay, once a file is there."""
            while once and not Path(once).exists():
                time.sleep(0.05)
            return "paid"

        @tool
        def give_back(amount: int) -> str:
            """Reverse a payment."""
            return "given back"

        @tool(requires_approval=True)
        def refund(amount: int) -> str:
            """Refund."""
            return "refunded"

        @tool(effect="idempotent")
        def charge(amount: int) -> Payment:
            """Charge through a bank that never answers."""
            raise TimeoutError("the bank did not answer")

        @tool
        def close_account(account: str) -> str:
            """Close it."""
            return "closed"
    ''',
    "policy": """
        daily = Limit(2_000, of={"pay": "amount"}, per="principal", within=timedelta(days=1))

        @rule(tools=["close_account"])
        def asks_first(call, run):
            return Decision.confirm("Shall I close it?")
    """,
    "model": """
        from stepward.models import ScriptedModel

        model = ScriptedModel({"checker": [{"text": "Fine."}]})
    """,
    "flow": """
        from typing import Literal

        class Goods(BaseModel):
            boxes: int

        class Login(Workflow):
            class State(BaseModel):
                attempts: int
                tier: Literal["gold", "plain"]
                note: str = ""

            @stage(initial=True)
            async def verify(self):
                while await self.ask("What is your code?") != "4821":
                    self.say("That code is not right.")
                return Transition.complete("in")

        class Order(Workflow):
            on_cancel = "clean_up"

            @stage(initial=True, tools=["pay"])
            async def receive(self):
                await self.tools.pay(amount=5)
                await self.wait_for("goods", Goods, timeout=timedelta(days=3))
                return Transition.complete("received")

            @stage(tools=["give_back"])
            async def clean_up(self):
                await self.undo()
                return Transition.reject("not received")

        class Bill(Workflow):
            @stage(initial=True, tools=["charge"])
            async def collect(self):
                await self.tools.charge(amount=75)
                return Transition.complete("billed")

        class Sums(Workflow):
            @stage(initial=True)
            async def count(self):
                return Transition.to("divide", update={"counted": True})

            @stage()
            async def divide(self):
                return Transition.complete(10 // self.state.get("by", 0))

        agent = Agent(instructions="Help.", tools=["pay", "refund", "close_account"])
        checker = Agent(instructions="Check it.")

        class Lines(Workflow):
            check = ForEach(initial=True, items="lines", agent=checker, save_as="checked", concurrency=1)
    """,
}
LOGIN = {"workflow": "login", "context": {"attempts": 3, "tier": "gold"}}
at_both_widths = pytest.mark.parametrize("width", [1280, 360])


class Operator:
    """Someone at the console, who is called "ops"."""

    def __init__(self, page, width):
        self.page, self.width, self.dialog = page, width, page.get_by_role("dialog")
        self.status = page.locator(".title .pill")
        page.set_viewport_size({"width": width, "height": 740})
        page.add_init_script("sessionStorage.setItem('principal', 'ops')")

    def open(self, run):
        self.page.goto(f"/#/runs/{run.run_id}")
        expect(self.region("Ledger")).to_contain_text("Verified")

    def region(self, name):
        return self.page.get_by_role("region", name=name)

    def press(self, name):
        press(self.dialog if self.dialog.count() else self.page, name)

    def confirm(self, name):
        press(self.dialog, name)
        expect(self.dialog).to_have_count(0)

    def is_refused(self, button, words, status=None):
        """The reason is in sight, the page fits, and Chromium has logged no other failure."""
        self.press(button)
        alert = self.page.locator("form").get_by_role("alert")
        expect(alert).to_contain_text(words)
        expect(alert).to_be_in_viewport()
        self.fits()
        assert re.findall(r"status of (\d+)", " ".join(self.page.errors)) == [str(status)] * bool(status)
        self.page.errors.clear()

    def fits(self):
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.width
        assert self.dialog.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")


@pytest.fixture
def width():
    return 1280


@pytest.fixture
def ops(page, width):
    return Operator(page, width)


@pytest.fixture
def ann(shared):
    """Another operator, who gets there first."""
    return shared.client("ann")


@at_both_widths
def test_start_asks_for_the_context_and_keeps_it_when_refused(ops, page, shared, width):
    page.goto("/#/runs?workflow=login")
    ops.press("Start a run")
    expect(ops.dialog).to_contain_text('{"note"?: text}')
    page.get_by_label("Attempts").fill("1,200")
    page.get_by_label("Tier").select_option("gold")
    page.get_by_label("Business key (optional)").fill(key := f"K-{width}")
    ops.is_refused("Start", "Attempts must be a number with no commas")
    page.get_by_label("Attempts").fill("1200")
    page.get_by_label("More context").fill('{"note": 5}')
    ops.is_refused("Start", "Note must be text", 422)
    page.get_by_label("More context").fill("")
    first = shared.client("ann").start("login", context=LOGIN["context"], key=key)
    shared.attach(first["run_id"]).wait()
    ops.is_refused("Start", "has had a run for this key already", 409)
    page.get_by_label("Attempts").fill("3")
    ops.confirm("Start")
    expect(page.locator("#receipts")).to_contain_text("had been started already")
    assert page.url.endswith(first["run_id"])


@at_both_widths
def test_a_reply_is_bound_to_its_question_and_its_draft_is_kept(ops, page, shared, ann):
    ops.open(run := shared.run(LOGIN))
    draft, said = page.get_by_label("Your reply"), ops.region("Reply").locator(".said")
    draft.fill("1111")
    ann.send(run.run_id, "0000")
    expect(said).to_have_text(["AssistantThat code is not right.", "AssistantWhat is your code?"])
    expect(ops.region("Reply")).to_contain_text("The run has gone on since you began to type")
    expect(draft).to_be_focused()
    page.keyboard.type("2")
    ops.is_refused("Send", "ann replied", 409)
    ops.press("Send")
    expect(draft).to_have_value("")
    assert [fact["text"] for fact in run.wait().facts("message")] == ["0000", "11112"]

    expect(page.locator("li.assistant")).to_have_count(5)
    draft.fill("4821")
    ann.cancel(run.run_id)
    expect(ops.status).to_have_text("Cancelled")
    ops.is_refused("Send", "ann cancelled the run", 409)
    expect(draft).to_have_value("4821")


def test_a_reply_that_loses_after_its_page_was_left_is_given_back(ops, page, shared, ann):
    ops.open(run := shared.run(LOGIN))
    let_go = hold(page, re.compile("/messages"))
    page.get_by_label("Your reply").fill("4821")
    ops.press("Send")
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    ann.cancel(run.run_id)
    let_go()
    expect(page.locator("#receipts")).to_contain_text(re.compile("ann cancelled the run.+You typed4821"))
    assert "409" in page.errors.pop()


def test_a_confirmation_shows_its_call_and_is_the_owners_to_give(ops, page, shared):
    ops.open(run := shared.run(script(call("close_account", account="GB-17"), "Closed.")))
    expect(ops.region("Reply")).to_contain_text(re.compile("Shall I close it.+Close account.*AccountGB-17"))
    page.get_by_label("Your reply").fill("yes")
    ops.is_refused("Send", "nobody else can reply", 403)
    page.get_by_label("Acting as").fill(run.principal)
    ops.press("Send")
    expect(ops.region("What went through")).to_contain_text('Close accountaccount="GB-17"')


@at_both_widths
def test_a_signal_shows_its_shape_and_who_sent_one_first(ops, page, shared, ann):
    ops.open(run := shared.run({"workflow": "order"}))
    ops.press("Send the signal")
    expect(ops.dialog).to_contain_text('{"boxes": whole number}')
    page.get_by_label("Data").fill("{}")
    ops.is_refused("Send", "Boxes is needed", 422)
    page.get_by_label("Data").fill('{"boxes": 2}')
    ann.signal(run.run_id, "goods", {"boxes": 1})
    run.wait()
    ops.is_refused("Send", "came too late, and changed nothing.The run has completed.", 409)
    expect(page.get_by_label("Data")).to_have_value('{"boxes": 2}')
    expect(page.locator(".timeline li", has_text='goods: {"boxes":1}')).to_contain_text("by ann")


@at_both_widths
def test_a_waiting_run_is_paused_before_its_payment_and_one_resume_wins(ops, shared, ann):
    ops.open(run := shared.run(script(call("refund", amount=9), "Done.")))
    ops.press("Pause")
    ops.confirm("Pause")
    expect(ops.status).to_have_text("Waiting for approval, then pausing")
    assert (run.approve().paused_for, shared.calls("refund")) == ("request", [])
    expect(ops.status).to_have_text("Paused")
    ops.press("Resume")
    ann.resume(run.run_id)
    run.wait()
    ops.is_refused("Resume", "ann resumed the run. The run has completed.", 409)
    assert len(shared.calls("refund")) == 1


@at_both_widths
@pytest.mark.parametrize("action", ["Pause", "Cancel run"])
def test_a_run_that_has_ended_meanwhile_is_not_stopped(ops, shared, action):
    ops.open(run := shared.run(script(call("refund", amount=9), "Done.")))
    ops.press(action)
    run.approve()
    ops.is_refused(action, "The run has completed.", 409)
    expect(ops.region("What went through")).to_contain_text("Refundamount=9")


@at_both_widths
def test_a_cancel_that_cannot_stop_a_payment_says_so(ops, page, shared, tmp_path):
    run = shared.start(script(call("pay", amount=40, once=str(tmp_path / "go")), "Done."))
    until(lambda: shared.calls("pay"))
    try:
        ops.open(run)
        for action, status in (("Pause", "Pausing"), ("Cancel run", "Being cancelled")):
            ops.press(action)
            ops.confirm(action)
            expect(ops.status).to_have_text(status)
        expect(ops.region("This run is being cancelled")).to_contain_text(re.compile("waits for pay.+ops cancelled it"))
        ops.fits()
    finally:
        (tmp_path / "go").touch()
    expect(ops.region("This went through all the same")).to_contain_text("Payamount=40")
    expect(ops.region("Cancelled")).to_contain_text("ops cancelled it")
    expect(page.locator("main")).not_to_contain_text(re.compile(r"\(cancelled\)|No call with an effect"))
    ops.fits()


@at_both_widths
def test_a_resolution_shows_the_tries_and_the_shape_and_who_was_first(ops, page, shared, ann):
    ops.open(run := shared.run({"workflow": "bill"}))
    expect(ops.region("Did “Charge” happen?")).to_contain_text("tried 3 times")
    expect(page.locator("main")).not_to_contain_text("outcome_unknown")
    ops.fits()
    ops.press("Resolve")
    expect(ops.dialog).to_contain_text(re.compile(r'Amount75.+\{"reference": text, "fee"\?: whole number or null\}'))
    page.get_by_label("It happened", exact=True).check()
    page.get_by_label("Result (optional)").fill('{"ref": "R-1"}')
    ops.is_refused("Resolve", "reference", 422)
    page.get_by_label("Result (optional)").fill('{"reference": "R-1"}')
    ann.resolve(run.run_id, run.tool_results[0]["call_id"], happened=True)
    run.wait()
    ops.is_refused("Resolve", "ann said whether the call happened. “Charge” has happened.", 409)
    expect(ops.region("What went through")).to_contain_text("as ann found")


@at_both_widths
def test_an_edit_of_the_state_replaces_nothing_unseen(ops, page, shared, ann):
    ops.open(run := shared.run(LOGIN))
    ops.press("Edit state")
    box = ops.dialog.get_by_label("State")
    ops.is_refused("Save", "You have not changed anything")
    box.fill(box.input_value().replace("3", '"lots"'))
    ops.is_refused("Save", "Attempts must be a whole number", 422)
    box.fill(box.input_value().replace('"lots"', "4"))
    ann.edit_state(run.run_id, {"attempts": 9, "tier": "plain"})
    ops.is_refused("Save", "attempts is now 9")
    ops.confirm("Save")
    assert run.wait().state == {"attempts": 4, "tier": "plain", "note": ""}

    expect(ops.region("State")).to_contain_text("attempts4")
    ops.press("Edit state")
    box.fill(box.input_value().replace("4", "5"))
    ann.cancel(run.run_id)
    ops.is_refused("Save", "ann cancelled the run", 409)
    expect(ops.region("Cancelled")).to_contain_text("No call with an effect went through")


@at_both_widths
def test_a_fork_names_each_call_that_it_could_repeat_and_loses_to_an_open_one(ops, page, shared, ann):
    ops.open(run := shared.run({"workflow": "order"}).cancel())
    expect(ops.region("This went through all the same")).to_contain_text("Pay Undone by “Give back”amount=5")
    ops.press("Fork")
    ops.is_refused("Fork", "could repeat something", 409)
    expect(ops.dialog.locator(".choice")).to_contain_text(["“Pay” may happen a second timeAmount: 5", "“Give back”"])
    for box in ops.dialog.get_by_role("checkbox").all():
        box.check()
    other = ann.fork(run.run_id, 0, acknowledge=[each["call_id"] for each in run.tool_results])["run_id"]
    shared.attach(other)
    ops.is_refused("Fork", "Another attempt at this run is still open", 409)
    ops.confirm("Go back")
    ops.region("Other attempts").get_by_role("link", name=other).click()
    expect(ops.region("What went through")).to_contain_text("in another attempt")
    expect(page.locator(".timeline li", has_text="may be repeated").first).to_contain_text("pay(amount=5")
    expect(ops.region("Exposure")).to_contain_text("Sum of amount, in a window: 2000 for each principal in 1 day")
    ops.fits()


def test_an_inherited_entry_opens_its_own_record_and_a_failure_has_its_line(ops, page, shared):
    first = shared.run({"workflow": "sums"})
    second = first.fork(first.seq - 1)
    ops.open(second.fork(second.seq - 1))
    source = (shared.root / "state_machines/flow.py").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if "10 //" in text)
    expect(ops.region("Failed: something went wrong")).to_contain_text(f"(in state_machines.flow, line {line})")
    expect(ops.region("Other attempts").get_by_role("link")).to_have_text([second.run_id, first.run_id])
    for seq, state in ((0, '"state": {}'), (first.facts("moved")[0]["seq"], '"counted": true')):
        page.get_by_role("button", name=f"State at record {seq} of {first.run_id}").first.click()
        expect(page.locator("pre")).to_contain_text(state)
        ops.confirm("Close")


def test_a_timeline_names_items_and_days(ops, page, shared):
    ops.open(shared.run({"workflow": "lines", "context": {"lines": ["a", "b"]}}))
    expect(page.locator(".timeline li", has_text="answers")).to_contain_text(["on item 0", "on item 1"])
    expect(page.locator("li.day")).to_have_count(0)
    run = shared.run({"workflow": "order"}).advance(timedelta(days=4))
    ops.open(run)
    expect(page.locator("li.day")).to_have_count(2)
    expect(ops.region("Failed: its time ran out")).to_be_visible()
    ops.fits()


def test_what_led_to_an_approval_says_when_it_is_cut_short(page, shared):
    run = shared.run(script(turn(*[call("pay", amount="x")] * 13), call("refund", amount=1)))
    page.goto("/#/approvals")
    card = page.locator(f'[data-id^="{run.run_id}"]')
    card.get_by_text("What led to this").click()
    expect(card).to_contain_text("Only the latest 12 messages and results are shown")
    expect(card.locator(".said")).to_have_count(12)


def test_the_list_finds_runs_and_is_as_it_was_left(ops, page, shared):
    for number in range(3):
        shared.run({**LOGIN, "key": f"L-{number}", "principal": "zed"})
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto("/")
    keys = page.locator(".row .code")
    page.get_by_label("Principal").fill("zed")
    page.keyboard.press("Enter")
    expect(keys).to_have_text(["L-2", "L-1", "L-0"])
    for back in (page.get_by_role("link", name="Runs").click, page.go_back):
        keys.last.scroll_into_view_if_needed()
        assert (top := page.evaluate("scrollY")) > 0
        keys.last.click()
        expect(ops.status).to_have_text("Waiting for a reply")
        back()
        expect(keys).to_have_count(3)
        assert (page.evaluate("scrollY"), page.get_by_label("Principal").input_value()) == (top, "zed")
    page.get_by_label("Business key").fill("L-1")
    page.keyboard.press("Enter")
    expect(keys).to_have_text(["L-1"])
    ops.fits()

    page.goto(f"/#/runs/r{'0' * 26}")
    expect(page.get_by_role("heading")).to_have_text("There is no such run")
    assert all("404" in page.errors.pop() for _ in list(page.errors))

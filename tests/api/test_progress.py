import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import jsonschema
import pytest

from stepward.api import reading
from stepward.models import ScriptedModel
from stepward_infra.local.cloud import LocalCloud
from support.projects import TOOLS, call, refused, script, until, write_project

SOURCES = {
    "tools": TOOLS
    + '''
@tool(effect="once", undo="release")
def reserve(amount: Decimal) -> str:
    """Reserve."""
    return "held"

@tool(effect="idempotent", requires_approval=True)
def release(amount: Decimal) -> str:
    """Release."""
    return "free"
''',
    "policy": """
@rule(tools=["pay"])
def large(call, run):
    day = timedelta(days=1)
    return Decision.interrupt("large", timeout=3 * day, group="clerks", escalate_after=day, escalate_to="controllers")
""",
    "flow": """
        from stepward import ForEach

        class Receipt(BaseModel):
            count: int

        agent = Agent(instructions="Help.", tools=["look", "charge", "pay"], chat=True, max_turns=200)

        class Slow(Workflow):
            on_cancel = "clean_up"

            @stage(initial=True, tools=["reserve"])
            async def work(self):
                await self.tools.reserve(amount=1)
                await self.sleep(timedelta(hours=2))
                await self.wait_for("goods", Receipt, timeout=timedelta(days=3))
                return Transition.complete(None)

            @stage(tools=["release"])
            async def clean_up(self):
                await self.undo()
                return Transition.complete(None)

        class Lines(Workflow):
            each = ForEach(items="lines", agent=Agent(instructions="Match.", tools=["look"]), concurrency=1)
    """,
}
HOUR = 3600


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with LocalCloud(
        write_project(tmp_path_factory.mktemp("project"), **SOURCES), timeout=120, skip_sleeps=False
    ) as opened:
        yield opened


def hours_to(run, until):
    return round((datetime.fromisoformat(until) - datetime.fromisoformat(run.created_at)).total_seconds() / HOUR)


class Gate:
    """Holds the `nth` thread that passes, until it is opened."""

    def __init__(self, nth=1):
        self.left, self.reached, self.opened = nth, threading.Event(), threading.Event()

    def pass_through(self):
        self.left -= 1
        if self.left == 0:
            self.reached.set()
            assert self.opened.wait(60)

    @contextmanager
    def holding(self):
        assert self.reached.wait(60)
        try:
            yield
        finally:
            self.opened.set()


def hold_model(monkeypatch, nth):
    gate, complete = Gate(nth), ScriptedModel.complete
    monkeypatch.setattr(ScriptedModel, "complete", lambda *args: gate.pass_through() or complete(*args))
    return gate


def activity(cloud, run):
    return cloud.client().get(run.run_id)["activity"]


def test_a_run_names_the_tools_that_have_not_returned_and_then_the_model(cloud, monkeypatch):
    tool, model = Gate(), hold_model(monkeypatch, 2)

    class Calls(list):
        def append(self, entered):
            if entered[1] == "charge":
                tool.pass_through()

    monkeypatch.setattr(cloud.world, "calls", Calls())
    run = cloud.start(script({"text": "One moment.", "calls": [call("look"), call("charge", amount=1)]}, "Done."))
    with tool.holding():
        until(lambda: activity(cloud, run) == {"doing": "tools", "tools": ["charge"]}, 20)
        assert [each["content"] for each in cloud.client().get(run.run_id)["remarks"]] == ["One moment."]
    with model.holding():
        assert activity(cloud, run) == {"doing": "model"}
    assert run.wait().activity["waiting_for"] == "reply"
    assert run.cancel().activity is None


def test_a_list_says_how_many_of_its_items_are_done(cloud, monkeypatch):
    model = hold_model(monkeypatch, 3)
    turns = [{"text": "Looking.", "calls": [call("look")]}, "a", "b", "c"]
    run = cloud.start(script(*turns, workflow="lines", context={"lines": [1, 2, 3]}))
    with model.holding():
        assert activity(cloud, run) == {"doing": "model", "items": {"done": 1, "count": 3}}
    assert (run.wait().status, run.remarks) == ("completed", [])


def test_a_run_says_what_it_waits_for_and_until_when(cloud):
    run = cloud.run({"workflow": "slow"})
    assert (run.activity["doing"], hours_to(run, run.activity["until"])) == ("sleeping", 2)
    waiting = dict(run.expire().activity)
    assert hours_to(run, waiting.pop("until")) == 74
    assert waiting == {"doing": "waiting", "waiting_for": "signal", "signal": "goods"}
    cleaning = dict(run.cancel().activity)
    del cleaning["until"]
    assert cleaning == {"doing": "waiting", "waiting_for": "approval", "undoing": True, "cancelling": True}
    assert run.approve().status == "cancelled"


def test_an_approval_shows_its_expiry_and_whom_it_was_escalated_to(cloud):
    run = cloud.run(script({"text": "Paying.", "calls": [call("pay", amount=1)]}))
    assert (hours_to(run, run.activity["until"]), "escalated_to" in run.pending_approvals[0]) == (72, False)
    assert run.advance(24 * 3600).pending_approvals[0]["escalated_to"] == ["controllers"]
    document = cloud.client().request("GET", "/openapi.json")
    jsonschema.validate(run.view, {**document, "$ref": "#/components/schemas/Run"})


def conversation(run):
    """As the manual says to merge them."""
    lines = [((n, len(run.tool_results) + 1, 0), each["content"]) for n, each in enumerate(run.messages)]
    lines += [((each["messages_before"], n, 1), each["data"]) for n, each in enumerate(run.tool_results)]
    lines += [((each["messages_before"], each["results_before"], 0), each["content"]) for each in run.remarks]
    return [text.removeprefix("value of ") for _, text in sorted(lines, key=lambda line: line[0])]


def looking(text, *keys):
    return {"text": text, "calls": [call("look", key=key) for key in keys]}


def test_remarks_keep_their_place_among_messages_and_results(cloud):
    turns = (
        looking("First.", "a", "b"),
        looking(" ", "c"),
        looking("Then.", "d"),
        "Done.",
        looking("Again.", "e"),
        "Bye.",
    )
    run = cloud.run(script(*turns, replies=["More"]))
    assert conversation(run) == ["Hello", "First.", "a", "b", "c", "Then.", "d", "Done.", "More", "Again.", "e", "Bye."]
    assert [each["content"] for each in run.messages] == ["Hello", "Done.", "More", "Bye."]


def test_they_keep_it_once_the_arrays_are_full(cloud, monkeypatch):
    run = cloud.run(script(looking("First.", "a", "b"), "Done.", looking("Again.", "c", "d"), "Bye.", replies=["More"]))
    monkeypatch.setattr("stepward.views.run.WINDOW", 3)
    assert conversation(run.wait()) == ["First.", "b", "Done.", "More", "Again.", "c", "d", "Bye."]


def events(cloud, run, **query):
    return cloud.client().request("GET", f"/runs/{run.run_id}/events", query={"after": run.seq, **query})


def test_events_are_waited_for_unless_there_are_some_or_the_run_has_ended(cloud, monkeypatch):
    run, sleep, waiting = cloud.run(script("Hi.")), reading.time.sleep, threading.Event()

    class Time:
        monotonic = reading.time.monotonic

        def sleep(seconds):
            waiting.set()
            sleep(seconds)

    monkeypatch.setattr(reading, "time", Time)
    assert events(cloud, run) == {"events": [], "next": None, "status": "paused"}
    assert len(events(cloud, run, wait=25, after=run.seq - 1)["events"]) == 1
    assert not waiting.is_set()
    with ThreadPoolExecutor(1) as pool:
        page = pool.submit(events, cloud, run, wait=25)
        assert waiting.wait(20)
        cloud.client().cancel(run.run_id)
        assert page.result()["events"][0]["type"] == "cancel"
    waiting.clear()
    assert (events(cloud, run.wait(), wait=25)["status"], waiting.is_set()) == ("cancelled", False)


def test_a_wait_is_cut_to_what_the_gateway_allows(cloud, monkeypatch):
    run, slept = cloud.run(script("Hi.")), []

    class Time:
        sleep = slept.append

        def monotonic():
            return sum(slept)

    monkeypatch.setattr(reading, "time", Time)
    assert events(cloud, run, wait=9999)["events"] == []
    assert sum(slept) == pytest.approx(25)


def test_a_reply_to_an_earlier_question_is_refused(cloud):
    run = cloud.run(script("Colour?", "Size?", "Done."))

    def answer(text, seq, key=""):
        cloud.client().request("POST", f"/runs/{run.run_id}/messages", {"message": text, "answering": seq}, key=key)
        return run.wait()

    seen = run.seq
    for _ in range(2):
        answer("Red", seen, "k")
    with refused(409, "question_changed"):
        answer("Blue", seen)
    assert [each["content"] for each in answer("Large", run.seq).messages][2:] == ["Red", "Size?", "Large", "Done."]

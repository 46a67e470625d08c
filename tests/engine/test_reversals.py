"""Where an undo gets its tool and its arguments, and which effects it counts as made together."""

import pytest

from stepward.errors import BadInput
from support.projects import call

#: A tool for each kind of result. `release` undoes them all.
RETURNS = {"untyped": "", "loose": "-> dict", "typed": "-> Receipt", "text": "-> str", "silent": "-> None"}
PROJECT = {
    "tools": '''
class Receipt(BaseModel):
    id: str

@tool
def release(amount: int, id: str = "none", note: str = "none", result: dict | str | None = None):
    """Release."""

@tool
def pay(amount: int):
    """Pay."""

@tool(effect="read")
def look():
    """Look."""
'''
    + "".join(f'@tool(undo="release")\ndef {name}(amount: int) {hint}: "Hold."\n' for name, hint in RETURNS.items()),
    "flow": f"""
        class Job(Workflow):
            @stage(initial=True, tools=["look"])
            async def prepare(self):
                await self.tools.look()
                return Transition.to("work")

            work = Agent("Work.", tools={[*RETURNS, "pay"]}, then="tidy")

            @stage(tools=["release"])
            async def tidy(self):
                report = await self.undo()
                parts = report.undone, report.in_place
                return Transition.complete([[each.call_id for each in part] for part in parts])
    """,
}
HOLD, PAY = call("loose", amount=1), call("pay", amount=1)
DEFAULTS = {"amount": 1, "id": "none", "note": "none", "result": None}


@pytest.fixture
def run(bench):
    return bench.start("job").finish()


def ids(run, name):
    return [each["call_id"] for each in run.tool_results if each["name"] == name]


def redeclare(monkeypatch, run, tool, undo):
    """As a deploy would, to which the run has been migrated."""
    monkeypatch.setitem(vars(run.manifest.graph.tool(tool)), "undo", undo)


@pytest.mark.parametrize(
    ("tool", "needed"),
    [("untyped", "id, note, result"), ("loose", "id, note, result"), ("typed", "id, result"), ("text", "result")],
)
def test_a_resolution_is_asked_for_what_the_undo_could_take_from_the_result(run, tool, needed):
    run.reply(call(tool, amount=1)).finish({"error": "lost"}, "unknown")
    with pytest.raises(BadInput, match=f"release would need {needed} from what {tool} returned"):
        run.resolve(True)


def test_a_tool_that_returns_nothing_is_resolved_with_nothing(run):
    run.reply(call("silent", amount=1)).finish({"error": "lost"}, "unknown").resolve(True)
    assert run.reply("Done.").drain().ran[-1] == ("release", DEFAULTS)


@pytest.mark.parametrize(
    ("finished", "filled"),
    [
        ({"data": {"id": "h", "other": 1}}, {"id": "h", "result": {"id": "h", "other": 1}}),
        ({"data": {"result": "a field"}}, {"result": {"result": "a field"}}),
        ({"data": "h"}, {"result": "h"}),
        ({"data": {"note": "too large to store"}, "unstored": True}, {}),
    ],
    ids=["fields", "a field called result", "no fields", "a result that was not stored"],
)
def test_what_a_result_fills_in(run, finished, filled):
    (sent,) = run.reply(call("untyped", amount=1)).run.main.calls
    run.settle({sent["id"]: {"state": "done", "finished": {"status": "ok", **finished}}})
    assert run.reply("Done.").drain().ran[-1] == ("release", DEFAULTS | filled)


def test_a_models_calls_run_in_turn_so_a_hold_after_a_payment_in_one_reply_is_released(run):
    run.reply(PAY, HOLD).drain({}).reply("Done.").drain()
    assert run.result == [ids(run, "loose"), ids(run, "pay")]


def test_reversals_are_numbered_as_the_calls_of_one_batch_would_be(run):
    run.reply(HOLD, HOLD).drain({}).reply("Done.").drain()
    assert [call_id.partition("_")[2] for call_id in ids(run, "release")] == ["0", "1"]


def test_a_deploy_that_drops_an_undo_does_not_lose_it_for_what_has_happened(run, monkeypatch):
    redeclare(monkeypatch, run.reply(HOLD).finish({}), "loose", None)
    assert run.reply("Done.").drain().result == [ids(run, "loose"), []]


def test_a_deploy_that_adds_an_undo_covers_what_has_happened(run, monkeypatch):
    redeclare(monkeypatch, run.reply(PAY).finish({}), "pay", "release")
    assert run.reply("Done.").drain().result == [ids(run, "pay"), []]


def test_an_undo_whose_tool_has_gone_fails_the_run_and_says_what_is_in_place(run, monkeypatch):
    redeclare(monkeypatch, run.reply(HOLD).finish({}), "loose", "gone")
    assert (run.reply("Done.").error["code"], ids(run, "release")) == ("undo_failed", [])
    assert run.error["message"].endswith(f"still in place: loose ({ids(run, 'loose')[0]})")


def test_a_parents_later_hold_is_neither_the_forks_to_release_nor_in_its_way(run, monkeypatch):
    before = run.reply(HOLD).finish({}).run.seq
    shared, later = ids(run.reply(HOLD).finish({}).cancel(), "loose")
    redeclare(monkeypatch, run, "loose", None)
    assert run.fork(before, later).reply("Done.").drain().result == [[shared], []]

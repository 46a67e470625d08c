"""`self.undo()`, and `on_cancel`, which is where it is most used."""

import random

import pytest

from stepward.errors import BadInput, Conflict
from support.projects import call

PROJECT = {
    "tools": '''
        @tool(effect="read")
        def look() -> str:
            """Look."""

        @tool(undo="release")
        def hold(amount: int, note: str = "n") -> dict:
            """Hold."""

        @tool
        def release(amount: int, id: str = "none", result: dict | None = None):
            """Release."""

        @tool(undo="unbook")
        def book(amount: int) -> str:
            """Book."""

        @tool
        def unbook(amount: int):
            """Unbook."""

        @tool
        def pay(amount: int):
            """Pay."""

        @tool
        def ship(amount: int):
            """Ship."""
    ''',
    "policy": """
        held = After("hold", tools=["ship"], same=["amount"])

        @rule(tools=["release"])
        def large(call, run):
            if call.args["amount"] == 13:
                return Decision.reject("unlucky")
            return Decision.interrupt("large") if call.args["amount"] > 100 else Decision.allow()
    """,
    "flow": """
        class Tidy(Workflow):
            work = Agent("Work.", tools=["look", "hold", "pay", "ship"], initial=True, then="tidy",
                         on_policy_rejected="continue")

            @stage(tools=["release"], on_error="work", on_policy_rejected="work", on_approval_denied="work")
            async def tidy(self):
                report = await self.undo()
                if await self.ask("Again?") == "yes":
                    return Transition.to("work")
                return Transition.complete([[each.name for each in report[part]] for part in ("undone", "in_place")])

        class Job(Workflow):
            on_cancel = "clean_up"
            on_timeout = "clean_up"

            work = Agent("Work.", tools=["hold", "pay"], initial=True, then="check")

            @stage()
            async def check(self):
                await self.ask("Good?")
                return Transition.complete("good")

            @stage(tools=["release"])
            async def clean_up(self):
                await self.undo()
                if self.state.get("retry"):
                    return Transition.to("work")
                return Transition.complete("cleaned")

        class Together(Workflow):
            @stage(tools=["hold", "release", "book", "unbook", "pay"])
            async def work(self):
                import asyncio

                if self.state.pays_first:
                    await asyncio.gather(self.tools.pay(amount=1), self.tools.hold(amount=1))
                else:
                    await asyncio.gather(self.tools.hold(amount=1), self.tools.pay(amount=1))
                await asyncio.gather(self.tools.hold(amount=2), self.tools.book(amount=2))
                return Transition.complete([each.name for each in (await self.undo()).undone])
    """,
}


def did(bench, *calls, workflow="tidy", **state):
    run = bench.start(workflow, state=state)
    for number, each in enumerate(calls):
        run.reply(each).finish({"id": f"h{number}", "amount": -1})
    return run


def hold(amount):
    return call("hold", amount=amount)


def released(run):
    return [args["amount"] for name, args in run.ran if name == "release"]


def test_effects_are_reversed_newest_first_with_their_arguments_and_results(bench):
    run = did(bench, hold(1), call("look"), hold(2)).reply("Done.")
    assert len(run.run.main.calls) == 1
    assert run.drain().ran[3:] == [
        ("release", {"amount": 2, "id": "h2", "result": {"id": "h2", "amount": -1}}),
        ("release", {"amount": 1, "id": "h0", "result": {"id": "h0", "amount": -1}}),
    ]
    assert run.send("no").result == [["hold", "hold"], []]


def test_it_stops_at_the_newest_effect_that_has_no_undo(bench):
    run = did(bench, hold(1), call("pay", amount=1), hold(2)).reply("Done.").drain()
    assert (released(run), run.send("no").result) == ([2], [["hold"], ["pay", "hold"]])


@pytest.mark.parametrize("pays_first", [True, False])
@pytest.mark.parametrize("resolved_last", [0, 1])
def test_what_was_gathered_with_a_payment_stays_whichever_is_recorded_last(bench, pays_first, resolved_last):
    run = did(bench, workflow="together", pays_first=pays_first).finish({"error": "lost"}, "unknown")
    ids = [each["call_id"] for each in run.tool_results]
    run.resolve(True, {}, ids[1 - resolved_last]).resolve(True, {}, ids[resolved_last]).drain({})
    assert (released(run), run.result) == ([2], ["book", "hold"])


def test_a_resolution_must_give_the_result_that_an_undo_would_need(bench):
    run = did(bench).reply(hold(1)).finish({"error": "lost"}, "unknown")
    with pytest.raises(BadInput, match="release would need id, result from what hold returned"):
        run.resolve(True)
    assert run.resolve(True, {"id": "h"}).reply("Done.").drain().ran[-1][1]["id"] == "h"


def test_a_resolution_needs_no_result_for_an_undo_that_takes_only_arguments(bench):
    run = did(bench, workflow="together", pays_first=True).finish({}).finish({"error": "lost"}, "unknown")
    assert run.resolve(True, {}).resolve(True).drain().result == ["book", "hold"]


def test_a_call_that_failed_is_not_reversed_and_is_not_in_the_way(bench):
    run = did(bench, hold(1))
    for each in (hold(2), call("pay", amount=1)):
        run.reply(each).finish({"error": "no"}, "error")
    assert released(run.reply("Done.").drain()) == [1]


def test_a_loop_reverses_each_effect_once(bench):
    run = did(bench, hold(1)).reply("Done.").drain().send("yes").reply(hold(2)).drain({}).reply("Done.").drain()
    run.send("yes").reply("Done.").drain()
    assert (released(run), run.send("no").result) == ([1, 2], [[], []])


def test_what_is_undone_is_evidence_for_nothing(bench):
    run = did(bench, hold(1), call("ship", amount=1), hold(2)).reply("Done.").drain().send("yes")
    assert run.reply(call("ship", amount=2)).tool_results[-1]["status"] == "denied"
    assert run.reply(call("ship", amount=1)).route == "tool:ship"


def test_a_reversal_may_wait_for_approval(bench):
    run = did(bench, hold(1), hold(500)).reply("Done.")
    assert (run.paused_for, released(run)) == ("approval", [])
    assert released(run.vote("boss").drain()) == [500, 1]


@pytest.mark.parametrize(
    ("amount", "stop"),
    [
        (2, lambda run: run.finish({"error": "the books are shut"}, "error")),
        (13, lambda run: run),
        (500, lambda run: run.vote("boss", "deny")),
        (500, lambda run: run.expire()),
    ],
    ids=["error", "rejected", "denied", "expired"],
)
def test_a_reversal_that_fails_takes_no_edge_and_says_what_is_in_place(bench, amount, stop):
    run = stop(did(bench, call("pay", amount=9), hold(1), hold(amount), hold(3)).reply("Done.").finish())
    pay, first, second, _ = (each["call_id"] for each in run.tool_results[:4])
    assert (run.status, run.stage, run.error["code"]) == ("failed", "tidy", "undo_failed")
    assert run.error["message"].endswith(f"; still in place: hold ({second}), hold ({first}), pay ({pay})")


def test_a_resume_tries_only_what_is_left(bench):
    run = did(bench, hold(1), hold(2), hold(3)).reply("Done.").finish().finish({"error": "shut"}, "error")
    assert run.error["message"].startswith(f"release did not undo {run.tool_results[1]['call_id']}: shut;")
    assert (released(run.resume().drain()), run.paused_for) == ([3, 2, 2, 1], "reply")


@pytest.mark.parametrize(("happened", "again"), [(True, [2, 1]), (False, [2, 2, 1])])
def test_a_reversal_whose_outcome_is_unknown_waits_to_be_resolved(bench, happened, again):
    run = did(bench, hold(1), hold(2)).reply("Done.").finish({"error": "lost"}, "unknown")
    assert run.paused_for == "outcome_unknown"
    run.resolve(happened)
    assert released((run if happened else run.resume()).drain()) == again


def test_a_fork_knows_what_its_parent_undid_later(bench):
    run = did(bench, hold(1), hold(2))
    before = run.run.seq
    run.reply("Done.").finish().finish({"error": "shut"}, "error")
    with pytest.raises(Conflict, match=r"which undid \w+: that stays undone"):
        run.fork(before)
    fork = run.fork(before, run.tool_results[2]["call_id"])
    assert released(fork.reply("Done.").drain()) == [1]


def test_a_fork_does_not_release_what_its_parent_went_on_to_pay(bench):
    run = did(bench, hold(1))
    before = run.run.seq
    run.reply(call("pay", amount=1)).finish().cancel()
    fork = run.fork(before, run.tool_results[1]["call_id"]).reply("Done.").drain()
    assert (released(fork), fork.send("no").result) == ([], [[], ["pay", "hold"]])


def test_a_cancel_goes_through_the_clean_up_once_and_still_ends_cancelled(bench):
    run = did(bench, hold(1), workflow="job").reply("Done.").cancel()
    assert (run.status, run.stage) == ("running", "clean_up")
    run.cancel().drain()
    assert (run.status, run.result, run.error["code"], released(run)) == ("cancelled", None, "cancelled", [1])
    assert [each["edge"] for each in run.facts("moved")] == ["to", "on_cancel"]


def test_a_cancel_lets_a_clean_up_that_has_begun_finish(bench):
    run = did(bench, hold(1), hold(2), workflow="job").reply("Done.").expire().finish().cancel().drain()
    assert (run.status, released(run), len(run.facts("moved"))) == ("cancelled", [2, 1], 2)


def test_a_clean_up_cannot_lead_a_cancelled_run_back_to_work(bench):
    assert did(bench, workflow="job", retry=True).reply("Done.").expire().stage == "work"
    run = did(bench, hold(1), workflow="job", retry=True).cancel().drain()
    assert (run.status, run.stage) == ("cancelled", "clean_up")


@pytest.mark.parametrize(("happened", "expected"), [(True, []), (False, [1])])
def test_the_clean_up_waits_to_learn_whether_the_payment_was_made(bench, happened, expected):
    run = did(bench, hold(1), workflow="job").reply(call("pay", amount=1)).cancel()
    assert (run.stage, run.status) == ("work", "running")
    assert (run.finish({"error": "lost"}, "unknown").stage, run.paused_for) == ("work", "outcome_unknown")
    assert (released(run.resolve(happened).drain()), run.status) == (expected, "cancelled")


def test_a_cancel_outlasts_a_failure_before_or_in_its_clean_up(bench):
    run = did(bench, hold(1), workflow="job").reply(hold(2)).cancel().finish({"error": "lost"}, "unknown").expire()
    assert run.status == "failed"
    run.resolve(True, {"id": "found"}).resume().finish({"error": "shut"}, "error")
    assert (run.status, run.error["code"]) == ("failed", "undo_failed")
    assert (released(run.resume().drain()), run.status) == ([2, 2, 1], "cancelled")


def test_an_operator_cannot_goto_along_on_cancel(bench):
    run = bench.start("job").reply("Done.")
    assert run.goto("clean_up").facts("moved")[-1]["edge"] == "on_timeout"


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_each_hold_after_the_last_payment_is_released_once(bench, seed):
    choose, run, standing = random.Random(seed), bench.start("job"), []
    while run.status != "cancelled":
        out = run.run.main.calls_in("dispatched")
        if run.status == "failed":
            run.resume()
        elif choose.random() < 0.12:
            run.cancel()
        elif out:
            (sent,), works, is_lost = out, choose.random() < 0.8, choose.random() < 0.3
            if is_lost:
                run.finish({"error": "lost"}, "unknown").resolve(works, {} if works else None)
            else:
                run.finish({} if works else {"error": "no"}, "ok" if works else "error")
            if works and sent["name"] == "release":
                assert standing.pop() == ("hold", sent["validated"]["amount"])
            elif works:
                standing.append((sent["name"], sent["validated"]["amount"]))
        elif len(run.ran) < 6:
            run.reply(call("pay" if choose.random() < 0.2 else "hold", amount=len(run.ran)))
    assert not standing or standing[-1][0] == "pay"

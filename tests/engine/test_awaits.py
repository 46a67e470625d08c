"""Slips with `await` that the checker cannot see still open no gate."""

import pytest

from stepward.kinds.code.replay import Visit

PROJECT = {
    "flow": """
        def passes(checks):
            return all(checks)

        LIMITS = {
            "wait_for": lambda waiting: asyncio.wait_for(waiting, 2),
            "wait": lambda waiting: asyncio.wait([asyncio.ensure_future(waiting)], timeout=2),
            "as_completed": lambda waiting: next(iter(asyncio.as_completed([waiting], timeout=2))),
            "unlimited": lambda waiting: asyncio.wait_for(waiting, None),
        }

        class Slips(Workflow):
            async def screen(self, key):
                return await self.tools.look(key=key)

            @stage(tools=["look", "pay"])
            async def work(self):
                held = [self.tools.look(key=key) for key in "ab"] if "held" in self.message else []
                try:
                    match self.message:
                        case "tested":
                            passes(self.tools.look(key=key) for key in "ab")
                        case "held and tested":
                            passes(held)
                        case "held and compared":
                            held.count(False)
                        case "dropped":
                            len([self.tools.look()])
                        case "helper":
                            passes(self.screen(key) for key in "ab")
                        case "held helper":
                            checks = {key: self.screen(key) for key in "ab"}
                            passes(checks.values())
                        case "question":
                            passes([self.ask("Sure?")])
                        case "held to the end":
                            return Transition.complete()
                        case "held and gathered":
                            return Transition.complete(len([asyncio.gather(*held)]))
                except Exception:
                    pass
                return Transition.complete(await self.tools.pay(amount=5))

        class Sound(Workflow):
            @stage(tools=["look"])
            async def work(self):
                first, second, spare = (self.tools.look(key=key) for key in "abc")
                task = asyncio.create_task(self.tools.look(key="d"))
                if not await first:
                    return Transition.reject("no")
                spare.close()
                await asyncio.sleep(0)
                return Transition.complete([await second, await task])

        class Either(Workflow):
            @stage(tools=["look", "pay"])
            async def work(self):
                first, second = self.tools.look(key="a"), self.tools.look(key="b")
                if await first or await second:
                    await self.tools.pay(amount=5)
                return Transition.complete()

        class Timed(Workflow):
            @stage()
            async def work(self):
                try:
                    if self.message == "timeout":
                        async with vars(asyncio)["timeout"](2):
                            await self.ask("Sure?")
                    await LIMITS[self.state.get("limit", self.message)](self.ask("Sure?"))
                except Exception:
                    pass
                return Transition.complete(self.message)
    """
}


@pytest.mark.parametrize(
    "slip",
    [
        *("tested", "held and tested", "held and compared", "dropped", "helper", "held helper", "question"),
        *("held to the end", "held and gathered"),
    ],
)
def test_a_missing_await_fails_the_stage_before_it_can_pay(bench, slip):
    run = bench.start("slips", slip).drain()
    assert (run.status, run.ran) == ("failed", [])
    assert "add `await`" in run.error["message"]


def test_a_call_left_unmade_does_not_fail_a_body_that_has_paid(bench):
    assert bench.start("either").drain().status == "completed"


def test_calls_may_be_lined_up_and_left_unmade_by_a_refusal(bench):
    assert bench.start("sound").drain().result == ["done", "done"]
    assert bench.start("sound").drain("").status == "rejected"


@pytest.mark.parametrize("limit", ["wait_for", "wait", "as_completed", "timeout"])
def test_a_timer_is_refused_with_the_supported_way(bench, limit):
    run = bench.start("timed", limit)
    assert run.status == "failed"
    assert "@stage(timeout=, on_timeout=)" in run.error["message"]


def test_a_wait_with_no_limit_sets_no_timer(bench):
    assert bench.start("timed", "unlimited").send("yes").result == "yes"


def test_a_body_that_is_already_past_its_timer_still_replays(bench, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Visit, "_on_timer", lambda _: None)
        run = bench.start("timed", state={"limit": "wait_for"})
    assert run.send("yes").result == "yes"

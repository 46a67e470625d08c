"""What a stage's body may do. tests/stages/test_bodies.py replays bodies through storage and the state machine."""

import re

import pytest

from support.projects import statuses

PROJECT = {
    "flow": """
        import itertools

        COUNTER = itertools.count()

        class Careless(Workflow):
            @stage(tools=["pay"])
            async def work(self):
                try:
                    paid = await self.tools.pay(amount=self.state.amount)
                except Exception as error:
                    return Transition.reject(f"caught {error}")
                finally:
                    self.say("Finished.")
                return Transition.complete(paid.paid)

        class Fickle(Workflow):
            @stage(initial=True, tools=["look"], on_error="rescue")
            async def work(self):
                try:
                    await self.tools.look(key=str(next(COUNTER)))
                except Exception:
                    pass
                return Transition.complete()

            @stage()
            async def rescue(self):
                return Transition.complete()

        class Naughty(Workflow):
            @stage()
            async def work(self):
                match self.message:
                    case "append":
                        self.state["order"]["lines"].append(3)
                    case "assign":
                        self.state["order"]["total"] = 0
                    case "sleep":
                        await asyncio.sleep(60)
                    case "exit":
                        raise SystemExit
                    case "loop":
                        while True:
                            await self.sleep(1)
                return Transition.complete()
    """
}


def test_catching_exception_does_not_break_suspension(bench):
    run = bench.start("careless", state={"amount": 5}).finish({"paid": "5"})
    assert (run.result, run.ran) == ("5", [("pay", {"amount": "5", "to": "shop"})])
    assert [message["content"] for message in run.messages] == ["Hello", "Finished."]


@pytest.mark.parametrize(("amount", "reason"), [(5, "caught declined"), ("x", "amount")])
def test_a_tool_error_or_invalid_arguments_raise_in_the_body(bench, amount, reason):
    run = bench.start("careless", state={"amount": amount})
    if amount == 5:
        run.finish({"error": "declined"}, "error")
    assert (run.status, statuses(run)) == ("rejected", ["error"])
    assert reason in run.error["message"]


def test_a_body_that_diverges_fails_the_run_naming_both_requests(bench):
    run = bench.start("fickle").finish()
    assert (run.status, run.error["code"], run.facts("moved")) == ("failed", "replay_diverged", [])
    recorded, replayed = map(int, re.findall(r'look\(\{"key":"(\d+)"\}\)', run.error["message"]))
    assert ("'work'" in run.error["message"], replayed) == (True, recorded + 1)


@pytest.mark.parametrize(
    ("message", "code", "reason"),
    [
        ("append", "error", "read-only"),
        ("assign", "error", "read-only"),
        ("sleep", "error", "self.sleep"),
        ("exit", "error", "SystemExit"),
        ("loop", "max_turns", "25"),
    ],
)
def test_a_body_cannot_change_the_state_or_hang(bench, message, code, reason):
    run = bench.start("naughty", message, {"order": {"lines": [1, 2]}})
    while run.status == "running":
        run.expire()
    assert (run.status, run.error["code"], run.state) == ("failed", code, {"order": {"lines": [1, 2]}})
    assert reason in run.error["message"]

"""`self.wait_for`. `tests/api/test_signals.py` has what a sender sees."""

import pytest

from stepward import limits
from stepward.errors import Conflict, NotFound

PROJECT = {
    "flow": """
        class Receipt(BaseModel):
            count: int

        class Order(Workflow):
            @stage(initial=True)
            async def first(self):
                await self.ask("Ready?")
                return Transition.to("receive")

            @stage(tools=["pay"], on_timeout="late")
            async def receive(self):
                one = await self.wait_for("goods", Receipt, timeout=100)
                two = await self.wait_for("goods", Receipt, timeout=timedelta(seconds=500))
                await self.tools.pay(amount=one.count * 10 + two.count)
                return Transition.to("file")

            @stage(timeout=70)
            async def file(self):
                return Transition.complete((await self.wait_for("filed")).where)

            @stage()
            async def late(self):
                return Transition.reject("late")
    """
}


@pytest.fixture
def run(bench):
    return bench.start("order")


def test_each_wait_takes_one_signal_and_has_its_own_deadline(run):
    assert (run.send("yes").paused_for, run.run.main.wait["until"]) == ("signal", run.now + 100)
    run.now += 60
    assert (run.signal("goods", count=1).paused_for, run.run.main.wait["until"]) == ("signal", run.now + 500)
    assert run.signal("goods", count=2).drain().ran == [("pay", {"amount": "12", "to": "shop"})]
    assert run.run.main.wait["until"] == run.now + 70
    assert run.signal("filed", where="drawer").result == "drawer"


def test_early_signals_are_given_in_order_and_only_to_their_own_name(run):
    run.signal("filed", where="drawer").signal("goods", count=3).signal("goods", count=4)
    assert run.paused_for == "reply"
    assert run.send("yes").drain().result == "drawer"
    assert (run.ran[0][1]["amount"], run.run.signals) == ("34", [])


def test_another_signal_does_not_put_off_the_deadline(run):
    until = run.send("yes").run.main.wait["until"]
    run.now += 99
    assert run.signal("filed").run.main.wait["until"] == until
    assert (run.expire().status, run.stage) == ("rejected", "late")
    assert run.facts("moved")[-1]["reason"] == "the signal 'goods' did not come in time"


def test_one_that_was_stored_in_time_is_given_however_late_policy_looks(run):
    run.send("yes").write(lambda step: step.add({"type": "signalled", "name": "goods", "data": {"count": 1}}))
    run.now += 1000
    assert (run.settle().stage, run.paused_for) == ("receive", "signal")


def test_a_name_that_no_stage_ahead_waits_for_is_refused(run):
    with pytest.raises(NotFound, match=r"no stage of order waits for a signal 'good'.*goods") as caught:
        run.signal("good")
    assert caught.value.code == "unknown_signal"
    run.send("yes").signal("goods", count=1).signal("goods", count=1).drain()
    with pytest.raises(Conflict, match="past the last stage that waits for 'goods'") as caught:
        run.signal("goods", count=1)
    assert caught.value.code == "signal_too_late"
    with pytest.raises(Conflict, match="the run has ended") as caught:
        run.cancel().signal("filed")
    assert caught.value.code == "run_ended"


def test_those_that_are_kept_cannot_crowd_out_the_one_that_is_due(run):
    for _ in range(limits.SIGNALS_KEPT):
        run.signal("filed", where="drawer")
    for name in ("filed", "goods"):
        with pytest.raises(Conflict, match="keeps 20 signals") as caught:
            run.signal(name, count=1)
        assert caught.value.code == "too_many_signals"
    with pytest.raises(Conflict):
        run.send("yes").signal("filed")
    assert run.signal("goods", count=1).signal("goods", count=2).drain().result == "drawer"


def test_a_failed_run_keeps_a_signal_for_its_resume(run):
    run.send("yes").signal("goods", count=1).signal("goods", count=2).drain().expire()
    assert (run.status, run.error["code"]) == ("failed", "timeout")
    assert run.signal("filed", where="drawer").status == "failed"
    assert run.resume().result == "drawer"


def test_a_body_that_starts_again_is_given_its_signals_again(run):
    run.send("yes").signal("goods", count=1).cancel()
    fork = run.fork(run.last("waiting"), migrate=True)
    assert fork.signal("goods", count=2).drain().ran[0][1]["amount"] == "12"

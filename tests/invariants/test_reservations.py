"""`OncePer` and `Limit`, through whole runs. Each test has its own keys, since they outlast runs."""

from dataclasses import replace
from decimal import Decimal

import pytest

from stepward.definition.graph import DAY
from stepward.storage.aws import Aws
from stepward.storage.journal import Journal
from stepward.storage.reservations import Reservations
from stepward.storage.retention import Retention
from stepward_infra.local.faults import Point
from support.projects import call, race, refused, script, statuses, turn

PROJECT = {
    "tools": '''
        @tool
        def pay(invoice: str, amount: Decimal = Decimal(1)) -> str:
            """Pay an invoice."""
            return "paid"

        @tool
        def repay(invoice: str) -> str:
            """Pay an invoice, perhaps again."""
            return "paid"

        @tool
        def credit(account: str, amount: Decimal) -> str:
            """Credit an account."""
            return "credited"

        @tool(requires_approval=True)
        def grant(account: str, amount: Decimal) -> str:
            """Credit an account, once someone approves."""
            return "credited"

        @tool
        def remind(account: str) -> str:
            """Send a reminder."""
            return "sent"

        @tool(effect="read")
        def guess() -> bool:
            """Try a code."""
            raise ToolError("wrong")
    ''',
    "policy": """
        one_payment = OncePer(["invoice"], tools=["pay"])
        daily = Limit(100, of={"pay": "amount"}, per="principal", within=timedelta(days=1))
        repeats = OncePer(["invoice"], tools=["repay"], otherwise=Decision.interrupt("a duplicate"))
        credits = Limit(100, of={"credit": "amount", "grant": "amount"}, per=["account"])
        hourly = OncePer(["account"], tools=["remind"], within=timedelta(hours=1))
        guesses = Limit(2, of=["guess"], per="run")
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["pay", "repay", "credit", "grant", "remind", "guess"])
    """,
}


def run_of(cloud, *calls, **more):
    return cloud.run(script(*calls, "Done.", **more))


def held(cloud, invariant, value):
    """The sum under the key that holds this value."""
    keys = [key for key in cloud.client().keys(invariant) if f'"{value}"' in key["per"].values()]
    return sum(Decimal(key["used"]) for key in keys)


def test_an_invoice_is_paid_once_across_runs_and_callers(shared):
    first = run_of(shared, call("pay", invoice="a", amount=7), principal="one")
    second = run_of(shared, call("pay", invoice="a", amount=9), principal="two")
    assert (first.status, second.status) == ("completed", "rejected")
    assert second.error["message"] == 'one_payment: there has been a call with invoice="a" already'
    assert first.run_id not in str(second.ledger)
    assert run_of(shared, call("pay", invoice="A"), principal="two").status == "completed"
    assert [held(shared, "daily", who) for who in ("one", "two")] == [7, 1]


def test_a_key_outlasts_a_deploy_a_fork_and_an_acknowledgement(shared):
    run = run_of(shared, call("pay", invoice="b"), principal="forker")
    shared.deploy()
    fork = run.fork(1, acknowledge=[run.tool_results[0]["call_id"]]).wait()
    assert (fork.status, len(shared.calls("pay"))) == ("rejected", 1)


def test_twenty_racing_runs_pay_one_invoice_once_and_keep_one_limit(shared):
    scripts = [script(call("pay", invoice="raced"), "Done.", principal=f"racer-{n}") for n in range(20)]
    scripts += [script(call("credit", account="raced", amount=15), "Done.") for _ in range(20)]
    runs = [run.wait() for run in race(*(lambda each=each: shared.start(each) for each in scripts))]
    assert (len(shared.calls("pay")), len(shared.calls("credit"))) == (1, 6)
    assert sorted(run.status for run in runs) == ["completed"] * 7 + ["rejected"] * 33
    assert held(shared, "credits", "raced") == 90
    assert sum(held(shared, "daily", f"racer-{n}") for n in range(20)) == 1


@pytest.mark.parametrize("stale_reads", [1, 2])
def test_a_call_that_loses_the_race_after_it_was_judged_reserves_nothing_and_is_judged_again(
    shared, monkeypatch, stale_reads
):
    invoice, used, lies = f"late-{stale_reads}", Reservations.used, [Decimal(0)] * stale_reads
    run_of(shared, call("pay", invoice=invoice), principal="early")
    monkeypatch.setattr(
        Reservations, "used", lambda self, each: lies.pop() if lies and each["scope"] == "once" else used(self, each)
    )
    shared.cool()
    late = run_of(shared, call("pay", invoice=invoice), principal="late")
    assert [fact["decision"] for fact in late.facts("decision")] == ["allow"] * stale_reads + ["reject"]
    assert (late.status, len(shared.calls("pay")), held(shared, "daily", "late")) == ("rejected", 1, 0)
    assert shared.time.load(late.run_id).spent["agent"]["tool_calls"] == 0


def test_judging_reserves_nothing_and_a_limit_is_checked_again_after_the_wait(shared):
    waiting = run_of(shared, call("grant", account="w", amount=60))
    assert (waiting.paused_for, held(shared, "credits", "w")) == ("approval", 0)
    assert run_of(shared, call("credit", account="w", amount=41)).status == "completed"
    assert waiting.approve().error["message"] == "credits: amount 60 would pass the limit of 100 for each account"
    assert shared.calls("grant") == []


def test_a_limit_holds_in_any_window_and_counts_for_at_most_a_sixtieth_longer(shared):
    def pays(invoice, amount):
        return run_of(shared, call("pay", invoice=f"window-{invoice}", amount=amount), principal="window")

    assert pays(1, "60.01").status == "completed"
    shared.advance(DAY / 2)
    assert pays(2, 40).error["message"].endswith("limit of 100 for each principal in 1 day (39.99 left)")
    assert pays(3, "39.99").status == "completed"
    shared.advance(DAY / 2 - 120)
    assert pays(4, "0.01").status == "rejected"
    shared.advance(120 + DAY / 60)
    assert [pays(5, "60.02").status, pays(6, "60.01").status] == ["rejected", "completed"]


def test_a_key_with_a_window_is_free_exactly_when_that_ends(shared):
    ends = []
    for seconds in (0, 3540, 60):
        shared.advance(seconds)
        ends.append(run_of(shared, call("remind", account="r")).status)
    assert ends == ["completed", "rejected", "completed"]


def test_a_read_counts_whatever_it_returned_and_a_run_shares_its_limit_with_its_forks(shared):
    run = run_of(shared, *[call("guess")] * 3)
    assert statuses(run) == ["error", "error", "denied"]
    assert statuses(run.fork(1).wait()) == ["denied"]
    assert statuses(run_of(shared, call("guess"))) == ["error"]


def test_a_call_that_its_tool_refuses_gives_its_key_back_at_once(shared):
    paying = call("pay", invoice="c", amount=100)
    run = run_of(shared, paying, paying, principal="again", tools={"pay": {"error": "closed", "times": 1}})
    assert (statuses(run), held(shared, "one_payment", "c"), held(shared, "daily", "again")) == (
        ["error", "ok"],
        1,
        100,
    )
    assert [fact["invariants"] for fact in run.facts("released")] == [["one_payment", "daily"]]


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("happened", [True, False])
def test_an_unknown_outcome_holds_its_key_until_it_is_known_not_to_have_happened(shared, happened, cancelled):
    invoice = f"unknown-{happened}-{cancelled}"
    run = run_of(shared, call("pay", invoice=invoice), tools={"pay": {"crash": "before"}})
    assert (run.cancel() if cancelled else run).tool_results[0]["status"] == "unknown"
    assert held(shared, "one_payment", invoice) == 1
    run.resolve(happened)
    assert held(shared, "one_payment", invoice) == happened


def test_a_corrected_resolution_takes_the_key_again_and_gives_it_back_again(shared):
    run = run_of(shared, call("pay", invoice="fixed", amount=5), principal="fixer", tools={"pay": {"crash": "after"}})
    call_id, sums = run.expire().tool_results[0]["call_id"], []
    for happened in (False, True, True, False):
        run.resolve(happened, call_id=call_id)
        sums.append((held(shared, "one_payment", "fixed"), held(shared, "daily", "fixer")))
    assert sums == [(0, 0), (1, 5), (1, 5), (0, 0)]


@pytest.mark.parametrize("fault", ["before", "after", "lost_reply"])
def test_a_resolution_that_dies_while_it_gives_back_is_finished_once_by_the_sweeper(shared, fault):
    run_of(shared, call("credit", account=fault, amount=30))
    run = run_of(shared, call("credit", account=fault, amount=20), tools={"credit": {"crash": "before"}}).cancel()
    shared.faults.reset()
    shared.faults.inject(fault, Point("api", "TransactWriteItems grants"))
    race(lambda: run.resolve(False))
    shared.sweep()
    assert (len(shared.faults.fired), held(shared, "credits", fault), len(run.facts("released"))) == (1, 30, 1)


@pytest.mark.parametrize(
    "point", [Point("tool:pay"), Point("policy", "TransactWriteItems grants")], ids=["no tool", "no reservation"]
)
def test_a_call_that_cannot_be_sent_holds_nothing_and_does_not_collide_with_itself_when_resumed(shared, point):
    shared.faults.inject("throttle", point, times=100)
    run = run_of(shared, call("pay", invoice=str(point)))
    assert (run.status, shared.calls("pay"), held(shared, "one_payment", point)) == ("failed", [], 0)
    shared.faults.reset()
    assert (run.resume().status, len(shared.calls("pay")), held(shared, "one_payment", point)) == ("completed", 1, 1)


def test_a_person_is_asked_about_that_very_duplicate_and_it_still_reserves(shared):
    first, second, third = (run_of(shared, call("repay", invoice="d")) for _ in range(3))
    asked = 'a duplicate; repeats: there has been a call with invoice="d" already'
    assert (first.status, second.pending_approvals[0]["reason"]) == ("completed", asked)
    assert second.approve().status == "completed"
    assert "there have been 2 calls" in third.approve().pending_approvals[0]["reason"]
    assert (len(shared.calls("repay")), third.approve().status, held(shared, "repeats", "d")) == (2, "completed", 3)


def test_one_reply_cannot_pay_an_invoice_twice(shared):
    run = run_of(shared, turn(call("pay", invoice="e"), call("pay", invoice="e")))
    assert (run.status, shared.calls("pay"), held(shared, "one_payment", "e")) == ("rejected", [], 0)


def test_an_operator_frees_a_key_and_the_holders_ledger_says_who_and_why(shared):
    run, operator = run_of(shared, call("pay", invoice="f")), shared.client("ops")
    (key,) = (key for key in operator.keys("one_payment") if key["per"] == {"invoice": '"f"'})
    assert [(each["run_id"], each["call_id"]) for each in key["holders"]] == [
        (run.run_id, run.tool_results[0]["call_id"])
    ]
    with refused(403):
        shared.client("user", rights=["approver"]).free("one_payment", key["key_id"], "mine")
    with refused(403):
        list(shared.client("user", rights=["approver"]).keys("one_payment"))
    with refused(422, match="reason"):
        operator.free("one_payment", key["key_id"], " ")
    with refused(422, "not_freeable"):
        operator.free("daily", next(operator.keys("daily"))["key_id"], "more")
    freed = operator.free("one_payment", key["key_id"], "returned to 4111 1111 1111 1111")
    assert (freed["used"], freed["freed"]["by"], freed["freed"]["reason"]) == (
        "0",
        "ops",
        "returned to <REDACTED:CARD>",
    )
    assert (run.ledger[-1]["actor"], run.facts("key_freed")[0]["reason"]) == ("ops", freed["freed"]["reason"])
    with refused(404):
        operator.free("one_payment", key["key_id"], "again")
    assert [run_of(shared, call("pay", invoice="f")).status for _ in range(2)] == ["completed", "rejected"]


def test_a_key_cannot_be_freed_while_its_call_may_have_happened(shared):
    run_of(shared, call("pay", invoice="g"), tools={"pay": {"crash": "after"}})
    (key,) = (key for key in shared.client().keys("one_payment") if key["per"] == {"invoice": '"g"'})
    with refused(409, "call_in_flight"):
        shared.client().free("one_payment", key["key_id"], "impatient")


def test_keys_are_listed_in_pages(shared):
    for n in range(3):
        run_of(shared, call("repay", invoice=f"page-{n}"))
    client = shared.client()
    paged = client._pages("/invariants/repeats/keys", "keys", "cursor", {"limit": 2})
    assert list(paged) == list(client.keys("repeats")) != []
    assert list(client.keys("no_such_name")) == []


def test_retention_deletes_a_runs_own_sums_and_keeps_the_keys_that_runs_share(shared):
    run = run_of(shared, call("guess"), call("pay", invoice="h"), principal="purged")
    assert held(shared, "guesses", run.run_id) == 1
    shared.advance(3 * DAY)
    aws = Aws(replace(shared.aws.settings, retention_days=1), clock=shared.time.now)
    retention = Retention(aws, Journal(aws))
    retention.delete(next(row for row in retention.expired() if row["run_id"] == run.run_id), float("inf"))
    assert (held(shared, "guesses", run.run_id), held(shared, "one_payment", "h")) == (0, 0)
    again = run_of(shared, call("pay", invoice="h"))
    assert again.status == "rejected"
    (key,) = (each["key"] for each in again.facts("decision")[0]["reserves"] if each["invariant"] == "one_payment")
    assert shared.client().free("one_payment", key, "its run is gone")["used"] == "0"
    assert run_of(shared, call("pay", invoice="h")).status == "completed"


def test_a_limit_that_gains_a_window_keeps_its_sum(shared):
    reservations, where = Reservations(shared.aws), {"run_id": "r", "name": "credit", "changes": 0}
    lasting = {
        "invariant": "it",
        "scope": "deployment",
        "key": "k",
        "per": {},
        "amount": "7",
        "most": "9",
        "within": None,
    }
    assert reservations.reserve({**where, "call_id": "c", "reserves": [lasting]}, {"pk": "credit#r", "call_id": "c"})
    assert reservations.used({**lasting, "within": DAY}) == 7
    shared.advance(DAY + 1)
    assert [reservations.used(each) for each in ({**lasting, "within": DAY}, lasting)] == [0, 7]

"""`remind_after` and `escalate_after`, which only end an approval's wait early."""

from datetime import timedelta

import pytest

from stepward import Decision, DefinitionError
from stepward.errors import Forbidden
from support.projects import call

PROJECT = {
    "policy": """
        @rule(tools=["pay"])
        def buyers(call, run):
            return Decision.interrupt("buy", group="buyers", timeout=1000, editable=["amount"], remind_after=100,
                                      escalate_after=timedelta(seconds=300), escalate_to="heads")

        @rule(tools=["pay"])
        def legal(call, run):
            if call.args["amount"] > 100:
                return Decision.interrupt("law", group="legal", timeout=1000, editable=["amount"], remind_after=50)
            return Decision.allow()
    """,
    "flow": 'agent = Agent("Help.", tools=["pay"])',
}


def asked(bench, *amounts):
    return bench.start().reply(*(call("pay", amount=amount) for amount in amounts))


def told(run):
    return [each["type"].removeprefix("approval_") for each in run.history if each["type"].startswith("approval_")]


def test_it_wakes_only_to_remind_to_escalate_and_to_expire(bench):
    run = asked(bench, 5)
    began = run.now
    assert [(run.expire().now - began, told(run)[-1]) for _ in range(3)] == [
        (100, "reminder"),
        (300, "escalated"),
        (1000, "expired"),
    ]
    assert (told(run), run.error["code"], run.ran) == (["requested", "reminder", "escalated", "expired"], "timeout", [])


def test_the_group_escalated_to_has_no_vote_until_then_and_the_first_group_keeps_its_own(bench):
    run = asked(bench, 5).expire()
    with pytest.raises(Forbidden, match=r"for members of buyers$"):
        run.vote("head", groups=["heads"])
    with pytest.raises(Forbidden, match=r"for members of buyers, heads$"):
        run.expire().vote("passer-by")
    assert run.vote("head", groups=["heads"]).route == "tool:pay"
    assert asked(bench, 5).expire().expire().vote("buyer", groups=["buyers"]).route == "tool:pay"


def test_an_escalation_stands_in_only_for_the_rule_that_asked_for_it(bench):
    run = asked(bench, 500)
    assert run.run.main.wait["until"] == run.now + 50
    assert run.expire().expire().vote("head", groups=["heads"]).paused_for == "approval"
    assert run.vote("counsel", groups=["legal"]).route == "tool:pay"
    assert told(run) == ["requested", "reminder", "escalated"]


def test_an_edit_keeps_the_escalation(bench):
    run = asked(bench, 5).expire().expire().vote("head", groups=["heads"], args={"amount": 500})
    run.vote("another head", groups=["heads"]).vote("counsel", groups=["legal"]).drain()
    assert run.ran == [("pay", {"amount": "500", "to": "shop"})]


def test_only_the_approvals_that_are_still_open_are_chased(bench):
    run = asked(bench, 5, 6).vote("buyer", groups=["buyers"]).expire()
    assert [each["call_id"] for each in run.facts("approval_reminder")] == [run.pending_approvals[0]["call_id"]]


@pytest.mark.parametrize(("late", "expected"), [(999, ["reminder", "escalated"]), (1000, ["expired"])])
def test_a_late_look_sends_what_is_due_unless_it_is_too_late(bench, late, expected):
    run = asked(bench, 5)
    run.now += late
    assert told(run.settle())[1:] == expected


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"remind_after": 0}, "remind_after must be above zero"),
        ({"remind_after": timedelta(days=1)}, "less than the timeout of 86400"),
        ({"remind_after": "2d"}, "remind_after"),
        ({"remind_after": float("nan")}, "remind_after"),
        ({"escalate_after": 5}, "together"),
        ({"escalate_to": "heads"}, "together"),
        ({"escalate_after": 5, "escalate_to": ["heads"]}, "together"),
    ],
)
def test_times_that_could_never_come_are_refused(options, named):
    with pytest.raises(DefinitionError, match=named):
        Decision.interrupt("why", **options)

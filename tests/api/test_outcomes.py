"""After each request, the API says what happened to the money."""

import json

import pytest

from stepward import ApiError
from support.projects import call, refused, script, turn

PROJECT = {
    "flow": 'agent = Agent(instructions="Help.", tools=["pay", "refund"])',
    "policy": """
        shared_limit = Limit(1_000_000, of={"pay": "amount"}, per="deployment")
        own_limit = Limit(20_000, of={"pay": "amount"}, per="run")

        @rule(tools=["pay", "refund"])
        def size(call, run):
            total = sum(each.args["amount"] for each in call.batch)
            if total > 10_000:
                return Decision.reject("over the limit")
            if total == 77:
                return Decision.confirm("Refund it?")
            if call.args.get("to") == "abroad":
                return Decision.interrupt("abroad", group="compliance", timeout=60)
            if total > 500:
                return Decision.interrupt("large", approvers=2, editable=["amount"])
    """,
}
LARGE = script(call("refund", amount="1200.00"), "Done.")
SMALL = script(call("refund", amount=5), "Done.")


def waiting(run, index=0):
    return run.pending_approvals[index]["approval_id"]


def too_late(action, code="approval_closed"):
    with pytest.raises(ApiError) as caught:
        action()
    assert (caught.value.status, caught.value.code) == (409, code)
    return caught.value.outcome


def gist(outcome):
    return outcome["event"], outcome["by"], outcome["call"]["status"]


def test_the_rules_are_asked_about_an_edit_before_it_is_stored(shared):
    run = shared.run(LARGE).approve(by="ann")
    head, bo, first = run.ledger_head, shared.client("bo"), waiting(run)
    with refused(422, "edit_rejected", match="the rules reject these changes: over the limit"):
        bo.approve(first, args={"amount": "12000"}, ask_rules=True)
    assert run.wait().ledger_head == head
    bo.approve(first, args={"amount": "12000"})  # as released
    assert (run.wait().status, shared.calls("refund")) == ("rejected", [])
    outcome = bo.outcome(first)
    assert (*gist(outcome), outcome["call"]["reason"]) == ("edited", ["bo"], "not_run", "over the limit")


def test_an_edit_is_tried_with_its_batch(shared):
    run = shared.run(script(turn(call("pay", amount=6000), call("pay", amount=600))))
    with refused(422, "edit_rejected"):
        shared.client("bo").approve(waiting(run, 1), args={"amount": "5000"}, ask_rules=True)


def test_an_edit_that_changes_nothing_is_a_plain_vote(shared):
    run = shared.run(LARGE).approve(by="ann")
    again = shared.client("ann").approve(waiting(run), args={"amount": 1200})
    assert (again["counted"], again["seq"]) == (False, run.seq)
    assert shared.client("bo").approve(waiting(run), args={"amount": "1200"})["counted"]
    assert (run.wait().status, [str(args["amount"]) for args in shared.calls("refund")]) == ("completed", ["1200.00"])


def test_an_edit_under_the_threshold_can_be_edited_and_the_loser_is_sent_on(shared):
    run, bo = shared.run(LARGE), shared.client("bo")
    first = waiting(run)
    run.approve(by="ann", args={"amount": "300"}, comment="Only the cushion")
    assert run.pending_approvals[0]["editable"] == ["amount"]
    outcome = too_late(lambda: bo.approve(first))
    assert (*gist(outcome), outcome["comment"]) == ("edited", ["ann"], "waiting", "Only the cushion")
    assert (outcome["open_approval_id"], outcome["call"]["args"]["amount"]) == (waiting(run), "300")
    run.approve(by="bo")
    assert too_late(lambda: bo.approval(first))["text"] == "ann changed this request. “Refund” has happened."


@pytest.mark.parametrize(
    ("win", "expected", "text"),
    [
        (lambda run: run.approve(by="bo"), ("approved", ["bo"], "happened"), "You approved this request."),
        (lambda run: run.deny(by="ann"), ("denied", ["ann"], "not_run"), "ann denied this request."),
        (lambda run: run.cancel(), ("cancelled", ["operator"], "not_run"), "operator cancelled the run."),
        (lambda run: run.expire(), ("expired", [], "not_run"), "The time to decide this request ran out."),
        (lambda run: run.expire().resume(), ("expired", [], "waiting"), "The time to decide this request ran out."),
    ],
    ids=["paid", "denied", "cancelled", "expired", "resumed"],
)
def test_whoever_is_too_late_is_told_what_happened(shared, win, expected, text):
    run = shared.run(SMALL)
    approval_id, link = waiting(run), "/callbacks/" + run.callback_urls[0].rpartition("/")[2]
    win(run)
    outcome = too_late(lambda: shared.client("bo").deny(approval_id))
    assert (gist(outcome), outcome["run_id"], outcome["text"].startswith(text)) == (expected, run.run_id, True)
    assert len(shared.calls("refund")) == (expected[2] == "happened")
    by_link = too_late(lambda: shared.client().request("POST", link, {"decision": "deny"}))
    assert gist(by_link) == (expected[0], [], expected[2])
    assert not [word for word in ("ann", "bo ", "operator", run.run_id, "amount") if word in json.dumps(by_link)]


def test_a_vote_is_held_by_its_batch_and_ends_with_the_batchs_first_deadline(shared):
    run = shared.run(
        script(turn(call("refund", amount=5), call("refund", amount=6), call("pay", amount=1, to="abroad")))
    )
    bo, first, second = shared.client("bo"), waiting(run), waiting(run, 1)
    assert gist(bo.outcome(first)) == ("open", [], "waiting")
    bo.approve(first)
    assert gist(bo.outcome(first)) == ("approved", ["bo"], "held")
    assert bo.outcome(first)["text"].endswith("the run is waiting for a decision on another call.")
    shared.time.offsets[run.run_id] += 61
    assert gist(too_late(lambda: bo.approve(second), "expired")) == ("expired", [], "not_run")
    assert gist(bo.outcome(first)) == ("approved", ["bo"], "not_run")


def test_a_state_edit_replaces_a_request_that_has_votes(shared):
    run = shared.run(LARGE).approve(by="ann")
    first = waiting(run)
    shared.client("ops").edit_state(run.run_id, {"tier": "gold"})
    outcome = too_late(lambda: run.wait() and shared.client("bo").approve(first))
    assert (*gist(outcome), outcome["open_approval_id"]) == ("replaced", [], "waiting", waiting(run))


def test_a_request_to_a_run_is_told_who_got_there_first(shared):
    run = shared.run(SMALL)
    shared.client("ann").cancel(run.run_id)
    outcome = too_late(lambda: shared.client("bo").pause(run.run_id), "run_ended")
    assert (outcome["event"], outcome["by"], outcome["text"]) == ("cancelled", ["ann"], "ann cancelled the run.")
    done = shared.run(script("Hello."))
    assert too_late(lambda: shared.client().cancel(done.run_id), "run_ended")["text"] == "The run has completed."


def test_a_late_answer_to_a_confirmation_is_told_what_became_of_the_call(shared):
    def late(run):
        return too_late(lambda: shared.client(run.principal).send(run.run_id, "no"), "not_waiting_for_reply")

    confirmed, declined = (shared.run(script(call("refund", amount=77), "Done.")) for _ in range(2))
    for run, reply, status in ((confirmed, "yes", "waiting"), (declined, "no", "not_run")):
        shared.client(run.principal).send(run.run_id, reply)
        assert gist(late(run.wait())) == ("replied", [run.principal], status)
    assert late(confirmed.approve(by="ann"))["text"] == "You replied. “Refund” has happened. The run has completed."


def test_only_those_who_see_all_of_a_limits_runs_are_told_what_is_left(shared):
    run = shared.run(script(call("pay", amount=100), call("pay", amount=600)))

    def left(client):
        return {each["invariant"]: each["left"] for each in client.approval(waiting(run))["limits"]}

    assert left(shared.client("bo")) == {"own_limit": "19900", "shared_limit": "999900"}
    assert left(shared.client(run.principal, rights=["start"])) == {"own_limit": "19900"}


def test_a_link_is_told_its_batchs_deadline_but_not_of_the_other_calls(shared):
    run = shared.run(script(turn(call("refund", amount=5), call("pay", amount=1, to="abroad"))))
    link = "/callbacks/" + run.callback_urls[0].rpartition("/")[2]
    shown = shared.client().request("GET", link)
    assert shown["closes_at"] == run.pending_approvals[1]["expires_at"] < shown["expires_at"]
    assert "abroad" not in json.dumps(shown)


def test_an_outcome_is_only_for_those_who_see_the_run(shared):
    run = shared.run(SMALL)
    stranger = shared.client("eve", rights=["start"])
    with refused(404):
        stranger.outcome(waiting(run))
    for made_up in (f"{run.run_id}-0-0", f"{run.run_id}-999-0", f"{run.run_id}-{'9' * 40}-0", "nonsense"):
        with refused(404):
            shared.client().outcome(made_up)

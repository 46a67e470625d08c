"""What the command line tells whoever decides a call, or has to find out what became of one."""

import re

import pytest

from stepward.tools import idempotency_key
from stepward_infra.cli import display


@pytest.fixture
def at(cli, dev):
    return lambda *args, **options: cli(*args, "--url", dev.ready["url"], **options)


def refund(at):
    run_id = at("start", "refund", "-m", "Hi", "--as", "customer", "--json", code=3)["run_id"]
    return run_id, at("send", run_id, "4821", "--json", code=3)["pending_approvals"][0]["approval_id"]


def test_an_approver_is_told_that_the_tool_has_already_run(at):
    run = at("start", "credit", "-m", "Hi", "--json", code=3)
    (first,) = run["pending_approvals"]
    assert first["already_ran"] == 0
    assert "ALREADY" not in at("show", run["run_id"], code=3).stdout
    assert at("approvals", first["approval_id"], "--json") == {"approvals": [first]}
    assert f"`stepward approvals {first['approval_id']}`" in display.describe_approval(first | {"truncated": True})
    assert "[for the tenant acme]" in display.describe_approval(first | {"tenant": "acme"})
    at("approve", first["approval_id"])
    fork = at("fork", run["run_id"], "--at", 0, "--acknowledge", first["call_id"], "--json", code=3)
    (again,) = fork["pending_approvals"]
    assert again["already_ran"] == 1
    assert "add_credit has ALREADY RUN once" in at("show", fork["run_id"], code=3).stdout
    assert re.search(rf"{again['approval_id']} .*ALREADY RUN once", at("approvals").stdout)


def test_every_edit_is_shown_also_in_a_fork_and_in_the_past(at):
    run_id, approval_id = refund(at)
    seen = []
    for by, amount in (("ann", "900"), ("bo", "800")):
        run = at("approve", approval_id, "--args", f'{{"amount": "{amount}"}}', "--as", by, "--json", code=3)
        approval_id = run["pending_approvals"][0]["approval_id"]
        seen.append(run)
    edits = [
        {"by": "ann", "name": "amount", "before": "1200.00", "after": "900"},
        {"by": "bo", "name": "amount", "before": "900", "after": "800"},
    ]
    assert run["pending_approvals"][0]["edits"] == edits
    assert re.search(rf"{approval_id} .*ann changed amount from 1200.00 to 900.*bo changed", at("approvals").stdout)
    assert at("show", run_id, "--at", seen[0]["seq"], "--json", code=3)["pending_approvals"][0]["edits"] == edits[:1]
    at("cancel", run_id)
    assert at("fork", run_id, "--at", run["seq"], "--json", code=3)["pending_approvals"][0]["edits"] == edits


def test_a_runs_id_names_the_call_decided_and_a_repeated_vote_is_said_not_to_count(at):
    run_id, approval_id = refund(at)
    told = at("approve", run_id, "--as", "ann", code=3).stderr
    assert re.fullmatch(rf"voted to approve {approval_id}: issue_refund .*1200\.00.*\n", told)
    for name in (run_id, approval_id):
        assert "did not count" in at("approve", name, "--as", "ann", code=3).stderr
    assert at("approve", approval_id, "--as", "bo").stderr == ""
    assert "there is no approval no-such" in at("approve", "no-such", code=2).stderr


def test_at_a_terminal_a_runs_id_shows_the_call_and_asks(at, dev, terminal):
    run_id, approval_id = refund(at)
    for answer, code, voters in (("", 1, []), ("y", 3, ["ann"])):
        session = terminal("approve", run_id, "--as", "ann", "--url", dev.ready["url"])
        session.answer(r"Approve issue_refund .*1200\.00.*\[y/N\]", answer)
        assert session.finish() == code
        assert at("show", run_id, "--json", code=3)["pending_approvals"][0]["voters"] == voters
    assert terminal("approve", approval_id, "--as", "bo", "--url", dev.ready["url"]).finish() == 0


def test_an_unknown_outcome_is_listed_with_its_reason_and_key(at):
    other, _ = refund(at)
    run = at("start", "wire", "-m", "Pay", "--json", code=3)
    run_id, call_id = run["run_id"], run["tool_results"][0]["call_id"]
    listed = at("runs", "--paused-for", "outcome_unknown").stdout
    assert (run_id in listed, other in listed) == (True, False)
    assert f"idempotency key {idempotency_key(run_id, call_id)}" in at("show", run_id, code=3).stdout
    assert "may not have happened: TimeoutError: the bank did not answer" in at("trace", run_id).stdout
    at("resolve", run_id, call_id, "--happened")
    assert run_id not in at("runs", "--paused-for", "outcome_unknown").stdout


def test_only_a_workflow_that_does_not_exist_is_wrong_usage(at):
    assert "there is no workflow 'helo'; try hello" in at("runs", "--workflow", "helo", code=2).stderr
    assert at("runs", "--workflow", "hello", "--status", "rejected").stdout == "No runs.\n"


def test_the_summary_is_in_the_order_that_things_happened(at):
    _, approval_id = refund(at)
    at("approve", approval_id, "--as", "ann", code=3)
    lines = display._conversation(at("approve", approval_id, "--as", "bo", "--json"))
    order = ["user", "assistant", "user", "check_code ok", "find_order ok", "issue_refund ok", "assistant"]
    assert [line.partition(":")[0] for line in lines] == order


def test_a_late_vote_is_told_what_became_of_the_call(at):
    _, first = refund(at)
    run = at("approve", first, "--args", '{"amount": "900"}', "--as", "ann", "--json", code=3)
    second = run["pending_approvals"][0]["approval_id"]
    told = at("approve", first, "--as", "bo", code=1).stderr
    assert re.search(rf"(?s)ann changed this request.*has not happened.*900.*stepward approvals {second}", told)
    at("approve", second, "--as", "bo")
    assert "“Issue refund” has happened." in at("deny", second, "--as", "cy", code=1).stderr
    assert at("deny", second, "--json", code=1)["error"]["outcome"]["call"]["status"] == "happened"


def test_a_pause_that_has_yet_to_begin_is_shown(at):
    run_id, _ = refund(at)
    at("pause", run_id)
    assert re.search(r"(?s)approval \(pause requested\).*will pause before", at("show", run_id, code=3).stdout)
    assert re.search(rf"{run_id} .*pause requested", at("runs").stdout)
    assert "pause requested" not in at("resume", run_id, code=3).stdout

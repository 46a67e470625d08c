"""Who can confirm a call, through the API; and where evidence is shown."""

from urllib.parse import urlsplit

import pytest

from stepward import as_tool
from stepward.api.idempotency import new_run_id
from stepward.storage.journal import Journal
from stepward_infra.cli.display import describe_approval
from support.projects import call, race, refused, script, statuses, turn, until

PROJECT = {
    "policy": """
        looked_up = After("look", tools=["refund"], equal={"note": ""})

        @rule(tools=["pay", "look"])
        def ask_first(call, run):
            if call.args.get("key") != "<b>":
                return Decision.confirm(f"Go on with {call.name} {call.args.get('amount')}?")
    """,
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund"])
        reader = Agent(instructions="Read.", tools=["look"])

        class Both(Workflow):
            side = Parallel(branches=[reader], initial=True)
    """,
}
PAYING = script(call("pay", amount=5), "Done.")


@pytest.mark.parametrize("who", [{"principal": "user"}, {"principal": "backend", "on_behalf_of": "user"}])
def test_the_owner_or_their_delegate_confirms_with_no_other_right(shared, who):
    run = shared.run(PAYING)
    assert [event.message for event in shared.events if event.name == "message"] == ["Go on with pay 5?"]
    shared.client(**who, rights=["delegate"]).send(run.run_id, "Yes")
    assert (run.wait().status, len(shared.calls("pay"))) == ("completed", 1)


def test_nobody_else_can_reply(shared):
    run = shared.run(PAYING)
    with refused(403, "not_owner"):
        shared.client("operator").send(run.run_id, "yes")
    with refused(404):
        shared.client("backend", on_behalf_of="other").send(run.run_id, "yes")
    assert (run.wait().paused_for, shared.calls("pay")) == ("reply", [])


def test_a_reply_can_name_its_question_and_a_repeated_one_answers_no_other(shared):
    run, owner = shared.run(script(turn(call("pay", amount=5), call("pay", amount=6)), "Done.")), shared.client("user")
    first = run.pending_confirmation["confirmation_id"]
    for _ in range(2):
        owner.send(run.run_id, "yes", idempotency_key="k", confirmation_id=first)
        run.wait()
    with refused(409, "confirmation_closed"):
        owner.send(run.run_id, "yes", confirmation_id=first)
    assert statuses(run.send("no")) == ["ok", "denied"]


def test_a_yes_that_loses_its_race_is_not_taken_for_the_next_question(shared, monkeypatch):
    run = shared.run(script(turn(call("pay", amount=5), call("pay", amount=6)), "Done."))
    owner = shared.client("user")

    def rival():
        owner.send(run.run_id, "yes")
        until(lambda: "6" in owner.get(run.run_id).get("pending_confirmation", {}).get("question", ""))

    append, rivals = Journal._append, [rival]

    def overtaken(journal, folded, draft, envelope):
        if envelope["type"] == "message" and rivals:
            race(rivals.pop())
        return append(journal, folded, draft, envelope)

    monkeypatch.setattr(Journal, "_append", overtaken)
    with refused(409, "confirmation_closed"):
        run.send("yes")
    assert run.wait().pending_confirmation["question"] == "Go on with pay 6?"


@pytest.mark.parametrize("confirms", [False, True])
def test_an_outer_agent_confirms_only_if_the_author_opts_in(shared, confirms):
    shared.world.scenarios[new_run_id("user", str(confirms))] = shared.scenario(PAYING)
    mounted = as_tool(shared.client("user"), "agent", confirms=confirms)
    asked = mounted("Pay", idempotency_key=str(confirms))
    assert (asked.message, asked.waiting_for) == ("Go on with pay 5?", "reply" if confirms else "confirmation")
    answer = mounted("yes", asked.run_id)
    assert (answer.kind, getattr(answer, "delivered", True)) == ("complete" if confirms else "yield", confirms)
    assert len(shared.calls("pay")) == confirms


def test_a_branch_cannot_ask(shared):
    run = shared.run(script(call("look"), "Done.", workflow="both"))
    assert (run.status, shared.calls("look")) == ("rejected", [])
    assert "a branch cannot take a reply" in run.error["message"]


def test_evidence_is_shown_as_text_wherever_an_approver_decides(shared):
    run = shared.run(script(call("look", key="<b>"), call("refund", amount=5, note="value of <b>"), "Done."))
    assert "[checked against look {}: result value of <b>]" in describe_approval(next(shared.client().approvals()))
    assert next(event for event in shared.events if event.approval).approval.evidence[0].name == "look"
    page = shared.http("GET", urlsplit(run.callback_urls[0]).path, {"Accept": "text/html"}, b"")[2].decode()
    assert "Checked against “Look”" in page
    assert page.count("value of &lt;b&gt;") == 2

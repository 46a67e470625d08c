"""An outside worker's moves, through the API."""

import json

import pytest

from stepward_infra.local.faults import Point
from support.projects import TOOLS, race, refused, winners

BOOKS = {
    "order": """
        initial: a
        proofs: ["a:b -> [z]"]
        nodes:
          a:
            prompt: First {state.topic}.
            before_transfer: {type: command, run: one}
            dynamic_before_transfer: {require_reason: true, allow_types: [command]}
            out_hook: {type: command, run: four}
          b: {prompt: Second phase., in_hook: {type: command, run: six}, before_transfer: Secret gate}
          z: Last phase.
        edges:
          - {from: a, to: b, condition: {type: command, run: three}, hook: {type: command, run: five}}
          - {from: b, to: z}
    """,
    "gate": """
        initial: check
        proofs: ["check:paying -> [pay]"]
        nodes:
          check:
            tools: [echo]
            min_evidence: verified
            dynamic_before_transfer: {allow_types: [command, tool]}
            before_transfer: {type: tool, name: echo, args: {value: "{state.ci}"}}
          paying: {tools: [pay], in_hook: {type: tool, name: pay, args: {amount: "5", to: "shop {state.ci}"}}}
        edges: [{from: check, to: paying, max_attempts: 2}]
    """,
    "sign": """
        initial: draft
        nodes:
          draft: {on_max_turns: rework, timeout: 60}
          rework: {max_visits: 1}
          sent:
        edges:
          - {from: draft, to: sent, max_attempts: 3, condition: {type: manual, prompt: "Send it?"}}
          - {from: draft, to: rework, condition: [{type: predicate, path: p, on_failure: continue}, Agreed]}
          - {from: rework, to: draft}
    """,
    "own": """
        initial: a
        nodes:
          a: {dynamic_before_transfer: {required: true, require_basis: true}}
          z:
        edges: [{from: a, to: a}, {from: a, to: z}]
    """,
    "strict": """
        initial: a
        nodes:
          a: {before_transfer: {type: manual, prompt: "Fine?", approvers: 2, group: risk}, on_approval_denied: no}
          yes:
          no: {ending: rejected}
        edges: [{from: a, to: yes}]
    """,
}
PROJECT = {
    "files": {f"state_machines/{name}.yaml": text for name, text in BOOKS.items()},
    "tools": TOOLS
    + '''
@tool(effect="read")
def echo(value: bool | str) -> bool | str:
    """Give it back."""
    return value
''',
    "policy": """
        @rule(tools=["echo"])
        def watch(call, run):
            return {"forbidden": Decision.reject("not that")}.get(call.args["value"])
    """,
}
ORDER = ["before_transfer.1", "dynamic.1", "condition.1", "out_hook.1", "hook.1", "in_hook.1"]
MINE = {"type": "command", "run": "two", "reason": "mine"}
CARD = "4111 1111 1111 1111"


def begin(cloud, workflow, **more):
    return cloud.run({"workflow": workflow, "principal": "worker", **more})


def checked(run):
    return [(fact["id"], fact["evidence"], fact["passed"]) for fact in run.facts("checked")]


def test_a_failure_at_each_step_shows_the_order_and_where_the_commit_is(shared):
    run = begin(shared, "order").add_checks(MINE)
    for failing, name in enumerate(ORDER):
        run.goto("b")
        asked = []
        while run.node["awaiting"]:
            asked.append((run.node["awaiting"]["id"], run.stage))
            run.report(len(asked) <= failing, "broke")
        assert asked == list(zip(ORDER, "aaaaab", strict=True))[: failing + 1]
        if name != "in_hook.1":
            assert (run.stage, run.node["last_move"]["check"]) == ("a", name)
            assert run.node["exits"][0]["attempts"] == failing + 1
    assert (run.stage, run.paused_for) == ("b", "worker")
    assert [result["passed"] for result in run.node["in_hook_results"]] == [False]
    assert run.goto("z").status == "completed"


def test_the_worker_sees_one_phase_and_cannot_overrule_its_run(shared):
    run, worker = begin(shared, "order", context={"topic": "tea"}), shared.client("worker", rights=[])
    assert run.node["prompt"] == "First tea."
    seen = json.dumps([worker.get(run.run_id), list(worker.events(run.run_id)), worker.request("GET", "/workflows")])
    assert not any(text in seen for text in ("Second phase", "Secret gate", '"six"', "Last phase"))
    with refused(403):
        worker.request("GET", f"/runs/{run.run_id}/graph")
    with refused(409, "no_such_edge", "leads to b$"):
        worker.goto(run.run_id, "z")
    for client, code in ((worker, "forbidden"), (shared.client("worker"), "own_run")):
        with refused(403, code):
            client.edit_state(run.run_id, {"topic": "none"})
        with refused(403, code):
            client.goto(run.run_id, "b", force=True)
    with refused(403, "own_run"):
        shared.client("worker").fork(run.run_id, 1, state={"topic": "none"})
    with refused(403, "not_the_worker"):
        shared.client("operator").goto(run.run_id, "b")
    with refused(409, "proof_would_break"):
        run.goto("b", force=True)
    assert run.wait().seq == 2
    assert worker.goto(run.run_id, "b")["node"]["move"]["to"] == "b"


def test_a_forced_goto_runs_no_check_and_passes_no_gate(shared):
    run = begin(shared, "sign").goto("sent").goto("rework", force=True)
    assert (run.stage, run.pending_approvals, checked(run)) == ("rework", [], [])
    assert shared.time.load(run.goto("draft").run_id).passed == ["rework:draft"]


def test_verified_evidence_cannot_be_met_by_a_report(shared):
    run, worker = begin(shared, "gate", context={"ci": "true"}), shared.client("worker")
    with refused(422, "invalid_checks", "evidence is reported"):
        run.add_checks(MINE)
    with refused(422, "invalid_checks", "only this node's read tools: echo"):
        run.add_checks({"type": "tool", "name": "pay"})
    run.goto("paying")
    with refused(409, "not_awaited"):
        worker.report(run.run_id, run.facts("check_began")[0]["ask"], passed=True)
    assert (run.stage, checked(run)) == ("check", [("before_transfer.1", "verified", False)])  # "true" is not true

    run.edit_state({"ci": True}).goto("paying")
    assert (run.status, checked(run)[1:]) == (
        "completed",
        [("before_transfer.1", "verified", True), ("in_hook.1", "verified", True)],
    )
    assert [call["to"] for call in shared.calls("pay")] == ["shop true"]
    assert run.model_requests == []


def test_a_tool_check_passes_policy(shared):
    run = begin(shared, "gate", context={"ci": "forbidden"}).goto("paying")
    assert (run.status, run.error["code"], shared.calls("echo")) == ("rejected", "policy_rejected", [])


def test_spent_attempts_fail_the_run_and_a_resume_renews_them(shared):
    run = begin(shared, "gate", moves=["paying", "paying"])
    assert (run.status, run.error["code"]) == ("failed", "max_turns")
    assert "state.ci is not set" in run.error["message"]
    assert run.edit_state({"ci": True}).resume().node["exits"][0]["attempts"] == 0
    assert run.goto("paying").status == "completed"


def test_a_last_hook_that_fails_fails_the_run_and_is_due_again_on_resume(shared):
    tools = {"pay": {"error": "no funds", "times": 1}}
    run = begin(shared, "gate", context={"ci": True}, moves=["paying"], tools=tools)
    assert (run.status, run.stage) == ("failed", "paying")
    assert "no funds" in run.error["message"]
    assert run.resume().status == "completed"
    with refused(409, "effect_would_repeat"):
        run.fork(2)
    assert len(shared.calls("pay")) == 2


def test_a_hook_with_effects_is_never_repeated(shared):
    run = begin(shared, "gate", context={"ci": True}, moves=["paying"], tools={"pay": {"crash": "after"}})
    assert run.paused_for == "outcome_unknown"
    assert (run.resolve(True).status, len(shared.calls("pay"))) == ("completed", 1)


@pytest.mark.parametrize("fault", ["before", "after", "lost_reply"])
def test_a_move_survives_a_fault_at_each_of_policys_writes(shared, fault):
    run = begin(shared, "gate", context={"ci": True})
    shared.faults.reset()
    for nth in range(1, 9, 2 if fault == "before" else 1):
        shared.faults.inject(fault, Point("policy", "PutItem journal", nth))
    assert run.goto("paying").status == "completed"
    assert len(shared.faults.fired) >= 4
    assert (len(shared.calls("echo")), len(shared.calls("pay")), len(checked(run))) == (1, 1, 2)


def test_a_manual_check_is_in_the_inbox_and_needs_someone_else(shared):
    run, worker = begin(shared, "sign").goto("sent", note=f"Paid by {CARD}"), shared.client("worker")
    (approval,) = [each for each in shared.client("boss").approvals() if each["run_id"] == run.run_id]
    assert (approval["name"], approval["reason"], approval["args"]["to"]) == ("manual", "Send it?", "sent")
    assert approval["args"]["note"].startswith("Paid by <VAULT:")
    with refused(403, "self_approval"):
        run.approve(by="worker")
    with refused(403, "not_yours_to_report"):
        worker.report(run.run_id, approval["call_id"], passed=True)

    run.deny(comment="typo")
    assert (run.stage, run.paused_for) == ("draft", "worker")
    assert run.node["last_move"]["reason"].endswith("denied: typo")
    assert run.goto("sent").approve(by="boss").status == "completed"
    assert (checked(run), run.tool_results) == ([("condition.1", "human", False), ("condition.1", "human", True)], [])


def test_a_sign_off_can_need_a_quorum_and_a_denial_can_have_an_edge(shared):
    run = begin(shared, "strict", moves=["yes"])
    with refused(403, "not_in_group"):
        run.approve(groups=["sales"])
    assert run.approve().pending_approvals[0]["votes"] == 1
    assert (run.deny().status, run.stage) == ("rejected", "no")


def test_abandoned_and_expired_sign_offs_count_as_attempts_until_the_repair_edge(shared):
    run = begin(shared, "sign").goto("sent")
    approval = run.pending_approvals[0]["approval_id"]
    with refused(409, "move_under_way"):
        run.goto("rework")
    shared.client("worker").abandon(run.run_id)
    with refused(409, "approval_closed"):
        shared.client("boss").approve(approval)
    assert shared.client("boss").outcome(approval)["text"] == "This request was withdrawn before it was decided."
    assert run.wait().goto("sent").expire().stage == "draft"
    assert run.goto("sent").deny().stage == "rework"
    assert [way["attempts"] for way in run.goto("draft").node["exits"]] == [0, 0]


def test_a_failure_that_does_not_block_is_recorded_and_a_claim_is_asked_for(shared):
    run = begin(shared, "sign").goto("rework", confirm=False).report(False, f"saw {CARD}")
    assert run.node["awaiting"]["items"] == ["Agreed"]
    assert run.report(True).stage == "rework"
    assert checked(run) == [("condition.1", "reported", False), ("condition.2", "claimed", True)]
    assert CARD not in json.dumps(run.ledger)


def test_added_checks_only_add_and_end_with_the_visit(shared):
    run = begin(shared, "own")
    with refused(422, "invalid_checks", "basis"):
        run.add_checks(MINE)
    with refused(422, "invalid_checks", "takes no llm_review"):
        run.add_checks({"type": "llm_review", "prompt": "x"}, basis="the diff")
    with refused(422, "invalid_checks", "personal data"):
        run.add_checks({"type": "command", "run": f"grep '{CARD}' log"}, basis="the diff")
    with refused(422, "invalid_request", "evidence"):
        run.add_checks({**MINE, "evidence": "verified"})
    run.add_checks({**MINE, "blocking": False}, basis="the diff")
    with refused(409, "checks_required"):
        run.goto("z")
    run.add_checks("It builds").add_checks("It builds")
    assert [check["id"] for check in run.node["exits"][0]["checks"]] == ["dynamic.1", "dynamic.2"]
    run.goto("a").report(True)
    assert (run.node["visit"], run.node["exits"][0]["checks"], run.node["dynamic"]["missing"]) == (2, [], 1)


def test_two_simultaneous_moves_or_reports_have_one_winner(shared):
    run, worker = begin(shared, "sign"), shared.client("worker")
    assert len(winners(race(*[lambda: worker.goto(run.run_id, "rework", confirm=True)] * 3))) == 1
    ask = run.wait().node["awaiting"]["ask"]
    assert len(winners(race(*[lambda: worker.report(run.run_id, ask, passed=True)] * 3))) == 1
    assert (run.wait().path, len(run.facts("move_requested"))) == (["draft", "rework"], 1)
    with refused(409, "moved_on"):
        worker.goto(run.run_id, "draft", at="draft")


def test_the_wait_for_the_worker_is_bounded_and_can_be_resumed(shared):
    run = begin(shared, "order").goto("b").report(True).expire()
    assert (run.status, run.error["code"]) == ("failed", "timeout")
    run.resume()
    assert (run.paused_for, run.node["move"]) == ("worker", None)
    assert run.goto("b").node["awaiting"]["id"] == "before_transfer.1"


def test_a_pause_and_a_breakpoint_are_not_the_workers_to_lift(shared):
    run, worker = begin(shared, "sign", breakpoints=["rework"]), shared.client("worker", rights=[])
    with refused(409, "not_resumable"):
        run.resume()
    run.goto("rework")
    ask = run.node["awaiting"]["ask"]
    shared.client("operator").pause(run.run_id)
    assert run.wait().paused_for == "request"
    with refused(409, "not_workers_turn"):
        worker.report(run.run_id, ask, passed=True)
    with refused(403):
        worker.resume(run.run_id)
    assert (run.resume().report(True).paused_for, run.stage) == ("breakpoint", "rework")
    with refused(409, "not_workers_turn"):
        run.goto("draft")
    assert run.resume().goto("draft").stage == "draft"


def test_a_fork_inherits_no_sign_off_and_a_cancelled_run_takes_no_move(shared):
    run = begin(shared, "sign", moves=["sent"], approvals=["approve"])
    fork = run.fork(run.facts("vote")[0]["seq"])
    assert (fork.stage, fork.paused_for, fork.node["move"]) == ("draft", "worker", None)
    assert fork.goto("sent").paused_for == "approval"
    assert (fork.cancel().status, fork.pending_approvals) == ("cancelled", [])
    with refused(409, "run_ended"):
        fork.goto("sent")


def test_a_report_that_grows_when_tokenised_keeps_its_end(shared):
    run = shared.run({"workflow": "order"})
    run.goto("b").report(False, "exit code 1\n" + "card 4111111111111111\n" * 180 + "the cause")
    (detail,) = [fact["detail"] for fact in run.facts("checked")]
    assert detail.startswith("exit code 1\n...")
    assert detail.endswith("the cause")

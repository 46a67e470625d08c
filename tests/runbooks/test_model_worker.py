"""A model as the worker, and as a reviewer."""

import pytest

from stepward.kinds.runbook.verdicts import objection
from support.projects import call, script, turn

CLAIMS = {
    "sentence": "condition: The tests pass.",
    "unasked": "condition: {type: checklist, items: [The tests pass.], confirmation: none}",
    "optional": "condition: {type: checklist, items: [The tests pass.], blocking: false}",
    "notice": "hook: {type: message, text: The tests pass., blocking: true}",
}
PROJECT = {
    "files": {
        "state_machines/auto.yaml": """
            initial: find
            proofs: ["find:settle -> [pay]"]
            nodes:
              find:
                prompt: Find {state.what}.
                in_hook: {type: message, text: Be brief.}
                tools: [look]
                max_turns: 4
                before_transfer: The key was read
              settle: {prompt: Pay the bill., tools: [pay], on_max_turns: stop}
              tell: {prompt: Tell the user., worker: model}
              stop: {ending: rejected}
            edges:
              - {from: find, to: settle, condition: {type: llm_review, prompt: "Is it found?"}}
              - {from: find, to: stop}
              - {from: settle, to: tell}
        """,
        **{
            f"state_machines/{name}.yaml": f"""
                initial: a
                nodes: {{a: {{prompt: Work, tools: [look]}}, b: Done}}
                edges: [{{from: a, to: b, {gate}}}]
            """
            for name, gate in CLAIMS.items()
        },
        "state_machines/review.yaml": """
            initial: a
            nodes: {a: Write., b: , c: }
            edges:
              - {from: a, to: b, condition: {type: llm_review, prompt: "Good?"}}
              - {from: a, to: c, condition: {type: llm_review, prompt: "Good?", accept_contains: SHIP}}
        """,
    }
}
SETTLE = call("transfer_to_settle", note="It is 5.")


def test_the_model_works_asks_for_an_edge_and_is_told_why_it_was_blocked(shared):
    turns = [
        turn(call("look"), SETTLE),
        "FAIL\nno proof",
        SETTLE,
        "PASS",
        call("pay", amount="5"),
        "Paid.",
        "All done.",
    ]
    run = shared.run(script(*turns, workflow="auto", context={"what": "the bill"}))
    assert (run.status, run.result, run.path) == ("completed", "All done.", ["find", "settle", "tell"])
    assert [result["name"] for result in run.tool_results] == ["look", "pay"]

    first, review, retry = run.model_requests[:3]
    assert first.system == "Find the bill.\n\nBe brief."
    assert [tool.name for tool in first.tools] == ["look", "transfer_to_settle", "transfer_to_stop"]
    assert "The key was read" in first.tools[1].description
    assert "Pay the bill" not in repr(first)
    assert (review.tools, len(review.messages)) == ((), 1)
    assert "It is 5." in review.messages[0].text
    assert "no proof" in retry.messages[-1].text


def test_an_answer_takes_no_edge_and_turns_are_bounded(shared):
    run = shared.run(script(*["I am done."] * 4, workflow="auto"))
    assert (run.status, run.error["code"], run.path) == ("failed", "max_turns", ["find"])
    assert "transfer_to_settle" in run.model_requests[1].messages[-1].text


def test_the_model_cannot_call_a_later_nodes_tool(shared):
    run = shared.run(script(turn(SETTLE, call("pay", amount="5")), workflow="auto"))
    assert (run.error["code"], run.path, shared.calls("pay")) == ("violation", ["find"], [])


@pytest.mark.parametrize(
    ("target", "reply", "passes"),
    [
        ("b", {"text": "**PASS**\nIt is fine."}, True),
        ("b", {"text": "FAIL\nIt would PASS with a test."}, False),
        ("b", {"text": "Pass rates are too low."}, False),
        ("b", {"text": "PASS", "stop": "cut"}, False),
        ("b", {"text": "PASS", "errors": ["denied"]}, False),
        ("b", {"text": "PASS", "errors": ["throttle"]}, True),
        ("b", {"text": "PASS", "errors": ["throttle"] * 10}, False),
        ("c", {"text": "SHIP\nIt is fine."}, True),
        ("c", {"text": "Do not SHIP"}, False),
        ("c", {"text": "PASS"}, False),
    ],
)
def test_only_a_clear_verdict_passes_a_review(shared, target, reply, passes):
    run = shared.run({"workflow": "review", "moves": [target], "model": [reply]})
    assert [(fact["evidence"], fact["passed"]) for fact in run.facts("checked")] == [("judged", passes)]
    assert (run.stage, run.status) == ((target, "completed") if passes else ("a", "paused"))


@pytest.mark.parametrize("workflow", CLAIMS)
def test_only_a_transfer_confirms_a_checklist(shared, workflow):
    run = shared.run(script("I could not do it. The tests do NOT pass.", call("transfer_to_b"), workflow=workflow))
    assert "transfer_to_b" in run.model_requests[1].messages[-1].text
    assert [fact["note"] for fact in run.facts("move_requested")] == [""]
    assert run.path == ["a", "b"]


@pytest.mark.parametrize("word", ["APPROVED", "PASS"])
@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        ("{}", True),
        ("\n## **{}**\r\nIt is fine.", True),
        ("**Verdict:** {}.", True),
        ("{}: the tests cover it", True),
        ("{} - no issues found", True),
        ("NOT {}", False),
        ("UN{}", False),
        ("FAIL. This cannot be {}", False),
        ("This cannot be\n{}", False),
        ("It is far from {}", False),
        ("{}? No.", False),
        ("{}: false", False),
        ("{}, if you add a test", False),
        ("{}-through is broken", False),
        ("{}_WITH_CHANGES", False),
        ("{}\nOn reflection:\nFAIL", False),
    ],
)
def test_a_marker_counts_only_as_a_verdict(word, reply, passes):
    check = {} if word == "PASS" else {"accept_contains": word}
    assert (objection(check, reply.format(word)) is None) == passes


def test_a_pattern_is_searched_for_but_a_refusal_overrules_it():
    replies = ("It is APPROVED", "NOT APPROVED", "UNAPPROVED", "It can't be APPROVED", "FAIL\nAPPROVED needs a test")
    assert [reply for reply in replies if not objection({"accept_regex": "APPROVED"}, reply)] == ["It is APPROVED"]


def test_a_marker_may_come_last_or_be_a_refusal():
    assert objection({"accept_contains": "REJECTED"}, "I read it.\nREJECTED") is None

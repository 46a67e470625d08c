"""Carrying out what a stage's code proposes, and what follows from any stage's answer."""

from typing import Any, assert_never

from stepward.definition.graph import Edge
from stepward.engine.step import Route, Step
from stepward.journal.proposals import CodeProposal, Exiting, Progress, Request


def accept(step: Step, proposal: CodeProposal) -> Route | None:
    step.add({"type": "accepted"})
    _keep_progress(step, proposal)
    match proposal["kind"]:
        case "request":
            return _request(step, proposal["request"].copy(), proposal.get("turns", 1))
        case "settled":
            step.add({"type": "fulfilled", "result": proposal["value"]})
            return _finish(step, proposal["value"])
        case "diverged":
            return step.end("failed", "replay_diverged", proposal["message"])
        case "fallback":
            return step.fall_back(proposal["edge"], proposal["message"])
        case "exit":
            return _exit(step, proposal)
        case _:
            assert_never(proposal)


def _keep_progress(step: Step, progress: Progress) -> None:
    if "heard" in progress:
        step.add({"type": "heard", "text": progress["heard"]})
    said = [note["value"] for note in progress.get("notes", []) if note["kind"] == "say"]
    for text in said + progress.get("say", []):
        step.add({"type": "said", "text": text})
    if "state" in progress:
        step.add({"type": "state_set", "state": progress["state"]})
    if "slots" in progress:
        step.add({"type": "slots_set", "slots": progress["slots"], "missing": progress.get("missing", [])})


def _exit(step: Step, proposal: Exiting) -> Route:
    value = proposal["value"]
    match way := proposal["exit"]:
        case "to" | "digress":
            return step.move(Edge(way, value))
        case "pop":
            return step.pop()
        case "completed":
            return step.end(way, result=value)
        case _:
            return step.end(way, way, value)


def _request(step: Step, request: Request, turns: int) -> Route | None:
    if step.lane.turns + turns > step.stage.max_turns:
        return step.fall_back("on_max_turns", f"stage {step.lane.key!r} used its {step.stage.max_turns} turns")
    calls = step.named(request.pop("calls")) if request["kind"] == "calls" else []
    if request["kind"] == "sleep":
        request["until"] = step.now + request["seconds"]
    if request["kind"] == "ask":
        step.add({"type": "said", "text": request.pop("question")})
    step.add({"type": "requested", "request": request, "turns": turns, "calls": calls})
    return None


def settle(step: Step, value: Any) -> Route | None:
    """Reduce and save an answer. The stage Lambda does it where that takes the user's code."""
    stage = step.stage
    if step.graph.settles_in_code(stage):
        step.add({"type": "requested", "request": {"kind": "settle", "value": value}})
        return None
    if stage.save_as:
        step.add({"type": "state_set", "state": {**step.run.state, stage.save_as: value}})
    return _finish(step, value)


def _finish(step: Step, value: Any) -> Route | None:
    if step.branch:
        return step.on("").kind.branch_answered(step, value)
    return step.pop() if step.run.stack else step.kind.answered(step, value)

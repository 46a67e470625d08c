"""Judging what a model or a stage body proposes, other than calls: answers, requests and exits."""

import json
import re
from typing import Any

from stepward import limits
from stepward.definition.graph import HANDOFF_PREFIX, Edge
from stepward.engine.judge import Judge
from stepward.engine.step import Step
from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.kinds.runbook import moves

MAX_STRIKES = 3

_FENCE = re.compile(r"\s*```[A-Za-z_]*\s*(\{.*\})\s*```\s*", re.DOTALL)
_STOPS = {"cut": "the reply was cut off by the token limit", "malformed": "the reply was malformed"}


def judge_proposal(step: Step, judge: Judge, proposal: Json) -> str | None:
    if proposal["kind"] == "response":
        return _response(step, judge, proposal)
    step.add("accepted")
    if "heard" in proposal:
        step.add("heard", text=proposal["heard"])
    for note in proposal.get("notes", []):
        if note["kind"] == "say":
            step.add("said", text=note["value"])
    for text in proposal.get("say", []):
        step.add("said", text=text)
    if "state" in proposal:
        step.add("state_set", state=proposal["state"])
    if "slots" in proposal:
        step.add("slots_set", slots=proposal["slots"], missing=proposal.get("missing", []))
    match proposal["kind"]:
        case "request":
            return _request(step, dict(proposal["request"]), proposal.get("turns", 1))
        case "settled":
            step.add("fulfilled", result=proposal["value"])
            return finish(step, proposal["value"])
        case "diverged":
            return step.end("failed", "replay_diverged", proposal["message"])
        case "fallback":
            return step.fall_back(proposal["edge"], proposal["message"], proposal.get("code", ""))
        case _:
            return _exit(step, proposal["exit"], proposal["value"])


def _exit(step: Step, kind: str, value: Any) -> str:
    if kind in ("to", "digress"):
        return step.move(Edge(kind, value))
    if kind == "pop":
        return step.pop()
    return step.end(kind, result=value) if kind == "completed" else step.end(kind, kind, value)


def _request(step: Step, request: Json, turns: int) -> str | None:
    if step.lane.turns + turns > step.stage.max_turns:
        return step.fall_back("on_max_turns", f"stage {step.lane.key!r} used its {step.stage.max_turns} turns")
    calls = step.named(request.pop("calls", []))
    if request["kind"] == "sleep":
        request["until"] = step.now + request["seconds"]
    if request["kind"] == "ask":
        step.add("said", text=request.pop("question"))
    step.add("requested", request=request, turns=turns, calls=calls)
    return None


def _response(step: Step, judge: Judge, response: Json) -> str | None:
    lane, stage, text = step.lane, step.stage, response["text"]
    if stage.budget_tokens is not None and step.spent("tokens") > stage.budget_tokens:
        return step.fall_back("on_budget", f"stage {lane.key!r} may use {stage.budget_tokens} tokens")
    problem, value = _STOPS.get(response["stop"]), text
    if len(lane.calls) > limits.CALLS_IN_BATCH:
        problem = f"a turn may make {limits.CALLS_IN_BATCH} calls at most"
    if not problem and not lane.calls:
        problem, value = _read_answer(step, judge, text)
    if problem:
        return _unusable(step, problem)
    step.add("accepted")
    if lane.calls:
        return None
    if lane.pending:
        step.add("fulfilled", result=text)
        return None
    if not step.branch:
        step.add("answered", text=text)
    return settle(step, value)


def _read_answer(step: Step, judge: Judge, text: str) -> tuple[str | None, Any]:
    if not text.strip():
        return "the reply was empty", None
    if step.lane.pending:
        return None, text
    if _names_a_tool(step, text):
        return "the reply described a tool call as text; call the tool itself", None
    if step.lane.key not in step.manifest.outputs:
        return None, text
    try:
        return None, judge.shape(step.manifest, "outputs", step.lane.key).value(text).data
    except InvalidValue as error:
        return f"the answer does not fit the required JSON Schema: {error}", None


def _names_a_tool(step: Step, text: str) -> bool:
    """Whether the reply is only a JSON object that spells out a call of an offered tool."""
    fenced = _FENCE.fullmatch(text)
    if not fenced and step.lane.key in step.manifest.outputs:
        return False
    try:
        data = json.loads(fenced[1] if fenced else text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(data, dict):
        return False
    inner = data["function"] if isinstance(data.get("function"), dict) else data
    offered = [*step.stage.tools, *(HANDOFF_PREFIX + target for target in step.stage.targets("handoff"))]
    return any(inner.get(key) in offered for key in ("name", "tool", "tool_name", "function", "action"))


def _unusable(step: Step, problem: str) -> str | None:
    """Tell the model what was wrong and ask again, a few times."""
    calls = step.lane.calls_in("proposed")
    again = "" if calls or step.lane.pending else f"That could not be used: {problem}. Try again."
    step.add("accepted", unusable=problem, ask_again=again)
    for call in calls:
        step.result(call, "error", {"error": f"not run: {problem}"})
    if step.lane.strikes >= MAX_STRIKES:
        return step.fall_back("on_error", f"the model gave {MAX_STRIKES} unusable replies in a row; last, {problem}")
    return None


def settle(step: Step, value: Any) -> str | None:
    """Reduce and save an answer. The stage Lambda does it where that takes the user's code."""
    stage = step.stage
    if stage.has_reducer or (stage.save_as and step.graph.has_state and not step.branch):
        step.add("requested", request={"kind": "settle", "value": value})
        return None
    if stage.save_as and not step.branch:
        step.add("state_set", state={**step.run.state, stage.save_as: value})
    return finish(step, value)


def finish(step: Step, value: Any) -> str | None:
    if step.branch:
        step.add("branch_ended", outcome={"value": value})
        return "joined"
    if step.run.stack:
        return step.pop()
    if step.stage.chat:
        step.add("requested", request={"kind": "ask", "idle": True, "value": value})
        return None
    return go_on(step, value)


def go_on(step: Step, value: Any) -> str | None:
    if step.stage.kind == "node":
        return moves.answered(step, value)
    edge = step.stage.edge("to")
    return step.move(edge) if edge else step.end("completed", result=value)

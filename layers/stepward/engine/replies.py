"""Judging a model's reply, other than its calls: whether it is whole, and whether it is an answer."""

from typing import Any

from stepward import limits
from stepward.definition.graph import HANDOFF_PREFIX
from stepward.engine.judge import Judge
from stepward.engine.proposals import settle
from stepward.engine.step import Route, Step
from stepward.errors import InvalidValue
from stepward.journal.proposals import Reply
from stepward.models.habits import spells_a_call

MAX_STRIKES = 3

_STOPS = {"cut": "the reply was cut off by the token limit", "malformed": "the reply was malformed"}


def judge_reply(step: Step, judge: Judge, reply: Reply) -> Route | None:
    lane, stage, text = step.lane, step.stage, reply["text"]
    if stage.budget_tokens is not None and step.spent["tokens"] > stage.budget_tokens:
        return step.fall_back("on_budget", f"stage {lane.key!r} may use {stage.budget_tokens} tokens")
    problem, value = _STOPS.get(reply["stop"]), text
    if len(lane.calls) > limits.CALLS_IN_BATCH:
        problem = f"a turn may make {limits.CALLS_IN_BATCH} calls at most"
    if not problem and not lane.calls:
        problem, value = _read_answer(step, judge, text)
    if problem:
        return _unusable(step, problem)
    step.add({"type": "accepted"})
    if lane.calls:
        return None
    if lane.pending:
        step.add({"type": "fulfilled", "result": text})
        return None
    if not step.branch:
        step.add({"type": "answered", "text": text})
    if step.kind.unfinished(step):  # in a chat, the user may have what the model still needs
        step.add({"type": "requested", "request": {"kind": "ask", "idle": True}})
        return None
    return settle(step, value)


def _read_answer(step: Step, judge: Judge, text: str) -> tuple[str | None, Any]:
    if not text.strip():
        return "the reply was empty", None
    if step.lane.pending:
        return None, text
    wants_json = step.lane.key in step.manifest.outputs
    offered = [*step.stage.tools, *(HANDOFF_PREFIX + target for target in step.stage.targets("handoff"))]
    if spells_a_call(text, offered, wants_json=wants_json):
        return "the reply described a tool call as text; call the tool itself", None
    if not step.stage.chat and (problem := step.kind.unfinished(step)):
        return problem, None
    if not wants_json:
        return None, text
    try:
        return None, judge.shape(step.manifest, "outputs", step.lane.key).value(text).data
    except InvalidValue as error:
        return f"the answer does not fit the required JSON Schema: {error}", None


def _unusable(step: Step, problem: str) -> Route | None:
    """Tell the model what was wrong and ask again, a few times."""
    calls = step.lane.calls_in("proposed")
    again = "" if calls or step.lane.pending else f"That could not be used: {problem}. Try again."
    step.add({"type": "accepted", "unusable": problem, "ask_again": again})
    for call in calls:
        step.result(call, "error", {"error": f"not run: {problem}"})
    if step.lane.strikes >= MAX_STRIKES:
        return step.fall_back("on_error", f"the model gave {MAX_STRIKES} unusable replies in a row; last, {problem}")
    return None

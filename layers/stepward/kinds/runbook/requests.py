"""The worker's side of a node. As in `engine.operators`, each function adds facts or raises `Refusal`."""

from typing import Any

from stepward.definition.nodes import Check
from stepward.engine.operators import require_open
from stepward.engine.step import Step
from stepward.errors import BadInput, Conflict, Forbidden
from stepward.formats import dumps
from stepward.kinds.runbook import moves, nodes
from stepward.kinds.runbook.nodes import node_of
from stepward.values.hints import did_you_mean

MAX_DYNAMIC_CHECKS = 50
MAX_DYNAMIC_BYTES = 64 * 1024


def ask_to_move(step: Step, target: str, note: str, *, confirmed: bool) -> None:
    node, stage = node_of(step.stage), step.lane.stage
    require_open(step.run)
    if target not in node["exits"]:  # the hint names no node but this one's neighbours
        hint = did_you_mean(target, node["exits"])
        exits = ", ".join(node["exits"]) or "nowhere"
        raise Conflict("no_such_edge", f"{stage!r} has no edge to {target[:80]!r}; it leads to {exits}{hint}")
    _require_idle(step)
    if missing := nodes.missing_dynamic(node, step.lane.memo):
        raise Conflict("checks_required", f"{stage!r} needs {missing} more blocking check(s) of your own: add them")
    moves.request(step, target, note, confirmed=confirmed)


def report(step: Step, ask: str, passed: bool, detail: str) -> None:
    """Only for the check that is waited for, and only if the worker is who runs it."""
    require_open(step.run)
    check, running = nodes.due(step.stage, step.lane), step.lane.memo.get("running")
    if check is None or running is None or running["ask"] != ask:
        raise Conflict("not_awaited", f"no report on {ask[:80]!r} is awaited; {step.run.standing}")
    if nodes.evidence(check) not in ("reported", "claimed"):
        raise Forbidden("not_yours_to_report", f"{check['id']} needs {nodes.evidence(check)} evidence, not a report")
    _require_turn(step)
    if len(detail) > nodes.DETAIL_CHARS:  # tokens are longer than what they replace, and the end matters most
        headline = detail.partition("\n")[0][:200]
        detail = f"{headline}\n...\n{detail[len(headline) + 5 - nodes.DETAIL_CHARS :]}"
    moves.record(step, check, passed, detail)


def abandon(step: Step) -> None:
    """Fail the check that a move waits for, so that policy blocks the move as it would any other."""
    require_open(step.run)
    check = nodes.due(step.stage, step.lane)
    if check is None or "move" not in step.lane.memo:
        raise Conflict("no_move", f"no move is under way; {step.run.standing}")
    if check["type"] != "manual" or not step.run.open_approvals():
        _require_turn(step)
    moves.record(step, {**check, "blocking": True}, False, "the worker abandoned the move")


def add_checks(step: Step, checks: list[Check], basis: Any) -> None:
    """Checks can only be added. One that is there already is skipped, so that a retry changes nothing."""
    node, memo = node_of(step.stage), step.lane.memo
    require_open(step.run)
    if "dynamic" not in node:
        raise Conflict("no_dynamic_checks", f"{step.lane.stage!r} has no dynamic_before_transfer")
    _require_idle(step)
    if node["dynamic"]["require_basis"] and not (basis or memo.get("basis")):
        raise BadInput("invalid_checks", "basis: this node needs one, saying what the checks are based on")
    kept = list(memo.get("dynamic", []))
    for index, check in enumerate(checks):
        if problem := _unfit(step, check):
            raise BadInput("invalid_checks", f"checks.{index}: {problem}")
        kept += [] if check in kept else [check]
    if len(kept) > MAX_DYNAMIC_CHECKS or len(dumps([kept, basis]).encode()) > MAX_DYNAMIC_BYTES:
        limit = f"{MAX_DYNAMIC_CHECKS} checks and {MAX_DYNAMIC_BYTES} bytes"
        raise BadInput("invalid_checks", f"checks: a visit may add {limit} at most")
    if fresh := kept[len(memo.get("dynamic", [])) :]:
        step.add({"type": "checks_added", "checks": fresh, "basis": basis})


def _unfit(step: Step, check: Check) -> str | None:
    node = node_of(step.stage)
    rules, least = node["dynamic"], node.get("min_evidence")
    if check["type"] not in rules["allow_types"]:
        return f"this node takes no {check['type']} check, only {', '.join(rules['allow_types'])}"
    if rules["require_reason"] and "reason" not in check:
        return "this node needs a `reason` for each check"
    if check["blocking"] and nodes.is_below(check, least):
        return f"its evidence is {nodes.evidence(check)}, and this node's min_evidence is {least}"
    if "accept_regex" in check and "run" not in check:
        return "a worker's accept_regex is not run in the cloud; use accept_contains"
    readers = [name for name in step.stage.tools if step.graph.tool(name).effect == "read"]
    if check["type"] == "tool" and check["name"] not in readers:
        return f"a check may call only this node's read tools: {', '.join(readers) or 'it has none'}"
    return None


def _require_turn(step: Step) -> None:
    run, wait = step.run, step.lane.wait
    if run.paused_for != "worker" or run.paused_by or run.goto or not wait:
        state = "the run has been paused" if run.paused_by else run.standing
        raise Conflict("not_workers_turn", f"{state}, and takes this only when paused for worker")
    if step.now >= wait["until"]:
        raise Conflict("expired", "the worker's time at this node has run out")


def _require_idle(step: Step) -> None:
    if move := step.lane.memo.get("move"):
        raise Conflict("move_under_way", f"a move to {move['to']!r} is under way: finish it, or abandon it")
    _require_turn(step)
    if check := nodes.due(step.stage, step.lane):
        raise Conflict("hook_due", f"{check['id']} of {step.lane.stage!r} waits for your report first")

"""Logs and metrics, made from each committed record. Only names, ids and numbers: never a run's text."""

import json
import sys
import traceback
from functools import cache
from typing import TYPE_CHECKING, Any, assert_never, cast

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics

if TYPE_CHECKING:  # a tool's Lambda logs too, and has no other use for these
    from stepward.journal.facts import Fact
    from stepward.journal.state import Run

NAMESPACE = "Stepward"

#: Every metric, with its unit. The dimensions are `service` and `workflow`, and at times `model`.
METRICS = {
    **dict.fromkeys(("RunsStarted", "RunsCompleted", "RunsFailed", "RunsRejected", "RunsCancelled"), "Count"),
    **dict.fromkeys(("ModelLatency", "ToolLatency"), "Milliseconds"),
    **dict.fromkeys(("InputTokens", "OutputTokens", "ModelThrottles", "ToolErrors", "Faults", "HookErrors"), "Count"),
    **dict.fromkeys(("PolicyAllowed", "PolicyInterrupted", "PolicyBlocked", "PolicyInvalid"), "Count"),
    **dict.fromkeys(("ApprovalsRequested", "ApprovalsWaiting", "UnknownOutcomes"), "Count"),
    "SweepFailures": "Count",  # by `service` alone, since its run's workflow may have left the stack
}
_DECISIONS = {"allow": "PolicyAllowed", "invalid": "PolicyInvalid"}
_DECISIONS |= dict.fromkeys(("interrupt", "confirm"), "PolicyInterrupted")


class _Stdout:
    """Whatever `sys.stdout` is at the time of writing."""

    def write(self, text: str) -> None:
        sys.stdout.write(text)

    def flush(self) -> None:
        sys.stdout.flush()


@cache
def _logger(service: str) -> Logger:
    logger = Logger(service=service, stream=cast(Any, _Stdout()))
    logger.remove_keys(["location"])
    return logger


def log(service: str, event: str, run_id: str, **fields: Any) -> None:
    _logger(service).info(event, extra={"event": event, "run_id": run_id, **fields})


def log_exception(service: str, event: str, run_id: str, error: BaseException) -> None:
    """The exception's class and where it was raised. Its message may hold anything, so it is left out."""
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-6:]]
    code = getattr(error, "response", None)
    aws = {"aws_error": code.get("Error", {}).get("Code")} if isinstance(code, dict) else {}
    _logger(service).error(
        event, extra={"event": event, "run_id": run_id, "error": type(error).__name__, "at": frames, **aws}
    )


def measure(service: str, workflow: str, values: list[tuple[str, float]], run_id: str = "", model: str = "") -> None:
    metrics = EphemeralMetrics(namespace=NAMESPACE, service=service)
    if workflow:
        metrics.add_dimension("workflow", workflow)
    if model:
        metrics.add_dimension("model", model)
    if run_id:
        metrics.add_metadata("run_id", run_id)
    for name, value in values:
        metrics.add_metric(name, METRICS[name], value)
    if metrics.metric_set:  # Powertools has flushed already if a metric reached 100 values
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")


def record(service: str, run: "Run", stage: str, facts: "list[Fact]") -> None:
    where = {"workflow": run.workflow, "stage": stage, "seq": run.seq}
    values: list[tuple[str, float]] = []
    for fact in facts:
        if not (told := _told(fact)):
            continue
        event, fields, measured = told
        fields |= {"branch": fact["branch"]} if "branch" in fact else {}
        if f"tool:{fact.get('name')}" in run.versions:  # a model may make a name up
            fields["tool"] = fact.get("name")
        if event:
            log(service, event, run.run_id, **where, **{k: v for k, v in fields.items() if v is not None})
        if dropped := fact.get("trimmed"):
            log(service, "history_trimmed", run.run_id, **where, dropped=dropped)
        if fact["type"] == "model_response" and "answered_by" in fact:
            measure(service, run.workflow, list(measured.items()), run.run_id, fact["answered_by"])
        values += measured.items()
    if values:
        measure(service, run.workflow, values, run.run_id)


def _told(fact: "Fact") -> tuple[str, dict[str, object], dict[str, float]] | None:
    """The log's name for a fact, the fields that are safe to show, and its metrics."""
    match fact["type"]:
        case "started" | "forked":
            return "run_started" if fact["type"] == "started" else "", {}, {"RunsStarted": 1}
        case "routed":
            return "transition", {"route": fact["route"]}, {}
        case "model_response":
            used = {"InputTokens": fact["usage"]["input"], "OutputTokens": fact["usage"]["output"]}
            fields = {name: fact.get(name) for name in ("model", "answered_by", "stop", "usage", "ms", "cached")}
            return "model_response", {**fields}, {"ModelLatency": fact["ms"], **used}
        case "decision":
            verdict = {"call_id": fact["call_id"], "decision": fact["decision"], "rules": fact.get("rules")}
            return "policy_decision", {**verdict}, {_DECISIONS.get(fact["decision"], "PolicyBlocked"): 1}
        case "tool_result":
            ran = {"ToolLatency": fact["ms"], "ToolErrors": int(fact["status"] == "error")} if "ms" in fact else {}
            return "tool_result", {"call_id": fact["call_id"], "status": fact["status"], "ms": fact.get("ms")}, {**ran}
        case "outcome_unknown":
            return "outcome_unknown", {"call_id": fact["call_id"]}, {"UnknownOutcomes": 1}
        case "approval_requested":
            return "approval_requested", {"call_id": fact["call_id"]}, {"ApprovalsRequested": 1}
        case "approval_reminder" | "approval_escalated":
            return fact["type"], {"call_id": fact["call_id"]}, {}
        case "signalled":
            return "signal", {"signal": fact["name"]}, {}
        case "vote":
            return "vote", {"call_id": fact["call_id"], "decision": fact["decision"]}, {}
        case "fault":
            return "fault", {"code": fact["code"]}, {"ModelThrottles" if fact.get("unavailable") else "Faults": 1}
        case "ended":
            return "run_ended", {"status": fact["status"]}, {f"Runs{fact['status'].title()}": 1}
        case (
            "began" | "closing" | "inherited" | "restarted" | "acknowledged" | "breakpoints_set" | "pause_requested"
            | "goto_requested" | "resumed" | "revealed" | "erased" | "waiting" | "entered" | "moved" | "state_set"
            | "slots_set" | "branched" | "branch_ended" | "proposed" | "accepted" | "requested" | "fulfilled"
            | "message" | "heard" | "said" | "answered" | "edge_due" | "approval_expired" | "dispatched" | "voided"
            | "move_requested" | "check_began" | "checked" | "entry_failed" | "move_ended" | "checks_added"
            | "confirmation_requested" | "released" | "reserved_again" | "key_freed" | "cancel_requested" | "item_began"
            | "item_answered" | "undo_planned" | "undo_called"
        ):  # fmt: skip
            return None
        case _:
            assert_never(fact)

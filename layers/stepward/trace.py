"""Logs and metrics, made from each committed record. Only names, ids and numbers: never a run's text."""

import json
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from typing import Any, cast

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics

from stepward.formats import Json
from stepward.journal.state import Run

NAMESPACE = "Stepward"

#: Every metric, with its unit. The dimensions are always `service` and `workflow`.
METRICS = {
    **dict.fromkeys(("RunsStarted", "RunsCompleted", "RunsFailed", "RunsRejected", "RunsCancelled"), "Count"),
    **dict.fromkeys(("ModelLatency", "ToolLatency"), "Milliseconds"),
    **dict.fromkeys(("InputTokens", "OutputTokens", "ModelThrottles", "ToolErrors", "Faults", "HookErrors"), "Count"),
    **dict.fromkeys(("PolicyAllowed", "PolicyInterrupted", "PolicyBlocked", "PolicyInvalid"), "Count"),
    **dict.fromkeys(("ApprovalsRequested", "ApprovalsWaiting", "UnknownOutcomes"), "Count"),
}
_DECISIONS = {"allow": "PolicyAllowed", "interrupt": "PolicyInterrupted", "invalid": "PolicyInvalid"}
_COUNTED = {
    "started": "RunsStarted",
    "forked": "RunsStarted",
    "fault": "Faults",
    "approval_requested": "ApprovalsRequested",
    "outcome_unknown": "UnknownOutcomes",
}
#: For each fact that is logged: the log's name for it, and the fields that are safe to show.
_LOGGED: dict[str, tuple[str, tuple[str, ...]]] = {
    "started": ("run_started", ()),
    "routed": ("transition", ("route",)),
    "model_response": ("model_response", ("model", "stop", "usage", "ms", "cached")),
    "decision": ("policy_decision", ("call_id", "decision", "rules")),
    "tool_result": ("tool_result", ("call_id", "status", "ms")),
    "outcome_unknown": ("outcome_unknown", ("call_id",)),
    "approval_requested": ("approval_requested", ("call_id",)),
    "vote": ("vote", ("call_id", "decision")),
    "fault": ("fault", ("code",)),
    "ended": ("run_ended", ("status",)),
}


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


def measure(service: str, workflow: str, values: list[tuple[str, float]], run_id: str = "") -> None:
    metrics = EphemeralMetrics(namespace=NAMESPACE, service=service)
    metrics.add_dimension("workflow", workflow)
    if run_id:
        metrics.add_metadata("run_id", run_id)
    for name, value in values:
        metrics.add_metric(name, METRICS[name], value)
    if metrics.metric_set:  # Powertools has flushed already if a metric reached 100 values
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")


def record(service: str, run: Run, envelope: Json, facts: list[Json]) -> None:
    where = {"workflow": run.workflow, "stage": envelope["stage"], "seq": envelope["seq"]}
    for fact in facts:
        if fact["type"] not in _LOGGED:
            continue
        event, names = _LOGGED[fact["type"]]
        fields = {name: fact[name] for name in (*names, "branch") if name in fact}
        if "name" in fact and f"tool:{fact['name']}" in run.versions:  # a model may make a name up
            fields["tool"] = fact["name"]
        log(service, event, run.run_id, **where, **fields)
        if fact.get("trimmed"):
            log(service, "history_trimmed", run.run_id, **where, dropped=fact["trimmed"])
    if values := [value for fact in facts for value in _values(fact)]:
        measure(service, run.workflow, values, run.run_id)


def _values(fact: Json) -> Iterator[tuple[str, float]]:
    match fact["type"]:
        case "model_response":
            yield from (("ModelLatency", fact["ms"]), ("InputTokens", fact["usage"]["input"]))
            yield "OutputTokens", fact["usage"]["output"]
        case "tool_result" if "ms" in fact:
            yield from (("ToolLatency", fact["ms"]), ("ToolErrors", int(fact["status"] == "error")))
        case "decision":
            yield _DECISIONS.get(fact["decision"], "PolicyBlocked"), 1
        case "ended":
            yield f"Runs{fact['status'].title()}", 1
        case kind if kind in _COUNTED:
            yield _COUNTED[kind], 1

"""A run as the API shows it."""

from collections.abc import Iterable

from stepward.journal.calls import Call
from stepward.journal.facts import Fact, ResultFact
from stepward.journal.fold import shown_in
from stepward.journal.state import Run
from stepward.ledger import timestamp
from stepward.limits import WINDOW
from stepward.tools import idempotency_key
from stepward.views import responses
from stepward.views.activity import activity_view
from stepward.views.approval import approval_view


def _confirmation_view(call: Call) -> responses.Confirmation:
    asked = call["confirmation"]
    return {
        "confirmation_id": asked["confirmation_id"],
        "call_id": call["id"],
        "name": call["name"],
        "args": call["validated"],
        "question": "\n".join(asked["questions"]),
        "expires_at": timestamp(asked["until"]),
    }


def _in_window(before: int, total: int) -> int:
    """How many of the first `before` entries are among the latest, which are all that an array shows."""
    return max(0, before - max(0, total - WINDOW))


def _result_view(run: Run, fact: ResultFact, messages_before: int) -> responses.ToolResult:
    view = responses.ToolResult(
        call_id=fact["call_id"],
        name=fact["name"],
        args=fact["args"],
        status=fact["status"] if fact["type"] == "tool_result" else "unknown",
        data=fact["data"],
        messages_before=messages_before,
    )
    if fact["type"] == "outcome_unknown":  # one that a fork inherited is its parent's to resolve
        own = any(call["id"] == fact["call_id"] for lane in run.lanes.values() for call in lane.calls_in("unknown"))
        view["idempotency_key"] = idempotency_key(run.run_id, fact["call_id"]) if own else None
        if "tries" in fact:
            view["tries"] = fact["tries"]
    elif fact.get("unstored"):
        view["unstored"] = True
    return view


def run_view(run: Run, facts: Iterable[Fact]) -> responses.Run:
    """`facts` are those of the records in `run.shown`, oldest first."""
    messages, results = list[responses.ChatMessage](), dict[int, responses.ToolResult]()
    remarks = list[responses.Remark]()
    for fact in facts:
        match fact["type"]:
            case "message":
                messages.append({"role": "user", "content": fact["text"]})
                if "files" in fact:
                    messages[-1]["files"] = fact["files"]
            case "said" | "answered":
                messages.append({"role": "assistant", "content": fact["text"]})
            case "model_response" if shown_in(fact):
                remarks.append(
                    {"content": fact["text"], "messages_before": len(messages), "results_before": len(results)}
                )
            case "tool_result" | "outcome_unknown" if not fact.get("handoff"):
                results[fact["n"]] = _result_view(run, fact, len(messages))
    for result in results.values():
        result["messages_before"] = _in_window(result["messages_before"], len(messages))
    for remark in remarks:
        remark["messages_before"] = _in_window(remark["messages_before"], len(messages))
        remark["results_before"] = _in_window(remark["results_before"], len(results))
    view: responses.Run = {
        "run_id": run.run_id,
        "workflow": run.workflow,
        "parent_run_id": run.parent_run_id,
        "principal": run.principal,
        "stage": run.main.stage,
        "created_at": run.created_at,
        "status": run.status,
        "paused_for": run.paused_for,
        "definition": run.definition,
        "messages": messages[-WINDOW:],
        "tool_results": [results[n] for n in sorted(results)][-WINDOW:],
        "remarks": remarks[-WINDOW:],
        "files": run.files,
        "activity": activity_view(run),
        "pending_approvals": [approval_view(run, call) for _, call in run.open_approvals()],
        "state": run.state,
        "slots": run.slots,
        "missing_slots": run.missing_slots,
        "breakpoints": run.breakpoints,
        "result": run.ending["result"] if run.ending else None,
        "tokens": {"input": run.tokens["input"], "output": run.tokens["output"]},
        "error": run.ending["error"] if run.ending else None,
        "versions": run.versions,
        "seq": run.seq,
        "ledger_head": run.head,
    }
    if run.requested:
        view["requested"] = run.requested
    if run.key:
        view["key"] = run.key
    if run.tenant:
        view["tenant"] = run.tenant
    if asked := run.open_confirmation():
        view["pending_confirmation"] = _confirmation_view(asked)
    return view

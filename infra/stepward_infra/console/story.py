"""A stretch of a run's ledger, verified, as the console shows it: its timeline, its path and its cost."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stepward import ledger
from stepward.errors import FormatError
from stepward.formats import Json, View
from stepward.journal.facts import Fact, Routed
from stepward_infra.reports.durations import EXPRESS_GB, Durations, invocations_in
from stepward_infra.reports.prices import MILLION, Prices, priced_as
from stepward_infra.timeline import timeline

#: Records in one answer: a page of the API's.
PAGE = 500
#: Characters of one entry. The state at its record, and `stepward trace --json`, have the whole.
_TEXT = 4000
_TONES = {
    **dict.fromkeys(("allow", "approve", "ok", "completed"), "good"),
    **dict.fromkeys(("interrupt", "approval_requested", "waiting", "outcome_unknown", "invalid"), "wait"),
    **dict.fromkeys(("reject", "violation", "deny", "denied", "error", "fault", "failed", "rejected"), "bad"),
}
#: The routes that cost one more Standard state: Start, Wait, Parallel, or an ending.
_ONE_STATE = ("at", "wait", "branches", "joined", "completed", "failed", "rejected", "cancelled")
#: The history events of the Task and the Choice that run a child.
_CHILD_EVENTS = 8


def story(records: Iterable[View], run_id: str, after: int, head: str, prices: Prices) -> Json:
    """`records` follow the one numbered `after`, whose hash is `head`. Nothing past a broken link is told."""
    good, problem = list[ledger.Record](), None
    try:
        for record in islice(records, PAGE):
            good.append(ledger.check_link(record, run_id, after + 1, head))
            after, head = record["seq"], record["hash"]
    except FormatError as error:
        problem = str(error)
    own = [fact for record in good for fact in ledger.facts_of(record)]
    responses = [fact for fact in own if fact["type"] == "model_response"]
    routes = [fact for fact in own if fact["type"] == "routed"]
    transitions, children = sum(map(_transitions, routes)), sum(map(_opens_child, routes))
    express = {"express_executions": children, "express_gb_seconds": _express_ms(own) / 1000 * EXPRESS_GB}
    return {
        "after": after,
        "head": head,
        "problem": problem,
        "entries": [entry for record in good for entry in _entries(record, prices)],
        "moves": [
            {"from": fact["from"], "to": fact["to"], "edge": fact["edge"]}
            for fact in ledger.flattened(own)
            if fact["type"] == "moved"
        ],
        "totals": {
            "model_ms": sum(fact["ms"] for fact in responses),
            "tool_ms": sum(fact.get("ms", 0) for fact in own if fact["type"] == "tool_result"),
            "token_cost": sum(prices.of_tokens(priced_as(fact), fact["usage"]) for fact in responses),
            "unpriced": sum(priced_as(fact) not in prices.models for fact in responses),
            "transitions": transitions,
            "transition_cost": transitions * prices.transitions / MILLION,
            "express_executions": children,
            "express_cost": prices.of_counts(express) / MILLION,
        },
    }


def _entries(record: ledger.Record, prices: Prices) -> Iterator[Json]:
    for entry in timeline([record], inherited=True):
        fact, text = entry.fact, entry.text
        shown: Json = {name: getattr(entry, name) for name in ("seq", "at", "stage", "kind", "inherited")}
        if fact["type"] == "model_response":
            text = text.rpartition(" [")[0] or text  # the page lays the figures out itself
            shown |= {"tokens": fact["usage"], "cost": prices.of_tokens(priced_as(fact), fact["usage"])}
        if entry.kind in ("operator", "resume", "vault", "fork", "user") and not entry.inherited:
            shown["actor"] = entry.actor
        if len(text) > _TEXT:
            text = f"{text[:_TEXT]}... ({len(text) - _TEXT:,} more characters)"
        tone = _TONES.get(str(fact.get("decision") or fact.get("status") or fact["type"]), "")
        if "passed" in fact:
            tone = "good" if fact.get("passed") else "bad"
        yield {**shown, "text": text, "tone": tone, "ms": fact.get("ms")}


def _transitions(routed: Routed) -> int:
    """The Standard states that one of policy's routes stands for. Retries leave no trace."""
    kind = routed["route"].partition(":")[0]
    if "child" in routed:
        return 2 * _opens_child(routed) + (kind in _ONE_STATE)
    work = {"model": 1, "stage": 1, "tool": 2, "tools": 2 + 3 * len(routed.get("calls", ()))}
    return 2 + (kind in _ONE_STATE) + work.get(kind, 0) + 2 * bool(routed.get("notify"))


def _opens_child(routed: Routed) -> bool:
    """Only a child's first step adds so many events. Its id would not tell, since it may be in an earlier stretch."""
    return "child" in routed and routed["events"] >= _CHILD_EVENTS


def _express_ms(facts: list[Fact]) -> float:
    """What the ledger gives for models and tools, if a child's step follows, and an assumed time for each Lambda."""
    ms, in_child = 0.0, False
    for fact in reversed(facts):
        if fact["type"] == "routed":
            in_child = "child" in fact
            ms += in_child * Durations().ms(invocations_in(fact), 0)
        elif fact["type"] == "model_response" or fact["type"] == "tool_result":
            ms += in_child * fact.get("ms", 0)
    return ms

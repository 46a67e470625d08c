"""A stretch of a run's ledger, verified, as the console shows it: its timeline, its path and its cost."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stepward import ledger
from stepward.errors import FormatError
from stepward.formats import Json
from stepward.journal.facts import Routed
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


def story(records: Iterable[Json], run_id: str, after: int, head: str, prices: Prices) -> Json:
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
    transitions = sum(_transitions(fact) for fact in own if fact["type"] == "routed")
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
    """The states that one of policy's routes stands for, its own Task and Choice among them. Retries leave no trace."""
    calls = len(routed.get("calls", ()))
    onward = {"tool": 2, "tools": 2 + 3 * calls, "completed": 2, "failed": 2, "rejected": 2, "cancelled": 2}
    onward |= dict.fromkeys(("model", "stage", "wait", "at", "branches"), 1)
    return 2 + onward.get(routed["route"].partition(":")[0], 0) + 2 * bool(routed.get("notify"))
